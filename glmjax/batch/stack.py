"""The inputs of a batch, checked, and read a chunk of models at a time from wherever they lie."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from glmjax.core.family import Family
from glmjax.fitting.matrix import dense
from glmjax.inputs.arrays import Layout, missing_rows, numbers, on_accelerator, read_design
from glmjax.inputs.frames import Table, aligned, is_frame, numeric_frame
from glmjax.inputs.row_values import row_values
from glmjax.inputs.sources import from_formula, per_row_options

MAX_COEFFICIENTS = 1024


@dataclass(frozen=True)
class Stack:
    """The designs, responses and per-row options of m models on n rows.

    Attributes:
        X: The (n, p) design that all share, intercept included; or (m, n, p) designs without it.
        shared: `y` and per-row options that are the same for every model.
        own: Those with a column for each model: (n, m, ...) arrays, on the host or a device, or sparse.
        models: The models' labels, or None.
    """

    X: Any
    layout: Any
    shared: dict[str, np.ndarray]
    own: dict[str, Any]
    m: int
    models: pd.Index | None
    labelled: bool

    @property
    def n(self) -> int:
        return self.X.shape[-2]

    def take(self, models: np.ndarray, dtype: Any) -> dict[str, Any]:
        """These models' own inputs, with the models along the first axis."""
        taken = {name: _columns(values, models, dtype) for name, values in self.own.items()}
        if self.X.ndim == 3:
            xp = jnp if on_accelerator(self.X) else np
            ones = ((0, 0), (0, 0), (int(self.layout.has_intercept), 0))
            taken["X"] = xp.pad(self.X[models].astype(dtype), ones, constant_values=1)
        return taken


def _columns(values: Any, models: np.ndarray, dtype: Any) -> Any:
    if sparse.issparse(values):
        return values[:, models].T.toarray().astype(dtype, copy=False)
    if isinstance(values, jax.Array):
        return jnp.moveaxis(jnp.take(values, models, axis=1), 1, 0).astype(dtype)
    if (np.diff(models) == 1).all():
        return np.array(values[:, models[0] : models[-1] + 1].swapaxes(0, 1), dtype, order="C")
    return np.ascontiguousarray(values.swapaxes(0, 1)[models], dtype)


def _read_designs(X: Any, intercept: bool, data: Any, context: Mapping[str, Any]) -> tuple[Any, Any, pd.Index | None]:
    """The designs, with NaN in incomplete rows; their layout; and the row labels."""
    if isinstance(X, str) or (isinstance(X, list) and X and all(isinstance(part, str) for part in X)):
        if data is None:
            raise ValueError("A formula needs its data frame. Pass data=...")
        if intercept is not True:
            raise ValueError('A formula says whether there is an intercept. Write "~ 0 + x", and leave intercept out.')
        table, source = Table(data), from_formula(X, data, {}, context)
        if source.response is not None:
            raise ValueError(f'The responses are the columns of Y, so the formula is one-sided, like "~ x", not {X!r}.')
        _check_width(source.matrix.width)
        values = np.full((table.n, source.matrix.width), np.nan)
        values[source.kept] = np.vstack([dense(design) for _, design, _ in source.matrix.pieces()])
        return values, source.layout, table.index
    if not isinstance(X, list | tuple) and not is_frame(X) and np.ndim(X) == 3:
        values = numbers(X, "X")
        return (
            values,
            Layout((tuple(f"x{j}" for j in range(values.shape[2])),), (False,), bool(intercept)),
            None,
        )
    values, layout, index = read_design(X, intercept)
    _check_width(len(layout.names))
    missing_rows(values, layout.droppable)
    values = values.toarray() if sparse.issparse(values) else np.asarray(values)
    return np.column_stack([np.ones((len(values), int(intercept))), values]), layout, index


def _check_width(width: int) -> None:
    if not 0 < width <= MAX_COEFFICIENTS:
        raise ValueError(f"fit_many takes 1 to {MAX_COEFFICIENTS:,} columns, not {width:,}. Use gj.fit for each model.")


def _read_values(name: str, value: Any, n: int, index: pd.Index | None, data: Any) -> tuple[Any, pd.Index | None]:
    """An array with a row for each observation, and its columns' labels if it had them."""
    if sparse.issparse(value):
        values, labels = sparse.csc_array(value), None
    elif isinstance(value, str) or (not hasattr(value, "columns") and np.ndim(value) < 2):
        values, labels = row_values("Y" if name == "y" else name, value, n, index, data), None
    elif is_frame(value):
        values, names, _ = numeric_frame(aligned(value, index, name))
        labels = value.columns if isinstance(value, pd.DataFrame) else pd.Index(names)
    else:
        values, labels = numbers(value, name), None
    if values.shape[0] != n:
        hint = " Transpose it: each model is a column." if values.shape[1:2] == (n,) else ""
        raise ValueError(f"{'Y' if name == 'y' else name} has {values.shape[0]:,} rows, but X has {n:,}.{hint}")
    return values, labels


def read_stack(
    X: Any,
    Y: Any,
    family: Family,
    intercept: bool,
    data: Any,
    options: Mapping[str, Any],
    context: Mapping[str, Any],
) -> Stack:
    designs, layout, index = _read_designs(X, intercept, data, context)
    _check_width(len(layout.names))
    n, given = designs.shape[-2], {"y": Y} | per_row_options(options)
    if data is not None and layout.formula is None and not any(isinstance(v, str) for v in given.values()):
        raise ValueError("data is for a formula, or for options given as column names. Leave it out.")
    if index is None:
        index = next((v.index for v in given.values() if isinstance(v, pd.Series | pd.DataFrame) and len(v) == n), None)
    shared, own, models = {}, {}, None
    for name, value in given.items():
        values, labels = _read_values(name, value, n, index, data)
        # A row's own axis: the components of a response without a statistic, or of an offset.
        has_axis = family.is_vector and (name == "offset" or (name == "y" and family.facts.statistic is None))
        if values.ndim <= 1 + has_axis:
            shared[name] = np.array(values.toarray() if sparse.issparse(values) else values, np.float64)
            continue
        if labels is not None and models is not None and not labels.equals(models):
            if not (labels.is_unique and len(labels) == len(models) and models.isin(labels).all()):
                raise ValueError(f"The columns of {name} are not those of Y. Label them alike, or pass .to_numpy().")
            values = values[:, labels.get_indexer(models)]
        own[name], models = values, labels if models is None else models

    counts = {"Y" if name == "y" else name: values.shape[1] for name, values in own.items()}
    counts |= {"X": len(designs)} if designs.ndim == 3 else {}
    counts |= {name: np.size(value) for name, value in family.params.items() if np.ndim(value)}
    m = max(counts.values(), default=1)
    for name in [name for name, values in own.items() if values.shape[1] == 1 < m]:
        shared[name] = _columns(own.pop(name), np.arange(1), np.float64)[0]
        del counts["Y" if name == "y" else name]
    if set(counts.values()) - {m} or m == 0:
        raise ValueError(f"The inputs must agree on one or more models, but their counts are {counts}.")
    models = models if models is not None and len(models) == m else None
    labelled = models is not None or layout.formula is not None or any(layout.by_name)
    return Stack(designs, layout, shared, own, m, models, labelled)
