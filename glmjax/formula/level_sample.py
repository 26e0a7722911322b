"""The first pass over a dataset: finding every level, and making sure that no term needs a whole column."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmjax.formula import learning
from glmjax.formula.expressions import Expression
from glmjax.formula.factors import FactorValue, NumericFactor, evaluate, is_rowwise, same_values
from glmjax.formula.model_frame import KeptRows
from glmjax.formula.terms import BoundFormula
from glmjax.formula.text_checks import refuse_misread_text
from glmjax.formula.transforms import CategoricalFactor
from glmjax.tables.frames import Table
from glmjax.tables.variables import Variable


class LevelSample:
    """Keeps a sample of rows: one for each level and each absorbed cell, and the ends of each batch.

    The encoder is then learnt from the sample by the code that learns it from a data frame.
    """

    def __init__(self, bound: BoundFormula, total: int) -> None:
        self._predictors = bound.predictors
        self._total = total
        self._only_absorbed = bound.only_absorbed
        self._cells: dict[tuple[str, ...], set] = {
            tuple(term.values()): set() for term in bound.absorbed if len(term) > 1
        }
        self._columns = list(dict.fromkeys(c for e in bound.predictors.values() for c in e.columns.values()))
        self._factor_levels: defaultdict[str, set] = defaultdict(set)
        self._column_levels: defaultdict[str, set] = defaultdict(set)
        self._sample: list[Any] = []
        self._values: list[dict[str, FactorValue]] = []

    def add(self, batch: Any, rows: KeptRows) -> None:
        """Looks at the kept `rows` of an Arrow batch."""
        values = {
            text: _evaluate_on_batch(e, rows.variables, rows.n, inspect_text=False)
            for text, e in self._predictors.items()
        }
        picks = [np.array([0, rows.n - 1])]
        for text, value in values.items():
            if isinstance(value, CategoricalFactor):
                known = self._factor_levels[text]
                picks.append(_rows_of_new_levels(value.data, known))
                if text in self._only_absorbed:
                    continue
                if len(known) > learning.ID_LEVELS:  # enough to judge the text by, before it piles up
                    refuse_misread_text(self._predictors[text], rows.variables)
                learning.refuse_too_many_levels(text, len(known), self._total)
        for factors, known in self._cells.items():
            codes, cells = pd.MultiIndex.from_arrays([_labels(values[text]) for text in factors]).factorize()
            picks.append(_rows_of_new_levels(Variable("", codes, levels=cells), known))
        for name in self._columns:
            known = self._column_levels[name]
            if rows.variables[name].levels is not None and len(known) <= learning.ID_LEVELS:
                picks.append(_rows_of_new_levels(rows.variables[name], known))
        picked = np.unique(np.concatenate(picks))
        if self._columns:
            self._sample.append(batch.select(self._columns).take(np.flatnonzero(rows.keep)[picked]))
            self._values.append({text: _take(value, picked) for text, value in values.items()})

    def finish(self) -> tuple[dict[str, FactorValue], dict[str, Variable]]:
        """Returns the factors and the data columns on the sample."""
        import pyarrow as pa

        if not self._columns:
            return {}, {}
        table = Table(pa.Table.from_batches(self._sample))
        variables = {name: table.read(name) for name in self._columns}
        values = {
            text: _evaluate_on_batch(e, variables, table.n, inspect_text=True) for text, e in self._predictors.items()
        }
        # A term that looks at its neighbours gives a row other values here than it did within its batch.
        start = 0
        for batch, earlier in zip(self._sample, self._values, strict=True):
            for text, value in earlier.items():
                if not same_values(values[text], slice(start, start + len(batch)), value):
                    raise _needs_whole_column(text)
            start += len(batch)
        return values, variables


def _evaluate_on_batch(
    expression: Expression, variables: dict[str, Variable], n: int, inspect_text: bool
) -> FactorValue:
    """Computes a factor on some of the rows, and refuses it if it tries to learn from them."""
    trial = replace(expression, state={})
    try:
        value = evaluate(trial, variables, n, learn=True, inspect_text=inspect_text)
    except ValueError:
        if not trial.state:
            raise
    if trial.state or not is_rowwise(trial, variables, n, value):
        raise _needs_whole_column(expression.text)
    return value


def _needs_whole_column(text: str) -> ValueError:
    return ValueError(
        f"{text} needs the whole column, but a dataset is read a block at a time. Store it as a column, or "
        "write its constants into the formula, as in I((x - 3.2) / 1.5)."
    )


def _rows_of_new_levels(variable: Variable, known: set) -> np.ndarray:
    """Picks a row for each level not yet in `known`, and adds the levels to it."""
    assert variable.levels is not None
    row_of = np.full(len(variable.levels), -1)
    row_of[variable.values] = np.arange(len(variable.values))
    present = np.flatnonzero(row_of >= 0)
    labels = variable.levels[present].tolist()
    new = [label not in known for label in labels]
    known.update(labels)
    return row_of[present[new]]


def _labels(value: FactorValue) -> pd.Series:
    assert isinstance(value, CategoricalFactor)
    return value.data.series()


def _take(value: FactorValue, rows: np.ndarray) -> FactorValue:
    if isinstance(value, NumericFactor):
        return replace(value, columns=[column[rows] for column in value.columns])
    labels = value.data.levels.take(value.data.values[rows])
    return CategoricalFactor(Variable(value.data.name, np.arange(len(rows)), levels=labels))
