"""Dense designs: in memory, in a memory map or on an accelerator."""

from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from glmjax.designs.kernels import Dense, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, Rows, aligned_empty, as_aligned, is_aligned
from glmjax.runtime.compilation import compiled
from glmjax.runtime.precision import on_host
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
        self.on_device = isinstance(values, jax.Array)

    def _take(self, rows: Rows, with_ones: bool = False) -> Any:
        rows = rows if self.rows is None else self.rows[rows]
        if not self.on_device:
            return np.asarray(self.values)[rows]
        with on_host():
            if isinstance(rows, slice):
                return _run_of_rows(rows.stop - rows.start, with_ones, self.values, np.int64(rows.start))
            return _chosen_rows(with_ones, self.values, rows)

    def _cut(self, rows: slice) -> Stored:
        if self.on_device:
            return Dense(self._take(rows, with_ones=self.intercept))
        values = self._take(rows)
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
        skipped = 0
        if not self.on_device and self.rows is None:
            skipped = next((row for row in range(8) if is_aligned(self.values[row:])), 0)
        for start in range(skipped, self.n + skipped, capacity):
            stop = start + capacity
            rows: Rows = (
                slice(start, stop) if stop <= self.n else np.arange(start, min(stop, self.n + skipped)) % self.n
            )
            part = self._take(rows) if self.on_device else as_aligned(self._take(rows))
            yield DesignBlock(rows, Dense(cast(jax.Array, part), ones=self.intercept), capacity)

    def select(self, columns: np.ndarray) -> Matrix:
        ones = self.intercept and 0 in columns[:1]
        if not self.in_memory or (self.intercept and 0 in columns[1:]):
            return super().select(columns)
        return ArrayMatrix(self.values.take(columns[int(ones) :] - self.intercept, axis=1), bool(ones), self.rows)

    def gather(self, rows: np.ndarray) -> Matrix:
        return ArrayMatrix(self._take(rows), self.intercept)

    def subset(self, rows: np.ndarray) -> Matrix:
        return ArrayMatrix(self.values, self.intercept, rows if self.rows is None else self.rows[rows])


@partial(compiled, static=2)
def _run_of_rows(count: int, with_ones: bool, values: jax.Array, start: jax.Array) -> jax.Array:
    """One program serves every block, where plain slicing would compile one for each."""
    return _after_ones(with_ones, jax.lax.dynamic_slice_in_dim(values, start, count))


@partial(compiled, static=1)
def _chosen_rows(with_ones: bool, values: jax.Array, rows: jax.Array) -> jax.Array:
    return _after_ones(with_ones, values[rows])


def _after_ones(with_ones: bool, values: jax.Array) -> jax.Array:
    values = values if jnp.issubdtype(values.dtype, jnp.floating) else values.astype(float)
    return jnp.pad(values, ((0, 0), (int(with_ones), 0)), constant_values=1)
