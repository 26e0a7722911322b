"""Applies a function of one row to arrays. On the host that is in blocks of fixed size, so it compiles once."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.runtime import sizes
from glmjax.runtime.compilation import Effort, compiled
from glmjax.runtime.devices import CORES, side_by_side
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
    is_threaded = n >= sizes.THREADED_ROWS
    size = sizes.THREADED_BLOCK if is_threaded else sizes.ROWWISE_BLOCK if many else sizes.SMALL_ROWS
    run = _on_many if many else _on_few

    def block(array: np.ndarray, start: int) -> np.ndarray:
        part = np.asarray(array[start : start + size], np.float64)
        if len(part) == size:
            return part
        padded = np.empty((size, *part.shape[1:]))
        padded[: len(part)] = part
        padded[len(part) :] = part[:1] if n else 0  # copies of a real row cannot slow any root finding
        return padded

    def on_block(start: Any) -> Any:
        return run(function, shared, *(block(array, start) for array in arrays))

    def fill(starts: np.ndarray, parts: Iterable[Any]) -> None:
        for start, part in zip(starts, parts, strict=True):
            for result, values in zip(results, jax.tree.leaves(part), strict=True):
                result[start : start + size] = np.asarray(values)[: n - start]

    with on_host():
        first = on_block(0)
        leaves, tree = jax.tree.flatten(first)
        results = [np.empty((n, *leaf.shape[1:]), leaf.dtype) for leaf in leaves]
        fill(np.arange(1), [first])
        starts = np.arange(size, n, size)
        if is_threaded:
            list(side_by_side(lambda share: fill(share, map(on_block, share)), np.array_split(starts, CORES)))
        else:
            fill(starts, [on_block(start) for start in starts])
        return jax.tree.unflatten(tree, results)
