"""When a sparse design is fitted faster without its Hessian, which is then formed only for standard errors."""

from scipy import sparse

from glmjax.designs.pieces import explicit
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.unfactorised import unrecovered
from glmjax.solver.directions import Newton

MAX_STEPS = 40  # of conjugate gradients here, and then of L-BFGS before Newton takes over
_FEWEST_SLOTS, _FEWEST_COLUMNS = 8, 512  # below either, a Hessian costs only a few passes


def suits(data: Data, settings: Settings) -> bool:
    """Whether the Hessian is dear, and a sample shows the columns to be independent and well conditioned."""
    dear = data.matrix.slots >= _FEWEST_SLOTS and data.matrix.width >= _FEWEST_COLUMNS and data.matrix.in_memory
    plain = settings.method == Newton() and settings.penalty is None and not settings.estimated
    whole = data.t.ndim == 1 and data.free.all() and not data.devices.spans_processes
    if not (dear and plain and whole) or (sample := data.sample()) is None:
        return False
    x = sparse.vstack([explicit(design) for _, design, _ in sample.matrix.pieces()], format="csr")
    squares = sparse.csr_array((x.data**2, x.indices, x.indptr), x.shape).T @ sample.weights
    dependent = unrecovered(lambda v: x.T @ (sample.weights * (x @ v)), squares, 1e-7, MAX_STEPS)
    return dependent is not None and not dependent.any()
