"""From a run of the solver, on rows that are known not to be separated, to an estimate with its shape parameters."""

from functools import partial

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.boundary import settle
from glmjax.fitting.data import Data
from glmjax.fitting.descent import descend
from glmjax.fitting.executor import Executor
from glmjax.fitting.result import Estimate, collect
from glmjax.fitting.shape_fit import fit_shapes
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.objective import Objective
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_ON_EDGE = 1e-6  # a fitted mean this near to an edge of its range is on it, even in float32


def finish(executor: Executor, objective: Objective, run: Run) -> Estimate:
    """Settle a fit on an edge, and estimate any shape parameters."""
    likelihood = objective.likelihood
    executor, run, predictor = settle(executor, objective, run)
    if _all_on_edge(executor.data, likelihood, predictor):
        run = run._replace(status=Status.BOUNDARY)
    result = collect(executor, likelihood, run, predictor)
    return fit_shapes(executor, result, partial(refit, executor)) if executor.settings.estimated else result


def refit(executor: Executor, likelihood: Likelihood, start: np.ndarray) -> Estimate:
    """The same rows under other shape values."""
    objective = Objective(likelihood)
    executor, run, predictor = settle(executor, objective, descend(executor, objective, start))
    return collect(executor, likelihood, run, predictor)


def _all_on_edge(data: Data, likelihood: Likelihood, predictor: np.ndarray) -> bool:
    """Whether every response is on one edge of the range, and every fitted mean has joined it."""
    if likelihood.linear:
        return False
    domain = likelihood.family.domain
    assert domain is not None
    if all(data.devices.any(data.t != edge) for edge in (domain.mean_lower, domain.mean_upper)):
        return False
    return not data.devices.any(abs(rowwise(Likelihood.mean, likelihood, predictor) - data.t) > _ON_EDGE)
