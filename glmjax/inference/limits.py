"""The linear predictors of new rows under a separated fit: each at its limit, or NaN if it has none."""

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.result import Estimate
from glmjax.fitting.separating_directions import SeparatingDirections, limit_along
from glmjax.fitting.separation import ITERATIVE_ACCURACY, Separation, corners
from glmjax.runtime.precision import on_host
from glmjax.runtime.rowwise import rowwise

EXACT_ACCURACY = 1e-10  # the relative error of a direction from a factorisation
_FAR = 1e4  # how far a vector family's separating direction is followed, at least
_VANISHING_LOG_ODDS = 800  # its exponential underflows to zero
_STAND_IN = 3.0  # an undetermined predictor is tried this far to each side of zero
_SAME_MEAN = 1e-12
_ALONG_RIDGE = 1e-2  # of the longest axis of the covariance
_NOTICED = 1e-4  # a change in a mean, when a predictor moves by 1


def any_component(flags: np.ndarray) -> np.ndarray:
    return flags if flags.ndim == 1 else np.asarray(flags.any(1))


def at_limit(
    separation: Separation, likelihood: Likelihood, matrix: Matrix, predictor: np.ndarray, for_mean: bool
) -> np.ndarray:
    """Take the finite `predictor` of each row to its limit.

    A vector family's mean depends on the differences between infinite predictors. So `for_mean` gives it finite
    ones, far enough out that the mean is at its limit.
    """
    rates = matrix.departure(separation.direction)
    moves = any_component(rates != 0)
    directions = separation.directions
    accuracy = EXACT_ACCURACY if separation.direction.any() else ITERATIVE_ACCURACY
    unsettled = any_component(matrix.departure(separation.unsettled, accuracy) != 0)
    stays_finite = for_mean and predictor.ndim == 2
    if directions is None:
        limit = predictor + _FAR * rates if stays_finite else predictor + limit_along(rates)
        limit[unsettled & ~moves] = np.nan
        return limit

    rows = np.flatnonzero(moves | unsettled)
    limit = predictor.copy()
    if len(rows):
        moving = matrix.subset(rows)
        if stays_finite:
            limit[rows] = _far_out(directions, likelihood, moving, predictor[rows], rates[rows])
        else:
            limit[rows] += limit_along(_signs(directions, moving, predictor.shape[1:]))
    return limit


def joint_predictor(estimate: Estimate, matrix: Matrix, offset: np.ndarray, for_mean: bool) -> np.ndarray:
    """A joint model's predictors, each at its limit, or NaN where the fit does not determine it.

    With `for_mean`, one that the mean does not depend on gets a value all the same. A row that is sure to be a
    structural zero has the mean 0 whatever its count part is.
    """
    likelihood = estimate.likelihood
    separation = estimate.separation
    with np.errstate(invalid="ignore"):
        predictor = matrix.times(estimate.params) + offset
        if separation is not None:
            predictor = at_limit(separation, likelihood, matrix, predictor, for_mean=False)
        predictor[matrix.departure(estimate.aliasing) != 0] = np.nan
        if for_mean and len(rows := np.flatnonzero(any_component(np.isnan(predictor) & ~np.isnan(offset)))):
            low, high = (np.where(np.isnan(predictor[rows]), fill, predictor[rows]) for fill in (-_STAND_IN, _STAND_IN))
            at_low, at_high = (rowwise(JointLikelihood.all_means, likelihood, each) for each in (low, high))
            is_settled = ~any_component(~np.isclose(at_low, at_high, rtol=_SAME_MEAN, atol=_SAME_MEAN))
            predictor[rows[is_settled]] = low[is_settled]
    if for_mean and separation is not None and (on_ridge := _left_on_ridge(separation)).any():
        predictor[_moves_along(estimate, matrix, predictor, on_ridge)] = np.nan
    return predictor


def _left_on_ridge(separation: Separation) -> np.ndarray:
    """The flat coefficients that run off together, and are held far out but finite."""
    has_direction = (separation.direction != 0) | (separation.unsettled != 0)
    return (np.isinf(separation.limits) & ~has_direction).ravel()


def _moves_along(estimate: Estimate, matrix: Matrix, predictor: np.ndarray, on_ridge: np.ndarray) -> np.ndarray:
    """The rows whose means change along such a ridge, as in the gap between separated classes.

    The covariance is huge along it, so its leading axes give the ridge's directions.
    """
    assert estimate.root is not None
    axes, lengths, _ = np.linalg.svd(estimate.root * on_ridge[:, None], full_matrices=False)
    mean = rowwise(JointLikelihood.all_means, estimate.likelihood, predictor)
    moves = np.zeros(matrix.n, bool)
    for axis in axes.T[lengths > _ALONG_RIDGE * lengths[0]]:
        shift = matrix.times(axis.reshape(estimate.params.shape))
        shift /= np.maximum(abs(shift).max(1, keepdims=True), np.finfo(float).tiny)
        moved = rowwise(JointLikelihood.all_means, estimate.likelihood, predictor + shift)
        moves |= any_component(abs(moved - mean) > _NOTICED * np.maximum(abs(mean), 1))
    return moves


def _signs(directions: SeparatingDirections, matrix: Matrix, components: tuple[int, ...]) -> np.ndarray:
    if not components:
        return directions.signs(matrix)
    axes = np.eye(components[0])
    return np.column_stack([directions.contrast_signs(matrix, np.tile(axis, (matrix.n, 1))) for axis in axes])


def _far_out(
    directions: SeparatingDirections, likelihood: Likelihood, matrix: Matrix, predictor: np.ndarray, rates: np.ndarray
) -> np.ndarray:
    """The mean goes to the vertices of its range, such as classes, whose log-odds rise fastest.

    It has a limit if, in every separating direction, no vertex gains on one that leads in the direction stored.
    """
    with on_host():
        vertices = corners(likelihood)
    assert vertices is not None
    leaders = vertices[(rates @ vertices.T).argmax(1)]
    distance = np.full(matrix.n, _FAR)
    for vertex in vertices:
        contrasts = leaders - vertex
        signs = directions.contrast_signs(matrix, contrasts)
        gain = np.einsum("nk,nk->n", contrasts, rates)
        shortfall = _VANISHING_LOG_ODDS - np.einsum("nk,nk->n", contrasts, predictor)
        needed = np.divide(shortfall, gain, out=np.zeros(matrix.n), where=(signs > 0) & (gain > 0))
        distance = np.where(signs >= 0, np.maximum(distance, needed), np.nan)
    return predictor + distance[:, None] * rates
