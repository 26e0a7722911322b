"""Predictions of every model of a batch, for rows that are themselves a `Stack`."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.member import member_at
from glmjax.batch.outcome import Outcome
from glmjax.designs.arrays import ArrayMatrix
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.shape_search import Shapes, rebind
from glmjax.inference import prediction
from glmjax.inference.limits import at_limit
from glmjax.inputs.parameters import designs_in_order
from glmjax.inputs.problem import Labels, checked_offsets
from glmjax.inputs.stack import Stack
from glmjax.inputs.stack_reading import read_new_stack
from glmjax.runtime.messages import warn
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import progress_bar
from glmjax.solver.observations import RowArrays
from glmjax.solver.row import over_rows, with_shapes
from glmjax.tables.row_values import PerRow

_CELLS = 2**20  # predictions in a chunk


def new_stack(executor: BatchExecutor, labels: Labels, new: Any, given: Mapping[str, PerRow]) -> Stack:
    likelihood = executor.likelihood
    new = designs_in_order(new, labels.predicted) if labels.layout.formula is None else new
    has_components = likelihood.is_vector and not isinstance(likelihood, JointLikelihood)
    shifts = prediction.shifts_for_new_rows(labels, given)
    rows = read_new_stack(executor.stack, new, shifts, ["offset"] if has_components else [])
    prediction.check_known(likelihood, rows.shared.updated(rows.own))
    return rows


def predict(executor: BatchExecutor, outcome: Outcome, rows: Stack, for_mean: bool) -> np.ndarray:
    """The (rows, models[, k]) means, or else linear predictors."""
    undetermined: Counter[str] = Counter()

    def report(flags: np.ndarray, reason: str) -> None:
        undetermined[reason] += int(flags.sum())

    chunks = []
    size = max(_CELLS // max(rows.n, 1), 1)
    with progress_bar(executor.settings.progress, rows.m, "models") as tick:
        for start in range(0, rows.m, size):
            models = np.arange(start, min(start + size, rows.m))
            values = _predictors(executor, outcome, rows, models, for_mean, report)
            if for_mean:
                means = _means(executor, take(outcome.shapes, models), values)
                flat = (each.reshape(len(models) * rows.n, *each.shape[2:]) for each in (means, values))
                prediction.report_invalid_means(executor.likelihood, next(flat), next(flat), report)
                values = means
            chunks.append(values)
            tick(len(models))
    for reason, count in (+undetermined).items():
        warn(f"{count:,} of {rows.n * rows.m:,} predictions are NaN, because {reason}")
    return np.concatenate(chunks).swapaxes(0, 1)


def _predictors(
    executor: BatchExecutor,
    outcome: Outcome,
    rows: Stack,
    models: np.ndarray,
    for_mean: bool,
    report: prediction.Report,
) -> np.ndarray:
    """With the models along the first axis."""
    free = executor.free
    with on_host():
        own = rows.designs(models, np.float64)
    X = rows.X if own is None else np.asarray(own)
    offset = _offsets(executor.likelihood, rows, models)
    params = np.where(free.ravel(), outcome.estimates[models], 0)
    is_regular = np.asarray(np.isfinite(params).all(1))
    # On a shared design, models with one pattern of separation have the same rows at their limits.
    has_patterns = executor.stack.shares_design and own is None and free.ndim == 1 and not executor.aliased.any()
    patterns: dict[int, list[int]] = {}
    for position, separation in enumerate(outcome.separations[models] if has_patterns else ()):
        if separation is not None:
            patterns.setdefault(id(separation), []).append(position)
    for positions in patterns.values():
        params[positions] = executor.outer(outcome.inner[models[positions]])
        is_regular[positions] = True
    with np.errstate(invalid="ignore"):
        predictors = (X @ params.reshape(len(models), len(free), -1)).reshape(offset.shape) + offset
        for positions in patterns.values():
            separation = outcome.separations[models[positions[0]]]
            limits = at_limit(separation, executor.likelihood, _complete(X), np.zeros(rows.n), for_mean)
            report(np.isnan(limits) & ~np.isnan(predictors[positions]), prediction.SEPARATED)
            predictors[positions] += limits

    # Which rows any other aliased or separated model determines is for the single fit to say.
    has_no_fit = (executor.settings.penalty is not None) & outcome.all_separated[models]
    for position in np.flatnonzero(outcome.valid[models] & ~is_regular & ~has_no_fit).tolist():
        design = X if own is None else X[position]
        own_offset = np.where(np.isfinite(design).all(1), offset[position].T, np.nan).T
        new = prediction.NewRows(_complete(design), own_offset, None)
        estimate = member_at(executor, outcome, models[position]).estimate
        predictors[position] = prediction.linear_predictor(estimate, new, for_mean, report)
    return predictors


def _complete(design: np.ndarray) -> ArrayMatrix:
    return ArrayMatrix(np.where(np.isfinite(design), design, 0), False)


def _offsets(likelihood: Likelihood, rows: Stack, models: np.ndarray) -> np.ndarray:
    """Each model's total offset, found as if their rows were those of one long table."""
    with on_host():
        own = jax.device_get(rows.rows(models, np.float64))
    shared = jax.tree.map(lambda values: np.broadcast_to(values, (len(models), *values.shape)), rows.shared)
    given = shared.updated(own)
    shifts = RowArrays(offset=given.offset, exposure=given.exposure, known=given.known)
    shifts = jax.tree.map(lambda values: values.reshape(len(models) * rows.n, *values.shape[2:]), shifts)
    zeros = np.zeros(likelihood.predictor_shape(len(models) * rows.n))
    with np.errstate(divide="ignore", invalid="ignore"):
        offset = checked_offsets(likelihood, shifts, zeros.shape).total_offset(zeros)
    return offset.reshape(len(models), rows.n, *zeros.shape[1:])


def _means(executor: BatchExecutor, shapes: Shapes, predictors: np.ndarray) -> np.ndarray:
    likelihood = executor.likelihood
    if not shapes:
        count, n, *components = predictors.shape
        means = prediction.means(likelihood, None, predictors.reshape(count * n, *components))
        return means.reshape(count, n, *means.shape[1:])
    if executor.recipe.keeps_domain and not likelihood.is_vector:
        return over_rows(Likelihood.mean, with_shapes(likelihood, shapes), predictors.T).T
    with on_host():
        own = (
            rebind(likelihood, jax.tree.map(float, take(shapes, j)), executor.branch) for j in range(len(predictors))
        )
        return np.stack([prediction.means(each, None, rows) for each, rows in zip(own, predictors, strict=True)])
