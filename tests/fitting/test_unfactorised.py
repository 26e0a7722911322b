"""A fit of more than 4,096 coefficients with nothing to absorb. Expected values are closed forms within groups."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import glmjax as gj

GROUP = np.repeat(np.arange(4200), 3)
RNG = np.random.default_rng(8)
X, NOISE = RNG.normal(size=(2, len(GROUP)))
COUNTS = 1.0 + RNG.poisson(3, len(GROUP))
IS_FIRST = 1.0 * (np.arange(len(GROUP)) < 1)


def design(*columns):
    dummies = sparse.csr_array((np.ones(len(GROUP)), (np.arange(len(GROUP)), GROUP)))
    return sparse.hstack([dummies, np.column_stack(columns)], format="csr")


def wide(y, family, *columns, **options):
    return gj.fit(design(*columns), y, family, intercept=False, **options)


def within(values):
    return values - values.reshape(-1, 3).mean(1)[GROUP]


def test_timestamps_are_not_called_aliased():
    seconds = 25_000 * X
    fit = wide(X + NOISE, "gaussian", 1.7e9 + seconds, X**2)
    expected = np.linalg.lstsq(np.c_[within(seconds), within(X**2)], within(X + NOISE))[0]
    assert (fit.solver, fit.converged, fit.rank) == ("lbfgs", True, 4202)
    assert_allclose(fit.params[-2:], expected, rtol=1e-4)
    with pytest.raises(ValueError, match="at most 4,096 coefficients"):
        _ = fit.bse


def test_columns_that_are_too_nearly_aliased_to_tell_are_refused():
    year = np.tile([2015.0, 2016, 2017], 4200)
    with pytest.raises(ValueError, match="cannot tell whether they are determined"):
        wide(NOISE, "gaussian", year, year**2, max_iter=20)


def test_aliased_estimates_and_what_needs_the_rank_are_withheld():
    with pytest.warns(gj.FitWarning, match="aliased"):
        fit = wide(X + NOISE, "gaussian", X, GROUP == 7)
    assert fit.aliased == ["x7", "x4201"] and fit.params[fit.aliased].isna().all()
    assert fit.params["x4200"] == pytest.approx(within(X) @ (X + NOISE) / (within(X) @ X))
    new = design(X, GROUP == 7)[[21, 21]].toarray()
    new[1, -1] = 0
    with pytest.warns(gj.FitWarning, match="1 of 2 predictions are NaN"):
        assert_allclose(fit.predict(new), [fit.fittedvalues[21], np.nan])
    assert np.isnan(fit.aic) and "Residual df" not in str(fit.summary())
    for ask in (lambda: fit.rank, lambda: fit.df_resid, lambda: fit.scale, lambda: gj.anova(fit, fit), fit.drop1):
        with pytest.raises(ValueError, match="Remove the redundant ones"):
            ask()


def test_anova_checks_the_nesting():
    small, large = wide(NOISE, "gaussian", X), wide(NOISE, "gaussian", X, X**2)
    before, after = (np.linalg.lstsq(np.c_[within(X), within(X**2)][:, :k], within(NOISE))[1][0] for k in (1, 2))
    assert gj.anova(small, large).statistic[1] == pytest.approx((before - after) / (after / (12_600 - 4202)))
    with pytest.raises(ValueError, match="not nested"):
        gj.anova(wide(NOISE, "gaussian", X**3), large)


def test_a_column_that_separates_alone_and_one_without_entries():
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = wide(COUNTS * (1 - IS_FIRST), "poisson", 0 * X, IS_FIRST, tol=1e-6)
    assert (fit.aliased, fit.separated, fit.params["x4201"]) == (["x4200"], ["x4201"], -np.inf)
    assert_allclose(fit.fittedvalues[:4], [0, COUNTS[1:3].mean(), COUNTS[1:3].mean(), COUNTS[3:6].mean()], rtol=1e-5)


def test_columns_that_separate_together_have_no_estimate_and_no_prediction():
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = wide(COUNTS * (1 - IS_FIRST), "poisson", X, X + IS_FIRST)
    assert fit.separated == ["x4200", "x4201"] and fit.predict()[0] < 1e-9
    with pytest.warns(gj.FitWarning, match="1 of 2 predictions are NaN"):
        assert_allclose(fit.predict(design(X, X + IS_FIRST)[:2]), [np.nan, fit.fittedvalues[1]])


def test_a_level_with_one_class_is_separated():
    level = np.repeat(np.arange(2100), 3)
    data = pd.DataFrame({"g": level, "y": np.where(level == 5, "a", np.tile(list("abc"), 2100))})
    with pytest.warns(gj.FitWarning, match="separated"):
        fit = gj.glm("y ~ C(g)", data, "multinomial", tol=1e-4)
    assert (fit.status, fit.separated) == (gj.Status.SEPARATED, ["C(g)[T.5]"])
    assert_allclose(fit.predict()[12:18:3], [[1 / 3] * 3, [1, 0, 0]], atol=1e-6)


def test_a_column_without_entries_does_not_spoil_the_search_for_a_valid_start():
    ridge = 1e-5
    fit = wide(COUNTS, "poisson", 0 * X, link="identity", penalty=gj.ElasticNet(ridge, 0))
    # In each group, the mean m solves total / m - 3 = n ridge m.
    curvature = len(GROUP) * ridge
    expected = (np.sqrt(9 + 4 * curvature * np.bincount(GROUP, COUNTS)) - 3) / (2 * curvature)
    assert_allclose(fit.params, np.r_[expected, 0], rtol=1e-6)


def test_a_run_that_uses_up_its_iterations_is_judged_by_a_newton_step():
    level = np.repeat(np.arange(2100), 3)
    data = pd.DataFrame({"g": level, "y": np.where(level == 5, "a", np.tile(list("abc"), 2100))})
    for max_iter, status in [(3, gj.Status.MAX_ITER), (35, gj.Status.SEPARATED)]:
        with pytest.warns(gj.FitWarning):
            fit = gj.glm("y ~ C(g)", data, "multinomial", max_iter=max_iter)
        assert (fit.n_iter, fit.status) == (max_iter, status)
