"""`Fits.test`, against closed forms and a simulation."""

import numpy as np
import pytest
from scipy import special, stats

import glmjax as gj
from benchmarks import calibration
from glmjax.batch.moderation import moderate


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


def test_few_responses_each_use_their_own_dispersion(X, overdispersed):
    fits = gj.fit_many(X, overdispersed, "negative_binomial")
    table, dispersion = fits.test("x0"), fits.deviance / 37
    np.testing.assert_allclose(table["statistic"], fits.test("x0", "lrt")["statistic"] / dispersion)
    np.testing.assert_allclose(table["p_value"], stats.f.sf(table["statistic"], 1, 37))
    np.testing.assert_allclose(table["se"], fits.bse[:, 1] * np.sqrt(dispersion))


def test_moderation_recovers_a_known_prior():
    rng = np.random.default_rng(0)
    abundance, df = rng.uniform(0, 1, 50_000), np.full(50_000, 10.0)
    prior = np.exp(abundance)
    found = prior * 8 / rng.chisquare(8, len(df)) * rng.chisquare(df) / df
    moderated, total = moderate(found, df, abundance)
    np.testing.assert_allclose(total, 18, rtol=0.04)
    np.testing.assert_allclose(moderated, (8 * prior + 10 * found) / 18, rtol=0.06)


@pytest.mark.parametrize(("scenario", "edger_power"), [("trended", 0.5175), ("low counts", 0.1545)])
def test_the_default_test_holds_its_level(scenario, edger_power):
    """The powers are those of edgeR 3.40.2 on the same data."""
    data = calibration.simulate(calibration.SCENARIOS[scenario], seed=0)
    loose, strict, power = calibration.rates(calibration.glmjax_p_values(*data))
    assert 0.035 < loose <= 0.06 and strict <= 0.0025 and power >= 0.9 * edger_power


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
        ({"contrast": "x0 = x1", "method": "lrt"}, 'method="wald"'),
    ],
)
def test_refusals(X, counts, arguments, message):
    with pytest.raises(ValueError, match=message):
        gj.fit_many(X, counts, "poisson").test(**arguments)
