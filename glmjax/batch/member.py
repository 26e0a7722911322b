"""One model of a batch as a single fit's problem, taken from the batch's own arrays and checks."""

from dataclasses import replace

import jax
import numpy as np

from glmjax.batch.executor import BatchExecutor, take
from glmjax.batch.outcome import Outcome
from glmjax.designs.arrays import ArrayMatrix
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.penalised import fit_model
from glmjax.fitting.result import Estimate
from glmjax.fitting.shape_search import Shapes, rebind
from glmjax.inference.training import Refitter
from glmjax.inference.verification import verify_family
from glmjax.runtime.devices import Devices
from glmjax.runtime.precision import on_host
from glmjax.solver.observations import RowArrays, observe, without_gaps
from glmjax.solver.status import Status


def design_of(executor: BatchExecutor, model: int) -> np.ndarray:
    """A model's design, with the intercept."""
    stack = executor.stack
    with on_host():
        own = stack.designs(np.array([model]), np.float64)
        return stack.X if own is None else np.asarray(own[0])


class Member(Refitter):
    """A model that was fitted alone. Of the batch's `rows`, its data are those at the positions `kept`."""

    def __init__(self, data: Data, settings: Settings, estimate: Estimate, rows: RowArrays, kept: np.ndarray) -> None:
        super().__init__(data, settings, estimate)
        self.rows = rows
        self.kept = kept


def fit_member(executor: BatchExecutor, model: int, shapes: Shapes, start: np.ndarray | None = None) -> Member:
    """Fit a valid model alone, at its values of `shapes`.

    Raises:
        Unfittable: If it has no fit.
        FamilyError: If a user's A cannot be trusted at its fitted values.
    """
    stack = executor.stack
    settings = replace(executor.settings, estimated=(), progress=False)
    with on_host(), np.errstate(all="ignore"):
        likelihood = rebind(executor.likelihood, jax.tree.map(float, shapes), executor.branch)
        rows = stack.shared.updated(take(jax.device_get(stack.rows(np.array([model]), np.float64)), 0))
        design, gaps = without_gaps(design_of(executor, model))
        checked = observe(likelihood, design, rows, gaps)
    intercept = stack.layout.has_intercept
    matrix = ArrayMatrix(design.values[:, int(intercept) :], intercept)
    data = Data.of(checked, matrix, executor.free, intercept, Devices())
    estimate = fit_model(data, likelihood, settings, start)
    verify_family(estimate, data)
    return Member(data, settings, estimate, rows, np.flatnonzero(checked.block.weights))


def member_at(executor: BatchExecutor, outcome: Outcome, model: int) -> Member:
    """A valid model of a fitted batch, with all that a single fit knows. From its optimum, that takes one step."""
    is_optimum = outcome.status[model] == Status.CONVERGED
    start = executor.outer(outcome.inner[[model]])[0] if is_optimum else None
    return fit_member(executor, model, take(outcome.shapes, model), start)
