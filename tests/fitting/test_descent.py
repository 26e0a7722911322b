import warnings

import numpy as np
import optax
import pytest
from scipy import optimize, special

import glmjax as gj
from tests.fitting.oracles import assert_optimal

DRAWS = 15


def awkward(rng, family, link, n=40):
    X = np.c_[rng.exponential(size=n), rng.random(n)]
    if family == "gamma":
        return X, rng.gamma(0.3, np.exp(1.5 * X[:, 0])) + 1e-12
    if family == "gaussian":
        return X, 5 * np.exp(-2 * X[:, 0]) + rng.normal(0, 0.5, n)
    return X, 1.0 + rng.negative_binomial(0.5, 1 / (3 + 10 * X[:, 0]))


@pytest.mark.parametrize(
    ("family", "link"), [("gamma", "inverse"), ("gamma", "log"), ("poisson", "identity"), ("gaussian", "log")]
)
def test_data_on_which_plain_scoring_fails_just_fit(family, link):
    rng = np.random.default_rng(0)
    for _ in range(DRAWS):
        X, y = awkward(rng, family, link)
        assert_optimal(gj.fit(X, y, family, link=link), X, y, family, link, tol=1e-6)


@pytest.mark.parametrize("start", [[700, 0], [-700, 0], [90, 30], [0, 1e6]])
@pytest.mark.parametrize(("family", "link"), [("poisson", "log"), ("bernoulli", "logit"), ("gamma", "log")])
def test_bad_starts_just_fit(family, link, start):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=40), (rng.random(40) < 0.5) + 1.0 * (family == "gamma")
    assert_optimal(gj.fit(x, y, family, link=link, start_params=start), x, y, family, link)


def test_a_rare_level_with_nearly_all_events_does_not_overshoot_for_good():
    fit = gj.fit([0.0, 1.0], [10, 99], "binomial", trials=[1e6, 100])
    assert fit.converged
    np.testing.assert_allclose(fit.params.cumsum(), special.logit([1e-5, 0.99]), rtol=1e-8)


@pytest.mark.parametrize("slope", [0, 300])
def test_huge_offsets_are_absorbed(slope):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=50), rng.poisson(4, 50)
    plain, shifted = gj.fit(x, y, "poisson"), gj.fit(x, y, "poisson", offset=800 + slope * x)
    np.testing.assert_allclose(shifted.params + [800, slope], plain.params, atol=1e-8)


@pytest.mark.parametrize(
    ("family", "link", "unit"),
    [
        ("gaussian", "identity", 1e-30),
        ("gaussian", "identity", 1e30),
        ("gamma", "inverse", 1e-20),
        ("gamma", "inverse", 1e20),
        ("gamma", "log", 1e-20),
    ],
)
def test_units_of_the_response_do_not_matter(family, link, unit):
    rng = np.random.default_rng(3)
    x, y = rng.random(50), rng.gamma(4, size=50)
    plain, scaled = gj.fit(x, y, family, link=link), gj.fit(x, y * unit, family, link=link)
    assert scaled.converged and scaled.tvalues["x0"] == pytest.approx(plain.tvalues["x0"], abs=1e-7)


def test_huge_counts_fit_and_have_a_deviance_near_pearsons():
    rng = np.random.default_rng(4)
    x = rng.normal(size=50)
    y = rng.poisson(1e13 * np.exp(x / 10))
    fit = gj.fit(x, y, "poisson")
    assert_optimal(fit, x, y, "poisson", "log", tol=1e-5)
    assert fit.deviance == pytest.approx(((y - fit.fittedvalues) ** 2 / fit.fittedvalues).sum(), rel=1e-5)


@pytest.mark.parametrize("family", ["poisson", "quasipoisson"])
def test_a_perfect_fit_raises_no_alarm(family):
    fit = gj.fit(np.arange(8.0), 3 * 2 ** np.arange(8), family)
    np.testing.assert_allclose(fit.params, np.log([3, 2]), rtol=1e-10)


@pytest.mark.parametrize("link", ["probit", "cloglog"])
def test_one_failure_far_in_the_upper_tail_keeps_its_pull(link):
    x, successes = np.array([-1, 0, 1, 12.0]), np.array([10_000, 50_000, 90_000, 0])
    trials = np.array([1e5, 1e5, 1e5, 1])
    fit = gj.fit(x, successes, "binomial", link=link, trials=trials)

    def loss(params):
        z = params[0] + params[1] * x
        logs = (
            (special.log_ndtr(z), special.log_ndtr(-z))
            if link == "probit"
            else (np.log(-np.expm1(-np.exp(z))), -np.exp(z))
        )
        return -(successes @ logs[0] + (trials - successes) @ logs[1])

    best = optimize.minimize(loss, [0, 0.5], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-10})
    np.testing.assert_allclose(fit.params, best.x, atol=1e-6)


def test_a_valid_start_is_found_without_an_intercept_or_refused():
    rng = np.random.default_rng(5)
    angle = np.r_[rng.uniform(0, 0.2, 40), 2.9]
    X, y = np.c_[np.cos(angle), np.sin(angle)] * rng.uniform(0.1, 9, (41, 1)), rng.gamma(5, size=41)
    fit = gj.fit(X, y, "gamma", intercept=False)
    assert fit.converged and abs(X.T @ (y - 1 / (X @ fit.params))).max() < 1e-6
    with pytest.raises(ValueError, match="No coefficients give every row a valid mean"):
        gj.fit([[-1.0], [1.0], [2.0]], [1.0, 2, 3], "gamma", intercept=False)


def test_a_zero_mean_under_the_identity_link_is_a_boundary():
    dose, y = np.repeat([0.0, 1, 2, 3], 3), np.array([0, 0, 0, 0, 1, 0, 3, 5, 2, 8, 9, 7])
    with pytest.warns(gj.FitWarning, match="boundary"):
        fit = gj.fit(dose, y, "poisson", link="identity")
    assert fit.status == gj.Status.BOUNDARY
    np.testing.assert_allclose(fit.params, [0, y.sum() / dose.sum()], atol=1e-7)


def test_log_binomial_fits_reach_the_constrained_optimum():
    rng, statuses = np.random.default_rng(6), set()
    for _ in range(DRAWS):
        X = np.c_[np.ones(30), rng.random((30, 2))]
        y = rng.random(30) < np.exp(-1.5 * X[:, 1])
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fit = gj.fit(X[:, 1:], y, "bernoulli", link="log")

            def deviance(params, X=X, y=y):
                return -2 * ((X[y] @ params).sum() + np.log1p(-np.exp(np.minimum(X[~y] @ params, -1e-12))).sum())

            constraints = optimize.LinearConstraint(X, ub=0)
            best = optimize.minimize(deviance, [-1, 0, 0], method="SLSQP", constraints=constraints, tol=1e-13)
        assert fit.deviance == pytest.approx(best.fun, abs=1e-6)
        assert fit.status == (gj.Status.BOUNDARY if (X @ best.x).max() > -1e-7 else gj.Status.CONVERGED)
        statuses.add(fit.status)
    assert len(statuses) == 2


@pytest.mark.parametrize(
    ("solver", "n"), [(optax.adam(0.05), 50), (optax.lbfgs(), 1500), (optax.sgd(0.5), 50), ("lbfgs", 1500)]
)
def test_optimizers_reach_the_same_optimum_whatever_the_units(solver, n):
    rng = np.random.default_rng(7)
    X = rng.normal(size=(n, 2))
    y = rng.poisson(1000 * np.exp(X[:, 0] / 3))
    X = X * [1e5, 1e-3] + [1e7, 0]
    assert_optimal(gj.fit(X, y, "poisson", solver=solver), X, y, "poisson", "log")


def test_a_fit_that_is_cut_short_says_so():
    rng = np.random.default_rng(8)
    x = rng.normal(size=50)
    with pytest.warns(gj.FitWarning, match="did not converge.*max_iter"):
        fit = gj.fit(x, rng.poisson(np.exp(2 * x)), "poisson", max_iter=2)
    assert (fit.status, fit.converged, fit.n_iter) == (gj.Status.MAX_ITER, False, 2)


@pytest.mark.parametrize("tol", [1, 1e-3])
def test_tol_is_a_distance_in_standard_errors(tol):
    rng = np.random.default_rng(9)
    x = rng.normal(size=500)
    y = rng.gamma(3, np.exp(2 * x))
    rough, exact = (gj.fit(x, y, "gamma", link="log", tol=t) for t in (tol, 1e-10))
    assert rough.n_iter < exact.n_iter and (abs(rough.params - exact.params) / exact.bse).max() < 1.5 * tol


def test_counts_and_weights_in_tiny_units_give_the_same_slope():
    rng = np.random.default_rng(10)
    x = rng.normal(size=50)
    y = rng.poisson(np.exp(1 + x))
    slopes = [
        gj.fit(x, y * a, "poisson", weights=np.full(50, b)).params["x0"] for a, b in [(1, 1), (1e-20, 1), (1, 1e-20)]
    ]
    np.testing.assert_allclose(slopes[1:], slopes[0], rtol=1e-7)


def test_a_mean_that_is_only_small_beside_the_others_is_no_boundary():
    fit = gj.fit([0.0, 0, 1, 1], [0, 2, 1e7, 1e7], "poisson", link="identity")
    assert fit.converged
    np.testing.assert_allclose(fit.params, [1, 1e7 - 1], rtol=1e-7)


@pytest.mark.parametrize("sentinel", [1e9, 1e12, 1e15])
def test_one_huge_covariate_value_does_not_end_the_fit_early(sentinel):
    rng = np.random.default_rng(11)
    x = rng.normal(size=200)
    y = rng.random(200) < special.expit(x)
    fit = gj.fit(np.r_[sentinel, x], np.r_[True, y], "bernoulli")
    np.testing.assert_allclose(fit.params, gj.fit(x, y, "bernoulli").params, atol=1e-6)
