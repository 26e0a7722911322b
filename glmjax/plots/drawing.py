"""What the plots share: figures, labels, and points thinned to what can be seen."""

import io
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from glmjax.results.fit import Fit

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # users' dollar signs are not mathematics
GUIDE: dict[str, Any] = {"color": "0.5", "linewidth": 0.8, "linestyle": "--"}
MOST_POINTS = 5000  # past this, points that would hide each other are thinned
MOST_NAMES = 40  # along one axis
MOST_SERIES = 10  # colours, or panels


class _Figure(Figure):
    def _repr_png_(self) -> bytes:
        # A notebook only learns to show figures once pyplot has made one.
        image = io.BytesIO()
        self.savefig(image, format="png")
        return image.getvalue()


def make_panels(count: int, width: float, height: float, across: int = 3) -> tuple[Figure, list[Axes]]:
    across, down = min(count, across), -(-count // across)
    figure = _Figure(figsize=(across * width, down * height), layout="constrained")
    axes = [figure.add_subplot(down, across, position + 1) for position in range(count)]
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes


def shortened(label: Any, most: int = 36) -> str:
    """One line, cut in the middle because names differ at their ends."""
    text = "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(label))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 + 1 :]}"


def add_caption(figure: Figure, text: str) -> None:
    if text:
        wrapped = textwrap.fill(text, int(12 * figure.get_figwidth()), max_lines=3)
        figure.suptitle(wrapped, fontsize="medium", **LITERAL)


def add_legend(ax: Axes, handles: Sequence[Any], labels: Sequence[Any], title: str = "") -> None:
    # Labels are set afterwards, since matplotlib leaves out those that begin with an underscore.
    place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
    legend = ax.legend(handles, ["-"] * len(handles), markerscale=1.4, **place)
    legend.set_title(shortened(title, 24))
    legend.get_title().set(**LITERAL)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=shortened(label, 28), fontsize="small", **LITERAL)


def draw_points(ax: Axes, x: np.ndarray, y: np.ndarray, color: str = "C0", marker: str = "o") -> Any:
    """Scatter the finite points. Of very many, draw one in each cell of a grid, which keeps the outliers."""
    finite = np.isfinite(x) & np.isfinite(y)
    x, y, many = x[finite], y[finite], finite.sum() > MOST_POINTS
    if many:
        column, row = (((v - v.min()) / (np.ptp(v) or 1) * 199).astype(int) for v in (x, y))
        kept = np.unique(200 * column + row, return_index=True)[1]
        x, y = x[kept], y[kept]
    size = 18 if len(x) < 200 else 9
    return ax.scatter(x, y, size, color, marker=marker, alpha=0.55, linewidths=0, rasterized=many)


def draw_trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Join the means of y over bins of x with about equal counts. Ties share a bin."""
    finite = np.isfinite(x) & np.isfinite(y)
    if count := int(min(np.sqrt(finite.sum()) / 2, 20)):
        bins = np.searchsorted(np.quantile(x[finite], np.arange(1, count) / count), x[finite])
        means = pd.DataFrame({"x": x[finite], "y": y[finite]}).groupby(bins).mean()
        ax.plot(means["x"].to_numpy(), means["y"].to_numpy(), color="C1", marker=".")


def name_points(ax: Axes, x: np.ndarray, y: np.ndarray, labels: Sequence[Any]) -> None:
    """Name points in order of importance, skipping a name that would lie on an earlier one."""
    (left, right), (bottom, top), taken = ax.get_xlim(), ax.get_ylim(), np.empty((0, 2))
    for a, b, label in zip(x, y, labels, strict=True):
        at = np.array([(a - left) / (right - left), (b - bottom) / (top - bottom)])
        if not (abs(taken - at) < (0.2, 0.04)).all(1).any():
            taken, (shift, side) = np.vstack([taken, at]), (-4, "right") if at[0] > 0.5 else (4, "left")
            style: Any = {"textcoords": "offset points", "ha": side, "va": "center", "fontsize": "small"}
            ax.annotate(shortened(label, 20), (a, b), (shift, 0), **style, **LITERAL)


def one_of(value: Any, known: Sequence[Any], what: str) -> int:
    if value not in known:
        listed = ", ".join(map(repr, known[:12])) or "none"
        raise ValueError(f"{what} must be one of the model's ({listed}), not {value!r}.")
    return list(known).index(value)


def mean_names(fit: Fit) -> list:
    """The columns of a vector family's fitted means."""
    return list((fit.classes if fit.family.facts.categorical else fit._labels.components) or ())


def response_label(fit: Fit, names: Sequence[Any], k: int) -> str:
    response = shortened(fit._labels.response_name, 24)
    if fit.classes is not None:
        return f"P({response} = {shortened(fit.classes[k if names else 1], 16)})"
    if fit.family.facts.statistic is not None:
        return f"T({response})" + (f"[{k}]" if names else "")
    return shortened(names[k]) if names else response + " per trial" * bool((fit._rows.data.trials != 1).any())
