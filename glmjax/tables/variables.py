"""One column of a data frame, in the same form whichever library it came from."""

import datetime
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmjax.tables import text

NUMBERS = "numbers"
BOOLEANS = "booleans"
TEXT = "text"
MIXED = "values of mixed types"

_OBJECT_NUMBERS = {"floating", "mixed-integer-float", "decimal", "empty"}
_HELD = {  # by what pandas infers of the labels
    **dict.fromkeys((*_OBJECT_NUMBERS, "integer"), NUMBERS),
    **dict.fromkeys(("date", "datetime", "datetime64"), "dates"),
    **dict.fromkeys(("timedelta", "timedelta64"), "durations"),
    "boolean": BOOLEANS,
    "string": TEXT,
    "time": "times of day",
    "period": "periods",
    "interval": "intervals",
}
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
        ordered: Whether its type also says that they run from low to high.
    """

    name: str
    values: np.ndarray
    missing: np.ndarray | None = None
    levels: pd.Index | None = None
    declared: bool = False
    ordered: bool = False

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

    def labels_present(self) -> list:
        """Returns the labels that have rows."""
        assert self.levels is not None
        complete = self if self.missing is None else self.take(~self.missing)
        return self.levels[complete.levels_present()].tolist()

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
        number = np.int64 if keep_integers and kind in "iu" else np.float64
        return pd.Series(self.values.astype(bool if kind == "b" else number), copy=False)

    def numbers(self, remedy: str = "") -> np.ndarray:
        """Returns float64 values with NaN for the missing, or raises if they are labels."""
        if self.levels is not None:
            if self.missing is not None and self.missing.all():
                return np.full(len(self.values), np.nan)
            self.refuse_misread_text(remedy)
            held = "dates or times" if self.holds_times() else "text"
            held = "categories" if self.declared else held
            example = f" such as {self.levels.tolist()[0]!r}" if len(self.levels) else ""
            raise ValueError(f"{self.name!r} must hold numbers, but holds {held}{example}. {remedy}".strip())
        values = self.values.astype(np.float64, copy=False)
        return values if self.missing is None else np.where(self.missing, np.nan, values)

    def holds(self) -> str:
        """Names the type of the values, whatever their width and whether or not they are categorical."""
        if self.levels is None:
            return BOOLEANS if self.values.dtype == bool else NUMBERS
        held = _HELD.get(pd.api.types.infer_dtype(self.levels), MIXED)
        zone = getattr(self.levels, "tz", None)
        return held if zone is None else f"{held} in the time zone {zone}"

    def as_trained(self, trained: str) -> "Variable":
        """Returns new rows in the type that the column had in training, or refuses them. No row may be missing.

        Args:
            trained: What `holds` said of the training rows.
        """
        held = self.holds()
        if trained in (held, MIXED):
            return self
        if self.levels is None and trained == NUMBERS:
            return replace(self, values=self.values.astype(np.int64))
        if self.levels is None and trained == BOOLEANS and np.isin(self.values, (0, 1)).all():
            return replace(self, values=self.values.astype(bool))
        self.refuse_misread_text(f"It held {trained} when the model was fitted.")
        raise ValueError(
            f"Column {self.name!r} holds {held}, but held {trained} when the model was fitted. Convert it."
        )

    def holds_times(self) -> bool:
        """Whether these are dates, times or durations that nobody declared to be categories."""
        if self.levels is None or self.declared or not len(self.levels):
            return False
        return isinstance(self.levels[0], _TIMES)

    def refuse_misread_text(self, remedy: str = "", dates: bool = True) -> None:
        """Raises if most of the distinct labels are numbers, booleans or `dates` that were read as text."""
        if self.levels is None or self.declared or self.holds_times():
            return
        if cause := text.misread_as_text(self.levels.tolist(), dates):
            raise ValueError(f"Column {self.name!r} holds {cause} {remedy}".strip())

    def refuse_two_spellings(self, if_meant: str | None = None) -> None:
        """Raises if two labels look alike, as "north" and "north " do.

        Args:
            if_meant: If given, labels that differ only by case or inner spaces are refused too, with this
                advice on how to keep them apart.
        """
        simplify = text.as_it_looks if if_meant is None else text.without_case_or_spaces
        if self.levels is None or not text.two_spellings(self.levels.tolist(), simplify):
            return
        labels = self.labels_present()  # a pass over the rows, so it is made only now
        if pair := text.two_spellings(labels, text.as_it_looks):
            raise ValueError(
                f"Column {self.name!r} has the labels {pair[0]!a} and {pair[1]!a}, which differ only by spaces or "
                "other unseen characters. Spell them alike, as .str.strip() may."
            )
        if pair := text.two_spellings(labels, simplify):
            raise ValueError(
                f"Column {self.name!r} has the labels {pair[0]!r} and {pair[1]!r}, which differ only by case or "
                f"spaces. Spell them alike or, if they do differ, {if_meant}."
            )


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
        return Variable(
            name, codes, _mask_or_none(codes < 0), dtype.categories, declared=True, ordered=bool(dtype.ordered)
        )
    if dtype.kind not in "biuf":
        return _from_objects(name, column)
    if isinstance(dtype, np.dtype):
        values = column.to_numpy()
    elif dtype.kind == "f":
        values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        zero = False if dtype.kind == "b" else 0
        values = column.to_numpy(dtype=type(zero), na_value=zero)
        return Variable(name, values, _mask_or_none(column.isna().to_numpy()))
    return Variable(name, values, _mask_or_none(np.isnan(values)) if dtype.kind == "f" else None)


def _mask_or_none(mask: np.ndarray) -> np.ndarray | None:
    return mask if mask.any() else None


def _nested(name: str) -> ValueError:
    return ValueError(f"{name!r} holds lists or records. Give each part a column of its own.")


def _from_objects(name: str, column: pd.Series) -> Variable:
    try:
        codes, levels = pd.factorize(column)
    except (TypeError, NotImplementedError) as error:
        raise _nested(name) from error
    missing = _mask_or_none(codes < 0)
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
        return Variable(name, values, _mask_or_none(np.isnan(values)))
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
        return Variable(name, codes, missing, levels, declared=dtype != pl.String, ordered=dtype != pl.String)
    if dtype == pl.Boolean or dtype.is_integer():
        return Variable(name, column.fill_null(strategy="zero").to_numpy(), missing)
    if dtype.is_numeric() or dtype == pl.Null:
        return read_variable(name, column.cast(pl.Float64).to_numpy())
    if dtype.is_nested():
        raise _nested(name)
    if not isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
        return read_variable(name, column.to_numpy())
    # polars 1.0 crashes the process if it makes the datetime64 array itself under NumPy 2.
    ticks = column.to_physical().cast(pl.Int64).fill_null(np.iinfo(np.int64).min).to_numpy()  # the least is NaT
    unit = "D" if isinstance(dtype, pl.Date) else dtype.time_unit
    series = pd.Series(ticks.view(f"timedelta64[{unit}]" if dtype == pl.Duration else f"datetime64[{unit}]"))
    if isinstance(dtype, pl.Datetime) and dtype.time_zone:
        series = series.dt.tz_localize("UTC").dt.tz_convert(dtype.time_zone)
    return read_variable(name, series)
