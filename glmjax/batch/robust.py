"""Sandwich covariances for every model of a batch."""

from dataclasses import replace

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor
from glmjax.batch.hypothesis_tests import ScaledFit
from glmjax.batch.member import member_at
from glmjax.batch.outcome import Outcome
from glmjax.batch.statistics import RowScores
from glmjax.inference import rows, sandwich
from glmjax.inference.clusters import fewest_clusters
from glmjax.runtime.arrays import namespace
from glmjax.runtime.messages import warn
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import Status

_CELLS = 2**22  # of the whitened designs, held at once


def robust_fit(executor: BatchExecutor, outcome: Outcome, cov_type: str) -> ScaledFit:
    """The models with sandwiches as their covariances, which need no dispersion."""
    groups = executor.stack.groups
    m = len(outcome.status)
    roots = np.empty(m, object)
    clusters = np.zeros(m)
    has_variances = outcome.valid & np.isfinite(outcome.variances).any(1) & np.isfinite(outcome.estimates).any(1)
    # Rows at their limits have no score, and only a single fit knows which they are.
    is_plain = has_variances & (outcome.status != Status.SEPARATED) & [root is None for root in outcome.roots]
    plain = np.flatnonzero(is_plain)
    with progress_bar(executor.settings.progress, int(has_variances.sum()), "models") as tick:
        for here, scored in executor.map_chunks(statistics.row_scores, plain, outcome.at(plain)):
            models = plain[here]
            for model, root in zip(models, _roots(executor, outcome, models, scored, cov_type), strict=True):
                roots[model] = root
            if groups is not None:
                clusters[models] = fewest_clusters(groups, scored.frequency.T[: len(groups)])
            tick(len(models))
        for model in np.flatnonzero(has_variances & ~is_plain).tolist():
            roots[model], clusters[model] = _root_alone(executor, outcome, model, cov_type)
            tick(1)

    variances = np.full(outcome.variances.shape, np.nan)
    for model in np.flatnonzero(has_variances):
        variances[model] = (roots[model] ** 2).sum(1)
    if undefined := np.count_nonzero(has_variances & np.isnan(variances).all(1)):
        warn(
            f"In {undefined:,} models cov_type={cov_type!r} is not defined, and the standard errors are NaN: "
            'a row has leverage 1, or there are too few rows or clusters. Merge or drop rare levels, or use "HC0".'
        )
    likelihood = executor.likelihood
    df = outcome.df_resid(likelihood) if likelihood.has_scale else np.full(m, np.inf)
    df = df if groups is None else np.where(clusters > 1, clusters - 1, np.nan)
    return ScaledFit(replace(outcome, variances=variances, roots=roots), np.ones(m), df)


def _roots(
    executor: BatchExecutor, outcome: Outcome, models: np.ndarray, scored: RowScores, cov_type: str
) -> np.ndarray:
    stack = executor.stack
    root = np.asarray(scored.root, float)
    count, _, width = root.shape
    p = len(executor.free)
    k = executor.free.size // p
    with on_host():
        own = stack.designs(models, np.float64)
        X = executor.X if own is None else namespace(own).nan_to_num(own, posinf=0, neginf=0)
    right = root.reshape(count, p, k * width)
    step = max(_CELLS // right[:, 0].size, 1)
    runs = (
        (here, (X[..., here, :] @ right).reshape(count, -1, k, width).swapaxes(0, 1))
        for here in (slice(start, start + step) for start in range(0, stack.n, step))
    )

    def by_row(values: np.ndarray, *shape: int) -> np.ndarray:
        return np.asarray(values[:, : stack.n], float).swapaxes(0, 1).reshape(stack.n, count, *shape)

    scores = sandwich.ScoredRows(
        by_row(scored.scores, k), by_row(scored.information, k, k), by_row(scored.frequency), stack.groups
    )
    with on_host():
        meat = sandwich.meat_of(scores, runs, cov_type)
    return sandwich.sandwich_root(root, meat, cov_type, outcome.nobs[models], outcome.rank[models])


def _root_alone(executor: BatchExecutor, outcome: Outcome, model: int, cov_type: str) -> tuple[np.ndarray, int]:
    """One model's root, and its number of clusters."""
    member = member_at(executor, outcome, model)
    estimate = member.estimate
    assert estimate.root is not None
    groups = executor.stack.groups
    groups = None if groups is None else groups[member.kept]
    clusters = 0 if groups is None else int(fewest_clusters(groups, member.data.frequency))
    influence = rows.influence(estimate.likelihood, member.data.t, estimate.predictor)
    try:
        return sandwich.robust_root(member.data, estimate, influence, cov_type, groups), clusters
    except sandwich.NoSandwich:
        return estimate.root * np.nan, clusters
