"""What a formula learnt from its training rows, and the design that it gives for any others."""

import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmjax.designs.columns import Coded, Columns
from glmjax.formula.blocks import Block, assemble, is_small
from glmjax.formula.budget import Budget
from glmjax.formula.expressions import Expression
from glmjax.formula.factors import Numbers, codes_of, evaluate
from glmjax.formula.splines import BeyondRange
from glmjax.formula.transforms import Marked
from glmjax.runtime.messages import FitWarning
from glmjax.tables.frames import Table
from glmjax.tables.variables import Variable


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns rows of a data frame into rows of a design. It holds no training rows.

    Attributes:
        formula: The text as given; a list for a vector family with a formula for each component.
        names: The names of the columns, as formulaic gives them.
        terms: The positions of the columns of each term, "Intercept" among them.
        droppable: The terms, other than the intercept, that no higher interaction contains.
        free: For a list of formulas, a (p, k) mask of the columns that each component uses.
        variables: The data columns that the predictors read, each with its levels, or None for numbers.
        expressions: The factors of the terms, by their text.
        levels: The levels of the factors that have them.
        blocks: The runs of columns, in order.
        types: What data columns held in training, in the words of `Variable.holds`. New rows must match.
        saved_size: If it was read from a file, the length of its JSON, which sets the budget of its terms.
    """

    formula: str | list[str]
    names: list[str]
    terms: dict[str, list[int]]
    droppable: list[str]
    free: np.ndarray | None
    variables: dict[str, list | None]
    expressions: dict[str, Expression]
    levels: dict[str, list]
    blocks: tuple[Block, ...]
    types: dict[str, str]
    saved_size: int | None = None

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.blocks) and not self.blocks[0].parts

    def encode(self, data: Any, all_dense: bool | None = None) -> tuple[Columns, np.ndarray, pd.Index]:
        """Builds the design of new rows, one row for each.

        Args:
            data: A data frame with the columns in `variables`.
            all_dense: Whether to expand every factor. By default, only in a small design.

        Returns:
            The design, an (n,) mask that is False where the row is all zeros, and the labels of the rows.
            Such a row has a missing predictor or, with a warning, lies beyond the range of a spline.
        """
        table = Table(data)
        variables = {name: table.read(name) for name in self.variables}
        valid = np.ones(table.n, dtype=bool)
        for variable in variables.values():
            if variable.missing is not None:
                valid &= ~variable.missing
        for text, expression in self.expressions.items():
            if not expression.rowwise:
                raise ValueError(
                    f"{text} depends on the other rows that it is computed with, so it would mean something "
                    "else on new data. Compute it as a column before fitting, or use scale or center."
                )
        values, valid = self._evaluate(variables, valid)
        n = int(valid.sum())
        columns = self.design(values, n, is_small(self.blocks, table.n) if all_dense is None else all_dense)
        return columns if n == table.n else _spread(columns, valid), valid, table.labels

    def _evaluate(
        self, variables: Mapping[str, Variable], valid: np.ndarray
    ) -> tuple[dict[str, Numbers | Marked], np.ndarray]:
        """Computes the factors on the `valid` rows that are within the range of every spline, and marks those."""
        n = int(valid.sum())
        if n == 0:
            return {}, valid
        rows = {name: variable if n == len(valid) else variable.take(valid) for name, variable in variables.items()}
        rows |= {name: rows[name].as_trained(trained) for name, trained in self.types.items()}
        budget = self.budget(rows)
        values = {}
        for text, expression in self.expressions.items():
            try:
                values[text] = evaluate(
                    expression, rows, n, learn=False, numeric=text not in self.levels, budget=budget
                )
            except BeyondRange as beyond:
                _warn(f"{beyond.rows.sum():,} of {len(valid):,} rows give NaN, because in {text} {beyond}")
                within = valid.copy()
                within[valid] = ~beyond.rows
                return self._evaluate(variables, within)
        return values, valid

    def budget(self, rows: Mapping[str, Variable]) -> Budget | None:
        """What the terms may compute on these rows. Only those read from a file have a bound."""
        if self.saved_size is None:
            return None
        computed = (expression for expression in self.expressions.values() if not expression.is_column)
        read = {name for expression in computed for name in expression.columns.values()}
        return Budget(self.saved_size, [variable for name, variable in rows.items() if name in read])

    def design(self, values: Mapping[str, Numbers | Marked], n: int, all_dense: bool) -> Columns:
        """Builds the design from the values of the factors on `n` rows."""
        arrays: dict[str, Any] = {}
        for part in (part for block in self.blocks for part in block.parts):
            text = part.factor
            if text in arrays:
                continue
            if n == 0:
                arrays[text] = np.empty(0, np.int32) if part.is_labels else [np.empty(0)] * part.size
            elif isinstance(value := values[text], Marked) and part.is_labels:
                arrays[text] = codes_of(value.data, self.levels[text], value.data.name)
            elif isinstance(value, Numbers) and value.is_boolean and self.levels.get(text) == [False, True]:
                arrays[text] = value.columns[0].astype(np.int32)
            elif isinstance(value, Numbers) and part.is_labels and len(value.columns) == 1:
                labels = Variable(text, value.columns[0]).labelled()  # numeric categories, as plain numbers
                arrays[text] = codes_of(labels, self.levels[text], text)
            elif isinstance(value, Marked) or part.is_labels or len(value.columns) != part.size:
                raise ValueError(f"{text} does not give the columns that it gave when the model was fitted.")
            else:
                arrays[text] = value.columns
        return assemble(self.blocks, arrays, n, all_dense)

    def to_json(self) -> dict[str, Any]:
        """Returns the state as plain JSON values. Functions of the caller's are stored by name only."""
        from glmjax.formula.encoder_json import to_json

        return to_json(self)

    @staticmethod
    def from_json(state: dict[str, Any], functions: Mapping[str, Any] | None = None) -> "Encoder":
        """Rebuilds an encoder, after checking every factor against an allow-list. Nothing in it is run.

        Args:
            state: What `to_json` returned.
            functions: Further functions that the formula may call, by the names that it uses for them,
                such as `{"dose": dose, "pd.cut": pd.cut}`.

        Raises:
            ValueError: If the state is malformed, or a factor uses anything that is not allowed.
        """
        from glmjax.formula.encoder_json import from_json

        return from_json(state, functions or {})


def _warn(message: str) -> None:
    """Warns at the user's own line, which predictions, effects and plots reach at different depths."""
    packages = (
        frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in traceback.walk_stack(sys._getframe())
    )
    depth = next((depth for depth, package in enumerate(packages, start=1) if package != "glmjax"), 1)
    warnings.warn(message, FitWarning, stacklevel=depth)


def _spread(columns: Columns, valid: np.ndarray) -> Columns:
    """Inserts an empty row wherever `valid` is False."""

    def spread(values: np.ndarray, empty: int) -> np.ndarray:
        result = np.full((len(valid), *values.shape[1:]), empty, values.dtype)
        result[valid] = values
        return result

    coded = (Coded(spread(c.column, -1), None if c.value is None else spread(c.value, 0)) for c in columns.coded)
    return Columns(spread(columns.dense, 0), columns.dense_at, tuple(coded), columns.width)
