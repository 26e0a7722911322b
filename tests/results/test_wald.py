"""Where Wald figures hold, and the distribution that they are referred to."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import glmjax as gj
from glmjax import plots
from glmjax.results.fit import model_of
from tests.results.samples import frame, warned

DATA = frame()
GROUPS = np.arange(len(DATA)) % 7
# Under the identity link the mean of level a is 0, on the edge, and that of level b is 11 / 4.
EDGE = pd.DataFrame({"g": list("aaaabbbb"), "y": [0, 0, 0, 0, 1, 3, 2, 5], "k": [0, 1, 2, 3] * 2})


def on_edge(**options):
    return warned("are NaN.*drop1", "y ~ g", EDGE, "poisson", link="identity", **options)


def reloaded(fit, folder):
    fit.save(folder / "model")
    return gj.load(folder / "model")


@pytest.mark.parametrize(("response", "family"), [("count", "poisson"), ("size", "gaussian")])
def test_clustered_figures_have_a_degree_of_freedom_fewer_than_the_clusters(response, family, tmp_path):
    fitted = gj.glm(f"{response} ~ x + g", DATA, family, cov_type="cluster", groups=GROUPS)
    distribution = stats.t(6)
    levels = fitted.params[-2:]
    f = levels @ np.linalg.solve(fitted.cov_params().iloc[-2:, -2:], levels) / 2
    for fit in (fitted, reloaded(fitted, tmp_path)):
        assert_allclose(fit.pvalues, 2 * distribution.sf(abs(fit.tvalues)))
        assert_allclose(fit.conf_int(0.1)["upper"], fit.params + distribution.isf(0.05) * fit.bse)
        assert_allclose(fit.wald_test("g"), [2, f, stats.f(2, 6).sf(f)])
        assert_allclose(fit.drop1().loc["g"], fit.wald_test("g"))
        assert "t" in fit.summary().header and "on 6 df" in fit.summary().notes[-1]

        origin = fit.predict_ci({"x": 0, "g": "a"})[["lower", "upper"]].iloc[0]
        assert_allclose(np.log(origin) if family == "poisson" else origin, fit.conf_int().loc["Intercept"])
        effects = fit.marginal_effects(DATA)
        assert_allclose(effects["upper"], effects["effect"] + distribution.isf(0.025) * effects["se"])


def test_a_cluster_without_a_row_in_the_fit_is_not_counted():
    data = DATA.assign(x=DATA.x.mask(GROUPS == 0), weight=1.0 * (GROUPS != 1))
    fit = gj.glm("count ~ x", data, "poisson", weights="weight", cov_type="cluster", groups=GROUPS)
    assert_allclose(fit.pvalues, 2 * stats.t(4).sf(abs(fit.tvalues)))


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}, {"cov_type": "cluster", "groups": "k"}])
def test_a_mean_on_its_edge_leaves_no_wald_figure(options, tmp_path):
    fitted = on_edge(**options)
    assert fitted.leverage.isna().all() and fitted.cooks_distance.isna().all()
    for fit in (fitted, reloaded(fitted, tmp_path)):
        band = fit.predict_ci(EDGE)
        effects = fit.marginal_effects(EDGE)
        figures = [fit.bse, fit.pvalues, fit.cov_params(), fit.conf_int(), fit.wald_test("g")["p_value"]]
        figures += [fit.drop1("wald")["p_value"], band.drop(columns="mean"), effects.drop(columns="effect")]
        assert all(np.isnan(np.asarray(figure)).all() for figure in figures)
        assert_allclose(band["mean"], np.repeat([0, 2.75], 4), atol=1e-8)
        assert fit.summary().header == ["", "estimate"]


def test_an_older_file_holds_a_covariance_that_is_withheld(tmp_path):
    fit = on_edge()
    model_of(fit)._covariance_root = np.eye(2)
    assert reloaded(fit, tmp_path).bse.isna().all()


def test_likelihood_ratios_still_work_on_the_edge():
    def rise(difference):
        """In the deviance, with the mean of level a at its best for this difference."""
        low = max(11 / 8 - difference, 0)
        return 2 * (11 * np.log(2.75 / (low + difference)) + 4 * (2 * low + difference) - 11)

    fit = on_edge()
    reach = stats.chi2(1).isf(0.05)
    difference = [optimize.brentq(lambda value: rise(value) - reach, 2.75, end) for end in (0, 9)]
    assert_allclose(fit.conf_int(method="profile"), [[0, reach / 8], difference], atol=1e-6)
    assert_allclose(fit.drop1()["statistic"], rise(0))


def test_a_plot_on_the_edge_claims_no_interval():
    fit = on_edge()
    assert plots.coefficients(fit).axes[0].get_xlabel() == "Estimate"
    assert len(plots.diagnostics(fit).axes) == 3


def test_a_batch_withholds_the_same_figures():
    with pytest.warns(gj.FitWarning):
        fits = gj.fit_many(EDGE[["g"]] == "b", np.c_[EDGE.y, EDGE.y + 1], "poisson", link="identity")
    assert np.isnan(fits.bse).all(axis=1).tolist() == [True, False]
    assert fits.test(1, "wald")["p_value"].isna().tolist() == [True, False]


def test_the_edge_shows_beside_separation(tmp_path):
    data = pd.DataFrame({"g": np.repeat(["a", "b", "c"], 4), "y": [1, 1, 1, 1, 1, 0, 1, 0, 0, 0, 0, 0]})
    fit = warned("separated.*on the boundary", "y ~ g", data, "bernoulli", link="log")
    assert fit.status == gj.Status.SEPARATED and fit.bse.isna().all()
    assert reloaded(fit, tmp_path).summary() == fit.summary()


def test_every_mean_on_the_edge():
    fit = warned("on the boundary", "y ~ k", EDGE.assign(y=0), "poisson", link="identity")
    assert fit.status == gj.Status.BOUNDARY and fit.bse.isna().all()


def test_a_shape_parameter_on_its_edge_keeps_the_standard_errors():
    data = EDGE.assign(y=[2, 3, 2, 3, 5, 6, 5, 6])
    fit = warned("edge of a shape", "y ~ g", data, "negative_binomial")
    assert fit.status == gj.Status.BOUNDARY
    assert_allclose(fit.bse, np.sqrt([1 / 10, 1 / 10 + 1 / 22]), rtol=1e-6)
