"""What a fitted joint model can do, against closed forms and numerical derivatives."""

import functools

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.families import hurdle, truncated, zero_inflated

DATA = gj.datasets.biochemists().assign(grade=lambda d: d.art.clip(upper=2), n=lambda d: d.art + 1 + d.index % 3)
CELLS = [("Intercept", "mean"), ("kid5", "mean"), ("ment", "mean"), ("Intercept", "zero"), ("ment", "zero")]


@functools.cache
def inflated():
    return gj.glm(["art ~ kid5 + ment", "zero ~ ment"], DATA, zero_inflated("poisson"))


def parts(theta, data):
    return np.exp(theta[0] + theta[1] * data.kid5 + theta[2] * data.ment), special.expit(
        theta[3] + theta[4] * data.ment
    )


def delta_method(function):
    fit = inflated()
    theta = np.array([fit.params.loc[cell] for cell in CELLS])
    gradient = np.array([function(theta + step) - function(theta - step) for step in 1e-6 * np.eye(5)]).T / 2e-6
    return function(theta), np.sqrt(((gradient @ fit.cov_params().loc[CELLS, CELLS].to_numpy()) * gradient).sum(-1))


def test_bands_and_marginal_effects_follow_the_delta_method():
    def means(theta, data=DATA[:5]):
        rate, zero = parts(theta, data)
        return np.asarray(rate * (1 - zero))

    def average_slope(theta):
        rate, zero = parts(theta, DATA)
        return (rate * (1 - zero) * (theta[2] - zero * theta[4])).mean()

    band = inflated().predict_ci(DATA[:5])
    mean, se = delta_method(means)
    assert_allclose([band["mean"], band["se"]], [mean, se], rtol=1e-6)
    assert_allclose([mean - band["lower"], band["upper"] - mean], [1.96 * se] * 2, rtol=0.15)
    assert_allclose(inflated().marginal_effects().loc["ment", ["effect", "se"]], delta_method(average_slope), rtol=1e-6)


def test_a_profile_limit_is_where_the_likelihood_ratio_is_critical():
    fit = inflated()

    def loss(others, held):
        rate, zero = parts([*others, held], DATA)
        return -np.log(zero * (DATA.art == 0) + (1 - zero) * stats.poisson.pmf(DATA.art, rate) + 1e-300).sum()

    start = [fit.params.loc[cell] for cell in CELLS[:4]]
    limits = fit.conf_int(method="profile")
    for limit in limits.loc[("ment", "zero")]:
        lowest = optimize.minimize(loss, start, args=(limit,)).fun
        assert_allclose(2 * (lowest + fit.llf), stats.chi2.ppf(0.95, 1), rtol=1e-5)
    assert limits.loc[("kid5", "zero")].isna().all()


def test_wald_tests_name_a_parameter_or_take_all():
    fit = inflated()
    assert fit.wald_test("ment")["df"] == 2
    assert_allclose(fit.wald_test("ment", parameter="zero")["statistic"], fit.tvalues.loc["ment", "zero"] ** 2)
    assert_allclose(fit.drop1("wald")["statistic"], [fit.tvalues.loc[CELLS[j]] ** 2 for j in (1, 2, 4)])
    apart = gj.glm(["art ~ kid5 + ment", "zero ~ phd + ment"], DATA, zero_inflated("poisson"))
    cells = [("kid5", "mean"), ("phd", "zero")]
    variance = apart.cov_params().loc[cells, cells].to_numpy() @ [1, -1] @ [1, -1]
    difference = apart.params.loc[cells[0]] - apart.params.loc[cells[1]]
    assert_allclose(apart.wald_test("kid5 = phd")[["df", "statistic"]], [1, difference**2 / variance])
    assert apart.wald_test("kid5 = ment").equals(apart.wald_test("kid5 = ment", parameter="mean"))
    with pytest.raises(ValueError, match="'ment' is in 2 of them"):
        apart.wald_test("kid5 + phd = ment")
    with pytest.raises(ValueError, match="It has 'mean', 'zero'"):
        fit.wald_test("ment", parameter="alpha")
    terms = gj.glm(["art ~ fem * mar", "zero ~ fem"], DATA, zero_inflated("poisson")).drop1("wald").index
    assert list(terms) == [("mean", "fem:mar"), ("zero", "fem")]


def test_anova_takes_an_ordinary_fit_as_the_smallest():
    rows = DATA[DATA.ment > 0]
    plain = gj.glm("ment ~ phd", rows, "gamma", link="log")
    constant, varying = (
        gj.glm(["ment ~ phd", f"dispersion ~ {terms}"], rows, "gamma", link="log") for terms in ("1", "fem")
    )
    table = gj.anova(plain, varying)
    assert_allclose(table["llf"], [constant.llf, varying.llf], rtol=1e-10)
    for each in (table, gj.anova(constant, varying)):
        assert_allclose(each.loc[1, ["df", "statistic"]], [1, 2 * (varying.llf - constant.llf)], rtol=1e-6)
    with pytest.raises(ValueError, match="not nested"):
        gj.anova(gj.glm("ment ~ kid5", rows, "gamma", link="log"), varying)


@pytest.mark.parametrize(
    ("formula", "family", "link"),
    [
        (["art ~ ment", "zero ~ ment"], lambda: zero_inflated("poisson"), None),
        (["art ~ ment", "alpha ~ fem"], lambda: "negative_binomial", None),
        (["phd ~ ment", "dispersion ~ ment"], lambda: "gamma", "log"),
        (["grade ~ ment"], lambda: "ordinal", None),
    ],
)
def test_simulated_responses_have_normal_quantile_residuals(formula, family, link):
    fit = gj.glm(formula, DATA, family(), link=link)
    draws = fit.simulate(1)
    again = gj.glm(formula, DATA.assign(**{draws.name: draws}), family(), link=link)
    assert (abs(again.params - fit.params) <= 4 * fit.bse.fillna(0)).to_numpy().all()
    assert stats.kstest(again.resid_quantile(), "norm").pvalue > 0.01


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize(
    "make",
    [
        inflated,
        lambda: gj.glm("grade ~ ment + fem", DATA, "ordinal", link="probit"),
        lambda: gj.glm("grade ~ ment", DATA, zero_inflated("negative_binomial")),  # on the edge
        lambda: gj.glm(["art ~ ment", "zero ~ grade"], DATA, hurdle("poisson")),  # separated
        lambda: gj.glm("art ~ ment", DATA[DATA.art > 0], truncated("binomial", 1, trials="n")),
    ],
)
def test_a_saved_model_is_whole(make, tmp_path):
    fit = make()
    fit.save(tmp_path / "model")
    loaded = gj.load(tmp_path / "model")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.predict_ci(DATA[-5:]), fit.predict_ci(DATA[-5:]))


def test_a_saved_map_of_ones_own_must_be_passed_again(tmp_path):
    link = gj.Link.to_eta(lambda rate: rate / 2)
    fit = gj.glm("art ~ ment", DATA, "poisson", link=link)
    fit.save(tmp_path / "model")
    assert_allclose(gj.load(tmp_path / "model", link=link).predict(DATA), fit.fittedvalues)
    for other, message in ((None, "link of its own"), (gj.Link.to_eta(lambda rate: rate / 3), "values differ")):
        with pytest.raises(ValueError, match=message):
            gj.load(tmp_path / "model", link=other)


def test_plots_show_the_responses_mean():
    fit = inflated()
    line = gj.plots.curve(fit, "ment", at={"kid5": 0}).axes[0].lines[-1]
    assert_allclose(line.get_ydata(), fit.predict({"ment": line.get_xdata(), "kid5": 0 * line.get_xdata()}))
    labels = [label.get_text() for label in gj.plots.coefficients(fit).axes[0].get_yticklabels()]
    assert labels == ["kid5 (mean)", "ment (mean)", "ment (zero)"]
    assert gj.plots.diagnostics(fit).axes[0].get_ylabel() == "Quantile residual"


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.resid_deviance, "no deviance"),
        (lambda fit: fit.leverage, "no hat matrix"),
        (lambda fit: fit.cooks_distance, "no hat matrix"),
        (lambda fit: fit.pseudo_rsquared(), "mcfadden"),
        (lambda fit: fit.drop1("F"), 'Use test="chisq"'),
    ],
)
def test_what_needs_a_saturated_fit_is_refused(ask, message):
    assert np.isnan(inflated().deviance)
    with pytest.raises(ValueError, match=message):
        ask(inflated())


@pytest.mark.parametrize(
    ("smaller", "larger"), [("kid5", "C(kid5)"), ("ment", "poly(ment, 2)"), ("ment", "center(ment) + phd")]
)
def test_ordinal_models_are_nested_up_to_a_constant(smaller, larger):
    fits = [gj.glm(f"grade ~ {terms}", DATA, "ordinal") for terms in (smaller, larger)]
    assert gj.anova(*fits)["statistic"][1] == pytest.approx(2 * (fits[1].llf - fits[0].llf), abs=1e-6)
    with pytest.raises(ValueError, match="not nested"):
        gj.anova(gj.glm("grade ~ fem", DATA, "ordinal"), fits[1])


def test_a_wald_test_of_a_column_that_its_parameter_lacks_is_refused():
    with pytest.raises(ValueError, match=r"'kid5' has no coefficient here. Name some of Intercept, ment"):
        inflated().wald_test(["ment", "kid5"], parameter="zero")


def test_known_values_of_new_rows_must_be_in_range():
    family = gj.families.negative_binomial(alpha="phd")
    for fit in (gj.glm("art ~ ment", DATA, family), gj.fit_many("~ ment", ["art"], family, data=DATA)):
        assert np.isfinite(fit.predict({"ment": [1], "phd": [3.0]})).all(axis=None)
        with pytest.raises(ValueError, match=r"alpha of family negative_binomial must be .* not -3"):
            fit.predict({"ment": [1], "phd": [-3.0]})


def test_a_repeated_response_may_be_quoted():
    quoted, plain = (gj.glm([f"{left} ~ ment", "grade ~ phd"], DATA, "multinomial") for left in ("`grade`", "grade"))
    assert_allclose(quoted.params, plain.params)
