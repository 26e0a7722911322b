"""What the solver's loop is told, and what it carries from one evaluation to the next."""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.solver.objective import Objective
from glmjax.solver.status import Status


class Curvature(IntEnum):
    """What an evaluation is to bring besides the loss and its gradient."""

    NONE = 0
    OBSERVED = 1
    EXPECTED = 2


class Limits(NamedTuple):
    """When to stop. All are numbers, so changing one compiles nothing."""

    tol: Any
    max_iter: Any
    count: Any  # rows, to turn Pearson's statistic into a dispersion
    watch_drift: Any = True  # stop with SEPARATED when the iterates run off along a flat direction
    hessian_cost: Any = 1  # in passes without one; an old Hessian is kept while that is the cheaper way
    column_max_abs: Any = None  # for each coefficient; given only if the last step may go unchecked


class Progress(NamedTuple):
    """What the stopping rule remembers of the latest steps."""

    n_slow: Array  # steps in a row of merely linear progress, close to the infimum
    n_idle: Array  # steps that gained nothing, since the decrement came within the bound on its rounding error


class State(NamedTuple):
    """The last accepted point, and the next one to try."""

    params: Array
    loss: Array
    gradient: Array
    pearson: Array
    dispersion: Array
    metric: Array  # the method's form of the latest Hessian; at the end, of the expected information
    memory: Any  # the method's own
    direction: Array
    decrement: Array  # twice the predicted decrease: the squared distance left, times the dispersion
    step: Array  # the share of `direction` to try; zero evaluates `params` again
    request: Array  # a `Curvature`
    pending_status: Array  # waits for the evaluation that brings the expected information
    status: Array
    n_iter: Array
    n_rejected: Array
    progress: Progress

    @property
    def trial(self) -> Array:
        return jnp.where(self.step == 0, self.params, self.params + self.step * self.direction)

    def solution(self, objective: Objective) -> Array:
        """The final coefficients. Under a lasso, the last step is what sets exact zeros."""
        if objective.lasso is None:
            return self.params
        return jnp.where(self.status == Status.CONVERGED, self.params + self.direction, self.params)


def choose(condition: Array, chosen: Any, other: Any) -> Any:
    """`jnp.where` for two trees."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def first_case(*cases: tuple[Any, int], otherwise: Any) -> Array:
    """The code of the first (condition, code) whose condition holds."""
    result = jnp.asarray(otherwise, jnp.int32)
    for holds, code in reversed(cases):
        result = jnp.where(holds, jnp.int32(code), result)
    return result
