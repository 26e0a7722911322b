"""What a fit finds, in the user's coordinates and without labels."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.executor import Executor, Solution
from glmjax.fitting.separation import Separation
from glmjax.solver.status import Status


@dataclass(frozen=True)
class Estimate:
    """A fitted model, without labels. Coefficient arrays are (p,) or (p, k), in the user's coordinates."""

    likelihood: Likelihood
    params: np.ndarray  # always finite: zero where aliased, and one solution among many where separated
    known_root: np.ndarray | Callable[[], np.ndarray] | None  # see `root`; a function forms it on first use
    estimable: np.ndarray
    aliasing: np.ndarray
    predictor: np.ndarray  # infinite in separated rows of a scalar family
    status: Status
    n_iter: int
    pearson: float
    separation: Separation | None = None
    shape_at_bound: bool = False
    confounded: np.ndarray | None = None  # in a wide fit, every coefficient that takes part in an aliasing
    shape_root: np.ndarray | None = None  # further columns of the covariance's root, from estimated shapes
    mean_on_edge: bool = False  # whether some fitted mean is on the edge of its range, at a finite linear predictor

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
        root = self.known_root() if callable(self.known_root) else self.known_root
        return np.full_like(root, np.nan) if root is not None and self.mean_on_edge else root


def collect(executor: Executor, likelihood: Likelihood, solution: Solution, predictor: np.ndarray) -> Estimate:
    basis, root = executor.basis, None
    if solution.metric.ndim == 2:
        inner = solution.metric[:, basis.free.ravel()]
        root = basis.outer(inner.reshape(*basis.free.shape, inner.shape[1])).reshape(basis.estimable.size, -1)
    ending = solution.status, solution.n_iter, solution.pearson
    return Estimate(likelihood, basis.outer(solution.params), root, basis.estimable, basis.aliasing, predictor, *ending)
