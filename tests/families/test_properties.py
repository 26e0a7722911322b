"""Every built-in family against SciPy's distribution of the same name, or a closed form."""

import pickle
from collections import namedtuple

import jax
import numpy as np
import pytest
from scipy import integrate, special, stats

import glmjax as gj
from glmjax import families as gf
from glmjax.exponential.density import row_log_likelihood

xlogy = special.xlogy
Case = namedtuple("Case", "family eta reference y deviance options", defaults=[None, {}])


def table(log_weights, first=0):
    counts = np.arange(first, 150)
    return stats.rv_discrete(values=(counts, special.softmax(log_weights(counts))))()


def density(kernel, low, high):
    total = integrate.quad(kernel, low, high, epsabs=0, epsrel=1e-13)[0]
    reference = type("Reference", (stats.rv_continuous,), {"_pdf": lambda self, y: kernel(y) / total})
    return reference(a=low, b=high)()


def binomial_deviance(p, mean):
    return 2 * (xlogy(p, p / mean) + xlogy(1 - p, (1 - p) / (1 - mean)))


def poisson_deviance(y, mean):
    return 2 * (xlogy(y, y / mean) - y + mean)


def gamma_deviance(y, mean):
    return 2 * (y / mean - 1 - np.log(y / mean))


def negative_binomial_deviance(size):
    return lambda y, mean: 2 * (xlogy(y, y / mean) - (y + size) * np.log((y + size) / (mean + size)))


def secant_deviance(y, mean):
    return 2 * y * (np.arctan(y) - np.arctan(mean)) + np.log((1 + mean**2) / (1 + y**2))


def inverse_gaussian_deviance(y, mean):
    return (y - mean) ** 2 / (y * mean**2)


PHI = {"dispersion": 0.4}
P = special.expit(-0.7)
CASES = [
    Case(gf.gaussian, 1.5, stats.norm(1.5, 0.4**0.5), [-2, 0, 1.6], lambda y, m: (y - m) ** 2, PHI),
    Case(gf.bernoulli, -0.7, stats.bernoulli(P), [0, 1, 1], binomial_deviance),
    Case(gf.binomial, -0.7, stats.binom(12, P), [0, 5, 12], binomial_deviance, {"trials": 12}),
    Case(gf.poisson, 1.2, stats.poisson(np.exp(1.2)), [0, 3, 20], poisson_deviance),
    Case(gf.gamma, -0.5, stats.gamma(2.5, scale=0.8), [0.01, 2.1, 9], gamma_deviance, PHI),
    Case(
        gf.inverse_gaussian,
        -0.125,
        stats.invgauss(0.8, scale=2.5),
        [0.2, 2.1, 9],
        inverse_gaussian_deviance,
        PHI,
    ),
    Case(
        gf.negative_binomial(alpha=0.4),
        np.log(0.6),
        stats.nbinom(2.5, 0.4),
        [0, 4, 30],
        negative_binomial_deviance(2.5),
    ),
    Case(gf.negative_binomial(alpha=0), np.log(3e-30), stats.poisson(3), [0, 4, 30], poisson_deviance),
    Case(gf.tweedie(power=1), 1.2, stats.poisson(np.exp(1.2)), [0, 3, 20], poisson_deviance, {"dispersion": 1}),
    Case(gf.tweedie(power=2), -0.5, stats.gamma(2.5, scale=0.8), [0.01, 2.1, 9], gamma_deviance, PHI),
    Case(
        gf.tweedie(power=3),
        -0.125,
        stats.invgauss(0.8, scale=2.5),
        [0.2, 2.1, 9],
        inverse_gaussian_deviance,
        PHI,
    ),
    Case(gf.exponential, -0.25, stats.expon(scale=4), [0.1, 4, 30], gamma_deviance),
    Case(gf.geometric, np.log(0.7), stats.geom(0.3, loc=-1), [0, 2, 25], negative_binomial_deviance(1)),
    Case(gf.zero_truncated_poisson, -0.3, table(lambda k: -0.3 * k - special.gammaln(k + 1), 1), [1, 2, 9]),
    Case(gf.zero_truncated_poisson, 2.0, table(lambda k: 2.0 * k - special.gammaln(k + 1), 1), [1, 2, 9]),
    Case(gf.continuous_bernoulli, 0.0, stats.uniform(), [0.01, 0.5, 0.99]),
    Case(gf.continuous_bernoulli, -3.0, stats.truncexpon(3, scale=1 / 3), [0.01, 0.5, 0.99]),
    Case(gf.continuous_bernoulli, 2.0, density(lambda y: np.exp(2 * y), 0, 1), [0.01, 0.5, 0.99]),
    Case(
        gf.hyperbolic_secant,
        0.4,
        density(lambda y: np.exp(0.4 * y) / np.cosh(np.pi * y / 2), -30, 40),
        [-2, 0.3, 5],
        secant_deviance,
    ),
    Case(gf.laplace(location=2), -0.5, stats.laplace(2, 2), [-3, 2.5, 8], gamma_deviance),
    Case(gf.heteroscedastic_gaussian, [0.75, -0.125], stats.norm(3, 2), [-1, 3, 8]),
    Case(gf.beta, [2.0, 3.5], stats.beta(2, 3.5), [0.01, 0.4, 0.9]),
    Case(gf.von_mises, [0.0, 0.0], stats.uniform(-np.pi, 2 * np.pi), [-3, 0.4, 2]),
    Case(
        gf.von_mises,
        [-1, 2],
        density(lambda y: np.exp(2 * np.sin(y) - np.cos(y)), -np.pi, np.pi),
        [-3, 0.4, 2],
    ),
    Case(gf.conway_maxwell_poisson, [1, 0.6], table(lambda k: k - 0.6 * special.gammaln(k + 1)), [0, 5, 20]),
]
STATISTICS = {
    "binomial": lambda y: y / 12,
    "laplace": lambda y: np.abs(y - 2),
    "heteroscedastic_gaussian": lambda y: np.stack([y, y**2], -1),
    "beta": lambda y: np.stack([np.log(y), np.log1p(-y)], -1),
    "von_mises": lambda y: np.stack([np.cos(y), np.sin(y)], -1),
    "conway_maxwell_poisson": lambda y: np.stack([y, -special.gammaln(y + 1)], -1),
}


def each(cases=CASES):
    return pytest.mark.parametrize("case", cases, ids=lambda case: f"{case.family}@{case.eta}")


def statistic(case, y):
    return STATISTICS.get(case.family.name, lambda y: y)(np.asarray(y, float))


def is_discrete(case):
    return hasattr(case.reference.dist, "pmf")


def expect(case, function):
    if is_discrete(case):
        return sum(case.reference.pmf(k) * function(statistic(case, k)) for k in range(150))
    low, high = case.reference.support()
    return integrate.quad_vec(lambda y: case.reference.pdf(y) * function(statistic(case, y)), low, high, epsrel=1e-10)[
        0
    ]


def test_every_family_with_a_scalar_response_has_a_case():
    covered = {case.family.name for case in CASES}
    assert set(gf.BUILT_IN) - covered == {"multinomial", "ordinal", "quasibinomial", "quasipoisson"}


@each()
def test_mean_and_variance_are_the_distributions_own(case):
    mean = case.family.mean(case.eta)
    scale = case.options.get("dispersion", 1) / case.options.get("trials", 1)
    np.testing.assert_allclose(mean, expect(case, lambda t: t), rtol=1e-8, atol=1e-12)
    spread = expect(case, lambda t: np.multiply.outer(t - mean, t - mean))
    np.testing.assert_allclose(scale * case.family.variance(case.eta), spread, rtol=1e-8, atol=1e-12)


@each([case for case in CASES if case.deviance])
def test_deviance_has_its_closed_form(case):
    t = statistic(case, case.y)
    y = t if case.family.facts.trials else case.y
    expected = case.deviance(t, case.family.mean(case.eta))
    np.testing.assert_allclose(case.family.deviance(y, case.eta), expected, rtol=1e-11, atol=1e-14)


@jax.jit
def log_likelihoods(family, y, t, eta, options):
    return jax.vmap(lambda y, t: row_log_likelihood(family, y, t, eta, **options))(y, t)


@each([case for case in CASES if case.family.has_base_measure])
def test_log_likelihood_is_the_log_density(case):
    y = np.array(case.y, float)
    with jax.enable_x64():
        got = log_likelihoods(case.family.prepared(), y, statistic(case, y), np.array(case.eta, float), case.options)
    expected = case.reference.logpmf(y) if is_discrete(case) else case.reference.logpdf(y)
    np.testing.assert_allclose(got, expected, rtol=1e-11, atol=1e-13)


@each([case for case in CASES if case.family.has_base_measure])
def test_log_prob_takes_a_batch(case):
    y = np.array(case.y, float)
    expected = case.reference.logpmf(y) if is_discrete(case) else case.reference.logpdf(y)
    np.testing.assert_allclose(case.family.log_prob(y, case.eta, **case.options), expected, rtol=1e-11, atol=1e-13)


def test_log_prob_and_log_partition_keep_the_callers_precision_and_have_gradients():
    eta, y = jax.numpy.array([[0.5, -1.0], [2.0, 0.0]]), np.array([3.0, 0.0])
    slopes = jax.jit(jax.grad(lambda eta: gf.poisson.log_prob(y, eta).sum()))(eta)
    values = jax.jit(gf.poisson.log_partition)(eta)
    assert slopes.dtype == values.dtype == np.float32
    np.testing.assert_allclose([slopes, values], [y - np.exp(eta), np.exp(eta)], rtol=1e-5)
    np.testing.assert_equal(gf.gamma.log_prob([-1, 1, np.nan], [-1, 1, -1], dispersion=1), [-np.inf, np.nan, np.nan])
    with pytest.raises(ValueError, match="no log_base_measure"):
        gf.quasipoisson.log_prob(1, 0, dispersion=2)
    np.testing.assert_allclose(np.exp(gf.multinomial.log_prob([[0, 0], [0, 1]], np.log([2, 5]))), [1 / 8, 5 / 8])
    with pytest.raises(ValueError, match="all classes but the baseline"):
        gf.multinomial.log_prob([0, 2], np.zeros((2, 2)))
    with pytest.raises(ValueError, match="needs `dispersion`"):
        gf.gamma.log_prob(1, -1)


@each()
def test_cdf_and_its_bounds(case):
    y = np.array(case.y, float)
    below, upto = case.family.cdf_bounds(y, case.eta, **case.options)
    np.testing.assert_allclose(upto, case.reference.cdf(y), rtol=1e-8)
    np.testing.assert_allclose(below, case.reference.cdf(y - is_discrete(case)), rtol=1e-8)


@each()
def test_draws_follow_the_cdf(case):
    options = {**case.options, "trials": np.full(20000, case.options.get("trials", 1))}
    draws = case.family.sample(jax.random.key(0), case.eta, **options)
    below, upto = case.family.cdf_bounds(draws, case.eta, **case.options)
    uniform = below + np.random.default_rng(0).random(20000) * (upto - below)
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3


@pytest.mark.parametrize("name", gf.BUILT_IN)
def test_pickled_family_is_the_same_to_jit_and_to_saving(name):
    family = gf.resolve(name)
    copy = pickle.loads(pickle.dumps(family))
    assert jax.tree.structure(copy) == jax.tree.structure(family)
    assert gf.name_of(copy) == name


@pytest.mark.parametrize(("quasi", "full"), [(gf.quasipoisson, gf.poisson), (gf.quasibinomial, gf.binomial)])
def test_quasi_families_have_moments_but_no_distribution(quasi, full):
    assert quasi.variance(0.3) == full.variance(0.3)
    assert quasi.dispersion and not quasi.has_base_measure
    with pytest.raises(ValueError, match="no `sampler`"):
        quasi.sample(0, 0.3, dispersion=2)


@pytest.mark.parametrize(("power", "dispersion"), [(1.05, 0.5), (1.5, 2.0), (1.9, 0.001)])
def test_compound_poisson_tweedie(power, dispersion):
    family, mean, y = gf.tweedie(power=power), 2.0, np.array([0, 1.9, 2.1])
    eta = mean ** (1 - power) / (1 - power)
    np.testing.assert_allclose([family.mean(eta), family.variance(eta)], [mean, mean**power], rtol=1e-13)
    half = y ** (2 - power) / (1 - power) / (2 - power) - y * eta + mean ** (2 - power) / (2 - power)
    np.testing.assert_allclose(family.deviance(y, eta), 2 * half, rtol=1e-9)
    rate, jumps = mean ** (2 - power) / (2 - power) / dispersion, np.arange(1, 20000)[:, None]
    sums = stats.gamma(jumps * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
    expected = np.exp(-rate) + (stats.poisson.pmf(jumps, rate) * sums.cdf(y)).sum(axis=0)
    below, upto = family.cdf_bounds(y, eta, dispersion=dispersion)
    np.testing.assert_allclose(upto, expected, rtol=1e-9)
    assert below[0] == 0
    draws = family.sample(1, eta, dispersion=np.full(40000, dispersion))
    np.testing.assert_allclose((draws[:, None] <= y).mean(axis=0), expected, atol=0.01)


def test_multinomial():
    eta, counts = np.array([0.5, -1.0]), np.array([[6.0, 0, 0], [0, 2, 4], [1, 3, 2]])
    p = special.softmax([0, *eta])
    np.testing.assert_allclose(gf.multinomial.mean(eta), p[1:], rtol=1e-14)
    np.testing.assert_allclose(gf.multinomial.variance(eta), (np.diag(p) - np.outer(p, p))[1:, 1:], rtol=1e-14)
    expected = 2 * xlogy(counts / 6, counts / 6 / p).sum(axis=1)
    np.testing.assert_allclose(gf.multinomial.deviance(counts[:, 1:] / 6, eta), expected, rtol=1e-13)
    with jax.enable_x64():
        family = gf.multinomial.with_dim(2).prepared()
        got = log_likelihoods(family, counts[:, 1:], counts[:, 1:] / 6, eta, {"trials": 6.0})
    np.testing.assert_allclose(got, stats.multinomial(6, p).logpmf(counts), rtol=1e-13)
    draws = gf.multinomial.sample(0, eta, trials=np.full(20000, 6))
    np.testing.assert_allclose(draws.mean(axis=0), 6 * p[1:], atol=0.03)


def test_conway_maxwell_poisson_is_right_or_nan_where_its_series_is_cut():
    rates = np.array([3.0, 250, 330, 400, 499, 2000])
    means = gf.conway_maxwell_poisson.mean(np.stack([np.log(rates), np.ones(6)], axis=1))[:, 0]
    np.testing.assert_allclose(means[:3], rates[:3], rtol=1e-12)
    assert np.isnan(means[3:]).all()
    assert "500 terms" in gf.conway_maxwell_poisson.validity_hint


def test_unknown_names_and_bare_functions_are_refused():
    with pytest.raises(ValueError, match=r"Unknown family 'poison'.*poisson"):
        gf.resolve("poison")
    with pytest.raises(ValueError, match=r"glmjax\.family\(A\)"):
        gf.resolve(jax.numpy.exp)


@pytest.mark.parametrize(
    ("make", "advice"),
    [
        (lambda: gf.negative_binomial(theta=2), "alpha = 1 / theta"),
        (lambda: gf.negative_binomial(2), "alpha = 1 / theta"),
        (lambda: "Gamma", "Did you mean 'gamma'"),
        (lambda: "inverse.gaussian", "Did you mean 'inverse_gaussian'"),
        (lambda: "zero_inflated_poisson", r'zero_inflated\("poisson"\)'),
        (lambda: "truncated_nbinom2", r'truncated\("negative_binomial", lower=1\)'),
        (lambda: {"y": [1, 2]}, "^family must be a Family or its name, not a dict. Unlike in R, it comes after"),
        (lambda: gj.family(lambda mu: jax.numpy.log(mu)), "not finite and strictly convex"),
        (lambda: gj.family(lambda eta: eta ^ 2 / 2), r"Write \*\* for a power"),
        (lambda: gj.family(lambda y, eta: y * eta - jax.numpy.exp(eta)), "not of y"),
    ],
)
def test_a_mistake_with_a_family_is_answered_with_the_remedy(make, advice):
    with pytest.raises(ValueError, match=advice):
        gj.glm("y ~ 1", {"y": [1, 2, 4]}, make())
