import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import optimize, special, stats

import glmjax as gj

pascal = gj.family(
    lambda eta, size: -size * jnp.log(1 - jnp.exp(eta)),
    log_base_measure=lambda y, size: gammaln(y + size) - gammaln(size) - gammaln(y + 1),
    ranges={"size": (0, np.inf)},
)


@pytest.mark.parametrize(("mean", "alpha"), [(0.3, 8), (5, 0.3), (50, 0.01), (1e6, 1e-5), (1e9, 0.5)])
def test_alpha_maximises_the_likelihood(mean, alpha):
    y = np.random.default_rng(0).negative_binomial(1 / alpha, 1 / (1 + alpha * mean), 300)
    fit = gj.fit(np.empty((300, 0)), y, "negative_binomial")

    def loss(log_alpha):
        return -stats.nbinom.logpmf(y, np.exp(-log_alpha), 1 / (1 + np.exp(log_alpha) * y.mean())).sum()

    best = optimize.minimize_scalar(loss, np.log(alpha) + np.array([-0.5, 0.5]), tol=1e-10)
    assert fit.converged and fit.family_params["alpha"] == pytest.approx(np.exp(best.x), rel=2e-3)
    assert fit.llf == pytest.approx(-best.fun, abs=1e-8 * len(y) * max(1, mean**0.5))


def test_alpha_is_zero_exactly_when_counts_are_underdispersed():
    rng, statuses = np.random.default_rng(1), set()
    for _ in range(25):
        y = rng.poisson(10 ** rng.uniform(0, 4), 20)
        if y.var() > y.mean():
            fit = gj.fit(np.empty((20, 0)), y, "negative_binomial")
            assert fit.converged and fit.family_params["alpha"] > 0
        else:
            with pytest.warns(gj.FitWarning, match="alpha = 0"):
                fit = gj.fit(np.empty((20, 0)), y, "negative_binomial")
            assert fit.status == gj.Status.BOUNDARY and fit.family_params["alpha"] == 0
            assert fit.bse.iloc[0] == pytest.approx(y.sum() ** -0.5)
        statuses.add(fit.status)
    assert len(statuses) == 2


def test_a_shape_on_the_canonical_scale_widens_the_standard_errors_to_the_joint_ones():
    y = np.random.default_rng(2).negative_binomial(3, 0.3, 400)
    fit = gj.fit(np.empty((400, 0)), y, pascal)
    point = np.array([fit.params.iloc[0], fit.family_params["size"]])

    def loss(at):
        return -stats.nbinom.logpmf(y, at[1], -np.expm1(at[0])).sum()

    steps = 1e-4 * np.diag(abs(point))
    hessian = [
        [loss(point + a + b) - loss(point + a - b) - loss(point - a + b) + loss(point - a - b) for a in steps]
        for b in steps
    ]
    covariance = np.linalg.inv(hessian / np.outer(2 * np.diag(steps), 2 * np.diag(steps)))
    best = optimize.minimize(loss, point * 1.1, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12})
    np.testing.assert_allclose(point, best.x, rtol=1e-5)
    assert fit.bse.iloc[0] == pytest.approx(covariance[0, 0] ** 0.5, rel=1e-3)


def test_two_shapes_are_estimated_together():
    shifted = gj.family(
        lambda eta, centre, spread: centre * eta + spread * eta**2 / 2,
        log_base_measure=lambda y, centre, spread: (
            -((y - centre) ** 2) / (2 * spread) - jnp.log(2 * np.pi * spread) / 2
        ),
        ranges={"spread": (0, np.inf)},
        domain=(-np.inf, np.inf),
        stable=True,
    )
    rng = np.random.default_rng(3)
    x = rng.random(80)
    y = 5 + 2 * x + rng.normal(0, 3, 80)
    fit, line = gj.fit(x, y, shifted, intercept=False), stats.linregress(x, y)
    variance = np.mean((y - line.intercept - line.slope * x) ** 2)
    assert fit.family_params == pytest.approx({"centre": line.intercept, "spread": variance}, rel=1e-6)
    assert fit.params["x0"] == pytest.approx(line.slope / variance, rel=1e-6)


def test_a_shape_that_cannot_be_estimated_must_be_bound():
    with pytest.raises(ValueError, match=r"custom\(size="):
        gj.fit([1.0, 2, 3], [1.0, 2, 4], gj.family(lambda eta, size: size * jnp.exp(eta)))


def test_fractional_counts_give_the_alpha_of_the_gamma_function_likelihood():
    y = np.random.default_rng(4).gamma(2, 5, 50)
    fit = gj.fit(np.empty((50, 0)), y, "negative_binomial")

    def score(size):
        return (special.digamma(y + size) - special.digamma(size) - np.log1p(y.mean() / size)).sum()

    assert fit.family_params["alpha"] == pytest.approx(1 / optimize.brentq(score, 0.1, 100), rel=1e-7)


def test_alpha_does_not_depend_on_the_unit_of_the_weights():
    y = np.random.default_rng(5).negative_binomial(2, 0.3, 60)
    fits = [gj.fit(np.empty((60, 0)), y, "negative_binomial", weights=np.full(60, unit)) for unit in (1, 1e-12)]
    assert fits[1].family_params == pytest.approx(fits[0].family_params, rel=1e-6)
