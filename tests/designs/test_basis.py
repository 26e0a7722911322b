import mpmath
import numpy as np
import pandas as pd
import pytest

import glmjax as gj
from tests.fitting.oracles import assert_optimal


@pytest.mark.parametrize("n", [60, 3000])
def test_aliased_columns_are_dropped_left_to_right(n):
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.integers(10**5, size=n), rng.integers(100, size=n)
    rows = pd.DataFrame(
        {"start": start, "zero": 0.0, "end": start + duration, "duration": duration, "x": rng.normal(size=n)}
    )
    y = rng.poisson(3, n)
    with pytest.warns(gj.FitWarning, match="'zero', 'duration' are aliased"):
        fit = gj.fit(rows, y, "poisson")
    plain = gj.fit(rows[["start", "end", "x"]], y, "poisson")
    assert fit.params[fit.aliased].isna().all() and fit.df_resid == n - 4
    np.testing.assert_allclose(fit.params.dropna(), plain.params, rtol=1e-6)


def test_more_columns_than_rows_interpolate():
    rng = np.random.default_rng(1)
    X, y = rng.normal(size=(4, 6)), rng.normal(size=4)
    with pytest.warns(gj.FitWarning):
        fit = gj.fit(X, y, "gaussian")
    assert fit.aliased == ["x3", "x4", "x5"] and fit.converged
    np.testing.assert_allclose(fit.params.dropna(), np.linalg.solve(np.c_[np.ones(4), X[:, :3]], y))


@pytest.mark.parametrize("copies", [1, 600])
def test_a_raw_cubic_in_the_year_keeps_its_digits(copies):
    year = np.arange(1990.0, 2021)
    X, y = np.c_[year, year**2, year**3], np.sin(year / 7) + np.cos(year**2) / 10
    with mpmath.workdps(60):
        whole = mpmath.matrix(np.c_[np.ones(31), X].tolist())
        inverse = (whole.T * whole) ** -1
        params = [float(value) for value in inverse * whole.T * mpmath.matrix(y.tolist())]
        variances = np.array([float(inverse[j, j]) for j in range(4)]) / copies
    fit = gj.fit(np.tile(X, (copies, 1)), np.tile(y, copies), "gaussian")
    np.testing.assert_allclose(fit.params, params, rtol=1e-6)
    np.testing.assert_allclose(fit.bse, np.sqrt(variances * fit.scale), rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-150, 1e-12, 1e150])
def test_units_of_a_column_do_not_matter(unit):
    rng = np.random.default_rng(2)
    x, y = rng.normal(size=50), rng.poisson(4, 50)
    assert_optimal(gj.fit(x * unit, y, "poisson"), x * unit, y, "poisson", "log")


def test_groups_whose_information_differs_by_twelve_orders_keep_their_standard_errors():
    y = np.array([1, 2, 3, 2e13, 2e13 + 4e6, 2e13 - 3e6])
    fit = gj.fit(np.repeat([1.0, 0.0], 3), y, "poisson")
    np.testing.assert_allclose(fit.params, np.log([y[3:].mean(), 2 / y[3:].mean()]), rtol=1e-8)
    np.testing.assert_allclose(fit.bse, np.sqrt([1 / y[3:].sum(), 1 / 6 + 1 / y[3:].sum()]), rtol=1e-6)
