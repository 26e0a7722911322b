"""Runs of rows of a design, and the forms that they take on the host."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.kernels import Dense, Stored
from glmjax.runtime.precision import on_host

Rows = slice | np.ndarray


class DesignBlock(NamedTuple):
    rows: Rows
    design: Any  # a `Design` that still holds host arrays
    capacity: int  # the row count to pad it to


def power_of_two(value: float, low: int, high: int) -> int:
    return int(np.clip(2 ** int(np.log2(max(value, 1))), low, high))


def aligned_empty(shape: tuple[int, ...], dtype: Any = np.float64) -> Any:
    """An empty array on a 64-byte boundary, which JAX's CPU device takes without a copy."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    buffer = np.empty(size + 64, np.uint8)
    start = -buffer.ctypes.data % 64
    return buffer[start : start + size].view(dtype).reshape(shape)


def is_aligned(array: np.ndarray, dtype: Any = np.float64) -> bool:
    return array.dtype == dtype and array.flags.c_contiguous and array.ctypes.data % 64 == 0


def as_aligned(array: np.ndarray, dtype: Any = np.float64) -> np.ndarray:
    """The array, or a copy of it that JAX's CPU device would otherwise make on every pass."""
    if is_aligned(array, dtype):
        return np.asarray(array)  # a plain view of a memory map
    copy = aligned_empty(array.shape, dtype)
    copy[:] = array
    return copy


def explicit(design: Stored) -> Any:
    """A block as a NumPy array or a SciPy sparse array."""
    if isinstance(design, Dense):
        return np.asarray(design.values)
    n = len(design.dense)
    columns = np.hstack([np.broadcast_to(np.array(design.dense_at, np.int32), design.dense.shape), design.columns])
    values = np.hstack([design.dense, design.values])
    starts = np.arange(n + 1, dtype=np.int32) * values.shape[1]  # of the columns' type, or SciPy would copy those
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(n, design.width))


def times(design: Stored, right: np.ndarray) -> Any:
    """A block's X @ `right`, which is on the device if X is."""
    if not (isinstance(design, Dense) and isinstance(design.values, jax.Array)):
        return explicit(design) @ right
    with on_host():
        return design.predict(jax.device_put(right))


def dense(design: Stored) -> np.ndarray:
    if isinstance(design, Dense):
        return explicit(design)
    if design.values.any():
        return explicit(design).toarray()
    result = np.zeros((len(design.dense), design.width))
    result[:, list(design.dense_at)] = design.dense
    return result


def pad_rows(array: Any, capacity: int) -> Any:
    if len(array) == capacity:
        return array
    xp = jnp if isinstance(array, jax.Array) else np
    return xp.concatenate([array, xp.zeros((capacity - len(array), *array.shape[1:]), array.dtype)])


def join(designs: list[Stored]) -> Stored:
    return designs[0] if len(designs) == 1 else jax.tree.map(lambda *parts: np.concatenate(parts), *designs)


def length_of(design: Stored) -> int:
    return len(design.values)


def rows_of(design: Stored, rows: Rows) -> Stored:
    return jax.tree.map(lambda array: array[rows], design)
