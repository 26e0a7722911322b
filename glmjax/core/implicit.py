"""Derivatives of an optimum, from its optimality condition and not from the iterations that found it."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.core.directions import Method
from glmjax.core.linalg import solve_definite
from glmjax.core.loop import Limits, minimise_on_device
from glmjax.core.objective import Block, Objective, evaluate, total_of
from glmjax.core.row import row_terms
from glmjax.core.status import Status


def minimise(
    block: Block, objective: Objective, method: Method, limits: Limits, start: Array
) -> tuple[Array, Array, Array]:
    """Return the optimum, which can be differentiated in the block and the objective; its status; its iterations."""
    state = minimise_on_device(*jax.lax.stop_gradient((block, objective, method, limits, start)))
    params = jnp.where(state.status == Status.INVALID, jnp.nan, state.solution(objective))
    return _at_optimum(params, block, objective), state.status, state.n_iter


def _score(params: Array, block: Block, objective: Objective) -> Array:
    if objective.firth is not None:
        return evaluate(total_of(block), objective, params, True, jnp.bool(True)).gradient
    slopes = jax.vmap(partial(row_terms, objective.model))(block.predictor(params), block.t).slope
    # Unlike in the loop, a row of weight zero stays in, since the answer has a derivative in that weight.
    score = block.design.pull((slopes.T * block.weights).T).ravel()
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
        hessian = evaluate(
            total_of(block), replace(objective, lasso=None, diagonal=False), params, True, jnp.bool(False)
        ).hessian
    if objective.lasso is not None:
        moves = (params != 0) | (objective.lasso == 0)
        hessian = jnp.where(moves[:, None] & moves, hessian, jnp.eye(len(params), dtype=params.dtype))
        push = jnp.where(moves, push, 0)
    return params, -solve_definite(hessian, push)
