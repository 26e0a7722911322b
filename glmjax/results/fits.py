"""`Fits`: the results of a batch."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmjax.batch.executor import BatchExecutor
from glmjax.batch.inference import Inference
from glmjax.batch.moderation import benjamini_hochberg
from glmjax.batch.outcome import Outcome
from glmjax.batch.prediction import new_stack, predict
from glmjax.batch.shrunken import shrunken
from glmjax.exponential.joint import DISPERSION, JointLikelihood
from glmjax.fitting.figures import aic, bic
from glmjax.inference.prediction import check_which, given_shifts
from glmjax.inputs.problem import Labels
from glmjax.results.by_response import position_of
from glmjax.results.coefficients import Constant, Shown, constants, threshold_cells, threshold_names
from glmjax.results.fit import Fit
from glmjax.results.member import member_model
from glmjax.results.restrictions import Hypothesis, restrictions
from glmjax.solver.status import STATUSES, Status
from glmjax.tables.row_values import PerRow

ByModel: TypeAlias = pd.Series | np.ndarray
ByCoefficient: TypeAlias = pd.DataFrame | np.ndarray
ColumnChoice: TypeAlias = str | int | Sequence[str | int]


class Fits:
    """The models that `fit_many` fitted, a row each.

    Results are pandas objects if `X` or `Y` had labels, and NumPy arrays otherwise. A vector family's
    coefficients are always arrays, (m, p, k).

    With an estimated overdispersion, all inference is by moderated quasi-likelihood, and is computed on first
    use. That, and whatever else is computed later, reads the inputs again.

    Example:
        >>> from glmjax import fit_many
        >>> fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")
        <Fits of 2 poisson models: 2 CONVERGED>
    """

    def __init__(self, executor: BatchExecutor, outcome: Outcome, inference: Inference, labels: Labels) -> None:
        self._executor = executor
        self._outcome = outcome
        self._inference = inference
        self._stack = executor.stack
        self._family = executor.likelihood.family
        self._model_labels = labels
        self._shown = Shown.of(
            executor.likelihood, executor.free, labels.layout.names, labels.components, labels.predicted
        )

    def __len__(self) -> int:
        return self._stack.m

    def __getitem__(self, key: Hashable) -> Fit:
        """One model as a `Fit`, by its label or its position, with the batch's estimates and inference.

        Raises:
            ValueError: If the model is INVALID.

        Example:
            >>> from glmjax import fit_many
            >>> fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")[1]
            <Fit of '1': poisson, log link, CONVERGED>
        """
        return self._fit(position_of(self._index, key))

    def __iter__(self) -> Iterator[Fit]:
        return map(self._fit, range(len(self)))

    def __contains__(self, label: Hashable) -> bool:
        return label in self._index

    def _fit(self, position: int) -> Fit:
        labels = replace(self._model_labels, response_name=str(self._index[position]))
        return Fit(member_model(self._executor, self._outcome, self._inference, labels, position))

    def __repr__(self) -> str:
        counts = np.bincount(self._outcome.status, minlength=len(Status))
        listed = ", ".join(f"{count:,} {status}" for status, count in zip(Status, counts, strict=True) if count)
        return f"<Fits of {len(self):,} {self._family.name} models: {listed}>"

    @property
    def names(self) -> list[str]:
        """The design's columns."""
        return list(self._shown.names)

    @property
    def components(self) -> list[Any] | None:
        """What any last axis of the coefficients stands for: parameters, components, or classes but the baseline."""
        return None if self._shown.components is None else list(self._shown.components)

    @property
    def route(self) -> str:
        """How the models were fitted: "host", in NumPy around a compiled row function, or "compiled"."""
        return self._executor.plan.route.value

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self._stack.models is None else self._stack.models

    def _by_model(self, values: np.ndarray) -> ByModel:
        return pd.Series(values, self._index, dtype=values.dtype, copy=True) if self._stack.labelled else values.copy()

    def _by_coefficient(self, flat: np.ndarray) -> ByCoefficient:
        shown = self._shown
        flat = flat if len(shown.cells) == flat.shape[1] else flat[:, shown.cells]
        if self._stack.labelled and shown.components is None:
            return pd.DataFrame(flat, self._index, self.names, copy=False)
        return flat.reshape(len(self), *shown.shape)

    @property
    def params(self) -> ByCoefficient:
        """Estimates: NaN for an invalid model or an aliased column, and infinite or NaN where separated."""
        return self._by_coefficient(self._outcome.estimates.copy())

    @property
    def bse(self) -> ByCoefficient:
        """Standard errors, as in `Fit`. NaN under a shrinking penalty, or with a mean on its edge."""
        return self._by_coefficient(self._inference.standard_errors())

    @property
    def tvalues(self) -> ByCoefficient:
        """`params` over `bse`. With an estimated overdispersion, the signed root of the F statistic of `test`."""
        return self._by_coefficient(self._inference.t_values())

    @property
    def pvalues(self) -> ByCoefficient:
        """Wald p-values, or with an estimated overdispersion or Firth's penalty those of `test`, column by column."""
        return self._by_coefficient(self._inference.p_values())

    def conf_int(
        self,
        alpha: float = 0.05,
        method: Literal["wald", "profile"] | None = None,
        *,
        columns: ColumnChoice | None = None,
    ) -> pd.DataFrame:
        """Confidence intervals: `lower` and `upper`, in a row for each model and coefficient.

        Args:
            alpha: One less the coverage.
            method: "wald", or "profile", which takes about ten refits for each coefficient. The default is "wald".
                With an estimated overdispersion or Firth's penalty it is "profile": what `test` does not reject.
            columns: The names or positions of the columns or terms wanted. The default is all.

        Example:
            >>> from glmjax import fit_many
            >>> fits = fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")
            >>> fits.conf_int(columns="x0").round(2).to_numpy().tolist()
            [[-0.32, 1.71], [-1.71, 0.32]]
        """
        free = self._executor.free
        cells = self._shown.cells
        wanted = np.ones(len(cells), bool)
        if columns is not None:
            wanted[:] = restrictions(self._named(columns), 0, self._stack.layout, free, self._shown)[0][:, cells].any(0)
        if not wanted.any():
            raise ValueError("columns is empty. Name some, or leave it out for all.")
        limits = self._inference.limits(alpha, method, cells[wanted])
        index = pd.MultiIndex.from_frame(self._labels()[np.tile(wanted, len(self))])
        return pd.DataFrame(limits.reshape(-1, 2), index, ["lower", "upper"])

    @property
    def status(self) -> ByModel:
        """Each model's `Status`."""
        return self._by_model(STATUSES[self._outcome.status])

    @property
    def converged(self) -> ByModel:
        """Whether each `status` is CONVERGED."""
        return self._by_model(self._outcome.status == Status.CONVERGED)

    @property
    def n_iter(self) -> ByModel:
        """The solver's iterations."""
        return self._by_model(self._outcome.n_iter)

    @property
    def nobs(self) -> ByModel:
        """The rows that each model used, counted as often as their `freq_weights`."""
        return self._by_model(self._outcome.nobs)

    @property
    def df_resid(self) -> ByModel:
        """Observations less coefficients. NaN for an invalid model."""
        return self._by_model(self._inference.df_resid)

    @property
    def scale(self) -> ByModel:
        """The dispersion: Pearson's statistic over `df_resid` if the family has one, and otherwise 1.

        A joint model's is by maximum likelihood, and is NaN if it has a formula.
        """
        if self._family.dispersion and not self._executor.likelihood.has_scale:
            constant = self._constants().get(DISPERSION)
            return self._by_model(np.full(len(self), np.nan) if constant is None else constant.value)
        return self._by_model(self._inference.scale)

    @property
    def family_params(self) -> dict[str, ByModel]:
        """Each shape parameter, bound or estimated, for each model. NaN where the data say nothing of it."""
        values = {name: np.full(len(self), value) for name, value in self._family.params.items()} | self._outcome.shapes
        for name in self._executor.settings.estimated:
            values[name] = np.where(self._outcome.informative, values[name], np.nan)
        likelihood = self._executor.likelihood
        if isinstance(likelihood, JointLikelihood):
            values = {name: shape for name, shape in values.items() if name not in likelihood.parameters.by_row}
            values |= {name: each.value for name, each in self._constants().items() if name != DISPERSION}
        return {name: self._by_model(shape) for name, shape in values.items()}

    def _constants(self) -> dict[str, Constant]:
        estimates = self._outcome.estimates.reshape(len(self), *self._executor.free.shape)
        return constants(
            self._executor.likelihood, self._model_labels.predicted, estimates, np.full(estimates.shape, np.nan)
        )

    @property
    def thresholds(self) -> ByCoefficient:
        """Each ordinal model's thresholds."""
        cells = threshold_cells(self._executor.likelihood)
        if not len(cells):
            raise AttributeError(f"Only ordinal models have thresholds, and these are of family {self._family.name}.")
        values = self._outcome.estimates[:, cells]
        names = threshold_names(self._stack.classes or range(len(cells) + 1))
        return pd.DataFrame(values, self._index, names) if self._stack.labelled else values

    @property
    def deviance(self) -> ByModel:
        """Each model's deviance. NaN for an invalid one, and for a joint one."""
        return self._by_model(self._inference.deviance)

    @property
    def llf(self) -> ByModel:
        """Each model's log-likelihood, as in `Fit`, at its own `family_params`."""
        return self._by_model(self._inference.llf)

    @property
    def aic(self) -> ByModel:
        """Akaike's criterion. It counts an estimated dispersion and estimated shape parameters, as R does."""
        return self._by_model(aic(self._inference.llf, self._inference.n_parameters))

    @property
    def bic(self) -> ByModel:
        """Schwarz's criterion, with the same parameters as `aic` and `nobs` observations."""
        with np.errstate(divide="ignore", invalid="ignore"):  # an invalid model may have no rows
            return self._by_model(bic(self._inference.llf, self._inference.n_parameters, self._outcome.nobs))

    def predict(
        self,
        new: object = None,
        *,
        offset: PerRow | None = None,
        exposure: PerRow | None = None,
        known: Mapping[str, PerRow] | None = None,
        which: Literal["mean", "linear"] = "mean",
    ) -> pd.DataFrame | np.ndarray:
        """Predict new rows, or all the rows that were given, in every model: (rows, models), and any components last.

        A prediction is NaN for an incomplete row or an invalid model, and with a warning where the fit leaves it open.

        Args:
            new: A frame or a dict of columns for a formula, and otherwise a design for all or one for each model.
            offset, exposure: For the new rows: (rows,), (rows, models) or a column's name. By default, the columns
                that the fit named.
            known: Likewise, by name, the shape values that are known for each row.
            which: "mean" (for classes, the probability of each) or "linear".

        Example:
            >>> from glmjax import fit_many
            >>> fits = fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson")
            >>> fits.predict([[3.0]]).round(3).tolist()
            [[8.0, 0.5]]
        """
        check_which(which)
        labels = self._model_labels
        given = given_shifts(offset, exposure, known, has_new_rows=new is not None)
        self._inference.check_unchanged()
        rows = self._stack if new is None else new_stack(self._executor, labels, new, given)
        values = predict(self._executor, self._outcome, rows, for_mean=which == "mean")
        if which == "linear" and values.ndim == 3:
            values = values[..., self._shown.columns].reshape(*values.shape[:2], *self._shown.shape[1:])
        if values.ndim == 2 and (self._stack.labelled or rows.index is not None):
            return pd.DataFrame(values, rows.index, self._index, copy=False)
        return values

    def _labels(self) -> pd.DataFrame:
        """The model, term and any component of each flat coefficient of each model."""
        axes: dict[str, Any] = {"model": self._index.to_flat_index(), "term": self.names}
        if self.components is not None:
            axes["component"] = self.components
        positions = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
        labels = {name: pd.Index(axes[name], tupleize_cols=False)[at] for name, at in zip(axes, positions, strict=True)}
        return pd.DataFrame(labels)

    def to_frame(self) -> pd.DataFrame:
        """`params`, `bse`, `tvalues` and `pvalues` in a tidy table, with a row for each model and coefficient."""
        figures = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "p_value": self.pvalues}
        frame = self._labels().assign(**{name: np.asarray(values).ravel() for name, values in figures.items()})
        statuses = np.repeat(STATUSES[self._outcome.status], len(self._shown.cells))
        return frame.assign(status=pd.Series(statuses, dtype=object))

    def test(
        self,
        columns: ColumnChoice | None = None,
        method: Literal["lrt", "F", "ql", "wald"] | None = None,
        *,
        contrast: Hypothesis | None = None,
        value: ArrayLike = 0.0,
        parameter: str | None = None,
    ) -> pd.DataFrame:
        """Test in every model that some coefficients, or contrasts of them, are zero.

        Args:
            columns: Names of columns or terms, or positions of coefficients with the intercept at 0.
            method: "lrt", the likelihood ratio; "F", that over an estimated dispersion; "ql", the
                quasi-likelihood F test, moderated across the models; or "wald". The default is "ql" if an
                overdispersion parameter was estimated. Otherwise it is "wald" for a contrast, a value or a `cov_type`,
                "F" with a dispersion, and else "lrt". With Firth's penalty, the ratio is the penalised one.
            contrast: Instead of `columns`, equations such as "a = b", or a matrix L.
            value: What the coefficients or L @ params are under the hypothesis.
            parameter: With several predictors, the one of `components` that is meant. By default, each.

        Returns:
            A row for each model: `estimate` and `se` for a single restriction, `statistic`, `df`,
            `df_resid`, `p_value`, `p_adjusted` (Benjamini-Hochberg) and `status`. The statistic is F where
            `df_resid` is finite, and otherwise chi-square. Last come a scalar family's `mean` response, and for a
            single restriction `shrunken`: the estimate, made finite where a zero group leaves it infinite.

        Raises:
            ValueError: If the test needs an estimate of the variance, and the design has no replicates.

        Example:
            >>> from glmjax import fit_many
            >>> fits = fit_many([[0.0], [0.0], [1.0], [1.0]], [[1, 5], [3, 5], [4, 5], [8, 5]], "poisson")
            >>> fits.test("x0")["p_value"].round(3).tolist()
            [0.041, 1.0]
        """
        if (columns is None) == (contrast is None):
            raise ValueError("Give either columns or contrast.")
        hypothesis = self._named(columns) if contrast is None else contrast
        shown = self._shown if parameter is None else self._shown.only(parameter)
        matrix, values = restrictions(hypothesis, value, self._stack.layout, self._executor.free, shown)
        if not len(matrix) or np.linalg.matrix_rank(matrix) < len(matrix):
            raise ValueError("The hypothesis is empty, or repeats a restriction. Give each once.")
        chosen = self._inference.choose_method(method, matrix, is_plain=contrast is None and not values.any())
        result, estimated = self._inference.test(matrix, values, chosen)
        p_values = result.p_values
        statistic = result.chi_square / np.where(np.isinf(result.df), 1, np.maximum(result.tested, 1))
        table = {} if estimated is None else estimated._asdict()
        table |= {
            "statistic": np.where(np.isnan(p_values), np.nan, statistic),
            "df": result.tested,
            "df_resid": result.df,
            "p_value": p_values,
            "p_adjusted": benjamini_hochberg(p_values),
        }
        frame = pd.DataFrame(table).assign(status=pd.Series(STATUSES[self._outcome.status], dtype=object))
        if self._outcome.mean.ndim == 1:
            frame["mean"] = np.where(self._outcome.valid, self._outcome.mean, np.nan)
        if estimated is not None:
            frame["shrunken"] = shrunken(self._executor, self._outcome, matrix[0], estimated.estimate)
        return frame.set_axis(self._index)

    def _named(self, columns: Any) -> list[str]:
        names = self.names
        chosen = []
        for column in columns if isinstance(columns, Iterable) and not isinstance(columns, str) else [columns]:
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if is_position and -len(names) <= int(column) < len(names):
                column = names[int(column)]
            if not isinstance(column, str) or (column not in names and column not in self._stack.layout.terms):
                raise ValueError(f"{column!r} is not the name or position of a column: {', '.join(names[:12])}.")
            chosen.append(str(column))
        return chosen
