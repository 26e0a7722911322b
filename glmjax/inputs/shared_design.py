"""Many responses on one design, each as a single fit's `Source`. The design is read once, and shared."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from glmjax.fitting.errors import Unfittable
from glmjax.inputs.sources import Source, from_arrays
from glmjax.inputs.stack import columns
from glmjax.inputs.stack_reading import is_names, looked_up, one_sided_source, read_values, shared_and_own
from glmjax.solver.observations import RowArrays


@dataclass(frozen=True)
class Responses:
    """The rows that the design and the shared options leave, and the arrays with a column for each response."""

    shared: Source
    own: RowArrays
    labels: pd.Index

    def source(self, position: int) -> Source:
        """Raises Unfittable if the response has no complete row."""
        shared = self.shared
        own = jax.tree.map(lambda values: np.asarray(columns(values, np.array([position]), float))[0], self.own)
        own = jax.tree.map(lambda values: values[shared.kept], own)
        is_missing = np.asarray(np.isnan(jax.tree.leaves(own)).any(0))
        if is_missing.all():
            raise Unfittable("No rows are left to fit: each has a missing value.")
        source = replace(
            shared,
            response=own.y,
            response_name=str(self.labels[position]),
            options=shared.options.updated(own._replace(y=None)),
            n_missing=shared.n_missing + int(is_missing.sum()),
            whole_response=None,
        )
        return source.take(~is_missing)


def read_responses(
    X: Any,
    Y: Any,
    intercept: bool,
    data: Any,
    per_row: Mapping[str, Any],
    context: Mapping[str, Any],
    reserved: Collection[str],
) -> Responses:
    """`X` is a design, or with `data` a one-sided formula. An option may have a column for each response."""
    own = {name: value for name, value in per_row.items() if not is_names(value) and np.ndim(value) == 2}
    shared = {name: value for name, value in per_row.items() if name not in own}
    given = {"y": Y} | own
    if data is None:
        placeholder = np.zeros(np.shape(Y)[0])
        has_labels = isinstance(Y, pd.DataFrame)
        source = from_arrays(X, pd.Series(placeholder, Y.index) if has_labels else placeholder, intercept, shared)
        index = X.index if isinstance(X, pd.DataFrame | pd.Series) else Y.index if has_labels else None
    else:
        source = one_sided_source(X, intercept, data, given | shared, context, reserved)
        index = data.index if isinstance(data, pd.DataFrame) else None
        given["y"] = looked_up(Y, data) if is_names(Y) else Y
    read = {
        name: read_values("Y" if name == "y" else name, value, source.n_given, index) for name, value in given.items()
    }
    if read["y"].values.ndim != 2:
        raise ValueError('Y must have a column for each response. For one, write it in the formula, as in "y ~ x".')
    m = read["y"].values.shape[1]
    for name, (values, _) in read.items():
        if values.shape[1:] != (m,):
            raise ValueError(f"{name} must have one value for each row, or a column for each of the {m:,} responses.")
    _, arrays, labels = shared_and_own(read, dict.fromkeys(read, m), m)
    return Responses(source, arrays, pd.RangeIndex(m) if labels is None else labels)
