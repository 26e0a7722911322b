"""New rows that are unlike the training rows: beyond a spline's range, or of another type."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import glmjax as gj
from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.model_frame import read_frame

ROW = np.arange(40)
DATA = pd.DataFrame(
    {
        "y": 1 + ROW // 4,
        "x": ROW * 1.0,
        "z": np.cos(ROW),
        "k": ROW % 3,
        "code": (ROW % 3).astype(str),
        "flag": ROW % 2 == 0,
        "when": pd.date_range("2020", periods=40, freq="h", tz="UTC"),
    }
)


@pytest.fixture(params=["fitted", "loaded"])
def encoder_of(request):
    def build(formula):
        encoder = read_frame(formula, DATA, {}).encoder
        return encoder if request.param == "fitted" else from_json(json.loads(json.dumps(to_json(encoder))))

    return build


@pytest.mark.parametrize(
    "term",
    [
        "bs(x, df=5)",
        "bs(scale(x), 4):flag",
        "bs(x, df=4, degree=0, extrapolation='na')",
        "cr(x, df=4, extrapolation='na')",
    ],
)
def test_only_rows_beyond_a_spline_are_lost(encoder_of, term):
    encoder = encoder_of(term)
    new = DATA[:5].assign(x=[None, -1, 0, 60, 39])
    with pytest.warns(gj.FitWarning, match="2 of 5 rows.*extrapolation="):
        columns, valid, _ = encoder.encode(new)
    assert valid.tolist() == [False, False, True, False, True]
    assert_array_equal(columns.dense[valid], encoder.encode(new[valid])[0].dense)


def test_two_splines_may_lose_every_row(encoder_of):
    with pytest.warns(gj.FitWarning) as caught:
        _, valid, _ = encoder_of("bs(x, df=3) + bs(z, df=3)").encode({"x": [60, 5], "z": [0, 2]})
    assert (valid.tolist(), len(caught)) == ([False, False], 2)


def test_a_chosen_extrapolation_is_obeyed(encoder_of):
    clipped = encoder_of("bs(x, df=4, extrapolation='clip')").encode({"x": [39, 60]})[0].dense
    assert_array_equal(clipped[0], clipped[1])
    assert encoder_of("cr(x, df=4)").encode({"x": [60]})[1].all()
    with pytest.raises(ValueError, match="extrapolation"):
        encoder_of("bs(x, df=4, extrapolation='raise')").encode({"x": [60]})


def test_training_rows_beyond_given_bounds_are_refused():
    with pytest.raises(ValueError, match=r"range, 0 to 20.*extrapolation="):
        read_frame("bs(x, df=4, degree=0, upper_bound=20, extrapolation='na')", DATA, {})


def test_predictions_beyond_a_spline_are_nan_with_a_warning_at_the_callers_line():
    fit = gj.glm("y ~ bs(x, df=4)", DATA, "poisson")
    new = pd.DataFrame({"x": [5.0, 60]})
    with pytest.warns(gj.FitWarning, match="extrapolation=") as caught:
        predicted, band = fit.predict(new), fit.predict_ci(new)
    assert [warning.filename for warning in caught] == [__file__] * 2
    assert_allclose(predicted, [fit.fittedvalues[5], np.nan])
    assert band.isna().sum(axis=1).tolist() == [0, 4]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("term", "new"),
    [
        ("I(k == 2)", {"k": ["1", "2"]}),
        ("k.isin([1, 2])", {"k": ["one", "two"]}),
        ("C(k > 1)", {"k": DATA["when"][:2].tolist()}),
        ("I(code == '2')", {"code": [1, 2]}),
        ("np.where(flag, 1, 0)", {"flag": ["True", "False"]}),
        ("np.where(flag, 1, 0)", {"flag": [1, 2]}),
        ("I(when.dt.hour)", {"when": ["2020-01-01 10:00"]}),
    ],
)
def test_a_column_of_another_type_is_refused(encoder_of, make, term, new):
    with pytest.raises(ValueError, match=f"Column '{next(iter(new))}' holds .*held .* when the model was fitted"):
        encoder_of(term).encode(make(new))


def test_another_time_zone_is_refused(encoder_of):
    with pytest.raises(ValueError, match="Asia/Tokyo, but held dates in the time zone UTC"):
        encoder_of("I(when.dt.hour)").encode(DATA.assign(when=DATA["when"].dt.tz_convert("Asia/Tokyo")))


def test_the_same_values_in_another_container_are_accepted(encoder_of):
    encoder = encoder_of("I(k == 2) + I(code == '2') + I(~flag) + flag:x + I(when.dt.hour)")
    expected = encoder.encode(DATA)[0].dense
    retyped = DATA.astype({"k": "float32", "code": "category", "flag": int, "x": object})
    for new in (retyped, DATA.convert_dtypes(), pl.from_pandas(DATA)):
        assert_array_equal(encoder.encode(new)[0].dense, expected)


def test_a_file_of_format_1_keeps_its_meaning():
    """glmjax 0.1.0 wrote the file and these figures. It codes booleans as numbers, in terms that a new fit refuses."""
    loaded = gj.load(Path(__file__).parent / "reference" / "format1.glm")
    new = {"x": [1, 1.325, 1.65, 1.975], "flag": [True, False] * 2, "k": [0, 1, 2, 0], "code": ["aa", "Aa", "aa ", "b"]}
    expected = [2.2768288183303236, 2.7338635642312985, 3.328610415684323, 3.4695790830971482]
    assert_allclose(loaded.predict(pd.DataFrame(new)), expected, rtol=1e-12)
