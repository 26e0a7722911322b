"""The design of a formula against formulaic's own model matrix."""

import json
import pickle

import formulaic
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.model_frame import read_frame

CONTEXT = {
    "knots": [0.3, 0.6],
    "power": 2,
    "order": ["r", "p", "q"],
    "matrix": np.array([[1, 0], [0, 2], [-1, -1]]),
}
FORMULAS = [
    "1",
    "x + z",
    "0 + x",
    "x + g",
    "0 + g + h",
    "g * h",
    "g:h",
    "0 + g:h",
    "g / x",
    "x:g",
    "g:x:z + h",
    "(g + h + x) ** 3",
    "g:h:C(k)",
    "flag * g",
    "C(flag) + C(k) + C(half) + C(day)",
    "C(k // 2) + C(x > 0.5)",
    "ordered + ordered:x",
    "C(g, contr.treatment('c')) * x",
    "C(g, Treatment(reference='e')) + C(h, contr.SAS)",
    "C(h, levels=order)",
    "C(g, contr.sum) * C(h, contr.helmert)",
    "0 + C(g, Sum) + C(h, contr.poly)",
    "C(h, contr.diff):g",
    "C(h, matrix) + x",
    "C(h, {'first': [1, -1, 0], 'second': [0, 1, -1]})",
    "C(g, spans_intercept=False)",
    "scale(x) + center(z) + standardize(k)",
    "scale(np.log(x)):g + scale(center(z), ddof=0)",
    "bs(x, df=5) + cr(z, df=4)",
    "bs(x, knots=knots, degree=2):g",
    "bs(x, df=5, include_intercept=True)",
    "0 + bs(x, df=5, include_intercept=True) + g",
    "cc(x, df=4) + cr(z, df=3, constraints='center')",
    "poly(x, 3) * g",
    "poly(x, 2):z:g:bs(z, df=4):h",
    "poly(x, 2, raw=True)",
    "I(x ** power) + {x * z} + log(x) + np.maximum(z, 0) + I(x / 10**3)",
    "I(g == 'a') + I((x > 0.5) & flag) + np.where(z > 0, x, 0)",
    "2.5:x + 3:g:z",
    "`naïve name` + np.exp(`naïve name`):g + Q('naïve name'):h",
    "hashed(g, levels=7)",
    "I(day.dt.day) + x.clip(0.2, 0.8)",
]


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    n = 120
    return pd.DataFrame(
        {
            "y": rng.normal(size=n),
            "x": rng.uniform(0.05, 1, n),
            "z": rng.normal(size=n),
            "g": rng.choice(list("abcdef"), n),
            "h": rng.choice(list("pqr"), n),
            "k": rng.integers(1, 6, n),
            "half": rng.integers(1, 4, n) / 2,
            "flag": rng.random(n) < 0.5,
            "ordered": pd.Categorical(rng.choice(["lo", "mid", "hi"], n), ["lo", "mid", "hi"]),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 3, n), "D"),
            "naïve name": rng.normal(size=n),
        }
    )


def expand(columns):
    matrix = np.zeros((len(columns.dense), columns.width))
    matrix[:, columns.dense_at] = columns.dense
    for coded in columns.coded:
        assert coded.column.dtype == np.int32
        rows = np.flatnonzero(coded.column >= 0)
        matrix[rows, coded.column[rows]] += 1 if coded.value is None else coded.value[rows]
    return matrix


@pytest.mark.parametrize("formula", FORMULAS)
def test_names_and_values_are_formulaics(formula, data):
    expected = formulaic.model_matrix(formula, data, context=CONTEXT)
    frame = read_frame(f"y ~ {formula}", data, {}, CONTEXT)
    assert frame.encoder.names == list(expected.columns)
    assert frame.columns.dense.flags.c_contiguous
    np.testing.assert_array_equal(frame.columns.dense, expected.to_numpy(float))
    np.testing.assert_array_equal(expand(frame.encoder.encode(data, all_dense=False)[0]), frame.columns.dense)
    slices = expected.model_spec.term_indices
    assert frame.encoder.terms == {"Intercept" if term == "1" else str(term): at for term, at in slices.items()}


@pytest.mark.parametrize("formula", FORMULAS)
def test_other_libraries_and_a_pickle_give_the_same_design(formula, data):
    frame = read_frame(formula, data, {}, CONTEXT)
    polars = pl.from_pandas(data).with_columns(pl.col("ordered").cast(pl.Enum(["lo", "mid", "hi"])))
    for other in (polars, polars.lazy(), pa.Table.from_pandas(data), dict(data.items())):
        again = read_frame(formula, other, {}, CONTEXT)
        assert again.encoder.names == frame.encoder.names
        np.testing.assert_array_equal(again.columns.dense, frame.columns.dense)
    encoder = pickle.loads(pickle.dumps(frame.encoder))
    np.testing.assert_allclose(encoder.encode(polars[3:7])[0].dense, frame.columns.dense[3:7], atol=1e-14)


@pytest.mark.parametrize("formula", FORMULAS)
def test_json_round_trip_is_exact(formula, data):
    encoder = read_frame(formula, data, {}, CONTEXT).encoder
    state = json.loads(json.dumps(to_json(encoder), allow_nan=False, sort_keys=True))
    loaded = from_json(state)
    assert to_json(loaded) == state
    assert (loaded.names, loaded.terms, loaded.variables) == (encoder.names, encoder.terms, encoder.variables)
    np.testing.assert_array_equal(loaded.encode(data[:9])[0].dense, encoder.encode(data[:9])[0].dense)


YEARS = np.array([1990.0, 2005.0, 2024.0])
FLAGS = np.array([1.0, 0.0, 1.0])


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("I(day.dt.year**3)", YEARS**3),
        ("I(day.dt.year**7)", YEARS**7),
        ("I(day.dt.year * day.dt.year * day.dt.year)", YEARS**3),
        ("I(2 ** (day.dt.year - 1950))", 2 ** (YEARS - 1950)),
        ("np.power(day.dt.year, 3)", YEARS**3),
        ("np.square(day.dt.year**4)", YEARS**8),
        ("poly(day.dt.year, 3, raw=True)", YEARS**3),
        ("np.exp(flag)", np.exp(FLAGS)),
        ("np.log1p(day.dt.year > 2000)", [0, np.log(2), np.log(2)]),
        ("np.add(flag, flag)", 2 * FLAGS),
        ("np.negative(flag)", -FLAGS),
        ("np.invert(flag)", 1 - FLAGS),
    ],
)
def test_integers_and_booleans_are_computed_with_as_real_numbers(term, expected):
    rows = {"day": pd.to_datetime(["1990-06-01", "2005-06-01", "2024-06-01"]), "flag": FLAGS == 1}
    np.testing.assert_allclose(read_frame(term, rows, {}).columns.dense[:, -1], expected, rtol=1e-15)
