"""What the solver's loop is told, what it carries from one evaluation to the next, and what it returns."""

from enum import IntEnum
from typing import Any, NamedTuple

from glmjax.runtime.arrays import Values, choose


class Curvature(IntEnum):
    """What an evaluation is to bring besides the loss and its gradient."""

    NONE = 0
    OBSERVED = 1
    EXPECTED = 2


class Limits(NamedTuple):
    """When to stop. All are numbers, so changing one compiles nothing."""

    tol: Values
    max_iter: Values
    count: Values  # rows, to turn Pearson's statistic into a dispersion
    watch_drift: Values = True  # stop with SEPARATED when the iterates run off along a flat direction
    hessian_cost: Values | None = None  # in passes without one. If given, an old Hessian is kept while that is cheaper
    column_max_abs: Values | None = None  # for each coefficient; given only if the last step may go unchecked


class Progress(NamedTuple):
    """What the stopping rule remembers of the latest steps."""

    n_slow: Values  # steps in a row of merely linear progress, close to the infimum
    n_idle: Values  # steps that gained nothing, since the decrement came within the bound on its rounding error


class State(NamedTuple):
    """The last accepted point, and the next one to try."""

    params: Values
    loss: Values
    gradient: Values
    pearson: Values
    dispersion: Values
    metric: Values  # the `Form`'s version of the latest Hessian; at the end, of the expected information
    memory: Any  # the method's own
    direction: Values
    decrement: Values  # twice the predicted decrease: the squared distance left, times the dispersion
    step: Values  # the share of `direction` to try; zero evaluates `params` again
    request: Values  # a `Curvature`
    pending_status: Values  # waits for the evaluation that brings the expected information
    status: Values
    n_iter: Values
    n_rejected: Values
    progress: Progress

    @property
    def trial(self) -> Values:
        return choose(self.step == 0, self.params, self.params + self.step * self.direction)


class Run(NamedTuple):
    """Where one run of the loop ended, in the solver's coordinates."""

    params: Values
    metric: Values
    status: Values
    n_iter: Values
    pearson: Values
    loss: Values
    dispersion: Values
