"""The working set of a lasso: the few columns that are fitted, and the check that the others belong at zero.

A column's pressure is the L1 strength under which one of its coefficients would leave zero.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jax import Array

from glmjax.designs.basis import Basis
from glmjax.designs.pieces import pad_rows
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import MAX_HESSIAN, Data, Settings
from glmjax.fitting.executor import Executor
from glmjax.solver.objective import Block, Objective, block_slopes

_SIZES = np.array([64, 256, 512, 1024, 2048, MAX_HESSIAN])  # few, because each compiles programs of its own
_CHECKED_TOGETHER = 8  # reading a dense matrix costs more than multiplying it by this many vectors


def by_column(values: np.ndarray) -> np.ndarray:
    """The largest of each column's values, of which a vector family has several."""
    return values.reshape(len(values), -1).max(1)


def _block_gradients(block: Block, likelihood: Likelihood, points: Array) -> Array:
    return jax.vmap(lambda params: block_slopes(block, Objective(likelihood), params).gradient)(points)


class WorkingSet:
    """The columns that the solver sees.

    Attributes:
        columns: Their positions, in order.
        problem: The data with only those columns.
        metric: The solver's latest Hessian for them, if any.
        batch: How many fits one pass over the data can check.
        limit: The most columns that it can hold.
    """

    def __init__(self, data: Data, settings: Settings, l1: np.ndarray, screens: bool) -> None:
        self._l1, self._whole = l1, Executor(data, Basis.plain(data.free), settings)
        self.columns, self.executor = np.arange(0 if screens and len(l1) > _SIZES[0] else len(l1)), self._whole
        self.metric: np.ndarray | None = None
        self.batch = 1 if data.matrix.slots else _CHECKED_TOGETHER
        self.limit = MAX_HESSIAN * len(l1) // l1.size

    @property
    def complete(self) -> bool:
        return len(self.columns) == len(self._l1)

    def pressures(self, likelihood: Likelihood, points: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Every column's pressure at each of up to `batch` sets of coefficients, in one pass."""
        whole, l1 = self._whole, self._l1
        if len(points) == 1:
            gradients = [whole.slopes(Objective(likelihood), points[0])[1]]
        else:
            stack = np.array([pad_rows(point, whole.width).ravel() for point in points], whole.settings.dtype)
            flat = np.asarray(whole.total(_block_gradients, likelihood, pad_rows(stack, self.batch)))
            gradients = [row[: l1.size].reshape(l1.shape) for row in flat[: len(points)]]
        return [by_column(np.divide(abs(each), l1, out=np.zeros(l1.shape), where=l1 > 0)) for each in gradients]

    def covers(self, pressure: np.ndarray, threshold: float) -> bool:
        """Whether every column outside the set stays at zero under an L1 strength of `threshold`."""
        return not (np.delete(pressure, self.columns) > threshold).any()

    def refill(self, params: np.ndarray, pressure: np.ndarray, threshold: float) -> None:
        """Keep the columns in use, and add those under most pressure."""
        data, inside = self._whole.data, np.isin(np.arange(len(pressure)), self.columns)
        # Columns on the verge stay too, or copies of one column could take turns for ever.
        kept = by_column((params != 0) | (data.free & (self._l1 == 0))) | (inside & (pressure > 0.99 * threshold))
        if kept.sum() >= self.limit and data.wide:
            raise ValueError(
                f"A lasso can have at most {MAX_HESSIAN:,} coefficients in use, and this strength needs more. "
                "Raise the strength, or use ridge (l1_ratio=0)."
            )
        # Far from the optimum most columns look needed, so only some are counted.
        entering = min((~kept & (pressure > threshold)).sum(), max(kept.sum() // 2, _SIZES[0] // 2))
        size = _SIZES[1.5 * (kept.sum() + entering) <= _SIZES].min(initial=self.limit)
        self.metric = None
        # Leaving out a few columns saves less than checking them costs. Pressures are NaN at an invalid mean.
        if not data.wide and (len(pressure) - size <= min(size, 256) or np.isnan(pressure).any()):
            self.columns, self.executor = np.arange(len(pressure)), self._whole
            return
        self.columns = np.sort(np.argsort(np.where(kept, -np.inf, -pressure))[:size])
        part = replace(data, matrix=data.matrix.select(self.columns), free=data.free[self.columns])
        self.executor = Executor(part, Basis.plain(part.free), self._whole.settings)
