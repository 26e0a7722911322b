import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special

import glmjax as gj

R = json.loads((Path(__file__).parents[1] / "penalised_reference" / "figures.json").read_text())
medpar = gj.datasets.medpar().head(600)
X = medpar[["hmo", "white", "age80", "type2", "type3"]]
row = np.arange(600)
waiting = gj.family(lambda eta: -jnp.log(-eta), name="waiting")


@pytest.mark.parametrize(
    ("case", "response", "family", "penalty", "options"),
    [
        ("logistic_lasso", "died", "bernoulli", {}, {}),
        ("logistic_ridge", "died", "bernoulli", {"l1_ratio": 0, "standardize": True}, {}),
        ("poisson_factors", "los", "poisson", {"factors": [0, 2, 1, 0.5, 1.5]}, {}),
        (
            "poisson_net",
            "los",
            "poisson",
            {"l1_ratio": 0.4, "standardize": True},
            {"weights": 1 + row % 3, "offset": row % 5 / 10},
        ),
    ],
)
def test_elastic_nets_match_glmnet_with_exact_zeros(case, response, family, penalty, options):
    for strength, expected in zip(R["strengths"], R[case], strict=True):
        fit = gj.fit(X, medpar[response], family, penalty=gj.ElasticNet(strength, **penalty), **options)
        np.testing.assert_allclose(fit.params, expected, rtol=1e-6)


def test_factors_by_term_and_by_column():
    def params(factors):
        return gj.glm("los ~ C(type) + hmo", medpar, "poisson", penalty=gj.ElasticNet(0.1, factors=factors)).params

    by_name = params({"C(type)[T.3]": 50, "C(type)": 0})
    assert by_name.equals(params([0, 50, 1]))
    assert by_name["C(type)[T.3]"] == 0 != by_name["C(type)[T.2]"]


def test_strength_zero_is_no_penalty():
    fit = gj.fit(X, medpar.los, "poisson", penalty=gj.ElasticNet(0))
    assert fit.bse.equals(gj.fit(X, medpar.los, "poisson").bse)


def test_a_lasso_claims_no_inference():
    fit = gj.fit(X, medpar.los, "poisson", penalty=gj.ElasticNet(0.1))
    plain, text = str(gj.fit(X, medpar.los, "poisson").summary()), str(fit.summary())
    assert "p-value" in plain and "p-value" not in text and "elastic net" in text
    assert fit.pvalues.isna().all()
    for method in (fit.conf_int, fit.drop1, fit.cov_params):
        with pytest.raises(ValueError, match=r"elastic.net"):
            method()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((-1,), "not negative"),
        ((np.array(-1.0),), "not negative"),
        ((np.nan,), "finite"),
        (([0.1, 0.2],), "gj.path"),
        (("0.1",), "one number"),
        ((1, 1.5), "l1_ratio"),
        ((1, "lasso"), "l1_ratio"),
        ((1, 1, None, "no"), "True or False"),
    ],
)
def test_bad_elastic_nets_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        gj.ElasticNet(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": gj.ElasticNet(1, factors=[1, 1])}, "2 factors for 5 columns"),
        ({"penalty": gj.ElasticNet(1, factors={"whit": 1})}, "Did you mean 'white'"),
        ({"penalty": gj.ElasticNet(1, factors={"Intercept": 1})}, "no penalised column"),
        ({"penalty": gj.ElasticNet(1, factors={"hmo": -1})}, "not negative"),
        ({"penalty": gj.ElasticNet(1), "solver": "lbfgs"}, "cannot set coefficients to zero"),
        ({"penalty": gj.ElasticNet(1, 0.5), "solver": optax.adam(0.1)}, "cannot set coefficients to zero"),
        ({"penalty": gj.ElasticNet(1), "cov_type": "HC0"}, "no standard errors"),
        ({"penalty": "l1"}, "gj.ElasticNet"),
        ({"penalty": gj.Firth(), "link": "probit"}, "linear in eta"),
        ({"penalty": gj.Firth(), "family": "multinomial"}, "scalar family"),
    ],
)
def test_combinations_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gj.fit(X, medpar.died, **{"family": "bernoulli"} | options)


def test_separation_by_an_unpenalised_column_is_named():
    with pytest.raises(ValueError, match=r"'copy'.*positive factor"):
        gj.fit(X.assign(copy=medpar.died), medpar.died, "bernoulli", penalty=gj.ElasticNet(1, factors={"copy": 0}))


separated = medpar.assign(long=1.0 * (medpar.los > 20), died=medpar.died * (medpar.los <= 20))


@pytest.mark.parametrize(
    ("case", "formula", "data", "family"),
    [
        ("firth_logistic", "died ~ hmo + white + age80", medpar, "bernoulli"),
        ("firth_separated", "died ~ hmo + age80 + long", separated, "bernoulli"),
        ("firth_poisson", "died ~ hmo + age80 + long", separated, "poisson"),
    ],
)
def test_firth_matches_brglm2(case, formula, data, family):
    fit = gj.glm(formula, data, family, penalty=gj.Firth())
    np.testing.assert_allclose(fit.params, R[case]["params"], rtol=1e-6)
    np.testing.assert_allclose(fit.bse, R[case]["bse"], rtol=1e-6)


def test_the_separation_warning_points_to_firth():
    with pytest.warns(gj.FitWarning, match=r"gj\.Firth\(\)"):
        gj.glm("died ~ long", separated, "bernoulli")


def test_firth_unbiases_an_exponential_rate_in_a_users_family():
    y, group = np.random.default_rng(0).exponential(size=12), np.repeat([0, 1], [5, 7])
    fit = gj.fit(np.eye(2)[group], y, waiting, False, penalty=gj.Firth())
    np.testing.assert_allclose(-fit.params, [4 / y[:5].sum(), 6 / y[5:].sum()], rtol=1e-7)


def test_firth_for_gamma_under_the_inverse_link_uses_the_dispersion():
    y, group = np.random.default_rng(0).gamma(3, size=12), np.repeat([0, 1], [5, 7])
    sizes, totals = np.bincount(group), np.bincount(group, y)

    def rates(dispersion):
        return (sizes - dispersion) / totals

    dispersion = optimize.fixed_point(lambda value: ((y * rates(value)[group] - 1) ** 2).sum() / 10, 0.3, xtol=1e-12)
    fit = gj.fit(np.eye(2)[group], y, "gamma", False, link="inverse", penalty=gj.Firth())
    np.testing.assert_allclose([*fit.params, fit.scale], [*rates(dispersion), dispersion], rtol=1e-7)


def test_firth_leaves_least_squares_alone():
    expected = np.linalg.lstsq(np.c_[np.ones(600), X], medpar.los)[0]
    np.testing.assert_allclose(gj.fit(X, medpar.los, "gaussian", penalty=gj.Firth()).params, expected, rtol=1e-8)


def test_firth_with_a_dispersion_on_separated_data():
    fit = gj.glm("died ~ 0 + C(long)", separated, "quasipoisson", penalty=gj.Firth())
    cells = separated.groupby("long").died
    np.testing.assert_allclose(np.exp(fit.params), (cells.sum() + fit.scale / 2) / cells.size(), rtol=1e-6)


@pytest.mark.parametrize(("n", "edge"), [(30, 0.3), (20_000, 0.3), (90, np.inf)])
def test_firth_on_completely_separated_data_solves_the_adjusted_score(n, edge):
    design = np.c_[np.ones(n), np.random.default_rng(0).normal(size=(n, 3))]
    y = 1.0 * (design[:, 1] > edge)
    fit = gj.fit(design[:, 1:], y, "bernoulli", penalty=gj.Firth())
    mean = special.expit(design @ fit.params.to_numpy())
    covariance = np.linalg.inv(design.T * mean * (1 - mean) @ design)
    leverage = mean * (1 - mean) * (design @ covariance * design).sum(1)
    score = design.T @ (y - mean + leverage * (0.5 - mean))
    assert fit.converged and score @ covariance @ score < 1e-12


def test_firth_is_refused_where_the_dispersion_is_zero():
    x = np.arange(20.0)
    with pytest.raises(ValueError, match="Every row is separated"):
        gj.fit(x, x > 9, "quasibinomial", penalty=gj.Firth())
