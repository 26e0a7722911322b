"""Decides separation for many models. On a shared design that is done once for each pattern of rows at their limits."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.member import design_of
from glmjax.batch.outcome import Outcome
from glmjax.batch.statistics import SeparationRows
from glmjax.designs.arrays import ArrayMatrix
from glmjax.fitting.separation import (
    Constraints,
    Separation,
    corner_constraints,
    corners,
    inner_limits,
    mean_limits,
    scalar_sides,
    separate,
)
from glmjax.runtime.devices import Devices
from glmjax.runtime.precision import on_host

_REMEMBERED = 4096  # patterns whose answers are kept from one chunk to the next
_RANK_TOL = 1e-7
_UNUSED = 2  # the code of a row that a model does not use, beside the sides -1, 0 and 1


class _Group(NamedTuple):
    """Models with the same pattern."""

    members: np.ndarray  # positions in their chunk
    used: np.ndarray  # the rows that they use
    constraints: Constraints  # of those rows

    @property
    def pattern(self) -> bytes:
        rows, vectors, may_move, _ = self.constraints
        return b"".join(array.tobytes() for array in (self.used, rows, vectors, may_move))


def mark_separated(executor: BatchExecutor, models: np.ndarray, outcome: Outcome, suspects: np.ndarray) -> np.ndarray:
    """Mark the suspects that are separated, and return their positions.

    The loop has taken them to the infimum, so their other estimates are already those of the limit.
    """
    likelihood = executor.likelihood
    is_vector = likelihood.family.is_vector
    shares_design = executor.stack.shares_design
    marked = np.zeros(len(models), bool)
    with on_host():
        edges = corners(likelihood) if is_vector else mean_limits(likelihood)
    if edges is None or (not is_vector and inner_limits(likelihood, edges).any()):
        return np.flatnonzero(marked)

    answers: dict[bytes, Separation | None] = {}
    for here, rows in executor.map_chunks(statistics.separation_rows, models[suspects], outcome.at(suspects)):
        chunk = suspects[here]
        scale = outcome.pearson[chunk] / outcome.nobs[chunk] if likelihood.family.dispersion else np.ones(len(chunk))
        groups = _vector_groups(edges, rows) if is_vector else _scalar_groups(edges, rows, scale, shares_design)
        for group in groups:
            positions = chunk[group.members]
            if not shares_design or len(answers) > _REMEMBERED:
                answers.clear()
            if group.pattern not in answers:
                answers[group.pattern] = _decide(executor, models[positions[0]], group, take(outcome, positions[0]))
            if (separation := answers[group.pattern]) is not None:
                lost = rows.frequency[group.members][:, group.used[separation.separated_rows]].sum(1)
                outcome.separate(positions, separation, lost)
                outcome.separations[positions] = separation
                marked[positions] = True
    return np.flatnonzero(marked)


def _scalar_groups(
    limits: np.ndarray, rows: SeparationRows, scale: np.ndarray, shares_design: bool
) -> Iterator[_Group]:
    with np.errstate(all="ignore"):
        sides = scalar_sides(limits, rows.t, rows.fitted / np.fmax(scale, np.finfo(float).tiny)[:, None])
    codes = np.where(rows.weights > 0, sides, _UNUSED).astype(np.int8)
    members: dict[bytes | int, list[int]] = {}
    for position, pattern in enumerate(codes):
        members.setdefault(pattern.tobytes() if shares_design else position, []).append(position)
    for group in members.values():
        used = np.flatnonzero(rows.weights[group[0]] > 0)
        yield _Group(np.array(group), used, Constraints.of_sides(sides[group[0], used]))


def _vector_groups(vertices: np.ndarray, rows: SeparationRows) -> Iterator[_Group]:
    for position in range(len(rows.t)):
        own = take(rows, position)
        used = np.flatnonzero(own.weights > 0)
        yield _Group(np.array([position]), used, corner_constraints(vertices, own.t[used], own.fitted[used]))


def _decide(executor: BatchExecutor, model: int, group: _Group, outcome: Outcome) -> Separation | None:
    """The separation of one model, whose `outcome` this is. None if its columns are aliased in its own rows."""
    basis = executor.basis
    X = design_of(executor, model)[group.used]
    estimable = basis.estimable & ~np.isnan(outcome.estimates).reshape(basis.estimable.shape)
    if basis.transform is None:
        columns = X[:, estimable.reshape(len(estimable), -1).any(1)]
        if _rank(columns / np.linalg.norm(columns, axis=0)) < columns.shape[1]:
            return None
    elif len(X) < executor.stack.n and _rank(X @ basis.transform) < _rank(executor.X @ basis.transform):
        return None
    guess = executor.outer(outcome.inner[None])[0]
    with on_host():
        return separate(ArrayMatrix(X, False), Devices(), group.constraints, estimable, guess)


def _rank(columns: np.ndarray) -> int:
    return int(np.linalg.matrix_rank(columns, rtol=_RANK_TOL))
