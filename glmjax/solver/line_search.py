"""Backtracking by Armijo's rule, in a form that survives a loss too large to show its decrease."""

from glmjax.runtime.arrays import Values, choose, dot, first_case, namespace
from glmjax.solver.block import Sums
from glmjax.solver.state import Curvature, State
from glmjax.solver.status import RUNNING, Status

_SUFFICIENT_DECREASE = 1e-4
_MOST_SLOPE_GAINED = 1.8  # 2 (1 - delta) in Hager and Zhang's (2005) approximate Wolfe condition, with delta = 0.1
_SHORT_STEP = 0.1  # steps are halved down to this, and then cut tenfold
_FEWEST_REJECTIONS = 100  # that are allowed, however small `max_iter` is


def is_downhill(state: State, sums: Sums) -> Values:
    """Whether `state.trial`, at which the objective is `sums`, is enough of an improvement.

    Where the two losses differ by only their rounding error, the rule is read from the slopes along the step.
    """
    decreased = sums.loss <= state.loss - _SUFFICIENT_DECREASE * state.step * state.decrement
    slope_gained = dot(sums.gradient - state.gradient, state.direction)
    slopes_are_noise = state.decrement <= sums.decrement_error
    not_overshot = slopes_are_noise | (slope_gained <= _MOST_SLOPE_GAINED * state.decrement)
    return choose(sums.equals_loss(state.loss), not_overshot, decreased)


def backtrack(state: State, finite: Values, max_iter: Values, request: Curvature) -> State:
    """The state after `state.trial` was rejected: a shorter step, or else the end.

    Args:
        finite: Whether the loss was finite there. If not even the start's is, the status is INVALID.
        request: The curvature to evaluate the shorter step with.
    """
    xp = namespace(state.step)
    shorter = state.step * xp.where(state.step > _SHORT_STEP, 0.5, 0.1).astype(state.step.dtype)
    too_many = state.n_rejected >= xp.maximum(max_iter, _FEWEST_REJECTIONS)
    exhausted = too_many | (state.trial == state.params).all(0)
    return state._replace(
        step=xp.where(exhausted, 0, shorter),
        request=first_case((exhausted, Curvature.EXPECTED), otherwise=request),
        pending_status=first_case((exhausted, Status.BOUNDARY), otherwise=state.pending_status),
        status=first_case((state.step > 0, RUNNING), (finite, Status.BOUNDARY), otherwise=Status.INVALID),
        n_rejected=state.n_rejected + 1,
    )
