"""Lets one function run in NumPy on the host, or in JAX under a trace.

In NumPy, arrays may have a last axis of models. Under a trace they have none, as `jax.vmap` supplies it.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

Values = Any  # a NumPy or a JAX array: no one type has the methods of both
Tree = TypeVar("Tree")


def namespace(*values: Any) -> ModuleType:
    """`jax.numpy` if any of the values is a JAX array, and otherwise `numpy`."""
    for value in values:
        if not isinstance(value, np.ndarray | np.generic) and isinstance(value, jax.Array):
            return jnp
    return np


def _is_known(condition: Any) -> bool:
    """Whether Python can branch on it: it is on the host, and the same for every model."""
    return isinstance(condition, bool | np.bool) or (isinstance(condition, np.ndarray) and not condition.ndim)


def when(condition: Any, then: Callable[[], Tree], otherwise: Callable[[], Tree]) -> Tree:
    """`lax.cond`, or a plain `if` where the condition is known."""
    if _is_known(condition):
        return then() if condition else otherwise()
    return lax.cond(condition, then, otherwise)


def repeat_while(condition: Callable[[Tree], Any], body: Callable[[Tree], Tree], state: Tree, like: Values) -> Tree:
    """`lax.while_loop`, or a plain `while` if the array `like` is on the host."""
    if namespace(like) is jnp:
        return lax.while_loop(condition, body, state)
    while condition(state):
        state = body(state)
    return state


def choose(condition: Any, chosen: Tree, other: Tree) -> Tree:
    """`where` for two trees."""
    if _is_known(condition):
        return chosen if condition else other
    where = namespace(condition).where
    return jax.tree.map(lambda a, b: where(condition, a, b), chosen, other)


def first_case(*cases: tuple[Any, int], otherwise: Any) -> Values:
    """The code of the first (condition, code) whose condition holds."""
    result = namespace(otherwise).asarray(otherwise, np.int32)
    for holds, code in reversed(cases):
        result = choose(holds, np.int32(code), result)
    return result


def stop_gradient(tree: Tree) -> Tree:
    """`lax.stop_gradient`, which leaves host arrays on the host."""
    return jax.tree.map(lambda leaf: lax.stop_gradient(leaf) if isinstance(leaf, jax.Array) else leaf, tree)


def matmul(left: Values, right: Values) -> Values:
    """Multiply at full precision: by default a GPU rounds float32 products to ten bits."""
    if namespace(left, right) is np:
        return left @ right
    return jnp.matmul(left, right, precision=lax.Precision.HIGHEST)


def dot(left: Values, right: Values) -> Values:
    """The inner product along the first axis."""
    return (left * right).sum(0)


def diagonal(matrix: Values) -> Values:
    """The diagonal of the first two axes."""
    return matrix.diagonal().T


def expand(values: Values, like: Values) -> Values:
    """Append axes of length one, so that `values` broadcasts against the leading axes of `like`."""
    return values.reshape(values.shape + (1,) * (like.ndim - values.ndim))


def readable_by_jax(values: np.ndarray) -> np.ndarray:
    """JAX has no extended precision, and would read another machine's byte order as this one's."""
    return np.asarray(values, None if values.dtype.isnative and values.dtype != np.longdouble else np.float64)


def take_models(tree: Tree, models: np.ndarray | int) -> Tree:
    """Some models of host arrays whose last axis has them all."""
    return jax.tree.map(lambda leaf: leaf[..., models], tree)
