"""The value of one factor of a formula on some rows: columns of numbers, or labels."""

import ast
import datetime
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmjax.formula import formulaic_adapter, syntax
from glmjax.formula.budget import Budget
from glmjax.formula.expressions import Expression
from glmjax.formula.spellings import advice_on_spelling
from glmjax.formula.splines import BeyondRange
from glmjax.formula.text_checks import refuse_futile_comparisons, refuse_misread_text
from glmjax.formula.transforms import STANDARD, CategoricalFactor
from glmjax.runtime.messages import listing
from glmjax.tables.variables import Variable, read_variable

_SAME_VALUE = 1e-9  # relative to the largest in a column
_ROWS_TRIED_ALONE = 32


@dataclass(frozen=True)
class NumericFactor:
    """Finite float64 columns.

    Attributes:
        redundant: If together they span the intercept, the one to leave out.
        is_boolean: Whether the one column is False and True, which a design codes as a factor.
    """

    columns: list[np.ndarray]
    names: list[str]
    redundant: int | None = None
    is_boolean: bool = False


FactorValue = NumericFactor | CategoricalFactor


def evaluate(
    expression: Expression,
    variables: Mapping[str, Variable],
    n: int,
    learn: bool,
    numeric: bool = False,
    inspect_text: bool = True,
    budget: Budget | None = None,
) -> FactorValue:
    """Computes a factor on `n` rows with no missing value. The `data` of labels is a `Variable`.

    Args:
        expression: The factor.
        variables: The columns that it reads.
        n: The number of rows.
        learn: Whether these are training rows, from which transforms learn and in which text is inspected.
        numeric: Whether anything but numbers is an error.
        inspect_text: False if these rows are too few to judge whether text is really numbers.
        budget: What a loaded model may still compute.
    """
    text = expression.text
    inspect_text = learn and inspect_text
    if inspect_text:
        refuse_misread_text(expression, variables)
        refuse_futile_comparisons(expression, variables)
    result = _run(expression, variables, n, learn, budget)

    if isinstance(result, CategoricalFactor):
        variable = _variable(text, result.data, n).labelled()
        if inspect_text and result.levels is None:
            variable.refuse_two_spellings()
        return replace(result, data=variable)
    metadata = formulaic_adapter.metadata_of(result)
    if metadata is not None and metadata.encoder is not None:
        raise ValueError(f"{text} brings its own encoder, which is not supported. Use C(...) in the formula.")
    parts = result if isinstance(result, Variable) else formulaic_adapter.columns_of(result)
    if not isinstance(parts, dict):
        variable = _variable(text, parts, n)
        if numeric or (variable.levels is None and (metadata is None or metadata.kind.value != "categorical")):
            column = _finite(text, variable.numbers("It held numbers when the model was fitted."))
            return NumericFactor([column], [text], is_boolean=variable.values.dtype == bool)
        if learn and variable.holds_times():
            raise ValueError(
                f"{text!r} holds dates or times. Turn it into a number, such as days since a start or "
                f"I({syntax.quoted(text)}.dt.year), or write C({syntax.quoted(text)}) for a level for each value."
            )
        if inspect_text:
            is_plain = expression.is_column and not variable.declared
            variable.refuse_two_spellings(f"write C({syntax.quoted(text)})" if is_plain else None)
        return CategoricalFactor(variable.labelled())
    fields = list(parts)
    columns = [_finite(text, _variable(text, parts[key], n).numbers()) for key in fields]
    pattern = "{name}[{field}]" if metadata is None else metadata.format
    redundant = fields.index(metadata.drop_field) if metadata is not None and metadata.spans_intercept else None
    return NumericFactor(columns, [pattern.format(name=text, field=key) for key in fields], redundant)


def _run(expression: Expression, variables: Mapping[str, Variable], n: int, learn: bool, budget: Budget | None) -> Any:
    """Runs a factor, and words whatever goes wrong. In new rows, `BeyondRange` is left for the caller."""
    try:
        return expression.run(variables, learn, budget)
    except Exception as error:  # a formula may call any function
        if isinstance(error, BeyondRange) and not learn and error.rows.shape == (n,):
            raise
        refuse_misread_text(expression, variables, failed=True)
        advice = advice_on_spelling(expression.text, expression.context, expression.columns)
        if "^" in expression.text:
            advice += "\nWrite ** for a power."
        raise ValueError(f"Cannot compute {expression.text}: {error}{advice}") from error


def positions_of(variable: Variable, levels: list) -> np.ndarray:
    """Returns each row's position in `levels`, matching by label, or -1 for a label that is not there."""
    assert variable.levels is not None
    known = dict(zip(_keys(levels), itertools.count()))
    positions = map(known.get, _keys(variable.levels.tolist()), itertools.repeat(-1))
    return np.fromiter(positions, np.int32).take(variable.values)


def codes_of(variable: Variable, levels: list, name: str) -> np.ndarray:
    """Returns `positions_of`, and refuses a label that is not there."""
    assert variable.levels is not None
    codes = positions_of(variable, levels)
    if len(codes) and codes.min() < 0:
        unknown = variable.levels.tolist()[variable.values[codes.argmin()]]
        raise ValueError(
            f"{name!r} has the level {unknown!r}, which is not one of the model's levels ({listing(levels)}). "
            "Drop or relabel those rows."
        )
    return codes


def same_values(whole: FactorValue, rows: Any, part: FactorValue) -> bool:
    """Whether `part` holds what `whole` does at `rows`, up to rounding."""
    if isinstance(whole, CategoricalFactor) and isinstance(part, CategoricalFactor):
        return whole.data.take(rows).series().tolist() == part.data.series().tolist()
    if isinstance(whole, CategoricalFactor) or isinstance(part, CategoricalFactor) or whole.names != part.names:
        return False
    pairs = [(a[rows], b) for a, b in zip(whole.columns, part.columns, strict=True)]
    return all(np.abs(a - b).max() <= _SAME_VALUE * np.abs(a).max() for a, b in pairs)


def is_rowwise(expression: Expression, variables: Mapping[str, Variable], n: int, whole: FactorValue) -> bool:
    """Tries whether a few rows get the same values on their own as they did among all `n`."""
    if expression.is_column or not _calls_unknown_code(expression):
        return True
    sample = np.unique(np.linspace(0, n - 1, _ROWS_TRIED_ALONE).astype(int))
    for rows in (sample[::-1], sample[len(sample) // 2 :], sample[:2]):
        few = {column: variables[column].take(rows) for column in expression.columns.values()}
        try:
            if not same_values(whole, rows, evaluate(expression, few, len(rows), learn=False)):
                return False
        except ValueError:
            return False
    return True


def _calls_unknown_code(expression: Expression) -> bool:
    outside = expression.outside()
    for node in ast.walk(syntax.parse(expression.text)):
        if isinstance(node, ast.Call):
            name = ".".join(syntax.path_of(node.func) or ())
            is_transform = name in STANDARD and name not in expression.context and name != "sorted"
            if not (name in outside and (is_transform or isinstance(outside[name], np.ufunc))):
                return True
        elif isinstance(node, ast.Subscript) or getattr(node, "attr", None) in ("size", "index", "shape"):
            return True
    return False


def _keys(labels: list) -> list:
    """A day is the same label whether it is held as a date or as a timestamp."""
    if not any(issubclass(kind, datetime.date) for kind in set(map(type, labels))):
        return labels
    return [pd.Timestamp(label) if isinstance(label, datetime.date) else label for label in labels]


def _variable(text: str, value: Any, n: int) -> Variable:
    if not isinstance(value, Variable):
        value = formulaic_adapter.unwrapped(value)
        if np.shape(value) != (n,):
            raise ValueError(f"{text} must give one value for each of {n:,} rows, not shape {np.shape(value)}.")
        value = read_variable(text, value)
    if value.missing is not None:
        raise ValueError(
            f"{text} is NaN in {value.missing.sum():,} rows where no value is missing, as the logarithm of a "
            "negative number is. Change the term or drop those rows."
        )
    return value


def _finite(text: str, values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        count = np.isinf(values).sum()
        raise ValueError(f"{text} is infinite in {count:,} of {len(values):,} rows. Correct or drop those rows.")
    return values
