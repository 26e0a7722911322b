"""One model of a batch as a `FittedModel`, with the batch's estimates and inference."""

from dataclasses import replace
from functools import cached_property

import jax
import numpy as np

from glmjax.batch.executor import BatchExecutor
from glmjax.batch.hypothesis_tests import ScaledFit
from glmjax.batch.inference import Inference
from glmjax.batch.intervals import deviance_limits
from glmjax.batch.member import Member, design_of, member_at
from glmjax.batch.outcome import Outcome
from glmjax.exponential.encoding import Classes
from glmjax.fitting.result import Estimate
from glmjax.inference.tails import critical_value
from glmjax.inference.training import Training
from glmjax.inputs.problem import Labels, Problem
from glmjax.inputs.sources import Source
from glmjax.results.model import FittedModel
from glmjax.results.record import Record
from glmjax.runtime.progress import unwatched
from glmjax.solver.status import Status
from glmjax.tables.row_values import idle_rows


def member_model(
    executor: BatchExecutor, outcome: Outcome, inference: Inference, labels: Labels, model: int
) -> FittedModel:
    if not outcome.valid[model]:
        reason = outcome.refusals[model] or "It has no usable rows, or values that the family or the options forbid."
        raise ValueError(f"The model {labels.response_name!r} is INVALID, so it has no fit. {reason}")
    inference.check_unchanged(np.array([model]))
    if levels := executor.stack.levels:
        labels = replace(labels, classes=levels[model if len(levels) > 1 else 0])
    member = member_at(executor, outcome, model)
    estimate = _estimate(executor, outcome, model, member.estimate)
    settings = replace(executor.settings, progress=False)
    source = _source(executor, labels, model, member)
    problem = Problem(source, labels, member.data, estimate.likelihood, settings, inference.cov_type, None)
    if inference.is_quasi:
        return ModeratedModel(problem, estimate, executor, inference, model)
    return FittedModel.of(problem, estimate)


def _estimate(executor: BatchExecutor, outcome: Outcome, model: int, alone: Estimate) -> Estimate:
    """The fit at given shapes, with what the batch found in its search for them."""
    status = Status(outcome.status[model]) if executor.settings.estimated else alone.status
    likelihood = alone.likelihood
    family = likelihood.family
    classes = executor.stack.classes
    if classes is not None and isinstance(family.encoding, Classes):  # which a batch knows only by position
        likelihood = replace(likelihood, family=replace(family, baseline=classes[family.baseline]))
    return replace(
        alone,
        likelihood=likelihood,
        status=status,
        n_iter=int(outcome.n_iter[model]),
        shape_at_bound=alone.shape_at_bound or (status == Status.BOUNDARY and not alone.mean_on_edge),
        shape_root=None if outcome.shape_root is None else outcome.shape_root[model],
        best_dispersion=None if outcome.best_dispersion is None else float(outcome.best_dispersion[model]),
    )


def _source(executor: BatchExecutor, labels: Labels, model: int, member: Member) -> Source:
    stack = executor.stack
    kept = member.kept
    given = member.rows.given()
    is_missing, is_weightless = idle_rows(given, given, stack.n, responses={})
    is_missing |= np.isnan(design_of(executor, model)).any(1)
    rows = jax.tree.map(lambda values: values[kept], member.rows)
    return Source(
        matrix=member.data.matrix,
        layout=stack.layout,
        response=rows.y.argmax(1) if stack.classes is not None and rows.y.ndim == 2 else rows.y,
        response_name=labels.response_name,
        options=rows._replace(y=None),
        groups=None if stack.groups is None else stack.groups[kept],
        kept=kept,
        index=None if stack.index is None else stack.index[kept],
        n_given=stack.n,
        n_missing=int(np.count_nonzero(is_missing & ~is_weightless)),
        frame=stack.frame,
    )


class ModeratedModel(FittedModel):
    """A model whose covariance, p-values and intervals are those of its batch's quasi-likelihood inference."""

    is_profiled = True

    def __init__(
        self, problem: Problem, estimate: Estimate, executor: BatchExecutor, inference: Inference, model: int
    ) -> None:
        quasi = inference.default_fit
        record = replace(Record.of(problem, estimate), moderated_df=float(quasi.df[model]))
        root = member_at(executor, quasi.outcome, model).estimate.root
        assert root is not None
        training = Training(problem, estimate)
        super().__init__(problem.labels, record, estimate, training, root * np.sqrt(quasi.dispersion[model]))
        self._executor = executor
        self._inference = inference
        self._position = model

    @property
    def _only_this(self) -> ScaledFit:
        """The batch's fit, with the other models left out of any refit."""
        self._inference.check_unchanged(np.array([self._position]))
        fit = self._inference.default_fit
        status = fit.outcome.status
        status = np.where(np.arange(len(status)) == self._position, status, Status.INVALID)
        return fit._replace(outcome=replace(fit.outcome, status=status))

    @cached_property
    def profile_ratios(self) -> np.ndarray:
        return self._inference.ratio_statistics(self._only_this)[self._position]

    def _profile(self, alpha: float) -> np.ndarray:
        fit = self._only_this
        critical = critical_value(alpha, fit.df)
        limits = [deviance_limits(self._executor, fit, critical, cell, unwatched) for cell in range(self.free.size)]
        return np.array(limits)[:, self._position]
