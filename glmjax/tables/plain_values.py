"""Levels, constants and the state of transforms as strict JSON, and back without loss."""

import datetime
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

_MOST_PADDED_LETTERS = 100_000


def to_plain(value: Any) -> Any:
    """Returns JSON values. What JSON has no type for becomes `{kind: content}`.

    Raises:
        TypeError: If `value` is not data, as a function is not.
    """
    match value:
        case np.datetime64():
            return {"datetime64": str(value)}
        case np.timedelta64():
            return to_plain(pd.Timedelta(value))
        case np.bool_() | np.integer() | np.floating() | np.str_():
            return to_plain(value.item())
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case None | bool() | int() | float() | str():
            return value
        case list() | range():
            return [to_plain(item) for item in value]
        case tuple():
            return {"tuple": to_plain(list(value))}
        case dict():
            return {"dict": [[to_plain(key), to_plain(item)] for key, item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biufUO":
            return {"array": to_plain(value.tolist())}
        case datetime.datetime():
            return {"timestamp": value.isoformat()}
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"time": value.isoformat()}
        case datetime.timedelta():
            return {"nanoseconds": pd.Timedelta(value).value}
        case pd.Period():
            return {"period": [value.ordinal, value.freqstr]}
        case pd.Interval():
            return {"interval": to_plain([value.left, value.right, value.closed])}
    raise TypeError(f"a {type(value).__name__} is not plain data")


def _array(items: Any) -> np.ndarray:
    """Text stays as objects where padding each item to the longest would take much memory."""
    objects = np.array(items, dtype=object)
    longest = max((len(item) for item in objects.flat if isinstance(item, str)), default=0)
    return objects if objects.size * longest > _MOST_PADDED_LETTERS else np.array(items)


_READERS: dict[str, Callable[[Any], Any]] = {
    "array": _array,
    "date": datetime.date.fromisoformat,
    "datetime64": np.datetime64,
    "dict": dict,
    "float": float,
    "interval": lambda parts: pd.Interval(*parts),
    "nanoseconds": pd.Timedelta,
    "period": lambda parts: pd.Period(ordinal=parts[0], freq=parts[1]),
    "time": datetime.time.fromisoformat,
    "timestamp": pd.Timestamp,
    "tuple": tuple,
}


def from_plain(value: Any) -> Any:
    """Undoes `to_plain`."""
    if isinstance(value, list):
        return [from_plain(item) for item in value]
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        return _READERS[kind](from_plain(content))
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise TypeError(f"a {type(value).__name__} is not a JSON value")
