"""The columns of a scan, paired with a fit's rows and read a few at a time from wherever they lie."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmjax.inputs.annotated import refuse_unknown_container
from glmjax.inputs.arrays import is_sparse
from glmjax.inputs.sources import Source
from glmjax.inputs.stack_reading import read_values
from glmjax.runtime.arrays import Values, readable_by_jax
from glmjax.runtime.devices import on_accelerator


@dataclass(frozen=True)
class Candidates:
    """An (n, m) array that is not copied.

    Attributes:
        mask: Which values are missing, if they came as a masked array.
        rows: The positions of the fit's rows, or None if they are all the rows, in order.
    """

    values: Any
    mask: np.ndarray | None
    rows: np.ndarray | None
    labels: pd.Index

    def take(self, columns: slice) -> Values:
        """A (columns, rows) array, in its own type unless it needs NaN. One on an accelerator stays there."""
        part = self.values[:, columns]
        part = part.toarray(order="F") if is_sparse(part) else part
        if self.mask is not None:
            part = np.where(self.mask[:, columns], np.float32(np.nan), part)
        part = part if self.rows is None else part[self.rows]
        if on_accelerator(part):
            return part.T
        return np.ascontiguousarray(readable_by_jax(part).T)


def read_candidates(G: Any, source: Source) -> Candidates:
    refuse_unknown_container(G, "G")
    G = pd.DataFrame(G) if isinstance(G, dict) else G
    shape = np.shape(G)
    if len(shape) not in (1, 2) or 0 in shape:
        raise ValueError(f"G must have a row for each observation and a column for each test, not the shape {shape}.")
    rows = _paired_rows(G, source)
    mask = np.ma.getmaskarray(G).reshape(shape[0], -1) if np.ma.is_masked(G) else None
    G = G.data if np.ma.isMaskedArray(G) else G.to_frame() if isinstance(G, pd.Series) else G
    values, labels = read_values("G", G, shape[0], None)
    values = values[:, None] if values.ndim == 1 else values
    is_whole = np.array_equal(rows, np.arange(shape[0]))
    labels = pd.RangeIndex(values.shape[1]) if labels is None else labels
    return Candidates(values, mask, None if is_whole else rows, labels)


def _paired_rows(G: Any, source: Source) -> np.ndarray:
    """By label if both have labels. Otherwise G has the rows that the fit was given, or those that it used."""
    shape = np.shape(G)
    kept = source.kept
    if isinstance(G, pd.Series | pd.DataFrame) and source.index is not None:
        if len(G) == source.n_given and G.index[kept].equals(source.index):
            return kept
        # Rows that were numbered afresh, perhaps after some were filtered out, name no rows of a longer table.
        is_renumbered = len(G) > source.n_given and source.index.equals(pd.Index(kept))
        if G.index.is_unique and source.index.is_unique and source.index.isin(G.index).all() and not is_renumbered:
            return G.index.get_indexer(source.index)
        raise ValueError(
            "The index of G does not name each of the fit's rows once, so they cannot be paired by label. "
            "Give G the index of the data, or pass .to_numpy() to pair them by position."
        )
    if shape[0] not in (source.n_given, len(kept)):
        hint = " Transpose it: each test is a column." if shape[1:] == (source.n_given,) else ""
        raise ValueError(f"G has {shape[0]:,} rows, but the fit was given {source.n_given:,}.{hint}")
    return kept if shape[0] == source.n_given else np.arange(len(kept))
