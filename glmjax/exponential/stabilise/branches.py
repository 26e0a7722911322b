"""Find where a log-partition is valid, and a point to start from.

An expression is often finite and convex on more than one interval (1 / eta^2, -log|1 - eta^2|), so the
validity of a single point proves little. From each of a list of trial points, the probes, the search steps out to the
bounds of its branch.
"""

import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from glmjax.exponential.calculus import Map
from glmjax.exponential.domain import Branch
from glmjax.exponential.stabilise.domain_search import End, find_end
from glmjax.exponential.stabilise.vector_branches import vector_branch

_MOST_BRANCHES = 8
# Most probes are not round numbers, which are where poles tend to be.
_PROBE_SIZES = (1, 2.5, 10.3, 0.3, 103.7, 0.013, 1e4 + 0.3, 1.3e-4)
_MORE_SCALAR_SIZES = (*np.arange(0.11, 12, 0.25), *(1.1 * 2.0 ** np.arange(4, 40)), *(0.1 ** np.arange(5, 13)))
_MIXED_COMPONENTS = (0, 0, 0.1, -0.1, 1.3, -1.3, 7.7, -7.7)
_MIXED_PROBES = 512
_MOST_DIM_FOR_ALL_SIGNS = 6

# Of two branches that reach the data's mean, the one of lower rank is used. False branches usually lie between two
# poles away from zero, or flatten out beyond one.
_RANK_NORMALISED = -1
_RANK_UNBOUNDED = 0
_RANK_AROUND_ZERO = 1
_RANK_FLATTENING = 2
_RANK_BETWEEN_POLES = 3  # plus the probe's distance from zero


def find_domain(
    A: Map,
    dim: int | None,
    mean: ArrayLike | None = None,
    domain: tuple[ArrayLike, ArrayLike] | None = None,
) -> Branch:
    """Find the bounds of the convex branch of A, and a valid eta well inside. Pure and traceable.

    Args:
        A: The log-partition as a function of one row's eta.
        dim: The length of eta, or None for a scalar.
        mean: The average of T(y). The branch is one on which A' takes this value. It sets the dtype. For a scalar,
            NaN says that there are no data, as None does.
        domain: Declared bounds, which are returned as they are.

    Returns:
        The branch, without tails. A vector's bounds are those along its axes, infinite where the boundary is
        slanted or curved, and its anchor solves A' = `mean` if that can be done.
    """
    shape = () if dim is None else (dim,)
    dtype = jnp.result_type(float if mean is None else mean, float)
    target = None if mean is None else jnp.asarray(mean, dtype)
    probes = jnp.asarray(_probes(dim).astype(dtype))
    if domain is not None:
        lower, upper = (jnp.full(shape, bound, dtype) for bound in domain)
        probes = _inside(probes, lower, upper)
        if dim is None:
            return lax.stop_gradient(_declared_branch(A, probes, lower, upper))
        return lax.stop_gradient(vector_branch(A, probes, target, (lower, upper)))

    # If A(0) = 0 then A is a cumulant generating function, whose branch is the one through zero.
    is_normalised = jnp.abs(A(jnp.zeros(shape, dtype))) < jnp.finfo(dtype).eps ** 0.7
    if dim is None:
        branch = _scalar_branch(A, probes, math.nan if target is None else target, is_normalised)
    else:
        branch = vector_branch(A, probes, target, None)
    is_settled = is_normalised & jnp.all((branch.lower < 0) & (branch.upper > 0))
    return lax.stop_gradient(branch._replace(other_branch=jnp.where(is_settled, math.nan, branch.other_branch)))


def _probes(dim: int | None) -> np.ndarray:
    """List the points to try: zero, and then plain and positive ones first."""
    if dim is None:
        sizes = (*_PROBE_SIZES, *_MORE_SCALAR_SIZES)
        return np.array([0, *(sign * size for size in sizes for sign in (1, -1))])
    if dim <= _MOST_DIM_FOR_ALL_SIGNS:
        signs = np.array(list(itertools.product((1, -1), repeat=dim)))
    else:
        signs = np.concatenate([np.ones((1, dim)), -np.ones((1, dim)), 1 - 2 * np.eye(dim), -np.eye(dim)])
    # Zeros and unequal sizes reach domains such as the negative definite matrices.
    mixed = np.random.default_rng(0).choice(_MIXED_COMPONENTS, (_MIXED_PROBES, dim))
    return np.concatenate([np.zeros((1, dim)), *(size * signs for size in _PROBE_SIZES), mixed])


def _inside(probes: Array, lower: Array, upper: Array) -> Array:
    """Map the probes into a box, zero going to its middle or one unit from its only finite bound."""
    distance = (1 + jnp.abs(probes)) ** jnp.sign(probes)
    above_lower = jnp.where(jnp.isinf(upper), lower + distance, lower + (upper - lower) / (1 + 1 / distance))
    without_lower = jnp.where(jnp.isinf(upper), probes, upper - distance)
    return jnp.where(jnp.isinf(lower), without_lower, above_lower)


def _both_ends(A: Map, start: Array) -> End:
    return jax.vmap(lambda direction: find_end(A, start, direction))(np.array([-1, 1], start.dtype))


class _Attempt(NamedTuple):
    tried: Array
    anchor: Array
    breakdown: Array


def _declared_branch(A: Map, probes: Array, lower: Array, upper: Array) -> Branch:
    """Find a valid probe between declared bounds, and see whether the formula lasts where a bound is infinite."""

    def try_next(attempt: _Attempt) -> _Attempt:
        probe = probes[attempt.tried]
        ends = _both_ends(A, probe)
        return _Attempt(attempt.tried + 1, jnp.where(ends.started[0], probe, math.nan), ends.breakdown)

    def going(attempt: _Attempt) -> Array:
        return jnp.isnan(attempt.anchor) & (attempt.tried < len(probes))

    unknown = jnp.full_like(lower, math.nan)
    last = lax.while_loop(going, try_next, _Attempt(jnp.zeros((), int), unknown, jnp.stack([unknown, unknown])))
    breakdown = jnp.where(jnp.isinf(jnp.stack([lower, upper])), last.breakdown, math.nan)
    return Branch(lower, upper, last.anchor, other_branch=unknown, breakdown=breakdown)


class _Candidate(NamedTuple):
    bounds: Array
    means: Array  # the least and the greatest
    breakdown: Array
    probe: Array
    miss: Array  # how far the data's mean is from its means
    rank: Array


class _Search(NamedTuple):
    untried: Array
    branches: Array
    best: Array  # a `_Candidate` as one vector, for the reason given in `packed_while`
    other_branch: Array


def _scalar_branch(A: Map, probes: Array, mean: Array | float, is_normalised: Array) -> Branch:
    """Find the ends of the branches that the probes lie on, and choose one that reaches the mean."""
    dtype = probes.dtype
    unknown = np.full((), math.nan, dtype)
    infinity = np.full((), math.inf, dtype)
    no_candidate, unpack = ravel_pytree(
        _Candidate(
            bounds=jnp.array([-infinity, infinity]),
            means=jnp.full(2, unknown),
            breakdown=jnp.full(2, unknown),
            probe=jnp.asarray(unknown),
            miss=jnp.asarray(infinity),
            rank=jnp.asarray(infinity),
        )
    )

    def explore(search: _Search) -> _Search:
        probe = probes[jnp.argmax(search.untried)]
        ends = _both_ends(A, probe)
        lower, upper = ends.bound
        # A probe that sits on a bound may pass by rounding, with no room on either side.
        is_valid = ends.started[0] & (upper - lower > jnp.finfo(dtype).eps ** 0.5 * jnp.abs(probe))
        least, most = ends.slope
        miss = jnp.fmax(jnp.maximum(least - mean, mean - most), 0)
        # Without data, go by the fact that most responses can be positive.
        miss = jnp.where(jnp.isnan(mean), most <= 0, miss)
        rank = _rank(probe, ends, is_normalised)
        candidate = _Candidate(ends.bound, ends.slope, ends.breakdown, probe, miss, rank)

        best = unpack(search.best)
        is_better = is_valid & ((miss < best.miss) | ((miss == best.miss) & (rank < best.rank)))
        shares_means = jnp.minimum(most, best.means[1]) > jnp.maximum(least, best.means[0])
        is_ambiguous = is_valid & (miss == 0) & (best.miss == 0) & shares_means
        # Beyond the point where a formula breaks down, its values are noise.
        is_open = jnp.isfinite(ends.breakdown) & (miss == 0)
        covered = ((lower <= probes) | is_open[0]) & ((probes <= upper) | is_open[1])
        return _Search(
            untried=search.untried & (probes != probe) & ~(is_valid & covered),
            branches=search.branches + is_valid,
            best=jnp.where(is_better, ravel_pytree(candidate)[0], search.best),
            other_branch=jnp.where(is_ambiguous, jnp.where(is_better, best.probe, probe), search.other_branch),
        )

    def going(search: _Search) -> Array:
        return search.untried.any() & (search.branches < _MOST_BRANCHES)

    start = _Search(jnp.ones(len(probes), bool), jnp.zeros((), int), no_candidate, jnp.asarray(unknown))
    search = lax.while_loop(going, explore, start)
    best = unpack(search.best)
    lower, upper = best.bounds
    margin = jnp.minimum(upper - lower, jnp.maximum(jnp.abs(best.probe), 1)) / 4
    anchor = jnp.clip(best.probe, lower + margin, upper - margin)
    return Branch(lower, upper, anchor, search.other_branch, best.breakdown)


def _rank(probe: Array, ends: End, is_normalised: Array) -> Array:
    lower, upper = ends.bound
    if_bounded = jnp.where(probe == 0, _RANK_AROUND_ZERO, _RANK_BETWEEN_POLES + jnp.abs(probe))
    if_unbounded = jnp.where(ends.is_flat.any(), _RANK_FLATTENING, _RANK_UNBOUNDED)
    rank = jnp.where(jnp.isfinite(upper - lower), if_bounded, if_unbounded)
    return jnp.where((probe == 0) & is_normalised, _RANK_NORMALISED, rank)
