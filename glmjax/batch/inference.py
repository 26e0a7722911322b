"""Chooses and runs a batch's inference, on flat coefficients. `Fits` reads the requests and labels the results."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from glmjax.batch import hypothesis_tests, statistics
from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.firth import penalised_limits, penalised_ratio
from glmjax.batch.hypothesis_tests import ScaledFit, Tested
from glmjax.batch.intervals import deviance_limits
from glmjax.batch.outcome import Outcome
from glmjax.batch.quasi import quasi_likelihood
from glmjax.batch.restricted import can_refit, contrast_as_coefficient
from glmjax.batch.robust import robust_fit
from glmjax.exponential.family import Family
from glmjax.exponential.joint import JointLikelihood
from glmjax.inference.requests import check_interval_method, refuse_robust
from glmjax.inference.tails import critical_value, two_sided
from glmjax.penalties import Firth
from glmjax.runtime.progress import progress_bar


class Contrast(NamedTuple):
    """One restriction's left side in each model."""

    estimate: np.ndarray
    se: np.ndarray


class Inference:
    """Standard errors, tests and intervals for every model. What needs a pass over the data waits for its first use.

    Attributes:
        is_quasi: Whether the default is moderated quasi-likelihood inference.
    """

    def __init__(self, executor: BatchExecutor, outcome: Outcome, cov_type: str) -> None:
        self.cov_type = cov_type
        self._is_robust = cov_type != "nonrobust"
        self._executor = executor
        self._outcome = outcome
        self._family = executor.likelihood.family
        estimates_overdispersion = self._family.facts.overdispersion in executor.settings.estimated
        self._has_scale = executor.likelihood.has_scale
        self._estimates_variance = self._has_scale or estimates_overdispersion
        self._is_joint = isinstance(executor.likelihood, JointLikelihood)
        self._is_firth = isinstance(executor.settings.penalty, Firth)
        self._is_shrunk = executor.settings.shrinks
        # Under the canonical link the coefficients change their meaning with the shapes, which cannot then be held.
        self._holds_shapes = outcome.shape_root is None
        self.is_quasi = estimates_overdispersion and self._holds_shapes and not (self._is_shrunk or self._is_robust)
        self._ratio = penalised_ratio if self._is_firth else hypothesis_tests.likelihood_ratio
        # Whether p-values and intervals come from that ratio.
        self._is_profiled = self.is_quasi or (self._is_firth and not self._is_robust)

    @cached_property
    def df_resid(self) -> np.ndarray:
        return self._outcome.df_resid(self._executor.likelihood)

    @property
    def lacks_replicates(self) -> bool:
        return bool(self._outcome.valid.any() and not (self.df_resid > 0).any())

    @cached_property
    def scale(self) -> np.ndarray:
        return self._outcome.dispersion(self._executor.likelihood)

    @cached_property
    def deviance(self) -> np.ndarray:
        if self._is_joint:
            return np.full(len(self.df_resid), np.nan)
        self.check_unchanged()
        return hypothesis_tests.residual_sums(self._executor, self._outcome).deviance

    @cached_property
    def llf(self) -> np.ndarray:
        executor = self._executor
        outcome = self._outcome
        llf = np.full(len(outcome.status), np.nan)
        valid = np.flatnonzero(outcome.valid)
        if len(valid) and self._family.has_base_measure:
            self.check_unchanged()
            dispersion = self._likelihood_dispersion(valid)
            sums = executor.map(statistics.log_likelihood, valid, outcome.at(valid), dispersion)
            llf[valid] = np.where(dispersion == 0, np.inf, sums)
        return llf

    def _likelihood_dispersion(self, models: np.ndarray) -> np.ndarray:
        executor = self._executor
        outcome = take(self._outcome, models)
        return outcome.likelihood_dispersion(
            executor.likelihood,
            outcome.best_dispersion,
            executor.settings.penalty is not None,
            deviance=lambda: self.deviance[models],
            n_rows=lambda: executor.map(statistics.row_count, models, self._outcome.at(models)),
        )

    @property
    def n_parameters(self) -> np.ndarray:
        settings = self._executor.settings
        return self._outcome.n_parameters(self._executor.likelihood, len(settings.estimated), settings.shrinks)

    def check_unchanged(self, models: np.ndarray | None = None) -> None:
        """The inputs are not copied, so their rows are summed again and compared with the fit's sums."""
        valid = np.flatnonzero(self._outcome.valid) if models is None else models
        rtol = np.finfo(self._executor.settings.dtype).eps ** 0.6
        if len(valid):
            sums = self._executor.map(statistics.checksum, valid, self._outcome.at(valid))
            if not np.allclose(sums, self._outcome.checksum[valid], rtol=rtol, atol=0):
                raise ValueError("The inputs were changed after fit_many, and this needs them. Fit again, on copies.")

    @cached_property
    def _quasi_fit(self) -> ScaledFit:
        self.check_unchanged()
        return quasi_likelihood(self._executor, self._outcome)

    def _own_fit(self, finite_df: bool) -> ScaledFit:
        return ScaledFit(self._outcome, self.scale, self.df_resid if finite_df else np.full(len(self.scale), np.inf))

    @cached_property
    def _robust_fit(self) -> ScaledFit:
        self.check_unchanged()
        return robust_fit(self._executor, self._outcome, self.cov_type)

    @property
    def default_fit(self) -> ScaledFit:
        """What standard errors, p-values and intervals rest on."""
        if self._is_robust:
            return self._robust_fit
        return self._quasi_fit if self.is_quasi else self._own_fit(self._estimates_variance)

    def standard_errors(self, fit: ScaledFit | None = None) -> np.ndarray:
        own = self._outcome
        fit = fit or self.default_fit
        errors = hypothesis_tests.standard_errors(self._executor, fit)
        if fit.outcome is not own:
            errors[~np.isfinite(own.estimates) | np.isnan(own.variances)] = np.nan
        return errors

    @cached_property
    def _ratio_statistics(self) -> np.ndarray:
        self.check_unchanged()
        return self.ratio_statistics(self.default_fit)

    def ratio_statistics(self, fit: ScaledFit) -> np.ndarray:
        """The statistic of the default test of each coefficient."""
        executor = self._executor
        ratios = np.full(fit.outcome.estimates.shape, np.nan)
        cells = np.flatnonzero(executor.basis.estimable)
        with progress_bar(executor.settings.progress, len(cells) * int(fit.outcome.usable.sum()), "fits") as tick:
            for cell in cells.tolist():
                result = self._ratio(executor, fit, np.eye(1, executor.free.size, cell), np.zeros(1), tick)
                ratios[:, cell] = np.where(result.tested > 0, result.chi_square, np.nan)
        return ratios

    def t_values(self) -> np.ndarray:
        if self.is_quasi:
            return np.sign(self._outcome.estimates) * np.sqrt(self._ratio_statistics)
        with np.errstate(all="ignore"):
            return self._outcome.estimates / self.standard_errors()

    def p_values(self) -> np.ndarray:
        # A coefficient that separation leaves undetermined has no sign, but it has a test.
        sizes = np.sqrt(self._ratio_statistics) if self._is_profiled else self.t_values()
        return two_sided(sizes, self.default_fit.df[:, None])

    def limits(self, alpha: float, method: str | None, cells: np.ndarray) -> np.ndarray:
        """The (m, cells, 2) confidence limits of some coefficients."""
        if method is None:
            method = "profile" if self._is_profiled else "wald"
        check_interval_method(method)
        if self._is_shrunk:
            raise ValueError("These fits have no intervals: their estimates are shrunk. Refit without the penalty.")
        if method == "wald":
            half_width = critical_value(alpha, self.default_fit.df)[..., None] * self.standard_errors()[:, cells]
            return self._outcome.estimates[:, cells, None] + half_width[..., None] * [-1, 1]
        refuse_robust("A profile interval", self.cov_type)
        if not self._holds_shapes:
            raise ValueError('A shape estimated under the canonical link needs method="wald".')
        self.check_unchanged()
        # As in a single fit, a plain profile takes Pearson's dispersion as known.
        fit = self.default_fit if self._is_profiled else self._own_fit(finite_df=False)
        critical = np.broadcast_to(critical_value(alpha, fit.df), fit.df.shape)
        with progress_bar(self._executor.settings.progress, None, "fits") as tick:
            if self._is_firth:
                return penalised_limits(self._executor, fit, critical, tick)[:, cells]
            return np.stack([deviance_limits(self._executor, fit, critical, cell, tick) for cell in cells], axis=1)

    def choose_method(self, method: str | None, matrix: np.ndarray, is_plain: bool) -> str:
        """The test asked for, or the default. A plain hypothesis is that some named columns are zero."""
        family = self._family
        if self._is_shrunk:
            raise ValueError("These fits have no tests: their estimates are shrunk. Refit without the penalty.")
        needs_wald = not (self._holds_shapes and can_refit(self._executor, matrix))
        if method is None and (needs_wald or self._is_robust or not (is_plain or self.is_quasi)):
            method = "wald"
        elif method is None:
            method = "ql" if self.is_quasi else "F" if self._has_scale else "lrt"
        if method not in ("lrt", "F", "ql", "wald"):
            raise ValueError(f'method must be "lrt", "F", "ql" or "wald", not {method!r}.')
        if method != "wald":
            refuse_robust(f"The test {method!r}", self.cov_type)
        if needs_wald and method != "wald":
            raise ValueError(
                'A shape estimated under the canonical link, and a vector family\'s contrast, need method="wald".'
            )
        if method == "ql" and self._is_firth:
            raise ValueError('The quasi-likelihood test is for unpenalised fits. With Firth\'s penalty, use "lrt".')
        if method == "F" and not self._has_scale:
            raise ValueError(f'An F test needs a dispersion of Pearson\'s, which {family.name} lacks here. Use "lrt".')
        if method == "ql" and self._is_joint:
            raise ValueError('The quasi-likelihood test needs a deviance, which a joint model lacks. Use "lrt".')
        if (method == "ql" or self._estimates_variance or self._is_robust) and self.lacks_replicates:
            raise ValueError(no_replicates(family))
        return method

    def test(self, matrix: np.ndarray, values: np.ndarray, method: str) -> tuple[Tested, Contrast | None]:
        """Test that `matrix` @ coefficients is `values`. A single restriction also has its estimate."""
        executor = self._executor
        self.check_unchanged()
        fit = self._quasi_fit if method == "ql" else self.default_fit
        if method == "wald":
            wald = hypothesis_tests.wald(executor, fit, self._outcome.estimates, matrix, values)
            result = Tested(wald.chi_square, np.full(len(fit.df), len(matrix)), fit.df)
            return result, Contrast(wald.estimates[:, 0], wald.errors[:, 0]) if len(matrix) == 1 else None
        tested_fit = fit if method == "ql" else self._own_fit(finite_df=method == "F")
        with progress_bar(executor.settings.progress, int(tested_fit.outcome.usable.sum()), "models") as tick:
            result = self._ratio(executor, tested_fit, matrix, values, tick)
        return result, self._contrast(fit, matrix, result) if len(matrix) == 1 else None

    def _contrast(self, fit: ScaledFit, matrix: np.ndarray, result: Tested) -> Contrast:
        estimates = self._outcome.estimates
        if len(cells := np.flatnonzero(matrix)) == 1:  # its variance is known without a pass over the data
            weight = matrix[0, cells[0]]
            errors = self.standard_errors(fit)[:, cells[0]]
            return Contrast(weight * estimates[:, cells[0]], abs(weight) * errors)
        wald = hypothesis_tests.wald(self._executor, fit, estimates, matrix, np.zeros(1))
        estimate = wald.estimates[:, 0]
        error = wald.errors[:, 0]
        # If the baseline group is all zeros, the other groups' coefficients are infinite, but not their differences.
        if len(models := np.flatnonzero(np.isnan(estimate) & ~np.isnan(result.p_values))):
            estimate[models], variances = contrast_as_coefficient(self._executor, self._outcome, models, matrix)
            if fit.outcome is not self._outcome:
                variances = contrast_as_coefficient(self._executor, fit.outcome, models, matrix)[1]
            error[models] = np.sqrt(variances * fit.dispersion[models])
        return Contrast(estimate, error)


def no_replicates(family: Family) -> str:
    """Why a saturated design has no tests, and what to do."""
    name = family.facts.overdispersion
    remedy = "" if name is None else f", or bind {name} to a value from similar data, as in {family.name}({name}=0.1)"
    return (
        "The design has no replicates: it has as many coefficients as rows, so no degrees of freedom are left to "
        f"estimate the variance, and there are no standard errors or tests. Drop a term{remedy}."
    )
