"""Penalised likelihood-ratio tests and profile intervals for a batch of Firth fits.

The penalised likelihood can have several maxima, so each model goes through the single fit's search.
"""

from collections.abc import Iterator

import numpy as np

from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.hypothesis_tests import ScaledFit, Tested
from glmjax.batch.member import fit_member
from glmjax.batch.restricted import eliminate, reparametrised
from glmjax.inference.firth import PenalisedLikelihood
from glmjax.inference.profile import penalised_intervals
from glmjax.inference.training import Refitter
from glmjax.runtime.progress import Tick


def penalised_ratio(
    executor: BatchExecutor, fit: ScaledFit, contrasts: np.ndarray, values: np.ndarray, tick: Tick
) -> Tested:
    """Test that `contrasts` @ coefficients is `values`. The restricted fit keeps the whole model's penalty."""
    # A linear change of coefficients only adds a constant to the penalty.
    pivots, transform = eliminate(contrasts)
    held = np.linalg.solve(contrasts[:, pivots], values)
    starts = np.nan_to_num(fit.outcome.estimates) @ np.linalg.inv(transform).T
    result = Tested(np.full(len(starts), np.nan), np.zeros(len(starts), int), fit.df)
    for model, training in _single_fits(
        reparametrised(executor, executor.stack, transform, executor.free), fit, starts, tick
    ):
        estimable = training.estimate.estimable[pivots]
        result.tested[model] = estimable.sum()
        if estimable.any():
            likelihood = PenalisedLikelihood(training, fit.dispersion[model])
            result.chi_square[model] = likelihood.ratio(pivots[estimable], held[estimable])
    return result


def penalised_limits(executor: BatchExecutor, fit: ScaledFit, critical: np.ndarray, tick: Tick) -> np.ndarray:
    """The (m, p, 2) values at which the statistic of `penalised_ratio` is critical^2."""
    limits = np.full((*fit.outcome.estimates.shape, 2), np.nan)
    for model, training in _single_fits(executor, fit, np.nan_to_num(fit.outcome.estimates), tick):
        limits[model] = penalised_intervals(training, critical[model], fit.dispersion[model])
    return limits


def _single_fits(
    executor: BatchExecutor, fit: ScaledFit, starts: np.ndarray, tick: Tick
) -> Iterator[tuple[int, Refitter]]:
    """Each model that can be tested, fitted alone from its estimates."""
    outcome = fit.outcome
    for model in np.flatnonzero(outcome.usable).tolist():
        if fit.dispersion[model] > 0 and np.isfinite(outcome.variances[model]).any():
            yield model, fit_member(executor, model, take(outcome.shapes, model), starts[model])
        tick(1)
