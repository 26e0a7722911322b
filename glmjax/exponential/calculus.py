"""Derivatives of one row's log-partition, and the arithmetic that its formulas share."""

from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
from jax import Array

Map = Callable[[Array], Array]


def along(function: Map, direction: Array | None = None, order: int = 1) -> Map:
    """Return a directional derivative; by default the ordinary one of a function of a scalar."""
    if order == 0:
        return function
    inner = along(function, direction, order - 1)
    return lambda x: jax.jvp(inner, (x,), (jnp.ones_like(x) if direction is None else direction,))[1]


def derivatives(function: Map, x: Array, order: int = 2) -> tuple[Array, ...]:
    """Return the value of a function of a scalar and its derivatives up to `order`, from one trace of it."""
    if order == 0:
        return (function(x),)
    values, slopes = jax.jvp(lambda y: derivatives(function, y, order - 1), (x,), (jnp.ones_like(x),))
    return (*values, slopes[-1])


def cumulant(log_partition: Map, eta: Array, order: int) -> Array:
    """Return a derivative of A at one eta: a number, or for a vector eta an array with `order` axes."""
    if eta.ndim == 0:
        return along(log_partition, order=order)(eta)
    derivative = jax.grad(log_partition)
    for _ in range(order - 1):
        derivative = jax.jacfwd(derivative)
    return derivative(eta)


def floating(value: jax.typing.ArrayLike) -> Array:
    """Return a floating-point array, keeping the precision of one that already is."""
    return jnp.asarray(value, jnp.result_type(value, float))


def horner(coefficients: Iterable[float] | Array, x: Array) -> Array:
    """Evaluate a polynomial, highest power first, as straight-line code that XLA fuses."""
    total = jnp.zeros_like(x)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
