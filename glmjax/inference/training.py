"""The figures of a fit that need its training rows."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.basis import Basis, choose_basis
from glmjax.designs.matrix import Matrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.absorbed.basis import AbsorbedBasis
from glmjax.fitting.absorbed.split import Split
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.errors import NoValidStart
from glmjax.fitting.estimate import errors_of_shapes, fit_unshrunk
from glmjax.fitting.executor import Executor
from glmjax.fitting.result import Estimate
from glmjax.fitting.unfactorised import gram_of
from glmjax.inference import prediction, rows, sandwich
from glmjax.inference.effect_variances import EffectVariances
from glmjax.inputs.problem import Problem
from glmjax.runtime.precision import on_host
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.status import Status

_PREDICTOR_ULPS = 1e4  # by which a linear predictor that is computed again may differ
_SPANNED = 1e-12  # the share of a target's sum of squares that may be left
_REFINEMENTS = 3


class Refitter:
    """Rows with their estimate, from which other models of the same rows can be fitted."""

    def __init__(self, data: Data, settings: Settings, estimate: Estimate) -> None:
        self.data = data
        # Refits choose their own method, and an optax optimizer is made of closures, which would not pickle.
        self.settings = settings.for_refit(0)
        self.estimate = estimate
        self.likelihood = estimate.likelihood

    @property
    def checked_data(self) -> Data:
        """The data, for work that reads the design. A large design is not copied, so it may have changed."""
        data = self.data
        estimate = self.estimate
        predictor = data.matrix.times(estimate.params) + data.offset
        size = data.matrix.absolute_times(estimate.params)
        # Centred columns give every row the rounding error of the average one.
        allowed = _PREDICTOR_ULPS * np.finfo(self.settings.dtype).eps * (size + size.mean() + abs(data.offset))
        same = abs(predictor - estimate.predictor) <= allowed
        if estimate.separation is not None:
            same |= np.isinf(estimate.predictor) & (
                np.sign(data.matrix.times(estimate.separation.direction)) == np.sign(estimate.predictor)
            )
        if not same.all():
            raise ValueError("X was changed after the fit, and this needs it as it was. Fit again, on a copy.")
        return data

    def fit(self, data: Data, start: np.ndarray | None = None) -> Estimate:
        """Another model for these rows, by maximum likelihood at the same shape."""
        return fit_unshrunk(data, self.likelihood, self.settings.for_refit(data.size), start)

    def refit(self, data: Data, start: np.ndarray | None = None) -> Estimate | None:
        """As `fit`, but None if the model has no optimum."""
        try:
            estimate = self.fit(data, start)
        except NoValidStart:
            return None
        return None if estimate.status == Status.MAX_ITER else estimate


class Training(Refitter):
    """A problem with its estimate."""

    def __init__(self, problem: Problem, estimate: Estimate) -> None:
        super().__init__(problem.data, problem.settings, estimate)
        self.problem = replace(problem, settings=replace(problem.settings, method=self.settings.method))
        self._predictor_covariance: np.ndarray | None = None

    @property
    def index(self) -> pd.Index | None:
        return self.problem.source.index

    def deviance(self) -> float:
        return rows.deviance(self.data, self.likelihood, self.estimate.predictor)

    def log_likelihood(self, dispersion: float) -> float:
        return self._log_likelihood(self.estimate.predictor, dispersion)

    def _log_likelihood(self, predictor: np.ndarray, dispersion: float) -> float:
        if not self.likelihood.family.has_base_measure:
            return np.nan
        if self.likelihood.has_scale and dispersion == 0:
            return np.inf
        return rows.log_likelihood(self.data, self.likelihood, predictor, dispersion)

    def shape_errors(self, names: tuple[str, ...]) -> dict[str, float]:
        data = self.checked_data
        return errors_of_shapes(data, self.settings.for_refit(data.size), self.estimate, names)

    @cached_property
    def _null_predictor(self) -> np.ndarray:
        data = self.data
        if not data.intercept:
            return data.offset
        ones = ArrayMatrix(np.empty((data.matrix.n, 0)), True)
        null = self.refit(replace(data, matrix=ones, free=data.free[:1], absorbed=()))
        return data.offset * np.nan if null is None else null.predictor

    def null_deviance(self) -> float:
        return rows.deviance(self.data, self.likelihood, self._null_predictor)

    def null_log_likelihood(self) -> float:
        return self._log_likelihood(self._null_predictor, self.null_deviance() / self.data.nobs)

    @property
    def predictor(self) -> np.ndarray:
        """The linear predictors from which the rows' means and distributions follow."""
        return self.estimate.predictor

    @cached_property
    def means(self) -> np.ndarray:
        return prediction.means(self.likelihood, self.problem.labels.classes, self.predictor)

    @cached_property
    def _influence(self) -> rows.Influence:
        return rows.influence(self.likelihood, self.data.t, self.estimate.predictor)

    @property
    def _sizes(self) -> np.ndarray:
        """The weight of one observation: a row with a frequency stands for that many, each with this residual."""
        return self.data.prior * self.data.trials

    @property
    def observed(self) -> np.ndarray:
        """What the fitted means are the means of."""
        return self.data.t

    def resid_response(self) -> np.ndarray:
        return self.data.t - rowwise(Likelihood.mean, self.likelihood, self.estimate.predictor)

    def resid_deviance(self) -> np.ndarray:
        lengths = np.sqrt(self._sizes * rows.deviances(self.likelihood, self.data.t, self.estimate.predictor))
        return lengths if self.data.t.ndim == 2 else np.sign(self.resid_response()) * lengths

    def resid_pearson(self) -> np.ndarray:
        return (self._influence.pearson.T * np.sqrt(self._sizes)).T

    def pearson(self) -> float:
        return self.data.sum(self.resid_pearson().T ** 2 * self.data.frequency)

    @cached_property
    def _effect_variances(self) -> EffectVariances:
        return EffectVariances(self.checked_data, self.data.weights * self._influence.curvature)

    def effect_variances(self, matrix: Matrix | None = None) -> np.ndarray | None:
        """What any absorbed effects add to the unscaled variances of some rows' predictors, by default its own."""
        return self._effect_variances.of(matrix or self.data.matrix) if self.data.effects else None

    def _hat(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's block of the hat matrix, and the unscaled covariance of its linear predictor."""
        if self._predictor_covariance is None:
            matrix = self.checked_data.matrix
            self._predictor_covariance = sandwich.predictor_covariance(matrix, root, self.effect_variances())
        covariance = self._predictor_covariance
        return sandwich.hat_blocks(self.data, covariance, self._influence.curvature), covariance

    def leverage(self, root: np.ndarray) -> np.ndarray:
        return np.trace(self._hat(root)[0], axis1=1, axis2=2)

    def cooks_distance(self, root: np.ndarray, scale: float) -> np.ndarray:
        """The squared one-step change in the coefficients from leaving a row out, per coefficient."""
        hat, covariance = self._hat(root)
        moved = sandwich.deflated(self._sizes[:, None] * self._influence.slope.reshape(len(hat), -1), hat, 1)
        with np.errstate(all="ignore"):
            return np.einsum("na,nab,nb->n", moved, covariance, moved) / (scale * self.estimate.estimable.sum())

    def robust_root(self) -> np.ndarray:
        assert self.estimate.root is not None
        if self.estimate.mean_on_edge:
            return self.estimate.root
        groups = self.problem.source.groups
        cov_type = self.problem.cov_type
        of_effects = self.effect_variances() if cov_type in sandwich.DEFLATION else None
        return sandwich.robust_root(self.data, self.estimate, self._influence, cov_type, groups, of_effects)

    def spans(self, targets: Iterable[np.ndarray], free: np.ndarray) -> bool:
        """Whether the coefficients `free` can give exactly each of these linear predictors, without the offset."""
        data = self.checked_data
        nonzero = [target for target in targets if data.devices.any(target)]
        if not nonzero:
            return True

        def is_spanned(target: np.ndarray) -> bool:
            left = target
            for _ in range(_REFINEMENTS):  # refinement makes up for the digits that the normal equations lose
                left = left - project(left)
            return data.sum(left**2) <= _SPANNED * data.sum(target**2)

        with on_host():
            project = _projection(replace(data, free=free), self.settings)
            return all(map(is_spanned, nonzero))


def _projection(data: Data, settings: Settings) -> Callable[[np.ndarray], np.ndarray]:
    """The map from a target to the nearest linear predictor of the model, without its offset."""
    ones = np.ones(data.matrix.n)
    if data.effects:
        design = AbsorbedBasis.of(Split.of(data), ones, data.intercept).design
        return lambda target: design.predict(design.project(target))
    if data.wide:
        gram = gram_of(Executor(data, Basis.plain(data.free), settings.for_refit(data.size)), ones)
        return lambda target: gram.predict(gram.solve(gram.rmatvec(target)).values)
    basis = choose_basis(data.matrix, ones, data.free, data.devices, np.inf)
    return lambda target: data.matrix.times(basis.least_squares(data.devices.sum(data.matrix.rmatvec(target))))
