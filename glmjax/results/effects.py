"""The effects that a model has, each as a change of its design: a slope, or a difference between two values."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmjax.designs.matrix import Matrix
from glmjax.inference.margins import Combination, Effect, UnitStep
from glmjax.inputs.arrays import Layout
from glmjax.inputs.sources import new_rows
from glmjax.results import variables
from glmjax.results.model import FittedModel
from glmjax.tables.frames import Table

if TYPE_CHECKING:
    from glmjax.formula.encoder import Encoder

NamedEffects = Iterator[tuple[str, Effect | None]]  # None for an effect that does not exist


def effects(model: FittedModel, data: object, complete: np.ndarray, design: Matrix) -> NamedEffects:
    """The effects over the `complete` rows of `data`, or over the training rows, whose design is given."""
    layout = model.layout
    zero_one = model.zero_one_variables
    if isinstance(layout, Layout):
        if zero_one is None:
            zero_one = variables.zero_one_in_design(design, layout.names, layout.names)
        return _effects_of_columns(layout, design, set(zero_one))
    if data is None:
        frame = variables.training_variables(model.training, "Pass a frame of rows to average over as `data`.")
    else:
        frame = variables.read_variables(layout, Table(data), complete)
    if zero_one is None:
        zero_one = variables.zero_one_in_frame(frame)
    return _effects_of_variables(layout, frame, design, set(zero_one))


def _effects_of_columns(layout: Layout, design: Matrix, zero_one: set[str]) -> NamedEffects:
    for column, name in enumerate(layout.droppable, start=int(layout.has_intercept)):
        if name in zero_one:
            at_zero = Combination([(design, np.arange(design.width) != column)])
            yield name, Effect(at_zero, UnitStep(design, column))
        else:
            yield name, Effect(design, UnitStep(design, column), is_slope=True)


def _effects_of_variables(encoder: "Encoder", frame: pd.DataFrame, design: Matrix, zero_one: set[str]) -> NamedEffects:
    from glmjax.formula import variation  # a fit to arrays should not import the formulas

    def at_value(name: str, value: object) -> Matrix | None:
        changed = frame.copy(deep=False)
        changed[name] = [value] * design.n
        try:
            rows = new_rows(encoder, changed)
        except ValueError:  # a term is not defined at this value in some row, as log(x + t) may not be at t = 0
            return None
        return rows.matrix if rows.valid.all() else None

    def in_bin(factor: str, position: int) -> Matrix:
        return new_rows(variation.at_level(encoder, factor, position, design.n), frame).matrix

    def slope(name: str) -> Effect | None:
        summands = variation.differentiated(encoder, frame, name) if frame[name].dtype.kind in "bf" else None
        if not summands:
            return None
        derivative = Combination([(new_rows(summand, frame).matrix, mask) for summand, mask in summands])
        return Effect(design, derivative, is_slope=True)

    for name, levels in encoder.variables.items():
        if levels is not None:
            first = at_value(name, levels[0])
            for level in levels[1:]:
                yield f"{name}[{level}]", _difference(first, at_value(name, level))
        elif name in zero_one:
            yield name, _difference(at_value(name, 0), at_value(name, 1))
        elif factor := variation.binning_factor(encoder, name):
            first = in_bin(factor, 0)
            for position, level in enumerate(encoder.levels[factor][1:], start=1):
                yield f"{factor}[{level}]", _difference(first, in_bin(factor, position))
        else:
            yield name, slope(name)


def _difference(start: Matrix | None, end: Matrix | None) -> Effect | None:
    if start is None or end is None:
        return None
    ones = np.ones(start.width)
    return Effect(start, Combination([(end, ones), (start, -ones)]))
