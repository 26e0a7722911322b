"""Finishes a fit that is not separated: one on the edge of the valid means, or one that has lost digits."""

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.barrier import follow_barrier
from glmjax.fitting.descent import descend_locally, shrink_responses
from glmjax.fitting.executor import Executor
from glmjax.fitting.restarts import resumed, reweighted
from glmjax.fitting.separation import corners
from glmjax.runtime.linalg import inflation
from glmjax.solver.objective import Objective
from glmjax.solver.row import unit_rows
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import EdgeGaps, edge_gaps, is_well_conditioned

_DRIFTING_VARIANCE = 100  # the factor by which the variances grow if a resumed fit has gone on running off


def settle(executor: Executor, objective: Objective, run: Run) -> tuple[Executor, Run, np.ndarray]:
    """Finish a fit that is known not to be separated. Returns the linear predictor too."""
    likelihood = objective.likelihood
    if run.status == Status.SEPARATED:
        run = _past_slow_progress(executor, objective, run)
    predictor = executor.predictor(run.params)
    before = run
    is_on_edge = bool(_gaps(executor, likelihood, predictor).are_closed)
    can_reweigh = not (likelihood.family.is_vector or objective.penalty.ties_columns) and executor.form.is_factorised
    if can_reweigh and not is_on_edge and _has_lost_digits(executor, run):
        executor, run = _reweigh(executor, objective, run, predictor)
        is_on_edge = bool(_gaps(executor, likelihood, executor.predictor(run.params)).are_closed)
    if is_on_edge or run.status == Status.BOUNDARY:
        run = _follow_barrier(executor, objective, run)
    return executor, run, predictor if run is before else executor.predictor(run.params)


def _gaps(executor: Executor, likelihood: Likelihood, predictor: np.ndarray) -> EdgeGaps:
    with np.errstate(all="ignore"):
        return edge_gaps(executor.block, likelihood, predictor)


def _has_lost_digits(executor: Executor, run: Run) -> bool:
    return run.status == Status.BOUNDARY or not is_well_conditioned(inflation(run.metric), executor.settings.dtype)


def _past_slow_progress(executor: Executor, objective: Objective, run: Run) -> Run:
    """Go on from where slow progress was taken for drift."""
    likelihood = objective.likelihood
    further = resumed(executor, objective, run, watch_drift=False)
    # A vector family whose means fill no polytope has no structural test, so its drift is all there is to go by.
    has_drifted = (further.metric**2).sum() > _DRIFTING_VARIANCE * (run.metric**2).sum()
    if likelihood.family.is_vector and has_drifted and corners(likelihood) is None:
        return further._replace(status=Status.MAX_ITER)
    return further


def _reweigh(executor: Executor, objective: Objective, run: Run, predictor: np.ndarray) -> tuple[Executor, Run]:
    """Orthonormalise under the working weights, where those differ so much that Cholesky loses digits."""
    data = executor.data
    weights = data.weights * unit_rows(objective.likelihood, predictor, data.t).expected
    if data.devices.any(~np.isfinite(weights)) or (better := reweighted(executor, weights)) is None:
        return executor, run
    start = better.basis.inner(executor.basis.outer(run.params))
    return better, resumed(better, objective, run._replace(params=start), watch_drift=False)


def _follow_barrier(executor: Executor, objective: Objective, stuck: Run) -> Run:
    """The optimum on the edge, or else the one inside that the loop could not reach."""
    likelihood = objective.likelihood
    path: list[Run] = []

    def refit(_: np.ndarray, fraction: float) -> np.ndarray:
        start = path[-1].params if path else None
        run = descend_locally(shrink_responses(executor, likelihood, fraction), objective, start, watch_drift=False)
        if run.status == Status.CONVERGED:
            path.append(run)
        return np.array([run.status == Status.CONVERGED])

    def least_gaps(_: np.ndarray) -> np.ndarray:
        return _gaps(executor, likelihood, executor.predictor(path[-1].params)).least[None]

    (ending,) = follow_barrier(refit, least_gaps, 1, executor.settings.dtype)
    if ending == Status.MAX_ITER:
        return stuck._replace(status=Status.MAX_ITER)
    n_iter = stuck.n_iter + sum(run.n_iter for run in path)
    if ending == Status.BOUNDARY:
        return path[-1]._replace(status=Status.BOUNDARY, n_iter=n_iter)
    exact = resumed(executor, objective, path[-1]._replace(n_iter=n_iter), watch_drift=False)
    return exact if exact.status == Status.CONVERGED else exact._replace(status=Status.MAX_ITER)
