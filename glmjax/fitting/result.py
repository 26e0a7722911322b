"""What a fit finds, in the user's coordinates and without labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.executor import Executor
from glmjax.fitting.figures import Figures, count_estimated
from glmjax.fitting.plan import Route
from glmjax.fitting.separation import Separation
from glmjax.solver.state import Run
from glmjax.solver.status import Status


class EffectCounts(NamedTuple):
    """How much the rows say of absorbed effects."""

    singletons: int  # observations that are alone in one of their levels
    separated: int  # rows that are at a limit
    per_effect: float  # observations in the other rows, for each effect that they determine


@dataclass(frozen=True)
class Estimate:
    """A fitted model, without labels. Coefficient arrays are (p,) or (p, k), in the user's coordinates."""

    likelihood: Likelihood
    params: np.ndarray  # always finite: zero where aliased, and one solution among many where separated
    stored_root: np.ndarray | None  # see `root`
    estimable: np.ndarray
    aliasing: np.ndarray
    predictor: np.ndarray  # infinite in separated rows of a scalar family
    status: Status
    n_iter: int
    pearson: float
    separation: Separation | None = None
    shape_at_bound: bool = False
    confounded: np.ndarray | None = None  # coefficients in an aliasing that was not counted, so the rank is a bound
    absorbed: np.ndarray | None = None  # effects and their intercept, whose rows of `root` lack their own variance
    effect_counts: EffectCounts | None = None
    shape_root: np.ndarray | None = None  # further columns of the covariance's root, from estimated shapes
    best_dispersion: float | None = None  # by maximum likelihood, if it was estimated along with the shapes
    mean_on_edge: bool = False  # whether some fitted mean is on the edge of its range, at a finite linear predictor
    route: Route | None = None  # None for a loaded model
    solver: str | None = None  # the name of the method that ran

    def __post_init__(self) -> None:
        # It is a field so that it outlasts `replace`, when separation or a shape parameter changes the status.
        if self.status == Status.BOUNDARY and not self.shape_at_bound:
            object.__setattr__(self, "mean_on_edge", True)

    @property
    def root(self) -> np.ndarray | None:
        """A (coefficients, rank) matrix R with R R' the unscaled covariance, if there is one.

        Every Wald figure comes from it, so it is NaN with a mean on its edge. The estimates are not normal there,
        and a row without variance makes the information claim that its linear predictor is known exactly.
        """
        root = self.stored_root
        return np.full_like(root, np.nan) if root is not None and self.mean_on_edge else root

    @property
    def limits(self) -> np.ndarray:
        """inf, -inf or NaN for the coefficients that separation makes diverge, and zero for the others."""
        return np.zeros(self.params.shape) if self.separation is None else self.separation.limits

    def withheld(self, free: np.ndarray) -> np.ndarray:
        """Which of the `free` coefficients aliasing leaves without an estimate."""
        return free & (~self.estimable if self.confounded is None else ~self.estimable | self.confounded)

    def reported(self, free: np.ndarray) -> np.ndarray:
        """The coefficients that a user sees: NaN where aliased, and at their limit where separated."""
        return np.where(self.withheld(free), np.nan, np.where(self.limits != 0, self.limits, self.params))

    def figures(self, free: np.ndarray, nobs: float, is_shrunk: bool) -> Figures:
        """What this model has in common with a member of a batch."""
        root = self.root
        return Figures(
            estimates=self.reported(free).ravel(),
            variances=np.full(free.size, np.nan) if root is None else np.einsum("ij,ij->i", root, root),
            status=self.status,
            n_iter=self.n_iter,
            pearson=self.pearson,
            nobs=nobs,
            rank=count_estimated(self.estimable.ravel(), self.params.ravel(), is_shrunk),
        )


def collect(executor: Executor, likelihood: Likelihood, run: Run, predictor: np.ndarray) -> Estimate:
    """A run of the solver, in the user's coordinates."""
    basis = executor.basis
    root = None
    if executor.form.is_factorised:
        inner = run.metric[:, basis.free.ravel()]
        root = basis.outer(inner.reshape(*basis.free.shape, inner.shape[1])).reshape(basis.estimable.size, -1)
    return Estimate(
        likelihood=likelihood,
        params=basis.outer(run.params),
        stored_root=root,
        estimable=basis.estimable,
        aliasing=basis.aliasing,
        predictor=predictor,
        status=run.status,
        n_iter=run.n_iter,
        pearson=run.pearson,
        route=executor.plan.route,
        solver=executor.settings.method.name,
    )
