"""The program that fits a chunk of models: the single fit's turn under `vmap`, and what follows it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.nuisance import DISPERSION
from glmjax.solver.directions import Method
from glmjax.solver.linalg import inflation, matmul
from glmjax.solver.loop import begin, turn
from glmjax.solver.objective import Block, Objective, total_of
from glmjax.solver.observations import Observations, elastic_net, observe, without_gaps
from glmjax.solver.restarts import response_start
from glmjax.solver.start import edge_predictors
from glmjax.solver.state import Limits, State, choose
from glmjax.solver.status import RUNNING, Status

ROW_OPTIONS = ("offset", "exposure", "weights", "freq_weights", "trials")
_ALL_ON_EDGE = 1e-6  # a mean distance from the edge so small that it is no yardstick for the least

# A model's inputs by name. A kernel gets two of these: those that all models share, and each model's own.
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """The part of a batch's settings that changes the compiled program."""

    method: Method
    l1_ratio: float | None = None
    standardize: bool = False
    firth: bool = False


Values = Any  # a JAX array in a kernel, and on the host a NumPy array with a row for each model


class Fitted(NamedTuple):
    """One model's result, and the symptoms from which the host decides whether to look closer."""

    inner: Values  # the coefficients in the solver's coordinates
    estimates: Values  # the user's coefficients, NaN where the shared design is aliased
    variances: Values  # of `estimates`, unscaled
    status: Values
    n_iter: Values
    loss: Values
    dispersion: Values
    pearson: Values
    nobs: Values
    mean: Values
    checksum: Values
    inflation: Values
    looseness: Values  # the unscaled variances of the linear predictors, summed over the rows
    wall_gap: Values
    valid: Values  # whether the inputs were, whatever became of the start


def read(inputs: Inputs) -> tuple[Likelihood, Observations]:
    """One model at its own shape values, and its checked rows."""
    model = inputs["model"]
    if shape := {name: value for name, value in inputs.get("shape", {}).items() if name != DISPERSION}:
        model = replace(model, family=model.family(**shape).prepared(inputs["branch"]))
    rows = {name: inputs[name] for name in ROW_OPTIONS if name in inputs}
    design, gaps = (inputs["design"], inputs.get("gaps")) if "design" in inputs else without_gaps(inputs["X"])
    return model, observe(model, design, inputs["y"], rows, gaps)


def each(function: Callable[..., Any], shared: Inputs, own: Inputs, *more: Any) -> Any:
    """Apply `function` to every model's inputs, and to its row of any further arguments."""
    return jax.vmap(lambda mine, *rest: function(shared | mine, *rest))(own, *more)


def to_user(inputs: Inputs, inner: Array) -> Array:
    """Map flat coefficients, or the rows of a covariance's root, to the user's coordinates."""
    if "transform" not in inputs:
        return inner
    transform = inputs["transform"]
    return matmul(transform, inner.reshape(transform.shape[1], -1)).reshape(-1, *inner.shape[1:])


def checksum(inputs: Inputs) -> Array:
    """A number that changes if a model's inputs do."""

    def weighed(values: Array) -> Array:
        # Positive terms leave a sum that can be compared to a relative tolerance.
        terms = jnp.where(jnp.isfinite(values), abs(values) + values / 2, 1 / jnp.pi)
        return matmul(terms, jnp.linspace(1, 2, len(values), dtype=values.dtype))

    first, *rest = (weighed(inputs[name].ravel()) for name in ("y", "X", *ROW_OPTIONS) if name in inputs)
    return sum(rest, first)


def fit(recipe: Recipe, shared: Inputs, own: Inputs) -> Fitted:
    """Fit until no more than `shared["leave"]` models are still running. Those come back as RUNNING."""
    seen, objectives, limits = each(partial(_set_up, recipe), shared, own)
    if "design" in shared:  # it must stay unbatched, so that its products with all the models are one product
        seen = seen._replace(block=seen.block._replace(design=None))

    has_offset = bool((shared.keys() | own.keys()) & {"offset", "exposure"})

    def whole(block: Block) -> Block:
        # A constant zero costs nothing, whereas one carried for each model is read on every pass.
        offset = block.offset if has_offset else jnp.zeros(block.offset.shape, block.offset.dtype)
        return block._replace(design=shared.get("design", block.design), offset=offset)

    def one_start(seen: Observations, objective: Objective, given: Array) -> Array:
        default = seen._replace(block=whole(seen.block)).start(objective.likelihood, has_offset)
        return jnp.where(jnp.isnan(given).any(), default * shared.get("free", 1), given)

    def one_turn(block: Block, objective: Objective, limits: Limits, state: State) -> State:
        moved = turn(total_of(whole(block)), objective, recipe.method, limits, state)
        return choose(state.status == RUNNING, moved, state)

    given = own["start"]  # NaN asks for the default, which refits seldom need
    starts = lax.cond(jnp.isnan(given).any(), lambda: jax.vmap(one_start)(seen, objectives, given), lambda: given)
    states = jax.vmap(lambda objective, start: begin(objective, recipe.method, start))(objectives, starts)
    states = lax.while_loop(
        lambda states: (states.status == RUNNING).sum() > shared["leave"],
        lambda states: jax.vmap(one_turn)(seen.block, objectives, limits, states),
        states._replace(status=jnp.where(seen.valid, states.status, Status.INVALID)),
    )
    return each(partial(_finish, recipe), shared, own, states)


def start_from_responses(inputs: Inputs) -> Array:
    """One model's second start, for a loss that is not convex."""
    model, seen = read(inputs)
    return response_start(total_of(seen.block), model, seen.level, inputs.get("free"))


def _set_up(recipe: Recipe, inputs: Inputs) -> tuple[Observations, Objective, Limits]:
    model, seen = read(inputs)
    ridge = lasso = None
    if recipe.l1_ratio is not None:
        ridge, lasso = elastic_net(
            seen.block, inputs["strength"], recipe.l1_ratio, inputs["factors"], recipe.standardize
        )
    firth = inputs["firth"] if recipe.firth else None
    limits = Limits(inputs["tol"], inputs["max_iter"], seen.frequency.sum(), watch_drift=not recipe.firth)
    return seen, Objective(model, inputs.get("free"), ridge, lasso, firth), limits


def _finish(recipe: Recipe, inputs: Inputs, state: State) -> Fitted:
    seen, objective, limits = _set_up(recipe, inputs)
    inner = state.solution(objective)
    # A lasso's metric is no inverse root, and its estimates have no variances.
    root = state.metric if objective.lasso is None else jnp.zeros_like(state.metric)
    variances, free = (root**2).sum(1), inputs.get("free", 1)
    lengths = jnp.repeat((seen.block.design.values**2).sum(0), seen.mean.size)
    return Fitted(
        inner=inner,
        estimates=to_user(inputs, inner) + inputs["aliased"],
        variances=(to_user(inputs, root * free) ** 2).sum(1),
        status=state.status,
        n_iter=state.n_iter,
        loss=state.loss,
        dispersion=state.dispersion,
        pearson=state.pearson,
        nobs=limits.count,
        mean=seen.mean,
        checksum=checksum(inputs),
        inflation=inflation(root),
        looseness=(lengths * variances * free).sum(),
        wall_gap=_wall_gap(objective.likelihood, seen.block, inner),
        valid=seen.valid,
    )


def _wall_gap(model: Likelihood, block: Block, inner: Array) -> Array:
    """The least distance of a row from a wall, as a share of the rows' mean distance from it."""
    if model.linear:
        return jnp.full((), jnp.inf, inner.dtype)
    gaps = abs(block.predictor(inner)[:, None] - edge_predictors(model).astype(inner.dtype))
    used = block.weights[:, None] > 0
    shares = jnp.where(used, gaps, jnp.inf).min(0) / jnp.maximum(gaps.mean(0, where=used), _ALL_ON_EDGE)
    return jnp.where(jnp.isnan(shares), jnp.inf, shares).min()
