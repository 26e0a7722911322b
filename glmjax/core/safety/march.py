"""Walk from a valid point to one end of a convex function's branch."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

_MOST_STEPS = 1000


class End(NamedTuple):
    """One end of a branch.

    Attributes:
        wall: Where the branch ends; infinite if it does not.
        slope: A' there, or a value far along if A' grows without bound.
        flat: Whether A' has levelled off.
        started: Whether the starting point was valid. If not, the rest means nothing.
    """

    wall: Array
    slope: Array
    flat: Array
    started: Array


class _Walk(NamedTuple):
    steps: Array
    x: Array
    stride: Array
    slope: Array
    curvature: Array
    first_slope: Array


def march(A: Callable[[Array], Array], start: Array, direction: Array) -> End:
    """Walk from `start` towards the sign of `direction`.

    A step counts only if A' moves the right way and A'' changes less than fourfold. Strides therefore
    shrink ahead of a pole, and never carry the walk over it to another branch.
    """
    limits, one = jnp.finfo(start.dtype), jnp.ones_like(start)
    eps, size = float(limits.eps), jnp.where(start == 0, 1, jnp.abs(start))

    def advance(walk: _Walk) -> _Walk:
        first = walk.steps == 0
        x = jnp.where(first, start, walk.x + direction * walk.stride)
        (value, slope), (_, curvature) = jax.jvp(lambda y: jax.jvp(A, (y,), (one,)), (x,), (one,))
        change = jnp.abs(jnp.log(curvature / walk.curvature))
        rounding = 1000 * eps * (jnp.abs(slope) + jnp.abs(walk.first_slope))
        follows = (change < math.log(4)) & (direction * (slope - walk.slope) >= -rounding)
        # A start may miss a pole only by rounding, as 1 does in log(sin(pi eta)).
        clear = curvature * (eps * x) ** 2 < 1e-4
        accept = jnp.isfinite(value + slope + curvature) & (curvature > 0) & jnp.where(first, clear, follows)
        growth = jnp.where(first, 1, jnp.minimum(1.5, 1 / change))
        return _Walk(
            walk.steps + 1,
            jnp.where(accept, x, walk.x),
            walk.stride * jnp.where(accept, growth, jnp.where(first, 0, 0.5)),
            jnp.where(accept, slope, walk.slope),
            jnp.where(accept, curvature, walk.curvature),
            jnp.where(first, slope, walk.first_slope),
        )

    def ends(walk: _Walk) -> tuple[Array, Array, Array]:
        distance = jnp.abs(walk.x - start)
        # The two open ends are recognised before A'' drowns in rounding or overflows, which look like walls.
        free = (walk.stride > 1e-4 * distance) & (walk.steps > 4)
        flat = free & (walk.curvature * distance < eps**0.7 * jnp.abs(walk.slope - walk.first_slope))
        soaring = free & (walk.curvature > min(1e100, float(limits.max) ** 0.75))
        blocked = walk.stride < eps * jnp.maximum(jnp.abs(walk.x), size)
        return blocked, flat, soaring | (distance > size / eps**0.8) | (walk.steps >= _MOST_STEPS)

    def going(walk: _Walk) -> Array:
        blocked, flat, endless = ends(walk)
        return ~(blocked | flat | endless)

    unknown = one * math.nan
    walk = lax.while_loop(going, advance, _Walk(jnp.zeros((), int), start, size / 64, *[unknown] * 3))
    blocked, flat, _ = ends(walk)
    # The walk stops a few roundings short. A wall at a round number is put there exactly.
    whole = jnp.round(walk.x * 1024) / 1024
    wall = jnp.where(jnp.abs(walk.x - whole) < 64 * eps * jnp.maximum(jnp.abs(walk.x), size), whole, walk.x)
    wall = jnp.where(wall == 0, 0, wall)  # Not -0.
    slope = walk.slope + jnp.where(flat, 0, walk.curvature * (walk.x - start))
    return End(jnp.where(blocked, wall, direction * math.inf), slope, flat, jnp.isfinite(walk.curvature))
