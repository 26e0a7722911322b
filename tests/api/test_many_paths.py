"""`path` and `cross_validate` of many responses, against the same calls on one."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glmjax as gj

_rng = np.random.default_rng(0)
X = pd.DataFrame(_rng.normal(size=(80, 4)), columns=list("abcd")).rename("t{}".format)
SPIKES = pd.DataFrame(_rng.poisson(np.exp(X[["a", "b", "c"]] * [1, 0.3, 0])), X.index, ["n1", "n2", "n3"])
SPIKES = SPIKES.mask((X.index == "t4")[:, None] & (SPIKES.columns == "n2"))


def test_each_response_gets_its_own_strength():
    exposure = pd.DataFrame(np.random.default_rng(1).uniform(1, 2, SPIKES.shape), X.index, SPIKES.columns)
    options = {"strengths": 6, "folds": 3, "weights": 2.0}
    cv = gj.cross_validate(X, SPIKES[::-1], "poisson", exposure=exposure.iloc[:, ::-1], **options)
    predictions = cv.predict(X[:3], exposure=exposure.iloc[:3, ::-1])
    assert predictions.index.equals(X.index[:3]) and cv.best_strength.nunique() == 3
    for name in SPIKES:
        one = gj.cross_validate(X, SPIKES[name], "poisson", exposure=exposure[name], **options)
        assert_allclose(cv[name].deviance, one.deviance)
        assert_allclose([cv.best_strength[name], cv.one_se_strength[name]], [one.best_strength, one.one_se_strength])
        assert_allclose(cv.deviance[name], one.deviance.min())
        assert_allclose(cv.params.loc[name], one.fit.params, atol=1e-10)
        assert_allclose(predictions[name], one.fit.predict(X[:3], exposure=exposure[name][:3]))


def test_a_response_without_rows_is_not_valid():
    with pytest.warns(gj.FitWarning, match="No rows are left"):
        assert gj.path(X, SPIKES.assign(n1=np.nan), "poisson", 2).valid.tolist() == [False, True, True]


def test_a_formula_and_arrays_give_the_same_paths():
    data = X.join(SPIKES).assign(w=np.arange(80) % 3)
    options = {"strengths": [0.3, 0.03], "weights": "w"}
    by_name = gj.path("~ .", list(SPIKES), "poisson", data=data, **options)
    assert_allclose(by_name["n2"].params, gj.path("n2 ~ a + b + c + d", data, "poisson", **options).params, atol=1e-10)
    assert by_name.params.index[1] == ("n1", 0.03)
    arrays = gj.path(X.to_numpy(), sparse.csr_matrix(SPIKES), "poisson", [0.3, 0.03], weights=data["w"].to_numpy())
    assert_allclose(arrays.params, by_name.params, atol=1e-10)
    assert [path[0].nobs for path in arrays] == [53, 52, 53]


def test_a_silent_response_harms_no_other():
    with pytest.warns(gj.FitWarning, match="silent.*lost.* have no fit"):
        cv = gj.cross_validate(
            X, SPIKES[["n1"]].assign(silent=0, lost=SPIKES["n1"].nlargest(2)), "poisson", strengths=4, folds=3
        )
    assert cv.valid.tolist() == [True, False, False]
    assert cv.params.isna().all(axis=1).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="'silent' has no fit"):
        cv["silent"]
    with pytest.raises(ValueError, match="No response can be fitted"):
        gj.path(X, 0 * SPIKES, "poisson")


def test_two_columns_of_a_binomial_stay_one_response():
    assert isinstance(gj.path(X, SPIKES[["n1", "n3"]] + 1, "binomial", strengths=2), gj.Path)
    assert isinstance(gj.path(X, SPIKES[["n1", "n3"]], "binomial", strengths=2, trials=50), gj.Paths)
    with pytest.raises(ValueError, match="successes and failures, or two responses"):
        gj.path("~ a", ["n1", "n3"], "binomial", data=X.join(SPIKES))
    assert isinstance(gj.path(X, SPIKES[["n1", "n3"]] > 0, "bernoulli", strengths=2), gj.Paths)


def test_bad_input_is_named():
    for arguments, options, message in [
        ((X, SPIKES.assign(n3=-1)), {}, "'n3'"),
        ((X, SPIKES), {"offset": np.zeros((80, 2))}, "each of the 3 responses"),
        (("n1 ~ a", ["n2", "n3"]), {"data": X.join(SPIKES)}, "one-sided"),
        (("~ a", SPIKES["n1"]), {"data": X}, "write it in the formula"),
    ]:
        with pytest.raises(ValueError, match=message):
            gj.path(*arguments, "poisson", strengths=2, **options)
