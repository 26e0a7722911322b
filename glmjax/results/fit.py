"""`Fit`: one fitted model, with statsmodels' names and R's conventions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmjax.exponential.family import Family
from glmjax.fitting.result import Estimate
from glmjax.inference import prediction, simulation
from glmjax.inference.tails import critical_value
from glmjax.inputs.parameters import designs_in_order
from glmjax.inputs.problem import Problem
from glmjax.results import absorbed, intervals, report, term_tests, wald
from glmjax.results.coefficients import threshold_cells, threshold_names
from glmjax.results.model import FittedModel
from glmjax.results.restrictions import Hypothesis
from glmjax.results.summary import Summary
from glmjax.solver.status import Status
from glmjax.tables.row_values import PerRow

ByCoefficient: TypeAlias = pd.Series | pd.DataFrame
ByRow: TypeAlias = pd.Series | pd.DataFrame | np.ndarray


class Fit:
    """A fitted model, as returned by `glm`, `fit` and `load`. Costly figures are computed on first use.

    Coefficients come as a Series, or with several predictors as a DataFrame of design columns by predictors.
    Figures for each row are labelled if the input was, and leave out the rows that were dropped. A loaded model has
    no training rows, so what needs them raises ValueError.

    Example:
        >>> import glmjax as gj
        >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
        >>> fit
        <Fit of 'y': poisson, log link, CONVERGED>
        >>> round(fit.deviance, 3), fit.df_resid
        (2.406, 2)
    """

    def __init__(self, model: FittedModel) -> None:
        self._model = model

    @classmethod
    def of(cls, problem: Problem, estimate: Estimate) -> "Fit":
        """Label an `estimate` with the `problem` that it came from. To fit a model, call `glm` or `fit`."""
        fit = cls(FittedModel.of(problem, estimate))
        if problem.data.devices.spans_processes:
            fit.summary()  # every process takes part in each sum, and later only one of them may ask
        return fit

    def __repr__(self) -> str:
        model = self._model
        return f"<Fit of {model.labels.response_name!r}: {model.record.family}, {self.link} link, {self.status}>"

    # The model

    @property
    def family(self) -> Family:
        """The family, with any estimated shape parameters bound. One that differs from row to row is left unbound."""
        model = self._model
        return replace(model.family, bound=model.family_params, domain=None) if model.joint else model.family

    @property
    def link(self) -> str:
        """The link's name."""
        return self._model.record.link

    @property
    def solver(self) -> str:
        """The back end chosen: "newton", "lbfgs" or "optax"."""
        return self._model.record.solver

    @property
    def route(self) -> str | None:
        """How the passes over the rows ran: "host", "blocks", "streamed" or "compiled". None for a loaded model."""
        route = self._model.estimate.route
        return None if route is None else route.value

    @property
    def family_params(self) -> dict[str, float]:
        """The shape parameters, bound or estimated. One with a formula is in `params` instead."""
        return self._model.family_params

    @property
    def family_params_bse(self) -> dict[str, float]:
        """The standard errors of the estimated `family_params`, from the observed information. NaN at a bound."""
        return dict(self._model.family_params_bse)

    @property
    def thresholds(self) -> pd.Series:
        """An ordinal model's thresholds, each labelled with the classes that it lies between."""
        return self._by_threshold(self._model.params)

    @property
    def thresholds_bse(self) -> pd.Series:
        """Their standard errors."""
        return self._by_threshold(self._model.bse)

    @property
    def classes(self) -> tuple | None:
        """A categorical response's classes. Of two levels, the later is the one modelled."""
        return self._model.labels.classes

    # How the fit ended

    @property
    def status(self) -> Status:
        """CONVERGED, SEPARATED, BOUNDARY or MAX_ITER."""
        return self._model.estimate.status

    @property
    def converged(self) -> bool:
        """Whether `status` is CONVERGED."""
        return self._model.converged

    @property
    def n_iter(self) -> int:
        """The solver's iterations."""
        return self._model.estimate.n_iter

    @property
    def aliased(self) -> list[str]:
        """Columns that earlier ones explain, whose estimates are NaN. In a wide fit, those that explain them too."""
        return self._model.aliased

    @property
    def separated(self) -> list[str]:
        """Columns whose estimates are infinite, or NaN where even the sign is not determined."""
        return self._model.separated

    # Coefficients

    @property
    def params(self) -> ByCoefficient:
        """The estimates. A column that a component does not use has a zero there.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.params.round(3).to_dict()
            {'Intercept': 0.693, 'x': 1.099}
        """
        return self._by_coefficient(self._model.params)

    @property
    def effects(self) -> dict[str, pd.Series]:
        """The effects of each term after the formula's |, by level. Without a |, there are none.

        The term with the most levels carries the constant. Redundant effects of the others are zero.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ 1 | g", {"y": [1, 3, 4, 8], "g": ["a", "a", "b", "b"]}, "gaussian")
            >>> fit.effects["g"].round(3).to_dict()
            {'a': 2.0, 'b': 6.0}
        """
        return absorbed.effects(self._model)

    @property
    def n_singletons(self) -> int | None:
        """The observations that are alone in a level of an absorbed term. None if no term is absorbed."""
        counts = self._model.estimate.effect_counts
        return None if counts is None else counts.singletons

    @property
    def bse(self) -> ByCoefficient:
        """Standard errors, from the expected information, a joint model's observed one, or the chosen `cov_type`.

        They are NaN for absorbed effects, under a shrinking penalty, and if a fitted mean is on the edge of its range.
        """
        return self._by_coefficient(self._model.bse)

    @property
    def tvalues(self) -> ByCoefficient:
        """The estimates over their standard errors."""
        return self._by_coefficient(self._model.tvalues)

    @property
    def pvalues(self) -> ByCoefficient:
        """Two-sided, from the normal distribution, or from Student's t with clusters or an estimated dispersion.

        With Firth's penalty, they are those of the penalised likelihood ratio.
        """
        intervals.warn_if_too_large_to_profile(self._model)
        return self._by_coefficient(intervals.coefficient_tests(self._model).p_values)

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates; for a vector family, labelled by (column, component).

        It leaves out any absorbed effects, and the intercept beside them.
        """
        model = self._model
        is_kept = ~model.is_absorbed[model.shown.cells]
        index = model.shown.flat_index()[is_kept]
        return pd.DataFrame(model.covariance(model.shown.cells[is_kept]), index, index.copy())

    def conf_int(self, alpha: float = 0.05, method: Literal["wald", "profile"] | None = None) -> pd.DataFrame:
        """Confidence intervals: `lower` and `upper`, in a row for each coefficient.

        A separated coefficient has no Wald interval, and a profile interval that is unbounded. With a fitted mean
        on the edge of its range, there are only profile intervals.

        Args:
            alpha: One less the coverage.
            method: "wald", or "profile", which inverts the likelihood-ratio test by refitting. The default is
                "wald", or "profile" with Firth's penalty.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.conf_int().round(3)
                       lower  upper
            Intercept -0.287  1.673
            x         -0.033  2.230
        """
        if method is None:
            intervals.warn_if_too_large_to_profile(self._model)
            method = intervals.default_interval(self._model)
        limits = intervals.confidence_limits(self._model, alpha, method)
        shown = self._model.shown
        return pd.DataFrame(limits[shown.cells], shown.flat_index(), ["lower", "upper"])

    # The fit as a whole

    @property
    def nobs(self) -> float:
        """The rows used, each counted as often as its `freq_weights`."""
        return self._model.nobs

    @property
    def rank(self) -> int:
        """The coefficients estimated; under a lasso, those that are not zero."""
        self._model.require_rank("`rank`")
        return self._model.rank

    @property
    def df_resid(self) -> float:
        """Observations less coefficients. A vector family has one observation for each component of a row."""
        self._model.require_rank("`df_resid`")
        return self._model.df_resid

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
        return self._model.pearson_chi2

    @property
    def scale(self) -> float:
        """The dispersion: Pearson's statistic over `df_resid` if the family has one, and otherwise 1.

        A joint model's is by maximum likelihood, and is NaN if it has a formula.
        """
        if self._model.has_scale:
            self._model.require_rank("The dispersion")
        return self._model.dispersion

    @property
    def deviance(self) -> float:
        """Twice the log-likelihood lost against a saturated fit, at unit dispersion.

        It is NaN if a single observation has no finite saturated fit, and in a joint model.
        """
        return self._model.deviance

    @property
    def null_deviance(self) -> float:
        """The deviance with only the intercept, if the model has one, and the offset."""
        return self._model.null_deviance

    @property
    def llf(self) -> float:
        """The log-likelihood. NaN without a base measure.

        A dispersion is put at deviance / nobs, as in R, or at its maximum if other parameters were estimated with it.
        """
        return self._model.llf

    @property
    def llnull(self) -> float:
        """The log-likelihood of the model behind `null_deviance`."""
        return self._model.llnull

    @property
    def aic(self) -> float:
        """Akaike's criterion. It counts an estimated dispersion and estimated shape parameters, as R does."""
        return self._model.aic

    @property
    def bic(self) -> float:
        """Schwarz's criterion, with the same parameters as `aic` and `nobs` observations."""
        return self._model.bic

    def pseudo_rsquared(self, kind: Literal["deviance", "mcfadden", "cox_snell", "nagelkerke"] = "deviance") -> float:
        """How much better the model fits than the null model, from 0 to 1.

        Args:
            kind: "deviance", 1 - deviance / null_deviance; "mcfadden", 1 - llf / llnull; "cox_snell",
                1 - exp(2 (llnull - llf) / nobs); or "nagelkerke", that over its value at llf = 0.
        """
        return self._model.pseudo_rsquared(kind)

    def summary(self, alpha: float = 0.05, exponentiate: bool = False) -> Summary:
        """A table for a terminal or a notebook.

        Args:
            alpha: One less the coverage of the intervals.
            exponentiate: Show exp(estimate), such as an odds ratio or a rate ratio, with its interval.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> print(fit.summary())  # doctest: +ELLIPSIS
            GLM: y ~ x
            ...
                       estimate  std. error     z  p-value       2.5%   97.5%
            Intercept   0.69315      0.5000  1.39   0.1657   -0.28683  1.6731
            x            1.0986      0.5774  1.90   0.0571  -0.032973  2.2302
        """
        return report.summarise(self._model, alpha, exponentiate)

    # The training rows

    @property
    def linear_predictor(self) -> ByRow:
        """X @ params plus the offset; infinite where a separated row runs off."""
        if (self.separated and self.family.is_vector) or self._model.joint:
            return self.predict(which="linear")  # the estimate holds such rows far out, but finite
        return self._by_predictor(self._model.estimate.predictor, self._model.training.index)

    @property
    def fittedvalues(self) -> ByRow:
        """The fitted means of T(y): probabilities where there are trials or classes."""
        training = self._model.training
        return _by_row(training.means, training.index, self._model.mean_names)

    @property
    def resid_response(self) -> ByRow:
        """T(y), per trial, less its fitted mean. Of classes, it leaves out the baseline, as T does."""
        training = self._model.training
        names = self.family.encoding.statistic_names(self._model.eta_names)
        return _by_row(training.resid_response(), training.index, names)

    @property
    def resid_deviance(self) -> ByRow:
        """Signed roots of the rows' deviances; unsigned for a vector family."""
        return self._by_training_row(self._model.training.resid_deviance())

    @property
    def resid_pearson(self) -> ByRow:
        """The response residuals over their standard deviations at unit dispersion.

        A vector family's are decorrelated, by the symmetric root of the row's covariance, so each mixes components.
        """
        return self._by_training_row(self._model.training.resid_pearson())

    @property
    def leverage(self) -> ByRow:
        """The diagonal of the hat matrix; for a vector family, the trace of each row's block."""
        model = self._model
        return self._by_training_row(model.training.leverage(model.unscaled_root()))

    @property
    def cooks_distance(self) -> ByRow:
        """How far leaving each row out would move the estimates, in one step. NaN where the leverage is 1."""
        model = self._model
        return self._by_training_row(model.training.cooks_distance(model.unscaled_root(), model.scale))

    def resid_quantile(self, seed: int = 0) -> ByRow:
        """Randomized quantile residuals, which are standard normal if the model is right.

        Args:
            seed: For the draw that places a discrete response within its step of the distribution function.
        """
        return self._by_training_row(simulation.quantile_residuals(self._model.training, self.scale, seed))

    def simulate(self, seed: int) -> ByRow:
        """Draw a new response for each training row from the fitted model, in the form that it was given.

        Args:
            seed: A whole number that is not negative. The same seed gives the same draws.
        """
        return simulation.simulate(self._model.training, self.scale, seed)

    # Prediction

    def predict(
        self,
        new: object = None,
        *,
        offset: PerRow | None = None,
        exposure: PerRow | None = None,
        known: Mapping[str, PerRow] | None = None,
        which: Literal["mean", "linear"] = "mean",
    ) -> ByRow:
        """Predict new rows, or the training rows. A row with a missing predictor gives NaN.

        So does a row that the fit does not determine, with a warning: one in the gap between separated groups, say.

        Args:
            new: A frame or a dict of columns for a formula, and otherwise a design like the one fitted.
            offset, exposure: For the new rows, as values or a column's name. By default, the columns that the fit
                named.
            known: Likewise, by name, the shape values that are known for each row.
            which: "mean" (for classes, the probability of each) or "linear".

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.predict({"x": [0, 1, 2]}).round(3).tolist()
            [2.0, 6.0, 18.0]
        """
        prediction.check_which(which)
        model = self._model
        rows = self._rows_to_use(new, offset, exposure, known)
        if which == "linear":
            return self._by_predictor(prediction.linear_predictor(model.estimate, rows), rows.labels)
        return _by_row(prediction.predict(model.estimate, model.labels, rows), rows.labels, model.mean_names)

    def predict_ci(
        self,
        new: object = None,
        alpha: float = 0.05,
        *,
        offset: PerRow | None = None,
        exposure: PerRow | None = None,
        known: Mapping[str, PerRow] | None = None,
    ) -> pd.DataFrame:
        """A confidence band for the mean: `mean`, `se`, `lower` and `upper`, each by class for a vector family.

        A scalar family's limits are symmetric in the linear predictor, so they stay within the range of the mean.

        Args:
            new, offset, exposure, known: The rows, as for `predict`.
            alpha: One less the coverage in each row.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.predict_ci({"x": [1]}).round(3)
               mean     se  lower   upper
            0   6.0  1.732  3.407  10.565
        """
        model = self._model
        rows = self._rows_to_use(new, offset, exposure, known)
        root = model.covariance_root
        critical = critical_value(alpha, model.df_test)
        band = prediction.band(model.estimate, model.labels, root, rows, critical, model.effect_variances(rows.matrix))
        index = pd.RangeIndex(rows.matrix.n) if rows.labels is None else rows.labels
        parts = {name: _by_row(values, index, model.mean_names) for name, values in band._asdict().items()}
        return pd.concat(parts, axis=1)

    # Tests and effects

    def drop1(self, test: Literal["chisq", "F", "wald"] | None = None) -> pd.DataFrame:
        """Test each term that no interaction contains: `df`, `statistic` and `p_value`.

        A joint model has a row for each parameter and term, and estimates all the other parameters again.

        Args:
            test: "chisq", the deviance gained over the dispersion, as in R; "F"; or "wald". The default is
                "chisq", or "wald" with a robust covariance. A Firth fit's deviance is the penalised one.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.drop1().round(3)
               df  statistic  p_value
            x   1      4.186    0.041
        """
        return term_tests.drop1(self._model, test)

    def wald_test(self, hypothesis: Hypothesis, value: ArrayLike = 0.0, *, parameter: str | None = None) -> pd.Series:
        """Test linear restrictions jointly: `df`, `statistic` and `p_value`.

        The statistic is chi-square, or F with clusters or an estimated dispersion.

        Args:
            hypothesis: Names of columns or terms, equations such as "a = b, c = 1", or a matrix L.
            value: What L @ params, or each named coefficient, is under the hypothesis.
            parameter: With several predictors, the one column of `params` that names and equations refer to. By
                default they refer to each that has those columns.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.wald_test("x = 1").round(3).to_dict()
            {'df': 1.0, 'statistic': 0.029, 'p_value': 0.864}
        """
        return pd.Series(wald.wald_test(self._model, hypothesis, value, parameter)._asdict())

    def marginal_effects(
        self,
        data: object = None,
        alpha: float = 0.05,
        *,
        offset: PerRow | None = None,
        exposure: PerRow | None = None,
        known: Mapping[str, PerRow] | None = None,
    ) -> pd.DataFrame:
        """Each variable's average effect on the mean: `effect`, `se`, `statistic`, `p_value`, `lower` and `upper`.

        A number's effect is a slope, through every term that uses it. A factor's is the change from its first level,
        and so is that of a 0/1 column or a binned number. Standard errors are by the delta method.

        Args:
            data: The rows to average over, as `predict` takes them. By default, the training rows.
            alpha: One less the coverage of the intervals.
            offset, exposure, known: For the rows of `data`, as for `predict`.

        Example:
            >>> import glmjax as gj
            >>> fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
            >>> fit.marginal_effects().round(3)
               effect   se  statistic  p_value  lower  upper
            x     4.0  2.0        2.0    0.046   0.08   7.92
        """
        from glmjax.results.margins import average_effects  # few scripts need it

        return average_effects(self._model, data, self._rows_to_use(data, offset, exposure, known), alpha)

    def save(self, path: str | os.PathLike) -> None:
        """Write the model, without its training rows, to one file that `load` reads. `load` has an example.

        Args:
            path: The file. One that exists is replaced only once the new one is whole.

        Raises:
            ValueError: If the file could not be loaded, as when a term uses syntax that a file may not hold.
        """
        from glmjax.results.storage.saving import save  # it imports the formulas, which a fit to arrays does not

        save(self._model, path)

    # Labelling

    @cached_property
    def _column_index(self) -> pd.Index:
        """Making it takes longer than the figures that it labels. Each result has a copy, which may be renamed."""
        return pd.Index(self._model.shown.names)

    def _by_coefficient(self, values: np.ndarray) -> ByCoefficient:
        shown = self._model.shown
        values = np.ravel(values)[shown.cells].reshape(shown.shape)
        if shown.components is None:
            return pd.Series(values, self._column_index.copy(), copy=False)
        return pd.DataFrame(values, self._column_index.copy(), list(shown.components))

    def _by_threshold(self, values: np.ndarray) -> pd.Series:
        cells = threshold_cells(self._model.estimate.likelihood)
        if not len(cells):
            raise AttributeError(f"Only an ordinal model has thresholds, and this one is of family {self.family.name}.")
        return pd.Series(values.ravel()[cells], threshold_names(self.classes))

    def _by_predictor(self, predictor: np.ndarray, index: pd.Index | None) -> ByRow:
        shown = self._model.shown
        values = predictor.reshape(len(predictor), shown.free.shape[1])[:, shown.columns]
        return _by_row(values.reshape(len(predictor), *shown.shape[1:]), index, shown.components)

    def _by_training_row(self, values: np.ndarray) -> ByRow:
        return _by_row(values, self._model.training.index, self._model.labels.components)

    def _rows_to_use(
        self, new: object, offset: PerRow | None, exposure: PerRow | None, known: Mapping[str, PerRow] | None
    ) -> prediction.NewRows:
        model = self._model
        given = prediction.given_shifts(offset, exposure, known, has_new_rows=new is not None)
        if new is not None:
            new = designs_in_order(new, model.labels.predicted) if model.layout.formula is None else new
            return prediction.read_new_rows(model.labels, model.estimate.likelihood, new, given)
        if not model.has_training:
            raise ValueError("A loaded model has no training rows. Pass the rows to use.")
        data = model.training.checked_data
        return prediction.NewRows(data.matrix, data.offset, model.training.index, are_training=True)


def model_of(fit: Fit) -> FittedModel:
    """The state behind a fit, for the rest of the package. It is no member of `Fit`, whose members are all public."""
    if not isinstance(fit, Fit):
        raise TypeError(
            f"This takes one fitted model, as from gj.glm or a batch's fits[j], but it got {type(fit).__name__}."
        )
    return fit._model


def _by_row(values: np.ndarray, index: pd.Index | None, columns: Sequence | None) -> ByRow:
    """A copy of the values, with labels if the rows have them."""
    if index is None:
        return np.array(values)
    if values.ndim == 1:
        return pd.Series(values, index, copy=True)
    return pd.DataFrame(values, index, list(columns or ()), copy=True)
