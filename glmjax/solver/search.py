"""The loop and its `restarts` as one program, for `solve`, which has no host to decide between them.

The restarts are stages of one outer loop, so that the solver is compiled once. An ordinary fit runs the first alone.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.solver import restarts
from glmjax.solver.directions import Method
from glmjax.solver.linalg import inflation
from glmjax.solver.loop import minimise_on_device
from glmjax.solver.objective import Block, Objective, total_of
from glmjax.solver.state import Limits, choose
from glmjax.solver.status import Status

_RESOLVED = 0.01  # the information's condition number times eps, above which its inverse is noise


class Found(NamedTuple):
    """Where one run of the loop ended."""

    params: Array
    loss: Array
    dispersion: Array
    status: Array
    n_iter: Array
    loose: Array  # for each row


class _Run(NamedTuple):
    """One stage's problem."""

    wanted: Array | bool
    start: Array
    free: Array
    dropped: Array  # the rows left out
    watch_drift: Array


class _Progress(NamedTuple):
    stage: Array
    run: _Run
    best: Found  # of the runs with all rows and coefficients
    restored: Array  # loose rows that were left out, and then turned out to constrain the fit
    exists: Array  # whether some of the rows have an optimum, so that the data are not separated


def search(block: Block, objective: Objective, method: Method, limits: Limits, start: Array, level: Array) -> Found:
    """Minimise from `start`, and from further starts where that may not give the optimum."""
    no_rows = jnp.zeros(len(block.t), bool)
    whole = _Run(jnp.bool(True), start, jnp.ones(len(start), bool), no_rows, jnp.bool(limits.watch_drift))

    def stages(progress: _Progress, latest: Found) -> list[_Run]:
        """Every stage's run, as it would be after `latest`."""
        runs = [whole]
        if block.t.ndim > 1:
            runs += _by_component(whole, block.t.shape[1], progress, latest)
        if second_start is not None:
            runs.append(whole._replace(wanted=~convex, start=second_start))
        return runs + _without_loose_rows(whole, progress, latest)

    def run_stage(progress: _Progress) -> _Progress:
        run = progress.run
        latest = _minimise(block, objective, method, limits, run)
        latest = latest._replace(n_iter=latest.n_iter + jnp.where(progress.exists, progress.best.n_iter, 0))
        is_whole = run.free.all() & ~run.dropped.any()
        converged = latest.status == Status.CONVERGED
        improved = (progress.stage == 0) | (is_whole & restarts.is_better(latest, progress.best))
        at_limit = jax.vmap(partial(restarts.is_at_limit, objective.likelihood))(
            block.predictor(latest.params), block.t
        )
        progress = progress._replace(
            best=choose(improved, latest, progress.best),
            restored=progress.restored | (run.dropped & ~at_limit),
            exists=progress.exists | (run.dropped.any() & converged),
        )
        runs = jax.tree.map(lambda *leaves: jnp.stack(leaves), *stages(progress, latest))
        ahead = runs.wanted & (np.arange(len(runs.wanted)) > progress.stage)
        stage = jnp.argmax(ahead).astype(jnp.int32)
        return progress._replace(
            stage=stage, run=jax.tree.map(lambda leaf: leaf[stage], runs)._replace(wanted=ahead.any())
        )

    convex, second_start = jnp.bool(True), None
    if not (objective.likelihood.linear or objective.diagonal):
        convex = restarts.is_convex(objective.likelihood)
        second_start = lax.cond(
            convex, lambda: start, lambda: restarts.response_start(total_of(block), objective.likelihood, level, None)
        )
    nothing = jnp.zeros((), start.dtype)
    unfitted = Found(start, nothing, nothing, jnp.int32(Status.INVALID), jnp.int32(0), no_rows)
    first = _Progress(jnp.int32(0), whole, unfitted, no_rows, jnp.bool(False))
    end = lax.while_loop(lambda progress: progress.run.wanted, run_stage, first)
    if block.t.ndim == 1:
        return end.best
    # A row can constrain one component and be at its limit in another, which no restart sorts out.
    unsure = end.restored.any() & end.exists & end.best.loose.any()
    return end.best._replace(status=jnp.where(unsure, Status.MAX_ITER, end.best.status))


def _minimise(block: Block, objective: Objective, method: Method, limits: Limits, run: _Run) -> Found:
    block = block._replace(weights=jnp.where(run.dropped, 0, block.weights))
    objective = replace(objective, free=run.free) if block.t.ndim > 1 else objective
    state = minimise_on_device(block, objective, method, limits._replace(watch_drift=run.watch_drift), run.start)
    status, loose = state.status, jnp.zeros_like(run.dropped)
    if objective.lasso is None and not objective.diagonal:  # the metric is an inverse root
        unresolved = inflation(state.metric) * jnp.finfo(state.metric.dtype).eps > _RESOLVED
        status = jnp.where(unresolved & (status == Status.CONVERGED), Status.BOUNDARY, status)
    if objective.firth is None and not objective.diagonal:
        moves = block.design.predict(restarts.directions(objective, state.metric).reshape(block.design.width, -1))
        loose = restarts.is_loose(moves, state.dispersion) & (block.weights > 0)
    return Found(state.solution(objective), state.loss, state.dispersion, status, state.n_iter, loose)


def _by_component(whole: _Run, count: int, progress: _Progress, latest: Found) -> list[_Run]:
    """After a vector family's steps jammed on the edge of its domain: each component alone, and then all."""
    jammed = (progress.best.status == Status.BOUNDARY) & (progress.best.n_iter > 0)
    onward = whole._replace(wanted=jammed, start=jnp.where(progress.stage == 0, whole.start, latest.params))
    components = jnp.arange(len(whole.start)) % count
    return [*(onward._replace(free=components == j) for j in range(count)), onward]


def _without_loose_rows(whole: _Run, progress: _Progress, latest: Found) -> list[_Run]:
    """Refits without the loose rows until those are settled, and then one with all rows from where they end."""
    before = progress.run.dropped
    loose = jnp.where(before.any(), before | latest.loose, progress.best.loose)
    dropped = loose & ~progress.restored
    solvable = ~before.any() | (latest.status == Status.CONVERGED) | (latest.status == Status.SEPARATED)
    partial_run = whole._replace(wanted=solvable & dropped.any() & (dropped != before).any(), dropped=dropped)
    start = jnp.where(dropped.any(), latest.params, progress.best.params)
    last = whole._replace(wanted=progress.exists, start=start, watch_drift=jnp.bool(False))
    return [partial_run] * restarts.LOOSE_ROUNDS + [last]
