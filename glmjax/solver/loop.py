"""The one solver loop.

Each turn evaluates the objective once, at `state.trial`, and `advance` accepts that point or shortens the step. With
no loop inside the loop, many models take their turns together, and streamed data costs one pass a turn.

The same code runs in NumPy, where only the passes over the rows are compiled, and under a trace as one program.
"""

from collections.abc import Callable

import numpy as np

from glmjax.runtime.arrays import Values, choose, first_case, namespace, repeat_while, when
from glmjax.solver import hessian_schedule, line_search, stopping
from glmjax.solver.block import Sums, Total
from glmjax.solver.methods import Method, Point
from glmjax.solver.objective import Objective, evaluate
from glmjax.solver.state import Curvature, Limits, Progress, Run, State
from glmjax.solver.status import RUNNING, Status


def minimise(
    total: Total, objective: Objective, method: Method, limits: Limits, start: Values, metric: Values | None = None
) -> Run:
    """Run the loop for one model: on the host if `start` is a NumPy array, and otherwise as a `lax.while_loop`."""

    def is_running(state: State) -> Values:
        return state.status == RUNNING

    def one_turn(state: State) -> State:
        return turn(total, objective, method, limits, state)

    with np.errstate(all="ignore"):
        return end(method, repeat_while(is_running, one_turn, begin(objective, method, start, metric), like=start))


def begin(objective: Objective, method: Method, start: Values, metric: Values | None = None) -> State:
    """The state before the first evaluation. A `metric` from a similar problem spares the first Hessian."""
    xp = namespace(start)
    zero = xp.zeros(start.shape[1:], start.dtype)
    count = xp.zeros(start.shape[1:], np.int32)
    request = Curvature.EXPECTED if metric is None else Curvature.NONE
    if metric is None:
        metric = objective.form.unknown(start)
    return State(
        params=start,
        loss=zero + np.inf,
        gradient=xp.zeros_like(start),
        pearson=zero + np.nan,
        dispersion=zero + 1,
        metric=metric,
        memory=method.remember(start, metric),
        direction=xp.zeros_like(start),
        decrement=zero + np.inf,
        step=zero,
        request=count + request.value,
        pending_status=count + RUNNING,
        status=count + RUNNING,
        n_iter=count,
        n_rejected=count,
        progress=Progress(n_slow=count, n_idle=count),
    )


def end(method: Method, state: State) -> Run:
    """What is kept of the last state."""
    params = method.estimates(state.params, state.direction, state.status == Status.CONVERGED)
    return Run(params, state.metric, state.status, state.n_iter, state.pearson, state.loss, state.dispersion)


def turn(total: Total, objective: Objective, method: Method, limits: Limits, state: State) -> State:
    """One evaluation and its `advance`."""
    expected = state.request == Curvature.EXPECTED
    reads_information = objective.penalty.reads_information
    always_has_hessian = reads_information or (method.second_order and limits.hessian_cost is None)
    has_hessian = always_has_hessian or state.request != Curvature.NONE

    def with_hessian() -> Sums:
        return evaluate(total, objective, state.trial, True, expected)

    def without_hessian(params: Values) -> Sums:
        # The two branches of a `lax.cond` need one type, so the old metric stands in. It is not read.
        return evaluate(total, objective, params, reads_information, expected)._replace(hessian=state.metric)

    def loss_at(params: Values) -> Values:
        return without_hessian(params).loss

    sums = when(has_hessian, with_hessian, lambda: without_hessian(state.trial))
    is_compiled = namespace(state.params) is not np
    return advance(objective, method, limits, state, sums, has_hessian, loss_at if is_compiled else None)


def advance(
    objective: Objective,
    method: Method,
    limits: Limits,
    state: State,
    sums: Sums,
    has_hessian: Values,
    loss_at: Callable[[Values], Values] | None = None,
) -> State:
    """Take in `sums`, the objective at `state.trial`, whose Hessian counts if `has_hessian`, and set the next trial."""
    xp = namespace(state.params)
    moved = state.step > 0

    # 1. Is the trial point accepted?
    has_information = has_hessian & (objective.has_one_curvature | (state.request == Curvature.EXPECTED))
    old_metric = (state.metric, np.True_, np.True_)
    metric, definite, usable = when(has_hessian, lambda: objective.factor(sums.hessian), lambda: old_metric)
    finite = xp.isfinite(sums.loss) & xp.isfinite(sums.gradient).all(0)
    downhill = ~moved | (line_search.is_downhill(state, sums) if method.searches else True)
    # Singular information means that the step went too far into a flat tail.
    accepted = finite & downhill & (usable | ~has_information)

    renewed = Curvature.OBSERVED if method.second_order else Curvature.NONE
    if xp is np and not accepted.any():  # a proposal can be dear, and none would be used
        return line_search.backtrack(state, finite, limits.max_iter, renewed)

    # 2. Where to next? From here on the point is taken as accepted, and the last line undoes that where it is not.
    dispersion = stopping.estimate_dispersion(objective.likelihood.has_scale, limits, state, sums)
    point = Point(state.trial, sums.loss, sums.gradient, state.step, limits.count * dispersion, loss_at)
    direction, decrement, metric, memory = method.propose(objective, point, metric, has_hessian, state.memory)
    decrement = choose(usable, decrement, state.decrement)

    # 3. Is this the end?
    progress, arrived, drifting = stopping.assess(
        method, limits.tol, dispersion, state, sums, decrement, has_hessian & definite
    )
    arrived &= usable
    params = point.params
    target = limits.tol**2 * dispersion
    if limits.column_max_abs is not None:  # a pass is dear, so a small enough step is taken on trust
        unchecked = stopping.unchecked_target(params, direction, limits.column_max_abs, decrement, target)
        is_last_step = has_information & definite & (decrement <= unchecked)
        params = choose(is_last_step, params + direction, params)
        arrived |= is_last_step
        target = xp.fmax(target, unchecked)

    n_iter = state.n_iter + moved
    has_converged = arrived & (has_hessian | (not method.needs_information))
    ending = stopping.ending(limits, state.pending_status, n_iter, has_converged, drifting)
    if objective.is_joint:  # without a definite Hessian, a point with no slope is a saddle or lies on a ridge
        ending = first_case(((ending == Status.CONVERGED) & ~definite, Status.BOUNDARY), otherwise=ending)

    # 4. What must the next pass bring? To end on, or in place of an indefinite Hessian, it is the expected
    # information at this same point.
    stay = arrived | ~usable | (ending != RUNNING)
    target = target + sums.decrement_error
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
        step=(~stay).astype(state.step.dtype),
        request=first_case((stay, Curvature.EXPECTED), otherwise=request),
        pending_status=ending,
        status=first_case((~has_information & method.needs_information, RUNNING), otherwise=ending),
        n_iter=n_iter,
        n_rejected=state.n_rejected,
        progress=progress,
    )
    if xp is np and accepted.all():
        return onward
    return choose(accepted, onward, line_search.backtrack(state, finite, limits.max_iter, renewed))
