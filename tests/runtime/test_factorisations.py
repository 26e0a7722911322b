import jax
import numpy as np
import pytest
from jax.test_util import check_grads

import glmjax as gj
from glmjax.runtime import factorisations
from glmjax.runtime.factorisations import inverse_factor


def grams(size, count=4):
    x = np.random.default_rng(size).normal(size=(count, 3 * size, size)) * np.logspace(-4, 4, size)
    return x.mT @ x


@pytest.mark.parametrize("size", [1, 5, 13])
@pytest.mark.parametrize("factorise", [inverse_factor, factorisations._on_accelerator], ids=["cpu", "gpu"])
def test_each_platforms_factor_is_the_inverse_of_numpys(factorise, size, x64):
    matrices = grams(size)
    program = jax.jit(jax.vmap(factorise, in_axes=2))
    roots = program(np.moveaxis(matrices, 0, 2))
    np.testing.assert_allclose(roots, np.linalg.inv(np.linalg.cholesky(matrices, upper=True)), rtol=1e-10)
    assert np.isnan(program(-np.moveaxis(matrices, 0, 2))).any((1, 2)).all()


def test_the_factors_derivatives_match_finite_differences(x64):
    def factor_of_gram(x):
        return inverse_factor(jax.numpy.matmul(x.T, x))

    check_grads(jax.jit(factor_of_gram), (np.random.default_rng(0).normal(size=(9, 3)),), order=2)


@pytest.mark.parametrize(
    ("platform", "size", "has_loop", "calls_library"),
    [("cpu", 8, True, False), ("cuda", 8, False, False), ("cuda", 60, False, True)],
)
def test_only_a_cpu_eliminates_a_column_at_a_time(platform, size, has_loop, calls_library):
    traced = jax.jit(jax.vmap(inverse_factor)).trace(grams(size).astype(np.float32))
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    assert ("stablehlo.while" in text, "triangular_solve" in text) == (has_loop, calls_library)


def test_it_runs_without_jit_and_in_a_precision_that_has_ended_by_the_time_it_is_compiled():
    with jax.disable_jit():
        np.testing.assert_allclose(inverse_factor(jax.numpy.eye(2) / 4), 2 * np.eye(2))
    with jax.enable_x64(True):
        traced = jax.jit(inverse_factor).trace(np.eye(70))
    assert "xf32>" not in traced.lower().as_text()


def test_a_gpus_factorisation_fits_a_model_and_notices_aliased_columns(gpu_branches, monkeypatch, x64):
    used = []
    monkeypatch.setattr(factorisations, "_eliminate", lambda M: used.append(M) or factorisations._written_out(M))
    group, y = np.arange(6) % 2, np.array([1.0, 4, 2, 9, 3, 5])
    solve = jax.jit(lambda X: gj.solve(X, y, "poisson"))
    np.testing.assert_allclose(np.exp(solve(np.c_[np.ones(6), group]).params), [2, 3], rtol=1e-8)
    assert used and solve(np.c_[group + 1.0, group + 1.0]).status == gj.Status.BOUNDARY
