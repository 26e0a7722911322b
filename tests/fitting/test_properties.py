"""What must hold for every family."""

import functools

import jax
import numpy as np
import pytest

import glmjax as gj
from glmjax.designs.kernels import Dense
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky
from glmjax.solver.objective import block_sums

N = 120
# No other test has these values, or a remembered domain could stand in for a program that has since been freed.
SHAPES = {"negative_binomial": {"alpha": 0.413}, "tweedie": {"power": 1.513}}
X = np.random.default_rng(0).uniform(-1, 1, (N, 2))


@functools.cache
def example(name):
    """The family, and draws from it with one eta, so that every link has an interior optimum."""
    family = gj.families.BUILT_IN[name](**SHAPES.get(name, {}))
    rng = np.random.default_rng(1)
    if family.facts.categorical:
        return family, np.eye(3)[rng.integers(3, size=N)]
    if family.facts.trials:
        return family, 1.0 * (rng.random(N) < 0.4)
    if name == "quasipoisson":
        return family, rng.poisson(3, N)
    anchor = np.asarray(family.prepared().domain.anchor)
    return family, family.sample(
        1, np.broadcast_to(anchor, (N, *anchor.shape)), **({"dispersion": 0.3} if family.dispersion else {})
    )


@pytest.mark.parametrize("name", gj.families.BUILT_IN)
def test_both_back_ends_solve_the_score_equations_and_compile_once(name, compilations):
    family, y = example(name)
    newton, lbfgs = (gj.fit(X, y, family, link="canonical", solver=solver) for solver in ("newton", "lbfgs"))
    whole = np.c_[np.ones(N), X]
    t = y[:, 1:] if family.facts.categorical else newton._model.training.data.t
    assert newton.converged and lbfgs.converged
    assert abs(whole.T @ (t - newton.family.mean(whole @ newton.params.to_numpy()))).max() < 1e-6
    assert np.all(abs(lbfgs.params - newton.params) < 1e-7 * newton.bse)
    np.testing.assert_allclose(lbfgs.bse, newton.bse, rtol=1e-7)
    shape = {key: 1.1 * value for key, value in SHAPES.get(name, {}).items()}
    with compilations() as compiled:
        gj.fit(X[7:, :1], y[7:], family(**shape), link="canonical")
    assert compiled == []


@pytest.mark.parametrize(
    ("name", "link"),
    [
        ("gaussian", "log"),
        ("bernoulli", "probit"),
        ("poisson", "sqrt"),
        ("gamma", "log"),
        ("inverse_gaussian", "log"),
        ("negative_binomial", "log"),
        ("tweedie", "log"),
        ("multinomial", None),
        ("zero_truncated_poisson", "log"),
    ],
)
def test_the_observed_hessian_is_jax_hessian_of_the_whole_loss(name, link):
    family, y = example(name)
    family, t = (family.with_dim(2), y[:, 1:]) if family.is_vector else (family, np.asarray(y, float))
    model, whole, weights = Likelihood.of(family, link), np.c_[np.ones(N), X], np.linspace(1, 2, N)
    params = np.repeat([0.7, 0.1, -0.2], t[0].size)

    def loss(params, whole, t, weights):
        etas = jax.vmap(model.eta)(whole @ params.reshape(3, *t.shape[1:]))
        return weights @ (jax.vmap(model.family.log_partition)(etas) - (etas * t).reshape(N, -1).sum(1))

    def both(params, whole, t, weights):
        sums = block_sums(Block(Dense(whole), t, weights, 0 * t), model, Cholesky(), params, False)
        return sums[:3], tuple(f(params, whole, t, weights) for f in (loss, jax.grad(loss), jax.hessian(loss)))

    with jax.enable_x64(True):
        for got, want in zip(*jax.jit(both)(params, whole, t, weights), strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-10)


def test_the_gaussian_fit_solves_the_normal_equations():
    y, whole, weights = example("gaussian")[1], np.c_[np.ones(N), X], np.linspace(1, 9, N)
    expected = np.linalg.solve(whole.T * weights @ whole, whole.T * weights @ y)
    np.testing.assert_allclose(gj.fit(X, y, "gaussian", weights=weights).params, expected, rtol=1e-12)


@pytest.mark.parametrize("name", ["gaussian", "bernoulli", "poisson", "gamma", "multinomial"])
def test_order_units_and_frequencies_change_nothing_that_they_should_not(name):
    (family, y), rng = example(name), np.random.default_rng(2)

    def figures(X, y, **options):
        fit = gj.fit(X, y, family, link="canonical", **options)
        return np.r_[
            fit.tvalues.to_numpy()[1:].ravel(), fit.deviance, fit.null_deviance, fit.aic, fit.bic, fit.df_resid
        ]

    for _ in range(5):
        counts = rng.integers(0, 4, N)
        rows = rng.permutation(np.repeat(np.arange(N), counts))
        moved = (X + rng.normal(0, 1e3, 2)) * 10 ** rng.uniform(-9, 9, 2)
        np.testing.assert_allclose(
            figures(moved, y, freq_weights=counts), figures(X[rows], y[rows]), rtol=1e-7, atol=1e-7
        )
