"""Finds an optimum on the edge of the valid means, for one model or for many.

Responses that are moved a fraction of the way to their mean have an interior optimum. As the fraction falls, those
optima trace the central path of an interior-point method, with the fraction as its barrier parameter.
"""

from collections.abc import Callable

import numpy as np

from glmjax.solver.status import Status

_FIRST_FRACTION = 0.1
_LAST_FRACTION_POWER = 0.75  # of eps
_NEEDED_POWER = 0.6  # of the last fraction: the path must be followed at least this far
_STEPS = 12
_SHRINKING_GAP = 0.7  # the most that is left of a gap after one step, if the optimum is on the edge


def follow_barrier(
    refit: Callable[[np.ndarray, float], np.ndarray],
    least_gaps: Callable[[np.ndarray], np.ndarray],
    count: int,
    dtype: type,
) -> np.ndarray:
    """Each model's status: BOUNDARY on the edge, CONVERGED if its optimum is inside, and MAX_ITER if the path is lost.

    Args:
        refit: Fits the models at some positions with this fraction. It keeps those that converge, and says which.
        least_gaps: The `EdgeGaps.least` of the fits kept at some positions, with a row for each.
    """
    last_fraction = np.finfo(dtype).eps ** _LAST_FRACTION_POWER
    is_lost = np.zeros(count, bool)
    is_closing = np.zeros(count, bool)
    gaps = np.full((count, 2), np.inf)
    moving = np.arange(count)
    for fraction in np.geomspace(_FIRST_FRACTION, last_fraction, _STEPS):
        converged = refit(moving, fraction)
        is_lost[moving[~converged]] = fraction > last_fraction**_NEEDED_POWER
        moving = moving[converged]
        if not len(moving):
            break
        # On the edge the gap shrinks with the fraction. Inside it settles, however small it is.
        latest = least_gaps(moving)
        is_closing[moving] = (latest < _SHRINKING_GAP * gaps[moving]).any(1)
        gaps[moving] = latest
    return np.select([is_lost, is_closing], [Status.MAX_ITER, Status.BOUNDARY], Status.CONVERGED)
