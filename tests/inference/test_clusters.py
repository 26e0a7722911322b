"""Clusters in several ways, against the sum over pairs of rows that defines them."""

from itertools import combinations

import mpmath as mp
import numpy as np
import pandas as pd
import pyarrow.dataset
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import glmjax as gj
from glmjax.inference.sandwich import sandwich_root


def rows(seed, sizes=(9, 14, 5), n=150):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame({name: rng.integers(size, size=n) for name, size in zip("abc", sizes, strict=True)})
    data = data.assign(x=rng.normal(size=n), z=30 * rng.normal(size=n))
    return data.assign(y=rng.poisson(np.exp(0.3 * data.x + data.a % 2)), b=data.b.map("firm {}".format))


def by_pairs(data, fit, ways):
    X = np.c_[np.ones(len(data)), data.x, data.z]
    mean = fit.fittedvalues.to_numpy()
    parts = (X.T * (data.y.to_numpy() - mean)).T @ np.linalg.inv(X.T * mean @ X)
    pairs = 0
    for chosen in (list(each) for size in (1, 2, 3) for each in combinations(ways, size)):
        cluster = data.groupby(chosen).ngroup().to_numpy()
        count = cluster.max() + 1
        pairs = pairs - (-1) ** len(chosen) * count / (count - 1) * (cluster[:, None] == cluster)
    return parts.T @ pairs @ parts


def clustered(data, groups):
    return gj.glm("y ~ x + z", data, "poisson", cov_type="cluster", groups=groups)


@pytest.mark.parametrize("ways", [["a"], ["a", "b"], ["a", "b", "c"]])
def test_the_covariance_pairs_rows_that_share_any_cluster(ways):
    data = rows(1)
    fit = clustered(data, ways)
    assert_allclose(fit.cov_params(), by_pairs(data, fit, ways), rtol=1e-7)
    assert_allclose(fit.pvalues, 2 * stats.t.sf(abs(fit.tvalues), data[ways].nunique().min() - 1))


def test_negative_eigenvalues_are_set_to_zero():
    data = rows(1, sizes=(3, 3, 2))
    fit = clustered(data, ["a", "b"])
    values, vectors = np.linalg.eigh(by_pairs(data, fit, ["a", "b"]))
    assert values[0] < 0
    assert_allclose(fit.cov_params(), vectors * np.maximum(values, 0) @ vectors.T, rtol=1e-6)


def test_every_form_of_the_groups_gives_the_same(tmp_path):
    data = rows(1)
    data.loc[3, "b"] = None
    wanted = clustered(data.drop(3), ["a", "b"]).bse
    data.to_parquet(tmp_path / "rows.parquet")
    assert_allclose(clustered(pyarrow.dataset.dataset(tmp_path / "rows.parquet"), ["a", "b"]).bse, wanted)
    for groups in (data[["a", "b"]], data[["a", "b"]].to_numpy(), [data.a[::-1], data.b.tolist()]):
        assert_allclose(gj.fit(data[["x", "z"]], data.y, "poisson", cov_type="cluster", groups=groups).bse, wanted)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["a", "one"], r"groups \(column 'one'\) has a single cluster"),
        (["a", "frim"], "frim"),
        (["a", "b", "c", "x", "z", "y", "one"], "7 columns, and the limit is 6"),
        ([np.arange(150), np.arange(149)], "has 149 rows"),
    ],
)
def test_groups_that_cannot_serve_are_named(groups, message):
    with pytest.raises(ValueError, match=message):
        clustered(rows(1).assign(one=1), groups)


@pytest.mark.parametrize("units", [(1e9, 1), (1, 1e9), (1e-9, 1), (1e9, 1e-6)])
def test_negative_eigenvalues_are_removed_to_full_accuracy_in_any_units(units):
    signs = np.array([1.0, -1, 1, 1])
    root = np.triu(np.random.default_rng(0).normal(size=(4, 4))) / np.array([1, *units, 1])[:, None]
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(4, 4)))[0]
    meat = axes * signs @ axes.T
    with mp.workdps(100):
        exact = mp.matrix(root) * mp.matrix((meat + meat.T) / 2) * mp.matrix(root).T
        values, vectors = mp.eigsy(exact)
        expected = [float(sum(vectors[i, k] ** 2 * max(values[k], 0) for k in range(4))) for i in range(4)]
    assert_allclose((sandwich_root(root, meat, "cluster", 100, 4) ** 2).sum(1), expected, rtol=1e-8)
