"""Joint models against the figures that joint.R stored."""

import functools
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.families import hurdle, truncated, zero_inflated

HERE = Path(__file__).parent
R = json.loads((HERE / "joint.json").read_text())
NB = "negative_binomial"
CASES = {
    "beta_logit": (["share ~ batch + temp", "precision ~ temp"], "gasoline", lambda: "beta", "logit"),
    "beta_probit": ("share ~ temp", "gasoline", lambda: "beta", "probit"),
    "beta_cloglog": ("share ~ temp", "gasoline", lambda: "beta", "cloglog"),
    "inflated_poisson": (
        ["art ~ fem + kid5 + ment", "zero ~ ment"],
        "biochemists",
        lambda: zero_inflated("poisson"),
        None,
    ),
    "inflated_negative_binomial": (["art ~ fem + ment", "zero ~ ment"], "biochemists", lambda: zero_inflated(NB), None),
    "hurdle_negative_binomial": (["art ~ fem + ment", "zero ~ kid5 + ment"], "biochemists", lambda: hurdle(NB), None),
    "truncated_negative_binomial": ("los ~ hmo + white", "medpar", lambda: truncated(NB, lower=1), None),
    "alpha": (["days ~ eth + age", "alpha ~ lrn + eth"], "quine", lambda: NB, None),
    "gaussian": (["volume ~ girth", "dispersion ~ girth"], "trees", lambda: "gaussian", None),
    "gamma": (["volume ~ girth", "dispersion ~ height"], "trees", lambda: "gamma", "log"),
}
# glmjax's columns are in the order of their first use, and R's in that of each formula.
R_ORDER = {
    "hurdle_negative_binomial": {"zero": ["Intercept", "kid5", "ment"]},
    "alpha": {"alpha": ["Intercept", "lrn[T.SL]", "eth[T.N]"]},
}


def rows_of(name):
    return getattr(gj.datasets, name)() if hasattr(gj.datasets, name) else pd.read_csv(HERE / f"data/{name}.csv")


def refit(case, **options):
    formula, name, family, link = CASES[case]
    return gj.glm(formula, rows_of(name), family(), link=link, **options)


fitted = functools.cache(refit)


def in_order_of_r(fit, order=()):
    """The estimates and standard errors of each predictor in turn, and then those of the shapes' logs."""
    params, bse = pd.DataFrame(fit.params), pd.DataFrame(fit.bse)
    rows = {name: order[name] if name in order else bse[name].dropna().index for name in bse}
    table = [np.column_stack([params[name][rows[name]], bse[name][rows[name]]]) for name in bse]
    shapes = [
        [np.log(fit.family_params[name]), se / fit.family_params[name]] for name, se in fit.family_params_bse.items()
    ]
    return np.vstack([*table, *shapes]).T


def assert_like_glmmtmb(fit, case):
    expected = R["template"][case]
    params, bse = in_order_of_r(fit, R_ORDER.get(case, ()))
    assert fit.converged
    assert_allclose(params, expected["params"], rtol=1e-6)
    assert_allclose(bse, expected["bse"], rtol=1e-5)
    assert_allclose([fit.llf, fit.aic], [expected["llf"], 2 * len(params) - 2 * expected["llf"]], rtol=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_fit(case):
    assert_like_glmmtmb(fitted(case), case)


@pytest.mark.parametrize(("case", "solver"), [("inflated_negative_binomial", "lbfgs"), ("gaussian", optax.adam(0.1))])
def test_optax_reaches_the_same_fit(case, solver):
    assert_like_glmmtmb(refit(case, solver=solver), case)


@pytest.mark.parametrize("link", R["ordinal"])
def test_ordinal(link):
    homes = rows_of("housing")
    homes["sat"] = pd.Categorical(homes["sat"], ["Low", "Medium", "High"], ordered=True)
    fit = gj.glm("sat ~ infl + cont", homes, "ordinal", link=link, freq_weights="freq")
    expected = R["ordinal"][link]
    assert list(fit.params.index) == ["infl[T.Low]", "infl[T.Medium]", "cont[T.Low]"]
    assert list(fit.thresholds.index) == ["Low|Medium", "Medium|High"]
    assert_allclose([*fit.params, *fit.thresholds], expected["params"], rtol=1e-6)
    # polr's Hessian is by finite differences.
    assert_allclose([*fit.bse, *fit.thresholds_bse], expected["bse"], rtol=1e-5)
    assert_allclose(fit.llf, expected["llf"], rtol=1e-10)
    assert_allclose(fit.predict(homes[:4])[["Low", "Medium", "High"]], expected["fitted"], rtol=1e-6)


def test_inference_agrees_with_pscl_and_sandwich():
    chemists = gj.datasets.biochemists()
    model = functools.partial(gj.glm, ["art ~ fem + ment", "zero ~ ment"], chemists, zero_inflated("poisson"))
    fit = model()
    expected = R["pscl"]
    assert_allclose(fit.fittedvalues[:6], expected["fitted"], rtol=1e-6)
    assert_allclose(fit.resid_pearson[:6], expected["pearson"], rtol=1e-6)
    table = fit.drop1()
    assert list(table.index) == [("mean", "fem"), ("mean", "ment"), ("zero", "ment")]
    assert_allclose(table["statistic"], expected["drop1"], rtol=1e-8)
    # pscl's Hessian is by finite differences of a thousandth, on a covariate that reaches 77.
    assert_allclose(in_order_of_r(model(cov_type="HC0"))[1], expected["HC0"], rtol=2e-3)
    clustered = model(cov_type="cluster", groups=np.arange(1, len(chemists) + 1) % 20)
    assert_allclose(in_order_of_r(clustered)[1], expected["cluster"], rtol=2e-3)


def test_a_typed_weibull_agrees_with_survreg():
    weibull = gj.family(
        lambda eta: -jnp.log(-eta),
        statistic=lambda y, k: y**k,
        log_base_measure=lambda y, k: jnp.log(k) + (k - 1) * jnp.log(y),
        ranges={"k": (0, np.inf)},
    )
    fit = gj.glm("volume ~ girth", rows_of("trees"), weibull, link="log")
    expected = R["weibull"]
    k = fit.family_params["k"]
    assert_allclose(
        [*fit.params / k, 1 / k, fit.llf], [*expected["coef"], expected["scale"], expected["llf"]], rtol=1e-8
    )
    assert_allclose(fit.family_params_bse["k"] / k, expected["log_scale_se"], rtol=1e-7)


def test_the_tweedie_power_is_the_maximum_likelihood_one():
    losses = rows_of("losses")
    fit = gj.glm("y ~ x", losses, "tweedie")
    expected = R["tweedie"]
    assert fit.converged
    assert_allclose([*fit.params, fit.family_params["power"]], [*expected["params"], expected["power"]], rtol=1e-7)
    assert_allclose([fit.llf, fit.aic], [expected["llf"], 8 - 2 * expected["llf"]], rtol=1e-10)
    assert_allclose(fit.family_params_bse["power"], expected["power_se"], rtol=1e-4)
    assert_allclose(fit.bse, gj.glm("y ~ x", losses, fit.family).bse, rtol=1e-7)  # at Pearson's dispersion


def test_an_ordinary_fit_shows_the_standard_error_of_its_shape():
    fit = gj.glm("days ~ eth + age", rows_of("quine"), NB)
    assert_allclose(fit.family_params_bse["alpha"], R["alpha_se"], rtol=1e-5)
    assert f"(std. error {R['alpha_se']:.4g})" in dict(fit.summary().facts)["alpha"]
