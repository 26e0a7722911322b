"""From the arguments of `fit_many` to a checked `Stack`."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import scipy  # Loads each submodule on first use.

from glmjax.designs.row_blocks import dense
from glmjax.exponential.encoding import Classes
from glmjax.exponential.family import Family
from glmjax.exponential.joint import has_thresholds
from glmjax.exponential.likelihood import link_for
from glmjax.inputs.absorption import refuse_absorbed
from glmjax.inputs.annotated import Annotated, refuse_unknown_container
from glmjax.inputs.arrays import is_sparse, missing_rows, numbers, read_design
from glmjax.inputs.class_labels import as_frame, encode_labels, holds_text
from glmjax.inputs.response import refuse_proportions
from glmjax.inputs.sources import Source, frame_with_gaps, from_formula, new_rows, with_gaps
from glmjax.inputs.stack import Stack, columns, indicators
from glmjax.runtime.arrays import expand
from glmjax.runtime.sizes import MAX_BATCH_COEFFICIENTS
from glmjax.solver.observations import RowArrays
from glmjax.tables.frames import Table, aligned, is_frame, numeric_frame
from glmjax.tables.row_values import columns_named, require_clusters, row_values
from glmjax.tables.variables import library_of

_MODELS_INSPECTED = 64


class _Read(NamedTuple):
    """An array with a row for each observation, and its columns' labels if it had them."""

    values: Any
    labels: pd.Index | None = None


def check_size(size: int) -> None:
    if not 0 < size <= MAX_BATCH_COEFFICIENTS:
        raise ValueError(
            f"fit_many takes 1 to {MAX_BATCH_COEFFICIENTS:,} coefficients a model, not {size:,}. "
            "Use gj.fit for each model."
        )


def read_stack(
    X: Any,
    Y: Any,
    family: Family,
    link: Any,
    intercept: bool,
    data: Any,
    per_row: Mapping[str, Any],
    context: Mapping[str, Any],
) -> Stack:
    """Read the designs, the responses and the per-row options, and pair their rows and their models."""
    annotated = Y if isinstance(Y, Annotated) else None
    if annotated:
        X, data = _beside_annotations(annotated, X, data, per_row)
        Y = annotated.values
    given = {"y": Y} | dict(per_row)
    for name, value in ({"X": X, "Y": Y} | dict(per_row)).items():
        refuse_unknown_container(value, name)
    if is_names(X):
        designs, layout, index = _read_formula(X, intercept, data, given, context)
    else:
        designs, layout, index = _read_designs(X, intercept)
    n = designs.shape[-2]
    index = annotated.rows.index if annotated and index is None else index
    if data is not None:
        if layout.formula is None and not any(map(is_names, given.values())):
            raise ValueError("data is for a formula, or for options given as column names. Leave it out.")
        given = {name: looked_up(value, data) if is_names(value) else value for name, value in given.items()}
    if index is None:
        index = next((v.index for v in given.values() if isinstance(v, pd.Series | pd.DataFrame) and len(v) == n), None)

    Y = given.pop("y")
    groups = row_values("groups", given.pop("groups"), n, index) if "groups" in given else None
    read = {name: read_values(name, value, n, index) for name, value in given.items()}
    if groups is not None:
        groups, read = _without_missing_groups(groups, per_row["groups"], read)
    resolved = link_for(family, link)
    by_component = ["offset"] if family.is_vector and resolved is None else []
    counts = {name: v.shape[1] for name, (v, _) in read.items() if v.ndim > 1 + (name in by_component)}
    counts |= {"X": len(designs)} if designs.ndim == 3 else {}
    counts |= {name: np.size(value) for name, value in family.params.items() if np.ndim(value)}

    # Whether Y holds labels can depend on how many models the other inputs have.
    classes = levels = None
    if _holds_labels(Y, family, max(counts.values(), default=1)):
        frame = as_frame(_paired("Y", Y, n, index))
        codes, classes, levels = encode_labels(frame, family, has_thresholds(resolved))
        response = _Read(codes, frame.columns if hasattr(Y, "columns") else None)
    else:
        response = read_values("Y", Y, n, index)
    response = response._replace(labels=annotated.models) if annotated else response
    has_components = classes is None and family.is_vector and family.facts.statistic is None
    if response.values.ndim > 1 + has_components:
        counts = {"y": response.values.shape[1]} | counts
    read = {"y": response} | read

    m = _count_models(counts, may_be_shared=read.keys())
    shared, own, models = shared_and_own(read, counts, m)
    if "trials" in read and not family.is_vector and response.values.ndim <= 2:
        _refuse_proportions(family, shared, own, m)
    if classes is not None and shared.y is not None:
        shared = shared._replace(y=indicators(shared.y, len(classes)))
    labelled = models is not None or layout.formula is not None or any(layout.by_name)
    frame = None if layout.formula is None else data
    stack = Stack(designs, layout, shared, own, m, models, labelled, classes, levels, index, frame, groups)
    if stack.shares_design and not stack.used_rows().any():
        raise ValueError(f"No rows are left to fit: all {n:,} have a missing value, or no weight or exposure.")
    return stack


def _refuse_proportions(family: Family, shared: RowArrays, own: RowArrays, m: int) -> None:
    """Some models are judged together, since one rare variant's dosages may well all be below 1."""
    models = np.linspace(0, m - 1, min(m, _MODELS_INSPECTED)).astype(int)
    y, trials = (
        np.asarray(common if each is None else columns(each, models, np.float32))
        for common, each in ((shared.y, own.y), (shared.trials, own.trials))
    )
    refuse_proportions(family, y, trials, "Y")


def _without_missing_groups(
    groups: np.ndarray, given: Any, read: dict[str, _Read]
) -> tuple[np.ndarray, dict[str, _Read]]:
    """Whole codes, and options in which a row without a cluster is missing."""
    missing = np.isnan(groups).any(axis=1)
    require_clusters(groups[~missing], given)
    if missing.any():
        counts, labels = read.get("freq_weights", _Read(np.ones(len(groups))))
        counts = counts.toarray() if is_sparse(counts) else counts
        read = read | {"freq_weights": _Read(np.where(expand(missing, counts), np.nan, counts), labels)}
    return np.nan_to_num(groups).astype(int), read


def read_new_stack(stack: Stack, new: Any, per_row: Mapping[str, Any], by_component: Collection[str] = ()) -> Stack:
    """Rows for a batch's models to predict: a design for all or for each, and the options that shift the predictors."""
    layout = stack.layout
    index = None
    if not isinstance(new, list | tuple | dict) and not is_frame(new) and np.ndim(new) == 3:
        designs = numbers(new, "new")
        shape = (stack.m, len(layout.names) - layout.has_intercept)
        if layout.formula is not None or designs.shape[::2] != shape:
            raise ValueError(
                f"A design for each model needs a fit to arrays, and the shape ({shape[0]}, rows, {shape[1]})."
            )
    else:
        matrix, valid, index = new_rows(layout, new)
        designs = np.empty((matrix.n, matrix.width))
        for rows, design, _ in matrix.blocks():
            designs[rows] = dense(design)
        designs[~valid] = np.nan
    paired_by = index if isinstance(new, pd.DataFrame) else None
    given = {name: looked_up(value, new) if is_names(value) else value for name, value in per_row.items()}
    read = {name: read_values(name, value, designs.shape[-2], paired_by) for name, value in given.items()}
    counts = {name: v.shape[1] for name, (v, _) in read.items() if v.ndim > 1 + (name in by_component)}
    _count_models({"the batch": stack.m} | counts, may_be_shared=read.keys())
    shared, own, _ = shared_and_own(read, counts, stack.m, stack.models)
    return replace(stack, X=designs, shared=shared, own=own, index=index, frame=None, groups=None)


def _beside_annotations(Y: Annotated, X: Any, data: Any, per_row: Mapping[str, Any]) -> tuple[Any, Any]:
    """The design and the frame in the order of an AnnData's rows. Its `obs` is the frame if one is needed."""
    index = Y.rows.index
    if data is None and any(map(is_names, [X, *per_row.values()])):
        data = Y.rows
    X = [aligned(each, index, "X") for each in X] if isinstance(X, list) else aligned(X, index, "X")
    return X, aligned(data, index, "data")


def _count_models(counts: Mapping[str, int], may_be_shared: Collection[str]) -> int:
    """The number of models, from that in each input that has an axis for them."""
    m = max(counts.values(), default=1)
    if m == 0 or any(count != m and (count != 1 or name not in may_be_shared) for name, count in counts.items()):
        listed = ", ".join(f"{count:,} in {'Y' if name == 'y' else name}" for name, count in counts.items())
        raise ValueError(f"The inputs must agree on one or more models, but there are {listed}.")
    return m


def shared_and_own(
    read: Mapping[str, _Read], counts: Mapping[str, int], m: int, models: pd.Index | None = None
) -> tuple[RowArrays, RowArrays, pd.Index | None]:
    """Copies of the arrays that all models share; the others, with their columns in one order; and its labels."""
    shared = {}
    own = {}
    for name, (values, labels) in read.items():
        if name not in counts:
            shared[name] = np.array(values.toarray() if is_sparse(values) else values, np.float64)
        elif counts[name] < m:
            shared[name] = np.array(columns(values, np.arange(1), values.dtype)[0], np.float64)
        else:
            own[name] = in_order(name, values, labels, models)
            models = labels if models is None else models
    return RowArrays.of(shared), RowArrays.of(own), models


def is_names(value: Any) -> bool:
    return isinstance(value, str) or (
        isinstance(value, list) and len(value) > 0 and all(isinstance(part, str) for part in value)
    )


def _is_one_column(value: Any) -> bool:
    return isinstance(value, str) or (not is_names(value) and np.ndim(value) <= 1)


def looked_up(names: str | list[str], data: Any) -> pd.Series | pd.DataFrame:
    table = Table(data)
    if isinstance(names, str):
        return with_gaps(table.read(names)).set_axis(table.labels)
    return frame_with_gaps(table, names).set_axis(table.labels)


def _holds_labels(Y: Any, family: Family, m: int) -> bool:
    """Whether `Y` has a column of labels for each model. The other inputs have `m` models, or else one."""
    if isinstance(Y, str) or len(shape := np.shape(Y)) not in (1, 2):
        return False
    if not isinstance(family.encoding, Classes):
        return holds_text(Y)
    # Columns that cannot be one for each model are the class counts of a response that all models share.
    return len(shape) == 1 or m == 1 or shape[1] in (1, m) or holds_text(Y)


def _read_designs(X: Any, intercept: bool) -> tuple[Any, Any, pd.Index | None]:
    """The designs, with NaN in incomplete rows; their layout; and the row labels."""
    if not isinstance(X, list | tuple) and not is_frame(X) and np.ndim(X) == 3:
        layout = read_design(np.empty((0, X.shape[2])), intercept)[1]
        check_size(len(layout.names))
        return numbers(X, "X"), layout, None
    values, layout, index = read_design(X, intercept)
    check_size(len(layout.names))
    missing_rows(values, layout.droppable)  # for its refusal of infinities
    values = values.toarray() if is_sparse(values) else np.asarray(values)
    return np.column_stack([np.ones((len(values), int(intercept))), values]), layout, index


def one_sided_source(
    formula: Any,
    intercept: bool,
    data: Any,
    given: Mapping[str, Any],
    context: Mapping[str, Any],
    reserved: Collection[str] = (),
) -> Source:
    """The design of a formula that the responses `given["y"]` share, with the options that they share."""
    if data is None:
        raise ValueError("A formula needs its data frame. Pass data=...")
    if intercept is not True:
        raise ValueError('A formula says whether there is an intercept. Write "~ 0 + x", and leave intercept out.')
    table = Table(data)
    Y = given["y"]
    responses = getattr(Y, "column_names" if library_of(Y) == "pyarrow" else "columns", [getattr(Y, "name", None)])
    reserved = [*reserved, *columns_named(given.values()), *(name for name in table.names if name in responses)]
    # As in a single fit, levels and knots are learnt without the rows that these options drop.
    shared = {
        name: value for name, value in given.items() if name == "groups" or (name != "y" and _is_one_column(value))
    }
    source = from_formula(formula, data, shared, context, reserved)
    refuse_absorbed(source.layout, "A batch of models")
    if source.response is not None:
        raise ValueError(
            f'The responses are the columns of Y, so the formula is one-sided, like "~ x", not {formula!r}.'
        )
    _refuse_terms_that_read_responses(source.layout, table, Y)
    return source


def _read_formula(
    formula: Any, intercept: bool, data: Any, given: Mapping[str, Any], context: Mapping[str, Any]
) -> tuple[np.ndarray, Any, pd.Index | None]:
    source = one_sided_source(formula, intercept, data, given, context)
    table = Table(data)
    check_size(source.matrix.width)
    values = np.full((table.n, source.matrix.width), np.nan)
    values[source.kept] = np.vstack([dense(block.design) for block in source.matrix.blocks()])
    return values, source.layout, table.index


def _refuse_terms_that_read_responses(encoder: Any, table: Table, Y: Any) -> None:
    """A labelled `Y` shares a column with the formula only if the values agree too: 2 * data.x is also named x."""
    from glmjax.formula.terms import refuse_reading_response

    shared = [name for name in columns_named([Y]) if name in encoder.variables]
    if is_frame(Y):
        own = Table(Y.to_frame() if len(np.shape(Y)) == 1 else Y)
        names = [name for name in encoder.variables if name in own.names and name in table.names]
        shared = [name for name in names if with_gaps(own.read(name)).equals(with_gaps(table.read(name)))]
    for name in shared:
        refuse_reading_response(name, [name], encoder.expressions.values())


def _paired(name: str, value: Any, n: int, index: pd.Index | None) -> Any:
    """`value` with its rows in the order of the design's."""
    if (shape := np.shape(value))[0] != n:
        hint = " Transpose it: each model is a column." if shape[1:2] == (n,) else ""
        raise ValueError(f"{name} has {shape[0]:,} rows, but X has {n:,}.{hint}")
    return aligned(value, index, name)


def read_values(name: str, value: Any, n: int, index: pd.Index | None) -> _Read:
    if isinstance(value, str) or len(np.shape(value)) < 2:
        return _Read(row_values(name, value.toarray() if is_sparse(value) else value, n, index))
    value = _paired(name, value, n, index)
    if is_sparse(value):
        return _Read(scipy.sparse.csc_array(numbers(value, name)))
    if isinstance(value, pd.DataFrame):
        # Not copied to float64, and the labels need not be unique: gene symbols are not.
        plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(value.dtypes))
        same = value.dtypes.nunique() == 1
        return _Read(value.to_numpy(None if same else float) if plain else numeric_frame(value)[0], value.columns)
    if is_frame(value):
        values, names, _ = numeric_frame(value)
        return _Read(values, pd.Index(names))
    return _Read(numbers(value, name))


def in_order(name: str, values: Any, labels: pd.Index | None, models: pd.Index | None) -> Any:
    """The columns of `values` in the order of `models`, if both have labels."""
    if labels is None or models is None or labels.equals(models):
        return values
    if not (labels.is_unique and models.isin(labels).all()):
        raise ValueError(f"The columns of {name} are not those of Y. Label them alike, or pass .to_numpy().")
    return values[:, labels.get_indexer(models)]
