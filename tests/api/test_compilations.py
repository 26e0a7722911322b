"""How many programs a first answer takes. On small data they are all functions of one row."""

import warnings

import jax.numpy as jnp
import numpy as np
import pytest

import glmjax as gj
from glmjax.runtime import compilation

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1500, 3))
Y = 1.0 * RNG.poisson(RNG.lognormal(2, 1.5, 300) * RNG.gamma(3, 1 / 3, (12, 300)))
Y[:6, 0] = 0
y = 1.0 + RNG.poisson(RNG.gamma(3, 1, 1500))


@pytest.fixture(autouse=True)
def nothing_compiled(monkeypatch):
    monkeypatch.setattr(compilation, "_programs", type(compilation._programs)(compilation.MOST_PROGRAMS))


def count(compilations, work):
    with compilations() as names:
        work()
    return len(names)


def test_a_first_fit_a_second_family_and_one_more_column(compilations):
    def summary(family, rows=1500, columns=2):
        return lambda: str(gj.fit(X[:rows, :columns], y[:rows], family).summary())

    assert 0 < count(compilations, summary("poisson")) <= 5
    assert 0 < count(compilations, summary("negative_binomial")) <= 7
    assert 0 < count(compilations, summary(gj.family(lambda eta: jnp.log(jnp.exp(jnp.exp(eta)) - 1)))) <= 7
    assert count(compilations, summary("poisson", columns=3)) == 0
    assert count(compilations, summary("negative_binomial", rows=200, columns=1)) == 0


def batch_with_test(rows, models, columns, **options):
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        design = np.c_[np.arange(rows) >= 6, X[:rows, : columns - 1]]
        return gj.fit_many(design, np.resize(Y, (rows, 300))[:, :models], "negative_binomial", **options).test(1)


def test_a_batch_with_its_test(compilations):
    assert 0 < count(compilations, lambda: batch_with_test(12, 300, 1)) <= 8
    assert count(compilations, lambda: batch_with_test(11, 200, 2)) == 0


def test_a_compiled_batch_shares_one_loop_with_its_test_and_with_one_row_fewer(compilations):
    with compilations() as names:
        batch_with_test(36, 200, 2, dtype="float32")
    assert names.count("jit(fit_compiled)") == 1
    assert count(compilations, lambda: batch_with_test(35, 150, 2, dtype="float32")) == 0
