"""Separation, decided from the structure: a direction along which no row's likelihood ever falls.

Each row puts linear constraints on such a direction. A constraint can hold strictly only if the fit has
already pushed its row to a limit, so the others are equalities, and what is left is a small linear programme.
"""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import jax
import numpy as np

from glmjax.core.design import Dense
from glmjax.core.model import Model
from glmjax.core.row import row_terms
from glmjax.fitting.basis import choose_basis
from glmjax.fitting.cones import holds_throughout, most_strict
from glmjax.fitting.data import Data
from glmjax.fitting.matrix import Mapped, Matrix, dense
from glmjax.fitting.rowwise import rowwise

_SPENT = 1e-3  # a row with less than this left to gain has been pushed to its limit


class Constraints(NamedTuple):
    """Along a separating direction D, vectors[c] . (x[rows[c]] @ D) is zero, or positive if `loose[c]`."""

    rows: np.ndarray
    vectors: np.ndarray  # signs, or (c, k) for a vector family
    loose: np.ndarray


@dataclass(frozen=True)
class Separation:
    """The coefficients that run off. Arrays but `lost` and `null` have the shape of the coefficients."""

    direction: np.ndarray  # moves each separated row by at least one, and the others not at all
    unsettled: np.ndarray  # a generic direction that the remaining rows cannot see
    limits: np.ndarray  # inf, -inf or NaN for the coefficients that run off, and zero for the others
    pivots: np.ndarray  # coefficients that may be held fixed without changing the remaining rows' fit
    lost: np.ndarray  # rows that reach their limit, and say nothing more of the other coefficients
    null: np.ndarray | None = None  # (coefficients, pivots), the identity in the pivots' rows


mean_limits = jax.jit(Model.limits)


def _tail(model: Model, predictor: jax.Array) -> tuple[jax.Array, jax.Array]:
    mean, rate = jax.jvp(model.mean, (predictor,), (jax.numpy.ones_like(predictor),))
    return mean, rate**2 / row_terms(model, predictor, mean).expected


def scalar_sides(
    limits: np.ndarray, t: np.ndarray, weights: np.ndarray, tail: tuple[np.ndarray, np.ndarray] | None
) -> np.ndarray:
    """The way each row may run, -1 or 1, or 0 if it may not. `tail` is the fitted mean and variance."""
    sides = np.zeros(t.shape)
    for side, limit in zip((-1, 1), limits, strict=True):
        runs = t == limit
        if tail is not None:
            mean, variance = tail
            with np.errstate(all="ignore"):
                gain = weights * abs(mean - limit) * (abs(mean - limit) + abs(t - limit)) / variance
            # A response beyond the limit, as under a Gaussian's log link, pulls that way for ever too.
            runs = (runs & ~(gain > _SPENT)) | (gain < _SPENT**2)
        sides[runs] = side
    return sides


def corners(model: Model) -> np.ndarray | None:
    """The vertices of a vector family's range of means, if that is a polytope."""
    anchor = np.asarray(model.family.chart_as(float).anchor)
    k = len(anchor)
    rays = (
        np.array(list(product((-1.0, 0.1, 1.0), repeat=k)))
        if k <= 5
        else np.vstack([2 * np.eye(k) - 1, -np.ones(k)])
    )
    rays = rays * np.linspace(1, 1.5, k) ** np.pi  # no ties, which would land on a face
    near, far = (rowwise(Model.mean, model, anchor + reach * rays) for reach in (1e5, 1e6))
    if not np.allclose(near, far, rtol=1e-12, atol=1e-12):
        return None
    return np.unique(far.round(10), axis=0)


def _constraints(
    data: Data, model: Model, predictor: np.ndarray, converged: bool, scale: float
) -> Constraints | None:
    if data.t.ndim == 1:
        limits = np.array(mean_limits(model))
        if np.isnan(limits).all():
            return None
        tail = rowwise(_tail, model, predictor) if converged else None
        sides = scalar_sides(limits, data.t, data.weights / scale, tail)
        return Constraints(np.arange(len(sides)), np.where(sides < 0, -1.0, 1.0), sides != 0)
    vertices = corners(model)
    if vertices is None:
        return None
    rows, which = np.nonzero(np.stack([(data.t != vertex).any(1) for vertex in vertices], axis=1))
    vectors = data.t[rows] - vertices[which]
    # This is about minus the log of the weight that the fitted mean gives to the vertex.
    return Constraints(rows, vectors, (np.einsum("ck,ck->c", vectors, predictor[rows]) > 3) | (not converged))


def _matrix(data: Data, constraints: Constraints, chosen: np.ndarray) -> Matrix:
    """The chosen constraints as rows that act on flat coefficients; for a scalar family, up to their signs."""
    matrix, vectors = data.matrix.subset(constraints.rows[chosen]), constraints.vectors[chosen]
    if vectors.ndim == 1:
        return matrix

    def outer(rows: slice | np.ndarray, design: Dense) -> Dense:
        return Dense((dense(design)[:, :, None] * vectors[rows][:, None]).reshape(-1, data.free.size))

    return Mapped(matrix, outer, data.free.size, 0)


def separate(
    data: Data, constraints: Constraints, estimable: np.ndarray, params: np.ndarray
) -> Separation | None:
    """Find the largest set of constraints that one direction makes strict. `params` is only a first guess."""
    devices, loose, guess = data.devices, constraints.loose.copy(), params.ravel()
    while devices.any(loose):
        equalities = _matrix(data, constraints, ~loose)
        span = choose_basis(equalities, np.ones(equalities.n), estimable.ravel(), devices, np.inf).groups[0][
            1
        ]
        if not len(span.aliased):
            return None
        moves = _matrix(data, constraints, loose).departure(span.null)
        if constraints.vectors.ndim == 1:
            moves *= constraints.vectors[loose, None]
        cone = devices.stack(moves)
        way = most_strict(cone, guess[span.aliased])
        strict, guess = moves @ way > 0.5, span.null @ way
        if devices.any(~strict):
            loose[loose] = strict
            continue
        limits = np.zeros(len(guess))
        direction = np.where(abs(guess) > 1e-10 * (abs(span.null) @ abs(way)), guess, 0)
        for j in np.flatnonzero(span.null.any(1)):
            sign = np.sign(direction[j])
            limits[j] = sign * np.inf if sign and holds_throughout(cone, sign * span.null[j], way) else np.nan
        pivots, lost = np.zeros(len(guess), bool), np.ones(data.matrix.n, bool)
        pivots[span.aliased], lost[constraints.rows[~loose]] = True, False
        shaped = (array.reshape(params.shape) for array in (direction, span.generic_null(), limits, pivots))
        return Separation(*shaped, lost, span.null)  # type: ignore[call-arg,arg-type]
    return None


def _separate_by_columns(data: Data, sides: np.ndarray) -> Separation | None:
    """For a design too wide to factorise: the columns that separate on their own."""
    counts = data.matrix.total(
        lambda rows, x: np.stack([(x != 0).sum(0), (x > 0).T @ sides[rows] - (x < 0).T @ sides[rows]])
    )
    entries, agreement = data.devices.sum(counts)
    runs = data.free & (entries > 0) & (abs(agreement) == entries)
    if not runs.any():
        return None
    direction = np.sign(agreement) * runs
    moves = abs(data.matrix.times(direction))
    least = data.devices.each(moves[moves > 0].min(initial=np.inf)).min()
    unsettled = runs * np.random.default_rng(0).uniform(1, 2, len(runs))
    return Separation(
        direction / least, unsettled, np.where(runs, np.copysign(np.inf, direction), 0), runs, moves > 0
    )


def find_separation(
    data: Data, model: Model, estimable: np.ndarray, params: np.ndarray, converged: bool, scale: float = 1.0
) -> Separation | None:
    """Decide separation. If the fit `params` is not `converged` to the infimum, every row is considered."""
    constraints = _constraints(data, model, data.matrix.times(params) + data.offset, converged, scale)
    if constraints is None:
        return None
    if data.wide:
        scalar = data.t.ndim == 1
        return _separate_by_columns(data, constraints.vectors * constraints.loose) if scalar else None
    return separate(data, constraints, estimable, params)
