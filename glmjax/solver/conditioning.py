"""Orthogonal columns in compiled code, for a design whose Gram matrix has too few digits, as with raw years."""

import jax.numpy as jnp
from jax import Array, lax

from glmjax.designs.kernels import Dense
from glmjax.runtime.arrays import matmul
from glmjax.runtime.linalg import inverse_root

_SWEEPS = 2  # the second removes what the first one's rounding left
_ALIASED = 2  # what is left of an aliased column is under this many times eps times the terms that cancelled


def orthogonalise(X: Array) -> tuple[Array, Array]:
    """Return Q and T with X T = Q. A well-conditioned X is left as it is, and an aliased column of Q is zero.

    This is modified Gram-Schmidt without normalising. Subtracting a multiple of an intercept is then exact, whereas
    a QR factorisation or the product X T would leave errors of the size of the uncentred columns' rounding.
    """
    width = X.shape[1]
    eps = jnp.finfo(X.dtype).eps
    gram = Dense(X).gram(jnp.ones(len(X), X.dtype))
    root, definite = inverse_root((gram + gram.T) / 2)
    variance_inflation = ((root**2).sum(1) * jnp.diagonal(gram)).max()
    needed = ~(definite & (variance_inflation < eps**-0.5)) & jnp.isfinite(gram).all()
    lengths = jnp.sqrt(jnp.diagonal(gram))

    def project_out(count: Array, factors: tuple[Array, Array]) -> tuple[Array, Array]:
        Q, T = factors
        j = count % width
        products = matmul(Q[:, j], Q)
        aliased = jnp.sqrt(products[j]) <= _ALIASED * eps * matmul(lengths, abs(T[:, j]))
        shares = jnp.where((jnp.arange(width) > j) & ~aliased, products / products[j], 0)
        shares = jnp.where((jnp.arange(width) == j) & aliased, 1, shares)
        return Q - jnp.outer(Q[:, j], shares), T - jnp.outer(T[:, j], shares)

    return lax.fori_loop(0, jnp.where(needed, _SWEEPS * width, 0), project_out, (X, jnp.eye(width, dtype=X.dtype)))
