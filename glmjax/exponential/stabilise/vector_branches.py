"""The walls and a starting point of a log-partition whose eta is a vector."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.exponential.domain import Branch
from glmjax.exponential.stabilise.domain_search import march, packed_while

Function = Callable[[Array], Array]
_MOST_VALID_PROBES = 8
_MOST_NEWTON_STEPS = 300


class _Newton(NamedTuple):
    steps: Array
    eta: Array
    step: Array
    loss: Array
    gain: Array


class _Search(NamedTuple):
    untried: Array
    valid_probes: Array
    solved: Array
    best: Array  # the lower walls, the upper walls and the anchor
    rival: Array


def vector_branch(A: Function, probes: Array, mean: Array | None, declared: tuple[Array, Array] | None) -> Branch:
    """Return the walls and the solution of A' = mean from the first probe that leads to one.

    Failing that, return the first valid probe and its walls. A solution beyond those walls is a rival.
    """

    def explore(search: _Search) -> _Search:
        index = jnp.argmax(search.untried)
        probe = probes[index]
        lower, upper = declared or _axis_walls(A, probe)
        end = _solve_mean(A, probe, mean, lower, upper)
        valid = jnp.isfinite(end.loss)
        solved = valid & (end.gain < jnp.finfo(probe.dtype).eps ** 0.25)
        is_best = ~search.solved & (solved | valid & (search.valid_probes == 0))
        is_elsewhere = jnp.any((end.eta < search.best[0]) | (end.eta > search.best[1]))
        # Without data every valid probe is a solution, so the first one settles it.
        covered = jnp.all((lower <= probes) & (probes <= upper), axis=1) | (mean is None)
        return _Search(
            untried=search.untried.at[index].set(False) & ~(solved & covered),
            valid_probes=search.valid_probes + valid,
            solved=search.solved | solved,
            best=jnp.where(is_best, jnp.stack([lower, upper, jnp.where(solved, end.eta, probe)]), search.best),
            rival=jnp.where(search.solved & solved & is_elsewhere, end.eta, search.rival),
        )

    infinity = jnp.full_like(probes[0], math.inf)
    unknown = infinity * math.nan
    nothing = jnp.stack([*(declared or (-infinity, infinity)), unknown])
    start = _Search(jnp.ones(len(probes), bool), jnp.zeros((), int), jnp.array(False), nothing, unknown)
    search = lax.while_loop(lambda now: now.untried.any() & (now.valid_probes < _MOST_VALID_PROBES), explore, start)
    lower, upper, anchor = search.best
    return Branch(lower, upper, anchor, search.rival)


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


def _solve_mean(A: Function, probe: Array, mean: Array | None, lower: Array, upper: Array) -> _Newton:
    """Solve A' = mean by damped Newton steps. The loss is infinite if the probe itself is not valid."""
    eps = jnp.finfo(probe.dtype).eps

    def slope(eta: Array) -> tuple[Array, tuple[Array, Array]]:
        value, gradient = jax.value_and_grad(A)(eta)
        return gradient, (value, gradient)

    def advance(now: _Newton) -> _Newton:
        eta = now.eta + now.step
        hessian, (value, gradient) = jax.jacfwd(slope, has_aux=True)(eta)
        target = gradient if mean is None else mean
        factor = jnp.linalg.cholesky(hessian)
        step = jax.scipy.linalg.cho_solve((factor, True), target - gradient)
        loss, gain = value - jnp.sum(eta * target), jnp.sum(step * (target - gradient))
        rounding = 8 * eps * (jnp.abs(value) + jnp.sum(jnp.abs(eta * target)))
        better = (loss < now.loss - rounding) | (loss <= now.loss + rounding) & (gain < now.gain)
        # A probe must be convex by more than rounding, or a redundant component could pass.
        clear = (now.steps > 0) | (jnp.diag(factor) ** 2 > eps**0.4 * jnp.diag(hessian))
        accept = jnp.all((lower < eta) & (eta < upper) & clear) & jnp.isfinite(loss + gain) & better
        # Where the curvature is tiny a full step would leave for regions that A cannot resolve.
        step /= jnp.maximum(1, jnp.max(jnp.abs(step)) / (1 + jnp.max(jnp.abs(eta))))
        moved = zip((eta, step, loss, gain), (now.eta, now.step / 2, now.loss, now.gain), strict=True)
        return _Newton(now.steps + 1, *(jnp.where(accept, new, old) for new, old in moved))

    def going(now: _Newton) -> Array:
        moving = (now.steps < _MOST_NEWTON_STEPS) & (now.gain > eps**1.5) & jnp.any(now.eta + now.step != now.eta)
        return (now.steps == 0) | moving

    zero = jnp.zeros((), probe.dtype)
    start = _Newton(zero, probe, jnp.zeros_like(probe), zero + math.inf, zero + math.inf)
    return packed_while(going, advance, start)
