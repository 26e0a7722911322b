"""Applies a function of one row to host arrays, in blocks of fixed size."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.designs.pieces import SMALL_ROWS
from glmjax.runtime.compilation import compiled, quick_jit
from glmjax.runtime.precision import on_host

_BLOCK_ROWS = 2**14


def _mapped(function: Callable[..., Any], shared: Any, *rows: Any) -> Any:
    return jax.vmap(partial(function, shared))(*rows)


_on_few, _on_many = quick_jit(_mapped, static=1), compiled(_mapped, static=1)


def rowwise(function: Callable[..., Any], shared: Any, *arrays: np.ndarray) -> Any:
    """Stack `function(shared, *row)` over the rows of `arrays`, in float64. `function` is the cache key."""
    n = len(arrays[0])
    size, run = (SMALL_ROWS, _on_few) if n <= 4 * SMALL_ROWS else (_BLOCK_ROWS, _on_many)

    def block(array: np.ndarray, start: int) -> np.ndarray:
        part = np.asarray(array[start : start + size], np.float64)
        if len(part) == size:
            return part
        # Copies of a real row keep the padding from slowing any root finding.
        filler = part[:1] if n else 0
        return np.concatenate([part, np.broadcast_to(filler, (size - len(part), *part.shape[1:]))])

    with on_host():
        parts = [run(function, shared, *(block(a, start) for a in arrays)) for start in range(0, n or 1, size)]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves)[:n], *parts)
