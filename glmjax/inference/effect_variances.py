"""What absorbed effects add to the variance of a linear predictor, given the slopes: d' (D' W D)^- d.

With the largest set eliminated, that is 1 / a + v' S^- v. Here a is the weight of the row's level in that set, v is the
row's other dummies less their mean in that level, and S is the Schur complement, which is factorised.
"""

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.matrix import Matrix
from glmjax.fitting.absorbed.information import inverse_weights_of_largest
from glmjax.fitting.absorbed.redundancy import find_redundancy
from glmjax.fitting.absorbed.split import read_levels
from glmjax.fitting.data import Data
from glmjax.runtime.sizes import MAX_HESSIAN

_CELLS = 2**22  # of v' S^-, held at once


def can_factorise(data: Data) -> bool:
    return sum(map(len, data.effects[1:])) <= MAX_HESSIAN


class EffectVariances:
    """For a model with `Data.effects`, whose rows have the working `weights`."""

    def __init__(self, data: Data, weights: np.ndarray) -> None:
        if not can_factorise(data):
            raise ValueError(
                "Leverages, HC2, HC3 and confidence bands need the effects' own variances. Those are found for at most "
                f"{MAX_HESSIAN:,} levels outside the largest set of effects. Standard errors of the slopes do not need "
                'them, under cov_type "nonrobust", "HC0", "HC1" or "cluster".'
            )
        self._effects = data.effects
        used = np.flatnonzero(weights > 0)
        levels = read_levels(data.matrix, data.effects).subset(used)
        self._inverse_largest = inverse_weights_of_largest(levels, weights[used])
        pinned = find_redundancy(levels, np.zeros(levels.width)).pinned
        self._others = np.setdiff1d(np.arange(levels.sizes[0], levels.width), pinned)

        dummies = levels.dummies()
        crossed = (dummies.T @ (dummies[:, self._others] * weights[used, None])).tocsr()
        with_largest = crossed[: levels.sizes[0]]
        self._means = scipy.sparse.diags_array(self._inverse_largest) @ with_largest
        schur = (crossed[self._others] - with_largest.T @ self._means).toarray()
        self._inverse_schur = np.linalg.inv(schur)

    def of(self, matrix: Matrix) -> np.ndarray:
        """For the rows of a design with the model's columns. It means nothing for a row that is not determined."""
        levels = read_levels(matrix, self._effects)
        variances = self._inverse_largest[levels.codes[0]]
        step = _CELLS // max(len(self._others), 1)
        for rows in np.split(np.arange(levels.n), np.arange(step, levels.n, step)):
            some = levels.subset(rows)
            left = some.dummies()[:, self._others] - self._means[some.codes[0]]
            variances[rows] += left.multiply(left @ self._inverse_schur).sum(1)
        return variances
