"""Every kind of design gives the dense design's answer."""

import warnings

import formulaic
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pyarrow.dataset
import pytest
from scipy import sparse

import glmjax as gj
from glmjax.designs import matrix, row_blocks
from glmjax.runtime import sizes
from tests.fitting.oracles import assert_optimal


def assert_same(fit, other, tol=1e-7):
    assert fit.status == other.status and fit.nobs == other.nobs
    finite = np.isfinite(other.params.to_numpy())
    np.testing.assert_array_equal(fit.params.to_numpy()[~finite], other.params.to_numpy()[~finite])
    assert (
        abs(fit.params.to_numpy()[finite] - other.params.to_numpy()[finite]) < tol * other.bse.to_numpy()[finite]
    ).all()
    np.testing.assert_allclose(fit.bse, other.bse, rtol=10 * tol)
    assert fit.deviance == pytest.approx(other.deviance, rel=1e-9)


@pytest.fixture(scope="module")
def tall():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(70_001, 3))
    return X, rng.poisson(np.exp(X @ [0.5, -0.3, 0]))


@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, jnp.asarray, lambda X: X.astype(np.float32)])
def test_many_rows_reach_the_optimum(tall, form):
    X, y = form(tall[0]), tall[1]
    assert_optimal(gj.fit(X, y, "poisson"), np.asarray(X, float), y, "poisson", "log")


def test_a_new_row_count_compiles_nothing(tall, compilations):
    X, y = tall
    gj.fit(X[:100], y[:100], "poisson")  # up to 4,096 rows have a program of their own, which a pilot's sample may use
    gj.fit(X, y, "poisson").summary()
    with compilations() as compiled:
        for first, last in [(1, 50_000), (2, 24_579), (3, 8_195)]:
            fit = gj.fit(X[first:last], y[first:last], "poisson")
            fit.summary()
            assert_optimal(fit, X[first:last], y[first:last], "poisson", "log")
    assert compiled == []


def test_a_non_canonical_link_on_many_rows(tall):
    X, y = tall[0], tall[1] > 0
    assert_optimal(gj.fit(X, y, "bernoulli", link="probit"), X, y, "bernoulli", "probit")


def test_rows_that_the_pilot_misses_still_count(tall):
    X, y = tall[0].copy(), tall[1].copy()
    X[:, 2], X[5:8, 2], y[5:8] = 0, 1, [40, 0, 7]
    assert_optimal(gj.fit(X, y, "poisson"), X, y, "poisson", "log")


def test_float32_comes_within_its_tolerance(tall):
    single, double = gj.fit(*tall, "poisson", dtype="float32"), gj.fit(*tall, "poisson")
    assert single.converged and (abs(single.params - double.params) < 1e-2 * double.bse).all()
    np.testing.assert_allclose(single.bse, double.bse, rtol=1e-4)


@pytest.mark.parametrize("cov_type", ["nonrobust", "HC3", "cluster"])
def test_a_design_on_an_accelerator_stays_there(tall, cov_type, posing_as_gpu, monkeypatch):
    X, y = jnp.asarray(tall[0][:20_000]), tall[1][:20_000]
    ways = np.c_[np.arange(len(y)) // 7, np.arange(len(y)) % 50]
    options = {"cov_type": cov_type, "groups": ways if cov_type == "cluster" else None}
    expected = gj.fit(X, y, "poisson", **options)
    with posing_as_gpu(), monkeypatch.context() as patch:
        for module in (matrix, row_blocks):
            patch.setattr(module, "explicit", lambda design: pytest.fail("A block was copied to the host."))
        patch.setattr(sizes, "HOST_CELLS", 0)
        fit = gj.fit(X, y, "poisson", **options)
        assert fit.bse.notna().all() and np.sum(fit.leverage) == pytest.approx(4)
    assert_same(fit, expected)


def test_booleans_on_an_accelerator(tall, posing_as_gpu, monkeypatch):
    X, y = tall[0] > 0, tall[1]
    monkeypatch.setattr(sizes, "UNCHECKED_STEP_CELLS", 0)
    with posing_as_gpu():
        fit = gj.fit(jnp.asarray(X), y, "poisson")
    assert_optimal(fit, 1.0 * X, y, "poisson", "log")


def test_a_memory_map_is_streamed(tall, tmp_path, capsys):
    X, y = np.random.default_rng(6).normal(size=(len(tall[1]), 16)), tall[1]
    X[[3, 9000], 1] = np.nan
    np.save(tmp_path / "X.npy", X)
    streamed = gj.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y, "poisson", progress=True)
    assert "passes" in capsys.readouterr().err
    assert_same(streamed, gj.fit(X, y, "poisson"))
    with pytest.raises(ValueError, match="own line search"):
        gj.fit(np.load(tmp_path / "X.npy", mmap_mode="r"), y, "poisson", solver=optax.lbfgs())


@pytest.fixture(scope="module")
def policies():
    rng, n = np.random.default_rng(1), 30_000
    rows = pd.DataFrame({"town": rng.integers(40, size=n), "band": rng.choice(list("abc"), n), "age": rng.random(n)})
    rows["region"], rows["years"] = rows.town // 10, rng.uniform(0.5, 2, n)
    rows["y"] = rng.poisson(rows.years * np.exp(np.sin(rows.town) / 2 + rows.age))
    return rows.assign(none_in_seven=rows.y * (rows.town != 7), stamp=1.7e9 + 3600 * rows.age)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ C(town) * band + C(town):age",
        "none_in_seven ~ C(town) * band + C(region) + age",
        "y ~ C(town) * band + stamp",
    ],
)
def test_coded_factors_equal_the_dense_design(policies, formula):
    y, X = formulaic.model_matrix(formula, policies)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        coded = gj.glm(formula, policies, "poisson", exposure="years")
        dense = gj.fit(pd.DataFrame(X).iloc[:, 1:], y.iloc[:, 0], "poisson", exposure=policies.years)
    assert coded._model.training.data.matrix.slots > 0 and list(coded.params.index) == list(X.columns)
    assert (coded.aliased, coded.separated) == (dense.aliased, dense.separated)
    assert bool(coded.aliased) == bool(coded.separated) == formula.startswith("none")
    assert_same(coded, dense, 1e-6)


@pytest.mark.parametrize("formula", ["y ~ C(town) * band + C(town):age", "none_in_seven ~ C(town) + age"])
def test_a_parquet_dataset_equals_the_frame(policies, formula, tmp_path):
    rows = policies.sort_values("town").assign(age=lambda rows: rows.age.mask(rows.age < 0.01))
    rows.to_parquet(tmp_path / "rows.parquet", row_group_size=7000, index=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        streamed = gj.glm(formula, pyarrow.dataset.dataset(tmp_path), "poisson", exposure="years", cov_type="HC1")
        assert_same(streamed, gj.glm(formula, rows, "poisson", exposure="years", cov_type="HC1"))


@pytest.mark.parametrize("n", [300, 5000])
def test_a_sparse_design_with_uneven_rows_equals_the_dense_one(n):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(n, 20)) * (rng.random((n, 20)) < 0.1)
    X[0], X[1] = 1, 0
    y = rng.poisson(np.exp(1 + X[:, 0] / 2))
    assert_same(gj.fit(sparse.coo_matrix(X), y, "poisson"), gj.fit(X, y, "poisson"))


def banded(rng, n, width, entries):
    columns = rng.integers(width // entries, size=(n, entries)) + width // entries * np.arange(entries)
    X = sparse.csr_array((rng.normal(size=columns.size), columns.ravel(), entries * np.arange(n + 1)), (n, width))
    return X, rng.poisson(np.exp(1 + X @ rng.normal(0, 0.1, width)))


def test_a_sparse_design_of_many_rows():
    X, y = banded(np.random.default_rng(3), 70_000, 512, 8)
    fit = gj.fit(X, y, "poisson")
    whole = sparse.hstack([np.ones((len(y), 1)), X], format="csr")
    mean = np.exp(whole @ fit.params.to_numpy())
    covariance = np.linalg.inv((whole.T * mean @ whole).toarray())
    assert (abs(covariance @ (whole.T @ (y - mean))) < 1e-7 * fit.bse).all()
    np.testing.assert_allclose(fit.bse, np.sqrt(np.diag(covariance)), rtol=1e-6)
    with pytest.warns(gj.FitWarning, match="'x512' are aliased"):
        gj.fit(sparse.hstack([X, X[:, [0]] - X[:, [100]]]), y, "poisson")


def test_softmax_on_many_rows_solves_its_equations(tall):
    X = tall[0][:20_000]
    y = (X @ np.arange(12.0).reshape(3, 4) / 9 + np.random.default_rng(5).gumbel(size=(len(X), 4))).argmax(1)
    fit, whole = gj.fit(X, y, "multinomial"), np.c_[np.ones(len(X)), X]
    shares = np.exp(whole @ fit.params.to_numpy())
    shares /= 1 + shares.sum(1, keepdims=True)
    variances = shares[:, :, None] * (np.eye(3) - shares[:, None])
    covariance = np.linalg.inv(np.einsum("ni,nab,nj->iajb", whole, variances, whole, optimize=True).reshape(12, 12))
    errors = np.sqrt(np.diag(covariance))
    assert (abs(covariance @ (whole.T @ (np.eye(4)[y, 1:] - shares)).ravel()) < 1e-7 * errors).all()
    np.testing.assert_allclose(fit.bse.to_numpy().ravel(), errors, rtol=1e-6)


def test_a_fit_large_enough_to_leave_its_last_step_unchecked_is_still_at_the_optimum():
    rng = np.random.default_rng(7)
    X = rng.normal(size=(2**19, 32))
    y = rng.poisson(np.exp(X[:, 0] / 2))
    fit = gj.fit(X, y, "poisson")
    X = np.c_[np.ones(len(y)), X]
    mean = np.exp(X @ fit.params.to_numpy())
    covariance = np.linalg.inv(X.T * mean @ X)
    assert (abs(covariance @ (X.T @ (y - mean))) < 1e-8 * fit.bse).all()
    np.testing.assert_allclose(fit.bse, np.sqrt(np.diag(covariance)), rtol=1e-6)
