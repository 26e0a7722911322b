"""A finite estimate of a contrast that separation makes infinite, to rank and plot by."""

import numpy as np

from glmjax.batch.executor import BatchExecutor
from glmjax.batch.outcome import Outcome
from glmjax.batch.setup import Setup
from glmjax.exponential.joint import JointLikelihood
from glmjax.runtime.arrays import Values
from glmjax.solver.status import Status

_EVENTS = 0.5  # the pseudo-count that is spread over the rows


def _total_weight(setup: Setup, params: Values) -> Values:
    return setup.block.weights.sum(0)


def shrunken(executor: BatchExecutor, outcome: Outcome, contrast: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """`estimates`, but for those of separated models that are not finite.

    Such a model is fitted again with its responses moved towards their mean, by the fraction that spreads about half
    an event over the rows. No response is then on an edge, and a zero group lies below one with a single event.
    """
    result = estimates.copy()
    likelihood = executor.likelihood
    models = np.flatnonzero((outcome.status == Status.SEPARATED) & ~np.isfinite(estimates))
    if not len(models) or isinstance(likelihood, JointLikelihood) or executor.aliased[contrast != 0].any():
        return result
    values = outcome.at(models)
    events = executor.map(_total_weight, models, values)
    if not likelihood.is_vector:
        domain = likelihood.family.get_domain()
        mean = outcome.mean[models]
        events = events * np.minimum(mean - domain.mean_lower, domain.mean_upper - mean)
    few = executor.for_few(len(models))
    values = values._replace(params=few.default_starts(len(models)), towards_mean=_EVENTS / (events + _EVENTS))
    fitted = few.fit(models, values)
    has_estimate = (fitted.run.status == Status.CONVERGED) & (events > 0)
    result[models] = np.where(has_estimate, fitted.estimates @ contrast, np.nan)
    return result
