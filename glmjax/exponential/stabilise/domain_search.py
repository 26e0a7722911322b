"""Step from a valid point to one end of a convex function's branch."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from glmjax.exponential.calculus import Map, derivatives
from glmjax.exponential.loops import packed_while

_MOST_STEPS = 1000
_FIRST_STRIDE = 1 / 64  # of the size of the starting point
_MOST_GROWTH = 1.5  # of the stride, from one step to the next
_MOST_CURVATURE_RATIO = 4  # between the two ends of a step
_SLOPE_ROUNDINGS = 1000  # by which A' may seem to move the wrong way
_LEAST_STEPS = 4  # before an end can be taken to be infinite
_FREE_STRIDE = 1e-4  # A stride above this share of the distance covered shows that no pole is near.
_HUGE_CURVATURE = 1e100
_POLE = 100  # the least curvature at a pole, as a multiple of its average on the way there
_CLEAR_OF_POLE = 1e-4  # the most that the curvature may bend A over one rounding of a starting point
_ROUND_NUMBERS = 1024  # A bound within `_BOUND_ROUNDINGS` of a multiple of one over this is put there.
_BOUND_ROUNDINGS = 64


class End(NamedTuple):
    """One end of a branch.

    Attributes:
        bound: Where the branch ends; infinite if it does not.
        slope: A' there, or a value far along if A' grows without limit.
        is_flat: Whether A' has levelled off.
        breakdown: Where the formula failed with no pole in sight, as it does when it cancels; or NaN.
        started: Whether the starting point was valid. If not, the rest means nothing.
    """

    bound: Array
    slope: Array
    is_flat: Array
    breakdown: Array
    started: Array


class _Search(NamedTuple):
    steps: Array
    x: Array
    stride: Array
    slope: Array
    curvature: Array
    first_slope: Array


class _Stop(NamedTuple):
    """The reasons to stop."""

    is_blocked: Array
    is_flat: Array
    is_endless: Array


def find_end(A: Map, start: Array, direction: Array) -> End:
    """Step from `start` towards the sign of `direction`, halving the stride after a failed step.

    A step counts only if A' moves the right way and A'' changes less than fourfold. Strides therefore
    shrink ahead of a pole, and never carry the search over it to another branch.
    """
    precision = jnp.finfo(start.dtype)
    eps = float(precision.eps)
    size = jnp.where(start == 0, 1, jnp.abs(start))

    def advance(search: _Search) -> _Search:
        is_first = search.steps == 0
        x = jnp.where(is_first, start, search.x + direction * search.stride)
        value, slope, curvature = derivatives(A, x)
        change = jnp.abs(jnp.log(curvature / search.curvature))
        rounding = _SLOPE_ROUNDINGS * eps * (jnp.abs(slope) + jnp.abs(search.first_slope))
        is_monotone = direction * (slope - search.slope) >= -rounding
        follows = is_monotone & (change < math.log(_MOST_CURVATURE_RATIO))
        accept = jnp.isfinite(value + slope) & jnp.where(is_first, _is_strictly_convex(x, curvature), follows)
        growth = jnp.where(is_first, 1, jnp.minimum(_MOST_GROWTH, 1 / change))
        shrinkage = jnp.where(is_first, 0, 0.5)
        return _Search(
            steps=search.steps + 1,
            x=jnp.where(accept, x, search.x),
            stride=search.stride * jnp.where(accept, growth, shrinkage),
            slope=jnp.where(accept, slope, search.slope),
            curvature=jnp.where(accept, curvature, search.curvature),
            first_slope=jnp.where(is_first, slope, search.first_slope),
        )

    def reasons_to_stop(search: _Search) -> _Stop:
        distance = jnp.abs(search.x - start)
        rise = jnp.abs(search.slope - search.first_slope)
        # An infinite end is recognised before A'' drowns in rounding or overflows, either of which looks like a bound.
        is_free = (search.stride > _FREE_STRIDE * distance) & (search.steps > _LEAST_STEPS)
        nears_overflow = is_free & (search.curvature > min(_HUGE_CURVATURE, float(precision.max) ** 0.75))
        return _Stop(
            is_blocked=search.stride < eps * jnp.maximum(jnp.abs(search.x), size),
            is_flat=is_free & (search.curvature * distance < eps**0.7 * rise),
            is_endless=nears_overflow | (distance > size / eps**0.8) | (search.steps >= _MOST_STEPS),
        )

    def going(search: _Search) -> Array:
        stop = reasons_to_stop(search)
        return ~(stop.is_blocked | stop.is_flat | stop.is_endless)

    unknown = jnp.full_like(start, math.nan)
    first = _Search(jnp.zeros_like(start), start, size * _FIRST_STRIDE, unknown, unknown, unknown)
    last = packed_while(going, advance, first)
    stop = reasons_to_stop(last)
    # What A' would gain if its present curvature held for as far again.
    further_rise = last.curvature * (last.x - start)
    is_at_pole = jnp.abs(further_rise) > _POLE * jnp.abs(last.slope - last.first_slope)
    has_failed = stop.is_blocked | (last.steps >= _MOST_STEPS)
    return End(
        bound=jnp.where(stop.is_blocked, _rounded(last.x, size), direction * math.inf),
        slope=last.slope + jnp.where(stop.is_flat | stop.is_blocked, 0, further_rise),
        is_flat=stop.is_flat,
        breakdown=jnp.where(has_failed & ~stop.is_flat & ~is_at_pole, last.x, math.nan),
        started=jnp.isfinite(last.curvature),
    )


def _is_strictly_convex(x: Array, curvature: Array) -> Array:
    # A point may miss a pole only by rounding, as 1 does in log(sin(pi x)).
    is_clear_of_pole = curvature * (jnp.finfo(x.dtype).eps * x) ** 2 < _CLEAR_OF_POLE
    return (curvature > 0) & is_clear_of_pole


def _rounded(bound: Array, size: Array) -> Array:
    """The search stops a few roundings short, so a bound at a round number is put there exactly."""
    round_number = jnp.round(bound * _ROUND_NUMBERS) / _ROUND_NUMBERS
    rounding = _BOUND_ROUNDINGS * jnp.finfo(bound.dtype).eps * jnp.maximum(jnp.abs(bound), size)
    bound = jnp.where(jnp.abs(bound - round_number) < rounding, round_number, bound)
    return jnp.where(bound == 0, 0, bound)  # Not -0.
