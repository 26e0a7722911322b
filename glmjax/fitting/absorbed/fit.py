"""One model with absorbed effects, from checked data to estimates."""

from dataclasses import replace

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.absorbed.executor import AbsorbedExecutor
from glmjax.fitting.absorbed.separation import (
    Stage,
    basis_of_all,
    describe,
    one_sided_levels,
    separated_among,
    suspects,
)
from glmjax.fitting.absorbed.split import Split
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import descend
from glmjax.fitting.finish import finish
from glmjax.fitting.restarts import resumed
from glmjax.fitting.result import EffectCounts, Estimate, collect
from glmjax.fitting.separation import mean_limits, scalar_sides
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import is_better, is_convex
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_FIRST_LOOK = 7  # steps, within which most fits converge
_FEW_SUSPECTS = 10_000


def fit_absorbed(data: Data, likelihood: Likelihood, settings: Settings, start: np.ndarray | None) -> Estimate:
    """Fit the rows in the order of the largest set, so that a pass reads its effects from start to end."""
    split = Split.of(data)
    order = split.levels.order()
    result = _fit_in_stages(data.subset(order), split.subset(order), likelihood, settings, start)

    def in_given_order(values: np.ndarray) -> np.ndarray:
        given = np.empty_like(values)
        given[order] = values
        return given

    separation = result.separation
    if separation is not None:
        separation = replace(separation, separated_rows=in_given_order(separation.separated_rows))
    return replace(result, predictor=in_given_order(result.predictor), separation=separation)


def _fit_in_stages(
    data: Data, split: Split, likelihood: Likelihood, settings: Settings, start: np.ndarray | None
) -> Estimate:
    """Leave out separated rows until the others have an optimum. That is the limit of the fits of them all."""
    objective = Objective(likelihood)
    stages = list(one_sided_levels(split, scalar_sides(mean_limits(likelihood), data.t)))
    n_iter = 0
    while True:
        kept = np.delete(np.arange(data.n_rows), np.concatenate([np.arange(0), *(stage.rows for stage in stages)]))
        rows = (data.subset(kept), split.subset(kept)) if stages else (data, split)
        executor = AbsorbedExecutor.of(*rows, settings)
        if not len(kept):
            nothing = np.zeros(executor.basis.free.shape)
            run = Run(nothing, nothing, Status.CONVERGED, n_iter, 0.0, 0.0, 1.0)
            result = collect(executor, likelihood, run, np.zeros(0))
            break
        run, stage = _optimum_or_stage(executor, objective, start)
        n_iter += run.n_iter
        if stage is None:
            result = finish(executor, objective, run._replace(n_iter=n_iter))
            break
        stages.append(stage._replace(rows=kept[stage.rows]))
        start = executor.basis.outer(run.params)

    root, is_settled = executor.root(result.likelihood, result.predictor)
    absorbed = np.ones(len(data.free), bool)
    absorbed[data.slope_columns] = False
    result = replace(
        result,
        stored_root=root,
        status=result.status if is_settled else Status.MAX_ITER,
        absorbed=absorbed,
        confounded=executor.basis.confounded,
        effect_counts=_counts(data, split, executor, absorbed),
    )
    return _with_separated_rows(data, split, stages, executor, result) if stages else result


def _inner_start(executor: AbsorbedExecutor, likelihood: Likelihood, start: np.ndarray | None) -> np.ndarray:
    """Effects that are NaN in `start` come from the responses."""
    if start is None:
        return executor.response_start(likelihood)
    given = executor.basis.inner(np.nan_to_num(start))
    if not np.isnan(start).any():
        return given
    size = executor.local_design.levels.width
    return np.r_[executor.response_start(likelihood)[:size], given[size:]]


def _optimum_or_stage(
    executor: AbsorbedExecutor, objective: Objective, start: np.ndarray | None
) -> tuple[Run, Stage | None]:
    likelihood = objective.likelihood
    max_iter = executor.settings.max_iter
    with np.errstate(all="ignore"):
        first = _inner_start(executor, likelihood, start)
    run = executor.limited_to(min(max_iter, _FIRST_LOOK)).minimise(objective, first)
    if run.status == Status.MAX_ITER and max_iter > _FIRST_LOOK:
        # Separated rows would take some twenty steps to reach their limits, and a few of them are cheap to look into.
        early = suspects(executor, likelihood, run)
        if early is not None and early.may_move.sum() <= _FEW_SUSPECTS:
            stage, _ = separated_among(executor, run, early)
            if stage is not None:
                return run, stage
        run = resumed(executor.limited_to(max_iter - _FIRST_LOOK), objective, run, watch_drift=True)
    if run.status not in (Status.CONVERGED, Status.SEPARATED) or not (likelihood.linear or is_convex(likelihood)):
        from_constant = descend(executor, objective)
        run = from_constant if run.status == Status.INVALID or is_better(from_constant, run) else run

    stage, _ = separated_among(executor, run, suspects(executor, likelihood, run))
    if stage is not None or run.status != Status.SEPARATED:
        return run, stage
    # The drift was either slow progress, or a separation whose slowest rows have yet to show.
    run = resumed(executor, objective, run, watch_drift=False)
    unfinished = run._replace(status=Status.MAX_ITER)
    stage, is_certain = separated_among(executor, run, suspects(executor, likelihood, unfinished))
    return run if is_certain else unfinished, stage


def _counts(data: Data, split: Split, of_rest: AbsorbedExecutor, absorbed: np.ndarray) -> EffectCounts:
    is_alone = split.levels.totals(data.frequency) == 1
    singletons = np.count_nonzero(split.levels.times(1.0 * is_alone)) if is_alone.any() else 0
    rest = of_rest.data
    # Without trials, the weights of proportions stand for them, as in R. Any other weights may be on any scale.
    are_proportions = (rest.trials == 1).all() and ((rest.t > 0) & (rest.t < 1)).any()
    observations = rest.frequency * (rest.prior if are_proportions else rest.trials)
    effects = np.count_nonzero(of_rest.basis.estimable & absorbed)
    return EffectCounts(int(singletons), data.n_rows - rest.n_rows, float(observations.sum() / max(effects, 1)))


def _with_separated_rows(
    data: Data, split: Split, stages: list[Stage], executor: AbsorbedExecutor, of_rest: Estimate
) -> Estimate:
    rest = executor.basis
    whole = basis_of_all(data, split, rest)
    separation = describe(data, split, stages, whole, rest)
    predictor = np.empty(data.n_rows)
    predictor[~separation.separated_rows] = of_rest.predictor
    for stage in stages:
        predictor[stage.rows] = stage.sides * np.inf
    undetermined = [basis.confounded for basis in (whole, rest) if basis.confounded is not None]
    return replace(
        of_rest,
        estimable=whole.estimable,
        aliasing=whole.aliasing + rest.unexplained,
        confounded=np.any(undetermined, axis=0) if undetermined else None,
        predictor=predictor,
        status=Status.MAX_ITER if of_rest.status == Status.MAX_ITER else Status.SEPARATED,
        separation=separation,
    )
