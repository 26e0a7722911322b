import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from glmjax import families as gf
from glmjax.exponential.family import family

LINE = {"stable": True, "domain": (-np.inf, np.inf)}
NEGATIVE = {"stable": True, "domain": (-np.inf, 0)}
counts = family(lambda eta: jnp.exp(eta), **LINE)
pascal = family(lambda eta, size: -size * jnp.log(1 - jnp.exp(eta)), **NEGATIVE)


def test_cdf_of_counts_from_the_log_partition():
    rate = np.array([1e-9, 3, 3, 3, 3, 900, 1e6])
    y = np.array([0, -1, 2, 2.5, 1e9, 880, 1e6 + 500])
    below, upto = counts.cdf_bounds(y, np.log(rate))
    np.testing.assert_allclose(upto, stats.poisson.cdf(y, rate), atol=1e-9)
    np.testing.assert_allclose(below, stats.poisson.cdf(np.ceil(y) - 1, rate), atol=1e-9)


@pytest.mark.parametrize("size", [1, 0.02])
def test_long_tails_are_not_folded_back(size):
    y = np.array([0, 10, 200, 3000])
    got = pascal(size=size).cdf(y, np.log(200 / 201))
    np.testing.assert_allclose(got, stats.nbinom.cdf(y, size, 1 / 201), atol=1e-11)


def test_a_textbook_family_whose_expression_cancels():
    typed = family(lambda eta: jnp.log(jnp.exp(jnp.exp(eta)) - 1), domain=(-np.inf, np.inf))
    eta, y = np.array([[-np.inf], [-25], [-16], [-11], [0], [6]]), np.array([0, 1, 2, 400])
    np.testing.assert_allclose(typed.cdf(y, eta), gf.zero_truncated_poisson.cdf(y, eta), atol=1e-7)


def test_trials_and_negative_counts():
    signs = family(lambda eta: jnp.log(jnp.cosh(eta)), trials=True, **LINE)
    got = signs.cdf([-7, -2, 0, 3], 0.2, trials=7)
    np.testing.assert_allclose(got, stats.binom.cdf([0, 2, 3, 5], 7, special.expit(0.4)), atol=1e-14)


def test_draws_of_counts_from_the_log_partition():
    draws = counts.sample(0, np.log([[2.0], [50.0], [np.nan]]), trials=np.ones(20000))
    for row, rate in zip(draws, (2, 50), strict=False):
        grid = np.arange(100)
        np.testing.assert_allclose((row[:, None] <= grid).mean(axis=0), stats.poisson.cdf(grid, rate), atol=0.012)
    assert np.isnan(draws[2]).all()


@pytest.mark.parametrize(
    ("subject", "eta", "reason"),
    [
        (family(lambda eta: eta**2 / 2, **LINE), 1.0, "not a count"),
        (family(lambda eta: 1.5 * jnp.log(1 + jnp.exp(eta)), **LINE), -0.2, "masses are negative"),
        (family(lambda eta: -0.5 * jnp.log((1 - jnp.exp(eta)) ** 3), **NEGATIVE), -0.05, "branch cut"),
        (family(lambda eta: jax.scipy.special.gammaln(-eta), **NEGATIVE), -1.0, "complex eta"),
        (family(lambda eta: jnp.exp(eta), statistic=jnp.abs, **LINE), 1.0, "no statistic"),
        (counts, 30.0, "more than 1048576 counts"),
    ],
)
def test_what_cannot_be_derived_names_the_fact(subject, eta, reason):
    with pytest.raises(ValueError, match=f"no `cdf`.*{reason}"):
        subject.cdf(1, eta)


def test_facts_work_under_jit():
    key, eta = jax.random.key(3), np.zeros(5, np.float32)
    np.testing.assert_array_equal(jax.jit(gf.poisson.sample)(key, eta), gf.poisson.sample(key, eta))
    np.testing.assert_allclose(jax.jit(gf.poisson.cdf)(1.0, eta), 2 / np.e, rtol=1e-6)
    shifted = family(
        lambda eta: eta**2 / 2, sampler=lambda key, mean: mean + jax.random.normal(key, mean.shape), **LINE
    )
    np.testing.assert_allclose(jax.jit(shifted.sample)(key, eta + 1), 1 + jax.random.normal(key, (5,)), atol=1e-6)


def test_limits_of_a_separated_fit_can_be_drawn():
    np.testing.assert_array_equal(gf.bernoulli.sample(0, [-np.inf, np.inf]), [0, 1])
    np.testing.assert_array_equal(gf.poisson.cdf_bounds(0, -np.inf), [0, 1])


def test_options_are_neither_guessed_nor_ignored():
    with pytest.raises(ValueError, match="needs `dispersion`"):
        gf.gamma.sample(0, -1.0)
    with pytest.raises(ValueError, match="has no `dispersion`"):
        gf.poisson.cdf(1, 0.0, dispersion=2)
    with pytest.raises(ValueError, match="takes no `trials`"):
        gf.poisson.sample(0, 0.0, trials=3)
    with pytest.raises(ValueError, match="whole numbers"):
        gf.binomial.sample(0, 0.0, trials=2.5)
    with pytest.raises(ValueError, match="powers 1 to 2"):
        gf.tweedie(power=2.5).sample(0, -1.0, dispersion=1)
