"""Separation among absorbed effects. It is found in stages, each among the rows that the earlier ones left.

Most of it is levels whose responses are all at one edge, which need no fit. The rest shows as rows that the fit has
pushed to a limit, and is decided as in `fitting.separation`, with sparse matrices.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.sparse import SparseMatrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.absorbed.basis import AbsorbedBasis, NullSpace, without_noise
from glmjax.fitting.absorbed.executor import AbsorbedExecutor
from glmjax.fitting.absorbed.split import Split
from glmjax.fitting.data import Data
from glmjax.fitting.separating_directions import SeparatingDirections
from glmjax.fitting.separation import Constraints, Separation, scalar_constraints
from glmjax.fitting.separation_lp import STRICT, most_strict_sparse
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_MOST_STAGES = 8  # of levels; any more are left to the fit
_NEARER = 1e-3  # times a dense fit's distance from a limit, or a rare event's rows would swell the programme
_LEAST_MOVE = 1e-3  # of a linear predictor in one step; a row with an optimum has long come to rest
_MOVE_ACCURACY = 1e-9
# Priorities for an effect to be held at zero.
_NEVER = -4
_LEAST = 0
_FIRST = 1


class Stage(NamedTuple):
    """A direction of a `Split`'s coefficients, which takes each of some rows to its side by at least one."""

    rows: np.ndarray
    sides: np.ndarray
    direction: np.ndarray


def one_sided_levels(split: Split, sides: np.ndarray) -> Iterator[Stage]:
    """The levels whose rows may all run off to the same side, as in a group with no events."""
    levels = split.levels
    counts = levels.counts.astype(float)
    totals = levels.totals(sides)
    is_left = np.ones(levels.n, bool)
    for _ in range(_MOST_STAGES):
        direction = np.sign(totals) * (abs(totals) == counts)
        if not direction.any():
            return
        rows = np.flatnonzero(is_left & (levels.times(direction) != 0))
        yield Stage(rows, sides[rows], np.pad(direction, (0, split.slopes.shape[1])))
        is_left[rows] = False
        gone = levels.subset(rows)
        counts -= gone.counts
        totals -= gone.totals(sides[rows])


def _moves(split: Split, rows: np.ndarray, sides: np.ndarray, directions: Any) -> Any:
    """How far each of the directions, which are columns, takes each of the rows to its side."""
    signed = scipy.sparse.diags_array(sides) @ split.subset(rows).to_sparse()
    return without_noise(signed, directions, _MOVE_ACCURACY)


def suspects(executor: AbsorbedExecutor, likelihood: Likelihood, run: Run) -> Constraints | None:
    """The rows that may be separated: those at a limit, and those that an unfinished run is still taking there."""
    data = executor.data
    predictor = executor.predictor(run.params)
    # With huge counts the loop stops at its rounding error, and separated rows with it.
    scale = np.fmax(run.pearson / data.nobs if likelihood.family.dispersion else 1, np.mean(run.metric))
    at_limit = scalar_constraints(data, likelihood, predictor, True, _NEARER * scale)
    if at_limit is None or run.status == Status.CONVERGED:
        return at_limit
    at_edge = scalar_constraints(data, likelihood, predictor, False, scale)
    assert at_edge is not None
    is_running = at_edge.vectors * executor.newton_moves(likelihood, run.params) > _LEAST_MOVE
    return at_edge._replace(may_move=at_edge.may_move & (is_running | at_limit.may_move))


def separated_among(executor: AbsorbedExecutor, run: Run, constraints: Constraints | None) -> tuple[Stage | None, bool]:
    """Those of the `suspects` that are separated, and whether they are surely all."""
    if constraints is None or not constraints.may_move.any():
        return None, True
    rows = np.flatnonzero(constraints.may_move)
    others = np.flatnonzero(~constraints.may_move)
    split = executor.basis.split
    null_space, _ = NullSpace.of(split.subset(others), np.ones(len(others)))
    sides = constraints.vectors[rows]
    moves = _moves(split, rows, sides, null_space.directions)

    coefficients = executor.basis.of_split(run.params)
    costs = None if constraints.costs is None else constraints.costs[rows]
    interior = most_strict_sparse(moves, coefficients[null_space.pivots], costs)
    strict = moves @ interior > STRICT
    stage = Stage(rows[strict], sides[strict], null_space.directions @ interior) if strict.any() else None
    return stage, not null_space.unexplained.any()


def basis_of_all(data: Data, split: Split, rest: AbsorbedBasis) -> AbsorbedBasis:
    """The basis of all the rows, with its pivots among those of the `rest`, and at finite effects where they can be."""
    priority = np.full(split.levels.width, _NEVER)
    pinned = rest.null_space.redundancy.pinned
    priority[pinned] = np.where(rest.split.levels.counts[pinned] > 0, _FIRST, _LEAST)
    if len(rest.null_space.span.aliased):
        return AbsorbedBasis.of(split, data.weights, data.intercept, priority)
    # Slopes that some rows determine are determined by all, so only the effects need a look.
    size = split.levels.width
    effects = replace(split, slopes=split.slopes[:, :0], columns=split.columns[:size])
    basis = AbsorbedBasis.of(effects, data.weights, data.intercept, priority)
    basis.estimable[split.columns[size:]] = True
    return basis


def describe(
    data: Data, split: Split, stages: Sequence[Stage], whole: AbsorbedBasis, rest: AbsorbedBasis
) -> Separation:
    """All the stages as one separation, in the user's coordinates."""
    direction = np.zeros(split.width)
    for stage in reversed(stages):  # each must outweigh what the later ones do to its rows
        least = (stage.sides * split.subset(stage.rows).predict(direction)).min()
        direction += (1 - min(least, 0)) * stage.direction
    pivots = rest.null_space.pivots
    null = whole.null_space.directions
    direction[: null.shape[0]] -= null @ direction[whole.null_space.pivots]

    runs = np.flatnonzero(~np.isin(pivots, whole.null_space.pivots))
    interior = direction[pivots[runs]]
    rows = np.concatenate([stage.rows for stage in stages])
    sides = np.concatenate([stage.sides for stage in stages])
    moves = _moves(split, rows, sides, rest.null_space.directions[:, runs])
    basis = without_noise(split.to_user, rest.null_space.directions[:, runs])
    directions = SeparatingDirections.of_columns(
        SparseMatrix(moves, False), data.devices, np.ones(len(rows)), np.ones(len(runs), bool), interior, basis
    )

    separated_rows = np.zeros(data.n_rows, bool)
    separated_rows[rows] = True
    is_pivot = np.zeros(split.width, bool)
    is_pivot[pivots[runs]] = True
    return Separation(
        direction=without_noise(basis, scipy.sparse.csr_array(interior[:, None])).toarray()[:, 0],
        unsettled=basis @ rest.null_space.generic()[runs],
        limits=directions.limits(),
        pivots=split.user_mask(is_pivot),
        separated_rows=separated_rows,
        directions=directions,
    )
