"""A design matrix on the host, cut on demand into pieces of a few fixed shapes.

Fixed shapes are why a new row count compiles nothing, and why a matrix need not fit in memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from scipy import sparse

from glmjax.core.design import Dense, Design, Indexed
from glmjax.inputs.columns import Columns

SMALL_ROWS = 1024  # up to this many rows are one piece
Rows = slice | np.ndarray


class Piece(NamedTuple):
    rows: Rows
    design: Any  # a `Design` that still holds host arrays
    capacity: int  # the row count to pad it to


def _power_of_two(value: float, low: int, high: int) -> int:
    return int(np.clip(2 ** int(np.log2(max(value, 1))), low, high))


def _aligned(shape: tuple[int, int]) -> np.ndarray:
    """An empty array on a 64-byte boundary, which JAX's CPU device takes without a copy."""
    buffer = np.empty(shape[0] * shape[1] + 8)
    start = -buffer.ctypes.data % 64 // 8
    return buffer[start : start + shape[0] * shape[1]].reshape(shape)


def explicit(design: Design) -> Any:
    """A piece as a NumPy array or a SciPy sparse array."""
    if isinstance(design, Dense):
        return np.asarray(design.values)
    n = len(design.dense)
    columns = np.hstack(
        [np.broadcast_to(np.array(design.dense_at, np.int32), design.dense.shape), design.columns]
    )
    values = np.hstack([design.dense, design.values])
    starts = np.arange(n + 1) * values.shape[1]
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(n, design.width))


def dense(design: Design) -> np.ndarray:
    return explicit(design) if isinstance(design, Dense) else explicit(design).toarray()


def pad_rows(array: Any, capacity: int) -> Any:
    if len(array) == capacity:
        return array
    xp = jnp if isinstance(array, jax.Array) else np
    return xp.concatenate([array, xp.zeros((capacity - len(array), *array.shape[1:]), array.dtype)])


class Matrix:
    """An (n, width) matrix that is only ever read a piece at a time."""

    n: int
    width: int
    in_memory = True
    slots = 0  # entries a row outside its dense part; 0 for a dense matrix

    def pieces(self, scale: int = 1) -> Iterator[Piece]:
        """Cover every row once. `scale` enlarges the pieces, for an accelerator."""
        capacity = self.capacity(self.slots, scale)
        for start in range(0, self.n, capacity):
            rows = slice(start, min(start + capacity, self.n))
            yield Piece(rows, self._cut(rows), capacity)

    def capacity(self, slots: int, scale: int) -> int:
        if self.n <= SMALL_ROWS:
            return SMALL_ROWS
        if slots:
            return scale * _power_of_two(2**22 / slots, 64, 2**16)
        return scale * _power_of_two(2**20 / max(self.width, 1), 64, 2**13)

    def _cut(self, rows: slice) -> Design:
        raise NotImplementedError

    def subset(self, rows: np.ndarray) -> "Matrix":
        """The rows at these ascending positions, which may repeat."""
        raise NotImplementedError

    def select(self, columns: np.ndarray) -> "Matrix":
        """The columns at these positions."""
        position = np.full(self.width, -1, np.int32)
        position[columns] = np.arange(len(columns))

        def pick(_: Rows, design: Any) -> Design:
            if isinstance(design, Dense):
                return Dense(design.values.take(columns, axis=1))
            at, moved = position[list(design.dense_at)], position[design.columns]
            entries = np.maximum(moved, 0), design.values * (moved >= 0)
            return Indexed(design.dense[:, at >= 0], *entries, tuple(at[at >= 0].tolist()), len(columns))

        return Mapped(self, pick, len(columns), self.slots)

    def transform(self, right: np.ndarray) -> "Matrix":
        """The dense matrix `self @ right`."""
        return Mapped(self, lambda _, design: Dense(_times(design, right)), right.shape[1], 0)

    def by_rows(self, function: Callable[[Rows, Any], np.ndarray], shape: tuple[int, ...] = ()) -> np.ndarray:
        """Assemble `function(rows, explicit piece)` into an (n, *shape) array."""
        result = np.empty((self.n, *shape))
        for rows, design, _ in self.pieces():
            result[rows] = function(rows, explicit(design))
        return result

    def times(self, right: np.ndarray) -> np.ndarray:
        result = np.empty((self.n, *right.shape[1:]))
        for rows, design, _ in self.pieces():
            result[rows] = _times(design, right)
        return result

    def total(self, function: Callable[[Rows, Any], Any]) -> Any:
        """The sum of `function(rows, explicit piece)` over the pieces."""
        return sum(function(rows, explicit(design)) for rows, design, _ in self.pieces())

    def pull(self, left: np.ndarray) -> np.ndarray:
        return self.total(lambda rows, x: x.T @ left[rows])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        result = np.zeros((self.width, self.width))
        for rows, design, capacity in self.pieces():
            if isinstance(design, Dense):
                scaled = explicit(design) * np.sqrt(weights[rows])[:, None]
                result += scaled.T @ scaled
            else:
                result += _gram(
                    *jax.tree.map(lambda a, to=capacity: pad_rows(a, to), (design, weights[rows]))
                )
        return result

    def departure(self, direction: np.ndarray) -> np.ndarray:
        """`self @ direction`, with what is only rounding set to zero."""

        def cleaned(_: Rows, x: Any) -> np.ndarray:
            product = x @ direction
            return np.where(abs(product) > 1e-10 * (abs(x) @ abs(direction)), product, 0)

        return self.by_rows(cleaned, direction.shape[1:])


_gram = jax.jit(Indexed.gram)


def _times(design: Any, right: np.ndarray) -> Any:
    on_device = isinstance(design, Dense) and isinstance(design.values, jax.Array)
    return design.predict(right) if on_device else explicit(design) @ right


class ArrayMatrix(Matrix):
    """A NumPy array, a memory map or an array on an accelerator, after an optional column of ones."""

    def __init__(self, values: Any, intercept: bool, rows: np.ndarray | None = None) -> None:
        self.values, self.intercept, self.rows = values, intercept, rows
        self.n, self.width = len(values if rows is None else rows), values.shape[1] + intercept
        self.in_memory = not isinstance(values, np.memmap)

    def _cut(self, rows: slice) -> Design:
        values = self.values[rows] if self.rows is None else self.values[self.rows[rows]]
        if isinstance(values, jax.Array):
            return Dense(jnp.pad(values, ((0, 0), (int(self.intercept), 0)), constant_values=1))
        block: Any = _aligned((len(values), self.width))
        block[:, int(self.intercept) :] = values
        block[:, : int(self.intercept)] = 1
        return Dense(block)

    def subset(self, rows: np.ndarray) -> Matrix:
        return ArrayMatrix(self.values, self.intercept, rows if self.rows is None else self.rows[rows])


def _coded_design(columns: Columns, rows: Rows) -> Design:
    numbers: Any = columns.dense[rows]
    if not columns.coded:
        return Dense(numbers[:, np.argsort(columns.dense_at)])
    codes: Any = np.empty((len(numbers), len(columns.coded)), np.int32)
    values: Any = _aligned(codes.shape)
    for slot, coded in enumerate(columns.coded):
        codes[:, slot] = coded.column[rows]
        values[:, slot] = 1 if coded.value is None else coded.value[rows]
    values *= codes >= 0
    return Indexed(numbers, np.maximum(codes, 0), values, tuple(columns.dense_at.tolist()), columns.width)


class CodedMatrix(Matrix):
    """A formula's design, whose factors stay integer codes."""

    def __init__(self, columns: Columns, rows: np.ndarray | None = None) -> None:
        self.columns, self.rows = columns, rows
        self.n, self.width = len(columns.dense if rows is None else rows), columns.width
        self.slots = len(columns.coded)

    def _cut(self, rows: slice) -> Design:
        return _coded_design(self.columns, rows if self.rows is None else self.rows[rows])

    def subset(self, rows: np.ndarray) -> Matrix:
        return CodedMatrix(self.columns, rows if self.rows is None else self.rows[rows])


class SparseMatrix(Matrix):
    """A CSR matrix. Rows of about the same length share a piece, so one long row widens no others."""

    def __init__(self, values: sparse.csr_array, intercept: bool) -> None:
        self.values, self.intercept = values, intercept
        self.n, self.width = values.shape[0], values.shape[1] + intercept
        self.lengths = np.diff(values.indptr)
        self.slots = max(int(self.lengths.max(initial=0)), 1)

    def pieces(self, scale: int = 1) -> Iterator[Piece]:
        left, slots = np.arange(self.n), self.slots
        while len(left):
            # Four widths to each doubling keep the shapes few and the padding small.
            unit = _power_of_two(slots / 4, 2, slots + 1)
            slots = -(-slots // unit) * unit
            capacity = self.capacity(slots, scale)
            here = self.lengths[left] > (slots // 2 if len(left) > SMALL_ROWS and slots > 4 else -1)
            for rows in np.split(left[here], np.arange(capacity, here.sum(), capacity)):
                yield Piece(rows, self._gather(rows, slots), capacity)
            left = left[~here]
            slots = max(int(self.lengths[left].max(initial=0)), 1)

    def _gather(self, rows: np.ndarray, slots: int) -> Design:
        part = self.values[rows]
        filled = np.arange(slots) < self.lengths[rows, None]
        columns: Any = np.zeros(filled.shape, np.int32)
        values: Any = _aligned(filled.shape)
        values[:] = 0
        columns[filled], values[filled] = part.indices + self.intercept, part.data
        ones: Any = np.ones((len(rows), int(self.intercept)))
        return Indexed(ones, columns, values, (0,) * self.intercept, self.width)

    def subset(self, rows: np.ndarray) -> Matrix:
        return SparseMatrix(self.values[rows], self.intercept)


@dataclass
class StreamedMatrix(Matrix):
    """A formula's design that is read again from disk on every pass."""

    blocks: Callable[[int], Iterator[Columns]]
    n: int
    width: int
    slots: int
    rows: np.ndarray | None = None
    in_memory = False

    def pieces(self, scale: int = 1) -> Iterator[Piece]:
        capacity, done = self.capacity(self.slots, scale), 0
        held: list[Design] = []
        for design in self._wanted(capacity):
            held.append(design)
            while held and sum(map(_length, held)) >= min(capacity, self.n - done):
                joined = (
                    held[0] if len(held) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *held)
                )
                count = min(capacity, self.n - done)
                yield Piece(slice(done, done + count), _slice(joined, slice(count)), capacity)
                held = [_slice(joined, slice(count, None))] if _length(joined) > count else []
                done += count

    def _wanted(self, capacity: int) -> Iterator[Design]:
        start = 0
        for columns in self.blocks(max(capacity, 2**13)):
            stop = start + len(columns.dense)
            if self.rows is None:
                yield _coded_design(columns, slice(None))
            elif len(here := self.rows[slice(*np.searchsorted(self.rows, [start, stop]))]):
                yield _coded_design(columns, here - start)
            start = stop

    def subset(self, rows: np.ndarray) -> Matrix:
        return replace(self, n=len(rows), rows=rows if self.rows is None else self.rows[rows])


def _length(design: Design) -> int:
    return len(design.values)


def _slice(design: Design, rows: slice) -> Design:
    return jax.tree.map(lambda array: array[rows], design)


class Mapped(Matrix):
    """Another matrix's pieces, each passed through a function of its rows and its design."""

    def __init__(
        self, source: Matrix, function: Callable[[Rows, Any], Design], width: int, slots: int
    ) -> None:
        self.source, self.function = source, function
        self.n, self.width, self.slots, self.in_memory = source.n, width, slots, source.in_memory

    def pieces(self, scale: int = 1) -> Iterator[Piece]:
        for rows, design, capacity in self.source.pieces(scale):
            # A piece made dense may be far larger than its source, so cut it first.
            size = capacity if self.slots else min(capacity, self.capacity(0, scale))
            if size == capacity:
                yield Piece(rows, self.function(rows, design), capacity)
                continue
            positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            for part in (slice(start, start + size) for start in range(0, len(positions), size)):
                yield Piece(positions[part], self.function(positions[part], _slice(design, part)), size)

    def subset(self, rows: np.ndarray) -> Matrix:
        def function(local: Rows, design: Any) -> Design:
            return self.function(rows[local], design)

        return Mapped(self.source.subset(rows), function, self.width, self.slots)
