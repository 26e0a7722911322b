"""Fits and inference against the figures that make.R stored."""

import functools
import json
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import stats

import glmjax as gj

HERE = Path(__file__).parent
R = json.loads((HERE / "figures.json").read_text())
TRIALS = {"trials": "total"}
CASES = {
    "gaussian_identity": ("bwt ~ lwt + C(race) + smoke", "birthwt", "gaussian", {"weights": "age"}),
    "gaussian_log": ("volume ~ np.log(girth) + np.log(height)", "trees", "gaussian", {"link": "log"}),
    "bernoulli_logit": ("low ~ age + C(race) + lwt * smoke", "birthwt", "bernoulli", {}),
    "bernoulli_cauchit": ("low ~ lwt + smoke", "birthwt", "bernoulli", {"link": "cauchit"}),
    "binomial_probit": ("menarche ~ age", "menarche", "binomial", TRIALS | {"link": "probit"}),
    "binomial_cloglog": ("menarche ~ age", "menarche", "binomial", TRIALS | {"link": "cloglog"}),
    "quasibinomial_logit": ("menarche ~ age", "menarche", "quasibinomial", TRIALS),
    "poisson_log": ("incidents ~ type + year + C(period)", "ships", "poisson", {"exposure": "service"}),
    "poisson_sqrt": ("count ~ spray", "insectsprays", "poisson", {"link": "sqrt"}),
    "quasipoisson_log": ("breaks ~ wool * tension", "warpbreaks", "quasipoisson", {}),
    "gamma_inverse": ("breaks ~ wool + tension", "warpbreaks", "gamma", {}),
    "inverse_gaussian": ("breaks ~ wool + tension", "warpbreaks", "inverse_gaussian", {}),
    "negative_binomial": ("days ~ eth + sex + age + lrn", "quine", "negative_binomial", {}),
    "tweedie_log": ("count ~ spray", "insectsprays", gj.families.tweedie(power=1.5), {}),
    "multinomial": ("sat ~ cont", "housing", "multinomial", {"weights": "freq"}),
}


def rows_of(case):
    name = CASES[case][1]
    return gj.datasets.ships().query("service > 0") if name == "ships" else pd.read_csv(HERE / f"data/{name}.csv")


def refit(case, formula=None, **options):
    own_formula, _, family, own_options = CASES[case]
    return gj.glm(formula or own_formula, rows_of(case), family, **own_options, **options)


fitted = functools.cache(refit)


def assert_figures(fit, figures):
    assert fit.converged
    for name, expected in figures.items():
        actual = np.ravel(fit.family_params[name] if name == "alpha" else getattr(fit, name))
        actual = actual[:8] if name == "fittedvalues" else actual
        expected = np.array(expected, float)  # R's NA is NaN
        if name == "pvalues":  # a tail magnifies its statistic's error, so compare logarithms
            actual, expected = np.log(actual + 1e-300), np.log(expected + 1e-300)
        assert_allclose(actual, expected, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize("case", CASES)
def test_fit(case):
    assert_figures(fitted(case), R["fits"][case])


def test_the_cases_cover_every_standard_family_and_link():
    assert len({fitted(case).family.name for case in CASES}) == 11
    assert len({fitted(case).link for case in CASES}) == 9


@pytest.mark.parametrize(
    ("case", "solver"), [("bernoulli_logit", "lbfgs"), ("gamma_inverse", "lbfgs"), ("poisson_log", optax.adam(0.05))]
)
def test_optax_reaches_the_same_fit(case, solver):
    assert_figures(refit(case, solver=solver), R["fits"][case])


def test_a_zero_truncated_poisson_as_typed_agrees_with_vgam():
    @gj.family(log_base_measure=lambda y: -gammaln(y + 1))
    def zero_truncated_poisson(eta):
        return jnp.log(jnp.exp(jnp.exp(eta)) - 1)

    fit = gj.glm("los ~ hmo + white + type2 + type3", gj.datasets.medpar(), zero_truncated_poisson)
    assert_figures(fit, R["truncated_poisson"])


@pytest.mark.parametrize("case", R["inference"])
class TestInference:
    @pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC2", "HC3", "cluster"])
    def test_robust_errors(self, case, cov_type):
        groups = np.arange(len(rows_of(case))) % 9 if cov_type == "cluster" else None
        fit = refit(case, cov_type=cov_type, groups=groups)
        assert_allclose(fit.bse, R["inference"][case]["robust"][cov_type], rtol=1e-6)

    def test_diagnostics(self, case):
        for name, expected in R["inference"][case]["rows"].items():
            assert_allclose(getattr(fitted(case), name)[:8], expected, rtol=1e-6, err_msg=name)

    def test_profile_intervals(self, case):
        assert_allclose(fitted(case).conf_int(method="profile"), R["inference"][case]["profile"], rtol=1e-6)

    def test_confidence_band(self, case):
        band = fitted(case).predict_ci(rows_of(case)[:8], alpha=0.1)
        assert list(band) == ["mean", "se", "lower", "upper"]
        assert_allclose(band, R["inference"][case]["band"], rtol=1e-6)

    def test_wald(self, case):
        fit, chi_square = fitted(case), R["inference"][case]["wald_last_two"]
        distribution, statistic = stats.chi2(2), chi_square
        if fit.family.dispersion:
            distribution, statistic = stats.f(2, fit.df_resid), chi_square / 2
        assert_allclose(
            fit.wald_test(list(fit.params.index[-2:])), [2, statistic, distribution.sf(statistic)], rtol=1e-6
        )


@pytest.mark.parametrize("case", R["drop1"])
def test_drop1(case):
    assert_allclose(fitted(case).drop1(), R["drop1"][case], rtol=1e-6)


def test_drop1_by_f():
    assert_allclose(fitted("gaussian_identity").drop1("F"), R["drop1_f"], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "case", "smaller"),
    [
        ("chi_square", "bernoulli_logit", ["low ~ 1", "low ~ age + smoke"]),
        ("f", "quasipoisson_log", ["breaks ~ wool", "breaks ~ wool + tension"]),
        ("negative_binomial", "negative_binomial", ["days ~ eth + sex"]),
    ],
)
def test_anova(name, case, smaller):
    table = gj.anova(*(refit(case, formula) for formula in smaller), fitted(case))
    assert_allclose(table[["df", "statistic", "p_value"]][1:], R["anova"][name], rtol=1e-6)
