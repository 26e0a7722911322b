"""What runs on the device for a chunk of models: the single fit's turn under `vmap`, and what follows it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.core.conjugate import loss_difference, unit_deviance
from glmjax.core.design import information
from glmjax.core.directions import Method
from glmjax.core.linalg import inverse_root, matmul, unwhiten, whiten
from glmjax.core.loop import Limits, State, begin, choose, turn
from glmjax.core.model import Model
from glmjax.core.objective import Objective, total_of
from glmjax.core.observations import Observations, elastic_net, observe, without_gaps
from glmjax.core.row import row_terms
from glmjax.core.start import edge_predictors
from glmjax.core.status import RUNNING, Status
from glmjax.fitting.separation import tail
from glmjax.fitting.shapes import DISPERSION, row_score, with_shape

ROW_OPTIONS = ("offset", "exposure", "weights", "freq_weights", "trials")

# A model's inputs by name. A kernel gets two of these: those that all models share, and each model's own.
Inputs = dict[str, Any]


@dataclass(frozen=True)
class Recipe:
    """The part of a batch's settings that changes the compiled program."""

    method: Method
    l1_ratio: float | None = None
    standardize: bool = False
    firth: bool = False


def _read(inputs: Inputs) -> tuple[Model, Observations]:
    model = inputs["model"]
    if shape := {name: value for name, value in inputs.get("shape", {}).items() if name != DISPERSION}:
        model = replace(model, family=model.family(**shape).prepared(inputs["branch"]))
    rows = {name: inputs[name] for name in ROW_OPTIONS if name in inputs}
    design, complete = inputs.get("design"), inputs.get("complete")
    if design is None:
        design, complete = without_gaps(inputs["X"])
    return model, observe(model, design, inputs["y"], rows, complete)


def _each(function: Callable[..., Any], shared: Inputs, own: Inputs, *more: Any) -> Any:
    return jax.vmap(lambda mine, *rest: function(shared | mine, *rest))(own, *more)


class Fitted(NamedTuple):
    """One model's result, and the symptoms from which the host decides whether to look closer."""

    params: Array  # in the solver's coordinates
    status: Array
    n_iter: Array
    variances: Array  # unscaled, of the user's coefficients
    pearson: Array
    nobs: Array
    mean: Array
    mark: Array
    inflation: Array
    looseness: Array  # the unscaled variances of the linear predictors, summed over the rows
    wall_gap: Array
    valid: Array  # whether the inputs were, whatever became of the start


def _set_up(recipe: Recipe, inputs: Inputs) -> tuple[Observations, Objective, Limits]:
    model, seen = _read(inputs)
    ridge = lasso = None
    if recipe.l1_ratio is not None:
        ridge, lasso = elastic_net(
            seen.block, inputs["strength"], recipe.l1_ratio, inputs["factors"], recipe.standardize
        )
    firth = inputs["firth"] if recipe.firth else None
    limits = Limits(inputs["tol"], inputs["max_iter"], seen.frequency.sum(), not recipe.firth)
    return seen, Objective(model, inputs.get("free"), ridge, lasso, firth), limits


def _begin(recipe: Recipe, inputs: Inputs) -> State:
    seen, objective, _ = _set_up(recipe, inputs)
    start = seen.start(objective.model, bool(inputs.keys() & {"offset", "exposure"}))
    if objective.free is not None:
        start = jnp.where(objective.free, start, 0)
    state = begin(objective, recipe.method, jnp.where(jnp.isnan(inputs["start"]).any(), start, inputs["start"]))
    return state._replace(status=jnp.where(seen.valid, state.status, Status.INVALID))


def _user_root(inputs: Inputs, root: Array) -> Array:
    if "free" in inputs:
        root = root * inputs["free"]
    if "transform" not in inputs:
        return root
    return matmul(inputs["transform"], root.reshape(inputs["transform"].shape[1], -1)).reshape(-1, len(root))


def _finish(recipe: Recipe, inputs: Inputs, state: State) -> Fitted:
    seen, objective, limits = _set_up(recipe, inputs)
    model, block, params = objective.model, seen.block, state.solution(objective)
    root = state.metric if objective.lasso is None else jnp.eye(len(params), dtype=params.dtype)
    variances, gap = (root**2).sum(1), jnp.full((), jnp.inf, params.dtype)
    lengths = jnp.repeat((block.design.values**2).sum(0), seen.mean.size)
    if not model.linear:
        gaps = abs(block.predictor(params)[:, None] - edge_predictors(model))
        nearest = jnp.where(block.weights[:, None] > 0, gaps, jnp.inf).min(0) / gaps.mean(0)
        gap = jnp.where(jnp.isnan(nearest), jnp.inf, nearest).min().astype(params.dtype)
    return Fitted(
        params=params,
        status=state.status,
        n_iter=state.n_iter,
        variances=(_user_root(inputs, root) ** 2).sum(1),
        pearson=state.pearson,
        nobs=limits.count,
        mean=seen.mean,
        mark=checksum(inputs),
        inflation=(variances / jnp.diagonal(root) ** 2).max(),
        looseness=(lengths * variances * inputs.get("free", 1)).sum() * (objective.lasso is None),
        wall_gap=gap,
        valid=seen.valid,
    )


@partial(jax.jit, static_argnums=0)
def fit(recipe: Recipe, shared: Inputs, own: Inputs) -> Fitted:
    """Fit until no more than `shared["leave"]` models are still running. Those come back as RUNNING."""
    seen, objectives, limits = _each(partial(_set_up, recipe), shared, own)
    # The shared design must stay unbatched, so that its products with all the models are one product.
    rows = seen.block._replace(design=None if "design" in shared else seen.block.design)

    def one_turn(block: Any, objective: Objective, limits: Limits, state: State) -> State:
        block = block._replace(design=shared.get("design", block.design))
        return choose(state.status == RUNNING, turn(total_of(block), objective, recipe.method, limits, state), state)

    states = lax.while_loop(
        lambda states: (states.status == RUNNING).sum() > shared["leave"],
        lambda states: jax.vmap(one_turn)(rows, objectives, limits, states),
        _each(partial(_begin, recipe), shared, own),
    )
    return _each(partial(_finish, recipe), shared, own, states)


@partial(jax.jit, static_argnums=0)
def measure(function: Callable[[Inputs], Any], shared: Inputs, own: Inputs) -> Any:
    """Apply one of the functions below to each model, at its `params`."""
    return _each(function, shared, own)


def checksum(inputs: Inputs) -> Array:
    """A number that changes if a model's own inputs do."""
    total = jnp.zeros(())
    for name in ("y", "X", *ROW_OPTIONS):
        if name in inputs:
            values = inputs[name].ravel()
            total += jnp.where(jnp.isfinite(values), abs(values), 1) @ np.linspace(
                1, 2, len(values), dtype=values.dtype
            )
    return total


def deviance(inputs: Inputs) -> Array:
    model, (block, *_) = _read(inputs)
    etas = jax.vmap(model.eta)(block.predictor(inputs["params"]))
    return block.weigh(jax.vmap(partial(unit_deviance, model.family))(block.t, etas)).sum()


def deviance_gained(inputs: Inputs) -> Array:
    """Twice the loss at `reduced` less that at `params`."""
    model, (block, *_) = _read(inputs)
    etas = (jax.vmap(model.eta)(block.predictor(inputs[name])) for name in ("reduced", "params"))
    return 2 * block.weigh(jax.vmap(partial(loss_difference, model.family))(block.t, *etas)).sum()


def tails(inputs: Inputs) -> tuple[Array, ...]:
    """What the separation test needs of each row."""
    model, (block, *_) = _read(inputs)
    predictor = block.predictor(inputs["params"])
    return (
        block.t,
        block.weights,
        *(jax.vmap(partial(tail, model))(predictor) if predictor.ndim == 1 else (predictor,)),
    )


def eta_spread(inputs: Inputs) -> Array:
    """The least and the greatest fitted eta of each component."""
    model, (block, *_) = _read(inputs)
    etas = jax.vmap(model.eta)(block.predictor(inputs["params"])).reshape(len(block.t), -1)
    used = block.weights[:, None] > 0
    ends = jnp.where(used, etas, jnp.inf).argmin(0), jnp.where(used, etas, -jnp.inf).argmax(0)
    return etas[jnp.concatenate(ends)]


def _damped_root(matrix: Array, free: Array | None) -> Array:
    """An inverse root that passes over directions without information: aliased, separated or not free."""
    damping = jnp.finfo(matrix.dtype).eps ** 0.8 * jnp.diagonal(matrix)
    if free is not None:
        matrix = jnp.where(free[:, None] & free, matrix, 0)
    root = inverse_root(matrix + jnp.diag(jnp.where(jnp.diagonal(matrix) > 0, damping, 1)))[0]
    return root if free is None else root * free


def contrast_spread(inputs: Inputs) -> Array:
    """The unscaled covariance of `contrasts` @ coefficients."""
    model, (block, *_) = _read(inputs)
    rows = jax.vmap(partial(row_terms, model))(block.predictor(inputs["params"]), block.t)
    root = _damped_root(information(block.design, block.weigh(rows.expected)), inputs.get("free"))
    spread = matmul(inputs["contrasts"], _user_root(inputs, root))
    return matmul(spread, spread.T)


@dataclass(frozen=True)
class ShapeScore:
    """The profile score of a shape parameter, and the sum of its rows' squares."""

    name: str
    cox_reid: bool

    def __call__(self, inputs: Inputs) -> tuple[Array, Array]:
        model, seen = _read(inputs)
        block, predictor = seen.block, seen.block.predictor(inputs["params"])
        score = partial(row_score, self.name, model, inputs["shape"].get(DISPERSION, 1.0))
        rows = jnp.where(block.weights > 0, jax.vmap(score)(seen.y, block.t, predictor, seen.prior, seen.trials), 0)
        squares = rows**2 if model.family.dispersion else rows**2 / jnp.where(seen.prior > 0, seen.prior, 1)
        total = matmul(seen.frequency, rows)
        if self.cox_reid and self.name != DISPERSION:
            total += _cox_reid_slope(model, block, predictor, self.name, inputs.get("free"))
        return total, matmul(seen.frequency, squares)


def _cox_reid_slope(model: Model, block: Any, predictor: Array, name: str, free: Array | None) -> Array:
    """The derivative of -log det(X' W X) / 2 in a shape parameter, with the coefficients following it."""

    def terms(value: Array, predictor: Array) -> Any:
        return jax.vmap(partial(row_terms, with_shape(model, name, value)))(predictor, block.t)

    value = jnp.asarray(model.family.bound[name], predictor.dtype)
    rows, linear = jax.linearize(terms, value, predictor)
    direct = linear(jnp.ones_like(value), jnp.zeros_like(predictor))
    observed, expected = (
        _damped_root(information(block.design, block.weigh(curvature)), free)
        for curvature in (rows.observed, rows.expected)
    )
    root = jnp.where(jnp.isfinite(observed).all(), observed, expected)
    follow = -unwhiten(root, whiten(root, block.design.pull(block.weigh(direct.slope)).ravel()))
    moved = linear(jnp.zeros_like(value), block.design.predict(follow.reshape(-1, *predictor.shape[1:])))
    change = information(block.design, block.weigh(direct.expected + moved.expected))
    return -(matmul(change, expected) * expected).sum() / 2
