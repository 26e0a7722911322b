"""The working set of a sparse penalty: the few columns that are fitted, and the check that the rest belong at zero.

A column's entry strength is the sparse strength under which one of its coefficients would leave zero.
"""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np

from glmjax.designs.basis import Basis
from glmjax.designs.row_blocks import pad_rows
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.executor import Executor
from glmjax.penalties.base import ShrinkageTerm
from glmjax.runtime.arrays import Values, namespace
from glmjax.runtime.sizes import MAX_HESSIAN, WORKING_SETS
from glmjax.solver.block import Block, block_slopes

_CHECKED_TOGETHER = 8  # reading a dense matrix costs more than multiplying it by this many vectors
_ON_THE_VERGE = 0.99  # of the strength: such columns stay, or copies of one column could take turns for ever
_HEADROOM = 1.5  # of a working set, over the columns that it must hold
_FEW_LEFT_OUT = 128  # leaving out fewer columns saves less than checking them costs


def by_column(values: np.ndarray) -> np.ndarray:
    """The largest of each column's values, of which a vector family has several."""
    return values.reshape(len(values), -1).max(1)


def _block_gradients(block: Block, likelihood: Likelihood, points: Values) -> Values:
    def gradient(params: Values) -> Values:
        return block_slopes(block, likelihood, params).gradient

    return np.array([*map(gradient, points)]) if namespace(points) is np else jax.vmap(gradient)(points)


class WorkingSet:
    """The columns that the solver sees.

    Attributes:
        columns: Their positions, in order.
        executor: For the data with only those columns.
        metric: The solver's latest Hessian for them, if any.
        batch: How many fits one pass over the data can check.
        limit: The most columns that it can hold.
    """

    def __init__(self, data: Data, settings: Settings, unit_term: ShrinkageTerm) -> None:
        self._term = unit_term
        self._whole = Executor(data, Basis.plain(data.free), settings)
        self._width = len(data.free)
        screens = not unit_term.is_smooth and self._width > WORKING_SETS[0]
        self.columns = np.arange(0 if screens else self._width)
        self.executor = self._whole
        self.metric: np.ndarray | None = None
        self.batch = 1 if data.matrix.slots else _CHECKED_TOGETHER
        self.limit = MAX_HESSIAN * self._width // data.free.size

    @property
    def complete(self) -> bool:
        return len(self.columns) == self._width

    def entry_strengths(self, likelihood: Likelihood, points: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Every column's, at each of up to `batch` sets of coefficients, from one pass."""
        whole = self._whole
        if len(points) == 1:
            gradients = [whole.total(block_slopes, likelihood, points[0].ravel()).gradient]
        else:
            stack = pad_rows(np.reshape(points, (len(points), -1)), self.batch)
            gradients = whole.total(_block_gradients, likelihood, stack)[: len(points)]
        free = whole.data.free.ravel()
        return [self._term.entry_strengths(np.where(free, gradient, 0).astype(float)) for gradient in gradients]

    def covers(self, entry_strengths: np.ndarray, strength: float) -> bool:
        """Whether every column outside the set stays at zero under this sparse strength."""
        return not (np.delete(entry_strengths, self.columns) > strength).any()

    def refill(self, params: np.ndarray, entry_strengths: np.ndarray, strength: float) -> None:
        """Keep the columns in use, and add those nearest to entering."""
        data = self._whole.data
        is_inside = np.isin(np.arange(self._width), self.columns)
        is_unpenalised = by_column(data.free) & (self._term.factors == 0)
        kept = by_column(params != 0) | is_unpenalised | (is_inside & (entry_strengths > _ON_THE_VERGE * strength))
        if kept.sum() >= self.limit and data.wide:
            raise ValueError(
                f"A lasso can have at most {MAX_HESSIAN:,} coefficients in use, and this strength needs more. "
                "Raise the strength, or use ridge (l1_ratio=0)."
            )
        # Far from the optimum most columns look needed, so only some are counted.
        entering = min((~kept & (entry_strengths > strength)).sum(), max(kept.sum(), WORKING_SETS[0]) // 2)
        size = min([self.limit, *(size for size in WORKING_SETS if size >= _HEADROOM * (kept.sum() + entering))])
        self.metric = None
        has_invalid_mean = np.isnan(entry_strengths).any()
        if not data.wide and (self._width - size <= min(size, _FEW_LEFT_OUT) or has_invalid_mean):
            self.columns = np.arange(self._width)
            self.executor = self._whole
            return
        self.columns = np.sort(np.argsort(np.where(kept, -np.inf, -entry_strengths))[:size])
        part = replace(data, matrix=data.matrix.select(self.columns), free=data.free[self.columns])
        self.executor = Executor(part, Basis.plain(part.free), self._whole.settings)
