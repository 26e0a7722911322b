"""Where the linear predictor of a new row goes, as the coefficients of a separated fit run off.

Many directions separate the same data. A row has a limit only if all of them move it the same way.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.kernels import Dense
from glmjax.designs.matrix import Mapped, Matrix
from glmjax.designs.row_blocks import Rows, dense
from glmjax.designs.sparse import SparseMatrix
from glmjax.fitting.dual_cone import DualCone
from glmjax.runtime.devices import Devices

_ENTRIES_AT_ONCE = 2**22
_FEW_DIRECTIONS = 64  # up to this many, and this many rows, a wide fit keeps every constraint
_FEW_ROWS = 4096
_MOST_JOINT_ENTRIES = 2**22  # the size of the largest matrix kept for a wide fit's columns that run off together


def limit_along(rates: np.ndarray) -> np.ndarray:
    """The limit of s * rates as s grows: inf or -inf, and zero or NaN where the rate is."""
    return np.sign(rates) * np.where(rates == 0, 1, np.inf)


def flat_rows(matrix: Matrix, vectors: np.ndarray) -> Matrix:
    """The rows that give vectors[i] . (x[i] @ B) when they act on a vector family's flat coefficients B."""
    width = matrix.width * vectors.shape[1]

    def outer(rows: Rows, design: Dense) -> Dense:
        return Dense((dense(design)[:, :, None] * vectors[rows][:, None]).reshape(-1, width))

    return Mapped(matrix, outer, width, 0)


@dataclass(frozen=True, eq=False)
class SeparatingDirections:
    """Every separating direction: `basis @ u` with `cone.rows @ u >= 0`, plus any move of the lone coefficients.

    Attributes:
        basis: (flat coefficients, m), the directions that the rows with a finite fit cannot see.
        cone: How those directions move the rows that reach a limit.
        lone: In a wide fit, 1 or -1 for each coefficient that runs off whatever the others do, NaN for one whose
            constraints were too many to keep, and zero for the rest.
    """

    basis: np.ndarray
    cone: DualCone
    lone: np.ndarray | None = None

    @staticmethod
    def of_columns(
        moves: Matrix, devices: Devices, sides: np.ndarray, runs: np.ndarray, interior: np.ndarray, basis: Any
    ) -> "SeparatingDirections":
        """A bound on the separating directions, where they are too many for a dense basis.

        A direction must be followed if some row moves with no other. The rest are bound only together with others.

        Args:
            moves: The design times `basis`.
            sides: The way that each of its rows runs.
            runs: Which columns of `basis` are separating directions.
            interior: A combination of them that takes every separated row to its side.
            basis: A sparse matrix of flat coefficients by directions.
        """

        def columns_in(chosen: np.ndarray) -> np.ndarray:
            return runs & (devices.sum(moves.total(lambda rows, x: (x != 0).T @ (1.0 * chosen[rows]))) > 0)

        counts = moves.by_rows(lambda _, x: (x != 0) @ (1.0 * runs))
        alone = columns_in(counts == 1)
        shared = moves.by_rows(lambda _, x: (x != 0) @ (1.0 * (runs & ~alone))) > 0
        joint = columns_in(shared) | (runs & ((basis != 0).sum(0) > 1))
        if joint.any() and runs.sum() <= _FEW_DIRECTIONS and devices.sum(moves.n) <= _FEW_ROWS:
            shared, joint = counts > 0, runs.copy()  # every constraint is kept, so the bound is exact
        signs = np.where(alone, np.sign(interior), np.where(runs, np.nan, 0))
        cone = DualCone(np.zeros((0, 0)), np.zeros(0))
        if 0 < joint.sum() * max(basis.shape[0], devices.sum(shared.sum())) <= _MOST_JOINT_ENTRIES:
            together = moves.subset(np.flatnonzero(shared)).select(np.flatnonzero(joint)).to_numpy()
            rows = [devices.stack(together * sides[shared, None]), np.diag(signs[joint])[alone[joint]]]
            cone = DualCone.of_distinct(np.vstack(rows), interior[joint])
        else:
            joint[:] = False
        lone = _with_lone(np.zeros(basis.shape[0]), SparseMatrix(basis, False), np.where(joint, 0, signs))
        return SeparatingDirections(basis[:, np.flatnonzero(joint)].toarray(), cone, lone)

    def limits(self) -> np.ndarray:
        """inf, -inf or NaN for the flat coefficients that run off, and zero for the others."""
        return limit_along(self.signs(SparseMatrix(scipy.sparse.eye_array(len(self.basis), format="csr"), False)))

    def signs(self, matrix: Matrix) -> np.ndarray:
        """The way that each row runs: 1 or -1, zero if it stays, and NaN if that depends on the direction."""
        signs = np.zeros(matrix.n)
        if size := self.basis.shape[1]:
            step = max(_ENTRIES_AT_ONCE // size, 1)
            for start in range(0, matrix.n, step):
                rows = np.arange(start, min(start + step, matrix.n))
                signs[rows] = self.cone.signs(matrix.subset(rows).departure(self.basis))
        return signs if self.lone is None else _with_lone(signs, matrix, self.lone)

    def contrast_signs(self, matrix: Matrix, contrasts: np.ndarray) -> np.ndarray:
        """For a vector family, the way that contrasts[i] . (row i's linear predictors) runs."""
        return self.signs(flat_rows(matrix, contrasts))


def _with_lone(signs: np.ndarray, matrix: Matrix, lone: np.ndarray) -> np.ndarray:
    """The `signs` of the rows, when their columns also run off as `lone` says."""
    may_rise = ~(lone <= 0)
    may_fall = ~(lone >= 0)
    rises = ~(signs <= 0) | (matrix.by_rows(lambda _, x: (x > 0) @ may_rise + (x < 0) @ may_fall) > 0)
    falls = ~(signs >= 0) | (matrix.by_rows(lambda _, x: (x > 0) @ may_fall + (x < 0) @ may_rise) > 0)
    return np.where(rises & falls, np.nan, 1.0 * rises - falls)
