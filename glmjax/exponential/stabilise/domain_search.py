"""Walk from a valid point to one end of a convex function's branch."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

_MOST_STEPS = 1000
_POLE = 100  # the least curvature at a pole, as a multiple of its average on the way there
State = TypeVar("State")


class End(NamedTuple):
    """One end of a branch.

    Attributes:
        wall: Where the branch ends; infinite if it does not.
        slope: A' there, or a value far along if A' grows without bound.
        flat: Whether A' has levelled off.
        lost: Where the walk failed with no pole in sight, as it does when the formula cancels; or NaN.
        started: Whether the starting point was valid. If not, the rest means nothing.
    """

    wall: Array
    slope: Array
    flat: Array
    lost: Array
    started: Array


class _Walk(NamedTuple):
    steps: Array
    x: Array
    stride: Array
    slope: Array
    curvature: Array
    first_slope: Array


def derivatives(A: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """Return A, A' and A'' at a scalar."""
    one = jnp.ones_like(x)
    (value, slope), (_, curvature) = jax.jvp(lambda y: jax.jvp(A, (y,), (one,)), (x,), (one,))
    return value, slope, curvature


def can_start(x: Array, value: Array, slope: Array, curvature: Array) -> Array:
    """Tell whether A is finite and strictly convex at x."""
    # A point may miss a pole only by rounding, as 1 does in log(sin(pi x)).
    clear = curvature * (jnp.finfo(x.dtype).eps * x) ** 2 < 1e-4
    return jnp.isfinite(value + slope) & (curvature > 0) & clear


def packed_while(going: Callable[[State], Array], advance: Callable[[State], State], start: State) -> State:
    """Run `lax.while_loop` on a state of one floating dtype, carried as a single vector.

    XLA compiles a kernel for each array of a loop's state, each with its own copy of A's derivatives.
    """
    vector, unpack = ravel_pytree(start)
    return unpack(lax.while_loop(lambda x: going(unpack(x)), lambda x: ravel_pytree(advance(unpack(x)))[0], vector))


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
        value, slope, curvature = derivatives(A, x)
        change = jnp.abs(jnp.log(curvature / walk.curvature))
        rounding = 1000 * eps * (jnp.abs(slope) + jnp.abs(walk.first_slope))
        follows = (change < math.log(4)) & (direction * (slope - walk.slope) >= -rounding)
        follows &= jnp.isfinite(value + slope)
        accept = jnp.where(first, can_start(x, value, slope, curvature), follows)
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
    walk = packed_while(going, advance, _Walk(0 * one, start, size / 64, *[unknown] * 3))
    blocked, flat, _ = ends(walk)
    # The walk stops a few roundings short. A wall at a round number is put there exactly.
    whole = jnp.round(walk.x * 1024) / 1024
    wall = jnp.where(jnp.abs(walk.x - whole) < 64 * eps * jnp.maximum(jnp.abs(walk.x), size), whole, walk.x)
    wall = jnp.where(wall == 0, 0, wall)  # Not -0.
    ahead = walk.curvature * (walk.x - start)
    slope = walk.slope + jnp.where(flat | blocked, 0, ahead)
    at_pole = jnp.abs(ahead) > _POLE * jnp.abs(walk.slope - walk.first_slope)
    failed = blocked | (walk.steps >= _MOST_STEPS)
    lost = jnp.where(failed & ~flat & ~at_pole, walk.x, math.nan)
    return End(jnp.where(blocked, wall, direction * math.inf), slope, flat, lost, jnp.isfinite(walk.curvature))
