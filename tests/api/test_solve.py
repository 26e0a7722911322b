"""`solve` under JAX's transformations. Derivatives are checked against central differences.

The outermost `jit` is the quick one: optimising these programs would take far longer than running them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree
from scipy import sparse

import glmjax as gj
from glmjax import Status
from glmjax.runtime.compilation import quick_jit

RNG = np.random.default_rng(0)
X = np.column_stack([np.ones(20), RNG.normal(size=20)])
COUNTS = 1.0 + RNG.poisson(np.exp(1 + 0.3 * X[:, 1]))
WEIGHTS, OFFSET = RNG.uniform(0.5, 2, 20), RNG.normal(0, 0.1, 20)


@gj.family(statistic=jnp.log)
def pareto(eta):
    return -jnp.log(-eta)


def differences(function, at, step=1e-5):
    return np.array([(function(at + step * e) - function(at - step * e)) / (2 * step) for e in np.eye(len(at))]).T


def test_jit_and_vmap_in_32_bits_with_a_status_for_each_model():
    Y = np.stack([COUNTS, 0 * COUNTS, -COUNTS, np.nan * COUNTS, np.where(np.arange(20) == 3, np.nan, COUNTS)])
    solution = quick_jit(jax.vmap(jax.jit(lambda y: gj.solve(X, y, "poisson"))))(Y)
    assert solution.params.dtype == np.float32 and np.isnan(solution.params[1:4]).all()
    assert solution.status.tolist() == [Status.CONVERGED, Status.SEPARATED, Status.INVALID, Status.INVALID, 0]
    for j in 0, 4:
        np.testing.assert_allclose(solution.params[j], gj.fit(X[:, 1:], Y[j], "poisson").params, atol=1e-3)


def test_a_bad_model_leaves_the_gradient_of_the_others_in_32_bits():
    def slopes(X, Y):
        return jnp.nansum(jax.vmap(lambda y: gj.solve(X, y, "poisson").params[1])(Y))

    in_X, in_Y = quick_jit(jax.grad(slopes, (0, 1)))(X, np.stack([COUNTS, 0 * COUNTS, -COUNTS, np.nan * COUNTS]))
    params = gj.fit(X[:, 1:], COUNTS, "poisson").params.to_numpy()
    mean = np.exp(X @ params)
    row = np.linalg.inv(X.T * mean @ X)[1]
    np.testing.assert_allclose(in_Y[0], X @ row, atol=1e-4)
    np.testing.assert_allclose(in_X, np.outer(COUNTS - mean, row) - np.outer(mean * (X @ row), params), atol=1e-4)
    assert not in_Y[1:].any()


def test_first_derivatives_in_everything_under_a_non_canonical_link(x64):
    inputs = {"X": X, "y": COUNTS, "weights": WEIGHTS, "offset": OFFSET, "alpha": 0.3, "strength": 0.05}
    at, unravel = ravel_pytree(inputs)

    def params(flat):
        given = unravel(flat)
        family = gj.families.negative_binomial(alpha=given.pop("alpha"))
        penalty = gj.ElasticNet(given.pop("strength"), 0, factors=[0, 1], standardize=True)
        return gj.solve(family=family, penalty=penalty, tol=1e-11, **given).params

    np.testing.assert_allclose(quick_jit(jax.jacfwd(params))(at), differences(quick_jit(params), at), atol=1e-7)


def test_dropped_rows_leak_nothing_into_the_gradient_of_a_users_family(x64):
    design, y, weights, offset = X.copy(), 1 + COUNTS, WEIGHTS.copy(), OFFSET.copy()
    design[0, 1], y[1], weights[2], offset[3] = np.nan, np.nan, np.nan, np.nan
    weights[4:7], y[4], design[5, 1], offset[6] = 0, -1, np.inf, 50
    at, unravel = ravel_pytree({"X": design, "y": y, "weights": weights, "offset": offset})

    def slope(flat):
        return gj.solve(family=pareto, tol=1e-11, **unravel(flat)).params[1]

    solution, expected = unravel(quick_jit(jax.grad(slope))(at)), unravel(differences(quick_jit(slope), at))
    for name in solution:
        assert not solution[name][:7].any()
        np.testing.assert_allclose(solution[name][7:], expected[name][7:], atol=1e-7)


def test_second_derivatives(x64):
    def slope(scales):
        return gj.solve(X, COUNTS ** scales[0], "gamma", link="log", offset=scales[1] * OFFSET, tol=1e-11).params[1]

    at, compiled = np.array([1.2, 0.8]), quick_jit(slope)
    expected = differences(lambda a: differences(compiled, a, 1e-4), at, 1e-3)
    np.testing.assert_allclose(quick_jit(jax.hessian(slope))(at), expected, atol=1e-6)


def test_a_valid_start_is_found_where_a_constant_mean_is_out_of_reach(x64):
    rng = np.random.default_rng(1)
    designs, truth = rng.normal(size=(50, 20, 2)), np.array([1.0, -2.0])
    offsets = rng.lognormal(0, 1.5, (50, 20)) - designs @ truth
    Y = rng.gamma(20, 1 / 20, (50, 20)) / (designs @ truth + offsets)
    solution = quick_jit(jax.vmap(lambda X, y, offset: gj.solve(X, y, "gamma", offset=offset)))(designs, Y, offsets)
    assert (solution.status == Status.CONVERGED).all()
    means = 1 / (np.einsum("mnp,mp->mn", designs, solution.params) + offsets)
    np.testing.assert_allclose(np.einsum("mnp,mn->mp", designs, Y - means), 0, atol=1e-5)


def test_a_vector_family(x64):
    counts = np.random.default_rng(2).multinomial(9, [0.2, 0.3, 0.5], 20)
    totals = counts.sum(0)
    solution = quick_jit(gj.solve)(X[:, :1], counts, gj.families.multinomial(baseline=2))
    np.testing.assert_allclose(solution.params, np.log([totals[:2] / totals[2]]), atol=1e-8)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"dtype": np.float64}, "enable_x64"),
        ({"y": COUNTS[1:]}, "n rows"),
        ({"X": sparse.csr_array(X)}, "dense arrays"),
        ({"weights": np.ones(3)}, "weights must be"),
        ({"cov_type": "HC0"}, "does not take"),
        ({"family": "negative_binomial"}, "alpha"),
        ({"family": gj.families.negative_binomial(alpha=[1, 2])}, r"alpha must be .* shape \(20,\)"),
        ({"family": "quasipoisson", "penalty": gj.Firth()}, "dispersion"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(ValueError, match=message):
        gj.solve(**{"X": X, "y": COUNTS, "family": "poisson"} | changes)


def test_a_program_in_float32_leaves_the_family_usable_in_float64():
    counts = np.array([[2.0, 4.0, 1.0], [3.0, 1.0, 5.0]])
    expected = np.log(counts[:, 1:] / counts[:, :1])
    traced = jax.jit(lambda y: gj.solve(np.eye(2), y, "multinomial").params).trace(counts.copy())
    assert traced.out_info.dtype == np.float32
    fit = gj.fit(np.eye(2), counts, "multinomial", intercept=False)
    with jax.enable_x64(True):
        solved = quick_jit(lambda y: gj.solve(np.eye(2), y, "multinomial").params)(counts.copy())
    np.testing.assert_allclose([fit.params, solved], [expected] * 2, atol=1e-7)
