"""Sets of effects as integer codes: the design D of their dummies, which is never formed."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, pairwise
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.runtime.devices import side_by_side
from glmjax.runtime.sizes import THREADED_ROWS

_CELLS_PER_ROW = 4  # up to here, marking the cells of a whole cross table is quicker than sorting the rows


@dataclass(frozen=True)
class CrossTable:
    """The cells of two sets that have rows, in order: each one's level in the `first` set and in the `second`."""

    cell_of_row: np.ndarray
    first: np.ndarray
    second: np.ndarray
    shape: tuple[int, int]

    @staticmethod
    def of(first: np.ndarray, second: np.ndarray, shape: tuple[int, int]) -> "CrossTable":
        keys = first * shape[1] + second
        if shape[0] * shape[1] <= _CELLS_PER_ROW * len(keys):
            is_used = np.zeros(shape[0] * shape[1], bool)
            is_used[keys] = True
            cells = np.flatnonzero(is_used)
            numbers = np.empty(len(is_used), np.intp)
            numbers[cells] = np.arange(len(cells))
            cell_of_row = numbers.take(keys)
        else:  # asking for the index makes the sort a merge sort, which is quick on rows that are nearly in order
            cells, _, cell_of_row = np.unique(keys, return_index=True, return_inverse=True)
        firsts = cells // shape[1]
        return CrossTable(cell_of_row, firsts.astype(np.int32), (cells - firsts * shape[1]).astype(np.int32), shape)

    def totals(self, weights: np.ndarray) -> Any:
        """The sparse table of the sums of the rows' `weights`."""
        sums = np.bincount(self.cell_of_row, weights, len(self.first)).astype(float, copy=False)
        return scipy.sparse.coo_array((sums, (self.first, self.second)), shape=self.shape)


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

        def of_pair(pair: tuple[int, int]) -> CrossTable:
            s, t = pair
            return CrossTable.of(self.codes[s], self.codes[t], (self.sizes[s], self.sizes[t]))

        pairs = list(combinations(range(len(self.sizes)), 2))
        return dict(zip(pairs, self.map(of_pair, pairs), strict=True))

    def map(self, function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
        """For work that passes over these rows: on several threads, if the rows are enough to repay them."""
        return list((side_by_side if self.n >= THREADED_ROWS else map)(function, items))

    def subset(self, rows: np.ndarray) -> "Levels":
        """Some rows. A level that is left without any keeps its number."""
        return Levels(tuple(codes.take(rows) for codes in self.codes), self.sizes)

    def order(self) -> np.ndarray:
        """The rows by their level in the largest set. Transposing its dummies is a counting sort."""
        return Levels(self.codes[:1], self.sizes[:1]).dummies().tocsc().indices.astype(np.intp)

    def dummies(self) -> Any:
        """D, as a sparse matrix."""
        columns = np.column_stack([codes + place.start for codes, place in zip(self.codes, self.places, strict=True)])
        starts = np.arange(self.n + 1) * len(self.sizes)
        return scipy.sparse.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(self.n, self.width))

    def times(self, effects: np.ndarray) -> np.ndarray:
        """D @ effects."""
        total = effects[self.places[0]].take(self.codes[0])
        for codes, place in zip(self.codes[1:], self.places[1:], strict=True):
            total += effects[place].take(codes)
        return total

    def totals(self, values: np.ndarray) -> np.ndarray:
        """D' values: their sums within each level."""
        sums = [np.bincount(codes, values, size) for codes, size in zip(self.codes, self.sizes, strict=True)]
        return np.concatenate(sums, dtype=float)
