"""Where a family lives: the walls of eta's domain, and the range of the mean."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Distances, as powers of two, at which A is sampled on the way to a wall.
_RUNGS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 20, 26, 40, 60, 100, 200.0])


class Chart(NamedTuple):
    """The numbers that `Family.prepared` finds. Each has the shape of one eta.

    The last four are NaN for a vector family, whose range of means is not a box.

    Attributes:
        lower: Lower wall of eta's domain, or -inf.
        upper: Upper wall, or inf.
        anchor: A valid eta; NaN if none was found.
        mean_lower: Limit of the mean at the lower wall.
        mean_upper: Limit of the mean at the upper wall.
        conjugate_lower: Supremum of `mean_lower * eta - A(eta)`; inf if no response can lie on that edge.
        conjugate_upper: The same for `mean_upper`.
    """

    lower: Array
    upper: Array
    anchor: Array
    mean_lower: Array
    mean_upper: Array
    conjugate_lower: Array
    conjugate_upper: Array

    @property
    def lower_attained(self) -> Array:
        """Whether a response can equal `mean_lower`, as a Poisson zero can and a gamma zero cannot."""
        return self.conjugate_lower < np.inf

    @property
    def upper_attained(self) -> Array:
        """Whether a response can equal `mean_upper`."""
        return self.conjugate_upper < np.inf


def default_anchor(lower: Array, upper: Array) -> Array:
    """Return a point between the walls."""
    one_sided = jnp.where(lower > -np.inf, lower + 1, jnp.where(upper < np.inf, upper - 1, 0))
    return jnp.where(jnp.isfinite(upper - lower), (lower + upper) / 2, one_sided)


class Survey(NamedTuple):
    """A and A' at points from the anchor to each wall. The last three have shape (2, rungs)."""

    lower: Array
    upper: Array
    anchor: Array
    eta: Array | None = None
    value: Array | None = None
    mean: Array | None = None


def survey(log_partition: Callable[[Array], Array], lower: Array, upper: Array, anchor: Array) -> Survey:
    """Sample a scalar family's A on the way to each wall. There is no loop, so this compiles quickly."""
    if anchor.ndim:
        return Survey(lower, upper, anchor)
    with np.errstate(over="ignore"):
        powers = np.concatenate([[0], 2**_RUNGS, [np.inf]]).astype(anchor.dtype)
    side = np.array([[-1], [1]], anchor.dtype)
    wall = jnp.where(side < 0, lower, upper)
    eta = jnp.where(jnp.isinf(wall), anchor + side * powers, wall + (anchor - wall) / (1 + powers))
    value, mean = jax.jvp(jax.vmap(jax.vmap(log_partition)), (eta,), (jnp.ones_like(eta),))
    return Survey(lower, upper, anchor, eta, value, mean)


def draw_chart(found: Survey, xp: Any = jnp) -> Chart:
    """Read the limits off a survey. With `xp=numpy` nothing is compiled."""
    lower, upper, anchor, eta, value, mean = found
    if eta is None or value is None:
        return Chart(lower, upper, anchor, *[anchor * np.nan] * 4)
    limit = limit_of(xp.where((eta != eta[:, -1:]) & xp.isfinite(value), mean, np.nan), xp)
    # A response is compared with an edge exactly, so rounding must not move 0.3 to a neighbouring float.
    short = xp.round(limit * 1e6) / 1e6
    limit = xp.where(abs(short - limit) <= 4 * np.finfo(eta.dtype).eps * abs(limit), short, limit)
    edges = xp.where(xp.isnan(limit), np.array([-np.inf, np.inf], eta.dtype), limit)
    conjugates = _edge_conjugate(xp.where(edges[:, None] == 0, 0, edges[:, None] * eta), value, xp)
    conjugates = xp.where(xp.isfinite(edges) & xp.isfinite(conjugates), conjugates, np.inf)
    return Chart(lower, upper, anchor, edges[0], edges[1], conjugates[0], conjugates[1])


def limit_of(values: Array, xp: Any = jnp) -> Array:
    """Return the limit of each row, a sequence sampled ever more sparsely; NaN if it does not settle."""
    rungs = np.arange(values.shape[1])
    at = xp.maximum(xp.where(xp.isfinite(values), rungs, 0).max(axis=1, keepdims=True), 1)
    last, before = (xp.where(rungs == at - back, values, 0).sum(axis=1) for back in (0, 1))
    change = abs(last - before)
    limit = xp.where(abs(last) < change, 0, last)  # Zero is the limit if it is within reach.
    return xp.where(change < 1e-2 * abs(before - values[:, 0]), limit, np.nan)


def _edge_conjugate(linear: Array, value: Array, xp: Any) -> Array:
    """Return the limit of edge * eta - A(eta) along each row, or inf if it keeps rising."""
    gain = linear - value
    doubt = abs(gain[:, 1:] - gain[:, :-1]) + np.finfo(value.dtype).eps * abs(linear[:, :-1])
    doubt = xp.where(xp.isfinite(doubt), doubt, np.inf)
    settled = xp.where(doubt.min(axis=1) < 1e-3, gain[np.arange(2), doubt.argmin(axis=1)], np.inf)
    # At an edge of zero nothing cancels, so A's own limit is exact, however slowly it is approached.
    return xp.where(xp.isnan(gain[:, -1]), settled, gain[:, -1])
