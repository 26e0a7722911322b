"""Predictions for new rows, and their confidence bands."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array

from glmjax.designs.matrix import Matrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.result import Estimate
from glmjax.inference.limits import any_component, at_limit
from glmjax.inference.sandwich import predictor_covariance
from glmjax.inputs.problem import Labels, row_offsets
from glmjax.inputs.response import baseline_position
from glmjax.inputs.sources import new_rows
from glmjax.runtime.messages import FitWarning
from glmjax.runtime.rowwise import rowwise
from glmjax.tables.row_values import one_per_row, row_values


@dataclass(frozen=True)
class NewRows:
    matrix: Matrix
    offset: np.ndarray  # NaN where the row is incomplete
    index: pd.Index | None


def read_new_rows(labels: Labels, likelihood: Likelihood, new: Any, given: Mapping[str, Any]) -> NewRows:
    """Read rows to predict. An offset or exposure that the model has must come with them."""
    matrix, valid, index = new_rows(labels.layout, new)
    shifts = labels.shifts | {name: value for name, value in given.items() if value is not None}
    for name, value in shifts.items():
        if value is None:
            raise ValueError(f"The model was fitted with an {name}, so pass {name}=... for the new rows too.")
    labelled = index if isinstance(new, pd.DataFrame | pd.Series) else None
    frame = new if index is not None or labels.layout.formula else None
    values = {key: one_per_row(key, row_values(key, v, matrix.n, labelled, frame)) for key, v in shifts.items()}
    return NewRows(matrix, np.where(valid, row_offsets(likelihood, values, matrix.n).T, np.nan).T, index)


def _warn_of_nan(rows: np.ndarray, reason: str) -> None:
    if rows.any():
        warnings.warn(
            f"{rows.sum():,} of {len(rows):,} predictions are NaN, because {reason}", FitWarning, stacklevel=5
        )


def linear_predictor(found: Estimate, rows: NewRows, for_mean: bool) -> np.ndarray:
    """The linear predictor, at its limit where the fit is separated, and NaN where the data do not determine it."""
    with np.errstate(invalid="ignore"):
        predictor = rows.matrix.times(found.params) + rows.offset
        if found.aliasing.any():
            accuracy = 1e-10 if found.confounded is None else 1e-4
            aliased = any_component(rows.matrix.departure(found.aliasing, accuracy) != 0)
            _warn_of_nan(
                aliased & ~any_component(np.isnan(predictor)),
                "they depend on coefficients that are aliased: the training data have no such rows. "
                "Refit without those columns.",
            )
            predictor[aliased] = np.nan
        if found.separation is None:
            return predictor
        limit = at_limit(found.separation, found.likelihood, rows.matrix, predictor, for_mean)
    _warn_of_nan(
        any_component(np.isnan(limit)) & ~any_component(np.isnan(predictor)),
        "the data are separated and do not determine them, as for a row in the gap between the groups or, "
        "in a loaded model, near it. Refit with a penalty to predict such rows.",
    )
    return limit


def predict(found: Estimate, labels: Labels, rows: NewRows, which: str) -> np.ndarray:
    """The "mean" or the "linear" predictor of each row."""
    predictor = linear_predictor(found, rows, for_mean=which == "mean")
    if which == "linear":
        return predictor
    predicted = means(found.likelihood, labels, predictor)
    _warn_of_invalid_means(found.likelihood, predicted, predictor)
    return predicted


def _warn_of_invalid_means(likelihood: Likelihood, predicted: np.ndarray, predictor: np.ndarray) -> None:
    _warn_of_nan(
        any_component(np.isnan(predicted)) & ~any_component(np.isnan(predictor)),
        f"their linear predictors give no valid mean under the {likelihood.link_name} link. "
        'Pass which="linear" to predict to see those.',
    )


def means(likelihood: Likelihood, labels: Labels, predictor: np.ndarray) -> np.ndarray:
    """The means, or for a categorical family every class's probability."""
    return rowwise(shown_mean(likelihood, labels), likelihood, predictor)


def shown_mean(likelihood: Likelihood, labels: Labels) -> Any:
    """The function of (model, linear predictor) that `predict` reports."""
    if not likelihood.family.facts.categorical:
        return Likelihood.mean
    return _ClassProbabilities(baseline_position(likelihood.family, labels.classes or ()))


@dataclass(frozen=True)
class _ClassProbabilities:
    baseline: int

    def __call__(self, likelihood: Likelihood, eta: Array) -> Array:
        # One minus the others would lose a small probability; T is zero for the baseline, so it is exp(-A).
        rest = jnp.exp(-likelihood.family.log_partition(eta))
        return jnp.insert(likelihood.mean(eta), self.baseline, rest)


@dataclass(frozen=True)
class _WithJacobian:
    function: Any

    def __call__(self, likelihood: Likelihood, predictor: Array) -> tuple[Array, Array]:
        return self.function(likelihood, predictor), jax.jacfwd(self.function, 1)(likelihood, predictor)


def band(found: Estimate, labels: Labels, root: np.ndarray, rows: NewRows, critical: float) -> dict[str, np.ndarray]:
    """The mean with its delta-method standard error, and limits that respect the range of the mean."""
    likelihood = found.likelihood
    predictor = linear_predictor(found, rows, for_mean=True)
    mean, rate = rowwise(_WithJacobian(shown_mean(likelihood, labels)), likelihood, predictor)
    with np.errstate(all="ignore"):
        spread = predictor_covariance(rows.matrix, root)
        if predictor.ndim == 2:
            se = np.sqrt(np.einsum("nca,nab,ncb->nc", rate, spread, rate))
            if found.separation is not None:
                # A class that survives in a row that runs off keeps its band, if the other rows settle it.
                drift = np.einsum("nca,na->nc", rate, rows.matrix.departure(found.separation.unsettled))
                settled = (se > 1e-10) & (abs(drift) < 1e-8 * se)
                runs_off = any_component(rows.matrix.departure(found.separation.direction) != 0)
                se[runs_off[:, None] & ~settled] = np.nan
            lower, upper = _vector_limits(likelihood, mean, critical * se)
        else:
            width = np.where(np.isinf(predictor), np.nan, np.sqrt(spread[:, 0, 0]))
            se = np.where(np.isinf(predictor), 0, abs(rate)) * width
            lower, upper = _scalar_limits(likelihood, predictor, mean, critical * np.copysign(width, rate))
    _warn_of_invalid_means(likelihood, mean, predictor)
    parts = {"mean": mean, "se": se, "lower": lower, "upper": upper}
    return {name: np.where(np.isnan(mean), np.nan, values) for name, values in parts.items()}


def _vector_limits(likelihood: Likelihood, mean: np.ndarray, reach: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the mean or, for a probability, in its logit."""
    if not likelihood.family.facts.categorical:
        return mean - reach, mean + reach
    factor = np.exp(reach / (mean * (1 - mean)))
    return mean / (mean + (1 - mean) * factor), mean / (mean + (1 - mean) / factor)


def _scalar_limits(
    likelihood: Likelihood, predictor: np.ndarray, mean: np.ndarray, reach: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Symmetric in the linear predictor. An end beyond a wall or a pole of the link is the edge of the mean's range."""
    lower, upper = (rowwise(Likelihood.mean, likelihood, predictor + side * reach) for side in (-1, 1))
    domain, known = likelihood.family.domain, np.isfinite(reach + mean)
    assert domain is not None
    return (
        np.where(known & ~(lower <= mean), domain.mean_lower, lower),
        np.where(known & ~(upper >= mean), domain.mean_upper, upper),
    )
