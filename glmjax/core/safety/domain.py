"""Find where a log-partition is valid, and a point to start from.

An expression is often finite and convex on more than one interval (-log cos, gammaln, 1 / eta^2), so the
validity of a single point proves little. The walls of a branch are found by walking out to them.
"""

import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from glmjax.core.safety.march import march

Function = Callable[[Array], Array]
_MOST_BRANCHES = 8
_MOST_NEWTON_STEPS = 300


def find_domain(
    A: Function,
    dim: int | None,
    mean: ArrayLike | None = None,
    domain: tuple[ArrayLike, ArrayLike] | None = None,
) -> tuple[Array, Array, Array]:
    """Find the walls of the convex branch of A, and a valid eta well inside. Pure and traceable.

    Args:
        A: The log-partition as a function of one row's eta.
        dim: The length of eta, or None for a scalar.
        mean: The average of T(y). The branch is one on which A' takes this value. It sets the dtype.
        domain: Declared walls, which are returned as they are.

    Returns:
        The lower walls, the upper walls and the anchor, each shaped like eta. A vector's walls are those
        along its axes, infinite where the boundary is slanted or curved, and its anchor solves A' = `mean`
        if that can be done. The anchor is NaN if no valid eta was found.
    """
    shape = () if dim is None else (dim,)
    dtype = jnp.result_type(float if mean is None else mean, float)
    target = None if mean is None else jnp.asarray(mean, dtype)
    probes = jnp.asarray(_probes(dim).astype(dtype))
    lower, upper = (jnp.full(shape, x, dtype) for x in domain or (-math.inf, math.inf))
    if domain is not None:
        probes = _inside(probes, lower, upper)
    if dim is not None:
        found = _vector_branch(A, probes, target, lower, upper, declared=domain is not None)
    elif domain is None:
        found = _scalar_branch(A, probes, target)
    else:
        index = _first_valid(A, probes, jnp.zeros((), int))
        found = lower, upper, probes.at[index].get(mode="fill", fill_value=math.nan)
    return lax.stop_gradient(found)


def _probes(dim: int | None) -> np.ndarray:
    """List the points to try, plain and positive ones first because gammaln's false branches are negative."""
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


def _expand(A: Function, eta: Array) -> tuple[Array, Array, Array]:
    """Return A, its gradient and its Hessian."""

    def slope(x: Array) -> tuple[Array, tuple[Array, Array]]:
        gradient, value = jax.jacfwd(lambda y: (A(y),) * 2, has_aux=True)(x)
        return gradient, (value, gradient)

    hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(eta)
    return value, gradient, hessian


def _first_valid(A: Function, probes: Array, start: Array) -> Array:
    """Return the index of the first probe from `start` at which A is strictly convex, or their count."""
    eps = jnp.finfo(probes.dtype).eps

    def invalid(index: Array) -> Array:
        value, gradient, hessian = _expand(A, probes[index])
        curvature = jnp.diag(jnp.atleast_2d(hessian))
        pivots = jnp.diag(jnp.linalg.cholesky(hessian)) ** 2 if hessian.ndim else curvature
        # The last test rejects a probe that misses a pole only by rounding, as 1 does in log(sin(pi eta)).
        convex = (pivots > eps**0.4 * curvature) & (curvature > 0)
        valid = convex & (curvature * (eps * probes[index]) ** 2 < 1e-4) & jnp.isfinite(value + gradient)
        return (index < len(probes)) & ~jnp.all(valid)

    return lax.while_loop(invalid, lambda index: index + 1, start)


class _Branch(NamedTuple):
    """A branch, how far the wanted mean is outside its range, and how unlike a true domain it looks."""

    lower: Array
    upper: Array
    anchor: Array
    miss: Array
    rank: Array


def _scalar_branch(A: Function, probes: Array, mean: Array | None) -> tuple[Array, Array, Array]:
    directions = jnp.array([-1, 1], probes.dtype)

    def explore(state: tuple[Array, Array, _Branch]) -> tuple[Array, Array, _Branch]:
        left, tries, best = state
        # Probes on branches already walked are dropped; among the rest the first valid one is next.
        index = jnp.argmax(left)
        probe = probes[index]
        ends = jax.vmap(lambda direction: march(A, probe, direction))(directions)
        (lower, upper), (least, most) = ends.wall, ends.slope
        if mean is None:
            miss = jnp.where(most > 0, 0, 1).astype(probe.dtype)  # Most responses can be positive.
        else:
            miss = jnp.maximum(jnp.maximum(least - mean, mean - most), 0)
        # False branches usually lie between two poles, or flatten out beyond one.
        bounded = jnp.isfinite(upper - lower)
        between = jnp.where(index == 0, 1, 3 + jnp.abs(probe))
        rank = jnp.where(bounded, between, jnp.where(jnp.any(ends.flat), 2, 0))
        valid = jnp.all(ends.started)
        better = valid & (jnp.isnan(best.anchor) | (miss < best.miss) | (miss == best.miss) & (rank < best.rank))
        found = _Branch(lower, upper, probe, miss, rank)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), found, best)
        settled = valid & ~bounded & (miss == 0)
        left = left & (probes != probe) & ~(valid & (lower <= probes) & (probes <= upper)) & ~settled
        return left, tries + valid, best

    infinity = jnp.array(math.inf, probes.dtype)
    nothing = _Branch(-infinity, infinity, infinity * math.nan, infinity, infinity)
    start = jnp.ones(len(probes), bool), jnp.zeros((), int), nothing
    best = lax.while_loop(lambda state: jnp.any(state[0]) & (state[1] < _MOST_BRANCHES), explore, start)[2]
    margin = jnp.minimum((best.upper - best.lower) / 4, jnp.maximum(jnp.abs(best.anchor), 1) / 4)
    return best.lower, best.upper, jnp.clip(best.anchor, best.lower + margin, best.upper - margin)


def _vector_branch(
    A: Function, probes: Array, mean: Array | None, lower: Array, upper: Array, declared: bool
) -> tuple[Array, Array, Array]:
    def explore(state: tuple[Any, ...]) -> tuple[Any, ...]:
        start, tries, _, best = state
        index = _first_valid(A, probes, start)
        probe = probes.at[index].get(mode="fill", fill_value=math.nan)
        walls = (lower, upper) if declared else _axis_walls(A, probe)
        anchor, solved = (probe, jnp.array(True)) if mean is None else _solve_mean(A, probe, mean, *walls)
        found = *walls, jnp.where(solved, anchor, probe)
        best = jax.tree.map(lambda new, old: jnp.where(solved | (tries == 0), new, old), found, best)
        return index + 1, tries + 1, solved | (index >= len(probes)), best

    zero = jnp.zeros((), int)
    start = zero, zero, jnp.array(False), (lower, upper, probes[0])
    return lax.while_loop(lambda state: ~state[2] & (state[1] < _MOST_BRANCHES), explore, start)[3]


def _axis_walls(A: Function, probe: Array) -> tuple[Array, Array]:
    """Return the walls met along each axis that stay put when the other components move.

    Such a wall is a flat face of a convex set, so no valid point lies beyond it.
    """
    dim, dtype = len(probe), probe.dtype
    shares = (np.random.default_rng(0).uniform(0.2, 0.5, dim) / dim).astype(dtype)

    def walk(point: Array, _: None) -> tuple[Array, Array]:
        def wall(direction: Array, axis: Array) -> Array:
            return march(lambda x: A(jnp.where(jnp.arange(dim) == axis, x, point)), point[axis], direction).wall

        walls = jax.vmap(jax.vmap(wall, (None, 0)), (0, None))(jnp.array([-1, 1], dtype), jnp.arange(dim))
        # An average of valid points on the axes, so valid too.
        return point + shares * jnp.minimum(walls[1] - point, 1 + jnp.abs(point)), walls

    first, second = lax.scan(walk, probe, length=2)[1]
    flat = jnp.abs(first - second) <= jnp.finfo(dtype).eps ** 0.7 * (jnp.abs(probe) + jnp.abs(first - probe))
    flat &= jnp.isfinite(first)
    return jnp.where(flat[0], first[0], -math.inf), jnp.where(flat[1], first[1], math.inf)


def _solve_mean(A: Function, probe: Array, mean: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Solve A' = mean by damped Newton steps; return the last point and whether it is a solution."""
    eps = jnp.finfo(probe.dtype).eps

    def advance(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, eta, step, loss, gain = state
        trial = eta + step
        value, gradient, hessian = _expand(A, trial)
        newton = jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(hessian), True), mean - gradient)
        new_loss, new_gain = value - jnp.sum(trial * mean), jnp.sum(newton * (mean - gradient))
        rounding = 8 * eps * (jnp.abs(value) + jnp.sum(jnp.abs(trial * mean)))
        lower_loss = (new_loss < loss - rounding) | (new_loss <= loss + rounding) & (new_gain < gain)
        accept = jnp.all((lower < trial) & (trial < upper)) & jnp.isfinite(new_loss + new_gain) & lower_loss
        # Where the curvature is tiny a full step would leave for regions that A cannot resolve.
        newton /= jnp.maximum(1, jnp.max(jnp.abs(newton)) / (1 + jnp.max(jnp.abs(trial))))
        moved = zip((trial, newton, new_loss, new_gain), (eta, step / 2, loss, gain), strict=True)
        return count + 1, *(jnp.where(accept, new, old) for new, old in moved)

    def going(state: tuple[Array, ...]) -> Array:
        count, eta, step, _, gain = state
        return (count == 0) | (count < _MOST_NEWTON_STEPS) & (gain > eps**1.5) & jnp.any(eta + step != eta)

    infinity = jnp.array(math.inf, probe.dtype)
    start = jnp.zeros((), int), probe, jnp.zeros_like(probe), infinity, infinity
    _, eta, _, _, gain = lax.while_loop(going, advance, start)
    return eta, gain < eps**0.25
