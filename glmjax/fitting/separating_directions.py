"""Where the linear predictor of a new row goes, as the coefficients of a separated fit run off.

Many directions separate the same data. A row has a limit only if all of them move it the same way.
"""

from dataclasses import dataclass

import numpy as np

from glmjax.designs.kernels import Dense
from glmjax.designs.matrix import Mapped, Matrix
from glmjax.designs.row_blocks import Rows, dense
from glmjax.fitting.dual_cone import DualCone

_ENTRIES_AT_ONCE = 2**22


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

    def signs(self, matrix: Matrix) -> np.ndarray:
        """The way that each row runs: 1 or -1, zero if it stays, and NaN if that depends on the direction."""
        signs = np.zeros(matrix.n)
        if size := self.basis.shape[1]:
            step = max(_ENTRIES_AT_ONCE // size, 1)
            for start in range(0, matrix.n, step):
                rows = np.arange(start, min(start + step, matrix.n))
                signs[rows] = self.cone.signs(matrix.subset(rows).departure(self.basis))
        if self.lone is None:
            return signs
        may_rise = ~(self.lone <= 0)
        may_fall = ~(self.lone >= 0)
        rises = ~(signs <= 0) | (matrix.by_rows(lambda _, x: (x > 0) @ may_rise + (x < 0) @ may_fall) > 0)
        falls = ~(signs >= 0) | (matrix.by_rows(lambda _, x: (x > 0) @ may_fall + (x < 0) @ may_rise) > 0)
        return np.where(rises & falls, np.nan, 1.0 * rises - falls)

    def contrast_signs(self, matrix: Matrix, contrasts: np.ndarray) -> np.ndarray:
        """For a vector family, the way that contrasts[i] . (row i's linear predictors) runs."""
        return self.signs(flat_rows(matrix, contrasts))
