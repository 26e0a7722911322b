"""Options that hold a value for each row: offset, exposure, weights, trials and groups."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from glmjax.tables.frames import Table, aligned, is_table, no_such_column
from glmjax.tables.variables import Variable, library_of, read_variable

PerRow = str | list[str] | ArrayLike  # a column's name, or one for each component; one number; or a value for each row

MOST_WAYS = 6  # of clustering. The covariance has a term for each set of them

_LABELS = ("groups", "folds")
_NON_NEGATIVE = ("weights", "freq_weights", "trials", "exposure")


def row_values(name: str, value: Any, n: int, index: pd.Index | None = None, data: Any = None) -> np.ndarray:
    """Turns a per-row option into a checked float64 array, with NaN for missing values.

    Args:
        name: The option. Weights, freq_weights, trials and exposure must be finite and not negative;
            groups and folds are labels of any type, and come back as codes from zero.
        value: A column name (or a list of them), a number, an array, a Series or a frame.
        n: The number of rows.
        index: The labels of the rows, by which a pandas `value` is aligned.
        data: The frame in which column names are looked up.

    Returns:
        An (n,) array, or (n, k) for labels or if `value` has two dimensions. It may share memory with `value`.
    """
    variables, is_matrix = _variables(name, aligned(value, index, name), n, index, data)
    if not variables:
        raise ValueError(f"{name} has no columns.")
    for variable in variables:
        if len(variable.values) != n:
            raise ValueError(f"{name}{which_column(value)} has {len(variable.values):,} rows, but the data has {n:,}.")
    if name in _LABELS:
        if name == "groups" and len(variables) > MOST_WAYS:
            raise ValueError(
                f"groups has {len(variables):,} columns, and the limit is {MOST_WAYS}. Cluster in fewer ways."
            )
        return np.column_stack([_codes(variable) for variable in variables])
    columns = [variable.numbers(f"It is given as {name}.") for variable in variables]
    values = np.stack(columns, axis=1) if is_matrix else columns[0]
    if name in _NON_NEGATIVE:
        bad = (values < 0) | (values == np.inf)
        if bad.any():
            raise ValueError(
                f"{name}{which_column(value, np.argwhere(bad)[0])} must be finite and not negative, but holds "
                f"{values[bad][0]:g}. Correct or drop those rows."
            )
    return values


def _codes(variable: Variable) -> np.ndarray:
    variable.refuse_two_spellings()
    present = slice(None) if variable.missing is None else ~variable.missing
    codes = np.full(len(variable.values), np.nan)
    codes[present] = pd.factorize(variable.values[present])[0]
    return codes


def require_clusters(groups: np.ndarray, given: Any) -> None:
    """Raises ValueError unless every column of the codes `groups` has several clusters. `given` is the option."""
    for way, codes in enumerate(groups.T):
        if not (codes != codes[:1]).any():
            column = which_column(given, (0, way) if groups.shape[1] > 1 else ())
            raise ValueError(f"groups{column} has a single cluster. A cluster-robust covariance needs many.")


def which_column(value: Any, position: Sequence[int] = ()) -> str:
    """Words for a message, such as " (column 'time')", or none if the option was not a named column.

    Args:
        value: The option as given.
        position: The row and column at fault, if the option may have several columns.
    """
    if len(position) == 2:
        columns = Table(value).names if is_table(value) else columns_named([value])
        value = columns[position[1]] if columns else None
    column = value if isinstance(value, str) else _own_name(value)
    return f" (column {column!r})" if column else ""


def _own_name(value: Any) -> str | None:
    name = getattr(value, "name", None)
    return name if isinstance(name, str) else None


def columns_named(options: Iterable[Any]) -> list[str]:
    """The column names among the values of some options."""
    lists = (value if isinstance(value, list | tuple) else [value] for value in options)
    return [name for names in lists for name in names if isinstance(name, str)]


def one_per_row(name: str, values: np.ndarray) -> np.ndarray:
    """Only an offset and groups may have several columns."""
    if values.ndim == 2 and name not in ("offset", "groups"):
        if values.shape[1] != 1:
            raise ValueError(f"{name} must have one value for each row, but has shape {values.shape}.")
        return values[:, 0]
    return values


def idle_rows(
    options: Mapping[str, np.ndarray], given: Mapping[str, Any], n: int, responses: Mapping[str, Any]
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows lack an option, and which have no weight or no trials. Successes in no trials are an error.

    Args:
        options: The values of the per-row options.
        given: The same options as the caller passed them, by which to name a column.
        n: The number of rows.
        responses: The response's columns by name.
    """
    missing = np.zeros(n, bool)
    weightless = np.zeros(n, bool)
    for name, values in options.items():
        missing |= np.isnan(values) if values.ndim == 1 else np.isnan(values).any(axis=1)
        if name in ("weights", "freq_weights"):
            weightless |= values == 0
    if "trials" not in options:
        return missing, weightless
    untried = (options["trials"] == 0) & ~weightless
    for name, response in responses.items():
        counts = pd.to_numeric(pd.Series(np.asarray(response)[untried]), errors="coerce").fillna(0)
        if counts.any():
            raise ValueError(
                f"The response {name!r} is {counts[counts != 0].iloc[0]:g} in a row with no trials. "
                f"Correct `trials`{which_column(given['trials'])}, or drop the row."
            )
    return missing, weightless | untried


def _variables(name: str, value: Any, n: int, index: pd.Index | None, data: Any) -> tuple[list[Variable], bool]:
    """Reads the columns of an option, and says whether it has two dimensions."""
    if isinstance(value, str):
        return _look_up(name, [value], data), False
    if isinstance(value, list | tuple):
        is_text = bool(value) and all(isinstance(v, str) for v in value)
        if is_text and (data is not None if name not in _LABELS else _names_ways(value, n, data)):
            return _look_up(name, list(value), data), True
        if name == "groups" and 0 < len(value) < n and all(np.ndim(v) == 1 for v in value):
            ways = (_variables(name, aligned(way, index, name), n, index, data)[0] for way in value)
            return [variable for (variable,) in ways], True
        value = np.array(value, dtype=object)  # or one string would turn the numbers beside it into text
    if is_table(value):
        if isinstance(value, pd.DataFrame):
            return [read_variable(str(key), column) for key, column in value.items()], True
        table = Table(value)
        return [table.read(key) for key in table.names], True
    if isinstance(value, pd.Series) or library_of(value) in ("pandas", "polars", "pyarrow"):
        return [read_variable(_own_name(value) or name, value)], False
    array = np.asarray(value.astype(object).filled(np.nan) if np.ma.is_masked(value) else value)
    if array.ndim > 2:
        raise ValueError(f"{name} must have a value for each row, but has shape {array.shape}.")
    if array.ndim == 2:
        return [read_variable(name, column) for column in array.T], True
    return [read_variable(name, np.full(n, array) if array.ndim == 0 else array)], False


def _names_ways(texts: Sequence[str], n: int, data: Any) -> bool:
    """Whether these are the names of columns to cluster by, and not a label for each of `n` rows."""
    if len(texts) == n:
        return False
    return len(texts) <= MOST_WAYS or (data is not None and texts[0] in _as_table(data).names)


def _as_table(data: Any) -> Table:
    return data if isinstance(data, Table) else Table(data)


def _look_up(name: str, columns: list[str], data: Any) -> list[Variable]:
    if data is None:
        raise ValueError(f"{name}={columns[0]!r} names a column, but there is no data frame. Pass its values.")
    table = _as_table(data)
    for column in columns:
        if column not in table.names:
            raise ValueError(f"{name}={column!r}: {no_such_column(column, table.names)}")
    return [table.read(column) for column in columns]
