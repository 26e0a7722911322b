"""`Fit`: one fitted model, with statsmodels' names and R's conventions."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmjax.fitting.result import Estimate
from glmjax.inference import firth, prediction, profile, simulation
from glmjax.inference.tails import critical_value, upper_tail
from glmjax.inference.training import Training
from glmjax.inputs.options import solver_name
from glmjax.inputs.problem import Problem
from glmjax.results import hypotheses, margins, wald
from glmjax.results.coefficients import Coefficients, Record
from glmjax.results.messages import warn_of_wald_default
from glmjax.results.summary import Summary, summarise

_USUAL_ALPHA = 0.05  # a Firth fit keeps its profile intervals at this level, and saves them


class Fit(Coefficients):
    """A fitted model, as returned by `glm`, `fit` and `load`. Costly figures are computed on first use.

    Coefficients come as a Series, or for a vector family as a DataFrame of design columns by components.
    Figures for each row are labelled if the input was, and leave out the rows that were dropped.
    """

    @classmethod
    def of(cls, problem: Problem, found: Estimate) -> "Fit":
        """Label an estimate with the study that it came from."""
        settings, data, training = problem.settings, problem.data, Training(problem, found)
        groups = problem.source.per_row.get("groups")
        record = Record(
            family=found.likelihood.family.name,
            link=found.likelihood.link_name,
            solver=solver_name(settings.method),
            cov_type=problem.cov_type,
            penalty=settings.penalty,
            estimated=settings.estimated,
            nobs=data.nobs,
            n_missing=int(data.devices.sum(problem.source.n_missing)),
            n_clusters=None if groups is None else len(pd.unique(groups)),
        )
        # A robust covariance reads the rows and can be refused, so it does not wait for its first use.
        robust_root = None if problem.cov_type == "nonrobust" else training.robust_root()
        fit = cls(problem.labels, record, found, training, robust_root)
        if data.devices.spans_processes:
            fit.summary()  # every process takes part in each sum, and later only one of them may ask
        return fit

    def __repr__(self) -> str:
        return f"<Fit of {self._labels.response_name!r}: {self._record.family}, {self.link} link, {self.status}>"

    def _by_row(self, values: np.ndarray, index: pd.Index | None, means: bool = False) -> Any:
        if index is None:
            return np.array(values)
        if values.ndim == 1:
            return pd.Series(values, index, copy=True)
        columns = self._labels.means(self.family) if means else self._labels.components
        return pd.DataFrame(values, index, list(columns or ()), copy=True)

    # The fit as a whole

    @cached_property
    def deviance(self) -> float:
        """NaN if a single observation has no finite saturated fit."""
        return self._rows.deviance()

    @cached_property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if the model has one, and the offset."""
        return self._rows.null_deviance()

    @cached_property
    def llf(self) -> float:
        """The log-likelihood, with a dispersion at deviance / nobs. NaN without a base measure."""
        if not self.family.dispersion:
            return self._rows.log_likelihood(np.nan)
        # With a coefficient for each row, the deviance is only rounding error, and the likelihood has no bound.
        exact = self.df_resid == 0 and self.nobs == self._rows.data.n_rows and self._record.penalty is None
        return self._rows.log_likelihood(0.0 if exact and self.converged else self.deviance)

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood of the model behind `null_deviance`."""
        return self._rows.null_log_likelihood()

    @property
    def _n_parameters(self) -> float:
        return np.nan if self._shrunk else self.rank + self.family.dispersion + len(self._record.estimated)

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts an estimated dispersion and estimated shape parameters, as R does."""
        return -2 * self.llf + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the same parameters as `aic` and `nobs` observations."""
        return -2 * self.llf + float(np.log(self.nobs)) * self._n_parameters

    def pseudo_rsquared(self, kind: str = "deviance") -> float:
        """The share of the null "deviance" explained, or the measure of "mcfadden", "cox_snell" or "nagelkerke"."""
        if kind == "deviance":
            return 1 - self.deviance / self.null_deviance if 0 < self.null_deviance < np.inf else np.nan
        if kind not in ("mcfadden", "cox_snell", "nagelkerke"):
            raise ValueError(f'kind must be "deviance", "mcfadden", "cox_snell" or "nagelkerke", not {kind!r}.')
        with np.errstate(all="ignore"):
            llf, null = np.float64(self.llf), np.float64(self.llnull)
            if kind == "mcfadden":
                return float(1 - llf / null)
            most = -np.expm1(2 * null / self.nobs) if kind == "nagelkerke" else 1
            return float(-np.expm1(2 * (null - llf) / self.nobs) / most)

    def summary(self, alpha: float = 0.05, exponentiate: bool = False) -> Summary:
        """A table for a terminal or a notebook. `exponentiate` shows odds or rate ratios."""
        return summarise(self, alpha, exponentiate)

    # Rows

    @property
    def linear_predictor(self) -> Any:
        """X @ params plus the offset; infinite where a separated row runs off."""
        if self.separated and self.family.is_vector:
            return self.predict(which="linear")  # the estimate holds such rows far out, but finite
        return self._by_row(self._rows.found.predictor, self._rows.index)

    @property
    def fittedvalues(self) -> Any:
        """The fitted means of T(y): probabilities where there are trials or classes."""
        return self._by_row(self._rows.means, self._rows.index, means=True)

    @property
    def resid_response(self) -> Any:
        """T(y), per trial, less its fitted mean."""
        # A categorical family's T leaves out the baseline, and so does its residual.
        return self._by_row(self._rows.resid_response(), self._rows.index, means=not self.family.facts.categorical)

    @property
    def resid_deviance(self) -> Any:
        """Signed roots of the rows' deviances; unsigned for a vector family."""
        return self._by_row(self._rows.resid_deviance(), self._rows.index)

    @property
    def resid_pearson(self) -> Any:
        """The response residuals over their standard deviations at unit dispersion.

        A vector family's are decorrelated, by the symmetric root of the row's covariance, so each mixes components.
        """
        return self._by_row(self._rows.resid_pearson(), self._rows.index)

    @property
    def leverage(self) -> Any:
        """The diagonal of the hat matrix; for a vector family, the trace of each row's block."""
        return self._by_row(self._rows.leverage(self._information_root()), self._rows.index)

    @property
    def cooks_distance(self) -> Any:
        """How far leaving each row out would move the estimates, in one step. NaN where the leverage is 1."""
        return self._by_row(self._rows.cooks_distance(self._information_root(), self.scale), self._rows.index)

    def resid_quantile(self, seed: int = 0) -> Any:
        """Randomized quantile residuals, which are standard normal if the model is right."""
        return self._by_row(simulation.quantile_residuals(self._rows, self.scale, seed), self._rows.index)

    def simulate(self, seed: int) -> Any:
        """Draw a new response for each training row from the fitted model, in the form that it was given."""
        return simulation.simulate(self._rows, self.scale, seed)

    # Prediction

    def _new_rows(self, new: Any, offset: Any, exposure: Any) -> prediction.NewRows:
        if new is not None:
            shifts = {"offset": offset, "exposure": exposure}
            return prediction.read_new_rows(self._labels, self._estimate.likelihood, new, shifts)
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure describe new rows, so pass those too.")
        if self._training is None:
            raise ValueError("A loaded model has no training rows. Pass the rows to use.")
        return prediction.NewRows(self._rows.checked_data.matrix, self._rows.data.offset, self._rows.index)

    def predict(self, new: Any = None, *, offset: Any = None, exposure: Any = None, which: str = "mean") -> Any:
        """Predict new rows, or the training rows. A row with a missing predictor gives NaN.

        So does a row that the fit does not determine, with a warning: one in the gap between separated groups, say.

        Args:
            new: A frame for a formula, and otherwise a design like the one fitted.
            offset, exposure: For the new rows. By default, the columns that the fit named.
            which: "mean" (for the multinomial, every class's probability) or "linear".
        """
        if which not in ("mean", "linear"):
            raise ValueError(f'which must be "mean" or "linear", not {which!r}.')
        rows = self._new_rows(new, offset, exposure)
        predicted = prediction.predict(self._estimate, self._labels, rows, which)
        return self._by_row(predicted, rows.index, means=which == "mean")

    def predict_ci(
        self, new: Any = None, alpha: float = 0.05, *, offset: Any = None, exposure: Any = None
    ) -> pd.DataFrame:
        """A confidence band for the mean: `mean`, `se`, `lower` and `upper`, each by class for a vector family."""
        rows = self._new_rows(new, offset, exposure)
        parts = prediction.band(self._estimate, self._labels, self._root, rows, critical_value(alpha, self._df_test))
        index = pd.RangeIndex(rows.matrix.n) if rows.index is None else rows.index
        return pd.concat({name: self._by_row(values, index, means=True) for name, values in parts.items()}, axis=1)

    # Inference

    @cached_property
    def _profiled(self) -> bool:
        """Whether `pvalues`, `conf_int` and the summary come from Firth's penalised likelihood, as in logistf."""
        return self._could_be_profiled and firth.is_affordable(self._rows.data)

    @property
    def _could_be_profiled(self) -> bool:
        return self._is_firth and self._training is not None and self.converged and self._record.cov_type == "nonrobust"

    @cached_property
    def _ratios(self) -> np.ndarray:
        """Each coefficient's penalised likelihood-ratio statistic."""
        columns = [[j] for j in range(self._free.size)]
        return np.array([statistic for statistic, _ in firth.tests(self._rows, self.scale, columns)])

    @cached_property
    def _usual_limits(self) -> np.ndarray:
        return self._penalised_limits(_USUAL_ALPHA)

    def _penalised_limits(self, alpha: float) -> np.ndarray:
        critical = critical_value(alpha, self._df_test)
        if self._training is None:
            raise ValueError(
                "A loaded model has no training rows, which this profile interval needs. Fit it again to the data, "
                'or use conf_int(alpha, method="wald").'
            )
        return profile.penalised_intervals(self._training, critical, self.scale)

    @property
    def pvalues(self) -> Any:
        """Two-sided, from the normal distribution, or from Student's t with clusters or an estimated dispersion.

        With Firth's penalty, they are those of the penalised likelihood ratio.
        """
        if self._profiled:
            return self._by_coefficient(upper_tail(self._ratios, 1, self._df_test))
        warn_of_wald_default(self)
        return self._wald_pvalues

    def conf_int(self, alpha: float = 0.05, method: str | None = None) -> pd.DataFrame:
        """Confidence intervals, with columns `lower` and `upper`, by "wald" or by the "profile" likelihood.

        The default is "wald", or "profile" with Firth's penalty. A separated coefficient has no Wald interval, and a
        profile interval that is unbounded. With a fitted mean on the edge of its range, there are only profile
        intervals.
        """
        if method is None:
            warn_of_wald_default(self)
            method = "profile" if self._profiled else "wald"
        if method not in ("wald", "profile"):
            raise ValueError(f'method must be "wald" or "profile", not {method!r}.')
        se = self._standard_errors()  # or the reason that there are none, which holds for a profile too
        if method == "wald":
            limits = self._estimate.params.reshape(-1, 1) + np.outer(se, [-1, 1]) * critical_value(alpha, self._df_test)
        else:
            hypotheses.require_likelihood(self, "A profile interval", holds_shape=True)
            if self._is_firth:
                limits = self._usual_limits.copy() if alpha == _USUAL_ALPHA else self._penalised_limits(alpha)
            else:
                limits = profile.intervals(self._rows, self._finite, critical_value(alpha, np.inf), self.scale)
        return pd.DataFrame(limits, self._flat_names, ["lower", "upper"])

    def drop1(self, test: str | None = None) -> pd.DataFrame:
        """Test each term that no interaction contains: `df`, `statistic` and `p_value`.

        Args:
            test: "chisq", the deviance gained over the dispersion, as in R; "F"; or "wald". The default is
                "chisq", or "wald" with a robust covariance. A Firth fit's deviance is the penalised one.
        """
        return hypotheses.drop1(self, test)

    def wald_test(self, hypothesis: str | Sequence[str] | np.ndarray, value: Any = 0.0) -> pd.Series:
        """Test linear restrictions jointly: `df`, `statistic` and `p_value`.

        The statistic is chi-square, or F with clusters or an estimated dispersion.

        Args:
            hypothesis: Names of columns or terms, equations such as "a = b, c = 1", or a matrix L.
            value: What L @ params, or each named coefficient, is under the hypothesis.
        """
        return wald.wald_test(self, hypothesis, value)

    def marginal_effects(
        self, data: Any = None, alpha: float = 0.05, *, offset: Any = None, exposure: Any = None
    ) -> pd.DataFrame:
        """Each variable's average effect on the mean, over the training rows or `data`, by the delta method.

        A number's effect is a slope, through every term that uses it. A factor's is the change from its first level,
        and so is that of a 0/1 column or a binned number.
        """
        return margins.average_effects(self, data, self._new_rows(data, offset, exposure), alpha)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, without its training rows, to one file that `load` reads."""
        from glmjax.results.storage import save

        save(self, path)
