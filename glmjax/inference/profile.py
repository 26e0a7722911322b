"""Profile-likelihood confidence intervals of one model."""

from dataclasses import replace

import numpy as np

from glmjax.fitting.data import Data
from glmjax.fitting.errors import NoValidStart
from glmjax.inference.crossings import crossings, profile_limits
from glmjax.inference.firth import PenalisedLikelihood
from glmjax.inference.rows import deviance_difference
from glmjax.inference.training import Refitter
from glmjax.solver.start import towards_mean
from glmjax.solver.status import Status

_FIRST_STEP = 1.2  # times the Wald interval's reach
_SAME_MAXIMUM = 1e-5  # two maxima whose root statistics differ by less are one
_MOST_MAXIMA = 10  # that are followed towards one limit
_SHRINKAGE = 0.1  # the share of its way to the mean response by which a response is moved off the edge
_LIMIT_TOL = 1e-9  # in the root of the statistic


def intervals(training: Refitter, finite: np.ndarray, wanted: np.ndarray, critical: float, scale: float) -> np.ndarray:
    """For each flat coefficient that is `wanted`, the values at which the deviance has risen by scale * critical^2."""
    data = training.checked_data
    estimate = training.estimate

    def excess(cells: np.ndarray, values: np.ndarray) -> np.ndarray:
        rises = [_deviance_gained(training, cell, value) for cell, value in zip(cells, values, strict=True)]
        return np.sqrt(np.maximum(rises, 0) / scale) - critical

    first_steps = _FIRST_STEP * critical * _rough_errors(training) * np.sqrt(scale)
    estimates = np.where(finite & wanted & (first_steps > 0), estimate.params.ravel(), np.nan)
    diverging = np.where(wanted & (scale > 0), estimate.limits.ravel(), 0)
    for cell in np.flatnonzero(np.isinf(diverging)).tolist():
        estimates[cell] = diverging[cell]
        first_steps[cell] = 1 / data.devices.each(abs(_column(data, cell)).max()).max()
    limits = profile_limits(excess, estimates, first_steps, np.full(len(estimates), critical), _LIMIT_TOL)
    limits[np.isnan(diverging)] = -np.inf, np.inf  # the others make up for any value of such a coefficient
    return limits


def penalised_intervals(training: Refitter, critical: float, scale: float) -> np.ndarray:
    """For each coefficient of a Firth fit, the values at which the likelihood-ratio statistic is critical^2."""
    estimate = training.estimate
    se = _rough_errors(training) * np.sqrt(scale)
    limits = np.full((len(se), 2), np.nan)
    if scale > 0:
        likelihood = PenalisedLikelihood(training, scale)
        for j in map(int, np.flatnonzero(estimate.estimable)):
            step = _FIRST_STEP * critical * se[j]
            limits[j] = [_penalised_limit(likelihood, j, estimate.params[j], critical, side * step) for side in (-1, 1)]
    return limits


class _NoMaximum(Exception):
    """The search for a restricted maximum failed."""


def _penalised_limit(likelihood: PenalisedLikelihood, j: int, centre: float, critical: float, step: float) -> float:
    """Follow one local maximum to the limit. If another is higher there, go on from that one."""

    def excess(cells: np.ndarray, values: np.ndarray, restarts: bool = False) -> np.ndarray:
        if np.isnan(statistic := likelihood.ratio(cells, values[0], restarts)):
            raise _NoMaximum
        return np.sqrt([statistic]) - critical

    cells = np.array([j])
    limit = np.array([centre])
    at_limit = np.array([-critical])
    try:
        for _ in range(_MOST_MAXIMA):
            limit = crossings(excess, cells, limit, at_limit, np.array([step]), _LIMIT_TOL)
            at_limit = excess(cells, limit, restarts=True) if np.isfinite(limit[0]) else np.zeros(1)
            likelihood.forget()
            if at_limit[0] > -_SAME_MAXIMUM:
                return limit[0]
    except _NoMaximum:
        pass
    return np.nan


def _rough_errors(training: Refitter) -> np.ndarray:
    """Unscaled standard errors, which set the first step of each search."""
    estimate = training.estimate
    if estimate.mean_on_edge:
        # It has none, so take them from responses that are moved off the edge.
        data = training.data
        inside = towards_mean(estimate.likelihood, data.t, data.mean, _SHRINKAGE)
        estimate = training.refit(replace(data, t=inside, free=estimate.estimable)) or estimate
    assert estimate.root is not None
    return np.linalg.norm(estimate.root, axis=1)


def _only(data: Data, cell: int) -> np.ndarray:
    return (np.arange(data.free.size) == cell).reshape(data.free.shape)


def _column(data: Data, cell: int) -> np.ndarray:
    """The change in the linear predictors for a unit of one flat coefficient."""
    return data.matrix.times(_only(data, cell).astype(float))


def _deviance_gained(training: Refitter, cell: int, value: float) -> float:
    """By holding one flat coefficient at `value`. Infinite if no valid model has that value, and NaN if unknown."""
    data = training.data
    estimate = training.estimate
    others = ~_only(data, cell)
    start = None
    if estimate.separation is None and not estimate.mean_on_edge:
        # To first order the other coefficients follow their regression on this one.
        assert estimate.root is not None
        covariances = estimate.root @ estimate.root[cell]
        slopes = covariances.reshape(others.shape) / covariances[cell]
        start = (estimate.params + (value - estimate.params.ravel()[cell]) * slopes) * others
    held = replace(data, offset=data.offset + value * _column(data, cell), free=estimate.estimable & others)
    try:
        other = training.fit(held, start)
    except NoValidStart:
        return np.inf
    if other.status == Status.MAX_ITER:
        return np.nan
    return deviance_difference(data, estimate.likelihood, other.predictor, estimate.predictor)
