"""CONVERGED means at the optimum, in `fit`, `fit_many` and `solve` alike."""

import contextlib
import warnings

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime import sizes
from glmjax.runtime.compilation import quick_jit
from glmjax.solver.restarts import is_convex

ROUTES = ["fit", "fit_many", "solve"]


def run(route, X, y, family, dtype="float64", **options):
    """The status and the estimates of a model with an intercept."""
    X = np.reshape(X, (len(y), -1))
    if route == "fit":
        fit = gj.fit(X, y, family, dtype=dtype, **options)
        return fit.status, fit.params.to_numpy()
    if route == "fit_many":
        fits = gj.fit_many(X, np.c_[y, y], family, dtype=dtype, **options)
        return fits.status[0], fits.params[0]
    with jax.enable_x64(dtype == "float64"):
        solution = gj.solve(np.c_[np.ones(len(y)), X], y, family, **options)
        return gj.Status(int(solution.status)), np.asarray(solution.params)


def minimum(loss, start):
    return optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-13, "maxfev": 9000})


def logistic(X, y):
    X = np.c_[np.ones(len(y)), X]
    return optimize.root(lambda b: X.T @ (special.expit(X @ b) - y), np.zeros(X.shape[1]), tol=1e-12).x


RNG = np.random.default_rng(3)
COVARIATES = RNG.normal(size=(150, 2))
EVENTS = 1.0 * (RNG.random(150) < special.expit(0.3 + COVARIATES @ [1, -1]))


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("dtype", "huge"), [("float64", 1e13), ("float64", 9.96921e36), ("float32", 1e9)])
@pytest.mark.parametrize(
    ("rows", "events", "free"),
    [
        ([[1, 0], [1, 0]], [1, 1], [0, 1]),
        ([[-1, 0], [0, 1]], [0, 0], [0, 1]),
        ([[1, 0], [1e-3, 0]], [1, 1], [0, 1]),
        ([[1, 0], [1, 0]], [0, 0], [1]),  # against the other rows' slope, which they hold at zero
        ([[1, 0], [0, 1]], [1, 1], [0]),
    ],
    ids=["events", "no events", "two sizes", "against the slope", "one of each"],
)
def test_rows_with_a_huge_covariate(route, dtype, huge, rows, events, free):
    X, y = np.vstack([huge * np.array(rows), COVARIATES]), np.r_[events, EVENTS]
    expected = np.zeros(3)
    expected[[0, *np.add(free, 1)]] = logistic(COVARIATES[:, free], EVENTS)
    status, params = run(route, X, y, "bernoulli", dtype)
    assert status == gj.Status.CONVERGED
    np.testing.assert_allclose(params, expected, atol=1e-7 if dtype == "float64" else 1e-3)


@pytest.mark.parametrize(("solver", "copies"), [("lbfgs", 1), ("newton", 200)])
def test_a_huge_covariate_under_lbfgs_and_among_many_rows(solver, copies):
    X, y = np.vstack([[1e20, 0], np.tile(COVARIATES, (copies, 1))]), np.r_[1, np.tile(EVENTS, copies)]
    status, params = run("fit", X, y, "bernoulli", solver=solver)
    assert status == gj.Status.CONVERGED
    np.testing.assert_allclose(params, logistic(COVARIATES, EVENTS), atol=1e-7)


@pytest.mark.parametrize("route", ROUTES)
def test_a_huge_covariate_does_not_hide_separation(route):
    X = np.vstack([[1e15, 0], [1, 0], COVARIATES])
    with contextlib.nullcontext() if route == "solve" else pytest.warns(gj.FitWarning, match="(?i)separated"):
        assert run(route, X, 1.0 * (X[:, 0] > 0), "bernoulli")[0] == gj.Status.SEPARATED


def test_a_huge_covariate_under_a_link_that_overflows():
    status, params = run("fit", np.vstack([[1e20, 0], COVARIATES]), np.r_[1, EVENTS], "bernoulli", link="cloglog")

    def loss(b):
        hazard = np.exp(b[0] + COVARIATES @ b[1:])
        return -np.where(EVENTS, np.log(-np.expm1(-hazard)), -hazard).sum()

    assert status == gj.Status.CONVERGED
    np.testing.assert_allclose(params, minimum(loss, [0, 1, -1]).x, atol=1e-6)


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_huge_covariate_under_a_penalty(l1_ratio):
    X, y = np.vstack([[1e20, 0], COVARIATES]), np.r_[1, EVENTS]
    status, params = run("fit", X, y, "bernoulli", penalty=gj.ElasticNet(0.01, l1_ratio))
    score = X.T @ (y - special.expit(params[0] + X @ params[1:])) / len(y)
    assert status == gj.Status.CONVERGED
    np.testing.assert_allclose(score, 0.01 * (np.sign(params[1:]) if l1_ratio else params[1:]), atol=1e-8)


@pytest.mark.parametrize("route", ["fit", "fit_many"])
def test_responses_that_are_all_on_the_edge(route):
    with pytest.warns(gj.FitWarning, match="(?i)boundary"):
        assert run(route, COVARIATES[:20], np.zeros(20), "poisson", link="identity")[0] == gj.Status.BOUNDARY


def test_separated_data_stay_separated_in_solve():
    X = np.c_[COVARIATES[:, 0], np.arange(150) < 5]
    for y in 1.0 * (X[:, 0] > 0), np.where(X[:, 1], 1, EVENTS):
        assert run("solve", np.vstack([X, X[:2]]), np.r_[y, y[:2]], "bernoulli")[0] == gj.Status.SEPARATED


@pytest.mark.parametrize(("route", "solver"), [*zip(ROUTES, ["newton"] * 3, strict=True), ("fit", "lbfgs")])
@pytest.mark.parametrize(("dtype", "level"), [("float64", 1e15), ("float32", 1e6)])
def test_a_slope_beside_a_large_mean(route, solver, dtype, level):
    rng = np.random.default_rng(0)
    x = rng.normal(size=20_000).astype(dtype).astype(float)
    y = (level + 0.03 * x + rng.normal(size=len(x))).astype(dtype).astype(float)
    expected = stats.linregress(x, y - level)
    status, params = run(route, x, y, "gaussian", dtype, solver=solver)
    assert status == gj.Status.CONVERGED
    assert params[1] == pytest.approx(expected.slope, abs=0.01 * expected.stderr)


def test_solve_in_32_bits_on_raw_years_and_its_derivative():
    t = np.repeat(np.arange(-5.0, 5), 10)
    centred, raw = np.vander(t, 3, True), np.vander(t + 2020, 3, True)
    y = 1.0 * np.random.default_rng(0).poisson(np.exp(1 + 0.1 * t - 0.03 * t**2))
    expected = optimize.root(lambda b: centred.T @ (np.exp(centred @ b) - y), [1, 0, 0], tol=1e-12).x
    inverse = np.linalg.inv(centred.T * np.exp(centred @ expected) @ centred)
    value, gradient = quick_jit(jax.value_and_grad(lambda y: gj.solve(raw, y, "poisson").params[2]))(y)
    assert value == pytest.approx(expected[2], abs=0.01 * inverse[2, 2] ** 0.5)
    np.testing.assert_allclose(gradient, centred @ inverse[2], atol=1e-5)


def test_solve_gives_no_estimates_that_32_bits_cannot_resolve():
    t = np.repeat(np.arange(2015.0, 2025), 10)
    y = 1.0 * np.random.default_rng(0).poisson(3, 100)
    for X in np.vander(t, 4, True), np.c_[np.ones(100), t, np.sin(t), 0.3 * t - 0.7 * np.sin(t)]:
        assert gj.solve(X, y, "poisson").status == gj.Status.BOUNDARY


@pytest.mark.parametrize("route", ROUTES)
def test_the_better_of_two_optima(route):
    rng = np.random.default_rng(14)
    x = rng.standard_t(2, 15)
    y = np.exp(np.tanh(x)) * rng.gamma(0.8, 1, 15)

    def deviance(b):
        return np.sum((y * np.exp(-b[0] - b[1] * x) - 1) ** 2 / y)

    local, best = minimum(deviance, [np.log(y.mean()), 0]), minimum(deviance, [0, 1.5])
    assert best.fun < local.fun - 1
    status, params = run(route, x, y, "inverse_gaussian", link="log")
    assert status == gj.Status.CONVERGED
    np.testing.assert_allclose(params, best.x, atol=1e-6)


@pytest.mark.parametrize(
    ("family", "link", "convex"),
    [
        (gj.families.bernoulli, "probit", True),
        (gj.families.bernoulli, "cloglog", True),
        (gj.families.gamma, "log", True),
        (gj.families.negative_binomial(alpha=2.0), "log", True),
        (gj.families.poisson, "identity", True),
        (gj.families.bernoulli, "cauchit", False),
        (gj.families.gamma, "identity", False),
        (gj.families.gaussian, "log", False),
    ],
)
def test_which_losses_are_convex(family, link, convex):
    """Wedderburn (1976), "On the existence and uniqueness of the maximum likelihood estimates"."""
    with jax.enable_x64(True):
        assert is_convex(Likelihood.of(family, link)) == convex


# Airfreight breakage (Kutner, Nachtsheim and Neter 2003), which Sellers and Shmueli (2010) fit.
TRANSFERS = np.array([1.0, 0, 2, 0, 3, 1, 0, 1, 2, 0])
BROKEN = np.array([16.0, 9, 17, 12, 22, 13, 8, 15, 19, 11])


def com_poisson_loss(params):
    counts = np.arange(200)
    log_rate, nu = (np.c_[np.ones(10), TRANSFERS] @ np.reshape(params, (2, 2))).T
    terms = np.outer(log_rate, counts) - np.outer(nu, special.gammaln(counts + 1))
    return np.sum(special.logsumexp(terms, axis=1) - log_rate * BROKEN + nu * special.gammaln(BROKEN + 1))


@pytest.fixture
def little_padding(monkeypatch):
    """A row of padding costs a whole series too."""
    monkeypatch.setattr(sizes, "SMALL_ROWS", 16)


def test_underdispersed_counts_as_published(little_padding):
    fit = gj.fit([TRANSFERS[:, None], None], BROKEN, "conway_maxwell_poisson")
    assert fit.converged
    np.testing.assert_allclose(fit.params.to_numpy(), [[13.8247, 5.7818], [1.4838, 0]], atol=1e-4)


@pytest.mark.parametrize("route", ROUTES)
def test_steps_that_jam_on_the_edge_of_a_vector_domain(route, little_padding):
    status, params = run(route, TRANSFERS, BROKEN, "conway_maxwell_poisson")
    assert status == gj.Status.CONVERGED
    assert com_poisson_loss(params) == pytest.approx(minimum(com_poisson_loss, [13, 5, 1, 0]).fun, abs=1e-8)


@pytest.mark.parametrize("huge", [1e8, 1e15, 1e30])
def test_a_batchs_deviance_and_test_survive_a_huge_covariate(huge):
    X, y = np.vstack([[huge, 0], COVARIATES]), np.r_[1, EVENTS]
    fits = gj.fit_many(X, np.c_[y, y], "bernoulli")

    def deviance(X, y):
        predictor = np.c_[np.ones(len(y)), X] @ logistic(X, y)
        return -2 * special.log_expit((2 * y - 1) * predictor).sum()

    full = deviance(COVARIATES, EVENTS)  # the first row is fitted exactly
    np.testing.assert_allclose(fits.deviance, full, rtol=1e-9)
    np.testing.assert_allclose(fits.test("x0")["statistic"], deviance(X[:, 1], y) - full, rtol=1e-8)


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("huge", [1e6, 1e8, 1e30])
def test_a_huge_covariate_that_holds_two_classes_slopes_together(route, huge):
    rng = np.random.default_rng(0)
    x = rng.normal(size=60)
    classes = np.argmax(np.outer(x, [0, 1, 2]) + rng.gumbel(size=(60, 3)), axis=1)

    def loss(params):  # the row of class 1 keeps the steeper class 2 from overtaking it
        etas = np.r_[0, params[:2]] + np.outer(x, [0, params[2], params[2]])
        return -special.log_softmax(etas, 1)[np.arange(60), classes].sum()

    counts = np.eye(3)[np.r_[1, classes]]
    if route == "fit_many":
        with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
            fits = gj.fit_many(np.r_[huge, x], counts[:, None], "multinomial")
        status, params = fits.status[0], fits.params[0]
    else:
        with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
            status, params = run(route, np.r_[huge, x], counts, "multinomial")
    assert status == gj.Status.CONVERGED or huge == 1e30
    if status == gj.Status.CONVERGED:
        np.testing.assert_allclose(params.ravel(), minimum(loss, np.zeros(3)).x[[0, 1, 2, 2]], atol=1e-4)


def test_a_huge_covariate_is_not_taken_for_a_changed_design():
    X, y = np.vstack([[1e7, 0], COVARIATES]), np.r_[1, EVENTS]
    assert (gj.fit(X, y, "bernoulli").drop1()["p_value"] < 0.001).all()
