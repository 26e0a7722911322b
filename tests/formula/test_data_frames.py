"""Data frames as people have them, in pandas and in polars."""

import datetime
import decimal
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from glmjax import glm
from glmjax.formula import learning
from glmjax.formula.model_frame import read_frame

BASE = {"y": [1.0, 0, 3, 2, 5, 4], "x": [1.0, 2, 4, 8, 16, 32], "g": ["b", "a", "c", "a", "b", "c"]}


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])
def make(request):
    return lambda **columns: request.param(BASE | columns)


def design(formula, data, **per_row):
    return read_frame(formula, data, per_row).columns.dense


def test_unseen_level_is_refused(make):
    with pytest.raises(ValueError, match=r"'g' has the level 'z'"):
        read_frame("y ~ C(g)", make(), {}).encoder.encode(make(g=list("abcabz")))


def test_levels_are_matched_by_label():
    frame = read_frame("y ~ g", pd.DataFrame(BASE), {})
    order = ["c", "unused", "a", "b"]
    for new in (
        pd.DataFrame({"g": pd.Categorical(BASE["g"], order)}),
        pl.DataFrame(BASE).cast({"g": pl.Enum(order)}),
    ):
        assert_array_equal(frame.encoder.encode(new)[0].dense, frame.columns.dense)


def test_integer_and_date_levels_match_across_types():
    days = [datetime.date(2020, 1, day) for day in (1, 2, 1)]
    frame = read_frame("C(k) + C(day)", pd.DataFrame({"k": [3, 3, 7], "day": days}), {})
    new = pl.DataFrame({"k": [3.0, 3.0, 7.0], "day": days})
    assert_array_equal(frame.encoder.encode(new)[0].dense, [[1, 0, 0], [1, 0, 1], [1, 1, 0]])


@pytest.mark.parametrize("all_dense", [True, False])
def test_new_rows_with_a_missing_predictor_are_empty(make, all_dense):
    encoder = read_frame("y ~ x:g + g", make(g=list("abcdef")), {}).encoder
    new = make(x=[1.0, None, 4, float("nan"), 16, 32], g=["a", "unseen", None, "a", "b", "c"])
    columns, valid, index = encoder.encode(new, all_dense)
    assert valid.tolist() == [True, False, False, False, True, True]
    assert len(index) == len(columns.dense) == 6
    assert not columns.dense[~valid].any()
    assert len(columns.coded) == (0 if all_dense else 2)
    assert all((coded.column[~valid] == -1).all() for coded in columns.coded)
    assert not encoder.encode(make(x=[None] * 6), all_dense)[1].any()
    assert encoder.encode(make()[:0], all_dense)[0].width == 12


def test_missing_values_are_dropped_together(make):
    data = make(
        y=[None, 0.0, 3, 2, 5, 4],
        g=["b", None, "c", "a", "b", "c"],
        w=[1.0, 1, None, 2, 3, 4],
        other=[None] * 6,
    )
    frame = read_frame("y ~ x + g", data, {"weights": "w", "groups": ["u", "v", "w", "z", "u", "z"]})
    assert (frame.kept.tolist(), frame.n_missing) == ([3, 4, 5], 3)
    assert frame.response.to_dict() == {3: 2, 4: 5, 5: 4}
    assert frame.per_row["weights"].tolist() == [2, 3, 4]
    assert pd.factorize(frame.per_row["groups"][:, 0])[0].tolist() == [0, 1, 0]


def test_duplicate_labels_are_dropped_by_position():
    data = pd.DataFrame(BASE | {"x": [1, np.nan, 3, 4, 5, 6]}, index=list("aabbcc"))
    frame = read_frame("y ~ x", data, {"offset": data["y"]})
    assert list(frame.index) == list("abbcc")
    assert frame.per_row["offset"].tolist() == frame.response.tolist() == [1, 3, 2, 5, 4]


@pytest.mark.parametrize("option", ["weights", "freq_weights", "trials"])
def test_rows_without_weight_touch_nothing(make, option):
    data = make(x=[1.0, 2, np.inf, 3, 6, None], y=[1, 0, 0, 1, 1, 0])
    frame = read_frame("y ~ center(x) + g", data, {option: [1, 1, 0, 1, 1, 0]})
    assert (frame.n_missing, frame.encoder.names) == (0, ["Intercept", "center(x)", "g[T.b]"])
    assert frame.columns.dense[:, 1].tolist() == [-2, -1, 0, 3]


def test_offsets_may_be_infinite_scalar_or_a_matrix(make):
    offset = np.array([[np.nan, 0], [-np.inf, 1], *[[0, 0]] * 4])
    frame = read_frame("y ~ x", make(), {"offset": offset, "exposure": 2})
    assert_array_equal(frame.per_row["offset"], offset[1:])
    assert frame.per_row["exposure"].tolist() == [2] * 5


def test_responses_keep_their_labels(make):
    flags = [True, False, None, True, False, True]
    response = read_frame("y ~ x", make(y=flags), {}).response
    assert (response.dtype, response.tolist()) == (bool, [True, False, True, False, True])
    assert read_frame("g ~ x", make(), {}).response.tolist() == BASE["g"]
    assert read_frame("y ~ x", make(y=[1, 2, 3, 1, 2, 3]), {}).response.dtype == np.float64
    assert list(read_frame("C(y) ~ x", make(y=[3, 2, 1, 1, 2, 3]), {}).response.cat.categories) == [1, 2, 3]
    several = read_frame("y + np.log2(x) ~ g", make(), {})
    assert (several.response_name, several.response["np.log2(x)"].tolist()) == (
        "y + np.log2(x)",
        list(range(6)),
    )
    assert read_frame("~ x", make(), {}).response is None


def test_empty_categories_are_dropped():
    order = ["none", "c", "b", "a"]
    pandas = pd.DataFrame(BASE | {"g": pd.Categorical(BASE["g"], order)})
    for data in (pandas, pl.DataFrame(BASE).cast({"g": pl.Enum(order)})):
        assert read_frame("y ~ g", data, {}).encoder.names == ["Intercept", "g[T.b]", "g[T.a]"]
        assert glm("g ~ 1", data, "multinomial").classes == tuple(order[1:])


@pytest.mark.parametrize("dtype", ["Int64", "Float64", "UInt8", "int64[pyarrow]", "double[pyarrow]", object])
def test_nullable_and_object_numbers(dtype):
    data = pd.DataFrame({"x": pd.Series([1, pd.NA, 200], dtype=dtype)})
    assert design("x + I(x**2)", data).tolist() == [[1, 1, 1], [1, 200, 40000]]


def test_decimals_are_numbers(make):
    assert design("0 + x", make(x=[decimal.Decimal("1.5")] * 6)).tolist() == [[1.5]] * 6


@pytest.mark.parametrize("dtype", ["string", "string[pyarrow]", "large_string[pyarrow]", "category", object])
def test_every_text_type_is_a_factor(dtype):
    data = pd.DataFrame({"g": pd.Series(["b", None, "a"], dtype=dtype)})
    assert design("g", data).tolist() == [[1, 1], [1, 0]]


def test_narrow_integers_do_not_wrap(make):
    frame = read_frame("I(k**2) + C(k)", make(k=np.array([100, 3] * 3, np.int8)), {})
    assert frame.encoder.names[2] == "C(k)[T.100]"
    assert frame.columns.dense[:2, 1].tolist() == [10000, 9]


@pytest.mark.parametrize("stray", ["n/a", "2,5", "<5"])
@pytest.mark.parametrize(
    ("formula", "options"),
    [("y ~ t", {}), ("y ~ I(t * 2)", {}), ("y ~ log(t)", {}), ("t ~ x", {}), ("y ~ x", {"offset": "t"})],
)
def test_numbers_read_as_text(make, formula, options, stray):
    with pytest.raises(ValueError, match=f"'t' holds numbers as text.*'{stray}'"):
        read_frame(formula, make(t=["1.5", "2", stray, "4", "5", "6"]), options)


def test_numbers_as_text_may_be_labels_on_purpose(make):
    data = make(t=["1", "2", "3+"] * 2)
    assert read_frame("C(t) + I(t == '2')", data, {}).encoder.variables == {"t": ["1", "2", "3+"]}
    with pytest.raises(ValueError, match=r"'x' holds numbers as text.*'3\+'"):
        read_frame("x", make(), {}).encoder.encode(make(x=["1", "2", "3+"] * 2))


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ np.log(x - 3)", r"np.log\(x - 3\) is NaN in 2 rows"),
        ("np.log(y) ~ x", r"np.log\(y\) is infinite"),
        ("y ~ far", "far is infinite"),
        ("y ~ Income", "no column 'Income'. Did you mean 'income'"),
        ("y ~ log(incme)", "no column 'incme'. Did you mean 'income'"),
        ("y ~ log(id)", "no column 'id'"),
        ("y ~ net pay", "backticks: `net pay`"),
        ("y ~ log(net pay)", "backticks: `net pay`"),
        ("y ~ per-cent", "backticks: `per-cent`"),
        ("y ~ x + offset(log(x))", "offset='column'"),
        ("y ~ sqrt(x)", "Write np.sqrt"),
        ("y ~ np.nothing(x)", "np.nothing, which does not exist"),
        ("y ~ x + income - incme", "no column 'incme'"),
        ("y ~ I(x^2)", r"Write \*\* for a power"),
        ("y ~ poly(x, 6)", "number of distinct values, which is 6"),
        ("y ~ day", "'day' holds dates"),
        ("y ~ I(x.fillna(0))", "dropped first"),
        ("y ~ lag(x)", "lagged column"),
        ("y ~ x | g | x", "list of formulas"),
        ("y / x ~ g", r"I\(...\)"),
        ("y ~ (x", "Cannot read the formula"),
        ("y ~ I(2)", "one value for each"),
        ("y ~ C(g, Treatment('z'))", "Cannot code C.*'z'"),
        ("y ~ C(g, levels=['a', 'b'])", "'g' has the level 'c'"),
        ("y ~ empty", "No rows are left.*'empty'"),
        ("y ~ nested", "'nested' holds lists"),
        (["y ~ x", "x ~ g"], "repeat the response"),
        (None, "formula must be a string"),
    ],
)
def test_errors_name_the_cause(make, formula, message):
    numbers = dict.fromkeys(["income", "net pay", "per-cent"], BASE["x"])
    day = [datetime.datetime(2020, 1, 1)] * 6
    with pytest.raises(ValueError, match=message):
        read_frame(formula, make(far=[np.inf] * 6, day=day, empty=[None] * 6, nested=[[1]] * 6, **numbers), {})


def test_awkward_names(make):
    names = ["scale", "np", "Sepal.Length", "\N{MICRO SIGN}g", "größe"]
    data = make(**dict.fromkeys(names, BASE["x"]))
    formula = "0 + " + " + ".join(f"np.log2({name})" for name in names) + " + scale(scale, 0, 1) + Sepal.Length"
    assert design(formula, data)[3].tolist() == [3, 3, 3, 3, 3, 8, 8]


def test_quoted_names_that_formulaic_garbles(make):
    data = make(**{"pay 2020": BASE["x"], "pay 2020 (net)": BASE["y"], "class": BASE["x"]})
    frame = read_frame("y ~ 0 + I(`pay 2020 (net)` - `pay 2020`) + log2(`class`) + . - g - `pay 2020`", data, {})
    assert frame.encoder.names == [
        "I(`pay 2020 (net)` - `pay 2020`)",
        "log2(`class`)",
        "x",
        "pay 2020 (net)",
        "class",
    ]
    assert frame.columns.dense[3].tolist() == [-6, 3, 8, 2, 8]


def test_booleans_add_up_as_numbers(make):
    data = make(a=[True] * 6, b=[True, False] * 3)
    assert design("0 + I(a + b) + I(b - a) + I(-b)", data)[:2].tolist() == [[2, 0, -1], [1, -1, 0]]


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["1960-01-02", None]).date,
        pd.to_datetime(["2020-01-02 03:04", None]).as_unit("ms"),
        pd.to_datetime(["2020-01-02 03:04", None]).tz_localize("Europe/Paris"),
        pd.to_timedelta([90, None], "min"),
    ],
)
def test_polars_dates_and_durations(values):
    data = pd.DataFrame({"when": values})
    encoder = read_frame("0 + C(when)", data, {}).encoder
    columns, valid, _ = encoder.encode(pl.from_pandas(data))
    assert (columns.dense.tolist(), valid.tolist()) == ([[1], [0]], [True, False])


def test_polars_categories_are_sorted():
    data = pl.DataFrame({"other": ["z", "c", "z"], "g": ["c", None, "a"]}).cast(pl.Categorical)
    frame = read_frame("g", data, {})
    assert (frame.encoder.names[1], frame.columns.dense[:, 1].tolist()) == ("g[T.c]", [1, 0])


def test_dot_leaves_out_the_response_and_the_options(make):
    frame = read_frame("scale(y) ~ .", make(w=[1] * 6), {"weights": "w"})
    assert list(frame.encoder.terms) == ["Intercept", "x", "g"]


def test_the_callers_variables():
    data = pd.DataFrame(BASE | {"y": [np.nan, 0, 3, 2, 5, 4]})
    context = {"C": 1.0, "x": 0, "v": data["x"][::-1] * 10, "double": lambda x: 2 * x, "data": data, "np": np}
    frame = read_frame("y ~ 0 + v + double(np.abs(x)) + C(g)", data, {}, context)
    assert frame.columns.dense[0, :2].tolist() == [20, 4]
    with pytest.raises(ValueError, match="no column 'v'"):
        frame.encoder.encode(data)
    with pytest.raises(ValueError, match="'data' is a table outside"):
        read_frame("y ~ I(data.x)", data, {}, context)


def test_summaries_are_those_of_the_training_rows(make):
    encoder = read_frame("0 + I(x - x.mean()) + I(x / np.max(x))", make(), {}).encoder
    assert_allclose(encoder.encode({"x": [16.0]})[0].dense, [[5.5, 0.5]])


@pytest.mark.parametrize("term", ["x.rank()", "np.cumsum(x)", "centred(x)", "I(x / x.size)"])
def test_terms_that_read_other_rows_fit_but_do_not_predict(make, term):
    frame = read_frame(f"y ~ {term}", make(), {}, {"centred": lambda x: x - x.mean()})
    with pytest.raises(ValueError, match="depends on the other rows"):
        frame.encoder.encode(make())


def test_a_formula_for_each_component(make):
    encoder = read_frame(["y ~ 0 + x", "g + x", "y ~ 1"], make(), {}).encoder
    assert (encoder.names, encoder.has_intercept) == (["Intercept", "x", "g[T.b]", "g[T.c]"], True)
    assert encoder.free.T.tolist() == [[0, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]]


def test_components_share_an_interaction_written_either_way(make):
    encoder = read_frame(["y ~ x:z", "z:x"], make(z=BASE["y"]), {}).encoder
    assert (encoder.names, encoder.free.all()) == (["Intercept", "x:z"], True)


def test_what_the_encoder_tells(make):
    encoder = read_frame("y ~ 0 + log(x) * g + C(k) + b", make(k=[2, 1] * 3, b=[True, False] * 3), {}).encoder
    assert (encoder.has_intercept, encoder.free) == (False, None)
    assert encoder.droppable == ["C(k)", "b", "log(x):g"]
    assert encoder.variables == {"x": None, "g": ["a", "b", "c"], "k": [1, 2], "b": [False, True]}


def test_large_factors_stay_codes():
    n = 50_000
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"x": rng.normal(size=n), "g": rng.integers(0, 300, n), "b": rng.integers(0, 2, n)})
    tracemalloc.start()
    frame = read_frame("scale(x) * C(g) + C(b)", data, {})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (frame.columns.dense.shape, len(frame.columns.coded), frame.columns.width) == ((n, 3), 2, 601)
    assert peak < 200 * n
    assert len(pickle.dumps(frame.encoder)) < n


def test_designs_past_a_limit_are_refused(monkeypatch):
    rows = np.arange(20_000)
    data = pd.DataFrame({"id": [f"p{i}" for i in rows], "a": rows % 5000, "b": rows % 300, "x": rows / 7})
    with pytest.raises(ValueError, match=f"id has 20,000 levels.*limit is {learning.ID_LEVELS}"):
        read_frame("x ~ id", data, {})
    with pytest.raises(ValueError, match=r"C\(a\):C\(b\) has 1,500,000 columns.*limit is 1,000,000"):
        read_frame("x ~ 0 + C(a):C(b)", data, {})
    with pytest.raises(ValueError, match=r"C\(a, Sum\).*limit of 4,096"):
        read_frame("x ~ C(a, Sum)", data, {})
    monkeypatch.setattr(learning, "MAX_BYTES", 10**7)
    with pytest.raises(ValueError, match=r"299 columns for C\(b, Sum\); the limit"):
        read_frame("x ~ C(b, Sum)", data, {})
    assert read_frame("x ~ C(b)", data, {}).columns.width == 300
