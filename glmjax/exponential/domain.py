"""The bounds of eta's domain, and the range of the mean that follows from them.

The ends of the mean's range are called edges, to tell them from the bounds of eta.
"""

import functools
from types import ModuleType
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.calculus import Map
from glmjax.exponential.tails import Tails, continued

# A is sampled at these distances from the anchor or, towards a finite bound, this many times nearer to it.
_LOG2_DISTANCES = np.array([0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 12, 14, 20, 26, 40, 60, 100, 200.0])
_DECIMAL_SCALE = 1e6  # An edge within rounding of a decimal with six places is taken to be that decimal.
_SETTLED_SHARE = 1e-2  # A sequence has a limit if its last change is less than this share of all the earlier ones.
_SETTLED_CONJUGATE = 1e-3  # The largest error of a conjugate that is taken to be finite.


class Domain(NamedTuple):
    """The numbers that `Family.prepared` finds. Each has the shape of one eta.

    The limits of the mean and the conjugates are NaN for a vector family, whose range of means is not a box.

    Attributes:
        lower: Lower bound of eta, or -inf.
        upper: Upper bound of eta, or inf.
        anchor: A valid eta; NaN if there seems to be none.
        mean_lower: Limit of the mean at the lower bound.
        mean_upper: Limit of the mean at the upper bound.
        conjugate_lower: Supremum of `mean_lower * eta - A(eta)`; inf if no response can lie on that edge.
        conjugate_upper: The same for `mean_upper`.
        other_branch: An eta on another convex branch of A that has the data's mean too; NaN if there is none.
        tails: How a scalar A goes on where its formula runs out of digits, if it may.
    """

    lower: Array
    upper: Array
    anchor: Array
    mean_lower: Array
    mean_upper: Array
    conjugate_lower: Array
    conjugate_upper: Array
    other_branch: Array
    tails: Tails | None

    @property
    def lower_attained(self) -> Array:
        """Whether a response can equal `mean_lower`, as a Poisson zero can and a gamma zero cannot."""
        return self.conjugate_lower < np.inf

    @property
    def upper_attained(self) -> Array:
        """Whether a response can equal `mean_upper`."""
        return self.conjugate_upper < np.inf


class Branch(NamedTuple):
    """The part of eta's space on which A is used.

    Attributes:
        lower: The lower bounds.
        upper: The upper bounds.
        anchor: As in `Domain`.
        other_branch: As in `Domain`.
        breakdown: For a scalar A, the etas below and above the anchor at which its formula fails without a pole, or
            NaN. None if that was not looked into.
        tails: As in `Domain`.
    """

    lower: Array
    upper: Array
    anchor: Array
    other_branch: Array
    breakdown: Array | None = None
    tails: Tails | None = None


class Samples(NamedTuple):
    """A scalar A on its way to each bound. A vector family has only the branch.

    Attributes:
        branch: The branch that was sampled.
        eta: A row of points from the anchor to the lower bound, and one to the upper.
        value: A at those.
        mean: A' at those.
        likely_edges: Values of T(y) that an edge may equal.
    """

    branch: Branch
    eta: Array | None = None
    value: Array | None = None
    mean: Array | None = None
    likely_edges: Array | None = None


def between(lower: Array, upper: Array) -> Array:
    """Return the middle of an interval, a point one unit from its only finite end, or zero."""
    unbounded = jnp.where(lower > -np.inf, lower + 1, jnp.where(upper < np.inf, upper - 1, 0))
    return jnp.where(jnp.isfinite(upper - lower), (lower + upper) / 2, unbounded)


def sample_towards_bounds(log_partition: Map, branch: Branch, likely_edges: Array | None) -> Samples:
    """Sample a scalar family's A on the way to each bound. There is no loop, so this compiles quickly."""
    anchor = branch.anchor
    if anchor.ndim:
        return Samples(branch)
    with np.errstate(over="ignore"):
        distances = np.concatenate([[0], 2**_LOG2_DISTANCES, [np.inf]]).astype(anchor.dtype)
    side = np.array([[-1], [1]], anchor.dtype)
    bound = jnp.where(side < 0, branch.lower, branch.upper)
    eta = jnp.where(jnp.isinf(bound), anchor + side * distances, bound + (anchor - bound) / (1 + distances))
    with_tails = functools.partial(continued, log_partition, branch.tails)
    value, mean = jax.jvp(jax.vmap(with_tails), (eta.ravel(),), (jnp.ones(eta.size, eta.dtype),))
    return Samples(branch, eta, value.reshape(eta.shape), mean.reshape(eta.shape), likely_edges)


def read_domain(samples: Samples, xp: ModuleType = jnp) -> Domain:
    """Read the edges and the conjugates there off the samples. With `xp=numpy` nothing is compiled."""
    branch = samples.branch
    if samples.eta is None or samples.value is None:
        edges = conjugates = xp.stack([branch.anchor * np.nan] * 2)
    else:
        # A point that has rounded onto the bound says nothing of the approach to it.
        is_inside = (samples.eta != samples.eta[:, -1:]) & xp.isfinite(samples.value)
        limits = limit_of(xp.where(is_inside, samples.mean, np.nan), xp)
        limits = _without_rounding(limits, samples.likely_edges, xp)
        edges = xp.where(xp.isnan(limits), np.array([-np.inf, np.inf], limits.dtype), limits)
        conjugates = _edge_conjugates(edges, samples.eta, samples.value, xp)
    return Domain(
        lower=branch.lower,
        upper=branch.upper,
        anchor=branch.anchor,
        mean_lower=edges[0],
        mean_upper=edges[1],
        conjugate_lower=conjugates[0],
        conjugate_upper=conjugates[1],
        other_branch=branch.other_branch,
        tails=branch.tails,
    )


def limit_of(values: Array, xp: ModuleType = jnp) -> Array:
    """Return the limit of each row, a sequence sampled ever more sparsely; NaN if it does not settle."""
    positions = np.arange(values.shape[1])
    last_finite = xp.where(xp.isfinite(values), positions, 0).max(axis=1, keepdims=True)
    last_finite = xp.maximum(last_finite, 1)
    last = xp.where(positions == last_finite, values, 0).sum(axis=1)
    previous = xp.where(positions == last_finite - 1, values, 0).sum(axis=1)
    change = abs(last - previous)
    limit = xp.where(abs(last) < change, 0, last)  # One more such change could reach zero.
    return xp.where(change < _SETTLED_SHARE * abs(previous - values[:, 0]), limit, np.nan)


def _without_rounding(limits: Array, likely_edges: Array | None, xp: ModuleType) -> Array:
    """A response is compared with an edge exactly, so rounding must not move 0.3 to a neighbouring float."""
    rounding = 4 * np.finfo(limits.dtype).eps * abs(limits)
    decimals = xp.round(limits * _DECIMAL_SCALE) / _DECIMAL_SCALE
    limits = xp.where(abs(decimals - limits) <= rounding, decimals, limits)
    if likely_edges is None:
        return limits
    matches = abs(likely_edges - limits[:, None]) <= rounding[:, None]
    return xp.where(matches.any(axis=1), likely_edges[matches.argmax(axis=1)], limits)


def _edge_conjugates(edges: Array, eta: Array, value: Array, xp: ModuleType) -> Array:
    """Return the limit of edge * eta - A(eta) towards each bound, or inf if it keeps rising."""
    linear = xp.where(edges[:, None] == 0, 0, edges[:, None] * eta)
    sequence = linear - value
    errors = abs(sequence[:, 1:] - sequence[:, :-1]) + np.finfo(value.dtype).eps * abs(linear[:, :-1])
    errors = xp.where(xp.isfinite(errors), errors, np.inf)
    most_accurate = sequence[np.arange(2), errors.argmin(axis=1)]
    settled = xp.where(errors.min(axis=1) < _SETTLED_CONJUGATE, most_accurate, np.inf)
    # At an edge of zero nothing cancels, so A's own limit is exact, however slowly it is approached.
    limits = xp.where(xp.isnan(sequence[:, -1]), settled, sequence[:, -1])
    return xp.where(xp.isfinite(edges) & xp.isfinite(limits), limits, np.inf)
