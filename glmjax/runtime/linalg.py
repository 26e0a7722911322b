"""The solver's linear algebra, in NumPy or JAX. In NumPy a matrix may have a third axis of models."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from glmjax.runtime.arrays import Values, choose, diagonal, expand, matmul, namespace, repeat_while
from glmjax.runtime.factorisations import inverse_factor
from glmjax.runtime.sizes import PLAIN_ELIMINATION

_LARGEST_INFLATION = 0.25  # over eps. A pivot at the rounding level of its diagonal entry is noise, whatever its sign
_DAMPING = 1e3  # times eps, relative to the diagonal
_SLIGHT_SHIFT = 1e-4  # relative to the diagonal. One that is less than this, and is not enough, grows fast
_MOST_SHIFT = 1e12


def inverse_root(matrix: Values) -> tuple[Values, Values]:
    """Return the upper triangular R with R R' the inverse of `matrix`, and whether `matrix` is positive definite."""
    root = inverse_factor(matrix)
    pivot_inflation = diagonal(root) ** 2 * diagonal(matrix)
    is_resolved = pivot_inflation < _LARGEST_INFLATION / np.finfo(matrix.dtype).eps
    return root, ((pivot_inflation > 0) & is_resolved).all(0)


def shifted_root(matrix: Values, root: Values, definite: Values) -> tuple[Values, Values]:
    """Unless `matrix` is `definite` and so has this `root`, the `inverse_root` with enough added to its diagonal.

    This is Algorithm 3.3 of Nocedal and Wright (2006). The shift is then doubled, as one that only just suffices leaves
    a direction with hardly any curvature, and so a huge step.
    """
    xp = namespace(matrix)
    sizes = abs(diagonal(matrix))
    sizes = xp.where(sizes > 0, sizes, 1)

    def goes_on(state: tuple) -> Values:
        shift, _, _, is_done = state
        return ~is_done & (shift < _MOST_SHIFT)

    def grow(state: tuple) -> tuple:
        shift, _, had_sufficed, _ = state
        root, suffices = inverse_root(add_diagonal(matrix, shift * sizes))
        growth = choose(suffices, 2, choose(shift < _SLIGHT_SHIFT, 100, 4))
        return (shift * growth).astype(matrix.dtype), root, suffices, suffices & had_sufficed

    first = (xp.asarray(_DAMPING * np.finfo(matrix.dtype).eps, matrix.dtype), root, definite, definite)
    _, root, usable, _ = repeat_while(goes_on, grow, first, like=matrix)
    return root, usable


def inverse_sqrt(values: Values) -> Values:
    return 1 / np.sqrt(values) if namespace(values) is np else lax.rsqrt(values)


def identity_like(matrix: Values) -> Values:
    return expand(namespace(matrix).eye(len(matrix), dtype=matrix.dtype), matrix)


def add_diagonal(matrix: Values, entries: Values) -> Values:
    return matrix + namespace(matrix, entries).where(identity_like(matrix) > 0, entries, 0)


def times(matrix: Values, vector: Values) -> Values:
    """M v. On the host this avoids BLAS, whose threads would go on spinning on the cores that the next pass needs."""
    if namespace(matrix, vector) is np:
        return np.einsum("ij...,j...->i...", matrix, vector)
    return matmul(matrix, vector)


def transposed_times(matrix: Values, vector: Values) -> Values:
    """M' v."""
    if namespace(matrix, vector) is np:
        return np.einsum("ij...,i...->j...", matrix, vector)
    return matmul(vector, matrix)


def inflation(root: Values) -> Values:
    """A cheap stand-in for a matrix's condition number, from its inverse root."""
    return ((root**2).sum(1) / diagonal(root) ** 2).max(0, initial=1)


def solve_definite(matrix: Values, right: Values) -> Values:
    """Solve one positive definite system, for a vector or for several columns. NaN if it is not definite."""
    if namespace(matrix, right) is jnp and len(matrix) > PLAIN_ELIMINATION:
        return jax.scipy.linalg.cho_solve((lax.linalg.cholesky(matrix, symmetrize_input=False), True), right)
    root, _ = inverse_root(matrix)
    return matmul(root, matmul(root.T, right))


def with_damping(gram: Values) -> Values:
    """A Gram matrix made definite, for a start. Collinear columns get one too, as a penalty may tell them apart."""
    lengths = diagonal(gram)
    return add_diagonal(gram, namespace(gram).where(lengths > 0, _DAMPING * np.finfo(gram.dtype).eps * lengths, 1))


def solve_damped(gram: Values, right: Values) -> Values:
    """Solve one set of normal equations for a start."""
    return solve_definite(with_damping(gram), right)
