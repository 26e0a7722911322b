"""The figures of a fit that need its training rows."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.basis import choose_basis
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.fitting.descent import NoValidStart
from glmjax.fitting.estimate import estimate
from glmjax.fitting.result import Estimate
from glmjax.inference import prediction, rows, sandwich
from glmjax.inputs.problem import Problem
from glmjax.runtime.precision import on_host
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.directions import Newton, lbfgs
from glmjax.solver.status import Status


class Training:
    """A study with its estimate."""

    def __init__(self, problem: Problem, found: Estimate) -> None:
        # Refits choose their own method, and an optax optimizer is made of closures, which would not pickle.
        self.problem = replace(problem, settings=replace(problem.settings, method=Newton()))
        self.found, self.data, self.likelihood = found, problem.data, found.likelihood
        self._spread: np.ndarray | None = None

    @property
    def index(self) -> pd.Index | None:
        return self.problem.source.index

    @property
    def checked_data(self) -> Data:
        """The data, for work that reads the design. A large design is not copied, so it may have changed."""
        data, found = self.data, self.found
        predictor = data.matrix.times(found.params) + data.offset
        size = data.matrix.by_rows(lambda _, x: abs(x) @ abs(found.params), predictor.shape[1:])
        allowed = 1e4 * np.finfo(self.problem.settings.dtype).eps * (size + abs(data.offset))
        same = abs(predictor - found.predictor) <= allowed
        if found.separation is not None:
            same |= np.isinf(found.predictor) & (
                np.sign(data.matrix.times(found.separation.direction)) == np.sign(found.predictor)
            )
        if not same.all():
            raise ValueError("X was changed after the fit, and this needs it as it was. Fit again, on a copy.")
        return data

    def estimate(self, data: Data, start: np.ndarray | None = None) -> Estimate:
        """Another model for these rows, by maximum likelihood at the same shape."""
        method, steps = (lbfgs(), 2_000) if data.wide else (Newton(), 100)
        settings = replace(self.problem.settings, method=method, penalty=None, estimated=(), progress=False)
        settings = replace(settings, max_iter=max(settings.max_iter, steps))
        return estimate(data, self.likelihood, settings, start)

    def refit(self, data: Data, start: np.ndarray | None = None) -> Estimate | None:
        """As `estimate`, but None if the model has no optimum."""
        try:
            found = self.estimate(data, start)
        except NoValidStart:
            return None
        return None if found.status == Status.MAX_ITER else found

    def deviance(self) -> float:
        return rows.deviance(self.data, self.likelihood, self.found.predictor)

    def log_likelihood(self, deviance: float) -> float:
        return self._log_likelihood(self.found.predictor, deviance)

    def _log_likelihood(self, predictor: np.ndarray, deviance: float) -> float:
        if not self.likelihood.family.has_base_measure:
            return np.nan
        if self.likelihood.family.dispersion and deviance == 0:
            return np.inf
        return rows.log_likelihood(self.data, self.likelihood, predictor, deviance / self.data.nobs)

    @cached_property
    def _null_predictor(self) -> np.ndarray:
        data = self.data
        if not data.intercept:
            return data.offset
        null = self.refit(replace(data, matrix=ArrayMatrix(np.empty((data.matrix.n, 0)), True), free=data.free[:1]))
        return data.offset * np.nan if null is None else null.predictor

    def null_deviance(self) -> float:
        return rows.deviance(self.data, self.likelihood, self._null_predictor)

    def null_log_likelihood(self) -> float:
        return self._log_likelihood(self._null_predictor, self.null_deviance())

    @cached_property
    def means(self) -> np.ndarray:
        return prediction.means(self.likelihood, self.problem.labels, self.found.predictor)

    @cached_property
    def _influence(self) -> rows.Influence:
        return rows.influence(self.likelihood, self.data.t, self.found.predictor)

    @property
    def _sizes(self) -> np.ndarray:
        """The weight of one observation: a row with a frequency stands for that many, each with this residual."""
        return self.data.prior * self.data.trials

    def resid_response(self) -> np.ndarray:
        return self.data.t - rowwise(Likelihood.mean, self.likelihood, self.found.predictor)

    def resid_deviance(self) -> np.ndarray:
        lengths = np.sqrt(self._sizes * rows.deviances(self.likelihood, self.data.t, self.found.predictor))
        return lengths if self.data.t.ndim == 2 else np.sign(self.resid_response()) * lengths

    def resid_pearson(self) -> np.ndarray:
        return (self._influence.pearson.T * np.sqrt(self._sizes)).T

    def pearson(self) -> float:
        return self.data.sum(self.resid_pearson().T ** 2 * self.data.frequency)

    def _hat(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's block of the hat matrix, and the unscaled covariance of its linear predictor."""
        if self._spread is None:
            self._spread = sandwich.predictor_covariance(self.checked_data.matrix, root)
        return sandwich.hat_blocks(self.data, self._spread, self._influence.curvature), self._spread

    def leverage(self, root: np.ndarray) -> np.ndarray:
        return np.trace(self._hat(root)[0], axis1=1, axis2=2)

    def cooks_distance(self, root: np.ndarray, scale: float) -> np.ndarray:
        """The squared one-step change in the coefficients from leaving a row out, per coefficient."""
        hat, spread = self._hat(root)
        moved = sandwich.deflated(self._sizes[:, None] * self._influence.slope.reshape(len(hat), -1), hat, 1)
        with np.errstate(all="ignore"):
            return np.einsum("na,nab,nb->n", moved, spread, moved) / (scale * self.found.estimable.sum())

    def robust_root(self) -> np.ndarray:
        assert self.found.root is not None
        if self.found.mean_on_edge:
            return self.found.root
        groups = self.problem.source.per_row.get("groups")
        if groups is not None and self.data.devices.spans_processes:
            raise ValueError('cov_type="cluster" needs all the rows in one process. Use "HC0" to "HC3".')
        return sandwich.robust_root(self.data, self.found.root, self._influence, self.problem.cov_type, groups)

    def spans(self, target: np.ndarray) -> bool:
        """Whether some coefficients give exactly this linear predictor, without the offset."""
        data, left = self.checked_data, target
        with on_host():
            basis = choose_basis(data.matrix, np.ones(len(target)), data.free, data.devices, np.inf)
        for _ in range(3):  # refinement makes up for the digits that the normal equations lose
            left = left - data.matrix.times(basis.least_squares(data.devices.sum(data.matrix.rmatvec(left))))
        return data.sum(left**2) <= 1e-12 * data.sum(target**2)
