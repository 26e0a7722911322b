import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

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


@pytest.mark.parametrize(("term", "name"), [("I(k > 2)", "k"), ("np.sqrt(k - 1)", "k"), ("I(day.dt.day)", "day")])
def test_a_slope_that_does_not_exist_is_nan(term, name):
    data = DATA.assign(day=pd.date_range("2020-01-01", periods=80))
    with pytest.warns(gj.FitWarning, match=f"effects of '{name}' are NaN"):
        table = gj.glm(f"count ~ x + {term}", data, "poisson").marginal_effects()
    assert table["effect"].isna().tolist() == [False, True]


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
