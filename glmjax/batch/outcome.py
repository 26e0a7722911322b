"""What a batch keeps of each model."""

from dataclasses import dataclass, fields

import jax
import numpy as np

from glmjax.batch.executor import BatchExecutor, ModelValues
from glmjax.batch.loops import Fitted
from glmjax.fitting.figures import Figures, count_estimated
from glmjax.fitting.separation import Separation
from glmjax.fitting.shape_search import Shapes
from glmjax.solver.status import Status


@jax.tree_util.register_dataclass
@dataclass
class Outcome(Figures):
    """The `Figures` of a batch's models, with what its tests and refits need besides."""

    inner: np.ndarray  # the solver's coefficients: finite wherever the model is valid, and at its loss's infimum
    separated_df: np.ndarray  # residual degrees of freedom that separated rows no longer carry
    all_separated: np.ndarray  # every row is at a limit, as in an all-zero response, and says nothing of its spread
    mean: np.ndarray  # of T(y)
    checksum: np.ndarray  # of the inputs
    roots: np.ndarray  # objects: the root of a model's covariance; None where its information gives that
    separations: np.ndarray  # objects: one that was decided within the batch, and is shared by models with its pattern
    refusals: np.ndarray  # objects: the error with which a single fit refuses the model, where that is known
    shapes: Shapes
    shape_root: np.ndarray | None = None  # as in a single fit's `Estimate`
    best_dispersion: np.ndarray | None = None  # likewise

    @staticmethod
    def of(fitted: Fitted, executor: BatchExecutor, shapes: Shapes) -> "Outcome":
        """The loop's results, taken at their word."""
        run = fitted.run
        count = len(run.status)
        estimable = fitted.estimable(executor.basis.estimable.ravel())
        if (is_withheld := executor.free.ravel() & ~estimable).any():
            np.copyto(fitted.estimates, np.nan, where=is_withheld)
        return Outcome(
            inner=run.params,
            estimates=fitted.estimates,
            variances=fitted.variances,
            status=run.status,
            n_iter=run.n_iter,
            pearson=run.pearson,
            nobs=fitted.nobs,
            rank=np.full(count, count_estimated(estimable, fitted.estimates, executor.settings.shrinks)),
            separated_df=np.zeros(count),
            all_separated=np.zeros(count, bool),
            mean=fitted.mean,
            checksum=fitted.checksum,
            roots=np.empty(count, object),
            separations=np.empty(count, object),
            refusals=np.empty(count, object),
            shapes=shapes,
        )

    def at(self, positions: np.ndarray) -> ModelValues:
        """These models at their estimates."""
        return ModelValues(self.inner[positions], {name: values[positions] for name, values in self.shapes.items()})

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
        return self.usable & ~self.all_separated

    def separate(self, positions: np.ndarray | int, separation: Separation, lost: np.ndarray | float) -> None:
        """Record a separation that takes `lost` observations to their limits."""
        limits = separation.limits.ravel()
        self.estimates[positions] = np.where(limits != 0, limits, self.estimates[positions])
        self.separated_df[positions] = lost - separation.pivots.sum()
        self.all_separated[positions] = separation.separated_rows.all()
        self.status[positions] = Status.SEPARATED

    def withhold_variances(self, positions: np.ndarray) -> None:
        """For models with a mean on its edge: see `Estimate.root`."""
        self.variances[positions] = np.nan
        for position in positions:
            self.roots[position] = np.full((self.variances.shape[1], 1), np.nan)

    def set_figures(self, position: int, figures: Figures) -> None:
        for field in fields(Figures):
            getattr(self, field.name)[position] = getattr(figures, field.name)

    def refuse(self, position: int, error: Exception) -> None:
        self.status[position] = Status.INVALID
        self.refusals[position] = str(error)
