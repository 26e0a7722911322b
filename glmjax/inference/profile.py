"""Profile-likelihood confidence intervals."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache

import numpy as np

from glmjax.fitting.data import Data
from glmjax.inference.firth import PenalisedLikelihood
from glmjax.inference.rows import deviance_difference
from glmjax.inference.training import Refitter

_FIRST_STEP = 1.2  # times the Wald interval's reach
_SAME_MAXIMUM = 1e-5  # two maxima whose root statistics differ by less are one
_MOST_MAXIMA = 10  # that are followed towards one limit
_DOUBLINGS = 12  # of the first step, before a limit is taken to be infinite
_SHRINKAGE = 0.1  # the share of its way to the mean response by which a response is moved off the edge
_LIMIT_TOL = 1e-9  # in first steps


def intervals(training: Refitter, finite: np.ndarray, critical: float, scale: float) -> np.ndarray:
    """For each flat coefficient, the values at which the deviance has risen by scale * critical^2."""
    data = training.checked_data
    estimate = training.estimate
    se = _rough_errors(training) * np.sqrt(scale)
    limits = np.full((len(se), 2), np.nan)
    for j in map(int, np.flatnonzero(finite & (se > 0))):
        excess = _profile(training, data, j, critical, scale)
        centre = estimate.params.ravel()[j]
        step = _FIRST_STEP * critical * se[j]
        limits[j] = [_crossing(excess, centre, -critical, side * step) for side in (-1, 1)]
    diverging = (
        np.zeros(len(se)) if estimate.separation is None or not scale > 0 else estimate.separation.limits.ravel()
    )
    limits[np.isnan(diverging)] = -np.inf, np.inf  # the others make up for any value of such a coefficient
    for j in map(int, np.flatnonzero(np.isinf(diverging))):
        excess = _profile(training, data, j, critical, scale)
        at_zero = excess(0.0)
        towards = np.sign(diverging[j]) / _largest_entry(data, j)
        limits[j] = sorted([diverging[j], _crossing(excess, 0.0, at_zero, towards if at_zero > 0 else -towards)])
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

    def excess(value: float, restarts: bool = False) -> float:
        if np.isnan(statistic := likelihood.ratio([j], value, restarts)):
            raise _NoMaximum
        return critical if np.isinf(statistic) else np.sqrt(statistic) - critical

    limit = centre
    at_limit = -critical
    with suppress(_NoMaximum):
        for _ in range(_MOST_MAXIMA):
            limit = _crossing(excess, limit, at_limit, step)
            at_limit = excess(limit, restarts=True) if np.isfinite(limit) else 0
            likelihood.forget()
            if at_limit > -_SAME_MAXIMUM:
                return limit
    return np.nan


def _rough_errors(training: Refitter) -> np.ndarray:
    """Unscaled standard errors, which set the first step of each search."""
    estimate = training.estimate
    if estimate.mean_on_edge:
        # It has none, so take them from responses that are moved off the edge.
        data = training.data
        inside = replace(data, t=data.t + _SHRINKAGE * (data.mean - data.t), free=estimate.estimable)
        estimate = training.refit(inside) or estimate
    assert estimate.root is not None
    return np.linalg.norm(estimate.root, axis=1)


def _only(data: Data, j: int) -> np.ndarray:
    return (np.arange(data.free.size) == j).reshape(data.free.shape)


def _largest_entry(data: Data, j: int) -> float:
    return data.devices.each(abs(data.matrix.times(_only(data, j).astype(float))).max()).max()


def _profile(training: Refitter, data: Data, j: int, critical: float, scale: float) -> Callable[[float], float]:
    """The root of the scaled rise in deviance with coefficient j held at a value, less `critical`."""
    estimate = training.estimate
    chosen = _only(data, j)
    column = data.matrix.times(chosen.astype(float))
    centre = estimate.params.ravel()[j]

    def start(value: float) -> np.ndarray | None:
        """To first order the other coefficients follow their regression on this one."""
        assert estimate.root is not None
        if estimate.separation is not None or estimate.mean_on_edge:
            return None
        covariances = estimate.root @ estimate.root[j]
        return (estimate.params + (value - centre) * covariances.reshape(chosen.shape) / covariances[j]) * ~chosen

    def excess(value: float) -> float:
        held = replace(data, offset=data.offset + value * column, free=estimate.estimable & ~chosen)
        other = training.refit(held, start(value))
        if other is None:
            return critical  # no valid model has this value
        rise = deviance_difference(data, estimate.likelihood, other.predictor, estimate.predictor)
        return float(np.sqrt(max(rise, 0) / scale) - critical)

    return excess


def _crossing(excess: Callable[[float], float], origin: float, at_origin: float, step: float) -> float:
    """Where `excess` changes sign, going from `origin` in doubling steps. Infinite if it never does."""
    from scipy.optimize import brentq

    @cache
    def along(steps: float) -> float:
        return at_origin if steps == 0 else excess(origin + steps * step)

    near = 0.0
    for far in 2.0 ** np.arange(_DOUBLINGS):
        if (along(far) > 0) != (at_origin > 0):
            return float(origin + step * brentq(along, near, far, xtol=_LIMIT_TOL))
        near = far
    return float(np.copysign(np.inf, step))
