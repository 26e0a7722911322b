"""Accelerated proximal gradient on a quadratic plus a penalty, which takes coordinate descent's place on a GPU.

It moves all the coefficients at once, and a fixed number of times. The host would have to read the end of a loop over
the coefficients in use, once for each of them.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array, lax

from glmjax.runtime.arrays import dot, matmul

_ITERATIONS = 32


def diagonal_bound(hessian: Array) -> Array:
    """A positive diagonal D with D - H semidefinite: Gershgorin's bound, for H scaled to a unit diagonal."""
    diagonal = jnp.diagonal(hessian)
    sizes = jnp.sqrt(jnp.where(diagonal > 0, diagonal, 1))
    return sizes * jnp.maximum(matmul(abs(hessian), 1 / sizes), sizes)


def accelerate(descend: Callable[[Array], Array], bound: Array, start: Array) -> Array:
    """FISTA (Beck and Teboulle 2009), restarted when its momentum points uphill (O'Donoghue and Candes 2015).

    Args:
        descend: The proximal gradient step from a point, with the step lengths 1 / `bound`.
    """

    def iterate(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        point, ahead, count = carry
        moved = descend(ahead)
        count = jnp.where(dot(bound * (ahead - moved), moved - point) > 0, 0, count)
        return moved, moved + count / (count + 3) * (moved - point), count + 1

    return lax.fori_loop(0, _ITERATIONS, iterate, (start, start, jnp.zeros((), start.dtype)))[0]
