"""Host-side evaluation in float64, whatever trace or precision the caller is in."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from glmjax.runtime.forks import refuse_forked


def is_traced(*trees: Any) -> bool:
    """Return whether any leaf is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


@contextlib.contextmanager
def on_host() -> Iterator[None]:
    """Compute now and in float64, whatever trace or mesh the caller is in."""
    refuse_forked()
    with jax.core.eval_context(), jax.enable_x64(True), jax.set_mesh(None):
        yield


def as_caller_wants(function: Callable[..., Any], family: Any, *arrays: Any) -> Any:
    """Call `function(family, *arrays)`: JAX input sets the precision, and other input gets float64 NumPy."""
    if is_traced(family) or any(isinstance(array, jax.Array) for array in arrays):
        return function(family, *(a if isinstance(a, jax.Array | float) else np.array(a) for a in arrays))
    with on_host():
        result = function(family, *(np.array(array, np.float64) for array in arrays))
        return jax.tree.map(lambda leaf: np.array(leaf)[()], result)
