from math import inf, pi

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy.special import digamma

from glmjax.exponential.stabilise import find_domain, make_safe


@pytest.mark.parametrize(
    ("A", "mean", "bounds"),
    [
        (jnp.exp, 0.0, (-inf, inf)),
        (lambda x: jnp.log(1 + jnp.exp(x)), 1.0, (-inf, inf)),
        (lambda x: -jnp.log(jnp.cos(x)), 3.0, (-pi / 2, pi / 2)),
        (lambda x: -jnp.log(jnp.sin(pi * x)), None, (0, 1)),
        (lambda x: 1 / x**2, 1e-7, (-inf, 0)),
        (lambda x: 1 / x**2, -2.0, (0, inf)),
        (lambda x: gammaln(-x - 1), 0.5, (-inf, -1)),
        (lambda x: 1 - jnp.sqrt(1 - 2 * x), 2.0, (-inf, 0.5)),
    ],
)
def test_scalar_bounds(A, mean, bounds, run):
    safe = make_safe(A, None, {})
    lower, upper, anchor = run(lambda: find_domain(safe, None, mean))[:3]
    np.testing.assert_allclose([lower, upper], bounds, rtol=1e-13)
    assert lower + 0.2 < anchor < upper - 0.2


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
def test_bounds_follow_mapped_shape_values(dtype, tolerance, run):
    edges = np.array([-7.3, 0.1, 40], dtype)
    find = jax.vmap(lambda edge: find_domain(lambda x: -jnp.log(edge - x), None, jnp.ones_like(edge)))
    lower, upper, anchor = run(find, edges)[:3]
    assert np.all(lower == -inf) and np.all(anchor < upper) and anchor.dtype == dtype
    np.testing.assert_allclose(upper, edges, rtol=tolerance, atol=tolerance)


def test_a_declared_domain_is_kept(run):
    lower, upper, anchor = run(lambda: find_domain(lambda x: -jnp.log(jnp.cos(x)), None, None, (5, 7)))[:3]
    assert (lower, upper) == (5, 7) and 5 < anchor < 7


@pytest.mark.parametrize(
    ("A", "mean", "is_ambiguous"),
    [
        (lambda x: -jnp.log(abs(x * (x - 1))), 1.0, True),
        (lambda x: -jnp.log((1 - x * x) ** 2), 1.0, False),  # A(0) = 0
        (lambda x: -jnp.log(x * x), 1.0, False),  # the other branch has negative means
        (lambda x: x[1] ** 2 - jnp.log(abs(x[0] * (x[0] - 1))), np.ones(2), True),
    ],
)
def test_a_second_branch_with_the_same_mean_is_reported(A, mean, is_ambiguous, run):
    branch = run(lambda: find_domain(A, np.size(mean) if np.ndim(mean) else None, mean))
    assert np.isfinite(branch.other_branch).all() == is_ambiguous
    assert np.any((branch.other_branch < branch.lower) | (branch.other_branch > branch.upper)) == is_ambiguous


def test_nothing_valid_gives_no_anchor(run):
    assert np.isnan(run(lambda: find_domain(lambda x: -(x**2), None))[2])
    redundant = make_safe(lambda x: jnp.log(jnp.sum(jnp.exp(x))), 3, {})
    assert np.isnan(run(lambda: find_domain(redundant, 3, None, (-inf, inf)))[2]).all()


def test_the_gamma_has_two_bounds_and_its_moments_are_matched(run):
    shape, rate = 0.4, 0.002
    mean = np.array([digamma(shape) - np.log(rate), shape / rate])
    branch = run(lambda m: find_domain(lambda x: gammaln(x[0] + 1) - (x[0] + 1) * jnp.log(-x[1]), 2, m), mean)
    np.testing.assert_allclose(branch[:3], [[-1, -inf], [inf, 0], [shape - 1, -rate]], rtol=1e-9)


def test_a_curved_boundary_is_not_taken_for_a_bound(run):
    branch = run(lambda m: find_domain(lambda x: -jnp.log(1 - jnp.sum(jnp.exp(x))), 2, m), np.array([3.0, 2]))
    np.testing.assert_allclose(branch[:3], [[-inf, -inf], [inf, inf], np.log([3 / 6, 2 / 6])], rtol=1e-9)
