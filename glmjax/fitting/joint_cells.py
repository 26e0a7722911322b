"""Which linear predictors of a joint model have run off to infinity, and along which direction of the coefficients.

A cell is one predictor of one row. It is at its limit if infinity would fit that row as well as its present value
does. It is idle if the row says nothing of it at all, as a hurdle model's zeros say nothing of the count part. Every
other cell must stay where it is, and `separate` finds the directions that allow.
"""

from typing import NamedTuple

import numpy as np
from jax import Array

from glmjax.designs.basis import choose_basis
from glmjax.exponential.density import FAR
from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.data import Data
from glmjax.fitting.separating_directions import limit_along
from glmjax.fitting.separation import Constraints, Separation, separate
from glmjax.runtime.rowwise import rowwise

_NO_CHANGE = 1e-3  # in a row's log-likelihood, and as a share of the average row's change
_ORDINARY = 3.0  # a predictor this far from zero is not near a limit
_LEVELLED = 1e-6  # the share of its whole change that a loss with a limit has left beyond `FAR`
_ROUNDING = 1e-12


class Cells(NamedTuple):
    """(n, k) arrays."""

    sides: np.ndarray  # -1 or 1 for a cell that is at that limit, and otherwise 0
    idle: np.ndarray


class Limit(NamedTuple):
    """What becomes of the coefficients.

    Attributes:
        estimable: Those that the cells which are not idle determine.
        aliasing: A generic direction that moves only idle cells.
        separation: Those that run off, if any do.
        infinite: For each cell, the infinity that it runs to, or else zero.
        idle: As in `Cells`.
        is_edge: Whether only whole predictors after the first run off, so that the fit is that of a limiting family.
    """

    estimable: np.ndarray
    aliasing: np.ndarray
    separation: Separation | None
    infinite: np.ndarray
    idle: np.ndarray
    is_edge: bool


def _loss(likelihood: JointLikelihood, predictor: Array, data: Array) -> Array:
    return likelihood.loss(predictor, data)[0]


def losses(data: Data, likelihood: JointLikelihood, predictor: np.ndarray) -> np.ndarray:
    """Each row's loss at weight one."""
    return rowwise(_loss, likelihood, predictor, data.t)


def classify(data: Data, likelihood: JointLikelihood, predictor: np.ndarray) -> Cells:
    """Try other values in each cell, one predictor at a time."""
    predictor = predictor.copy()
    cells = Cells(np.zeros(predictor.shape), np.zeros(predictor.shape, bool))
    moving = np.flatnonzero(data.free.any(0)).tolist()

    def losses_with(k: int, values: np.ndarray | float) -> np.ndarray:
        changed = predictor.copy()
        changed[:, k] = values
        return losses(data, likelihood, changed)

    for k in moving:
        present = losses(data, likelihood, predictor)
        change = np.maximum(*(abs(losses_with(k, value) - present) for value in (-_ORDINARY, _ORDINARY)))
        usual = data.average(np.nan_to_num(change, nan=1, posinf=1).clip(max=1))
        cells.idle[:, k] = change < _NO_CHANGE * usual
        # Of two predictors that make each other idle, the later one must be seen to matter.
        predictor[cells.idle[:, k], k] = 0
    present = losses(data, likelihood, predictor)
    for k in moving:
        side = np.where(predictor[:, k] > 0, 1, -1)
        origin, far, farther = (losses_with(k, side * distance) for distance in (0, FAR, 2 * FAR))
        has_limit = abs(farther - far) <= _LEVELLED * np.nan_to_num(abs(far - origin), nan=1) + _ROUNDING
        cells.sides[:, k] = side * (has_limit & (abs(far - present) < _NO_CHANGE) & ~cells.idle[:, k])
    return cells


def find_limit(data: Data, cells: Cells, estimable: np.ndarray, params: np.ndarray) -> Limit | None:
    """The limit that these cells allow, or None if every coefficient has to stay."""
    determined, aliasing = _determined(data, cells.idle, estimable)
    rows, predictors = np.nonzero(~cells.idle & estimable.any(0))
    sides = cells.sides[rows, predictors]
    vectors = np.eye(estimable.shape[1])[predictors] * np.where(sides < 0, -1, 1)[:, None]
    separation = separate(data.matrix, data.devices, Constraints(rows, vectors, sides != 0), determined, params)
    if separation is None:
        if np.array_equal(determined, estimable):
            return None
        return Limit(determined, aliasing, None, np.zeros(cells.sides.shape), cells.idle, is_edge=False)
    if (edge := _whole_predictors(cells, determined, separation, data.intercept)) is not None:
        separation = edge
    rates = data.matrix.departure(separation.direction) * (edge is not None or ~cells.idle)
    infinite = limit_along(rates)
    return Limit(determined, aliasing, separation, infinite, cells.idle, edge is not None)


def _determined(data: Data, idle: np.ndarray, estimable: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    determined = estimable.copy()
    aliasing = np.zeros(estimable.shape)
    for k in np.flatnonzero(idle.any(0)):
        basis = choose_basis(data.matrix, data.weights * ~idle[:, k], estimable[:, k], data.devices, np.inf)
        determined[:, k] = basis.estimable
        aliasing[:, k] = basis.aliasing
    return determined, aliasing


def _whole_predictors(cells: Cells, estimable: np.ndarray, found: Separation, intercept: bool) -> Separation | None:
    """The same limit by way of intercepts alone, if each predictor that runs off does so alike in every row."""
    runs = (found.limits != 0).any(0)
    sides = np.sign(cells.sides.sum(0)) * runs
    is_alike = ((cells.sides == sides) | cells.idle).all(0) & estimable[0]
    if runs[0] or not (intercept and is_alike[runs].all()):
        return None
    direction = np.zeros(estimable.shape)
    direction[0] = sides
    pivots = estimable & runs
    limits = np.where(pivots, np.nan, 0)
    limits[0, runs] = sides[runs] * np.inf
    return Separation(direction, np.zeros(estimable.shape), limits, pivots, np.zeros(len(cells.sides), bool))
