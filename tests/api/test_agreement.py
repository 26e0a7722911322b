"""A model alone, in a batch and through `solve` has one answer. Each is checked against an independent oracle."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.runtime.compilation import quick_jit

N = 24
SEEDS = range(4)
# The log-density at a linear predictor, by SciPy, and a draw there.
MODELS = {
    ("poisson", "log"): (lambda y, x: stats.poisson.logpmf(y, np.exp(x)), lambda rng, x: rng.poisson(np.exp(x))),
    ("bernoulli", "probit"): (
        lambda y, x: special.log_ndtr((2 * y - 1) * x),
        lambda rng, x: rng.binomial(1, special.ndtr(x)),
    ),
    ("gamma", "log"): (lambda y, x: stats.expon.logpdf(y, scale=np.exp(x)), lambda rng, x: rng.gamma(3, np.exp(x) / 3)),
}
KINDS = ["ordinary", "years", "missing rows", "separated", "constant", "impossible"]


def make_case(kind, draw, seed):
    """A design with its intercept, a response, weights and an offset."""
    rng = np.random.default_rng([seed, KINDS.index(kind)])
    X = np.c_[np.ones(N), rng.normal(size=N), np.arange(N) % 2]
    offset = rng.normal(0, 0.2, N)
    y = 1.0 * draw(rng, X @ [0.2, 0.4, -0.3] + offset)
    weights = rng.uniform(0.5, 2, N)
    if kind == "years":
        X[:, 1] += 2000
    elif kind == "missing rows":
        y[0], X[1, 1], weights[2] = np.nan, np.nan, 0
    elif kind == "separated":
        y[1::2] = 0
    elif kind == "constant":
        y[:] = 0
    elif kind == "impossible":
        y[5] = -1
    return X, y, weights, offset


def is_separated(family, X, y):
    """Whether some direction takes rows towards their limits and moves no other, by a linear programme."""
    signs = np.where(y == 0, -1, (y == 1) * (family == "bernoulli"))
    moves = (X * signs[:, None])[signs != 0]
    equal = X[signs == 0]
    best = optimize.linprog(-moves.sum(0), -moves, np.zeros(len(moves)), equal, np.zeros(len(equal)), bounds=(-1, 1))
    return -best.fun > 1e-7


def oracle(family, log_density, X, y, weights, offset):
    """The status, and the maximum of the likelihood by Newton's method on differences of the log-density."""
    used = np.isfinite(y) & np.isfinite(X).all(1) & (weights > 0)
    X, y, weights, offset = X[used], y[used], weights[used], offset[used]
    if (y < 0).any() or (family == "gamma" and not y.all()):
        return gj.Status.INVALID, None
    if is_separated(family, X, y):
        return gj.Status.SEPARATED, None
    Q, R = np.linalg.qr(X)
    position = optimize.minimize(lambda u: -weights @ log_density(y, Q @ u + offset), np.zeros(3)).x
    for _ in range(5):
        below, here, above = (log_density(y, Q @ position + offset + step) for step in (-1e-4, 0, 1e-4))
        curvatures = weights * (above - 2 * here + below) / 1e-8
        position -= np.linalg.solve(Q.T * curvatures @ Q, Q.T @ (weights * (above - below) / 2e-4))
    return gj.Status.CONVERGED, np.linalg.solve(R, position)


def alone(X, y, weights, offset, family, link):
    try:
        fit = gj.fit(X[:, 1:], y, family, link=link, weights=weights, offset=offset)
    except ValueError as error:
        assert "cannot produce" in str(error)
        return gj.Status.INVALID, np.full(3, np.nan)
    return fit.status, fit.params.to_numpy()


@pytest.mark.parametrize(("family", "link"), MODELS)
def test_fit_fit_many_and_solve_agree_with_an_oracle(family, link):
    log_density, draw = MODELS[family, link]
    cases = [make_case(kind, draw, seed) for kind in KINDS for seed in SEEDS]
    X, Y, weights, offsets = map(np.array, zip(*cases, strict=True))
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        singles = [alone(*case, family, link) for case in cases]
        own_designs = gj.fit_many(X[:, :, 1:], Y.T, family, link=link, weights=weights.T, offset=offsets.T)
        shared = [gj.fit_many(X[:, 1:], y[:, None], family, link=link, weights=w, offset=o) for X, y, w, o in cases]
    with jax.enable_x64(True):
        solve_all = jax.vmap(lambda X, y, w, o: gj.solve(X, y, family, link=link, weights=w, offset=o))
        solved = jax.device_get(quick_jit(solve_all)(X, Y, weights, offsets))

    statuses = set()
    for j, case in enumerate(cases):
        status, params = oracle(family, log_density, *case)
        statuses.add(status)
        assert [singles[j][0], own_designs.status[j], shared[j].status[0], int(solved.status[j])] == [status] * 4
        for in_batch in own_designs.params[j], shared[j].params[0]:
            assert_allclose(in_batch, singles[j][1], rtol=1e-6, atol=1e-7)  # limits and NaN included
        if status == gj.Status.CONVERGED:
            assert_allclose([singles[j][1], solved.params[j]], [params, params], rtol=1e-6, atol=1e-6)
    assert len(statuses) == (2 if family == "gamma" else 3)


def three_ways(X, Y, family, **options):
    """Each response's statuses and estimates from `fit`, `fit_many` and `solve`."""
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning), jax.enable_x64(True):
        batch = gj.fit_many(X, Y, family, intercept=False, **options)
        solve = quick_jit(lambda y: gj.solve(X, y, family, **options))
        for j in range(Y.shape[1]):
            fit = gj.fit(X, Y[:, j], family, intercept=False, **options)
            solved = solve(Y[:, j])
            yield [fit.status, batch.status[j], int(solved.status)], [fit.params, batch.params[j], solved.params]


def test_they_agree_under_a_ridge_at_a_bound_shape_on_collinear_columns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, 2)) @ [[1, 0, 1], [0, 1, 1]]
    Y = rng.poisson(rng.gamma(2, 1, (N, 4))) * [1, 1, 1, 0]
    results = three_ways(X, Y, gj.families.negative_binomial(alpha=0.5), penalty=gj.ElasticNet(0.1, 0))
    for y, (statuses, estimates) in zip(Y.T, results, strict=True):

        def score(params, y=y):
            mean = np.exp(X @ params)
            return X.T @ ((y - mean) / (1 + 0.5 * mean)) / N - 0.1 * params

        assert statuses == [gj.Status.CONVERGED] * 3
        assert_allclose(estimates, [optimize.fsolve(score, np.zeros(3), xtol=1e-11)] * 3, atol=1e-7)


def test_they_agree_on_which_means_are_on_an_edge():
    groups = np.eye(2)[np.arange(N) % 2]
    Y = np.random.default_rng(1).binomial(1, groups @ [[0.5, 0.3, 0.6, 1], [0.4, 1, 0.5, 0.5]])
    for y, (statuses, estimates) in zip(Y.T, three_ways(groups, Y, "bernoulli", link="log"), strict=True):
        shares = y @ groups / groups.sum(0)
        is_on_edge = shares.max() == 1
        assert statuses == [gj.Status.BOUNDARY if is_on_edge else gj.Status.CONVERGED] * 3
        assert_allclose(estimates[:2], [np.log(shares)] * 2, atol=1e-7)
        assert_allclose(estimates[2], np.nan if is_on_edge else np.log(shares), atol=1e-7)


def test_they_agree_on_a_vector_family():
    groups = np.eye(2)[np.arange(N) % 2]
    Y = np.random.default_rng(2).multinomial(5, [0.2, 0.3, 0.5], (N, 3))
    for counts, (statuses, estimates) in zip(Y.swapaxes(0, 1), three_ways(groups, Y, "multinomial"), strict=True):
        totals = groups.T @ counts
        assert statuses == [gj.Status.CONVERGED] * 3
        assert_allclose(estimates, [np.log(totals[:, 1:] / totals[:, :1])] * 3, atol=1e-7)
