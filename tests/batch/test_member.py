import numpy as np
import pandas as pd
import pytest
from scipy import stats

import glmjax as gj
from tests.batch.members import CASES, COUNTS, DATA, NEW, POSITIVE, assert_close, batch_and_singles, case, quietly


@pytest.mark.parametrize("name", CASES)
def test_a_member_is_the_single_fit(name, tmp_path):
    fits, singles = case(name)
    for member, single in zip(fits, singles, strict=True):
        assert member.status == single.status
        assert member.classes == single.classes
        assert member.fittedvalues.index.equals(single.fittedvalues.index)
        for figure in ("params", "bse", "pvalues", "llf", "null_deviance", "fittedvalues", "resid_response"):
            assert_close(getattr(member, figure), getattr(single, figure))
    member, single = fits["v"], singles[1]
    assert pd.DataFrame(member.params).columns.equals(pd.DataFrame(single.params).columns)
    assert_close(member.drop1(), single.drop1())
    assert_close(member.marginal_effects(), single.marginal_effects())
    pd.testing.assert_series_equal(member.simulate(seed=0), single.simulate(seed=0), check_names=False)
    missing = [[line for line in str(each.summary()).splitlines() if "Missing" in line] for each in (member, single)]
    assert missing[0][0].split("Missing rows")[1].split()[0] == missing[1][0].split("Missing rows")[1].split()[0]
    member.save(tmp_path / "v.glmjax")
    loaded = gj.load(tmp_path / "v.glmjax", family=member.family if name == "inflated" else None)
    assert_close(loaded.predict(NEW), single.predict(NEW))


@pytest.mark.parametrize("name", CASES)
def test_likelihoods_and_criteria_are_the_single_fits(name):
    fits, singles = case(name)
    for figure in ("llf", "aic", "bic"):
        assert_close(getattr(fits, figure), [getattr(single, figure) for single in singles])


def test_criteria_count_estimated_shapes():
    fits, singles = batch_and_singles("x", COUNTS, "negative_binomial", {}, shape_method="ml")
    assert_close(fits.aic, [single.aic for single in singles])
    size = 1 / fits.family_params["alpha"]["u"]
    densities = stats.nbinom.logpmf(COUNTS["u"], size, size / (size + fits.predict()["u"]))
    assert fits.llf["u"] == pytest.approx(np.nansum(densities))
    assert fits["u"].aic == pytest.approx(fits.aic["u"])


def test_a_likelihood_with_a_dispersion_and_a_shape():
    fits, singles = batch_and_singles("x", POSITIVE * (COUNTS > 0), "tweedie", {})
    assert_close(fits.aic, [single.aic for single in singles])
    assert_close(fits[0].aic, singles[0].aic)


def test_likelihoods_of_saturated_invalid_and_shrunk_models():
    Y = np.array([[1.0, 1.0, np.nan], [2.5, 3.0, np.nan], [np.nan, 4.0, np.nan]])
    fits = quietly(gj.fit_many, [[0.0], [1.0], [2.0]], Y, "gaussian")
    residuals = np.array([-1, 2, -1]) / 6
    assert_close(fits.llf, [np.inf, stats.norm.logpdf(residuals, scale=residuals.std()).sum(), np.nan])
    assert np.isnan(fits.bic[2])
    with pytest.raises(ValueError, match="'2' is INVALID"):
        fits[2]
    fits, singles = batch_and_singles("x", POSITIVE, "gaussian", {"penalty": gj.ElasticNet(0.1)})
    assert_close(fits.llf, [single.llf for single in singles])
    assert fits.aic.isna().all()


def test_a_member_keeps_the_moderated_inference(tmp_path):
    rng = np.random.default_rng(3)
    Y = rng.negative_binomial(5, 0.1, (6, 150))
    Y[:3, 1] = 0
    Y[:, 2] = 0
    fits = quietly(gj.fit_many, np.repeat([[0.0], [1.0]], 3, axis=0), Y, "negative_binomial")
    limits = fits.conf_int()
    for j in range(3):
        member = fits[j]
        member.save(tmp_path / "member.glmjax")
        for fit in (member, gj.load(tmp_path / "member.glmjax")):
            for figure in ("params", "bse", "pvalues"):
                assert_close(getattr(fit, figure), getattr(fits, figure)[j])
            assert_close(fit.conf_int(), limits.loc[j], rtol=1e-5)
            assert "quasi-likelihood" in str(fit.summary())
    member = fits[0]
    assert member.family_params["alpha"] == fits.family_params["alpha"][0]
    assert_close(member.drop1()["p_value"], fits.test("x0", "wald")["p_value"][:1])
    with pytest.raises(ValueError, match="overdispersion as known"):
        member.drop1("chisq")


def test_a_member_without_overdispersion_has_a_summary():
    fits = gj.fit_many(
        [[0.0], [0], [0], [1], [1], [1]], [[4], [5], [5], [9], [8], [9]], "negative_binomial", cov_type="HC0"
    )
    assert fits[0].family_params == {"alpha": 0} and np.isnan(fits[0].family_params_bse["alpha"])
    assert "CONVERGED" in str(fits[0].summary())


def test_models_are_found_by_label_or_position():
    x = DATA[["depth"]]
    fits = gj.fit_many(x, COUNTS.set_axis(["a", "b", "a"], axis=1), "poisson")
    assert_close(fits["b"].params, fits.params.iloc[1])
    assert_close(fits[-1].params, fits.params.iloc[2])
    assert "b" in fits and "c" not in fits
    for key, error, message in [("a", KeyError, "0.*2"), ("c", KeyError, "'c'"), (3, IndexError, "has 3")]:
        with pytest.raises(error, match=message):
            fits[key]
    numbered = gj.fit_many(x, COUNTS.set_axis([2, 0, 7], axis=1), "poisson")
    assert_close(numbered[0].params, fits.params.iloc[1])
    with pytest.raises(KeyError, match="labelled 1"):
        numbered[1]


def test_a_member_notices_changed_responses():
    Y = COUNTS.to_numpy(copy=True)
    fits = gj.fit_many(DATA[["depth"]], Y, "poisson")
    Y[0, 1] += 1
    assert fits[0].converged
    with pytest.raises(ValueError, match="changed"):
        fits[1]


def test_a_row_without_trials_is_not_counted_as_missing():
    x = np.arange(6.0)[:, None]
    y = np.array([np.nan, np.nan, 1, 2, 1, 3])
    trials = [0, 4, 4, 4, 4, 4]
    for fit in gj.fit(x, y, "binomial", trials=trials), gj.fit_many(x, y[:, None], "binomial", trials=trials)[0]:
        assert (dict(fit.summary().facts)["Missing rows"], fit.nobs) == ("1 dropped", 4)
