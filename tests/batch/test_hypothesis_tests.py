"""`Fits.test`, against closed forms and single fits."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import glmjax as gj


def test_the_likelihood_ratio_of_two_groups_is_the_g_test(X, counts, quietly):
    counts[::2, 0], counts[:, 1] = 0, 0
    table = quietly(gj.fit_many, X[:, [1, 1]], counts, "poisson").test([1, 2])
    totals = np.array([counts[::2].sum(0), counts[1::2].sum(0)])[:, [0, 2, 3, 4, 5]]
    expected = 2 * special.xlogy(totals, totals / totals.mean(0)).sum(0)
    assert table.loc[1, ["statistic", "p_value", "p_adjusted"]].isna().all()
    table = table.drop(1)
    np.testing.assert_allclose(table["statistic"], expected, atol=1e-7)
    np.testing.assert_allclose(table["p_value"], stats.chi2.sf(expected, 1), rtol=1e-5)
    order = np.argsort(-table["p_value"].to_numpy())
    stepped = np.minimum.accumulate(table["p_value"].to_numpy()[order] * 5 / np.arange(5, 0, -1))
    np.testing.assert_allclose(table["p_adjusted"].to_numpy()[order], stepped)


def test_every_coefficient_at_once(X, counts):
    fits = gj.fit_many(X, counts, "poisson")
    at_zero = 2 * (special.xlogy(counts, counts) - counts + 1).sum(0)
    np.testing.assert_allclose(fits.test([0, 1, 2])["statistic"], at_zero - fits.deviance)


def test_all_tests_of_a_linear_model_are_its_f_test(X, counts):
    design, fits = np.column_stack([np.ones(40), X]), gj.fit_many(X, counts, "gaussian")
    full = np.linalg.lstsq(design, counts)[1]
    ratio = (40 * counts.var(0) - full) / 2 / (full / 37)
    for method in None, "F", "wald", "ql":
        table = fits.test(["x0", "x1"], method)
        np.testing.assert_allclose(table["statistic"], ratio)
        np.testing.assert_allclose(table["p_value"], stats.f.sf(ratio, 2, 37))
        assert (table["df"] == 2).all() and (table["df_resid"] == 37).all()
    np.testing.assert_allclose(fits.test([1, 2], "lrt")["statistic"], 2 * ratio)


def test_contrasts_and_values(X, counts):
    fits, design = gj.fit_many(X, counts, "poisson"), np.column_stack([np.ones(40), X])
    row = np.array([0, 1, -1])
    errors = [np.sqrt(row @ np.linalg.solve(design.T * np.exp(design @ b) @ design, row)) for b in fits.params]
    for table in fits.test(contrast="x0 = x1 + 0.1"), fits.test(contrast=row, value=0.1):
        np.testing.assert_allclose(table["estimate"], fits.params @ row)
        np.testing.assert_allclose(table["se"], errors, rtol=1e-7)
        np.testing.assert_allclose(table["statistic"], ((fits.params @ row - 0.1) / errors) ** 2, rtol=1e-7)
    np.testing.assert_allclose(fits.test(-1, "wald")["p_value"], fits.pvalues[:, 2], rtol=1e-7)


def test_wald_leaves_out_only_the_coefficients_that_ran_off(X, counts, quietly):
    counts[::2, 0], counts[1::2, 1] = 0, np.nan
    fits = quietly(gj.fit_many, X, counts, "poisson")
    np.testing.assert_allclose(fits.test(1, "wald")["statistic"], fits.tvalues[:, 1] ** 2, rtol=1e-5)
    assert fits.test([1, 2], "wald")["p_value"].isna().tolist() == [True, True, False, False, False, False]


def test_wald_does_not_depend_on_the_conditioning_of_own_designs(counts):
    x = np.linspace(-1, 1, 40)
    designs = np.array([np.column_stack([t, t**2]) for t in (x, x + 10, x + 3000)])
    ones = np.ones((40, 3))
    fits = gj.fit_many(designs, counts[:, [0, 0, 0]], "quasipoisson", offset=0 * ones, weights=ones)
    statistics = fits.test([1, 2], "wald")["statistic"]
    np.testing.assert_allclose(statistics, statistics[0], rtol=1e-6)


@pytest.mark.parametrize("own_designs", [False, True])
def test_the_likelihood_ratio_of_a_contrast_is_that_of_the_restricted_model(X, counts, own_designs):
    fits = gj.fit_many(np.tile(X, (6, 1, 1)) if own_designs else X, counts, "poisson")
    x0, x1 = X.T
    restricted = {
        "x0 = x1 + 0.1": gj.fit(x0 + x1, counts[:, 2], "poisson", offset=0.1 * x0),
        "Intercept + 3 * x1 = 1.5": gj.fit(np.c_[x0, x1 - 3], counts[:, 2], "poisson", intercept=False, offset=1.5),
    }
    for equation, fit in restricted.items():
        table = fits.test(contrast=equation, method="lrt")
        assert table["statistic"][2] == pytest.approx(fit.deviance - fits.deviance[2])
        assert (table["df"] == 1).all()


def test_a_joint_hypothesis_with_values_in_a_linear_model(X, counts):
    fits = gj.fit_many(X, counts, "gaussian")
    hypothesis = {"contrast": [[1, 1, 0], [0, 2, -1]], "value": [6, 2]}
    pd.testing.assert_frame_equal(fits.test(method="F", **hypothesis), fits.test(**hypothesis))


def test_a_vector_family_refits_at_values_but_not_for_contrasts(X):
    labels = np.random.default_rng(7).choice(np.array(["a", "b", "c"], object), (40, 3))
    fits = gj.fit_many(X, labels, "multinomial")
    statistics = fits.test("x0", "lrt", value=fits.params[1, 1])["statistic"]
    assert statistics[1] < 1e-10 and (statistics[[0, 2]] > 0.1).all()
    with pytest.raises(ValueError, match='method="wald"'):
        fits.test(contrast="x0 = x1", method="lrt")


@pytest.mark.parametrize("method", ["wald", "profile"])
def test_intervals_are_the_single_fits(X, counts, quietly, method):
    counts[::2, 0], counts[1::2, 1], counts[:, 5] = 0, 0, -1
    limits = quietly(gj.fit_many, X, counts, "poisson").conf_int(0.1, method)
    for j in range(3):
        expected = quietly(gj.fit, X, counts[:, j], "poisson").conf_int(0.1, method)
        np.testing.assert_allclose(limits.loc[j], expected, atol=1e-5)
    assert limits.loc[5].isna().all(axis=None) and list(limits.loc[0].index) == ["Intercept", "x0", "x1"]


def test_firth_fits_get_the_penalised_likelihood_ratio(X, counts, quietly):
    """With two groups the penalty adds a half to each total, and a restricted fit keeps both halves."""
    counts[::2, 0], counts[:, 1], counts[:, 5] = 0, 0, -1
    fits = quietly(gj.fit_many, X[:, [1, 1]], counts, "poisson", penalty=gj.Firth())
    totals = np.array([counts[::2].sum(0), counts[1::2].sum(0)])[:, :5] + 0.5

    def statistic(ratio):
        expected = totals.sum(0) * np.array([[1], [ratio]]) / (1 + ratio)
        return np.append(2 * special.xlogy(totals, totals / expected).sum(0), np.nan)

    np.testing.assert_allclose(fits.test(1)["p_value"], stats.chi2.sf(statistic(1), 1), rtol=1e-5)
    np.testing.assert_allclose(fits.test(1, "lrt", value=np.log(2))["statistic"], statistic(2), rtol=1e-6)
    lower = fits.conf_int(method="profile", columns=1)["lower"].iloc[0]
    assert statistic(np.exp(lower))[0] == pytest.approx(stats.chi2.isf(0.05, 1), rel=1e-5)
    second_mean = fits.test(contrast=[1, 1, 0], method="lrt", value=np.log(5))["statistic"][:5]
    np.testing.assert_allclose(second_mean, 2 * (special.xlogy(totals[1], totals[1] / 100) - totals[1] + 100))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either columns or contrast"),
        ({"columns": "dose"}, "not the name or position"),
        ({"columns": 3}, "not the name or position"),
        ({"columns": []}, "empty"),
        ({"columns": [1, "x0"]}, "repeats"),
        ({"columns": 1, "method": "score"}, "method must be"),
        ({"columns": 1, "method": "F"}, "needs a dispersion"),
        ({"columns": 1, "value": np.nan}, "must be finite"),
    ],
)
def test_refusals(X, counts, arguments, message):
    with pytest.raises(ValueError, match=message):
        gj.fit_many(X, counts, "poisson").test(**arguments)


@pytest.mark.parametrize("columns", [1.0, [["x0"]]])
def test_columns_that_are_neither_names_nor_positions_are_refused(columns):
    with pytest.raises(ValueError, match="not the name or position"):
        gj.fit_many([[0.0], [1.0], [2.0]], [[1, 4], [2, 2], [4, 1]], "poisson").test(columns)
