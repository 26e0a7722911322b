"""Profile intervals in every model of a batch: the values of a coefficient that its test does not reject."""

from collections.abc import Callable

import numpy as np

from glmjax.batch.executor import BatchExecutor
from glmjax.batch.hypothesis_tests import ScaledFit, standard_errors
from glmjax.batch.restricted import deviance_gained
from glmjax.runtime.progress import Tick
from glmjax.solver.status import Status

_MAX_REFITS = 50
_LEAST_TOL = 1e-6  # in standard errors
_FARTHEST = 2.0**12  # first steps, beyond which a limit is taken to be infinite

# excess(which, steps) is how far the root of those models' test statistics is over its critical value.
Excess = Callable[[np.ndarray, np.ndarray], np.ndarray]


def profile_limits(executor: BatchExecutor, fit: ScaledFit, critical: np.ndarray, cell: int, tick: Tick) -> np.ndarray:
    """The (m, 2) values of one flat coefficient at which the deviance has risen by dispersion * critical^2."""
    outcome = fit.outcome
    estimates = outcome.estimates[:, cell]
    errors = standard_errors(executor, fit)[:, cell]
    testable = outcome.informative & (critical * fit.dispersion > 0) & executor.basis.estimable.ravel()[cell]
    limits = np.full((len(estimates), 2), np.nan)
    # The other coefficients make up for any value of one that separation leaves undetermined.
    limits[testable & np.isnan(estimates) & (outcome.status == Status.SEPARATED)] = -np.inf, np.inf
    restriction = (np.arange(executor.free.size) == cell)[None].astype(float)

    def search(models: np.ndarray, origin: np.ndarray, step: np.ndarray, from_estimate: bool) -> np.ndarray:
        def excess(which: np.ndarray, steps: np.ndarray) -> np.ndarray:
            here = models[which]
            values = origin[which] + steps * step[which]
            rise = deviance_gained(executor, outcome, here, restriction, values[:, None], tick).deviance[here]
            return np.sqrt(rise / fit.dispersion[here]) - critical[here]

        at_origin = -critical[models] if from_estimate else excess(np.arange(len(models)), np.zeros(len(models)))
        return origin + step * _crossings(excess, at_origin, max(executor.settings.tol, _LEAST_TOL))

    finite = np.flatnonzero(testable & np.isfinite(estimates))
    diverging = np.flatnonzero(testable & np.isinf(estimates))
    first_steps = critical * errors
    if (lacking := testable & ~np.isnan(estimates) & ~(errors > 0)).any():
        first_steps[lacking] = 1 / _largest_entry(executor, cell)
    for side, sign in enumerate((-1, 1)):
        limits[finite, side] = search(finite, estimates[finite], sign * first_steps[finite], from_estimate=True)
        limits[diverging, side] = sign * np.inf
        bounded = diverging[sign * estimates[diverging] < 0]
        limits[bounded, side] = search(
            bounded, np.zeros(len(bounded)), sign * first_steps[bounded], from_estimate=False
        )
    return limits


def _largest_entry(executor: BatchExecutor, cell: int) -> float:
    """The size of a coefficient's column, over all the designs."""
    stack = executor.stack
    column = cell // executor.free[0].size - int(stack.layout.has_intercept and not stack.shares_design)
    if column < 0:
        return 1.0
    sizes = abs(np.asarray(stack.X[..., column], float))
    return sizes[np.isfinite(sizes)].max()


def _crossings(excess: Excess, at_zero: np.ndarray, tol: float) -> np.ndarray:
    """Where each of many rising functions is zero, by secant steps inside a bracket. NaN counts as positive."""
    below = at_zero < 0
    low = np.where(below, 0, -np.inf)
    high = np.where(below, np.inf, 0)
    last = np.zeros(len(at_zero))
    last_excess = at_zero.copy()
    steps = np.where(below, 1.0, -1.0)
    active = np.arange(len(at_zero))
    for _ in range(_MAX_REFITS):
        if not len(active):
            return steps
        here = steps[active]
        value = excess(active, here)
        low[active] = np.where(value < 0, here, low[active])
        high[active] = np.where(value < 0, high[active], here)
        with np.errstate(all="ignore"):
            secant = here - value * (here - last[active]) / (value - last_excess[active])
        # Without a bracket the distance from zero at most doubles.
        floor = np.where(np.isinf(low[active]), 2 * here, low[active])
        ceiling = np.where(np.isinf(high[active]), 2 * here, high[active])
        fallback = np.where(np.isinf(high - low)[active], 2 * here, (floor + ceiling) / 2)
        proposal = np.where((floor < secant) & (secant < ceiling), secant, fallback)
        last[active] = here
        last_excess[active] = value
        settled = (abs(value) <= tol) | (ceiling - floor <= tol)
        unbounded = ~settled & (abs(proposal) > _FARTHEST)
        steps[active] = np.select([settled, unbounded], [here, np.copysign(np.inf, here)], proposal)
        active = active[~settled & ~unbounded]
    steps[active] = np.nan
    return steps
