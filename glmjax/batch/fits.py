"""`Fits`: the results of a batch."""

from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from glmjax.batch import kernels, testing
from glmjax.batch.engine import Engine
from glmjax.batch.moderation import benjamini_hochberg
from glmjax.batch.outcome import Outcome
from glmjax.core.solver.status import Status
from glmjax.penalties import ElasticNet
from glmjax.results.tails import two_sided, upper_tail
from glmjax.results.wald import restrictions

_STATUSES = np.array(list(Status), object)


class Fits:
    """The models that `fit_many` fitted, a row each.

    Results are pandas objects if `X` or `Y` had labels, and NumPy arrays otherwise. A vector family's
    coefficients are always arrays, (m, p, k). `deviance` and `test` read the inputs again.
    """

    def __init__(self, engine: Engine, outcome: Outcome) -> None:
        self._engine, self._outcome, self._stack = engine, outcome, engine.stack
        self._family = engine.model.family

    def __len__(self) -> int:
        return self._stack.m

    def __repr__(self) -> str:
        counts = np.bincount(self._outcome.status, minlength=len(Status))
        listed = ", ".join(f"{count:,} {status}" for status, count in zip(Status, counts, strict=True) if count)
        return f"<Fits of {len(self):,} {self._family.name} models: {listed}>"

    @property
    def names(self) -> list[str]:
        """The design's columns."""
        return list(self._stack.layout.names)

    @property
    def components(self) -> list[Any] | None:
        """What the last axis of a vector family's coefficients stands for: for labels, the classes but the baseline."""
        family, classes = self._family, self._stack.classes
        if family.dim is None:
            return None
        if not family.facts.categorical:
            return [f"eta{j}" for j in range(family.dim)]
        return [label for j, label in enumerate(classes or range(family.dim + 1)) if j != (family.baseline or 0)]

    @property
    def _index(self) -> pd.Index:
        return pd.RangeIndex(len(self)) if self._stack.models is None else self._stack.models

    def _by_model(self, values: np.ndarray) -> Any:
        return pd.Series(values, self._index, dtype=values.dtype, copy=True) if self._stack.labelled else values.copy()

    def _by_coefficient(self, flat: np.ndarray) -> Any:
        if self._stack.labelled and not self._family.is_vector:
            return pd.DataFrame(flat, self._index, self.names, copy=False)
        return flat.reshape(len(self), *self._engine.free.shape)

    def _blanked(self, values: np.ndarray) -> np.ndarray:
        """No figure for a model that could not be fitted."""
        return np.where(self._outcome.status == Status.INVALID, np.nan, values)

    @cached_property
    def _df_resid(self) -> np.ndarray:
        return self._blanked(self._outcome.nobs * self._engine.free[0].size - self._outcome.rank)

    @cached_property
    def _scale(self) -> np.ndarray:
        if not self._family.dispersion:
            return np.ones(len(self))
        return self._outcome.pearson / np.where(self._df_resid > 0, self._df_resid, np.nan)

    @property
    def _df_test(self) -> np.ndarray:
        return self._df_resid if self._family.dispersion else np.full(len(self), np.inf)

    def _bse(self) -> np.ndarray:
        outcome = self._outcome
        variances = outcome.variances * self._scale[:, None]
        if outcome.shape_root is not None:
            variances += (outcome.shape_root**2).sum(2)
        variances[~np.isfinite(outcome.estimates)] = np.nan
        variances[:, ~self._engine.free.ravel() | (self._engine.recipe.l1_ratio is not None)] = np.nan
        return np.sqrt(variances, out=variances)

    def _tvalues(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._outcome.estimates / self._bse()

    @property
    def params(self) -> Any:
        """Estimates: NaN for an invalid model or an aliased column, and infinite or NaN where separated."""
        return self._by_coefficient(self._outcome.estimates.copy())

    @property
    def bse(self) -> Any:
        """Standard errors, from the expected information. An elastic-net fit has none."""
        return self._by_coefficient(self._bse())

    @property
    def tvalues(self) -> Any:
        return self._by_coefficient(self._tvalues())

    @property
    def pvalues(self) -> Any:
        """Wald p-values, which take shape parameters as known. With few rows, `test` holds its level better."""
        return self._by_coefficient(two_sided(self._tvalues(), self._df_test[:, None]))

    @property
    def status(self) -> Any:
        return self._by_model(_STATUSES[self._outcome.status])

    @property
    def converged(self) -> Any:
        return self._by_model(self._outcome.status == Status.CONVERGED)

    @property
    def n_iter(self) -> Any:
        return self._by_model(self._outcome.n_iter)

    @property
    def nobs(self) -> Any:
        return self._by_model(self._outcome.nobs)

    @property
    def df_resid(self) -> Any:
        return self._by_model(self._df_resid)

    @property
    def scale(self) -> Any:
        return self._by_model(self._blanked(self._scale))

    @property
    def family_params(self) -> dict[str, Any]:
        """Each shape parameter, bound or estimated, for each model. NaN where the data say nothing of it."""
        values = {name: np.full(len(self), value) for name, value in self._family.params.items()} | self._outcome.shape
        for name in self._engine.settings.estimated:
            values[name] = np.where(self._outcome.informative, values[name], np.nan)
        return {name: self._by_model(shape) for name, shape in values.items()}

    def _check_unchanged(self) -> None:
        """The inputs are not copied, so their rows are summed again and compared with the fit's sums."""
        valid = np.flatnonzero(self._outcome.status != Status.INVALID)
        rtol = np.finfo(self._engine.settings.dtype).eps ** 0.6
        if len(valid):
            sums = self._engine.measure(kernels.checksum, valid, self._outcome.at(valid))
            if not np.allclose(sums, self._outcome.checksum[valid], rtol=rtol, atol=0):
                raise ValueError("The inputs were changed after fit_many, and this needs them. Fit again, on copies.")

    @cached_property
    def _deviance(self) -> np.ndarray:
        self._check_unchanged()
        return testing.deviances(self._engine, self._outcome)

    @property
    def deviance(self) -> Any:
        return self._by_model(self._deviance)

    def to_frame(self) -> pd.DataFrame:
        """A tidy table with a row for each model and coefficient."""
        axes: dict[str, Any] = {"model": self._index.to_flat_index(), "term": self.names}
        if self.components is not None:
            axes["component"] = self.components
        positions = np.indices([len(axis) for axis in axes.values()]).reshape(len(axes), -1)
        labels = {name: pd.Index(axes[name], tupleize_cols=False)[at] for name, at in zip(axes, positions, strict=True)}
        figures = {"estimate": self.params, "se": self.bse, "statistic": self.tvalues, "p_value": self.pvalues}
        frame = pd.DataFrame(labels | {name: np.asarray(values).ravel() for name, values in figures.items()})
        return frame.assign(status=pd.Series(_STATUSES[self._outcome.status[positions[0]]], dtype=object))

    def test(
        self, columns: Any = None, method: str | None = None, *, contrast: Any = None, value: Any = 0.0
    ) -> pd.DataFrame:
        """Test in every model that some coefficients are zero.

        Args:
            columns: Names of columns or terms, or positions of coefficients with the intercept at 0.
            method: "lrt", the likelihood ratio; "F", that over an estimated dispersion; "ql", the
                quasi-likelihood F test, moderated across the models; or "wald". The default is "ql" if an
                overdispersion parameter was estimated, "F" with a dispersion, and otherwise "lrt".
            contrast: Instead of `columns`, equations such as "a = b", or a matrix L. Tested by "wald".
            value: For a Wald test, what the coefficients or L @ params are under the hypothesis.

        Returns:
            A row for each model: `estimate` and `se` for a single restriction, `statistic`, `df`,
            `df_resid`, `p_value`, `p_adjusted` (Benjamini-Hochberg) and `status`. The statistic is F for "F" and
            "ql", and for "wald" with a dispersion. Otherwise it is chi-square, and `df_resid` is infinite.
            Under "ql", `se` uses the test's own dispersion, and so differs from `bse`.
        """
        engine, outcome = self._engine, self._outcome
        if (columns is None) == (contrast is None):
            raise ValueError("Give either columns or contrast.")
        matrix, values = restrictions(
            self._named(columns) if contrast is None else contrast, value, self._stack.layout, engine.free
        )
        if not len(matrix) or np.linalg.matrix_rank(matrix) < len(matrix):
            raise ValueError("The hypothesis is empty, or repeats a restriction. Give each once.")
        method = self._method(method, needs_wald=contrast is not None or bool(values.any()))
        self._check_unchanged()

        dropped, first = np.asarray(matrix.any(0)).reshape(engine.free.shape), matrix[0].argmax()
        table = {"estimate": outcome.estimates[:, first], "se": self._bse()[:, first]}
        if method == "wald":
            wald = testing.wald(engine, outcome, matrix, values, self._scale)
            result = testing.Tested(wald.chi_square, np.full(len(self), len(matrix)), self._df_test)
            if contrast is not None:
                table = {"estimate": wald.estimates[:, 0], "se": wald.errors[:, 0]}
        elif method == "ql":
            result, variances = testing.quasi_likelihood(engine, outcome, dropped)
            table["se"] = np.sqrt(variances[:, first])
        else:
            gained, tested = testing.deviance_gained(engine, outcome, dropped)
            df = self._df_resid if method == "F" else np.full(len(self), np.inf)
            with np.errstate(all="ignore"):
                result = testing.Tested(gained / self._scale, tested, df)

        p_values = upper_tail(result.chi_square, result.tested, result.df)
        is_ratio = method in ("F", "ql") or (method == "wald" and self._family.dispersion)
        statistic = result.chi_square / (np.maximum(result.tested, 1) if is_ratio else 1)
        table = (table if len(matrix) == 1 else {}) | {
            "statistic": np.where(np.isnan(p_values), np.nan, statistic),
            "df": result.tested,
            "df_resid": result.df,
            "p_value": p_values,
            "p_adjusted": benjamini_hochberg(p_values),
        }
        frame = pd.DataFrame(table).assign(status=pd.Series(_STATUSES[outcome.status], dtype=object))
        return frame.set_axis(self._index)

    def _named(self, columns: Any) -> list[str]:
        names, found = self.names, []
        for column in [columns] if isinstance(columns, str | Integral) else list(columns):
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if is_position and -len(names) <= int(column) < len(names):
                column = names[int(column)]
            if column not in names and column not in self._stack.layout.terms:
                raise ValueError(f"{column!r} is not the name or position of a column: {', '.join(names[:12])}.")
            found.append(str(column))
        return found

    def _method(self, method: str | None, needs_wald: bool) -> str:
        family, settings = self._family, self._engine.settings
        if isinstance(settings.penalty, ElasticNet):
            raise ValueError("Elastic-net fits have no tests: their estimates are shrunk. Refit without the penalty.")
        needs_wald |= settings.penalty is not None or self._outcome.shape_root is not None
        if method is None and needs_wald:
            return "wald"
        if method is None:
            return "ql" if family.facts.overdispersion in settings.estimated else "F" if family.dispersion else "lrt"
        if method not in ("lrt", "F", "ql", "wald"):
            raise ValueError(f'method must be "lrt", "F", "ql" or "wald", not {method!r}.')
        if needs_wald and method != "wald":
            raise ValueError(
                "A contrast, a value other than zero, a Firth penalty, and a shape estimated under the canonical "
                'link each need method="wald".'
            )
        if method == "F" and not family.dispersion:
            raise ValueError(f'An F test needs a dispersion, which {family.name} lacks. Use "lrt" or "ql".')
        return method
