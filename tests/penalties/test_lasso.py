import itertools
from functools import partial

import jax
import numpy as np
import pytest

from glmjax.penalties.lasso import lasso_step

STEPS = {platform: jax.jit(partial(lasso_step)) for platform in ("cpu", "gpu")}  # each is traced on its own


@pytest.fixture(params=STEPS)
def solved(request, x64):
    if request.param == "gpu":
        request.getfixturevalue("gpu_branches")
    return lambda *problem: problem[2] + np.asarray(STEPS[request.param](*problem))


def by_enumeration(hessian, gradient, params, lasso):
    """The best of the stationary points of every pattern of signs."""
    linear, candidates = gradient - hessian @ params, []
    for signs in map(np.array, itertools.product((-1, 0, 1), repeat=len(params))):
        point, on = np.zeros(len(params)), signs != 0
        point[on] = np.linalg.solve(hessian[np.ix_(on, on)], -(linear + lasso * signs)[on])
        candidates.append(point)
    return min(candidates, key=lambda b: linear @ b + b @ hessian @ b / 2 + lasso @ abs(b))


def repeated(solved, hessian, gradient, params, lasso, times=6):
    """A step stops near the minimum and leaves the rest to the next one."""
    point = params
    for _ in range(times):
        point = solved(hessian, gradient + hessian @ (point - params), point, lasso)
    return point


@pytest.mark.parametrize("correlation", [0, 0.9, 0.9999])
@pytest.mark.parametrize("seed", range(4))
def test_steps_reach_the_best_pattern_of_signs(solved, seed, correlation):
    rng = np.random.default_rng(seed)
    X = np.sqrt(1 - correlation) * rng.normal(size=(30, 5)) + np.sqrt(correlation) * rng.normal(size=(30, 1))
    params = rng.normal(size=5) * [1, 1, 0, 0, 1]
    problem = X.T @ X, X.T @ (X @ params - rng.normal(size=30)), params, np.array([0, 3, 3, 0.1, 0.01])
    expected, actual = by_enumeration(*problem), repeated(solved, *problem)
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert ((actual == 0) == (expected == 0)).all()


def test_a_diagonal_hessian_gives_soft_thresholding_and_an_empty_column_stays_at_zero(solved):
    curvature, gradient = np.array([1e-12, 1, 4, 1e12, 0]), np.array([-3, 0.5, 5, -2, 0])
    actual = solved(np.diag(curvature), gradient, np.zeros(5), np.ones(5))
    np.testing.assert_allclose(actual, [2e12, 0, -1, 1e-12, 0], rtol=1e-14)


def test_a_singular_hessian_and_a_faint_penalty_meet_the_optimality_conditions(solved):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 120)) + 2 * rng.normal(size=(40, 1)), rng.normal(size=40)
    actual = repeated(solved, X.T @ X, -X.T @ y, np.zeros(120), np.full(120, 1e-3))
    slope = X.T @ (X @ actual - y) / 1e-3
    assert np.count_nonzero(actual) <= 40
    np.testing.assert_allclose(slope[actual != 0], -np.sign(actual[actual != 0]), atol=1e-6)
    assert abs(slope).max() < 1 + 1e-6


@pytest.mark.parametrize(("platform", "sorts"), [("cpu", True), ("cuda", False)])
def test_only_a_cpu_queues_the_coordinates_to_move_one_at_a_time(platform, sorts):
    traced = jax.jit(lasso_step).trace(np.eye(5), *np.ones((3, 5)))
    assert ("stablehlo.sort" in traced.lower(lowering_platforms=(platform,)).as_text()) == sorts
