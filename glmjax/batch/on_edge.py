"""Finishes, within the batch, the models whose optimum puts a mean on the edge of its range."""

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor, ModelValues, put, take
from glmjax.batch.loops import Fitted
from glmjax.fitting.barrier import follow_barrier
from glmjax.solver.status import Status
from glmjax.solver.symptoms import can_reach_edge, is_well_determined


def settle_on_edge(executor: BatchExecutor, models: np.ndarray, values: ModelValues, fitted: Fitted) -> np.ndarray:
    """Give `fitted` the optima that are on an edge, and return the positions of those models.

    One that may be separated as well, or whose path is lost or ends inside, is left as it was.
    """
    suspects = np.flatnonzero(fitted.may_be_on_edge)
    if not len(suspects) or executor.settings.penalty is not None or not can_reach_edge(executor.likelihood):
        return np.zeros(0, int)
    path = take(fitted, suspects)
    path.run.params[:] = np.nan  # asks for the default start, as the loop's end is too near the edge to leave

    def at(which: np.ndarray) -> ModelValues:
        return ModelValues(path.run.params[which], take(values.shapes, suspects[which]))

    def refit(which: np.ndarray, fraction: float) -> np.ndarray:
        again = executor.fit(models[suspects[which]], at(which)._replace(towards_mean=np.full(len(which), fraction)))
        again.run.n_iter[:] += path.run.n_iter[which]
        converged = again.run.status == Status.CONVERGED
        put(path, which[converged], take(again, converged))
        return converged

    def least_gaps(which: np.ndarray) -> np.ndarray:
        return executor.map(statistics.least_gaps, models[suspects[which]], at(which))

    status = follow_barrier(refit, least_gaps, len(suspects), executor.settings.dtype)
    is_determined = is_well_determined(path.predictor_variance, path.run.pearson, path.nobs, executor.settings.tol)
    is_settled = (status == Status.BOUNDARY) & is_determined
    path.run.status[:] = Status.BOUNDARY
    put(fitted, suspects[is_settled], take(path, is_settled))
    return suspects[is_settled]
