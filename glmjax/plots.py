"""Plots of fits, families, penalty paths and batch tests. They need matplotlib.

Each function returns a figure that pyplot does not track, so a loop leaks none. Save it with `savefig`, or
leave it last in a notebook cell.
"""

import io
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from glmjax import families
from glmjax.core.family import Family
from glmjax.fitting.data import MAX_HESSIAN
from glmjax.fitting.rowwise import rowwise
from glmjax.inputs.arrays import Layout
from glmjax.inputs.frames import Table
from glmjax.inputs.response import baseline_position
from glmjax.inputs.sources import new_rows
from glmjax.regularisation import CrossValidation, Path
from glmjax.results.fit import Fit

try:
    from matplotlib.axes import Axes
    from matplotlib.collections import LineCollection
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, MaxNLocator
except ImportError as error:
    raise ImportError('glmjax.plots needs matplotlib. Install it: pip install "glmjax[plot]"') from error

__all__ = ["coefficients", "curve", "diagnostics", "family", "path", "volcano"]

_LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' dollar signs are not mathematics
_GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
_MOST_POINTS = 5000  # past this, points that would hide each other are thinned
_MOST_NAMES = 40  # along one axis
_MOST_SERIES = 10  # colours, or panels


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        # A notebook only learns to show figures once pyplot has made one.
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def _panels(count: int, width: float, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    across, down = min(count, across), -(-count // across)
    figure = _Figure(figsize=(across * width, down * height), layout="constrained")
    axes = [figure.add_subplot(down, across, position + 1) for position in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _short(label: Any, most: int = 36) -> str:
    """One line, cut in the middle because names differ at their ends."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


def _caption(figure: Figure, text: str) -> None:
    if text:
        wrapped = textwrap.fill(text, int(12 * figure.get_figwidth()), max_lines=3)
        figure.suptitle(wrapped, fontsize="medium", **_LITERAL)


def _legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], title: str = "") -> None:
    # Labels are set afterwards, since matplotlib leaves out those that begin with an underscore.
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, ["-"] * len(handles), markerscale=1.4, **place)
    legend.set_title(_short(title, 24))
    legend.get_title().set(**_LITERAL)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=_short(label, 28), fontsize="small", **_LITERAL)


def _points(ax: Axes, x: np.ndarray, y: np.ndarray, color: str = "C0", marker: str = "o") -> Any:
    """Scatter the finite points. Of very many, draw one in each cell of a grid, which keeps the outliers."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, many = x[finite], y[finite], finite.sum() > _MOST_POINTS
    if many:
        column, row = (((v - v.min()) / (np.ptp(v) or 1) * 199).astype(int) for v in (x, y))
        kept = np.unique(200 * column + row, return_index=True)[1]
        x, y = x[kept], y[kept]
    size = 18 if len(x) < 200 else 9
    return ax.scatter(x, y, size, color, marker=marker, alpha=0.55, linewidths=0, rasterized=many)


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Join the means of y over bins of x with about equal counts. Ties share a bin."""
    finite = np.isfinite(x) & np.isfinite(y)
    if count := int(min(np.sqrt(finite.sum()) / 2, 20)):
        bins = np.searchsorted(np.quantile(x[finite], np.arange(1, count) / count), x[finite])
        means = pd.DataFrame({"x": x[finite], "y": y[finite]}).groupby(bins).mean()
        ax.plot(means["x"].to_numpy(), means["y"].to_numpy(), color="C1", marker=".")


def _name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[Any]) -> None:
    """Name points in order of importance, skipping a name that would lie on an earlier one."""
    (left, right), (bottom, top), taken = ax.get_xlim(), ax.get_ylim(), np.empty((0, 2))
    for a, b, label in zip(x, y, labels, strict=True):
        at = np.array([(a - left) / (right - left), (b - bottom) / (top - bottom)])
        if not (abs(taken - at) < (0.2, 0.04)).all(1).any():
            taken, (shift, side) = np.vstack([taken, at]), (-4, "right") if at[0] > 0.5 else (4, "left")
            style: Any = {"textcoords": "offset points", "ha": side, "va": "center", "fontsize": "small"}
            ax.annotate(_short(label, 20), (a, b), (shift, 0), **style, **_LITERAL)


def _has_errors(fit: Fit) -> bool:
    return not fit._shrunk and fit._estimate.root is not None


def _one_of(value: Any, known: Sequence[Any], what: str) -> int:
    if value not in known:
        listed = ", ".join(map(repr, known[:12])) or "none"
        raise ValueError(f"{what} must be one of the model's ({listed}), not {value!r}.")
    return list(known).index(value)


def _mean_names(fit: Fit) -> list:
    """The columns of a vector family's fitted means."""
    return list((fit.classes if fit.family.facts.categorical else fit._labels.components) or ())


def _residuals(fit: Fit, kind: str, k: int, leverage: np.ndarray | None, seed: int) -> np.ndarray:
    """Residuals of about unit variance. NaN for a row that is fitted exactly."""
    predictor, data, scale = np.asarray(fit.linear_predictor), fit._rows.data, fit.scale or np.nan
    with np.errstate(all="ignore"):
        if kind == "quantile":
            values = fit.resid_quantile(seed)
        elif fit.family.is_vector:
            # `resid_pearson` is decorrelated, which mixes the components.
            variances = scale * fit.family.variance(predictor)[:, k, k] / (data.prior * data.trials)
            values = np.asarray(fit.resid_response)[:, k] / np.sqrt(variances)
        else:
            left = 1 if leverage is None else np.where(leverage < 1 - 1e-10, 1 - leverage, np.nan)
            values = getattr(fit, f"resid_{kind}") / np.sqrt(scale * left)
    return np.where(np.isfinite(predictor.reshape(len(predictor), -1)[:, k]), values, np.nan)


def diagnostics(fit: Fit, residuals: str | None = None, *, component: Any = None, seed: int | None = None) -> Figure:
    """Plot residuals against fitted means, normal quantiles and leverage, and their spread against the means.

    The lines join binned means. The rows with the largest Cook's distances are named. A fit without standard
    errors has no leverage panel, and rows that a separated fit reproduces exactly are left out.

    Args:
        fit: A model with its training rows.
        residuals: "deviance" or "pearson", each over its standard deviation as in R's `rstandard`; or
            "quantile", which alone are normal for small counts and binary data. The default is "deviance",
            or "pearson" for a vector family, whose residuals are not adjusted for leverage.
        component: For a vector family, the component to show; by default the first.
        seed: For the randomisation of quantile residuals; 0 by default.
    """
    vector, components = fit.family.is_vector, fit._labels.components or ()
    kind = residuals or ("pearson" if vector else "deviance")
    if kind not in ("deviance", "pearson", "quantile") or (vector and kind == "deviance"):
        raise ValueError(f'residuals must be "pearson", "quantile" or, for a scalar family, "deviance"; not {kind!r}.')
    if seed is not None and kind != "quantile":
        raise ValueError('Only residuals="quantile" are random, so leave seed out.')
    k = 0 if component is None else _one_of(component, components, "component")
    leverage = np.asarray(fit.leverage) if _has_errors(fit) else None
    values, means = _residuals(fit, kind, k, leverage, seed or 0), np.asarray(fit.fittedvalues)
    names = _mean_names(fit)
    column = names.index(components[k]) if vector else 0
    means = means[:, column] if vector else means
    shown = np.isfinite(values)
    if not shown.any():
        raise ValueError(f"No row has a {kind} residual: the fit is saturated or separated, or its family has none.")

    figure, axes = _panels(4, 4.2, 3.1, across=2) if leverage is not None else _panels(3, 3.4, 3.1)
    name = f"{kind.capitalize()} residual"
    for ax, y, label in ((axes[0], values, name), (axes[2], np.sqrt(abs(values)), f"√|{name}|")):
        _points(ax, means, y)
        _trend(ax, means, y)
        ax.set_ylabel(label)
        ax.set_xlabel(f"Fitted {_response_label(fit, names, column) if vector else 'mean'}", **_LITERAL)
        if means[shown].max() > 100 * means[shown].min() > 0 and means[shown].max() > 1:
            ax.set_xscale("log")
    axes[0].axhline(0, **_GUIDE)
    _points(axes[1], special.ndtri((np.arange(shown.sum()) + 0.5) / shown.sum()), np.sort(values[shown]))
    axes[1].axline((0, 0), slope=1, **_GUIDE)
    axes[1].set(xlabel="Normal quantile", ylabel=name)
    if leverage is not None:
        _points(axes[3], leverage, values)
        axes[3].axhline(0, **_GUIDE)
        axes[3].set(xlabel="Leverage", ylabel=name)
        axes[3].locator_params(axis="x", nbins=4)
        cooks, source = np.asarray(fit.cooks_distance), fit._rows.study.source
        worst = pd.Series(cooks)[shown & np.isfinite(cooks)].nlargest(3).index.to_numpy()
        labels: Any = source.kept if source.index is None else source.index
        _name_points(axes[3], leverage[worst], values[worst], labels[worst])
    if not shown.all():
        _caption(figure, f"{(~shown).sum():,} of {len(shown):,} rows are fitted exactly, and are left out.")
    return figure


def coefficients(
    fit: Fit,
    columns: str | Sequence[str] | None = None,
    *,
    alpha: float = 0.05,
    method: str = "wald",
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
            _one_of(name, list(known), "A column or term")
        chosen = pd.unique(np.concatenate([known[name] for name in names]))
    cells = np.arange(fit._free.size).reshape(len(layout.names), -1)
    at = cells[chosen][fit._free.reshape(cells.shape)[chosen]]
    estimates, has_intervals = np.ravel(fit.params), _has_errors(fit) or (alpha, method) != (0.05, "wald")
    limits = fit.conf_int(alpha, method).to_numpy() if has_intervals else np.full((cells.size, 2), np.nan)
    separated, total = fit._limits.ravel() != 0, len(at)
    sizes = np.where(separated, np.inf, abs(np.ravel(fit.tvalues) if has_intervals else estimates))
    at = at[np.sort(np.argsort(-sizes[at], kind="stable")[:_MOST_NAMES])]

    figure, (ax,) = _panels(1, 6.8, 1.1 + 0.25 * len(at))
    rows, ends = np.arange(len(at)), np.column_stack([estimates[at], limits[at]])
    with np.errstate(over="ignore"):
        ends = np.exp(ends) if exponentiate else ends
    ends[~np.isfinite(ends) | ~np.isfinite(estimates[at, None]) | (exponentiate & (ends == 0))] = np.nan
    ax.plot(ends[:, 0], rows, "o", markersize=5)
    ax.hlines(rows, ends[:, 1], ends[:, 2])
    ax.axvline(int(exponentiate), **_GUIDE)
    if exponentiate:
        ax.set_xscale("log")
        _plain_log_ticks(ax)
    for row in np.flatnonzero(~np.isfinite(estimates[at])):
        value = estimates[at[row]]
        note = {np.inf: "separated →", -np.inf: "← separated"}.get(value, "separated")
        place, side = (0.99, "right") if value > 0 else (0.01, "left")
        style: Any = {"transform": ax.get_yaxis_transform(), "va": "center", "color": "C3", "backgroundcolor": "w"}
        ax.text(place, row, note if separated[at[row]] else "aliased", ha=side, **style)
    labels = [
        _short(layout.names[j]) + (f" ({_short(components[k], 16)})" if components else "")
        for j, k in zip(*np.divmod(at, cells.shape[1]), strict=True)
    ]
    ax.set_yticks(rows, labels, **_LITERAL)
    interval = f", with its {100 * (1 - alpha):g}% interval" if has_intervals else ""
    ax.set(ylim=(len(at) - 0.4, -0.6), xlabel=("exp(estimate)" if exponentiate else "Estimate") + interval)
    if len(at) < total:
        unit = " in standard errors" if has_intervals else ""
        _caption(figure, f"The {len(at)} of {total:,} coefficients furthest from zero{unit}")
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


def _training_frame(fit: Fit, varied: Sequence[str]) -> tuple[dict[Any, pd.Series], dict[str, Any]]:
    """The training values of the varied predictors, and a typical value of every predictor."""
    layout, source, matrix = fit._labels.layout, fit._rows.study.source, fit._rows.checked_data.matrix
    if isinstance(layout, Layout):
        if matrix.width > MAX_HESSIAN:
            raise ValueError(f"A curve needs a design of at most {MAX_HESSIAN:,} columns. Use fit.predict.")
        names = np.array(layout.names)
        means = dict(zip(layout.names, matrix.pull(np.ones(matrix.n)) / matrix.n, strict=True))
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
    if fit._estimate.model.multiplicative:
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
    if not _has_errors(fit) and alpha == 0.05:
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
        _one_of(name, list(known), "A predictor")
    if len({*varied, *at}) < len(varied) + len(at):
        raise ValueError("x, by and the keys of at must be different predictors.")
    names = _mean_names(fit)
    panels = range(len(names) or 1) if component is None else [_one_of(component, names, "component")]
    if len(panels) > _MOST_SERIES:
        raise ValueError(f"There are {len(panels):,} components. Choose one with component=.")
    values, held = _training_frame(fit, varied)
    held = {name: at.get(name, value) for name, value in held.items() if name not in varied}
    levels, groups = known[x], [None] if by is None else known[by] or sorted(values[by].unique())
    if len(groups) > _MOST_SERIES:
        raise ValueError(f"by={by!r} has {len(groups):,} values, and at most {_MOST_SERIES} can be told apart.")
    if len(levels or ()) > _MOST_NAMES or (levels is None and values[x].dtype != float):
        raise ValueError(f"x={x!r} must be a number, or a factor with at most {_MOST_NAMES} levels.")
    observed, shifts, unit = _observed(fit)

    figure, axes = _panels(len(panels), *((7, 4.2) if len(panels) == 1 else (3.6, 3.2)))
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
            _points(ax, positions, observed[rows, k], "0.6" if by is None else f"C{g}")
            (line,) = ax.plot(along, mean[:, k], "-" if levels is None else "D", color=f"C{g}", linewidth=2)
            if limits and levels is None:
                ax.fill_between(along, limits[0][:, k], limits[1][:, k], color=f"C{g}", alpha=0.25, lw=0)
            elif limits:
                ax.vlines(along, limits[0][:, k], limits[1][:, k], color=f"C{g}", linewidth=2)
        handles.append(line)
    for ax, k in zip(axes, panels, strict=True):
        ax.set_xlabel(_short(x), **_LITERAL)
        ax.set_ylabel(_response_label(fit, names, k) + unit, **_LITERAL)
        if levels is not None:
            labels = [_short(level, 16) for level in levels]
            turn = 90 if len(labels) * max(map(len, labels)) > 60 / min(len(axes), 2) else 0
            ax.set_xticks(range(len(levels)), labels, rotation=turn, **_LITERAL)
    if by is not None:
        _legend(axes[min(len(axes), 3) - 1], handles, [_value(group) for group in groups], by)
    settings = ", ".join(f"{_short(name, 20)} = {_value(value)}" for name, value in held.items())
    _caption(figure, settings and f"Fitted at {settings}")
    return figure


def _value(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else _short(value, 20)


def _response_label(fit: Fit, names: Sequence[Any], k: int) -> str:
    response = _short(fit._labels.response_name, 24)
    if fit.classes is not None:
        return f"P({response} = {_short(fit.classes[k if names else 1], 16)})"
    if fit.family.facts.statistic is not None:
        return f"T({response})" + (f"[{k}]" if names else "")
    return _short(names[k]) if names else response + " per trial" * bool((fit._rows.data.trials != 1).any())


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
        assert family.chart is not None
        anchor, walls = float(family.chart.anchor), (float(family.chart.lower), float(family.chart.upper))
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
    figure, axes = _panels(3, 3.1, 2.8)
    for ax, (label, values) in zip(axes, curves.items(), strict=True):
        ax.plot(eta, values)
        ax.set(xlabel="η", ylabel=label)
    axes[2].set_ylim(bottom=0)
    _caption(figure, _short(repr(family), 80))
    return figure


def path(result: Path | CrossValidation) -> Figure:
    """Plot each coefficient but the intercept against the penalty's strength, naming the largest ten.

    Args:
        result: What `gj.path` or `gj.cross_validate` returned. The latter adds the held-out deviance with its
            standard error, and marks the best strength and the largest within one standard error of it.
    """
    whole = result.path if isinstance(result, CrossValidation) else result
    labels, order = whole._study.labels, np.argsort(whole.strengths)
    first, strengths = int(labels.layout.has_intercept), whole.strengths[order]
    params = np.asarray(whole.params)[order, first:].reshape(len(order), -1)
    sizes = np.nan_to_num(abs(params)).max(0)
    ranked = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    named, others = ranked[:_MOST_SERIES], params[:, ranked[_MOST_SERIES:]].T

    figure, axes = _panels(1 + (whole is not result), 7.6, 4.2 if whole is result else 3.1, across=1)
    axes[0].update_datalim(np.column_stack([strengths, 0 * strengths]))  # all coefficients may be zero
    segments: Any = np.stack([np.broadcast_to(strengths, others.shape), others], axis=-1)
    axes[0].add_collection(LineCollection(segments, colors="0.8", linewidths=0.7))
    lines = [axes[0].plot(strengths, params[:, j], marker="." * (len(order) < 10))[0] for j in named]
    components = labels.components or ()
    names = [
        _short(whole.names[first + j], 18 if components else 28) + (f" ({components[k]})" if components else "")
        for j, k in zip(*np.divmod(named, len(components) or 1), strict=True)
    ]
    _legend(axes[0], lines, names)
    axes[0].axhline(0, **_GUIDE)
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
        _legend(axes[1], [band, best, one_se], ["± 1 standard error", "Best", "Within 1 standard error"])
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

    figure, (ax,) = _panels(1, 7.6, 4.4)
    handles = []
    for rows, colour in ((~found, "0.6"), (found, "C3")):
        handles.append(_points(ax, estimates[rows], heights[rows], colour))
        for limit, marker in ((-np.inf, "<"), (np.inf, ">")):
            if (beyond := rows & (estimates == limit)).any():
                ax.plot(x[beyond], heights[beyond], marker, color=colour, markersize=5)
    ax.axvline(0, **_GUIDE)
    ax.set(xlim=(-1.05 * edge, 1.05 * edge), xlabel="Estimate", ylabel="\N{MINUS SIGN}log₁₀ p-value")
    _legend(ax, handles[::-1], [f"FDR ≤ {alpha:g}: {found.sum():,}", f"Others: {(~found).sum():,}"])
    top = np.flatnonzero(found)[np.argsort(-heights[found], kind="stable")[:named]]
    _name_points(ax, x[top], heights[top], shown.index[top])
    if len(shown) < len(table):
        _caption(figure, f"{len(table) - len(shown):,} of {len(table):,} models have no estimate or no test.")
    return figure
