"""What the plots share: figures, labels, and points thinned to what can be seen."""

import io
import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from glmjax.results.model import FittedModel
from glmjax.runtime.messages import listing
from glmjax.tables.text import printable

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' dollar signs are not mathematics
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
MOST_POINTS = 5000  # past this, points that would hide each other are thinned
MOST_NAMES = 40  # along one axis
MOST_SERIES = 10  # colours, or panels
CURVE_POINTS = 200
EVIDENCE = "\N{MINUS SIGN}log₁₀ p-value"
_LEAST_P_VALUE = 1e-300
_THINNING_CELLS = 200  # along each axis
_FEW_POINTS = 200  # are drawn larger
_MOST_BINS = 20  # of a trend
_NAME_EXTENT = (0.2, 0.04)  # the room that a point's name takes, as shares of the axes
_LETTERS_PER_INCH = 12


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        # A notebook only learns to show figures once pyplot has made one.
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def make_panels(count: int, width: float, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    """A figure with `count` panels of this size in inches, at most `across` in a row."""
    down = math.ceil(count / across)
    across = min(count, across)
    figure = _Figure(figsize=(across * width, down * height), layout="constrained")
    axes = [figure.add_subplot(down, across, position + 1) for position in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shortened(label: Any, most: int = 36) -> str:
    """One line, cut in the middle because names differ at their ends."""
    text = printable(str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


def add_caption(figure: Figure, text: str) -> None:
    if text:
        wrapped = textwrap.fill(text, int(_LETTERS_PER_INCH * figure.get_figwidth()), max_lines=3)
        figure.suptitle(wrapped, fontsize="medium", **LITERAL)


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], title: str = "") -> None:
    # Labels are set afterwards, since matplotlib leaves out those that begin with an underscore.
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, ["-"] * len(handles), markerscale=1.4, **place)
    legend.set_title(shortened(title, 24))
    legend.get_title().set(**LITERAL)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shortened(label, 28), fontsize="small", **LITERAL)


def draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, color: str = "C0", marker: str = "o") -> PathCollection:
    """Scatter the finite points. Of very many, draw one in each cell of a grid, which keeps the outliers."""
    finite = np.isfinite(x) & np.isfinite(y)
    x = x[finite]
    y = y[finite]
    is_thinned = len(x) > MOST_POINTS
    if is_thinned:
        _, kept = np.unique(_THINNING_CELLS * _cell(x) + _cell(y), return_index=True)
        x = x[kept]
        y = y[kept]
    size = 18 if len(x) < _FEW_POINTS else 9
    return ax.scatter(x, y, size, color, marker=marker, alpha=0.55, linewidths=0, rasterized=is_thinned)


def evidence(p_values: ArrayLike) -> np.ndarray:
    """Minus the decimal log, which stays finite where a p-value underflows."""
    return -np.log10(np.maximum(np.asarray(p_values, float), _LEAST_P_VALUE))


def _cell(values: np.ndarray) -> np.ndarray:
    shares = (values - values.min()) / (np.ptp(values) or 1)
    return (shares * (_THINNING_CELLS - 1)).astype(int)


def draw_trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Join the means of y over bins of x with about equal counts. Ties share a bin."""
    finite = np.isfinite(x) & np.isfinite(y)
    count = int(min(np.sqrt(finite.sum()) / 2, _MOST_BINS))
    if count:
        bins = np.searchsorted(np.quantile(x[finite], np.arange(1, count) / count), x[finite])
        means = pd.DataFrame({"x": x[finite], "y": y[finite]}).groupby(bins).mean()
        ax.plot(means["x"].to_numpy(), means["y"].to_numpy(), color="C1", marker=".")


def name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[Any]) -> None:
    """Name points in order of importance, skipping a name that would lie on an earlier one."""
    left, right = ax.get_xlim()
    bottom, top = ax.get_ylim()
    taken = np.empty((0, 2))
    for a, b, label in zip(x, y, labels, strict=True):
        place = np.array([(a - left) / (right - left), (b - bottom) / (top - bottom)])
        if (abs(taken - place) < _NAME_EXTENT).all(1).any():
            continue
        taken = np.vstack([taken, place])
        shift, side = (-4, "right") if place[0] > 0.5 else (4, "left")
        style: Any = {"textcoords": "offset points", "ha": side, "va": "center", "fontsize": "small"}
        ax.annotate(shortened(label, 20), (a, b), (shift, 0), **style, **LITERAL)


def one_of(value: Any, known: Sequence[Any], what: str) -> int:
    """The position of a value among the `known`, or an error that starts with `what`."""
    if value not in known:
        raise ValueError(f"{what} must be one of the model's ({listing(known) or 'none'}), not {value!r}.")
    return list(known).index(value)


def mean_names(model: FittedModel) -> list:
    """What the columns of a vector family's fitted means are chosen by: its classes, or else its components."""
    return [] if model.mean_names is None else list(model.labels.classes or model.eta_names or ())


def response_label(model: FittedModel, k: int) -> str:
    """What column `k` of the fitted means is the mean of."""
    names = mean_names(model)
    response = shortened(model.labels.response_name, 24)
    classes = model.labels.classes
    if classes is not None:
        return f"P({response} = {shortened(classes[k if names else 1], 16)})"
    is_response = model.joint is not None and model.family.is_vector and not names
    if model.family.facts.statistic is not None and not is_response:
        return f"T({response})[{k}]" if names else f"T({response})"
    if names:
        return shortened(names[k])
    has_trials = (model.training.data.trials != 1).any()
    return f"{response} per trial" if has_trials else response
