"""Applies a function of one column to many, in compiled chunks of one size."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from glmjax.additions.null import Null
from glmjax.batch.chunks import calls_cpu_lapack, filled
from glmjax.batch.executor import take
from glmjax.designs.kernels import Shared
from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values
from glmjax.runtime.compilation import Effort, compiled
from glmjax.runtime.devices import CORES, Devices, side_by_side
from glmjax.runtime.precision import on_host


def _each(function: Callable[..., Any], null: Null, *own: Any) -> Any:
    return jax.vmap(lambda column, *rest: function(null, column.astype(float), *rest))(*own)


class Runner:
    """A null model on the devices. With a mesh, each chunk of columns is split over them."""

    def __init__(self, null: Null, devices: Devices, count: int) -> None:
        """`count` is the most columns that one call will have."""
        n = len(null.frequency)
        uses_cpu_lapack = calls_cpu_lapack(devices, len(null.free) + 1)
        devices = Devices() if uses_cpu_lapack else devices
        if devices.on_cpu:
            room = sizes.SCAN_CHUNK_CELLS * len(devices.local) // n
        else:
            room = devices.memory // (8 * sizes.ARRAYS_IN_FLIGHT * n)
        self.null = null
        self._devices = devices
        self._chunk = devices.round_up(2 ** int(np.log2(max(min(room, 2 * count - 1, sizes.CPU_CHUNK_MODELS), 1))))
        self._threads = 0 if uses_cpu_lapack or devices.mesh is not None else CORES
        cells = n * (1 if isinstance(null.block.design, Shared) else len(null.free)) + len(null.free) ** 2
        is_tiny = count <= self._chunk and self._chunk * cells <= sizes.QUICK_BATCH_CELLS
        self._program = compiled(_each, effort=Effort.LEAST if is_tiny else Effort.FULL, static=1)
        with on_host():
            self._placed = jax.device_put(null) if devices.mesh is None else devices.put(null, axis=None)

    def map(self, function: Callable[..., Any], columns: Values, which: np.ndarray, *own: Any) -> Any:
        """Stack `function(null, column, *own)` over the positions `which` of each array. There is at least one."""

        def run(start: int) -> Any:
            with on_host():
                inputs = take((columns, *own), which[filled(start, len(which), self._chunk)])
                inputs = inputs if self._devices.mesh is None else self._devices.put(inputs)
                return jax.device_get(self._program(function, self._placed, *inputs))

        starts = range(0, len(which), self._chunk)
        first = run(0)  # alone, so that the threads do not each compile
        rest = side_by_side(run, starts[1:], self._threads) if self._threads else map(run, starts[1:])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(which)], first, *rest)
