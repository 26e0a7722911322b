"""Average marginal effects, with delta-method standard errors by autodiff."""

import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.inference import prediction
from glmjax.inference.tails import critical_value, two_sided
from glmjax.results.coefficients import Coefficients
from glmjax.results.effects import Effect, effects
from glmjax.runtime.messages import FitWarning, listing
from glmjax.runtime.rowwise import rowwise


@dataclass(frozen=True)
class _RowChange:
    """One row's change in the mean, with its derivatives in the linear predictor and in the shift of that."""

    mean: Any
    is_slope: bool

    def __call__(self, likelihood: Likelihood, predictor: Array, shift: Array) -> tuple[Array, tuple[Array, Array]]:
        mean = partial(self.mean, likelihood)

        def change(predictor: Array, shift: Array) -> Array:
            if self.is_slope:
                return jax.jvp(mean, (predictor,), (shift,))[1]
            return mean(predictor + shift) - mean(predictor)

        return change(predictor, shift), jax.jacfwd(change, (0, 1))(predictor, shift)


def _average(fit: Coefficients, effect: Effect, offset: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each output of the mean, the effect and its standard error. NaN if they rest on an aliased column."""
    found = fit._estimate
    if effect.change is None:
        return np.full((len(fit._labels.means(fit.family) or [None]), 2), np.nan)
    row_change = _RowChange(prediction.shown_mean(found.likelihood, fit._labels), effect.is_slope)
    predictor, shift = effect.start.times(found.params) + offset, effect.change.times(found.params)
    values, jacobians = rowwise(row_change, found.likelihood, predictor, shift)
    by_predictor, by_shift = (shares[:, None] * jacobian.reshape(len(shares), -1) for jacobian in jacobians)
    average = np.atleast_1d(shares @ values)

    # From (columns, outputs * components) to (outputs, flat coefficients).
    gradient = effect.start.rmatvec(by_predictor) + effect.change.rmatvec(by_shift)
    gradient = gradient.reshape(len(gradient), len(average), -1).transpose(1, 0, 2).reshape(len(average), -1)
    aliasing = found.aliasing.ravel()
    known = abs(gradient @ aliasing) <= 1e-6 * (abs(gradient) @ abs(aliasing))
    return np.where(known, [average, np.linalg.norm(gradient @ fit._root, axis=1)], np.nan).T


def average_effects(fit: Coefficients, data: Any, rows: prediction.NewRows, alpha: float) -> pd.DataFrame:
    """The table of effects over `rows`, which were read from `data`, or are the training rows without it."""
    labels, critical = fit._labels, critical_value(alpha, fit._df_test)
    if fit.separated:
        raise ValueError(
            f"A separated fit has no marginal effects. Merge or drop {listing(fit.separated)}, or refit with "
            "penalty=gj.Firth() if the family and link allow it."
        )
    if data is None and fit._rows.data.devices.spans_processes:
        raise ValueError("The training rows are in several processes. Pass rows to average over as `data`.")
    complete = np.flatnonzero(~np.isnan(rows.offset).any(axis=tuple(range(1, rows.offset.ndim))))
    if not len(complete):
        raise ValueError("There are no rows without a missing value to average over.")
    shares = np.ones(len(complete)) if data is not None else fit._rows.data.frequency * fit._rows.data.trials
    outputs = labels.means(fit.family)

    table: dict[Any, np.ndarray] = {}
    undefined: list[str] = []
    for effect in effects(fit, data, complete, rows.matrix.subset(complete)):
        averages = _average(fit, effect, rows.offset[complete], shares / shares.sum())
        keys = [effect.name] if outputs is None else [(effect.name, output) for output in outputs]
        table.update(zip(keys, averages, strict=True))
        undefined += [effect.name] if np.isnan(averages[:, 0]).any() else []
    if undefined:
        warnings.warn(
            f"The effects of {listing(undefined)} are NaN: they depend on aliased columns, or the mean has no slope "
            "in them, as with a threshold or a date. Compare predictions at chosen values instead. For the effects of "
            "bins, put them in one C(...) term.",
            FitWarning,
            stacklevel=3,
        )
    result = pd.DataFrame(list(table.values()), pd.Index(list(table)), ["effect", "se"], dtype=float)
    estimate, reach = result["effect"], critical * result["se"]
    statistic = estimate / result["se"]
    p_value = two_sided(statistic, fit._df_test)
    return result.assign(statistic=statistic, p_value=p_value, lower=estimate - reach, upper=estimate + reach)
