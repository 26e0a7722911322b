"""When a sparse design is fitted faster without its Hessian, which is then formed only for standard errors."""

import numpy as np
from scipy import sparse

from glmjax.core.solver.directions import Newton
from glmjax.fitting.data import Data, Settings
from glmjax.matrices.pieces import explicit

MAX_STEPS = 40  # of conjugate gradients here, and then of L-BFGS before Newton takes over
_FEWEST_SLOTS, _FEWEST_COLUMNS = 8, 512  # below either, a Hessian costs only a few passes


def suits(data: Data, settings: Settings) -> bool:
    """Whether the Hessian is dear, and the columns are independent and well conditioned.

    Conjugate gradients recovers a random vector from its product with the Gram matrix only if no column is
    aliased, and does so quickly only if a first-order method will be quick too. A sample of rows shows both.
    """
    dear = data.matrix.slots >= _FEWEST_SLOTS and data.matrix.width >= _FEWEST_COLUMNS and data.matrix.in_memory
    plain = settings.method == Newton() and settings.penalty is None and not settings.estimated
    whole = data.t.ndim == 1 and data.free.all() and not data.devices.spans_processes
    if not (dear and plain and whole) or (sample := data.sample()) is None:
        return False
    from scipy.sparse.linalg import LinearOperator, cg

    x = sparse.vstack([explicit(design) for _, design, _ in sample.matrix.pieces()], format="csr")
    squares = sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape).T @ sample.weights
    if not squares.all():
        return False
    scale = squares**-0.5
    gram = LinearOperator(
        (len(scale),) * 2, lambda v: scale * (x.T @ (sample.weights * (x @ (scale * v)))), dtype=float
    )
    wanted = np.random.default_rng(0).normal(size=len(scale))
    found, _ = cg(gram, gram @ wanted, rtol=1e-7, maxiter=MAX_STEPS)
    return bool(np.linalg.norm(found - wanted) < 1e-4)
