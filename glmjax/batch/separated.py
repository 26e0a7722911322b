"""Decides separation for many models on one design, once for each pattern of rows at their limits."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.engine import Engine, take
from glmjax.batch.outcome import Outcome
from glmjax.batch.statistics import Tails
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
from glmjax.solver.status import Status

_REMEMBERED = 4096  # patterns whose verdicts are kept from one chunk to the next

# Models by position in their chunk, the rows that they all use, and those rows' constraints.
Group = tuple[np.ndarray, np.ndarray, Constraints]


def mark_separated(engine: Engine, models: np.ndarray, outcome: Outcome, suspects: np.ndarray) -> np.ndarray:
    """Mark the suspects that are separated, and return their positions.

    The loop has taken them to the infimum, so their other estimates are already those of the limit.
    """
    model, marked = engine.likelihood, np.zeros(len(models), bool)
    with on_host():
        edges = corners(model) if model.family.is_vector else np.array(mean_limits(model))
    if edges is None or (edges.ndim == 1 and inner_limits(model, edges).any()):
        return np.flatnonzero(marked)
    verdicts: dict[bytes, Separation | None] = {}
    for here, tails in engine.measure_chunks(statistics.tails, models[suspects], outcome.at(suspects)):
        chunk = suspects[here]
        scale = outcome.pearson[chunk] / outcome.nobs[chunk] if model.family.dispersion else np.ones(len(chunk))
        groups = _vector_groups(edges, tails) if model.family.is_vector else _scalar_groups(edges, tails, scale)
        for members, used, constraints in groups:
            pattern = b"".join(a.tobytes() for a in (used, constraints.rows, constraints.vectors, constraints.loose))
            positions = chunk[members]
            if pattern not in verdicts:
                verdicts[pattern] = _decide(engine, used, constraints, outcome.inner[positions[0]])
            if (found := verdicts[pattern]) is not None:
                outcome.set_limits(positions, found.limits)
                outcome.spent[positions] = tails.frequency[members][:, used[found.lost]].sum(1) - found.pivots.sum()
                outcome.blank[positions], outcome.status[positions] = found.lost.all(), Status.SEPARATED
                marked[positions] = True
        if len(verdicts) > _REMEMBERED:
            verdicts.clear()
    return np.flatnonzero(marked)


def _scalar_groups(limits: np.ndarray, tails: Any, scale: np.ndarray) -> Iterator[Group]:
    with np.errstate(all="ignore"):
        sides = scalar_sides(limits, tails.t, tails.weights / np.fmax(scale, 1e-300)[:, None], tails.fitted)
    codes = np.where(tails.weights > 0, sides, 2).astype(np.int8)
    members: dict[bytes, list[int]] = {}
    for position, row in enumerate(codes):
        members.setdefault(row.tobytes(), []).append(position)
    for group in members.values():
        used = np.flatnonzero(tails.weights[group[0]] > 0)
        yield np.array(group), used, Constraints.of_sides(sides[group[0], used])


def _vector_groups(vertices: np.ndarray, tails: Tails) -> Iterator[Group]:
    for position in range(len(tails.t)):
        rows = take(tails, position)
        used = np.flatnonzero(rows.weights > 0)
        yield np.array([position]), used, corner_constraints(vertices, rows.t[used], rows.fitted[used])


def _decide(engine: Engine, used: np.ndarray, constraints: Constraints, inner: np.ndarray) -> Separation | None:
    if len(used) < engine.stack.n:
        # A column that only the missing rows had is aliased, which is for the single fit to say.
        orthonormal = engine.X @ engine.basis.transform
        if np.linalg.matrix_rank(orthonormal[used], rtol=1e-7) < np.linalg.matrix_rank(orthonormal, rtol=1e-7):
            return None
    matrix, guess = ArrayMatrix(engine.X, False).subset(used), engine.outer(inner[None])[0]
    with on_host():
        return separate(matrix, Devices(), constraints, engine.basis.estimable, guess)
