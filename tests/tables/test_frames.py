import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from glmjax.tables.frames import aligned, is_frame, numeric_frame


def test_is_frame():
    assert all(map(is_frame, [pd.DataFrame(), pd.Series([1]), pl.DataFrame(), pl.Series([1]), pl.LazyFrame()]))
    assert not any(map(is_frame, [np.zeros((2, 2)), [1], {}, None, pl.col("a")]))


def test_a_block_of_floats_is_not_copied():
    values = np.arange(6.0).reshape(3, 2)
    matrix, names, index = numeric_frame(pd.DataFrame(values, index=list("abc"), copy=False))
    assert np.shares_memory(matrix, values)
    assert (names, list(index)) == (["0", "1"], list("abc"))


@pytest.mark.parametrize("make", [lambda columns: pd.DataFrame(columns).convert_dtypes(), pl.DataFrame])
def test_columns_are_matched_by_name(make):
    frame = make({"k": [1, None], "b": [None, True], "town": ["Ayr", "Rye"]})
    assert_array_equal(numeric_frame(frame, ["b", "k"])[0], [[np.nan, 1], [1, np.nan]])
    assert numeric_frame(frame["k"])[1] == ["k"]
    with pytest.raises(ValueError, match=r"'town' must hold numbers.*gj\.glm"):
        numeric_frame(frame)
    with pytest.raises(ValueError, match="no column 'towns'"):
        numeric_frame(frame, ["towns"])


def test_a_repeated_name_is_refused():
    with pytest.raises(ValueError, match="more than one column named 'a'"):
        numeric_frame(pd.DataFrame([[1.0, 2.0]], columns=["a", "a"]))


def test_aligned_pairs_rows_by_label():
    y = pd.Series([1, 2, 3], index=[7, 8, 9])
    assert aligned(y, pd.Index([9, 7, 8]), "y").tolist() == [3, 1, 2]
    assert aligned(y, None, "y") is y
    with pytest.raises(ValueError, match="index of y"):
        aligned(y, pd.RangeIndex(3), "y")
