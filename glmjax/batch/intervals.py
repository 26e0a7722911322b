"""Profile intervals in every model of a batch: the values of a coefficient that its test does not reject."""

import numpy as np

from glmjax.batch.executor import BatchExecutor
from glmjax.batch.hypothesis_tests import ScaledFit, standard_errors
from glmjax.batch.restricted import deviance_gained
from glmjax.inference.crossings import profile_limits
from glmjax.runtime.progress import Tick
from glmjax.solver.status import Status

_LEAST_TOL = 1e-6  # in standard errors


def deviance_limits(executor: BatchExecutor, fit: ScaledFit, critical: np.ndarray, cell: int, tick: Tick) -> np.ndarray:
    """The (m, 2) values of one flat coefficient at which the deviance has risen by dispersion * critical^2."""
    outcome = fit.outcome
    restriction = np.eye(1, executor.free.size, cell)

    def excess(models: np.ndarray, values: np.ndarray) -> np.ndarray:
        rise = deviance_gained(executor, outcome, models, restriction, values[:, None], tick).deviance[models]
        return np.sqrt(rise / fit.dispersion[models]) - critical[models]

    has_likelihood = outcome.informative if executor.settings.estimated else outcome.usable
    testable = has_likelihood & (critical * fit.dispersion > 0) & executor.basis.estimable.ravel()[cell]
    estimates = np.where(testable, outcome.estimates[:, cell], np.nan)
    first_steps = critical * standard_errors(executor, fit)[:, cell]
    if (lacks_error := ~np.isnan(estimates) & ~(first_steps > 0)).any():
        first_steps[lacks_error] = 1 / _column_size(executor, cell)
    limits = profile_limits(excess, estimates, first_steps, critical, max(executor.settings.tol, _LEAST_TOL))
    # The other coefficients make up for any value of one that separation leaves undetermined.
    limits[testable & np.isnan(estimates) & (outcome.status == Status.SEPARATED)] = -np.inf, np.inf
    return limits


def _column_size(executor: BatchExecutor, cell: int) -> float:
    """The largest entry in a coefficient's column, over all the designs."""
    stack = executor.stack
    column = cell // executor.free[0].size - int(stack.layout.has_intercept and not stack.shares_design)
    if column < 0:
        return 1.0
    sizes = abs(np.asarray(stack.X[..., column], float))
    return sizes[np.isfinite(sizes)].max()
