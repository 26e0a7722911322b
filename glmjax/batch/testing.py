"""Tests of the same hypothesis in every model of a batch."""

from typing import NamedTuple

import numpy as np

from glmjax.batch import kernels
from glmjax.batch.engine import Engine, take
from glmjax.batch.moderation import FEWEST, moderate, trend
from glmjax.batch.verdicts import Outcome, fit_models
from glmjax.core.status import Status


class Tested(NamedTuple):
    """For each model: a statistic on the chi-square scale, its restrictions, and its denominator's df."""

    chi_square: np.ndarray
    tested: np.ndarray
    df: np.ndarray


def deviances(engine: Engine, outcome: Outcome, models: np.ndarray) -> np.ndarray:
    """The deviances of the `models` that `outcome` has a row for; NaN for the invalid."""
    result, valid = np.full(len(models), np.nan), np.flatnonzero(outcome.status != Status.INVALID)
    if len(valid):
        result[valid] = engine.measure(kernels.deviance, models[valid], outcome.at(valid))
    return result


def deviance_gained(engine: Engine, full: Outcome, dropped: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refit without the coefficients `dropped`. Returns the rise in deviance and the fall in rank."""
    gained, tested, models = np.full(len(full.status), np.nan), np.zeros(len(full.status), int), full.usable
    if not len(models):
        return gained, tested
    smaller = Engine(engine.stack, engine.model, engine.branch, engine.settings, engine.free & ~dropped, engine.devices)
    shape = take(full.shape, models)
    reduced = fit_models(smaller, models, np.full((len(models), smaller.size), np.nan), shape, shown=True)
    own = full.at(models) | {"reduced": engine.inner(smaller.outer(reduced.inner))}
    rise = np.maximum(engine.measure(kernels.deviance_gained, models, own), 0)
    # A response that is at its limit in every row, such as all zeros, says nothing either way.
    blank = (reduced.status == Status.SEPARATED) & (reduced.limits != 0)[:, smaller.free.ravel()].all(1)
    gained[models] = np.where((reduced.status <= Status.BOUNDARY) & ~blank, rise, np.nan)
    tested[models] = full.rank[models] - reduced.rank
    return gained, tested


def quasi_likelihood(engine: Engine, own_shapes: Outcome, dropped: np.ndarray) -> Tested:
    """The quasi-likelihood F test (Lund et al. 2012), with shape parameters at their trend if there can be one."""
    full, everyone, names = own_shapes, np.arange(len(own_shapes.status)), engine.settings.estimated
    abundance = np.arcsinh(own_shapes.mean.reshape(len(everyone), -1).sum(1))
    informative = (own_shapes.status <= Status.BOUNDARY) & ~(own_shapes.limits != 0).all(1)
    shares = informative.sum() >= FEWEST
    if shares and names:
        shape = own_shapes.shape | {name: trend(abundance, own_shapes.shape[name], informative) for name in names}
        shape = {name: np.where(np.isnan(v), np.nanmedian(v), v) for name, v in shape.items()}
        full = fit_models(engine, everyone, own_shapes.inner, shape, shown=True)
    gained, tested = deviance_gained(engine, full, dropped)
    df = full.nobs * engine.free[0].size - full.rank - full.spent
    with np.errstate(all="ignore"):
        dispersion = np.where(informative & (df > 0), deviances(engine, full, everyone) / df, np.nan)
        if shares and np.isfinite(dispersion).sum() >= FEWEST:
            dispersion, prior_df = moderate(dispersion, df, abundance)
            df = np.minimum(df + prior_df, df[informative].sum())
        return Tested(gained / dispersion, tested, df)


def wald(
    engine: Engine, outcome: Outcome, contrasts: np.ndarray, values: np.ndarray, scale: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each model's contrasts, their covariance, and the Wald statistic."""
    m, size = len(outcome.status), len(contrasts)
    estimates, spreads, statistics = (
        np.full((m, size), np.nan),
        np.full((m, size, size), np.nan),
        np.full(m, np.nan),
    )
    models = outcome.usable[~(outcome.limits[outcome.usable][:, contrasts.any(0)] != 0).any(1)]
    if len(models):
        estimates[models] = engine.outer(outcome.inner[models]).reshape(len(models), -1) @ contrasts.T
        spreads[models] = engine.measure(kernels.contrast_spread, models, outcome.at(models), contrasts=contrasts)
        spreads *= scale[:, None, None]
        if outcome.shape_root is not None:
            spreads += (added := contrasts @ outcome.shape_root) @ added.mT
        models = models[np.isfinite(spreads[models]).all((1, 2)) & (scale[models] > 0)]
        gaps = estimates[models] - values
        statistics[models] = np.einsum("mi,mi->m", gaps, np.linalg.solve(spreads[models], gaps[..., None])[..., 0])
    return estimates, spreads, statistics
