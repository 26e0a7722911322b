"""The score test of one added column. `Runner.map` applies these functions to many."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from glmjax.additions.null import Null
from glmjax.runtime.arrays import Values
from glmjax.runtime.linalg import inflation, solve_definite
from glmjax.solver.block import Block, total_of
from glmjax.solver.loop import minimise
from glmjax.solver.methods import Newton
from glmjax.solver.objective import Objective
from glmjax.solver.row import Row
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import UNDETERMINED_VARIANCE, edge_gaps, is_well_conditioned, predictor_variance

_RANK_TOL = 1e-7  # as in R: a column is explained if the covariates leave less than this share of its length
_MOST_ERROR = 1e3  # of a coefficient whose standard error was 1 at the fit: with more, its column has all but vanished


class Score(NamedTuple):
    """What the test of a column g rests on. Its adjusted form is g less its projection on the covariates."""

    params: Values  # of the null model on the rows where g has a value
    projection: Values  # the coefficients of g on the covariates, by least squares with the working weights
    score: Values  # the slope of the log-likelihood in the adjusted column, at unit dispersion
    information: Values  # the variance of that
    pearson: Values  # of the null model
    nobs: Values
    is_testable: Values  # whether g is finite, varies, and is not explained by the covariates
    is_complete: Values
    separates: Values  # -1 or 1 if the coefficient of g surely runs off that way. 0 leaves it open

    def adjusted(self, null: Null, column: Array) -> Array:
        return _adjusted(null, column, self.projection)


def _adjusted(null: Null, column: Array, projection: Array) -> Array:
    return jnp.where(jnp.isnan(column), 0, column - null.block.design.predict(projection))


def score_at_fit(null: Null, column: Array) -> Score:
    """For a column that has a value in every row that the null model used."""
    projection = null.block.design.rmatvec(null.rows.expected * jnp.where(jnp.isnan(column), 0, column))
    return _score(null, column, null.rows, jnp.zeros_like(projection), projection)


def score_after_refit(null: Null, column: Array) -> tuple[Score, Array]:
    """For a column with missing values, after fitting the null model to the other rows; and if that was plain."""
    block = null.rows_of(column)
    objective = Objective(null.likelihood, null.free)
    run = minimise(total_of(block), objective, Newton(), null.limits(column), jnp.zeros(len(null.free)))
    rows = block.rows(null.likelihood, run.params)
    information = objective.form.restrict(block.gram(rows.expected), null.free)
    projection = solve_definite(information, block.gradient(rows.expected * jnp.where(jnp.isnan(column), 0, column)))
    return _score(null, column, rows, run.params, projection), is_plain_optimum(null, block, run)


def is_plain_optimum(null: Null, block: Block, run: Run) -> Array:
    """Whether a run shows no sign of aliasing, separation or a mean on its edge. A single fit decides those."""
    is_determined = predictor_variance(run.metric, block.squared_lengths()) < UNDETERMINED_VARIANCE
    is_on_edge = edge_gaps(block, null.likelihood, block.predictor(run.params)).are_closed
    keeps_digits = is_well_conditioned(inflation(run.metric), float) & (abs(run.metric).max() < _MOST_ERROR)
    return (run.status == Status.CONVERGED) & keeps_digits & (is_determined | ~null.sides.any()) & ~is_on_edge


def _score(null: Null, column: Array, rows: Row, params: Array, projection: Array) -> Score:
    adjusted = _adjusted(null, column, projection)
    information = (rows.expected * adjusted**2).sum()
    is_used = (null.block.weights > 0) & ~jnp.isnan(column)
    squared_length = (rows.expected * jnp.where(is_used, column, 0) ** 2).sum()
    least = jnp.where(is_used, column, jnp.inf).min()
    greatest = jnp.where(is_used, column, -jnp.inf).max()
    return Score(
        params=params,
        projection=projection,
        score=-(rows.slope * adjusted).sum(),
        information=information,
        pearson=rows.pearson.sum(),
        nobs=null.nobs(column),
        is_testable=(information > _RANK_TOL**2 * squared_length) & (least < greatest),
        is_complete=~(jnp.isnan(column) & (null.frequency > 0)).any(),
        separates=_separates(null, column, is_used, least, greatest),
    )


def _separates(null: Null, column: Array, is_used: Array, least: Array, greatest: Array) -> Array:
    """The commonest separation, as when no carrier of a variant is a case.

    The rows above the column's least value, or those below its greatest, all have their responses at one limit.
    """

    def common_side(origin: Array) -> Array:
        is_moved = is_used & (column != origin)
        side = jnp.trunc(jnp.where(is_moved, null.sides, 0).sum() / is_moved.sum())
        return jnp.where(null.has_intercept | (origin == 0), side, 0)

    return jnp.sign(common_side(least) - common_side(greatest))
