"""How a response stands for T(y): as numbers, or as classes of which one is the baseline.

The methods take NumPy or JAX arrays and answer in kind. With NumPy input only a family's own functions are compiled.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.definition import Definition
from glmjax.runtime.arrays import Values
from glmjax.runtime.messages import listing
from glmjax.runtime.precision import is_traced
from glmjax.runtime.rowwise import rowwise


class Statistics(NamedTuple):
    """One model's response as a family reads it.

    Attributes:
        y: The response as the family's facts take it.
        t: T(y) per trial, (n,) or (n, k).
        trials: Each row's number of trials: one by default, and negative where the counts are impossible.
    """

    y: Values
    t: Values
    trials: Values


class Encoding(ABC):
    """What differs between a response of numbers and one of classes. A family holds one as `encoding`.

    `classes` are always all the labels of a response, and `components` the labels of eta's components.

    Attributes:
        canonical_link_name: What summaries call the canonical link.
        has_trials: Whether a row may sum several trials.
    """

    canonical_link_name: ClassVar[str]
    has_trials: bool

    def read(self, family: Definition, y: Values, trials: Values | None, name: str = "y") -> Statistics:
        """Read one model's (n, ...) response, which errors call `name`. See `Family.read`."""
        if trials is not None and not family.facts.trials:
            raise ValueError(f"Family {family.name} takes no `trials`. Use binomial, or `weights`.")
        xp = _namespace(family, y, trials)
        y, t, trials = self._statistics(family, y, trials, name, xp)
        if family.is_vector and t.ndim == 1:
            t = t[:, None]
        if t.ndim != 1 + family.is_vector or (family.is_vector and family.facts.dim not in ("data", t.shape[1])):
            raise ValueError(
                f"Family {family.name} needs {family.dim or 1} value(s) of T(y) a row, but the response {name!r} "
                f"gives {int(np.prod(t.shape[1:]))}. Check the response's columns and the family's `dim` and "
                "`statistic`; to fit one model per column use fit_many."
            )
        if trials is None:
            return Statistics(y, t, xp.broadcast_to(np.ones((), y.dtype), len(y)))
        has_count = abs(y) > 0 if y.ndim == 1 else (abs(y) > 0).any(axis=1)
        impossible = (trials == 0) & has_count
        with np.errstate(invalid="ignore"):
            per_trial = (t.T / xp.where(trials > 0, trials, 1)).T
        return Statistics(y, per_trial, xp.where(impossible, -1, trials))

    @abstractmethod
    def _statistics(
        self, family: Definition, y: Values, trials: Values | None, name: str, xp: ModuleType
    ) -> Statistics:
        """Return y, T(y) summed over the trials, and the trials or None."""

    @abstractmethod
    def has_density(self, family: Definition, y: Values) -> Values:
        """Return which rows the base measure allows. See `Family.has_density`."""

    @abstractmethod
    def by_position(self, classes: Sequence | None) -> "Encoding":
        """Return the encoding of the same response with its classes numbered from zero."""

    @abstractmethod
    def component_names(self, dim: int, classes: Sequence | None) -> tuple:
        """Return the labels of eta's components."""

    @abstractmethod
    def component_title(self, component: Any, classes: Sequence | None) -> str:
        """Return the heading of one component's coefficients."""

    @abstractmethod
    def statistic_names(self, components: tuple | None) -> tuple | None:
        """Return the labels of T's components."""

    @abstractmethod
    def mean_names(self, components: tuple | None, classes: tuple | None) -> tuple | None:
        """Return the labels of the columns of `all_means`."""

    @abstractmethod
    def labels_agree(self, components: Sequence | None, classes: Sequence | None) -> bool:
        """Return whether a response could have given these labels."""

    @abstractmethod
    def with_baseline(self, t: np.ndarray, classes: Sequence | None, totals: Any = 1) -> np.ndarray:
        """Return rows of T(y) with a column for every class, so that they sum to `totals`."""

    @abstractmethod
    def all_means(self, mean: Array, log_partition: Callable[[Array], Array], eta: Array) -> Array:
        """Return one row's mean of T(y) as it is reported: with every class. Call `by_position` first."""

    @abstractmethod
    def mean_limits(self, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return confidence limits for a vector family's `all_means`, given the half-width on the mean's scale."""


@dataclass(frozen=True)
class Numbers(Encoding):
    """A response of numbers. If it has trials, it may be two columns, of successes and of failures."""

    has_trials: bool = False
    canonical_link_name: ClassVar[str] = "canonical"

    def _statistics(
        self, family: Definition, y: Values, trials: Values | None, name: str, xp: ModuleType
    ) -> Statistics:
        if self.has_trials and not family.is_vector and y.shape[1:] == (2,):
            if trials is not None:
                raise ValueError(f"The response {name!r} holds successes and failures, so leave `trials` out.")
            trials = y.sum(axis=1)
            y = xp.where(xp.isnan(y[:, 1]), np.nan, y[:, 0])
        if family.facts.statistic is None:
            return Statistics(y, y, trials)
        t = _map_rows(Definition.statistic, family, y)
        return Statistics(y, t[:, 0] if t.shape[1:] == (1,) else t, trials)

    def has_density(self, family: Definition, y: Values) -> Values:
        if not family.is_vector or family.facts.log_base_measure is None:
            return np.True_
        return _map_rows(_has_base_measure_at, family, y)

    def by_position(self, classes: Sequence | None) -> "Numbers":
        return self

    def component_names(self, dim: int, classes: Sequence | None) -> tuple:
        return tuple(f"eta{j}" for j in range(dim))

    def component_title(self, component: Any, classes: Sequence | None) -> str:
        return str(component)

    def statistic_names(self, components: tuple | None) -> tuple | None:
        if components is None or components != self.component_names(len(components), None):
            return components
        return tuple(f"T{j}" for j in range(len(components)))

    def mean_names(self, components: tuple | None, classes: tuple | None) -> tuple | None:
        return self.statistic_names(components)

    def labels_agree(self, components: Sequence | None, classes: Sequence | None) -> bool:
        return classes is None or len(classes) == 2  # Text or booleans may stand for 0 and 1.

    def with_baseline(self, t: np.ndarray, classes: Sequence | None, totals: Any = 1) -> np.ndarray:
        return t

    def all_means(self, mean: Array, log_partition: Callable[[Array], Array], eta: Array) -> Array:
        return mean

    def mean_limits(self, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return mean - margin, mean + margin


@dataclass(frozen=True)
class Classes(Encoding):
    """A response that counts classes. T(y) leaves out the baseline, and a row's total is its number of trials.

    Attributes:
        baseline: The label of the class that the others are compared with; None for the first.
    """

    baseline: Any = None
    has_trials = True
    canonical_link_name: ClassVar[str] = "logit"

    def baseline_position(self, classes: Sequence) -> int:
        """Return where the baseline is among the classes."""
        if self.baseline is None:
            return 0
        if self.baseline not in classes:
            raise ValueError(f"The baseline {self.baseline!r} is not one of the classes: {listing(classes)}.")
        return list(classes).index(self.baseline)

    def _statistics(
        self, family: Definition, y: Values, trials: Values | None, name: str, xp: ModuleType
    ) -> Statistics:
        position = 0 if self.baseline is None else self.baseline
        if y.ndim != 2 or position not in range(y.shape[1]):
            raise ValueError(
                f"Here family {family.name} takes a column of counts or indicators for each class, as from "
                "jax.nn.one_hot, and the position of a column as its baseline."
            )
        totals = xp.where((y < 0).any(axis=1), -1, y.sum(axis=1))
        counts = xp.delete(y, position, axis=1)
        return Statistics(counts, counts, totals)

    def has_density(self, family: Definition, y: Values) -> Values:
        return np.True_

    def by_position(self, classes: Sequence | None) -> "Classes":
        return self if classes is None else Classes(self.baseline_position(classes))

    def component_names(self, dim: int, classes: Sequence | None) -> tuple:
        labels = list(range(dim + 1) if classes is None else classes)
        del labels[self.baseline_position(labels)]
        return tuple(labels)

    def component_title(self, component: Any, classes: Sequence | None) -> str:
        assert classes is not None
        return f"{component} against {classes[self.baseline_position(classes)]}"

    def statistic_names(self, components: tuple | None) -> tuple | None:
        return components

    def mean_names(self, components: tuple | None, classes: tuple | None) -> tuple | None:
        return classes

    def labels_agree(self, components: Sequence | None, classes: Sequence | None) -> bool:
        if not classes or components is None:
            return False
        return self.component_names(len(classes) - 1, classes) == tuple(components)

    def with_baseline(self, t: np.ndarray, classes: Sequence | None, totals: Any = 1) -> np.ndarray:
        position = self.by_position(classes).baseline or 0
        return np.insert(t, position, totals - t.sum(axis=1), axis=1)

    def all_means(self, mean: Array, log_partition: Callable[[Array], Array], eta: Array) -> Array:
        # One minus the others would lose a small probability. T is zero for the baseline, so its own is exp(-A).
        return jnp.insert(mean, self.baseline or 0, jnp.exp(-log_partition(eta)))

    def mean_limits(self, mean: np.ndarray, margin: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # The limits are symmetric in the logit, so they stay between 0 and 1.
        odds_ratio = np.exp(margin / (mean * (1 - mean)))
        return mean / (mean + (1 - mean) * odds_ratio), mean / (mean + (1 - mean) / odds_ratio)


def _namespace(family: Definition, *arrays: Any) -> ModuleType:
    on_device = is_traced(family.bound) or any(isinstance(array, Array) for array in arrays)
    return jnp if on_device else np


def _map_rows(function: Callable[[Definition, Array], Array], family: Definition, y: Values) -> Values:
    if _namespace(family, y) is np:
        return rowwise(function, family, y)
    return jax.vmap(lambda row: function(family, row))(y)


def _has_base_measure_at(family: Definition, y: Array) -> Array:
    assert family.facts.log_base_measure is not None
    one = jnp.ones((), y.dtype)
    return family.apply(family.facts.log_base_measure, y, dispersion=one, trials=one) > -jnp.inf
