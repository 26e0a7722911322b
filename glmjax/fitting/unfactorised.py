"""What the rows leave undetermined, for a design too wide to factorise.

Conjugate gradients recovers a random vector from its product with the Gram matrix, except for its part in
the null space.
"""

from dataclasses import replace

import numpy as np

from glmjax.fitting.executor import Executor
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import Separation, pushed_to_limit
from glmjax.runtime.arrays import Values
from glmjax.solver.block import Block
from glmjax.solver.status import Status

_MAX_STEPS = 500
_RESIDUAL = 1e-12
_UNRECOVERED = 1e-5  # an error this large, in a vector with entries of about one, lies in the null space


def withhold_undetermined(executor: Executor, fitted: Estimate) -> Estimate:
    """Without a factorisation nothing can be dropped, so withhold every estimate that is not determined."""
    data = executor.data
    if executor.settings.dtype != np.float64:
        executor = Executor(data, executor.basis, replace(executor.settings, dtype=np.float64))
    aliasing = _null_direction(executor, np.ones(data.matrix.n, bool))
    confounded = aliasing != 0
    if confounded.any():
        fitted = replace(fitted, confounded=confounded, aliasing=fitted.aliasing + aliasing)
    at_limit = pushed_to_limit(data, fitted.likelihood, fitted.predictor)
    if not data.devices.any(at_limit):
        return fitted
    diverging = (_null_direction(executor, ~at_limit) != 0) & ~confounded
    if not diverging.any():
        return fitted
    return replace(fitted, status=Status.SEPARATED, separation=Separation.without_direction(diverging, at_limit))


def _gram_times(block: Block, vector: Values) -> Values:
    return block.design.rmatvec(block.weights * block.design.predict(vector))


def _gram_diagonal(block: Block) -> Values:
    return block.design.diagonal(block.weights)


def _null_direction(executor: Executor, rows: np.ndarray) -> np.ndarray:
    """A generic direction that the chosen rows cannot see. Zero if there is none, or the steps do not settle it."""
    from scipy.sparse.linalg import LinearOperator, cg

    free = executor.basis.free
    used = np.asarray(free.reshape(len(free), -1).all(1))
    chosen = executor.with_rows(prior=rows / (executor.data.trials * executor.data.frequency))
    squares = chosen.total(_gram_diagonal)[used]
    scale = np.where(squares > 0, squares, 1) ** -0.5

    def among_all(values: np.ndarray) -> np.ndarray:
        whole = np.zeros(len(used))
        whole[used] = values
        return whole

    def scaled_gram_times(vector: np.ndarray) -> np.ndarray:
        return scale * chosen.total(_gram_times, among_all(scale * vector))[used]

    gram = LinearOperator((len(scale), len(scale)), scaled_gram_times, dtype=float)
    wanted = np.random.default_rng(0).normal(size=len(scale))
    recovered, is_unsettled = cg(gram, gram @ wanted, rtol=_RESIDUAL, maxiter=_MAX_STEPS)
    lost = np.where((abs(recovered - wanted) > _UNRECOVERED) & (not is_unsettled), scale * (wanted - recovered), 0)
    return (free.T * among_all(lost)).T
