"""Whole fits of families as a researcher types them, against SciPy's maximum of the density."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import gammaln
from scipy import optimize, special, stats

import glmjax as gj

X = np.random.default_rng(4).uniform(-1, 1, (120, 1))
DESIGN = np.c_[np.ones(len(X)), X]


def maximum(log_density, start):
    options = {"xatol": 1e-9, "fatol": 1e-12, "maxiter": 5000, "maxfev": 5000}
    return optimize.minimize(lambda b: -log_density(b).sum(), start, method="Nelder-Mead", options=options).x


def test_a_domain_that_moves_with_an_estimated_shape():
    tilted_logistic = gj.family(
        lambda eta, size: gammaln(size + eta) + gammaln(size - eta),
        log_base_measure=lambda y, size: gammaln(2 * size) - 2 * size * jnp.log(2 * jnp.cosh(y / 2)),
    )
    share = np.random.default_rng(0).beta(9 + X[:, 0], 3 - X[:, 0])
    want = maximum(lambda b: stats.beta.logpdf(share, b[2] + DESIGN @ b[:2], b[2] - DESIGN @ b[:2]), [3, 1, 6])
    fit = gj.fit(X, special.logit(share), tilted_logistic)
    np.testing.assert_allclose([*fit.params, fit.family_params["size"]], want, rtol=1e-5)


def test_two_branches_are_refused_until_one_is_declared():
    def A(eta):
        return -jnp.log(abs(eta * (eta - 1)))

    rng = np.random.default_rng(0)
    y = rng.exponential(3, len(X)) - rng.exponential(1.5, len(X))
    undeclared = gj.family(A)
    with pytest.raises(gj.FamilyError, match=r"separate branches.*domain="):
        gj.fit(X, y, undeclared)
    with pytest.raises(gj.FamilyError, match="separate branches"):
        gj.fit_many(X, y[:, None], undeclared)
    want = maximum(lambda b: (eta := DESIGN @ b) * y + np.log(np.maximum(eta * (1 - eta), 1e-300)), [0.6, 0])
    np.testing.assert_allclose(gj.fit(X, y, gj.family(A, domain=(0, 1))).params, want, atol=1e-6)


def test_a_declared_domain_may_leave_the_principal_branch():
    shifted = gj.family(lambda eta: -jnp.log(jnp.cos(eta)), domain=(1.5 * np.pi, 2.5 * np.pi))
    assert shifted.mean(7.0) == pytest.approx(np.tan(7))


# The logarithmic series without its ones, whose formula cancels in the lower tail.
repeats = gj.family(lambda eta: jnp.log(-jnp.log(1 - jnp.exp(eta)) - jnp.exp(eta)))
COUNTS = np.arange(2, 400)


def log_masses(etas):
    return special.log_softmax(np.outer(etas, COUNTS) - np.log(COUNTS), axis=1)


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    return np.array([rng.choice(COUNTS, p=np.exp(row)) for row in log_masses(DESIGN @ [-9, 8.7])])


def test_a_cancelling_tail_is_fitted_and_a_response_below_it_is_refused(counts):
    want = maximum(lambda b: log_masses(DESIGN @ b)[np.arange(len(counts)), counts - 2], [-9, 8])
    assert (DESIGN @ want).min() < repeats.prepared().domain.tails[0].join
    np.testing.assert_allclose(gj.fit(X, counts, repeats).params, want, rtol=1e-5)
    too_low = np.r_[1, counts[1:]]
    with pytest.raises(ValueError, match="it needs 2 <= y"):
        gj.fit(X, too_low, repeats)
    with pytest.warns(gj.FitWarning, match="1 INVALID"):
        fits = gj.fit_many(X, np.c_[counts, too_low], repeats)
    np.testing.assert_allclose(fits.params, [want, [np.nan, np.nan]], rtol=1e-5)


def test_a_group_on_the_edge_of_a_cancelling_tail_is_separated(counts):
    with pytest.warns(gj.FitWarning, match="separated"):
        assert gj.fit(1.0 * (X < -0.5), counts, repeats).params["x0"] == -np.inf


@jax.custom_jvp
def faulty_exp(x):
    """Its slope is twice too large below -9."""
    return jnp.exp(x)


faulty_exp.defjvps(lambda tangent, _, x: tangent * jnp.exp(x) * jnp.where(x < -9, 2, 1))


def test_an_error_in_a_tail_is_refused_only_where_it_can_move_the_fit():
    faulty = gj.family(lambda eta: faulty_exp(eta), domain=(-np.inf, np.inf))
    y = np.random.default_rng(0).poisson(20, len(X))
    # One row far out has almost no say.
    offset = np.r_[-20, np.zeros(len(X) - 1)]
    y[0] = 0
    want = maximum(lambda b: stats.poisson.logpmf(y, np.exp(DESIGN @ b + offset)), [3, 0])
    np.testing.assert_allclose(gj.fit(X, y, faulty, offset=offset).params, want, atol=1e-6)
    fits = gj.fit_many(X, y[:, None], faulty, offset=offset)
    np.testing.assert_allclose(fits.params[0], want, atol=1e-6)
    # With a large weight it has.
    with pytest.raises(gj.FamilyError, match="can move the estimates"):
        gj.fit(X, y, faulty, offset=offset, weights=np.r_[1e7, np.ones(len(X) - 1)])
