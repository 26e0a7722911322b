"""A penalty that is multiplied by the dispersion, such as Firth's, is iterated to Pearson's estimate at its optimum."""

from collections.abc import Callable

import numpy as np

from glmjax.solver.state import Run
from glmjax.solver.status import Status


def match_dispersions(
    refit: Callable[[np.ndarray, np.ndarray], Run], pearson: np.ndarray, df_resid: np.ndarray, max_iter: int
) -> np.ndarray:
    """Refit models until their estimates no longer move. Returns the positions of those that still do.

    Args:
        refit: Fits the models at some positions, from where they are, with a dispersion for each.
        pearson: Each model's statistic to begin with.
    """
    moving = np.arange(len(pearson))
    for _ in range(max_iter):
        if not len(moving):
            break
        run = refit(moving, pearson / np.maximum(df_resid[moving], 1))
        has_moved = np.atleast_1d((run.status == Status.CONVERGED) & (run.n_iter > 0))
        moving = moving[has_moved]
        pearson = np.atleast_1d(run.pearson)[has_moved]
    return moving
