"""Finds the limits of profile intervals: of one model's coefficients, or of one coefficient in many models."""

from collections.abc import Callable

import numpy as np

_MAX_REFITS = 150
_SECANT_REFITS = 8  # after these every other step is a bisection, since the secant can creep
_INVALID_REFITS = 3  # after this many without a valid model, the origin itself may be the last valid value
_FARTHEST = 2.0**12  # first steps, beyond which a limit is taken to be infinite

# excess(which, values) is how far the root of each test statistic is over its critical value, when the coefficients
# at the positions `which` are held at `values`. It is infinite where no valid model has that value, and NaN
# where the refit failed.
Excess = Callable[[np.ndarray, np.ndarray], np.ndarray]


def profile_limits(
    excess: Excess, estimates: np.ndarray, first_steps: np.ndarray, critical: np.ndarray, tol: float
) -> np.ndarray:
    """For each estimate, the least and the greatest value that the test does not reject.

    Args:
        estimates: Infinite where separation makes one diverge, and NaN where no interval is wanted.
        first_steps: A guess at the distance from each estimate to its limits.
        tol: The `excess` that counts as zero.
    """
    limits = np.full((len(estimates), 2), np.nan)
    finite = np.flatnonzero(np.isfinite(estimates))
    diverging = np.flatnonzero(np.isinf(estimates))
    for side, sign in enumerate((-1, 1)):
        steps = sign * first_steps
        limits[finite, side] = crossings(excess, finite, estimates[finite], -critical[finite], steps[finite], tol)
        limits[diverging, side] = sign * np.inf
        # A diverging coefficient has one finite limit, which is sought from zero.
        if len(bounded := diverging[sign * estimates[diverging] < 0]):
            zeros = np.zeros(len(bounded))
            limits[bounded, side] = crossings(excess, bounded, zeros, excess(bounded, zeros), steps[bounded], tol)
    return limits


def crossings(
    excess: Excess, which: np.ndarray, origins: np.ndarray, at_origins: np.ndarray, steps: np.ndarray, tol: float
) -> np.ndarray:
    """Where each `excess` is zero, given that it rises from its origin in the direction of its step.

    This is the secant method, kept inside a bracket by bisection. Positions are counted in steps from the origin.
    A failed refit sends the search back, and the answer is NaN if the zero does not lie before the failure.
    """
    is_below = at_origins < 0
    low = np.where(is_below, 0, -np.inf)
    high = np.where(is_below, np.inf, 0)
    at_high = np.array(at_origins)
    last = np.zeros(len(which))
    last_excess = np.array(at_origins)
    positions = np.where(is_below, 1.0, -1.0)
    active = np.arange(len(which))
    for count in range(_MAX_REFITS):
        if not len(active):
            break
        here = positions[active]
        value = excess(which[active], origins[active] + here * steps[active])
        if count == _INVALID_REFITS:  # a failure beside the origin bounds nothing
            value = np.where(np.isnan(value) & (here == tol), -np.inf, value)
        low[active] = np.where(value < 0, here, low[active])
        high[active] = np.where(value < 0, high[active], here)
        at_high[active] = np.where(value < 0, at_high[active], value)
        with np.errstate(all="ignore"):
            secant = here - value * (here - last[active]) / (value - last_excess[active])
        if count >= _SECANT_REFITS and count % 2:
            secant[:] = np.nan
        last[active] = here
        last_excess[active] = value

        proposal = _safeguarded(secant, here, low[active], high[active])
        if count + 1 == _INVALID_REFITS:  # bisection would take thirty more to get there
            proposal[np.isposinf(value) & (low[active] == 0)] = tol
        is_zero = abs(value) <= tol
        is_jump = high[active] - low[active] <= tol  # as at the last value for which a valid model exists
        is_unbounded = abs(proposal) > _FARTHEST
        endings = [is_zero, is_jump & np.isnan(at_high[active]), is_jump, is_unbounded]
        positions[active] = np.select(endings, [here, np.nan, high[active], np.copysign(np.inf, here)], proposal)
        active = active[~np.any(endings, axis=0)]
    positions[active] = np.nan
    return origins + positions * steps


def _safeguarded(secant: np.ndarray, here: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The secant's zero if it is in the bracket, and else the middle. While one end is open, at most twice `here`."""
    floor = np.where(np.isinf(low), 2 * here, low)
    ceiling = np.where(np.isinf(high), 2 * here, high)
    fallback = np.where(np.isinf(high - low), 2 * here, (floor + ceiling) / 2)
    return np.where((floor < secant) & (secant < ceiling), secant, fallback)
