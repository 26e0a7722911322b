"""A design's rows as padded blocks on the devices, and compiled sums over them."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, partial, reduce
from itertools import groupby
from typing import Any

import jax
import numpy as np

from glmjax.designs.kernels import Design, Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import DesignBlock, as_aligned, pad_rows
from glmjax.runtime.arrays import Values
from glmjax.runtime.compilation import Effort, compiled
from glmjax.runtime.devices import CORES, Devices, side_by_side
from glmjax.runtime.progress import Tick, unwatched
from glmjax.runtime.sizes import BLOCKS_PER_THREAD
from glmjax.solver.block import Block


class DeviceBlocks(Design):
    """This process's rows of a design. They stay on the devices if `resident`, and are read for each pass otherwise."""

    def __init__(self, matrix: Matrix, devices: Devices, dtype: type, block_scale: int, resident: bool) -> None:
        self.width = matrix.width
        self._matrix = matrix
        self._devices = devices
        self._dtype = dtype
        self._block_scale = block_scale
        self._resident = resident

    def _put(self, tree: Any, capacity: int) -> Any:
        def padded(array: Values) -> Values:
            array = pad_rows(array, self._devices.round_up(capacity))
            if isinstance(array, jax.Array):
                return array.astype(self._dtype)
            return as_aligned(array, self._dtype if array.dtype.kind == "f" else array.dtype)

        return self._devices.put(jax.tree.map(padded, tree))

    def _read_designs(self) -> Iterator[DesignBlock]:
        for rows, design, capacity in self._matrix.solver_blocks(self._block_scale):
            yield DesignBlock(rows, self._put(design, capacity), capacity)

    @cached_property
    def _held_designs(self) -> list[DesignBlock]:
        return list(self._read_designs())

    def _designs(self) -> Iterable[DesignBlock]:
        return self._held_designs if self._resident else self._read_designs()

    def with_rows(self, make: Callable[..., Any], *arrays: np.ndarray) -> Iterable[Any]:
        """`make(design, *arrays)` for each block of the design and of these arrays. A list if they are resident."""
        blocks = (
            make(design, *self._put([array[rows] for array in arrays], capacity))
            for rows, design, capacity in self._designs()
        )
        return list(blocks) if self._resident else blocks

    def total(self, kernel: Callable[..., Any], blocks: Iterable[Any], *args: Any, tick: Tick = unwatched) -> Any:
        """The sum of `kernel(block, *args)` over blocks from `with_rows`, in NumPy."""
        program = compiled(kernel)
        args = self._devices.put(args, axis=None)

        def add_up(blocks: Iterable[Any]) -> Any:
            total = None
            for block in blocks:
                if not self._resident or self._devices.mesh is not None:
                    jax.block_until_ready(total)  # or blocks would pile up behind a slow device
                part = program(block, *args)
                total = part if total is None else _add(total, part)
                tick(min(len(block[-1]) / max(self._matrix.n, 1), 1))
            return total

        return jax.tree.map(np.array, reduce(_add, self._in_shares(add_up, blocks)))

    def _in_shares(self, function: Callable[[Iterable], Any], items: Iterable) -> Iterable[Any]:
        """Apply `function` to each core's share of the items."""
        if not (isinstance(items, list) and self._devices.on_cpu and self._devices.mesh is None):
            return [function(items)]
        count = min(CORES, len(items) // BLOCKS_PER_THREAD)
        return [function(items)] if count <= 1 else side_by_side(function, [items[i::count] for i in range(count)])

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        if not self._resident or self._dtype != np.float64:
            return self._matrix.times(coefficients)
        on_devices = self._devices.put(coefficients, axis=None)
        result = np.empty((self._matrix.n, *coefficients.shape[1:]))

        def fill(blocks: Iterable[DesignBlock]) -> None:
            for rows, design, _ in blocks:
                result[rows] = np.asarray(_predict(design, on_devices))[: len(result[rows])]

        list(self._in_shares(fill, self._held_designs))
        return result

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return self.total(_rmatvec, self.with_rows(_pair, values))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return self.total(_gram, self.with_rows(_pair, weights))

    def diagonal(self, weights: np.ndarray) -> np.ndarray:
        return self.total(_diagonal, self.with_rows(_pair, weights))


def stacked(blocks: Iterable[Block]) -> Block | tuple[Block, ...]:
    """Blocks in the form that one compiled loop takes: runs of equal shape are stacked."""
    blocks = list(blocks)
    if len(blocks) == 1:
        return blocks[0]
    runs = groupby(blocks, lambda block: [leaf.shape for leaf in jax.tree.leaves(block)])
    return tuple(jax.tree.map(lambda *leaves: np.stack(leaves), *run) for _, run in runs)


@partial(compiled, effort=Effort.MODERATE)
def _add(total: Any, part: Any) -> Any:
    return jax.tree.map(operator.add, total, part)


def _pair(design: Stored, values: jax.Array) -> tuple[Stored, jax.Array]:
    return design, values


@compiled
def _predict(design: Stored, coefficients: jax.Array) -> jax.Array:
    return design.predict(coefficients)


def _rmatvec(block: tuple[Stored, jax.Array]) -> jax.Array:
    return block[0].rmatvec(block[1])


def _gram(block: tuple[Stored, jax.Array]) -> jax.Array:
    return block[0].gram(block[1])


def _diagonal(block: tuple[Stored, jax.Array]) -> jax.Array:
    return block[0].diagonal(block[1])
