"""The solver's loop over a chunk of models: compiled, with the turn under `vmap`, or in NumPy."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.batch.setup import Common, Own, Recipe, Setup, checksum, set_up
from glmjax.exponential.joint import JointLikelihood
from glmjax.runtime.arrays import Values, choose, expand, namespace, take_models, when
from glmjax.runtime.linalg import inflation
from glmjax.solver.block import Block, total_of
from glmjax.solver.joint_start import joint_start
from glmjax.solver.loop import begin, end, turn
from glmjax.solver.objective import Objective
from glmjax.solver.observations import Observations
from glmjax.solver.row import with_shapes
from glmjax.solver.start import constant_predictor, default_start
from glmjax.solver.state import Limits, Run, State
from glmjax.solver.status import RUNNING, Status
from glmjax.solver.symptoms import edge_gaps, predictor_variance


class Fitted(NamedTuple):
    """One model's result, and the symptoms from which the host decides whether to look closer."""

    run: Run  # without its metric
    estimates: Values  # the user's coefficients
    variances: Values  # of `estimates`, unscaled
    empty: Values | None  # with a design of its own, the coefficients whose column is all zeros
    nobs: Values
    mean: Values
    checksum: Values
    inflation: Values
    predictor_variance: Values
    is_on_edge: Values
    valid: Values  # whether the inputs were, whatever became of the start

    @property
    def may_be_on_edge(self) -> np.ndarray:
        """Whether the line search was stuck, or a mean is all but on an edge."""
        return (self.run.status == Status.BOUNDARY) | (self.is_on_edge & (self.run.status != Status.INVALID))

    def estimable(self, in_all: np.ndarray) -> np.ndarray:
        """Which of the flat coefficients `in_all` have a column that is not zero. Designs of their own add an axis."""
        return in_all if self.empty is None else in_all & ~self.empty


def fit_compiled(recipe: Recipe, common: Common, own: Own, given: Array, leave: Array) -> Fitted:
    """Fit until no more than `leave` models are still running. Those come back as RUNNING.

    A start in `given` that holds a NaN asks for the default.
    """
    rows = common.rows.updated(own.rows)
    has_offset = rows.has_offset
    y_axes = rows.y.ndim - (own.rows.y is not None)  # a second one brings trials
    is_unweighted = y_axes == 1 and all(each is None for each in (rows.weights, rows.freq_weights, rows.trials))

    def carried(own: Own) -> tuple[Observations, Objective, Limits]:
        observations, objective, limits, *_ = set_up(recipe, common, own)
        block = observations.block
        if common.design is not None:  # it must stay unbatched, so that its products with all the models are one
            block = block._replace(design=None)  # type: ignore[arg-type]
        if is_unweighted:  # each weight is 0 or 1, of which a pass need read only a byte
            block = block._replace(weights=block.weights > 0)
        return observations._replace(block=block), objective, limits

    def whole(block: Block) -> Block:
        # A constant zero costs nothing, whereas one carried for each model is read on every pass.
        offset = block.offset if has_offset else jnp.zeros(block.offset.shape, block.offset.dtype)
        design = block.design if common.design is None else common.design
        return Block(design, block.t, block.weights.astype(block.t.dtype), offset)

    def one_start(observations: Observations, objective: Objective, given: Array) -> Array:
        return _start(observations._replace(block=whole(observations.block)), objective, has_offset, given)

    def one_turn(block: Block, objective: Objective, limits: Limits, state: State) -> State:
        moved = turn(total_of(whole(block)), objective, recipe.method, limits, state)
        return choose(state.status == RUNNING, moved, state)

    observations, objectives, limits = jax.vmap(carried)(own)
    starts = when(jnp.isnan(given).any(), lambda: jax.vmap(one_start)(observations, objectives, given), lambda: given)
    states = jax.vmap(partial(_begin, recipe))(observations.valid, objectives, starts)
    states = lax.while_loop(
        lambda states: (states.status == RUNNING).sum() > leave,
        lambda states: jax.vmap(one_turn)(observations.block, objectives, limits, states),
        states,
    )
    return jax.vmap(lambda own, state: _finish(set_up(recipe, common, own), end(recipe.method, state)))(own, states)


def fit_on_host(recipe: Recipe, setup: Setup, start: np.ndarray, leave: int) -> Fitted:
    """The same in NumPy, with the models along the last axis. Those that have ended drop out of the arrays."""
    observations, objective, limits, _, own = setup
    block = observations.block
    if np.isnan(start).any():
        start = _start(observations, objective, has_offset=bool(block.offset.any()), given=start)
    state = _begin(recipe, observations.valid, objective, start)
    runs = jax.tree.map(np.array, end(recipe.method, state))
    running = np.arange(start.shape[1])
    while True:
        has_ended = state.status != RUNNING
        if np.count_nonzero(~has_ended) <= leave:
            has_ended[:] = True
        if has_ended.any():
            for whole, part in zip(runs, end(recipe.method, state), strict=True):
                whole[..., running[has_ended]] = part[..., has_ended]
            if has_ended.all():
                return _finish(setup, runs)
            running = running[~has_ended]
            state = take_models(state, ~has_ended)
            block = setup.block.take_models(running)
            limits = limits._replace(count=setup.limits.count[running])
            shapes = {name: values[running] for name, values in own.shapes.items()}
            objective = Objective(with_shapes(setup.likelihood, shapes), objective.free, form=objective.form)
        state = turn(total_of(block), objective, recipe.method, limits, state)


def _start(observations: Observations, objective: Objective, has_offset: bool, given: Values) -> Values:
    xp = namespace(given)
    likelihood = objective.likelihood
    if isinstance(likelihood, JointLikelihood):
        default = joint_start(observations.block, likelihood, observations.mean, objective.free)
    else:
        level, _ = constant_predictor(likelihood, observations.mean)
        default = default_start(observations.block, likelihood, level, observations.mean, has_offset)
    return xp.where(xp.isnan(given).any(0), default, given) * expand(objective.free, given)


def _begin(recipe: Recipe, valid: Values, objective: Objective, start: Values) -> State:
    state = begin(objective, recipe.method, start)
    return state._replace(status=choose(valid, state.status, np.int32(Status.INVALID)))


def _finish(setup: Setup, run: Run) -> Fitted:
    observations = setup.observations
    objective = setup.objective
    block = setup.block
    assert objective.free is not None
    xp = namespace(run.params)
    root = run.metric if objective.form.is_factorised else xp.zeros_like(run.metric)
    return Fitted(
        run=run._replace(metric=None),
        estimates=setup.to_user(run.params),
        variances=(setup.to_user(root * expand(objective.free[None], root)) ** 2).sum(1),
        empty=None if setup.own.X is None else ~objective.free,
        nobs=setup.limits.count,
        mean=observations.mean,
        checksum=checksum(setup),
        inflation=inflation(root),
        predictor_variance=predictor_variance(root, block.squared_lengths() * objective.free),
        is_on_edge=edge_gaps(block, objective.likelihood, block.predictor(run.params)).are_closed,
        valid=observations.valid,
    )
