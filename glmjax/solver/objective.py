"""The objective: rows' losses summed through a design, plus any penalty."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.tree_util import register_dataclass

from glmjax.designs.kernels import Design, information, information_diagonal
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.linalg import inverse_root, matmul
from glmjax.solver.row import Row, derivatives, row_terms

# Generous rounding errors, in units of the last place.
_LOSS_ULPS = 64
_SLOPE_ULPS = 16


class Block(NamedTuple):
    """Some rows of the data. A row of weight zero may hold anything finite."""

    design: Design
    t: Array
    weights: Array
    offset: Array

    def predictor(self, params: Array) -> Array:
        return self.design.predict(params.reshape(-1, *self.t.shape[1:])) + self.offset

    def weigh(self, terms: Array) -> Array:
        weights = self.weights.reshape(-1, *(1,) * (terms.ndim - 1))
        return jnp.where(weights > 0, weights * terms, 0)


class Sums(NamedTuple):
    """The objective at one point. Every field adds up over blocks."""

    loss: Array
    gradient: Array
    hessian: Array | None
    pearson: Array
    loss_size: Array  # of the terms that cancel in `loss`

    def equals_loss(self, other: Array) -> Array:
        """Whether another loss differs from this one by no more than rounding."""
        return abs(self.loss - other) <= _LOSS_ULPS * jnp.finfo(self.loss.dtype).eps * self.loss_size

    @property
    def decrement_error(self) -> Array:
        """A bound on the Newton decrement that rounding errors in the rows' slopes could make by themselves."""
        return (_SLOPE_ULPS * jnp.finfo(self.loss.dtype).eps) ** 2 * self.loss_size


@register_dataclass
@dataclass(frozen=True)
class Objective:
    """What is minimised, apart from the data. Coefficients are flat: (p,) or (p k,)."""

    likelihood: Likelihood
    free: Array | None = None  # coefficients that the model has; the others stay at their start
    ridge: Array | None = None
    lasso: Array | None = None
    firth: Array | None = None  # the dispersion that multiplies Firth's penalty
    diagonal: bool = field(default=False, metadata={"static": True})  # too wide for a Hessian

    @property
    def one_curvature(self) -> bool:
        """Whether the Hessian that steps use is already the expected information."""
        return self.likelihood.linear and self.firth is None


# total(kernel, *args) is the sum of kernel(block, *args) over all the data, wherever it lies.
Total = Callable[..., Any]


def when(condition: Array | bool, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
    """`lax.cond` that compiles one branch alone if the condition is already known."""
    if isinstance(condition, bool):
        return then() if condition else otherwise()
    return lax.cond(condition, then, otherwise)


def block_slopes(block: Block, objective: Objective, params: Array) -> Sums:
    """One block's sums without the Hessian."""
    return _block_sums(block, objective, params)[0]


def block_sums(block: Block, objective: Objective, params: Array, expected: Any) -> Sums:
    """One block's sums, with the expected information or else the observed Hessian."""
    sums, rows = _block_sums(block, objective, params)
    curvature = rows.expected
    if not objective.likelihood.linear:
        observed = rows.observed
        if objective.diagonal or objective.lasso is not None:
            # Nothing is factorised on these routes, so nothing would notice an indefinite Hessian.
            observed = jnp.maximum(observed, rows.expected / 100)
        curvature = jnp.where(expected, curvature, observed)
    form = information_diagonal if objective.diagonal else information
    return sums._replace(hessian=form(block.design, block.weigh(curvature)))


def _rows_at(block: Block, likelihood: Likelihood, params: Array) -> Row:
    """Each row's terms, with slopes that lose nothing to a large intercept or offset.

    Added to a large level, the other columns' small effects are rounded away. Dekker's two-sum recovers what was
    lost, and a first-order Taylor step gives it back to the slope.
    """
    evaluate_rows = jax.vmap(partial(row_terms, likelihood))
    if block.t.ndim > 1:
        return evaluate_rows(block.predictor(params), block.t)
    level, effects = block.design.predict_parts(params)
    level += block.offset
    predictor = level + effects
    lost = effects - (predictor - level)
    rows = evaluate_rows(predictor, block.t)
    return rows._replace(slope=rows.slope + rows.observed * lost)


def _block_sums(block: Block, objective: Objective, params: Array) -> tuple[Sums, Row]:
    rows = _rows_at(block, objective.likelihood, params)
    loss = block.weigh(rows.loss).sum()
    sums = Sums(
        loss=loss,
        gradient=block.design.rmatvec(block.weigh(rows.slope)).ravel(),
        hessian=None,
        pearson=block.weigh(rows.pearson).sum() if objective.likelihood.family.dispersion else jnp.zeros_like(loss),
        loss_size=block.weigh(rows.loss_size).sum(),
    )
    return sums, rows


def block_firth(block: Block, likelihood: Likelihood, params: Array, root: Array) -> tuple[Array, Array]:
    """The gradient of -log det(X' W X) / 2, from A's third derivative, and a bound on its Hessian."""

    def variance(predictor: Array) -> Array:
        return row_terms(likelihood, predictor, jnp.zeros_like(predictor)).expected

    value, first, second = jax.vmap(partial(derivatives, variance))(block.predictor(params))
    spread = (block.design.predict(root) ** 2).sum(1) / 2
    bound = jnp.maximum(jnp.where(value > 0, first * (first / value), 0) - second, 0)
    return -block.design.rmatvec(block.weigh(spread * first)), block.design.gram(block.weigh(spread * bound))


def evaluate(total: Total, objective: Objective, params: Array, hessian: bool, expected: Any) -> Sums:
    """Evaluate the whole objective. Its gradient and Hessian leave out the lasso, which has none."""
    sums = total(block_sums, objective, params, expected) if hessian else total(block_slopes, objective, params)
    if objective.firth is not None:
        root, sums = _add_firth_value(objective, sums)
        gradient, bound = total(block_firth, objective.likelihood, params, root)
        sums = sums._replace(
            gradient=sums.gradient + objective.firth * gradient,
            hessian=sums.hessian + jnp.where(expected, 0, objective.firth) * bound,
        )
    return _complete(objective, params, sums)


def restrict(hessian: Array, free: Array | None) -> Array:
    """The symmetric part, with the identity in the place of coefficients that the model does not have."""
    hessian = (hessian + hessian.T) / 2
    if free is None:
        return hessian
    if hessian.ndim == 1:
        return jnp.where(free, hessian, 1)
    return jnp.where(free[:, None] & free, hessian, jnp.eye(len(free), dtype=hessian.dtype))


@jax.jit
def _add_firth_value(objective: Objective, sums: Sums) -> tuple[Array, Sums]:
    assert sums.hessian is not None and objective.firth is not None
    root, _ = inverse_root(restrict(sums.hessian, objective.free))
    terms = objective.firth * jnp.log(jnp.diagonal(root))
    return root, sums._replace(loss=sums.loss + terms.sum(), loss_size=sums.loss_size + abs(terms).sum())


@jax.jit
def _complete(objective: Objective, params: Array, sums: Sums) -> Sums:
    penalty, gradient, hessian = jnp.zeros_like(sums.loss), sums.gradient, sums.hessian
    if objective.ridge is not None:
        penalty += matmul(objective.ridge, params**2) / 2
        gradient += objective.ridge * params
        if hessian is not None:
            hessian += objective.ridge if objective.diagonal else jnp.diag(objective.ridge)
    if objective.lasso is not None:
        penalty += matmul(objective.lasso, abs(params))
    return sums._replace(
        loss=sums.loss + penalty,
        loss_size=sums.loss_size + penalty,
        gradient=gradient if objective.free is None else jnp.where(objective.free, gradient, 0),
        hessian=None if hessian is None else restrict(hessian, objective.free),
    )


def total_of(data: Block | tuple[Block, ...]) -> Total:
    """The `Total` of data on the device: one block, or stacks of blocks of equal shape."""

    def total(kernel: Callable[..., Any], *args: Any) -> Any:
        if isinstance(data, Block):
            return kernel(data, *args)
        parts = [lax.map(lambda block: kernel(block, *args), stack) for stack in data]
        return jax.tree.map(lambda *leaves: sum(leaf.sum(0) for leaf in leaves), *parts)

    return total
