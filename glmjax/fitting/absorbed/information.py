"""The information of effects and slopes, and equations in it.

The largest set's block is diagonal, so it is eliminated exactly, and so are the few slopes. Conjugate gradients solves
for the other sets in the Schur complement that is left. A step reads the sets' cross tables, and never the rows.
"""

from functools import cached_property

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.fitting.absorbed.levels import Levels
from glmjax.fitting.absorbed.multilevel import Multilevel
from glmjax.runtime.arrays import Values
from glmjax.solver.conjugate_gradients import FLAT, Solution, conjugate_gradients

_STEPS_PER_LEVEL = 10  # without rounding, one would do
_FEWEST_STEPS = 1000
_FEW_SLOPES = 8
_PLAIN_STEPS = 12  # with the diagonal alone, before the multilevel preconditioner is built
_LINKS_PER_ROW = 4  # a set with more is well connected


def _inverse(values: np.ndarray, least: Values = 0) -> np.ndarray:
    """Zero for a level or a direction that the rows say nothing of, which then stays where it is."""
    return np.divide(1, values, out=np.zeros(values.shape), where=values > np.maximum(least, np.finfo(float).tiny))


def _products(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of each row of one with each of the other. A few rows do not repay BLAS's threads, which go on spinning."""
    return np.einsum("ij,kj->ik", first, second) if len(first) <= _FEW_SLOPES else first @ second.T


def inverse_weights_of_largest(levels: Levels, weights: np.ndarray) -> np.ndarray:
    """The inverse of the largest set's block of D' W D, which is diagonal."""
    return _inverse(np.bincount(levels.codes[0], weights, levels.sizes[0]))


class Information:
    """[D X]' W [D X] for the dummies D and the `slopes` X. Unknowns are the effects, and then the slopes."""

    def __init__(self, levels: Levels, weights: np.ndarray, slopes: np.ndarray | None = None) -> None:
        self._levels = levels
        self.weights = weights
        self._size = size = levels.sizes[0]
        places = [slice(place.start - size, place.stop - size) for place in levels.places]
        totals = levels.map(lambda table: table.totals(weights), levels.tables.values())
        tables = dict(zip(levels.tables, totals, strict=True))
        self._with_largest = [(places[t], table, table.T) for (s, t), table in tables.items() if s == 0]
        self._among_others = [(places[s], places[t], table, table.T) for (s, t), table in tables.items() if s > 0]

        self._diagonal = self._to_others(np.ones(size))
        self._inverse_largest = inverse_weights_of_largest(levels, weights)
        # A cell of weight c, in a level of the largest set of weight a, takes c^2 / a from the Schur diagonal.
        left = self._diagonal.copy()
        for place, table, _ in self._with_largest:
            squares = scipy.sparse.coo_array((table.data**2, table.coords[::-1]), shape=table.shape[::-1])
            left[place] -= squares @ self._inverse_largest
        self._inverse_diagonal = _inverse(left, FLAT * self._diagonal)
        self._eliminate_slopes(np.zeros((levels.n, 0)) if slopes is None else slopes)

    def _eliminate_slopes(self, slopes: np.ndarray) -> None:
        """Each of these matrices has a row for each slope."""
        crossed = np.empty((slopes.shape[1], self._levels.width))
        with_largest, self._slopes_with_others = np.hsplit(crossed, [self._size])
        weighted = np.empty_like(slopes.T)

        def add_slope(j: int) -> None:
            crossed[j] = self._levels.totals(np.multiply(self.weights, slopes[:, j], out=weighted[j]))
            self._slopes_with_others[j] -= self._to_others(self._inverse_largest * with_largest[j])

        self._levels.map(add_slope, range(len(crossed)))
        self._slope_means = with_largest * self._inverse_largest
        gram = _products(weighted, slopes.T)
        scale = _inverse(np.sqrt(np.diag(gram)))
        values, axes = np.linalg.eigh((gram - _products(with_largest, self._slope_means)) * np.outer(scale, scale))
        axes = axes * scale[:, None]
        self._inverse_slopes = (axes * _inverse(values, FLAT)) @ axes.T

    def _to_others(self, largest: np.ndarray) -> np.ndarray:
        """The block of the other sets by the largest, times its effects."""
        result = np.empty(self._levels.width - self._size)
        for place, _, transposed in self._with_largest:
            result[place] = transposed @ largest
        return result

    def _means_of(self, others: np.ndarray) -> np.ndarray:
        """The mean of the other sets' effects over the rows of each level of the largest."""
        return self._inverse_largest * sum(table @ others[place] for place, table, _ in self._with_largest)

    def _schur_times(self, others: np.ndarray) -> np.ndarray:
        """The information of the other sets, once the largest and the slopes are eliminated, times their effects."""
        result = self._diagonal * others - self._to_others(self._means_of(others))
        for first, second, table, transposed in self._among_others:
            result[first] += table @ others[second]
            result[second] += transposed @ others[first]
        crossed = self._slopes_with_others
        return result - (self._inverse_slopes @ (crossed @ others)) @ crossed

    @cached_property
    def _multilevel(self) -> list[tuple[slice, Multilevel]]:
        """For each set whose graph is sparse enough to form."""
        result = []
        for place, table, _ in self._with_largest:
            if (np.bincount(table.row) ** 2).sum() <= _LINKS_PER_ROW * self._levels.n:
                by_largest = table.tocsr()
                links = by_largest.T @ (scipy.sparse.diags_array(self._inverse_largest) @ by_largest)
                result.append((place, Multilevel(links)))
        return result

    def _by_diagonal(self, residual: np.ndarray) -> np.ndarray:
        return self._inverse_diagonal * residual

    def _by_graphs(self, residual: np.ndarray) -> np.ndarray:
        result = self._by_diagonal(residual)
        for place, multilevel in self._multilevel:
            result[place] += multilevel(residual[place])
        return result

    def _solve_others(self, right: np.ndarray, rtol: float, floor: float) -> Solution:
        """The diagonal is the only preconditioner that well connected sets need."""
        first, is_settled = conjugate_gradients(self._schur_times, self._by_diagonal, right, rtol, floor, _PLAIN_STEPS)
        if is_settled:
            return Solution(first, True)
        floor = max(floor, rtol**2 * np.einsum("i,i", right, self._by_diagonal(right)))
        steps = max(_STEPS_PER_LEVEL * len(right), _FEWEST_STEPS)
        left = right - self._schur_times(first)
        second, is_settled = conjugate_gradients(self._schur_times, self._by_graphs, left, 0, floor, steps)
        return Solution(first + second, is_settled)

    def solve(self, right: np.ndarray, rtol: float, floor: float) -> Solution:
        """One of the solutions. `rtol` and `floor` are as in `conjugate_gradients`."""
        of_largest, of_others, of_slopes = np.split(right, [self._size, self._levels.width])
        crossed = self._slopes_with_others
        largest = self._inverse_largest * of_largest
        slopes = self._inverse_slopes @ (of_slopes - np.einsum("ji,i->j", self._slope_means, of_largest))
        reduced = of_others - self._to_others(largest) - slopes @ crossed

        others, is_settled = self._solve_others(reduced, rtol, floor)
        slopes = slopes - self._inverse_slopes @ (crossed @ others)
        largest = largest - self._means_of(others) - np.einsum("j,ji->i", slopes, self._slope_means)
        return Solution(np.concatenate([largest, others, slopes]), is_settled)

    def regress_out(self, columns: np.ndarray, rtol: float) -> Solution:
        """The effects that fit each column by least squares. They are taken from it in place. There are no slopes."""

        def of_column(column: np.ndarray) -> Solution:
            weighted = self.weights * column
            rounding = np.finfo(float).eps ** 2 * np.einsum("i,i", weighted, column)
            solution = self.solve(self._levels.totals(weighted), rtol, rounding)
            column -= self._levels.times(solution.values)
            return solution

        effects, are_settled = zip(*self._levels.map(of_column, columns.T), strict=True)
        return Solution(np.column_stack(effects), all(are_settled))
