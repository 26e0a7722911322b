"""A bound on what the terms of a loaded model may compute. Each operation is charged before it runs.

The unit is one number, or eight bytes. The budget grows with the size of the saved formula and with the number of
rows, as an honest design does, so a small file cannot ask for much.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmjax.formula.transforms import STANDARD
from glmjax.tables.variables import Variable

FREE_VALUES = 2_500_000  # what any formula may compute
CHARACTERS_PER_VALUE = 4  # of the saved formula, for each further value in each row
_SPARE_ROWS = 100  # pays for reading the formula's own constants, and is the least that a step in Python costs
_LETTERS_PER_VALUE = 2  # NumPy gives a letter four bytes
_TEXT_OF_A_NUMBER = 16  # NumPy gives it 32 letters
_SPLINE_DEGREE = 3
_BASES = ("bs", "cc", "cr", "cs", "ns", "poly")
_MAY_MAKE_TEXT = ("array", "astype", "where")
_BROADCASTING = ("between", "center", "clip", "scale", "standardize", "where")
_TRANSFORM_NAMES = {id(function): name for name, function in STANDARD.items()}


class OverBudget(ValueError):
    """A term asks for more than the budget has left."""

    def __init__(self) -> None:
        super().__init__(
            "it needs more memory or time than a saved formula may ask for. Compute it as a column of the data"
        )


class _Extent(NamedTuple):
    """An upper bound on a value, as an array. `letters` is the length of its longest text, or 0 for numbers."""

    shape: tuple[int, ...] = ()
    letters: int = 0

    @property
    def entries(self) -> int:
        return math.prod(max(length, 1) for length in self.shape)

    @property
    def size(self) -> int:
        return self.entries * max(self.letters // _LETTERS_PER_VALUE, 1)


def _broadcast(extents: Iterable[_Extent], letters: Callable = sum) -> _Extent:
    extents = list(extents)
    axes = itertools.zip_longest(*(reversed(extent.shape) for extent in extents), fillvalue=1)
    return _Extent(tuple(map(max, axes))[::-1], letters([0, *(extent.letters for extent in extents)]))


def _longest(labels: Iterable) -> int:
    return max((len(label) for label in labels if isinstance(label, str)), default=1)


def _argument(args: tuple, kwargs: Mapping[str, Any], position: int, keyword: str) -> Any:
    return args[position] if position < len(args) else kwargs.get(keyword)


def _whole_number(value: Any) -> int:
    return abs(int(value)) if isinstance(value, int | float) else 0


class Budget:
    """What is left to a formula of `characters` characters, as saved, on these `rows`."""

    def __init__(self, characters: int, rows: Iterable[Variable]) -> None:
        # Long text in the user's own rows is not the file's doing.
        column_sizes = (
            _Extent(row.values.shape, 0 if row.levels is None else _longest(row.levels)).size for row in rows
        )
        self.left = FREE_VALUES + (max(column_sizes, default=0) + _SPARE_ROWS) * characters // CHARACTERS_PER_VALUE

    def operands(self, *values: Any) -> tuple[Any, ...]:
        """Charges an elementwise operation for its operands, broadcast together, and returns them."""
        self._spend(_broadcast(map(self._extent, values)).size)
        indexes = [value.index for value in values if isinstance(value, pd.Series)]
        if any(not index.is_unique for index in indexes) and not all(map(indexes[0].equals, indexes)):
            self._spend(math.prod(map(len, indexes)))  # pandas pairs each label with every copy of it
        return values

    def call(self, function: Callable, args: tuple, kwargs: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """Charges a call for the most that it can compute from these arguments and this learnt state."""
        owner = getattr(function, "__self__", None)
        values = [owner] * isinstance(owner, pd.Series | np.ndarray) + [*args, *kwargs.values(), *state.values()]
        transform = _TRANSFORM_NAMES.get(id(function))
        name = getattr(function, "__name__", None)
        extents = [self._extent(value) for value in values]
        if transform == "hashed" or (name in _MAY_MAKE_TEXT and any(extent.letters for extent in extents)):
            self._spend(_TEXT_OF_A_NUMBER * _broadcast(extents).entries)
        if isinstance(function, np.ufunc) or (transform or name) in _BROADCASTING:
            self.operands(*values)
            return
        self._spend(sum(extent.size for extent in extents))
        if transform in _BASES:
            self._spend(self._cost_of_basis(transform, args, kwargs, state))
        elif transform == "hashed":
            self._spend(_whole_number(_argument(args, kwargs, 1, "levels")))
        elif name in ("quantile", "percentile") or (function is np.isin and any(each.letters for each in extents)):
            self._spend(math.prod(extent.entries for extent in extents))  # each of one argument meets all of the other

    def _cost_of_basis(self, transform: str, args: tuple, kwargs: Mapping[str, Any], state: Mapping[str, Any]) -> int:
        rows = max(self._extent(_argument(args, kwargs, 0, "x")).size, _SPARE_ROWS)
        if transform == "poly":
            return rows * _whole_number(_argument(args, kwargs, 1, "degree"))
        knots = self._extent(state.get("knots", _argument(args, kwargs, 2, "knots"))).size
        knots = max(knots, _whole_number(_argument(args, kwargs, 1, "df")))
        if transform != "bs":
            return (rows + knots) * knots  # the basis, and a square matrix that defines it
        degree = _whole_number(_argument(args, kwargs, 3, "degree")) or _SPLINE_DEGREE
        return rows * max(knots, 2 * degree) * degree  # de Boor's recursion takes a step for each knot and degree

    def _spend(self, cost: int) -> None:
        self.left -= cost
        if self.left < 0:
            raise OverBudget

    def _extent(self, value: Any) -> _Extent:
        match value:
            case str():
                return _Extent((), max(len(value), 1))
            case range():
                return _Extent((len(value),))
            case dict():
                return _broadcast([self._extent(list(value)), self._extent(list(value.values()))], max)
            case list() | tuple():
                return self._extent_of_items(value)
            case Variable():
                return _Extent(value.values.shape)
            case pd.Series() if isinstance(value.dtype, pd.CategoricalDtype):
                return _Extent(value.shape, _longest(value.cat.categories))
            case pd.Series() | np.ndarray():
                is_numeric = value.dtype.kind in "biufmM"
                return _Extent(value.shape, 0 if is_numeric else _longest(np.asarray(value).flat))
            case float() | np.number() | np.bool_():
                return _Extent()
            case int():
                return _Extent((), value.bit_length() // 64)
        return _Extent((), 1)

    def _extent_of_items(self, items: list | tuple) -> _Extent:
        if set(map(type, items)) <= {int, float, bool}:
            largest = max(map(abs, items), default=0)
            return _Extent((len(items),), self._extent(largest).letters)
        item = _Extent()
        for value in items:
            extent = self._extent(value)
            if extent != item:
                item = _broadcast([item, extent], max)
                if len(items) * item.entries > self.left:  # measuring the rest could itself take long
                    raise OverBudget
        return _Extent((len(items), *item.shape), item.letters)
