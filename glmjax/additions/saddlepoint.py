"""The tails of a score's distribution, by the saddlepoint approximation (Barndorff-Nielsen 1986; Dey et al. 2017).

Under any link the score is a sum of w c (T(y) - mean), where c is the adjusted column times the slope of eta in the
linear predictor. So over the dispersion phi, its cumulant generating function is

    K(s) = sum of (w / phi) (A(eta + s c) - A(eta) - s c A'(eta)).

Where K'(s) = x, let r = sqrt(2 (s x - K(s))) and u = s sqrt(K''(s)). The tail beyond x is that of a normal deviate at
r + log(u / r) / r.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr

from glmjax.additions.null import Null
from glmjax.additions.score import Score
from glmjax.exponential.calculus import derivatives
from glmjax.exponential.conjugate import loss_difference

_TOL = 1e-7  # of K'(s), relative to x
_MAX_STEPS = 60
_MOST_GROWTH = 8  # of s in one step
_NEGLIGIBLE = 20  # the log of the ratio by which one tail is too small to add to the other


class _Search(NamedTuple):
    """The saddlepoint lies between `low` and `high`. `curvature` is K'' at `point`, once that `is_found`."""

    point: Array
    low: Array
    high: Array
    curvature: Array
    is_found: Array
    is_negligible: Array
    steps: Array


def log_tails(null: Null, column: Array, score: Score, dispersion: Array) -> Array:
    """The log probabilities of a score at least as far from zero as this one: on its own side, and on the other."""
    family = null.likelihood.family
    block = null.rows_of(column)
    eta, eta_slope = jax.vmap(lambda lp: derivatives(null.likelihood.eta, lp, 1))(block.predictor(score.params))
    mean = jax.vmap(jax.grad(family.A))(eta)
    x = abs(score.score) / dispersion
    towards_score = jnp.sign(score.score) * eta_slope * score.adjusted(null, column)

    def total(terms: Array) -> Array:
        return block.weigh(terms).sum() / dispersion

    def one_side(other_tail: Array, side: Array) -> tuple[Array, Array]:
        c = side * towards_score

        def slope_and_curvature(s: Array) -> tuple[Array, Array]:
            _, tilted_mean, variance = jax.vmap(partial(derivatives, family.A))(family.confine(eta + s * c))
            return total(c * (tilted_mean - mean)), total(c * c * variance)

        search = _saddlepoint(slope_and_curvature, x, x * dispersion / score.information, _NEGLIGIBLE - other_tail)
        s = jnp.where(search.is_found, search.point, search.low)
        exponent = s * x - total(jax.vmap(partial(loss_difference, family))(mean, eta + s * c, eta))
        r = jnp.sqrt(2 * exponent)
        approximation = log_ndtr(-r - jnp.log(s * jnp.sqrt(search.curvature) / r) / r)
        # Chernoff's bound holds at any s. It takes over at the end of the score's range, where there is no saddlepoint.
        tail = jnp.fmin(jnp.where(search.is_found, approximation, 0), -exponent)
        return tail, tail

    return lax.scan(one_side, jnp.array(-jnp.inf), jnp.array([1.0, -1.0]))[1]


def _saddlepoint(
    slope_and_curvature: Callable[[Array], tuple[Array, Array]], x: Array, start: Array, enough: Array
) -> _Search:
    """Solve K'(s) = x by Newton's method on log K', in a bracket. Give up once s x - K(s) must exceed `enough`."""

    def goes_on(search: _Search) -> Array:
        return ~(search.is_found | search.is_negligible) & (search.steps < _MAX_STEPS)

    def step(search: _Search) -> _Search:
        s = search.point
        slope, curvature = slope_and_curvature(s)
        is_short = slope < x  # not so for NaN, beyond the domain of A
        low = jnp.where(is_short, s, search.low)
        high = jnp.where(is_short, search.high, s)
        gap = jnp.log(slope / x)
        newton = jnp.minimum(s - gap * slope / curvature, _MOST_GROWTH * s)
        halfway = jnp.where(jnp.isinf(high), _MOST_GROWTH * s, (low + high) / 2)
        is_found = abs(gap) < _TOL
        point = jnp.where(is_found, s, jnp.where((low < newton) & (newton < high), newton, halfway))
        return _Search(point, low, high, curvature, is_found, s * (x - slope) > enough, search.steps + 1)

    zero = jnp.zeros_like(x)
    no = jnp.zeros((), bool)
    return lax.while_loop(goes_on, step, _Search(start, zero, zero + jnp.inf, zero, no, no, jnp.zeros((), int)))
