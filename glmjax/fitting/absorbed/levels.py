"""Sets of effects as integer codes: the design D of their dummies, which is never formed."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

_CELLS_PER_ROW = 4  # up to here, marking the cells of a whole cross table is quicker than sorting the rows


@dataclass(frozen=True)
class CrossTable:
    """The cells of two sets that have rows, in the order of a CSR matrix."""

    cell_of_row: np.ndarray
    columns: np.ndarray
    starts: np.ndarray
    shape: tuple[int, int]

    @staticmethod
    def of(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> "CrossTable":
        keys = first * shape[1] + second
        if shape[0] * shape[1] <= _CELLS_PER_ROW * len(keys):
            is_used = np.zeros(shape[0] * shape[1], bool)
            is_used[keys] = True
            cells = np.flatnonzero(is_used)
            cell_of_row = np.cumsum(is_used).take(keys) - 1
        else:
            cells, cell_of_row = np.unique(keys, return_inverse=True)
        rows, columns = np.divmod(cells, shape[1])
        starts = np.r_[0, np.bincount(rows, minlength=shape[0]).cumsum()]
        index = scipy.sparse.get_index_dtype(maxval=len(keys) + max(shape))
        return CrossTable(cell_of_row, columns.astype(index), starts.astype(index), shape)

    def totals(self, weights: np.ndarray) -> Any:
        """The sparse table of the sums of the rows' `weights`."""
        return self.holding(np.bincount(self.cell_of_row, weights, len(self.columns)))

    def holding(self, values: np.ndarray) -> Any:
        return scipy.sparse.csr_array((values, self.columns, self.starts), shape=self.shape)


@dataclass(frozen=True)
class Levels:
    """Each row's level in each set, the largest set first. Effects are numbered through all the sets in turn."""

    codes: tuple[np.ndarray, ...]
    sizes: tuple[int, ...]

    @property
    def n(self) -> int:
        return len(self.codes[0])

    @property
    def width(self) -> int:
        return sum(self.sizes)

    @cached_property
    def places(self) -> list[slice]:
        """Where each set is among the effects."""
        return [slice(*ends) for ends in pairwise(np.cumsum((0, *self.sizes)).tolist())]

    @cached_property
    def counts(self) -> np.ndarray:
        """The rows of each level."""
        return np.concatenate([np.bincount(c, minlength=size) for c, size in zip(self.codes, self.sizes, strict=True)])

    @cached_property
    def tables(self) -> dict[tuple[int, int], CrossTable]:
        """The cross table of each pair of sets."""
        return {
            (s, t): CrossTable.of(self.codes[s], self.codes[t], (self.sizes[s], self.sizes[t]))
            for s, t in combinations(range(len(self.sizes)), 2)
        }

    def subset(self, rows: np.ndarray) -> "Levels":
        """Some rows. A level that is left without any keeps its number."""
        return Levels(tuple(codes[rows] for codes in self.codes), self.sizes)

    def dummies(self) -> Any:
        """D, as a sparse matrix."""
        columns = np.column_stack([codes + place.start for codes, place in zip(self.codes, self.places, strict=True)])
        starts = np.arange(self.n + 1) * len(self.sizes)
        return scipy.sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(self.n, self.width))

    def times(self, effects: np.ndarray) -> np.ndarray:
        """D @ effects."""
        if effects.ndim > 1:
            return _by_column(self.times, effects, self.n)
        total = effects[self.places[0]].take(self.codes[0])
        for codes, place in zip(self.codes[1:], self.places[1:], strict=True):
            total += effects[place].take(codes)
        return total

    def totals(self, values: np.ndarray) -> np.ndarray:
        """D' values: their sums within each level."""
        if values.ndim > 1:
            return _by_column(self.totals, values, self.width)
        sums = [np.bincount(codes, values, size) for codes, size in zip(self.codes, self.sizes, strict=True)]
        return np.concatenate(sums, dtype=float)


def _by_column(function: Any, values: np.ndarray, length: int) -> np.ndarray:
    result = np.empty((length, values.shape[1]), order="F")
    for j, column in enumerate(values.T):
        result[:, j] = function(column)
    return result
