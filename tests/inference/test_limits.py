"""Predictions of separated fits. A linear programme over the separating directions says which rows have a limit."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, sparse, special

import glmjax as gj
from glmjax.fitting import separation
from tests.results.samples import warned

pytestmark = pytest.mark.filterwarnings("ignore:.*separated:glmjax.FitWarning")
GAP = pd.DataFrame({"x": [1.0, 2, 3, 4, 10, 11, 12, 13], "y": [0] * 4 + [1] * 4})


def signs_by_programme(forms, inequalities, equalities=None):
    """1 or -1 if a form has that sign in every separating direction, 0 if none moves it, and otherwise NaN."""
    constraints = {"A_ub": -inequalities, "b_ub": np.zeros(len(inequalities)), "bounds": (-1, 1)}
    if equalities is not None:
        constraints |= {"A_eq": equalities, "b_eq": np.zeros(len(equalities))}
    rises, falls = (np.array([optimize.linprog(-s * f, **constraints).fun < -1e-7 for f in forms]) for s in (1, -1))
    return np.where(rises & falls, np.nan, 1.0 * rises - falls)


def signs_of(linear):
    return np.where(np.isfinite(linear), 0, np.sign(linear))


def with_ones(X):
    return np.column_stack([np.ones(len(X)), X])


def assert_same_or_nan(bounded, exact):
    known = ~np.isnan(bounded)
    assert_array_equal(bounded[known], exact[known])


def reloaded(fit, folder):
    fit.save(folder / "model.glm")
    return gj.load(folder / "model.glm")


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_a_row_in_the_gap_is_nan_with_one_warning(origin):
    fit = warned("separated", "y ~ x", GAP.assign(x=GAP.x + origin), "bernoulli")
    new = pd.DataFrame({"x": origin + np.array([-50, 4, 4.01, 7, 9.99, 10, 50, np.nan])})
    expected = [0, 0, np.nan, np.nan, np.nan, 1, 1, np.nan]
    for predict in (fit.predict, lambda rows: fit.predict_ci(rows)["mean"]):
        with pytest.warns(gj.FitWarning, match="^3 of 8 predictions are NaN.*gap") as caught:
            assert_array_equal(predict(new), expected)
        assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert_array_equal(fit.predict(), GAP.y)


@pytest.mark.parametrize("family", ["bernoulli", "poisson"])
def test_limits_equal_a_linear_programme(family, tmp_path):
    rng = np.random.default_rng(0)
    seen = set()
    for _ in range(12):
        X = rng.integers(-2, 3, (12, 3)) * 1.0
        if family == "poisson":
            y = rng.permutation([3, 1] + [0] * 10)
            constraints = -with_ones(X)[y == 0], with_ones(X)[y > 0]
        else:
            score = X @ [1, 1, 0]  # the rows with a score of zero overlap, or not, by chance
            y = np.where(score == 0, rng.random(12) < 0.5, score > 0)
            constraints = (with_ones(X) * (2 * y - 1)[:, None],)
        fit = gj.fit(X, y, family)
        new = np.vstack([X[:4], rng.integers(-3, 4, (12, 3))])
        expected = signs_by_programme(with_ones(new), *constraints)
        assert_array_equal(signs_of(fit.predict(new, which="linear")), expected)
        assert_same_or_nan(signs_of(reloaded(fit, tmp_path).predict(new, which="linear")), expected)
        seen |= set(map(str, expected))
    assert seen == {"1.0", "-1.0", "0.0", "nan"}


@pytest.mark.parametrize(("n", "p", "share_kept"), [(40, 8, 0), (1000, 4, 0.9)])
def test_many_new_rows_share_a_few_least_squares_problems(n, p, share_kept, tmp_path, monkeypatch):
    rng = np.random.default_rng(1)
    X, new = rng.normal(size=(n, p)), rng.normal(size=(30_000, p))
    y = X.sum(1) > 0
    fit = gj.fit(X, y, "bernoulli")
    solved, nnls = [], optimize.nnls
    monkeypatch.setattr(optimize, "nnls", lambda *args, **options: solved.append(1) or nnls(*args, **options))
    signs = signs_of(fit.predict(new, which="linear"))
    assert 0 < len(solved) < len(new) / 10
    checked = np.r_[:15, np.flatnonzero(np.isnan(signs))[:5], np.argsort(abs(new.sum(1)) + np.isnan(signs))[:5]]
    expected = signs_by_programme(with_ones(new[checked]), with_ones(X) * (2 * y - 1)[:, None])
    assert_array_equal(signs[checked], expected)
    bounded = signs_of(reloaded(fit, tmp_path).predict(new, which="linear"))
    assert_same_or_nan(bounded, signs)
    assert np.isfinite(bounded).sum() > share_kept * np.isfinite(signs).sum()


def test_a_level_of_zero_counts_with_its_own_slope_is_known_only_over_its_range():
    data = pd.DataFrame({"g": list("aaaabbbb"), "x": [1.0, 2, 3, 4] * 2, "y": [2, 2, 2, 2, 0, 0, 0, 0]})
    fit = warned("separated", "y ~ g * x", data, "poisson")
    new = pd.DataFrame({"g": list("abbbb"), "x": [9, 0.5, 1, 2.5, 9]})
    assert_allclose(fit.predict(new), [2, np.nan, 0, 0, np.nan])


def test_a_separation_that_is_found_in_two_stages(monkeypatch):
    sides_of, calls = separation.scalar_sides, []

    def overlook_level_c_at_first(*arguments):
        calls.append(sides := sides_of(*arguments))
        return sides * (np.arange(len(sides)) < 8) if len(calls) == 1 else sides

    monkeypatch.setattr(separation, "scalar_sides", overlook_level_c_at_first)
    data = pd.DataFrame({"g": list("aaaabbbbcccc"), "x": [1.0, 2, 3, 4] * 3, "y": [2] * 4 + [0] * 8})
    fit = warned("separated", "y ~ g * x", data, "poisson")
    new = pd.DataFrame({"g": list("abbcc"), "x": [9, 2.5, 9, 2.5, 9]})
    assert len(calls) == 2
    assert_allclose(fit.predict(new), [2, 0, np.nan, 0, np.nan])


def test_a_multinomial_has_a_limit_only_outside_every_gap(tmp_path):
    data = pd.DataFrame({"x": [1.0, 2, 5, 6, 9, 10], "y": list("aabbcc")})
    fit = warned("separated", "y ~ x", data, "multinomial")
    new = pd.DataFrame({"x": [-9, 2, 3, 5.5, 8, 9, 99]})
    expected = np.vstack([np.eye(3), np.full(3, np.nan)])[[0, 0, 3, 1, 3, 2, 2]]
    for model in (fit, reloaded(fit, tmp_path)):
        assert_array_equal(model.predict(new), expected)
        assert_array_equal(model.predict_ci(new)["mean"], expected)
        # Where b wins, c may gain on the baseline or lose to it.
        assert_array_equal(model.predict(new, which="linear").iloc[3], [np.inf, np.nan])


def test_classes_that_overlap_keep_their_odds_beyond_a_separated_one():
    data = pd.DataFrame({"x": [0.0, 0, 0, 0, 1, 2, 3, 4], "y": list("abcabcbc")})
    fit = warned("separated", "y ~ x", data, "multinomial")
    nearly_tied, tied = fit.predict(pd.DataFrame({"x": [1e-7, 0]})).to_numpy()
    rest = gj.glm("y ~ x", data[data.y != "a"], "bernoulli")
    share = special.expit(rest.params["Intercept"])
    assert_allclose(nearly_tied, [0, 1 - share, share], atol=1e-6)
    assert tied[0] == pytest.approx(0.5)


def test_a_wide_fit_gives_nan_where_separated_levels_pull_both_ways(tmp_path):
    width = 4100
    X = sparse.eye_array(width, format="lil")[np.repeat(np.arange(width), 2)]
    y = np.tile([0.0, 1], width)
    y[:4] = [0, 0, 1, 1]
    X[4:6, 3], X[6:8, 3], X[6:8, 2], y[4:8] = [[1], [1]], [[1], [1]], [[2], [2]], 1  # columns 2 and 3 are never apart
    fit = gj.fit(X.tocsr(), y, "bernoulli", intercept=False)
    new = np.zeros((7, width))
    new[:, :5] = [
        [1, 0, 0, 0, 1],
        [0, 1, 0, 0, 0],
        [1, 1, 0, 0, 0],
        [0, 0, 3, 2, 0],
        [0, 0, 1, 0, 0],
        [1, 0, 1, 1, 0],
        [0, 0, 0, 0, 1],
    ]
    expected = np.array([0, 1, np.nan, 1, np.nan, np.nan, 0.5])
    assert_allclose(fit.predict(new), expected, atol=1e-6)
    bounded = reloaded(fit, tmp_path).predict(new)
    assert bounded[3] != 0  # the one row that needs the joint columns, of which a file keeps only a bound
    assert_allclose(np.delete(bounded, 3), np.delete(expected, 3), atol=1e-6)
