"""Elastic-net fits against their optimality conditions, with each family's slope written out by hand."""

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from scipy import sparse, special, stats

import glmjax as gj
from glmjax.fitting import screening
from glmjax.fitting.executor import Executor

truncated = gj.family(lambda eta: jnp.log(jnp.exp(jnp.exp(eta)) - 1), name="truncated")


def assert_optimal(X, slopes, params, strength, l1_ratio=1.0, weights=None, scales=1.0, intercept=True, tol=1e-6):
    """`slopes` is the derivative of each row's loss in its linear predictor."""
    weights = np.ones(X.shape[0]) if weights is None else weights
    pulls = (slopes.T * weights / weights.sum()).T
    b = (np.asarray(params)[int(intercept) :].T * scales).T
    gradient = ((X.T @ pulls).T / scales).T / strength + (1 - l1_ratio) * b
    np.testing.assert_allclose(gradient[b != 0], -l1_ratio * np.sign(b[b != 0]), atol=tol)
    assert (abs(gradient[b == 0]) <= l1_ratio + tol).all()
    if intercept:
        np.testing.assert_allclose(pulls.sum(0) / strength, 0, atol=tol)


def linear(X, params):
    params = np.asarray(params)
    return params[0] + X @ params[1:]


def design(n=200, p=6, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    return rng, X, X[:, :3] @ [0.6, -0.4, 0.3]


def test_a_users_family():
    rng, X, signal = design()
    y = 1.0 + rng.poisson(np.exp(signal))
    fit = gj.fit(X, y, truncated, penalty=gj.ElasticNet(0.15, 0.7))
    rate = np.exp(linear(X, fit.params))
    assert_optimal(X, rate / -np.expm1(-rate) - y, fit.params, 0.15, 0.7)
    assert 0 < (fit.params == 0).sum() < 6


def test_probit_with_weights_trials_and_an_offset():
    rng, X, signal = design()
    trials, weights, offset = rng.integers(1, 9, 200), rng.uniform(0.2, 3, 200), rng.normal(0, 0.3, 200)
    y = rng.binomial(trials, special.ndtr(signal + offset))
    rows = {"trials": trials, "weights": weights, "offset": offset}
    fit = gj.fit(X, y, "binomial", link="probit", penalty=gj.ElasticNet(0.05), **rows)
    lp = linear(X, fit.params) + offset
    slopes = (special.ndtr(lp) - y / trials) * stats.norm.pdf(lp) / (special.ndtr(lp) * special.ndtr(-lp))
    assert_optimal(X, slopes, fit.params, 0.05, weights=weights * trials)
    assert (fit.params == 0).any()


def test_a_screened_multinomial_path():
    rng, X, signal = design(p=135)
    y = np.digitize(2 * signal + rng.logistic(size=200), [-1, 1])
    path = gj.path(X, y, "multinomial", [0.12, 0.11, 0.1, 0.08], 0.9)
    for strength, params in zip(path.strengths, path.params, strict=True):
        means = special.softmax(np.c_[np.zeros(200), linear(X, params)], axis=1)
        assert_optimal(X, (means - np.eye(3)[y])[:, 1:], params, strength, 0.9)
    assert path.params[-1, 1:].any()


def test_no_intercept_where_zero_coefficients_are_not_valid():
    rng, X, _ = design()
    X = np.exp(X / 3)
    y = rng.gamma(5, 1 / (5 * X[:, :2].sum(1)))
    fit = gj.fit(X, y, "gamma", False, link="inverse", penalty=gj.ElasticNet(0.05))
    assert_optimal(X, y - 1 / (X @ fit.params.to_numpy()), fit.params, 0.05, intercept=False)
    with pytest.raises(ValueError, match="add an intercept"):
        gj.path(X, y, "gamma", intercept=False, link="inverse")


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
def test_thousands_of_columns_are_screened(storage):
    rng = np.random.default_rng(1)
    X = rng.normal(size=(80, 5000)) * (rng.random((80, 5000)) < 0.1)
    y = X[:, -20:].sum(1) + rng.normal(size=80)
    path = gj.path(storage(X), y, "gaussian", [0.2, 0.18, 0.16])
    for strength, params in path.params.iterrows():
        assert_optimal(X, linear(X, params) - y, params, strength)
    assert np.count_nonzero(params) > 10


def test_a_dense_start_for_thousands_of_columns():
    _, X, y = design(8, 5000)
    fit = gj.fit(X, y, "gaussian", penalty=gj.ElasticNet(0.3), start_params=np.full(5001, 1e-3))
    assert_optimal(X, linear(X, fit.params) - y, fit.params, 0.3)


@pytest.mark.parametrize("p", [60, 5000])
def test_ridge_with_more_columns_than_rows(p):
    rng, X, signal = design(50, p)
    y, centred = signal + rng.normal(size=50), X - X.mean(0)
    expected = centred.T @ np.linalg.solve(centred @ centred.T + 50 * 0.3 * np.eye(50), y - y.mean())
    fit = gj.fit(X, y, "gaussian", penalty=gj.ElasticNet(0.3, 0))
    assert fit.converged
    np.testing.assert_allclose(fit.params[1:], expected, atol=1e-7)


def test_a_lasso_that_all_but_interpolates():
    rng, X, signal = design(40, 60)
    X, y = X + 2 * rng.normal(size=(40, 1)), signal + rng.normal(size=40)
    fit = gj.fit(X, y, "gaussian", penalty=gj.ElasticNet(1e-4))
    assert_optimal(X, linear(X, fit.params) - y, fit.params, 1e-4, tol=1e-5)
    assert fit.rank <= 40


def test_a_column_that_matters_only_beside_another_is_let_in():
    rng, X, _ = design(200, 300)
    y, noise = rng.normal(size=(2, 200))
    noise -= np.polyval(np.polyfit(y, noise, 1), y)
    X[:, -2:] = np.c_[y + noise, noise] * 3  # by itself, the last column says nothing of y
    path = gj.path(X, y, "gaussian", np.geomspace(2, 0.3, 8))
    for strength, params in path.params.iterrows():
        assert_optimal(X, linear(X, params) - y, params, strength)
    assert params.iloc[-1] < 0


def test_more_copies_of_a_column_than_the_working_set_holds():
    rng, X, signal = design()
    y, penalty = signal + rng.normal(size=200), gj.ElasticNet(0.1)
    copies = gj.fit(np.tile(X[:, :2], 150), y, "gaussian", penalty=penalty)
    once = gj.fit(X[:, :2], y, "gaussian", penalty=penalty)
    np.testing.assert_allclose(copies.params[1:].to_numpy().reshape(150, 2).sum(0), once.params[1:], atol=1e-7)


def test_too_many_coefficients_in_use_are_refused(monkeypatch):
    monkeypatch.setattr(screening, "MAX_HESSIAN", 64)
    rng, X, _ = design(200, 5000)
    with pytest.raises(ValueError, match="Raise the strength"):
        gj.fit(X, rng.normal(size=200), "gaussian", penalty=gj.ElasticNet(1e-3))


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
def test_duplicated_constant_and_nearly_equal_columns(l1_ratio, standardize):
    rng, X, signal = design()
    y = rng.poisson(np.exp(signal))
    X = np.c_[X[:, :2], X[:, 0], X[:, 1] + 1e-5 * X[:, 2], np.full(200, 0.1), np.zeros(200)]
    fit = gj.fit(X, y, "poisson", penalty=gj.ElasticNet(0.01, l1_ratio, standardize=standardize))
    scales = np.r_[X[:, :4].std(0), 1, 1] if standardize else 1
    assert_optimal(X, np.exp(linear(X, fit.params)) - y, fit.params, 0.01, l1_ratio, scales=scales)
    np.testing.assert_allclose(fit.params[-2:], 0, atol=1e-20 if l1_ratio == 0 else 0)


def test_a_ridge_that_rounding_swallows_on_a_repeated_timestamp():
    rng, X, signal = design()
    y, X[:, 0] = rng.poisson(np.exp(signal)), 1.7e9 + 1e9 * X[:, 0]
    twice, once = (gj.fit(x, y, "poisson", penalty=gj.ElasticNet(0.01, 0)) for x in (np.c_[X, X[:, 0]], X))
    np.testing.assert_allclose(twice.fittedvalues, once.fittedvalues, rtol=1e-7)


def test_an_unpenalised_copy_is_aliased():
    rng, X, signal = design()
    y, X = rng.poisson(np.exp(signal)), np.c_[X, X[:, 0]] + 5
    factors = [0, 1, 1, 1, 1, 1, 0]
    with pytest.warns(gj.FitWarning, match="aliased"):
        fit = gj.fit(X, y, "poisson", penalty=gj.ElasticNet(0.1, factors=factors))
    without = gj.fit(X[:, :-1], y, "poisson", penalty=gj.ElasticNet(0.1, factors=factors[:-1]))
    np.testing.assert_allclose(fit.params, np.r_[without.params, np.nan], atol=1e-7)
    np.testing.assert_allclose(fit.predict(X), without.predict(X[:, :-1]), rtol=1e-7)


@pytest.mark.parametrize("storage", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_standardising_makes_timestamps_and_tiny_units_harmless(storage, l1_ratio):
    rng, X, signal = design()
    X[:, 0] = np.round(100 * X[:, 0])
    y, penalty = rng.poisson(np.exp(signal)), gj.ElasticNet(0.05, l1_ratio, standardize=True)
    units = np.array([1, 1e-12, 1e12, 1, 1, 1])
    awkward = gj.fit(storage(X * units + [1.7e9, 0, 0, 0, 0, 0]), y, "poisson", penalty=penalty)
    plain = gj.fit(X / X.std(0), y, "poisson", penalty=gj.ElasticNet(0.05, l1_ratio))
    np.testing.assert_allclose(awkward.params[1:] * units * X.std(0), plain.params[1:], atol=1e-7)
    np.testing.assert_allclose(awkward.fittedvalues, plain.fittedvalues, rtol=1e-7)


def test_coded_factors_and_a_timestamp_in_a_large_formula():
    rng = np.random.default_rng(2)
    level, seconds = rng.integers(150, size=3000), rng.integers(1000, size=3000)
    y = rng.poisson(np.exp(seconds / 1000 + (level % 30 == 1)))
    frame = pd.DataFrame({"y": y, "g": pd.Categorical(level), "time": 1.7e9 + seconds})
    fit = gj.glm("y ~ g + time", frame, "poisson", penalty=gj.ElasticNet(0.07, standardize=True))
    X = np.c_[np.eye(150)[level][:, 1:], seconds]
    params = fit.params[["Intercept", *(f"g[T.{j}]" for j in range(1, 150)), "time"]].to_numpy(copy=True)
    params[0] += 1.7e9 * params[-1]
    assert_optimal(X, np.exp(linear(X, params)) - y, params, 0.07, scales=X.std(0), tol=1e-5)
    assert 6 <= fit.rank < 30


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("strength", [1e-4, 1e-8, 1e-12])
def test_separable_data_at_faint_strengths(strength, l1_ratio):
    _, X, signal = design()
    signs = np.sign(signal)
    fit = gj.fit(X, signs > 0, "bernoulli", penalty=gj.ElasticNet(strength, l1_ratio))
    assert fit.converged
    slopes = -signs * special.expit(-signs * linear(X, fit.params))
    size = 1 if l1_ratio else abs(fit.params).max()
    assert_optimal(X, slopes, fit.params, strength, l1_ratio, tol=1e-3 * size)


def test_alpha_is_estimated_along_a_path():
    rng, X, signal = design()
    y = rng.negative_binomial(2, 2 / (2 + np.exp(1 + signal)))
    path = gj.path(X, y, "negative_binomial", 4)
    assert not path.params.iloc[0, 1:].any()
    just_below = gj.fit(X, y, "negative_binomial", penalty=gj.ElasticNet(0.999 * path.strengths[0]))
    assert just_below.rank == 2
    for strength, fit in zip(path.strengths, path, strict=True):
        alpha, mean = fit.family_params["alpha"], np.exp(linear(X, fit.params))
        assert_optimal(X, (mean - y) / (1 + alpha * mean), fit.params, strength, tol=1e-4)
        low, at, high = (stats.nbinom.logpmf(y, 1 / a, 1 / (1 + a * mean)).sum() for a in alpha + np.r_[-1e-4, 0, 1e-4])
        assert at > max(low, high)


def test_a_path_goes_on_after_alpha_reaches_zero():
    rng, X, signal = design()
    y, strengths = rng.binomial(8, special.expit(signal)), [1, 0.1, 0.01]
    with pytest.warns(gj.FitWarning, match="edge of its range"):
        path = gj.path(X, y, "negative_binomial", strengths)
    np.testing.assert_allclose(path.params, gj.path(X, y, "poisson", strengths).params, atol=1e-6)


@pytest.mark.parametrize("solver", ["lbfgs", optax.adam(0.1)], ids=["lbfgs", "adam"])
def test_ridge_with_optax(solver):
    rng, X, signal = design()
    y = rng.poisson(np.exp(signal))
    fit = gj.fit(X, y, "poisson", penalty=gj.ElasticNet(0.2, 0), solver=solver)
    assert_optimal(X, np.exp(linear(X, fit.params)) - y, fit.params, 0.2, 0)


def test_a_long_path_reads_every_column_only_a_few_times(monkeypatch):
    rng, X, signal = design(200, 300)
    widths, total = [], Executor.total
    monkeypatch.setattr(
        Executor, "total", lambda self, *a, **k: widths.append(self.matrix.width) or total(self, *a, **k)
    )
    gj.path(X, signal + rng.normal(size=200), "gaussian", np.geomspace(0.6, 0.15, 32))
    assert 0 < sum(width > 300 for width in widths) <= 6
