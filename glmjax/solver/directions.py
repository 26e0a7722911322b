"""The back ends. Each only proposes a direction; the loop around them is one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.tree_util import register_static

from glmjax.solver.lasso import lasso_step
from glmjax.solver.linalg import inverse_root, matmul, unwhiten, whiten
from glmjax.solver.objective import Objective, when


class Point(NamedTuple):
    """A point that the line search has accepted."""

    params: Array
    loss: Array
    gradient: Array
    step: Array  # the share of the previous direction that led here
    scale: Array  # rows times dispersion
    loss_at: Callable[[Array], Array] | None


class Proposal(NamedTuple):
    direction: Array
    decrement: Array
    metric: Array
    memory: Any


class Method:
    """What the loop asks of a back end."""

    second_order: ClassVar[bool] = True  # steps come from the Hessian
    needs_information: ClassVar[bool] = True  # the fit ends on the exact information, for standard errors

    @property
    def searches(self) -> bool:
        """Whether a step must lower the loss, and not merely be valid."""
        return True

    @property
    def patience(self) -> int:
        """How many steps must gain nothing before rounding is taken for the cause."""
        return 1

    def factor(self, hessian: Any) -> tuple[Array, Array]:
        """Turn a Hessian into this method's metric, and say whether it is usable."""
        return inverse_root(hessian)

    def remember(self, start: Array, metric: Array) -> Any:
        """The method's memory before the first step."""
        return ()

    def propose(self, objective: Objective, point: Point, metric: Array, has_hessian: Any, memory: Any) -> Proposal:
        raise NotImplementedError


@register_static
@dataclass(frozen=True)
class Newton(Method):
    """Solve for the minimum of the quadratic model. Between Hessians, BFGS keeps the inverse root current."""

    def remember(self, start: Array, metric: Array) -> Any:
        return jnp.zeros_like(start)

    def propose(self, objective: Objective, point: Point, metric: Array, has_hessian: Any, memory: Any) -> Proposal:
        stale = metric
        metric = when(
            has_hessian,
            lambda: stale,
            lambda: _secant_root(stale, -point.step * memory, whiten(stale, point.gradient) - memory),
        )
        score = whiten(metric, point.gradient)
        return Proposal(-unwhiten(metric, score), matmul(score, score), metric, score)


def _secant_root(root: Array, step: Array, change: Array) -> Array:
    """The BFGS update of an inverse root, from a step and its change of gradient in whitened coordinates."""
    found, modelled = matmul(change, step), matmul(step, step)
    updated = root + jnp.outer(unwhiten(root, step), step / jnp.sqrt(found * modelled) - change / found)
    return jnp.where(_plausible(found, modelled), updated, root)


def _plausible(found: Array, modelled: Array) -> Array:
    return (found > modelled / 10) & (found < 10 * modelled)


@register_static
@dataclass(frozen=True)
class ProximalNewton(Method):
    """Minimise the quadratic model plus the lasso. The metric is the Hessian, kept current by BFGS."""

    needs_information = False

    def factor(self, hessian: Any) -> tuple[Array, Array]:
        return hessian, jnp.isfinite(hessian).all()

    def remember(self, start: Array, metric: Array) -> Any:
        return start, jnp.zeros_like(start)

    def propose(self, objective: Objective, point: Point, metric: Array, has_hessian: Any, memory: Any) -> Proposal:
        assert objective.lasso is not None
        stale = metric
        metric = when(
            has_hessian,
            lambda: stale,
            lambda: _secant_update(stale, point.params - memory[0], point.gradient - memory[1]),
        )
        direction = lasso_step(metric, point.gradient, point.params, objective.lasso)
        decrement = matmul(direction, matmul(metric, direction))
        return Proposal(direction, decrement, metric, (point.params, point.gradient))


def _secant_update(hessian: Array, step: Array, change: Array) -> Array:
    predicted = matmul(hessian, step)
    found, modelled = matmul(change, step), matmul(predicted, step)
    updated = hessian + jnp.outer(change, change / found) - jnp.outer(predicted, predicted / modelled)
    return jnp.where(_plausible(found, modelled), updated, hessian)


class _Whitened(NamedTuple):
    root: Array
    scale: Array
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
    def searches(self) -> bool:
        return self.line_search

    @property
    def patience(self) -> int:
        return 5 if self.line_search else 200  # without a line search, an optimizer may oscillate on its way down

    def remember(self, start: Array, metric: Array) -> Any:
        origin = jnp.zeros_like(start)
        return _Whitened(metric, jnp.zeros((), start.dtype), origin, origin, self.optimizer.init(origin))

    def propose(self, objective: Objective, point: Point, metric: Array, has_hessian: Any, memory: Any) -> Proposal:
        import optax

        first = memory.scale == 0
        scale = jnp.where(first, jnp.where(point.scale > 0, point.scale, 1), memory.scale)
        root = jnp.where(first, metric * jnp.sqrt(scale), memory.root)
        position = memory.position + point.step * memory.update
        gradient = _usable_score(root / jnp.sqrt(scale), point) / jnp.sqrt(scale)

        def value_fn(elsewhere: Array) -> Array:
            if point.loss_at is None:
                raise ValueError(
                    "This optimizer runs its own line search, which needs all the rows on one device. "
                    'For streamed or sharded rows use solver="lbfgs" or solver="newton".'
                )
            return point.loss_at(point.params + unwhiten(root, elsewhere - position)) / scale

        update, state = optax.with_extra_args_support(self.optimizer).update(
            gradient, memory.state, position, value=point.loss / scale, grad=gradient, value_fn=value_fn
        )
        direction, score = unwhiten(root, update), _usable_score(metric, point)
        decrement = matmul(score, score)
        if self.line_search:
            decrement = jnp.maximum(decrement, -matmul(point.gradient, direction))
        return Proposal(direction, decrement, metric, _Whitened(root, scale, position, update, state))


def _usable_score(root: Array, point: Point) -> Array:
    """The whitened gradient, less the parts that would move a coefficient by under its own rounding error.

    A large intercept leaves such a part for ever, and an optimizer would attend to nothing else.
    """
    score = whiten(root, point.gradient)
    moves = score * (root if root.ndim == 1 else jnp.diagonal(root))
    return jnp.where(abs(moves) <= jnp.finfo(score.dtype).eps * abs(point.params), 0, score)


@cache
def lbfgs() -> Optax:
    """optax's L-BFGS direction under the loop's line search, which also works on streamed rows."""
    import optax

    return Optax(optax.chain(optax.scale_by_lbfgs(memory_size=20), optax.scale(-1.0)), line_search=True)
