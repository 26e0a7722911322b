"""A block of rows, and the sums over it that the solver needs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax

from glmjax.designs.kernels import Design, block_gram
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace
from glmjax.solver.row import Row, over_rows, weighted_row

# Generous rounding errors, in units of the last place.
_LOSS_ULPS = 64
_SLOPE_ULPS = 16


class Block(NamedTuple):
    """Some rows of the data. A row of weight zero may hold anything finite.

    Coefficients are flat: (p,), or (p k,) for a vector family. On the host, a scalar family's rows may be those of
    m models on one design. Then `t` and `weights` are (n, m), `offset` broadcasts to that, and coefficients are (p, m).
    In a joint model each row of `t` is a packed `Observation`, and `offset` has a column for each predictor.
    """

    design: Design
    t: Values
    weights: Values
    offset: Values

    @property
    def is_vector(self) -> bool:
        return self.t.ndim > self.weights.ndim

    def by_column(self, params: Values) -> Values:
        """Flat coefficients with a row for each column of the design."""
        return params.reshape(self.design.width, *(self.offset if self.is_vector else self.t).shape[1:])

    def flat(self, by_column: Values) -> Values:
        """The inverse of `by_column`."""
        return by_column.ravel() if self.is_vector else by_column

    def predictor(self, params: Values) -> Values:
        return self.design.predict(self.by_column(params)) + self.offset

    def take_models(self, models: np.ndarray) -> "Block":
        """Some of the models of a block on the host."""
        offset = self.offset if self.offset.shape[1] == 1 else self.offset[:, models]
        return Block(self.design, self.t[:, models], self.weights[:, models], offset)

    def weigh(self, terms: Values) -> Values:
        weights = expand(self.weights, terms)
        return namespace(weights, terms).where(weights > 0, weights * terms, 0)

    def rows(self, likelihood: Likelihood, params: Values) -> Row:
        """Each row's weighted terms."""
        if self.is_vector:
            level = 0
            effects = self.design.predict(self.by_column(params))
        else:
            level, effects = self.design.predict_parts(params)
        level = namespace(effects).broadcast_to(level + self.offset, effects.shape)
        return over_rows(weighted_row, likelihood, effects, level, self.t, self.weights)

    def gradient(self, slopes: Values) -> Values:
        """X' r, as flat coefficients."""
        return self.flat(self.design.rmatvec(slopes))

    def squared_lengths(self) -> Values:
        """Of each flat coefficient's column."""
        lengths = self.design.diagonal(namespace(self.t).ones(len(self.t), self.t.dtype))
        return lengths.repeat(self.offset.shape[1]) if self.is_vector else lengths

    def gram(self, curvature: Values) -> Values:
        """X' W X, for flat coefficients."""
        return block_gram(self.design, curvature) if self.is_vector else self.design.gram(curvature)


class Sums(NamedTuple):
    """The objective at one point. Every field adds up over blocks."""

    loss: Values
    gradient: Values
    hessian: Values | None
    pearson: Values
    loss_size: Values  # of the terms that cancel in `loss`

    def equals_loss(self, other: Values) -> Values:
        """Whether another loss differs from this one by no more than rounding."""
        return abs(self.loss - other) <= _LOSS_ULPS * np.finfo(self.loss.dtype).eps * self.loss_size

    @property
    def decrement_error(self) -> Values:
        """A bound on the Newton decrement that rounding errors in the rows' slopes could make by themselves."""
        return (_SLOPE_ULPS * np.finfo(self.loss.dtype).eps) ** 2 * self.loss_size


def sum_rows(block: Block, likelihood: Likelihood, rows: Row) -> Sums:
    """The sums without the Hessian."""
    loss = rows.loss.sum(0)
    pearson = rows.pearson.sum(0) if likelihood.has_scale else namespace(loss).zeros_like(loss)
    return Sums(loss, block.gradient(rows.slope), None, pearson, rows.loss_size.sum(0))


def block_slopes(block: Block, likelihood: Likelihood, params: Values) -> Sums:
    """One block's loss and gradient."""
    return sum_rows(block, likelihood, block.rows(likelihood, params))


# total(kernel, *args) is the sum of kernel(block, *args) over all the data, wherever it lies.
Total = Callable[..., Any]


def total_of(data: Block | tuple[Block, ...]) -> Total:
    """The `Total` of one block, or of stacks of blocks of equal shape on the device."""

    def total(kernel: Callable[..., Any], *args: Any) -> Any:
        if isinstance(data, Block):
            return kernel(data, *args)
        parts = [lax.map(lambda block: kernel(block, *args), stack) for stack in data]
        return jax.tree.map(lambda *leaves: sum(leaf.sum(0) for leaf in leaves), *parts)

    return total
