"""Separation, decided from the structure: a direction along which no row's likelihood ever falls.

Each row puts linear constraints on such a direction. A constraint can hold strictly only if the fit has
already pushed its row to a limit, so the others are equalities, and what is left is a small linear programme.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.basis import choose_basis
from glmjax.designs.matrix import Matrix
from glmjax.exponential.conjugate import loss_difference
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.fitting.dual_cone import DualCone
from glmjax.fitting.separating_directions import SeparatingDirections, flat_rows, limit_along
from glmjax.fitting.separation_lp import STRICT, most_strict
from glmjax.runtime.devices import Devices
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.row import for_all_rows, unit_rows

INFIMUM_TOL = 1e-4  # a fit with a looser `tol` may stop before its separated rows are at their limits
_AT_LIMIT = 1e-3  # a row with less than this left to gain has been pushed to its limit
_DIRECTION_ROUNDING = 1e-10  # the share of its terms under which an entry of a direction is zero
ITERATIVE_ACCURACY = 1e-4  # the relative error of a direction from conjugate gradients
_STAGE_WEIGHT = 1e3  # by which the first stage's direction outweighs the second's
_VANISHING_LOG_WEIGHT = 3  # a vertex with less weight than exp(-this) in a fitted mean may be running off
# The vertices of a range of means are the limits along rays.
_RAYS = 1000
_LAST_RAYS = 300  # which must find no new vertex
_FAR = (1e9, 1e10)
_SAME_MEAN = 1e-12
_VERTEX_DIGITS = 10


class Constraints(NamedTuple):
    """Along a separating direction D, vectors[c] . (x[rows[c]] @ D) is zero, or positive if `may_move[c]`."""

    rows: np.ndarray
    vectors: np.ndarray  # signs, or (c, k) for a vector family
    may_move: np.ndarray
    costs: np.ndarray | None = None  # what a row loses at the limit, where that can be positive

    @staticmethod
    def of_sides(sides: np.ndarray) -> "Constraints":
        return Constraints(np.arange(len(sides)), np.where(sides < 0, -1.0, 1.0), sides != 0)


@dataclass(frozen=True)
class Separation:
    """The coefficients that run off. Arrays but `separated_rows` and `null` have the shape of the coefficients."""

    direction: np.ndarray  # moves each separated row by at least one, and the others not at all
    unsettled: np.ndarray  # a generic direction that the remaining rows cannot see
    limits: np.ndarray  # inf, -inf or NaN for the coefficients that run off, and zero for the others
    pivots: np.ndarray  # coefficients that may be held fixed without changing the remaining rows' fit
    separated_rows: np.ndarray  # rows that reach their limit, and say nothing more of the other coefficients
    null: np.ndarray | None = None  # (coefficients, pivots), the identity in the pivots' rows
    directions: SeparatingDirections | None = None  # all of them; without it, new rows follow `direction`

    @staticmethod
    def without_direction(diverging: np.ndarray, separated_rows: np.ndarray) -> "Separation":
        """For a fit that has already gone as far as makes any difference, so that no direction is left to follow."""
        zeros = np.zeros(diverging.shape)
        return Separation(zeros, zeros, np.where(diverging, np.nan, 0), zeros > 0, separated_rows)


def mean_limits(likelihood: Likelihood) -> np.ndarray:
    """A scalar family's mean as the linear predictor goes to -inf and to inf. See `Likelihood.limits`."""
    return np.array(for_all_rows(Likelihood.limits, likelihood))


def scalar_sides(limits: np.ndarray, t: np.ndarray, left_to_gain: np.ndarray | None = None) -> np.ndarray:
    """The way each row may run, -1 or 1, or 0 if it may not.

    At the infimum, a row's weighted squared Pearson residual is about what is `left_to_gain` by its running off.
    """
    may_run = True if left_to_gain is None else ~(left_to_gain > _AT_LIMIT)
    sides = np.zeros(t.shape)
    for side, limit in zip((-1, 1), limits, strict=True):
        sides[(t == limit) & may_run] = side
    return sides


def inner_limits(likelihood: Likelihood, limits: np.ndarray) -> np.ndarray:
    """Which of the link's limits are ordinary means, as zero is under a Gaussian's log link."""
    domain = likelihood.family.domain
    assert domain is not None
    return (limits > domain.mean_lower) & (limits < domain.mean_upper)


def _cost_of_limit(likelihood: Likelihood, t: jax.Array, predictor: jax.Array, side: jax.Array) -> jax.Array:
    return loss_difference(likelihood.family, t, likelihood.eta(side * np.inf), likelihood.eta(predictor))


def scalar_constraints(
    data: Data, likelihood: Likelihood, predictor: np.ndarray, converged: bool, scale: float
) -> Constraints | None:
    limits = mean_limits(likelihood)
    if np.isnan(limits).all():
        return None
    with np.errstate(all="ignore"):
        weights = data.weights / scale
        left_to_gain = weights * unit_rows(likelihood, predictor, data.t).pearson if converged else None
    sides = scalar_sides(limits, data.t, left_to_gain)
    costs = np.zeros(len(sides))
    # Responses lie on both sides of an inner limit, so rows can reach it together that could not alone.
    for side in np.array([-1.0, 1.0])[inner_limits(likelihood, limits)]:
        cost = weights * rowwise(_cost_of_limit, likelihood, data.t, predictor, np.full(len(sides), side))
        near = (abs(cost) < _AT_LIMIT) & (side * predictor > 0)
        sides[near] = side
        costs[near] = cost[near]
    return Constraints.of_sides(sides)._replace(costs=costs if data.devices.any(costs) else None)


def corners(likelihood: Likelihood) -> np.ndarray | None:
    """The vertices of a vector family's range of means, if that is a polytope."""
    anchor = np.asarray(likelihood.family.domain_as(float).anchor)
    k = len(anchor)
    # Random rays never tie, which would land on a face. The others reach every vertex of a simplex.
    axes = np.vstack([2 * np.eye(k) - 1, -np.ones(k)]) * np.linspace(1, 1.5, k) ** np.pi
    rays = np.vstack([axes, np.random.default_rng(0).normal(size=(_RAYS - min(k, _RAYS // 2), k))])
    near, far = (rowwise(Likelihood.mean, likelihood, anchor + length * rays) for length in _FAR)
    if not (np.isfinite(far).all() and np.allclose(near, far, rtol=_SAME_MEAN, atol=_SAME_MEAN)):
        return None
    vertices, first = np.unique(far.round(_VERTEX_DIGITS), axis=0, return_index=True)
    return vertices if first.max() < len(rays) - _LAST_RAYS else None  # still finding new ones: there may be more


def vertex_log_odds(vertices: np.ndarray, t: np.ndarray, eta: np.ndarray) -> np.ndarray:
    """(T(y) - v) . eta for each row and vertex v: about minus the log of the weight that the mean gives to v."""
    return np.einsum("nvk,nk->nv", t[:, None] - vertices, eta)


def corner_constraints(vertices: np.ndarray, t: np.ndarray, eta: np.ndarray | None) -> Constraints:
    """No vertex may gain on a row's response. `eta` is the fit at the infimum, if that was reached."""
    rows, which = np.nonzero(np.stack([(t != vertex).any(1) for vertex in vertices], axis=1))
    vectors = t[rows] - vertices[which]
    if eta is None:
        return Constraints(rows, vectors, np.ones(len(rows), bool))
    return Constraints(rows, vectors, vertex_log_odds(vertices, t, eta)[rows, which] > _VANISHING_LOG_WEIGHT)


def _rows_of(matrix: Matrix, constraints: Constraints, chosen: np.ndarray) -> Matrix:
    """The chosen constraints as rows that act on flat coefficients; for a scalar family, up to their signs."""
    matrix = matrix.subset(constraints.rows[chosen])
    vectors = constraints.vectors[chosen]
    return matrix if vectors.ndim == 1 else flat_rows(matrix, vectors)


def _moves(matrix: Matrix, constraints: Constraints, chosen: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """How far each of the directions, which are columns, takes each chosen constraint."""
    moves = _rows_of(matrix, constraints, chosen).departure(directions)
    return moves * constraints.vectors[chosen, None] if constraints.vectors.ndim == 1 else moves


def _limit_lowers_loss(moves: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """Whether the rows that move with the same coefficients lose nothing, in all, by going to the limit."""
    group = np.unique(moves != 0, axis=0, return_inverse=True)[1]
    return np.bincount(group, costs)[group] <= 0


def separate(
    matrix: Matrix, devices: Devices, constraints: Constraints, estimable: np.ndarray, params: np.ndarray
) -> Separation | None:
    """Find the largest set of constraints that one direction makes strict. `params` is only a first guess."""
    may_move = constraints.may_move.copy()
    guess = params.ravel()
    while devices.any(may_move):
        equalities = _rows_of(matrix, constraints, ~may_move)
        ((_, span),) = choose_basis(equalities, np.ones(equalities.n), estimable.ravel(), devices, np.inf).groups
        if not len(span.aliased):
            return None
        moves = _moves(matrix, constraints, may_move, span.null)
        cone = devices.stack(moves)
        interior = most_strict(cone, guess[span.aliased])
        strict = moves @ interior > STRICT
        guess = span.null @ interior
        if constraints.costs is not None:
            lowers_loss = _limit_lowers_loss(cone, devices.stack(constraints.costs[may_move]))
            first = devices.before(len(moves))
            strict &= lowers_loss[first : first + len(moves)]
        if devices.any(~strict):
            may_move[may_move] = strict
            continue
        direction = np.where(abs(guess) > _DIRECTION_ROUNDING * (abs(span.null) @ abs(interior)), guess, 0)
        directions = SeparatingDirections(span.null, DualCone.of_distinct(cone, interior))
        limits = limit_along(directions.cone.signs(span.null))
        pivots = np.zeros(len(guess), bool)
        separated_rows = np.ones(matrix.n, bool)
        pivots[span.aliased] = True
        separated_rows[constraints.rows[~may_move]] = False
        shape = params.shape
        unsettled = span.generic_null().reshape(shape)
        return Separation(
            direction.reshape(shape),
            unsettled,
            limits.reshape(shape),
            pivots.reshape(shape),
            separated_rows,
            span.null,
            directions,
        )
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
    limits = limit_along(direction)
    each_alone = scipy.sparse.eye_array(len(runs), format="csr")
    directions = SeparatingDirections.of_columns(data.matrix, data.devices, sides, runs, direction, each_alone)
    return Separation(direction / least, unsettled, limits, runs, moves > 0, directions=directions)


def joined(first: Separation, second: Separation, data: Data, likelihood: Likelihood) -> Separation:
    """Join a separation of the data with one that showed only among the rows that it left."""
    separated_rows = first.separated_rows.copy()
    separated_rows[~first.separated_rows] = second.separated_rows
    weight = max(_STAGE_WEIGHT * abs(second.direction).max(), 1)
    direction = weight * first.direction + second.direction
    limits = np.where(first.limits == 0, second.limits, first.limits)
    if data.wide and data.devices.any(
        data.matrix.departure(second.unsettled, ITERATIVE_ACCURACY)[first.separated_rows]
    ):
        limits[first.limits != 0] = np.nan  # the later directions may take the first rows to their limits by themselves
    both = Separation(
        direction, first.unsettled + second.unsettled, limits, first.pivots | second.pivots, separated_rows
    )
    if first.directions is None or second.directions is None or data.wide:
        directions = first.directions
        if directions is not None and directions.lone is not None:  # a new row that meets the later ones has no limit
            directions = replace(directions, lone=np.where(second.limits.ravel() != 0, np.nan, directions.lone))
        return replace(both, directions=directions)
    if data.t.ndim == 1:
        constraints = Constraints.of_sides(data.matrix.times(direction) * separated_rows)
    else:
        vertices = corners(likelihood)
        assert vertices is not None
        constraints = corner_constraints(vertices, data.t, None)
    basis = np.hstack([first.directions.basis, second.directions.basis])
    interior = np.r_[weight * first.directions.cone.interior, second.directions.cone.interior]
    moves = data.devices.stack(_moves(data.matrix, constraints, constraints.may_move, basis))
    return replace(
        both, directions=SeparatingDirections(basis, DualCone.of_distinct(moves[moves @ interior > STRICT], interior))
    )


def pushed_to_limit(data: Data, likelihood: Likelihood, predictor: np.ndarray) -> np.ndarray:
    """The rows of a scalar family that a converged fit has pushed to a limit."""
    constraints = scalar_constraints(data, likelihood, predictor, True, 1.0) if data.t.ndim == 1 else None
    return np.zeros(len(predictor), bool) if constraints is None else constraints.may_move


def find_separation(
    data: Data, likelihood: Likelihood, estimable: np.ndarray, params: np.ndarray, converged: bool, scale: float = 1.0
) -> Separation | None:
    """Decide separation. If the fit `params` is not `converged` to the infimum, every row is considered."""
    predictor = data.matrix.times(params) + data.offset
    if data.t.ndim == 1:
        constraints = scalar_constraints(data, likelihood, predictor, converged, scale)
    elif not data.wide and (vertices := corners(likelihood)) is not None:
        constraints = corner_constraints(vertices, data.t, predictor if converged else None)
    else:
        return None
    if constraints is None:
        return None
    if not data.wide:
        return separate(data.matrix, data.devices, constraints, estimable, params)
    if constraints.costs is None:
        return _separate_by_columns(data, constraints.vectors * constraints.may_move)
    return None
