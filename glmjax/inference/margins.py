"""An average marginal effect, with its standard error by the delta method."""

from dataclasses import dataclass

import jax
import numpy as np
from jax import Array

from glmjax.designs.matrix import Matrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.result import Estimate
from glmjax.runtime.rowwise import rowwise

_ALIASED_SHARE = 1e-6  # of a gradient that may lie along an aliasing, as rounding error


@dataclass(frozen=True)
class Combination:
    """A sum of designs, each with its columns multiplied by some numbers."""

    summands: list[tuple[Matrix, np.ndarray]]

    def times(self, params: np.ndarray) -> np.ndarray:
        return np.sum([matrix.times((params.T * scales).T) for matrix, scales in self.summands], axis=0)

    def rmatvec(self, left: np.ndarray) -> np.ndarray:
        return np.sum([scales[:, None] * matrix.rmatvec(left) for matrix, scales in self.summands], axis=0)


@dataclass(frozen=True)
class UnitStep:
    """A change of the design: one, in a single column."""

    design: Matrix
    column: int

    def times(self, params: np.ndarray) -> np.ndarray:
        return np.broadcast_to(params[self.column], (self.design.n, *params.shape[1:]))

    def rmatvec(self, left: np.ndarray) -> np.ndarray:
        return np.outer(np.arange(self.design.width) == self.column, left.sum(0))


@dataclass(frozen=True)
class Effect:
    """The mean's slope along `change` at the design `start`, or its difference from `start` to `start + change`."""

    start: Matrix | Combination
    change: Combination | UnitStep
    is_slope: bool = False


@dataclass(frozen=True)
class _RowChange:
    """One row's change in the mean, with its derivatives in the linear predictor and in the shift of that."""

    is_slope: bool

    def __call__(self, likelihood: Likelihood, predictor: Array, shift: Array) -> tuple[Array, tuple[Array, Array]]:
        mean = likelihood.all_means

        def change(predictor: Array, shift: Array) -> Array:
            if self.is_slope:
                return jax.jvp(mean, (predictor,), (shift,))[1]
            return mean(predictor + shift) - mean(predictor)

        return change(predictor, shift), jax.jacfwd(change, (0, 1))(predictor, shift)


def average_effect(
    effect: Effect, estimate: Estimate, root: np.ndarray, classes: tuple | None, offset: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """For each output of the mean, the effect and its standard error. NaN if they rest on an aliased column.

    With g the gradient of the average in the coefficients, and R R' their covariance, the standard error is |g R|.

    Args:
        effect: The change of the design.
        estimate: The coefficients.
        root: R.
        classes: Those of a response of classes, each of which is an output.
        offset: Of the rows averaged over.
        shares: Their weights, which sum to 1.
    """
    predictor = effect.start.times(estimate.params) + offset
    shift = effect.change.times(estimate.params)
    likelihood = estimate.likelihood.by_position(classes)
    changes, jacobians = rowwise(_RowChange(effect.is_slope), likelihood, predictor, shift)
    by_predictor, by_shift = (shares[:, None] * jacobian.reshape(len(shares), -1) for jacobian in jacobians)
    average = np.atleast_1d(shares @ changes)

    # From (columns, outputs * components) to (outputs, flat coefficients).
    gradient = effect.start.rmatvec(by_predictor) + effect.change.rmatvec(by_shift)
    gradient = gradient.reshape(len(gradient), len(average), -1).transpose(1, 0, 2).reshape(len(average), -1)
    standard_errors = np.linalg.norm(gradient @ root, axis=1)
    aliasing = estimate.aliasing.ravel()
    is_estimable = abs(gradient @ aliasing) <= _ALIASED_SHARE * (abs(gradient) @ abs(aliasing))
    return np.where(is_estimable, [average, standard_errors], np.nan).T
