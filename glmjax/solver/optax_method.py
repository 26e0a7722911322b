"""Any optax optimizer as a method of the solver's loop."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_static

from glmjax.runtime.arrays import Values, dot, namespace
from glmjax.runtime.compilation import compiled
from glmjax.solver.information import Form
from glmjax.solver.methods import Method, Point, Proposal
from glmjax.solver.objective import Objective

_LBFGS_MEMORY = 20
_PATIENCE = 5
_PATIENCE_WITHOUT_SEARCH = 200  # such an optimizer may oscillate on its way down


class _Memory(NamedTuple):
    """The optimizer's coordinates u, with coefficients = start + root @ u, and its progress in them."""

    root: Array
    scale: Array  # what the loss is divided by; zero before the first step
    position: Array
    update: Array
    state: Any


@register_static
@dataclass(frozen=True)
class Optax(Method):
    """An optax optimizer, in coordinates where the mean loss has unit curvature at the start.

    Learning rates then mean the same whatever the units of the columns and of the response.
    """

    optimizer: Any
    line_search: bool = False

    second_order = False

    @property
    def name(self) -> str:
        return "lbfgs" if self.line_search else "optax"

    @property
    def default_max_iter(self) -> int:
        return 2_000 if self.line_search else 10_000

    @property
    def searches(self) -> bool:
        return self.line_search

    @property
    def patience(self) -> int:
        return _PATIENCE if self.line_search else _PATIENCE_WITHOUT_SEARCH

    def remember(self, start: Values, metric: Values) -> _Memory:
        return _first_memory(self, start, metric)

    def propose(self, objective: Objective, point: Point, metric: Values, has_hessian: Any, memory: Any) -> Proposal:
        if namespace(point.params) is not np:
            return Proposal(*_propose(self, objective.form, point, metric, memory))
        direction, decrement, _, memory = compiled(_propose)(self, objective.form, point, metric, memory)
        return Proposal(np.asarray(direction), np.asarray(decrement), metric, memory)


@compiled
def _first_memory(method: Optax, start: Array, metric: Array) -> _Memory:
    origin = jnp.zeros_like(start)
    return _Memory(metric, jnp.zeros((), start.dtype), origin, origin, method.optimizer.init(origin))


def _propose(method: Optax, form: Form, point: Point, metric: Array, memory: _Memory) -> tuple:
    import optax

    is_first = memory.scale == 0
    scale = jnp.where(is_first, jnp.where(point.scale > 0, point.scale, 1), memory.scale).astype(metric.dtype)
    root = jnp.where(is_first, metric * jnp.sqrt(scale), memory.root)
    position = memory.position + point.step * memory.update
    gradient = _usable_score(form, root / jnp.sqrt(scale), point) / jnp.sqrt(scale)

    def value_fn(elsewhere: Array) -> Array:
        if point.loss_at is None:
            raise ValueError(
                "This optimizer runs its own line search, which needs all the rows on one device. "
                'For streamed or sharded rows use solver="lbfgs" or solver="newton".'
            )
        return point.loss_at(point.params + form.unwhiten(root, elsewhere - position)) / scale

    update, state = optax.with_extra_args_support(method.optimizer).update(
        gradient, memory.state, position, value=point.loss / scale, grad=gradient, value_fn=value_fn
    )
    direction = form.unwhiten(root, update)
    score = _usable_score(form, metric, point)
    decrement = dot(score, score)
    if method.line_search:
        decrement = jnp.maximum(decrement, -dot(point.gradient, direction))
    return direction, decrement, metric, _Memory(root, scale, position, update, state)


def _usable_score(form: Form, root: Array, point: Point) -> Array:
    """The whitened gradient, less the parts that would move a coefficient by under its own rounding error.

    A large intercept leaves such a part for ever, and an optimizer would attend to nothing else.
    """
    score = form.whiten(root, point.gradient)
    moves = score * form.root_diagonal(root)
    return jnp.where(abs(moves) <= jnp.finfo(score.dtype).eps * abs(point.params), 0, score)


@cache
def lbfgs() -> Optax:
    """optax's L-BFGS direction under the loop's line search, which also works on streamed rows."""
    import optax

    return Optax(optax.chain(optax.scale_by_lbfgs(memory_size=_LBFGS_MEMORY), optax.scale(-1.0)), line_search=True)
