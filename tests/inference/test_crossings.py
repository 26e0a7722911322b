import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.inference.crossings import crossings

pytestmark = pytest.mark.filterwarnings("ignore:.*(eparat|SEPARATED):glmjax.FitWarning")
RISE = stats.chi2(1).isf(0.05)


def crossing(function):
    """The zero of a function that is negative at 0."""
    zero = np.zeros(1)
    return crossings(lambda _, x: function(x), np.arange(1), zero, function(zero), np.ones(1), 1e-9)[0]


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x - 37, 37),
        (lambda x: -1 / (1 + x), np.inf),
        (lambda x: np.where(x < 0.3, x - 1, np.inf), 0.3),
        (lambda x: np.where(x < 0.01, x - 1, np.inf), 0.01),
        (lambda x: np.select([(x > 0) & (x < 1e-6), x < 0.01], [np.nan, x - 0.005], np.inf), 0.005),
        (lambda x: np.where(x < 0.3, x - 0.2, np.nan), 0.2),
        (lambda x: np.where(x < 0.3, x - 1, np.nan), np.nan),
    ],
)
def test_zeros_jumps_and_failures(function, expected):
    assert_allclose(crossing(function), expected, atol=1e-8)


def test_a_creeping_secant_is_overtaken():
    tried = []
    assert_allclose(crossing(lambda x: tried.append(x) or np.where(x < 0.3, -1, 0.011 - 0.01 * x)), 0.3, atol=1e-8)
    assert len(tried) < 40  # bisection alone takes 31


def test_an_origin_on_the_edge_takes_few_refits():
    tried = []
    assert_allclose(crossing(lambda x: tried.append(x) or np.where(x > 0, np.inf, -1)), 0, atol=1e-8)
    assert len(tried) < 8


def test_a_batch_profiles_a_column_with_an_outlier():
    X = np.c_[[47.5, 2.1, 2.6, 0.7, 1.1, 1.7, 1.3, 0.4, 2.5, 2.1], np.arange(10) % 4 == 0]
    y = np.array([0, 1, 0, 0, 1, 0, 0, 0, 0, 0])
    fits = gj.fit_many(X, y[:, None], "bernoulli", link="cloglog")

    def deviance(others, slope):
        hazards = np.exp(others[0] + X @ [slope, others[1]])
        return 2 * (hazards[y == 0].sum() - np.log(-np.expm1(-hazards[y == 1])).sum())

    for limit in fits.conf_int(method="profile", columns="x0").iloc[0]:
        assert_allclose(optimize.minimize(deviance, [0, 0], (limit,)).fun - fits.deviance[0], RISE, atol=1e-4)


def test_a_batch_profiles_a_completely_separated_model():
    x = np.arange(8.0)
    y = np.repeat([0, 1], 4)
    lower, upper = gj.fit_many(x, y[:, None], "bernoulli").conf_int(method="profile", columns="x0").iloc[0]
    # By symmetry the best boundary is at 3.5, and the fit's own deviance is zero.
    assert_allclose(2 * np.log1p(np.exp(-lower * abs(x - 3.5))).sum(), RISE, atol=1e-4)
    assert upper == np.inf


def test_a_separated_multinomial_whose_rows_are_at_their_limit_in_one_class():
    X = np.c_[[20.492, 0.169, 2.769, 5.142, 0.057, 0.697, 2.843, 43.325, 0.597, 4.068], np.arange(10) % 4 == 0]
    y = np.array([1, 0, 1, 1, 0, 1, 1, 1, 2, 1])
    limit = gj.fit(X, y, "multinomial").conf_int(method="profile")["upper"].iloc[0]

    def deviance(others):
        etas = np.c_[np.ones(10), X] @ np.c_[np.zeros(3), np.r_[limit, others].reshape(3, 2)]
        return -2 * special.log_softmax(etas, 1)[np.arange(10), y].sum()

    assert_allclose(optimize.minimize(deviance, np.zeros(5), options={"gtol": 1e-9}).fun, RISE, atol=1e-4)


def test_a_limit_whose_refits_fail_is_nan_with_a_warning(monkeypatch):
    fit = gj.fit(np.arange(4.0), [1, 3, 2, 6], "poisson")
    monkeypatch.setattr("glmjax.inference.profile._deviance_gained", lambda *_: np.nan)
    with pytest.warns(gj.FitWarning, match="did not converge"):
        assert fit.conf_int(method="profile").isna().all(axis=None)
