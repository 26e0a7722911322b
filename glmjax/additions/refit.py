"""The fit of the model with one column added: compiled, for many columns at once, or as a single fit."""

from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.additions.null import Null
from glmjax.additions.score import Score, is_plain_optimum
from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.kernels import Dense, Extended
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.errors import Unfittable
from glmjax.fitting.estimate import fit_unshrunk
from glmjax.penalties import Firth
from glmjax.penalties.firth import FirthTerm
from glmjax.runtime.arrays import Values
from glmjax.solver.block import total_of
from glmjax.solver.loop import minimise
from glmjax.solver.methods import Newton
from glmjax.solver.objective import Objective, Term
from glmjax.solver.status import Status


class Refit(NamedTuple):
    """The added coefficient, its variance at unit dispersion, and Pearson's statistic."""

    estimate: Values
    variance: Values
    pearson: Values
    status: Values  # of a compiled refit: CONVERGED, or INVALID where a single fit must look closer


def by_likelihood(null: Null, column: Array, score: Score) -> Refit:
    return _compiled_refit(null, column, score, Term())


def by_firth(null: Null, column: Array, score: Score) -> Refit:
    """For a family without a dispersion."""
    return _compiled_refit(null._replace(max_iter=Firth.fewest_iterations), column, score, FirthTerm(1.0))


def _compiled_refit(null: Null, column: Array, score: Score, penalty: Term) -> Refit:
    unit = jnp.sqrt(score.information)
    added = score.adjusted(null, column) / unit
    assert isinstance(null.block.design, Dense)
    block = null.rows_of(column)._replace(design=Extended(null.block.design, added))
    # Newton's first step is known from the score. It is kept short, as a rare variant's would overshoot.
    longest = 1 / abs(added).max() if null.likelihood.linear else 0
    start = jnp.append(score.params, jnp.clip(score.score / unit, -longest, longest))
    objective = Objective(null.likelihood, jnp.append(null.free, True), penalty)
    run = minimise(total_of(block), objective, Newton(), null.limits(column, not penalty.keeps_finite), start)
    status = jnp.where(is_plain_optimum(null, block, run), Status.CONVERGED.value, Status.INVALID.value)
    return Refit(run.params[-1] / unit, (run.metric[-1] ** 2).sum() / score.information, run.pearson, status)


def alone(data: Data, null: Null, settings: Settings, column: np.ndarray) -> Refit:
    """A single fit, with all its remedies. If the added coefficient runs off, it is Firth's where the link allows."""
    assert isinstance(null.block.design, Dense)
    design = np.column_stack([null.block.design.values[:, null.free], column])
    width = design.shape[1]
    data = replace(data, matrix=ArrayMatrix(design, False), offset=null.block.offset, free=np.ones(width, bool))
    data = replace(data, intercept=False).subset(np.flatnonzero((null.block.weights > 0) & ~np.isnan(column)), True)
    try:
        estimate = fit_unshrunk(data, null.likelihood, settings, np.zeros(width))
        status = estimate.status
        if estimate.limits[-1] != 0 and null.likelihood.linear:
            firth = Firth()
            penalised = replace(settings, penalty=firth, unit_term=FirthTerm(1.0), max_iter=firth.fewest_iterations)
            estimate = fit_unshrunk(data, null.likelihood, penalised, np.zeros(width))
            status = max(status, estimate.status)
        elif estimate.limits[-1] == 0 and status == Status.SEPARATED:
            status = Status.CONVERGED  # only a covariate's coefficient runs off
    except Unfittable:
        return Refit(np.nan, np.nan, np.nan, Status.INVALID)
    figures = estimate.figures(data.free, data.nobs, is_shrunk=False)
    value = figures.estimates[-1]
    return Refit(value, figures.variances[-1] if np.isfinite(value) else np.nan, estimate.pearson, status)
