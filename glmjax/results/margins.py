"""Average marginal effects, with delta-method standard errors by autodiff."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from glmjax.core.exponential.model import Model
from glmjax.fitting.rowwise import rowwise
from glmjax.inputs.arrays import Layout
from glmjax.inputs.frames import Table
from glmjax.inputs.sources import new_rows
from glmjax.matrices.matrix import Matrix
from glmjax.results import prediction
from glmjax.results.coefficients import Coefficients
from glmjax.results.messages import FitWarning, listing
from glmjax.results.tails import critical_value, two_sided


@dataclass(frozen=True)
class _Difference:
    """A change of the design: (high - low) / step, row by row."""

    high: Matrix
    low: Matrix
    step: np.ndarray

    def times(self, params: np.ndarray) -> np.ndarray:
        return ((self.high.times(params) - self.low.times(params)).T / self.step).T

    def pull(self, left: np.ndarray) -> np.ndarray:
        left = left / self.step[:, None]
        return self.high.pull(left) - self.low.pull(left)


@dataclass(frozen=True)
class _UnitStep:
    """A change of the design: one, in a single column."""

    design: Matrix
    column: int

    def times(self, params: np.ndarray) -> np.ndarray:
        return np.broadcast_to(params[self.column], (self.design.n, *params.shape[1:]))

    def pull(self, left: np.ndarray) -> np.ndarray:
        return np.outer(np.arange(self.design.width) == self.column, left.sum(0))


@dataclass(frozen=True)
class _Effect:
    name: str
    start: Matrix
    change: _Difference | _UnitStep
    is_slope: bool
    exists: bool = True


@dataclass(frozen=True)
class _RowChange:
    """One row's change in the mean, with its derivatives in the linear predictor and in the shift of that."""

    mean: Any
    is_slope: bool

    def __call__(self, model: Model, predictor: Array, shift: Array) -> tuple[Array, tuple[Array, Array]]:
        mean = partial(self.mean, model)

        def change(predictor: Array, shift: Array) -> Array:
            if self.is_slope:
                return jax.jvp(mean, (predictor,), (shift,))[1]
            return mean(predictor + shift) - mean(predictor)

        return change(predictor, shift), jax.jacfwd(change, (0, 1))(predictor, shift)


def _design_with(layout: Any, frame: pd.DataFrame, name: str, values: Any) -> Matrix:
    changed = frame.copy(deep=False)
    changed[name] = values
    return new_rows(layout, changed)[0]


def _slope(layout: Any, frame: pd.DataFrame, name: str, share: float) -> _Difference:
    """A formula's transforms are NumPy code, so the design's slope is a central difference, within the range."""
    x = frame[name].to_numpy(float)
    if x.min() == x.max():
        low, high = x - share * (abs(x) + (x == 0)), x + share * (abs(x) + (x == 0))
    else:
        step = share * (np.where(x == 0, x.std(), np.minimum(abs(x), x.std())) + 1e-5 * abs(x))
        low, high = np.maximum(x - step, x.min()), np.minimum(x + step, x.max())
    return _Difference(_design_with(layout, frame, name, high), _design_with(layout, frame, name, low), high - low)


def _effects_of_variables(layout: Any, frame: pd.DataFrame, base: Matrix, params: np.ndarray) -> Iterator[_Effect]:
    for name, levels in layout.variables.items():
        if levels is not None:
            first = _design_with(layout, frame, name, [levels[0]] * base.n)
            for level in levels[1:]:
                other = _design_with(layout, frame, name, [level] * base.n)
                yield _Effect(f"{name}[{level}]", first, _Difference(other, first, np.ones(base.n)), is_slope=False)
        elif frame[name].dtype.kind in "bf":
            # Across a jump, as of I(x > 3) at x = 3, the difference grows as its step shrinks.
            change = _slope(layout, frame, name, 1e-5)
            slopes, closer = change.times(params), _slope(layout, frame, name, 5e-6).times(params)
            smooth = abs(closer - slopes).sum() <= 0.01 * abs(slopes).sum()
            yield _Effect(name, base, change, is_slope=True, exists=smooth)
        else:
            yield _Effect(name, base, _UnitStep(base, 0), is_slope=True, exists=False)


def _variables(layout: Any, data: Any, rows: np.ndarray) -> pd.DataFrame:
    table = Table(data)
    return pd.DataFrame({name: table.read(name).take(rows).series() for name in layout.variables})


def _training_variables(fit: Coefficients, base: Matrix) -> pd.DataFrame:
    """The fit does not copy the caller's frame, so see that it still gives the design."""
    layout, source = fit._labels.layout, fit._rows.study.source
    if source.frame is None:
        raise ValueError("The training rows are on disk. Pass a frame of rows to average over as `data`.")
    changed = ValueError("The data frame was changed after the fit. Pass the rows to average over as `data`.")
    if Table(source.frame).n != source.n_given:
        raise changed
    frame = _variables(layout, source.frame, source.kept)
    if layout.variables:
        params = fit._estimate.params
        now, then = new_rows(layout, frame)[0].times(params), base.times(params)
        size = base.by_rows(lambda _, x: abs(x) @ abs(params), then.shape[1:])
        if not (abs(now - then) <= 1e-9 * size.max()).all():
            raise changed
    return frame


def _effects(fit: Coefficients, data: Any, complete: np.ndarray, base: Matrix) -> Iterator[_Effect]:
    layout = fit._labels.layout
    if isinstance(layout, Layout):
        columns = list(enumerate(layout.names))[layout.has_intercept :]
        return (_Effect(name, base, _UnitStep(base, j), is_slope=True) for j, name in columns)
    frame = _training_variables(fit, base) if data is None else _variables(layout, data, complete)
    return _effects_of_variables(layout, frame, base, fit._estimate.params)


def _average(fit: Coefficients, effect: _Effect, offset: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """For each output of the mean, the effect and its standard error. NaN if they rest on an aliased column."""
    found = fit._estimate
    row_change = _RowChange(prediction.shown_mean(found.model, fit._labels), effect.is_slope)
    predictor, shift = effect.start.times(found.params) + offset, effect.change.times(found.params)
    values, jacobians = rowwise(row_change, found.model, predictor, shift)
    by_predictor, by_shift = (shares[:, None] * jacobian.reshape(len(shares), -1) for jacobian in jacobians)
    average = np.atleast_1d(shares @ values)

    # From (columns, outputs * components) to (outputs, flat coefficients).
    gradient = effect.start.pull(by_predictor) + effect.change.pull(by_shift)
    gradient = gradient.reshape(len(gradient), len(average), -1).transpose(1, 0, 2).reshape(len(average), -1)
    aliasing = found.aliasing.ravel()
    known = effect.exists & (abs(gradient @ aliasing) <= 1e-6 * (abs(gradient) @ abs(aliasing)))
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
    for effect in _effects(fit, data, complete, rows.matrix.subset(complete)):
        averages = _average(fit, effect, rows.offset[complete], shares / shares.sum())
        keys = [effect.name] if outputs is None else [(effect.name, output) for output in outputs]
        table.update(zip(keys, averages, strict=True))
        undefined += [effect.name] if np.isnan(averages[:, 0]).any() else []
    if undefined:
        warnings.warn(
            f"The effects of {listing(undefined)} are NaN: they depend on aliased columns, or the mean has no slope "
            "in them, as at a threshold or for a date. Compare predictions at chosen values instead.",
            FitWarning,
            stacklevel=3,
        )
    result = pd.DataFrame(list(table.values()), pd.Index(list(table)), ["effect", "se"], dtype=float)
    estimate, reach = result["effect"], critical * result["se"]
    statistic = estimate / result["se"]
    p_value = two_sided(statistic, fit._df_test)
    return result.assign(statistic=statistic, p_value=p_value, lower=estimate - reach, upper=estimate + reach)
