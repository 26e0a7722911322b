"""Where rows are computed, and how processes that hold different rows pool what they find."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from glmjax.runtime.precision import on_host

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 16)
_THREAD_NAME = "glmjax"


def is_cpu(device: Any) -> bool:
    return device.platform == "cpu"


def on_accelerator(values: Any) -> bool:
    return isinstance(values, jax.Array) and not all(map(is_cpu, values.devices()))


def with_automatic_axes(values: jax.Array) -> jax.Array:
    """The same array on the same devices. Along an explicit axis of a mesh, JAX refuses to pick out rows."""
    sharding = values.sharding
    if not (isinstance(sharding, NamedSharding) and sharding.mesh.explicit_axes):
        return values
    automatic = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)
    with on_host():
        return jax.device_put(values, NamedSharding(automatic, sharding.spec))


def side_by_side(function: Callable[[Any], Any], items: Iterable[Any], threads: int = CORES) -> Iterator[Any]:
    """`map` on threads, in order and with few results waiting. XLA alone leaves cores idle on small programs."""
    if threading.current_thread().name.startswith(_THREAD_NAME):  # if it waited for others, they might all be waiting
        yield from map(function, items)
        return
    precise = jax.enable_x64.value
    device = jax.default_device.value

    def run(item: Any) -> Any:
        # Both settings belong to the thread.
        with jax.enable_x64(precise), jax.default_device(device):
            return jax.block_until_ready(function(item))

    pending: deque[Future] = deque()
    for item in items:
        pending.append(_pool().submit(run, item))
        if len(pending) > threads:
            yield pending.popleft().result()
    yield from (future.result() for future in pending)


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CORES + 1, _THREAD_NAME)


def _exchange(tree: Any) -> Any:
    from jax.experimental.multihost_utils import process_allgather

    with jax.enable_x64(True):
        return process_allgather(jax.tree.map(np.asarray, tree))


class _FailedElsewhere(ValueError):
    pass


@dataclass(frozen=True)
class Devices:
    """The default device, or this process's share of a mesh."""

    mesh: Mesh | None = None

    def __reduce__(self) -> tuple:
        return Devices, ()  # a copy may be opened where there are other devices

    @cached_property
    def local(self) -> list[Any]:
        if self.mesh is not None:
            return list(self.mesh.local_devices)
        default = jax.default_device.value  # a device, a platform's name, or None
        return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=default)[:1]

    @cached_property
    def spans_processes(self) -> bool:
        return self.mesh is not None and self.mesh.is_multi_process

    @property
    def on_cpu(self) -> bool:
        return is_cpu(self.local[0])

    @cached_property
    def memory(self) -> int:
        """Bytes that the local devices hold."""
        if self.on_cpu:
            known = hasattr(os, "sysconf")
            return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if known else 2**33
        return sum((device.memory_stats() or {}).get("bytes_limit", 2**33) for device in self.local)

    def put(self, tree: Any, axis: int | None = 0) -> Any:
        """Move arrays to the devices, split along `axis` or, with None, copied to each."""
        if self.mesh is None:
            return tree if self.on_cpu else jax.device_put(tree)  # the CPU reads NumPy's memory
        spec = PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, "split")
        return jax.device_put(tree, NamedSharding(Mesh(np.array(self.local), ("split",)), spec))

    def round_up(self, count: int) -> int:
        return -(-count // len(self.local)) * len(self.local)

    def each(self, tree: Any) -> Any:
        """Every process's value of `tree`, along a new first axis."""
        if not self.spans_processes:
            return jax.tree.map(lambda leaf: np.asarray(leaf)[None], tree)
        self._check_in()
        return _exchange(tree)

    def _check_in(self) -> None:
        if (failed := _exchange(False)).any():
            raise _FailedElsewhere(f"The fit failed in process {failed.argmax()}, which has the cause.")

    @contextmanager
    def together(self) -> Iterator[None]:
        """Make an error in one process an error in all, which would otherwise wait for it for ever."""
        try:
            yield
        except Exception as error:
            if self.spans_processes and not isinstance(error, _FailedElsewhere):
                _exchange(True)
            raise
        if self.spans_processes:
            self._check_in()

    def sum(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.sum(0), self.each(tree)) if self.spans_processes else tree

    def any(self, flags: Any) -> bool:
        return bool(self.sum(np.count_nonzero(flags)))

    def before(self, count: int) -> int:
        """The sum of `count` over the processes before this one."""
        return int(self.each(count)[: jax.process_index()].sum()) if self.spans_processes else 0

    def stack(self, rows: np.ndarray) -> np.ndarray:
        """All the processes' rows, one after another."""
        if not self.spans_processes:
            return rows
        counts = self.each(len(rows))
        padding = np.zeros((max(counts.max(), 1) - len(rows), *rows.shape[1:]), rows.dtype)
        gathered = self.each(np.concatenate([rows, padding]))
        return np.concatenate([part[:count] for part, count in zip(gathered, counts, strict=True)])
