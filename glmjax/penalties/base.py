"""What the rest of the package asks of a penalty."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Protocol, Self

import jax
import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values
from glmjax.runtime.precision import is_traced
from glmjax.solver.block import Block, Sums, Total
from glmjax.solver.objective import Objective, Term


class NamedColumns(Protocol):
    """A design's columns, as a penalty sees them."""

    @property
    def names(self) -> list[str]: ...

    @property
    def has_intercept(self) -> bool: ...

    @property
    def terms(self) -> Mapping[str, list[int]]: ...


class Penalty:
    """A penalty as users give it.

    Attributes:
        shrinks: Whether it biases the estimates towards zero on purpose, so that they have no standard errors.
        scales_with_dispersion: Whether its term is multiplied by the dispersion, which must then be iterated to.
        fewest_iterations: The least that `max_iter` is by default.
    """

    shrinks: ClassVar[bool] = False
    scales_with_dispersion: ClassVar[bool] = False
    fewest_iterations: ClassVar[int] = 0

    @property
    def is_zero(self) -> bool:
        """Whether the fit is the same without it."""
        return False

    def check(self, likelihood: Likelihood, size: int, estimated: tuple[str, ...]) -> None:
        """Raise a ValueError if it cannot go with this likelihood, `size` coefficients and these estimated shapes."""

    def unit_term(self, columns: NamedColumns) -> Term:
        """Its term in the objective, at a strength of one."""
        raise NotImplementedError

    def scale(self, unit_term: Term) -> Term:
        """That term at this penalty's strength."""
        return unit_term

    def describe(self) -> str:
        """How the summary shows it."""
        raise NotImplementedError


class Shrinkage(Penalty):
    """A penalty that adds `strength` times a function of the coefficients to the weighted mean loss.

    A subclass is a frozen dataclass with these two fields. That and `unit_term` make it work in `glm`, `fit`,
    `fit_many`, `solve`, `path` and `cross_validate`.
    """

    strength: float
    standardize: bool

    shrinks = True

    def __post_init__(self) -> None:
        # A traced strength, for derivatives through `solve`, has a shape but no value to look at.
        strength: Any = self.strength if is_traced(self.strength) else np.asarray(self.strength)
        if strength.shape != () or strength.dtype.kind not in "iuf":
            raise ValueError(f"strength must be one number, not {self.strength!r}. For several, use gj.path.")
        if not is_traced(strength) and not 0 <= strength < np.inf:
            raise ValueError(f"strength must be finite and not negative, not {self.strength}.")
        if not isinstance(self.standardize, bool | np.bool):
            raise ValueError(f"standardize must be True or False, not {self.standardize!r}.")

    @property
    def is_zero(self) -> bool:
        return not is_traced(self.strength) and bool(self.strength == 0)

    def at(self, strength: float) -> Self:
        """The same penalty at another strength."""
        return replace(self, strength=strength)  # type: ignore[type-var]

    def unit_term(self, columns: NamedColumns) -> "ShrinkageTerm":
        raise NotImplementedError

    def scale(self, unit_term: Term) -> Term:
        return unit_term.scaled(self.strength if is_traced(self.strength) else float(self.strength))


@dataclass(frozen=True, kw_only=True)
class ShrinkageTerm(Term):
    """The term of a `Shrinkage`. A subclass is a registered dataclass, whose arrays have an entry for each column.

    Attributes:
        factors: What multiplies each column's share of the penalty. Zero leaves a column alone.
        scales: The penalty is on each coefficient times its scale.
        strength: What multiplies the whole.
        standardize: Whether the scales are to be the columns' standard deviations.
    """

    factors: Values
    scales: Values
    strength: Values = 1.0
    standardize: bool = field(metadata={"static": True})

    ties_columns = True

    @property
    def sparse_share(self) -> float:
        """The share of the strength that sets coefficients to zero."""
        return 1.0

    @property
    def is_smooth(self) -> bool:
        return self.sparse_share == 0

    @property
    def is_valid(self) -> Values:
        return self.strength >= 0

    def value(self, params: Values) -> Values:
        """The penalty at flat coefficients. Its derivatives must be finite, and are read only where `active`."""
        raise NotImplementedError

    def ridge(self, params: Values) -> Values | None:
        """For each flat coefficient, the multiplier of b^2 / 2 in `value`. None if it has no such part."""
        return None

    def entry_strengths(self, gradient: Values) -> Values:
        """For each column at zero, the multiple of `sparse_share * strength` under which it would leave zero."""
        raise NotImplementedError

    def by_column(self, flat: Values) -> Values:
        """Flat coefficients with a row for each column, and a column for each component."""
        return flat.reshape(len(self.factors), -1)

    def for_coefficients(self, by_column: Values, params: Values) -> Values:
        """A value for each column, repeated for its flat coefficients."""
        return by_column.repeat(len(params) // len(self.factors))

    def take(self, columns: np.ndarray) -> Self:
        """The term for some columns, with the others at zero."""
        return jax.tree.map(lambda leaf: leaf[columns] if np.ndim(leaf) else leaf, self)

    def scaled(self, factor: Values) -> Self:
        return replace(self, strength=self.strength * factor)

    def for_rows(self, block: Block) -> Self:
        scales = block.design.scales(block.weights) if self.standardize else self.scales
        return replace(self, scales=scales).scaled(block.design.sum(block.weights))

    def add(self, total: Total, objective: Objective, params: Values, sums: Sums, expected: Values) -> Sums:
        value = self.value(params)
        sums = sums._replace(loss=sums.loss + value, loss_size=sums.loss_size + value)
        if (ridge := self.ridge(params)) is None:
            return sums
        hessian = None if sums.hessian is None else objective.form.add_diagonal(sums.hessian, ridge)
        return sums._replace(gradient=sums.gradient + ridge * params, hessian=hessian)

    def optimality(self, block: Block, objective: Objective, params: Values, score: Values) -> Values:
        return score + jax.grad(self.value)(params)

    def curvature(self, block: Block, objective: Objective, params: Values) -> Values:
        return jax.hessian(self.value)(params)


def _by_name(values: Mapping[str, Any], columns: NamedColumns, what: str) -> dict[int, Any]:
    """Values that are given for columns or terms by name, by the columns' positions."""
    positions = {name: [j] for j, name in enumerate(columns.names)} | dict(columns.terms)
    chosen: dict[int, Any] = {}
    # A column's own value overrides its term's.
    for name, value in sorted(values.items(), key=lambda item: item[0] not in columns.terms):
        if name not in positions or (columns.has_intercept and positions[name] == [0]):
            near = difflib.get_close_matches(str(name), list(positions)[int(columns.has_intercept) :], 1)
            hint = f"Did you mean {near[0]!r}?" if near else "Use the names in a fit's params."
            raise ValueError(f"The penalty's {what} name {name!r}, which is no penalised column or term. {hint}")
        chosen |= dict.fromkeys(positions[name], value)
    return chosen


def _in_order(values: Any, columns: NamedColumns, what: str) -> dict[int, Any]:
    """Values that are listed for every column but the intercept, by the columns' positions."""
    positions = range(columns.has_intercept, len(columns.names))
    if np.shape(values) != (len(positions),):
        raise ValueError(
            f"The penalty has {np.size(values)} {what} for {len(positions)} columns. "
            "Give one for each column but the intercept, or a mapping from names."
        )
    return dict(zip(positions, values, strict=True))


def by_position(values: Any, columns: NamedColumns, what: str) -> dict[int, Any]:
    """Read an option that is a mapping from names, or else a sequence."""
    return (_by_name if hasattr(values, "items") else _in_order)(values, columns, what)
