"""Fits one model together with its shape parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import NoValidStart
from glmjax.fitting.nuisance import DISPERSION, estimate_shapes, rebind, row_score, shape_spread
from glmjax.fitting.result import Estimate
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.status import Status


@cache
def _score_in(name: str) -> Callable[..., Any]:
    return lambda shared, *row: partial(row_score, name, *shared)(*row)


def fit_shapes(data: Data, first: Estimate, settings: Settings, refit: Callable[[Likelihood], Estimate]) -> Estimate:
    """Maximise the likelihood over the shape parameters, with `refit` giving the coefficients for each value."""
    family, latest = first.likelihood.family, first
    start = {name: np.array([family.bound[name]]) for name in settings.estimated}
    if family.dispersion:
        start[DISPERSION] = np.array([first.pearson / data.nobs])

    def fit_at(values: dict[str, np.ndarray]) -> Estimate | None:
        shape = {name: float(values[name][0]) for name in settings.estimated}
        if all(latest.likelihood.family.bound[name] == value for name, value in shape.items()):
            return latest
        try:
            return refit(rebind(first.likelihood, shape, data.mean))
        except NoValidStart:
            return None

    def score(values: dict[str, np.ndarray], _: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        nonlocal latest
        if (found := fit_at(values)) is None:
            return np.array([np.nan]), np.array([np.nan])
        latest, shared = found, (found.likelihood, values.get(DISPERSION, np.ones(1))[0])
        rows = rowwise(_score_in(name), shared, data.y, data.t, found.predictor, data.prior, data.trials)
        squares = rows**2 if family.dispersion else rows**2 / data.prior
        unit = 1 if family.dispersion else min(data.total_weight, 1)  # tiny weights must not end the search sooner
        return np.array([data.sum(data.frequency * rows) / unit]), np.array([data.sum(data.frequency * squares) / unit])

    values, status = estimate_shapes(score, start, family.ranges, settings.tol)
    if status[0] == Status.INVALID:
        names = " and ".join(settings.estimated)
        raise ValueError(
            f"{names} of family {family.name} cannot be estimated, because the log-likelihood of these "
            f"responses is not finite. Bind it, as in {family!r}."
        )
    found = fit_at(values) or latest  # a bound of the range need not be a valid value
    if found.likelihood.link is None and found.root is not None and status[0] == Status.CONVERGED:
        spread = shape_spread(score, lambda _: latest.params.reshape(1, -1), values, np.arange(1))
        found = replace(found, shape_root=spread[0])
    worst = Status(max(found.status, status[0]))
    return replace(found, status=worst, n_iter=first.n_iter + found.n_iter, shape_at_bound=status[0] == Status.BOUNDARY)
