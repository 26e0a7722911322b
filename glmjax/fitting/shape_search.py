"""Estimates shape parameters, for one model or a batch, as the root of their profile score.

The score is divided by its standard deviation, so that the tolerance is in standard errors and a bound of
the range, where the score itself fades to nothing, is not mistaken for a root.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.shape_score import DISPERSION
from glmjax.solver.status import Status

_MAX_STEPS = 60
_LONGEST_STEP = 2.5  # on the unbounded scale
_AT_BOUND = 1e-4  # standard errors from a bound, within which an estimate is that bound
_SMALLEST_MOVE = 1e-2  # times `tol`
# A search leaps towards a bound that is under this many standard errors away, if the score is far from zero there.
_NEAR_BOUND = 0.3
_FAR_SCORE = 3
_LEAP_RANGE = (1, 10)
# The step of a finite difference is the lesser of these.
_DIFFERENCE_ERRORS = 1e-2
_DIFFERENCE_SHARE = 1e-3

Shapes = dict[str, np.ndarray]  # each shape parameter's value for each model

# score(values, models, name) is the derivative in `name` of those models' profile log-likelihoods at those values, and
# the sum of the rows' squared derivatives. NaN marks an impossible value.
Score = Callable[[Shapes, np.ndarray, str], tuple[np.ndarray, np.ndarray]]


def rebind(likelihood: Likelihood, values: Mapping[str, Any], mean: np.ndarray | None = None) -> Likelihood:
    """The likelihood with other values of its shape parameters, and the domain that goes with them."""
    shapes = {name: value for name, value in values.items() if name != DISPERSION}
    return replace(likelihood, family=likelihood.family(**shapes).prepared(mean)) if shapes else likelihood


class Range(NamedTuple):
    """A parameter's range, with a map of it onto the real line."""

    low: float
    high: float

    def forward(self, value: np.ndarray) -> np.ndarray:
        if np.isinf(self.low) and np.isinf(self.high):
            return np.arcsinh(value)
        above: Any = np.log(value - self.low) if np.isfinite(self.low) else 0
        return above - (np.log(self.high - value) if np.isfinite(self.high) else 0)

    def back(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The parameter and its derivative in u."""
        if np.isinf(self.high):
            return (np.sinh(u), np.cosh(u)) if np.isinf(self.low) else (self.low + np.exp(u), np.exp(u))
        if np.isinf(self.low):
            return self.high - np.exp(-u), np.exp(-u)
        above = (self.high - self.low) / (1 + np.exp(-u))
        return self.low + above, above / (1 + np.exp(u))


def estimate_shapes(
    score: Score, start: Shapes, ranges: Mapping[str, tuple[float, float]], tol: float
) -> tuple[Shapes, np.ndarray]:
    """Return each model's estimates, and CONVERGED, BOUNDARY, MAX_ITER or INVALID for each."""
    start = {name: np.array(value, float) for name, value in start.items()}
    values = {name: value.copy() for name, value in start.items()}
    count = len(next(iter(values.values())))
    statuses = {name: np.zeros(count, int) for name in values}

    def solve(names: list[str], models: np.ndarray) -> None:
        """Search over the first name, with the others at their best for each of its values."""
        name, *later = names
        limits = Range(*ranges.get(name, (0, np.inf)))
        is_on_bound = np.isin(values[name][models], limits)
        first = np.where(is_on_bound, start[name][models], values[name][models])
        first_u = limits.forward(first)

        def standardised(u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            chosen = models[which]
            value, rate = limits.back(u)
            values[name][chosen] = np.where(u == first_u[which], first[which], value)  # rounding would cost a refit
            if later:
                solve(later, chosen)
            slope, information = score({key: each[chosen] for key, each in values.items()}, chosen, name)
            return slope / np.sqrt(information), np.sqrt(information) * rate

        u, status, side = _find_roots(standardised, first_u.copy(), tol)
        bound = np.where(side < 0, limits.low, limits.high)
        statuses[name][models] = status
        values[name][models] = np.where((status == Status.BOUNDARY) & np.isfinite(bound), bound, limits.back(u)[0])

    with np.errstate(all="ignore"):
        solve(list(values), np.arange(count))
    return values, np.max(list(statuses.values()), axis=0)


class ShapeRoots(NamedTuple):
    """Roots of covariances, with a first axis of models and a last one of shapes."""

    of_coefficients: np.ndarray  # what estimating the shapes adds
    of_shapes: np.ndarray


def shape_covariance_roots(
    score: Score, coefficients: Callable[[np.ndarray], np.ndarray], values: Shapes, models: np.ndarray
) -> ShapeRoots:
    """The shapes' covariance is the inverse of the profile's curvature C. It is found by central differences.

    Under a link on the mean they add nothing to the coefficients' covariance. On the scale of eta the coefficients move
    with the shapes, by D, which adds D C^-1 D'.
    """
    at = {name: value[models] for name, value in values.items()}
    drifts = []
    curvature = []
    for name in at:
        standard_error = 1 / np.sqrt(score(at, models, name)[1])
        size = np.where(at[name] == 0, 1, abs(at[name]))
        step = np.minimum(_DIFFERENCE_ERRORS * standard_error, _DIFFERENCE_SHARE * size)
        scores = []
        fitted = []
        for sign in (-1, 1):
            moved = at | {name: at[name] + sign * step}
            scores.append(np.array([score(moved, models, other)[0] for other in at]))
            fitted.append(coefficients(models).T)
        curvature.append((scores[0] - scores[1]) / (2 * step))
        drifts.append((fitted[1] - fitted[0]) / (2 * step))
    eigenvalues, axes = np.linalg.eigh(np.nan_to_num(np.transpose(curvature)))
    root = axes / np.sqrt(np.where(eigenvalues > 0, eigenvalues, np.nan))[:, None]
    return ShapeRoots(np.transpose(drifts) @ root, root)


def _find_roots(
    standardised: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]], u: np.ndarray, tol: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Secant steps inside a bracket, for many falling functions at once. Returns roots, statuses and sides.

    `standardised(u, which)` gives those functions' values z, and their precisions: about minus the slopes of z.
    """
    low = np.full(len(u), -np.inf)
    high = np.full(len(u), np.inf)
    last_u = np.full(len(u), np.nan)
    last_z = np.full(len(u), np.nan)
    status = np.full(len(u), Status.MAX_ITER.value)
    active = np.arange(len(u))
    for _ in range(_MAX_STEPS):
        if not len(active):
            break
        here = u[active]
        before = last_u[active]
        z, precision = standardised(here, active)
        valid = np.isfinite(z)
        root_is_above = np.where(valid, z > 0, here < before)
        low[active] = np.where(root_is_above, here, low[active])
        high[active] = np.where(root_is_above, high[active], here)
        bracketed = np.isfinite(high - low)[active]
        way = np.where(root_is_above, 1, -1)

        secant = -z * (here - before) / (z - last_z[active])
        scoring = way * np.fmax(abs(z) / precision, 2 * abs(here - before))
        step = np.clip(np.where(secant * way > 0, secant, scoring), -_LONGEST_STEP, _LONGEST_STEP)
        # Near a bound the precision shrinks with the distance left, which says how far to leap.
        leaps = ~bracketed & (precision < _NEAR_BOUND) & (abs(z) > _FAR_SCORE * precision)
        step = np.where(leaps, way * np.clip(np.log(2 * precision / _AT_BOUND), *_LEAP_RANGE), step)
        is_inside = (here + step > low[active]) & (here + step < high[active])
        proposal = np.where(is_inside, here + step, (low[active] + high[active]) / 2)

        converged = valid & ((abs(z) <= tol) | (abs(proposal - here) <= _SMALLEST_MOVE * tol))
        at_bound = valid & ~bracketed & (precision <= _AT_BOUND)
        hopeless = ~valid & np.isnan(before)
        endings = [Status.BOUNDARY, Status.CONVERGED, Status.INVALID]
        status[active] = np.select([at_bound, converged, hopeless], endings, Status.MAX_ITER)
        last_u[active[valid]] = here[valid]
        last_z[active[valid]] = z[valid]
        goes_on = ~(converged | at_bound | hopeless)
        active = active[goes_on]
        u[active] = proposal[goes_on]
    return np.where(np.isnan(last_u), u, last_u), status, np.sign(last_z)
