"""`glm` and `fit` on data as people have them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glmjax as gj
from tests.results.samples import counts, frame

DATA = frame()


def to_polars(data):
    return pl.DataFrame({name: column.tolist() for name, column in data.items()}, nan_to_null=True)


@pytest.fixture(params=[lambda data: data, to_polars], ids=["pandas", "polars"])
def make(request):
    return request.param


def poisson(data, formula="count ~ x + g", **options):
    return gj.glm(formula, data, "poisson", **options)


def assert_same(fit, other):
    assert fit.nobs == other.nobs
    assert_allclose(fit.params, other.params, rtol=1e-7)


def test_an_unseen_level_is_refused(make):
    with pytest.raises(ValueError, match=r"'g' has the level 'd'"):
        poisson(make(DATA)).predict(make(DATA.assign(g="d")))


def test_levels_are_matched_by_label(make):
    fit, order = poisson(make(DATA)), ["c", "a", "b"]
    assert_allclose(fit.predict(DATA.astype({"g": pd.CategoricalDtype(order)})), fit.fittedvalues)
    assert_allclose(fit.predict(to_polars(DATA).cast({"g": pl.Enum(order)})), fit.fittedvalues)


def test_columns_are_matched_by_name(make):
    fit = gj.fit(make(DATA[["x", "z"]]), make(DATA)["count"], "poisson")
    assert_allclose(fit.predict(make(DATA[["z", "t", "x"]])), fit.fittedvalues)
    with pytest.raises(ValueError, match="no column 'z'"):
        fit.predict(make(DATA[["x", "t"]]))


@pytest.mark.parametrize(("option", "factor"), [("offset", np.exp), ("exposure", lambda t: t)])
def test_an_offset_is_never_taken_to_be_zero(make, option, factor):
    named, unnamed = (
        poisson(make(DATA), "count ~ x", **{option: "t"}),
        gj.fit(DATA.x, DATA["count"], "poisson", **{option: DATA.t}),
    )
    rate = np.exp(named.params["Intercept"] + named.params["x"] * DATA.x)
    assert_allclose(named.predict(make(DATA.assign(t=DATA.z))), rate * factor(DATA.z))
    assert_allclose(named.predict(make(DATA[["x"]]), **{option: 2}), rate * factor(2))
    assert_allclose(unnamed.predict(DATA.x, **{option: DATA.z[::-1]}), rate * factor(DATA.z))
    assert_allclose(named.predict(), rate * factor(DATA.t))
    with pytest.raises(ValueError, match=f"{option}='t'.*no column"):
        named.predict(make(DATA[["x"]]))
    with pytest.raises(ValueError, match=f"pass {option}="):
        unnamed.predict_ci(DATA.x)
    with pytest.raises(ValueError, match="describe new rows"):
        named.predict(**{option: 2})


def test_an_incomplete_new_row_is_nan(make):
    fit = poisson(make(DATA), exposure="t")
    new = DATA[:4].assign(x=[np.nan, *DATA.x[1:4]], t=[*DATA.t[:2], np.nan, DATA.t[3]])
    expected = fit.fittedvalues[:4] * [np.nan, 1, np.nan, 1]
    assert_allclose(fit.predict(make(new)), expected)
    assert fit.predict_ci(make(new)).isna().all(axis=1).tolist() == [True, False, True, False]
    assert fit.predict(make(DATA)[:0]).shape == (0,)


def test_a_dict_of_single_values_is_one_row():
    fit = poisson(DATA)
    assert_allclose(fit.predict({"x": DATA.x[1], "g": "b"}), [fit.fittedvalues[1]])


def test_a_shuffled_response_is_aligned_by_label():
    shuffled = DATA["count"].sample(frac=1, random_state=0)
    assert_same(gj.fit(DATA[["x"]], shuffled, "poisson"), poisson(DATA, "count ~ x"))
    with pytest.raises(ValueError, match="index of y"):
        gj.fit(DATA[["x"]], shuffled.set_axis(shuffled.index + 1), "poisson")


@pytest.mark.parametrize("option", ["weights", "freq_weights", "offset", "trials"])
def test_shuffled_options_are_aligned_by_label(option):
    shuffled, expected = DATA.k.sample(frac=1, random_state=0), gj.glm("event ~ x", DATA, "binomial", **{option: "k"})
    assert_same(gj.glm("event ~ x", DATA, "binomial", **{option: shuffled}), expected)
    assert_same(gj.fit(DATA[["x"]], DATA.event, "binomial", **{option: shuffled}), expected)


def test_incomplete_rows_are_dropped_by_position_and_counted(make):
    data = DATA.copy()
    data.loc[3, "x"] = data.loc[5, "t"] = np.nan
    data.index //= 2
    expected = poisson(DATA.drop([3, 5]), "count ~ x", weights="t")
    for fit in (
        poisson(make(data), "count ~ x", weights="t"),
        gj.fit(make(data[["x"]]), make(data)["count"], "poisson", weights=make(data)["t"]),
    ):
        assert_same(fit, expected)
        assert "2 dropped" in str(fit.summary())
        assert len(fit.fittedvalues) == 78


@pytest.mark.parametrize("response", [DATA.event == 1, DATA.event.map({0: "no", 1: "yes"})], ids=["boolean", "text"])
def test_the_later_level_is_the_success(make, response):
    data, expected = make(DATA.assign(event=response)), gj.glm("event ~ x", DATA, "bernoulli")
    assert_same(gj.glm("event ~ x", data, "bernoulli"), expected)
    assert_same(gj.fit(data["x"], data["event"], "bernoulli"), expected)


def test_nullable_columns():
    data = DATA.astype({"count": "Int64", "x": "Float64", "g": "string"})
    data.loc[0, "count"] = data.loc[1, "x"] = data.loc[2, "g"] = pd.NA
    nulls = pl.DataFrame({name: [None if v is pd.NA else v for v in column.tolist()] for name, column in data.items()})
    for gappy in (data, nulls):
        assert_same(poisson(gappy), poisson(DATA[3:]))
        assert_same(gj.fit(gappy[["x"]], gappy["count"], "poisson"), poisson(DATA[2:], "count ~ x"))


def test_narrow_integers_do_not_wrap():
    data = DATA.assign(k=DATA.k * 40)
    for narrow in (data.astype({"k": "int8"}), to_polars(data).cast({"k": pl.Int8})):
        assert_same(poisson(narrow, "count ~ I(k**2)"), poisson(data.assign(k=data.k**2), "count ~ k"))
        assert list(poisson(narrow, "count ~ C(k)").params.index) == ["Intercept", "C(k)[T.80]", "C(k)[T.120]"]


def test_numbers_in_an_object_column_are_numbers():
    assert_same(poisson(DATA.astype({"x": object})), poisson(DATA))
    assert_same(poisson(to_polars(DATA).with_columns(pl.Series("x", DATA.x.tolist(), pl.Object))), poisson(DATA))


def test_numbers_read_as_text_are_refused(make):
    with pytest.raises(ValueError, match=r"'x' holds numbers as text.*'n/a'"):
        poisson(make(DATA.assign(x=["n/a", *map(str, DATA.x[1:])])))


def test_an_empty_reference_level_is_dropped():
    levels = ["unused", "a", "b", "c"]
    for data in (DATA.astype({"g": pd.CategoricalDtype(levels)}), to_polars(DATA).cast({"g": pl.Enum(levels)})):
        assert_same(poisson(data), poisson(DATA))


def test_rows_that_say_nothing_are_not_counted(make):
    data = DATA.copy()
    data.loc[0, ["t", "count"]] = 0
    data.loc[1, "k"] = 0
    data.loc[[0, 1], "g"] = "only here"
    assert_same(poisson(make(data), exposure="t", weights="k"), poisson(DATA[2:], exposure="t", weights="k"))


def first_is(value, name):
    return {name: [value, *DATA[name][1:].astype(float)]}


@pytest.mark.parametrize(
    ("changes", "family", "options", "message"),
    [
        (first_is(-1.0, "t"), "poisson", {"weights": "t"}, r"weights \(column 't'\) must be finite and not negative"),
        (first_is(np.inf, "t"), "poisson", {"weights": "t"}, "weights.*finite"),
        (first_is(np.inf, "x"), "poisson", {}, "x is infinite"),
        (first_is(np.inf, "count"), "poisson", {}, "count is infinite in 1 of 80"),
        (first_is(np.inf, "t"), "poisson", {"offset": "t"}, r"offset is inf in row 0 \(column 't'\)"),
        (first_is(-np.inf, "t") | first_is(2.0, "count"), "poisson", {"offset": "t"}, "offset is -inf in row 0"),
        (
            first_is(0.0, "t") | first_is(2.0, "count"),
            "poisson",
            {"exposure": "t"},
            r"exposure is 0 in row 0 \(column 't'\)",
        ),
        (first_is(-1.0, "count"), "poisson", {}, "'count' has the value -1"),
        (first_is(0.0, "count"), "gamma", {}, "'count' has the value 0"),
        ({}, "bernoulli", {}, "'count'.*0 <= y <= 1"),
        ({}, "binomial", {"trials": "k"}, "'count'.*out of"),
        ({}, "poisson", {"weights": np.ones(3)}, "weights has 3 rows, but the data has 80"),
        ({}, "poison", {}, "Unknown family 'poison'.*poisson"),
        ({}, "poisson", {"link": "logg"}, "link 'logg'"),
        ({}, "poisson", {"offset": "time"}, "no column 'time'"),
        ({}, "poisson", {"weights": pl.col("t")}, "weights is a polars Expr"),
        ({}, "gaussian", {"exposure": "t"}, "not multiply the mean under the identity link"),
        ({}, "poisson", {"groups": "g"}, "go together"),
        ({}, "poisson", {"start_params": [0]}, r"shape \(2,\)"),
        ({}, "poisson", {"start_params": "zero"}, "start_params"),
    ],
)
def test_bad_input_is_named(make, changes, family, options, message):
    with pytest.raises(ValueError, match=message):
        gj.glm("count ~ x", make(DATA.assign(**changes)), family, **options)


@pytest.mark.parametrize(
    ("X", "y", "message"),
    [
        (DATA[["x"]].to_numpy(), np.ones(3), "3 rows, but X has 80"),
        (DATA[["x", "z"]].assign(z=np.inf), DATA["count"], "'z' of X is infinite"),
        (DATA[["x", "g"]], DATA["count"], "'g' must hold numbers"),
        (pl.col("x"), DATA["count"], "X must hold real numbers"),
        (DATA[["x"]], pl.col("count"), "y is a polars Expr"),
        (DATA[["x"]], DATA[["count", "k"]], "fit_many"),
        ("count ~ x", DATA, "gj.glm"),
        (np.empty((0, 1)), [], "No rows"),
    ],
)
def test_bad_arrays_are_named(X, y, message):
    with pytest.raises(ValueError, match=message):
        gj.fit(X, y, "poisson")


def test_unknown_columns_and_options_get_a_suggestion(make):
    with pytest.raises(ValueError, match=r"no column 'cuont'\. Did you mean 'count'"):
        poisson(make(DATA), "cuont ~ x")
    with pytest.raises(TypeError, match="Did you mean 'weights'"):
        poisson(make(DATA), weight="t")


def test_firth_has_steps_enough_for_data_without_events():
    X = np.random.default_rng(0).normal(size=(90, 3))
    fit = gj.fit(X, np.zeros(90), "bernoulli", penalty=gj.Firth())
    adjusted = fit.resid_response + fit.leverage * (0.5 - fit.fittedvalues)
    assert_allclose([adjusted.sum(), *adjusted @ X], 0, atol=1e-6)


def test_a_formula_sees_the_callers_variables():
    def halved(values):
        return values / 2

    fit = gj.glm("count ~ halved(x)", DATA, "poisson")
    assert fit.params.iloc[1] == pytest.approx(2 * poisson(DATA, "count ~ x").params["x"])


@pytest.mark.parametrize("labels", [DATA.k, DATA.k.where(DATA.index > 0)], ids=["whole", "with a gap"])
def test_integer_classes_stay_integers(make, labels):
    fit = gj.glm("k ~ x", make(DATA.assign(k=labels)), "multinomial")
    assert repr(fit.classes) == "(1, 2, 3)"
    assert "2 against 1" in str(fit.summary())


def test_a_text_response_adds_no_compilation_to_a_users_family(compilations):
    gj.glm("count ~ x", DATA, counts)
    with compilations() as names, pytest.raises(ValueError, match="'g' is not numeric"):
        gj.glm("g ~ x", DATA, counts)
    assert not names


def test_each_component_has_its_own_predictors(make):
    """With a constant second component, the heteroscedastic Gaussian is least squares."""
    family, least_squares = gj.families.heteroscedastic_gaussian, gj.glm("size ~ x + z", DATA, "gaussian")
    variance, design = least_squares.deviance / 80, make(DATA[["x", "z"]])
    by_formulas = gj.glm(["size ~ x + z", "~ 1"], make(DATA), family)
    by_designs = gj.fit([design, None], DATA["size"].to_numpy(), family)
    for fit, new in [(by_formulas, make(DATA)), (by_designs, [design, None])]:
        assert_allclose(fit.params.iloc[:, 0], least_squares.params / variance, rtol=1e-7)
        assert_allclose(fit.params.iloc[:, 1], [-0.5 / variance, 0, 0], rtol=1e-7)
        assert_allclose(np.asarray(fit.predict(new))[:, 0], least_squares.fittedvalues, rtol=1e-7)
        assert fit.llf == pytest.approx(least_squares.llf)
        assert fit.aic == pytest.approx(least_squares.aic)
        assert fit.wald_test("x = 0")["statistic"] == pytest.approx(fit.tvalues.iloc[1, 0] ** 2)
        assert "no deviance" in str(fit.summary())
    assert (list(by_formulas.params), list(by_formulas.fittedvalues)) == (["eta0", "eta1"], ["T0", "T1"])
    smaller = gj.glm("size ~ z", DATA, "gaussian")
    assert by_formulas.drop1().loc["x", "statistic"] == pytest.approx(2 * (least_squares.llf - smaller.llf))
    with pytest.raises(ValueError, match="3 formulas or designs"):
        gj.glm(["size ~ x", "~ 1", "~ z"], make(DATA), family)
    with pytest.raises(ValueError, match="a list of 2 designs"):
        by_designs.predict(design)


def lazy_figures(fit):
    names = ("deviance", "null_deviance", "llf", "fittedvalues", "resid_pearson", "leverage", "cooks_distance")
    return [getattr(fit, name) for name in names] + [fit.predict(), fit.drop1()]


@pytest.mark.parametrize("kind", ["array", "sparse", "frame", "formula"])
def test_changing_small_data_after_a_fit_changes_nothing(kind):
    def fitted():
        held = DATA[["x", "z", "count", "t"]].to_numpy(copy=True)
        data = pd.DataFrame(held, columns=["x", "z", "count", "t"], copy=False)
        if kind == "formula":
            return gj.glm("count ~ x + z", data, "poisson", weights="t", offset="t"), [held]
        rows = sparse.csr_array(held[:, :2])
        X = {"array": held[:, :2], "sparse": rows, "frame": data[["x", "z"]]}[kind]
        return gj.fit(X, held[:, 2], "poisson", weights=held[:, 3], offset=held[:, 3]), [held, rows.data]

    fit, arrays = fitted()
    for array in arrays:
        array[:] = 1
    for after, before in zip(lazy_figures(fit), lazy_figures(fitted()[0]), strict=True):
        assert_allclose(after, before, rtol=1e-12)


def test_changing_a_design_too_large_to_copy_is_noticed(monkeypatch):
    monkeypatch.setattr("glmjax.inputs.arrays._COPIED_CELLS", 0)
    X, y = DATA[["x", "z"]].to_numpy(copy=True), DATA["count"].to_numpy()
    fit, expected = gj.fit(X, y, "poisson"), gj.fit(X.copy(), y, "poisson")
    X[7, 0] += 1e-3
    assert_allclose(fit.resid_deviance, expected.resid_deviance)
    for ask in (fit.predict, fit.drop1, fit.marginal_effects, lambda: fit.leverage, lambda: fit.cooks_distance):
        with pytest.raises(ValueError, match="X was changed"):
            ask()

    X = DATA[["x"]].to_numpy(copy=True)
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = gj.fit(X, X[:, 0] > 0, "bernoulli")
    assert_allclose(fit.predict(), X[:, 0] > 0)
    X *= -1
    with pytest.raises(ValueError, match="X was changed"):
        fit.predict()


def test_successes_in_no_trials_are_refused():
    rows = pd.DataFrame({"x": [0.0, 1, 2, 3], "dead": [1, 2, 1, 99], "n": [3, 3, 3, 0]})
    with pytest.raises(ValueError, match="'dead' is 99 in a row with no trials"):
        gj.glm("dead ~ x", rows, "binomial", trials="n")
    with pytest.raises(ValueError, match="'dead' is 99 in a row with no trials"):
        gj.fit(rows.x, rows.dead, "binomial", trials=rows.n)
