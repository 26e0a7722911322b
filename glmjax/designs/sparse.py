"""SciPy sparse designs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from glmjax.designs.kernels import Design, Indexed
from glmjax.designs.matrix import Matrix
from glmjax.designs.pieces import SMALL_ROWS, Piece, aligned_empty, power_of_two


class SparseMatrix(Matrix):
    """A CSR matrix. Rows of about the same length share a piece, so one long row widens no others."""

    def __init__(self, values: sparse.csr_array, intercept: bool) -> None:
        self.values, self.intercept = values, intercept
        self.n, self.width = values.shape[0], values.shape[1] + intercept
        self.lengths = np.diff(values.indptr)
        self.slots = max(int(self.lengths.max(initial=0)), 1)

    def pieces(self, scale: int = 1) -> Iterator[Piece]:
        left, slots = np.arange(self.n), self.slots
        if not self.n:
            yield Piece(left, self._gather(left, 2), SMALL_ROWS)
        while len(left):
            # Four widths to each doubling keep the shapes few and the padding small.
            unit = power_of_two(slots / 4, 2, slots + 1)
            slots = -(-slots // unit) * unit
            capacity = self.capacity(slots, scale)
            here = self.lengths[left] > (slots // 2 if len(left) > SMALL_ROWS and slots > 4 else -1)
            if slots > 64:  # padding long rows is dear, since a row's Hessian grows with its length squared
                capacity = power_of_two(2 * here.sum() - 1, 1, capacity)
            for rows in np.split(left[here], np.arange(capacity, here.sum(), capacity)):
                yield Piece(rows, self._gather(rows, slots), capacity)
            left = left[~here]
            slots = max(int(self.lengths[left].max(initial=0)), 1)

    def _gather(self, rows: np.ndarray, slots: int) -> Design:
        first, last = self.values.indptr[[rows[0], rows[-1] + 1]] if len(rows) else (0, 0)
        ones: Any = np.ones((len(rows), int(self.intercept)))
        if last - first == len(rows) * slots == self.lengths[rows].sum():  # a run of full rows is already a block
            indices, entries = (a[first:last].reshape(-1, slots) for a in (self.values.indices, self.values.data))
            full: Any = aligned_empty(entries.shape), aligned_empty(entries.shape, np.int32)
            full[0][:] = entries
            np.add(indices, self.intercept, out=full[1], casting="unsafe")
            return Indexed(ones, full[1], full[0], (0,) * self.intercept, self.width)
        part = self.values[rows]
        filled = np.arange(slots) < self.lengths[rows, None]
        columns: Any = aligned_empty(filled.shape, np.int32)
        values: Any = aligned_empty(filled.shape)
        values[:], columns[:] = 0, 0
        columns[filled], values[filled] = part.indices + self.intercept, part.data
        return Indexed(ones, columns, values, (0,) * self.intercept, self.width)

    def subset(self, rows: np.ndarray) -> Matrix:
        return SparseMatrix(self.values[rows], self.intercept)
