"""Estimates: with their intervals, along a penalty path, and across a batch."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from glmjax.api.paths import Path
from glmjax.api.validation import CrossValidation
from glmjax.plots.drawing import (
    EVIDENCE,
    GUIDE,
    LITERAL,
    MOST_NAMES,
    MOST_SERIES,
    add_caption,
    add_legend,
    draw_points,
    evidence,
    make_panels,
    name_points,
    one_of,
    shortened,
)
from glmjax.results.fit import Fit, model_of
from glmjax.results.model import USUAL_ALPHA, FittedModel

_FEW_STRENGTHS = 10  # are each marked with a point


def coefficients(
    fit: Fit,
    columns: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    method: Literal["wald", "profile"] | None = None,
    exponentiate: bool = False,
) -> Figure:
    """Plot estimates with their confidence intervals. Those that are separated or aliased say so.

    Of more than 40, those furthest from zero in standard errors are shown. A fit without standard errors has
    no intervals, and shows its largest estimates.

    Args:
        fit: A model, which may be a loaded one.
        columns: Names of columns or terms. By default all but the intercept.
        alpha, method: As for `Fit.conf_int`.
        exponentiate: Show odds or rate ratios, on a log scale.

    Returns:
        A figure with a row for each coefficient.
    """
    model = model_of(fit)
    wanted = _flat_positions(model, columns)
    if not len(wanted):
        raise ValueError("There is no coefficient to plot. Thresholds and absorbed effects are not shown.")
    estimates = model.params.ravel()
    # Asking for other intervals than the default is refused by `conf_int` if the fit has none.
    has_intervals = model.has_standard_errors or alpha != USUAL_ALPHA or method not in (None, "wald")
    limits = np.full((len(estimates), 2), np.nan)
    if has_intervals:
        limits[model.shown.cells] = fit.conf_int(alpha, method).to_numpy()
    separated = model.diverges.ravel()
    sizes = np.where(separated, np.inf, abs(model.tvalues.ravel() if model.has_standard_errors else estimates))
    largest = np.argsort(-sizes[wanted], kind="stable")[:MOST_NAMES]
    shown = wanted[np.sort(largest)]

    figure, (ax,) = make_panels(1, 6.8, 1.1 + 0.25 * len(shown))
    _draw_intervals(ax, estimates[shown], limits[shown], exponentiate)
    for row in np.flatnonzero(~np.isfinite(estimates[shown])):
        _note_missing_estimate(ax, int(row), estimates[shown[row]], separated[shown[row]])
    ax.set_yticks(np.arange(len(shown)), _coefficient_labels(model, shown), **LITERAL)
    interval = f", with its {100 * (1 - alpha):g}% interval" if has_intervals else ""
    ax.set(ylim=(len(shown) - 0.4, -0.6), xlabel=("exp(estimate)" if exponentiate else "Estimate") + interval)
    if len(shown) < len(wanted):
        unit = " in standard errors" if model.has_standard_errors else ""
        add_caption(figure, f"The {len(shown)} of {len(wanted):,} coefficients furthest from zero{unit}")
    return figure


def _flat_positions(model: FittedModel, columns: str | Sequence[str] | None) -> np.ndarray:
    """Of the coefficients of some columns or terms; by default, of all but an intercept that is not alone."""
    layout = model.layout
    width = len(layout.names)
    chosen = np.arange(int(layout.has_intercept and width > 1), width)
    is_absorbed = model.is_absorbed.reshape(width, -1)[:, 0]
    if columns is None:
        chosen = chosen[~is_absorbed[chosen]]
    else:
        columns_of = {name: [j] for j, name in enumerate(layout.names) if not is_absorbed[j]} | layout.terms
        names: list[Any] = [columns] if isinstance(columns, str) else list(columns)
        for name in names or [None]:
            one_of(name, list(columns_of), "A column or term")
        chosen = pd.unique(np.concatenate([columns_of[name] for name in names]))
    free = model.shown.mask
    positions = np.arange(free.size).reshape(free.shape)
    return positions[chosen][free[chosen]]


def _coefficient_labels(model: FittedModel, flat_positions: np.ndarray) -> list[str]:
    names = model.layout.names
    components = model.labels.components
    pairs = zip(*np.divmod(flat_positions, model.shown.free.shape[1]), strict=True)
    if not (components and model.shown.components):
        return [shortened(names[j]) for j, _ in pairs]
    return [f"{shortened(names[j])} ({shortened(components[k], 16)})" for j, k in pairs]


def _draw_intervals(ax: Axes, estimates: np.ndarray, limits: np.ndarray, exponentiate: bool) -> None:
    values = np.column_stack([estimates, limits])
    values[~np.isfinite(estimates)] = np.nan
    if exponentiate:
        with np.errstate(over="ignore"):
            values = np.exp(values)
        values[values == 0] = np.nan
    points, lower, upper = np.where(np.isfinite(values), values, np.nan).T
    rows = np.arange(len(points))
    ax.plot(points, rows, "o", markersize=5)
    ax.hlines(rows, lower, upper)
    ax.axvline(int(exponentiate), **GUIDE)
    if exponentiate:
        ax.set_xscale("log")
        _plain_log_ticks(ax)


def _note_missing_estimate(ax: Axes, row: int, estimate: float, is_separated: bool) -> None:
    note = {np.inf: "separated →", -np.inf: "← separated"}.get(estimate, "separated") if is_separated else "aliased"
    place, side = (0.99, "right") if estimate > 0 else (0.01, "left")
    ax.text(place, row, note, transform=ax.get_yaxis_transform(), ha=side, va="center", color="C3", backgroundcolor="w")


def _plain_log_ticks(ax: Axes) -> None:
    """Ratios read better as 0.5, 1, 2 than as powers of ten."""
    low, high = ax.get_xlim()
    if high < 10 * low:
        ax.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    else:
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,)))
    ax.xaxis.set_major_formatter("{x:g}")
    ax.minorticks_off()


def path(result: Path | CrossValidation) -> Figure:
    """Plot each coefficient but the intercept against the penalty's strength, naming the largest ten.

    Args:
        result: What `gj.path` or `gj.cross_validate` returned. The latter adds the held-out deviance with its
            standard error, and marks the best strength and the largest within one standard error of it.

    Returns:
        A figure of one panel, or of two for a cross-validation.
    """
    if not isinstance(result, Path | CrossValidation):
        raise ValueError(f"This plot needs one response's gj.path or gj.cross_validate, not a {type(result).__name__}.")
    if isinstance(result, CrossValidation):
        whole = result.path
        figure, axes = make_panels(2, 7.6, 3.1, across=1)
    else:
        whole = result
        figure, axes = make_panels(1, 7.6, 4.2)
    order = np.argsort(whole.strengths)
    strengths = whole.strengths[order]
    _draw_coefficient_paths(axes[0], whole, order)
    for ax in axes:
        if strengths[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=min(strengths[strengths > 0], default=1))
    if isinstance(result, CrossValidation):
        _draw_held_out_deviance(axes, result, order)
    axes[-1].set_xlabel("Penalty strength")
    return figure


def _draw_coefficient_paths(ax: Axes, whole: Path, order: np.ndarray) -> None:
    labels = whole._problem.labels
    first = int(labels.layout.has_intercept)
    strengths = whole.strengths[order]
    params = np.asarray(whole.params)[order, first:].reshape(len(order), -1)
    sizes = np.nan_to_num(abs(params)).max(0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named = ranked[:MOST_SERIES]
    others = params[:, ranked[MOST_SERIES:]].T

    ax.update_datalim(np.column_stack([strengths, 0 * strengths]))  # all coefficients may be zero
    segments: Any = np.stack([np.broadcast_to(strengths, others.shape), others], axis=-1)
    ax.add_collection(LineCollection(segments, colors="0.8", linewidths=0.7))
    marker = "." if len(strengths) < _FEW_STRENGTHS else ""
    lines = [ax.plot(strengths, params[:, j], marker=marker)[0] for j in named]
    columns = whole.names[first:]
    if labels.components:
        pairs = zip(*np.divmod(named, len(labels.components)), strict=True)
        names = [f"{shortened(columns[j], 18)} ({labels.components[k]})" for j, k in pairs]
    else:
        names = [shortened(columns[j], 28) for j in named]
    add_legend(ax, lines, names)
    ax.axhline(0, **GUIDE)
    ax.set_ylabel("Coefficient")


def _draw_held_out_deviance(axes: list[Axes], result: CrossValidation, order: np.ndarray) -> None:
    """In the lower panel. The chosen strengths are marked in both."""
    upper, lower = axes
    strengths = result.path.strengths[order]
    deviance, se = (np.where(np.isfinite(values), values, np.nan)[order] for values in (result.deviance, result.se))
    lower.sharex(upper)
    lower.plot(strengths, deviance, marker=".")
    band = lower.fill_between(strengths, deviance - se, deviance + se, alpha=0.25, linewidth=0)
    lower.set_ylabel("Held-out deviance")
    for ax in axes:
        best = ax.axvline(result.best_strength, color="0.2", linewidth=1)
        one_se = ax.axvline(result.one_se_strength, color="0.2", linewidth=1, linestyle=":")
    add_legend(lower, [band, best, one_se], ["± 1 standard error", "Best", "Within 1 standard error"])


def volcano(table: pd.DataFrame, *, alpha: float = 0.05, named: int = 6) -> Figure:
    """Plot each model's evidence against its estimate. Infinite estimates are triangles at the sides.

    Args:
        table: What `Fits.test` returned for one coefficient or contrast.
        alpha: The false discovery rate: models with `p_adjusted` up to this are coloured.
        named: How many of those to name, smallest p-values first, as far as there is room.

    Returns:
        A figure with a point for each model.
    """
    if not (isinstance(table, pd.DataFrame) and {"estimate", "p_value", "p_adjusted"} <= set(table.columns)):
        raise ValueError('A volcano plot needs the test of a single coefficient, as from fits.test("x").')
    if not 0 < alpha < 1 or named < 0:
        raise ValueError(f"alpha must be between 0 and 1 and named at least 0, not {alpha} and {named}.")
    shown = table.dropna(subset=["estimate", "p_value"])
    estimates = shown["estimate"].to_numpy(float)
    significant = shown["p_adjusted"].to_numpy(float) <= alpha
    heights = evidence(shown["p_value"])
    edge = 1.1 * (abs(estimates[np.isfinite(estimates)]).max(initial=0) or 1)
    x = np.clip(estimates, -edge, edge)

    figure, (ax,) = make_panels(1, 7.6, 4.4)
    handles = []
    for rows, colour in ((~significant, "0.6"), (significant, "C3")):
        handles.append(draw_points(ax, estimates[rows], heights[rows], colour))
        for limit, marker in ((-np.inf, "<"), (np.inf, ">")):
            beyond = rows & (estimates == limit)
            if beyond.any():
                ax.plot(x[beyond], heights[beyond], marker, color=colour, markersize=5)
    ax.axvline(0, **GUIDE)
    ax.set(xlim=(-1.05 * edge, 1.05 * edge), xlabel="Estimate", ylabel=EVIDENCE)
    add_legend(ax, handles[::-1], [f"FDR ≤ {alpha:g}: {significant.sum():,}", f"Others: {(~significant).sum():,}"])
    top = np.flatnonzero(significant)[np.argsort(-heights[significant], kind="stable")[:named]]
    name_points(ax, x[top], heights[top], shown.index[top])
    if len(shown) < len(table):
        add_caption(figure, f"{len(table) - len(shown):,} of {len(table):,} models have no estimate or no test.")
    return figure
