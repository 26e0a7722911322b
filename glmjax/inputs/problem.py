"""Everything that one fit needs, checked: the data, the model, the settings and the labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from glmjax import families
from glmjax.designs.kernels import Design
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import MAX_HESSIAN, Data, Settings
from glmjax.inputs import agreement
from glmjax.inputs.options import Options, check_exposure
from glmjax.inputs.response import Response, encode_response, refuse_impossible
from glmjax.inputs.sources import DesignLayout, Source, from_formula
from glmjax.runtime.arrays import expand
from glmjax.runtime.devices import Devices
from glmjax.solver.observations import Observations, RowArrays, check_rows
from glmjax.tables.frames import Table
from glmjax.tables.row_values import columns_named, row_values, which_column


@dataclass(frozen=True)
class Labels:
    """What a fitted model needs, besides numbers, to read new rows and to name its results.

    Attributes:
        components: The names of a vector family's components.
        classes: A categorical response's classes.
        shifts: For `offset` and `exposure`, if the model has them: their column, or None if they were arrays.
    """

    layout: DesignLayout
    response_name: str
    components: tuple | None
    classes: tuple | None
    shifts: dict[str, str | list[str] | None]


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


def with_starting_shapes(family: Family) -> tuple[Family, tuple[str, ...]]:
    """Bind each unbound shape parameter to a start, and name them as the ones to estimate."""
    if family.unbound and not family.has_base_measure:
        name = family.unbound[0]
        raise ValueError(
            f"Family {family.name} needs a value of {name}, as in {family.name}({name}={family.shape_start[name]:g}). "
            "Estimating it needs the whole density, which a family without a log_base_measure lacks."
        )
    return family(**{name: family.shape_start[name] for name in family.unbound}), family.unbound


def predictor_shape(likelihood: Likelihood, n: int) -> tuple[int, ...]:
    return (n,) if likelihood.family.dim is None else (n, likelihood.family.dim)


def checked_offsets(likelihood: Likelihood, rows: RowArrays, shape: tuple[int, ...]) -> RowArrays:
    """The same rows, with any offset in the `shape` of the linear predictors. An exposure must suit the link."""
    check_exposure(likelihood, rows.given())
    if rows.offset is None:
        return rows
    if rows.offset.size != np.prod(shape):
        raise ValueError(
            f"offset must have a value for each row and component, shape {shape}, not {rows.offset.shape}."
        )
    return rows._replace(offset=rows.offset.reshape(shape))


def _observe(
    source: Source, response: Response, likelihood: Likelihood, rows: RowArrays, options: Options
) -> Observations:
    """Check the rows as a batch's are checked. Where that would give INVALID, raise an error that says why."""
    rows = checked_offsets(likelihood, rows, response.statistics.t.shape)
    with np.errstate(all="ignore"):
        checked = check_rows(likelihood, Design(), response.statistics, rows, gaps=None)  # the source has no gaps
        if checked.valid:
            return checked
        refuse_impossible(likelihood.family, response, source.response_name)
        _refuse_infinite_offsets(source, response, rows, checked.block.weights > 0, options)
    if checked.block.weights.any():
        raise ValueError("The weights add up to more than a number can hold. Divide them by a constant.")
    raise ValueError("No rows are left to fit: none has any exposure or trials.")


def _refuse_infinite_offsets(
    source: Source, response: Response, rows: RowArrays, is_used: np.ndarray, options: Options
) -> None:
    """A row with no exposure and no events says nothing, and is not used. In any other, that is an error."""
    y, t, _ = response.statistics
    offset = rows.total_offset(np.zeros(t.shape))
    wrong = np.argwhere(~np.isfinite(offset) & expand(is_used, offset))
    if not wrong.size:
        return
    row = wrong[0, 0]
    if rows.exposure is not None and rows.exposure[row] == 0:
        fault = "exposure is 0"
        column = which_column(options.exposure)
    else:
        fault = f"offset is {offset[tuple(wrong[0])]}"
        column = which_column(options.offset, wrong[0])
    raise ValueError(
        f"{fault} in row {source.kept[row]}{column}, where the response {source.response_name!r} is {y[row]}. "
        "Only a row with no events can have no exposure. Correct or drop such rows."
    )


def read_start(start: Any, names: list[str], components: tuple | None) -> np.ndarray:
    """`start_params` as an array in the order of the coefficients. A NaN, as of an aliased column, is zero."""
    shape = (len(names),) if components is None else (len(names), len(components))
    if isinstance(start, Mapping):
        start = pd.Series(start)
    if isinstance(start, pd.Series | pd.DataFrame) and not isinstance(start.index, pd.RangeIndex):
        if set(start.index) != set(names):
            raise ValueError(f"start_params must be labelled with the model's columns: {', '.join(names)}.")
        start = start.loc[names]
        if isinstance(start, pd.DataFrame) and set(start.columns) == set(components or ()):
            start = start[list(components or ())]
    try:
        values = np.array(start, float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"start_params must be numbers of shape {shape}, the intercept first.") from error
    if values.shape != shape:
        raise ValueError(f"start_params must have shape {shape}, the intercept first, not {values.shape}.")
    return np.where(np.isfinite(values), values, 0)


def free_coefficients(layout: DesignLayout, dim: int | None) -> np.ndarray:
    if layout.free is None:
        return np.ones((len(layout.names), *([] if dim is None else [dim])), bool)
    if layout.free.shape[1] != (dim or 1):
        raise ValueError(
            f"There are {layout.free.shape[1]} formulas or designs for a family with {dim or 1} component(s). "
            "Give one for each, or a single one for all."
        )
    return layout.free if dim else layout.free[:, 0]


def make_problem(source: Source, family: Any, options: Options) -> Problem:
    """Check the rows against the family, and settle every option."""
    if source.response is None:
        raise ValueError('The formula has no response. Write it as "y ~ x".')
    family = families.resolve(family)
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"One fit takes one value of each shape parameter of {family.name}. Use gj.fit_many.")
    rows = jax.tree.map(np.array, source.options)  # copies, as the fit keeps them
    response = encode_response(family, source.response, source.response_name, rows.trials)
    devices = Devices(options.mesh)
    agreement.require_same(devices, "columns", source.layout.names)
    agreement.require_same_classes(devices, response)
    family, estimated = with_starting_shapes(response.family)
    with np.errstate(all="ignore"):
        total, count = devices.sum((response.statistics.t.sum(0), source.matrix.n))
    likelihood = Likelihood.of(family.prepared(total / count if np.isfinite(total).all() else None), options.link)

    checked = _observe(source, response, likelihood, rows, options)
    free = free_coefficients(source.layout, family.dim)
    data = Data.of(checked, source.matrix, free, source.layout.has_intercept, devices)
    source = source.take(checked.block.weights > 0)
    settings = options.settings(likelihood, source.layout, free.size, estimated)
    cov_type = options.cov_type
    _check_size(data, settings, cov_type)
    shifts = {key: _column_name(value) for key, value in options.per_row.items() if key in ("offset", "exposure")}
    labels = Labels(source.layout, source.response_name, response.components, response.classes, shifts)
    start = options.start_params
    if start is not None:
        start = read_start(start, source.layout.names, response.components)
    agreement.require_same_model(devices, likelihood)
    others = {"cov_type": cov_type, "start_params": start, "row options": sorted(options.per_row)}
    agreement.require_same_options(devices, settings, others)
    return Problem(source, labels, data, likelihood, settings, cov_type, start)


def _column_name(option: Any) -> Any:
    named = isinstance(option, str) or (isinstance(option, list) and all(isinstance(v, str) for v in option))
    return option if named else None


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
) -> Problem:
    """The problem of a formula on a data frame. "." leaves out the `reserved` columns."""
    if Devices(options.mesh).spans_processes:
        raise ValueError("A formula learns its levels from one process's rows. Across processes, use gj.fit.")
    families.resolve(family)  # fail before a long read
    per_row = options.per_row
    reserved = [*reserved, *columns_named(per_row.values())]
    source = from_formula(formula, data, per_row, context, reserved)
    problem = make_problem(source, family, options)
    if problem.source.matrix.n == source.matrix.n or source.frame is None:
        return problem
    # Rows without exposure must not contribute levels or knots, so read again with their weights at zero.
    table = Table(source.frame)
    counts = np.array(row_values("freq_weights", per_row.get("freq_weights", 1.0), table.n, table.index, table))
    counts[np.setdiff1d(source.kept, problem.source.kept)] = 0
    source = from_formula(formula, source.frame, per_row | {"freq_weights": counts}, context, reserved)
    return make_problem(source, family, options)
