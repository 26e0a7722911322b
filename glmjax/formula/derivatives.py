"""The slopes and the jumps of a function that can only be evaluated, as a formula's NumPy code and users' own can."""

from collections.abc import Callable

import numpy as np

# Takes the positions of some rows and a value of the variable for each, and gives (rows, columns), NaN if undefined.
Function = Callable[[np.ndarray, np.ndarray], np.ndarray]

_EPS = np.finfo(float).eps
_FIRST_STEP = 0.03 / np.pi  # in standard deviations; irrational, so as not to fall in step with a period
_LEAST_ROOM = 1e-6  # in standard deviations; a value this near to an end of the range counts as on it
_STEP_RATIO = 4
_MOST_STEPS = 100
_LEAST_SLOPE = 1e-3  # times the function's size over a typical change of the variable; see `floor`
_ORDER = 4  # the extrapolations applied to each difference quotient
# Bounds on the relative error of a slope.
_AIM = 1e-9
_ACCURATE = 1e-8  # two sides that are both this good count equally
_ACCEPTABLE = 1e-4
_DIVERGENT = 1e-2  # a side that never does better has no slope

_SCANNED_ROWS = 256
_SUBINTERVALS = 5
_MOST_SUBDIVISIONS = 100
_LEAST_JUMP = 1e-6  # as a share of the function's range
_ROUNDING = 1e3 * _EPS  # of a value, after the many operations of a term
_FAR_STEPS = 2.0 ** np.arange(-6, 40)


def _unit_of(x: np.ndarray) -> float:
    """A typical change of the variable."""
    return float(x.std() if x.min() < x.max() else abs(x[0]) or 1)


def slopes(function: Function, x: np.ndarray) -> np.ndarray:
    """The derivative of each column in each row, or NaN in rows that have none.

    At a kink it is the mean of the two one-sided slopes. At an end of the range of `x` it is the inner one.
    """
    values = function(np.arange(len(x)), x)
    unit = _unit_of(x)
    estimates = []
    errors = []
    for side, end in ((-1, x.min()), (1, x.max())):
        room = abs(end - x) / np.pi if x.min() < x.max() else np.full(len(x), np.inf)
        steps = np.where(room > _LEAST_ROOM * unit, np.minimum(_FIRST_STEP * unit, room), 0)
        estimate, error = _one_sided(function, x, values, side * steps, unit)
        estimates.append(estimate)
        errors.append(error)
    error = np.array(errors)
    weights = np.maximum(error, _ACCURATE) ** -2
    exists = (error <= _ACCEPTABLE).any(0) & ~(np.isfinite(error) & (error > _DIVERGENT)).any(0)
    total = np.where(exists, weights.sum(0), np.nan)
    return np.einsum("sn,snc->nc", weights / total, estimates)


def _one_sided(
    function: Function, x: np.ndarray, values: np.ndarray, steps: np.ndarray, unit: float
) -> tuple[np.ndarray, np.ndarray]:
    """Ridders' method: extrapolate difference quotients to a step of zero, shrinking each row's step as it needs.

    See Numerical Recipes, section 5.7. No one step would do: log1p(x) bends within 1 of zero, whatever the unit of x.

    Returns:
        The best slopes and each row's relative error, which is infinite if the function is undefined on this side.
    """
    best = np.zeros(values.shape)
    least_error = np.full(len(x), np.inf)
    rows = np.flatnonzero(x + steps != x)
    earlier_steps: list[np.ndarray] = []
    earlier: list[np.ndarray] = []
    size = abs(values).max(1)
    floor = _LEAST_SLOPE * size / unit + np.finfo(float).tiny  # a slope that is zero has no size to be relative to
    for count in range(_MOST_STEPS):
        if not len(rows):
            break
        moved = x[rows] + steps[rows] / _STEP_RATIO**count
        step = (moved - x[rows])[:, None]
        with np.errstate(all="ignore"):
            estimates = [(function(rows, moved) - values[rows]) / step]
            if count == 0:
                floor[rows] += np.nan_to_num(abs(estimates[0]).max(1), posinf=0)
            for longer, previous in zip(earlier_steps, earlier, strict=False):  # Neville's recurrence
                estimates.append(estimates[-1] + (estimates[-1] - previous) * (step / (longer - step)))
            slope = abs(estimates[-1]).max(1)
            change = abs(estimates[-1] - earlier[-1]).max(1) if count else np.inf
            rounding = _EPS * (size[rows] + abs(x[rows]) * slope) / abs(step[:, 0])
            error = (change + rounding) / (slope + floor[rows])
        improved = error < least_error[rows]
        best[rows[improved]] = estimates[-1][improved]
        least_error[rows[improved]] = error[improved]
        # Once rounding has taken over, shorter steps would end in differences of exactly zero.
        worsening = (least_error[rows] < _DIVERGENT) & (error > 2 * least_error[rows])
        goes_on = ~((error <= _AIM) | worsening | (step[:, 0] == 0))
        rows = rows[goes_on]
        earlier_steps = [each[goes_on] for each in [step, *earlier_steps][:_ORDER]]
        earlier = [each[goes_on] for each in estimates]
    return best, least_error


def jumps_within(function: Function, x: np.ndarray) -> bool:
    """Whether the function has a discontinuity between the least and the greatest of `x`."""
    rows = _scanned_rows(x)
    lows = np.r_[x[rows[:-1]], np.full(len(rows), x.min())]
    highs = np.r_[x[rows[1:]], np.full(len(rows), x.max())]
    return _has_jump(function, np.r_[rows[:-1], rows], lows, highs, np.ptp(function(rows, x[rows]), axis=0))


def jumps_beyond(function: Function, x: np.ndarray) -> bool:
    """Whether the function has a discontinuity on either side of `x`, however far away."""
    distances = _unit_of(x) * np.r_[0, _FAR_STEPS]
    points = np.r_[x.min() - distances[::-1], x.max() + distances]
    rows = np.resize(_scanned_rows(x), len(points) - 1)
    return _has_jump(function, rows, points[:-1], points[1:], np.zeros(1))


def _scanned_rows(x: np.ndarray) -> np.ndarray:
    """Rows at evenly spaced ranks of `x`, in its order."""
    return np.argsort(x)[np.linspace(0, len(x) - 1, min(len(x), _SCANNED_ROWS)).astype(int)]


def _has_jump(function: Function, rows: np.ndarray, lows: np.ndarray, highs: np.ndarray, extent: np.ndarray) -> bool:
    """Keep the subinterval whose change is least like the others'. Only across a jump does that never vanish."""
    with np.errstate(all="ignore"):
        least = _LEAST_JUMP * np.fmax(extent, abs(function(rows, highs) - function(rows, lows)))
        for _ in range(_MOST_SUBDIVISIONS):
            points = np.linspace(lows, highs, _SUBINTERVALS + 1, axis=1)
            values = function(np.repeat(rows, _SUBINTERVALS + 1), points.ravel()).reshape(*points.shape, -1)
            changes = np.diff(values, axis=1)
            unusual = abs(changes - np.median(changes, axis=1, keepdims=True))
            unusual = np.where(unusual > least[:, None] + _ROUNDING * abs(values[:, 1:]), unusual, 0).max(2)
            remaining = np.flatnonzero(unusual.any(1))
            if not len(remaining):
                return False
            if (np.nextafter(lows, np.inf) >= highs)[remaining].any():
                break
            chosen = unusual[remaining].argmax(1)
            rows = rows[remaining]
            least = least[remaining]
            lows = points[remaining, chosen]
            highs = points[remaining, chosen + 1]
    return True
