"""Find where a log-partition is valid, and a point to start from.

An expression is often finite and convex on more than one interval (1 / eta^2, -log|1 - eta^2|), so the
validity of a single point proves little. The walls of a branch are found by walking out to them.
"""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from glmjax.exponential.domain import Branch
from glmjax.exponential.stabilise.domain_search import End, march
from glmjax.exponential.stabilise.vector_branches import vector_branch

Function = Callable[[Array], Array]
_MOST_BRANCHES = 8


def find_domain(
    A: Function,
    dim: int | None,
    mean: ArrayLike | None = None,
    domain: tuple[ArrayLike, ArrayLike] | None = None,
) -> Branch:
    """Find the walls of the convex branch of A, and a valid eta well inside. Pure and traceable.

    Args:
        A: The log-partition as a function of one row's eta.
        dim: The length of eta, or None for a scalar.
        mean: The average of T(y). The branch is one on which A' takes this value. It sets the dtype.
        domain: Declared walls, which are returned as they are.

    Returns:
        The branch, without tails. A vector's walls are those along its axes, infinite where the boundary is
        slanted or curved, and its anchor solves A' = `mean` if that can be done.
    """
    shape = () if dim is None else (dim,)
    dtype = jnp.result_type(float if mean is None else mean, float)
    target = None if mean is None else jnp.asarray(mean, dtype)
    probes = jnp.asarray(_probes(dim).astype(dtype))
    lower, upper = (jnp.full(shape, x, dtype) for x in domain or (-math.inf, math.inf))
    if domain is not None:
        probes = _inside(probes, lower, upper)
    if dim is not None:
        branch = vector_branch(A, probes, target, None if domain is None else (lower, upper))
    elif domain is None:
        branch = _scalar_branch(A, probes, target)
    else:
        branch = _declared_branch(A, probes, lower, upper)
    if domain is None:
        is_natural = _is_normalised(A, jnp.zeros(shape, dtype)) & jnp.all((branch.lower < 0) & (branch.upper > 0))
        branch = branch._replace(rival=jnp.where(is_natural, math.nan, branch.rival))
    return lax.stop_gradient(branch)


def _is_normalised(A: Function, zero: Array) -> Array:
    """Whether A(0) = 0. A is then a cumulant generating function, whose branch is the one through zero."""
    return jnp.abs(A(zero)) < jnp.finfo(zero.dtype).eps ** 0.7


def _probes(dim: int | None) -> np.ndarray:
    """List the points to try, plain and positive ones first."""
    sizes = [1, 2.5, 10.3, 0.3, 103.7, 0.013, 1e4 + 0.3, 1.3e-4]
    if dim is None:
        sizes += [*np.arange(0.11, 12, 0.25), *(1.1 * 2.0 ** np.arange(4, 40)), *(0.1 ** np.arange(5, 13))]
        return np.array([0, *(sign * size for size in sizes for sign in (1, -1))])
    if dim <= 6:
        signs = np.array(list(itertools.product((1, -1), repeat=dim)))
    else:
        signs = np.concatenate([np.ones((1, dim)), -np.ones((1, dim)), 1 - 2 * np.eye(dim), -np.eye(dim)])
    # Zeros and unequal sizes reach domains such as the negative definite matrices.
    mixed = np.random.default_rng(0).choice([0, 0, 0.1, -0.1, 1.3, -1.3, 7.7, -7.7], (512, dim))
    return np.concatenate([np.zeros((1, dim)), *(size * signs for size in sizes), mixed])


def _inside(probes: Array, lower: Array, upper: Array) -> Array:
    """Map the probes into a box, zero going to its middle or one unit from its only wall."""
    distance = (1 + jnp.abs(probes)) ** jnp.sign(probes)
    above = jnp.where(jnp.isinf(upper), lower + distance, lower + (upper - lower) / (1 + 1 / distance))
    return jnp.where(jnp.isinf(lower), jnp.where(jnp.isinf(upper), probes, upper - distance), above)


def _both_ends(A: Function, start: Array) -> End:
    return jax.vmap(lambda direction: march(A, start, direction))(np.array([-1, 1], start.dtype))


def _declared_branch(A: Function, probes: Array, lower: Array, upper: Array) -> Branch:
    """Find a valid probe between declared walls, and see whether the formula lasts where there is no wall."""

    def try_probe(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        probe = probes[state[0]]
        ends = _both_ends(A, probe)
        return state[0] + 1, jnp.where(ends.started[0], probe, math.nan), ends.lost

    unknown = jnp.full_like(lower, math.nan)
    start = jnp.zeros((), int), unknown, jnp.stack([unknown, unknown])
    _, anchor, lost = lax.while_loop(lambda state: jnp.isnan(state[1]) & (state[0] < len(probes)), try_probe, start)
    return Branch(lower, upper, anchor, unknown, jnp.where(jnp.isinf(jnp.stack([lower, upper])), lost, math.nan))


class _Candidate(NamedTuple):
    walls: Array
    means: Array  # the least and the greatest
    lost: Array
    probe: Array
    miss: Array  # how far the data's mean is from its means
    rank: Array  # lower is more plausible


class _Search(NamedTuple):
    untried: Array
    branches: Array
    best: Array  # a `_Candidate` as one vector, for the reason given in `packed_while`
    rival: Array


def _scalar_branch(A: Function, probes: Array, mean: Array | None) -> Branch:
    """Walk the branches that the probes lie on, and choose one that reaches the mean."""
    unknown = jnp.full((), math.nan, probes.dtype)
    infinity = jnp.full((), math.inf, probes.dtype)
    unknowns = jnp.stack([unknown, unknown])
    nothing, unpack = ravel_pytree(
        _Candidate(jnp.stack([-infinity, infinity]), unknowns, unknowns, unknown, infinity, infinity)
    )
    is_normalised = _is_normalised(A, jnp.zeros_like(unknown))

    def explore(search: _Search) -> _Search:
        probe = probes[jnp.argmax(search.untried)]
        ends = _both_ends(A, probe)
        lower, upper = ends.wall
        # A probe that sits on a wall may pass by rounding, with no room on either side.
        valid = ends.started[0] & (upper - lower > jnp.finfo(probe.dtype).eps ** 0.5 * jnp.abs(probe))
        least, most = ends.slope
        # Without data, go by the fact that most responses can be positive.
        miss = (most <= 0).astype(probe.dtype) if mean is None else jnp.fmax(jnp.maximum(least - mean, mean - most), 0)
        # False branches usually lie between two poles away from zero, or flatten out beyond one.
        between = jnp.where(probe == 0, 1, 3 + jnp.abs(probe))
        rank = jnp.where(jnp.isfinite(upper - lower), between, jnp.where(ends.flat.any(), 2, 0))
        rank = jnp.where((probe == 0) & is_normalised, -1, rank)
        candidate = _Candidate(ends.wall, ends.slope, ends.lost, probe, miss, rank)

        best = unpack(search.best)
        better = valid & ((miss < best.miss) | (miss == best.miss) & (rank < best.rank))
        shares_means = jnp.minimum(most, best.means[1]) > jnp.maximum(least, best.means[0])
        competes = valid & (miss == 0) & (best.miss == 0) & shares_means
        # Beyond the point where a formula was lost, its values are noise.
        is_open = jnp.isfinite(ends.lost) & (miss == 0)
        covered = ((lower <= probes) | is_open[0]) & ((probes <= upper) | is_open[1])
        return _Search(
            untried=search.untried & (probes != probe) & ~(valid & covered),
            branches=search.branches + valid,
            best=jnp.where(better, ravel_pytree(candidate)[0], search.best),
            rival=jnp.where(competes, jnp.where(better, best.probe, probe), search.rival),
        )

    start = _Search(jnp.ones(len(probes), bool), jnp.zeros((), int), nothing, unknown)
    search = lax.while_loop(lambda now: now.untried.any() & (now.branches < _MOST_BRANCHES), explore, start)
    best = unpack(search.best)
    lower, upper = best.walls
    margin = jnp.minimum(upper - lower, jnp.maximum(jnp.abs(best.probe), 1)) / 4
    return Branch(lower, upper, jnp.clip(best.probe, lower + margin, upper - margin), search.rival, best.lost)
