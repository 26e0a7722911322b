"""Predictions for new rows, and their confidence bands."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from jax import Array

from glmjax.designs.matrix import Matrix
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import ITERATIVE_ACCURACY
from glmjax.inference.limits import EXACT_ACCURACY, any_component, at_limit, joint_predictor
from glmjax.inference.sandwich import predictor_covariance
from glmjax.inputs.problem import Labels, checked_offsets
from glmjax.inputs.sources import new_rows
from glmjax.runtime.messages import warn
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.observations import KNOWN, RowArrays
from glmjax.tables.row_values import PerRow, one_per_row, row_values

# In a row that runs off, a class keeps its band if it has a standard error, and the fit settles its probability.
_LEAST_STANDARD_ERROR = 1e-10
_MOST_DRIFT = 1e-8  # in standard errors

SEPARATED = (
    "the data are separated and do not determine them, as for a row in the gap between the groups or, "
    "in a loaded model, near it. Refit with a penalty to predict such rows."
)

_NOT_JOINTLY = "Two effects are determined together only if a chain of training rows links them."

Report = Callable[[np.ndarray, str], None]  # is told which predictions are NaN, and why


class NewRows(NamedTuple):
    """Rows to predict. The offset is NaN where a row is incomplete."""

    matrix: Matrix
    offset: np.ndarray
    labels: pd.Index | None
    are_training: bool = False


class Band(NamedTuple):
    """Each row's mean, with its standard error and its confidence limits."""

    mean: np.ndarray
    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def check_which(which: str) -> None:
    if which not in ("mean", "linear"):
        raise ValueError(f'which must be "mean" or "linear", not {which!r}.')


def given_shifts(
    offset: PerRow | None, exposure: PerRow | None, known: Mapping[str, PerRow] | None, has_new_rows: bool
) -> dict[str, PerRow]:
    """The options of `predict` that were given, by the names in `Labels.shifts`."""
    options = {"offset": offset, "exposure": exposure} | {KNOWN + name: each for name, each in (known or {}).items()}
    given = {name: value for name, value in options.items() if value is not None}
    if given and not has_new_rows:
        raise ValueError("offset and exposure describe new rows, as `known` does, so pass those too.")
    return given


def shifts_for_new_rows(labels: Labels, given: Mapping[str, PerRow]) -> dict[str, Any]:
    """Those that were given, and the columns that the fit named. One that the model has must be among them."""
    shifts = {**labels.shifts, **given}
    for name, value in shifts.items():
        shape = name.removeprefix(KNOWN)
        if name != shape and name not in labels.shifts:
            raise ValueError(f"The model has no known values of {shape!r} by row. Leave it out of `known`.")
        if value is None and name != shape:
            raise ValueError(
                f"The model has known values of {shape}, so pass known={{{shape!r}: ...}} for the new rows."
            )
        if value is None:
            raise ValueError(f"The model was fitted with an {name}, so pass {name}=... for the new rows too.")
    return shifts


def check_known(likelihood: Likelihood, rows: RowArrays) -> None:
    """Raise a ValueError if a shape value that is known by row is outside its range. It may be missing."""
    for name, values in (rows.known or {}).items():
        likelihood.family.checked_shape(name, values[~np.isnan(values)])


def read_new_rows(labels: Labels, likelihood: Likelihood, new: object, given: Mapping[str, PerRow]) -> NewRows:
    matrix, valid, index = new_rows(labels.layout, new)
    shifts = shifts_for_new_rows(labels, given)
    pandas_index = index if isinstance(new, pd.DataFrame | pd.Series) else None
    frame = new if index is not None or labels.layout.formula else None
    values = {
        name: one_per_row(name, row_values(name, value, matrix.n, pandas_index, frame))
        for name, value in shifts.items()
    }
    check_known(likelihood, RowArrays.of(values))
    zeros = np.zeros(likelihood.predictor_shape(matrix.n))
    with np.errstate(divide="ignore"):
        offset = checked_offsets(likelihood, RowArrays.of(values), zeros.shape).total_offset(zeros)
    return NewRows(matrix, np.where(valid, offset.T, np.nan).T, index)


def _warn_of_nan(rows: np.ndarray, reason: str) -> None:
    if rows.any():
        warn(f"{rows.sum():,} of {len(rows):,} predictions are NaN, because {reason}")


def linear_predictor(
    estimate: Estimate, rows: NewRows, for_mean: bool = False, report: Report = _warn_of_nan
) -> np.ndarray:
    """The linear predictor, at its limit where the fit is separated, and NaN where the data do not determine it.

    `for_mean` is as in `at_limit`.
    """
    if isinstance(estimate.likelihood, JointLikelihood):
        predictor = joint_predictor(estimate, rows.matrix, rows.offset, for_mean)
        report(
            _has_nan(predictor) & ~_has_nan(rows.offset),
            "the fit does not determine them: they depend on aliased coefficients, or on how separated ones run off. "
            "Refit without those columns.",
        )
        return predictor
    is_wide = estimate.absorbed is not None or estimate.root is None
    if rows.are_training and is_wide and estimate.separation is not None:  # whose directions are only a bound
        return estimate.predictor.copy()
    with np.errstate(invalid="ignore"):
        predictor = rows.matrix.times(estimate.params) + rows.offset
        if estimate.aliasing.any():
            accuracy = EXACT_ACCURACY if estimate.confounded is None else ITERATIVE_ACCURACY
            aliased = any_component(rows.matrix.departure(estimate.aliasing, accuracy) != 0)
            report(
                aliased & ~_has_nan(predictor),
                "they depend on coefficients that are aliased: the training data have no such rows. "
                + ("Refit without those columns." if estimate.absorbed is None else _NOT_JOINTLY),
            )
            predictor[aliased] = np.nan
        if estimate.separation is None:
            return predictor
        limit = at_limit(estimate.separation, estimate.likelihood, rows.matrix, predictor, for_mean)
    report(_has_nan(limit) & ~_has_nan(predictor), SEPARATED)
    return limit


def predict(estimate: Estimate, labels: Labels, rows: NewRows) -> np.ndarray:
    """The `means` of new rows, with a warning for any that is NaN although the row is complete."""
    predictor = linear_predictor(estimate, rows, for_mean=True)
    predicted = means(estimate.likelihood, labels.classes, predictor)
    report_invalid_means(estimate.likelihood, predicted, predictor)
    return predicted


def means(likelihood: Likelihood, classes: tuple | None, predictor: np.ndarray) -> np.ndarray:
    """The means, or for a response of classes every class's probability."""
    if not likelihood.is_vector:
        return rowwise(Likelihood.mean, likelihood, predictor)  # the residuals share this program
    return rowwise(type(likelihood).all_means, likelihood.by_position(classes), predictor)


def band(
    estimate: Estimate,
    labels: Labels,
    root: np.ndarray,
    rows: NewRows,
    critical: float,
    of_effects: np.ndarray | None = None,
) -> Band:
    """The mean with its delta-method standard error, and limits that respect the range of the mean.

    With J the mean's derivative in the linear predictor and C that predictor's covariance, the variance is J C J'.
    """
    likelihood = estimate.likelihood
    predictor = linear_predictor(estimate, rows, for_mean=True)
    mean, jacobian = rowwise(_mean_and_jacobian, likelihood.by_position(labels.classes), predictor)
    with np.errstate(all="ignore"):
        covariance = predictor_covariance(rows.matrix, root, of_effects)
        if likelihood.is_vector and mean.ndim == 1:
            se, lower, upper = _joint_band(likelihood, predictor, mean, jacobian, covariance, critical)
        elif likelihood.is_vector:
            se = _vector_errors(estimate, rows.matrix, jacobian, covariance)
            lower, upper = likelihood.family.encoding.mean_limits(mean, critical * se)
        else:
            runs_off = np.isinf(predictor)
            predictor_se = np.where(runs_off, np.nan, np.sqrt(covariance[:, 0, 0]))
            se = np.where(runs_off, 0, abs(jacobian)) * predictor_se
            lower, upper = _scalar_limits(likelihood, predictor, mean, critical * np.copysign(predictor_se, jacobian))
    report_invalid_means(likelihood, mean, predictor)
    return Band(*(np.where(np.isnan(mean), np.nan, values) for values in (mean, se, lower, upper)))


def _mean_and_jacobian(likelihood: Likelihood, predictor: Array) -> tuple[Array, Array]:
    return likelihood.all_means(predictor), jax.jacfwd(likelihood.all_means)(predictor)


def _vector_errors(estimate: Estimate, matrix: Matrix, jacobian: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    se = np.sqrt(np.einsum("nca,nab,ncb->nc", jacobian, covariance, jacobian))
    separation = estimate.separation
    if separation is not None:
        drift = np.einsum("nca,na->nc", jacobian, matrix.departure(separation.unsettled))
        settled = (se > _LEAST_STANDARD_ERROR) & (abs(drift) < _MOST_DRIFT * se)
        runs_off = any_component(matrix.departure(separation.direction) != 0)
        se[runs_off[:, None] & ~settled] = np.nan
    return se


def _joint_band(
    likelihood: Likelihood,
    predictor: np.ndarray,
    mean: np.ndarray,
    gradient: np.ndarray,
    covariance: np.ndarray,
    critical: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The standard error and the limits of one mean of several predictors.

    The limits are the means at the two points of the predictors' confidence ellipsoid where the mean's tangent plane
    is lowest and highest. So they stay in its range, and with one predictor they are the usual ones.
    """
    direction = np.einsum("nab,nb->na", covariance, gradient)
    se = np.sqrt(np.einsum("na,na->n", gradient, direction))
    se[se == 0] = np.nan  # every predictor that the mean depends on is at a limit
    move = critical * direction / se[:, None]
    lower, upper = (rowwise(type(likelihood).all_means, likelihood, predictor + side * move) for side in (-1, 1))
    margin = critical * se
    return se, np.where(lower <= mean, lower, mean - margin), np.where(upper >= mean, upper, mean + margin)


def _scalar_limits(
    likelihood: Likelihood, predictor: np.ndarray, mean: np.ndarray, margin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the linear predictor. `margin` is negative where the mean falls with that.

    An end beyond a bound of the domain, or beyond a pole of the link, is the edge of the mean's range.
    """
    lower = rowwise(Likelihood.mean, likelihood, predictor - margin)
    upper = rowwise(Likelihood.mean, likelihood, predictor + margin)
    has_band = np.isfinite(margin + mean)
    domain = likelihood.family.domain
    assert domain is not None
    return (
        np.where(has_band & ~(lower <= mean), domain.mean_lower, lower),
        np.where(has_band & ~(upper >= mean), domain.mean_upper, upper),
    )


def _has_nan(values: np.ndarray) -> np.ndarray:
    return any_component(np.isnan(values))


def report_invalid_means(
    likelihood: Likelihood, predicted: np.ndarray, predictor: np.ndarray, report: Report = _warn_of_nan
) -> None:
    report(
        _has_nan(predicted) & ~_has_nan(predictor),
        f"their linear predictors give no valid mean under the {likelihood.link_name} link. "
        'Pass which="linear" to predict to see those.',
    )
