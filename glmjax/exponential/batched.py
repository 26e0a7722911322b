"""The one-row functions of a prepared family, mapped over the leading axes of their arguments."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.exponential import calculus, conjugate, inverse_mean

if TYPE_CHECKING:
    from glmjax.exponential.family import Family


def over_rows(function: Callable[..., Any], family: "Family", *arguments: tuple[Array, int]) -> Any:
    """Map `function(family, *rows)` over a batch. Each argument comes with the rank of one of its rows.

    Arrays of shape values broadcast against the last batch axis.
    """
    arrays = [calculus.floating(array) for array, _ in arguments]
    dtype = jnp.result_type(*arrays)
    splits = [array.ndim - rank for array, (_, rank) in zip(arrays, arguments, strict=True)]
    models = jnp.broadcast_shapes(*(jnp.shape(value) for value in family.bound.values()))
    batch = jnp.broadcast_shapes(models, *(a.shape[:at] for a, at in zip(arrays, splits, strict=True)))

    def flat(array: Array, at: int) -> Array:
        row = array.shape[at:]
        return jnp.broadcast_to(array.astype(dtype), batch + row).reshape(math.prod(batch), *row)

    rows = [flat(array, at) for array, at in zip(arrays, splits, strict=True)]
    if models:
        result = jax.vmap(function)(jax.tree.map(lambda leaf: flat(leaf, 1), family), *rows)
    else:
        result = jax.vmap(functools.partial(function, family))(*rows)
    return jax.tree.map(lambda leaf: leaf.reshape(batch + leaf.shape[1:]), result)


def response_rank(family: "Family", y: Array, eta: Array) -> int:
    """Return 1 if one row's response is a vector and 0 if it is a number."""
    if family.facts.statistic is None:
        return int(family.is_vector)
    wanted = jnp.shape(eta)[jnp.ndim(eta) - family.is_vector :]
    try:
        return int(jax.eval_shape(family.statistic, 1.0).shape != wanted)
    except (IndexError, TypeError, ValueError):  # T indexes the columns of its row.
        return 1


@functools.partial(jax.jit, static_argnames="order")
def cumulant(family: "Family", eta: Array, order: int) -> Array:
    """Return a derivative of A for each eta."""

    def one(family: "Family", eta: Array) -> Array:
        invalid = jnp.isnan(family.log_partition(eta))
        return calculus.cumulant(family.log_partition, eta, order) + jnp.where(invalid, jnp.nan, 0)

    return over_rows(one, family, (eta, family.is_vector))


@jax.jit
def natural(family: "Family", mean: Array) -> Array:
    """Return the eta for each mean."""
    return over_rows(inverse_mean.natural, family, (mean, family.is_vector))


@jax.jit
def deviance(family: "Family", y: Array, eta: Array) -> Array:
    """Return the unit deviance for each row."""

    def one(family: "Family", y: Array, eta: Array) -> Array:
        return conjugate.unit_deviance(family, family.statistic(y), eta)

    return over_rows(one, family, (y, response_rank(family, y, eta)), (eta, family.is_vector))
