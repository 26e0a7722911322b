import jax
import numpy as np
import pytest

from glmjax.runtime.linalg import inverse_root, solve_definite


@pytest.mark.parametrize("size", [7, 70])
def test_inverse_root_inverts_and_says_when_it_cannot(size):
    rng = np.random.default_rng(size)
    x = rng.normal(size=(3 * size, size)) * np.logspace(-8, 8, size)
    gram, right = x.T @ x, rng.normal(size=(size, 2))
    units = np.sqrt(np.diag(gram))
    x[:, -1] = x[:, 0]
    with jax.enable_x64(True):
        root, definite = jax.jit(inverse_root)(gram)
        solved = jax.jit(solve_definite)(gram, right * units[:, None])
        assert not jax.jit(inverse_root)(x.T @ x - np.diag(np.diag(x.T @ x)) * 1e-14)[1]
        assert not jax.jit(inverse_root)(-gram)[1]
    correlation, root = gram / np.outer(units, units), np.asarray(root) * units[:, None]
    assert definite
    np.testing.assert_allclose(root @ root.T, np.linalg.inv(correlation), atol=1e-11)
    np.testing.assert_allclose(np.asarray(solved) * units[:, None], np.linalg.solve(correlation, right), atol=1e-11)
