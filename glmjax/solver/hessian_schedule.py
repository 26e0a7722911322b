"""Which evaluations bring a Hessian. Between them, BFGS keeps the old one current."""

import numpy as np

from glmjax.runtime.arrays import Values, first_case, namespace
from glmjax.solver.methods import Method
from glmjax.solver.state import Curvature, State

_STEPS_AFTER_HESSIAN = 2  # that a new Hessian would still leave to take
_SLOWEST_RATE = 0.99


def next_request(
    method: Method, hessian_cost: Values | None, state: State, decrement: Values, target: Values, has_hessian: Values
) -> Values:
    """The `Curvature` for the next step: none while the old Hessian serves, and the information at the end.

    Args:
        hessian_cost: Of a pass with a Hessian, in passes without one. None if every pass is to bring one.
        state: The state before the step that gave this `decrement`.
        target: The decrement at which the loop will stop.
        has_hessian: Whether that step's evaluation brought one.
    """
    if not method.second_order:
        return np.int32(Curvature.NONE)
    xp = namespace(decrement)
    rate = decrement / state.decrement
    # Convergence is quadratic with a new Hessian, and about linear with an old one.
    next_rate = xp.where(xp.isfinite(state.decrement), rate * xp.where(has_hessian, rate, 1), 1)
    ends_next = method.needs_information & (decrement * next_rate <= target) & (state.request != Curvature.EXPECTED)
    if hessian_cost is None:
        return first_case((ends_next, Curvature.EXPECTED), otherwise=Curvature.OBSERVED)
    steps_left = xp.log(target / decrement) / xp.log(xp.minimum(rate, _SLOWEST_RATE))
    old_serves = has_hessian | (steps_left < hessian_cost + _STEPS_AFTER_HESSIAN)
    return first_case((ends_next, Curvature.EXPECTED), (old_serves, Curvature.NONE), otherwise=Curvature.OBSERVED)
