"""A fit's figures where R has none to offer: closed forms, invariances and limits."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, special, stats

import glmjax as gj
from tests.results.samples import counts, frame, separated_frame, warned

DATA, SEPARATED = frame(), separated_frame()
RESPONSES = {"poisson": "count", "gaussian": "size", "negative_binomial": "spread", "multinomial": "label"}


@pytest.mark.parametrize("family", RESPONSES)
def test_frequency_weights_are_repeated_rows(family):
    formula, repeated = f"{RESPONSES[family]} ~ x + g", DATA.loc[DATA.index.repeat(DATA.k)]

    def both(**options):
        options["weights"] = "t"
        return gj.glm(formula, DATA, family, freq_weights="k", **options), gj.glm(formula, repeated, family, **options)

    weighted, long = both()
    whole = "params bse pvalues deviance null_deviance llf llnull aic bic scale pearson_chi2 nobs df_resid"
    for name in whole.split():
        assert_allclose(getattr(weighted, name), getattr(long, name), rtol=1e-6, err_msg=name)
    for name in ("fittedvalues", "resid_deviance", "resid_pearson", "leverage", "cooks_distance"):
        assert_allclose(getattr(weighted, name).loc[repeated.index], getattr(long, name), rtol=1e-6, err_msg=name)
    for ask in (
        lambda fit: fit.drop1(),
        lambda fit: fit.marginal_effects(),
        lambda fit: fit.predict_ci(DATA),
        lambda fit: fit.pseudo_rsquared("cox_snell"),
    ):
        assert_allclose(ask(weighted), ask(long), rtol=1e-6)
    for options in ({"cov_type": "HC1"}, {"cov_type": "HC3"}, {"cov_type": "cluster", "groups": "count"}):
        assert_allclose(*(fit.bse for fit in both(**options)), rtol=1e-6)
    if family == "gaussian":
        assert_allclose(weighted.conf_int(method="profile"), long.conf_int(method="profile"), rtol=1e-6)


def test_pseudo_r_squared():
    fit = gj.glm("event ~ x + g", DATA, "bernoulli")
    llf, null = (stats.bernoulli.logpmf(DATA.event, p).sum() for p in (fit.fittedvalues, DATA.event.mean()))
    cox_snell = 1 - np.exp(2 * (null - llf) / 80)
    assert fit.pseudo_rsquared("mcfadden") == pytest.approx(1 - llf / null)
    assert fit.pseudo_rsquared("cox_snell") == pytest.approx(cox_snell)
    assert fit.pseudo_rsquared("nagelkerke") == pytest.approx(cox_snell / (1 - np.exp(2 * null / 80)))
    assert gj.glm("size ~ x", DATA, "gaussian").pseudo_rsquared() == pytest.approx(DATA.x.corr(DATA["size"]) ** 2)
    with pytest.raises(ValueError, match="kind must be"):
        fit.pseudo_rsquared("adjusted")


def test_two_classes_are_a_logistic_regression():
    pair = [gj.glm("event ~ x + g", DATA, family, cov_type="HC3") for family in ("multinomial", "bernoulli")]
    for name in ("params", "bse", "deviance", "aic", "df_resid", "leverage", "cooks_distance", "resid_pearson"):
        assert_allclose(*(np.ravel(getattr(fit, name)) for fit in pair), rtol=1e-6, err_msg=name)
    assert_allclose(pair[0].predict_ci(DATA).xs(1, axis=1, level=1), pair[1].predict_ci(DATA), rtol=1e-6)


def test_the_baseline_changes_no_probability():
    first, other = (gj.glm("label ~ x", DATA, gj.families.multinomial(baseline=b)) for b in "uv")
    assert list(other.params) == ["u", "w"]
    pd.testing.assert_frame_equal(first.predict_ci(DATA), other.predict_ci(DATA), rtol=1e-6)
    assert_allclose(first.cooks_distance, other.cooks_distance, rtol=1e-6)
    assert first.leverage.sum() == pytest.approx(4)


def test_an_aliased_column_is_dropped_and_rows_that_need_it_are_nan():
    data = DATA.assign(both=DATA.x + DATA.z)
    fit = warned("'both' are aliased", "count ~ x + z + both", data, "poisson")
    without = gj.glm("count ~ x + z", data, "poisson")
    assert (fit.aliased, fit.converged, fit.df_resid) == (["both"], True, 77)
    assert fit.aic == pytest.approx(without.aic)
    for ask in (lambda f: f.params, lambda f: f.bse, lambda f: f.conf_int(method="profile")):
        assert_allclose(ask(fit), ask(without).reindex(fit.params.index), rtol=1e-7)
    assert_allclose(fit.predict_ci(data), without.predict_ci(data), rtol=1e-7)
    assert fit.drop1()["df"].tolist() == [0, 0, 0]
    assert fit.drop1()["p_value"].isna().all()
    assert "aliased" in str(fit.summary())
    with pytest.warns(gj.FitWarning, match="1 of 2 predictions are NaN") as caught:
        predicted = fit.predict(data[:2].assign(both=[data.both[0], 0]))
    assert caught[0].filename == __file__
    assert_allclose(predicted, [without.fittedvalues[0], np.nan])


@pytest.mark.parametrize(("family", "response"), [("bernoulli", "event"), ("poisson", "count")])
def test_a_separated_fit_is_its_limit(family, response):
    fit = warned(r"separated.*'g\[T.c\]'.*Firth", f"{response} ~ x + g", SEPARATED, family)
    rest, in_c = gj.glm(f"{response} ~ x + g", SEPARATED.query("g != 'c'"), family), SEPARATED.g == "c"
    assert (fit.status, fit.separated, fit.converged) == (gj.Status.SEPARATED, ["g[T.c]"], False)
    assert_allclose(fit.params, [*rest.params, -np.inf], rtol=1e-7)
    assert_allclose(fit.bse, [*rest.bse, np.nan], rtol=1e-7)
    assert_allclose([fit.deviance, fit.llf], [rest.deviance, rest.llf])
    for name in ("fittedvalues", "resid_deviance", "resid_pearson", "leverage"):
        assert_allclose(getattr(fit, name), getattr(rest, name).reindex(DATA.index, fill_value=0), rtol=1e-6)
    assert_allclose(fit.predict(SEPARATED), fit.fittedvalues)
    assert (fit.predict(SEPARATED, which="linear")[in_c] == -np.inf).all()
    assert_allclose(fit.predict_ci(SEPARATED)[~in_c], rest.predict_ci(), rtol=1e-6)
    assert fit.predict_ci(SEPARATED)["upper"][in_c].isna().all()
    assert (fit.simulate(0)[in_c] == 0).all()
    assert "-inf" in str(fit.summary())
    assert np.isnan(fit.wald_test("g")["p_value"])
    smaller = gj.glm(f"{response} ~ x", SEPARATED, family)
    assert fit.drop1().loc["g", "statistic"] == pytest.approx(smaller.deviance - rest.deviance)
    assert gj.anova(smaller, fit)["statistic"][1] == pytest.approx(smaller.deviance - rest.deviance)


def test_a_separated_coefficient_has_a_one_sided_profile_interval():
    """With m rows of zeros and no other coefficient, the deviance is 2 m exp(b)."""
    fit = warned("separated", "count ~ 0 + g", SEPARATED, "poisson")
    upper = np.log(stats.chi2.ppf(0.95, 1) / (2 * (SEPARATED.g == "c").sum()))
    assert_allclose(fit.conf_int(method="profile").loc["g[c]"], [-np.inf, upper])
    assert fit.conf_int().loc["g[c]"].isna().all()


def test_complete_separation():
    data = pd.DataFrame({"x": [-3, -2, -1, 1, 2, 3], "y": [0, 0, 0, 1, 1, 1]})
    fit = warned("separated", "y ~ x", data, "bernoulli")
    assert_allclose(fit.params, [np.nan, np.inf])
    assert (fit.deviance, fit.llf) == (0, 0)
    assert fit.predict(pd.DataFrame({"x": [-9, -1, 1, 9]})).tolist() == [0, 0, 1, 1]
    lower = fit.conf_int(method="profile").loc["x", "lower"]  # by symmetry the intercept is zero there
    assert -4 * special.log_expit(lower * np.arange(1, 4)).sum() == pytest.approx(stats.chi2.ppf(0.95, 1))
    assert "SEPARATED" in str(fit.summary())


def test_a_separated_multinomial_predicts_its_limit():
    fit = warned("separated", "label ~ g", SEPARATED, "multinomial")
    shares = pd.crosstab(SEPARATED.g, SEPARATED.label, normalize="index")
    assert fit.params.loc["g[T.c]", "w"] == -np.inf
    assert fit.params.loc["g[T.c]", "v"] == pytest.approx(np.log(shares.v / shares.u).diff(2)["c"])
    assert_allclose(fit.predict(SEPARATED), shares.loc[SEPARATED.g], atol=1e-9)
    assert_allclose(fit.fittedvalues, shares.loc[SEPARATED.g], atol=1e-9)
    assert_allclose(fit.linear_predictor, fit.predict(SEPARATED, which="linear"))
    se = np.sqrt((shares * (1 - shares)).div(SEPARATED.g.value_counts(), axis=0)).where(shares > 0)
    assert_allclose(fit.predict_ci(SEPARATED)["se"], se.loc[SEPARATED.g], rtol=1e-6)
    assert fit.llf == pytest.approx(special.xlogy(pd.crosstab(SEPARATED.g, SEPARATED.label), shares).to_numpy().sum())
    assert "-inf" in str(fit.summary())


def test_classes_that_gain_on_the_baseline_together_keep_their_odds():
    data = DATA.assign(label=DATA.label.mask((DATA.g == "c") & (DATA.label == "u"), "v"))
    band = warned("separated", "label ~ g", data, "multinomial").predict_ci({"g": "c"})
    labels = data.label[data.g == "c"]
    share = (labels == "v").mean()
    assert_allclose(band["mean"], [[0, share, 1 - share]], atol=1e-9)
    assert_allclose(band["se"], np.sqrt(share * (1 - share) / len(labels)) * np.array([[np.nan, 1, 1]]), rtol=1e-6)


def test_a_boundary_and_a_fit_cut_short_say_so():
    fit = warned("boundary", "count ~ g", SEPARATED, "poisson", link="identity")
    assert fit.status == gj.Status.BOUNDARY
    assert_allclose(fit.predict(SEPARATED), SEPARATED.groupby("g")["count"].transform("mean"), atol=1e-6)
    fit = warned("did not converge", "count ~ x", DATA, "poisson", max_iter=1)
    assert "did not converge" in str(fit.summary())
    with pytest.raises(ValueError, match="did not converge"):
        fit.drop1()


def test_an_invalid_mean_is_nan_with_a_warning():
    fit = gj.glm("count ~ z", DATA, "poisson", link="identity")
    with pytest.warns(gj.FitWarning, match="no valid mean"):
        assert fit.predict({"z": [2, -1e4 * np.sign(fit.params["z"])]}).isna().tolist() == [False, True]


def test_a_wide_fit_predicts_but_has_no_standard_errors(tmp_path):
    level = np.arange(8400) // 2
    y = np.random.default_rng(0).poisson(3, 8400) + 1
    X = sparse.csr_array((np.ones(8400), (np.arange(8400), level)))
    fit = gj.fit(X, y, "poisson", intercept=False)
    assert_allclose(fit.predict(X), y.reshape(-1, 2).mean(1)[level], rtol=1e-6)
    text = str(fit.summary())
    assert "no standard errors" in text
    assert "Only the first 2,000" in text
    for ask in (lambda: fit.bse, lambda: fit.leverage, fit.conf_int, fit.predict_ci):
        with pytest.raises(ValueError, match="at most 4,096"):
            ask()
    fit.save(tmp_path / "wide")
    assert str(gj.load(tmp_path / "wide").summary()) == text


def test_a_lasso_offers_no_inference():
    fit = gj.glm("count ~ x + z", DATA, "poisson", penalty=gj.ElasticNet(0.1))
    assert fit.pvalues.isna().all()
    assert "p-value" not in str(fit.summary())
    for ask in (fit.conf_int, fit.drop1, fit.predict_ci, fit.marginal_effects, lambda: fit.cooks_distance):
        with pytest.raises(ValueError, match="elastic net"):
            ask()


def test_a_saturated_fit_has_no_dispersion():
    fit = gj.glm("size ~ x", DATA[:2], "gaussian")
    assert fit.bse.isna().all()
    assert "no degrees of freedom" in str(fit.summary())


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        ("count ~ bs(x, df=4) + g", "poisson", {"exposure": "t", "cov_type": "HC1"}),
        ("spread ~ x", "negative_binomial", {}),
        ("label ~ x", "multinomial", {}),
        ("event ~ x", "bernoulli", {"solver": "lbfgs"}),
        ("count ~ x", counts, {}),
    ],
)
def test_a_fit_pickles(formula, family, options):
    fit = gj.glm(formula, DATA, family, **options)
    copy = pickle.loads(pickle.dumps(fit))
    assert str(copy.summary()) == str(fit.summary())
    assert copy.predict_ci(DATA).equals(fit.predict_ci(DATA))
    assert copy.drop1().equals(fit.drop1())


def test_changing_one_result_leaves_the_next_alone():
    fit = gj.glm("count ~ x", DATA, "poisson")
    params = fit.params
    params.index.name = "term"
    params.iloc[0] = np.nan
    assert fit.params.index.name is None and fit.conf_int().index.name is None
    assert fit.params.notna().all()
