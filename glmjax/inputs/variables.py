"""One column of a data frame, in the same form whichever library it came from."""

import datetime
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DRESSED_NUMBER = re.compile(r"\s*[-+]?[$€£]?\s?[.,]?\d+([.,' \xa0]\d+)*([eE][-+]?\d+)?\s?[%$€£]?\s*")
_STANDS_FOR_MISSING = {"", "-", "--", ".", "?", "na", "n/a", "n.a.", "#n/a", "nan", "null", "missing"}
_LEVELS_INSPECTED = 1000
_OBJECT_NUMBERS = {"floating", "mixed-integer-float", "decimal", "empty"}
_TIMES = (datetime.date, datetime.time, datetime.timedelta, pd.Period)


@dataclass(frozen=True)
class Variable:
    """Numbers, or labels held as positions in `levels`.

    Attributes:
        name: What messages call it.
        values: (n,) numbers or booleans, or integer codes if there are `levels`.
        missing: (n,) mask of the rows whose value means nothing, or None if there are none.
        levels: The distinct labels, some of which may have no rows.
        declared: Whether the user made it categorical, so that the order of `levels` is meant.
    """

    name: str
    values: np.ndarray
    missing: np.ndarray | None = None
    levels: pd.Index | None = None
    declared: bool = False

    def take(self, rows: np.ndarray | slice) -> "Variable":
        """Returns the given rows, none of which may be missing."""
        return replace(self, values=self.values[rows], missing=None)

    def labelled(self) -> "Variable":
        """Returns the same values as codes and levels."""
        if self.levels is not None:
            return self
        codes, levels = pd.factorize(self.series().to_numpy() if self.values.dtype.kind == "f" else self.values)
        return replace(self, values=codes, levels=pd.Index(levels))

    def levels_present(self) -> np.ndarray:
        """Returns the positions of the levels that have rows. No row may be missing."""
        assert self.levels is not None
        return np.flatnonzero(np.bincount(self.values, minlength=len(self.levels)))

    def in_order(self, positions: np.ndarray) -> np.ndarray:
        """Sorts positions in `levels` by label, unless the order was declared."""
        assert self.levels is not None
        if self.declared:
            return positions
        ranks, _ = pd.factorize(self.levels.to_numpy()[positions], sort=True)  # sorts mixed types too
        return positions[np.argsort(ranks)]

    def series(self, keep_integers: bool = False) -> pd.Series:
        """Returns a copy to compute with, wide enough not to wrap around. No row may be missing."""
        if self.levels is not None and self.declared:
            return pd.Series(pd.Categorical.from_codes(self.values, self.levels))  # unordered: new data may differ
        if self.levels is not None:
            return pd.Series(self.levels.take(self.values))
        kind = self.values.dtype.kind
        dtype = bool if kind == "b" else np.int64 if keep_integers and kind in "iu" else np.float64
        return pd.Series(self.values.astype(dtype), copy=False)

    def numbers(self, remedy: str = "") -> np.ndarray:
        """Returns float64 values with NaN for the missing, or raises if they are labels."""
        if self.levels is not None:
            if self.missing is not None and self.missing.all():
                return np.full(len(self.values), np.nan)
            self.refuse_numbers_as_text(remedy)
            held = "categories" if self.declared else "dates or times" if self.holds_times() else "text"
            example = f" such as {self.levels.tolist()[0]!r}" if len(self.levels) else ""
            raise ValueError(f"{self.name!r} must hold numbers, but holds {held}{example}. {remedy}".strip())
        values = self.values.astype(np.float64, copy=False)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def holds_times(self) -> bool:
        """Whether these are dates, times or durations that nobody declared to be categories."""
        if self.levels is None or self.declared or not len(self.levels):
            return False
        return isinstance(self.levels[0], _TIMES)

    def refuse_numbers_as_text(self, remedy: str = "") -> None:
        """Raises if most of the distinct labels are numbers, which a stray value turned into text."""
        if self.levels is None or self.declared:
            return
        texts = [str(level) for level in self.levels[:_LEVELS_INSPECTED].tolist()]
        texts = [text for text in texts if text.strip().lower() not in _STANDS_FOR_MISSING]
        if 2 * sum(bool(_DRESSED_NUMBER.fullmatch(text)) for text in texts) <= len(texts):
            return
        labels = self.levels.tolist()
        stray = next((label for label in labels if not _NUMBER.fullmatch(str(label))), None)
        if stray is None:
            cause = f"such as {labels[0]!r}. Convert it to numbers"
        else:
            cause = (
                f"because of values such as {stray!r}. Convert it to numbers (CSV readers have options for "
                "missing-value markers and decimal commas)"
            )
        raise ValueError(f"Column {self.name!r} holds numbers as text, {cause}. {remedy}".strip())


def library_of(value: Any) -> str:
    """Names the package that defines the type of `value`, without importing anything."""
    return type(value).__module__.partition(".")[0]


def read_variable(name: str, column: Any) -> Variable:
    """Reads a pandas, polars or Arrow column, or a one-dimensional array. Numbers are not copied."""
    if library_of(column) == "polars":
        return _from_polars(name, column)
    if library_of(column) == "pyarrow":
        return _from_arrow(name, column)
    if not isinstance(column, pd.Series):
        column = pd.Series(column, copy=False)
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        codes = column.array.codes
        return Variable(name, codes, _any(codes < 0), dtype.categories, declared=True)
    if dtype.kind not in "biuf":
        return _from_objects(name, column)
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
    elif dtype.kind == "f":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        zero = False if dtype.kind == "b" else 0
        values = column.to_numpy(dtype=type(zero), na_value=zero)
        return Variable(name, values, _any(column.isna().to_numpy()))
    return Variable(name, values, _any(np.isnan(values)) if dtype.kind == "f" else None)


def _any(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None


def _from_objects(name: str, column: pd.Series) -> Variable:
    try:
        codes, levels = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise ValueError(f"{name!r} holds lists or records. Give each part a column of its own.") from error
    missing = _any(codes < 0)
    held = pd.api.types.infer_dtype(levels)
    if held == "complex" or (held.startswith("mixed") and any(isinstance(v, complex) for v in levels)):
        raise ValueError(f"{name!r} holds complex numbers. Take their real part or their modulus.")
    if held not in _OBJECT_NUMBERS and held not in ("integer", "boolean"):
        return Variable(name, codes, missing, levels)
    numbers = np.array([*levels.tolist(), False])  # the last is picked by the code of a missing row
    if held in _OBJECT_NUMBERS or numbers.dtype == object:
        numbers = numbers.astype(np.float64)
    return Variable(name, numbers[codes], missing)


def _from_arrow(name: str, column: Any) -> Variable:
    import pyarrow as pa

    if pa.types.is_floating(column.type):
        values = column.to_numpy(zero_copy_only=False)
        return Variable(name, values, _any(np.isnan(values)))
    if column.type in (pa.string(), pa.large_string()):
        return replace(_from_arrow(name, column.dictionary_encode()), declared=False)
    if pa.types.is_integer(column.type):  # to_pandas would give floats wherever one is missing
        return read_variable(name, pd.arrays.ArrowExtensionArray(column))
    return read_variable(name, column.to_pandas())


def _from_polars(name: str, column: Any) -> Variable:
    import polars as pl

    if not isinstance(column, pl.Series):
        raise ValueError(
            f"{name} is a polars {type(column).__name__}, not a column of values. Pass a column's name or a "
            "Series; to use an expression, add it to the frame with with_columns."
        )
    dtype = column.dtype
    missing = column.is_null().to_numpy() if column.null_count() else None
    if dtype == pl.Categorical:  # its codes are shared with other columns, and in no useful order
        present = column.unique().drop_nulls()
        present = present.gather(present.cast(pl.String).arg_sort())
        shared = present.to_physical().to_numpy()
        own = np.zeros(shared.max(initial=0) + 1, np.int32)
        own[shared] = np.arange(len(shared))
        codes = own.take(column.to_physical().fill_null(0).to_numpy())
        return Variable(name, codes, missing, pd.Index(present.to_list()), declared=True)
    if dtype in (pl.String, pl.Enum):
        if dtype == pl.String:
            column = column.cast(pl.Enum(column.unique().drop_nulls().sort()))
        levels = pd.Index(column.dtype.categories.to_list())
        codes = column.to_physical().fill_null(0).to_numpy()
        return Variable(name, codes, missing, levels, declared=dtype != pl.String)
    if dtype == pl.Boolean or dtype.is_integer():
        return Variable(name, column.fill_null(strategy="zero").to_numpy(), missing)
    if dtype.is_numeric() or dtype == pl.Null:
        return read_variable(name, column.cast(pl.Float64).to_numpy())
    if dtype.is_nested():
        raise ValueError(f"{name!r} holds lists or records. Give each part a column of its own.")
    series = pd.Series(column.to_numpy())
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        series = series.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return read_variable(name, series)
