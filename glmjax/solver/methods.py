"""Newton's method and its proximal form. A method only proposes a direction; the loop around all of them is one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax.tree_util import register_static

from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values, choose, dot, namespace, when
from glmjax.runtime.compilation import compiled
from glmjax.runtime.linalg import times
from glmjax.solver.information import Cholesky, Diagonal, Form, Unfactorised
from glmjax.solver.objective import Objective, Term

_PLAUSIBLE = 10  # the factor within which a secant's curvature must agree with the old Hessian's, to update it


class Point(NamedTuple):
    """A point that the line search has accepted."""

    params: Values
    loss: Values
    gradient: Values
    step: Values  # the share of the previous direction that led here
    scale: Values  # rows times dispersion
    loss_at: Callable[[Values], Values] | None  # only in a compiled loop


class Proposal(NamedTuple):
    direction: Values
    decrement: Values  # twice the decrease that the method predicts
    metric: Values
    memory: Any


class Method:
    """What the loop asks of a back end.

    Attributes:
        second_order: Whether its steps come from the Hessian.
        needs_information: Whether the fit ends on the exact information, for standard errors.
    """

    second_order: ClassVar[bool] = True
    needs_information: ClassVar[bool] = True

    @property
    def name(self) -> str:
        """What `Fit.solver` calls it."""
        return "newton"

    @property
    def default_max_iter(self) -> int:
        return 100

    @property
    def searches(self) -> bool:
        """Whether a step must lower the loss, and not merely be valid."""
        return True

    @property
    def patience(self) -> int:
        """How many steps must gain nothing before rounding is taken for the cause."""
        return 1

    def form(self, size: int) -> Form:
        """The form of the information for this many coefficients."""
        return Cholesky() if size <= sizes.MAX_HESSIAN else Diagonal()

    def remember(self, start: Values, metric: Values) -> Any:
        """The method's memory before the first step."""
        raise NotImplementedError

    def propose(self, objective: Objective, point: Point, metric: Values, has_hessian: Any, memory: Any) -> Proposal:
        """The next direction. `metric` is from this point if `has_hessian`, and otherwise from an earlier one."""
        raise NotImplementedError

    def estimates(self, params: Values, direction: Values, converged: Values) -> Values:
        """The final coefficients, from the last accepted point and the direction proposed there."""
        return params


@register_static
@dataclass(frozen=True)
class Newton(Method):
    """Solve for the minimum of the quadratic model. Between Hessians, BFGS keeps the inverse root current."""

    def remember(self, start: Values, metric: Values) -> Values:
        return namespace(start).zeros_like(start)  # the whitened gradient at the last point

    def propose(self, objective: Objective, point: Point, metric: Values, has_hessian: Any, memory: Any) -> Proposal:
        form = objective.form

        def updated() -> Values:
            change = form.whiten(metric, point.gradient) - memory
            return _bfgs_inverse_root(metric, -point.step * memory, change)

        root = when(has_hessian, lambda: metric, updated)
        score = form.whiten(root, point.gradient)
        return Proposal(-form.unwhiten(root, score), dot(score, score), root, score)


def _bfgs_inverse_root(root: Values, step: Values, change: Values) -> Values:
    """BFGS as R + R s (s / sqrt(y's s's) - y / y's)', for the whitened step s and change of gradient y."""
    xp = namespace(root)
    measured = dot(change, step)
    modelled = dot(step, step)
    correction = step / xp.sqrt(measured * modelled) - change / measured
    return choose(_is_plausible(measured, modelled), root + xp.outer(times(root, step), correction), root)


def _is_plausible(measured: Values, modelled: Values) -> Values:
    return (measured > modelled / _PLAUSIBLE) & (measured < _PLAUSIBLE * modelled)


@register_static
@dataclass(frozen=True)
class ProximalNewton(Method):
    """Minimise the quadratic model plus the penalty (Lee, Sun and Saunders 2014). BFGS keeps the Hessian current."""

    needs_information = False

    def form(self, size: int) -> Form:
        return Unfactorised()

    def remember(self, start: Values, metric: Values) -> tuple[Values, Values]:
        return start, namespace(start).zeros_like(start)  # the last point, and its gradient

    def propose(self, objective: Objective, point: Point, metric: Values, has_hessian: Any, memory: Any) -> Proposal:
        last_params, last_gradient = memory

        def updated() -> Values:
            return _bfgs(metric, point.params - last_params, point.gradient - last_gradient)

        hessian = when(has_hessian, lambda: metric, updated)
        direction = _proximal_step(objective.penalty, hessian, point.gradient, point.params)
        if namespace(hessian) is np:
            direction = jax.device_get(direction)
        decrement = dot(direction, times(hessian, direction))
        return Proposal(direction, decrement, hessian, (point.params, point.gradient))

    def estimates(self, params: Values, direction: Values, converged: Values) -> Values:
        return choose(converged, params + direction, params)  # the last step is what sets exact zeros


@compiled
def _proximal_step(penalty: Term, hessian: Values, gradient: Values, params: Values) -> Values:
    return penalty.proximal_step(hessian, gradient, params)


def _bfgs(hessian: Values, step: Values, change: Values) -> Values:
    """H + y y' / y's - H s s' H / s'H s, for the step s and the change of gradient y."""
    xp = namespace(hessian)
    predicted = times(hessian, step)
    measured = dot(change, step)
    modelled = dot(predicted, step)

    def updated() -> Values:
        return hessian + xp.outer(change, change / measured) - xp.outer(predicted, predicted / modelled)

    return when(_is_plausible(measured, modelled), updated, lambda: hessian)
