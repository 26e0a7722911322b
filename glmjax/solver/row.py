"""One row's loss, A(eta) - eta . T(y), and its derivatives in the linear predictor, by autodiff.

This is the only code of a fit that depends on the family. `over_rows` maps it, or any function like it, over the data.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.calculus import derivatives
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, matmul, namespace
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.linalg import solve_definite
from glmjax.runtime.precision import is_traced, on_host
from glmjax.runtime.rowwise import rowwise

_FAR = 10  # nearer to zero, an infinite eta is the edge of a link such as the identity, where the slope is not zero


class Row(NamedTuple):
    """What the solver and the diagnostics need of a row."""

    loss: Values
    slope: Values
    observed: Values  # the second derivative of the loss
    expected: Values  # its expectation over y
    pearson: Values
    loss_size: Values  # the size of the terms that cancel in `loss`, which sets its rounding error


def row_terms(likelihood: Likelihood, predictor: Array, t: Array) -> Row:
    """Evaluate one row at weight one. The loss is NaN where `predictor` gives no valid distribution."""
    if isinstance(likelihood, JointLikelihood):
        return _joint_terms(likelihood, predictor, t)
    return _vector_terms(likelihood, predictor, t) if predictor.ndim else _scalar_terms(likelihood, predictor, t)


def _scalar_terms(likelihood: Likelihood, predictor: Array, t: Array) -> Row:
    eta, eta_slope, eta_curvature = derivatives(likelihood.eta, predictor)
    value, mean, variance = derivatives(likelihood.family.A, eta)
    excess = mean - t
    expected = variance * eta_slope * eta_slope
    loss = value - eta * t
    row = Row(
        loss=loss,
        slope=excess * eta_slope,
        observed=expected if likelihood.linear else expected + excess * eta_curvature,
        expected=expected,
        pearson=jnp.where(excess == 0, 0, excess * (excess / variance)),
        # Far in a tail the terms cancel exactly, however large they are.
        loss_size=jnp.where(value == eta * t, 0, abs(value) + abs(eta * t)),
    )
    return row if likelihood.linear else _at_limit_if_overflowed(likelihood, predictor, eta, t, row)


def _at_limit_if_overflowed(likelihood: Likelihood, predictor: Array, eta: Array, t: Array, row: Row) -> Row:
    """A link can send eta to infinity, as cloglog does from 710 on. A response on that edge is then fitted exactly."""
    domain = likelihood.family.domain_as(eta.dtype)
    edge = jnp.where(eta > 0, domain.mean_upper, domain.mean_lower)
    conjugate = jnp.where(eta > 0, domain.conjugate_upper, domain.conjugate_lower)
    is_exact = jnp.isinf(eta) & (t == edge) & (abs(predictor) > _FAR)
    zero = jnp.zeros_like(eta)
    return jax.tree.map(partial(jnp.where, is_exact), Row(-conjugate, zero, zero, zero, zero, zero), row)


def _vector_terms(likelihood: Likelihood, eta: Array, t: Array) -> Row:
    value, mean = jax.value_and_grad(likelihood.family.A)(eta)
    variance = jax.hessian(likelihood.family.A)(eta)
    excess = mean - t
    return Row(
        loss=value - matmul(eta, t),
        slope=excess,
        observed=variance,
        expected=variance,
        pearson=matmul(excess, solve_definite(variance, excess)),
        loss_size=abs(value) + abs(eta * t).sum(),
    )


def _joint_terms(likelihood: JointLikelihood, predictor: Array, data: Array) -> Row:
    """The expected information would need an integral over y, so the observed one takes its place."""

    def slope_and_terms(predictor: Array) -> tuple[Array, tuple[Array, Array, Array]]:
        (loss, size), slope = jax.value_and_grad(likelihood.loss, has_aux=True)(predictor, data)
        return slope, (loss, size, slope)

    observed, (loss, size, slope) = jax.jacfwd(slope_and_terms, has_aux=True)(predictor)
    return Row(loss, slope, observed, observed, jnp.zeros_like(loss), size)


def weighted_row(likelihood: Likelihood, effects: Array, level: Array, t: Array, weight: Array) -> Row:
    """A row's terms at the linear predictor `level + effects`, times its weight. A weight of zero gives zeros.

    Added to a large intercept or offset, the other columns' small effects are rounded away. Dekker's two-sum recovers
    what was lost, and a first-order Taylor step gives it back to the slope.
    """
    predictor = level + effects
    row = row_terms(likelihood, predictor, t)
    if not predictor.ndim:
        rounded_away = effects - (predictor - level)
        row = row._replace(slope=row.slope + row.observed * rounded_away)
    elif not likelihood.has_scale:  # it would cost a factorisation in every row
        row = row._replace(pearson=jnp.zeros_like(row.loss))
    return jax.tree.map(lambda term: jnp.where(weight > 0, weight * term, 0), row)


def unit_rows(likelihood: Likelihood, predictor: Values, t: Values) -> Row:
    """Rows' terms at weight one. On the host they come from the program that the solver uses."""
    xp = namespace(predictor, t)
    rows = predictor.shape[:-1] if likelihood.is_vector else predictor.shape
    t = xp.broadcast_to(t, rows + np.shape(t)[-1:] if likelihood.is_vector else rows)
    weights = xp.ones(rows, predictor.dtype)
    return over_rows(weighted_row, likelihood, predictor, xp.zeros_like(predictor), t, weights)


def over_rows(function: Callable[..., Any], likelihood: Likelihood, *arrays: Values) -> Any:
    """Map `function(likelihood, *row)` over rows. The first array has the shape of the linear predictors.

    On the host a scalar family's arrays may be (n, m), for m models, and its shape parameters (m,).
    """
    if namespace(*arrays) is jnp or is_traced(likelihood):
        return jax.vmap(partial(function, likelihood))(*arrays)
    if likelihood.is_vector or arrays[0].ndim == 1:
        return rowwise(function, likelihood, *arrays)
    by_model = {name: values for name, values in likelihood.family.bound.items() if np.ndim(values)}
    cells = np.broadcast_arrays(*by_model.values(), *arrays)
    at_cell = _AtOwnShapes(function, tuple(by_model))
    flat = rowwise(at_cell, first_model(likelihood), *(array.ravel() for array in cells), many=True)
    return jax.tree.map(lambda leaf: leaf.reshape(*cells[0].shape, *leaf.shape[1:]), flat)


@dataclass(frozen=True)
class _AtOwnShapes:
    """A row function that is given its model's values of the shape parameters `names` before its row."""

    function: Callable[..., Any]
    names: tuple[str, ...]

    def __call__(self, likelihood: Likelihood, *values: Array) -> Any:
        shapes = dict(zip(self.names, values, strict=False))
        return self.function(with_shapes(likelihood, shapes), *values[len(self.names) :])


def with_shapes(likelihood: Likelihood, shapes: dict[str, Values]) -> Likelihood:
    """The likelihood at other shape values, with its domain kept: to differentiate, or where that does not move."""
    shapes = {name: values for name, values in shapes.items() if name in likelihood.family.bound}
    return replace(likelihood, family=likelihood.family.with_shapes(shapes)) if shapes else likelihood


def first_model(likelihood: Likelihood) -> Likelihood:
    """One of the likelihoods of many models that differ only in their shape values."""
    bound = likelihood.family.bound
    return with_shapes(likelihood, {name: values[0] for name, values in bound.items() if np.ndim(values)})


def for_all_rows(function: Callable[[Likelihood], Any], likelihood: Likelihood) -> Any:
    """`function(likelihood)`, for what depends on the family and the link alone. NumPy, unless it is traced."""
    if is_traced(likelihood):
        return function(likelihood)
    with on_host():
        return jax.device_get(quick_jit(function)(first_model(likelihood)))
