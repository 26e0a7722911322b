"""Fingerprints of the caller's functions in a formula: their values on made-up rows, which `load` compares.

The rows depend only on the types and levels of the columns. They are part of the file format.
"""

import contextlib
import functools
import itertools
import warnings
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from glmjax.formula import allow_list, formulaic_adapter
from glmjax.formula.budget import Budget, OverBudget
from glmjax.formula.encoder import Encoder
from glmjax.formula.expressions import Expression
from glmjax.formula.transforms import STANDARD, CategoricalFactor
from glmjax.tables.variables import BOOLEANS, NUMBERS, Variable, read_variable

Outputs = dict[tuple[str, str], np.ndarray]  # by term and function, a number for each made-up row

# The values at which people put thresholds: codes, ages, years, and any number with two significant digits.
_TWO_DIGITS = np.arange(10, 100)
_WHOLE = np.r_[0:400, 1900:2100, -50:0, np.outer(10 ** np.arange(1, 9), _TWO_DIGITS).ravel()]
_FRACTIONS = np.r_[
    np.arange(200) / 100,
    np.arange(20, 500) / 10,
    np.arange(-100, 0) / 100,
    np.arange(-100, -10) / 10,
    (_TWO_DIGITS / 10.0 ** np.arange(3, 7)[:, None]).ravel(),
]
_TEXTS = ("a", "B", "ab", " Ab c ", "no", "yes", "0", "1", "12", "3.5", "A-1", "a@b.org", "2020-03-15", "x" * 40)
_PAIRINGS = 6  # a term with several columns gets its values in this many orders
_SINGLE_ROWS = 32  # if a function fails on the whole, it is tried on this many rows alone, and then on ...
_RUN = 100  # ... runs of this many
_RTOL = 1e-5  # allows for a function that computes in float32
_ATOL = 1e-9


def _supplied_names(expression: Expression) -> list[str]:
    """What a factor of a loaded encoder took from `functions=`, but for what every formula has, such as `int`."""
    own = (name for name in expression.supplied if name not in allow_list.CONSTANTS)
    return [name for name in own if expression.context[name] is not STANDARD.get(name)]


def record(encoder: Encoder) -> Outputs:
    """Runs the supplied functions of a loaded encoder. One that does not repeat its own results is left out."""
    first = _outputs(encoder)
    second = _outputs(encoder)
    return {key: values for key, values in first.items() if _agree(values, second.get(key))}


def refuse_other_functions(encoder: Encoder, recorded: Outputs) -> None:
    """Raises ValueError, naming the first supplied function that does not give what was recorded."""
    outputs = _outputs(encoder, {term for term, _ in recorded})
    for (term, name), values in recorded.items():
        if not _agree(values, outputs.get((term, name))):
            raise ValueError(
                f"The {name} in functions= is not the one that the model was saved with: in the term {term} it "
                "gives other values. Pass the same definition, or fit the model again."
            )


def refuse_costly_terms(encoder: Encoder) -> None:
    """Raises ValueError if a loaded encoder would exceed its budget even on a few rows."""
    budget = Budget(encoder.saved_size or 0, [])
    for term, expression in encoder.expressions.items():
        if not expression.is_column:
            rows = _rows(encoder, expression, _WHOLE[1:3], pairing=0)
            try:
                _run_quietly(expression, rows, budget)
            except OverBudget as error:
                raise ValueError(f"The term {term} cannot be saved: {error}.") from None


def _agree(saved: np.ndarray, now: np.ndarray | None) -> bool:
    """Compares where both are finite. A rewritten function may fail elsewhere, and `predict` then says so."""
    if now is None or now.shape != saved.shape:
        return False
    both = np.isfinite(saved) & np.isfinite(now)
    return bool(both.any()) and np.allclose(now[both], saved[both].astype(np.float64), _RTOL, _ATOL)


def _outputs(encoder: Encoder, terms: set[str] | None = None) -> Outputs:
    outputs: Outputs = {}
    for term, expression in encoder.expressions.items():
        if _supplied_names(expression) and (terms is None or term in terms):
            outputs |= {(term, name): values for name, values in _term_outputs(encoder, expression).items()}
    return outputs


def _term_outputs(encoder: Encoder, expression: Expression) -> dict[str, np.ndarray]:
    """By name, in the order of the calls, so that an inner function is blamed before an outer one."""
    batches = list(itertools.product(range(_PAIRINGS if len(expression.columns) > 1 else 1), (_WHOLE, _FRACTIONS)))
    total = sum(len(numbers) for _, numbers in batches)
    budget = Budget(encoder.saved_size or 0, [Variable("", np.empty(2 * total))])
    outputs: dict[str, np.ndarray] = {}
    start = 0
    for pairing, numbers in batches:
        positions = np.arange(len(numbers))
        rows = _rows(encoder, expression, numbers, pairing)
        runs = [(positions, _observe(expression, rows, len(positions), budget))]
        if len(runs[0][1]) < len(_supplied_names(expression)):  # some value is outside a function's domain
            singles = _SINGLE_ROWS if start == 0 else 1
            for run in np.split(positions, np.r_[1:singles, singles : len(positions) : _RUN]):
                few = {name: variable.take(run) for name, variable in rows.items()}
                runs.append((run, _observe(expression, few, len(run), budget)))
        for run, observed in runs:
            for name, values in observed.items():
                with np.errstate(over="ignore"):
                    outputs.setdefault(name, np.full(total, np.nan, np.float32))[start + run] = values
        start += len(numbers)
    return outputs


def _rows(encoder: Encoder, expression: Expression, numbers: np.ndarray, pairing: int) -> dict[str, Variable]:
    rows = {}
    for j, column in enumerate(expression.columns.values()):
        # The first column, and all in the first pairing, keep their order. A checksum shuffles alike everywhere.
        order = np.arange(len(numbers))
        if j and pairing:
            order = np.argsort([zlib.crc32(f"{i**3} {j} {pairing}".encode()) for i in order.tolist()], kind="stable")
        values = _values(encoder.variables[column], encoder.types.get(column, NUMBERS), numbers)
        rows[column] = read_variable(column, values.take(order % len(values)))
    return rows


def _values(levels: list | None, held: str, numbers: np.ndarray) -> Any:
    """Values of a column's type: its levels, which the file lists anyway, or ones made from `numbers`."""
    if levels is not None:
        return pd.Series(levels)
    if held == NUMBERS:
        return numbers
    if held == BOOLEANS:
        return np.array([False, True])
    steps = np.arange(len(numbers))
    if held == "durations":
        return pd.Series(pd.to_timedelta(steps, "D" if numbers is _WHOLE else "h"))
    if held.startswith("dates"):
        first, hours = ("1950", 24 * 23) if numbers is _WHOLE else ("2015", 24 * 5 + 1)
        dates = pd.Series(pd.Timestamp(first) + pd.to_timedelta(steps * hours, "h"))
        zone = held.partition(" in the time zone ")[2]
        with contextlib.suppress(LookupError, ValueError):  # not every zone can be made from its name
            return dates.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else dates
        return dates
    return pd.Series(_TEXTS)


def _observe(expression: Expression, rows: Mapping[str, Variable], n: int, budget: Budget) -> dict[str, np.ndarray]:
    """What each supplied function gave, summed over its calls. A supplied object is judged by the term's value."""
    observed: dict[str, np.ndarray] = {}
    calls = itertools.count(1)

    def watched(name: str, function: Callable) -> Callable:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            numbers = _as_numbers(result, n)
            if numbers is not None:
                observed[name] = observed.get(name, 0) + next(calls) * numbers
            return result

        return call

    names = _supplied_names(expression)
    functions = {name: watched(name, expression.context[name]) for name in names if callable(expression.context[name])}
    with contextlib.suppress(OverBudget):
        result = _run_quietly(replace(expression, context=expression.context | functions), rows, budget)
        numbers = None if result is None else _as_numbers(result, n)
        if numbers is not None:
            observed |= {name: numbers for name in names if name not in observed}
    return observed


def _run_quietly(expression: Expression, rows: Mapping[str, Variable], budget: Budget) -> Any:
    """The value of a factor, or None if it fails, as it may on rows that are made up."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return expression.run(rows, learn=False, budget=budget)
        except OverBudget:
            raise
        except Exception:  # a formula may call any function
            return None


def _as_numbers(result: Any, n: int) -> np.ndarray | None:
    """One number for each row: a checksum of a label, and a weighted sum of several columns."""
    result = result.data if isinstance(result, CategoricalFactor) else result
    try:
        table = pd.DataFrame(result.series() if isinstance(result, Variable) else formulaic_adapter.unwrapped(result))
        columns = [read_variable("", column) for _, column in table.items()]
    except (TypeError, ValueError):
        return None
    if len(table) != n:
        return None
    total = np.zeros(n)
    for weight, column in enumerate(columns, start=1):
        if column.levels is None:
            values = column.numbers()
        else:
            codes = [
                level if isinstance(level, int | float) else zlib.crc32(str(level).encode()) for level in column.levels
            ]
            values = np.array([*codes, np.nan])[column.values]  # a missing label has the code -1
        with np.errstate(all="ignore"):
            total += np.sqrt(weight) * values
    return total
