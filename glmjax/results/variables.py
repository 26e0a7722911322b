"""The variables behind a fit's design: their values in the caller's frame, and which of them are 0 or 1."""

import contextlib
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import explicit
from glmjax.inference.training import Training
from glmjax.inputs.arrays import Layout
from glmjax.inputs.sources import new_rows
from glmjax.tables.frames import Table

if TYPE_CHECKING:
    from glmjax.formula.encoder import Encoder

_SAME_ROW = 1e-12  # relative to the size of its entries


def read_variables(encoder: "Encoder", table: Table, rows: np.ndarray) -> pd.DataFrame:
    """The columns that a formula's predictors read, in some complete rows."""
    return pd.DataFrame({name: table.read(name).take(rows).series() for name in encoder.variables})


def training_variables(training: Training, remedy: str = "") -> pd.DataFrame:
    """The variables of a formula's training rows. A fit does not copy the caller's frame, so it may have changed.

    Raises:
        ValueError: With this `remedy`, if the frame is not at hand as it was.
    """
    encoder = training.problem.labels.layout
    assert not isinstance(encoder, Layout)
    source = training.problem.source
    if source.frame is None:
        raise ValueError(f"The training rows are on disk. {remedy}")
    changed = ValueError(f"The data frame was changed after the fit. {remedy}")
    table = Table(source.frame)
    if table.n != source.n_given:
        raise changed
    frame = read_variables(encoder, table, source.kept)
    if encoder.variables and not _is_same(training.data.matrix, new_rows(encoder, frame).matrix):
        raise changed
    return frame


def _is_same(design: Matrix, other: Matrix) -> bool:
    sizes = design.total(lambda _, x: abs(x).sum(0))
    probe = np.linspace(1, 2, design.width) / np.where(sizes > 0, sizes, 1)  # every column counts, in any units
    return bool((abs(other.times(probe) - design.times(probe)) <= _SAME_ROW * design.absolute_times(probe)).all())


def zero_one_in_training(training: Training) -> list[str]:
    """The numeric variables that are 0 or 1 in every training row. Other rows may hold only those by chance."""
    layout = training.problem.labels.layout
    design = training.data.matrix
    if isinstance(layout, Layout):
        return zero_one_in_design(design, layout.names, layout.droppable)
    numeric = [name for name, levels in layout.variables.items() if levels is None]
    names = zero_one_in_design(design, layout.names, numeric)
    transformed = [name for name in numeric if name not in layout.names]
    if transformed:
        # Only the frame shows these. If it is on disk or has changed, they keep their slopes.
        with contextlib.suppress(ValueError):
            names += zero_one_in_frame(training_variables(training)[transformed])
    return names


def zero_one_in_frame(frame: pd.DataFrame) -> list[str]:
    return [name for name, values in frame.items() if values.dtype.kind in "bf" and np.isin(values, (0, 1)).all()]


def zero_one_in_design(design: Matrix, names: list[str], wanted: list[str]) -> list[str]:
    """Those of the `wanted` names whose columns hold only 0 and 1. The first few rows rule out most others."""
    possible = pd.Index(names).isin(wanted)
    for _, piece, _ in design.blocks():
        x = explicit(piece)
        possible &= (x != 0).sum(0) == (x == 1).sum(0)
        if not possible.any():
            break
    return [names[column] for column in np.flatnonzero(possible)]
