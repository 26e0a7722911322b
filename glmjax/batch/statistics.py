"""What is computed on the device for one fitted model, at its `params`. `Engine.measure` maps these over a batch."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.batch.kernels import Inputs, Values, read, to_user
from glmjax.designs.kernels import information
from glmjax.exponential.conjugate import loss_difference, unit_deviance
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.nuisance import DISPERSION, row_score, with_shape
from glmjax.fitting.separation import tail
from glmjax.solver.linalg import inverse_root, matmul, unwhiten, whiten
from glmjax.solver.objective import Block
from glmjax.solver.row import Row, row_terms


def _etas(model: Likelihood, block: Block, params: Array) -> Array:
    return jax.vmap(model.eta)(block.predictor(params))


class ResidualSums(NamedTuple):
    """Sums over a model's rows, each counted as often as its frequency weight says."""

    deviance: Values
    pearson: Values  # of the squares of the Pearson residuals
    fourth_powers: Values  # of the same residuals


def residual_sums(inputs: Inputs) -> ResidualSums:
    model, seen = read(inputs)
    block = seen.block
    deviances = jax.vmap(partial(unit_deviance, model.family))(block.t, _etas(model, block, inputs["params"]))
    rows = jax.vmap(partial(row_terms, model))(block.predictor(inputs["params"]), block.t)
    squares = block.weigh(rows.pearson)
    fourth_powers = squares**2 / jnp.where(seen.frequency > 0, seen.frequency, 1)
    return ResidualSums(block.weigh(deviances).sum(), squares.sum(), fourth_powers.sum())


def deviance_gained(inputs: Inputs) -> Array:
    """Twice the loss at `reduced` less that at `params`."""
    model, seen = read(inputs)
    reduced, full = (_etas(model, seen.block, inputs[name]) for name in ("reduced", "params"))
    return 2 * seen.block.weigh(jax.vmap(partial(loss_difference, model.family))(seen.block.t, reduced, full)).sum()


class Tails(NamedTuple):
    """What the separation test needs of each row."""

    t: Array
    weights: Array
    frequency: Array
    fitted: Array | tuple[Array, Array]  # a vector family's eta, or a scalar family's mean and variance


def tails(inputs: Inputs) -> Tails:
    model, seen = read(inputs)
    predictor = seen.block.predictor(inputs["params"])
    fitted = predictor if model.family.is_vector else jax.vmap(partial(tail, model))(predictor)
    return Tails(seen.block.t, seen.block.weights, seen.frequency, fitted)


def eta_spread(inputs: Inputs) -> Array:
    """The fitted etas of the rows where each component is least and greatest."""
    model, seen = read(inputs)
    etas = _etas(model, seen.block, inputs["params"]).reshape(len(seen.block.t), -1)
    used = seen.block.weights[:, None] > 0
    ends = jnp.where(used, etas, jnp.inf).argmin(0), jnp.where(used, etas, -jnp.inf).argmax(0)
    return etas[jnp.concatenate(ends)]


def _damped_root(block: Block, free: Array | None, curvature: Array) -> Array:
    """An inverse root of X' W X that passes over directions without information: aliased, separated or not free."""
    matrix = information(block.design, block.weigh(curvature))
    damping = jnp.finfo(matrix.dtype).eps ** 0.8 * jnp.diagonal(matrix)
    if free is not None:
        matrix = jnp.where(free[:, None] & free, matrix, 0)
    root = inverse_root(matrix + jnp.diag(jnp.where(jnp.diagonal(matrix) > 0, damping, 1)))[0]
    return root if free is None else root * free


def contrast_root(inputs: Inputs) -> Array:
    """A root of the unscaled covariance of `contrasts` @ coefficients."""
    model, seen = read(inputs)
    rows = jax.vmap(partial(row_terms, model))(seen.block.predictor(inputs["params"]), seen.block.t)
    return matmul(inputs["contrasts"], to_user(inputs, _damped_root(seen.block, inputs.get("free"), rows.expected)))


@dataclass(frozen=True)
class ShapeScore:
    """The profile score of a shape parameter, and the sum of its rows' squares."""

    name: str
    cox_reid: bool

    def __call__(self, inputs: Inputs) -> tuple[Array, Array]:
        model, seen = read(inputs)
        block, predictor = seen.block, seen.block.predictor(inputs["params"])
        score = partial(row_score, self.name, model, inputs["shape"].get(DISPERSION, 1.0))
        rows = jnp.where(block.weights > 0, jax.vmap(score)(seen.y, block.t, predictor, seen.prior, seen.trials), 0)
        squares = rows**2 if model.family.dispersion else rows**2 / jnp.where(seen.prior > 0, seen.prior, 1)
        total = matmul(seen.frequency, rows)
        if self.cox_reid and self.name != DISPERSION:
            total += _cox_reid_slope(model, block, predictor, self.name, inputs.get("free"))
        return total, matmul(seen.frequency, squares)


def _cox_reid_slope(model: Likelihood, block: Block, predictor: Array, name: str, free: Array | None) -> Array:
    """The derivative of -log det(X' W X) / 2 in a shape parameter, with the coefficients following it."""

    def terms(value: Array, predictor: Array) -> Row:
        return jax.vmap(partial(row_terms, with_shape(model, name, value)))(predictor, block.t)

    value = jnp.asarray(model.family.bound[name], predictor.dtype)
    rows, linear = jax.linearize(terms, value, predictor)
    direct = linear(jnp.ones_like(value), jnp.zeros_like(predictor))
    # One call for both: two batched LAPACK calls that can run side by side may deadlock.
    observed, expected = jax.vmap(partial(_damped_root, block, free))(jnp.stack([rows.observed, rows.expected]))
    root = jnp.where(jnp.isfinite(observed).all(), observed, expected)
    follow = -unwhiten(root, whiten(root, block.design.rmatvec(block.weigh(direct.slope)).ravel()))
    moved = linear(jnp.zeros_like(value), block.design.predict(follow.reshape(-1, *predictor.shape[1:])))
    change = information(block.design, block.weigh(direct.expected + moved.expected))
    return -(matmul(change, expected) * expected).sum() / 2
