"""The penalties that a fit can take."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from glmjax.runtime.precision import is_traced


@dataclass(frozen=True, eq=False)
class ElasticNet:
    """Add strength * (l1_ratio * |b|_1 + (1 - l1_ratio) / 2 * |b|_2^2) to the weighted mean loss.

    The intercept is not penalised.

    Args:
        strength: the size of the penalty, glmnet's lambda.
        l1_ratio: 1 is the lasso and 0 is ridge.
        factors: a multiplier of each column's penalty, as a sequence without the intercept, or as a
            mapping from column or term names, with 1 for those not named. 0 leaves a column unpenalised.
        standardize: penalise each coefficient as if its column had unit variance. Estimates are
            reported in the columns' own units either way.
    """

    strength: float
    l1_ratio: float = 1.0
    factors: Sequence[float] | Mapping[str, float] | None = None
    standardize: bool = False

    def __post_init__(self) -> None:
        # A traced strength, for derivatives through `solve`, has a shape but no value to look at.
        strength: Any = self.strength if is_traced(self.strength) else np.asarray(self.strength)
        if strength.shape != () or strength.dtype.kind not in "iuf":
            raise ValueError(f"strength must be one number, not {self.strength!r}. For several, use gj.path.")
        if not is_traced(strength) and not 0 <= strength < np.inf:
            raise ValueError(f"strength must be finite and not negative, not {self.strength}.")
        if not (isinstance(self.l1_ratio, Real) and 0 <= self.l1_ratio <= 1):
            raise ValueError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {self.l1_ratio!r}.")
        if not isinstance(self.standardize, bool | np.bool):
            raise ValueError(f"standardize must be True or False, not {self.standardize!r}.")

    def column_factors(self, names: Sequence[str], intercept: bool, terms: Mapping[str, list[int]]) -> np.ndarray:
        """Each design column's multiplier, 0 for the intercept."""
        factors = np.ones(len(names))
        factors[: int(intercept)] = 0
        if self.factors is None:
            return factors
        if hasattr(self.factors, "items"):
            positions = {name: [j] for j, name in enumerate(names)} | dict(terms)
            # A column's own factor overrides its term's.
            for name, factor in sorted(self.factors.items(), key=lambda item: item[0] not in terms):
                if name not in positions or (intercept and positions[name] == [0]):
                    near = difflib.get_close_matches(str(name), list(positions)[int(intercept) :], 1)
                    hint = f"Did you mean {near[0]!r}?" if near else "Use the names in a fit's params."
                    raise ValueError(
                        f"The penalty's factors name {name!r}, which is no penalised column or term. {hint}"
                    )
                factors[positions[name]] = factor
        elif np.shape(self.factors) == (len(names) - intercept,):
            factors[int(intercept) :] = self.factors
        else:
            raise ValueError(
                f"The penalty has {np.size(self.factors)} factors for {len(names) - intercept} columns. "
                "Give one for each column but the intercept, or a mapping from names."
            )
        if not (np.isfinite(factors) & (factors >= 0)).all():
            raise ValueError("The penalty's factors must be finite and not negative.")
        return factors


@dataclass(frozen=True)
class Firth:
    """Firth's bias reduction: maximise the log-likelihood plus half the log-determinant of the information.

    Its estimates stay finite under separation. It needs a scalar family and a link that is linear in eta.
    """
