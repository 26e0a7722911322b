"""A user's own map to eta, and values known by row, against densities that are written directly."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy import stats as jstats
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.runtime.compilation import QUICK

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=200), "z": RNG.normal(size=200), "n": RNG.integers(2, 12, 200)})
MEAN = special.expit(0.3 + 0.8 * DATA.x)
DATA["share"] = RNG.beta(*(np.exp(2 + 0.5 * DATA.z) * part for part in (MEAN, 1 - MEAN)))
DATA["k"] = RNG.binomial(DATA.n, MEAN)


def assert_maximises(log_likelihood, estimates, covariance):
    """The score is zero there, and the covariance is the inverse of the observed information."""
    with jax.enable_x64():
        derivatives = jax.jacfwd(lambda at: (jax.grad(log_likelihood)(at),) * 2, has_aux=True)
        hessian, score = jax.jit(derivatives, compiler_options=QUICK)(np.asarray(estimates))
    assert_allclose(covariance, np.linalg.inv(-np.asarray(hessian)), rtol=1e-7, atol=1e-14)
    assert np.asarray(score) @ covariance @ np.asarray(score) < 1e-14


def test_a_link_of_ones_own_has_the_score_and_hessian_of_the_density():
    beta = gj.family(
        lambda eta: gammaln(eta[0]) + gammaln(eta[1]) - gammaln(eta[0] + eta[1]),
        dim=2,
        statistic=lambda y: jnp.array([jnp.log(y), jnp.log1p(-y)]),
    )

    def odds_spread(odds, spread):
        return jnp.array([jax.nn.sigmoid(odds), jax.nn.sigmoid(-odds)]) / jax.nn.softplus(spread)

    link = gj.Link.to_eta(odds_spread, mean=lambda odds: jax.nn.sigmoid(odds))
    fit = gj.glm(["share ~ x", "spread ~ z"], DATA, beta, link=link)
    x, z, y = DATA[["x", "z", "share"]].to_numpy().T

    def log_likelihood(theta):
        mean, precision = jax.nn.sigmoid(theta[0] + theta[1] * x), 1 / jax.nn.softplus(theta[2] + theta[3] * z)
        a, b = mean * precision, (1 - mean) * precision
        return (gammaln(a + b) - gammaln(a) - gammaln(b) + (a - 1) * np.log(y) + (b - 1) * np.log1p(-y)).sum()

    cells = [("Intercept", "odds"), ("x", "odds"), ("Intercept", "spread"), ("z", "spread")]
    estimates = [fit.params.loc[cell] for cell in cells]
    assert_maximises(log_likelihood, estimates, fit.cov_params().loc[cells, cells].to_numpy())
    assert_allclose(fit.predict(DATA), special.expit(estimates[0] + estimates[1] * x), rtol=1e-12)
    assert fit.link == "odds_spread"
    assert np.isnan(fit.llf)  # it has no base measure


def test_a_map_may_name_a_shape_and_a_prior_weight_divides_the_dispersion():
    def log_mean(mean, alpha):
        return -jax.nn.softplus(-mean - jnp.log(alpha))

    mapped = gj.glm("k ~ 1", DATA, "negative_binomial", link=gj.Link.to_eta(log_mean))
    plain = gj.glm("k ~ 1", DATA, "negative_binomial")
    assert_allclose([*mapped.params, mapped.llf], [*plain.params, plain.llf], rtol=1e-9)
    assert_allclose(mapped.family_params["alpha"], plain.family_params["alpha"], rtol=1e-7)

    fit = gj.glm(["share ~ x", "dispersion ~ z"], DATA, "gaussian", weights="n", offset="z")
    x, z, y, n = DATA[["x", "z", "share", "n"]].to_numpy().T

    def log_likelihood(theta):
        return jstats.norm.logpdf(y, theta[0] + theta[1] * x + z, jnp.exp((theta[2] + theta[3] * z) / 2) / n**0.5).sum()

    cells = [("Intercept", "mean"), ("x", "mean"), ("Intercept", "dispersion"), ("z", "dispersion")]
    assert_maximises(
        log_likelihood, [fit.params.loc[cell] for cell in cells], fit.cov_params().loc[cells, cells].to_numpy()
    )


@gj.family
def positive_binomial(eta, size):
    return jnp.log((1 + jnp.exp(eta)) ** size - 1)


def test_known_values_come_from_a_column_an_array_or_a_series_in_any_order():
    rows = DATA[DATA.k > 0]
    fit = gj.glm("k ~ x", rows, positive_binomial(size="n"))
    x, k, n = rows[["x", "k", "n"]].to_numpy().T

    def log_likelihood(theta):
        eta = theta[0] + theta[1] * x
        return (k * eta - jnp.log((1 + jnp.exp(eta)) ** n - 1)).sum()

    assert_maximises(log_likelihood, fit.params.to_numpy(), fit.cov_params().to_numpy())
    from_array = gj.fit(rows[["x"]], rows.k, positive_binomial(size=n))
    for other in (from_array, gj.glm("k ~ x", rows, positive_binomial(size=rows.n[::-1]))):
        assert_allclose(other.params, fit.params, rtol=1e-10)

    new = pd.DataFrame({"x": [0.0, 0.0, 0.0], "n": [2, 9, np.nan]})
    p = special.expit(fit.params["Intercept"])
    expected = new.n * p / (1 - (1 - p) ** new.n)
    assert_allclose(fit.predict(new), expected, rtol=1e-10)
    assert_allclose(from_array.predict(new[["x"]], known={"size": new.n}), expected, rtol=1e-10)
    with pytest.raises(ValueError, match=r"known=\{'size'"):
        from_array.predict(new[["x"]])
    with pytest.raises(ValueError, match=r"'k' has the value .* at that row's known values"):
        gj.glm("k ~ x", rows.assign(n=rows.n.where(rows.k < 5, 4)), positive_binomial(size="n"))


def test_fishers_noncentral_hypergeometric_gives_the_conditional_odds_ratio():
    @gj.family(stable=True, domain=(-np.inf, np.inf))
    def fisher(eta, n1, n2, m):
        k = jnp.arange(16.0)
        is_possible = (k <= n1) & (k <= m) & (m - k <= n2)
        cells = jnp.where(is_possible, jnp.stack([k, n1 - k, m - k, n2 - m + k]), 0)
        return jax.nn.logsumexp(jnp.where(is_possible, k * eta - gammaln(cells + 1).sum(0), -jnp.inf))

    tables = pd.DataFrame({"a": [7, 3, 9, 2], "n1": [10, 8, 15, 6], "n2": [12, 5, 14, 9], "m": [11, 4, 15, 5]})
    fit = gj.glm("a ~ 1", tables, fisher(n1="n1", n2="n2", m="m"))

    def score(log_odds):
        expected = stats.nchypergeom_fisher.mean(tables.n1 + tables.n2, tables.n1, tables.m, np.exp(log_odds))
        return (tables.a - expected).sum()

    assert_allclose(fit.params, optimize.brentq(score, -3, 3), rtol=1e-7)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: gj.Link.to_eta("logit"), "takes functions"),
        (lambda: gj.Link.to_eta(lambda: 0), "first argument"),
        (
            lambda: gj.glm("share ~ x", DATA, "beta", link=gj.Link.to_eta(lambda mean: mean)),
            r"shape \(\).*needs \(2,\)",
        ),
        (lambda: gj.glm("k ~ x", DATA, "poisson", link=gj.Link.to_eta(lambda mean, link: mean)), "`to_eta`"),
        (lambda: gj.glm("k ~ x", DATA, "poisson", link=gj.Link.to_eta(lambda mean, dispersion: mean)), "has none"),
        (lambda: gj.glm("k ~ x", DATA, "poisson", link=gj.Link.to_eta(lambda a: a, start=lambda t: {"b": t})), "'b'"),
        (lambda: gj.glm(["k ~ x", "dispersion ~ z"], DATA, "quasipoisson"), "log_base_measure"),
    ],
)
def test_maps_that_cannot_work_are_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_row_with_one_possible_response_is_dropped_and_any_other_response_there_is_refused():
    litters = pd.DataFrame({"k": [1, 1, 1, 2, 1, 3, 2, 1], "n": [1, 3, 4, 5, 2, 8, 6, 1]})
    family = positive_binomial(size="n")
    fit = gj.glm("k ~ 1", litters, family)
    assert fit.nobs == 6
    assert_allclose(fit.params, gj.glm("k ~ 1", litters[1:-1], family).params, rtol=1e-12)
    with pytest.raises(ValueError, match="value 2"):
        gj.glm("k ~ 1", litters.assign(k=[2, *litters.k[1:]]), family)

    trials = pd.DataFrame({"k": [0, 0, 0, 2, 1, 3, 0, 4], "n": [0, 3, 4, 5, 2, 8, 6, 6]})
    inflated = gj.families.zero_inflated("binomial", trials="n")
    assert_allclose(gj.glm("k ~ 1", trials, inflated).params, gj.glm("k ~ 1", trials[1:], inflated).params, rtol=1e-12)


def test_each_row_of_a_typed_family_has_the_support_of_its_own_known_value():
    typed = gj.family(lambda eta, k: k * jnp.log(1 + jnp.exp(eta)))(k="k")
    data = {"y": [4, 1, 0, 2, 5], "k": [5, 2, 5, 2, 7]}
    np.testing.assert_allclose(np.ravel(gj.glm("y ~ 1", data, typed).params), np.log(12 / 9))
    with pytest.raises(ValueError, match=r"has the value 3.*1 of 5 rows"):
        gj.glm("y ~ 1", data | {"y": [4, 1, 0, 3, 5]}, typed)
