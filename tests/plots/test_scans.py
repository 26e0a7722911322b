import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj

TABLE = pd.DataFrame(
    {
        "p_value": [0.1, 1e-9, np.nan, 0.01, 0.0],
        "chr": ["chr10", "chr2", "chr2", "chrX", "chr2"],
        "bp": [5, 300, 200, 7, 100],
    },
    ["a", "$b$", "c", "d", "e"],
)


def points(ax):
    return np.vstack([each.get_offsets() for each in ax.collections])


def test_a_manhattan_plot_orders_chromosomes_and_positions():
    (ax,) = gj.plots.manhattan(TABLE, "chr", TABLE["bp"][::-1], threshold=5e-8).axes
    x, heights = points(ax).T
    assert_allclose(heights[np.argsort(x)], [300, 9, 1, 2])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["chr2", "chr10", "chrX"]
    assert {text.get_text() for text in ax.texts} == {"e", "$b$"}
    assert_allclose(ax.lines[0].get_ydata(), -np.log10(5e-8))
    (ax,) = gj.plots.manhattan(TABLE).axes
    assert_allclose(points(ax)[:, 0], [0, 1, 3, 4])
    assert_allclose(ax.lines[0].get_ydata(), -np.log10(0.05 / 4))


def test_uniform_p_values_lie_on_the_diagonal():
    figure = gj.plots.qq(pd.DataFrame({"p_value": np.arange(99, 0, -1) / 100}))
    expected, observed = figure.axes[0].collections[-1].get_offsets().T
    assert_allclose(observed, expected)
    assert "99 tests; inflation factor 1.000" in figure.texts[0].get_text()


def test_what_cannot_be_drawn_is_refused():
    for call, message in [
        (lambda: gj.plots.qq(TABLE[["bp"]]), "needs a table"),
        (lambda: gj.plots.manhattan(TABLE, "chrom"), "no column 'chrom'"),
        (lambda: gj.plots.manhattan(TABLE, [1, 2]), "each of the table's 5 rows"),
        (lambda: gj.plots.manhattan(TABLE, "bp", "chr"), "position must be finite numbers"),
        (lambda: gj.plots.manhattan(TABLE, threshold=7.3), "between 0 and 1"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
