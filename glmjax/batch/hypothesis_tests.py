"""Tests of the same hypothesis in every model of a batch."""

from typing import NamedTuple

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor, put
from glmjax.batch.outcome import Outcome
from glmjax.batch.restricted import deviance_gained
from glmjax.batch.statistics import ResidualSums
from glmjax.inference.tails import upper_tail
from glmjax.inference.wald import wald_distance
from glmjax.runtime.progress import Tick


class ScaledFit(NamedTuple):
    """What inference rests on: the models' fit, each one's dispersion, and that dispersion's degrees of freedom."""

    outcome: Outcome
    dispersion: np.ndarray
    df: np.ndarray  # infinite where the dispersion is taken as known


class Tested(NamedTuple):
    """For each model: a statistic on the chi-square scale, its restrictions, and its denominator's df."""

    chi_square: np.ndarray
    tested: np.ndarray
    df: np.ndarray

    @property
    def p_values(self) -> np.ndarray:
        return upper_tail(self.chi_square, self.tested, self.df)


class Wald(NamedTuple):
    """For each model: its contrasts, their standard errors, and the statistic for all of them."""

    estimates: np.ndarray
    errors: np.ndarray
    chi_square: np.ndarray


def residual_sums(executor: BatchExecutor, outcome: Outcome) -> ResidualSums:
    """Every model's sums; NaN for the invalid."""
    sums = ResidualSums(*np.full((len(ResidualSums._fields), len(outcome.status)), np.nan))
    if len(valid := np.flatnonzero(outcome.valid)):
        put(sums, valid, executor.map(statistics.residual_sums, valid, outcome.at(valid)))
    return sums


def standard_errors(executor: BatchExecutor, fit: ScaledFit) -> np.ndarray:
    """Of each model's flat coefficients."""
    outcome = fit.outcome
    variances = outcome.variances * (np.nan if executor.settings.shrinks else fit.dispersion[:, None])
    return outcome.standard_errors(variances, outcome.shape_root, executor.free)


def likelihood_ratio(
    executor: BatchExecutor, fit: ScaledFit, contrasts: np.ndarray, values: np.ndarray, tick: Tick
) -> Tested:
    """Test that `contrasts` @ coefficients is `values`, by the rise in deviance over the dispersion."""
    gain = deviance_gained(executor, fit.outcome, np.flatnonzero(fit.outcome.usable), contrasts, values, tick)
    # A response that is at its limit even under the hypothesis, such as all zeros, says nothing of it.
    rise = np.where(gain.is_informative, gain.deviance, np.nan)
    with np.errstate(all="ignore"):
        return Tested(rise / fit.dispersion, gain.rank, fit.df)


def wald(
    executor: BatchExecutor, fit: ScaledFit, estimates: np.ndarray, contrasts: np.ndarray, values: np.ndarray
) -> Wald:
    """Test that `contrasts` @ `estimates` is `values`, in the models that have a variance for all those involved."""
    outcome = fit.outcome
    m = len(outcome.status)
    involved = contrasts.any(0)
    with np.errstate(invalid="ignore"):  # the difference of two infinite estimates
        contrasted = [(estimates[:, row != 0] * row[row != 0]).sum(1) for row in contrasts]
    result = Wald(np.column_stack(contrasted), np.full((m, len(contrasts)), np.nan), np.full(m, np.nan))
    # A model with a mean on its edge has no variances.
    known = np.isfinite(estimates[:, involved]) & np.isfinite(outcome.variances[:, involved])
    models = np.flatnonzero(outcome.usable & known.all(1))
    if not len(models):
        return result
    for here, roots in executor.map_chunks(statistics.contrast_root, models, outcome.at(models), common=(contrasts,)):
        chunk = models[here]
        roots = np.array(roots, float)
        for row, own in enumerate(outcome.roots[chunk]):
            if own is not None:  # the shared coordinates did not suit this model
                roots[row] = 0
                roots[row, :, : own.shape[1]] = contrasts @ own
        roots *= np.sqrt(fit.dispersion[chunk])[:, None, None]
        if outcome.shape_root is not None:
            roots = np.concatenate([roots, contrasts @ outcome.shape_root[chunk]], axis=2)
        result.errors[chunk] = np.linalg.norm(roots, axis=2)
        distance = wald_distance(result.estimates[chunk] - values, roots)
        result.chi_square[chunk] = np.where(distance.df == len(contrasts), distance.chi_square, np.nan)
    return result
