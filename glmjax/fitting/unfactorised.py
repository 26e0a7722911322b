"""What the rows leave undetermined, for a design whose Gram matrix is too dear to factorise.

Conjugate gradients recovers a random vector from its product with the Gram matrix, except for its part in
the null space. How fast it does so also shows how well conditioned the columns are.
"""

from collections.abc import Callable

import jax
import numpy as np

from glmjax.fitting.executor import Executor
from glmjax.solver.objective import Block

_WIDE_STEPS = 500


def unrecovered(
    gram_times: Callable[[np.ndarray], np.ndarray], squares: np.ndarray, rtol: float, steps: int
) -> np.ndarray | None:
    """A generic direction in the null space, or None if `steps` do not settle it. `squares` is the diagonal."""
    from scipy.sparse.linalg import LinearOperator, cg

    scale = np.where(squares > 0, squares, 1) ** -0.5
    gram = LinearOperator((len(scale),) * 2, lambda v: scale * gram_times(scale * v), dtype=float)
    wanted = np.random.default_rng(0).normal(size=len(scale))
    found, unfinished = cg(gram, gram @ wanted, rtol=rtol, maxiter=steps)
    return None if unfinished else np.where(abs(found - wanted) > 1e-5, scale * (wanted - found), 0)


def _gram_times(block: Block, vector: jax.Array) -> jax.Array:
    return block.design.rmatvec(block.weights * block.design.predict(vector))


def _squares(block: Block) -> jax.Array:
    return block.design.diagonal(block.weights)


def undetermined(executor: Executor, rows: np.ndarray) -> np.ndarray:
    """A generic direction that the chosen rows of a wide problem cannot see; zero if none is found."""
    free = executor.basis.free
    used = np.asarray(free.reshape(len(free), -1).all(1))
    chosen = executor.with_rows(prior=rows / (executor.data.trials * executor.data.frequency))

    def total(kernel: Callable[..., jax.Array], *vectors: np.ndarray) -> np.ndarray:
        padded = np.zeros((len(vectors), executor.width))
        padded[:, np.flatnonzero(used)] = np.reshape(vectors, (len(vectors), used.sum()))
        return np.asarray(chosen.total(kernel, *padded))[: len(used)][used]

    found = unrecovered(lambda vector: total(_gram_times, vector), total(_squares), 1e-12, _WIDE_STEPS)
    columns = np.zeros(len(used))
    columns[used] = 0 if found is None else found
    return (free.T * columns).T
