"""The bounds and a starting point of a log-partition whose eta is a vector."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.exponential.calculus import Map
from glmjax.exponential.domain import Branch
from glmjax.exponential.loops import packed_while
from glmjax.exponential.stabilise.domain_search import find_end

_MOST_VALID_PROBES = 8
_MOST_NEWTON_STEPS = 300


class _Newton(NamedTuple):
    steps: Array
    eta: Array
    step: Array
    loss: Array
    decrement: Array  # the squared Newton decrement


class _Search(NamedTuple):
    untried: Array
    valid_probes: Array
    is_solved: Array
    best: Array  # the lower bounds, the upper bounds and the anchor
    other_branch: Array


def vector_branch(A: Map, probes: Array, mean: Array | None, declared: tuple[Array, Array] | None) -> Branch:
    """Return the bounds and the solution of A' = mean from the first probe that leads to one.

    Failing that, return the first valid probe and its bounds. A solution beyond those bounds is on another branch.
    """

    def explore(search: _Search) -> _Search:
        index = jnp.argmax(search.untried)
        probe = probes[index]
        lower, upper = declared or _axis_bounds(A, probe)
        end = _solve_mean(A, probe, mean, lower, upper)
        is_valid = jnp.isfinite(end.loss)
        is_solved = is_valid & (end.decrement < jnp.finfo(probe.dtype).eps ** 0.25)
        is_best = ~search.is_solved & (is_solved | (is_valid & (search.valid_probes == 0)))
        best_lower, best_upper, _ = search.best
        is_elsewhere = jnp.any((end.eta < best_lower) | (end.eta > best_upper))
        # Without data every valid probe is a solution, so the first one settles it.
        covered = jnp.all((lower <= probes) & (probes <= upper), axis=1) | (mean is None)
        anchor = jnp.where(is_solved, end.eta, probe)
        return _Search(
            untried=search.untried.at[index].set(False) & ~(is_solved & covered),
            valid_probes=search.valid_probes + is_valid,
            is_solved=search.is_solved | is_solved,
            best=jnp.where(is_best, jnp.stack([lower, upper, anchor]), search.best),
            other_branch=jnp.where(search.is_solved & is_solved & is_elsewhere, end.eta, search.other_branch),
        )

    def going(search: _Search) -> Array:
        return search.untried.any() & (search.valid_probes < _MOST_VALID_PROBES)

    infinity = jnp.full_like(probes[0], math.inf)
    unknown = jnp.full_like(probes[0], math.nan)
    lower, upper = declared or (-infinity, infinity)
    start = _Search(
        untried=jnp.ones(len(probes), bool),
        valid_probes=jnp.zeros((), int),
        is_solved=jnp.array(False),
        best=jnp.stack([lower, upper, unknown]),
        other_branch=unknown,
    )
    search = lax.while_loop(going, explore, start)
    lower, upper, anchor = search.best
    return Branch(lower, upper, anchor, search.other_branch)


def _axis_bounds(A: Map, probe: Array) -> tuple[Array, Array]:
    """Return the bounds met along each axis that stay put when the other components move.

    Such a bound is a flat face of a convex set, so no valid point lies beyond it.
    """
    dim = len(probe)
    dtype = probe.dtype
    shares = (np.random.default_rng(0).uniform(0.2, 0.5, dim) / dim).astype(dtype)

    def search_and_move(point: Array, _: None) -> tuple[Array, Array]:
        def bound(direction: Array, axis: Array) -> Array:
            def along_axis(x: Array) -> Array:
                return A(jnp.where(jnp.arange(dim) == axis, x, point))

            return find_end(along_axis, point[axis], direction).bound

        over_axes = jax.vmap(bound, (None, 0))
        bounds = jax.vmap(over_axes, (0, None))(jnp.array([-1, 1], dtype), jnp.arange(dim))
        # An average of valid points on the axes, so valid too.
        moved = point + shares * jnp.minimum(bounds[1] - point, 1 + jnp.abs(point))
        return moved, bounds

    _, (first, second) = lax.scan(search_and_move, probe, length=2)
    rounding = jnp.finfo(dtype).eps ** 0.7 * (jnp.abs(probe) + jnp.abs(first - probe))
    stays = jnp.isfinite(first) & (jnp.abs(first - second) <= rounding)
    return jnp.where(stays[0], first[0], -math.inf), jnp.where(stays[1], first[1], math.inf)


def _solve_mean(A: Map, probe: Array, mean: Array | None, lower: Array, upper: Array) -> _Newton:
    """Solve A' = mean by damped Newton steps on A(eta) - eta . mean. That loss is infinite if the probe is invalid."""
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
        loss = value - jnp.sum(eta * target)
        decrement = jnp.sum(step * (target - gradient))

        rounding = 8 * eps * (jnp.abs(value) + jnp.sum(jnp.abs(eta * target)))
        is_level = loss <= now.loss + rounding
        is_better = (loss < now.loss - rounding) | (is_level & (decrement < now.decrement))
        # A probe must be convex by more than rounding, or a redundant component could pass.
        is_convex = (now.steps > 0) | (jnp.diag(factor) ** 2 > eps**0.4 * jnp.diag(hessian))
        accept = jnp.all((lower < eta) & (eta < upper) & is_convex) & jnp.isfinite(loss + decrement) & is_better
        # Where the curvature is tiny a full step would leave for regions that A cannot resolve.
        step /= jnp.maximum(1, jnp.max(jnp.abs(step)) / (1 + jnp.max(jnp.abs(eta))))
        return _Newton(
            steps=now.steps + 1,
            eta=jnp.where(accept, eta, now.eta),
            step=jnp.where(accept, step, now.step / 2),
            loss=jnp.where(accept, loss, now.loss),
            decrement=jnp.where(accept, decrement, now.decrement),
        )

    def going(now: _Newton) -> Array:
        can_move = jnp.any(now.eta + now.step != now.eta)
        return (now.steps == 0) | ((now.steps < _MOST_NEWTON_STEPS) & (now.decrement > eps**1.5) & can_move)

    infinity = jnp.full((), math.inf, probe.dtype)
    start = _Newton(jnp.zeros_like(infinity), probe, jnp.zeros_like(probe), loss=infinity, decrement=infinity)
    return packed_while(going, advance, start)
