"""The programs lower for CUDA on any machine. The tests marked `gpu` run them there."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import glmjax as gj
from glmjax.batch import engine, kernels, statistics
from glmjax.designs.kernels import Dense, Indexed
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.directions import Newton
from glmjax.solver.loop import minimise_on_device
from glmjax.solver.objective import Block, Objective, block_sums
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


class Captured(Exception):
    pass


def batch_arguments(monkeypatch, *arguments):
    """What `fit_many` would hand its first program in float32."""

    def capture(*handed):
        raise Captured(*handed)

    monkeypatch.setattr(engine, "_compiled", lambda *_: capture)
    with pytest.raises(Captured) as caught:
        gj.fit_many(*arguments, dtype=np.float32)
    return caught.value.args


@pytest.mark.parametrize(
    "arguments",
    [(X, Y, "negative_binomial"), (RNG.normal(size=(16, 40, 33)), np.stack([Y, Y, Y], -1), "multinomial")],
    ids=["shared", "own designs and LAPACK's size"],
)
def test_batch_programs_lower(monkeypatch, arguments):
    recipe, shared, own = batch_arguments(monkeypatch, *arguments)
    with jax.enable_x64(True):
        check_lowers(partial(kernels.fit, recipe), shared, own)
        if own["shape"]:
            score = partial(kernels.each, statistics.ShapeScore("alpha", cox_reid=True))
            check_lowers(score, shared, own | {"params": own["start"]})


def test_solve_and_its_gradient_lower():
    check_lowers(jax.grad(lambda X: gj.solve(X, Y[:, 0], "poisson", penalty=gj.ElasticNet(0.1, 0)).params[0]), X)


@pytest.mark.parametrize("coded", [False, True])
def test_the_single_fits_programs_lower(coded):
    values, column = jnp.ones((2048, 2)), jnp.ones(2048)
    design = Indexed(values, jnp.full((2048, 2), 2), values, (0, 1), 3) if coded else Dense(values, ones=True)
    block, objective = Block(design, column, column, column), Objective(Likelihood.of(gj.families.poisson))
    check_lowers(block_sums, block, objective, jnp.zeros(3), True)
    check_lowers(minimise_on_device, block, objective, Newton(), Limits(1e-3, 100, 2048.0), jnp.zeros(3))


def on_cpu(function, *arguments):
    with jax.default_device(jax.devices("cpu")[0]):
        return function(*arguments)


@pytest.mark.gpu
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-7), (np.float32, 2e-3)])
def test_a_batch_on_the_gpu_equals_one_on_the_cpu(dtype, tolerance):
    counts = 1.0 * np.random.default_rng(1).poisson(5, (40, 50_000))
    responses = jnp.asarray(counts)
    fits = gj.fit_many(jnp.asarray(X), responses, "poisson", dtype=dtype)
    expected = on_cpu(gj.fit_many, np.asarray(jnp.asarray(X)), counts, "poisson")
    assert fits._stack.own["y"] is responses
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
        found = solve(design, y)
    assert found.status == gj.Status.CONVERGED and found.params.devices() == design.devices()
