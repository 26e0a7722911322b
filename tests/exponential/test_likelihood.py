import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from glmjax import families as gf
from glmjax.exponential.calculus import along
from glmjax.exponential.family import family
from glmjax.exponential.inverse_mean import general_route
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import LINKS, Link

NAN = np.nan
POSITIVE = [-1, 1e-9, 0.02, 0.7, 3, 40, 1e9]
LINE = [-25, -8, -0.6, 0, 0.4, 3, 3.7, 5.5]
PREDICTORS = dict.fromkeys(("identity", "inverse", "inverse_squared", "sqrt"), POSITIVE)
POSITIVE_LINKS = ["identity", "log", "inverse", "inverse_squared", "sqrt"]


@pytest.fixture(autouse=True)
def float64():
    with jax.enable_x64():
        yield


@pytest.mark.parametrize(
    ("subject", "links"),
    [
        (gf.gaussian, POSITIVE_LINKS),
        (gf.bernoulli, ["logit", "probit", "cloglog", "cauchit", "log", "identity"]),
        (gf.poisson, POSITIVE_LINKS),
        (gf.gamma, POSITIVE_LINKS),
        (gf.inverse_gaussian, POSITIVE_LINKS),
        (gf.negative_binomial(alpha=0.7), POSITIVE_LINKS),
        (gf.tweedie(power=1.4), POSITIVE_LINKS),
        (gf.geometric, ["log"]),
        (gf.hyperbolic_secant, ["logit"]),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_shortcuts_equal_the_general_route(subject, links):
    @jax.jit
    def both(subject):
        models = [Likelihood.of(subject, name) for name in links]
        points = [jnp.array(PREDICTORS.get(name, LINE), float) for name in links]
        short = jnp.concatenate([jax.vmap(model.eta)(lp) for model, lp in zip(models, points, strict=True)])
        # One link that looks the others' values up lets the root finder compile once.
        parts = [
            jax.vmap(lambda x, m=m: (m.link.inverse_link(x), *m.link.logs(x)))(lp)
            for m, lp in zip(models, points, strict=True)
        ]
        means, lows, highs = map(jnp.concatenate, zip(*parts, strict=True))

        def general(mean, low, high):
            link = Link(lambda _: mean, log_mean=lambda _: low, log_complement=lambda _: high)
            return general_route(subject, link, mean)

        return short, jax.vmap(general)(means, lows, highs)

    short, general = both(subject.prepared())
    assert np.isfinite(short).mean() > 0.7
    np.testing.assert_allclose(general, short, rtol=2e-9, atol=1e-15)


def cloglog_eta(x):
    return mpmath.log(mpmath.expm1(mpmath.exp(x)))


def probit_eta(x):
    return mpmath.log(mpmath.ncdf(x) / mpmath.ncdf(-x))


@pytest.mark.parametrize(
    ("link", "exact", "points"),
    [
        ("probit", probit_eta, [-60, -12.1, -11.9, -1, 0, 7, 25]),
        ("cloglog", cloglog_eta, [-800, -8.1, -7.9, 0, 3.7, 20]),
    ],
)
def test_far_tails_to_third_order(link, exact, points):
    eta = Likelihood.of(gf.bernoulli, link).eta
    got = jax.jit(jax.vmap(lambda x: [eta(x), jax.grad(eta)(x), along(eta, order=2)(x), along(eta, order=3)(x)]))
    with mpmath.workdps(60):
        expected = [[float(mpmath.diff(exact, x, order)) for x in points] for order in range(4)]
    np.testing.assert_allclose(got(np.array(points, float)), expected, rtol=1e-9, atol=1e-9)


def test_general_route_differentiates_in_predictor_and_shape():
    plain = family(lambda eta, k: -k * jnp.log(-eta), stable=True, domain=(-np.inf, 0))

    def eta(lp, k):  # Equal to -k exp(-lp).
        return Likelihood.of(plain(k=k), "log").eta(lp)

    third = jax.jit(jax.value_and_grad(lambda lp, k: along(lambda x: eta(x, k), order=2)(lp), (0, 1)))(0.3, 2.0)
    np.testing.assert_allclose(jax.tree.leaves(third), np.exp(-0.3) * np.array([-2, 2, -1]), rtol=1e-12)


@pytest.mark.parametrize("name", LINKS)
def test_link_and_its_inverse(name):
    link, means = LINKS[name], np.array([1e-12, 0.2, 0.5, 0.9])

    @jax.jit
    @jax.vmap
    def there_and_back(mean):
        lp = link.predictor(mean)
        return link.inverse_link(lp), jnp.exp(link.logs(lp)[0]), -jnp.expm1(link.logs(lp)[1])

    for value in there_and_back(means):
        np.testing.assert_allclose(value, means, rtol=1e-12, atol=1e-16)


def test_a_users_link():
    model = Likelihood.of(gf.poisson, Link(lambda x: 1 + jnp.log1p(jnp.exp(x))))
    got = jax.jit(jax.vmap(model.predictor))(np.array([0.5, 1.001, 1 + np.log(2), 50]))
    np.testing.assert_allclose(got, [NAN, np.log(np.expm1(0.001)), 0, 49], rtol=1e-10, atol=1e-15)
    np.testing.assert_allclose(jax.jit(model.eta)(0.0), np.log(1 + np.log(2)), rtol=1e-15)
    np.testing.assert_array_equal(jax.jit(model.limits)(), [1, NAN])
    assert (model.link_name, model.linear, model.multiplicative) == ("custom", False, False)


@pytest.mark.parametrize(
    ("subject", "link", "limits", "linear", "multiplicative"),
    [
        (gf.poisson, None, (0, NAN), True, True),
        (gf.poisson, "canonical", (0, NAN), True, True),
        (gf.poisson, "sqrt", (NAN, NAN), False, False),
        (gf.bernoulli, None, (0, 1), True, False),
        (gf.bernoulli, "cauchit", (0, 1), False, False),
        (gf.bernoulli, "canonical", (0, 1), True, False),
        (gf.gamma, None, (NAN, 0), True, False),
        (gf.inverse_gaussian, None, (NAN, 0), True, False),
        (gf.tweedie(power=1.5), None, (0, NAN), False, True),
        (gf.zero_truncated_poisson, "log", (NAN, NAN), False, True),
    ],
    ids=str,
)
def test_what_a_model_knows_of_itself(subject, link, limits, linear, multiplicative):
    model = Likelihood.of(subject, link)
    np.testing.assert_array_equal(jax.jit(Likelihood.limits)(model), limits)
    assert (model.linear, model.multiplicative) == (linear, multiplicative)


def test_a_users_shortcuts_are_checked_against_the_log_partition():
    def scale(shortcut):
        return family(lambda eta: -2 * jnp.log(-eta), domain=(-np.inf, 0), shortcuts={"log": shortcut})

    assert Likelihood.of(scale(lambda lp: -2 * jnp.exp(-lp)), "log").link_name == "log"
    with pytest.raises(ValueError, match=r"log shortcut .* but A has that mean at"):
        Likelihood.of(scale(lambda lp: -jnp.exp(-lp)), "log")
    square = family(lambda eta: eta**2 / 2, domain=(-np.inf, np.inf), shortcuts={"log": jnp.exp}, pivot="log")
    with pytest.raises(ValueError, match="must reach every mean"):
        Likelihood.of(square)


def test_invalid_predictors_give_nan():
    model = Likelihood.of(gf.gamma)
    assert np.isnan(jax.jit(lambda: (model.eta(-1.0), model.mean(-1.0), model.predictor(-1.0)))()).all()


def test_links_that_cannot_work_are_refused():
    assert Likelihood.of(gf.multinomial.with_dim(2), "logit").link is None
    with pytest.raises(ValueError, match="only its canonical link"):
        Likelihood.of(gf.von_mises, "logit")
    with pytest.raises(ValueError, match="Unknown link 'logistic'"):
        Likelihood.of(gf.bernoulli, "logistic")
    with pytest.raises(ValueError, match=r"Link\(inverse_link\)"):
        Likelihood.of(gf.poisson, jnp.exp)
