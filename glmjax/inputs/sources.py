"""The complete rows of a model, from a formula on a frame or from arrays, in one form."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import jax
import numpy as np
import pandas as pd

from glmjax.designs.coded import CodedMatrix, StreamedMatrix
from glmjax.designs.matrix import Matrix
from glmjax.inputs.annotated import refuse_unknown_container
from glmjax.inputs.arrays import Layout, as_matrix, missing_rows, read_design
from glmjax.solver.observations import RowArrays
from glmjax.tables.frames import Table, aligned, is_dataset, is_table
from glmjax.tables.row_values import idle_rows, one_per_row, row_values
from glmjax.tables.variables import Variable, library_of, read_variable

if TYPE_CHECKING:  # formulaic is slow to import, and a fit to arrays does not need it
    from glmjax.formula.encoder import Encoder

# A design's columns. Both kinds have `names`, `terms`, `droppable`, `free`, `has_intercept` and `formula`.
DesignLayout: TypeAlias = "Layout | Encoder"


@dataclass(frozen=True)
class Source:
    """Rows without missing values and of positive weight.

    Attributes:
        layout: The design's names and terms.
        options: The values of the options that have one for each row, but for the clusters' `groups`.
        kept: The positions of these rows among those given.
        index: Their labels, or None if the input was plain arrays.
        frame: The data frame that a formula was evaluated on.
        whole_response: A response that was given as an array, before any rows were dropped.
    """

    matrix: Matrix
    layout: DesignLayout
    response: Any
    response_name: str
    options: RowArrays
    groups: np.ndarray | None
    kept: np.ndarray
    index: pd.Index | None
    n_given: int
    n_missing: int
    frame: Any = None
    whole_response: Any = None

    def labels_given(self) -> list:
        """The distinct values of a response of one column, those of dropped rows included where they are at hand."""
        response = self.response if self.whole_response is None else self.whole_response
        if self.frame is not None and self.response_name in (table := Table(self.frame)).names:
            response = with_gaps(table.read(self.response_name))
        if response.ndim > 1:
            return []
        values = pd.Series(response).dropna()
        return list(values.cat.categories if isinstance(values.dtype, pd.CategoricalDtype) else values.unique())

    def take(self, keep: np.ndarray) -> "Source":
        if keep.all():
            return self
        return replace(
            self,
            matrix=self.matrix.subset(np.flatnonzero(keep)),
            response=self.response[keep],
            options=jax.tree.map(lambda values: values[keep], self.options),
            groups=None if self.groups is None else self.groups[keep],
            kept=self.kept[keep],
            index=None if self.index is None else self.index[keep],
        )


def from_formula(
    formula: Any, data: Any, per_row: Mapping[str, Any], context: Mapping[str, Any], reserved: Collection[str] = ()
) -> Source:
    """Evaluate a formula on a data frame, or on a pyarrow dataset that stays on disk. "." skips `reserved`."""
    matrix: Matrix
    frame: Any
    if is_dataset(data):
        from glmjax.formula.dataset import read_dataset

        frame = read_dataset(formula, data, per_row, context, reserved)
        slots = len(next(frame.blocks(1)).coded)
        matrix = StreamedMatrix(frame.blocks, len(frame.index), len(frame.encoder.names), slots)
        data = None
    else:
        from glmjax.formula.model_frame import read_frame

        data = data.collect() if type(data).__name__ == "LazyFrame" else data
        frame = read_frame(formula, data, per_row, context, reserved)
        matrix = CodedMatrix(frame.columns)
    return Source(
        matrix=matrix,
        layout=frame.encoder,
        response=frame.response,
        response_name=frame.response_name,
        options=_without_groups(frame.per_row),
        groups=frame.per_row.get("groups"),
        kept=frame.kept,
        index=frame.index,
        n_given=frame.n_given,
        n_missing=frame.n_missing,
        frame=data,
    )


def _without_groups(per_row: Mapping[str, np.ndarray]) -> RowArrays:
    return RowArrays.of({name: values for name, values in per_row.items() if name != "groups"})


def with_gaps(variable: Variable) -> pd.Series:
    """A column of any library as a pandas Series, with its missing values."""
    present = np.ones(len(variable.values), bool) if variable.missing is None else ~variable.missing
    series = variable.take(present).series().set_axis(np.flatnonzero(present))
    series = series.cat.as_ordered() if variable.ordered else series
    return series.reindex(range(len(present))).rename(variable.name)


def frame_with_gaps(table: Table, names: Collection[str] = ()) -> pd.DataFrame:
    """The named columns of a table, or else all, as by `with_gaps`."""
    return pd.DataFrame({name: with_gaps(table.read(name)) for name in names or table.names})


def _read_response(y: Any, index: pd.Index | None) -> tuple[Any, str, np.ndarray]:
    """The response as an array or a pandas object, its name, and which rows of it are missing."""
    if is_table(y):
        y = aligned(y, index, "y") if isinstance(y, pd.DataFrame) else frame_with_gaps(Table(y))
        return y, " + ".join(map(str, y.columns)), y.isna().any(axis=1).to_numpy()
    if library_of(y) in ("polars", "pyarrow"):
        label = getattr(y, "name", "")
        y = with_gaps(read_variable(label if isinstance(label, str) and label else "y", y))
    elif isinstance(y, pd.Categorical | pd.Index):
        y = pd.Series(y)
    elif isinstance(y, pd.Series):
        y = aligned(y, index, "y")
    else:
        if np.ma.is_masked(y):
            y = np.where(y.mask, np.nan, y.data.astype(object) if y.dtype.kind == "U" else y.data)
        y = np.array(y, dtype=object) if isinstance(y, list | tuple) and np.ndim(y) == 1 else np.asarray(y)
    if y.ndim not in (1, 2):
        raise ValueError(f"y must have a row for each observation, but has shape {y.shape}.")
    missing = np.asarray(pd.isna(y))
    name = "y" if getattr(y, "name", None) is None else str(y.name)
    if y.ndim == 1 and y.dtype.kind in "OU":
        labels = read_variable(name, y)
        labels.refuse_two_spellings(None if labels.declared else "make it categorical")
    return y, name, missing if y.ndim == 1 else np.asarray(missing.any(1))


def from_arrays(X: Any, y: Any, intercept: bool, per_row: Mapping[str, Any]) -> Source:
    """Pair a design with a response and per-row options, by label where they have labels."""
    for name, value in {"X": X, "y": y, **per_row}.items():
        refuse_unknown_container(value, name)
    values, layout, index = read_design(X, intercept)
    n = values.shape[0]
    if index is None:
        labelled = (v for v in (y, *per_row.values()) if isinstance(v, pd.Series | pd.DataFrame) and len(v) == n)
        index = next((v.index for v in labelled), None)
    response, name, missing = _read_response(y, index)
    if len(response) != n:
        raise ValueError(f"The response {name!r} has {len(response):,} rows, but X has {n:,}.")
    options = {key: one_per_row(key, row_values(key, value, n, index)) for key, value in per_row.items()}
    unset, weightless = idle_rows(options, per_row, n, {name: response} if response.ndim == 1 else {})
    missing = missing | unset
    missing |= missing_rows(values, layout.droppable, ~(missing | weightless))
    n_missing = int(np.count_nonzero(missing & ~weightless))
    if (missing | weightless).all():
        raise ValueError(
            f"No rows are left to fit: of {n:,}, {n_missing:,} have a missing value, and the rest no weight."
        )
    source = Source(
        matrix=as_matrix(values, intercept),
        layout=layout,
        response=response,
        response_name=name,
        options=_without_groups(options),
        groups=options.get("groups"),
        kept=np.arange(n),
        index=index,
        n_given=n,
        n_missing=n_missing,
        whole_response=response,
    )
    return source.take(~(missing | weightless))


class NewDesign(NamedTuple):
    """The design of rows to predict, which of them are complete, and their labels."""

    matrix: Matrix
    valid: np.ndarray
    labels: pd.Index | None


def new_rows(layout: DesignLayout, new: object) -> NewDesign:
    if not isinstance(layout, Layout):
        columns, valid, labels = layout.encode(new)
        return NewDesign(CodedMatrix(columns), valid, labels)
    values, _, index = read_design(new, layout.has_intercept, layout)
    return NewDesign(as_matrix(values, layout.has_intercept), ~missing_rows(values, layout.droppable), index)
