import jax
import numpy as np
import pytest

from glmjax.designs.kernels import Dense, Indexed, Shared, block_gram
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky, Diagonal


def dense(rng, n):
    x = rng.normal(size=(n, 4))
    return Dense(x), x


def with_ones(rng, n):
    x = rng.normal(size=(n, 3))
    return Dense(x, ones=True), np.c_[np.ones(n), x]


def shared(rng, n):
    x = rng.normal(size=(n, 4))
    return Shared.of(x), x


def indexed(slots):
    def make(rng, n):
        numbers, columns = (
            rng.normal(size=(n, 2)),
            rng.permuted(np.tile(np.int32([1, 2, 4, 5, 6]), (n, 1)), axis=1)[:, :slots],
        )
        values = rng.normal(size=(n, slots)) * (rng.random((n, slots)) < 0.8)
        x = np.zeros((n, 7))
        x[:, [0, 3]] = numbers
        np.add.at(x, (np.arange(n)[:, None], columns), values)
        return Indexed(numbers, columns, values, (0, 3), 7), x

    return make


@jax.jit
def operations(design, coefficients, slopes, curvature):
    block = Block(design, slopes, np.ones(len(slopes)), 0)
    hessian = Cholesky().sum(block, curvature)
    diagonal = Diagonal().sum(block, curvature)
    return design.predict(coefficients), design.rmatvec(slopes), (hessian + hessian.T) / 2, diagonal


@pytest.mark.parametrize(
    ("make", "n", "k"),
    [
        (dense, 30, 0),
        (with_ones, 1300, 0),
        (with_ones, 1300, 3),
        (dense, 30, 2),
        (shared, 30, 3),
        (indexed(3), 30, 0),
        (indexed(4), 30, 2),
    ],
)
def test_operations_equal_those_of_the_explicit_matrix(make, n, k):
    rng = np.random.default_rng(0)
    design, x = make(rng, n)
    tail = (k,) if k else ()
    coefficients, slopes = rng.normal(size=(x.shape[1], *tail)), rng.normal(size=(n, *tail))
    roots = rng.normal(size=(n, k or 1, k or 1))
    curvature = roots @ roots.mT
    hessian = np.einsum("ni,nab,nj->iajb", x, curvature, x).reshape(coefficients.size, -1)
    with jax.enable_x64(True):
        actual = operations(design, coefficients, slopes, curvature if k else curvature.ravel())
    for got, want in zip(actual, (x @ coefficients, x.T @ slopes, hessian, np.diag(hessian)), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-11, atol=1e-11)


def test_a_vector_hessian_holds_no_array_of_rows_by_components_squared_by_columns():
    n, p, k = 8192, 50, 9
    shapes = Dense(jax.ShapeDtypeStruct((n, p), "float32")), jax.ShapeDtypeStruct((n, k, k), "float32")
    memory = jax.jit(block_gram).lower(*shapes).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 4 * n * k * k * p / 8
