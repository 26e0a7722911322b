"""One row's loss, A(eta) - eta . T(y), and its derivatives in the linear predictor, by autodiff."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.linalg import matmul, solve_definite

_FAR = 10  # nearer to zero, an infinite eta is the edge of a link such as the identity, where the slope is not zero


class Row(NamedTuple):
    """What the solver and the diagnostics need of one row, at weight one."""

    loss: Array
    slope: Array
    observed: Array  # the second derivative of the loss
    expected: Array  # its expectation over y
    pearson: Array
    loss_size: Array  # the size of the terms that cancel in `loss`, which sets its rounding error


def derivatives(function: Callable[[Array], Array], x: Array) -> tuple[Array, Array, Array]:
    """The value and first two derivatives of a scalar function of a scalar, in one forward pass."""
    one = jnp.ones_like(x)
    (value, first), (_, second) = jax.jvp(lambda x: jax.jvp(function, (x,), (one,)), (x,), (one,))
    return value, first, second


def row_terms(likelihood: Likelihood, predictor: Array, t: Array) -> Row:
    """Evaluate one row. The loss is NaN where `predictor` gives no valid distribution."""
    return _vector_terms(likelihood, predictor, t) if predictor.ndim else _scalar_terms(likelihood, predictor, t)


def _scalar_terms(likelihood: Likelihood, predictor: Array, t: Array) -> Row:
    eta, rate, bend = derivatives(likelihood.eta, predictor)
    value, mean, variance = derivatives(likelihood.family.log_partition, eta)
    excess = mean - t
    expected = variance * rate * rate
    loss = value - eta * t
    row = Row(
        loss=loss,
        slope=excess * rate,
        observed=expected if likelihood.linear else expected + excess * bend,
        expected=expected,
        pearson=jnp.where(excess == 0, 0, excess * (excess / variance)),
        # Far in a tail the terms cancel exactly, however large they are.
        loss_size=jnp.where(loss == 0, 0, abs(value) + abs(eta * t)),
    )
    return row if likelihood.linear else _at_limit_if_overflowed(likelihood, predictor, eta, t, row)


def _at_limit_if_overflowed(likelihood: Likelihood, predictor: Array, eta: Array, t: Array, row: Row) -> Row:
    """A link can send eta to infinity, as cloglog does from 710 on. A response on that edge is then fitted exactly."""
    domain = likelihood.family.domain_as(eta.dtype)
    edge = jnp.where(eta > 0, domain.mean_upper, domain.mean_lower)
    conjugate = jnp.where(eta > 0, domain.conjugate_upper, domain.conjugate_lower)
    exact = jnp.isinf(eta) & (t == edge) & (abs(predictor) > _FAR)
    return jax.tree.map(partial(jnp.where, exact), Row(-conjugate, *[jnp.zeros_like(eta)] * 5), row)


def _vector_terms(likelihood: Likelihood, eta: Array, t: Array) -> Row:
    value, mean = jax.value_and_grad(likelihood.family.log_partition)(eta)
    variance = jax.hessian(likelihood.family.log_partition)(eta)
    excess = mean - t
    return Row(
        loss=value - matmul(eta, t),
        slope=excess,
        observed=variance,
        expected=variance,
        pearson=matmul(excess, solve_definite(variance, excess)),
        loss_size=abs(value) + abs(eta * t).sum(),
    )
