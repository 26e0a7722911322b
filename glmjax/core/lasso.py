"""The minimum of a quadratic plus an L1 penalty, by coordinate descent."""

import jax.numpy as jnp
from jax import Array, lax

from glmjax.core.linalg import matmul, solve_definite

_SWEEPS = 25  # about the cost of one exact solve
_ROUNDS = 100
_SETTLED = 1e-5  # the last sweep's squared move, over that of the whole step


def lasso_step(hessian: Array, gradient: Array, params: Array, lasso: Array) -> Array:
    """Return the d that minimises g'd + d'Hd / 2 + sum(lasso |params + d|), with exact zeros in params + d."""
    diagonal = jnp.diagonal(hessian)
    curvature = jnp.where(diagonal > 0, diagonal, 1)

    rounding = (8 * jnp.finfo(gradient.dtype).eps) ** 2 * (gradient**2 / curvature).sum()

    def move(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        step, slope = carry
        # Work on the step, not on the coefficient, whose rounding would swamp the last steps.
        low, high = (step[j] - (slope[j] + sign * lasso[j]) / curvature[j] for sign in (1, -1))
        moved = jnp.clip(-params[j], low, high)
        return step.at[j].set(moved), slope + (moved - step[j]) * hessian[j]

    def sweep(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        before, slope, _, count = carry
        step, slope = lax.fori_loop(0, len(params), move, (before, slope))
        moving = matmul(curvature, (step - before) ** 2) > _SETTLED * matmul(step, slope - gradient) + rounding
        return step, slope, moving, count + 1

    def solve_on_support(step: Array, slope: Array) -> Array:
        """Correlated columns stall the sweeps: jump towards the exact answer for the present signs."""
        point = params + step
        active = (point != 0) | (lasso == 0)
        damping = jnp.diag(curvature * jnp.where(active, 1e3 * jnp.finfo(step.dtype).eps, 1))
        system = jnp.where(active[:, None] & active, hessian, 0) + damping
        jump = -solve_definite(system, jnp.where(active, slope + lasso * jnp.sign(point), 0))
        room = jnp.where((lasso > 0) & (point * jump < 0), -point / jump, jnp.inf)
        share = jnp.minimum(room.min(), 1)
        return jnp.where(jnp.isfinite(jump).all(), jnp.where(room == share, -params, step + share * jump), step)

    def one_round(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        step, moving, count = carry
        start = (step, gradient + matmul(hessian, step), moving, jnp.int32(0))
        step, slope, moving, _ = lax.while_loop(lambda c: c[2] & (c[3] < _SWEEPS), sweep, start)
        return lax.cond(moving, lambda: solve_on_support(step, slope), lambda: step), moving, count + 1

    start = (jnp.zeros_like(params), jnp.bool(True), jnp.int32(0))
    return lax.while_loop(lambda c: c[1] & (c[2] < _ROUNDS), one_round, start)[0]
