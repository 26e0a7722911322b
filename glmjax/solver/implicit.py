"""Derivatives of an optimum, from its optimality condition and not from the iterations that found it.

If F(b, data) = 0 at the optimum, then db = -(dF/db)^-1 (dF/d data) d data, in the coefficients that are active.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.designs.kernels import Dense
from glmjax.runtime.arrays import expand
from glmjax.runtime.linalg import solve_definite
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky
from glmjax.solver.objective import Objective, block_sums
from glmjax.solver.row import over_rows, row_terms


def gate(passes: Array, tree: Any) -> Any:
    """The same values, with derivatives only if `passes`. They are selected away, so not even a NaN gets through."""
    return jax.tree.map(lambda leaf: jnp.where(passes, leaf, lax.stop_gradient(leaf)), tree)


def at_optimum(params: Array, block: Block, objective: Objective) -> Array:
    """Return `params`, which minimise the objective, with their derivatives in the block and the objective."""
    params = lax.stop_gradient(params)
    rows = over_rows(row_terms, objective.likelihood, block.predictor(params), block.t)
    is_sound = jnp.isfinite(rows.loss + rows.observed.reshape(len(block.t), -1).sum(1)) | (block.weights > 0)
    # A dropped row need not have a valid mean, and zero times NaN is NaN. So it borrows a row that has.
    source = jnp.where(is_sound, jnp.arange(len(is_sound)), jnp.argmax(block.weights))
    assert isinstance(block.design, Dense)
    design = Dense(block.design.values[source])
    weights = jnp.where(is_sound, block.weights, 0)
    return _at_optimum(params, Block(design, block.t[source], weights, block.offset[source]), objective)


def _optimality(params: Array, block: Block, objective: Objective) -> Array:
    slopes = over_rows(row_terms, objective.likelihood, block.predictor(params), block.t).slope
    # Unlike in the loop, a row of weight zero stays in, since the answer has a derivative in that weight.
    score = block.gradient(slopes * expand(block.weights, slopes))
    return objective.penalty.optimality(block, objective, params, score)


@jax.custom_jvp
def _at_optimum(params: Array, block: Block, objective: Objective) -> Array:
    return params


@_at_optimum.defjvp
def _at_optimum_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Calling the function itself, and not using `primals[0]`, makes higher derivatives right too.
    params = _at_optimum(*primals)
    _, block, objective = primals
    imbalance = jax.jvp(partial(_optimality, params), (block, objective), tangents[1:])[1]
    hessian = block_sums(block, objective.likelihood, Cholesky(), params, np.False_).hessian
    hessian += objective.penalty.curvature(block, objective, params)
    active = objective.penalty.active(params)
    if objective.free is not None:
        active = objective.free if active is None else active & objective.free
    if active is not None:
        imbalance = jnp.where(active, imbalance, 0)
    return params, -solve_definite(Cholesky().restrict(hessian, active), imbalance)
