"""The one-row functions of a family, mapped over the leading axes of their arguments."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential import calculus, conjugate, density, inverse_mean
from glmjax.exponential.row_family import RowFamily
from glmjax.runtime.compilation import Effort, compiled
from glmjax.runtime.precision import as_caller_wants

_FEW_VALUES = 4096  # On no more than this, XLA's optimiser takes longer than it saves.


def log_partition(family: RowFamily, eta: Any) -> Any:
    """Return A for each eta."""
    return run(_log_partition, ready_for(family, eta), eta)


def log_prob(family: RowFamily, y: Any, eta: Any, dispersion: Any, trials: Any) -> Any:
    """Return the log-density for each row."""
    return run(_log_prob, ready_for(family, eta), y, eta, dispersion, trials)


def cumulant(family: RowFamily, eta: Any, order: int) -> Any:
    """Return a derivative of A for each eta."""
    return run(_cumulant, ready_for(family, eta), eta, static=(order,))


def natural(family: RowFamily, mean: Any) -> Any:
    """Return the eta for each mean."""
    return run(_natural, ready_for(family, mean), mean)


def deviance(family: RowFamily, y: Any, eta: Any) -> Any:
    """Return the unit deviance for each row."""
    return run(_deviance, ready_for(family, eta), y, eta)


def ready_for(family: RowFamily, batch: Any) -> RowFamily:
    """Return the family sized and prepared for a batch of etas or means."""
    return family.sized_for(batch).prepared()


def run(function: Callable[..., Any], family: RowFamily, *arrays: Any, static: tuple = ()) -> Any:
    """Compile and call `function(*static, family, *arrays)`, in the precision that `as_caller_wants` sets."""

    def call(family: RowFamily, *arrays: Any) -> Any:
        are_few = all(isinstance(array, np.ndarray) and array.size <= _FEW_VALUES for array in arrays)
        effort = Effort.LEAST if are_few else Effort.FULL
        return compiled(function, effort=effort, static=len(static))(*static, family, *arrays)

    return as_caller_wants(call, family, *arrays)


def broadcast_rows(function: Callable[..., Any], family: RowFamily, *arguments: tuple[Array, int]) -> Any:
    """Map `function(family, *rows)` over a batch. Each argument comes with the rank of one of its rows.

    Arrays of shape values broadcast against the last batch axis.
    """
    arrays = [calculus.floating(array) for array, _ in arguments]
    batch_ranks = [jnp.ndim(array) - row_rank for array, row_rank in arguments]
    dtype = jnp.result_type(*arrays)
    models = jnp.broadcast_shapes(*(jnp.shape(value) for value in family.bound.values()))
    batch_shapes = [array.shape[:rank] for array, rank in zip(arrays, batch_ranks, strict=True)]
    batch = jnp.broadcast_shapes(models, *batch_shapes)

    def flat(array: Array, batch_rank: int) -> Array:
        row = array.shape[batch_rank:]
        return jnp.broadcast_to(array.astype(dtype), batch + row).reshape(math.prod(batch), *row)

    rows = [flat(array, rank) for array, rank in zip(arrays, batch_ranks, strict=True)]
    if models:
        result = jax.vmap(function)(jax.tree.map(lambda leaf: flat(leaf, 1), family), *rows)
    else:
        result = jax.vmap(functools.partial(function, family))(*rows)
    return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), result)


def _response_rank(family: RowFamily, eta: Array) -> int:
    """Return 1 if one row's response is a vector and 0 if it is a number."""
    if family.facts.statistic is None:
        return int(family.is_vector)
    shape_of_one_eta = jnp.shape(eta)[-1:] if family.is_vector else ()
    try:
        return int(jax.eval_shape(lambda y: family.statistic(y), 1.0).shape != shape_of_one_eta)
    except (IndexError, TypeError, ValueError):  # T indexes the columns of its row.
        return 1


def _log_partition(family: RowFamily, eta: Array) -> Array:
    return broadcast_rows(RowFamily.A, family, (eta, family.is_vector))


def _log_prob(family: RowFamily, y: Array, eta: Array, dispersion: Array, trials: Array) -> Array:
    arguments = (y, _response_rank(family, eta)), (eta, family.is_vector), (dispersion, 0), (trials, 0)
    return broadcast_rows(density.log_prob, family, *arguments)


def _cumulant(order: int, family: RowFamily, eta: Array) -> Array:
    def one(family: RowFamily, eta: Array) -> Array:
        is_invalid = jnp.isnan(family.A(eta))
        return calculus.cumulant(family.A, eta, order) + jnp.where(is_invalid, jnp.nan, 0)

    return broadcast_rows(one, family, (eta, family.is_vector))


def _natural(family: RowFamily, mean: Array) -> Array:
    return broadcast_rows(inverse_mean.natural, family, (mean, family.is_vector))


def _deviance(family: RowFamily, y: Array, eta: Array) -> Array:
    def one(family: RowFamily, y: Array, eta: Array) -> Array:
        return conjugate.unit_deviance(family, family.statistic(y), eta)

    return broadcast_rows(one, family, (y, _response_rank(family, eta)), (eta, family.is_vector))
