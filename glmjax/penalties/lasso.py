"""The minimum of a quadratic plus an L1 penalty: a first-order method, and an exact solve where that stalls."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from glmjax.penalties.proximal_gradient import accelerate, diagonal_bound
from glmjax.runtime.arrays import choose, matmul
from glmjax.runtime.linalg import inverse_root

_SWEEPS = 25  # about the cost of one exact solve
_ROUNDS = 100
_SETTLED = 1e-5  # the last sweep's squared move, over that of the whole step
_ROUNDING_ULPS = 8
_DAMPING_POWER = 0.65  # of eps
_DROPS_AT_ONCE = 8  # coefficients that a GPU may drop before the host asks whether there are more


class _Quadratic(NamedTuple):
    """g'd + d'Hd / 2 + sum(lasso |params + d|), as a function of the step d."""

    hessian: Array
    gradient: Array
    params: Array
    lasso: Array

    @property
    def curvature(self) -> Array:
        diagonal = jnp.diagonal(self.hessian)
        return jnp.where(diagonal > 0, diagonal, 1)

    def slope(self, step: Array) -> Array:
        return self.gradient + matmul(self.hessian, step)

    def is_moving(self, before: Array, step: Array, slope: Array) -> Array:
        """Whether the move from `before` counts beside the whole `step`, at which the slope is `slope`."""
        rounding = (_ROUNDING_ULPS * jnp.finfo(step.dtype).eps) ** 2 * (self.gradient**2 / self.curvature).sum()
        return matmul(self.curvature, (step - before) ** 2) > _SETTLED * matmul(step, slope - self.gradient) + rounding


def _soft_threshold(step: Array, slope: Array, curvature: Array, params: Array, lasso: Array) -> Array:
    """Each coordinate's best step on its own. Working on the coefficient would round the last steps away."""
    low, high = (step - (slope + sign * lasso) / curvature for sign in (1, -1))
    return jnp.clip(-params, low, high)


def lasso_step(hessian: Array, gradient: Array, params: Array, lasso: Array) -> Array:
    """Return the d that minimises g'd + d'Hd / 2 + sum(lasso |params + d|), with exact zeros in params + d."""
    problem = _Quadratic(*map(jnp.asarray, (hessian, gradient, params, lasso)))

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, moving = lax.platform_dependent(problem, carry[0], cpu=_sweep, default=_move_together)
        return lax.cond(moving, lambda: _solve_on_support(problem, step), lambda: step), moving, carry[2] + 1

    start = (jnp.zeros_like(params), jnp.bool(True), jnp.int32(0))
    return lax.while_loop(lambda carry: carry[1] & (carry[2] < _ROUNDS), one_round, start)[0]


def _sweep(problem: _Quadratic, step: Array) -> tuple[Array, Array]:
    """Some sweeps of coordinate descent. Returns the step, and whether it is still moving."""
    hessian, _, params, lasso = problem
    curvature = problem.curvature

    def move(j: Array, step: Array, slope: Array) -> tuple[Array, Array]:
        moved = _soft_threshold(step[j], slope[j], curvature[j], params[j], lasso[j])
        return step.at[j].set(moved), slope + (moved - step[j]) * hessian[j]

    def once(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        before, slope, _, count = carry
        # A coefficient at zero whose slope the penalty outweighs would only stay there.
        awake = (params + before != 0) | (abs(slope) > lasso)
        order = jnp.argsort(~awake, stable=True)
        step, slope = lax.fori_loop(0, awake.sum(), lambda i, state: move(order[i], *state), (before, slope))
        return step, slope, problem.is_moving(before, step, slope), count + 1

    start = (step, problem.slope(step), jnp.bool(True), jnp.int32(0))
    step, _, moving, _ = lax.while_loop(lambda carry: carry[2] & (carry[3] < _SWEEPS), once, start)
    return step, moving


def _move_together(problem: _Quadratic, before: Array) -> tuple[Array, Array]:
    """`_sweep`, for a GPU."""
    bound = diagonal_bound(problem.hessian)

    def descend(step: Array) -> Array:
        return _soft_threshold(step, problem.slope(step), bound, problem.params, problem.lasso)

    step = accelerate(descend, bound, before)
    return step, problem.is_moving(before, step, problem.slope(step))


class _Walk(NamedTuple):
    """The way to the minimum on a support."""

    step: Array
    jump: Array  # what is left of the way
    inverse: Array  # of the Hessian in the active coefficients
    active: Array
    goes_on: Array


def _solve_on_support(problem: _Quadratic, step: Array) -> Array:
    """Go to the exact minimum for the present signs, dropping each coefficient that reaches zero on the way."""
    hessian, _, params, lasso = problem
    signs = jnp.sign(params + step)
    active = (params + step != 0) | (lasso == 0)
    both = active[:, None] & active
    # With more columns than rows the system is singular. Damped, it sends the jump far along a flat direction.
    damping = problem.curvature * jnp.where(active, float(jnp.finfo(step.dtype).eps) ** _DAMPING_POWER, 1)
    root, _ = inverse_root(jnp.where(both, hessian, 0) + jnp.diag(damping))
    inverse = jnp.where(both, matmul(root, root.T), 0)
    signed_slope = problem.slope(step) + lasso * signs

    def to_next_zero(walk: _Walk) -> _Walk:
        step, jump, inverse, active, _ = walk
        room = jnp.where(active & (lasso > 0) & (signs * jump < 0), abs((params + step) / jump), jnp.inf)
        j = jnp.argmin(room)
        share = jnp.minimum(room[j], 1)
        blocked = room[j] <= 1
        active &= ~blocked | (jnp.arange(len(step)) != j)
        # Holding one more coefficient at zero is a rank-one change of the inverse, and of the rest of the jump.
        response = inverse[j] / inverse[j, j]
        return _Walk(
            step=jnp.where(active, step + share * jump, -params),
            jump=(1 - share) * (jump - jump[j] * response),
            inverse=inverse - jnp.outer(response, inverse[j]),
            active=active,
            goes_on=blocked,
        )

    def past_several_zeros(walk: _Walk) -> _Walk:
        return lax.fori_loop(0, _DROPS_AT_ONCE, lambda _, walk: choose(walk.goes_on, to_next_zero(walk), walk), walk)

    onward = partial(lax.platform_dependent, cpu=to_next_zero, default=past_several_zeros)
    start = _Walk(step, -matmul(inverse, signed_slope), inverse, active, jnp.bool(True))
    reached = lax.while_loop(lambda walk: walk.goes_on, onward, start).step
    change = reached - step
    return jnp.where(matmul(change, signed_slope + matmul(hessian, change) / 2) <= 0, reached, step)
