import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from glmjax.tables.row_values import row_values

INDEX = pd.Index(["a", "b", "c"])


@pytest.mark.parametrize(
    "value",
    [
        "w",
        [1, None, 3],
        np.array([1, np.nan, 3], np.float32),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.array([1, pd.NA, 3], "Int64"),
        pd.Series([3, 1, None], index=["c", "a", "b"]),
        pl.Series([1, None, 3]),
        pa.array([1, None, 3]),
    ],
)
def test_every_form_gives_floats(value):
    values = row_values("weights", value, 3, INDEX, pl.DataFrame({"w": [1, None, 3]}))
    assert_array_equal(values, np.array([1, np.nan, 3]), strict=True)


def test_scalars_and_matrices():
    data = pd.DataFrame({"u": [1, 2, 3], "v": [4, 5, 6]}, index=INDEX)
    assert row_values("trials", 5, 3).tolist() == [5, 5, 5]
    for value in (["u", "v"], data[::-1], data.to_numpy(), data.to_numpy().tolist(), pl.from_pandas(data)):
        assert row_values("offset", value, 3, INDEX, data).tolist() == [[1, 4], [2, 5], [3, 6]]


@pytest.mark.parametrize("labels", [["u", None, "v", "u"], [2.5, np.nan, -1, 2.5], [2**60, None, 2**60 + 1, 2**60]])
def test_groups_are_codes(labels):
    for value in (labels, pl.Series(labels, strict=False)):
        codes = row_values("groups", value, 4)
        assert np.isnan(codes[1])
        assert codes[0] == codes[3] != codes[2]


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights", [1, -2, 3], "weights must be finite and not negative, but holds -2"),
        ("freq_weights", np.inf, "freq_weights must be finite"),
        ("trials", [1, 2], "trials has 2 rows, but the data has 3"),
        ("exposure", "time", r"exposure \(column 'time'\) must be finite"),
        ("exposure", "tme", "exposure='tme'.*Did you mean 'time'"),
        ("offset", pd.Series([1, 2, 3]), "index of offset does not match"),
        ("offset", pd.Series([1, 2, 3], index=list("aab")), "index of offset does not match"),
        ("offset", [1, "n/a", 3], "numbers as text.*'n/a'"),
        ("exposure", pl.Series("years", [1, -2, 3]), r"exposure \(column 'years'\) must be finite"),
        ("weights", pd.Series(["1", "n/a", "3"], INDEX, name="w"), "'w' holds numbers as text.*given as weights"),
        ("weights", pd.DataFrame({"u": 1, "v": [1, -2, 3]}, INDEX), r"weights \(column 'v'\)"),
        ("groups", pd.Series(["a", "b", "b "], INDEX, name="site"), "'site' has the labels 'b' and 'b '"),
        ("offset", [1j, 2, 3], "complex"),
        ("offset", np.zeros((3, 1, 1)), "shape"),
        ("groups", np.zeros((3, 7)), "7 columns, and the limit is 6"),
    ],
)
def test_bad_values_are_named(name, value, message):
    with pytest.raises(ValueError, match=message):
        row_values(name, value, 3, INDEX, {"time": [1, -1, 1]})


def test_a_name_needs_a_frame():
    with pytest.raises(ValueError, match="no data frame"):
        row_values("offset", "e", 3)
