"""Building blocks for a log-partition whose derivatives keep their digits.

Each function works under `jit`, `vmap` and nested differentiation in either mode, follows the dtype of
its argument, and has accurate derivatives to fourth order at zero and in both tails.
"""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from glmjax.exponential.calculus import floating, horner

__all__ = [
    "log1mexp",
    "log_cosh",
    "log_exprel",
    "log_i0",
    "log_i0_norm",
    "log_ndtr",
    "log_series",
    "log_sinhc",
    "logexpm1",
    "logsumexp",
    "softplus",
]

_LOG2 = math.log(2)
# Power series of (f(x) - 1) in x^2, and the expansion of i0e(x) sqrt(2 pi x) - 1 in 1 / x.
_COSH = (0.0, *(1 / math.factorial(2 * k) for k in range(1, 13)))
_SINHC = (0.0, *(1 / math.factorial(2 * k + 1) for k in range(1, 15)))
_I0 = (0.0, *(1 / (4**k * math.factorial(k) ** 2) for k in range(1, 38)))
_I0_TAIL = (0.0, *(math.comb(2 * k, k) ** 2 * math.factorial(k) / 32**k for k in range(1, 28)))
# The expansion of Mills' ratio times |x|, less one, in 1 / x^2 (Abramowitz and Stegun 26.2.12).
_MILLS_TAIL = (0.0, *((-1.0) ** k * math.prod(range(1, 2 * k, 2)) for k in range(1, 19)))


def softplus(x: ArrayLike) -> Array:
    """Return log(1 + exp(x))."""
    return _softplus(floating(x))


def log1mexp(x: ArrayLike) -> Array:
    """Return log(1 - exp(x)), for x < 0."""
    return _log1mexp(floating(x))


def logexpm1(x: ArrayLike) -> Array:
    """Return log(exp(x) - 1), for x > 0."""
    x = floating(x)
    return x + _log1mexp(-x)


def logsumexp(x: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Array:
    """Return log(sum(exp(x))) over `axis` (all axes by default). Entries may be -inf."""
    x = floating(x)
    if axis is None:
        axis = tuple(range(x.ndim))
    axes = (axis,) if isinstance(axis, int) else axis
    x = jnp.moveaxis(x, axes, range(-len(axes), 0))
    return _logsumexp(lax.collapse(x, x.ndim - len(axes)))


def log_series(log_term: Callable[[np.ndarray], ArrayLike], terms: int = 500, *, start: int = 0) -> Array:
    """Return the log of the sum of exp(log_term(k)) over k = start, start + 1, ..., or NaN where the cut matters.

    It is NaN unless the terms are falling at the cut, and a geometric series with their last ratio would add less
    than the sum's rounding error. That bounds what is left out if the ratios do not rise again, as for log-concave
    terms. For terms that fall like k^-p, it is too small by a factor of about p / (p - 1).

    Args:
        log_term: Gives the logs of the terms for a NumPy array of k, along its last axis.
        terms: How many are summed.
        start: The first k.

    Example:
        >>> from jax.scipy.special import gammaln
        >>> poisson = lambda eta: log_series(lambda k: k * eta - gammaln(k + 1), terms=50)
        >>> [round(float(poisson(eta)), 4) for eta in (1.0, 4.0)]
        [2.7183, nan]
    """
    if not (isinstance(terms, Integral) and int(terms) >= 2):
        raise ValueError(f"terms must be a whole number of at least 2, not {terms!r}.")
    logs = floating(log_term(start + np.arange(terms, dtype=jnp.result_type(float))))
    total = logsumexp(logs, axis=-1)
    before, last, whole = lax.stop_gradient((logs[..., -2], logs[..., -1], total))
    left_out = jnp.exp(last - whole) / jnp.expm1(before - last)
    is_complete = (last == -jnp.inf) | ((last < before) & (left_out < jnp.finfo(logs.dtype).eps / 2))
    return total * jnp.where(is_complete, 1, jnp.nan)


def log_exprel(x: ArrayLike) -> Array:
    """Return log((exp(x) - 1) / x), which is 0 at x = 0."""
    x = floating(x)
    near = jnp.abs(x) < 4
    small = jnp.where(near, x, 0) / 2
    large = jnp.where(near, 4, jnp.abs(x))
    tail = jnp.where(x > 0, x, 0) + _log1mexp(-large) - jnp.log(large)
    return jnp.where(near, small + jnp.log1p(_polynomial(_SINHC, small * small)), tail)


def log_cosh(x: ArrayLike, *, squared: bool = False) -> Array:
    """Return log(cosh(x)). With `squared`, the argument is x^2, as for `log_i0`."""
    return _even(_COSH, 1, lambda r: r - _LOG2 + _softplus(-2 * r), floating(x), squared)


def log_sinhc(x: ArrayLike, *, squared: bool = False) -> Array:
    """Return log(sinh(x) / x), which is 0 at x = 0. With `squared`, the argument is x^2, as for `log_i0`."""
    return _even(_SINHC, 2, lambda r: r + _log1mexp(-2 * r) - jnp.log(2 * r), floating(x), squared)


def log_i0(x: ArrayLike, *, squared: bool = False) -> Array:
    """Return the log of the modified Bessel function I0(x).

    With `squared`, the argument is x^2. That spares a square root, which has no derivative at zero.
    """
    x = floating(x)
    # The tail's expansion diverges: it is cut, and takes over, where it reaches the dtype's precision.
    radius, terms, tail_terms = (20, 38, 28) if x.dtype == jnp.float64 else (9, 17, 14)

    def tail(r: Array) -> Array:
        return r - jnp.log(2 * math.pi * r) / 2 + jnp.log1p(_polynomial(_I0_TAIL[:tail_terms], 1 / r))

    return _even(_I0[:terms], radius, tail, x, squared)


def log_i0_norm(x: ArrayLike) -> Array:
    """Return `log_i0` of the Euclidean norm over the last axis, smooth at the origin."""
    return log_i0(jnp.sum(jnp.square(x), -1), squared=True)


def log_ndtr(x: ArrayLike) -> Array:
    """Return the log of the standard normal distribution function."""
    x = floating(x)
    # As in `log_i0`, the tail's expansion takes over where it reaches the dtype's precision.
    radius, terms = (12, 19) if x.dtype == jnp.float64 else (6, 13)
    is_far = x < -radius
    far = jnp.where(is_far, x, -radius)
    series = _polynomial(_MILLS_TAIL[:terms], 1 / (far * far))
    tail = -far * far / 2 - jnp.log(-far * math.sqrt(2 * math.pi)) + jnp.log1p(series)
    near = jnp.where(is_far, 0, x)
    smaller = lax.erfc(jnp.where(near > 0, near, -near) * math.sqrt(0.5)) / 2
    middle = jnp.where(near > 0, jnp.log1p(-smaller), jnp.log(jnp.where(near > 0, 1, smaller)))
    return jnp.where(is_far, tail, middle)


@jax.custom_jvp
def _softplus(x: Array) -> Array:
    return jnp.maximum(x, 0) + lax.log1p(lax.exp(-lax.abs(x)))


@_softplus.defjvp
def _softplus_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _softplus(*primals), _sigmoids(*primals)[0] * tangents[0]


@jax.custom_jvp
def _sigmoids(x: Array) -> tuple[Array, Array]:
    """Return sigmoid(x) and its complement, neither as one minus the other."""
    odds = lax.exp(-lax.abs(x))
    return jnp.where(x > 0, 1, odds) / (1 + odds), jnp.where(x > 0, odds, 1) / (1 + odds)


@_sigmoids.defjvp
def _sigmoids_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    p, q = _sigmoids(*primals)
    change = p * q * tangents[0]
    return (p, q), (change, -change)


@jax.custom_jvp
def _log1mexp(x: Array) -> Array:
    # One log serves both ends: far from zero, the second term restores what rounding 1 - exp(x) dropped.
    rest = -lax.expm1(x)
    return lax.log(rest) + jnp.where(x < -_LOG2, ((1 - rest) - lax.exp(x)) / rest, 0)


@_log1mexp.defjvp
def _log1mexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _log1mexp(*primals), -_odds(*primals) * tangents[0]


@jax.custom_jvp
def _odds(x: Array) -> Array:
    return lax.exp(x) / -lax.expm1(x)


@_odds.defjvp
def _odds_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    odds = _odds(*primals)
    return odds, odds * (1 + odds) * tangents[0]


def _shifted_exp(x: Array) -> tuple[Array, Array, Array]:
    """Return the largest entry along the last axis, exp(x - largest), and the sum of that."""
    peak = jnp.max(x, -1)
    peak = jnp.where(jnp.isfinite(peak), peak, 0)
    terms = lax.exp(x - peak[..., None])
    return peak, terms, jnp.sum(terms, -1)


@jax.custom_jvp
def _logsumexp(x: Array) -> Array:
    peak, terms, total = _shifted_exp(x)
    # The peak's own term need not be exactly 1: XLA may compute x twice, once with a fused multiply-add.
    alone = (total > 0.75) & (total < 1.5)
    return peak + lax.log1p(jnp.where(alone, jnp.sum(jnp.where(terms < 0.75, terms, 0), -1), total - 1))


@_logsumexp.defjvp
def _logsumexp_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return _logsumexp(*primals), _dot(_softmax(*primals), *tangents)


@jax.custom_jvp
def _softmax(x: Array) -> Array:
    _, terms, total = _shifted_exp(x)
    return terms / total[..., None]


@_softmax.defjvp
def _softmax_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    p = _softmax(*primals)
    (change,) = tangents
    # Measured from a dominant entry, that entry's change is an exact zero, so 1 - p is never formed.
    change = change - _dot((p > 0.75).astype(p.dtype), change)[..., None]
    return p, p * (change - _dot(p, change)[..., None])


def _dot(a: Array, b: Array) -> Array:
    # On CPU, Hessians under vmap run faster with this than with a product and a sum.
    return jnp.einsum("...i,...i", a, b, precision="highest")


@partial(jax.custom_jvp, nondiff_argnums=(0,))
@partial(jax.jit, static_argnums=0)
def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Evaluate a polynomial, constant term first. Each derivative is one more polynomial."""
    return horner(reversed(coefficients), x)


@_polynomial.defjvp
def _polynomial_jvp(
    coefficients: tuple[float, ...], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    slope = tuple(k * c for k, c in enumerate(coefficients))[1:]
    return _polynomial(coefficients, *primals), _polynomial(slope, *primals) * tangents[0]


def _even(series: tuple[float, ...], radius: float, tail: Callable[[Array], Array], x: Array, squared: bool) -> Array:
    """Return log f(r) for an even f with f(0) = 1: a series in r^2 within `radius`, else `tail(r)`."""
    square = x if squared else x * x
    near = (square >= 0) & (square < radius**2)
    r = jnp.sqrt(jnp.where(near, radius**2, x)) if squared else jnp.where(near, radius, jnp.abs(x))
    return jnp.where(near, jnp.log1p(_polynomial(series, jnp.where(near, square, 0))), tail(r))
