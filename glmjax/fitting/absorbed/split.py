"""A design as sets of effects and a few dense slopes. Its coefficients are the effects, and then the slopes.

Here every set has all its levels, and there is no intercept. The largest set carries the constant.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.kernels import Dense, Design, Stored
from glmjax.designs.matrix import Matrix
from glmjax.fitting.absorbed.information import Information
from glmjax.fitting.absorbed.levels import Levels
from glmjax.fitting.data import Data

_RTOL = 1e-9


def read_levels(matrix: Matrix, effects: tuple[np.ndarray, ...]) -> Levels:
    """The rows' levels in the sets of `Data.effects`. A row with none of a set's columns is at its baseline, 0."""
    set_of = np.full(matrix.width, -1)
    code_of = np.zeros(matrix.width, np.intp)
    for number, columns in enumerate(effects):
        set_of[columns[columns >= 0]] = number
        code_of[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
    codes = np.zeros((len(effects), matrix.n), np.intp)
    for rows, design, _ in matrix.blocks():
        for columns, values in _entries(design):
            if (number := set_of[columns.max(initial=0)]) >= 0:
                codes[number, rows] += code_of[columns] * (values != 0)
    return Levels(tuple(codes), tuple(map(len, effects)))


def _entries(design: Stored) -> Iterator[tuple[Any, Any]]:
    """The positions and the values of a formula's block, in runs that each lie within one term."""
    if isinstance(design, Dense):
        yield from zip(np.arange(design.width), design.values.T, strict=True)
    else:
        yield from zip(np.array(design.dense_at, int), design.dense.T, strict=True)
        yield from zip(design.columns.T, design.values.T, strict=True)


@dataclass(frozen=True)
class Split(Design):
    """The rows of a model with `Data.effects`.

    Attributes:
        slopes: (n, p), a column at a time in memory.
        columns: For each coefficient, its column in the user's design, or -1 for a baseline level.
        user_width: The columns of that design.
    """

    levels: Levels
    slopes: np.ndarray
    columns: np.ndarray
    user_width: int

    @staticmethod
    def of(data: Data) -> "Split":
        slopes = np.asfortranarray(data.matrix.select(data.slope_columns).to_numpy())
        levels = read_levels(data.matrix, data.effects)
        return Split(levels, slopes, np.concatenate([*data.effects, data.slope_columns]), data.matrix.width)

    @property
    def width(self) -> int:  # type: ignore[override]
        return self.levels.width + self.slopes.shape[1]

    def subset(self, rows: np.ndarray) -> "Split":
        return replace(self, levels=self.levels.subset(rows), slopes=self.slopes.T.take(rows, axis=1).T)

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        effects, slopes = np.split(coefficients, [self.levels.width])
        return self.levels.times(effects) + np.einsum("ij,j->i", self.slopes, slopes)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.levels.totals(values), np.einsum("ij,i->j", self.slopes, values)])

    def project(self, target: np.ndarray) -> np.ndarray:
        information = Information(self.levels, np.ones(len(target)), self.slopes)
        return information.solve(self.rmatvec(target), _RTOL, np.finfo(float).eps ** 2 * (target**2).sum()).values

    def to_sparse(self) -> Any:
        return scipy.sparse.hstack([self.levels.dummies(), scipy.sparse.csr_array(self.slopes)], format="csr")

    @property
    def has_baseline(self) -> bool:
        """Whether the user's intercept is the first level of the largest set."""
        return bool(self.columns[0] < 0)

    @cached_property
    def to_user(self) -> Any:
        """The sparse map to the user's coefficients, from those whose other sets have zero at their baselines."""
        own = np.flatnonzero(self.columns >= 0)
        entries = [(self.columns[own], own, np.ones(len(own)))]
        if self.has_baseline:
            others = self.columns[1 : self.levels.sizes[0]]
            entries.append((np.r_[0, others], np.zeros(len(others) + 1, int), np.r_[1, -np.ones(len(others))]))
        rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
        return scipy.sparse.csr_array((values, (rows, columns)), shape=(self.user_width, self.width))

    def from_user(self, params: np.ndarray, has_intercept: bool) -> np.ndarray:
        """The coefficients that give the same linear predictor as the user's `params`."""
        coefficients = np.where(self.columns >= 0, params[self.columns], 0)
        coefficients[self.levels.places[0]] += params[0] if has_intercept else 0
        return coefficients

    def user_mask(self, flags: np.ndarray) -> np.ndarray:
        """The user's coefficients that stand for the flagged ones."""
        mask = np.zeros(self.user_width, bool)
        mask[self.columns[flags & (self.columns >= 0)]] = True
        mask[0] |= self.has_baseline and flags[0]
        return mask
