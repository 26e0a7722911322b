"""Designs given as arrays, sparse matrices or numeric frames."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.matrix import Matrix
from glmjax.runtime.compilation import compiled
from glmjax.runtime.devices import CORES, on_accelerator, side_by_side, with_automatic_axes
from glmjax.runtime.precision import on_host
from glmjax.tables.frames import aligned, is_frame, numeric_frame

_COPIED_CELLS = 2**20  # a design up to this size is copied, so that the caller may go on to change it
_INSPECTED_CELLS = 2**22  # of the rows that are not finite, held at once


@dataclass(frozen=True)
class Layout:
    """The columns of a design given without a formula. It answers to the same names as a formula's `Encoder`.

    Attributes:
        parts: For each design given, the names of its columns. A vector family may have one per component.
        by_name: For each, whether it was a frame, whose columns are matched by name.
        listed: Whether the designs came as a list.
    """

    parts: tuple[tuple[str, ...], ...]
    by_name: tuple[bool, ...]
    has_intercept: bool
    listed: bool = False
    formula = None
    absorbed = ()

    @property
    def names(self) -> list[str]:
        return ["Intercept"] * self.has_intercept + list(dict.fromkeys(n for part in self.parts for n in part))

    @property
    def terms(self) -> dict[str, list[int]]:
        return {name: [j] for j, name in enumerate(self.names)}

    @property
    def droppable(self) -> list[str]:
        return self.names[self.has_intercept :]

    def droppable_among(self, is_used: np.ndarray) -> list[str]:
        return [name for name in self.droppable if is_used[self.names.index(name)]]

    @property
    def free(self) -> np.ndarray | None:
        if not self.listed:
            return None
        columns = self.droppable
        return np.array([[True] * self.has_intercept + [name in part for name in columns] for part in self.parts]).T


def is_sparse(values: object) -> bool:
    """Whether this is one of SciPy's sparse matrices. Nobody has one unless `scipy.sparse` is already imported."""
    module = sys.modules.get("scipy.sparse")
    return module is not None and module.issparse(values)


def numbers(values: Any, name: str) -> Any:
    """An array of real numbers, left where it is and in its own precision."""
    if isinstance(values, jax.core.Tracer):
        raise ValueError(f"{name} is being traced. Inside jit, vmap or grad, use gj.solve.")
    if np.ma.isMaskedArray(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if on_accelerator(values):
        values = with_automatic_axes(values)
    elif not (isinstance(values, np.memmap) or is_sparse(values)):
        values = np.asarray(values)
    if values.dtype.kind in "OUS" and values.ndim:
        columns = pd.DataFrame(values.reshape(len(values), -1)).add_prefix(f"{name}, column ")
        return numeric_frame(columns)[0].reshape(values.shape)
    if not (values.dtype.kind in "biuf" or jnp.issubdtype(values.dtype, jnp.floating)):
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}. Convert it first.")
    return values


def _one_design(X: Any, columns: Sequence[str] | None) -> tuple[Any, list[str] | None, pd.Index | None]:
    if is_frame(X):
        return numeric_frame(X, columns)
    if isinstance(X, str):
        raise ValueError("X is text. For a formula, use gj.glm(formula, data, family).")
    values = numbers(X, "X")
    if values.ndim not in (1, 2):
        raise ValueError(f"X must have a row for each observation, but has shape {values.shape}.")
    return values.reshape(-1, 1) if values.ndim == 1 else values, None, None


def _is_list_of_designs(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and all(x is None or is_frame(x) or np.ndim(x) == 2 for x in X)


def read_design(X: Any, intercept: bool, fitted: Layout | None = None) -> tuple[Any, Layout, pd.Index | None]:
    """The values of `X` without an intercept, its layout and its row labels. New rows must match `fitted`."""
    if not isinstance(intercept, bool | np.bool_):
        raise ValueError(f"intercept must be True or False, not {intercept!r}.")
    listed = _is_list_of_designs(X)
    designs = list(X) if listed else [X]
    if fitted is not None and (listed, len(designs)) != (fitted.listed, len(fitted.parts)):
        form = f"a list of {len(fitted.parts)} designs" if fitted.listed else "one design"
        raise ValueError(f"The model was fitted to {form}, so give the new rows in that form too.")
    parts: list[tuple[str, ...]] = []
    arrays = []
    index = None
    for position, design in enumerate(designs):
        fitted_names = None if fitted is None else fitted.parts[position]
        values = None
        names: list[str] = []
        if design is not None or not listed:
            wanted = fitted_names if fitted is not None and fitted.by_name[position] else None
            values, own_names, labels = _one_design(aligned(design, index, "X"), wanted)
            n_earlier = sum(map(len, parts))
            names = own_names or [f"x{n_earlier + j}" for j in range(values.shape[1])]
            index = labels if index is None else index
        if fitted_names is not None and len(fitted_names) != len(names):
            raise _wrong_width(len(names), len(fitted_names))
        parts.append(tuple(names) if fitted_names is None else fitted_names)
        arrays.append(values)
    layout = Layout(tuple(parts), tuple(map(is_frame, designs)), bool(intercept), listed)
    if intercept and "Intercept" in layout.droppable:
        raise ValueError("X already has a column named 'Intercept'. Drop it, or pass intercept=False.")
    values = _union(arrays, parts) if listed else arrays[0]
    return values, layout, index


def _wrong_width(width: int, fitted_width: int) -> ValueError:
    columns = "1 column" if width == 1 else f"{width} columns"
    hint = " A flat list is read as one column, so write a single row as [[...]]." if width == 1 else ""
    return ValueError(
        f"X has {columns}, but the model was fitted to {fitted_width}. "
        f"Give one row for each prediction, without a column for the intercept.{hint}"
    )


def _union(designs: list[Any], parts: list[tuple[str, ...]]) -> Any:
    given = [(design, part) for design, part in zip(designs, parts, strict=True) if design is not None]
    if len({design.shape[0] for design, _ in given}) != 1:
        raise ValueError("The designs in the list must have the same number of rows, and not all be None.")
    if any(is_sparse(design) for design, _ in given):
        raise ValueError("A list of designs cannot hold sparse matrices. Use a list of formulas, or dense arrays.")
    columns: dict[str, np.ndarray] = {}
    for design, part in given:
        for name, column in zip(part, np.asarray(design).T, strict=True):
            if not np.array_equal(columns.setdefault(name, column), column, equal_nan=True):
                raise ValueError(f"Two designs have different columns named {name!r}. Rename one.")
    return np.column_stack([np.empty((given[0][0].shape[0], 0)), *columns.values()])


def as_matrix(values: Any, intercept: bool) -> Matrix:
    if is_sparse(values):
        from scipy import sparse  # slow to import

        from glmjax.designs.sparse import SparseMatrix

        rows = sparse.csr_array(values)
        if rows.nnz <= _COPIED_CELLS or not rows.has_canonical_format:
            rows = rows.copy()
            rows.sum_duplicates()
        return SparseMatrix(rows, intercept)
    small = values.size <= _COPIED_CELLS and not on_accelerator(values)
    return ArrayMatrix(np.array(values, np.float64) if small else values, intercept)


@compiled
def _row_sums_on_device(values: jax.Array) -> jax.Array:
    return values.sum(1)


def _row_sums(values: Any) -> np.ndarray:
    if on_accelerator(values):
        return np.asarray(_row_sums_on_device(values))
    if values.size <= _COPIED_CELLS:
        return values.sum(1)
    return np.concatenate(list(side_by_side(partial(np.einsum, "ij->i"), np.array_split(values, CORES))))


def missing_rows(values: Any, names: Sequence[str], used: np.ndarray | None = None) -> np.ndarray:
    """Which rows hold a NaN. An infinity in a row that is `used` is an error."""
    with np.errstate(all="ignore"), on_host():
        if is_sparse(values):
            clean = values.format in ("csr", "csc", "coo") and np.isfinite(values.data.sum())
            sums = np.zeros(values.shape[0]) if clean else values @ np.ones(values.shape[1])
        else:
            sums = _row_sums(values)
    missing = np.zeros(values.shape[0], bool)
    suspects = np.flatnonzero(~np.isfinite(sums))
    if not len(suspects):
        return missing
    if is_sparse(values):
        values = values.tocsr()
    for rows in np.array_split(suspects, len(suspects) * values.shape[1] // _INSPECTED_CELLS + 1):
        cells = values[rows].toarray() if is_sparse(values) else np.asarray(values[rows])
        missing[rows] = np.isnan(cells).any(1)
        counted = ~missing[rows] if used is None else used[rows] & ~missing[rows]
        infinite = np.isinf(cells) & counted[:, None]
        if infinite.any():
            row, column = np.argwhere(infinite)[0]
            raise ValueError(
                f"Column {names[column]!r} of X is infinite in row {rows[row]}. Correct or drop such rows."
            )
    return missing
