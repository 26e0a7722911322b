"""Where a family lives: the walls of eta's domain, and the range of the mean."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.tails import Tails, continued

# Distances, as powers of two, at which A is sampled on the way to a wall.
_RUNGS = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 20, 26, 40, 60, 100, 200.0])


class Domain(NamedTuple):
    """The numbers that `Family.prepared` finds. Each has the shape of one eta.

    The limits of the mean and the conjugates are NaN for a vector family, whose range of means is not a box.

    Attributes:
        lower: Lower wall of eta's domain, or -inf.
        upper: Upper wall, or inf.
        anchor: A valid eta; NaN if none was found.
        mean_lower: Limit of the mean at the lower wall.
        mean_upper: Limit of the mean at the upper wall.
        conjugate_lower: Supremum of `mean_lower * eta - A(eta)`; inf if no response can lie on that edge.
        conjugate_upper: The same for `mean_upper`.
        rival: An eta on another convex branch that has the data's mean too; NaN if there is none.
        tails: How a scalar A goes on where its formula runs out of digits, if it may.
    """

    lower: Array
    upper: Array
    anchor: Array
    mean_lower: Array
    mean_upper: Array
    conjugate_lower: Array
    conjugate_upper: Array
    rival: Array
    tails: Tails | None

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


class Branch(NamedTuple):
    """The part of eta's space on which A is used.

    Attributes:
        lower: The lower walls.
        upper: The upper walls.
        anchor: A valid eta; NaN if none was found.
        rival: As in `Domain`.
        lost: For a scalar A, the etas below and above the anchor at which its formula failed without a pole, or
            NaN. None if that was not looked into.
        tails: As in `Domain`.
    """

    lower: Array
    upper: Array
    anchor: Array
    rival: Array
    lost: Array | None = None
    tails: Tails | None = None


class Survey(NamedTuple):
    """A and A' at points from the anchor to each wall, with shape (2, rungs); and likely values of an edge."""

    branch: Branch
    eta: Array | None = None
    value: Array | None = None
    mean: Array | None = None
    statistics: Array | None = None


def survey(log_partition: Callable[[Array], Array], branch: Branch, statistics: Array | None) -> Survey:
    """Sample a scalar family's A on the way to each wall. There is no loop, so this compiles quickly."""
    anchor = branch.anchor
    if anchor.ndim:
        return Survey(branch)
    with np.errstate(over="ignore"):
        powers = np.concatenate([[0], 2**_RUNGS, [np.inf]]).astype(anchor.dtype)
    side = np.array([[-1], [1]], anchor.dtype)
    wall = jnp.where(side < 0, branch.lower, branch.upper)
    eta = jnp.where(jnp.isinf(wall), anchor + side * powers, wall + (anchor - wall) / (1 + powers))
    whole = functools.partial(continued, log_partition, branch.tails)
    value, mean = jax.jvp(jax.vmap(jax.vmap(whole)), (eta,), (jnp.ones_like(eta),))
    return Survey(branch, eta, value, mean, statistics)


def read_domain(found: Survey, xp: Any = jnp) -> Domain:
    """Read the limits off a survey. With `xp=numpy` nothing is compiled."""
    (lower, upper, anchor, rival, _, tails), eta, value, mean, statistics = found
    if eta is None or value is None:
        unknown = anchor * np.nan
        return Domain(lower, upper, anchor, unknown, unknown, unknown, unknown, rival, tails)
    limit = limit_of(xp.where((eta != eta[:, -1:]) & xp.isfinite(value), mean, np.nan), xp)
    # A response is compared with an edge exactly, so rounding must not move 0.3 to a neighbouring float.
    rounding = 4 * np.finfo(eta.dtype).eps * abs(limit)
    short = xp.round(limit * 1e6) / 1e6
    limit = xp.where(abs(short - limit) <= rounding, short, limit)
    if statistics is not None:
        is_edge = abs(statistics - limit[:, None]) <= rounding[:, None]
        limit = xp.where(is_edge.any(axis=1), statistics[is_edge.argmax(axis=1)], limit)
    edges = xp.where(xp.isnan(limit), np.array([-np.inf, np.inf], eta.dtype), limit)
    conjugates = _edge_conjugate(xp.where(edges[:, None] == 0, 0, edges[:, None] * eta), value, xp)
    conjugates = xp.where(xp.isfinite(edges) & xp.isfinite(conjugates), conjugates, np.inf)
    return Domain(lower, upper, anchor, edges[0], edges[1], conjugates[0], conjugates[1], rival, tails)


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
