"""The one solver loop, and its two drivers.

Each turn evaluates the objective once, at `state.trial`, and `advance` accepts that point or shortens the
step. With no loop inside the loop, a batch runs the same turn under `vmap`, and streamed data costs one
pass a turn.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.runtime.compilation import quick_jit
from glmjax.solver import hessian_schedule, line_search, stopping
from glmjax.solver.directions import Method, Point
from glmjax.solver.objective import Block, Objective, Sums, Total, evaluate, total_of, when
from glmjax.solver.state import Curvature, Limits, Progress, State, choose, first_case
from glmjax.solver.status import RUNNING, Status

_QUICK_COEFFICIENTS = 64  # up to here a step takes less time than optimising its program would


def begin(objective: Objective, method: Method, start: Array, metric: Array | None = None) -> State:
    """The state before the first evaluation. A `metric` from a similar problem spares the first Hessian."""
    zero = jnp.zeros((), start.dtype)
    count = jnp.int32(0)
    request = jnp.int32(Curvature.EXPECTED if metric is None else Curvature.NONE)
    if metric is None:
        metric = jnp.full(start.shape * (1 if objective.diagonal else 2), jnp.nan, start.dtype)
    return State(
        params=start,
        loss=zero + jnp.inf,
        gradient=jnp.zeros_like(start),
        pearson=zero + jnp.nan,
        dispersion=zero + 1,
        metric=metric,
        memory=method.remember(start, metric),
        direction=jnp.zeros_like(start),
        decrement=zero + jnp.inf,
        step=zero,
        request=request,
        pending_status=count + RUNNING,
        status=count + RUNNING,
        n_iter=count,
        n_rejected=count,
        progress=Progress(n_slow=count, n_idle=count),
    )


def advance(
    objective: Objective,
    method: Method,
    limits: Limits,
    state: State,
    sums: Sums,
    has_hessian: Array | bool,
    loss_at: Callable[[Array], Array] | None = None,
) -> State:
    """Take in `sums`, the objective at `state.trial`, whose Hessian counts if `has_hessian`, and set the next trial."""
    moved = state.step > 0
    has_information = has_hessian & (objective.one_curvature | (state.request == Curvature.EXPECTED))
    metric, definite = when(has_hessian, lambda: method.factor(sums.hessian), lambda: (state.metric, jnp.bool(True)))
    finite = jnp.isfinite(sums.loss) & jnp.isfinite(sums.gradient).all()
    downhill = ~moved | (line_search.is_downhill(state, sums) if method.searches else True)
    # Singular information means that the step went too far into a flat tail.
    accepted = finite & downhill & (definite | ~has_information)

    dispersion = stopping.estimate_dispersion(objective.likelihood.family.dispersion, limits, state, sums)
    point = Point(state.trial, sums.loss, sums.gradient, state.step, limits.count * dispersion, loss_at)
    direction, decrement, metric, memory = method.propose(objective, point, metric, has_hessian, state.memory)
    decrement = jnp.where(definite, decrement, state.decrement)

    progress, arrived, drifting = stopping.assess(
        method, limits.tol, dispersion, state, sums, decrement, has_hessian & definite
    )
    arrived &= definite
    params = point.params
    target = limits.tol**2 * dispersion
    if limits.column_max_abs is not None:
        unchecked = stopping.unchecked_target(params, direction, limits.column_max_abs, decrement, target)
        is_last_step = has_information & (decrement <= unchecked)
        params = jnp.where(is_last_step, params + direction, params)
        arrived |= is_last_step
        target = jnp.fmax(target, unchecked)

    n_iter = state.n_iter + moved
    ending = first_case(
        (arrived & (has_hessian | (not method.needs_information)), Status.CONVERGED),
        (drifting & limits.watch_drift, Status.SEPARATED),
        (n_iter >= limits.max_iter, Status.MAX_ITER),
        otherwise=RUNNING,
    )
    ending = jnp.where(state.pending_status == RUNNING, ending, state.pending_status)
    # These need the expected information at this same point: to end on, or in place of an indefinite Hessian.
    stay = arrived | ~definite | (ending != RUNNING)
    target += sums.decrement_error
    request = hessian_schedule.next_request(method, limits.hessian_cost, state, decrement, target, has_hessian)

    onward = State(
        params=params,
        loss=sums.loss,
        gradient=sums.gradient,
        pearson=sums.pearson,
        dispersion=dispersion,
        metric=metric,
        memory=memory,
        direction=direction,
        decrement=decrement,
        step=jnp.where(stay, 0, 1).astype(state.step.dtype),
        request=first_case((stay, Curvature.EXPECTED), otherwise=request),
        pending_status=ending,
        status=jnp.where(has_information | (not method.needs_information), ending, RUNNING),
        n_iter=n_iter,
        n_rejected=state.n_rejected,
        progress=progress,
    )
    renewed = Curvature.OBSERVED if method.second_order else Curvature.NONE
    return choose(accepted, onward, line_search.backtrack(state, finite, limits.max_iter, renewed))


def turn(total: Total, objective: Objective, method: Method, limits: Limits, state: State) -> State:
    """One evaluation and its `advance`, in compiled code."""
    expected = state.request == Curvature.EXPECTED
    has_hessian = method.second_order or objective.firth is not None or state.request != Curvature.NONE

    def slopes_at(params: Array) -> Sums:
        sums = evaluate(total, objective, params, objective.firth is not None, expected)
        return sums._replace(hessian=jnp.zeros_like(state.metric))

    sums = when(
        has_hessian, lambda: evaluate(total, objective, state.trial, True, expected), lambda: slopes_at(state.trial)
    )
    return advance(objective, method, limits, state, sums, has_hessian, lambda params: slopes_at(params).loss)


def minimise_on_device(
    data: Block | tuple[Block, ...], objective: Objective, method: Method, limits: Limits, start: Array
) -> State:
    """Run the loop as one program, for `jax.jit`."""
    return lax.while_loop(
        lambda state: state.status == RUNNING,
        lambda state: turn(total_of(data), objective, method, limits, state),
        begin(objective, method, start),
    )


def _advance_to_trial(
    objective: Objective, method: Method, limits: Limits, state: State, sums: Sums, has_hessian: Array
) -> tuple[State, Array]:
    state = advance(objective, method, limits, state, sums, has_hessian)
    return state, state.trial


_begin = quick_jit(begin)
_advance_quick, _advance_optimised = quick_jit(_advance_to_trial), jax.jit(_advance_to_trial)


def minimise_from_host(
    total: Total, objective: Objective, method: Method, limits: Limits, start: Array, metric: Array | None
) -> State:
    """Run the loop from Python, over blocks that `total` brings, reusing a Hessian for as long as it serves."""
    state, trial = _begin(objective, method, start, metric), start
    advance_once = (
        _advance_quick if objective.lasso is None and len(start) <= _QUICK_COEFFICIENTS else _advance_optimised
    )
    while int(state.status) == RUNNING:
        request = int(state.request)
        has_hessian = request != Curvature.NONE or objective.firth is not None
        sums = evaluate(total, objective, trial, has_hessian, np.bool(request == Curvature.EXPECTED))
        # With a stand-in for the missing Hessian, both kinds of turn share one compiled program.
        sums = sums if has_hessian else sums._replace(hessian=state.metric)
        state, trial = advance_once(objective, method, limits, state, sums, np.bool(has_hessian))
    return state
