"""What a batch keeps of each model."""

from dataclasses import dataclass

import jax
import numpy as np

from glmjax.batch.kernels import Fitted, Inputs
from glmjax.solver.status import Status

Shapes = dict[str, np.ndarray]  # each shape parameter's value for each model


@jax.tree_util.register_dataclass
@dataclass
class Outcome:
    """Arrays with a row for each model. Coefficients are flat."""

    inner: np.ndarray  # the solver's coefficients: finite wherever the model is valid, and at its loss's infimum
    estimates: np.ndarray  # the user's: inf, -inf or NaN for those that have no estimate
    variances: np.ndarray  # unscaled
    status: np.ndarray
    n_iter: np.ndarray
    pearson: np.ndarray
    nobs: np.ndarray
    rank: np.ndarray
    spent: np.ndarray  # residual degrees of freedom that separated rows no longer carry
    blank: np.ndarray  # every row is at a limit, as in an all-zero response, and says nothing of its spread
    mean: np.ndarray  # of T(y)
    checksum: np.ndarray  # of the inputs
    roots: np.ndarray  # objects: the root of the covariance of a model that was fitted alone, and otherwise None
    refusals: np.ndarray  # objects: the error with which a single fit refuses the model, where that is known
    shape: Shapes
    shape_root: np.ndarray | None = None  # as in a single fit's `Estimate`

    @staticmethod
    def of(fitted: Fitted, rank: int, shape: Shapes) -> "Outcome":
        """The kernel's results, taken at their word."""
        count = len(fitted.status)
        return Outcome(
            inner=fitted.inner,
            estimates=fitted.estimates,
            variances=fitted.variances,
            status=fitted.status,
            n_iter=fitted.n_iter,
            pearson=fitted.pearson,
            nobs=fitted.nobs,
            rank=np.full(count, rank),
            spent=np.zeros(count),
            blank=np.zeros(count, bool),
            mean=fitted.mean,
            checksum=fitted.checksum,
            roots=np.empty(count, object),
            refusals=np.empty(count, object),
            shape=shape,
        )

    def at(self, positions: np.ndarray) -> Inputs:
        """The kernel inputs that put these models at their estimates."""
        return {"params": self.inner[positions], "shape": {name: v[positions] for name, v in self.shape.items()}}

    @property
    def valid(self) -> np.ndarray:
        return self.status != Status.INVALID

    @property
    def usable(self) -> np.ndarray:
        """Which models reached their optimum or its limit."""
        return self.status <= Status.BOUNDARY

    @property
    def informative(self) -> np.ndarray:
        """Which models say something about a shape parameter or a dispersion."""
        return self.usable & ~self.blank

    def set_limits(self, positions: np.ndarray | int, limits: np.ndarray) -> None:
        """Replace estimates by the entries of `limits` that are not zero."""
        self.estimates[positions] = np.where(limits.ravel() != 0, limits.ravel(), self.estimates[positions])
