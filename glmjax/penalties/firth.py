"""Firth's (1993) penalty: minus half the log-determinant of the information, X' W X."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import register_dataclass

from glmjax.exponential.calculus import derivatives
from glmjax.exponential.likelihood import Likelihood
from glmjax.penalties.base import NamedColumns, Penalty
from glmjax.runtime.arrays import Values, diagonal, namespace
from glmjax.runtime.linalg import inverse_root
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.solver.block import Block, Sums, Total, total_of
from glmjax.solver.objective import Objective, Term, evaluate
from glmjax.solver.row import over_rows, row_terms


@dataclass(frozen=True)
class Firth(Penalty):
    """Firth's bias reduction: maximise the log-likelihood plus half the log-determinant of the information.

    Its estimates stay finite under separation. It needs a scalar family and a link that is linear in eta.

    Example:
        >>> from glmjax import fit
        >>> fit([[0.0], [0.0], [1.0], [1.0]], [0, 0, 1, 1], "bernoulli", penalty=Firth()).params.round(4).tolist()
        [-1.6094, 3.2189]
    """

    scales_with_dispersion = True
    fewest_iterations = 2_000  # its steps use a bound on the Hessian, so they converge only linearly

    def check(self, likelihood: Likelihood, size: int, estimated: tuple[str, ...]) -> None:
        family = likelihood.family
        if family.is_vector or not likelihood.linear:
            raise ValueError(
                f"Firth's penalty needs a scalar family and a link that is linear in eta, not {family.name} "
                f'with the {likelihood.link_name} link. Use link="canonical", or a ridge penalty.'
            )
        if estimated:
            raise ValueError(f"Firth's penalty needs {estimated[0]} to be known. Bind it, as in {family!r}.")
        if size > MAX_HESSIAN:
            raise ValueError(f"Firth's penalty takes at most {MAX_HESSIAN:,} columns, not {size:,}. Use ridge.")

    def unit_term(self, columns: NamedColumns) -> "FirthTerm":
        return FirthTerm(1.0)

    def describe(self) -> str:
        return "Firth"


@register_dataclass
@dataclass(frozen=True)
class FirthTerm(Term):
    dispersion: Values

    reads_information = True
    keeps_finite = True

    def scaled(self, factor: Values) -> Self:
        return replace(self, dispersion=self.dispersion * factor)

    def add(self, total: Total, objective: Objective, params: Values, sums: Sums, expected: Values) -> Sums:
        assert sums.hessian is not None
        xp = namespace(sums.hessian)
        root, _ = inverse_root(objective.form.restrict(sums.hessian, objective.free))
        log_pivots = self.dispersion * xp.log(diagonal(root))
        gradient, bound = total(_gradient_and_bound, objective.likelihood, params, root)
        return sums._replace(
            loss=sums.loss + log_pivots.sum(),
            loss_size=sums.loss_size + abs(log_pivots).sum(),
            gradient=sums.gradient + self.dispersion * gradient,
            hessian=sums.hessian + self.dispersion * xp.where(expected, 0, bound),
        )

    def optimality(self, block: Block, objective: Objective, params: Values, score: Values) -> Values:
        return evaluate(total_of(block), objective, params, True, np.True_).gradient

    def curvature(self, block: Block, objective: Objective, params: Values) -> Values:
        plain = replace(objective, penalty=Term())

        def gradient(params: Array) -> Array:
            whole, loss = (evaluate(total_of(block), each, params, True, np.True_) for each in (objective, plain))
            return whole.gradient - loss.gradient

        return jax.jacfwd(gradient)(params)


def _variance(likelihood: Likelihood, predictor: Array) -> Array:
    return row_terms(likelihood, predictor, jnp.zeros_like(predictor)).expected


def _variance_derivatives(likelihood: Likelihood, predictor: Array) -> tuple[Array, ...]:
    return derivatives(partial(_variance, likelihood), predictor)


def _gradient_and_bound(block: Block, likelihood: Likelihood, params: Values, root: Values) -> tuple[Values, Values]:
    """The penalty's gradient, and an upper bound on its Hessian.

    With working weights w, and q_i = x_i' (X' W X)^-1 x_i, the gradient is -sum(q_i w'_i x_i) / 2. The bound is
    sum(q_i max(w'_i^2 / w_i - w''_i, 0) x_i x_i') / 2.
    """
    weight, slope, curvature = over_rows(_variance_derivatives, likelihood, block.predictor(params))
    xp = namespace(weight)
    half_variance = (block.design.predict(root) ** 2).sum(1) / 2
    bound = xp.maximum(xp.where(weight > 0, slope * (slope / weight), 0) - curvature, 0)
    return -block.gradient(block.weigh(half_variance * slope)), block.gram(block.weigh(half_variance * bound))
