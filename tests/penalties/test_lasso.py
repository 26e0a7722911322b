import itertools

import jax
import numpy as np
import pytest

from glmjax.penalties.lasso import lasso_step

step = jax.jit(lasso_step)


def solved(*problem):
    with jax.enable_x64(True):
        return problem[2] + np.asarray(step(*problem))


def by_enumeration(hessian, gradient, params, lasso):
    """The best of the stationary points of every pattern of signs."""
    linear, candidates = gradient - hessian @ params, []
    for signs in map(np.array, itertools.product((-1, 0, 1), repeat=len(params))):
        point, on = np.zeros(len(params)), signs != 0
        point[on] = np.linalg.solve(hessian[np.ix_(on, on)], -(linear + lasso * signs)[on])
        candidates.append(point)
    return min(candidates, key=lambda b: linear @ b + b @ hessian @ b / 2 + lasso @ abs(b))


def repeated(hessian, gradient, params, lasso, times=6):
    """A step stops near the minimum and leaves the rest to the next one."""
    point = params
    for _ in range(times):
        point = solved(hessian, gradient + hessian @ (point - params), point, lasso)
    return point


@pytest.mark.parametrize("correlation", [0, 0.9, 0.9999])
@pytest.mark.parametrize("seed", range(4))
def test_steps_reach_the_best_pattern_of_signs(seed, correlation):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(30, 5)) + np.sqrt(correlation) * rng.normal(size=(30, 1))
    params = rng.normal(size=5) * [1, 1, 0, 0, 1]
    problem = X.T @ X, X.T @ (X @ params - rng.normal(size=30)), params, np.array([0, 3, 3, 0.1, 0.01])
    expected, actual = by_enumeration(*problem), repeated(*problem)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert ((actual == 0) == (expected == 0)).all()


def test_a_diagonal_hessian_gives_soft_thresholding_and_an_empty_column_stays_at_zero():
    curvature, gradient = np.array([1e-12, 1, 4, 1e12, 0]), np.array([-3, 0.5, 5, -2, 0])
    actual = solved(np.diag(curvature), gradient, np.zeros(5), np.ones(5))
    np.testing.assert_allclose(actual, [2e12, 0, -1, 1e-12, 0], rtol=1e-14)


def test_a_singular_hessian_and_a_faint_penalty_meet_the_optimality_conditions():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 120)) + 2 * rng.normal(size=(40, 1)), rng.normal(size=40)
    actual = repeated(X.T @ X, -X.T @ y, np.zeros(120), np.full(120, 1e-3))
    slope = X.T @ (X @ actual - y) / 1e-3
    assert np.count_nonzero(actual) <= 40
    np.testing.assert_allclose(slope[actual != 0], -np.sign(actual[actual != 0]), atol=1e-6)
    assert abs(slope).max() < 1 + 1e-6
