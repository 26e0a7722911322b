"""Which evaluations bring a Hessian. Between them, BFGS keeps the old one current."""

import jax.numpy as jnp
from jax import Array

from glmjax.solver.directions import Method
from glmjax.solver.state import Curvature, State, first_case

_STEPS_AFTER_HESSIAN = 2  # that a new Hessian would still leave to take
_SLOWEST_RATE = 0.99


def next_request(
    method: Method, hessian_cost: Array, state: State, decrement: Array, target: Array, has_hessian: Array | bool
) -> Array:
    """The `Curvature` for the next step: none while the old Hessian serves, and the information at the end.

    Args:
        hessian_cost: Of a pass with a Hessian, in passes without one.
        state: The state before the step that gave this `decrement`.
        target: The decrement at which the loop will stop.
        has_hessian: Whether that step's evaluation brought one.
    """
    if not method.second_order:
        return jnp.int32(Curvature.NONE)
    rate = decrement / state.decrement
    # Convergence is quadratic with a new Hessian, and about linear with an old one.
    next_rate = jnp.where(jnp.isfinite(state.decrement), rate * jnp.where(has_hessian, rate, 1), 1)
    ends_next = method.needs_information & (decrement * next_rate <= target) & (state.request != Curvature.EXPECTED)
    steps_left = jnp.log(target / decrement) / jnp.log(jnp.minimum(rate, _SLOWEST_RATE))
    old_serves = has_hessian | (steps_left < hessian_cost + _STEPS_AFTER_HESSIAN)
    return first_case((ends_next, Curvature.EXPECTED), (old_serves, Curvature.NONE), otherwise=Curvature.OBSERVED)
