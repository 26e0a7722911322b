"""Penalised likelihood-ratio tests and profile intervals, against logistf, SciPy and closed forms."""

import functools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.inference import firth
from glmjax.results.fit import model_of
from tests.results.samples import frame, separated_frame, warned

REFERENCE = Path(__file__).parents[1] / "reference"
LOGISTF = pd.read_csv(REFERENCE / "firth.csv").groupby(["case", "figure"])["value"].agg(list)
ROW = np.arange(1, 190)
BIRTHS = pd.read_csv(REFERENCE / "data/birthwt.csv").assign(
    heavy=lambda births: 1.0 * (births.lwt > 200), count=1 + ROW % 3, shift=ROW % 5 / 10
)
STEPS = pd.DataFrame({"x": np.arange(1, 13), "z": [0, 1, 1] * 4, "y": [0] * 7 + [1] * 5})
CASES = {
    "quasi_separated": ("low ~ age + C(race) + smoke + heavy", BIRTHS, {}),
    "weighted": ("low ~ age + heavy", BIRTHS, {"freq_weights": "count", "offset": "shift"}),
    "separated": ("y ~ x + z", STEPS, {}),
}
REACH = stats.chi2(1).isf(0.05)


def penalised(formula, data, family="bernoulli", **options):
    return gj.glm(formula, data, family, penalty=gj.Firth(), **options)


@functools.cache
def fitted(case):
    formula, data, options = CASES[case]
    return penalised(formula, data, **options)


@pytest.mark.parametrize("case", CASES)
def test_the_default_figures_are_logistfs(case):
    assert_allclose(fitted(case).pvalues, LOGISTF[case, "pvalues"], rtol=1e-6)
    assert_allclose(fitted(case).params, LOGISTF[case, "params"], rtol=1e-6)
    for side, limits in fitted(case).conf_int().items():
        assert_allclose(limits, LOGISTF[case, side], rtol=1e-6)


def test_the_summary_shows_them():
    summary = fitted("separated").summary()
    shown = np.array(summary.tables[""])[:, 4:].astype(float)
    assert summary.header[3:] == ["chi-square", "p-value", "2.5%", "97.5%"]
    assert_allclose(shown.T, [LOGISTF["separated", figure] for figure in ("pvalues", "lower", "upper")], atol=1e-3)


def test_a_saved_model_keeps_them_and_refuses_other_levels(tmp_path):
    fitted("separated").save(tmp_path / "model")
    loaded = gj.load(tmp_path / "model")
    assert_allclose(loaded.pvalues, LOGISTF["separated", "pvalues"], rtol=1e-6)
    assert_allclose(loaded.conf_int()["upper"], LOGISTF["separated", "upper"], rtol=1e-6)
    with pytest.raises(ValueError, match=r'no training rows.*method="wald"'):
        loaded.conf_int(0.1)


def test_a_fit_too_large_to_profile_says_that_its_figures_are_walds(monkeypatch):
    monkeypatch.setattr(firth, "_MOST_WORK", 0)
    fit = penalised("y ~ x + z", STEPS)
    with pytest.warns(gj.FitWarning, match="too large to profile"):
        assert_allclose(fit.pvalues, 2 * stats.norm.sf(abs(fit.tvalues)))
    with pytest.warns(gj.FitWarning, match="too large to profile"):
        assert fit.conf_int().equals(fit.conf_int(method="wald"))
    assert "z" in fit.summary().header and "too large" in fit.summary().notes[0]
    assert_allclose(fit.drop1()["p_value"], LOGISTF["separated", "pvalues"][1:], rtol=1e-6)


def test_a_robust_covariance_is_not_ignored():
    fit = penalised("y ~ x + z", STEPS, cov_type="HC0")
    assert_allclose(fit.pvalues, 2 * stats.norm.sf(abs(fit.tvalues)))
    assert_allclose(fit.drop1()["p_value"], fit.pvalues[1:])


def test_tests_of_terms_are_logistfs():
    table = fitted("quasi_separated").drop1()
    assert table["df"].tolist() == [1, 2, 1, 1]
    assert_allclose(table["statistic"], LOGISTF["quasi_separated", "drop1"], rtol=1e-7)


@pytest.mark.parametrize("smaller", ["low ~ age + smoke", "low ~ I(age - smoke) + I(3 * smoke + 1)"])
def test_anova_is_logistfs_however_the_smaller_model_is_written(smaller):
    table = gj.anova(penalised(smaller, BIRTHS), fitted("quasi_separated"))
    assert_allclose(table.loc[1, ["df", "statistic"]], [3, *LOGISTF["quasi_separated", "anova"]], rtol=1e-7)


def test_columns_are_held_at_values_of_their_own():
    fit = fitted("quasi_separated")
    moved = penalised(CASES["quasi_separated"][0], BIRTHS, offset=0.02 * BIRTHS.age - BIRTHS.heavy)
    statistic = firth.PenalisedLikelihood(model_of(fit).training, 1).ratio([1, 5], np.array([0.02, -1]))
    assert statistic == pytest.approx(firth.tests(model_of(moved).training, 1, [[1, 5]])[0][0])


def test_anova_does_not_mix_penalised_and_plain_fits():
    with pytest.raises(ValueError, match="Only some of the fits have Firth"):
        gj.anova(gj.glm("low ~ age", BIRTHS, "bernoulli"), fitted("quasi_separated"))


def test_a_design_too_large_to_hold_gives_the_same(monkeypatch):
    monkeypatch.setattr(firth, "_HELD_CELLS", 0)
    assert_allclose(fitted("quasi_separated").drop1()["statistic"], LOGISTF["quasi_separated", "drop1"], rtol=1e-7)


def test_a_poisson_table_gains_a_half_in_each_cell():
    def rise(log_ratio):
        """Given their sum, the two totals are binomial."""
        shares = special.softmax([np.log(sizes.iloc[0]), np.log(sizes.iloc[1]) + log_ratio])
        return 2 * totals @ np.log(totals / totals.sum() / shares)

    data = separated_frame().query("g != 'b'")
    sizes = data.groupby("g").size()
    totals = data.groupby("g")["count"].sum().to_numpy() + 0.5
    fit = warned("aliased", "count ~ g + I(g == 'c')", data, "poisson", penalty=gj.Firth())
    limits = fit.conf_int(method="profile").to_numpy()
    assert_allclose([rise(limit) for limit in limits[1]], REACH, rtol=1e-6)
    assert np.isnan(limits[2]).all()
    assert_allclose(fit.drop1()[["df", "statistic"]], [[1, rise(0)], [0, np.nan]])


def test_least_squares_keeps_its_exact_inference():
    data = frame()
    fit = penalised("size ~ x + g", data, "gaussian")
    plain = gj.glm("size ~ x + g", data, "gaussian")
    assert_allclose(fit.conf_int(0.1, "profile"), plain.conf_int(0.1), rtol=1e-7)
    assert_allclose(fit.pvalues, plain.pvalues, rtol=1e-7)
    assert_allclose(fit.drop1("F"), plain.drop1("F"), rtol=1e-7)
    smaller = ["size ~ 1", "size ~ x"]
    expected = gj.anova(*(gj.glm(formula, data, "gaussian") for formula in smaller), plain)
    assert_allclose(gj.anova(*(penalised(formula, data, "gaussian") for formula in smaller), fit), expected, rtol=1e-7)


def test_a_restriction_that_leaves_no_valid_mean_is_rejected():
    fit = penalised("t ~ x + z", frame(), "gamma")
    assert firth.tests(model_of(fit).training, fit.scale, [[0, 2]]) == [(np.inf, 2)]


def test_a_limit_belongs_to_the_highest_of_several_maxima():
    def loss(params):
        predictor = design @ params
        information = design.T * special.expit(predictor) * special.expit(-predictor) @ design
        return np.logaddexp(0, predictor).sum() - y @ predictor - np.linalg.slogdet(information)[1] / 2

    def rise(intercept):
        def restricted(slopes):
            return loss(np.r_[intercept, slopes])

        return 2 * (optimize.brute(restricted, [(-8, 8)] * 2, Ns=30, full_output=True)[1] - loss(fit.params.to_numpy()))

    x = np.c_[[-1.4, -1.1, -0.5, -0.5, -0.4, 0, 0.1, 0.9, 0.9, 0.9, 1.3, 1.5], [0, 0, 0, 0, 1, 0, 0, 0, 0, 0, 1, 0]]
    y = np.array([0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1])
    design = np.c_[np.ones(12), x]
    fit = gj.fit(x, y, "bernoulli", penalty=gj.Firth())
    assert_allclose([rise(limit) for limit in fit.conf_int(method="profile").iloc[0]], REACH, atol=1e-3)
