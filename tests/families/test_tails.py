"""Log tail probabilities far out, against mpmath: built-in families' own, and typed families' by tilting."""

import jax.numpy as jnp
import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmjax as gj
from glmjax import families as gf
from glmjax.exponential.tilting import log_tail_bounds

LINE = {"stable": True, "domain": (-np.inf, np.inf)}
NEGATIVE = {"stable": True, "domain": (-np.inf, 0)}


def summed(log_mass, least=0, most=mp.inf):
    """The tail on one side of a count, with the count itself."""

    def tail(y, side):
        total, count = mp.exp(log_mass(mp.mpf(y))), y + side
        while least <= count <= most and (term := mp.exp(log_mass(mp.mpf(count)))) > 1e-16 * total:
            total, count = total + term, count + side
        return total

    return tail


def integrated(log_density, least=-mp.inf, most=mp.inf):
    def tail(y, side):
        y = mp.mpf(y)
        room = most - y if side > 0 else y - least
        scale = min(1 / abs(mp.diff(log_density, y)), room / 2)
        cuts = [0, *(scale * 4**k for k in range(4) if scale * 4**k < room), room]
        return mp.exp(log_density(y)) * mp.quad(lambda s: mp.exp(log_density(y + side * s) - log_density(y)), cuts)

    return tail


def poisson(mean, least=0):
    total = 1 - least * mp.exp(-mean)
    return summed(lambda k: k * mp.log(mean) - mean - mp.loggamma(k + 1) - mp.log(total), least)


def binomial(n, eta):
    return summed(lambda k: mp.log(mp.binomial(n, k)) + k * eta - n * mp.log1p(mp.exp(eta)), 0, n)


def pascal(size, eta):
    return summed(lambda k: mp.log(mp.binomial(k + size - 1, k)) + k * mp.mpf(eta) + size * mp.log(-mp.expm1(eta)))


def gamma(shape, rate):
    return lambda y, side: mp.gammainc(shape, *((rate * y, mp.inf) if side > 0 else (0, rate * y)), regularized=True)


def normal(mean, deviation):
    return lambda y, side: mp.ncdf(side * (mean - y) / mp.mpf(deviation))


def tweedie(y, side):
    """Mean 4, power 1.5 and dispersion 0.01: exponential jumps of mean 0.01, at the rate 400."""
    bessel = integrated(lambda x: mp.log(200 * mp.besseli(1, 400 * mp.sqrt(x)) / mp.sqrt(x)) - 400 - 100 * x, 0)
    return (side < 0) * mp.exp(-400) + (bessel(y, side) if y else 0)


WALD = integrated(lambda x: -mp.log(2 * mp.pi * 0.4 * x**3) / 2 - (x - 2) ** 2 / (3.2 * x), 0)
SECANT = integrated(lambda x: 0.4 * x + mp.log(mp.cos(0.4) / 2 / mp.cosh(mp.pi * x / 2)))
BETA = integrated(lambda x: 299 * mp.log(x) + 199 * mp.log(1 - x) - mp.log(mp.beta(300, 200)), 0, 1)
FRACTION = integrated(lambda x: 900 * x + mp.log(900 / mp.expm1(900)), 0, 1)
ANGLE = integrated(lambda x: 900 * mp.cos(x) - mp.log(2 * mp.pi * mp.besseli(0, 900)), -mp.pi, mp.pi)
SQUARED = summed(lambda k: k * mp.log(10000) - 2 * mp.loggamma(k + 1) - mp.log(mp.besseli(0, 200)))

# The family, eta, its sizes, the reference, and responses in the lower and in the upper tail.
BUILT_IN = {
    "gaussian": (gf.gaussian, 1.0, {"dispersion": 4}, normal(1, 2), [-20, -1e4], [20, 1e4]),
    "bernoulli": (gf.bernoulli, 800.0, {}, binomial(1, 800), [0], []),
    "binomial": (gf.binomial, -0.7, {"trials": 5000}, binomial(5000, -0.7), [0, 9, 1400], [1900, 4000, 5000]),
    "poisson": (gf.poisson, np.log(3), {}, poisson(3), [], [18, 100, 10_000]),
    "large poisson": (gf.poisson, np.log(1e5), {}, poisson(1e5), [0, 30, 98_600], [101_400, 200_000]),
    "gamma": (gf.gamma, -0.5, {"dispersion": 0.01}, gamma(100, 50), [1e-9, 1.1], [3.2, 500]),
    "skewed gamma": (gf.gamma, -0.5, {"dispersion": 10}, gamma(0.1, 0.05), [1e-300], [300, 400, 1e6]),
    "exponential": (gf.exponential, -0.5, {}, gamma(1, 0.5), [1e-280], [80, 1e5]),
    "inverse_gaussian": (gf.inverse_gaussian, -0.125, {"dispersion": 0.4}, WALD, [1e-4, 0.05], [100, 1e6]),
    "negative_binomial": (gf.negative_binomial(alpha=0.4), -0.5, {}, pascal(2.5, -0.5), [], [90, 5000]),
    "large negative_binomial": (gf.negative_binomial(alpha=1e-3), -0.2, {}, pascal(1000, -0.2), [0, 200], [20_000]),
    "its poisson limit": (gf.negative_binomial(alpha=0), np.log(2e-27), {}, poisson(2000), [5, 1700], [2400, 9000]),
    "tweedie": (gf.tweedie(power=1.5), -1.0, {"dispersion": 0.01}, tweedie, [0, 0.01, 2.5], [6, 90]),
    "geometric": (gf.geometric, -0.5, {}, pascal(1, -0.5), [], [90, 5000]),
    "zero_truncated_poisson": (gf.zero_truncated_poisson, -1.0, {}, poisson(mp.exp(-1), 1), [], [20, 900]),
    "large truncated": (gf.zero_truncated_poisson, 7.0, {}, poisson(mp.exp(7), 1), [1, 2, 800], [4000]),
    "continuous_bernoulli": (gf.continuous_bernoulli, 900.0, {}, FRACTION, [1e-9, 0.9], [0.9999]),
    "hyperbolic_secant": (gf.hyperbolic_secant, 0.4, {}, SECANT, [-900, -30], [40, 235, 2000]),
    "laplace": (gf.laplace, -0.5, {}, lambda y, side: mp.exp(-abs(y) / 2) / 2, [-5000], [90]),
    "heteroscedastic_gaussian": (gf.heteroscedastic_gaussian, [0.25, -0.125], {}, normal(1, 2), [-300], [30]),
    "beta": (gf.beta, [300.0, 200], {}, BETA, [1e-4, 0.4], [0.8, 0.9999]),
    "von_mises": (gf.von_mises, [900.0, 0], {}, ANGLE, [-3, -0.4], [0.2, 2]),
    "conway_maxwell_poisson": (gf.conway_maxwell_poisson, [np.log(10000), 2], {}, SQUARED, [0, 40], [170, 900]),
}

COUNTS = gj.family(lambda eta: jnp.exp(eta), **LINE)
PASCAL = gj.family(lambda eta: -2.5 * jnp.log(1 - jnp.exp(eta)), **NEGATIVE)
TRIALS = gj.family(lambda eta: jnp.log(1 + jnp.exp(eta)), trials=True, **LINE)
TRUNCATED = gj.family(lambda eta: jnp.log(jnp.exp(jnp.exp(eta)) - 1), domain=(-np.inf, np.inf))
GAMMA = gj.family(
    lambda eta: -jnp.log(-eta),
    dispersion=True,
    cdf=lambda y, mean, dispersion: stats.gamma.cdf(y, 1 / dispersion, scale=mean * dispersion),
    **NEGATIVE,
)
PARETO = gj.family(
    lambda eta: -jnp.log(-eta - 1),
    statistic=jnp.log,
    cdf=lambda y, eta: np.array([1 - max(value, 1) ** power for value, power in zip(y, eta + 1, strict=True)]),
)
NORMAL = gj.family(
    gf.heteroscedastic_gaussian.facts.log_partition,
    statistic=lambda y: jnp.stack([y, y**2]),
    dim=2,
    domain=(-np.inf, (np.inf, 0.0)),
    stable=True,
    cdf=lambda y, eta, mean: special.ndtr((y - mean[..., 0]) * np.sqrt(-2 * eta[..., 1])),
)
TYPED = {
    "counts": (COUNTS, np.log(2000), {}, poisson(2000), [0, 5, 1700], [2400, 9000]),
    "long tail": (PASCAL, -0.01, {}, pascal(2.5, -0.01), [], [3000, 9000]),
    "trials": (TRIALS, -0.7, {"trials": 5000}, binomial(5000, -0.7), [0, 9, 1400], [4000, 5000]),
    "overflowing": (TRUNCATED, 4.0, {}, poisson(mp.exp(4), 1), [1, 9], [200, 900]),
    "continuous": (GAMMA, -0.5, {"dispersion": 0.1}, gamma(10, 5), [1e-40, 0.1], [12, 5000]),
    "statistic": (PARETO, -4.0, {}, lambda y, side: abs((side < 0) - mp.mpf(y) ** -3), [1 + 2**-30], [1e4, 1e120]),
    "vector": (NORMAL, [0.25, -0.125], {}, normal(1, 2), [-300, -12], [30]),
}


def compare(family, eta, sizes, tail, low, high, **tolerance):
    y = np.array(low + high, float)
    etas = np.broadcast_to(eta, (len(y), *np.shape(eta)))
    sizes = {name: np.full(len(y), float(size)) for name, size in sizes.items()}
    lower, upper = log_tail_bounds(family.prepared(), y, etas, sizes)
    with mp.workdps(25):
        expected = [mp.log(tail(value, -1)) for value in low] + [mp.log(tail(value, 1)) for value in high]
    assert_allclose(np.r_[lower[1, : len(low)], upper[0, len(low) :]], np.array(expected, float), **tolerance)
    return lower, upper


@pytest.mark.parametrize("case", BUILT_IN)
def test_a_built_in_family_far_out(case):
    lower, upper = compare(*BUILT_IN[case], rtol=1e-10)
    assert_allclose(np.logaddexp(lower, upper), 0, atol=1e-12)


@pytest.mark.parametrize("case", TYPED)
def test_a_typed_family_far_out(case):
    compare(*TYPED[case], rtol=0, atol=2e-3)


def test_a_count_is_left_out_of_the_tail_beyond_it():
    y, eta = np.array([0.0, 5, 2400]), np.full(3, np.log(2000))
    lower, upper = log_tail_bounds(COUNTS.prepared(), y, eta, {})
    expected = [-np.inf, mp.log(poisson(2000)(4, -1)), mp.log(poisson(2000)(2401, 1))]
    assert_allclose([*lower[0, :2], upper[1, 2]], np.array(expected, float), rtol=0, atol=2e-3)


def test_the_cdf_at_the_ends_of_the_line():
    bounds = gf.poisson.cdf_bounds([-np.inf, np.inf, np.nan], np.zeros(3))
    np.testing.assert_array_equal(bounds, [[0, 1, np.nan]] * 2)


def test_log_tails_must_be_a_pair():
    family = gj.family(COUNTS.facts.log_partition, log_tails=lambda y, mean: stats.poisson.logsf(y, mean), **LINE)
    with pytest.raises(ValueError, match="must return a pair"):
        family.cdf([1, 2], 0.0)
