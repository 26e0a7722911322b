"""SciPy sparse designs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.kernels import Indexed, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, aligned_empty, power_of_two
from glmjax.runtime.sizes import SMALL_ROWS


class SparseMatrix(Matrix):
    """A CSR matrix. Rows of about the same length share a block, so one long row widens no others."""

    def __init__(self, values: "scipy.sparse.csr_array", intercept: bool) -> None:
        self.values = values
        self.intercept = intercept
        self.n = values.shape[0]
        self.width = values.shape[1] + intercept
        self.lengths = np.diff(values.indptr)
        self.slots = max(int(self.lengths.max(initial=0)), 1)

    def blocks(self, scale: int = 1) -> Iterator[DesignBlock]:
        left = np.arange(self.n)
        slots = self.slots
        if not self.n:
            yield DesignBlock(left, self._gather(left, 2), SMALL_ROWS)
        while len(left):
            # Four widths to each doubling keep the shapes few and the padding small.
            unit = power_of_two(slots / 4, 2, slots + 1)
            slots = -(-slots // unit) * unit
            capacity = self.capacity(slots, scale)
            here = self.lengths[left] > (slots // 2 if len(left) > SMALL_ROWS and slots > 4 else -1)
            if slots > 64:  # padding long rows is dear, since a row's Hessian grows with its length squared
                capacity = power_of_two(2 * here.sum() - 1, 1, capacity)
            for rows in np.split(left[here], np.arange(capacity, here.sum(), capacity)):
                yield DesignBlock(rows, self._gather(rows, slots), capacity)
            left = left[~here]
            slots = max(int(self.lengths[left].max(initial=0)), 1)

    def _gather(self, rows: np.ndarray, slots: int) -> Stored:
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
        values[:] = 0
        columns[:] = 0
        columns[filled] = part.indices + self.intercept
        values[filled] = part.data
        return Indexed(ones, columns, values, (0,) * self.intercept, self.width)

    def subset(self, rows: np.ndarray) -> Matrix:
        return SparseMatrix(self.values[rows], self.intercept)


def blocks_of(matrix: Any) -> tuple[np.ndarray, np.ndarray]:
    """The block of each row and of each column, if a sparse matrix is ordered to be block diagonal."""
    count, size = matrix.shape
    graph = scipy.sparse.block_array([[None, matrix != 0], [scipy.sparse.csr_array((size, count)), None]])
    labels = scipy.sparse.csgraph.connected_components(graph, directed=False)[1]
    return labels[:count], labels[count:]
