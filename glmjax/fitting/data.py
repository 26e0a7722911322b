"""What a fit is given: checked data, and the settings of the solver."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.penalties import Penalty
from glmjax.runtime import sizes
from glmjax.runtime.devices import Devices
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.solver.methods import Method, Newton
from glmjax.solver.objective import Term
from glmjax.solver.observations import Observations
from glmjax.solver.optax_method import lbfgs

_LEAST_PILOT_STRIDE = 4  # a sample of more rows than this would save too little


@dataclass(frozen=True)
class Data:
    """This process's rows, none of them missing and all of positive weight."""

    matrix: Matrix
    y: np.ndarray
    t: np.ndarray  # T(y) per trial: (n,) or (n, k). In a joint model, packed `Observation`s
    prior: np.ndarray
    trials: np.ndarray
    frequency: np.ndarray
    offset: np.ndarray  # the shape of the linear predictors
    free: np.ndarray  # (p,) or (p, k): the coefficients that the model has
    intercept: bool  # whether column 0 is ones
    devices: Devices = field(default_factory=Devices)
    absorbed: tuple[np.ndarray, ...] = ()  # each set's dummies, by position, after a -1 if some rows have none

    @staticmethod
    def of(rows: Observations, matrix: Matrix, free: np.ndarray, intercept: bool, devices: Devices) -> "Data":
        """Those of one model's checked rows that have any weight."""
        block = rows.block
        data = Data(
            matrix, rows.y, block.t, rows.prior, rows.trials, rows.frequency, block.offset, free, intercept, devices
        )
        return data if block.weights.all() else data.subset(np.flatnonzero(block.weights))

    @cached_property
    def weights(self) -> np.ndarray:
        """What multiplies each row's loss."""
        return self.prior * self.trials * self.frequency

    @cached_property
    def n_rows(self) -> int:
        return int(self.devices.sum(self.matrix.n))

    @cached_property
    def nobs(self) -> float:
        return self.sum(self.frequency)

    @cached_property
    def total_weight(self) -> float:
        return self.sum(self.weights)

    @cached_property
    def mean(self) -> np.ndarray:
        return self.average(self.t)

    @cached_property
    def effects(self) -> tuple[np.ndarray, ...]:
        """The sets of `absorbed` that the model has, the largest first. There are none if it lacks the constant."""
        if not self.absorbed:
            return ()
        used = [columns for columns in self.absorbed if self.free[columns[columns >= 0]].any()]
        used = sorted(used, key=len, reverse=True) or [np.array([-1])]  # the intercept is a set of one level
        return tuple(used) if used[0][0] >= 0 or (self.intercept and self.free[0]) else ()

    @cached_property
    def slope_columns(self) -> np.ndarray:
        """The columns that a model with `effects` has besides those and the intercept."""
        is_slope = self.free.copy()
        is_slope[0] &= not self.intercept
        for columns in self.absorbed:
            is_slope[columns[columns >= 0]] = False
        return np.flatnonzero(is_slope)

    @property
    def size(self) -> int:
        """The coefficients that a Hessian would be formed for."""
        return len(self.slope_columns) if self.effects else self.free.size

    @property
    def wide(self) -> bool:
        return self.size > MAX_HESSIAN

    def sum(self, values: np.ndarray) -> float:
        return float(self.devices.sum(values.sum()))

    def average(self, values: np.ndarray) -> np.ndarray:
        return self.devices.sum(np.einsum("i,i...", self.weights, values)) / self.total_weight

    def subset(self, rows: np.ndarray, hold: bool = False) -> "Data":
        per_row = {name: getattr(self, name)[rows] for name in ("y", "t", "prior", "trials", "frequency", "offset")}
        return replace(self, matrix=self.matrix.gather(rows) if hold else self.matrix.subset(rows), **per_row)

    def restrict(self, free: np.ndarray) -> tuple["Data", np.ndarray]:
        """The model with only the coefficients `free`, and the positions of the columns that it still needs."""
        columns = np.flatnonzero(free.reshape(len(free), -1).any(1))
        matrix = self.matrix if len(columns) == len(free) else self.matrix.select(columns)
        intercept = self.intercept and bool(free[0].any())
        return replace(self, matrix=matrix, free=free[columns], intercept=intercept), columns

    def sample(self) -> "Data | None":
        """About every 16th row, or as many as are easy to hold, if that leaves plenty for each coefficient."""
        cells = int(self.devices.sum(self.matrix.n * (2 * self.matrix.slots or self.matrix.width)))
        fewest_rows = max(sizes.PILOT_ROWS_PER_COEFFICIENT * self.free.size, sizes.PILOT_ROWS)
        stride = min(max(sizes.PILOT_STRIDE, cells // sizes.PILOT_CELLS), self.n_rows // fewest_rows)
        if stride < _LEAST_PILOT_STRIDE:
            return None
        starts = np.arange(0, self.n_rows - stride + 1, stride)
        # A fixed stride could fall in step with a pattern in the rows. Counting over all the processes makes the
        # sample, and so the whole fit, the same however the rows are divided.
        rows = starts + np.random.default_rng(0).integers(stride, size=len(starts)) - self.devices.before(self.matrix.n)
        return self.subset(rows[(rows >= 0) & (rows < self.matrix.n)], hold=True)


@dataclass(frozen=True)
class Settings:
    """How to fit."""

    method: Method
    tol: float
    max_iter: int
    dtype: Any = np.float64
    penalty: Penalty | None = None
    unit_term: Term = field(default_factory=Term)  # the penalty's, for the design's columns
    estimated: tuple[str, ...] = ()  # shape parameters to estimate; the likelihood holds their starting values
    progress: bool | None = None

    @property
    def term(self) -> Term:
        """The penalty's term in the objective, per unit of weight."""
        return Term() if self.penalty is None else self.penalty.scale(self.unit_term)

    @property
    def shrinks(self) -> bool:
        return self.penalty is not None and self.penalty.shrinks

    def needs_dispersion(self, likelihood: Likelihood) -> bool:
        """Whether the penalty is multiplied by a dispersion that has to be estimated."""
        return self.penalty is not None and self.penalty.scales_with_dispersion and likelihood.family.dispersion

    def for_refit(self, size: int) -> "Settings":
        """For a plain fit of `size` coefficients that the user did not ask for: no penalty, and the shapes held."""
        method = default_method(size)
        max_iter = max(self.max_iter, method.default_max_iter)
        return replace(self, method=method, max_iter=max_iter, penalty=None, estimated=(), progress=False)


def default_method(size: int) -> Method:
    """Newton's method, if a Hessian of this many coefficients can be formed."""
    return Newton() if size <= MAX_HESSIAN else lbfgs()
