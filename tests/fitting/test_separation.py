import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special

import glmjax as gj
from tests.fitting.oracles import assert_optimal, diverging_signs

DRAWS = 60


def quietly(*args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return gj.fit(*args, **options)


def small_design(rng):
    while True:
        n = rng.integers(5, 16)
        X = rng.integers(-2, 3, (n, rng.integers(1, 4))) if rng.random() < 0.6 else rng.normal(size=(n, 2)).round(2)
        X = np.c_[X, rng.random(n) < 0.25] * 1.0
        if np.linalg.matrix_rank(np.c_[np.ones(n), X]) == X.shape[1] + 1:
            return X


def assert_verdict(fit, signs):
    rises, falls = signs.T
    assert fit.status == (gj.Status.SEPARATED if signs.any() else gj.Status.CONVERGED)
    params = fit.params.to_numpy().ravel()
    np.testing.assert_array_equal(np.isfinite(params), ~rises & ~falls)
    np.testing.assert_array_equal(params == np.inf, rises & ~falls)
    np.testing.assert_array_equal(params == -np.inf, falls & ~rises)
    np.testing.assert_array_equal(np.isfinite(fit.bse.to_numpy().ravel()), np.isfinite(params))


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("bernoulli", "logit"),
        ("bernoulli", "probit"),
        ("bernoulli", "cloglog"),
        ("bernoulli", "cauchit"),
        ("poisson", "log"),
    ],
)
def test_the_verdict_equals_a_linear_programme(family, link):
    rng, outcomes = np.random.default_rng(1), set()
    for _ in range(DRAWS):
        X = small_design(rng)
        whole = np.c_[np.ones(len(X)), X]
        if family == "poisson":
            y = rng.poisson(np.exp(X[:, 0] - 0.5))
            signs = diverging_signs(-whole[y == 0], whole[y > 0])
        else:
            y = rng.random(len(X)) < special.expit(X[:, 0])
            signs = diverging_signs(whole * (2 * y - 1)[:, None], [])
        assert_verdict(quietly(X, y, family, link=link), signs)
        outcomes.add(bool(signs.any()))
    assert outcomes == {True, False}


def test_the_multinomial_verdict_equals_a_linear_programme():
    rng, outcomes = np.random.default_rng(2), set()
    for _ in range(DRAWS):
        X = np.vstack([design := small_design(rng), design])
        y = np.r_[0, 1, 2, rng.integers(3, size=len(X) - 3)]
        classes = np.eye(3)[:, 1:]
        rows = [np.kron(np.r_[1, x], classes[seen] - other) for x, seen in zip(X, y, strict=True) for other in classes]
        signs = diverging_signs(np.array(rows), [])
        assert_verdict(quietly(X, y, "multinomial"), signs)
        outcomes.add(bool(signs.any()))
    assert outcomes == {True, False}


@pytest.mark.parametrize("n", [90, 20_000])
@pytest.mark.parametrize("size", [3, 1e9])
def test_a_level_without_events_gives_the_fit_of_the_other_rows(n, size):
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"x": rng.normal(size=n), "g": np.resize(["a", "b", "c"], n)})
    rows["y"] = rng.poisson(size * np.exp(rows.x / 2)) * (rows.g != "b")
    with pytest.warns(gj.FitWarning, match=r"separated.*g\[T.b\].*Firth"):
        fit = gj.glm("y ~ x + g", rows, "poisson")
    rest = gj.glm("y ~ x + g", rows[rows.g != "b"], "poisson")
    assert fit.separated == ["g[T.b]"] and fit.params["g[T.b]"] == -np.inf
    assert (abs(fit.params[rest.params.index] - rest.params) < 1e-6 * rest.bse).all()
    np.testing.assert_allclose(fit.bse[rest.params.index], rest.bse, rtol=1e-6)
    assert fit.deviance == pytest.approx(rest.deviance, rel=1e-8)
    assert (fit.fittedvalues[rows.g == "b"] == 0).all()


def test_an_empty_multinomial_cell_gives_the_observed_shares():
    counts = pd.DataFrame({"bus": [5, 7], "car": [10, 2], "train": [3, 0], "rural": [0, 1]})
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = gj.glm("bus + car + train ~ rural", counts, "multinomial")
    np.testing.assert_allclose(fit.params, [np.log([2, 0.6]), [np.log(1 / 7), -np.inf]], atol=1e-8)
    assert fit.bse.loc["rural", "car"] == pytest.approx(np.sqrt(1 / 5 + 1 / 10 + 1 / 7 + 1 / 2))
    np.testing.assert_allclose(fit.predict(counts).iloc[1], [7 / 9, 2 / 9, 0], atol=1e-9)


@pytest.mark.parametrize("n", [40, 6000])
def test_complete_separation_has_no_deviance_left(n):
    X = np.random.default_rng(4).normal(size=(n, 2))
    y = X.sum(1) > 1
    fit = quietly(X + [1.7e9, 0], y, "bernoulli")
    assert fit.params.tolist() == [-np.inf, np.inf, np.inf] and fit.deviance == 0
    np.testing.assert_array_equal(fit.fittedvalues, y)


def test_a_strong_effect_with_one_overlap_is_not_separation():
    x = np.r_[np.linspace(-50, -1, 30), -1e-3, 1e-3, np.linspace(1, 50, 30)]
    y = np.r_[np.zeros(30), 1, 0, np.ones(30)]
    fit = gj.fit(x, y, "bernoulli")
    assert fit.converged and fit.fittedvalues[-1] == 1
    assert abs(np.c_[np.ones(62), x].T @ (y - special.expit(fit.params.iloc[0] + fit.params.iloc[1] * x))).max() < 1e-9


def test_a_gaussian_log_mean_runs_off_only_if_its_level_is_not_positive():
    level, noise = np.repeat([0.0, 1.0], 4), np.tile([-1.0, 1.0], 4)
    assert quietly(level, np.where(level, -0.5, 20) + noise, "gaussian", link="log").params["x0"] == -np.inf
    y = np.where(level, 1 + noise / 2, 1e6 + 1e5 * noise)
    assert_optimal(gj.fit(level, y, "gaussian", link="log"), level, y, "gaussian", "log")


@pytest.mark.parametrize(
    "options", [{"solver": "lbfgs"}, {"dtype": "float32"}, {"tol": 0.1}, {"start_params": [0, -80]}]
)
def test_the_verdict_does_not_depend_on_how_the_fit_was_run(options):
    fit = quietly(np.repeat([0.0, 1.0], 3), [2, 3, 4, 0, 0, 0], "poisson", **options)
    assert fit.status == gj.Status.SEPARATED
    np.testing.assert_allclose(fit.params, [np.log(3), -np.inf], atol=1e-2)


def test_a_vector_family_without_a_structural_test_does_not_claim_a_runaway_optimum():
    two_counts = gj.family(lambda eta: jnp.exp(eta).sum(), dim=2, domain=(-np.inf, np.inf), stable=True)
    fit = quietly(np.repeat([0.0, 1.0], 2), [[1, 2], [3, 1], [2, 0], [4, 0]], two_counts)
    assert not fit.converged


@pytest.mark.parametrize("n", [500, 5000])
@pytest.mark.parametrize("formula", ["y ~ year + I(year**2) + g", "y ~ stamp + g"])
def test_a_covariate_far_from_zero_is_not_drawn_into_a_separation(formula, n):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        rows = pd.DataFrame({"year": rng.integers(2015, 2021, n), "stamp": 1.7e9 + rng.uniform(0, 3600, n)})
        rows = rows.assign(g=rng.choice(list("abc"), n), y=lambda rows, rng=rng: rng.poisson(3, n) * (rows.g != "a"))
        with pytest.warns(gj.FitWarning):
            assert gj.glm(formula, rows, "poisson").separated == ["Intercept", "g[T.b]", "g[T.c]"]


@pytest.mark.parametrize("separated", [[], ["x1"], ["Intercept", "x0", "x1"]])
def test_an_unfinished_fit_of_many_rows_gets_the_same_verdict(separated):
    rng = np.random.default_rng(5)
    X = np.c_[rng.normal(size=9000), rng.random(9000) < 0.01]
    y = (X[:, 0] + rng.logistic(size=9000) * (len(separated) < 3) > 0.3) | (X[:, 1] * len(separated) > 0)
    assert quietly(X, y, "bernoulli", max_iter=1).separated == separated
