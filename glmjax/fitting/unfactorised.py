"""The checks of a fit that is too wide to factorise, by conjugate gradients on products with its design."""

from dataclasses import replace

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.errors import NearlyAliased
from glmjax.fitting.executor import Executor
from glmjax.fitting.restarts import resumed
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import Separation, corners, pushed_to_limit, vertex_log_odds
from glmjax.solver.gram import Gram
from glmjax.solver.objective import Objective
from glmjax.solver.row import unit_rows
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import can_reach_edge

_ROUNDS = 4  # of a Newton step and another run
_NEAR_OPTIMUM = 1e-3  # in standard errors
_VANISHED_LOG_ODDS = 10  # more than `corner_constraints` asks, since no linear programme checks these rows


def gram_of(executor: Executor, weights: np.ndarray) -> Gram:
    """X' W X of an executor's free coefficients, in float64 whatever the precision of the fit."""
    if executor.settings.dtype != np.float64:
        executor = Executor(executor.data, executor.basis, replace(executor.settings, dtype=np.float64))
    return Gram(executor.block.design, weights, executor.basis.free)


def _null_direction(executor: Executor, weights: np.ndarray) -> np.ndarray:
    direction, is_settled = gram_of(executor, weights).null_direction()
    if not is_settled:
        raise NearlyAliased(np.flatnonzero(direction.reshape(len(direction), -1).any(1)))
    return direction


def confirmed(executor: Executor, objective: Objective, run: Run) -> Run:
    """The run, taken on until a Newton step agrees that it has converged.

    The solver measures its distance by the information's diagonal, which is far too short for correlated columns.
    Once separated rows are at their limits, its steps may also jam, or wander along the flat directions to `max_iter`.
    """
    data = executor.data
    allowed = max(_NEAR_OPTIMUM, executor.settings.tol) ** 2
    for _ in range(_ROUNDS):
        has_jammed = run.status == Status.BOUNDARY and not can_reach_edge(objective.likelihood)
        has_stopped_short = has_jammed or run.status == Status.MAX_ITER
        if run.status != Status.CONVERGED and not has_stopped_short:
            return run
        rows = unit_rows(objective.likelihood, executor.predictor(run.params), data.t)
        information = gram_of(executor, (rows.expected.T * data.weights).T)
        gradient = information.rmatvec((rows.slope.T * data.weights).T)
        rounding = np.finfo(executor.settings.dtype).eps ** 2 * data.sum(data.weights * rows.loss_size)
        step = information.solve(gradient, rounding).values
        if gradient @ step <= allowed * run.dispersion + rounding:
            return run._replace(status=Status.CONVERGED)
        if has_stopped_short:
            return run
        stepped = run._replace(params=run.params - executor.shaped(step), n_iter=run.n_iter + 1)
        again = resumed(executor, objective, stepped, watch_drift=False)
        if again.status == Status.INVALID:
            break
        run = again
    return run._replace(status=Status.MAX_ITER)


def withhold_undetermined(executor: Executor, fitted: Estimate) -> Estimate:
    """Without a factorisation nothing can be dropped, so withhold every estimate that is not determined."""
    data = executor.data
    aliasing = _null_direction(executor, np.ones(data.matrix.n))
    confounded = aliasing != 0
    if confounded.any():
        fitted = replace(fitted, confounded=confounded, aliasing=fitted.aliasing + aliasing)
    if fitted.status != Status.CONVERGED:
        return fitted
    weights, has_limit = _not_at_limit(executor, fitted.likelihood, fitted.predictor)
    if not data.devices.any(has_limit):
        return fitted
    unsettled = _null_direction(executor, weights)
    diverging = (unsettled != 0) & ~confounded
    if not diverging.any():
        return fitted
    separation = Separation.without_direction(diverging, has_limit & (weights.ndim == 1))
    return replace(fitted, status=Status.SEPARATED, separation=replace(separation, unsettled=unsettled))


def _not_at_limit(executor: Executor, likelihood: Likelihood, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights that keep each row's predictors from moving, except towards a limit; and the rows that are near one."""
    data = executor.data
    if data.t.ndim == 1:
        is_pushed = pushed_to_limit(data, likelihood, predictor)
        return 1.0 - is_pushed, is_pushed
    if (vertices := corners(likelihood)) is None:
        vertices = np.zeros((0, data.t.shape[1]))
    contrasts = data.t[:, None] - vertices
    has_vanished = vertex_log_odds(vertices, data.t, predictor) > _VANISHED_LOG_ODDS
    contrasts[has_vanished] = 0
    return np.einsum("nva,nvb->nab", contrasts, contrasts), np.asarray(has_vanished.any(1))
