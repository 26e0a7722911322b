"""A design matrix on the host, cut on demand into pieces of a few fixed shapes.

Fixed shapes are why a new row count compiles nothing, and why a matrix need not fit in memory.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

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


def _aligned(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An empty array on a 64-byte boundary, which JAX's CPU device takes without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def _is_aligned(array: np.ndarray) -> bool:
    return array.dtype == np.float64 and array.flags.c_contiguous and array.ctypes.data % 64 == 0


def explicit(design: Design) -> Any:
    """A piece as a NumPy array or a SciPy sparse array."""
    if isinstance(design, Dense):
        return np.asarray(design.values)
    n = len(design.dense)
    columns = np.hstack([np.broadcast_to(np.array(design.dense_at, np.int32), design.dense.shape), design.columns])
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
        """Cover every row once, in one piece at least. `scale` enlarges the pieces."""
        capacity = self.capacity(self.slots, scale)
        for start in range(0, max(self.n, 1), capacity):
            rows = slice(start, min(start + capacity, self.n))
            yield Piece(rows, self._cut(rows), capacity)

    @property
    def scale_for_hessian(self) -> int:
        """Each piece makes a Hessian of its own, so a wide one needs more rows to be worth it."""
        return _power_of_two(self.width**2 / 2**18, 1, 16) if self.slots else 1

    def solver_pieces(self, scale: int) -> Iterator[Piece]:
        """The pieces in any form that the core takes."""
        return self.pieces(scale)

    def capacity(self, slots: int, scale: int) -> int:
        if self.n <= SMALL_ROWS:
            return SMALL_ROWS
        if slots:
            return scale * _power_of_two(2**18 / slots, 64, 2**14)
        return scale * _power_of_two(2**20 / max(self.width, 1), 64, 2**13)

    def _cut(self, rows: slice) -> Design:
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
            result[rows] = np.asarray(_times(design, right))
        return result

    def total(self, function: Callable[[Rows, Any], Any]) -> Any:
        """The sum of `function(rows, explicit piece)` over the pieces."""
        return sum(function(rows, explicit(design)) for rows, design, _ in self.pieces())

    def pull(self, left: np.ndarray) -> np.ndarray:
        return self.total(lambda rows, x: x.T @ left[rows])

    def gram(self, weights: np.ndarray) -> np.ndarray:
        """X' W X, by XLA: NumPy would wake BLAS's threads, which then spin on the cores that the solver needs."""
        result = np.zeros((self.width, self.width))
        for rows, design, capacity in self.solver_pieces(self.scale_for_hessian):
            with jax.enable_x64(True):
                padded = jax.tree.map(partial(pad_rows, capacity=capacity), (design, weights[rows]))
                result += np.asarray(_gram(*padded))
        return (result + result.T) / 2

    def departure(self, direction: np.ndarray) -> np.ndarray:
        """`self @ direction`, with what is only rounding set to zero."""

        def cleaned(_: Rows, x: Any) -> np.ndarray:
            product = x @ direction
            return np.where(abs(product) > 1e-10 * (abs(x) @ abs(direction)), product, 0)

        return self.by_rows(cleaned, direction.shape[1:])


@jax.jit
def _gram(design: Design, weights: jax.Array) -> jax.Array:
    return design.gram(weights)


def _times(design: Any, right: np.ndarray) -> Any:
    if not (isinstance(design, Dense) and isinstance(design.values, jax.Array)):
        return explicit(design) @ right
    with jax.enable_x64(True):
        return design.predict(right)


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

    def solver_pieces(self, scale: int) -> Iterator[Piece]:
        """Leave the ones implicit, and start on a row that is aligned, so that a CPU needs no copy at all."""
        if self.n <= SMALL_ROWS:
            yield from self.pieces(scale)
            return
        capacity, values, skipped = self.capacity(0, scale), self.values, 0
        on_host = isinstance(values, np.ndarray)
        if on_host and self.rows is None:
            skipped = next((row for row in range(8) if _is_aligned(values[row:])), 0)
        for start in range(skipped, self.n + skipped, capacity):
            stop = start + capacity
            rows: Rows = (
                slice(start, stop) if stop <= self.n else np.arange(start, min(stop, self.n + skipped)) % self.n
            )
            part = values[rows if self.rows is None else self.rows[rows]]
            if on_host and not _is_aligned(part):
                part, source = _aligned(part.shape), part
                part[:] = source
            part = np.asarray(part) if on_host else part  # a plain view of a memory map
            yield Piece(rows, Dense(cast(jax.Array, part), ones=self.intercept), capacity)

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


def _coded_design(columns: Columns, rows: Rows) -> Design:
    numbers: Any = columns.dense[rows]
    if not columns.coded:
        return Dense(numbers[:, np.argsort(columns.dense_at)])
    codes: Any = _aligned((len(numbers), len(columns.coded)), np.int32)
    values: Any = _aligned(codes.shape)
    for slot, coded in enumerate(columns.coded):
        codes[:, slot] = coded.column[rows]
        values[:, slot] = 1 if coded.value is None else coded.value[rows]
    values *= codes >= 0
    return Indexed(numbers, np.maximum(codes, 0, out=codes), values, tuple(columns.dense_at.tolist()), columns.width)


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
        if not self.n:
            yield Piece(left, self._gather(left, 2), SMALL_ROWS)
        while len(left):
            # Four widths to each doubling keep the shapes few and the padding small.
            unit = _power_of_two(slots / 4, 2, slots + 1)
            slots = -(-slots // unit) * unit
            capacity = self.capacity(slots, scale)
            here = self.lengths[left] > (slots // 2 if len(left) > SMALL_ROWS and slots > 4 else -1)
            if slots > 64:  # padding long rows is dear, since a row's Hessian grows with its length squared
                capacity = _power_of_two(2 * here.sum() - 1, 1, capacity)
            for rows in np.split(left[here], np.arange(capacity, here.sum(), capacity)):
                yield Piece(rows, self._gather(rows, slots), capacity)
            left = left[~here]
            slots = max(int(self.lengths[left].max(initial=0)), 1)

    def _gather(self, rows: np.ndarray, slots: int) -> Design:
        first, last = self.values.indptr[[rows[0], rows[-1] + 1]] if len(rows) else (0, 0)
        ones: Any = np.ones((len(rows), int(self.intercept)))
        if last - first == len(rows) * slots == self.lengths[rows].sum():  # a run of full rows is already a block
            indices, entries = (a[first:last].reshape(-1, slots) for a in (self.values.indices, self.values.data))
            full: Any = _aligned(entries.shape), _aligned(entries.shape, np.int32)
            full[0][:] = entries
            np.add(indices, self.intercept, out=full[1], casting="unsafe")
            return Indexed(ones, full[1], full[0], (0,) * self.intercept, self.width)
        part = self.values[rows]
        filled = np.arange(slots) < self.lengths[rows, None]
        columns: Any = _aligned(filled.shape, np.int32)
        values: Any = _aligned(filled.shape)
        values[:], columns[:] = 0, 0
        columns[filled], values[filled] = part.indices + self.intercept, part.data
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
                joined = _joined(held)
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

    def gather(self, rows: np.ndarray) -> Matrix:
        return HeldMatrix(_joined([design for _, design, _ in self.subset(rows).pieces()]))

    def subset(self, rows: np.ndarray) -> Matrix:
        return replace(self, n=len(rows), rows=rows if self.rows is None else self.rows[rows])


class HeldMatrix(Matrix):
    """One design, in memory."""

    def __init__(self, design: Design) -> None:
        self.design, self.n, self.width = design, _length(design), design.width
        self.slots = design.values.shape[1] if isinstance(design, Indexed) else 0

    def _cut(self, rows: slice) -> Design:
        return _slice(self.design, rows)

    def subset(self, rows: np.ndarray) -> Matrix:
        return HeldMatrix(_slice(self.design, rows))


def _joined(designs: list[Design]) -> Design:
    return designs[0] if len(designs) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *designs)


def _length(design: Design) -> int:
    return len(design.values)


def _slice(design: Design, rows: Rows) -> Design:
    return jax.tree.map(lambda array: array[rows], design)


class Mapped(Matrix):
    """Another matrix's pieces, each passed through a function of its rows and its design."""

    def __init__(self, source: Matrix, function: Callable[[Rows, Any], Design], width: int, slots: int) -> None:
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
        return self._over(self.source.subset(rows), rows)

    def gather(self, rows: np.ndarray) -> Matrix:
        return self._over(self.source.gather(rows), rows)

    def _over(self, source: Matrix, rows: np.ndarray) -> Matrix:
        return Mapped(source, lambda local, design: self.function(rows[local], design), self.width, self.slots)
