"""The loop and its `restarts` as one program, for `solve`, which has no host to decide between them.

The restarts are stages of one outer loop, so that the solver is compiled once. They come in a fixed order, and
after each the first later one that is `wanted` runs. An ordinary fit runs the first alone.

1. All rows and coefficients, from the start.
2. If a vector family's steps jammed: each component alone, and then all.
3. If the loss is not convex: from the responses.
4. While there are loose rows: without them, at most `LOOSE_ROUNDS` times.
5. If the other rows had an optimum: all rows, from there.
"""

from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.runtime.arrays import choose, matmul
from glmjax.runtime.linalg import inflation
from glmjax.solver import restarts
from glmjax.solver.block import Block, block_slopes, total_of
from glmjax.solver.loop import minimise
from glmjax.solver.methods import Method
from glmjax.solver.objective import Objective
from glmjax.solver.state import Limits, Run
from glmjax.solver.status import Status

_RESOLVED = 0.01  # the information's condition number times eps, above which its inverse is noise
_LEAST_SLOPE = 1e-3  # of the loss at one standard error from its minimum, where a parabola has 1


class _Result(NamedTuple):
    """Where one stage ended."""

    run: Run  # without its metric
    variances: Array  # of the rows' linear predictors

    @property
    def loose(self) -> Array:
        return restarts.loose_rows(self.variances)


class _Stage(NamedTuple):
    """One run of the loop."""

    wanted: Array | bool
    start: Array
    free: Array
    dropped: Array  # the rows left out
    watch_drift: Array


class _Progress(NamedTuple):
    number: Array  # of the stage to run next
    stage: _Stage
    best: _Result  # of the stages with all rows and coefficients
    restored: Array  # loose rows that were left out, and then turned out to constrain the fit
    when_left_out: Array  # the variances of those rows' linear predictors
    exists: Array  # whether some of the rows have an optimum, so that the data are not separated


def search(block: Block, objective: Objective, method: Method, limits: Limits, start: Array, level: Array) -> Run:
    """Minimise from `start`, and from further starts where that may not give the optimum."""
    likelihood = objective.likelihood
    no_rows = jnp.zeros(len(block.t), bool)
    whole = _Stage(jnp.bool(True), start, jnp.ones(len(start), bool), no_rows, jnp.bool(limits.watch_drift))
    from_responses = []
    if not likelihood.linear and objective.form.is_matrix:
        convex = restarts.is_convex(likelihood)
        second = lax.cond(
            convex, lambda: start, lambda: restarts.response_start(total_of(block), likelihood, level, None)
        )
        from_responses.append(whole._replace(wanted=~convex, start=second))

    def all_stages(progress: _Progress, latest: _Result) -> list[_Stage]:
        """Every stage, as it would be after `latest`."""
        by_component = _by_component(whole, block.t.shape[1], progress, latest) if block.is_vector else []
        return [whole, *by_component, *from_responses, *_without_loose_rows(whole, progress, latest)]

    def run_stage(progress: _Progress) -> _Progress:
        stage = progress.stage
        run, variances = _minimise(block, objective, method, limits, stage)
        run = run._replace(n_iter=run.n_iter + jnp.where(progress.exists, progress.best.run.n_iter, 0))
        latest = _Result(run, variances)
        is_whole = stage.free.all() & ~stage.dropped.any()
        improved = (progress.number == 0) | (is_whole & restarts.is_better(run, progress.best.run))
        progress = progress._replace(
            best=choose(improved, latest, progress.best),
            restored=progress.restored | (stage.dropped & ~restarts.rows_at_limit(block, likelihood, run.params)),
            when_left_out=jnp.where(stage.dropped, variances, progress.when_left_out),
            exists=progress.exists | (stage.dropped.any() & (run.status == Status.CONVERGED)),
        )
        return go_to_next(progress, latest)

    def go_to_next(progress: _Progress, latest: _Result) -> _Progress:
        stages = jax.tree.map(lambda *leaves: jnp.stack(leaves), *all_stages(progress, latest))
        ahead = stages.wanted & (np.arange(len(stages.wanted)) > progress.number)
        number = jnp.argmax(ahead).astype(jnp.int32)
        following = jax.tree.map(lambda leaf: leaf[number], stages)
        return progress._replace(number=number, stage=following._replace(wanted=ahead.any()))

    zero = jnp.zeros((), start.dtype)
    unfitted = _Result(Run(start, None, jnp.int32(Status.INVALID), jnp.int32(0), zero, zero, zero), zero * no_rows)
    first = _Progress(jnp.int32(0), whole, unfitted, no_rows, unfitted.variances, jnp.bool(False))
    end = lax.while_loop(lambda progress: progress.stage.wanted, run_stage, first)
    best = end.best.run
    if not block.is_vector:
        return best
    # A row can constrain one component and be at its limit in another, which no restart sorts out.
    uncertain = restarts.uncertain_rows(end.best.variances, end.when_left_out, best, limits.tol)
    unsure = end.exists & (end.restored & uncertain).any()
    return best._replace(status=jnp.where(unsure, Status.MAX_ITER, best.status))


def search_jointly(
    block: Block, objective: Objective, method: Method, limits: Limits, start: Array, default: Array
) -> Run:
    """Minimise a joint model from `start`. Unless that converges, try again after fitting the first predictor alone.

    A step can also land far in a flat tail and stop there. The loss is then still flat one standard error on.
    """
    assert objective.free is not None
    total = total_of(block)
    is_first = np.arange(len(start)) % block.offset.shape[1] == 0
    masks = jnp.stack([objective.free, objective.free & is_first, objective.free])

    def run_stage(number: Array, params: Array) -> Run:
        free = masks[number]
        run = minimise(total, replace(objective, free=free), method, limits, params)
        root = run.metric * free[:, None]
        loosest = root[jnp.argmax((root**2).sum(1) * block.squared_lengths())]
        move = matmul(root, loosest) / jnp.linalg.norm(loosest)
        gradients = jax.vmap(lambda side: block_slopes(block, objective.likelihood, run.params + side * move).gradient)
        slopes = matmul(jnp.where(free, gradients(np.array([-1, 1], start.dtype)), 0), move)
        is_flat = (abs(slopes) < _LEAST_SLOPE * run.dispersion).any()
        status = jnp.where(is_flat & (run.status == Status.CONVERGED), Status.SEPARATED, run.status)
        return run._replace(metric=None, status=status)

    def next_stage(state: tuple[Array, Array, Run]) -> tuple[Array, Array, Run]:
        number, params, best = state
        run = run_stage(number, params)
        is_kept = (number == 0) | ((number == 2) & ((best.status == Status.INVALID) | restarts.is_better(run, best)))
        return number + 1, jnp.where(number == 0, default, run.params), choose(is_kept, run, best)

    def goes_on(state: tuple[Array, Array, Run]) -> Array:
        number, _, best = state
        return (number < len(masks)) & (best.status != Status.CONVERGED) & (best.status != Status.MAX_ITER)

    zero = jnp.zeros((), start.dtype)
    unfitted = Run(start, None, jnp.int32(Status.INVALID), jnp.int32(0), zero, zero, zero)
    return lax.while_loop(goes_on, next_stage, (jnp.int32(0), start, unfitted))[2]


def _minimise(block: Block, objective: Objective, method: Method, limits: Limits, stage: _Stage) -> _Result:
    kept = block._replace(weights=jnp.where(stage.dropped, 0, block.weights))
    if block.is_vector:
        objective = replace(objective, free=stage.free)
    run = minimise(total_of(kept), objective, method, limits._replace(watch_drift=stage.watch_drift), stage.start)
    if objective.form.is_factorised:
        unresolved = inflation(run.metric) * jnp.finfo(run.metric.dtype).eps > _RESOLVED
        run = run._replace(status=jnp.where(unresolved & (run.status == Status.CONVERGED), Status.BOUNDARY, run.status))
    variances = jnp.zeros_like(block.weights)
    if objective.form.is_matrix and not objective.penalty.keeps_finite:
        variances = restarts.row_variances(block, objective.form, run, np.ones(len(run.params), bool))
    return _Result(run._replace(metric=None), variances)


def _by_component(whole: _Stage, count: int, progress: _Progress, latest: _Result) -> list[_Stage]:
    """After a vector family's steps jammed on the edge of its domain: each component alone, and then all."""
    best = progress.best.run
    jammed = (best.status == Status.BOUNDARY) & (best.n_iter > 0)
    onward = whole._replace(wanted=jammed, start=jnp.where(progress.number == 0, whole.start, latest.run.params))
    components = jnp.arange(len(whole.start)) % count
    return [*(onward._replace(free=components == j) for j in range(count)), onward]


def _without_loose_rows(whole: _Stage, progress: _Progress, latest: _Result) -> list[_Stage]:
    """Refits without the loose rows until those are settled, and then one with all rows from where they end."""
    before = progress.stage.dropped
    loose = jnp.where(before.any(), before | latest.loose, progress.best.loose)
    dropped = loose & ~progress.restored
    status = latest.run.status
    solvable = ~before.any() | (status == Status.CONVERGED) | (status == Status.SEPARATED)
    partial = whole._replace(wanted=solvable & dropped.any() & (dropped != before).any(), dropped=dropped)
    start = jnp.where(dropped.any(), latest.run.params, progress.best.run.params)
    last = whole._replace(wanted=progress.exists, start=start, watch_drift=jnp.bool(False))
    return [partial] * restarts.LOOSE_ROUNDS + [last]
