"""Means as curves: a fit's along one variable, and a family's along eta."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.inputs.arrays import Layout
from glmjax.inputs.response import baseline_position
from glmjax.inputs.sources import new_rows
from glmjax.plots.drawing import (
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
from glmjax.results.fit import Fit
from glmjax.runtime.rowwise import rowwise
from glmjax.tables.frames import Table


def _training_frame(fit: Fit, varied: Sequence[str]) -> tuple[dict[Any, pd.Series], dict[str, Any]]:
    """The training values of the varied predictors, and a typical value of every predictor."""
    layout, source, matrix = fit._labels.layout, fit._rows.problem.source, fit._rows.checked_data.matrix
    if isinstance(layout, Layout):
        if matrix.width > MAX_HESSIAN:
            raise ValueError(f"A curve needs a design of at most {MAX_HESSIAN:,} columns. Use fit.predict.")
        names = np.array(layout.names)
        means = dict(zip(layout.names, matrix.rmatvec(np.ones(matrix.n)) / matrix.n, strict=True))
        values = {name: pd.Series(matrix.times(1.0 * (names == name))) for name in varied}
        return values, {name: means[name] for name in layout.droppable}
    if source.frame is None:
        raise ValueError("The training rows are on disk. Draw the curve from fit.predict_ci(new_rows).")
    table, probe = Table(source.frame), np.linspace(1, 2, matrix.width)
    if table.n == source.n_given:
        frame = pd.DataFrame({name: table.read(name).take(source.kept).series() for name in layout.variables})
        if np.allclose(new_rows(layout, frame)[0].times(probe), matrix.times(probe)):
            typical = {
                name: frame[name].mean() if levels is None and frame[name].dtype == float else None
                for name, levels in layout.variables.items()
            }
            modes = {name: frame[name].value_counts().index[0] for name in typical if typical[name] is None}
            return {name: frame[name] for name in varied}, typical | modes
    raise ValueError("The data frame was changed after the fit, and a curve needs it. Fit again, on a copy.")


def _observed(fit: Fit) -> tuple[np.ndarray, dict[str, Any], str]:
    """T(y) with a column for each fitted mean, the offset and exposure to predict at, and how to say those."""
    data, shifts = fit._rows.data, fit._labels.shifts
    observed = data.t.reshape(len(data.t), -1)
    if fit.family.facts.categorical:
        baseline = baseline_position(fit.family, fit.classes or ())
        observed = np.insert(observed, baseline, 1 - observed.sum(1), axis=1)
    if not shifts:
        return observed, {}, ""
    if fit._estimate.likelihood.multiplicative:
        unit = " per unit of exposure" if "exposure" in shifts else " at offset 0"
        return (
            observed / np.exp(data.offset)[:, None],
            {key: 1.0 * (key == "exposure") for key in shifts},
            unit,
        )
    return observed, {"offset": data.offset.mean(0)}, " at the mean offset"


def _predicted(fit: Fit, frame: pd.DataFrame, shifts: Mapping[str, Any], alpha: float) -> list[np.ndarray]:
    """The mean and, if the fit has them, the band's limits: each (rows, means)."""
    layout, new = fit._labels.layout, frame
    if isinstance(layout, Layout):
        parts = [
            None if not part else frame[list(part)] if named else frame[list(part)].to_numpy()
            for part, named in zip(layout.parts, layout.by_name, strict=True)
        ]
        new = parts if layout.listed else parts[0]
    given: Any = {key: np.broadcast_to(value, (len(frame), *np.shape(value))) for key, value in shifts.items()}
    if not fit._has_errors and alpha == 0.05:
        return [np.asarray(fit.predict(new, **given)).reshape(len(frame), -1)]
    band = fit.predict_ci(new, alpha, **given)
    return [band[name].to_numpy().reshape(len(frame), -1) for name in ("mean", "lower", "upper")]


def curve(
    fit: Fit,
    x: str | None = None,
    *,
    by: str | None = None,
    at: Mapping[str, Any] | None = None,
    component: Any = None,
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
    """
    layout, at = fit._labels.layout, dict(at or {})
    known: dict[Any, Any] = dict.fromkeys(layout.droppable) if isinstance(layout, Layout) else layout.variables
    if not known:
        raise ValueError("The model has no predictor to draw a curve along.")
    x = next(iter([name for name in known if name != by and name not in at] or known)) if x is None else x
    varied: list[Any] = [x] if by is None else [x, by]
    for name in (*varied, *at):
        one_of(name, list(known), "A predictor")
    if len({*varied, *at}) < len(varied) + len(at):
        raise ValueError("x, by and the keys of at must be different predictors.")
    names = mean_names(fit)
    panels = range(len(names) or 1) if component is None else [one_of(component, names, "component")]
    if len(panels) > MOST_SERIES:
        raise ValueError(f"There are {len(panels):,} components. Choose one with component=.")
    values, held = _training_frame(fit, varied)
    held = {name: at.get(name, value) for name, value in held.items() if name not in varied}
    levels, groups = known[x], [None] if by is None else known[by] or sorted(values[by].unique())
    if len(groups) > MOST_SERIES:
        raise ValueError(f"by={by!r} has {len(groups):,} values, and at most {MOST_SERIES} can be told apart.")
    if len(levels or ()) > MOST_NAMES or (levels is None and values[x].dtype != float):
        raise ValueError(f"x={x!r} must be a number, or a factor with at most {MOST_NAMES} levels.")
    observed, shifts, unit = _observed(fit)

    figure, axes = make_panels(len(panels), *((7, 4.2) if len(panels) == 1 else (3.6, 3.2)))
    handles = []
    for g, group in enumerate(groups):
        rows = np.ones(len(observed), bool) if by is None else (values[by] == group).to_numpy()
        if levels is None:
            positions = values[x].to_numpy()[rows]
            span = positions if rows.any() else values[x]  # a declared level may have no rows
            grid = along = np.linspace(span.min(), span.max(), 200)
        else:
            width, grid = 0.6 / len(groups), levels
            along = np.arange(len(levels)) + (g + 0.5) * width - 0.3
            jitter = np.random.default_rng(0).uniform(-0.3, 0.3, rows.sum()) * width
            positions = along[pd.Index(levels).get_indexer(values[x][rows])] + jitter
        frame = pd.DataFrame({x: grid} | held | ({} if by is None else {by: group}))
        mean, *limits = _predicted(fit, frame, shifts, alpha)
        if by is None and np.isnan(mean).all():
            raise ValueError(
                f"The fit does not determine the mean along {x!r} with the other predictors held fixed. "
                "Remove the aliased columns, or hold the others elsewhere with at=."
            )
        for ax, k in zip(axes, panels, strict=True):
            draw_points(ax, positions, observed[rows, k], "0.6" if by is None else f"C{g}")
            (line,) = ax.plot(along, mean[:, k], "-" if levels is None else "D", color=f"C{g}", linewidth=2)
            if limits and levels is None:
                ax.fill_between(along, limits[0][:, k], limits[1][:, k], color=f"C{g}", alpha=0.25, lw=0)
            elif limits:
                ax.vlines(along, limits[0][:, k], limits[1][:, k], color=f"C{g}", linewidth=2)
        handles.append(line)
    for ax, k in zip(axes, panels, strict=True):
        ax.set_xlabel(shortened(x), **LITERAL)
        ax.set_ylabel(response_label(fit, names, k) + unit, **LITERAL)
        if levels is not None:
            labels = [shortened(level, 16) for level in levels]
            turn = 90 if len(labels) * max(map(len, labels)) > 60 / min(len(axes), 2) else 0
            ax.set_xticks(range(len(levels)), labels, rotation=turn, **LITERAL)
    if by is not None:
        add_legend(axes[min(len(axes), 3) - 1], handles, [_value(group) for group in groups], by)
    settings = ", ".join(f"{shortened(name, 20)} = {_value(value)}" for name, value in held.items())
    add_caption(figure, settings and f"Fitted at {settings}")
    return figure


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else shortened(value, 20)


def family(family: Family | str, eta: Any = None) -> Figure:
    """Plot a scalar family's log-partition A, its mean A' and its variance A'' against the natural parameter.

    Args:
        family: With its shape parameters bound, as `fit.family` is.
        eta: The values to plot at. By default, a stretch of the domain.
    """
    family = families.resolve(family)
    if family.is_vector:
        raise ValueError(f"{family.name} has a vector eta. Evaluate its mean and variance along a line instead.")
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"Bind each shape parameter of {family.name} to one number.")
    family = family.prepared()
    if eta is None:
        assert family.domain is not None
        anchor, walls = float(family.domain.anchor), (float(family.domain.lower), float(family.domain.upper))
        # The cumulants may be infinite at a wall, so stop short of it.
        ends = [anchor + (np.sign(wall) * 4 if np.isinf(wall) else 0.8 * (wall - anchor)) for wall in walls]
        eta = np.linspace(ends[0], ends[1], 200)
    if np.ndim(eta) != 1 or len(eta) < 3:
        raise ValueError("eta must be three or more values to plot at, such as np.linspace(-3, 3, 200).")
    eta = np.sort(np.asarray(eta, float))
    curves = {
        "Log-partition A(η)": rowwise(Family.log_partition, family, eta),
        "Mean A\N{PRIME}(η)": family.mean(eta),
        "Variance A\N{DOUBLE PRIME}(η)": family.variance(eta),
    }
    figure, axes = make_panels(3, 3.1, 2.8)
    for ax, (label, values) in zip(axes, curves.items(), strict=True):
        ax.plot(eta, values)
        ax.set(xlabel="η", ylabel=label)
    axes[2].set_ylim(bottom=0)
    add_caption(figure, shortened(repr(family), 80))
    return figure
