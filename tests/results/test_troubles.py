"""Fits that lack some result say why."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.results import troubles
from glmjax.results.fit import model_of
from tests.results.samples import frame, warned

DATA = frame()


def test_exposure_multiplies_the_hazard_under_cloglog():
    fit = gj.glm("event ~ x", DATA, "bernoulli", link="cloglog", exposure="t")
    hazard = DATA.t * np.exp(fit.params["Intercept"] + fit.params["x"] * DATA.x)
    assert_allclose(fit.predict(DATA), -np.expm1(-hazard))
    assert_allclose(fit.fittedvalues, -np.expm1(-hazard))


def test_refusals_give_a_remedy_that_exists():
    with pytest.raises(ValueError, match="offset for each component"):
        gj.glm("label ~ x", DATA, "multinomial", exposure="t")
    with pytest.raises(ValueError, match=r"1 column,.*single row as \[\["):
        gj.fit(DATA[["x", "z"]].to_numpy(), DATA["count"], "poisson").predict([1, 2])


def test_a_saturated_fit_has_no_distribution():
    fit = gj.glm("size ~ x + z", DATA[:3], "gaussian")
    assert fit.llf == np.inf
    for figure in (fit.simulate, fit.resid_quantile):
        with pytest.raises(ValueError, match="no residual variation"):
            figure(0)


@pytest.mark.parametrize(("response", "family", "cov_type"), [("size", "gaussian", None), ("count", "poisson", "HC1")])
def test_normalised_frequencies(response, family, cov_type):
    shares = DATA.t / DATA.t.sum() * (1 - 2e-16)
    fit = warned("add up to 1 obs.*`weights`", f"{response} ~ x", DATA, family, freq_weights=shares, cov_type=cov_type)
    assert {("Observations", "1"), ("Residual df", "-1")} <= set(fit.summary().facts)


def test_a_factor_with_one_level():
    data = DATA.assign(g="a", h="b")
    warned("'g', 'h' have only one level", "count ~ x + g + h", data, "poisson")
    assert list(gj.glm("count ~ 0 + g", data, "poisson").params.index) == ["g[a]"]


def test_a_response_of_zeros():
    warned("'count' is at the same edge.*all zero", "count ~ x", DATA.assign(count=0), "poisson")


def test_a_second_column_of_ones():
    with pytest.warns(gj.FitWarning, match="intercept=False"):
        gj.fit(np.c_[np.ones(len(DATA)), DATA.x], DATA["count"], "poisson")


def test_newton_is_advised_only_where_it_can_run(monkeypatch):
    fit = warned('1 iteration, .*solver="newton"', "count ~ x", DATA, "poisson", solver="lbfgs", max_iter=1)
    monkeypatch.setattr(troubles, "MAX_HESSIAN", 1)
    assert "newton" not in troubles.troubles(model_of(fit))[0]


def test_a_row_without_a_valid_mean_has_no_band():
    fit = gj.glm("t ~ x", DATA, "gamma")
    with pytest.warns(gj.FitWarning, match="1 of 2 predictions are NaN.*no valid mean") as caught:
        band = fit.predict_ci({"x": [0, -2 * fit.params["Intercept"] / fit.params["x"]]})
    assert band.notna().sum(axis=1).tolist() == [4, 0] and caught[0].filename == __file__


def test_few_clusters_leave_the_other_terms_tested():
    fit = gj.glm("count ~ x + g", DATA, "poisson", cov_type="cluster", groups="event")
    with pytest.warns(gj.FitWarning, match="'g' are NaN.*too few clusters"):
        table = fit.drop1()
    assert table.df.tolist() == [1, 2] and np.isnan(table.p_value["g"])
    assert_allclose(table.p_value["x"], fit.pvalues["x"])
    assert ("Covariance", "cluster, 2 groups") in fit.summary().facts


def test_a_missing_deviance_has_two_causes():
    fit = gj.glm("count ~ x", DATA, "poisson")
    model_of(fit).deviance = np.nan
    assert "or A cannot be evaluated" in " ".join(fit.summary().notes)


def test_confounded_estimates_stay_withheld_in_a_saved_model(tmp_path):
    fit = gj.glm("count ~ x + z", DATA, "poisson")
    model = model_of(fit)
    model.estimate = replace(model.estimate, confounded=np.array([False, True, True]))
    fit.save(tmp_path / "model")
    loaded = gj.load(tmp_path / "model")
    assert loaded.aliased == ["x", "z"] and loaded.params.isna().tolist() == [False, True, True]
    assert "combinations of one another" in loaded.summary().notes[0]


def test_the_statuses_of_a_batch_print_as_names():
    assert "CONVERGED" in str(gj.fit_many(DATA[["x"]], DATA[["count", "spread"]], "poisson").status)


def test_a_loaded_model_and_a_missing_folder_name_their_remedies(tmp_path):
    fit = gj.glm("y ~ x", {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}, "poisson")
    with pytest.raises(FileNotFoundError, match=r"no folder .*absent to save fit\.glm"):
        fit.save(tmp_path / "absent" / "fit.glm")
    fit.save(tmp_path / "fit.glm")
    with pytest.raises(ValueError, match=r'drop1\("wald"\)'):
        gj.load(tmp_path / "fit.glm").drop1()
    with pytest.raises(TypeError, match=r"one fitted model.*got list"):
        model_of([fit])


def test_a_search_for_a_shape_that_stops_short_says_where():
    counts = {"y": [0, 1, 9, 2, 14, 0, 5, 300], "x": range(8)}
    with pytest.warns(gj.FitWarning, match="search for the shape ended at alpha = "):
        gj.glm("y ~ x", counts, "negative_binomial", solver="lbfgs", max_iter=1)


def test_anova_shows_the_likelihoods_behind_its_statistic_if_a_shape_is_estimated():
    counts = {"y": [0, 1, 9, 2, 14, 0, 5, 30], "x": [0, 0, 0, 0, 1, 1, 1, 1]}
    table = gj.anova(*(gj.glm(formula, counts, "negative_binomial") for formula in ("y ~ 1", "y ~ x")))
    assert_allclose(table["llf"], [-23.965349172, -22.987474277], rtol=1e-8)  # from R's glm.nb
    assert_allclose(table["statistic"][1], 2 * np.diff(table["llf"])[0])
