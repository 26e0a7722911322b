"""Derivatives of an optimum, from its optimality condition and not from the iterations that found it."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.designs.kernels import Dense
from glmjax.solver.linalg import solve_definite
from glmjax.solver.objective import Block, Objective, evaluate, total_of
from glmjax.solver.row import row_terms


def gate(passes: Array, tree: Any) -> Any:
    """The same values, with derivatives only if `passes`. They are selected away, so not even a NaN gets through."""
    return jax.tree.map(lambda leaf: jnp.where(passes, leaf, lax.stop_gradient(leaf)), tree)


def at_optimum(params: Array, block: Block, objective: Objective) -> Array:
    """Return `params`, which minimise the objective, with their derivatives in the block and the objective."""
    params = lax.stop_gradient(params)
    rows = jax.vmap(partial(row_terms, objective.likelihood))(block.predictor(params), block.t)
    sound = jnp.isfinite(rows.loss + rows.observed.reshape(len(block.t), -1).sum(1)) | (block.weights > 0)
    # A dropped row need not have a valid mean, and zero times NaN is NaN. So it borrows a row that has.
    source = jnp.where(sound, jnp.arange(len(sound)), jnp.argmax(block.weights))
    assert isinstance(block.design, Dense)
    design, weights = Dense(block.design.values[source]), jnp.where(sound, block.weights, 0)
    return _at_optimum(params, Block(design, block.t[source], weights, block.offset[source]), objective)


def _score(params: Array, block: Block, objective: Objective) -> Array:
    if objective.firth is not None:
        return evaluate(total_of(block), objective, params, True, jnp.bool(True)).gradient
    slopes = jax.vmap(partial(row_terms, objective.likelihood))(block.predictor(params), block.t).slope
    # Unlike in the loop, a row of weight zero stays in, since the answer has a derivative in that weight.
    score = block.design.rmatvec((slopes.T * block.weights).T).ravel()
    if objective.ridge is not None:
        score += objective.ridge * params
    return score if objective.lasso is None else score + objective.lasso * jnp.sign(params)


@jax.custom_jvp
def _at_optimum(params: Array, block: Block, objective: Objective) -> Array:
    return params


@_at_optimum.defjvp
def _at_optimum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Calling the function itself, and not using `primals[0]`, makes higher derivatives right too.
    params, (_, block, objective) = _at_optimum(*primals), primals
    push = jax.jvp(partial(_score, params), (block, objective), tangents[1:])[1]
    if objective.firth is not None:
        hessian = jax.jacfwd(_score)(params, block, objective)
    else:
        smooth = replace(objective, lasso=None, diagonal=False)
        hessian = evaluate(total_of(block), smooth, params, hessian=True, expected=jnp.bool(False)).hessian
    if objective.lasso is not None:
        moves = (params != 0) | (objective.lasso == 0)
        hessian = jnp.where(moves[:, None] & moves, hessian, jnp.eye(len(params), dtype=params.dtype))
        push = jnp.where(moves, push, 0)
    return params, -solve_definite(hessian, push)
