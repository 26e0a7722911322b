"""The information of effects and slopes, and equations in it.

The largest set's block is diagonal, so it is eliminated exactly, and so are the few slopes. Conjugate gradients solves
for the other sets in the Schur complement that is left. A step reads the sets' cross tables, and never the rows.
"""

import numpy as np

from glmjax.fitting.absorbed.levels import Levels
from glmjax.runtime.arrays import Values, expand
from glmjax.solver.conjugate_gradients import FLAT, Solution, conjugate_gradients

_STEPS_PER_LEVEL = 10  # without rounding, one would do
_FEWEST_STEPS = 1000


def _inverse(values: np.ndarray, least: Values = 0) -> np.ndarray:
    """Zero for a level or a direction that the rows say nothing of, which then stays where it is."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > np.maximum(least, np.finfo(float).tiny))


class Information:
    """[D X]' W [D X] for the dummies D and the `slopes` X. Unknowns are the effects, and then the slopes."""

    def __init__(self, levels: Levels, weights: np.ndarray, slopes: np.ndarray | None = None) -> None:
        self._levels = levels
        self._size = levels.sizes[0]
        self._places = [slice(place.start - self._size, place.stop - self._size) for place in levels.places]
        tables = {pair: table.totals(weights) for pair, table in levels.tables.items()}
        self._with_largest = [(self._places[t], table, table.T) for (s, t), table in tables.items() if s == 0]
        self._among_others = [(self._places[s], self._places[t], each, each.T) for (s, t), each in tables.items() if s]

        if tables:
            totals = [tables[0, 1].sum(1), *(table.sum(0) for _, table, _ in self._with_largest)]
        else:
            totals = [levels.totals(weights)]
        self._diagonal = np.concatenate(totals)[self._size :]
        self.inverse_largest = _inverse(totals[0])

        # A cell of weight c, in a level of the largest set of weight a, adds c (a - c) / a to the Schur diagonal.
        left = np.zeros(len(self._diagonal))
        for place, table, _ in self._with_largest:
            shares = table.data * np.repeat(self.inverse_largest, np.diff(table.indptr))
            left[place] = np.bincount(table.indices, table.data * (1 - shares), table.shape[1])
        self._preconditioner = _inverse(left, FLAT * self._diagonal)

        slopes = np.zeros((levels.n, 0)) if slopes is None else slopes
        weighted = slopes * weights[:, None]
        crossed = levels.totals(weighted)
        self._slope_means = self.inverse_largest[:, None] * crossed[: self._size]
        self._slopes_with_others = crossed[self._size :] - self._to_others(self._slope_means)
        gram = slopes.T @ weighted
        scale = _inverse(np.sqrt(np.diag(gram)))
        values, axes = np.linalg.eigh((gram - crossed[: self._size].T @ self._slope_means) * np.outer(scale, scale))
        axes = axes * scale[:, None]
        self._inverse_slopes = (axes * _inverse(values, FLAT)) @ axes.T

    def _to_others(self, largest: np.ndarray) -> np.ndarray:
        """The block of the other sets by the largest, times its effects."""
        result = np.empty((len(self._diagonal), *largest.shape[1:]))
        for place, _, transposed in self._with_largest:
            result[place] = transposed @ largest
        return result

    def _means_of(self, others: np.ndarray) -> np.ndarray:
        """The mean of the other sets' effects over the rows of each level of the largest."""
        total = np.zeros((self._size, *others.shape[1:]))
        for place, table, _ in self._with_largest:
            total += table @ others[place]
        return expand(self.inverse_largest, total) * total

    def schur_times(self, others: np.ndarray) -> np.ndarray:
        """The information of the other sets, once the largest and the slopes are eliminated, times their effects."""
        result = expand(self._diagonal, others) * others - self._to_others(self._means_of(others))
        for first, second, table, transposed in self._among_others:
            result[first] += table @ others[second]
            result[second] += transposed @ others[first]
        crossed = self._slopes_with_others
        return result - crossed @ (self._inverse_slopes @ (crossed.T @ others))

    def solve(self, right: np.ndarray, rtol: float, floor: Values) -> Solution:
        """One of the solutions. `right`, `rtol` and `floor` are as in `conjugate_gradients`."""
        of_largest, of_others, of_slopes = np.split(right, [self._size, self._levels.width])
        crossed = self._slopes_with_others
        largest = expand(self.inverse_largest, of_largest) * of_largest
        slopes = self._inverse_slopes @ (of_slopes - self._slope_means.T @ of_largest)
        reduced = of_others - self._to_others(largest) - crossed @ slopes

        max_steps = max(_STEPS_PER_LEVEL * len(reduced), _FEWEST_STEPS)
        others, is_settled = conjugate_gradients(
            self.schur_times, self._preconditioner, reduced, rtol, floor, max_steps
        )
        slopes = slopes - self._inverse_slopes @ (crossed.T @ others)
        largest = largest - self._means_of(others) - self._slope_means @ slopes
        return Solution(np.concatenate([largest, others, slopes]), is_settled)

    def regress(self, weights: np.ndarray, columns: np.ndarray, rtol: float) -> Solution:
        """The effects that fit each of the columns by weighted least squares. There must be no slopes."""
        weighted = columns * expand(weights, columns)
        rounding = np.finfo(float).eps ** 2 * np.einsum("i...,i...->...", weighted, columns)
        return self.solve(self._levels.totals(weighted), rtol, rounding)
