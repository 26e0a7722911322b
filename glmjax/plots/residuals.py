"""Residual diagnostics of a fit."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special

from glmjax.plots.drawing import (
    GUIDE,
    LITERAL,
    add_caption,
    draw_points,
    draw_trend,
    make_panels,
    mean_names,
    name_points,
    one_of,
    response_label,
)
from glmjax.results.fit import Fit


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
    k = 0 if component is None else one_of(component, components, "component")
    leverage = np.asarray(fit.leverage) if fit._has_errors else None
    values, means = _residuals(fit, kind, k, leverage, seed or 0), np.asarray(fit.fittedvalues)
    names = mean_names(fit)
    column = names.index(components[k]) if vector else 0
    means = means[:, column] if vector else means
    shown = np.isfinite(values)
    if not shown.any():
        raise ValueError(f"No row has a {kind} residual: the fit is saturated or separated, or its family has none.")

    figure, axes = make_panels(4, 4.2, 3.1, across=2) if leverage is not None else make_panels(3, 3.4, 3.1)
    name = f"{kind.capitalize()} residual"
    for ax, y, label in ((axes[0], values, name), (axes[2], np.sqrt(abs(values)), f"√|{name}|")):
        draw_points(ax, means, y)
        draw_trend(ax, means, y)
        ax.set_ylabel(label)
        ax.set_xlabel(f"Fitted {response_label(fit, names, column) if vector else 'mean'}", **LITERAL)
        if means[shown].max() > 100 * means[shown].min() > 0 and means[shown].max() > 1:
            ax.set_xscale("log")
    axes[0].axhline(0, **GUIDE)
    draw_points(axes[1], special.ndtri((np.arange(shown.sum()) + 0.5) / shown.sum()), np.sort(values[shown]))
    axes[1].axline((0, 0), slope=1, **GUIDE)
    axes[1].set(xlabel="Normal quantile", ylabel=name)
    if leverage is not None:
        draw_points(axes[3], leverage, values)
        axes[3].axhline(0, **GUIDE)
        axes[3].set(xlabel="Leverage", ylabel=name)
        axes[3].locator_params(axis="x", nbins=4)
        cooks, source = np.asarray(fit.cooks_distance), fit._rows.problem.source
        worst = pd.Series(cooks)[shown & np.isfinite(cooks)].nlargest(3).index.to_numpy()
        labels: Any = source.kept if source.index is None else source.index
        name_points(axes[3], leverage[worst], values[worst], labels[worst])
    if not shown.all():
        reason = "have no finite residual" if np.isinf(values).any() else "are fitted exactly"
        add_caption(figure, f"{(~shown).sum():,} of {len(shown):,} rows {reason}, and are left out.")
    return figure
