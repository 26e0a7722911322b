"""Estimates shape parameters, for one model or a batch, as the root of their profile score.

The score is divided by its standard deviation, so that the tolerance is in standard errors and a bound of
the range, where the score itself fades to nothing, is not mistaken for a root.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.density import row_log_likelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.status import Status

DISPERSION = "(dispersion)"  # maximised over along with the shapes of a family that has one
_MAX_STEPS = 60
_LONGEST_STEP = 2.5
_AT_BOUND = 1e-4  # standard errors from a bound, within which an estimate is that bound

# score(values, models, name) refits those models at those values, and returns the derivative of their
# log-likelihoods in `name` and the sum of the rows' squared derivatives. NaN marks an impossible value.
Score = Callable[[dict[str, np.ndarray], np.ndarray, str], tuple[np.ndarray, np.ndarray]]


def rebind(likelihood: Likelihood, values: dict, mean: np.ndarray | None = None) -> Likelihood:
    """The model with other values of its shape parameters."""
    shape = {name: value for name, value in values.items() if name != DISPERSION}
    return replace(likelihood, family=likelihood.family(**shape).prepared(mean))


def with_shape(likelihood: Likelihood, name: str, value: Array) -> Likelihood:
    """The model with one shape parameter replaced and its chart kept, to differentiate in it."""
    return replace(likelihood, family=replace(likelihood.family, bound=likelihood.family.bound | {name: value}))


def row_score(
    name: str,
    likelihood: Likelihood,
    dispersion: Array,
    y: Array,
    t: Array,
    predictor: Array,
    weight: Array,
    trials: Array,
) -> Array:
    """The derivative of one row's log-likelihood in a shape parameter, at a fixed linear predictor."""

    def log_likelihood(value: Array) -> Array:
        moved, scale = (likelihood, value) if name == DISPERSION else (with_shape(likelihood, name, value), dispersion)
        return row_log_likelihood(moved.family, y, t, moved.eta(predictor), weight, trials, scale)

    at = jnp.asarray(dispersion if name == DISPERSION else likelihood.family.bound[name], predictor.dtype)
    value, slope = jax.jvp(log_likelihood, (at,), (jnp.ones_like(at),))
    return jnp.where(jnp.isfinite(value), slope, jnp.nan)


class _Scale(NamedTuple):
    """A map of a parameter's range onto the real line."""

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
        share = 1 / (1 + np.exp(-u))
        return self.low + (self.high - self.low) * share, (self.high - self.low) * share / (1 + np.exp(u))


def estimate_shapes(
    score: Score, start: dict[str, np.ndarray], ranges: dict[str, tuple[float, float]], tol: float
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return each model's estimates, and CONVERGED, BOUNDARY, MAX_ITER or INVALID for each."""
    values = {name: np.array(value, float) for name, value in start.items()}
    scales = {name: _Scale(*ranges.get(name, (0, np.inf))) for name in values}
    count = len(next(iter(values.values())))
    statuses = {name: np.zeros(count, int) for name in values}

    def solve(names: list[str], models: np.ndarray) -> None:
        """Search over the first name, with the others at their best for each of its values."""
        name, scale = names[0], scales[names[0]]

        def standardised(u: np.ndarray, which: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values[name][models[which]], rate = scale.back(u)
            if names[1:]:
                solve(names[1:], models[which])
            slope, information = score({key: v[models[which]] for key, v in values.items()}, models[which], name)
            return slope / np.sqrt(information), np.sqrt(information) * rate

        at_bound = np.isin(values[name][models], scale)
        begin = np.where(at_bound, np.broadcast_to(start[name], count)[models], values[name][models])
        u, statuses[name][models], side = _find_roots(standardised, scale.forward(begin), tol)
        bound = np.where(side < 0, scale.low, scale.high)
        reached = (statuses[name][models] == Status.BOUNDARY) & np.isfinite(bound)
        values[name][models] = np.where(reached, bound, scale.back(u)[0])

    with np.errstate(all="ignore"):
        solve(list(values), np.arange(count))
    return values, np.max(list(statuses.values()), axis=0)


def shape_spread(
    score: Score,
    coefficients: Callable[[np.ndarray], np.ndarray],
    values: dict[str, np.ndarray],
    models: np.ndarray,
) -> np.ndarray:
    """What estimating the shapes adds to the root of each model's covariance: (models, coefficients, shapes).

    Under a link on the mean it adds nothing. On the scale of eta the coefficients move with the shapes, so
    both that movement and the profile's curvature are found by refitting a little to each side.
    """
    names, at = list(values), {name: value[models] for name, value in values.items()}
    moves, curvature = [], []
    for name in names:
        step = np.minimum(1e-2 / np.sqrt(score(at, models, name)[1]), 1e-3 * np.where(at[name] == 0, 1, abs(at[name])))
        sides = []
        for sign in (-1, 1):
            moved = at | {name: at[name] + sign * step}
            sides.append((np.array([score(moved, models, other)[0] for other in names]), coefficients(models).T))
        curvature.append((sides[0][0] - sides[1][0]) / (2 * step))
        moves.append((sides[1][1] - sides[0][1]) / (2 * step))
    sizes, axes = np.linalg.eigh(np.nan_to_num(np.transpose(curvature)))
    return np.transpose(moves) @ (axes / np.sqrt(np.where(sizes > 0, sizes, np.nan))[:, None])


def _find_roots(
    standardised: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]], u: np.ndarray, tol: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Secant steps inside a bracket, for many falling functions at once. Returns roots, statuses and sides."""
    low, high = np.full(len(u), -np.inf), np.full(len(u), np.inf)
    last_u, last_z = np.full(len(u), np.nan), np.full(len(u), np.nan)
    status, active = np.full(len(u), Status.MAX_ITER.value), np.arange(len(u))
    for _ in range(_MAX_STEPS):
        here, before, z_before = u[active], last_u[active], last_z[active]
        z, precision = standardised(here, active)
        valid = np.isfinite(z)
        rising = np.where(valid, z > 0, here < before)
        low[active], high[active] = np.where(rising, here, low[active]), np.where(rising, high[active], here)
        bracketed, way = np.isfinite(high - low)[active], np.where(rising, 1, -1)

        secant = -z * (here - before) / (z - z_before)
        scoring = way * np.fmax(abs(z) / precision, 2 * abs(here - before))
        step = np.clip(np.where(secant * way > 0, secant, scoring), -_LONGEST_STEP, _LONGEST_STEP)
        # Near a bound the precision shrinks with the distance left, which says how far to leap.
        leaps = ~bracketed & (precision < 0.3) & (abs(z) > 3 * precision)
        step = np.where(leaps, way * np.clip(np.log(2 * precision / _AT_BOUND), 1, 10), step)
        inside = (here + step > low[active]) & (here + step < high[active])
        proposal = np.where(inside, here + step, (low[active] + high[active]) / 2)

        found = valid & ((abs(z) <= tol) | (abs(proposal - here) <= tol * 1e-2))
        at_bound = valid & ~bracketed & (precision <= _AT_BOUND)
        hopeless = ~valid & np.isnan(before)
        status[active] = np.select(
            [at_bound, found, hopeless], [Status.BOUNDARY, Status.CONVERGED, Status.INVALID], Status.MAX_ITER
        )
        last_u[active[valid]], last_z[active[valid]] = here[valid], z[valid]
        going = ~(found | at_bound | hopeless)
        active = active[going]
        u[active] = proposal[going]
        if not len(active):
            break
    return np.where(np.isnan(last_u), u, last_u), status, np.sign(last_z)
