"""What is computed for a fitted model at its `params`. `BatchExecutor.map` applies these to a batch."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from glmjax.batch import setup as setups
from glmjax.batch.setup import Setup
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.shape_score import ShapeScore, ShapeTerms, damped_root
from glmjax.inference.rows import row_deviance, row_influence, row_log_density, row_loss_difference
from glmjax.runtime.arrays import Values, expand, matmul, namespace
from glmjax.solver.block import total_of
from glmjax.solver.restarts import response_start
from glmjax.solver.row import over_rows, unit_rows
from glmjax.solver.start import constant_predictor
from glmjax.solver.symptoms import edge_gaps


def checksum(setup: Setup, params: Values) -> Values:
    return setups.checksum(setup)


def start_from_responses(setup: Setup, params: Values) -> Values:
    """A second start, for a loss that is not convex."""
    level, _ = constant_predictor(setup.likelihood, setup.observations.mean)
    return response_start(total_of(setup.block), setup.likelihood, level, setup.objective.free)


def least_gaps(setup: Setup, params: Values) -> Values:
    return edge_gaps(setup.block, setup.likelihood, setup.block.predictor(params)).least


class ResidualSums(NamedTuple):
    """Sums over a model's rows, each counted as often as its frequency weight says."""

    deviance: Values
    pearson: Values  # of the squares of the Pearson residuals
    fourth_powers: Values  # of the same residuals


def residual_sums(setup: Setup, params: Values) -> ResidualSums:
    block = setup.block
    frequency = setup.observations.frequency
    predictor = block.predictor(params)
    deviances = block.weigh(over_rows(row_deviance, setup.likelihood, predictor, block.t))
    squares = block.weigh(unit_rows(setup.likelihood, predictor, block.t).pearson)
    fourth_powers = squares**2 / namespace(frequency).where(frequency > 0, frequency, 1)
    return ResidualSums(deviances.sum(0), squares.sum(0), fourth_powers.sum(0))


def row_count(setup: Setup, params: Values) -> Values:
    return (setup.block.weights > 0).sum(0)


def log_likelihood(setup: Setup, params: Values, dispersion: Values) -> Values:
    rows = setup.observations
    block = setup.block
    xp = namespace(block.t)
    sizes = xp.broadcast_arrays(rows.prior, rows.trials, dispersion, block.weights)[:-1]
    terms = over_rows(row_log_density, setup.likelihood, block.predictor(params), rows.y, block.t, *sizes)
    return xp.where(block.weights > 0, rows.frequency * terms, 0).sum(0)


class RowScores(NamedTuple):
    """What a sandwich covariance needs of a model. The rows' figures are those of one observation."""

    root: Values  # of the inverse information, in the user's coordinates
    scores: Values
    information: Values
    frequency: Values


def row_scores(setup: Setup, params: Values) -> RowScores:
    block = setup.block
    frequency = setup.observations.frequency
    influence = over_rows(row_influence, setup.likelihood, block.predictor(params), block.t)
    root = setup.to_user(damped_root(block, setup.objective.free, influence.curvature))
    copies = namespace(frequency).where(frequency > 0, frequency, 1)
    scores, information = (block.weigh(each) / expand(copies, each) for each in influence[:2])
    return RowScores(root, scores, information, frequency)


def deviance_gained(setup: Setup, params: Values, reduced: Values) -> Values:
    """Twice the loss at `reduced` less that at `params`."""
    block = setup.block
    rises = over_rows(row_loss_difference, setup.likelihood, block.predictor(reduced), block.predictor(params), block.t)
    return 2 * block.weigh(rises).sum(0)


class SeparationRows(NamedTuple):
    """What the separation test needs of each row."""

    t: Values
    weights: Values
    frequency: Values
    fitted: Values  # a vector family's eta, or a scalar family's weighted squared Pearson residual


def separation_rows(setup: Setup, params: Values) -> SeparationRows:
    block = setup.block
    fitted = block.predictor(params) if block.is_vector else block.rows(setup.likelihood, params).pearson
    return SeparationRows(block.t, block.weights, setup.observations.frequency, fitted)


def extreme_etas(setup: Setup, params: Values) -> Values:
    """The fitted etas of the rows where each component is least and greatest."""
    block = setup.block
    etas = over_rows(Likelihood.eta, setup.likelihood, block.predictor(params))
    xp = namespace(etas)
    used = block.weights[:, None] > 0 if block.is_vector else block.weights > 0
    lowest = xp.where(used, etas, jnp.inf)
    highest = xp.where(used, etas, -jnp.inf)
    if not block.is_vector:
        return xp.stack([lowest.min(0), highest.max(0)])
    return etas[xp.concatenate([lowest.argmin(0), highest.argmax(0)])]


def contrast_root(setup: Setup, params: Values, contrasts: Array) -> Values:
    """A root of the unscaled covariance of `contrasts` @ coefficients."""
    block = setup.block
    curvature = unit_rows(setup.likelihood, block.predictor(params), block.t).expected
    root = setup.to_user(damped_root(block, setup.objective.free, curvature))
    return matmul(contrasts, root.reshape(len(root), -1)).reshape(len(contrasts), *root.shape[1:])


@dataclass(frozen=True)
class ShapePass:
    score: ShapeScore

    def __call__(self, setup: Setup, params: Values, is_separated: Values) -> ShapeTerms:
        predictor = setup.block.predictor(params)
        free = setup.objective.free
        return self.score(setup.observations, setup.likelihood, predictor, setup.dispersion, free, is_separated)
