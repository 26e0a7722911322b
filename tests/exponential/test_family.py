import copy
import dataclasses
import inspect
import pickle
import typing

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from scipy import special, stats

from glmjax import families as gf
from glmjax.exponential.conjugate import in_support, loss_difference
from glmjax.exponential.density import row_log_likelihood
from glmjax.exponential.facts import Facts
from glmjax.exponential.family import family
from glmjax.exponential.link import Link
from glmjax.families.combinatorics import log_multichoose

INF = np.inf


@pytest.mark.parametrize(
    ("subject", "edges", "attained"),
    [
        (gf.gaussian, (-INF, INF), (False, False)),
        (gf.bernoulli, (0, 1), (True, True)),
        (gf.poisson, (0, INF), (True, False)),
        (gf.gamma, (0, INF), (False, False)),
        (gf.inverse_gaussian, (0, INF), (False, False)),
        (gf.negative_binomial(alpha=0), (0, INF), (True, False)),
        (gf.tweedie(power=1.999), (0, INF), (True, False)),
        (gf.tweedie(power=2.001), (0, INF), (False, False)),
        (gf.zero_truncated_poisson, (1, INF), (True, False)),
        (gf.continuous_bernoulli, (0, 1), (False, False)),
        (family(lambda eta: -jnp.log(-eta - 1), domain=(-INF, -1), stable=True), (0, INF), (False, False)),
        (gf.hyperbolic_secant, (-INF, INF), (False, False)),
    ],
    ids=str,
)
def test_range_of_the_mean_is_derived(subject, edges, attained):
    domain = subject.prepared().domain
    assert (domain.mean_lower, domain.mean_upper) == edges
    assert (domain.lower_attained, domain.upper_attained) == attained


def test_support_of_single_rows():
    values = np.array([-1, 0, 0.5, 1, 2, np.nan, INF], np.float32)
    inside = jax.jit(jax.vmap(in_support, (None, 0)))
    assert inside(gf.bernoulli.prepared(), values).tolist() == [0, 1, 1, 1, 0, 0, 0]
    assert inside(gf.gamma.prepared(), values).tolist() == [0, 0, 1, 1, 1, 0, 0]


def test_a_family_typed_from_the_textbook():
    @family
    def truncated(eta):
        return jnp.log(jnp.exp(jnp.exp(eta)) - 1)

    rate = np.array([1e-3, 2, 450])
    mean = rate / -np.expm1(-rate)
    assert truncated.name == "truncated" and gf.name_of(truncated) is None
    np.testing.assert_allclose(truncated.mean(np.log(rate)), mean, rtol=1e-13)
    np.testing.assert_allclose(truncated.natural([*mean, 1, 0.5]), [*np.log(rate), -INF, np.nan], rtol=1e-11)
    np.testing.assert_allclose(truncated.deviance(1, np.log(2)), -2 * np.log(2 / np.expm1(2)), rtol=1e-13)
    assert "Mean of T(y): from 1 to inf" in truncated.check()


def test_precision_follows_the_input():
    assert gf.poisson.mean(0.1) == pytest.approx(np.exp(0.1), rel=1e-15)
    assert gf.poisson.mean(jnp.float32(0.1)).dtype == np.float32
    assert not jax.config.jax_enable_x64
    with jax.enable_x64():
        deviance = gf.negative_binomial(alpha=0.5).deviance(jnp.float32(0), jnp.float32(-1))
    assert deviance.dtype == np.float32
    assert float(deviance) == pytest.approx(-4 * np.log1p(-np.exp(-1)), rel=1e-6)


def test_first_use_may_be_under_a_trace():
    fresh = family(lambda eta: jnp.exp(2 * eta), stable=True, domain=(-INF, INF))
    assert float(jax.jit(jax.grad(fresh.natural))(2.0)) == pytest.approx(0.25, rel=1e-5)
    assert fresh.mean(0.1) == pytest.approx(2 * np.exp(0.2), rel=1e-15)


def test_higher_cumulants_and_the_outside_of_the_domain():
    np.testing.assert_allclose(gf.gamma.cumulant([-2.0, 1.0], 4), [6 / 16, np.nan], rtol=1e-15)
    assert np.isnan(gf.tweedie(power=1.5).mean(1.0))


def test_shape_values_are_leaves():
    traces = []

    @jax.jit
    def value(subject):
        traces.append(subject)
        return subject.log_partition(-1.0)

    values = [value(gf.negative_binomial(alpha=alpha).prepared()) for alpha in (0.5, 2)]
    assert len(traces) == 1 and float(values[0] / values[1]) == pytest.approx(4)
    many = gf.negative_binomial(alpha=np.array([0.5, 2])).prepared()
    np.testing.assert_allclose(jax.vmap(value)(many), values, rtol=1e-6)
    np.testing.assert_allclose(many.mean(np.log([[0.5], [0.75]])), [[2, 0.5], [6, 1.5]], rtol=1e-14)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gf.negative_binomial(alpha=-1), "alpha .* between 0 and inf"),
        (lambda: gf.negative_binomial(theta=1), "no shape parameter 'theta'; it has alpha"),
        (lambda: gf.negative_binomial(alpha=["1"]), "must be numbers"),
        (lambda: gf.tweedie.mean(-1.0), r"Bind it, as in tweedie\(power=1.5\)"),
        (lambda: gf.poisson(baseline="a"), "no shape parameter 'baseline'"),
        (lambda: gf.beta.mean([1.0, 2, 3]), "2 natural parameters, not 3"),
        (lambda: family(jnp.exp, dimension=2), "Unknown fact 'dimension'"),
        (lambda: family(links="log"), "Unknown fact 'links'. A family takes: name, statistic"),
        (lambda: family(jnp.exp, dim=0), "`dim`"),
        (lambda: family(jnp.exp, link="logs"), "Unknown link 'logs'"),
        (lambda: family(jnp.exp, pivot="log"), "`pivot`"),
        (lambda: family(jnp.exp, ranges={"a": (0, 1)}), "'a' is not a shape parameter"),
        (lambda: family("exp"), "log-partition"),
        (lambda: family(jnp.exp, dispersion=2.0), "`dispersion` is True or False"),
        (lambda: family(jnp.exp, domain=(1, -1)), "lower < upper"),
        (lambda: family(jnp.exp, domain=(None, 0)), "inf where there is no bound"),
        (lambda: family(jnp.exp, domain=(-INF, 0), anchor=1), "`anchor` must lie inside"),
        (lambda: family(lambda eta, a: a * eta**2, ranges=(0, 1)), "`ranges` must be a dict"),
        (lambda: family(lambda eta, a: a * eta**2, ranges={"a": (0, None)}), "The range of a"),
        (lambda: gf.negative_binomial(0.5), "by name; it has alpha"),
        (lambda: gf.poisson(link="log"), "an option of the fit"),
        (lambda: gf.resolve(gf.hurdle), r'hurdle\("poisson"\)'),
        (lambda: gf.resolve("zero_inflated"), "makes a family from another"),
        (lambda: Link(jnp.exp, link="log"), "`link` of a Link must be a function"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_every_fact_is_a_documented_keyword_with_its_default():
    defaults = {field.name: field.default for field in dataclasses.fields(Facts)[1:]}
    expected = {name: False if default is False else None for name, default in defaults.items()}
    for signature in map(inspect.signature, [family, *typing.get_overloads(family)]):
        keywords = {p.name: p.default for p in signature.parameters.values() if p.kind == p.KEYWORD_ONLY}
        assert keywords == expected
    assert [name for name in expected if f" {name}: " not in family.__doc__] == []


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_is_equal_and_shares_the_programs(duplicate, compilations):
    original = gf.negative_binomial(alpha=0.5).prepared()
    mean = original.mean(-1.0)
    with compilations() as programs:
        assert duplicate(original) == original
        assert duplicate(original).mean(-1.0) == mean
    assert programs == []


def test_one_search_serves_a_typed_family_with_data_and_without(compilations):
    typed = family(lambda eta: -jnp.log(1 - jnp.exp(eta)))
    typed.prepared(3.0)
    with compilations() as programs:
        domains = [typed.prepared().domain, typed.prepared(0.2).domain]
    assert programs == []
    assert [(domain.lower, domain.upper) for domain in domains] == [(-INF, 0)] * 2


def test_deviance_of_huge_responses_and_at_infinity():
    eta = np.log(1e12)
    y = 1e12 + np.array([1e6, -1e9, 1e11])
    with mpmath.workdps(50):
        exact = [float(2 * (v * (mpmath.log(v) - eta) - v + mpmath.exp(eta))) for v in map(mpmath.mpf, y)]
    np.testing.assert_allclose(gf.poisson.deviance(y, eta), exact, rtol=1e-8)
    np.testing.assert_allclose(gf.gaussian.deviance([1e9 - 1, 1e9, 1e9 + 2], 1e9), [1, 0, 4], rtol=1e-14)
    got = gf.bernoulli.deviance([0, 1, 1, 0.5, 2], [-INF, INF, -INF, INF, 0])
    np.testing.assert_array_equal(got, [0, 0, INF, INF, np.nan])


@pytest.mark.parametrize(
    ("subject", "eta"), [(gf.heteroscedastic_gaussian, [0.5, -1]), (gf.von_mises, [1.0, 2.0])], ids=str
)
def test_no_finite_saturated_fit_gives_nan(subject, eta):
    assert np.isnan(subject.deviance(np.random.default_rng(0).normal(0, 3, 200), eta)).all()


def test_natural_of_a_vector_family():
    eta = np.array([[0.05, 3], [2, 3.5], [400, 90]])
    mean = special.digamma(eta) - special.digamma(eta.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(gf.beta.natural(mean), eta, rtol=1e-10)


def test_loss_difference_keeps_its_digits():
    with jax.enable_x64():
        difference = jax.jit(loss_difference)
        assert float(difference(gf.gaussian.prepared(), 1e9, 1e9 + 3, 1e9 + 1)) == pytest.approx(4, rel=1e-7)
        t, eta, reference = np.array([1.0, 1.0]), np.array([2.0, -2.0]), np.array([0.0, -0.5])
        got = float(difference(gf.heteroscedastic_gaussian.prepared(), t, eta, reference))
    assert got == pytest.approx(stats.norm.logpdf(1) - stats.norm.logpdf(1, 0.5, 0.5), rel=1e-13)


def test_log_likelihood_conventions():
    def rows(subject, *columns):
        with jax.enable_x64():
            mapped = jax.jit(jax.vmap(row_log_likelihood, (None, 0, 0, 0, 0, 0, 0)))
            return np.array(mapped(subject.prepared(), *np.array(np.broadcast_arrays(*columns), float)))

    got = rows(gf.gaussian, [1e9 + 1], 1e9 + 1, 1e9, 4, 1, 2)
    np.testing.assert_allclose(got, stats.norm.logpdf(1, 0, 0.5**0.5), rtol=1e-14)
    got = rows(gf.poisson, [3, 2.5, 0, 1e12], [3, 2.5, 0, 1e12], [0, 0, -INF, np.log(1e12)], 2, 1, 1)
    np.testing.assert_allclose(got, [2 * stats.poisson.logpmf(3, 1), np.nan, 0, -np.log(2e12 * np.pi)], rtol=1e-13)
    got = rows(gf.binomial, [0.3, 0.35, 1, 1], [0.3, 0.35, 1, 1], [0, 0, INF, -INF], 10, 1, 1)
    np.testing.assert_allclose(got, [stats.binom.logpmf(3, 10, 0.5), np.nan, 0, -INF], rtol=1e-13, atol=1e-13)
    assert np.isnan(rows(gf.quasipoisson, [1], 1, 0, 1, 1, 1))


def test_negative_binomial_likelihood_in_log_alpha_down_to_its_limit():
    def likelihood(log_alpha, y):
        eta = -jnp.logaddexp(0, -log_alpha - jnp.log(4.0))
        return row_log_likelihood(gf.negative_binomial(alpha=jnp.exp(log_alpha)), y, y, eta)

    def exact(log_alpha, y):
        r = mpmath.exp(-log_alpha)
        coefficient = mpmath.loggamma(y + r) - mpmath.loggamma(r) - mpmath.loggamma(y + 1)
        return coefficient + y * mpmath.log(4 / (4 + r)) - r * mpmath.log1p(4 / r)

    points = [(a, y) for a in (12.0, 1.0, -3.0, -18.0, -40.0, -69.0) for y in (0.0, 1.0, 37.0)]
    with jax.enable_x64():
        values, slopes = jax.jit(jax.vmap(jax.value_and_grad(likelihood)))(*np.array(points).T)
    with mpmath.workdps(80):
        np.testing.assert_allclose(values, [float(exact(*p)) for p in points], rtol=1e-13, atol=1e-13)
        expected = [float(mpmath.diff(exact, p, (1, 0))) for p in points]
    np.testing.assert_allclose(slopes, expected, rtol=1e-12, atol=1e-13)


def test_log_multichoose_has_the_derivatives_of_the_gamma_functions():
    def exact(size, count):
        return mpmath.loggamma(size + count) - mpmath.loggamma(size) - mpmath.loggamma(count + 1)

    points = [(size, count) for size in (1e-4, 0.7, 13.0, 4e5) for count in (0.0, 1.0, 2.5, 900.0)]
    with jax.enable_x64():
        gradient = jax.jit(jax.vmap(jax.grad(log_multichoose, (0, 1))))(*np.array(points).T)
        curvature = jax.jit(jax.vmap(jax.hessian(log_multichoose)))(*np.array(points).T)
    sizes = np.array(points)[:, 0]
    with mpmath.workdps(50):
        for got, orders in zip([*gradient, curvature], [(1, 0), (0, 1), (2, 0)], strict=True):
            # In units of the size, as an estimate of log alpha sees them.
            units = sizes ** orders[0]
            expected = np.array([float(mpmath.diff(exact, point, orders)) for point in points])
            np.testing.assert_allclose(np.array(got) * units, expected * units, rtol=1e-12, atol=1e-13)
