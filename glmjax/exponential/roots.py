"""Newton's method for A'(eta) = mean, for one row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.calculus import cumulant, derivatives
from glmjax.exponential.domain import Domain
from glmjax.exponential.loops import packed_while
from glmjax.exponential.row_family import RowFamily
from glmjax.runtime.compilation import compiled

_MOST_SCALAR_STEPS = 100
_LARGEST_TOLERANCE = 1e-3  # that rounding can excuse, in the transformed mean
_ACCEPTED_MISS = 100  # tolerances, if the steps run out
_NEAR_BOUND = 0.1  # A step over more than this share of the way to a bound is shortened.
_LONGEST_STEP = 1e3  # times 1 + |eta|

_MOST_VECTOR_STEPS = 200
_UNBOUNDED_DECREMENTS = (0.05, 20)  # Squared Newton decrements that stay in this range show an infinite supremum.


class LogGaps(NamedTuple):
    """The logs of a scalar mean's distances to its two edges, which keep digits that the mean has not."""

    lower: Array
    upper: Array


class _Bracket(NamedTuple):
    eta: Array
    low: Array
    high: Array
    scale: Array  # The standard deviation at the anchor, which the first step finds.
    miss: Array  # How far the last evaluation was from the target, in units of the tolerance.
    steps: Array


@compiled  # Traced once for all the programs that call it.
def scalar_root(family: RowFamily, target: Array, log_gaps: LogGaps) -> Array:
    """Run Newton's method inside a bracket, which is bisected if a step would leave it.

    The mean is first mapped onto the whole line, so that it is nearly linear in eta in both tails: to its log odds
    between the edges or, if neither edge is finite, to arcsinh(mean / scale).
    """
    domain = family.domain_as(target.dtype)
    eps = float(jnp.finfo(target.dtype).eps)
    has_edge = jnp.isfinite(domain.mean_lower) | jnp.isfinite(domain.mean_upper)
    goal = jnp.where(has_edge, _log_odds(domain, log_gaps), target)

    def step(state: _Bracket) -> _Bracket:
        eta = state.eta
        _, mean, variance, third = derivatives(family.A, eta, order=3)
        scale = jnp.where(state.steps == 0, jnp.sqrt(variance), state.scale)
        below, above = _gaps(domain, mean, variance, third)
        log_odds = _log_odds(domain, LogGaps(jnp.log(below), jnp.log(above)))
        excess = jnp.where(has_edge, log_odds - goal, jnp.arcsinh(mean / scale) - jnp.arcsinh(target / scale))
        transform_slope = jnp.where(has_edge, 1 / below + 1 / above, 1 / jnp.hypot(mean, scale))
        move = -excess / (variance * transform_slope)

        too_high = jnp.where(jnp.isnan(excess), eta > domain.anchor, excess > 0)
        low = jnp.where(too_high, state.low, eta)
        high = jnp.where(too_high, eta, state.high)
        # A finite bound is approached geometrically, since the mean has a pole there.
        room = jnp.where(too_high, domain.lower, domain.upper) - eta
        newton = jnp.where(move / room > _NEAR_BOUND, eta + room - room * jnp.exp(-move / room), eta + move)
        size = 1 + jnp.abs(eta)
        fallback = jnp.where(jnp.isfinite(high - low), (low + high) / 2, eta + jnp.where(too_high, -size, size))

        # The step from a point within sqrt(eps) of the root leaves an error of eps.
        rounding = 8 * eps * transform_slope * (jnp.abs(mean) + jnp.abs(eta) * variance)
        miss = jnp.abs(excess) / (eps**0.5 / 10 + jnp.minimum(rounding, _LARGEST_TOLERANCE))
        accept = (newton > low) & (newton < high) & (jnp.abs(move) < _LONGEST_STEP * size)
        eta = jnp.where(accept, newton, jnp.where(miss <= 1, eta, fallback))
        return _Bracket(eta, low, high, scale, miss, state.steps + 1)

    is_inside = jnp.isfinite(goal)

    def unfinished(state: _Bracket) -> Array:
        return is_inside & ~(state.miss <= 1) & (state.steps < _MOST_SCALAR_STEPS)

    infinity = jnp.full_like(goal, jnp.inf)
    no_steps = jnp.zeros_like(goal)
    start = _Bracket(domain.anchor, domain.lower, domain.upper, scale=infinity, miss=infinity, steps=no_steps)
    end = packed_while(unfinished, step, start)
    bound = jnp.where(goal == -jnp.inf, domain.lower, jnp.where(goal == jnp.inf, domain.upper, jnp.nan))
    return jnp.where(end.miss <= _ACCEPTED_MISS, end.eta, bound)


def _log_odds(domain: Domain, log_gaps: LogGaps) -> Array:
    """Return log(mean - lower edge) - log(upper edge - mean), without the term of an infinite edge."""
    lower = jnp.where(jnp.isfinite(domain.mean_lower), log_gaps.lower, 0)
    upper = jnp.where(jnp.isfinite(domain.mean_upper), log_gaps.upper, 0)
    return lower - upper


def _gaps(domain: Domain, mean: Array, variance: Array, third: Array) -> tuple[Array, Array]:
    """Return a mean's distances to its lower and upper edges.

    Close to an attained edge, subtraction leaves nothing of the gap. But it is c exp(r eta) there, and so equals
    the square of A'' over the third derivative.
    """
    from_derivatives = variance * (variance / jnp.abs(third))
    half_the_digits = float(jnp.finfo(mean.dtype).eps) ** 0.5

    def gap(difference: Array, edge: Array, is_attained: Array) -> Array:
        has_cancelled = is_attained & (difference < half_the_digits * jnp.abs(edge))
        return jnp.where(has_cancelled, from_derivatives, jnp.maximum(difference, 0))

    below = gap(mean - domain.mean_lower, domain.mean_lower, domain.lower_attained)
    above = gap(domain.mean_upper - mean, domain.mean_upper, domain.upper_attained)
    return below, above


class _Ascent(NamedTuple):
    eta: Array
    value: Array
    direction: Array
    decrement: Array  # The squared Newton decrement at `eta`: twice the rise still expected.
    length: Array
    stalls: Array  # Steps at which the decrement was near one.
    steps: Array


def vector_root(family: RowFamily, target: Array) -> Array:
    """Maximise target . eta - A(eta) by damped Newton steps.

    Where the supremum is only approached, as for a class with no count, the decrement decays geometrically
    and a far point is returned. Where it is infinite, eta doubles at each step and the decrement stays near one.
    """
    precision = jnp.finfo(target.dtype)
    eps = float(precision.eps)
    most_stalls = int(-precision.machep * 2 / 3)  # By then eta has doubled through two thirds of its digits.

    def step(state: _Ascent) -> _Ascent:
        eta = state.eta + state.length * state.direction
        log_partition = family.A(eta)
        residual = target - cumulant(family.A, eta, 1)
        variance = cumulant(family.A, eta, 2)
        ridged = variance + jnp.diag(4 * eps * jnp.diag(variance))
        direction = jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(ridged), True), residual)
        value = jnp.sum(target * eta) - log_partition
        decrement = jnp.sum(direction * residual)

        rounding = 8 * eps * (jnp.sum(jnp.abs(target * eta)) + jnp.abs(log_partition))
        is_better = (value >= state.value - rounding) & jnp.isfinite(value + decrement)
        length = jnp.minimum(1, 2 * jnp.max(1 + jnp.abs(eta)) / jnp.max(jnp.abs(direction)))
        is_stall = (decrement > _UNBOUNDED_DECREMENTS[0]) & (decrement < _UNBOUNDED_DECREMENTS[1])
        moved = _Ascent(eta, value, direction, decrement, length, state.stalls + is_stall, state.steps)
        shortened = state._replace(length=state.length / 2)
        chosen = jax.tree.map(lambda new, old: jnp.where(is_better, new, old), moved, shortened)
        return chosen._replace(steps=state.steps + 1)

    def unfinished(state: _Ascent) -> Array:
        can_move = jnp.any(jnp.abs(state.length * state.direction) > 8 * eps * jnp.abs(state.eta))
        may_go_on = (state.stalls < most_stalls) & (state.steps < _MOST_VECTOR_STEPS)
        return (state.steps == 0) | ((state.decrement > 16 * eps) & can_move & may_go_on)

    anchor = family.domain_as(target.dtype).anchor
    one = jnp.ones((), target.dtype)
    start = _Ascent(
        eta=anchor,
        value=-jnp.inf * one,
        direction=jnp.zeros_like(anchor),
        decrement=jnp.inf * one,
        length=one,
        stalls=jnp.array(0),
        steps=jnp.array(0),
    )
    end = lax.while_loop(unfinished, step, start)
    # The last step is free, and squares the error of an interior root.
    return jnp.where(end.decrement < eps**0.5, end.eta + end.length * end.direction, jnp.nan)
