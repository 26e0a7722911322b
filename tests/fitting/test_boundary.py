"""Optima on the edge of the valid means, against a constrained optimiser."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import glmjax as gj


def least_deviance(X, y, weights, offset, link):
    """Of a Bernoulli model, by SLSQP inside the valid linear predictors."""
    bounds = {"identity": (1e-13, 1 - 1e-13), "log": (-50, -1e-13)}[link]

    def deviance(params):
        predictor = np.clip(X @ params + offset, *bounds)
        means = np.exp(predictor) if link == "log" else predictor
        return -2 * weights @ (special.xlogy(y, means) + special.xlog1py(1 - y, -means))

    valid = optimize.LinearConstraint(X, bounds[0] - offset, bounds[1] - offset)
    start = [0.5 if link == "identity" else -1, 0, 0]
    return optimize.minimize(deviance, start, method="SLSQP", constraints=valid, tol=1e-13).fun


@pytest.mark.filterwarnings("ignore::glmjax.FitWarning")
@pytest.mark.parametrize("link", ["identity", "log"])
def test_small_weighted_fits_reach_their_optimum_and_say_where_it_is(link):
    on_edge = 0
    for seed in range(40):
        rng = np.random.default_rng(seed)
        X = np.c_[np.ones(9), rng.random(9), np.arange(9) % 3 == 0]
        y = rng.binomial(1, X @ [0.3, 0.5, 0.1])
        y[:2] = 1  # so that the log link has an optimum
        weights = rng.choice([0.5, 1, 3], 9)
        offset = rng.uniform(-0.1, 0.1, 9)
        fit = gj.fit(X[:, 1:], y, "bernoulli", link=link, weights=weights, offset=offset)
        assert fit.deviance <= least_deviance(X, y, weights, offset, link) + 1e-6
        is_on_edge = fit.fittedvalues.max() > 1 - 1e-8 or (link == "identity" and fit.fittedvalues.min() < 1e-8)
        assert fit.status == (gj.Status.BOUNDARY if is_on_edge else gj.Status.CONVERGED), seed
        on_edge += is_on_edge
    assert on_edge > 20


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_a_penalised_fit_needs_no_valid_null_model(l1_ratio):
    x = np.repeat([0.0, 1.0], 4)
    y = np.array([0, 1, 0, 1, 1, 1, 1, 0])
    fit = gj.fit(x, y, "bernoulli", link="identity", offset=-2 * x, penalty=gj.ElasticNet(1e-9, l1_ratio))
    assert fit.converged
    assert_allclose(fit.params, [0.5, 2.25], atol=1e-6)
