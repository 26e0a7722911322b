"""Runs of design columns that are products of factors, and how they are laid out in memory."""

import functools
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmjax.designs.columns import Coded, Columns
from glmjax.designs.row_blocks import aligned_empty

SMALL_DESIGN = 2_000_000  # entries up to which the whole design is dense
FEW_INDICATORS = 3  # columns up to which a product of factors is dense in any design
_ENTRIES_AT_ONCE = 2**18  # dense rows are written in runs that stay in the cache
_FEWEST_ROWS_AT_ONCE = 2048
_STAGGER = 8  # spare rows, since columns that are a power of two apart would compete for one place in the cache
_DENSE_BYTES = 8
_CODED_BYTES = 12  # a 32-bit position and a 64-bit value

FactorColumns = Mapping[str, Any]  # by factor: (n,) int32 level codes, or a list of (n,) float64 columns


@dataclass(frozen=True)
class Part:
    """The columns that one factor brings to a product.

    Attributes:
        factor: The text of the factor.
        size: How many levels, or columns of numbers, the factor has.
        is_labels: Whether it has levels.
        without: The level or column that is left out, if any.
        contrasts: (size, width) values for each level, unless the levels are coded as indicators.
    """

    factor: str
    size: int
    is_labels: bool
    without: int | None = None
    contrasts: np.ndarray | None = None

    @functools.cached_property
    def width(self) -> int:
        return self.size - (self.without is not None) if self.contrasts is None else self.contrasts.shape[1]

    @property
    def is_indicators(self) -> bool:
        return self.is_labels and self.contrasts is None

    def positions(self) -> np.ndarray:
        """The level or column of the factor behind each of these columns."""
        everything = np.arange(self.size)
        return everything if self.without is None else everything[everything != self.without]

    def dense(self, values: FactorColumns, rows: slice) -> np.ndarray:
        """Returns the (rows, width) matrix."""
        value = values[self.factor]
        if self.contrasts is not None:
            return self.contrasts[value[rows]]
        if self.is_labels:
            return value[rows, None] == self.positions()
        if self.size == self.width == 1:
            return value[0][rows, None]
        return np.stack([value[j][rows] for j in self.positions()], axis=1)


@dataclass(frozen=True)
class Product:
    """All products of one column from each part, the first part varying fastest. No parts: the intercept."""

    parts: tuple[Part, ...]
    scale: float = 1.0

    @functools.cached_property
    def width(self) -> int:
        return math.prod(part.width for part in self.parts)

    @property
    def indicators(self) -> int:
        """The number of columns among which each row picks one."""
        return math.prod(part.width for part in self.parts if part.is_indicators)

    def is_coded(self, all_dense: bool) -> bool:
        """Whether it stays integer codes, in a design that is `all_dense` or not."""
        return not all_dense and self.indicators > FEW_INDICATORS

    def dense(self, values: FactorColumns, rows: slice) -> Any:
        """Returns something that broadcasts to the (rows, width) matrix."""
        if len(self.parts) == 1 and self.scale == 1:
            return self.parts[0].dense(values, rows)
        # Multiplied in formulaic's order, so that even the rounding is the same.
        wide = [part.dense(values, rows) for part in self.parts if part.width > 1]
        single = [part.dense(values, rows) for part in self.parts if part.width == 1]
        if single:
            wide.append(functools.reduce(np.multiply, single))
        if not wide:
            return self.scale
        columns = functools.reduce(_rowwise_kronecker, wide)
        return columns if self.scale == 1 else self.scale * columns

    def coded(self, values: FactorColumns, start: int) -> Iterator[Coded]:
        """Yields one `Coded` for each column of the parts that are not indicators.

        A row's column is `start` plus, over the parts, the position within the part times the part's stride.
        """
        strides = np.cumprod([1] + [part.width for part in self.parts[:-1]])
        column: Any = None
        for part, stride in zip(self.parts, strides, strict=True):
            if part.is_indicators:
                steps = np.full(part.size, -1, np.int32)
                steps[part.positions()] = np.arange(part.width) * stride + (start if column is None else 0)
                step = steps.take(values[part.factor])
                column = step if column is None else np.where((column < 0) | (step < 0), -1, column + step)
        others = [(p, stride) for p, stride in zip(self.parts, strides, strict=True) if not p.is_indicators]
        if not others:
            yield Coded(column, None if self.scale == 1 else np.full(len(column), self.scale))
            return
        basis = Product(tuple(part for part, _ in others), self.scale).dense(values, slice(None))
        shifts = itertools.product(*(range(0, part.width * stride, stride) for part, stride in others[::-1]))
        for j, shift in enumerate(shifts):
            yield Coded(np.where(column < 0, -1, column + sum(shift)), np.ascontiguousarray(basis[:, j]))


def _rowwise_kronecker(fast: np.ndarray, slow: np.ndarray) -> np.ndarray:
    """Each column of one matrix times each of the other, with those of the first varying fastest."""
    return (slow[:, :, None] * fast[:, None, :]).reshape(len(fast), -1)


def is_small(products: Sequence[Product], n: int) -> bool:
    """Whether a design of `n` rows is better off without codes."""
    return n * sum(product.width for product in products) <= SMALL_DESIGN


def bytes_per_row(product: Product) -> int:
    """The memory that a product takes in a large design."""
    if not product.is_coded(all_dense=False):
        return _DENSE_BYTES * product.width
    return _CODED_BYTES * product.width // product.indicators


def assemble(products: Sequence[Product], values: FactorColumns, n: int, all_dense: bool) -> Columns:
    """Lays the products side by side."""
    coded: list[Coded] = []
    dense_at: list[int] = []
    dense_products = []
    start = 0
    for product in (product for product in products if product.width):
        if not product.is_coded(all_dense):
            dense_products.append((product, slice(len(dense_at), len(dense_at) + product.width)))
            dense_at.extend(range(start, start + product.width))
        else:
            coded.extend(product.coded(values, start))
        start += product.width
    dense = aligned_empty((n, len(dense_at)))
    step = max(_ENTRIES_AT_ONCE // max(len(dense_at), 1), _FEWEST_ROWS_AT_ONCE)
    # Writing whole columns and then transposing takes half the time of writing each across the rows.
    by_column = np.empty((min(step, n) + _STAGGER, len(dense_at)), order="F")
    for first in range(0, n, step):
        rows = slice(first, first + step)
        run = by_column[: min(step, n - first)]
        for product, at in dense_products:
            run[:, at] = product.dense(values, rows)
        dense[rows] = run
    return Columns(dense, np.array(dense_at, dtype=np.intp), tuple(coded), start)
