"""Tests of the same hypothesis in every model of a batch."""

from typing import NamedTuple

import numpy as np

from glmjax.batch import measures
from glmjax.batch.engine import Engine, take
from glmjax.batch.moderation import FEWEST, moderate, trend
from glmjax.batch.outcome import Outcome, Shapes
from glmjax.batch.verdicts import fit_models
from glmjax.core.solver.status import Status
from glmjax.progress import progress_bar


class Tested(NamedTuple):
    """For each model: a statistic on the chi-square scale, its restrictions, and its denominator's df."""

    chi_square: np.ndarray
    tested: np.ndarray
    df: np.ndarray


class Wald(NamedTuple):
    """For each model: its contrasts, their standard errors, and the statistic for all of them."""

    estimates: np.ndarray
    errors: np.ndarray
    chi_square: np.ndarray


def deviances(engine: Engine, outcome: Outcome) -> np.ndarray:
    """Every model's deviance; NaN for the invalid."""
    result, valid = np.full(len(outcome.status), np.nan), np.flatnonzero(outcome.status != Status.INVALID)
    if len(valid):
        result[valid] = engine.measure(measures.deviance, valid, outcome.at(valid))
    return result


def _refit(engine: Engine, models: np.ndarray, start: np.ndarray, shape: Shapes) -> Outcome:
    with progress_bar(engine.settings.progress, len(models), "models") as tick:
        return fit_models(engine, models, start, shape, tick)


def deviance_gained(engine: Engine, full: Outcome, dropped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refit without the coefficients `dropped`. Returns the rise in deviance and the fall in rank."""
    gained, tested = np.full(len(full.status), np.nan), np.zeros(len(full.status), int)
    if not len(models := np.flatnonzero(full.usable)):
        return gained, tested
    smaller = engine.without(dropped)
    reduced = _refit(smaller, models, smaller.default_starts(len(models)), take(full.shape, models))
    own = full.at(models) | {"reduced": engine.inner(smaller.outer(reduced.inner))}
    rise = np.maximum(engine.measure(measures.deviance_gained, models, own), 0)
    # A response that is at its limit even without these coefficients, such as all zeros, says nothing of them.
    gained[models] = np.where(reduced.informative, rise, np.nan)
    tested[models] = full.rank[models] - reduced.rank
    return gained, tested


def quasi_likelihood(engine: Engine, own_shapes: Outcome, dropped: np.ndarray) -> tuple[Tested, np.ndarray]:
    """The quasi-likelihood F test (Lund et al. 2012), and the coefficients' variances that go with it.

    With enough responses, shape parameters are set to their trend and the dispersions are moderated.
    """
    full, m, informative = own_shapes, engine.stack.m, own_shapes.informative
    mean = np.nan_to_num(own_shapes.mean).reshape(m, -1).sum(1)
    abundance = np.arcsinh(mean)
    if informative.sum() >= FEWEST and (names := engine.settings.estimated):
        shape = own_shapes.shape | {name: trend(abundance, own_shapes.shape[name], informative) for name in names}
        warm = (own_shapes.status != Status.SEPARATED)[:, None]
        full = _refit(engine, np.arange(m), np.where(warm, own_shapes.inner, np.nan), shape)
        full.status = np.where(own_shapes.usable, full.status, own_shapes.status)
    gained, tested = deviance_gained(engine, full, dropped)
    df = np.where(full.usable, full.nobs * engine.free[0].size - full.rank - full.spent, np.nan)
    with np.errstate(all="ignore"):
        dispersion = np.where(full.informative & (df > 0), deviances(engine, full) / df, np.nan)
        if np.isfinite(dispersion).sum() >= FEWEST:
            dispersion, df = moderate(dispersion, df, abundance)
        if engine.model.family.facts.overdispersion is not None:
            # Under one event a row, the deviance is small whatever the dispersion is.
            dispersion = np.where(mean < 1, np.maximum(dispersion, 1), dispersion)
        variances = np.where(np.isfinite(own_shapes.estimates), full.variances * dispersion[:, None], np.nan)
        return Tested(gained / dispersion, tested, df), variances


def wald(engine: Engine, outcome: Outcome, contrasts: np.ndarray, values: np.ndarray, scale: np.ndarray) -> Wald:
    """Test that `contrasts` @ coefficients is `values`, in the models that have all the coefficients involved."""
    m, involved = len(outcome.status), contrasts.any(0)
    result = Wald(np.full((m, len(contrasts)), np.nan), np.full((m, len(contrasts)), np.nan), np.full(m, np.nan))
    models = np.flatnonzero(outcome.usable & np.isfinite(outcome.estimates[:, involved]).all(1))
    if not len(models):
        return result
    result.estimates[models] = outcome.estimates[models][:, involved] @ contrasts[:, involved].T
    for here, roots in engine.measure_chunks(measures.contrast_root, models, outcome.at(models), contrasts=contrasts):
        chunk, roots = models[here], np.array(roots, float)
        for row, own in enumerate(outcome.roots[chunk]):
            if own is not None:  # the shared coordinates did not suit this model
                roots[row] = 0
                roots[row, :, : own.shape[1]] = contrasts @ own
        roots *= np.sqrt(scale[chunk])[:, None, None]
        if outcome.shape_root is not None:
            roots = np.concatenate([roots, contrasts @ outcome.shape_root[chunk]], axis=2)
        result.errors[chunk] = np.linalg.norm(roots, axis=2)
        result.chi_square[chunk] = _squared_distances(roots, result.estimates[chunk] - values)
    return result


def _squared_distances(roots: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """gap' (root root')^-1 gap for each model, or NaN where that is singular. The product would lose digits."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(roots, axis=2)
        scaled = np.nan_to_num(roots / lengths[..., None], posinf=0, neginf=0)
        axes, sizes, _ = np.linalg.svd(scaled, full_matrices=False)
        along = np.einsum("mij,mi->mj", axes, gaps / lengths) / sizes
    return np.where(sizes[:, -1] > 1e-11, (along**2).sum(1), np.nan)
