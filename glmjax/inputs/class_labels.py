"""Responses that are labels, and not numbers: the classes of a categorical family, or two levels of text."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from glmjax.exponential.encoding import Classes
from glmjax.exponential.family import Family
from glmjax.inputs.arrays import is_sparse
from glmjax.inputs.response import check_ordered, encode_response
from glmjax.inputs.sources import frame_with_gaps
from glmjax.tables.frames import Table, is_frame, is_table


class CodedLabels(NamedTuple):
    """Labels as numbers."""

    values: np.ndarray  # (n, m): positions among the classes, with NaN for missing labels
    classes: tuple | None  # of a categorical family
    levels: list[tuple | None] | None = None  # for a binary family, each column's two


def holds_text(Y: Any) -> bool:
    """Whether `Y` is a table or an array with something other than plain numbers or booleans in it."""
    if isinstance(Y, pd.DataFrame):
        return any(dtype.kind not in "biuf" for dtype in set(Y.dtypes))
    if is_table(Y):
        table = Table(Y)
        return any(table.read(name).levels is not None for name in table.names)
    return not hasattr(Y, "devices") and not is_sparse(Y) and np.asarray(Y).dtype.kind in "OU"


def as_frame(Y: Any) -> pd.DataFrame:
    """One or more columns of any library as a pandas frame."""
    if isinstance(Y, pd.DataFrame | pd.Series | pd.Categorical):
        return pd.DataFrame(Y)
    if is_frame(Y):
        return frame_with_gaps(Table(Y if is_table(Y) else Y.to_frame()))
    if is_sparse(Y):
        return pd.DataFrame(Y.toarray())
    return pd.DataFrame(Y if isinstance(Y, list) else np.asanyarray(Y))


def encode_labels(Y: pd.DataFrame, family: Family, needs_order: bool) -> CodedLabels:
    """Code the labels of all the columns together, so that a model that lacks a class still has its place."""
    dtypes = set(Y.dtypes)
    share_categories = len(dtypes) == 1 and isinstance(Y.dtypes.iloc[0], pd.CategoricalDtype)
    cells = pd.Series(Y.to_numpy().ravel(), dtype=dtypes.pop() if share_categories else None)
    codes, labels = pd.factorize(cells, sort=True)
    if isinstance(family.encoding, Classes):
        response = encode_response(family, pd.Series(labels), "Y")
        classes = response.classes
        if needs_order:
            check_ordered(response, pd.Series(labels), "Y", getattr(labels, "categories", ()))
        return CodedLabels(np.where(codes < 0, np.nan, codes).astype(np.float32).reshape(Y.shape), classes)
    family = family.example()
    if len(labels) == 2:
        response = encode_response(family, pd.Series(labels), "Y")
        # The code of a missing label is -1, which picks the NaN.
        numbers = np.append(response.statistics.y, np.nan)[codes]
        return CodedLabels(numbers.reshape(Y.shape), None, [response.classes] * Y.shape[1])
    values = np.full(Y.shape, np.nan)
    levels: list[tuple | None] = [None] * Y.shape[1]
    for j, (name, column) in enumerate(Y.items()):
        present = column.notna().to_numpy()
        if present.any():
            response = encode_response(family, column[present], str(name))
            values[present, j] = response.statistics.y
            levels[j] = response.classes
    return CodedLabels(values, None, levels)
