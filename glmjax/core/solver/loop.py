"""The one solver loop: its line search, its stopping rule, and its two drivers.

Each turn evaluates the objective once, at `state.trial`, and `advance` accepts that point or shortens the
step. With no loop inside the loop, a batch runs the same turn under `vmap`, and streamed data costs one
pass a turn.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.core.compilation import quick_jit
from glmjax.core.solver.directions import Method, Point
from glmjax.core.solver.linalg import matmul
from glmjax.core.solver.objective import Block, Objective, Sums, Total, evaluate, total_of, when
from glmjax.core.solver.status import RUNNING, Status

# The curvature that the next evaluation is to bring.
NO_CURVATURE, OBSERVED, EXPECTED = 0, 1, 2

_SUFFICIENT_DECREASE = 1e-4
_UNFELT = 3e-6  # a change in the linear predictors that standard errors do not feel
_IDLE_RATIO = 0.9  # a step that leaves this share of the decrement has gained nothing
_SLOW_STEPS = 3  # this many steps of merely linear progress, close to the infimum, are a symptom


class Limits(NamedTuple):
    """When to stop. All are numbers, so changing one compiles nothing."""

    tol: Any
    max_iter: Any
    count: Any  # rows, to turn Pearson's statistic into a dispersion
    watch_drift: Any = True  # stop with SEPARATED when the iterates run off along a flat direction
    hessian_cost: Any = 1  # in passes without one; an old Hessian is kept while that is the cheaper way
    reach: Any = None  # the largest entry of each coefficient's column, if a last step may go unchecked


class State(NamedTuple):
    """What the loop carries."""

    params: Array
    loss: Array
    gradient: Array
    pearson: Array
    dispersion: Array
    metric: Array  # the method's form of the latest Hessian; at the end, of the expected information
    memory: Any
    direction: Array
    decrement: Array  # twice the predicted decrease: the squared distance left, times the dispersion
    step: Array
    request: Array
    verdict: Array  # a status that waits for the last evaluation
    status: Array
    n_iter: Array
    n_rejected: Array
    n_slow: Array
    n_idle: Array  # steps that gained nothing, since the decrement came within the bound on its rounding error

    @property
    def trial(self) -> Array:
        return jnp.where(self.step == 0, self.params, self.params + self.step * self.direction)

    def solution(self, objective: Objective) -> Array:
        """The final coefficients. Under a lasso, the last step is what sets exact zeros."""
        if objective.lasso is None:
            return self.params
        return jnp.where(self.status == Status.CONVERGED, self.params + self.direction, self.params)


def begin(objective: Objective, method: Method, start: Array, metric: Array | None = None) -> State:
    """The state before the first evaluation. A `metric` from a similar problem spares the first Hessian."""
    zero, count = jnp.zeros((), start.dtype), jnp.int32(0)
    request = jnp.int32(EXPECTED if metric is None else NO_CURVATURE)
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
        verdict=count + RUNNING,
        status=count + RUNNING,
        n_iter=count,
        n_rejected=count,
        n_slow=count,
        n_idle=count,
    )


def choose(condition: Array, chosen: Any, other: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), chosen, other)


def _first(*cases: tuple[Any, int], otherwise: Any) -> Array:
    result = jnp.asarray(otherwise, jnp.int32)
    for holds, value in reversed(cases):
        result = jnp.where(holds, jnp.int32(value), result)
    return result


def _is_unresolved(state: State, sums: Sums) -> Array:
    """Whether the loss has changed by no more than its rounding error."""
    return abs(sums.loss - state.loss) <= 64 * jnp.finfo(sums.loss.dtype).eps * sums.loss_size


def _is_downhill(state: State, sums: Sums) -> Array:
    """Armijo's rule, or where the loss is too coarse to show the decrease, the same rule read from slopes."""
    decreased = sums.loss <= state.loss - _SUFFICIENT_DECREASE * state.step * state.decrement
    slope_gained = matmul(sums.gradient - state.gradient, state.direction)
    return jnp.where(_is_unresolved(state, sums), slope_gained <= 1.8 * state.decrement, decreased)


def _dispersion(objective: Objective, limits: Limits, state: State, sums: Sums) -> Array:
    """What turns a decrement into a squared distance in standard errors."""
    if objective.model.family.dispersion:
        # Far from the optimum Pearson's statistic can dwarf the loss, and any distance would look small.
        return jnp.minimum(sums.pearson, sums.loss_size) / limits.count
    # Weights or responses in tiny units make standard errors huge, which is no reason to stop sooner.
    first = jnp.where(sums.loss_size > 0, jnp.minimum(sums.loss_size, 1), 1)
    return jnp.where(jnp.isinf(state.loss), first, state.dispersion)


def _next_request(
    method: Method, limits: Limits, state: State, decrement: Array, target: Array, fresh: Array | bool
) -> Array:
    """The curvature for the next step: none while the old Hessian serves, and the information at the end."""
    if not method.second_order:
        return jnp.int32(NO_CURVATURE)
    progress = decrement / state.decrement
    forecast = decrement * jnp.where(jnp.isfinite(state.decrement), progress * jnp.where(fresh, progress, 1), 1)
    end_in_sight = method.informs & (forecast <= target) & (state.request != EXPECTED)
    steps_left = jnp.log(target / decrement) / jnp.log(jnp.minimum(progress, 0.99))
    still_serves = fresh | (steps_left < limits.hessian_cost + 2)
    return _first((end_in_sight, EXPECTED), (still_serves, NO_CURVATURE), otherwise=OBSERVED)


def advance(
    objective: Objective,
    method: Method,
    limits: Limits,
    state: State,
    sums: Sums,
    fresh: Array | bool,
    loss_at: Callable[[Array], Array] | None = None,
) -> State:
    """Take in the evaluation of `state.trial`, whose Hessian counts if `fresh`, and set the next trial."""
    moved = state.step > 0
    informed = fresh & (objective.one_curvature | (state.request == EXPECTED))
    metric, definite = when(fresh, lambda: method.factor(sums.hessian), lambda: (state.metric, jnp.bool(True)))
    finite = jnp.isfinite(sums.loss) & jnp.isfinite(sums.gradient).all()
    # A bound on the decrement's rounding error. Within it, a line search would only be comparing noise.
    rounding = (16 * jnp.finfo(sums.loss.dtype).eps) ** 2 * sums.loss_size
    in_noise = _is_unresolved(state, sums) & (state.decrement <= rounding)
    downhill = ~moved | in_noise | (_is_downhill(state, sums) if method.searches else True)
    # Singular information means that the step went too far into a flat tail.
    accepted = finite & downhill & (definite | ~informed)

    dispersion = _dispersion(objective, limits, state, sums)
    point = Point(state.trial, sums.loss, sums.gradient, state.step, limits.count * dispersion, loss_at)
    direction, decrement, metric, memory = method.propose(objective, point, metric, fresh, state.memory)
    decrement = jnp.where(definite, decrement, state.decrement)

    # The stopping rule: within `tol` standard errors, or as near as rounding allows.
    target = limits.tol**2 * dispersion
    # With a large response the bound is many standard errors wide, so it excuses a stop only once steps gain nothing.
    idle = moved & (decrement >= _IDLE_RATIO * state.decrement)
    n_idle = jnp.where(decrement <= rounding, state.n_idle + idle, 0)
    close = jnp.maximum(1e-8, 100 * limits.tol**2) * dispersion + 1e4 * rounding
    slow = method.second_order & (decrement < close) & (decrement > jnp.maximum(0.05 * state.decrement, rounding))
    n_slow = jnp.where(moved, jnp.where(slow, state.n_slow + 1, 0), state.n_slow)
    stalled = moved & fresh & definite & (n_slow >= _SLOW_STEPS)
    stuck = stalled & (decrement >= state.decrement) & _is_unresolved(state, sums)
    arrived = definite & ((decrement <= target) | (n_idle >= method.patience) | stuck)
    params, n_iter = point.params, state.n_iter + moved
    if limits.reach is not None:
        # A Newton step too short to change the Hessian lands on the optimum, with no pass to confirm it.
        move, size = (jnp.linalg.norm(limits.reach * vector) for vector in (direction, params))
        unfelt = _UNFELT * jnp.minimum(size, 1)
        short = informed & (move <= unfelt) & (decrement * _UNFELT**2 <= target)
        params, arrived = jnp.where(short, params + direction, params), arrived | short
        target = jnp.fmax(target, decrement * (unfelt / move) ** 2)
    verdict = _first(
        (arrived & (fresh | (not method.informs)), Status.CONVERGED),
        (stalled & limits.watch_drift, Status.SEPARATED),
        (n_iter >= limits.max_iter, Status.MAX_ITER),
        otherwise=RUNNING,
    )
    verdict = jnp.where(state.verdict == RUNNING, verdict, state.verdict)
    stay = arrived | ~definite | (verdict != RUNNING)
    request = _next_request(method, limits, state, decrement, target + rounding, fresh)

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
        request=_first((stay, EXPECTED), otherwise=request),
        verdict=verdict,
        status=jnp.where(informed | (not method.informs), verdict, RUNNING),
        n_iter=n_iter,
        n_rejected=state.n_rejected,
        n_slow=n_slow,
        n_idle=n_idle,
    )
    return choose(accepted, onward, _retreat(method, limits, state, finite))


def _retreat(method: Method, limits: Limits, state: State, finite: Array) -> State:
    """Shorten a rejected step, or give up: at a wall, or where the information is singular."""
    step = state.step * jnp.where(state.step > 0.1, 0.5, 0.1).astype(state.step.dtype)
    exhausted = (state.n_rejected >= jnp.maximum(limits.max_iter, 100)) | jnp.all(state.trial == state.params)
    status = _first((state.step > 0, RUNNING), (finite, Status.BOUNDARY), otherwise=Status.INVALID)
    renew = OBSERVED if method.second_order else NO_CURVATURE
    return state._replace(
        step=jnp.where(exhausted, 0, step),
        request=_first((exhausted, EXPECTED), otherwise=renew),
        verdict=_first((exhausted, Status.BOUNDARY), otherwise=state.verdict),
        status=status,
        n_rejected=state.n_rejected + 1,
    )


def turn(total: Total, objective: Objective, method: Method, limits: Limits, state: State) -> State:
    """One evaluation and its `advance`, in compiled code."""
    expected = state.request == EXPECTED
    fresh = method.second_order or objective.firth is not None or state.request != NO_CURVATURE

    def slopes_at(params: Array) -> Sums:
        sums = evaluate(total, objective, params, objective.firth is not None, expected)
        return sums._replace(hessian=jnp.zeros_like(state.metric))

    sums = when(fresh, lambda: evaluate(total, objective, state.trial, True, expected), lambda: slopes_at(state.trial))
    return advance(objective, method, limits, state, sums, fresh, lambda params: slopes_at(params).loss)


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
    objective: Objective, method: Method, limits: Limits, state: State, sums: Sums, fresh: Array
) -> tuple[State, Array]:
    state = advance(objective, method, limits, state, sums, fresh)
    return state, state.trial


_begin = quick_jit(begin)
_advance_quick, _advance_optimised = quick_jit(_advance_to_trial), jax.jit(_advance_to_trial)


def minimise_from_host(
    total: Total, objective: Objective, method: Method, limits: Limits, start: Array, metric: Array | None
) -> State:
    """Run the loop from Python, over blocks that `total` brings, reusing a Hessian for as long as it serves."""
    state, trial = _begin(objective, method, start, metric), start
    advance_once = _advance_quick if objective.lasso is None and len(start) <= 64 else _advance_optimised
    while int(state.status) == RUNNING:
        request = int(state.request)
        fresh = request != NO_CURVATURE or objective.firth is not None
        sums = evaluate(total, objective, trial, fresh, np.bool(request == EXPECTED))
        # With a stand-in for the missing Hessian, both kinds of turn share one compiled program.
        sums = sums if fresh else sums._replace(hessian=state.metric)
        state, trial = advance_once(objective, method, limits, state, sums, np.bool(fresh))
    return state
