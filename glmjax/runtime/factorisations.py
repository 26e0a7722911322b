"""The inverse Cholesky factor R of a matrix M, upper triangular with R R' = M^-1, by the means that suit the device.

A matrix that is not positive definite gives a factor with a NaN, or with a huge diagonal entry.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from glmjax.runtime.arrays import Values, diagonal, expand, matmul, namespace
from glmjax.runtime.sizes import PLAIN_ELIMINATION, WRITTEN_OUT_FACTOR


def inverse_factor(matrix: Values) -> Values:
    """R, in NumPy or JAX. In NumPy the matrix may have a third axis of models."""
    if not len(matrix):
        return matrix
    if namespace(matrix) is np:
        return _by_scipy(matrix) if matrix.ndim == 2 else _eliminate(matrix)
    return _compiled(matrix)


def invert_triangular(factor: np.ndarray) -> np.ndarray:
    """The inverse of an upper triangular matrix."""
    if len(factor) <= PLAIN_ELIMINATION:
        return np.linalg.inv(factor)  # nothing is pivoted, so this is back substitution, and SciPy need not load
    return scipy.linalg.get_lapack_funcs("trtri", [factor])(factor)[0]


def _by_scipy(matrix: np.ndarray) -> np.ndarray:
    cholesky: Callable[..., np.ndarray] = partial(np.linalg.cholesky, upper=True)
    if len(matrix) > PLAIN_ELIMINATION:
        # NumPy and SciPy each have a BLAS, and the threads of one go on spinning while the other works.
        cholesky = partial(scipy.linalg.cholesky, check_finite=False)
    try:
        return invert_triangular(cholesky(matrix))
    except np.linalg.LinAlgError:
        return np.full_like(matrix, np.nan)


def _by_library(matrix: Array) -> Array:
    """By LAPACK or cuSOLVER."""
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return lax.linalg.triangular_solve(factor, jnp.eye(len(matrix), dtype=matrix.dtype), left_side=True, lower=True).T


def _eliminate(matrix: Values) -> Values:
    """Gaussian elimination that builds the inverse factor in the triangle that it has just cleared.

    It finds the unit lower triangular E with E M E' = D, which is diagonal. Then R = E' D^(-1/2).
    """
    xp = namespace(matrix)
    index = expand(np.arange(len(matrix)), matrix[0])

    def clear_column(j: Values, work: Values) -> Values:
        row = work[j] if xp is np else lax.dynamic_index_in_dim(work, j, keepdims=False)
        pivot = row[j] if xp is np else lax.dynamic_index_in_dim(row, j, keepdims=False)
        multipliers = xp.where(index > j, row / pivot, 0)
        below = (index[:, None] > j) & (index == j)
        return xp.where(below, 0, work) - multipliers[:, None] * xp.where(index == j, 1, row)

    if xp is np:
        work = matrix
        for j in range(len(matrix)):
            work = clear_column(j, work)
    else:
        work = lax.fori_loop(0, len(matrix), clear_column, matrix)
    unit_lower = xp.where(index[:, None] > index, work, index[:, None] == index)
    return unit_lower.swapaxes(0, 1) * (1 / xp.sqrt(diagonal(work)))


def _written_out(matrix: Array) -> Array:
    """Cholesky's M = U' U and back substitution for R = U^-1, with an operation for each entry and no loop."""
    size = len(matrix)
    upper: dict[tuple[int, int], Array] = {}
    root: dict[tuple[int, int], Array] = {}
    for j in range(size):
        for i in range(j):
            upper[i, j] = (matrix[i, j] - sum(upper[k, i] * upper[k, j] for k in range(i))) * root[i, i]
        root[j, j] = lax.rsqrt(matrix[j, j] - sum(upper[k, j] ** 2 for k in range(j)))
        for i in range(j):
            root[i, j] = -sum(root[i, k] * upper[k, j] for k in range(i, j)) * root[j, j]
    zero = jnp.zeros((), matrix.dtype)
    return jnp.stack([root.get(cell, zero) for cell in np.ndindex(size, size)]).reshape(size, size)


def _on_cpu(matrix: Array) -> Array:
    # Elimination is no slower than LAPACK, whose threads go on spinning after a call, and whose batched form can
    # deadlock.
    return _eliminate(matrix) if len(matrix) <= PLAIN_ELIMINATION else _by_library(matrix)


def _on_accelerator(matrix: Array) -> Array:
    # Elimination would launch four kernels for each column. Written out, a small factorisation fuses into a few.
    return _written_out(matrix) if len(matrix) <= WRITTEN_OUT_FACTOR else _by_library(matrix)


@jax.custom_jvp
def _compiled(matrix: Array) -> Array:
    return _FACTOR.bind(matrix)


@_compiled.defjvp
def _compiled_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """From R' M R = I: dR = -R T, where T is upper triangular and T + T' = R' dM R."""
    root = _compiled(*primals)
    whitened = matmul(root.T, matmul(*tangents, root))
    return root, -matmul(root, jnp.triu(whitened) - jnp.diag(jnp.diagonal(whitened)) / 2)


def _under_vmap(matrices: tuple[Array], axes: tuple[int]) -> tuple[Array, int]:
    return _FACTOR.bind(jnp.moveaxis(*matrices, *axes, 0)), 0


def _eagerly(matrices: Array) -> Array:
    with jax.disable_jit(False):  # or the primitive would call itself
        return _JITTED(matrices)


def _lowering(factorise: Callable[[Array], Array]) -> Callable[..., Any]:
    lower = mlir.lower_fun(jnp.vectorize(factorise, signature="(p,p)->(p,p)"), multiple_results=False)

    def in_own_precision(context: Any, matrices: Any) -> Any:
        with jax.enable_x64(context.avals_in[0].dtype == np.float64):  # the caller may have left that setting by now
            return lower(context, matrices)

    return in_own_precision


# A primitive traces only the form that the platform takes, where `lax.platform_dependent` would trace them all.
_FACTOR = Primitive("inverse_factor")
_JITTED = jax.jit(_FACTOR.bind)
_FACTOR.def_impl(_eagerly)
_FACTOR.def_abstract_eval(lambda matrices: matrices)
batching.primitive_batchers[_FACTOR] = _under_vmap
mlir.register_lowering(_FACTOR, _lowering(_on_cpu), platform="cpu")
mlir.register_lowering(_FACTOR, _lowering(_on_accelerator))
