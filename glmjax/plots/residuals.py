"""Residual diagnostics of a fit."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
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
from glmjax.results.fit import Fit, model_of
from glmjax.results.model import FittedModel

_EXACT_FIT = 1e-10  # a leverage this near to 1 is 1
_NAMED_ROWS = 3
_LOG_AXIS_RATIO = 100  # of the largest mean to the least


def _residuals(fit: Fit, kind: str, k: int, leverage: np.ndarray | None, seed: int) -> np.ndarray:
    """Residuals of about unit variance. NaN for a row that is fitted exactly."""
    if model_of(fit).joint:  # a row at the limit of one predictor still has a distribution
        scale = fit.scale if np.isfinite(fit.scale) else 1
        return np.asarray(fit.resid_quantile(seed) if kind == "quantile" else fit.resid_pearson / np.sqrt(scale))
    predictor = np.asarray(fit.linear_predictor)
    data = model_of(fit).training.data
    scale = fit.scale or np.nan
    with np.errstate(all="ignore"):
        if kind == "quantile":
            values = fit.resid_quantile(seed)
        elif fit.family.is_vector:
            # `resid_pearson` is decorrelated, which mixes the components.
            variances = scale * fit.family.variance(predictor)[:, k, k] / (data.prior * data.trials)
            values = np.asarray(fit.resid_response)[:, k] / np.sqrt(variances)
        else:
            variance_left = 1 if leverage is None else np.where(leverage < 1 - _EXACT_FIT, 1 - leverage, np.nan)
            values = getattr(fit, f"resid_{kind}") / np.sqrt(scale * variance_left)
    return np.where(np.isfinite(predictor.reshape(len(predictor), -1)[:, k]), values, np.nan)


def _default_kind(model: FittedModel) -> str:
    if not model.joint:
        return "pearson" if model.family.is_vector else "deviance"
    facts = model.family.facts
    return "quantile" if facts.cdf or facts.log_tails or facts.categorical else "pearson"


def diagnostics(
    fit: Fit, residuals: str | None = None, *, component: Hashable = None, seed: int | None = None
) -> Figure:
    """Plot residuals against fitted means, normal quantiles and leverage, and their spread against the means.

    The lines join binned means. The rows with the largest Cook's distances are named. A fit without standard
    errors has no leverage panel, and rows that a separated fit reproduces exactly are left out.

    Args:
        fit: A model with its training rows.
        residuals: "deviance" or "pearson", each over its standard deviation as in R's `rstandard`; or
            "quantile", which alone are normal for small counts and binary data. The default is "deviance",
            or "pearson" for a vector family, whose residuals are not adjusted for leverage. A joint model has
            no leverages, and shows "quantile" if its family has a `cdf`.
        component: For a vector family, the component to show; by default the first.
        seed: For the randomisation of quantile residuals; 0 by default.

    Returns:
        A figure of three or four panels.
    """
    model = model_of(fit)
    vector = model.mean_names is not None
    components = (mean_names(model) if model.joint else model.labels.components) or ()
    kind = residuals or _default_kind(model)
    if kind not in ("deviance", "pearson", "quantile") or ((vector or model.joint) and kind == "deviance"):
        raise ValueError(f'residuals must be "pearson", "quantile" or, for a scalar family, "deviance"; not {kind!r}.')
    if seed is not None and kind != "quantile":
        raise ValueError('Only residuals="quantile" are random, so leave seed out.')
    k = 0 if component is None else one_of(component, components, "component")
    leverage = np.asarray(fit.leverage) if model.has_leverages else None
    values = _residuals(fit, kind, k, leverage, seed or 0)
    means = np.asarray(fit.fittedvalues)
    mean_label = "Fitted mean"
    if vector:
        column = mean_names(model).index(components[k])
        means = means[:, column]
        mean_label = f"Fitted {response_label(model, column)}"
    shown = np.isfinite(values)
    if not shown.any():
        raise ValueError(f"No row has a {kind} residual: the fit is saturated or separated, or its family has none.")

    figure, axes = make_panels(4, 4.2, 3.1, across=2) if leverage is not None else make_panels(3, 3.4, 3.1)
    name = f"{kind.capitalize()} residual"
    largest = means[shown].max()
    spans_decades = largest > 1 and largest > _LOG_AXIS_RATIO * means[shown].min() > 0
    for ax, y, label in ((axes[0], values, name), (axes[2], np.sqrt(abs(values)), f"√|{name}|")):
        draw_points(ax, means, y)
        draw_trend(ax, means, y)
        ax.set_ylabel(label)
        ax.set_xlabel(mean_label, **LITERAL)
        if spans_decades:
            ax.set_xscale("log")
    axes[0].axhline(0, **GUIDE)
    _draw_against_quantiles(axes[1], values[shown], name)
    if leverage is not None:
        _draw_against_leverage(axes[3], fit, leverage, values, name)
    if not shown.all():
        reason = "have no finite residual" if np.isinf(values).any() else "are fitted exactly"
        add_caption(figure, f"{(~shown).sum():,} of {len(shown):,} rows {reason}, and are left out.")
    return figure


def _draw_against_quantiles(ax: Axes, residuals: np.ndarray, name: str) -> None:
    levels = (np.arange(len(residuals)) + 0.5) / len(residuals)
    draw_points(ax, special.ndtri(levels), np.sort(residuals))
    ax.axline((0, 0), slope=1, **GUIDE)
    ax.set(xlabel="Normal quantile", ylabel=name)


def _draw_against_leverage(ax: Axes, fit: Fit, leverage: np.ndarray, residuals: np.ndarray, name: str) -> None:
    draw_points(ax, leverage, residuals)
    ax.axhline(0, **GUIDE)
    ax.set(xlabel="Leverage", ylabel=name)
    ax.locator_params(axis="x", nbins=4)
    cooks = np.asarray(fit.cooks_distance)
    worst = pd.Series(cooks)[np.isfinite(residuals) & np.isfinite(cooks)].nlargest(_NAMED_ROWS).index.to_numpy()
    source = model_of(fit).training.problem.source
    labels = source.kept if source.index is None else source.index
    name_points(ax, leverage[worst], residuals[worst], list(labels[worst]))
