"""A direction u with A u >= 0 that makes as many rows of A positive as any can."""

import numpy as np
from scipy import linalg, sparse

_WORKING_ROWS = 1000


def _unit_rows(cone: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(cone, axis=1)
    return cone[lengths > 0] / lengths[lengths > 0, None]


def most_strict(cone: np.ndarray, guess: np.ndarray) -> np.ndarray:
    """A direction that gives at least one to every row that any direction makes positive, and zero to the rest."""
    moving = cone[cone.any(1)]
    if not len(moving):
        return np.zeros(len(guess))
    margins = moving @ guess
    if (margins > 1e-9 * (abs(moving) @ abs(guess))).all():
        return guess / margins.min()
    scale = _column_scale(moving)
    scaled, working = moving * scale, np.arange(0, len(moving), len(moving) // _WORKING_ROWS + 1)
    # The programme runs on a few rows. One that cannot be strict among those cannot be so among all.
    while True:
        way = _by_programme(moving[working])
        if len(working) == len(moving):
            return way
        margins = moving @ way
        if len(flat := scaled[working][margins[working] < 0.5]):
            null = linalg.null_space(np.linalg.qr(flat, mode="r"), 1e-11)
            moves = scaled @ null
            moves[np.linalg.norm(moves, axis=1) <= 1e-9 * np.linalg.norm(scaled, axis=1)] = 0
            return scale * (null @ most_strict(moves, null.T @ (guess / scale)))
        if margins.min() > 1e-3:
            return way / margins.min()
        working = np.union1d(working, np.argsort(margins)[:_WORKING_ROWS])


def _column_scale(cone: np.ndarray) -> np.ndarray:
    largest = abs(cone).max(0)
    return 1 / np.where(largest > 0, largest, 1)


def _by_programme(moving: np.ndarray) -> np.ndarray:
    from scipy.optimize import linprog

    # Orthonormal columns make the solver's tolerances mean the same for timestamps as for indicators.
    scale = _column_scale(moving)
    rows = np.unique(_unit_rows(moving * scale), axis=0)
    _, lengths, axes = np.linalg.svd(rows, full_matrices=False)
    seen = lengths > 1e-13 * lengths[0]
    basis = axes[seen].T / lengths[seen] if lengths[seen][-1] < 1e-3 * lengths[0] else np.eye(len(scale))
    rows = _unit_rows(rows @ basis)
    count, size = rows.shape
    answer = linprog(
        np.r_[np.zeros(size), -np.ones(count)],
        A_ub=sparse.hstack([sparse.csr_array(-rows), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        bounds=[(None, None)] * size + [(0, 1)] * count,
    )
    if answer.status != 0 or -answer.fun < 0.5:
        return np.zeros(len(scale))
    way = scale * (basis @ answer.x[:size])
    strict = _unit_rows((moving * scale) @ basis) @ answer.x[:size] > 0.5
    return way / (moving[strict] @ way).min()
