"""Runs of design columns that are products of factors, and how they are laid out in memory."""

import functools
import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from glmjax.designs.columns import Coded, Columns

SMALL_DESIGN = 2_000_000  # entries up to which the whole design is dense
FEW_INDICATORS = 3  # columns up to which a product of factors is dense in any design
MAX_BYTES = (  # half the memory of the machine, since a fit needs a copy
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if os.name == "posix" else 2**34
)
_ENTRIES_AT_ONCE = 2**17  # dense rows are written in runs that stay in the cache

Values = Mapping[str, Any]  # by factor: (n,) int32 level codes, or a list of (n,) float64 columns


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

    @property
    def width(self) -> int:
        return self.size - (self.without is not None) if self.contrasts is None else self.contrasts.shape[1]

    @property
    def is_indicators(self) -> bool:
        return self.is_labels and self.contrasts is None

    def positions(self) -> np.ndarray:
        """The level or column of the factor behind each of these columns."""
        everything = np.arange(self.size)
        return everything if self.without is None else everything[everything != self.without]

    def dense(self, values: Values, rows: slice) -> np.ndarray:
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
class Block:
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

    def dense(self, values: Values, rows: slice) -> Any:
        """Returns something that broadcasts to the (rows, width) matrix."""
        # Multiplied in formulaic's order, so that even the rounding is the same.
        wide = [part.dense(values, rows) for part in self.parts if part.width > 1]
        single = [part.dense(values, rows) for part in self.parts if part.width == 1]
        if single:
            wide.append(functools.reduce(np.multiply, single))
        if not wide:
            return self.scale
        product = functools.reduce(lambda a, b: (b[:, :, None] * a[:, None, :]).reshape(len(a), -1), wide)
        return product if self.scale == 1 else self.scale * product

    def coded(self, values: Values, start: int) -> Iterator[Coded]:
        """Yields one `Coded` for each column of the parts that are not indicators."""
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
        basis = Block(tuple(part for part, _ in others), self.scale).dense(values, slice(None))
        shifts = itertools.product(*(range(0, part.width * stride, stride) for part, stride in others[::-1]))
        for j, shift in enumerate(shifts):
            yield Coded(np.where(column < 0, -1, column + sum(shift)), np.ascontiguousarray(basis[:, j]))


def is_small(blocks: Sequence[Block], n: int) -> bool:
    """Whether a design of `n` rows is better off without codes."""
    return n * sum(block.width for block in blocks) <= SMALL_DESIGN


def bytes_per_row(block: Block) -> int:
    """The memory that a block takes in a large design."""
    if block.indicators <= FEW_INDICATORS:
        return 8 * block.width
    return 12 * block.width // block.indicators


def assemble(blocks: Sequence[Block], values: Values, n: int, all_dense: bool) -> Columns:
    """Lays the blocks side by side."""
    coded: list[Coded] = []
    dense_at: list[int] = []
    dense_blocks = []
    start = 0
    for block in (block for block in blocks if block.width):
        if all_dense or block.indicators <= FEW_INDICATORS:
            dense_blocks.append((block, slice(len(dense_at), len(dense_at) + block.width)))
            dense_at.extend(range(start, start + block.width))
        else:
            coded.extend(block.coded(values, start))
        start += block.width
    dense = np.empty((n, len(dense_at)))
    step = max(_ENTRIES_AT_ONCE // max(len(dense_at), 1), 2048)
    for first in range(0, n, step):
        rows = slice(first, first + step)
        for block, at in dense_blocks:
            dense[rows, at] = block.dense(values, rows)
    return Columns(dense, np.array(dense_at, dtype=np.intp), tuple(coded), start)
