import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import interpolate, special, stats

import glmjax as gj
from tests.results.samples import frame, warned

DATA = frame()


def assert_delta_method(table, effects, fit):
    """Compare with `effects`, a closed form in the flat coefficients, and with its central differences."""
    params = fit.params.to_numpy().ravel()
    gradient = np.array([(effects(params + h) - effects(params - h)) / 2e-6 for h in 1e-6 * np.eye(len(params))])
    assert_allclose(table["effect"], effects(params), rtol=1e-5)
    assert_allclose(table["se"], np.sqrt(np.diag(gradient.T @ fit.cov_params().to_numpy() @ gradient)), rtol=1e-5)


def test_a_linear_model_gives_its_coefficients():
    fit = gj.glm("size ~ x + g", DATA, "gaussian", cov_type="HC1")
    expected = np.column_stack([fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.conf_int(0.1)])[1:]
    table = fit.marginal_effects(alpha=0.1)
    assert list(table.index) == ["x", "g[b]", "g[c]"]
    assert_allclose(table, expected, rtol=1e-7)


def test_effects_pass_through_interactions_transforms_and_exposure():
    data = DATA.assign(flag=DATA.g == "b")
    fit = gj.glm("count ~ x + np.log(z) + flag + x:flag", data, "poisson", exposure="t")

    def effects_over(rows):
        def effects(b):
            def mean(flag):
                return rows.t * np.exp(b[0] + b[1] * rows.x + b[2] * np.log(rows.z) + flag * (b[3] + b[4] * rows.x))

            own = mean(rows.flag)
            return np.mean([own * (b[1] + b[4] * rows.flag), own * b[2] / rows.z, mean(1) - mean(0)], axis=1)

        return effects

    assert_delta_method(fit.marginal_effects(), effects_over(data), fit)
    gappy = data[:9].assign(x=[np.nan, *data.x[1:9]])
    assert_delta_method(fit.marginal_effects(gappy, exposure=2), effects_over(data[1:9].assign(t=2)), fit)
    assert_delta_method(fit.marginal_effects(data[:1]), effects_over(data[:1]), fit)


def test_arrays():
    X = DATA[["x", "z"]].to_numpy()
    fit = gj.fit(X, DATA.event.to_numpy(), "bernoulli")

    def effects(b):
        p = special.expit(b[0] + X @ b[1:])
        return np.mean(p * (1 - p)) * b[1:]

    assert_delta_method(fit.marginal_effects(), effects, fit)


def test_every_class_of_a_multinomial():
    def effects(flat):
        b = np.insert(flat.reshape(2, 2), 1, 0, axis=1)
        p = special.softmax(b[0] + np.outer(DATA.x, b[1]), axis=1)
        return (p * (b[1] - (p @ b[1])[:, None])).mean(0)

    family = gj.families.multinomial(baseline="v")
    for fit in (gj.glm("label ~ x", DATA, family), gj.fit(DATA[["x"]], DATA.label, family)):
        assert list(fit.marginal_effects().index) == [("x", "u"), ("x", "v"), ("x", "w")]
        assert_delta_method(fit.marginal_effects(), effects, fit)


def saturating(dose):
    return np.asarray(dose) / (1 + np.asarray(dose))


INCOME = np.exp(DATA.x) * (DATA.k > 1)  # a third of them are zero


@pytest.mark.parametrize(
    ("term", "values", "derivative"),
    [
        ("np.log1p(v)", 2e4 * INCOME, lambda v: 1 / (1 + v)),
        ("np.log(v + 0.5)", 1e9 * INCOME, lambda v: 1 / (v + 0.5)),
        ("saturating(v)", 1e4 * INCOME, lambda v: (1 + v) ** -2),
        ("np.log(v)", np.exp(8 * DATA.x), lambda v: 1 / v),
        ("np.sqrt(v)", DATA.z, lambda v: 0.5 / np.sqrt(v)),
        ("I(v ** 1.5)", INCOME, lambda v: 1.5 * np.sqrt(v)),
        ("scale(v)", 1.7e9 + 1e3 * DATA.x, lambda v: 1 / v.std()),
        ("np.sin(2 * np.pi * v / 7)", (1e3 * DATA.x).round(), lambda v: 2 * np.pi / 7 * np.cos(2 * np.pi * v / 7)),
        ("np.maximum(v - 2, 0)", DATA.k, lambda v: np.heaviside(v - 2, 0.5)),
    ],
)
def test_slopes_through_transforms_on_any_scale(term, values, derivative):
    fit = gj.glm(f"count ~ {term}", DATA.assign(v=values), "poisson")
    expected = np.mean(fit.fittedvalues * fit.params.iloc[1] * derivative(values))
    assert fit.marginal_effects().loc["v", "effect"] == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(("term", "knots"), [("poly(x, 3)", []), ("bs(x, knots=[0])", [0]), ("ns(x, knots=[0])", [0])])
def test_slopes_through_bases_and_their_interactions(term, knots):
    fit = gj.glm(f"size ~ {term} * z", DATA, "gaussian")
    grid = np.linspace(DATA.x.min(), DATA.x.max(), 30)
    padded = np.r_[[grid[0]] * 4, knots, [grid[-1]] * 4]
    at_zero, at_one = (
        interpolate.make_lsq_spline(grid, fit.predict(pd.DataFrame({"x": grid, "z": z})), padded).derivative()(DATA.x)
        for z in (0, 1)
    )
    slopes = at_zero + DATA.z * (at_one - at_zero)
    assert fit.marginal_effects().loc["x", "effect"] == pytest.approx(slopes.mean(), rel=1e-8)
    last = DATA.x.idxmax()  # alone, and at the end of the spline's range
    assert fit.marginal_effects(DATA.loc[[last]]).loc["x", "effect"] == pytest.approx(slopes[last], rel=1e-8)


def test_a_factor_of_two_variables_has_a_slope_in_each():
    fit = gj.glm("size ~ np.log(z - t + 2)", DATA, "gaussian")
    slope = np.mean(fit.params.iloc[1] / (DATA.z - DATA.t + 2))
    assert_allclose(fit.marginal_effects()["effect"][["z", "t"]], [slope, -slope], rtol=1e-8)


def test_rows_beyond_a_spline_are_left_out_with_one_warning():
    fit = gj.glm("size ~ bs(z - t, df=4)", DATA, "gaussian")
    rows = pd.concat([DATA, DATA[:1].assign(z=50)], ignore_index=True)
    answers = []
    for ask in (fit.predict, fit.predict_ci, fit.marginal_effects):
        with pytest.warns(gj.FitWarning, match="^1 of 81 rows.*extrapolation=") as caught:
            answers.append(ask(rows))
        assert [warning.filename for warning in caught] == [__file__]
    assert answers[0].isna().tolist() == answers[1]["upper"].isna().tolist() == [False] * 80 + [True]
    assert_allclose(answers[2], fit.marginal_effects(), equal_nan=False)


def test_a_zero_one_column_gives_a_difference():
    def effects(b):
        rest = np.exp(b[0] + b[2] * DATA.x)
        return np.mean([rest * np.expm1(b[1]), rest * np.exp(b[1] * DATA.event) * b[2]], axis=1)

    formula = gj.glm("count ~ event + x", DATA, "poisson")
    arrays = gj.fit(DATA[["event", "x"]], DATA["count"], "poisson")
    for fit in (formula, arrays):
        assert_delta_method(fit.marginal_effects(), effects, fit)
    transformed = gj.glm("count ~ scale(event) + x", DATA, "poisson")
    assert_allclose(transformed.marginal_effects(), formula.marginal_effects(), rtol=1e-6)


def test_the_training_rows_say_which_columns_are_zero_one(tmp_path):
    fit = gj.glm("count ~ event + k", DATA, "poisson")
    fit.save(tmp_path / "model.glm")
    row = pd.DataFrame({"event": [1], "k": [1]})
    mean = fit.predict(row)[0]
    expected = [mean - fit.predict(row.assign(event=0))[0], mean * fit.params["k"]]
    for model in (fit, gj.load(tmp_path / "model.glm")):
        assert_allclose(model.marginal_effects(row)["effect"], expected)


@pytest.mark.parametrize(
    ("term", "values"), [("pd.cut(z, [0, 1.5, 2, 3])", [1, 1.7, 2.5]), ("C(np.floor(z))", [1, 2]), ("I(z > 2)", [1, 3])]
)
def test_a_binned_variable_gives_the_differences_between_its_bins(term, values):
    fit = gj.glm(f"count ~ {term} + x", DATA, "poisson")
    for rows in (DATA, DATA[:1]):
        means = np.array([fit.predict(rows.assign(z=value)).mean() for value in values])
        assert_allclose(fit.marginal_effects(rows)["effect"].drop("x"), means[1:] - means[0])


def test_one_row_inside_a_step_has_no_effect_of_zero():
    with pytest.warns(gj.FitWarning, match="effects of 'z' are NaN"):
        assert gj.glm("count ~ np.floor(z)", DATA, "poisson").marginal_effects(DATA[:1])["effect"].isna().all()
    capped = gj.glm("count ~ np.minimum(z, 2)", DATA, "poisson")
    assert capped.marginal_effects(DATA[DATA.z > 2]).loc["z", "effect"] == 0


@pytest.mark.parametrize(
    ("term", "name"),
    [
        ("k + I(k > 2)", "k"),
        ("np.floor(z)", "z"),
        ("np.where(z > 2, 1, 0)", "z"),
        ("np.where(z > 2, z, 0)", "z"),
        ("I(z % 0.5)", "z"),
        ("np.sqrt(k - 1)", "k"),
        ("I(day.dt.day)", "day"),
    ],
)
def test_a_slope_that_does_not_exist_is_nan(term, name):
    data = DATA.assign(day=pd.date_range("2020-01-01", periods=80))
    with pytest.warns(gj.FitWarning, match=f"effects of '{name}' are NaN"):
        table = gj.glm(f"count ~ x + {term}", data, "poisson").marginal_effects()
    assert table["effect"].isna().tolist() == [False, True]


def test_clustered_effects_are_referred_to_the_same_t_as_the_coefficients():
    fit = gj.glm("size ~ x", DATA, "gaussian", cov_type="cluster", groups="g")
    effect = fit.marginal_effects().loc["x"]
    assert effect["upper"] - effect["effect"] == pytest.approx(stats.t.ppf(0.975, 2) * fit.bse["x"])
    band = fit.predict_ci(DATA[:3])
    assert_allclose(band["upper"] - band["mean"], stats.t.ppf(0.975, 2) * band["se"])


def test_effects_of_aliased_columns_are_nan():
    fit = warned("aliased", "count ~ x + z + twice", DATA.assign(twice=2 * DATA.z), "poisson")
    with pytest.warns(gj.FitWarning, match="'z', 'twice' are NaN"):
        assert fit.marginal_effects()["effect"].isna().tolist() == [False, True, True]


@pytest.mark.parametrize("row", [3, 80], ids=["overwritten", "appended"])
def test_a_changed_frame_is_noticed(row):
    data = DATA.assign(x=DATA.x * 1e-12)
    fit = gj.glm("count ~ x", data, "poisson")
    data.loc[row] = data.loc[0]
    with pytest.raises(ValueError, match="changed after the fit"):
        fit.marginal_effects()
