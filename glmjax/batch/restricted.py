"""Refits a batch under a linear hypothesis, L @ coefficients = v.

Each restriction is solved for one coefficient, its pivot. The coefficients that satisfy the hypothesis are then
`particular + transform @ others`, with zeros in the pivots' places in `others`. So the restricted model has the
design `X @ transform` without the pivots' columns, and `X @ particular` more in its offset.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.batch import statistics
from glmjax.batch.diagnose import fit_models
from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.outcome import Outcome
from glmjax.inputs.arrays import Layout
from glmjax.inputs.stack import Stack
from glmjax.runtime.progress import Tick
from glmjax.solver.observations import RowArrays


class Gain(NamedTuple):
    """For each model, what a hypothesis costs: the rise in deviance, and the fall in rank."""

    deviance: np.ndarray  # infinite if no valid model meets the hypothesis, and NaN if the refit failed
    rank: np.ndarray
    is_informative: np.ndarray  # whether the refit succeeded, and has any row that is not at its limit


def can_refit(executor: BatchExecutor, matrix: np.ndarray) -> bool:
    """A vector family's components share one design, so its restrictions can only fix coefficients."""
    return not executor.likelihood.is_vector or np.count_nonzero(matrix.any(0)) == len(matrix)


def deviance_gained(
    executor: BatchExecutor, full: Outcome, models: np.ndarray, matrix: np.ndarray, values: np.ndarray, tick: Tick
) -> Gain:
    """Refit `models` with `matrix` @ coefficients held at `values`, which may have a row for each of them.

    The result has a row for every model of the batch. The others have a deviance of NaN.
    """
    m = executor.stack.m
    gain = Gain(np.full(m, np.nan), np.zeros(m, int), np.zeros(m, bool))
    if not len(models):
        return gain
    pivots, transform = eliminate(matrix)
    particular = np.zeros((m, executor.free.size))
    particular[np.ix_(models, pivots)] = values @ np.linalg.inv(matrix[:, pivots]).T
    stack = (
        _Shifted.of(executor.stack, particular.reshape(m, *executor.free.shape)) if particular.any() else executor.stack
    )
    free = executor.free.copy()
    free.flat[pivots] = False
    smaller = reparametrised(executor, stack, transform, free)
    reduced = fit_models(smaller, models, smaller.default_starts(len(models)), take(full.shapes, models), tick)

    others = smaller.outer(reduced.inner).reshape(len(models), -1)
    params = particular[models] + np.einsum("pq,mq->mp", transform, others)
    inner = executor.inner(params.reshape(len(models), *free.shape))
    rise = np.maximum(executor.map(statistics.deviance_gained, models, full.at(models), inner), 0)
    gain.deviance[models] = np.select([reduced.usable, reduced.valid], [rise, np.nan], np.inf)
    gain.is_informative[models] = reduced.informative
    gain.rank[models] = full.rank[models] - reduced.rank
    return gain


def contrast_as_coefficient(
    executor: BatchExecutor, full: Outcome, models: np.ndarray, matrix: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate and unscaled variance of one contrast, from a refit of `models` in which it is a coefficient."""
    (pivot,), transform = eliminate(matrix)
    other = reparametrised(executor, executor.stack, transform, executor.free)
    refitted = fit_models(other, models, other.default_starts(len(models)), take(full.shapes, models))
    estimates = matrix[0, pivot] * refitted.estimates[:, pivot]
    return estimates, np.where(np.isfinite(estimates), matrix[0, pivot] ** 2 * refitted.variances[:, pivot], np.nan)


def eliminate(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pivots and the transform."""
    order = scipy.linalg.qr(matrix, mode="r", pivoting=True)[1]
    pivots, others = np.split(order, [len(matrix)])
    transform = np.eye(len(order))
    transform[np.ix_(pivots, others)] = -np.linalg.solve(matrix[:, pivots], matrix[:, others])
    return pivots, transform


def reparametrised(executor: BatchExecutor, stack: Stack, transform: np.ndarray, free: np.ndarray) -> BatchExecutor:
    """The same models on the designs `X @ transform`, with the coefficients `free`."""
    if not np.array_equal(transform, np.eye(len(transform))):
        stack = _Transformed.of(stack, transform)
    return executor.on(stack, free)


def _product(left: Any, right: np.ndarray) -> Any:
    """A product on the host, or on the accelerator that holds `left`. A row with a NaN stays one."""
    with jax.default_matmul_precision("highest"), np.errstate(invalid="ignore"):
        return left @ right.astype(left.dtype)


@dataclass(frozen=True, kw_only=True)
class _Shifted(Stack):
    """A stack with `X @ particular` added to each model's offset."""

    particular: np.ndarray  # (m, p[, k])

    @classmethod
    def of(cls, stack: Stack, particular: np.ndarray) -> "_Shifted":
        return cls(**vars(stack), particular=particular)

    def rows(self, models: np.ndarray, dtype: Any, to_device: bool = False) -> RowArrays:
        rows = super().rows(models, dtype, to_device)
        held = self.particular[models]
        X = self.X if self.shares_design else self.designs(models, dtype)
        shift = _product(X, held.reshape(*held.shape[:2], -1)).reshape(len(models), self.n, *held.shape[2:])
        offset = self.shared.updated(rows).offset
        if offset is not None and shift.ndim == 3 and offset.ndim <= (1 if rows.offset is None else 2):
            offset = offset[..., None] * (np.arange(shift.shape[-1]) == 0)
        return rows._replace(offset=(shift if offset is None else offset + shift).astype(dtype))


@dataclass(frozen=True, kw_only=True)
class _Transformed(Stack):
    """A stack with the designs `X @ transform`."""

    original: Stack
    transform: np.ndarray

    @classmethod
    def of(cls, stack: Stack, transform: np.ndarray) -> "_Transformed":
        X = _product(stack.X, transform) if stack.shares_design else stack.X
        # The first column need no longer be ones.
        layout = Layout((tuple(stack.layout.names),), by_name=(False,), has_intercept=False)
        rows = (stack.shared, stack.own, stack.m, stack.models, stack.labelled, stack.classes)
        return cls(X, layout, *rows, original=stack, transform=transform)

    def rows(self, models: np.ndarray, dtype: Any, to_device: bool = False) -> RowArrays:
        return self.original.rows(models, dtype, to_device)

    def designs(self, models: np.ndarray, dtype: Any) -> Any:
        return None if self.shares_design else _product(self.original.designs(models, dtype), self.transform)
