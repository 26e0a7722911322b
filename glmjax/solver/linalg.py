"""The solver's factorisations."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

# Up to this size plain arithmetic is no slower than LAPACK, whose threads go on spinning after a call, and whose
# batched form can deadlock on JAX 0.10.
PLAIN_LIMIT = 64


def matmul(left: Array, right: Array) -> Array:
    """Multiply at full precision: by default a GPU rounds float32 products to ten bits."""
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def inverse_root(matrix: Array) -> tuple[Array, Array]:
    """Return R with R R' the inverse of `matrix`, and whether `matrix` is positive definite.

    A vector stands for a diagonal matrix, and gives a vector.
    """
    if matrix.ndim == 1:
        return lax.rsqrt(matrix), jnp.all((matrix > 0) & jnp.isfinite(matrix))
    if len(matrix) <= PLAIN_LIMIT:
        root = _eliminate(matrix)
    else:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        identity = jnp.eye(len(matrix), dtype=matrix.dtype)
        root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True).T
    # A pivot at the rounding level of its diagonal entry is noise, whatever its sign.
    inflation = jnp.diagonal(root) ** 2 * jnp.diagonal(matrix)
    return root, jnp.all((inflation > 0) & (inflation < 0.25 / jnp.finfo(matrix.dtype).eps))


def _eliminate(matrix: Array) -> Array:
    """Gaussian elimination that builds the inverse factor in the triangle it has just cleared."""
    index = jnp.arange(len(matrix))

    def clear_column(j: Array, work: Array) -> Array:
        row = lax.dynamic_index_in_dim(work, j, keepdims=False)
        pivot = lax.dynamic_index_in_dim(row, j, keepdims=False)
        multipliers = jnp.where(index > j, row / pivot, 0)
        below = (index[:, None] > j) & (index == j)
        return jnp.where(below, 0, work) - multipliers[:, None] * jnp.where(index == j, 1, row)

    work = lax.fori_loop(0, len(matrix), clear_column, matrix)
    unit_lower = jnp.where(index[:, None] > index, work, index[:, None] == index)
    return unit_lower.T * lax.rsqrt(jnp.diagonal(work))


def inflation(root: Any) -> Any:
    """A cheap stand-in for a matrix's condition number, from its inverse root in NumPy or JAX."""
    return ((root**2).sum(1) / root.diagonal() ** 2).max(initial=1)


def whiten(root: Array, gradient: Array) -> Array:
    """R' g: a gradient in the coordinates where the matrix behind R is the identity."""
    return root * gradient if root.ndim == 1 else matmul(gradient, root)


def unwhiten(root: Array, step: Array) -> Array:
    """R u: a step in those coordinates, back in the original ones."""
    return root * step if root.ndim == 1 else matmul(root, step)


def solve_definite(matrix: Array, right: Array) -> Array:
    """Solve a positive definite system once; NaN if it is not."""
    if len(matrix) <= PLAIN_LIMIT:
        root, _ = inverse_root(matrix)
        return matmul(root, matmul(root.T, right))
    return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)


def solve_damped(gram: Array, right: Array) -> Array:
    """Solve normal equations for a start. Collinear columns get one too, since a penalty may yet tell them apart."""
    damping = jnp.where(jnp.diagonal(gram) > 0, 1e3 * jnp.finfo(gram.dtype).eps * jnp.diagonal(gram), 1)
    return solve_definite(gram + jnp.diag(damping), right)
