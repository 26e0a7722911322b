"""The profile score of a shape parameter, with the Newton step of the coefficients, from one pass over the rows.

Let the loss have the gradient g and the Hessian H in the coefficients, and let c be the derivative of g in the shape.
The coefficients' optimum is about -H^-1 g away, and it moves by -H^-1 c for each unit of the shape. The score there
is s + c' H^-1 g / dispersion to second order, where s is the score at the present coefficients.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.density import row_log_likelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, diagonal, dot, expand, namespace
from glmjax.runtime.linalg import add_diagonal, inverse_root, times, transposed_times
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky
from glmjax.solver.observations import Observations
from glmjax.solver.row import Row, over_rows, row_terms, with_shapes
from glmjax.solver.symptoms import UNDETERMINED_VARIANCE

DISPERSION = "(dispersion)"  # maximised over along with the shapes of a family that has one
_DAMPING_POWER = 0.8  # of eps


class ShapeTerms(NamedTuple):
    """What one pass says of one model, or of several."""

    score: Values
    correction: Values  # what the coefficients' `step` adds to the score
    information: Values  # the sum of the squares of the rows' scores
    distance: Values  # of the coefficients from their optimum, in standard errors
    step: Values  # to that optimum; None without `with_step`
    drift: Values  # the derivative of that optimum in the shape


class _RowTerms(NamedTuple):
    score: Values
    slope: Values = None
    observed: Values = None
    slope_change: Values = None  # with the shape
    expected: Values = None
    expected_change: Values = None  # with the shape
    expected_gradient: Values = None  # in the linear predictor


@dataclass(frozen=True)
class ShapeScore:
    """Computes the `ShapeTerms` of the parameter `name`.

    Attributes:
        with_step: Whether to take the coefficients as near their optimum, and not as on it.
        cox_reid: Whether to add the derivative of -log det(X' W X) / 2, with the coefficients following the shape
            (Cox and Reid 1987). It needs `with_step`.
    """

    name: str
    with_step: bool
    cox_reid: bool = False

    def __call__(
        self,
        rows: Observations,
        likelihood: Likelihood,
        predictor: Values,
        dispersion: Values,
        free: Values | None,
        is_separated: Values | None = None,
    ) -> ShapeTerms:
        block = rows.block
        xp = namespace(predictor)
        dispersions = xp.broadcast_to(dispersion, block.weights.shape)
        row = _ShapeRow(self.name, self.with_step, self.cox_reid)
        terms = over_rows(row, likelihood, predictor, rows.y, block.t, rows.prior, rows.trials, dispersions)
        scores = xp.where(block.weights > 0, terms.score, 0)
        if likelihood.family.dispersion:
            squares = scores**2
            unit = 1
        else:
            squares = scores**2 / xp.where(rows.prior > 0, rows.prior, 1)
            unit = xp.minimum(block.design.sum(block.weights), 1)  # tiny weights must not end the search sooner
        score = block.design.sum(rows.frequency * scores)
        information = block.design.sum(rows.frequency * squares) / unit
        if not self.with_step:
            zero = xp.zeros_like(score)
            return ShapeTerms(score / unit, zero, information, zero, None, None)

        root, expected_root = self._roots(block, free, terms)
        gradient = transposed_times(root, block.gradient(block.weigh(terms.slope)))
        if is_separated is not None:
            gradient = xp.where(is_separated & _diverges(block, root), 0, gradient)
        gradient_change = transposed_times(root, block.gradient(block.weigh(terms.slope_change)))
        drift = -times(root, gradient_change)
        correction = dot(gradient_change, gradient) / dispersion
        if self.cox_reid and self.name != DISPERSION:
            score = score + _cox_reid_slope(block, terms, drift, expected_root)
        distance = xp.sqrt(dot(gradient, gradient) / (dispersion * unit))
        return ShapeTerms(score / unit, correction / unit, information, distance, -times(root, gradient), drift)

    def _roots(self, block: Block, free: Values | None, terms: _RowTerms) -> tuple[Values, Values | None]:
        """Inverse roots of the Hessian, or of the information where that is indefinite; and of the information."""
        root_of = partial(damped_root, block, free)
        if not self.cox_reid:
            return root_of(terms.observed), None
        xp = namespace(terms.observed)
        if xp is np:
            observed = root_of(terms.observed)
            expected = root_of(terms.expected)
        else:  # in one call, as two batched LAPACK calls that can run side by side may deadlock
            observed, expected = jax.vmap(root_of)(jnp.stack([terms.observed, terms.expected]))
        return xp.where(xp.isfinite(observed).all((0, 1)), observed, expected), expected


@dataclass(frozen=True)
class _ShapeRow:
    """One row's terms, with derivatives in the shape at a fixed linear predictor. Equal ones share a program."""

    name: str
    with_step: bool
    cox_reid: bool

    def __call__(
        self, likelihood: Likelihood, predictor: Array, y: Array, t: Array, prior: Array, trials: Array, scale: Array
    ) -> _RowTerms:
        def at(value: Array) -> tuple[Likelihood, Array]:
            if self.name == DISPERSION:
                return likelihood, value
            return with_shapes(likelihood, {self.name: value}), scale

        def log_likelihood(value: Array) -> Array:
            moved, dispersion = at(value)
            return row_log_likelihood(moved.family, y, t, moved.eta(predictor), prior, trials, dispersion)

        def terms(value: Array, predictor: Array) -> Row:
            return row_terms(at(value)[0], predictor, t)

        value = jnp.asarray(scale if self.name == DISPERSION else likelihood.family.bound[self.name], predictor.dtype)
        one = jnp.ones_like(value)
        level, score = jax.jvp(log_likelihood, (value,), (one,))
        score = jnp.where(jnp.isfinite(level), score, jnp.nan)
        if not self.with_step:
            return _RowTerms(score)
        if not self.cox_reid:
            row, change = jax.jvp(lambda value: terms(value, predictor), (value,), (one,))
            return _RowTerms(score, row.slope, row.observed, change.slope)
        row, linear = jax.linearize(terms, value, predictor)
        change = linear(one, jnp.zeros_like(predictor))

        def expected_change(move: Array) -> Array:
            return linear(0 * one, move).expected

        if predictor.ndim:
            gradient = jax.vmap(expected_change, out_axes=-1)(jnp.eye(len(predictor), dtype=predictor.dtype))
        else:
            gradient = expected_change(one)
        return _RowTerms(score, row.slope, row.observed, change.slope, row.expected, change.expected, gradient)


def damped_root(block: Block, free: Values | None, curvature: Values) -> Values:
    """An inverse root of X' W X that passes over directions without information: aliased, separated or not free."""
    matrix = Cholesky().restrict(block.gram(block.weigh(curvature)), free)
    lengths = diagonal(matrix)
    damping = namespace(matrix).where(lengths > 0, np.finfo(matrix.dtype).eps ** _DAMPING_POWER * lengths, 1)
    root, _ = inverse_root(add_diagonal(matrix, damping))
    return root if free is None else root * expand(free[None], root)


def _diverges(block: Block, root: Values) -> Values:
    """Which columns of a separated model's inverse root lead to infinity. Steps along them would only lose digits."""
    lengths = block.squared_lengths()
    return (expand(lengths, root) * root**2).sum(0) > UNDETERMINED_VARIANCE


def _cox_reid_slope(block: Block, terms: _RowTerms, drift: Values, root: Values) -> Values:
    """-trace(I^-1 dI) / 2, where the information I has the inverse root `root`, and dI is its total derivative."""
    xp = namespace(drift)
    moves = block.design.predict(block.by_column(drift))
    if block.is_vector:
        through_predictor = (terms.expected_gradient * moves[:, None, None]).sum(-1)
    else:
        through_predictor = terms.expected_gradient * moves
    change = block.gram(block.weigh(terms.expected_change + through_predictor))
    with jax.default_matmul_precision("highest"):
        return -(xp.einsum("ij...,jk...->ik...", change, root) * root).sum((0, 1)) / 2
