"""How a formula's design varies with one variable of the data."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from glmjax.formula import derivatives, formulaic_adapter
from glmjax.formula.budget import Budget
from glmjax.formula.encoder import Encoder
from glmjax.formula.expressions import Expression
from glmjax.formula.splines import BeyondRange
from glmjax.tables.variables import Variable, read_variable


@dataclass
class _Given(Expression):
    """A factor whose values are set, and not computed."""

    values: Any = None

    def run(self, variables: Mapping[str, Variable], learn: bool, budget: Budget | None = None) -> Any:
        return self.values


def _with_factor(encoder: Encoder, text: str, values: Any) -> Encoder:
    return replace(encoder, expressions=encoder.expressions | {text: _Given(text, False, {}, values=values)})


def factors_reading(encoder: Encoder, name: str) -> list[str]:
    return [text for text, expression in encoder.expressions.items() if name in expression.columns.values()]


def binning_factor(encoder: Encoder, name: str) -> str | None:
    """The factor with levels, such as `pd.cut(x, 3)`, that is made from this variable alone and is its only use."""
    texts = factors_reading(encoder, name)
    if len(texts) == 1 and texts[0] in encoder.levels and set(encoder.expressions[texts[0]].columns.values()) == {name}:
        return texts[0]
    return None


def at_level(encoder: Encoder, text: str, position: int, n: int) -> Encoder:
    """The encoder that gives all of `n` rows one level of a factor."""
    levels = pd.Index(encoder.levels[text], dtype=object, tupleize_cols=False)
    return _with_factor(encoder, text, Variable(text, np.full(n, position), None, levels))


def differentiated(encoder: Encoder, frame: pd.DataFrame, name: str) -> list[tuple[Encoder, np.ndarray]] | None:
    """The derivative of the design in a numeric variable, by the product rule. None if a factor has no slope.

    Returns:
        For each factor that reads the variable, an encoder that has the factor's derivative in its place, and a mask
        of the columns that contain the factor. The derivative is the sum of those designs, each masked.
    """
    summands = []
    for text in factors_reading(encoder, name):
        slopes = None if text in encoder.levels else _factor_slopes(encoder, text, frame, name)
        if slopes is None:
            return None
        contains = [any(part.factor == text for part in product.parts) for product in encoder.products]
        mask = np.repeat(contains, [product.width for product in encoder.products])
        summands.append((_with_factor(encoder, text, dict(enumerate(slopes.T))), mask))
    return summands


def _factor_slopes(encoder: Encoder, text: str, frame: pd.DataFrame, name: str) -> np.ndarray | None:
    expression = encoder.expressions[text]
    if expression.is_column:
        return np.ones((len(frame), 1))
    variables = {column: read_variable(column, frame[column]) for column in expression.columns.values()}
    variables |= {key: variables[key].as_trained(held) for key, held in encoder.types.items() if key in variables}
    width = next(part.size for product in encoder.products for part in product.parts if part.factor == text)
    function = partial(_factor_values, encoder, text, variables, name, width)
    x = frame[name].to_numpy(float)
    if derivatives.jumps_within(function, x):
        return None
    slopes = derivatives.slopes(function, x)
    # Rows that all lie in one bin are flat too, but that says nothing of the variable's effect.
    if np.isnan(slopes).any() or (not slopes.any() and derivatives.jumps_beyond(function, x)):
        return None
    return slopes


def _factor_values(
    encoder: Encoder,
    text: str,
    variables: Mapping[str, Variable],
    name: str,
    width: int,
    rows: np.ndarray,
    x: np.ndarray,
) -> np.ndarray:
    """The factor's columns in some rows, with `x` for the variable. They are NaN where it is not defined."""
    moved = {column: variable.take(rows) for column, variable in variables.items()} | {name: Variable(name, x)}
    values = np.full((len(rows), width), np.nan)
    try:
        result = encoder.expressions[text].run(moved, learn=False, budget=encoder.budget(moved))
        result = formulaic_adapter.columns_of(result)
    except BeyondRange as beyond:
        within = ~beyond.rows
        if within.any():
            values[within] = _factor_values(encoder, text, variables, name, width, rows[within], x[within])
        return values
    except Exception:  # a formula may call any function, which may refuse values that the data never had
        return values
    columns = list(result.values()) if isinstance(result, dict) else [result]
    return np.column_stack([np.asarray(column, float) for column in columns])
