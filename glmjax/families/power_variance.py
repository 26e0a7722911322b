"""The Tweedie family, whose variance is a power of its mean."""

import math

import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.family import family
from glmjax.exponential.stable import logsumexp
from glmjax.families import sampling
from glmjax.families.combinatorics import log_gamma, on_counts
from glmjax.families.standard import gamma_saturated, inverse_gaussian_saturated

_JUMPS = 84  # terms of the Tweedie's series: over eight standard deviations to each side, and more for its skew
_JUMPS_BELOW = 34


def _tweedie(eta: Array, power: Array) -> Array:
    # A = mean^(2 - power) / (2 - power), where eta = mean^(1 - power) / (1 - power).
    # That is 0/0 at powers 1 and 2, where the family is the Poisson and the gamma.
    first = jnp.where(power == 1, 1, 1 - power)
    second = jnp.where(power == 2, 1, 2 - power)
    log_mean = jnp.where(power == 1, eta, jnp.log(jnp.where(power == 1, 1, first * eta)) / first)
    return jnp.where(power == 2, log_mean, jnp.exp((2 - power) * jnp.where(power == 2, 0, log_mean)) / second)


def _tweedie_log_link(lp: Array, power: Array) -> Array:
    first = jnp.where(power == 1, 1, 1 - power)
    return jnp.where(power == 1, lp, jnp.exp((1 - power) * lp) / first)


def _tweedie_domain(power: Array) -> tuple[float, Array]:
    return -math.inf, jnp.where(power == 1, math.inf, 0)


def _compound_poisson_measure(y: Array, dispersion: Array, power: Array) -> Array:
    """For powers between 1 and 2, a positive y is a Poisson number j of gamma jumps, and h sums over j.

    The series is Dunn and Smyth's (2005). Its terms form a smooth bell, so every `stride`-th of them, times that
    stride, has the same sum to within rounding.
    """
    shape = (2 - power) / (power - 1)
    log_rate = shape * jnp.log(y / (dispersion * (power - 1))) - jnp.log(dispersion * (2 - power))
    peak = lax.stop_gradient(y ** (2 - power) / (dispersion * (2 - power)))
    stride = jnp.maximum(jnp.floor(jnp.sqrt(peak * lax.stop_gradient(power - 1)) / 2), 1)
    jumps = jnp.maximum(jnp.round(peak) - _JUMPS_BELOW * stride, 1) + stride * jnp.arange(_JUMPS, dtype=y.dtype)
    return logsumexp(jumps * log_rate - log_gamma(jumps + 1) - log_gamma(jumps * shape)) + jnp.log(stride / y)


def _tweedie_measure(y: Array, dispersion: Array, power: Array) -> Array:
    """Powers 1, 2 and 3 are a scaled Poisson, the gamma and the inverse Gaussian. Other powers above 2 give NaN."""
    is_compound = (power > 1) & (power < 2)
    positive = jnp.where(y > 0, y, 1)
    count = positive / dispersion
    of_positive = jnp.select(
        [is_compound, power == 1, power == 2, power == 3],
        [
            _compound_poisson_measure(positive, dispersion, jnp.where(is_compound, power, 1.5)),
            on_counts(-count * jnp.log(dispersion) - log_gamma(count + 1), count),
            gamma_saturated(positive, dispersion) + (1 + jnp.log(positive)) / dispersion,
            inverse_gaussian_saturated(positive, dispersion) - 1 / (2 * positive * dispersion),
        ],
        jnp.nan,
    )
    return jnp.where(y > 0, of_positive, jnp.where((y == 0) & (power < 2), 0, -jnp.inf))


def _tweedie_anchor(power: Array) -> Array:
    return _tweedie_log_link(jnp.zeros_like(power), power)


tweedie = family(
    _tweedie,
    name="tweedie",
    sampler=sampling.draw_tweedie,
    log_tails=sampling.tweedie_tails,
    log_base_measure=_tweedie_measure,
    dispersion=True,
    domain=_tweedie_domain,
    anchor=_tweedie_anchor,
    stable=True,
    link="log",
    shortcuts={"log": _tweedie_log_link},
    pivot="log",
    ranges={"power": (1.0, math.inf)},
    density_ranges={"power": (1.0, 2.0)},
    shape_start={"power": 1.5},
)
