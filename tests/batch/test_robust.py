import jax.numpy as jnp
import numpy as np
import pytest

import glmjax as gj
from tests.batch.members import CASES, COUNTS, DATA, POSITIVE, assert_close, batch_and_singles

ROBUST = {"HC1": {}, "HC3": {}, "cluster": {"groups": "site"}}


def assert_agree(fits, singles):
    for figure in ("bse", "pvalues"):
        assert_close(getattr(fits, figure), [getattr(single, figure) for single in singles], rtol=1e-5)
    assert_close(fits.conf_int(), np.vstack([single.conf_int() for single in singles]), rtol=1e-5)
    assert_close(fits.test("x")["p_value"], [single.wald_test("x")["p_value"] for single in singles], rtol=1e-5)
    assert_close(fits[1].bse, singles[1].bse, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "cov_type"), [(name, kind) for name in CASES for kind in ROBUST if (name, kind) != ("inflated", "HC3")]
)
def test_sandwiches_are_the_single_fits(name, cov_type):
    terms, Y, family, options = CASES[name]
    assert_agree(*batch_and_singles(terms, Y, family, options | {"cov_type": cov_type} | ROBUST[cov_type]))


@pytest.mark.parametrize("groups", [["site", "g"], DATA[["site", "g"]]], ids=["names", "frame"])
def test_clusters_in_two_ways_are_the_single_fits(groups):
    assert_agree(*batch_and_singles("x", COUNTS, "poisson", {"cov_type": "cluster", "groups": groups}))


def test_a_sandwich_replaces_quasi_likelihood_and_firths_profile():
    assert_agree(*batch_and_singles("x", COUNTS, "negative_binomial", {"cov_type": "HC0"}, shape_method="ml"))
    assert_agree(*batch_and_singles("x", COUNTS, "poisson", {"cov_type": "HC0", "penalty": gj.Firth()}))


def test_whites_covariance_on_a_design_for_each_model():
    X = np.random.default_rng(0).normal(size=(3, len(DATA), 2))
    Y = POSITIVE.fillna(1).to_numpy()
    fits = gj.fit_many(X, Y, "gaussian", intercept=False, cov_type="HC0")
    for x, y, errors in zip(X, Y.T, fits.bse, strict=True):
        inverse = np.linalg.pinv(x)
        assert_close(errors, np.linalg.norm(inverse * (y - x @ inverse @ y), axis=1))


def test_each_model_counts_its_own_clusters_and_a_row_without_one_is_dropped():
    Y = POSITIVE.assign(u=POSITIVE["u"].mask(DATA["site"].isin(["0", "1"])))
    options = {"cov_type": "cluster", "groups": DATA["site"].mask(DATA.index == "row20")}
    fits = gj.fit_many(DATA[["x"]], Y, "gaussian", **options)
    assert_agree(fits, [gj.fit(DATA[["x"]], Y[name], "gaussian", **options) for name in Y])
    assert fits.test("x")["df_resid"].tolist() == [9, 11, 11]


def test_a_model_without_a_sandwich_harms_no_other():
    lone = (DATA["g"] == "c") & (DATA.index != "row2")
    fits = gj.fit_many("~ g", POSITIVE.assign(u=POSITIVE["u"].mask(lone)), "gaussian", data=DATA, cov_type="HC3")
    with pytest.warns(gj.FitWarning, match="In 1 models cov_type='HC3' is not defined"):
        assert fits.bse.isna().all(axis=1).tolist() == [True, False, False]


def test_what_would_ignore_the_sandwich_is_refused():
    fits = gj.fit_many("~ x", COUNTS, "poisson", data=DATA, cov_type="HC0")
    for call in (lambda: fits.test("x", "lrt"), lambda: fits.conf_int(method="profile")):
        with pytest.raises(ValueError, match="would ignore cov_type='HC0'"):
            call()
    with pytest.raises(ValueError, match="single cluster"):
        gj.fit_many("~ x", COUNTS, "poisson", data=DATA, cov_type="cluster", groups=np.ones(len(DATA)))


def test_designs_on_an_accelerator_give_the_same_sandwiches(posing_as_gpu):
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(3, 30, 2)).astype(np.float32), rng.poisson(4, (30, 3))
    options = {"cov_type": "cluster", "groups": np.arange(30) // 3, "tol": 1e-12}
    with posing_as_gpu():
        errors = gj.fit_many(jnp.asarray(X), Y, "poisson", **options).bse
    np.testing.assert_allclose(errors, [gj.fit(X[j], Y[:, j], "poisson", **options).bse for j in range(3)], rtol=1e-9)
