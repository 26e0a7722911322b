"""A formula on a pyarrow dataset that is larger than memory, read a block of rows at a time."""

import functools
from collections.abc import Collection, Generator, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from glmjax.designs.columns import Columns
from glmjax.formula.arrow_batches import batch_rows, read_ahead, read_batches, with_numbers_joined
from glmjax.formula.encoder import Encoder
from glmjax.formula.learning import learn_encoder
from glmjax.formula.level_sample import LevelSample
from glmjax.formula.model_frame import no_rows_left, read_response, select_rows
from glmjax.formula.products import is_small
from glmjax.formula.terms import bind_formula
from glmjax.tables.frames import Table, no_such_column
from glmjax.tables.row_values import columns_named
from glmjax.tables.variables import Variable

_CHANGED = "The dataset changed while the model was being fitted."


@dataclass(frozen=True, eq=False)
class StreamedFrame:
    """A `ModelFrame` whose design stays on disk, with `blocks` in place of `columns`.

    Attributes:
        dataset: Where the rows are.
        n_given: How many there are, used or not.
    """

    response: pd.Series | pd.DataFrame | None
    response_name: str
    per_row: dict[str, np.ndarray]
    index: pd.Index
    n_missing: int
    encoder: Encoder
    dataset: Any
    n_given: int

    @functools.cached_property
    def kept(self) -> np.ndarray:
        """The positions of the rows used."""
        return self.index.to_numpy()

    def blocks(self, rows: int, chosen: np.ndarray | None = None) -> Iterator[Columns]:
        """Reads the design again, `rows` rows at a time (the last block may be shorter).

        Args:
            chosen: Ascending positions among the kept rows, which may repeat. By default all of them.
        """
        if rows < 1:
            raise ValueError(f"A block must have at least one row, not {rows}.")
        if self.encoder.variables:
            return map(self._encode, read_ahead(self._tables(rows, chosen)))
        n = len(self.index if chosen is None else chosen)
        return (self.encoder.design({}, min(rows, n - start), True) for start in range(0, n, rows))

    def _tables(self, rows: int, chosen: np.ndarray | None) -> Generator[Any, None, None]:
        """The variables of each block."""
        import pyarrow as pa

        wanted = self.kept if chosen is None else self.kept[chosen]
        waiting: list[Any] = []
        read = 0
        for batch in read_batches(self.dataset, list(self.encoder.variables)):
            here = wanted[slice(*np.searchsorted(wanted, [read, read + len(batch)]))] - read
            read += len(batch)
            if read > self.n_given:
                raise ValueError(_CHANGED)
            waiting.append(batch if chosen is None and len(here) == len(batch) else batch.take(here))
            if sum(map(len, waiting)) >= rows:
                table = pa.Table.from_batches(waiting)
                whole = len(table) - len(table) % rows
                yield from (with_numbers_joined(table.slice(start, rows)) for start in range(0, whole, rows))
                waiting = table.slice(whole).to_batches()
        if read < self.n_given:
            raise ValueError(_CHANGED)
        if sum(map(len, waiting)):
            yield pa.Table.from_batches(waiting)

    def _encode(self, table: Any) -> Columns:
        columns, valid, _ = self.encoder.encode(table, all_dense=is_small(self.encoder.products, len(self.index)))
        if not valid.all():
            raise ValueError(_CHANGED)
        return columns


def read_dataset(
    formula: str | list[str],
    dataset: Any,
    per_row: Mapping[str, Any],
    context: Mapping[str, Any] | None = None,
    reserved: Collection[str] = (),
) -> StreamedFrame:
    """Learns the levels of a formula in one pass over the columns that it needs.

    The response and the options are kept in memory. Rows are dropped as by `read_frame`.

    Raises:
        ValueError: If a term needs a whole column, as `scale(x)` and `x - x.mean()` do, or an option is not
            the name of a column.
    """
    names = dataset.schema.names
    option_columns = {name: _option_columns(name, value, names) for name, value in per_row.items()}
    stored_index = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    usable = [name for name in names if not (name in stored_index and name.startswith("__index_level_"))]
    reserved = [*reserved, *columns_named(per_row.values())]
    bound = bind_formula(formula, usable, reserved, {} if context is None else context, n=None)
    needed = dict.fromkeys([*bound.columns, *(c for columns in option_columns.values() for c in columns)])

    total = dataset.count_rows()
    responses = {c: _Gathered(total) for response in bound.responses for c in response.columns.values()}
    options = {name: _Gathered(total) for name in per_row if name != "groups"}
    # A batch's own codes would not match those of the others.
    groups = [(column, _Gathered(total)) for column in option_columns.get("groups", ())]
    sample = LevelSample(bound, total)
    keep = np.zeros(total, dtype=bool)
    read = 0
    n_missing = 0
    for batch in read_ahead(read_batches(dataset, list(needed))):
        table = Table(batch)
        rows = select_rows(bound, table, per_row, {})
        if read + table.n > total:
            raise ValueError(_CHANGED)
        keep[read : read + table.n] = rows.keep
        read += table.n
        n_missing += rows.n_missing
        if rows.n == 0:
            continue
        sample.add(batch, rows)
        for name, gathered in responses.items():
            gathered.add(rows.variables[name])
        for name, gathered in options.items():
            gathered.add(Variable(name, rows.per_row[name]))
        for column, gathered in groups:
            gathered.add(table.read(column).take(rows.keep).labelled())

    n = int(np.count_nonzero(keep))
    if n == 0:
        raise ValueError(no_rows_left(total, n_missing, []))
    encoder = learn_encoder(bound, *sample.finish(), n, held=min(n, batch_rows(list(needed))))
    index = pd.RangeIndex(n) if n == total else pd.Index(np.flatnonzero(keep), copy=False)
    response, response_name = read_response(bound, {name: g.whole() for name, g in responses.items()}, index)
    values = {name: gathered.whole().values for name, gathered in options.items()}
    if groups:
        values["groups"] = np.column_stack([gathered.whole().values for _, gathered in groups])
    return StreamedFrame(response, response_name, values, index, n_missing, encoder, dataset, total)


def _option_columns(name: str, value: Any, names: list[str]) -> list[str]:
    columns = list(value) if name in ("offset", "groups") and isinstance(value, list | tuple) else [value]
    for column in columns:
        if not isinstance(column, str):
            raise ValueError(f"With a pyarrow dataset, {name} must be the name of one of its columns.")
        if column not in names:
            raise ValueError(f"{name}={column!r}: {no_such_column(column, names)}")
    return columns


class _Gathered:
    """A whole column, filled in from batches that each number their labels in their own way."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._filled = 0
        self._codes: dict[Any, int] = {}
        self._whole: Variable | None = None

    def add(self, variable: Variable) -> None:
        values = variable.values
        if variable.levels is not None:
            codes = [self._codes.setdefault(level, len(self._codes)) for level in variable.levels.tolist()]
            values = np.array(codes, dtype=np.int32)[values]
        if self._whole is None:
            self._whole = replace(variable, values=np.empty((self._capacity, *values.shape[1:]), values.dtype))
        self._whole.values[self._filled : self._filled + len(values)] = values
        self._filled += len(values)

    def whole(self) -> Variable:
        assert self._whole is not None
        levels = None if self._whole.levels is None else pd.Index(list(self._codes))
        return replace(self._whole.take(slice(self._filled)), levels=levels)
