"""An AnnData as a table of responses, and the refusal of containers that are not understood."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmjax.inputs.arrays import is_sparse
from glmjax.tables.variables import library_of


class Annotated(NamedTuple):
    """The parts of an AnnData that a batch uses."""

    values: Any  # (n, m), dense or sparse, and in memory
    rows: pd.DataFrame
    models: pd.Index


def read_annotated(Y: Any, layer: str | None) -> Annotated | None:
    """The matrix `X` or the `layer` of an AnnData, with `obs` and `var_names`. None for any other `Y`."""
    if not any(cls.__name__ == "AnnData" and cls.__module__.startswith("anndata") for cls in type(Y).__mro__):
        if layer is not None:
            raise ValueError(f"layer is for an AnnData, and Y is a {type(Y).__name__}. Leave it out.")
        return None
    layers = [name for name in Y.layers if name is not None]
    values = Y.X if layer is None else Y.layers.get(layer)
    if values is None:
        missing = "X" if layer is None else f"layer {layer!r}"
        raise ValueError(f"The AnnData has no {missing}. Its layers are: {', '.join(map(repr, layers)) or 'none'}.")
    # A file holds cells in rows, and a batch reads genes in columns, so a backed matrix is read once and whole.
    values = values.to_memory() if hasattr(values, "to_memory") else values
    return Annotated(values if is_sparse(values) else np.asarray(values), Y.obs, Y.var_names)


def refuse_unknown_container(value: Any, name: str) -> None:
    """NumPy would index such an object entry by entry, which can take hours."""
    is_array = any(hasattr(value, method) for method in ("__array__", "__array_interface__"))
    is_plain = value is None or np.isscalar(value) or isinstance(value, Sequence | Mapping)
    # What is wrong with an object that cannot be indexed, or with one of polars', is said where it is read.
    is_understood = is_array or is_plain or is_sparse(value) or library_of(value) in ("polars", "pyarrow")
    if hasattr(value, "__getitem__") and not is_understood:
        remedy = "An AnnData is the Y of fit_many" if library_of(value) == "anndata" else "Convert it"
        raise ValueError(
            f"{name} must be an array, a sparse matrix or a data frame, not {type(value).__name__}. {remedy}."
        )
