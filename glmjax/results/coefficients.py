"""Which of a model's coefficients a user sees as `params`, and what the others stand for.

A joint model holds every parameter as a linear predictor. A constant shape or dispersion is reported on its own scale,
and thresholds in a table of their own.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.shapes import shape_of

_STEPS = np.array([-1e-5, 0, 1e-5])  # of a central difference, which is good to ten digits and compiles nothing


class Constant(NamedTuple):
    """A shape parameter or the dispersion, with its standard error by the delta method. Arrays in a batch."""

    value: np.ndarray
    se: np.ndarray


@dataclass(frozen=True)
class Shown:
    """The part of the (columns, predictors) table of coefficients that is shown.

    Attributes:
        free: Which coefficients the model has.
        rows, columns: The positions shown.
        names, components: Their labels. With one predictor, `components` is None and results have no axis for it.
        are_parameters: Whether the predictors are a joint model's, and not components of one eta.
    """

    free: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    names: list[str]
    components: tuple | None
    are_parameters: bool = False

    @staticmethod
    def of(
        likelihood: Likelihood, free: np.ndarray, names: list[str], components: tuple | None, predicted: Sequence
    ) -> "Shown":
        table = free.reshape(len(free), -1)
        if not isinstance(likelihood, JointLikelihood):
            return Shown(table, np.arange(len(table)), np.arange(table.shape[1]), names, components)
        parameters = likelihood.parameters
        columns = np.flatnonzero([name in (*parameters.linked, *predicted) for name in parameters.names])
        rows = np.flatnonzero(table[:, columns].any(1))
        shown = tuple(parameters.names[k] for k in columns)
        return Shown(
            table, rows, columns, [names[j] for j in rows], shown if len(shown) > 1 else None, are_parameters=True
        )

    @property
    def cells(self) -> np.ndarray:
        """Their positions among the flat coefficients."""
        return (self.rows[:, None] * self.free.shape[1] + self.columns).ravel()

    @property
    def mask(self) -> np.ndarray:
        """Which coefficients are both free and shown."""
        return self.free & np.isin(np.arange(self.free.size), self.cells).reshape(self.free.shape)

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows),) if self.components is None else (len(self.rows), len(self.columns))

    def only(self, component: object) -> "Shown":
        """One of the predictors."""
        if component not in (self.components or ()):
            has = ", ".join(map(repr, self.components or ())) or "only one, so leave it out"
            raise ValueError(f"{component!r} is not one of the model's predictors. It has {has}.")
        assert self.components is not None
        return replace(self, columns=self.columns[[self.components.index(component)]], components=None)

    def flat_index(self) -> pd.Index:
        if self.components is None:
            return pd.Index(self.names)
        return pd.MultiIndex.from_product([self.names, self.components])


def constants(
    likelihood: Likelihood, predicted: Sequence, params: np.ndarray, errors: np.ndarray
) -> dict[str, Constant]:
    """A joint model's shapes that have no formula, from (..., columns, predictors) estimates and standard errors."""
    if not isinstance(likelihood, JointLikelihood):
        return {}
    result = {}
    for k, name in enumerate(likelihood.parameters.names):
        if name in likelihood.parameters.shapes and name not in predicted:
            predictor = params[..., 0, k]
            below, value, above = (shape_of(predictor + step, *likelihood.range_of(name)) for step in _STEPS)
            with np.errstate(invalid="ignore"):
                slope = (above - below) / np.ptp(_STEPS)
            result[name] = Constant(value, slope * errors[..., 0, k])
    return result


def threshold_cells(likelihood: Likelihood) -> np.ndarray:
    """Where the thresholds are among the flat coefficients: they are intercepts."""
    if not isinstance(likelihood, JointLikelihood):
        return np.arange(0)
    return np.flatnonzero(np.isin(likelihood.parameters.names, likelihood.parameters.thresholds))


def threshold_names(classes: Sequence | None) -> list[str]:
    return [f"{below}|{above}" for below, above in pairwise(classes or ())]
