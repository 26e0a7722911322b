"""Average marginal effects, with delta-method standard errors by autodiff."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from jax import Array

from glmjax.core.model import Model
from glmjax.fitting.matrix import Matrix
from glmjax.fitting.rowwise import rowwise
from glmjax.inputs.arrays import Layout
from glmjax.inputs.frames import Table
from glmjax.inputs.sources import new_rows
from glmjax.results import prediction
from glmjax.results.tails import critical_value, two_sided

if TYPE_CHECKING:
    from glmjax.results.fit import Fit

# A linear function of the coefficients, for each row: the sum of weight * (matrix @ params) over the terms.
Combination = list[tuple[np.ndarray, Matrix]]


@dataclass(frozen=True)
class _Change:
    """One row's change in the mean, with its derivatives in the linear predictor and in the shift of that."""

    mean: Any
    is_slope: bool

    def __call__(self, model: Model, predictor: Array, shift: Array) -> tuple[Array, tuple[Array, Array]]:
        mean = partial(self.mean, model)

        def change(predictor: Array, shift: Array) -> Array:
            return (
                jax.jvp(mean, (predictor,), (shift,))[1] if self.is_slope else mean(predictor + shift) - mean(predictor)
            )

        return change(predictor, shift), jax.jacfwd(change, (0, 1))(predictor, shift)


def _contrasts(layout: Any, frame: pd.DataFrame, base: Matrix) -> Iterator[tuple[str, Matrix, Combination, bool]]:
    """For each effect: its name, the design that it starts from, the design's change, and whether it is a slope."""
    ones = np.ones(len(frame))

    def design(name: str, values: Any) -> Matrix:
        return new_rows(layout, frame.assign(**{name: values}))[0]

    for name, levels in layout.variables.items():
        if levels is None and frame[name].dtype == bool:
            levels = [False, True]
        if levels is not None:
            first = design(name, [levels[0]] * len(frame))
            for level in levels[1:]:
                yield (
                    f"{name}[{level}]",
                    first,
                    [(ones, design(name, [level] * len(frame))), (-ones, first)],
                    False,
                )
            continue
        # A formula's transforms are NumPy code, so the design's slope is a central difference, within the range.
        x = frame[name].to_numpy(float)
        step = 1e-5 * np.where(x == 0, x.std(), np.minimum(abs(x), x.std())) + 1e-10 * abs(x)
        low, high = np.maximum(x - step, x.min()), np.minimum(x + step, x.max())
        if x.min() == x.max():
            low, high = x - 1e-5 * (abs(x) + (x == 0)), x + 1e-5 * (abs(x) + (x == 0))
        yield (
            name,
            base,
            [(1 / (high - low), design(name, high)), (-1 / (high - low), design(name, low))],
            True,
        )


def _effects(fit: "Fit", data: Any, keep: np.ndarray, base: Matrix) -> Iterator[tuple[str, Matrix, Any, bool]]:
    layout = fit._labels.layout
    if isinstance(layout, Layout):
        for j in range(layout.has_intercept, base.width):
            yield layout.names[j], base, j, True
        return
    if data is None:
        source = fit._rows.study.source
        if source.frame is None:
            raise ValueError("The training rows are on disk. Pass a frame of rows to average over as `data`.")
        data, keep = source.frame, source.kept
    table = Table(data)
    chosen = np.isin(np.arange(table.n), keep)
    frame = pd.DataFrame({name: table.read(name).take(chosen).series() for name in layout.variables})
    probe = np.linspace(1, 2, base.width)
    if layout.variables and not np.allclose(new_rows(layout, frame)[0].times(probe), base.times(probe)):
        raise ValueError("The data frame was changed after the fit. Pass the rows to average over as `data`.")
    yield from _contrasts(layout, frame, base)


def average_effects(fit: "Fit", data: Any, alpha: float, shifts: Mapping[str, Any]) -> pd.DataFrame:
    if unknown := shifts.keys() - {"offset", "exposure"}:
        raise TypeError(f"marginal_effects has no option {unknown.pop()!r}.")
    found, labels, root = fit._estimate, fit._labels, fit._root
    if found.separation is not None:
        raise ValueError("A separated fit has no marginal effects. Refit with penalty=gj.Firth().")
    if data is None and fit._rows.data.devices.spans_processes:
        raise ValueError("The training rows are in several processes. Pass rows to average over as `data`.")
    rows = fit._new_rows(data, shifts.get("offset"), shifts.get("exposure"))
    keep = np.flatnonzero(~np.isnan(rows.offset).reshape(len(rows.offset), -1).any(1))
    base, offset = rows.matrix.subset(keep), rows.offset[keep]
    shares = np.ones(len(keep)) if data is not None else fit._rows.data.frequency * fit._rows.data.trials
    shares, table = shares / shares.sum(), {}
    outputs = (labels.classes if fit.family.facts.categorical else labels.components) or (None,)

    for name, start, change, is_slope in _effects(fit, data, keep, base):
        if isinstance(change, int):
            shift = np.broadcast_to(found.params[change], offset.shape)
        else:
            shift = sum((weight * matrix.times(found.params).T).T for weight, matrix in change)
        row_change = _Change(prediction.shown_mean(found.model, labels), is_slope)
        values, jacobians = rowwise(row_change, found.model, start.times(found.params) + offset, shift)
        by_predictor, by_shift = (shares[:, None] * jacobian.reshape(len(shares), -1) for jacobian in jacobians)
        gradient = start.pull(by_predictor)
        if isinstance(change, int):
            gradient[change] += by_shift.sum(0)
        else:
            gradient += sum(matrix.pull(weight[:, None] * by_shift) for weight, matrix in change)
        gradient = gradient.reshape(base.width, len(outputs), -1).transpose(1, 0, 2).reshape(len(outputs), -1)
        aliasing = found.aliasing.ravel()
        known = abs(gradient @ aliasing) <= 1e-6 * (abs(gradient) @ abs(aliasing))
        effect, se = np.atleast_1d(shares @ values), np.linalg.norm(gradient @ root, axis=1)
        for output, *pair in zip(outputs, np.where(known, effect, np.nan), np.where(known, se, np.nan), strict=True):
            table[name if output is None else (name, output)] = pair

    result = pd.DataFrame(list(table.values()), pd.Index(list(table)), ["effect", "se"])
    reach = critical_value(alpha, fit._df_test) * result["se"]
    statistic = result["effect"] / result["se"]
    p_value = two_sided(statistic, fit._df_test)
    return result.assign(
        statistic=statistic, p_value=p_value, lower=result["effect"] - reach, upper=result["effect"] + reach
    )
