"""Estimates: with their intervals, along a penalty path, and across a batch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator

from glmjax.api.paths import Path
from glmjax.api.validation import CrossValidation
from glmjax.plots.drawing import (
    GUIDE,
    LITERAL,
    MOST_NAMES,
    MOST_SERIES,
    add_caption,
    add_legend,
    draw_points,
    make_panels,
    name_points,
    one_of,
    shortened,
)
from glmjax.results.fit import Fit


def coefficients(
    fit: Fit,
    columns: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    method: str | None = None,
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
    """
    layout, components = fit._labels.layout, fit._labels.components
    chosen = np.arange(int(layout.has_intercept and len(layout.names) > 1), len(layout.names))
    if columns is not None:
        known = {name: [j] for j, name in enumerate(layout.names)} | layout.terms
        names: list[Any] = [columns] if isinstance(columns, str) else list(columns)
        for name in names or [None]:
            one_of(name, list(known), "A column or term")
        chosen = pd.unique(np.concatenate([known[name] for name in names]))
    cells = np.arange(fit._free.size).reshape(len(layout.names), -1)
    at = cells[chosen][fit._free.reshape(cells.shape)[chosen]]
    estimates, has_intervals = np.ravel(fit.params), fit._has_errors or alpha != 0.05 or method not in (None, "wald")
    limits = fit.conf_int(alpha, method).to_numpy() if has_intervals else np.full((cells.size, 2), np.nan)
    separated, total = fit._limits.ravel() != 0, len(at)
    sizes = np.where(separated, np.inf, abs(np.ravel(fit.tvalues) if fit._has_errors else estimates))
    at = at[np.sort(np.argsort(-sizes[at], kind="stable")[:MOST_NAMES])]

    figure, (ax,) = make_panels(1, 6.8, 1.1 + 0.25 * len(at))
    rows, ends = np.arange(len(at)), np.column_stack([estimates[at], limits[at]])
    with np.errstate(over="ignore"):
        ends = np.exp(ends) if exponentiate else ends
    ends[~np.isfinite(ends) | ~np.isfinite(estimates[at, None]) | (exponentiate & (ends == 0))] = np.nan
    ax.plot(ends[:, 0], rows, "o", markersize=5)
    ax.hlines(rows, ends[:, 1], ends[:, 2])
    ax.axvline(int(exponentiate), **GUIDE)
    if exponentiate:
        ax.set_xscale("log")
        _plain_log_ticks(ax)
    for row in np.flatnonzero(~np.isfinite(estimates[at])):
        value = estimates[at[row]]
        note = {np.inf: "separated →", -np.inf: "← separated"}.get(value, "separated")
        place, side = (0.99, "right") if value > 0 else (0.01, "left")
        style: Any = {"transform": ax.get_yaxis_transform(), "va": "center", "color": "C3", "backgroundcolor": "w"}
        ax.text(place, int(row), note if separated[at[row]] else "aliased", ha=side, **style)
    labels = [
        shortened(layout.names[j]) + (f" ({shortened(components[k], 16)})" if components else "")
        for j, k in zip(*np.divmod(at, cells.shape[1]), strict=True)
    ]
    ax.set_yticks(rows, labels, **LITERAL)
    interval = f", with its {100 * (1 - alpha):g}% interval" if has_intervals else ""
    ax.set(ylim=(len(at) - 0.4, -0.6), xlabel=("exp(estimate)" if exponentiate else "Estimate") + interval)
    if len(at) < total:
        unit = " in standard errors" if fit._has_errors else ""
        add_caption(figure, f"The {len(at)} of {total:,} coefficients furthest from zero{unit}")
    return figure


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
    """
    whole = result.path if isinstance(result, CrossValidation) else result
    labels, order = whole._problem.labels, np.argsort(whole.strengths)
    first, strengths = int(labels.layout.has_intercept), whole.strengths[order]
    params = np.asarray(whole.params)[order, first:].reshape(len(order), -1)
    sizes = np.nan_to_num(abs(params)).max(0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, others = ranked[:MOST_SERIES], params[:, ranked[MOST_SERIES:]].T

    figure, axes = make_panels(1 + (whole is not result), 7.6, 4.2 if whole is result else 3.1, across=1)
    axes[0].update_datalim(np.column_stack([strengths, 0 * strengths]))  # all coefficients may be zero
    segments: Any = np.stack([np.broadcast_to(strengths, others.shape), others], axis=-1)
    axes[0].add_collection(LineCollection(segments, colors="0.8", linewidths=0.7))
    lines = [axes[0].plot(strengths, params[:, j], marker="." * (len(order) < 10))[0] for j in named]
    components = labels.components or ()
    names = [
        shortened(whole.names[first + j], 18 if components else 28) + (f" ({components[k]})" if components else "")
        for j, k in zip(*np.divmod(named, len(components) or 1), strict=True)
    ]
    add_legend(axes[0], lines, names)
    axes[0].axhline(0, **GUIDE)
    axes[0].set_ylabel("Coefficient")
    for ax in axes:
        if strengths[0] > 0:
            ax.set_xscale("log")
        else:
            ax.set_xscale("symlog", linthresh=min(strengths[strengths > 0], default=1))
    if isinstance(result, CrossValidation):
        deviance, se = (np.where(np.isfinite(v), v, np.nan)[order] for v in (result.deviance, result.se))
        axes[1].sharex(axes[0])
        axes[1].plot(strengths, deviance, marker=".")
        band = axes[1].fill_between(strengths, deviance - se, deviance + se, alpha=0.25, linewidth=0)
        axes[1].set_ylabel("Held-out deviance")
        for ax in axes:
            best = ax.axvline(result.best_strength, color="0.2", linewidth=1)
            one_se = ax.axvline(result.one_se_strength, color="0.2", linewidth=1, linestyle=":")
        add_legend(axes[1], [band, best, one_se], ["± 1 standard error", "Best", "Within 1 standard error"])
    axes[-1].set_xlabel("Penalty strength")
    return figure


def volcano(table: pd.DataFrame, *, alpha: float = 0.05, named: int = 6) -> Figure:
    """Plot each model's evidence against its estimate. Infinite estimates are triangles at the sides.

    Args:
        table: What `Fits.test` returned for one coefficient or contrast.
        alpha: The false discovery rate: models with `p_adjusted` up to this are coloured.
        named: How many of those to name, smallest p-values first, as far as there is room.
    """
    if not (isinstance(table, pd.DataFrame) and {"estimate", "p_value", "p_adjusted"} <= set(table.columns)):
        raise ValueError('A volcano plot needs the test of a single coefficient, as from fits.test("x").')
    if not 0 < alpha < 1 or named < 0:
        raise ValueError(f"alpha must be between 0 and 1 and named at least 0, not {alpha} and {named}.")
    shown = table.dropna(subset=["estimate", "p_value"])
    estimates, found = shown["estimate"].to_numpy(float), shown["p_adjusted"].to_numpy(float) <= alpha
    heights = -np.log10(np.maximum(shown["p_value"].to_numpy(float), 1e-300))
    edge = 1.1 * (abs(estimates[np.isfinite(estimates)]).max(initial=0) or 1)
    x = np.clip(estimates, -edge, edge)

    figure, (ax,) = make_panels(1, 7.6, 4.4)
    handles = []
    for rows, colour in ((~found, "0.6"), (found, "C3")):
        handles.append(draw_points(ax, estimates[rows], heights[rows], colour))
        for limit, marker in ((-np.inf, "<"), (np.inf, ">")):
            if (beyond := rows & (estimates == limit)).any():
                ax.plot(x[beyond], heights[beyond], marker, color=colour, markersize=5)
    ax.axvline(0, **GUIDE)
    ax.set(xlim=(-1.05 * edge, 1.05 * edge), xlabel="Estimate", ylabel="\N{MINUS SIGN}log₁₀ p-value")
    add_legend(ax, handles[::-1], [f"FDR ≤ {alpha:g}: {found.sum():,}", f"Others: {(~found).sum():,}"])
    top = np.flatnonzero(found)[np.argsort(-heights[found], kind="stable")[:named]]
    name_points(ax, x[top], heights[top], shown.index[top])
    if len(shown) < len(table):
        add_caption(figure, f"{len(table) - len(shown):,} of {len(table):,} models have no estimate or no test.")
    return figure
