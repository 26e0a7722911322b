"""The effects that a model has, each as a change of its design: a slope, or a difference between two values."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmjax.designs.matrix import Matrix
from glmjax.designs.pieces import explicit
from glmjax.inputs.arrays import Layout
from glmjax.inputs.sources import new_rows
from glmjax.results.coefficients import Coefficients
from glmjax.tables.frames import Table

ZERO_ONE = "_zero_one"  # where a fit keeps the names of its 0/1 variables; None if they are not known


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
    """The mean's slope along `change` at `start`, or its difference from `start` to `start + change`.

    `change` is None if the effect does not exist.
    """

    name: str
    start: Matrix | Combination
    change: Combination | UnitStep | None
    is_slope: bool = False


def effects(fit: Coefficients, data: Any, complete: np.ndarray, design: Matrix) -> Iterator[Effect]:
    """The effects over the `complete` rows of `data`, or over the training rows, whose design is given."""
    layout = fit._labels.layout
    zero_one = zero_one_variables(fit)
    if isinstance(layout, Layout):
        return _effects_of_columns(layout, design, zero_one)
    frame = _training_variables(fit) if data is None else _variables(layout, data, complete)
    return _effects_of_variables(layout, frame, design, _zero_one_in(frame) if zero_one is None else zero_one)


def _effects_of_columns(layout: Layout, design: Matrix, zero_one: list[str] | None) -> Iterator[Effect]:
    differenced = set(_zero_one_columns(design, layout.names, layout.names) if zero_one is None else zero_one)
    for column, name in list(enumerate(layout.names))[layout.has_intercept :]:
        if name in differenced:
            at_zero = Combination([(design, np.arange(design.width) != column)])
            yield Effect(name, at_zero, UnitStep(design, column))
        else:
            yield Effect(name, design, UnitStep(design, column), is_slope=True)


def _effects_of_variables(layout: Any, frame: pd.DataFrame, design: Matrix, zero_one: list[str]) -> Iterator[Effect]:
    from glmjax.formula import variation

    def at_value(name: str, value: Any) -> Matrix | None:
        changed = frame.copy(deep=False)
        changed[name] = [value] * design.n
        try:
            matrix, valid, _ = new_rows(layout, changed)
        except ValueError:  # a term is not defined at this value in some row, as log(x + t) may not be at t = 0
            return None
        return matrix if valid.all() else None

    def difference(name: str, start: Matrix | None, end: Matrix | None) -> Effect:
        if start is None or end is None:
            return Effect(name, design, None)
        ones = np.ones(design.width)
        return Effect(name, start, Combination([(end, ones), (start, -ones)]))

    for name, levels in layout.variables.items():
        if levels is not None:
            first = at_value(name, levels[0])
            yield from (difference(f"{name}[{level}]", first, at_value(name, level)) for level in levels[1:])
        elif name in zero_one:
            yield difference(name, at_value(name, 0), at_value(name, 1))
        elif text := variation.binning_factor(layout, name):
            bins = layout.levels[text]
            designs = (new_rows(variation.at_level(layout, text, j, design.n), frame)[0] for j in range(len(bins)))
            first = next(designs)
            for level, other in zip(bins[1:], designs, strict=True):
                yield difference(f"{text}[{level}]", first, other)
        elif frame[name].dtype.kind in "bf" and (summands := variation.differentiated(layout, frame, name)):
            slope = Combination([(new_rows(encoder, frame)[0], mask) for encoder, mask in summands])
            yield Effect(name, design, slope, is_slope=True)
        else:
            yield Effect(name, design, None)


# The variables of the rows


def _variables(layout: Any, data: Any, rows: np.ndarray) -> pd.DataFrame:
    table = Table(data)
    return pd.DataFrame({name: table.read(name).take(rows).series() for name in layout.variables})


def _training_variables(fit: Coefficients) -> pd.DataFrame:
    """The fit does not copy the caller's frame, so see that it still gives the design."""
    layout, source = fit._labels.layout, fit._rows.problem.source
    if source.frame is None:
        raise ValueError("The training rows are on disk. Pass a frame of rows to average over as `data`.")
    changed = ValueError("The data frame was changed after the fit. Pass the rows to average over as `data`.")
    if Table(source.frame).n != source.n_given:
        raise changed
    frame = _variables(layout, source.frame, source.kept)
    if layout.variables:
        params, design = fit._estimate.params, fit._rows.data.matrix
        now, then = new_rows(layout, frame)[0].times(params), design.times(params)
        size = design.by_rows(lambda _, x: abs(x) @ abs(params), then.shape[1:])
        if not (abs(now - then) <= 1e-9 * size.max()).all():
            raise changed
    return frame


def zero_one_variables(fit: Coefficients) -> list[str] | None:
    """The numeric variables that were 0 or 1 in every training row. Other rows may hold only those by chance."""
    if ZERO_ONE not in vars(fit):
        try:
            vars(fit)[ZERO_ONE] = _find_zero_one(fit)
        except (OSError, ValueError):  # the rows were on disk and have gone, which must not keep a fit from being saved
            return None
    return vars(fit)[ZERO_ONE]


def _find_zero_one(fit: Coefficients) -> list[str]:
    layout = fit._labels.layout
    design = fit._rows.data.matrix
    if isinstance(layout, Layout):
        return _zero_one_columns(design, layout.names, layout.names[layout.has_intercept :])
    numeric = [name for name, levels in layout.variables.items() if levels is None]
    found = _zero_one_columns(design, layout.names, numeric)
    if transformed := [name for name in numeric if name not in layout.names]:
        # Only the frame shows these. If it is on disk or has changed, they keep their slopes.
        with contextlib.suppress(ValueError):
            found += _zero_one_in(_training_variables(fit)[transformed])
    return found


def _zero_one_in(frame: pd.DataFrame) -> list[str]:
    return [name for name, values in frame.items() if values.dtype.kind in "bf" and np.isin(values, (0, 1)).all()]


def _zero_one_columns(design: Matrix, names: list[str], wanted: list[str]) -> list[str]:
    """Those of the `wanted` names whose columns hold only 0 and 1. The first few rows rule out most others."""
    possible = pd.Index(names).isin(wanted)
    for _, piece, _ in design.pieces():
        x = explicit(piece)
        possible &= (x != 0).sum(0) == (x == 1).sum(0)
        if not possible.any():
            break
    return [names[column] for column in np.flatnonzero(possible)]
