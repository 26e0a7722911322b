"""A design as sets of effects and a few dense slopes. Its coefficients are the effects, and then the slopes.

Here every set has all its levels, and there is no intercept. The largest set carries the constant.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.kernels import Design
from glmjax.designs.matrix import Matrix
from glmjax.fitting.absorbed.information import Information
from glmjax.fitting.absorbed.levels import Levels
from glmjax.fitting.data import Data

_RTOL = 1e-9


def read_levels(matrix: Matrix, effects: tuple[np.ndarray, ...]) -> Levels:
    """The rows' levels in the sets of `Data.effects`."""
    # A row's code is its product with the levels' positions. The baseline is first, so a row without a column gets 0.
    positions = np.zeros((matrix.width, len(effects)))
    for position, columns in zip(positions.T, effects, strict=True):
        position[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
    return Levels(tuple(codes.astype(np.intp) for codes in matrix.times(positions).T), tuple(map(len, effects)))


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
        return self.levels.times(effects) + np.einsum("ij,j...->i...", self.slopes, slopes)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([self.levels.totals(values), np.einsum("ij,i->j", self.slopes, values)])

    def project(self, target: np.ndarray) -> np.ndarray:
        information = Information(self.levels, np.ones(len(target)), self.slopes)
        return information.solve(self.rmatvec(target), _RTOL, np.finfo(float).eps ** 2 * (target**2).sum()).values

    def explicit(self) -> Any:
        """As a sparse matrix."""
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
