"""The objective: the rows' losses, summed through a design, plus a penalty's term."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

from jax.tree_util import register_dataclass

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, choose, expand, namespace
from glmjax.runtime.linalg import shifted_root
from glmjax.solver.block import Block, Sums, Total, block_slopes, sum_rows
from glmjax.solver.information import Cholesky, Form

_LEAST_CURVATURE = 0.01  # of a row, as a share of its expectation, where nothing would notice an indefinite Hessian


@register_dataclass
@dataclass(frozen=True)
class Term:
    """A penalty as the solver sees it. This one is zero; `glmjax.penalties` has the others.

    Attributes:
        reads_information: Whether it is a function of the information, which every evaluation must then bring.
        keeps_finite: Whether the optimum exists even for separated data, so that slow steps are no sign of drift.
        ties_columns: Whether it changes when the columns are combined, so that they must stay as they are.
    """

    reads_information: ClassVar[bool] = False
    keeps_finite: ClassVar[bool] = False
    ties_columns: ClassVar[bool] = False

    @property
    def is_smooth(self) -> bool:
        """Whether it has a gradient everywhere. If not, `add` leaves the rest to `proximal_step`."""
        return True

    @property
    def is_valid(self) -> Values:
        """For a term whose numbers were traced, and so could not be checked."""
        return True

    def for_rows(self, block: Block) -> Self:
        """The term for one model, whose rows are all in `block`."""
        return self

    def scaled(self, factor: Values) -> Self:
        """The term times a number."""
        return self

    def add(self, total: Total, objective: "Objective", params: Values, sums: Sums, expected: Values) -> Sums:
        """Add its value, and its smooth part's gradient and curvature. With `expected`, the latter is information."""
        return sums

    def proximal_step(self, hessian: Values, gradient: Values, params: Values) -> Values:
        """The d that minimises g'd + d'Hd / 2 plus the part that is not smooth at params + d. It sets exact zeros."""
        raise NotImplementedError

    def optimality(self, block: Block, objective: "Objective", params: Values, score: Values) -> Values:
        """What is zero at the optimum in the `active` coefficients, given the loss's gradient. Differentiable."""
        return score

    def curvature(self, block: Block, objective: "Objective", params: Values) -> Values:
        """Its exact Hessian in the `active` coefficients."""
        return 0

    def active(self, params: Values) -> Values | None:
        """The coefficients that move when the problem does. None for all."""
        return None


@register_dataclass
@dataclass(frozen=True)
class Objective:
    """What is minimised, apart from the data."""

    likelihood: Likelihood
    free: Values | None = None  # the flat coefficients that the model has; the others stay at their start
    penalty: Term = field(default_factory=Term)
    form: Form = field(default_factory=Cholesky)

    @property
    def has_one_curvature(self) -> bool:
        """Whether the Hessian that steps use is already the information that the fit ends on."""
        return self.is_joint or (self.likelihood.linear and not self.penalty.reads_information)

    @property
    def is_joint(self) -> bool:
        """Whether the likelihood is a joint one, which has only the observed information."""
        return isinstance(self.likelihood, JointLikelihood)

    def factor(self, hessian: Values) -> tuple[Values, Values, Values]:
        """The metric; whether the Hessian is definite; and whether the metric gives a way down all the same.

        Where an ordinary model's Hessian is not definite, the loop asks for the expected information.
        """
        metric, definite = self.form.factor(hessian)
        if not self.is_joint:
            return metric, definite, definite
        metric, usable = shifted_root(hessian, metric, definite)
        return metric, definite, usable


def block_sums(block: Block, likelihood: Likelihood, form: Form, params: Values, expected: Values) -> Sums:
    """One block's sums, with the expected information or else the observed Hessian."""
    rows = block.rows(likelihood, params)
    curvature = rows.expected
    if not (likelihood.linear or block.is_vector):
        observed = rows.observed
        if not form.is_factorised:
            observed = namespace(observed).maximum(observed, _LEAST_CURVATURE * rows.expected)
        curvature = choose(expected, curvature, observed)
    return sum_rows(block, likelihood, rows)._replace(hessian=form.sum(block, curvature))


def evaluate(total: Total, objective: Objective, params: Values, with_hessian: bool, expected: Values) -> Sums:
    """Evaluate the whole objective."""
    if with_hessian:
        sums = total(block_sums, objective.likelihood, objective.form, params, expected)
    else:
        sums = total(block_slopes, objective.likelihood, params)
    sums = objective.penalty.add(total, objective, params, sums, expected)
    if objective.free is not None:
        is_free = expand(objective.free, sums.gradient)
        sums = sums._replace(gradient=namespace(sums.gradient).where(is_free, sums.gradient, 0))
    if with_hessian:
        sums = sums._replace(hessian=objective.form.restrict(sums.hessian, objective.free))
    return sums
