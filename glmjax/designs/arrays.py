"""Dense designs: in memory, in a memory map or on an accelerator."""

from collections.abc import Iterator
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from glmjax.designs.kernels import Dense, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, Rows, aligned_empty, as_aligned, is_aligned
from glmjax.runtime.sizes import SMALL_ROWS


class ArrayMatrix(Matrix):
    """A NumPy array, a memory map or an array on an accelerator, after an optional column of ones."""

    def __init__(self, values: Any, intercept: bool, rows: np.ndarray | None = None) -> None:
        self.values = values
        self.intercept = intercept
        self.rows = rows
        self.n = len(values if rows is None else rows)
        self.width = values.shape[1] + intercept
        self.in_memory = not isinstance(values, np.memmap)

    def _cut(self, rows: slice) -> Stored:
        values = self.values[rows] if self.rows is None else self.values[self.rows[rows]]
        if isinstance(values, jax.Array):
            return Dense(jnp.pad(values, ((0, 0), (int(self.intercept), 0)), constant_values=1))
        block: Any = aligned_empty((len(values), self.width))
        block[:, int(self.intercept) :] = values
        block[:, : int(self.intercept)] = 1
        return Dense(block)

    def solver_blocks(self, scale: int) -> Iterator[DesignBlock]:
        """Leave the ones implicit, and start on a row that is aligned, so that a CPU needs no copy at all."""
        if self.n <= SMALL_ROWS:
            yield from self.blocks(scale)
            return
        capacity = self.capacity(0, scale)
        values = self.values
        skipped = 0
        on_host = isinstance(values, np.ndarray)
        if on_host and self.rows is None:
            skipped = next((row for row in range(8) if is_aligned(values[row:])), 0)
        for start in range(skipped, self.n + skipped, capacity):
            stop = start + capacity
            rows: Rows = (
                slice(start, stop) if stop <= self.n else np.arange(start, min(stop, self.n + skipped)) % self.n
            )
            part = values[rows if self.rows is None else self.rows[rows]]
            part = as_aligned(part) if on_host else part
            yield DesignBlock(rows, Dense(cast(jax.Array, part), ones=self.intercept), capacity)

    def select(self, columns: np.ndarray) -> Matrix:
        ones = self.intercept and 0 in columns[:1]
        if not self.in_memory or (self.intercept and 0 in columns[1:]):
            return super().select(columns)
        return ArrayMatrix(self.values.take(columns[int(ones) :] - self.intercept, axis=1), bool(ones), self.rows)

    def gather(self, rows: np.ndarray) -> Matrix:
        rows = rows if self.rows is None else self.rows[rows]
        return ArrayMatrix(
            self.values[rows] if isinstance(self.values, jax.Array) else np.asarray(self.values)[rows],
            self.intercept,
        )

    def subset(self, rows: np.ndarray) -> Matrix:
        return ArrayMatrix(self.values, self.intercept, rows if self.rows is None else self.rows[rows])
