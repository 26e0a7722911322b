"""Logs of factorials for base measures, without the cancellation of a difference of `gammaln`s.

All rest on Stirling's series after a shift of the argument by eight. Their derivatives are then
rational functions, which cost far less than the polygamma functions.
"""

import math

import jax.numpy as jnp
from jax import Array

_SHIFT = 8
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_HALF_LOG_TAU = math.log(math.tau) / 2


def _shifted(x: Array) -> tuple[Array, Array]:
    """Return s and q in gammaln(x) = (x - 1/2) log(x + 8) - (x + 8) + log(2 pi) / 2 + s - log(q)."""
    inverse = 1 / (x + _SHIFT)
    series, product = jnp.zeros_like(inverse), x * inverse
    for k, coefficient in enumerate(reversed(_STIRLING), 1):
        series = series * inverse * inverse + coefficient
        product = product * (1 - k * inverse)
    return series * inverse, product


def log_multichoose(size: Array, count: Array) -> Array:
    """Return log(Gamma(size + count) / (Gamma(size) count!)), however large either argument is."""
    (s_top, q_top), (s_size, q_size), (s_count, q_count) = map(_shifted, (size + count, size, count + 1))
    return (
        (size - 0.5) * jnp.log1p(count / (size + _SHIFT))
        + (count + 0.5) * jnp.log1p((size - 1) / (count + 1 + _SHIFT))
        - jnp.log(jnp.sqrt(size + count + _SHIFT) * q_top / (q_size * q_count))
        + (s_top - s_size - s_count + (_SHIFT + 1 - _HALF_LOG_TAU))
    )


def log_power_over_gamma(x: Array) -> Array:
    """Return x log(x) - x - gammaln(x), for x > 0."""
    series, product = _shifted(x)
    log_rest = jnp.log(jnp.sqrt(x + _SHIFT) * product)
    return (_SHIFT - x * jnp.log1p(_SHIFT / x)) + log_rest - series - _HALF_LOG_TAU


def on_counts(value: Array | float, *counts: Array) -> Array:
    """Return `value` if all the counts are whole and not negative, to within rounding, and otherwise -inf."""
    for count in counts:
        slack = 64 * jnp.finfo(count.dtype).eps * (1 + jnp.abs(count))
        value = jnp.where(jnp.all((jnp.abs(count - jnp.round(count)) <= slack) & (count > -0.5)), value, -jnp.inf)
    return jnp.asarray(value)
