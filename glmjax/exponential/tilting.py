"""Tail probabilities too small for a family's `cdf` to resolve, by exponential tilting.

Take a second parameter theta at which y is an ordinary value. With the likelihood ratio r = p_eta / p_theta,

    P_eta(Y > y) = r(y) * integral over x > y of r(x) / r(y) dF_theta(x).

All that is small lies in r(y), which A gives in logs. The integral needs F_theta only to its absolute accuracy.
"""

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.
from jax import Array

from glmjax.exponential import batched, conjugate, distribution, fourier, inverse_mean
from glmjax.exponential.family import Family

_RESOLVED = 1e-7  # The least tail probability that is taken from a `cdf`.
_CELLS = 256  # Of the integral, growing geometrically with their distance from y.
_LEAST_FALL = 1e-4  # The cells span the distances over which log r falls by between this and the next.
_MOST_FALL = 30.0
_DISTANCES = 2.0 ** np.arange(-52, 60)  # At which those falls are sought, in units of |y|.
_BLOCK = 4096  # Rows integrated at once.

TiltedRows = dict[str, np.ndarray]  # y, eta and side, with any dispersion and trials; then theta.


def log_tail_bounds(family: Family, y: np.ndarray, eta: np.ndarray, sizes: TiltedRows) -> tuple[np.ndarray, np.ndarray]:
    """Return the logs of [P(Y < y), P(Y <= y)] and of [P(Y >= y), P(Y > y)], each of shape (2, rows).

    `sizes` holds each row's `dispersion` and `trials`, if the family has them.
    """
    dispersion = sizes.get("dispersion")
    trials = sizes.get("trials")
    pairs = [distribution.log_tails(family, y, eta, dispersion, trials, strict) for strict in (True, False)]
    lower, upper = np.swapaxes(pairs, 0, 1)
    if family.facts.log_tails is not None:
        return lower, upper

    side = np.select([upper[0] < np.log(_RESOLVED), lower[1] < np.log(_RESOLVED)], [1, -1])
    far = np.flatnonzero(side)
    far = far[np.argsort(y[far])]
    for start in range(0, len(far), _BLOCK):
        block = far[start : start + _BLOCK]
        rows = {name: values[block] for name, values in ({"y": y, "eta": eta, "side": side} | sizes).items()}
        with np.errstate(all="ignore"):
            beyond, including = _far_tails(family, rows)
        for tail, direction, values in ((lower, -1, [beyond, including]), (upper, 1, [including, beyond])):
            resolved = (rows["side"] == direction) & ~np.isnan(including)
            tail[:, block[resolved]] = np.array(values)[:, resolved]
    return lower, upper


def _far_tails(family: Family, rows: TiltedRows) -> np.ndarray:
    """Return the log probability of the tail on each row's `side` of y, without y and with it."""
    trials = rows.get("trials", np.ones(len(rows["y"])))
    theta, cost = batched.run(_tilt, family, rows["y"], rows["eta"], trials)
    # On an edge of the support theta is infinite, and puts all the mass on y.
    tilted = np.tile([[-np.inf], [0]], len(cost))
    inside = np.isfinite(theta).reshape(len(cost), -1).all(1)
    if inside.any():
        tilted[:, inside] = _integrate(family, _subset(rows | {"theta": theta}, inside))
    return tilted - trials * cost / rows.get("dispersion", 1)


def _tilt(family: Family, y: Array, eta: Array, trials: Array) -> tuple[Array, Array]:
    """Return each row's theta, and -log r(y) for one trial at unit dispersion."""

    def one(family: Family, y: Array, eta: Array, trials: Array) -> tuple[Array, Array]:
        t = family.statistic(y) / trials
        if family.is_vector:
            # One observation has no saturated fit, so go half way to it.
            theta = inverse_mean.natural(family, (t + jax.grad(family.A)(eta)) / 2)
            return theta, conjugate.loss_difference(family, t, eta, theta)
        saturated = conjugate.saturate(family, t)
        return saturated.eta, conjugate.unit_deviance(family, t, eta, saturated) / 2

    return batched.broadcast_rows(one, family, (y, 0), (eta, family.is_vector), (trials, 0))


def _statistics(family: Family, points: Array) -> Array:
    return batched.broadcast_rows(lambda family, y: jnp.atleast_1d(family.statistic(y)), family, (points, 0))


def _subset(rows: TiltedRows, which: np.ndarray) -> TiltedRows:
    return {name: values[which] for name, values in rows.items()}


def _log_ratios(family: Family, rows: TiltedRows, distances: np.ndarray) -> np.ndarray:
    """Return log(r(x) / r(y)) at these distances of x into the tail; NaN where T(x) is."""
    points = rows["y"][:, None] + rows["side"][:, None] * np.pad(distances, ((0, 0), (1, 0)))
    t = points[..., None] if family.facts.statistic is None else batched.run(_statistics, family, points)
    rates = (rows["eta"] - rows["theta"]).reshape(len(t), -1).T / rows.get("dispersion", 1)
    return np.einsum("nck,kn->nc", t[:, 1:] - t[:, :1], rates)


def _cell_cuts(family: Family, rows: TiltedRows) -> np.ndarray:
    """Return the distances from y at which cells begin and end, starting at zero."""
    distances = np.outer(np.where(rows["y"] == 0, 1, abs(rows["y"])), _DISTANCES)
    falls = abs(_log_ratios(family, rows, distances))
    falls[:, -1] = np.inf
    first = np.argmax(~(falls < _LEAST_FALL), axis=1)
    last = np.argmax(~(falls < _MOST_FALL), axis=1)
    each = np.arange(len(distances))
    cuts = np.geomspace(distances[each, first] / 2, distances[each, last], _CELLS, axis=1)
    return np.pad(cuts, ((0, 0), (1, 0)))


def _integrate(family: Family, rows: TiltedRows) -> np.ndarray:
    """Return the log of the integral, without the mass at y and with it."""
    y = rows["y"][:, None]
    side = rows["side"][:, None]
    cuts = _cell_cuts(family, rows)
    below, upto = _cumulative(family, rows, y)[..., 0]
    atom = np.maximum(upto - below, 0)
    # Counts get cells of whole numbers, whose first member is one past the cut.
    is_count = (atom > _RESOLVED)[:, None] & (y % 1 == 0)
    cuts = np.where(is_count, np.floor(cuts), cuts)
    below, upto = _cumulative(family, rows, y + side * cuts)
    masses = side * np.diff(np.where(side > 0, upto, below), axis=1)

    near = _log_ratios(family, rows, cuts[:, :-1] + is_count)
    far = _log_ratios(family, rows, cuts[:, 1:])
    middle = np.where(np.isfinite(far), (near + far) / 2, near)
    beyond = np.where(masses > 0, masses * np.exp(middle), 0 * masses).sum(1)
    return np.log([beyond, beyond + atom])


def _cumulative(family: Family, rows: TiltedRows, points: np.ndarray) -> np.ndarray:
    """Return P(Y < x) and P(Y <= x) at theta, for several points x of each row."""
    # A `cdf` may be written for a flat array of rows.
    flat = _subset(rows, np.repeat(np.arange(len(points)), points.shape[1]))
    sizes = {name: flat[name] for name in ("dispersion", "trials") if name in flat}
    try:
        return np.reshape(family.cdf_bounds(points.ravel(), flat["theta"], **sizes), (2, *points.shape))
    except fourier.NotDerivable:
        if len(points) > 1:
            halves = np.array_split(np.arange(len(points)), 2)
            return np.hstack([_cumulative(family, _subset(rows, half), points[half]) for half in halves])
    # The count is so large that A as written overflows, or the window would. It is then near enough to normal.
    deviation = np.sqrt(family.variance(rows["theta"]) * rows.get("trials", 1))
    return scipy.special.ndtr((np.array([np.ceil(points) - 0.5, np.floor(points) + 0.5]) - rows["y"]) / deviation)
