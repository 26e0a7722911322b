"""A formula's design, whose factors stay integer codes: in memory, or read from disk on every pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmjax.designs.columns import Columns
from glmjax.designs.kernels import Dense, Indexed, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, Rows, aligned_empty, join, length_of, power_of_two, rows_of
from glmjax.runtime.sizes import ENCODED_CELLS, ENCODED_ROWS


def _coded_design(columns: Columns, rows: Rows) -> Stored:
    numbers: Any = columns.dense[rows]
    if not columns.coded:
        return Dense(numbers)
    codes: Any = aligned_empty((len(numbers), len(columns.coded)), np.int32)
    values: Any = aligned_empty(codes.shape)
    for slot, coded in enumerate(columns.coded):
        codes[:, slot] = coded.column[rows]
        values[:, slot] = 1 if coded.value is None else coded.value[rows]
    values *= codes >= 0
    return Indexed(numbers, np.maximum(codes, 0, out=codes), values, tuple(columns.dense_at.tolist()), columns.width)


class CodedMatrix(Matrix):
    """A formula's design, whose factors stay integer codes."""

    def __init__(self, columns: Columns, rows: np.ndarray | None = None) -> None:
        self.columns = columns
        self.rows = rows
        self.n = len(columns.dense if rows is None else rows)
        self.width = columns.width
        self.slots = len(columns.coded)

    def _cut(self, rows: slice) -> Stored:
        return _coded_design(self.columns, rows if self.rows is None else self.rows[rows])

    def subset(self, rows: np.ndarray) -> Matrix:
        return CodedMatrix(self.columns, rows if self.rows is None else self.rows[rows])


@dataclass
class StreamedMatrix(Matrix):
    """A formula's design that is read again from disk on every pass.

    Attributes:
        read_columns: Yields the rows at some positions, or with None all of them, so many at a time.
    """

    read_columns: Callable[[int, np.ndarray | None], Iterator[Columns]]
    n: int
    width: int
    slots: int
    rows: np.ndarray | None = None
    in_memory = False

    def blocks(self, scale: int = 1) -> Iterator[DesignBlock]:
        capacity = self.capacity(self.slots, scale)
        # Evaluating a formula has a fixed cost for each term, which several blocks can share.
        at_once = max(capacity, power_of_two(ENCODED_CELLS / max(self.width, 1), *ENCODED_ROWS))
        done = 0
        for columns in self.read_columns(at_once, self.rows):
            for start in range(0, len(columns.dense), capacity):
                design = _coded_design(columns, slice(start, start + capacity))
                yield DesignBlock(slice(done, done + length_of(design)), design, capacity)
                done += length_of(design)

    def gather(self, rows: np.ndarray) -> Matrix:
        return HeldMatrix(join([design for _, design, _ in self.subset(rows).blocks()]))

    def subset(self, rows: np.ndarray) -> Matrix:
        return replace(self, n=len(rows), rows=rows if self.rows is None else self.rows[rows])


class HeldMatrix(Matrix):
    """One design, in memory."""

    def __init__(self, design: Stored) -> None:
        self.design = design
        self.n = length_of(design)
        self.width = design.width
        self.slots = design.values.shape[1] if isinstance(design, Indexed) else 0

    def _cut(self, rows: slice) -> Stored:
        return rows_of(self.design, rows)

    def subset(self, rows: np.ndarray) -> Matrix:
        return HeldMatrix(rows_of(self.design, rows))
