"""The programs lower for CUDA on any machine. The tests marked `gpu` run them there."""

import warnings
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import glmjax as gj
from glmjax.batch import executor
from glmjax.designs.kernels import Dense, Indexed
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.block import Block, total_of
from glmjax.solver.information import Cholesky
from glmjax.solver.loop import minimise
from glmjax.solver.methods import Newton
from glmjax.solver.objective import Objective, block_sums
from glmjax.solver.state import Limits

RNG = np.random.default_rng(0)
X = RNG.normal(size=(40, 2))
Y = 1.0 * RNG.poisson(5, (40, 16))


def check_lowers(function, *arguments):
    """Float32 products must ask for full precision, and nothing may call back to the host."""
    text = jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line and "f32" in line]
    assert products and all("HIGHEST, HIGHEST" in line for line in products)
    assert "callback" not in text and "lapack" not in text


@pytest.mark.parametrize(
    "arguments",
    [(X, Y, "negative_binomial"), (RNG.normal(size=(16, 40, 33)), np.stack([Y, Y, Y], -1), "multinomial")],
    ids=["shared", "own designs and LAPACK's size"],
)
def test_batch_programs_lower(monkeypatch, arguments):
    checked = set()
    compiled = executor.compiled

    def lowering_first(function, effort, static):
        def call(*inputs):
            if function not in checked:
                checked.add(function)
                check_lowers(partial(function, *inputs[:static]), *inputs[static:])
            return compiled(function, effort=effort, static=static)(*inputs)

        return call

    monkeypatch.setattr(executor, "compiled", lowering_first)
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        gj.fit_many(*arguments, dtype=np.float32)
    assert executor.fit_compiled in checked


def test_solve_and_its_gradient_lower():
    check_lowers(jax.grad(lambda X: gj.solve(X, Y[:, 0], "poisson", penalty=gj.ElasticNet(0.1, 0)).params[0]), X)


@pytest.mark.parametrize("coded", [False, True])
def test_the_single_fits_programs_lower(coded):
    values, column = jnp.ones((2048, 2)), jnp.ones(2048)
    design = Indexed(values, jnp.full((2048, 2), 2), values, (0, 1), 3) if coded else Dense(values, ones=True)
    block, objective = Block(design, column, column, column), Objective(Likelihood.of(gj.families.poisson))
    check_lowers(block_sums, block, objective.likelihood, Cholesky(), jnp.zeros(3), True)
    check_lowers(
        lambda block, *rest: minimise(total_of(block), *rest),
        block,
        objective,
        Newton(),
        Limits(1e-3, 100, 2048.0),
        jnp.zeros(3),
    )


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 2e-3)])
def test_a_batch_on_the_gpu_equals_one_on_the_cpu(dtype, tolerance):
    counts = 1.0 * np.random.default_rng(1).poisson(5, (40, 60_000))
    responses = jnp.asarray(counts)
    fits = gj.fit_many(jnp.asarray(X), responses, "poisson", dtype=dtype)
    expected = on_cpu(gj.fit_many, np.asarray(jnp.asarray(X)), counts, "poisson")
    assert fits._stack.own.y is responses
    np.testing.assert_allclose(fits.params, expected.params, atol=tolerance)
    np.testing.assert_allclose(fits.bse, expected.bse, rtol=tolerance)


@pytest.mark.gpu
def test_a_single_fit_on_the_gpu_equals_one_on_the_cpu():
    rng = np.random.default_rng(2)
    design, y = rng.normal(size=(300_000, 10)).astype(np.float32), rng.poisson(3, 300_000)
    fit, expected = gj.fit(jnp.asarray(design), jnp.asarray(y), "poisson"), on_cpu(gj.fit, design, y, "poisson")
    np.testing.assert_allclose(fit.params, expected.params, atol=1e-9)


@pytest.mark.gpu
def test_solve_stays_on_the_gpu():
    design, y, solve = jnp.asarray(X), jnp.asarray(Y[:, 0]), jax.jit(partial(gj.solve, family="poisson"))
    solve(design, y)
    with jax.transfer_guard("disallow"):
        solution = solve(design, y)
    assert solution.status == gj.Status.CONVERGED and solution.params.devices() == design.devices()
