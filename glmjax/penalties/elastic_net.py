"""The elastic net, with the lasso and ridge as its ends."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real

import numpy as np
from jax.tree_util import register_dataclass

from glmjax.penalties.base import NamedColumns, Shrinkage, ShrinkageTerm, by_position
from glmjax.penalties.lasso import lasso_step
from glmjax.runtime.arrays import Values, dot


@dataclass(frozen=True, eq=False)
class ElasticNet(Shrinkage):
    """Add strength * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2) to the weighted mean loss.

    The intercept is not penalised.

    Args:
        strength: The size of the penalty, glmnet's lambda.
        l1_ratio: 1 is the lasso and 0 is ridge.
        factors: A multiplier of each column's penalty, as a sequence without the intercept, or as a
            mapping from column or term names, with 1 for those not named. 0 leaves a column unpenalised.
        standardize: Penalise each coefficient as if its column had unit variance. Estimates are
            reported in the columns' own units either way.

    Example:
        >>> from glmjax import fit
        >>> fit([[-1.0], [1.0]], [0.0, 4.0], "gaussian", penalty=ElasticNet(0.5)).params.round(6).tolist()
        [2.0, 1.5]
    """

    strength: float
    l1_ratio: float = 1.0
    factors: Sequence[float] | Mapping[str, float] | None = None
    standardize: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {self.l1_ratio!r}.")

    def describe(self) -> str:
        return f"elastic net, strength {self.strength:g}, l1_ratio {self.l1_ratio:g}"

    def unit_term(self, columns: NamedColumns) -> "ElasticNetTerm":
        factors = np.ones(len(columns.names))
        factors[: int(columns.has_intercept)] = 0
        if self.factors is not None:
            given = by_position(self.factors, columns, "factors")
            factors[list(given)] = list(given.values())
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("The penalty's factors must be finite and not negative.")
        return ElasticNetTerm(
            factors=factors,
            scales=np.ones_like(factors),
            standardize=bool(self.standardize),
            l1_ratio=float(self.l1_ratio),
        )


@register_dataclass
@dataclass(frozen=True, kw_only=True)
class ElasticNetTerm(ShrinkageTerm):
    l1_ratio: float = field(metadata={"static": True})

    @property
    def sparse_share(self) -> float:
        return self.l1_ratio

    def _lasso(self, params: Values) -> Values:
        """For each flat coefficient, the multiplier of |b|."""
        return self.for_coefficients(self.strength * self.l1_ratio * self.factors * self.scales, params)

    def ridge(self, params: Values) -> Values:
        return self.for_coefficients(self.strength * (1 - self.l1_ratio) * self.factors * self.scales**2, params)

    def value(self, params: Values) -> Values:
        return dot(self._lasso(params), abs(params)) + dot(self.ridge(params), params**2) / 2

    def proximal_step(self, hessian: Values, gradient: Values, params: Values) -> Values:
        return lasso_step(hessian, gradient, params, self._lasso(params))

    def active(self, params: Values) -> Values | None:
        return None if self.is_smooth else (params != 0) | (self._lasso(params) == 0)

    def entry_strengths(self, gradient: Values) -> Values:
        weights = self.strength * self.factors * self.scales
        steepest = abs(self.by_column(gradient)).max(1)
        return np.divide(steepest, weights, out=np.zeros(len(weights)), where=weights > 0)
