"""Shape parameters, bound for each model or estimated."""

import warnings

import numpy as np
import pytest
from scipy import optimize, stats

import glmjax as gj
from glmjax.families import negative_binomial


def cox_reid_alpha(design, y):
    """The maximum of the adjusted profile likelihood, by SciPy and a Newton fit written out."""

    def loss(log_alpha):
        alpha, params = np.exp(log_alpha), np.linalg.lstsq(design, np.log(y + 0.5))[0]
        for _ in range(40):
            mean = np.exp(design @ params)
            information = design.T * (mean / (1 + alpha * mean)) @ design
            params = params + np.linalg.solve(information, design.T @ ((y - mean) / (1 + alpha * mean)))
        return np.linalg.slogdet(information)[1] / 2 - stats.nbinom.logpmf(y, 1 / alpha, 1 / (1 + alpha * mean)).sum()

    return np.exp(optimize.minimize_scalar(loss, bounds=(-5, 3), options={"xatol": 1e-9}).x)


def test_cox_reid_is_the_default_and_matches_scipy(X, overdispersed, quietly):
    Y, design, treated = overdispersed, np.column_stack([np.ones(40), X]), X[:, 1] == 1
    Y[~treated, 2], Y[:, 3], Y[:, 4], Y[:, 5] = 0, 0, 5, -1
    fits = quietly(gj.fit_many, X, Y, "negative_binomial")
    expected = [*(cox_reid_alpha(design, y) for y in Y.T[:2]), cox_reid_alpha(design[treated, :2], Y[treated, 2])]
    np.testing.assert_allclose(fits.family_params["alpha"], [*expected, np.nan, 0, np.nan], rtol=1e-5)
    assert [str(s) for s in fits.status[1:]] == ["CONVERGED", "SEPARATED", "SEPARATED", "CONVERGED", "INVALID"]
    p_values = fits.test(2)["p_value"]
    assert p_values[2] < 1e-4 and np.isnan(p_values[3])


def test_maximum_likelihood_is_the_single_fits(X, overdispersed, same_as_single):
    fits = same_as_single(X, overdispersed[:, :3], "negative_binomial", wald=False, many={"shape_method": "ml"})
    single = gj.fit(X, overdispersed[:, 2], "negative_binomial")
    assert fits.family_params["alpha"][2] == pytest.approx(single.family_params["alpha"], rel=1e-6)


def test_under_the_canonical_link_errors_include_the_shapes(X, overdispersed, same_as_single):
    Y = overdispersed[:, :2]
    fits = same_as_single(X, Y, "negative_binomial", link="canonical", wald=False, many={"shape_method": "ml"})
    np.testing.assert_allclose(fits.bse[1], gj.fit(X, Y[:, 1], "negative_binomial", link="canonical").bse, rtol=1e-5)
    np.testing.assert_allclose(fits.test(1)["statistic"], fits.tvalues[:, 1] ** 2, rtol=1e-6)
    np.testing.assert_allclose(fits.pvalues, 2 * stats.t.sf(abs(fits.tvalues), 37))


def test_an_alpha_of_zero_is_ordinary(X, overdispersed):
    overdispersed[:, 0] = 5 + np.arange(40) % 3
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        fits = gj.fit_many(X, overdispersed, "negative_binomial")
    assert fits.family_params["alpha"][0] == 0 and fits.converged.all()
    poisson = gj.fit_many(X, overdispersed, "poisson")
    np.testing.assert_allclose(fits.params[0], poisson.params[0], atol=1e-8)
    np.testing.assert_allclose(fits.bse[0], poisson.bse[0], rtol=1e-6)


def test_a_value_for_each_model(X, overdispersed):
    alpha, design = np.linspace(0, 2, 6), np.column_stack([np.ones(40), X])
    fits = gj.fit_many(X, overdispersed, negative_binomial(alpha=alpha))
    mean = np.exp(design @ fits.params.T)
    np.testing.assert_allclose(design.T @ ((overdispersed - mean) / (1 + alpha * mean)), 0, atol=1e-6)
    np.testing.assert_array_equal(fits.family_params["alpha"], alpha)


def test_progress_is_shown_on_request(X, counts, overdispersed, capsys):
    gj.fit_many(X, counts, "poisson")
    assert not capsys.readouterr().err
    gj.fit_many(X, counts, "poisson", progress=True)
    assert "100%" in capsys.readouterr().err
    gj.fit_many(X, overdispersed, "negative_binomial", progress=True)
    assert "passes" in capsys.readouterr().err


def test_cox_reid_is_refused_with_a_penalty(X, overdispersed):
    with pytest.raises(ValueError, match="unpenalised"):
        gj.fit_many(X, overdispersed, "negative_binomial", shape_method="cox_reid", penalty=gj.ElasticNet(1, 0))
