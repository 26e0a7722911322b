"""Everything that one fit needs, checked: the data, the model, the settings and the labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from glmjax.designs.kernels import Design
from glmjax.exponential.joint import JointLikelihood, has_thresholds
from glmjax.exponential.likelihood import Likelihood, link_for
from glmjax.fitting.data import MAX_HESSIAN, Data, Settings
from glmjax.inputs import agreement
from glmjax.inputs.absorption import absorbed_columns, refuse_absorbed
from glmjax.inputs.options import Options, check_exposure
from glmjax.inputs.parameters import (
    Request,
    free_coefficients,
    refuse_second_part,
    split_designs,
    split_formulas,
    with_constant,
)
from glmjax.inputs.response import Response, check_ordered, encode_response, refuse_impossible, refuse_proportions
from glmjax.inputs.sources import DesignLayout, Source, from_arrays, from_formula
from glmjax.runtime.arrays import expand
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing
from glmjax.solver.observations import Observations, RowArrays, check_rows, read_rows
from glmjax.tables.frames import Table
from glmjax.tables.row_values import columns_named, require_clusters, row_values, which_column


@dataclass(frozen=True)
class Labels:
    """What a fitted model needs, besides numbers, to read new rows and to name its results.

    Attributes:
        components: The names of a vector family's components, or of a joint model's predictors.
        classes: A categorical response's classes.
        shifts: For `offset` and `exposure`, if the model has them: their column, or None if they were arrays.
            Likewise for shape values that are known by row.
        predicted: As in `Request`.
    """

    layout: DesignLayout
    response_name: str
    components: tuple | None
    classes: tuple | None
    shifts: dict[str, str | list[str] | None]
    predicted: tuple[str | None, ...] = (None,)


@dataclass(frozen=True)
class Problem:
    """A checked fitting problem."""

    source: Source
    labels: Labels
    data: Data
    likelihood: Likelihood
    settings: Settings
    cov_type: str
    start: np.ndarray | None


def checked_offsets(likelihood: Likelihood, rows: RowArrays, shape: tuple[int, ...]) -> RowArrays:
    """The same rows, with any offset in the `shape` of the linear predictors. An exposure must suit the link."""
    check_exposure(likelihood, rows.given())
    if rows.offset is None:
        return rows
    if isinstance(likelihood, JointLikelihood):
        if rows.offset.size != shape[0]:
            first = likelihood.parameters.names[0]
            raise ValueError(
                f"offset is added to the predictor {first}, so it has one column, not {rows.offset.shape[1]}."
            )
        return rows._replace(offset=rows.offset.ravel())
    if rows.offset.size != np.prod(shape):
        raise ValueError(
            f"offset must have a value for each row and component, shape {shape}, not {rows.offset.shape}."
        )
    return rows._replace(offset=rows.offset.reshape(shape))


def _observe(
    source: Source, response: Response, likelihood: Likelihood, rows: RowArrays, options: Options
) -> Observations:
    """Check the rows as a batch's are checked. Where that would give INVALID, raise an error that says why."""
    rows = checked_offsets(likelihood, rows, likelihood.predictor_shape(source.matrix.n))
    with np.errstate(all="ignore"):
        checked = check_rows(likelihood, Design(), response.statistics, rows, gaps=None)  # the source has no gaps
        if checked.valid:
            return checked
        offset = rows.total_offset(np.zeros(checked.block.offset.shape))
        is_possible = read_rows(likelihood, response.statistics, checked.prior, offset).is_possible
        refuse_impossible(likelihood.family, response, source.response_name, is_possible, bool(rows.known))
        _refuse_infinite_offsets(source, response, rows, offset, checked.block.weights > 0, options)
    if checked.block.weights.any():
        raise ValueError("The weights add up to more than a number can hold. Divide them by a constant.")
    raise ValueError("No rows are left to fit: none has any exposure or trials, or more than one possible response.")


def _refuse_infinite_offsets(
    source: Source, response: Response, rows: RowArrays, offset: np.ndarray, is_used: np.ndarray, options: Options
) -> None:
    """A row with no exposure and no events says nothing, and is not used. In any other, that is an error."""
    y = response.statistics.y
    wrong = np.argwhere(~np.isfinite(offset) & expand(is_used, offset))
    if not wrong.size:
        return
    row = wrong[0, 0]
    if rows.exposure is not None and rows.exposure[row] == 0:
        fault = "exposure is 0"
        column = which_column(options.exposure)
    else:
        fault = f"offset is {offset[tuple(wrong[0])]}"
        column = which_column(options.offset, wrong[0].tolist()[: 1 if rows.offset is None else rows.offset.ndim])
    rule = "Only a row with no events can have no exposure" if offset.ndim == 1 else "This model needs a finite one"
    raise ValueError(
        f"{fault} in row {source.kept[row]}{column}, where the response {source.response_name!r} is {y[row]}. "
        f"{rule}. Correct or drop such rows."
    )


def read_start(start: Any, names: list[str], components: tuple | None, partial: bool = False) -> np.ndarray:
    """`start_params` as an array in the order of the coefficients. A NaN, as of an aliased column, is zero.

    If it may be `partial`, labels may leave coefficients out. Those are NaN, and take the default start.
    """
    shape = (len(names),) if components is None else (len(names), len(components))
    if partial and components is not None and (table := _labelled_start(start, names, components)) is not None:
        return table
    if isinstance(start, Mapping):
        start = pd.Series(start)
    if isinstance(start, pd.Series | pd.DataFrame) and not isinstance(start.index, pd.RangeIndex):
        if set(start.index) != set(names):
            raise ValueError(f"start_params must be labelled with the model's columns: {listing(names)}.")
        start = start.loc[names]
    if isinstance(start, pd.DataFrame) and components is not None:
        if set(start.columns) == set(components):
            start = start[list(components)]
        elif not isinstance(start.columns, pd.RangeIndex):
            raise ValueError(
                f"The columns of start_params must be labelled with the model's components: {listing(components)}."
            )
    try:
        values = np.array(start, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"start_params must be numbers of shape {shape}, the intercept first.") from error
    if values.shape != shape:
        raise ValueError(f"start_params must have shape {shape}, the intercept first, not {values.shape}.")
    return np.where(np.isfinite(values), values, 0)


def _labelled_start(start: Any, names: list[str], components: tuple) -> np.ndarray | None:
    """From values by parameter and column, or for the first parameter by column alone. None if it has no labels."""
    if isinstance(start, Mapping):
        is_nested = all(isinstance(values, Mapping | pd.Series) for values in start.values())
        start = pd.DataFrame(dict(start)) if is_nested else pd.Series(start)
    if isinstance(start, pd.Series):
        start = start.to_frame(components[0])
    if not isinstance(start, pd.DataFrame):
        return None
    if not (set(start.index) <= set(names) and set(start.columns) <= set(components)):
        raise ValueError(
            f"start_params must be labelled with the model's parameters, {', '.join(components)}, and their columns: "
            f"{', '.join(names)}."
        )
    values = start.reindex(index=names, columns=list(components)).to_numpy(float)
    return np.where(np.isfinite(values), values, np.nan)


def make_problem(source: Source, request: Request, options: Options, absorbs: bool = False) -> Problem:
    """Check the rows against the family, and settle every option. Only a single fit `absorbs` effects."""
    if source.response is None:
        raise ValueError('The formula has no response. Write it as "y ~ x".')
    rows = jax.tree.map(np.array, source.options)  # copies, as the fit keeps them
    known = {name: request.family.checked_shape(name, values) for name, values in (rows.known or {}).items()}
    family = request.bound(known)
    response = encode_response(family, source.response, source.response_name, rows.trials)
    if rows.trials is not None:
        refuse_proportions(family, response.statistics.y, rows.trials, source.response_name)
    if has_thresholds(link_for(family, options.link)):
        check_ordered(response, source.response, source.response_name, source.labels_given())
    devices = Devices(options.mesh)
    if request.is_joint and devices.spans_processes:
        raise ValueError("A model with several parameters needs all its rows in one process.")
    agreement.require_same(devices, "columns", source.layout.names)
    agreement.require_same_classes(devices, response)
    with np.errstate(all="ignore"):
        total, count = devices.sum((response.statistics.t.sum(0), source.matrix.n))
    mean = total / count if np.isfinite(total).all() and not known else None
    likelihood = request.likelihood(response.family.prepared(mean), known)

    checked = _observe(source, response, likelihood, rows, options)
    if not (known or family.facts.stable) and np.isnan(likelihood.family.get_domain().anchor).any():
        response.family.check()  # it says what is wrong with A, where the fit would only find no start
    free = free_coefficients(source.layout, likelihood, request.predicted)
    data = Data.of(checked, source.matrix, free, source.layout.has_intercept, devices)
    if absorbs:
        data = replace(data, absorbed=absorbed_columns(source.layout, data.n_rows, likelihood, options))
    else:
        refuse_absorbed(source.layout, "A penalised path")
    source = source.take(checked.block.weights > 0)
    if source.groups is not None:
        if devices.spans_processes:
            raise ValueError('cov_type="cluster" needs all the rows in one process. Use "HC0" to "HC3".')
        require_clusters(source.groups, options.groups)
    settings = options.settings(likelihood, source.layout, data.size, request.held_in_turn)
    cov_type = options.cov_type
    _check_size(data, settings, cov_type)
    shifts = shift_columns(options, request)
    components = likelihood.parameters.names if isinstance(likelihood, JointLikelihood) else response.components
    labels = Labels(source.layout, source.response_name, components, response.classes, shifts, request.predicted)
    start = options.start_params
    if start is not None and source.layout.absorbed:
        slopes = data.slope_columns
        given = read_start(start, [source.layout.names[j] for j in slopes], None)
        start = np.full(len(free), np.nan)
        start[slopes] = given
    elif start is not None:
        start = read_start(start, source.layout.names, components, partial=request.is_joint)
    agreement.require_same_model(devices, likelihood)
    others = {"cov_type": cov_type, "start_params": start, "row options": sorted(options.per_row)}
    agreement.require_same_options(devices, settings, others)
    return Problem(source, labels, data, likelihood, settings, cov_type, start)


def array_problem(X: Any, y: Any, family: Any, intercept: bool, options: Options) -> Problem:
    """The problem of a design, or of one for each of several parameters."""
    designs, predicted = split_designs(X)
    request = Request.of(family, options.link, predicted)
    return make_problem(from_arrays(designs, y, intercept, options.per_row | request.per_row), request, options)


def shift_columns(options: Options, request: Request) -> dict[str, Any]:
    """The `shifts` of a model's `Labels`."""
    per_row = {key: options.per_row[key] for key in ("offset", "exposure") if key in options.per_row} | request.per_row
    return {key: _column_name(value) for key, value in per_row.items()}


def _column_name(option: Any) -> str | list[str] | None:
    return option if isinstance(option, str) else columns_named([option]) or None


def _check_size(data: Data, settings: Settings, cov_type: str) -> None:
    if not data.free.size:
        raise ValueError("The model has no coefficients. Add a predictor or an intercept.")
    if data.wide and cov_type != "nonrobust":
        raise ValueError(f"cov_type needs a Hessian, which is formed for at most {MAX_HESSIAN:,} coefficients.")
    if data.wide and settings.penalty is None and len(data.free) > data.n_rows:
        raise ValueError(
            f"{len(data.free):,} columns cannot be estimated from {data.n_rows:,} rows. "
            "Pass penalty=gj.ElasticNet(...), or check that X has a row for each observation."
        )


def formula_problem(
    formula: Any,
    data: Any,
    family: Any,
    options: Options,
    context: Mapping[str, Any],
    reserved: Collection[str] = (),
    absorbs: bool = False,
) -> Problem:
    """The problem of a formula on a data frame. "." leaves out the `reserved` columns."""
    if Devices(options.mesh).spans_processes:
        raise ValueError("A formula learns its levels from one process's rows. Across processes, use gj.fit.")
    formula, predicted = split_formulas(formula, family)
    request = Request.of(family, options.link, predicted)
    refuse_second_part(formula, request)
    formula = with_constant(formula) if request.is_joint else formula
    per_row = options.per_row | request.per_row
    reserved = [*reserved, *columns_named(per_row.values())]
    source = from_formula(formula, data, per_row, context, reserved)
    problem = make_problem(source, request, options, absorbs)
    if problem.source.matrix.n == source.matrix.n or source.frame is None:
        return problem
    # Rows without exposure must not contribute levels or knots, so read again with their weights at zero.
    table = Table(source.frame)
    counts = np.array(row_values("freq_weights", per_row.get("freq_weights", 1.0), table.n, table.index, table))
    counts[np.setdiff1d(source.kept, problem.source.kept)] = 0
    source = from_formula(formula, source.frame, per_row | {"freq_weights": counts}, context, reserved)
    return make_problem(source, request, options, absorbs)
