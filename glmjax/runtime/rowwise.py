"""Applies a function of one row to arrays. On the host that is in blocks of fixed size, so it compiles once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.runtime import sizes
from glmjax.runtime.compilation import Effort, compiled
from glmjax.runtime.precision import on_host


def _mapped(function: Callable[..., Any], shared: Any, *rows: Any) -> Any:
    return jax.vmap(partial(function, shared))(*rows)


_on_few = compiled(_mapped, effort=Effort.LEAST, static=1)
_on_many = compiled(_mapped, effort=Effort.MODERATE, static=1)


def rowwise(function: Callable[..., Any], shared: Any, *arrays: np.ndarray, many: bool = False) -> Any:
    """Stack `function(shared, *row)` over the rows of `arrays`, in float64.

    Args:
        function: It is the key of the compiled program, so it must be defined once.
        shared: A pytree that every row gets.
        many: Use the program for many rows, however few there are this time.
    """
    n = len(arrays[0])
    many = many or n > sizes.QUICK_ROWS
    size = sizes.ROWWISE_BLOCK if many else sizes.SMALL_ROWS
    run = _on_many if many else _on_few

    def block(array: np.ndarray, start: int) -> np.ndarray:
        part = np.asarray(array[start : start + size], np.float64)
        if len(part) == size:
            return part
        padded = np.empty((size, *part.shape[1:]))
        padded[: len(part)] = part
        padded[len(part) :] = part[:1] if n else 0  # copies of a real row cannot slow any root finding
        return padded

    def joined(*blocks: jax.Array) -> np.ndarray:
        return np.concatenate([np.asarray(each) for each in blocks])[:n]

    with on_host():
        parts = [run(function, shared, *(block(a, start) for a in arrays)) for start in range(0, n or 1, size)]
        return jax.tree.map(joined, *parts)
