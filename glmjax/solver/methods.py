"""Newton's method and its proximal form. A method only proposes a direction; the loop around all of them is one."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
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
        here = (point.params, point.gradient)
        # Coordinate descent is too slow in NumPy, so it is compiled even for a loop on the host.
        proposal = _proximal_proposal(objective.penalty, metric, namespace(metric).bool(has_hessian), here, memory)
        return jax.tree.map(np.asarray, proposal) if namespace(metric) is np else proposal

    def estimates(self, params: Values, direction: Values, converged: Values) -> Values:
        return choose(converged, params + direction, params)  # the last step is what sets exact zeros


@compiled
def _proximal_proposal(penalty: Term, hessian: Array, is_new: Array, here: tuple, last: tuple) -> Proposal:
    params, gradient = here
    last_params, last_gradient = last
    hessian = choose(is_new, hessian, _bfgs(hessian, params - last_params, gradient - last_gradient))
    direction = penalty.proximal_step(hessian, gradient, params)
    return Proposal(direction, dot(direction, times(hessian, direction)), hessian, here)


def _bfgs(hessian: Array, step: Array, change: Array) -> Array:
    """H + y y' / y's - H s s' H / s'H s, for the step s and the change of gradient y."""
    predicted = times(hessian, step)
    measured = dot(change, step)
    modelled = dot(predicted, step)
    updated = hessian + jnp.outer(change, change / measured) - jnp.outer(predicted, predicted / modelled)
    return choose(_is_plausible(measured, modelled), updated, hessian)
