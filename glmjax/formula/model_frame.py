"""From a formula and a data frame to a design, a response and the per-row options."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmjax.designs.columns import Columns
from glmjax.formula.encoder import Encoder
from glmjax.formula.expressions import Expression
from glmjax.formula.factors import NumericFactor, codes_of, evaluate, is_rowwise
from glmjax.formula.learning import learn_encoder
from glmjax.formula.products import is_small
from glmjax.formula.terms import BoundFormula, bind_formula, refuse_reading_response
from glmjax.tables.frames import Table, aligned
from glmjax.tables.row_values import columns_named, idle_rows, one_per_row, row_values
from glmjax.tables.variables import Variable, read_variable


@dataclass(frozen=True)
class ModelFrame:
    """The rows that a model is fitted on.

    Attributes:
        columns: The design.
        response: Float64 numbers, booleans or labels; a frame if there are several; None without one.
        response_name: The left side of the formula; empty without one.
        per_row: The options as float64 arrays, with groups as (n, ways) codes.
        kept: The positions in the data of the rows used.
        index: Their labels.
        n_given: How many rows the data has.
        n_missing: How many rows were dropped for a missing value. Rows of weight zero do not count.
        encoder: Builds the same design for new rows.
    """

    columns: Columns
    response: pd.Series | pd.DataFrame | None
    response_name: str
    per_row: dict[str, np.ndarray]
    kept: np.ndarray
    index: pd.Index
    n_given: int
    n_missing: int
    encoder: Encoder


@dataclass(frozen=True)
class KeptRows:
    """The columns and options of the rows that are kept."""

    variables: dict[str, Variable]
    per_row: dict[str, np.ndarray]
    keep: np.ndarray
    n: int
    n_missing: int


def read_frame(
    formula: str | list[str],
    data: Any,
    per_row: Mapping[str, Any],
    context: Mapping[str, Any] | None = None,
    reserved: Collection[str] = (),
) -> ModelFrame:
    """Evaluates a formula on a data frame.

    Rows with a missing value in any column or option used are dropped first, and so are rows of weight zero
    or with no trials. Levels and transforms are learnt from the rest.

    Args:
        formula: In formulaic's syntax; a list has one for each component of a vector family.
        data: A pandas or polars frame, an Arrow table or a dict of columns.
        per_row: Column names or values of offset, exposure, weights, freq_weights, trials and groups.
        context: The caller's variables and functions that the formula may use.
        reserved: Columns that "." leaves out, besides the response and those that `per_row` names.
    """
    table = Table(data)
    context = {} if context is None else context
    option_columns = columns_named(per_row.values())
    bound = bind_formula(formula, table.names, [*reserved, *option_columns], context, table.n)
    rows = select_rows(bound, table, per_row, context)
    if rows.n == 0:
        raise ValueError(
            no_rows_left(table.n, rows.n_missing, _empty_columns([*bound.columns, *option_columns], table))
        )
    kept = np.flatnonzero(rows.keep)
    index = table.labels if rows.n == table.n else table.labels[kept]
    response, response_name = read_response(bound, rows.variables, index)

    values = {}
    for text, expression in bound.predictors.items():
        values[text] = evaluate(expression, rows.variables, rows.n, learn=True)
        expression.rowwise = is_rowwise(expression, rows.variables, rows.n, values[text])
        if not expression.rowwise:
            _refuse_reading_other_responses(bound, expression)
    encoder = learn_encoder(bound, values, rows.variables, rows.n, held=rows.n)
    columns = encoder.design(values, rows.n, is_small(encoder.products, rows.n))
    return ModelFrame(columns, response, response_name, rows.per_row, kept, index, table.n, rows.n_missing, encoder)


def select_rows(bound: BoundFormula, table: Table, per_row: Mapping[str, Any], context: Mapping[str, Any]) -> KeptRows:
    """Reads what the model uses, and drops the rows that are incomplete or carry no weight."""
    names = set(table.names)
    variables = {
        name: table.read(name) if name in names else _from_context(name, context[name], table) for name in bound.columns
    }
    options = {
        name: one_per_row(name, row_values(name, value, table.n, table.index, table)) for name, value in per_row.items()
    }
    plain = (variables[each.columns[each.text]] for each in bound.responses if each.is_column)
    counts = {each.name: each.numbers() for each in plain if each.levels is None} if "trials" in options else {}
    missing, weightless = idle_rows(options, per_row, table.n, counts)
    for variable in variables.values():
        if variable.missing is not None:
            missing |= variable.missing
    keep = ~(missing | weightless)
    n = int(np.count_nonzero(keep))
    if n < table.n:
        variables = {name: variable.take(keep) for name, variable in variables.items()}
        options = {name: values[keep] for name, values in options.items()}
    return KeptRows(variables, options, keep, n, int(np.count_nonzero(missing & ~weightless)))


def read_response(
    bound: BoundFormula, variables: Mapping[str, Variable], index: pd.Index
) -> tuple[pd.Series | pd.DataFrame | None, str]:
    """Computes the left side of the formula, and names it."""
    columns: dict[str, Any] = {}
    for expression in bound.responses:
        value = evaluate(expression, variables, len(index), learn=True)
        if isinstance(value, NumericFactor):
            source = variables[expression.columns[expression.text]].values if expression.is_column else None
            is_boolean = source is not None and source.dtype == bool
            columns.update(zip(value.names, [source] if is_boolean else value.columns, strict=True))
        elif expression.is_column and not value.data.declared:
            columns[expression.text] = value.data.series().array
        elif expression.is_column and value.data.ordered:  # an ordinal model must learn of an empty class
            columns[expression.text] = pd.Categorical.from_codes(value.data.values, value.data.levels, ordered=True)
        else:
            labels = value.data
            order = labels.levels[labels.in_order(labels.levels_present())] if value.levels is None else value.levels
            codes = codes_of(labels, list(order), labels.name)
            columns[expression.text] = pd.Categorical.from_codes(codes, order).remove_unused_categories()
    name = " + ".join(expression.text for expression in bound.responses)
    if len(columns) == 1:
        return pd.Series(columns.popitem()[1], index=index, name=name, copy=False), name
    if not columns:
        return None, name
    return pd.DataFrame(columns, index=index, copy=False), name


def no_rows_left(n: int, n_missing: int, empty: list[str]) -> str:
    """Words the error for data of which nothing can be used."""
    if n == 0:
        return "The data has no rows."
    cause = f" Column {empty[0]!r} has no values at all." if empty else ""
    return (
        f"No rows are left to fit: {n_missing:,} of {n:,} have a missing value, and {n - n_missing:,} have "
        f"weight zero or no trials.{cause}"
    )


def _refuse_reading_other_responses(bound: BoundFormula, predictor: Expression) -> None:
    """A term that mixes rows may not read even a part of the response: held-out rows would leak into training."""
    for response in bound.responses:
        shared = [column for column in response.columns.values() if column in predictor.columns.values()]
        refuse_reading_response(response.text, shared, [predictor])


def _empty_columns(columns: list[str], table: Table) -> list[str]:
    masks = {name: table.read(name).missing for name in columns if name in table.names}
    return [name for name, missing in masks.items() if missing is not None and missing.all()]


def _from_context(name: str, value: Any, table: Table) -> Variable:
    if len(np.shape(value)) != 1:
        raise ValueError(f"{name!r} is a table outside the data. Put its columns in the data and name them.")
    return read_variable(name, aligned(value, table.index, name))
