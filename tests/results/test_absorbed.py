"""What a user does with a fit that has absorbed effects, against the same model with dummies."""

import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose

import glmjax as gj

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"worker": RNG.integers(20, size=300), "year": RNG.integers(2018, 2022, 300)})
DATA = DATA.assign(firm=[f"firm {k}" for k in 3 * (DATA.worker // 10) + RNG.integers(3, size=300)])  # two markets
DATA = DATA.assign(x=RNG.normal(size=300), kind=RNG.choice(["p", "q", "r"], 300))
DATA = DATA.assign(y=RNG.poisson(np.exp(2 + 0.3 * DATA.x + DATA.worker / 20)))
FORMULA = "y ~ x + kind | worker + firm"
SLOPES = ["x", "kind[T.q]", "kind[T.r]"]


@pytest.fixture(scope="module")
def absorbed():
    return gj.glm(FORMULA, DATA, "quasipoisson")


def with_dummies(**options):
    with pytest.warns(gj.FitWarning, match="aliased"):
        return gj.glm("y ~ x + kind + C(worker) + firm", DATA, "quasipoisson", **options)


def test_tests_intervals_and_diagnostics(absorbed):
    dummies = with_dummies()
    assert absorbed.params.index.tolist() == SLOPES
    assert_allclose(absorbed.cov_params(), dummies.cov_params().loc[SLOPES, SLOPES], rtol=1e-7)
    assert_allclose(absorbed.drop1("F"), dummies.drop1("F").loc[["x", "kind"]], rtol=1e-7)
    for hypothesis in ("kind", "x = 0.3, `kind[T.q]` = `kind[T.r]`"):
        assert_allclose(absorbed.wald_test(hypothesis), dummies.wald_test(hypothesis), rtol=1e-7)
    assert_allclose(absorbed.cooks_distance, dummies.cooks_distance, rtol=1e-6)
    assert_allclose(absorbed.predict_ci(DATA[:9]), dummies.predict_ci(DATA[:9]), rtol=1e-7)
    assert absorbed.null_deviance == pytest.approx(dummies.null_deviance)
    assert_allclose(gj.glm(FORMULA, DATA, "quasipoisson", cov_type="HC3").bse, with_dummies(cov_type="HC3").bse[SLOPES])


def test_a_profile_limit_is_where_the_deviance_has_risen_by_the_quantile():
    fit = gj.glm("y ~ x | worker + firm", DATA, "poisson")
    for limit in fit.conf_int(method="profile").loc["x"]:
        held = gj.glm("y ~ 1 | worker + firm", DATA, "poisson", offset=limit * DATA.x)
        assert held.deviance - fit.deviance == pytest.approx(3.841458820694124)


def test_anova_counts_the_effects_and_checks_the_nesting(absorbed):
    smaller = [gj.glm(formula, DATA, "quasipoisson") for formula in ("y ~ x", "y ~ x | worker")]
    expected = gj.anova(smaller[0], gj.glm("y ~ x + C(worker)", DATA, "quasipoisson"), with_dummies())
    assert_allclose(gj.anova(*smaller, absorbed), expected, rtol=1e-7)
    with pytest.raises(ValueError, match="not nested"):
        gj.anova(gj.glm("y ~ x | year", DATA, "quasipoisson"), absorbed)


def test_a_new_row_whose_effects_are_not_determined_is_nan(absorbed):
    new = pd.DataFrame({"x": 0.0, "kind": "p", "worker": [0, 0, 77], "firm": ["firm 1", "firm 4", "firm 1"]})
    with pytest.warns(gj.FitWarning) as caught:
        predicted = absorbed.predict(new, which="linear")
    assert_allclose(predicted, [absorbed.effects["worker"][0] + absorbed.effects["firm"]["firm 1"], np.nan, np.nan])
    assert "no training row has their worker" in str(caught[0].message)
    assert "chain of training rows" in str(caught[1].message)
    assert absorbed.effects["firm"][["firm 0", "firm 3"]].tolist() == [0, 0]


def test_a_saved_model_opens_whole(tmp_path):
    data = DATA.assign(y=DATA.y * (DATA.worker != 3))
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = gj.glm("y ~ x | worker + firm:year", data, "poisson", cov_type="cluster", groups="worker")
    fit.save(tmp_path / "model")
    loaded = gj.load(tmp_path / "model")
    assert str(loaded.summary()) == str(fit.summary())
    assert_allclose(loaded.predict(data), fit.fittedvalues)
    for term, effects in fit.effects.items():
        pd.testing.assert_series_equal(loaded.effects[term], effects)
    with pytest.raises(ValueError, match="effects' own variances"):
        loaded.predict_ci(data)


def test_singletons_are_counted_and_change_no_slope(absorbed):
    data = pd.concat([DATA, DATA[:2].assign(worker=[50, 51], y=4)], ignore_index=True)
    fit = gj.glm(FORMULA, data, "quasipoisson")
    assert (fit.n_singletons, absorbed.n_singletons, fit.df_resid) == (2, 0, absorbed.df_resid)
    assert_allclose([fit.params, fit.bse], [absorbed.params, absorbed.bse])
    assert all(text in str(fit.summary()) for text in ("worker, 22 effects", "Singletons"))


def test_a_logit_with_two_rows_in_a_group_doubles_the_conditional_estimate_and_warns():
    pairs = np.repeat([[0, 1], [1, 0]], [30, 10], axis=0)
    data = pd.DataFrame({"y": pairs.ravel(), "x": np.tile([0, 1], 40), "g": np.arange(80) // 2})
    with pytest.warns(gj.FitWarning, match=r"only 2\.0 observations for each finite effect"):
        assert gj.glm("y ~ x | g", data, "bernoulli").params["x"] == pytest.approx(2 * np.log(3))
    many = data.assign(y=10 + 10 * data.y)
    assert gj.glm("y ~ x | g", many, "binomial", trials=30, weights=0.01).converged  # without a warning


def test_labels_of_any_type_and_source_give_the_same_fit(absorbed, tmp_path):
    data = DATA.rename(columns={"firm": "the firm"}).assign(worker=pd.Timestamp(0) + pd.to_timedelta(DATA.worker, "D"))
    C = 3  # noqa: F841
    for formula in ("y ~ 0 + . - year | worker + `the firm`", "y ~ x + kind | C(worker) + I(`the firm`.str.upper())"):
        assert_allclose(gj.glm(formula, data, "quasipoisson").params, absorbed.params)
    expected = gj.glm("y ~ x | worker + firm:year", DATA, "poisson").params
    DATA.to_parquet(tmp_path / "rows.parquet", row_group_size=50)
    for source in (pl.from_pandas(DATA), pyarrow.dataset.dataset(tmp_path / "rows.parquet")):
        assert_allclose(gj.glm("y ~ x | worker + firm:year", source, "poisson").params, expected)


def test_plots_show_the_slopes(absorbed):
    assert [label.get_text() for label in gj.plots.coefficients(absorbed).axes[0].get_yticklabels()] == SLOPES
    assert len(gj.plots.diagnostics(absorbed).axes) == 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gj.glm(FORMULA, DATA, "poisson", penalty=gj.ElasticNet(1)), "with a penalty cannot absorb"),
        (lambda: gj.glm(FORMULA, DATA, "poisson", solver=optax.adam(0.1)), "solver other than"),
        (lambda: gj.glm(FORMULA, DATA, "poisson", dtype="float32"), "float32 cannot absorb"),
        (lambda: gj.glm("kind ~ x | firm", DATA, "multinomial"), "several linear predictors"),
        (lambda: gj.glm([FORMULA, "alpha ~ x"], DATA, "negative_binomial"), "several linear predictors"),
        (lambda: gj.path(FORMULA, data=DATA, family="poisson"), "path cannot absorb"),
        (lambda: gj.fit_many("~ x | firm", DATA[["y"]], "poisson", data=DATA), "batch of models cannot absorb"),
        (lambda: gj.scan(gj.glm(FORMULA, DATA, "poisson"), DATA[["year"]]), "no fit with absorbed"),
        (lambda: gj.glm(FORMULA, DATA, "poisson").marginal_effects(), "covariance of the absorbed effects"),
        (lambda: gj.glm("y ~ x | firm | year", DATA, "poisson"), "too many parts"),
        (lambda: gj.glm("y ~ x | 1", DATA, "poisson"), "no factor after"),
        (lambda: gj.glm("y ~ x | .", DATA, "poisson"), "name each factor"),
        (lambda: gj.glm("y ~ x | firm^year", DATA, "poisson"), "crossed with a colon"),
        (lambda: gj.glm("y ~ x | firm[x]", DATA, "poisson"), "not slopes"),
        (lambda: gj.glm("y ~ x | frim", DATA, "poisson"), "Did you mean 'firm'"),
        (lambda: gj.glm("y ~ x | y", DATA, "poisson"), "among its own predictors"),
        (lambda: gj.glm("y ~ x + (1 | firm)", DATA, "poisson"), "no random effects"),
    ],
)
def test_what_cannot_be_absorbed_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
