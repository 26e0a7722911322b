"""Size factors against edgeR's, which size_factors.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glmjax as gj

R = json.loads((Path(__file__).parents[1] / "reference/size_factors.json").read_text())
BULK = np.array(R["bulk"]["counts"])


@pytest.mark.parametrize(
    ("table", "method"), [("bulk", "tmm"), ("bulk", "median_ratio"), ("bulk", "total"), ("sparse", "tmm")]
)
def test_they_are_edgers(table, method):
    counts = np.array(R[table]["counts"])
    for form in (
        counts,
        counts.astype(np.float32),
        sparse.csc_matrix(counts),
        sparse.coo_array(counts),
        pl.DataFrame(counts),
    ):
        assert_allclose(gj.size_factors(form, method), R[table][method], rtol=1e-11)


def test_a_frame_keeps_its_row_labels_and_may_repeat_a_gene():
    frame = pd.DataFrame(BULK, list("abcdef"), ["gene"] * BULK.shape[1])
    pd.testing.assert_series_equal(gj.size_factors(frame), pd.Series(R["bulk"]["tmm"], frame.index, name="size_factor"))


def test_an_empty_row_gets_no_exposure_and_changes_no_other():
    counts = np.insert(BULK, 2, 0, axis=0)
    factors = gj.size_factors(counts)
    assert_allclose(factors, np.insert(R["bulk"]["tmm"], 2, 0), rtol=1e-11)
    fits = gj.fit_many(np.empty((7, 0)), counts[:, :10], "poisson", exposure=factors)
    assert_allclose(fits.params[:, 0], np.log(counts[:, :10].sum(0) / factors.sum()), rtol=1e-8)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [3, -0.5]}), {}, "Column 'b' of Y holds -0.5"),
        ([[1, np.nan], [2, 3]], {}, "Column 1 of Y holds nan"),
        (pd.DataFrame({"a": [1, 2], "id": ["x", "y"]}), {}, "'id' must hold numbers"),
        ([1, 2, 3], {}, "a row for each sample"),
        ([[0, 0], [0, 0]], {}, "no positive count"),
        ([[1, 0], [0, 1]], {"method": "median_ratio"}, 'Use method="tmm"'),
        (BULK, {"method": "TMM"}, "method must be"),
        (BULK, {"layer": "counts"}, "layer is for an AnnData"),
    ],
)
def test_refusals(counts, options, message):
    with pytest.raises(ValueError, match=message):
        gj.size_factors(counts, **options)
