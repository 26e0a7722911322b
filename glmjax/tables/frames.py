"""Data frames of any library: finding columns by name and pairing rows by label."""

import difflib
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from glmjax.runtime.messages import listing
from glmjax.tables.variables import Variable, library_of, read_variable

_NAMES_SHOWN = 12


def is_frame(value: Any) -> bool:
    """Whether `value` is a pandas or polars frame or Series, or an Arrow table."""
    if isinstance(value, pd.DataFrame | pd.Series):
        return True
    kinds = ("DataFrame", "LazyFrame", "Series", "Table", "RecordBatch")
    return library_of(value) in ("polars", "pyarrow") and type(value).__name__ in kinds


def is_table(value: Any) -> bool:
    """Whether `value` is a frame with columns, and not a Series."""
    return is_frame(value) and not (isinstance(value, pd.Series) or type(value).__name__ == "Series")


def is_dataset(data: Any) -> bool:
    """Whether `data` is a pyarrow dataset. Nobody has one unless pyarrow is already imported."""
    module = sys.modules.get("pyarrow.dataset")
    return module is not None and isinstance(data, module.Dataset)


class Table:
    """A frame whose columns are read one at a time, by their names as text.

    Attributes:
        names: The column names.
        n: The number of rows.
        index: The row labels of a pandas frame; None for frames that have none.
    """

    def __init__(self, data: Any) -> None:
        if isinstance(data, Mapping):
            one_row = all(map(pd.api.types.is_scalar, data.values()))
            data = pd.DataFrame([dict(data)] if one_row else dict(data))
        if not is_table(data):
            raise ValueError(f"data must be a pandas or polars data frame, not {type(data).__name__}.")
        if type(data).__name__ == "LazyFrame":
            data = data.collect()
        self._data = data
        self.index: pd.Index | None = data.index if isinstance(data, pd.DataFrame) else None
        keys = data.column_names if library_of(data) == "pyarrow" else list(data.columns)
        self.names = [str(key) for key in keys]
        self._keys = dict(zip(self.names, keys, strict=True))
        self.n = len(data)

    @property
    def labels(self) -> pd.Index:
        """The row labels, or the row numbers if there are none."""
        return pd.RangeIndex(self.n) if self.index is None else self.index

    def read(self, name: str) -> Variable:
        """Reads one column, or raises with the nearest names."""
        if name not in self._keys:
            raise ValueError(no_such_column(name, self.names))
        if len(self._keys) < len(self.names) and self.names.count(name) > 1:
            raise ValueError(f"The data has more than one column named {name!r}. Rename or drop one.")
        return read_variable(name, self._data[self._keys[name]])


def no_such_column(name: str, names: Iterable[str]) -> str:
    """Words the error for a column that is not among `names`."""
    folded = {other.casefold(): other for other in names}
    near = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded)]
    if near:
        return f"The data has no column {name!r}. Did you mean {' or '.join(map(repr, near))}?"
    return f"The data has no column {name!r}. Its columns are: {listing(list(folded.values()), _NAMES_SHOWN)}."


def aligned(value: Any, index: pd.Index | None, name: str) -> Any:
    """Puts the rows of a pandas Series or DataFrame in the order of `index`.

    Anything without labels, and anything at all if `index` is None, is returned as it is.

    Raises:
        ValueError: If the labels are neither `index` nor an unambiguous shuffle of it.
    """
    if index is None or not isinstance(value, pd.Series | pd.DataFrame) or value.index.equals(index):
        return value
    if len(value) != len(index):
        raise ValueError(f"{name} has {len(value):,} rows, but the data has {len(index):,}.")
    if value.index.is_unique and index.is_unique and value.index.nlevels == index.nlevels:
        positions = value.index.get_indexer(index)
        if (positions >= 0).all():
            return value.iloc[positions]
    raise ValueError(
        f"The index of {name} does not match the index of the data, so their rows cannot be paired by "
        "label. Give both the same index, or pass .to_numpy() to pair them by position."
    )


def numeric_frame(frame: Any, columns: Sequence[str] | None = None) -> tuple[np.ndarray, list[str], pd.Index | None]:
    """Turns a frame or Series of numbers into a matrix, with NaN for missing values.

    Args:
        frame: A pandas or polars frame or Series.
        columns: The columns to take, by name and in this order. All of them by default.

    Returns:
        The (n, p) float64 array, which may be a read-only view of the frame and in either memory order;
        the column names; and the pandas index, or None if the frame has none.
    """
    if is_frame(frame) and not is_table(frame):
        unnamed = frame.name is None or frame.name == ""
        frame = frame.to_frame((columns[0] if columns else "x0") if unnamed else frame.name)
    table = Table(frame)
    names = table.names if columns is None else [str(name) for name in columns]
    whole = isinstance(frame, pd.DataFrame) and names == table.names and len(set(names)) == len(names)
    if whole and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes):
        return frame.to_numpy(dtype=np.float64), names, table.index
    matrix = np.empty((table.n, len(names)), order="F")
    for j, name in enumerate(names):
        matrix[:, j] = table.read(name).numbers("To use it as a factor, fit a formula with gj.glm.")
    return matrix, names, table.index
