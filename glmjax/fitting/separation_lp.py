"""A direction u with A u >= 0 that makes as many rows of A positive as any can."""

from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.sparse import blocks_of

_WORKING_ROWS = 1000
_ROUNDING = 1e-9  # the share of its terms under which a margin is zero
_NULL_TOL = 1e-11
_RANK_TOL = 1e-13
_CLEAR_MARGIN = 1e-3  # a row with this margin is strict, when the working rows have at least one
_ILL_CONDITIONED = 1e-3
STRICT = 0.5  # a margin is zero or at least one, so this tells them apart


def _unit_rows(cone: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(cone, axis=1)
    return cone[lengths > 0] / lengths[lengths > 0, None]


def most_strict(cone: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """A direction that gives at least one to every row that any direction makes positive, and zero to the rest."""
    moving = cone[cone.any(1)]
    if not len(moving):
        return np.zeros(len(guess))
    margins = moving @ guess
    if (margins > _ROUNDING * (abs(moving) @ abs(guess))).all():
        return guess / margins.min()
    scale = _column_scale(moving)
    scaled = moving * scale
    working = np.arange(0, len(moving), len(moving) // _WORKING_ROWS + 1)
    # The programme runs on a few rows. One that cannot be strict among those cannot be so among all.
    while True:
        direction = _by_programme(moving[working])
        if len(working) == len(moving):
            return direction
        margins = moving @ direction
        if len(flat := scaled[working][margins[working] < STRICT]):
            null = scipy.linalg.null_space(np.linalg.qr(flat, mode="r"), _NULL_TOL)
            moves = scaled @ null
            moves[np.linalg.norm(moves, axis=1) <= _ROUNDING * np.linalg.norm(scaled, axis=1)] = 0
            return scale * (null @ most_strict(moves, null.T @ (guess / scale)))
        if margins.min() > _CLEAR_MARGIN:
            return direction / margins.min()
        working = np.union1d(working, np.argsort(margins)[:_WORKING_ROWS])


def _column_scale(cone: np.ndarray) -> np.ndarray:
    largest = abs(cone).max(0)
    return 1 / np.where(largest > 0, largest, 1)


def _by_programme(moving: np.ndarray) -> np.ndarray:
    # Orthonormal columns make the solver's tolerances mean the same for timestamps as for indicators.
    scale = _column_scale(moving)
    rows = np.unique(_unit_rows(moving * scale), axis=0)
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    spanned = lengths > _RANK_TOL * lengths[0]
    basis = (
        axes[spanned].T / lengths[spanned]
        if lengths[spanned][-1] < _ILL_CONDITIONED * lengths[0]
        else np.eye(len(scale))
    )
    solution = _maximise_strict(scipy.sparse.csr_array(_unit_rows(rows @ basis)))
    strict = _unit_rows((moving * scale) @ basis) @ solution > STRICT
    direction = scale * (basis @ solution)
    return direction / (moving[strict] @ direction).min() if strict.any() else np.zeros(len(scale))


def _maximise_strict(rows: Any) -> np.ndarray:
    """Maximise sum(s) subject to A u >= s and 0 <= s <= 1. Then s is 1 in every row that can be strict."""
    from scipy.optimize import linprog

    count, size = rows.shape
    answer = linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        A_ub=scipy.sparse.hstack([-rows, scipy.sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    return np.zeros(size) if answer.status != 0 or -answer.fun < STRICT else answer.x[:size]


def most_strict_sparse(cone: Any, guess: np.ndarray, costs: np.ndarray | None) -> np.ndarray:
    """`most_strict` for a sparse cone, whose rows fall into groups that share no column.

    The programme runs only on the groups that `guess` does not settle. A group stays where it is if the `costs` of
    its strict rows add up to more than zero.
    """
    count, size = cone.shape
    of_row, of_column = blocks_of(cone)
    moving = abs(cone).sum(1) > 0
    is_settled = cone @ guess > _ROUNDING * (abs(cone) @ abs(guess))
    open_groups = of_row[moving & ~is_settled]
    strict = moving & ~np.isin(of_row, open_groups)
    direction = guess * np.isin(of_column, of_row[strict])
    if len(open_groups):
        rows = np.flatnonzero(moving & ~strict)
        columns = np.flatnonzero(np.isin(of_column, open_groups))
        part = cone[rows][:, columns]
        scale = 1 / abs(part).max(0).toarray()
        part = part * scale
        part = part.multiply(1 / abs(part).max(1).toarray()[:, None]).tocsr()
        solution = _maximise_strict(part)
        direction[columns] = scale * solution
        strict[rows] = part @ solution > STRICT
    if costs is not None:
        is_gain = np.bincount(of_row, costs * strict, count + size) <= 0
        strict &= is_gain[of_row]
        direction *= is_gain[of_column]
    least = np.full(count + size, np.inf)
    np.minimum.at(least, of_row[strict], (cone @ direction)[strict])
    return direction / least[of_column]
