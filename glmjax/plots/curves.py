"""A fit's mean along one predictor, over the observed responses."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inputs.arrays import Layout
from glmjax.plots.drawing import (
    CURVE_POINTS,
    LITERAL,
    MOST_NAMES,
    MOST_SERIES,
    add_caption,
    add_legend,
    draw_points,
    make_panels,
    mean_names,
    one_of,
    response_label,
    shortened,
)
from glmjax.results.fit import Fit, model_of
from glmjax.results.model import USUAL_ALPHA, FittedModel
from glmjax.results.variables import training_variables

_LEVEL_WIDTH = 0.6  # that the groups at one level of a factor share; levels are 1 apart
_JITTER = 0.3  # of a group's width, to each side
_LETTERS_ACROSS = 60  # of level names that fit under a figure, unturned


def curve(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, object] | None = None,
    component: Hashable = None,
    alpha: float = 0.05,
) -> Figure:
    """Plot the fitted mean along one predictor, with its confidence band, over the observed T(y).

    Other predictors are held at their means or commonest levels, while the points keep their own. Under a log
    link with an offset or exposure, both are rates. A fit without standard errors has no band.

    Args:
        fit: A model with its training rows in memory.
        x: The data column on the horizontal axis; by default the first predictor. A factor gets intervals.
        by: A predictor with at most 10 values, to draw a curve for each.
        at: Values at which to hold other predictors.
        component: For a vector family, the one component or class to show. By default each has a panel.
        alpha: One minus the band's pointwise coverage.

    Returns:
        A figure with a panel for each mean shown.
    """
    model = model_of(fit)
    at = dict(at or {})
    levels_of = _predictors(model)
    if x is None:
        unspoken_for = [name for name in levels_of if name != by and name not in at]
        x = (unspoken_for or list(levels_of))[0]
    varied = [x] if by is None else [x, by]
    for name in (*varied, *at):
        one_of(name, list(levels_of), "A predictor")
    if len({*varied, *at}) < len(varied) + len(at):
        raise ValueError("x, by and the keys of at must be different predictors.")
    panels = _panels(model, component)
    values, typical = _training_values(model, varied)
    held = {name: at.get(name, value) for name, value in typical.items() if name not in varied}
    levels = levels_of[x]
    groups = [None] if by is None else levels_of[by] or sorted(values[by].unique())
    if len(groups) > MOST_SERIES:
        raise ValueError(f"by={by!r} has {len(groups):,} values, and at most {MOST_SERIES} can be told apart.")
    if len(levels or ()) > MOST_NAMES or (levels is None and values[x].dtype != float):
        raise ValueError(f"x={x!r} must be a number, or a factor with at most {MOST_NAMES} levels.")
    observed = _observed(model)

    figure, axes = make_panels(1, 7, 4.2) if len(panels) == 1 else make_panels(len(panels), 3.6, 3.2)
    handles = []
    for g, group in enumerate(groups):
        rows = np.ones(len(values[x]), bool) if by is None else (values[by] == group).to_numpy()
        if levels is None:
            places = _places_of_numbers(values[x], rows)
        else:
            places = _places_of_levels(values[x][rows], levels, g, len(groups))
        frame = pd.DataFrame({x: places.grid} | held | ({} if by is None else {by: group}))
        predicted = _predicted(fit, frame, observed.shifts, alpha)
        if by is None and np.isnan(predicted[0]).all():
            raise ValueError(
                f"The fit does not determine the mean along {x!r} with the other predictors held fixed. "
                "Remove the aliased columns, or hold the others elsewhere with at=."
            )
        for ax, k in zip(axes, panels, strict=True):
            draw_points(ax, places.of_rows, observed.values[rows, k], "0.6" if by is None else f"C{g}")
            line = _draw_mean(ax, places.of_grid, [part[:, k] for part in predicted], f"C{g}", levels is not None)
        handles.append(line)
    for ax, k in zip(axes, panels, strict=True):
        ax.set_xlabel(shortened(x), **LITERAL)
        ax.set_ylabel(response_label(model, k) + observed.unit, **LITERAL)
        if levels is not None:
            _name_levels(ax, levels, len(axes))
    if by is not None:
        top_right = axes[:3][-1]
        add_legend(top_right, handles, [_as_text(group) for group in groups], by)
    settings = ", ".join(f"{shortened(name, 20)} = {_as_text(value)}" for name, value in held.items())
    add_caption(figure, settings and f"Fitted at {settings}")
    return figure


# What is shown


def _predictors(model: FittedModel) -> dict[str, list | None]:
    """Each predictor's levels, or None for a number."""
    layout = model.layout
    levels_of = dict.fromkeys(layout.droppable) if isinstance(layout, Layout) else layout.variables
    if not levels_of:
        raise ValueError("The model has no predictor to draw a curve along.")
    return levels_of


def _panels(model: FittedModel, component: Hashable) -> Sequence[int]:
    """The column of the fitted means in each panel."""
    names = mean_names(model)
    panels = range(len(names) or 1) if component is None else [one_of(component, names, "component")]
    if len(panels) > MOST_SERIES:
        raise ValueError(f"There are {len(panels):,} components. Choose one with component=.")
    return panels


def _training_values(model: FittedModel, varied: Sequence[str]) -> tuple[dict[str, pd.Series], dict[str, Any]]:
    """The training values of the varied predictors, and a typical value of every predictor."""
    layout = model.layout
    if isinstance(layout, Layout):
        matrix = model.training.checked_data.matrix
        if matrix.width > MAX_HESSIAN:
            raise ValueError(f"A curve needs a design of at most {MAX_HESSIAN:,} columns. Use fit.predict.")
        names = np.array(layout.names)
        means = dict(zip(layout.names, matrix.rmatvec(np.ones(matrix.n)) / matrix.n, strict=True))
        values = {name: pd.Series(matrix.times(1.0 * (names == name))) for name in varied}
        return values, {name: means[name] for name in layout.droppable}
    frame = training_variables(model.training, "Draw the curve from fit.predict_ci(new_rows).")
    typical = {name: _typical(frame[name], levels) for name, levels in layout.variables.items()}
    return {name: frame[name] for name in varied}, typical


def _typical(values: pd.Series, levels: list | None) -> Any:
    """The mean of numbers, and the commonest of anything else."""
    return values.mean() if levels is None and values.dtype == float else values.value_counts().index[0]


class _Observed(NamedTuple):
    """T(y) with a column for each fitted mean, the offset and exposure to predict at, and how to say those."""

    values: np.ndarray
    shifts: dict[str, Any]
    unit: str


def _observed(model: FittedModel) -> _Observed:
    data = model.training.data
    shifts = model.labels.shifts
    values = model.family.encoding.with_baseline(model.training.observed.reshape(len(data.t), -1), model.labels.classes)
    if not shifts:
        return _Observed(values, {}, "")
    if model.joint:
        return _Observed(values, *_typical_shifts(model.joint, data.offset, shifts))
    if not model.estimate.likelihood.multiplicative:
        return _Observed(values, _mean_offset(data.offset, shifts), " at the mean offset")
    neutral = {name: 1.0 if name == "exposure" else 0.0 for name in shifts}
    unit = " per unit of exposure" if "exposure" in shifts else " at offset 0"
    return _Observed(values / np.exp(data.offset)[:, None], neutral, unit)


def _mean_offset(offset: np.ndarray, shifts: Mapping) -> dict[str, Any]:
    """The options that predict at the mean of `offset`, which already holds the log of any exposure."""
    return {"offset": offset.mean(0)} | ({"exposure": 1.0} if "exposure" in shifts else {})


def _typical_shifts(likelihood: JointLikelihood, offset: np.ndarray, shifts: Mapping) -> tuple[dict[str, Any], str]:
    """A joint model's mean offset and the known values of its middle row, and how to say those."""
    names = likelihood.parameters.known
    known = offset[:, likelihood.size - len(names) :]
    middle = known[np.argsort(known.sum(1))[len(known) // 2]]
    given: dict[str, Any] = {"known": dict(zip(names, middle.tolist(), strict=True))}
    words = [f"{name} = {value:.4g}" for name, value in given["known"].items()]
    if shifts.keys() & {"offset", "exposure"}:
        given |= _mean_offset(offset[:, 0], shifts)
        words.append("the mean offset")
    return given, " at " + ", ".join(words)


def _predicted(fit: Fit, frame: pd.DataFrame, shifts: Mapping[str, Any], alpha: float) -> list[np.ndarray]:
    """The mean and, if the fit has them, the band's limits: each (rows, means)."""
    model = model_of(fit)
    new = _as_designs(model.layout, frame) if isinstance(model.layout, Layout) else frame
    given: Any = jax.tree.map(lambda value: np.broadcast_to(value, (len(frame), *np.shape(value))), dict(shifts))
    if not model.has_bands and alpha == USUAL_ALPHA:
        return [np.asarray(fit.predict(new, **given)).reshape(len(frame), -1)]
    band = fit.predict_ci(new, alpha, **given)
    return [band[name].to_numpy().reshape(len(frame), -1) for name in ("mean", "lower", "upper")]


def _as_designs(layout: Layout, frame: pd.DataFrame) -> object:
    """The rows in the form that the model was fitted to."""
    designs: list[object] = []
    for names, by_name in zip(layout.parts, layout.by_name, strict=True):
        design = frame[list(names)]
        if not names:
            designs.append(None)
        else:
            designs.append(design if by_name else design.to_numpy())
    return designs if layout.listed else designs[0]


# How it is drawn


class _Places(NamedTuple):
    """The values of x to predict at, and the horizontal positions of those and of the observed rows."""

    grid: np.ndarray | list
    of_grid: np.ndarray
    of_rows: np.ndarray


def _places_of_numbers(x: pd.Series, rows: np.ndarray) -> _Places:
    of_rows = x.to_numpy()[rows]
    spanned = of_rows if rows.any() else x  # a declared level may have no rows
    grid = np.linspace(spanned.min(), spanned.max(), CURVE_POINTS)
    return _Places(grid, grid, of_rows)


def _places_of_levels(x: pd.Series, levels: list, group: int, n_groups: int) -> _Places:
    width = _LEVEL_WIDTH / n_groups
    centres = np.arange(len(levels)) + (group + 0.5) * width - _LEVEL_WIDTH / 2
    jitter = np.random.default_rng(0).uniform(-_JITTER, _JITTER, len(x)) * width
    return _Places(levels, centres, centres[pd.Index(levels).get_indexer(x)] + jitter)


def _draw_mean(ax: Axes, x: np.ndarray, predicted: list[np.ndarray], colour: str, is_factor: bool) -> Line2D:
    mean, *limits = predicted
    (line,) = ax.plot(x, mean, "D" if is_factor else "-", color=colour, linewidth=2)
    if limits and is_factor:
        ax.vlines(x, limits[0], limits[1], color=colour, linewidth=2)
    elif limits:
        ax.fill_between(x, limits[0], limits[1], color=colour, alpha=0.25, linewidth=0)
    return line


def _name_levels(ax: Axes, levels: list, n_panels: int) -> None:
    labels = [shortened(level, 16) for level in levels]
    is_crowded = len(labels) * max(map(len, labels)) > _LETTERS_ACROSS / min(n_panels, 2)
    ax.set_xticks(range(len(levels)), labels, rotation=90 if is_crowded else 0, **LITERAL)


def _as_text(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else shortened(value, 20)
