"""Everything that one fit needs, checked: the data, the model, the settings and the labels."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import MAX_HESSIAN, Data, Settings
from glmjax.inputs import agreement
from glmjax.inputs.options import Options, check_exposure
from glmjax.inputs.response import Response, check_support, encode_response
from glmjax.inputs.sources import DesignLayout, Source, from_formula
from glmjax.runtime.devices import Devices
from glmjax.solver.observations import has_no_exposure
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


def row_offsets(likelihood: Likelihood, shifts: Mapping[str, np.ndarray], n: int) -> np.ndarray:
    """The offset plus the log of the exposure, in the shape of its linear predictor."""
    shape = (n,) if likelihood.family.dim is None else (n, likelihood.family.dim)
    check_exposure(likelihood, shifts)
    offset = np.broadcast_to(0.0, shape)
    if "offset" in shifts:
        given = shifts["offset"]
        if given.size != offset.size:
            raise ValueError(f"offset must have a value for each row and component, shape {shape}, not {given.shape}.")
        offset = np.array(given).reshape(shape)
    with np.errstate(divide="ignore"):
        return offset + np.log(shifts["exposure"]) if "exposure" in shifts else offset


def _rows_that_count(
    source: Source, response: Response, likelihood: Likelihood, offset: np.ndarray, options: Options
) -> np.ndarray:
    """Rows with no trials, or with no exposure and no events, say nothing. Other infinite offsets are errors."""
    keep = np.ones(len(offset), bool) if response.trials is None else response.trials > 0
    if not source.per_row.keys() & {"offset", "exposure"} or np.isfinite(offset).all():
        return keep
    silent = has_no_exposure(likelihood, offset, response.t) if offset.ndim == 1 else np.False_
    if (wrong := np.argwhere(~np.isfinite(offset) & ~silent)).size:
        row = wrong[0, 0]
        if "exposure" in source.per_row and source.per_row["exposure"][row] == 0:
            fault = "exposure is 0"
            column = which_column(options.exposure)
        else:
            fault = f"offset is {offset[tuple(wrong[0])]}"
            column = which_column(options.offset, wrong[0])
        raise ValueError(
            f"{fault} in row {source.kept[row]}{column}, where the response {source.response_name!r} is "
            f"{response.y[row]}. Only a row with no events can have no exposure. Correct or drop such rows."
        )
    return keep & ~silent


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
    per_row = source.per_row
    n = source.matrix.n
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"One fit takes one value of each shape parameter of {family.name}. Use gj.fit_many.")
    response = encode_response(family, source.response, source.response_name, per_row.get("trials"))
    devices = Devices(options.mesh)
    ones = np.broadcast_to(1.0, n)
    agreement.require_same(devices, "columns", source.layout.names)
    agreement.require_same_classes(devices, response)
    family, estimated = with_starting_shapes(response.family)
    y = np.array(response.y)
    t = y if np.shares_memory(response.t, response.y) else response.t
    prior, frequency = (np.array(per_row[key]) if key in per_row else ones for key in ("weights", "freq_weights"))
    trials = ones if response.trials is None else np.array(response.trials)

    with np.errstate(all="ignore"):
        sums = devices.sum((t.sum(0), n))
    family = family.prepared(sums[0] / sums[1] if np.isfinite(sums[0]).all() else None)
    check_support(family, response, source.response_name)
    likelihood = Likelihood.of(family, options.link)
    offset = row_offsets(likelihood, per_row, n)
    keep = _rows_that_count(source, response, likelihood, offset, options)
    if not keep.any():
        raise ValueError("No rows are left to fit: none has any exposure or trials.")

    free = free_coefficients(source.layout, family.dim)
    data = Data(source.matrix, y, t, prior, trials, frequency, offset, free, source.layout.has_intercept, devices)
    if not keep.all():
        data = data.subset(np.flatnonzero(keep))
        source = source.take(keep)
    settings = options.settings(likelihood, source.layout, free.size, estimated)
    cov_type = options.cov_type
    _check_size(data, settings, cov_type)
    shifts = {key: _column_name(value) for key, value in options.per_row.items() if key in ("offset", "exposure")}
    labels = Labels(source.layout, source.response_name, response.components, response.classes, shifts)
    start = options.start_params
    if start is not None:
        start = read_start(start, source.layout.names, response.components)
    agreement.require_same_model(devices, likelihood)
    others = {"cov_type": cov_type, "start_params": start, "row options": sorted(per_row)}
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
