import jax
import numpy as np
import pytest

from glmjax.runtime.linalg import inverse_root, shifted_root, solve_definite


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


@pytest.mark.parametrize("compiled", [False, True])
def test_an_indefinite_matrix_gets_a_shift_of_a_few_times_the_least_that_would_do(compiled, x64):
    def root_of(matrix):
        return shifted_root(matrix, *inverse_root(matrix))

    for correlation in (0.5, 3.0):
        matrix = np.array([[1e-6, correlation], [correlation, 1e6]])
        with np.errstate(invalid="ignore"):
            root, usable = (jax.jit(root_of) if compiled else root_of)(matrix)
        shift = np.diag(np.linalg.inv(root @ root.T)) / np.diag(matrix) - 1
        least = max(correlation - 1, 0)
        assert usable
        assert ((shift > 2 * least - 1e-9) & (shift < 8 * least + 1e-9)).all()
