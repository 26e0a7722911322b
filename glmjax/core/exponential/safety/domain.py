"""Find where a log-partition is valid, and a point to start from.

An expression is often finite and convex on more than one interval (-log cos, gammaln, 1 / eta^2), so the
validity of a single point proves little. The walls of a branch are found by walking out to them.
"""

import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from glmjax.core.exponential.safety.march import can_start, derivatives, march
from glmjax.core.exponential.safety.vector_domain import vector_branch

Function = Callable[[Array], Array]
_MOST_BRANCHES = 8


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
        found = vector_branch(A, probes, target, None if domain is None else (lower, upper))
    elif domain is None:
        found = _scalar_branch(A, probes, target)
    else:
        valid = jax.vmap(lambda probe: can_start(probe, *derivatives(A, probe)))(probes)
        found = lower, upper, jnp.where(jnp.any(valid), probes[jnp.argmax(valid)], math.nan)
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


def _scalar_branch(A: Function, probes: Array, mean: Array | None) -> tuple[Array, Array, Array]:
    """Walk the branches that the probes lie on, until one is unbounded and reaches the mean."""
    directions = np.array([-1, 1], probes.dtype)

    def explore(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        left, tries, best = state
        probe = probes[jnp.argmax(left)]
        ends = jax.vmap(lambda direction: march(A, probe, direction))(directions)
        (lower, upper), (least, most), valid = ends.wall, ends.slope, ends.started[0]
        # Without data, go by the fact that most responses can be positive.
        miss = (most <= 0).astype(probe.dtype) if mean is None else jnp.fmax(jnp.maximum(least - mean, mean - most), 0)
        # False branches usually lie between two poles away from zero, or flatten out beyond one.
        bounded = jnp.isfinite(upper - lower)
        between = jnp.where(probe == 0, 1, 3 + jnp.abs(probe))
        rank = jnp.where(bounded, between, jnp.where(ends.flat[0] | ends.flat[1], 2, 0))
        better = valid & ((miss < best[3]) | (miss == best[3]) & (rank < best[4]))
        best = jnp.where(better, jnp.stack([lower, upper, probe, miss, rank]), best)
        settled = valid & ~bounded & (miss == 0)
        left = left & (probes != probe) & ~(valid & (lower <= probes) & (probes <= upper)) & ~settled
        return left, tries + valid, best

    nothing = np.array([-math.inf, math.inf, math.nan, math.inf, math.inf], probes.dtype)
    start = jnp.ones(len(probes), bool), jnp.zeros((), int), jnp.asarray(nothing)
    best = lax.while_loop(lambda state: jnp.any(state[0]) & (state[1] < _MOST_BRANCHES), explore, start)[2]
    lower, upper, anchor = best[:3]
    margin = jnp.minimum(upper - lower, jnp.maximum(jnp.abs(anchor), 1)) / 4
    return lower, upper, jnp.clip(anchor, lower + margin, upper - margin)
