"""A formula's design, whose factors stay integer codes: in memory, or read from disk on every pass."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmjax.designs.columns import Columns
from glmjax.designs.kernels import Dense, Indexed, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, Rows, aligned_empty, join, length_of, rows_of
from glmjax.runtime.sizes import ROWWISE_BLOCK


def _coded_design(columns: Columns, rows: Rows) -> Stored:
    numbers: Any = columns.dense[rows]
    if not columns.coded:
        return Dense(numbers[:, np.argsort(columns.dense_at)])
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
    """A formula's design that is read again from disk on every pass."""

    read_columns: Callable[[int], Iterator[Columns]]
    n: int
    width: int
    slots: int
    rows: np.ndarray | None = None
    in_memory = False

    def blocks(self, scale: int = 1) -> Iterator[DesignBlock]:
        capacity = self.capacity(self.slots, scale)
        done = 0
        held: list[Stored] = []
        for design in self._wanted(capacity):
            held.append(design)
            while held and sum(map(length_of, held)) >= min(capacity, self.n - done):
                joined = join(held)
                count = min(capacity, self.n - done)
                yield DesignBlock(slice(done, done + count), rows_of(joined, slice(count)), capacity)
                held = [rows_of(joined, slice(count, None))] if length_of(joined) > count else []
                done += count

    def _wanted(self, capacity: int) -> Iterator[Stored]:
        start = 0
        for columns in self.read_columns(max(capacity, ROWWISE_BLOCK)):
            stop = start + len(columns.dense)
            if self.rows is None:
                yield _coded_design(columns, slice(None))
            elif len(here := self.rows[slice(*np.searchsorted(self.rows, [start, stop]))]):
                yield _coded_design(columns, here - start)
            start = stop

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
