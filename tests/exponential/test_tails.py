import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import erf, zeta
from scipy import special, stats

from glmjax.exponential.family import family

COUNTS = np.arange(1, 5)
# The binomial of six trials without 0, 5 and 6 successes, whose formula cancels at both ends.
middle_counts = family(lambda x: jnp.log((1 + jnp.exp(x)) ** 6 - 1 - 6 * jnp.exp(5 * x) - jnp.exp(6 * x)))


def test_both_edges_of_a_cancelling_formula_are_exact():
    domain = middle_counts.prepared().domain
    assert (domain.lower, domain.upper, domain.mean_lower, domain.mean_upper) == (-np.inf, np.inf, 1, 4)
    log_masses = np.log(special.comb(6, COUNTS))
    want = -2 * special.log_softmax(0.3 * COUNTS + log_masses)[[0, -1]]
    np.testing.assert_allclose(middle_counts.deviance([1, 4], 0.3), want, rtol=1e-7)


def test_the_mean_is_right_far_beyond_where_the_formula_fails():
    etas = np.linspace(-100, 100, 201)
    want = special.softmax(np.outer(etas, COUNTS) + np.log(special.comb(6, COUNTS)), axis=1) @ COUNTS
    np.testing.assert_allclose(middle_counts.mean(etas), want, atol=1e-6, rtol=0)


def test_the_edge_of_a_density_is_not_attained():
    positive_normal = family(lambda x: x * x / 2 + jnp.log(1 + erf(x / np.sqrt(2))))
    domain = positive_normal.prepared().domain
    assert (domain.lower, domain.mean_lower, domain.lower_attained) == (-np.inf, 0, False)
    want = [stats.truncnorm.mean(5, np.inf, -5), 1e-9]
    np.testing.assert_allclose(positive_normal.mean([-5, -1e9]), want, rtol=1e-6)


def test_an_edge_equals_the_statistic_of_the_least_count():
    power_law = family(lambda x, least: jnp.log(zeta(-x, least)), statistic=jnp.log)
    for least in (3.0, 7.0, 50.0, 110.0):
        with jax.enable_x64(True):
            assert power_law(least=least).prepared().domain.mean_lower == jnp.log(least)
    want = 2 * (2.5 * np.log(7) + np.log(special.zeta(2.5, 7)))
    assert power_law(least=7).deviance(7, -2.5) == pytest.approx(want)
