"""Which columns a formula may take as predictors, in each entry point."""

import numpy as np
import pandas as pd
import pytest

import glmjax as gj

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"y": RNG.poisson(3, 40), "x": RNG.normal(size=40), "k": np.resize([1, 2], 40)})


@pytest.mark.parametrize("formula", ["y ~ x + y", "y ~ x:y", "y + k ~ `k`"])
def test_the_response_is_not_its_own_predictor(formula):
    with pytest.raises(ValueError, match="among its own predictors"):
        gj.glm(formula, DATA, "poisson")


def test_random_effects_are_refused_by_name():
    with pytest.raises(ValueError, match="no random effects"):
        gj.glm("y ~ x + (1 | k)", DATA, "poisson")


def test_the_dot_skips_counts_when_a_row_has_no_exposure():
    data = DATA.assign(e=1.0)
    data.loc[0, ["y", "e"]] = 0
    fit = gj.glm("y ~ .", data, "poisson", exposure="e", freq_weights="k")
    assert list(fit.params.index) == ["Intercept", "x"]


@pytest.mark.parametrize(
    ("Y", "options"), [(["y", "k"], {}), (DATA[["y", "k"]], {}), (DATA.y, {"exposure": "k"}), ("y", {"exposure": "k"})]
)
def test_the_dot_of_a_batch_skips_responses_and_options(Y, options):
    assert gj.fit_many("~ .", Y, "poisson", data=DATA, **options).names == ["Intercept", "x"]


@pytest.mark.parametrize("Y", ["y", ["k", "y"], DATA[["y", "k"]], DATA.y])
def test_a_term_of_a_batch_may_not_read_a_response(Y):
    with pytest.raises(ValueError, match="'y' is among its own predictors"):
        gj.fit_many("~ x + np.log1p(y)", Y, "poisson", data=DATA)


def test_a_response_may_share_only_its_name_with_a_predictor():
    assert gj.fit_many("~ x", DATA.y.rename("x"), "poisson", data=DATA).names == ["Intercept", "x"]


def test_the_dot_skips_folds_and_the_frame_may_come_second():
    path = gj.cross_validate("y ~ .", DATA, "poisson", [0.01], folds="k").path
    assert path.names == ["Intercept", "x"]
    np.testing.assert_allclose(path.params, gj.path("y ~ x", DATA, "poisson", [0.01]).params)
