"""The elementary functions that rewritten expressions are made of, beside those of `stable`.

Rewrite rules match them by name.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.exponential import stable
from glmjax.exponential.calculus import horner

_ZETA_TERMS = 24
_EULER_MACLAURIN = (1 / 12, -1 / 720, 1 / 30240, -1 / 1209600, 1 / 47900160, -691 / 1307674368000)


@jax.custom_jvp
def expm1(x: Array) -> Array:
    """Return exp(x) - 1. JAX's own has the slope expm1(x) + 1, which is zero below -37."""
    return jnp.expm1(x)


expm1.defjvps(lambda tangent, _, x: tangent * jnp.exp(x))


def maximum(a: Array, b: Array) -> Array:
    """Return the larger. At a tie the slope is a's; JAX averages, which is wrong beside `abs`."""
    return jnp.where((a < b) | jnp.isnan(b), b, a)


def minimum(a: Array, b: Array) -> Array:
    """Return the operand that `maximum` does not."""
    return jnp.where((a >= b) | jnp.isnan(b), b, a)


def guard(*factors: Array, sign: float) -> Array:
    """Return NaN where the product of `sign` and the factors is negative, as its log would, and else 0."""
    product = sign * math.prod(jnp.sign(lax.stop_gradient(factor)) for factor in factors)
    return jnp.where(product < 0, jnp.nan, 0.0)


def upper_tail(x: Array, other: Array) -> Array:
    """Return x, or -other if the two lie mostly below zero, for erfc(x) - erfc(y) = erfc(-y) - erfc(-x)."""
    return jnp.where(x + other < 0, -other, x)


def one_plus(x: Array) -> Array:
    """Return 1 + x, in a form whose log is known to be `log_abs_one_plus`."""
    return 1 + x


def log_abs(x: Array) -> Array:
    """Return log|x|."""
    return jnp.log(jnp.abs(x))


def log_abs_one_plus(x: Array) -> Array:
    """Return log|1 + x|."""
    return jnp.log1p(jnp.where(x < -1, -2 - x, x))


def log_abs_expm1(x: Array, log_x: Array | None = None) -> Array:
    """Return log|exp(x) - 1|. Given log|x| as well, x may be too small to square or even to represent."""
    if log_x is None:
        return jnp.where(x > 0, x, 0) + stable.log1mexp(jnp.where(x > 0, -x, x))
    near = jnp.abs(x) < 0.25
    small = jnp.where(near, x, 0)
    # The series of log(expm1(x) / x), whose coefficients are Bernoulli numbers B(2k) / (2k (2k)!).
    series = (-691 / 15692092416000, 1 / 479001600, -1 / 9676800, 1 / 181440, -1 / 2880, 1 / 24, 0.0)
    return jnp.where(near, log_x + small / 2 + horner(series, small * small), log_abs_expm1(jnp.where(near, 1, x)))


def log_abs_log1p_exp(x: Array, *, sign: float) -> Array:
    """Return log|log|1 + sign exp(x)||, which tends to x on the left."""
    far = x < -4
    small = sign * jnp.exp(jnp.where(far, x, -4))
    large = jnp.where(far, -4, x)
    # The series of log1p(u) / u - 1.
    series = (*((-1) ** k / (k + 1) for k in range(12, 0, -1)), 0.0)
    inner = stable.softplus(large) if sign > 0 else log_abs_expm1(large)
    return jnp.where(far, x + jnp.log1p(horner(series, small)), log_abs(inner))


def log_exp_remainder(log_x: Array, *, order: int) -> Array:
    """Return the log of the exponential series of x without its terms of degree below `order`."""
    near = log_x < math.log(order)
    small = jnp.where(near, log_x, 0)
    large = jnp.where(near, math.log(order), log_x)
    # The series is x^order / order! times 1 + x / (order + 1) + ..., written in x / order.
    ratios = np.cumprod(order / np.arange(order + 1, order + 20 + 10 * math.isqrt(order)))
    series = horner((*ratios[::-1].tolist(), 0.0), jnp.exp(small) / order)
    x = jnp.exp(large)
    left_out = sum(jnp.exp(degree * large - x - math.lgamma(degree + 1)) for degree in range(order))
    return jnp.where(near, order * small - math.lgamma(order + 1) + jnp.log1p(series), x + jnp.log1p(-left_out))


def log_zeta(s: Array, q: Array) -> Array:
    """Return the log of Hurwitz's zeta function, the sum of (q + k)^-s, by the Euler-Maclaurin formula.

    Terms are relative to the first, which would underflow.
    """
    s, q = jnp.broadcast_arrays(*(jnp.asarray(x, jnp.result_type(s, q)) for x in (s, q)))
    terms = jnp.exp(-s[..., None] * jnp.log1p(jnp.arange(1, _ZETA_TERMS + 1, dtype=s.dtype) / q[..., None]))
    last = terms[..., -1]
    end = q + _ZETA_TERMS
    s_bounded = jnp.where(last > 0, s, 2)  # the corrections may overflow where the last term is zero
    # Each correction is B(2j) / (2j)! times s (s + 1) ... (s + 2j - 2) / end^(2j - 1).
    corrections = jnp.zeros_like(s)
    for j, coefficient in reversed(list(enumerate(_EULER_MACLAURIN, 1))):
        corrections = coefficient + corrections * (s_bounded + 2 * j - 1) * (s_bounded + 2 * j) / (end * end)
    remainder = last * (end / (s_bounded - 1) - 0.5 + corrections * s_bounded / end)
    return jnp.log1p(jnp.sum(terms, -1) + remainder) - s * jnp.log(q)


def log_power(log_base: Array, power: Array) -> Array:
    """Return log(base ** power), in which 0 ** 0 is 1."""
    return power * jnp.where((power == 0) & jnp.isinf(log_base), 0, log_base)


def positive_part(x: Array) -> Array:
    """Return max(x, 0), the log of the factor that `bounded_expm1` leaves out."""
    return jnp.where(x > 0, x, 0)


def bounded_expm1(x: Array) -> Array:
    """Return expm1(x) / exp(max(x, 0))."""
    return jnp.where(x > 0, -1, 1) * expm1(jnp.where(x > 0, -x, x))


def split_sum(weights: Array, logs: Array, *, axes: tuple[int, ...]) -> tuple[Array, Array, Array]:
    """Write sum(weights exp(logs)) as weight exp(log) (1 + rest) about its largest term; return those three.

    Weights stay out of the exponent, because they may be zero or change sign.
    """
    weights, logs = jnp.broadcast_arrays(weights, logs)
    size = lax.stop_gradient(logs + log_abs(weights))
    index = jnp.arange(size.size).reshape(size.shape)
    # Any term near the largest will do. Equality may hold for none, as XLA can round two copies differently.
    is_small = size < jnp.max(size, axes, keepdims=True) - 0.5
    largest = index == jnp.min(jnp.where(is_small, size.size, index), axes, keepdims=True)
    weight, log = (jnp.sum(jnp.where(largest, part, 0), axes, keepdims=True) for part in (weights, logs))
    weight = jnp.where(weight == 0, 1, weight)
    # The cap keeps a term of weight zero from giving 0 * inf.
    gap = jnp.minimum(logs - log, math.log(jnp.finfo(logs.dtype).max) - 1)
    rest = jnp.sum(jnp.where(largest & (weights != 0), 0, weights / weight * jnp.exp(gap) - largest), axes)
    return jnp.squeeze(weight, axes), jnp.squeeze(log, axes), rest


def stack(*parts: Array) -> Array:
    """Broadcast the parts and stack them along a new first axis."""
    return jnp.stack(jnp.broadcast_arrays(*parts))
