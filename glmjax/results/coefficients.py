"""The first half of `Fit`: the model, how its fit ended, and the coefficients with their covariance."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from glmjax.exponential.family import Family
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.fitting.result import Estimate
from glmjax.inference.tails import two_sided
from glmjax.inference.training import Training
from glmjax.inputs.problem import Labels
from glmjax.penalties import ElasticNet, Firth
from glmjax.solver.status import Status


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
    n_clusters: int | None = None


class Coefficients:
    """Labelled estimates, with what their standard errors depend on. A loaded model has no `training`."""

    def __init__(
        self,
        labels: Labels,
        record: Record,
        found: Estimate,
        training: Training | None,
        covariance_root: np.ndarray | None = None,
    ) -> None:
        self._labels, self._record, self._estimate, self._training = labels, record, found, training
        # Robust or loaded; otherwise formed on first use. A file may hold one although a mean is on its edge.
        self._covariance_root = None if found.mean_on_edge else covariance_root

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

    # The model

    @property
    def family(self) -> Family:
        """The family, with any estimated shape parameters bound."""
        return self._estimate.likelihood.family

    @property
    def link(self) -> str:
        """The link's name."""
        return self._record.link

    @property
    def solver(self) -> str:
        """The back end chosen: "newton", "lbfgs" or "optax"."""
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
        """CONVERGED, SEPARATED, BOUNDARY or MAX_ITER."""
        return self._estimate.status

    @property
    def converged(self) -> bool:
        """Whether `status` is CONVERGED."""
        return self.status == Status.CONVERGED

    @property
    def n_iter(self) -> int:
        """The solver's iterations."""
        return self._estimate.n_iter

    @cached_property
    def _free(self) -> np.ndarray:
        """Which coefficients the model has: a component need not use every column."""
        free, shape = self._labels.layout.free, self._estimate.params.shape
        return np.ones(shape, bool) if free is None else free.reshape(shape)

    @cached_property
    def _limits(self) -> np.ndarray:
        """inf, -inf or NaN for the coefficients that run off, and zero for the others."""
        separation = self._estimate.separation
        return np.zeros(self._free.shape) if separation is None else separation.limits

    def _columns_where(self, flags: np.ndarray) -> list[str]:
        names = self._labels.layout.names if flags.any() else []
        return [names[j] for j in np.flatnonzero(flags.reshape(len(flags), -1).any(1))]

    @property
    def aliased(self) -> list[str]:
        """Columns that earlier ones explain, whose estimates are NaN. In a wide fit, those that explain them too."""
        return self._columns_where(withheld(self._estimate, self._free))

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
        return self._by_coefficient(np.where(withheld(found, self._free), np.nan, values))

    @property
    def _shrunk(self) -> bool:
        return isinstance(self._record.penalty, ElasticNet)

    @property
    def _is_firth(self) -> bool:
        return isinstance(self._record.penalty, Firth)

    @property
    def _has_errors(self) -> bool:
        return self._estimate.root is not None and not self._shrunk and not self._estimate.mean_on_edge

    def _information_root(self) -> np.ndarray:
        """A root of the inverse information, or an error that says why the model has none."""
        if self._shrunk:
            raise ValueError(
                "An elastic-net fit has no standard errors, tests or leverages: its estimates are shrunk. "
                "Refit without the penalty."
            )
        if (root := self._estimate.root) is None:
            raise ValueError(
                f"Standard errors need a Hessian, which is formed for at most {MAX_HESSIAN:,} coefficients, and "
                f"this model has {self._free.size:,}. Estimates and predictions are available; for tests, "
                "compare nested fits with gj.anova."
            )
        return root

    @property
    def _root(self) -> np.ndarray:
        """A root of the covariance of the flat coefficients, given the shape parameters."""
        if self._covariance_root is None:
            self._covariance_root = self._information_root() * np.sqrt(self.scale)
        return self._covariance_root

    @property
    def _joint_root(self) -> np.ndarray:
        """`_root`, with what estimating the shape parameters adds under the canonical link."""
        added = self._estimate.shape_root
        return self._root if added is None else np.hstack([self._root, added])

    @cached_property
    def _finite(self) -> np.ndarray:
        """Which flat coefficients have an ordinary estimate."""
        return (self._estimate.estimable & (self._limits == 0)).ravel()

    def _standard_errors(self) -> np.ndarray:
        return np.where(self._finite, np.linalg.norm(self._joint_root, axis=1), np.nan)

    @property
    def bse(self) -> Any:
        """Standard errors, from the expected information or the chosen `cov_type`.

        They are NaN under an elastic net, and if a fitted mean is on the edge of its range.
        """
        return self._by_coefficient(np.full(self._free.size, np.nan) if self._shrunk else self._standard_errors())

    @property
    def tvalues(self) -> Any:
        """The estimates over their standard errors."""
        return self.params / self.bse

    @property
    def _df_test(self) -> float:
        """The degrees of freedom of t, and of F's denominator. Infinite for the normal and chi-square."""
        if self._record.n_clusters is not None:
            return self._record.n_clusters - 1
        return self.df_resid if self.family.dispersion else np.inf

    @property
    def _wald_pvalues(self) -> Any:
        return self._by_coefficient(two_sided(self.tvalues.to_numpy(), self._df_test))

    def cov_params(self) -> pd.DataFrame:
        """The covariance of the estimates; for a vector family, labelled by (column, component)."""
        root = np.where(self._finite[:, None], self._joint_root, 0)
        covariance = np.where(self._finite[:, None] & self._finite, root @ root.T, np.nan)
        return pd.DataFrame(covariance, self._flat_names, self._flat_names)

    # Degrees of freedom and the dispersion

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
        return _whole(self.nobs * (self.family.dim or 1) - self.rank)

    @property
    def pearson_chi2(self) -> float:
        """The sum of the squared Pearson residuals."""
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


def withheld(found: Estimate, free: np.ndarray) -> np.ndarray:
    """The coefficients that aliasing leaves without an estimate."""
    return free & (~found.estimable if found.confounded is None else ~found.estimable | found.confounded)


def _whole(count: float) -> float:
    """An integer, if `count` is one but for the rounding of a sum of weights."""
    return round(count) if abs(count - round(count)) <= 1e-13 * abs(count) else count
