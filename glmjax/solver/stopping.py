"""The stopping rule: within `tol` standard errors of the optimum, or as near as rounding allows.

The Newton decrement g' H^-1 g, over the dispersion, is the squared distance left in standard errors.
"""

from typing import NamedTuple

from glmjax.runtime.arrays import Values, choose, first_case, namespace
from glmjax.solver.block import Sums
from glmjax.solver.methods import Method
from glmjax.solver.state import Limits, Progress, State
from glmjax.solver.status import RUNNING, Status

_IDLE_RATIO = 0.9  # a step that leaves this share of the decrement has gained nothing
_SLOW_RATIO = 0.05  # near an optimum, a Newton step leaves far less than this; towards infinity it leaves 1 / e
_SLOW_STEPS = 3
# Slow steps count once the decrement is under the largest of these, so that they show before the target is met.
_NEAR_DECREMENT = 1e-8
_NEAR_TARGETS = 100
_NEAR_ERRORS = 1e4
_PREDICTOR_TOL = 3e-6  # a change in the linear predictors that leaves standard errors as they are


class Assessment(NamedTuple):
    progress: Progress
    arrived: Values
    drifting: Values  # the loss nears its infimum only linearly, as when coefficients run to infinity


def estimate_dispersion(has_dispersion: bool, limits: Limits, state: State, sums: Sums) -> Values:
    """What turns a decrement into a squared distance in standard errors."""
    xp = namespace(sums.loss)
    if has_dispersion:
        # Far from the optimum Pearson's statistic can dwarf the loss, and any distance would look small.
        return xp.minimum(sums.pearson, sums.loss_size) / limits.count
    # Weights or responses in tiny units make standard errors huge, which is no reason to stop sooner.
    at_start = xp.where(sums.loss_size > 0, xp.minimum(sums.loss_size, 1), 1)
    return xp.where(xp.isinf(state.loss), at_start, state.dispersion)


def assess(
    method: Method, tol: Values, dispersion: Values, state: State, sums: Sums, decrement: Values, has_hessian: Values
) -> Assessment:
    """Judge the accepted point `state.trial`, which has the objective `sums` and this `decrement`.

    It has arrived if the decrement meets `tol`, or if steps no longer lower it and rounding explains why.
    It is drifting if, near the infimum, several Newton steps in a row have converged only linearly.
    """
    xp = namespace(decrement)
    moved = state.step > 0
    error = sums.decrement_error

    # With a large response the error bound spans many standard errors, so it counts only once steps gain nothing.
    idle = moved & (decrement >= _IDLE_RATIO * state.decrement)
    n_idle = xp.where(decrement <= error, state.progress.n_idle + idle, 0)

    near = decrement < xp.maximum(_NEAR_DECREMENT, _NEAR_TARGETS * tol**2) * dispersion + _NEAR_ERRORS * error
    slow = method.second_order & near & (decrement > xp.maximum(_SLOW_RATIO * state.decrement, error))
    n_slow = xp.where(moved, xp.where(slow, state.progress.n_slow + 1, 0), state.progress.n_slow)
    drifting = moved & has_hessian & (n_slow >= _SLOW_STEPS)
    stuck = drifting & (decrement >= state.decrement) & sums.equals_loss(state.loss)

    arrived = (decrement <= tol**2 * dispersion) | (n_idle >= method.patience) | stuck
    return Assessment(Progress(n_slow, n_idle), arrived, drifting)


def ending(limits: Limits, pending: Values, n_iter: Values, has_converged: Values, is_drifting: Values) -> Values:
    """The status to end with, or RUNNING. One that is `pending` from an earlier turn stands."""
    status = first_case(
        (has_converged, Status.CONVERGED),
        (is_drifting & limits.watch_drift, Status.SEPARATED),
        (n_iter >= limits.max_iter, Status.MAX_ITER),
        otherwise=RUNNING,
    )
    return choose(pending == RUNNING, status, pending)


def unchecked_target(
    params: Values, direction: Values, column_max_abs: Values, decrement: Values, target: Values
) -> Values:
    """The decrement up to which a Newton step may be the last, with no pass to confirm it.

    The step must move the linear predictors too little to change the information. Newton's method converges
    quadratically, so the decrement after it is then about `decrement * _PREDICTOR_TOL**2`, which must meet `target`.
    """
    xp = namespace(params)
    predictor_change = xp.linalg.norm(column_max_abs * direction)
    allowed_change = _PREDICTOR_TOL * xp.minimum(xp.linalg.norm(column_max_abs * params), 1)
    return xp.minimum(decrement * (allowed_change / predictor_change) ** 2, target / _PREDICTOR_TOL**2)
