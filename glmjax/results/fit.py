"""`Fit`: one fitted model, with statsmodels' names and R's conventions."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmjax.core.family import Family
from glmjax.core.status import Status
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.fitting.estimate import Estimate
from glmjax.inputs.options import solver_name
from glmjax.inputs.study import Labels, Study
from glmjax.penalties import ElasticNet, Firth
from glmjax.results import hypotheses, margins, prediction, profile, simulation
from glmjax.results.summary import Summary, summarise
from glmjax.results.tails import critical_value, two_sided
from glmjax.results.training import Training


@dataclass(frozen=True)
class Record:
    """How a model was fitted, as far as its results depend on that."""

    family: str
    link: str
    solver: str
    cov_type: str
    penalty: ElasticNet | Firth | None
    estimated: tuple[str, ...]
    nobs: float
    n_missing: int


class Fit:
    """A fitted model, as returned by `glm`, `fit` and `load`. Costly figures are computed on first use.

    Coefficients come as a Series, or for a vector family as a DataFrame of design columns by components.
    Figures for each row are labelled if the input was, and leave out the rows that were dropped.
    """

    def __init__(self, labels: Labels, record: Record, found: Estimate, training: Training | None) -> None:
        self._labels, self._record, self._estimate, self._training = labels, record, found, training

    @classmethod
    def of(cls, study: Study, found: Estimate) -> "Fit":
        settings, model, data = study.settings, found.model, study.data
        how = (solver_name(settings.method), study.cov_type, settings.penalty, settings.estimated)
        n_missing = int(data.devices.sum(study.source.n_missing))
        record = Record(model.family.name, model.link_name, *how, data.nobs, n_missing)
        fit = cls(study.labels, record, found, Training(study, found))
        if study.cov_type != "nonrobust":
            fit._root  # noqa: B018  # it reads the rows and can be refused, so not on first use
        if data.devices.spans_processes:
            fit.summary()  # every process takes part in each sum, and later only one of them may ask
        return fit

    def __repr__(self) -> str:
        return f"<Fit of {self._labels.response_name!r}: {self._record.family}, {self.link} link, {self.status}>"

    @property
    def _rows(self) -> Training:
        if self._training is None:
            raise ValueError("A loaded model has no training rows, which this needs. Fit it again to the data.")
        return self._training

    def _by_coefficient(self, values: np.ndarray) -> Any:
        names, components = self._labels.layout.names, self._labels.components
        values = np.array(values).reshape(self._estimate.params.shape)
        return pd.Series(values, names) if components is None else pd.DataFrame(values, names, list(components))

    @cached_property
    def _flat_names(self) -> pd.Index:
        names, components = self._labels.layout.names, self._labels.components
        return pd.Index(names) if components is None else pd.MultiIndex.from_product([names, components])

    def _by_row(self, values: np.ndarray, index: pd.Index | None, classes: bool = False) -> Any:
        if index is None:
            return np.array(values)
        if values.ndim == 1:
            return pd.Series(values, index, copy=True)
        all_classes = classes and self.family.facts.categorical
        return pd.DataFrame(
            values,
            index,
            list((self._labels.classes if all_classes else self._labels.components) or ()),
            copy=True,
        )

    # The model

    @property
    def family(self) -> Family:
        """The family, with any estimated shape parameters bound."""
        return self._estimate.model.family

    @property
    def link(self) -> str:
        """The link's name."""
        return self._record.link

    @property
    def solver(self) -> str:
        """The back end that ran: "newton", "lbfgs" or "optax"."""
        return self._record.solver

    @property
    def family_params(self) -> dict[str, float]:
        """The shape parameters, bound or estimated."""
        return {name: float(value) for name, value in self.family.params.items()}

    @property
    def classes(self) -> tuple | None:
        """A categorical response's classes. Of two levels, the later is the one modelled."""
        return self._labels.classes

    # How the fit ended

    @property
    def status(self) -> Status:
        return self._estimate.status

    @property
    def converged(self) -> bool:
        return self.status == Status.CONVERGED

    @property
    def n_iter(self) -> int:
        return self._estimate.n_iter

    @cached_property
    def _free(self) -> np.ndarray:
        free, shape = self._labels.layout.free, self._estimate.params.shape
        return np.ones(shape, bool) if free is None else free.reshape(shape)

    @cached_property
    def _limits(self) -> np.ndarray:
        separation = self._estimate.separation
        return np.zeros(self._free.shape) if separation is None else separation.limits

    def _columns_where(self, flags: np.ndarray) -> list[str]:
        names = self._labels.layout.names if flags.any() else []
        return [names[j] for j in np.flatnonzero(flags.reshape(len(flags), -1).any(1))]

    @property
    def aliased(self) -> list[str]:
        """Columns that earlier ones explain. They were dropped, and their estimates are NaN."""
        return self._columns_where(self._free & ~self._estimate.estimable)

    @property
    def separated(self) -> list[str]:
        """Columns whose estimates are infinite, or NaN where even the sign is not determined."""
        return self._columns_where(self._limits != 0)

    # Coefficients

    @property
    def params(self) -> Any:
        """The estimates. A column that a component does not use has a zero there."""
        found = self._estimate
        values = np.where(self._limits != 0, self._limits, found.params)
        return self._by_coefficient(np.where(self._free & ~found.estimable, np.nan, values))

    @property
    def _shrunk(self) -> bool:
        return isinstance(self._record.penalty, ElasticNet)

    @cached_property
    def _root(self) -> np.ndarray:
        """A root of the covariance of the flat coefficients, given the shape parameters."""
        root = self._estimate.root
        if self._shrunk:
            raise ValueError("An elastic-net fit has no standard errors or tests: its estimates are shrunk.")
        if root is None:
            raise ValueError(
                f"Standard errors need a Hessian, which is formed for at most {MAX_HESSIAN:,} coefficients, and "
                f"this model has {self._free.size:,}. Estimates and predictions are available; for tests, "
                "compare nested fits with gj.anova."
            )
        return root * np.sqrt(self.scale) if self._record.cov_type == "nonrobust" else self._rows.robust_root()

    @property
    def _joint_root(self) -> np.ndarray:
        added = self._estimate.shape_root
        return self._root if added is None else np.hstack([self._root, added])

    @cached_property
    def _finite(self) -> np.ndarray:
        return (self._estimate.estimable & (self._limits == 0)).ravel()

    @property
    def bse(self) -> Any:
        """Standard errors, from the expected information or the chosen `cov_type`. NaN under an elastic net."""
        lengths = np.nan if self._shrunk else np.linalg.norm(self._joint_root, axis=1)
        return self._by_coefficient(np.where(self._finite, lengths, np.nan))

    @property
    def tvalues(self) -> Any:
        return self.params / self.bse

    @property
    def _df_test(self) -> float:
        return self.df_resid if self.family.dispersion else np.inf

    @property
    def pvalues(self) -> Any:
        """Two-sided, from the normal distribution, or from Student's t if the dispersion is estimated."""
        return self._by_coefficient(two_sided(self.tvalues.to_numpy(), self._df_test))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates; for a vector family, labelled by (column, component)."""
        root = np.where(self._finite[:, None], self._joint_root, 0)
        covariance = np.where(self._finite[:, None] & self._finite, root @ root.T, np.nan)
        return pd.DataFrame(covariance, self._flat_names, self._flat_names)

    def conf_int(self, alpha: float = 0.05, method: str = "wald") -> pd.DataFrame:
        """Confidence intervals, with columns `lower` and `upper`, by "wald" or by the "profile" likelihood."""
        if method not in ("wald", "profile"):
            raise ValueError(f'method must be "wald" or "profile", not {method!r}.')
        se = np.where(self._finite, np.linalg.norm(self._joint_root, axis=1), np.nan)
        if method == "profile":
            hypotheses.require_likelihood(self, "A profile interval", holds_shape=True)
            limits = profile.intervals(self._rows, se, critical_value(alpha, np.inf), self.scale)
        else:
            limits = self._estimate.params.reshape(-1, 1) + np.outer(se, [-1, 1]) * critical_value(alpha, self._df_test)
        return pd.DataFrame(limits, self._flat_names, ["lower", "upper"])

    # The fit as a whole

    @property
    def nobs(self) -> float:
        """The rows used, each counted as often as its `freq_weights`."""
        return _whole(self._record.nobs)

    @property
    def rank(self) -> int:
        """The coefficients estimated; under a lasso, those that are not zero."""
        found = self._estimate
        return int((found.estimable & (found.params != 0) if self._shrunk else found.estimable).sum())

    @property
    def df_resid(self) -> float:
        """Observations less coefficients. A vector family has one observation for each component of a row."""
        return _whole(self._record.nobs * (self.family.dim or 1) - self.rank)

    @property
    def pearson_chi2(self) -> float:
        return self._estimate.pearson if self.family.dispersion else self._pearson

    @cached_property
    def _pearson(self) -> float:
        return self._rows.pearson()

    @property
    def scale(self) -> float:
        """The dispersion: Pearson's statistic over `df_resid` if the family has one, and otherwise 1."""
        if not self.family.dispersion:
            return 1.0
        return self.pearson_chi2 / self.df_resid if self.df_resid > 0 else np.nan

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
        return self._rows.log_likelihood(self.deviance if self.family.dispersion else np.nan)

    @cached_property
    def llnull(self) -> float:
        """The log-likelihood of the model behind `null_deviance`."""
        return self._rows.null_log_likelihood()

    @property
    def _n_parameters(self) -> float:
        return np.nan if self._shrunk else self.rank + self.family.dispersion + len(self._record.estimated)

    @property
    def aic(self) -> float:
        return -2 * self.llf + 2 * self._n_parameters

    @property
    def bic(self) -> float:
        return -2 * self.llf + float(np.log(self.nobs)) * self._n_parameters

    def pseudo_rsquared(self, kind: str = "deviance") -> float:
        """The share of the null "deviance" explained, or the measure of "mcfadden", "cox_snell" or "nagelkerke"."""
        if kind == "deviance":
            return 1 - self.deviance / self.null_deviance if self.null_deviance else np.nan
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
        return self._by_row(self._rows.found.predictor, self._rows.index)

    @property
    def fittedvalues(self) -> Any:
        """The fitted means of T(y): probabilities where there are trials or classes."""
        return self._by_row(self._rows.means, self._rows.index, classes=True)

    @property
    def resid_response(self) -> Any:
        return self._by_row(self._rows.resid_response(), self._rows.index)

    @property
    def resid_deviance(self) -> Any:
        """Signed roots of the rows' deviances; unsigned for a vector family."""
        return self._by_row(self._rows.resid_deviance(), self._rows.index)

    @property
    def resid_pearson(self) -> Any:
        return self._by_row(self._rows.resid_pearson(), self._rows.index)

    @property
    def leverage(self) -> Any:
        """The diagonal of the hat matrix; for a vector family, the trace of each row's block."""
        self._root  # noqa: B018  # refuses a model that has no information matrix
        return self._by_row(self._rows.leverage(), self._rows.index)

    @property
    def cooks_distance(self) -> Any:
        self._root  # noqa: B018
        return self._by_row(self._rows.cooks_distance(self.scale), self._rows.index)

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
            return prediction.read_new_rows(self._labels, self._estimate.model, new, shifts)
        if offset is not None or exposure is not None:
            raise ValueError("offset and exposure describe new rows, so pass those too.")
        return prediction.NewRows(self._rows.checked_data.matrix, self._rows.data.offset, self._rows.index)

    def predict(self, new: Any = None, *, offset: Any = None, exposure: Any = None, which: str = "mean") -> Any:
        """Predict new rows, or the training rows. A row with a missing predictor gives NaN.

        Args:
            new: A frame for a formula, and otherwise a design like the one fitted.
            offset, exposure: For the new rows. By default, the columns that the fit named.
            which: "mean" (for the multinomial, every class's probability) or "linear".
        """
        if which not in ("mean", "linear"):
            raise ValueError(f'which must be "mean" or "linear", not {which!r}.')
        rows = self._new_rows(new, offset, exposure)
        return self._by_row(prediction.predict(self._estimate, self._labels, rows, which), rows.index, which == "mean")

    def predict_ci(
        self, new: Any = None, alpha: float = 0.05, *, offset: Any = None, exposure: Any = None
    ) -> pd.DataFrame:
        """A confidence band for the mean: `mean`, `se`, `lower` and `upper`, each by class for a vector family."""
        rows = self._new_rows(new, offset, exposure)
        parts = prediction.band(self._estimate, self._labels, self._root, rows, critical_value(alpha, self._df_test))
        index = pd.RangeIndex(rows.matrix.n) if rows.index is None else rows.index
        return pd.concat({name: self._by_row(values, index, True) for name, values in parts.items()}, axis=1)

    # Tests

    def drop1(self, test: str | None = None) -> pd.DataFrame:
        """Test each term that no interaction contains: `df`, `statistic` and `p_value`.

        Args:
            test: "chisq", the deviance gained over the dispersion, as in R; "F"; or "wald". The default is
                "chisq", or "wald" with a robust covariance or Firth's penalty.
        """
        return hypotheses.drop1(self, test)

    def wald_test(self, hypothesis: str | Sequence[str] | np.ndarray, value: Any = 0.0) -> pd.Series:
        """Test linear restrictions jointly: `df`, `statistic` (chi-square, or F with a dispersion), `p_value`.

        Args:
            hypothesis: Names of columns or terms, equations such as "a = b, c = 1", or a matrix L.
            value: What L @ params, or each named coefficient, is under the hypothesis.
        """
        return hypotheses.wald_test(self, hypothesis, value)

    def marginal_effects(self, data: Any = None, alpha: float = 0.05, **shifts: Any) -> pd.DataFrame:
        """Each variable's average effect on the mean, over the training rows or `data`, by the delta method.

        A number's effect is a slope, through every term that uses it. A factor's is the change from its first level.
        """
        return margins.average_effects(self, data, alpha, shifts)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, without its training rows, to one file that `load` reads."""
        from glmjax.results.storage import save

        save(self, path)


def _whole(count: float) -> float:
    return int(count) if count == int(count) else count
