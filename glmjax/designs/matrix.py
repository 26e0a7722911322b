"""A design matrix on the host, cut on demand into blocks of a few fixed shapes.

Fixed shapes are why a new row count compiles nothing, and why a matrix need not fit in memory.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.designs.kernels import Dense, Indexed, Stored
from glmjax.designs.row_blocks import DesignBlock, Rows, dense, explicit, pad_rows, power_of_two, rows_of, times
from glmjax.runtime.compilation import compiled
from glmjax.runtime.precision import on_host
from glmjax.runtime.sizes import ACCELERATOR_SCALE, SMALL_ROWS, fits_on_host


class Matrix:
    """An (n, width) matrix that is only ever read a block at a time."""

    n: int
    width: int
    in_memory = True
    on_device = False  # whether its blocks are an accelerator's arrays
    slots = 0  # entries a row outside its dense part; 0 for a dense matrix

    def blocks(self, scale: int = 1) -> Iterator[DesignBlock]:
        """Cover every row once, in one block at least. `scale` enlarges the blocks."""
        capacity = self.capacity(self.slots, scale)
        for start in range(0, max(self.n, 1), capacity):
            rows = slice(start, min(start + capacity, self.n))
            yield DesignBlock(rows, self._cut(rows), capacity)

    @property
    def scale_for_products(self) -> int:
        """An accelerator multiplies its own arrays in larger blocks."""
        return ACCELERATOR_SCALE if self.on_device else 1

    @property
    def scale_for_hessian(self) -> int:
        """Each block makes a Hessian of its own, so a wide one needs more rows to be worth it."""
        return power_of_two(self.width**2 / 2**18, 1, 16) if self.slots else 1

    def solver_blocks(self, scale: int) -> Iterator[DesignBlock]:
        """The blocks in any form that the core takes."""
        return self.blocks(scale)

    def capacity(self, slots: int, scale: int) -> int:
        if self.n <= SMALL_ROWS:
            return SMALL_ROWS
        if slots:
            return scale * power_of_two(2**18 / slots, 64, 2**14)
        return scale * power_of_two(2**20 / max(self.width, 1), 64, 2**13)

    def _cut(self, rows: slice) -> Stored:
        raise NotImplementedError

    def subset(self, rows: np.ndarray) -> "Matrix":
        """The rows at these ascending positions, which may repeat."""
        raise NotImplementedError

    def gather(self, rows: np.ndarray) -> "Matrix":
        """A subset that is small enough to hold, so that passes over it do not touch the whole."""
        return self.subset(rows)

    def select(self, columns: np.ndarray) -> "Matrix":
        """The columns at these positions."""
        position = np.full(self.width, -1, np.int32)
        position[columns] = np.arange(len(columns))

        def pick(_: Rows, design: Any) -> Stored:
            if isinstance(design, Dense):
                return Dense(design.values.take(columns, axis=1))
            at = position[list(design.dense_at)]
            moved = position[design.columns]
            entries = np.maximum(moved, 0), design.values * (moved >= 0)
            return Indexed(design.dense[:, at >= 0], *entries, tuple(at[at >= 0].tolist()), len(columns))

        return Mapped(self, pick, len(columns), self.slots)

    def transform(self, right: np.ndarray) -> "Matrix":
        """The dense matrix `self @ right`."""
        return Mapped(self, lambda _, design: Dense(times(design, right)), right.shape[1], 0)

    def by_rows(self, function: Callable[[Rows, Any], np.ndarray], shape: tuple[int, ...] = ()) -> np.ndarray:
        """Assemble `function(rows, explicit block)` into an (n, *shape) array."""
        result = np.empty((self.n, *shape))
        for rows, design, _ in self.blocks():
            result[rows] = function(rows, explicit(design))
        return result

    def times(self, right: np.ndarray) -> np.ndarray:
        result = np.empty((self.n, *right.shape[1:]))
        for rows, design, _ in self.blocks(self.scale_for_products):
            result[rows] = np.asarray(times(design, right))
        return result

    def absolute_times(self, right: np.ndarray) -> np.ndarray:
        """|X| @ |right|: the size of the terms of `times`, which sets its rounding error."""
        return Mapped(self, lambda _, design: jax.tree.map(abs, design), self.width, self.slots).times(abs(right))

    def total(self, function: Callable[[Rows, Any], Any]) -> Any:
        """The sum of `function(rows, explicit block)` over the blocks."""
        return sum(function(rows, explicit(design)) for rows, design, _ in self.blocks())

    def rmatvec(self, left: np.ndarray) -> np.ndarray:
        return self.total(lambda rows, x: x.T @ left[rows])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X' W X. A large one is by XLA: NumPy would wake BLAS's threads, which then spin on the solver's cores."""
        if fits_on_host(self.n, self.width):
            return Dense(self.to_numpy()).gram(weights)
        result = np.zeros((self.width, self.width))
        for rows, design, capacity in self.solver_blocks(max(self.scale_for_products, self.scale_for_hessian)):
            with on_host():
                padded = jax.tree.map(partial(pad_rows, capacity=capacity), (design, weights[rows]))
                result += np.asarray(_gram(*padded))
        return (result + result.T) / 2

    def to_numpy(self) -> np.ndarray:
        """The whole matrix, dense."""
        result = np.empty((self.n, self.width))
        for rows, design, _ in self.blocks():
            result[rows] = dense(design)
        return result

    def departure(self, direction: np.ndarray, accuracy: float = 1e-10) -> np.ndarray:
        """`self @ direction`, with what is within the direction's `accuracy` set to zero."""

        def cleaned(_: Rows, x: Any) -> np.ndarray:
            product = x @ direction
            return np.where(abs(product) > accuracy * (abs(x) @ abs(direction)), product, 0)

        return self.by_rows(cleaned, direction.shape[1:])


@compiled
def _gram(design: Stored, weights: jax.Array) -> jax.Array:
    return design.gram(weights)


class Mapped(Matrix):
    """Another matrix's blocks, each passed through a function of its rows and its design."""

    def __init__(self, source: Matrix, function: Callable[[Rows, Any], Stored], width: int, slots: int) -> None:
        self.source = source
        self.function = function
        self.n = source.n
        self.width = width
        self.slots = slots
        self.in_memory = source.in_memory
        self.on_device = source.on_device

    def blocks(self, scale: int = 1) -> Iterator[DesignBlock]:
        for rows, design, capacity in self.source.blocks(scale):
            # A block made dense may be far larger than its source, so cut it first.
            size = capacity if self.slots else min(capacity, self.capacity(0, scale))
            if size == capacity:
                yield DesignBlock(rows, self.function(rows, design), capacity)
                continue
            positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            for part in (slice(start, start + size) for start in range(0, len(positions), size)):
                yield DesignBlock(positions[part], self.function(positions[part], rows_of(design, part)), size)

    def subset(self, rows: np.ndarray) -> Matrix:
        return self._over(self.source.subset(rows), rows)

    def gather(self, rows: np.ndarray) -> Matrix:
        return self._over(self.source.gather(rows), rows)

    def _over(self, source: Matrix, rows: np.ndarray) -> Matrix:
        return Mapped(source, lambda local, design: self.function(rows[local], design), self.width, self.slots)
