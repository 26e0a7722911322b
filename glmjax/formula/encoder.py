"""What a formula learnt from its training rows, and the design that it gives for any others."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from glmjax.designs.columns import Coded, Columns
from glmjax.formula.absorbed import Absorbed
from glmjax.formula.budget import Budget
from glmjax.formula.expressions import Expression
from glmjax.formula.factors import FactorValue, codes_of, evaluate, positions_of
from glmjax.formula.products import Part, Product, assemble, is_small
from glmjax.formula.splines import BeyondRange
from glmjax.formula.transforms import CategoricalFactor
from glmjax.runtime.messages import warn
from glmjax.tables.frames import Table
from glmjax.tables.variables import Variable


@dataclass(frozen=True, eq=False)
class Encoder:
    """Turns rows of a data frame into rows of a design. It holds no training rows.

    Attributes:
        formula: The text as given; a list for a vector family with a formula for each component.
        names: The names of the columns, as formulaic gives them.
        terms: The positions of the columns of each term, "Intercept" among them, but none after a |.
        droppable: The terms, other than the intercept, that no higher interaction contains.
        free: For a list of formulas, a (p, k) mask of the columns that each component uses.
        variables: The data columns that the predictors read, each with its levels, or None for numbers.
        expressions: The factors of the terms, by their text.
        levels: The levels of the factors that have them.
        products: The runs of columns, in order. Those of the terms after a | are last.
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
    products: tuple[Product, ...]
    types: dict[str, str]
    saved_size: int | None = None

    @property
    def has_intercept(self) -> bool:
        """Whether the first column is the intercept."""
        return bool(self.products) and not self.products[0].parts

    @cached_property
    def absorbed(self) -> tuple[Absorbed, ...]:
        """The terms after the |."""
        return tuple(product for product in self.products if isinstance(product, Absorbed))

    @property
    def ordinary_columns(self) -> range:
        """The positions of the columns before the |."""
        return range(len(self.names) - sum(each.width for each in self.absorbed))

    @property
    def product_columns(self) -> list[range]:
        """The positions of each product's columns."""
        return [range(*ends) for ends in pairwise(accumulate((each.width for each in self.products), initial=0))]

    @property
    def absorbed_columns(self) -> dict[str, range]:
        """Those of each term after the |."""
        runs = zip(self.products, self.product_columns, strict=True)
        return {product.term: columns for product, columns in runs if isinstance(product, Absorbed)}

    def droppable_among(self, is_used: np.ndarray) -> list[str]:
        """`droppable`, for the part of the model that has only the columns `is_used`."""
        of_column = [{part.factor for part in each.parts} for each in self.products for _ in range(each.width)]
        factors = {term: set().union(*(of_column[j] for j in at if is_used[j])) for term, at in self.terms.items()}
        return droppable_terms(factors)

    def encode(self, data: Any, all_dense: bool | None = None) -> tuple[Columns, np.ndarray, pd.Index]:
        """Builds the design of new rows, one row for each.

        Args:
            data: A data frame with the columns in `variables`.
            all_dense: Whether to expand every factor. By default, only in a small design.

        Returns:
            The design, an (n,) mask that is False where the row means nothing, and the labels of the rows. Such a
            row has a missing predictor or, with a warning, lies beyond the range of a spline or has no effect.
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
        if all_dense is None:
            all_dense = is_small(self.products, table.n)
        columns = self.design(values, n, all_dense)
        if n < table.n:
            columns = _with_empty_rows(columns, valid)
        for each, coded in zip(self.absorbed[::-1], columns.coded[::-1], strict=False):
            if len(unseen := np.flatnonzero(valid & (coded.column < 0))):
                warn(
                    f"{len(unseen):,} of {table.n:,} rows give NaN, because no training row has their {each.term}, "
                    f"so that effect is unknown. The first is at position {unseen[0]:,}."
                )
                valid[unseen] = False
        return columns, valid, table.labels

    def _evaluate(
        self, variables: Mapping[str, Variable], valid: np.ndarray
    ) -> tuple[dict[str, FactorValue], np.ndarray]:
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
                warn(f"{beyond.rows.sum():,} of {len(valid):,} rows give NaN, because in {text} {beyond}")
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

    def design(self, values: Mapping[str, FactorValue], n: int, all_dense: bool) -> Columns:
        """Builds the design from the values of the factors on `n` rows."""
        arrays: dict[str, Any] = {}
        for product, part in ((each, part) for each in self.products for part in each.parts):
            if part.factor in arrays:
                continue
            if n == 0:
                arrays[part.factor] = np.empty(0, np.int32) if part.is_labels else [np.empty(0)] * part.size
            elif isinstance(product, Absorbed) and isinstance(value := values[part.factor], CategoricalFactor):
                arrays[part.factor] = positions_of(value.data, self.levels[part.factor])
            else:
                arrays[part.factor] = self._codes_or_columns(part, values[part.factor])
        return assemble(self.products, arrays, n, all_dense)

    def _codes_or_columns(self, part: Part, value: FactorValue) -> np.ndarray | list[np.ndarray]:
        """A factor's values in the form that it had in training: codes of its levels, or columns of numbers."""
        text = part.factor
        if isinstance(value, CategoricalFactor):
            if part.is_labels:
                return codes_of(value.data, self.levels[text], value.data.name)
        elif value.is_boolean and self.levels.get(text) == [False, True]:
            return value.columns[0].astype(np.int32)
        elif part.is_labels and len(value.columns) == 1:  # numeric categories, as plain numbers
            return codes_of(Variable(text, value.columns[0]).labelled(), self.levels[text], text)
        elif not part.is_labels and len(value.columns) == part.size:
            return value.columns
        raise ValueError(f"{text} does not give the columns that it gave when the model was fitted.")


def droppable_terms(factors: Mapping[str, set[str]]) -> list[str]:
    """Of terms with these factors, those other than the intercept that no higher interaction contains."""
    interactions = [each for each in factors.values() if len(each) > 1]
    return [term for term, own in factors.items() if own and not any(own < other for other in interactions)]


def _with_empty_rows(columns: Columns, valid: np.ndarray) -> Columns:
    """Inserts an empty row wherever `valid` is False."""

    def padded(values: np.ndarray, empty: int) -> np.ndarray:
        result = np.full((len(valid), *values.shape[1:]), empty, values.dtype)
        result[valid] = values
        return result

    coded = (Coded(padded(c.column, -1), None if c.value is None else padded(c.value, 0)) for c in columns.coded)
    return Columns(padded(columns.dense, 0), columns.dense_at, tuple(coded), columns.width)
