"""Logs of factorials for base measures, without the cancellation of a difference of `gammaln`s.

All rest on Stirling's series after a shift of the argument by eight, by Gamma(x + 8) = x (x + 1) ... (x + 7) Gamma(x).
Their derivatives are then a log and rational functions, which cost far less than the polygamma functions.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from glmjax.exponential.calculus import horner

_SHIFT = 8
# B(2k) / (2k (2k - 1)), the coefficients of Stirling's series in 1 / x^2, and B(2k) / 2k, those of its derivative.
_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_DIGAMMA = tuple((2 * k + 1) * coefficient for k, coefficient in enumerate(_STIRLING))
_HALF_LOG_TAU = math.log(math.tau) / 2
_COUNT_ROUNDINGS = 64  # within which a number is taken to be whole


class _Shifted(NamedTuple):
    """The terms of gammaln(x) = (x - 1/2) log(x + 8) - (x + 8) + log(2 pi) / 2 + series - log(product)."""

    inverse: Array  # 1 / (x + 8)
    series: Array
    product: Array  # x (x + 1) ... (x + 7) / (x + 8)^8


def _paired_factors(x: Array, inverse: Array) -> tuple[Array, Array, Array, Array]:
    """Return (x + k) (x + 7 - k) / (x + 8)^2 for k from 0 to 3. Each numerator is x (x + 7) + k (7 - k)."""
    first = x * inverse * (1 - inverse)
    square = inverse * inverse
    return first, first + 6 * square, first + 10 * square, first + 12 * square


@jax.jit
def _shifted(x: Array) -> _Shifted:
    inverse = 1 / (x + _SHIFT)
    a, b, c, d = _paired_factors(x, inverse)
    return _Shifted(inverse, inverse * horner(reversed(_STIRLING), inverse * inverse), (a * b) * (c * d))


@jax.jit
def _digamma_remainder(x: Array) -> Array:
    """Return log(x + 8) - digamma(x)."""
    inverse = 1 / (x + _SHIFT)
    square = inverse * inverse
    a, b, c, d = _paired_factors(x, inverse)
    # The sum of 1 / (x + k) for k from 0 to 7, over one denominator.
    reciprocals = (2 * x + _SHIFT - 1) * square * ((a + b) * (c * d) + (c + d) * (a * b)) / ((a * b) * (c * d))
    return inverse / 2 + square * horner(reversed(_DIGAMMA), square) + reciprocals


def _digamma_difference(top: Array, base: Array, gap: Array) -> Array:
    """Return digamma(top) - digamma(base). `gap` is top - base, which the caller knows without rounding."""
    return jnp.log1p(gap / (base + _SHIFT)) + (_digamma_remainder(base) - _digamma_remainder(top))


@jax.custom_jvp
def log_multichoose(size: Array, count: Array) -> Array:
    """Return log(Gamma(size + count) / (Gamma(size) count!)), however large either argument is."""
    of_sum = _shifted(size + count)
    of_size = _shifted(size)
    of_count = _shifted(count + 1)
    return (
        (size - 0.5) * jnp.log1p(count * of_size.inverse)
        + (count + 0.5) * jnp.log1p((size - 1) * of_count.inverse)
        - jnp.log(jnp.sqrt(size + count + _SHIFT) * of_sum.product / (of_size.product * of_count.product))
        + (of_sum.series - of_size.series - of_count.series + (_SHIFT + 1 - _HALF_LOG_TAU))
    )


def _log_multichoose_jvp(primals: tuple[Array, Array], tangents: tuple[Any, Any]) -> tuple[Array, Array]:
    """The slopes are differences of digammas, which take a fraction of the work of differentiating the formula."""
    size, count = primals
    size_change, count_change = tangents
    value = log_multichoose(size, count)
    change = jnp.zeros_like(value)
    if not isinstance(size_change, SymbolicZero):
        change += _digamma_difference(size + count, size, count) * size_change
    if not isinstance(count_change, SymbolicZero):
        change += _digamma_difference(size + count, count + 1, size - 1) * count_change
    return value, change


log_multichoose.defjvp(_log_multichoose_jvp, symbolic_zeros=True)


def log_power_over_gamma(x: Array) -> Array:
    """Return x log(x) - x - gammaln(x), for x > 0."""
    shifted = _shifted(x)
    log_rest = jnp.log(jnp.sqrt(x + _SHIFT) * shifted.product)
    return (_SHIFT - x * jnp.log1p(_SHIFT / x)) + log_rest - shifted.series - _HALF_LOG_TAU


def log_gamma(x: Array) -> Array:
    """Return gammaln(x), for x > 0, with derivatives that cost little."""
    return x * (jnp.log(x) - 1) - log_power_over_gamma(x)


def on_counts(value: Array | float, *counts: Array) -> Array:
    """Return `value` if all the counts are whole and not negative, to within rounding, and otherwise -inf."""
    for count in counts:
        rounding = _COUNT_ROUNDINGS * jnp.finfo(count.dtype).eps * (1 + jnp.abs(count))
        is_count = (jnp.abs(count - jnp.round(count)) <= rounding) & (count > -0.5)
        value = jnp.where(jnp.all(is_count), value, -jnp.inf)
    return jnp.asarray(value)


def counting_measure(y: Array) -> Array:
    """Return log h(y) for h = 1 on the counts."""
    return on_counts(0.0, y)
