"""The linear predictors of new rows under a separated fit: each at its limit, or NaN if it has none."""

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.separating_directions import SeparatingDirections
from glmjax.fitting.separation import Separation, corners
from glmjax.runtime.precision import on_host

_FAR = 1e4  # how far a vector family's separating direction is followed, at least
_VANISHING_LOG_ODDS = 800  # its exponential underflows to zero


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
    unsettled = any_component(matrix.departure(separation.unsettled) != 0)
    stays_finite = for_mean and predictor.ndim == 2
    directions = separation.directions
    if directions is None:
        limit = predictor + _FAR * rates if stays_finite else _run_off(predictor, np.sign(rates))
        limit[unsettled & ~moves] = np.nan
        return limit

    rows = np.flatnonzero(moves | unsettled)
    limit = predictor.copy()
    if len(rows):
        moving = matrix.subset(rows)
        if stays_finite:
            limit[rows] = _far_out(directions, likelihood, moving, predictor[rows], rates[rows])
        else:
            limit[rows] = _run_off(predictor[rows], _signs(directions, moving, predictor.shape[1:]))
    return limit


def _run_off(predictor: np.ndarray, signs: np.ndarray) -> np.ndarray:
    return predictor + signs * np.where(signs == 0, 1, np.inf)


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
