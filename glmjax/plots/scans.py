"""The p-values of many tests: along the genome, and against the uniform distribution."""

import re

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import special

from glmjax.inference.tails import check_alpha
from glmjax.plots.drawing import (
    CURVE_POINTS,
    EVIDENCE,
    GUIDE,
    LITERAL,
    MOST_NAMES,
    add_caption,
    draw_points,
    evidence,
    make_panels,
    name_points,
    shortened,
)
from glmjax.tables.frames import aligned

_GAP = 0.01  # between chromosomes, as a share of their total length


def manhattan(
    table: pd.DataFrame,
    chromosome: ArrayLike | str | None = None,
    position: ArrayLike | str | None = None,
    *,
    threshold: float | None = None,
    named: int = 6,
) -> Figure:
    """Plot each test's evidence against its place.

    Args:
        table: What `scan` or `Fits.test` returned.
        chromosome: A label for each row of the table, or the name of a column that you added to it.
        position: Likewise, numbers. By default, the rows are evenly spaced in their order.
        threshold: The p-value of the line, such as 5e-8. By default, 0.05 over the number of tests.
        named: How many of the points above the line to name, highest first, as far as there is room.
    """
    p_values = _p_values(table)
    threshold = 0.05 / np.isfinite(p_values).sum() if threshold is None else threshold
    if not 0 < threshold < 1 or named < 0:
        raise ValueError(f"threshold must be between 0 and 1 and named at least 0, not {threshold} and {named}.")
    labels = np.full(len(table), "") if chromosome is None else _by_test(table, chromosome, "chromosome").astype(str)
    places = None if position is None else _positions(table, position)
    names = sorted(set(labels), key=_natural_order)
    groups = [np.flatnonzero(labels == name) for name in names]
    along = [np.arange(len(rows)) if places is None else places[rows] - places[rows].min() for rows in groups]
    lengths = np.array([each.max() for each in along], float)
    starts = np.cumsum([0, *(lengths[:-1] + max(_GAP * lengths.sum(), 1))])
    heights = evidence(p_values)

    figure, (ax,) = make_panels(1, 9.6, 4.0)
    x = np.empty(len(table))
    for order, (rows, start, own) in enumerate(zip(groups, starts, along, strict=True)):
        x[rows] = (start if chromosome is not None or places is None else places.min()) + own
        draw_points(ax, x[rows], heights[rows], "0.45" if order % 2 else "C0")
    ax.axhline(-np.log10(threshold), **GUIDE)
    ax.set(ylabel=EVIDENCE, xlabel="Column" if places is None else "Position", ylim=(0, None))
    if chromosome is not None:
        shown = slice(None, None, -(-len(names) // MOST_NAMES))
        ax.set_xticks((starts + lengths / 2)[shown], [shortened(name, 8) for name in names[shown]], **LITERAL)
        ax.set_xlabel("Chromosome")
    above = np.flatnonzero(p_values <= threshold)
    top = above[np.argsort(-heights[above], kind="stable")[:named]]
    name_points(ax, x[top], heights[top], table.index[top])
    add_caption(figure, f"{len(above):,} of {np.isfinite(p_values).sum():,} tests have p ≤ {threshold:.2g}.")
    return figure


def qq(table: pd.DataFrame, *, alpha: float = 0.05) -> Figure:
    """Plot the ordered p-values against those expected if no hypothesis is false.

    The caption has the genomic inflation factor: the median of the p-values as chi-squares, over its expectation.

    Args:
        table: What `scan` or `Fits.test` returned.
        alpha: One minus the coverage, at each rank, of the band for independent tests.
    """
    check_alpha(alpha)
    p_values = _p_values(table)
    ordered = np.sort(p_values[np.isfinite(p_values)])
    m = len(ordered)
    expected = evidence(np.arange(1, m + 1) / (m + 1))
    figure, (ax,) = make_panels(1, 5.0, 4.6)
    # The k-th of m uniform values is Beta(k, m + 1 - k).
    ranks = np.unique(np.geomspace(1, m, CURVE_POINTS).round().astype(int))
    band = (evidence(special.betaincinv(ranks, m + 1 - ranks, level)) for level in (alpha / 2, 1 - alpha / 2))
    ax.fill_between(expected[ranks - 1], next(band), next(band), color="0.9", linewidth=0)
    ax.plot([0, expected[0]], [0, expected[0]], **GUIDE)
    draw_points(ax, expected, evidence(ordered))
    ax.set(xlabel=f"Expected {EVIDENCE}", ylabel=f"Observed {EVIDENCE}")
    inflation = special.chdtri(1, np.median(ordered)) / special.chdtri(1, 0.5)
    add_caption(figure, f"{m:,} tests; inflation factor {inflation:.3f}.")
    return figure


def _p_values(table: pd.DataFrame) -> np.ndarray:
    if not (isinstance(table, pd.DataFrame) and "p_value" in table.columns and table["p_value"].notna().any()):
        raise ValueError("This plot needs a table with some values of p_value, as from gj.scan or Fits.test.")
    return table["p_value"].to_numpy(float)


def _by_test(table: pd.DataFrame, given: ArrayLike | str, name: str) -> np.ndarray:
    if isinstance(given, str) and given not in table.columns:
        raise ValueError(f"The table has no column {given!r}. Add it, or pass the values of {name}.")
    values = np.asarray(table[given] if isinstance(given, str) else aligned(given, table.index, name))
    if values.shape != (len(table),) or pd.isna(values).any():
        raise ValueError(f"{name} must have a value for each of the table's {len(table):,} rows, and none missing.")
    return values


def _positions(table: pd.DataFrame, given: ArrayLike | str) -> np.ndarray:
    places = np.asarray(pd.to_numeric(_by_test(table, given, "position"), errors="coerce"), float)
    if not np.isfinite(places).all():
        raise ValueError("position must be finite numbers.")
    return places


def _natural_order(name: str) -> list:
    """As chr2 comes before chr10, and both before chrX."""
    return [int(part) if position % 2 else part for position, part in enumerate(re.split(r"(\d+)", name))]
