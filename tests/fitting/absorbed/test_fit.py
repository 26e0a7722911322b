"""Absorbed effects give the answers of the same model with dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmjax as gj
from glmjax.runtime import sizes

pytestmark = pytest.mark.filterwarnings("ignore::glmjax.FitWarning")

MODELS = [("poisson", None), ("bernoulli", None), ("gaussian", None), ("gamma", "log"), ("bernoulli", "probit")]


def panel(rng, n=200, sizes=(30, 8, 4), parts=1, family="poisson", level=1.0):
    """Unbalanced factors a, b and c, whose first two fall into `parts` that share no level."""
    part = rng.integers(parts, size=n)
    data = pd.DataFrame(
        {name: (size * rng.random(n) ** 2).astype(int) for name, size in zip("abc", sizes, strict=True)}
    )
    data[["a", "b"]] = parts * data[["a", "b"]] + part[:, None]
    data = data.assign(x=rng.normal(size=n), z=1.0 * (rng.random(n) < 0.15), w=rng.uniform(0.5, 2, n))
    data = data.assign(o=rng.normal(0, 0.3, n), cluster=rng.integers(12, size=n))
    eta = 0.4 * data.x + sum(rng.normal(0, 0.5, 500)[data[name]] for name in "abc")
    responses = {
        "poisson": rng.poisson(np.exp(level + eta)),
        "bernoulli": 1 * (rng.random(n) < special.expit(eta)),
        "gaussian": eta + rng.normal(size=n),
        "gamma": rng.gamma(3, np.exp(eta) / 3),
        "negative_binomial": rng.poisson(np.exp(level + eta) * rng.gamma(2, 0.5, n)),
    }
    return data.assign(y=responses[family], explained=rng.normal(size=500)[data.a] + data.b * 0.3 - 2 * data.x)


def both(data, family, slopes="x + z", effects=("a", "b"), **options):
    dummies = " + ".join(f"C({term})" for term in effects)
    return (
        gj.glm(f"y ~ {slopes} | {' + '.join(effects)}", data, family, **options),
        gj.glm(f"y ~ {dummies} + {slopes}", data, family, **options),
    )


def assert_same(absorbed, dummies, names=None):
    names = absorbed.params.index if names is None else names
    assert (absorbed.status, absorbed.rank, absorbed.df_resid) == (dummies.status, dummies.rank, dummies.df_resid)
    assert_allclose(absorbed.params[names], dummies.params[names], rtol=1e-6, atol=1e-8)
    assert_allclose(absorbed.bse[names], dummies.bse[names], rtol=1e-6)
    assert_allclose(absorbed.linear_predictor, dummies.linear_predictor, rtol=1e-6, atol=1e-6)
    assert_allclose([absorbed.deviance, absorbed.aic], [dummies.deviance, dummies.aic], rtol=1e-7, atol=1e-7)


@pytest.mark.parametrize("seed", range(30))
def test_random_unbalanced_designs(seed):
    rng = np.random.default_rng(seed)
    family, link = MODELS[seed % len(MODELS)]
    data = panel(rng, rng.choice([120, 400]), parts=rng.choice([1, 3]), family=family, level=rng.choice([-1, 1]))
    options = [{}, {"weights": "w"}, {"offset": "o", "cov_type": "HC1"}, {"cov_type": "cluster", "groups": "cluster"}]
    effects = [("b", "a"), ("a", "b", "c")][rng.integers(2)]
    absorbed, dummies = both(data, family, "x + z + explained", effects, link=link, **options[rng.integers(4)])
    assert_same(absorbed, dummies)
    assert "explained" in absorbed.aliased
    assert_allclose(absorbed.leverage, dummies.leverage, atol=1e-6)
    assert_allclose(absorbed.predict(), dummies.fittedvalues, rtol=1e-6, atol=1e-9)

    new = data.assign(c=rng.permutation(data.c), b=rng.permutation(data.b))
    new = new.assign(explained=data.explained + 0.3 * (new.b - data.b))
    predicted, expected = (fit.predict(new, which="linear") for fit in (absorbed, dummies))
    is_finite = np.isfinite(expected)
    assert_allclose(predicted[is_finite], expected[is_finite], rtol=1e-5, atol=1e-5)
    assert not np.isfinite(predicted[~is_finite]).any()


def test_an_interaction_has_an_effect_for_each_cell_with_rows():
    data = panel(np.random.default_rng(0), level=3)
    absorbed = gj.glm("y ~ x | a + b:c", data, "poisson")
    assert_same(absorbed, gj.glm("y ~ C(a) + C(cell) + x", data.assign(cell=10 * data.b + data.c), "poisson"))
    assert absorbed.effects["b:c"].index.tolist() == sorted(set(zip(data.b, data.c, strict=True)))
    effects = (
        absorbed.effects["a"][data.a].to_numpy()
        + absorbed.effects["b:c"][pd.MultiIndex.from_frame(data[["b", "c"]])].to_numpy()
    )
    assert_allclose(effects + absorbed.params["x"] * data.x, absorbed.linear_predictor)


@pytest.mark.parametrize("link", ["log", "canonical"])
def test_an_estimated_shape(link):
    data = panel(np.random.default_rng(1), 400, (8, 3, 1), family="negative_binomial", level=2)
    absorbed, dummies = both(data, "negative_binomial", link=link)
    assert_same(absorbed, dummies)
    assert absorbed.family_params == pytest.approx(dummies.family_params)
    assert absorbed.family_params_bse == pytest.approx(dummies.family_params_bse, rel=1e-4)


def test_a_link_that_needs_a_valid_start_and_one_that_reaches_an_edge():
    data = panel(np.random.default_rng(2), family="gamma")
    assert_same(*both(data, "gamma", offset="o"))
    counts = pd.DataFrame({"y": [0, 0, 1, 5, 2, 3, 6, 9], "x": [0, 1, 2, 3] * 2, "a": np.repeat([0, 1], 4)})
    absorbed, dummies = both(counts, "poisson", "x", ["a"], link="identity")
    assert absorbed.status == dummies.status == gj.Status.BOUNDARY
    assert_allclose(absorbed.params["x"], dummies.params["x"], rtol=1e-6)


def test_timestamps_powers_of_years_and_huge_counts_keep_their_digits():
    rng = np.random.default_rng(3)
    data = panel(rng, 400, level=20).assign(year=rng.integers(2015, 2021, 400), seconds=rng.uniform(0, 86400, 400))
    raw = gj.glm("y ~ I(seconds + 1.7e9) + I(year**2) + year | a + b", data, "poisson")
    centred = gj.glm("y ~ seconds + I((year - 2018)**2) + year + C(a) + C(b)", data, "poisson")
    assert raw.converged
    assert_allclose(raw.params[:2], centred.params[1:3], rtol=1e-6)
    assert_allclose(raw.bse[:2], centred.bse[1:3], rtol=1e-6)


def test_groups_with_no_events_are_reported_and_leave_the_slopes_to_the_other_rows():
    data = panel(np.random.default_rng(4), level=3)
    empty = data.a.isin([0, 5])
    with pytest.warns(gj.FitWarning, match=f"2 of the effects of a .* fits {empty.sum()} of the rows"):
        fit = gj.glm("y ~ x | a + b", data.assign(y=data.y * ~empty), "poisson")
    rest = gj.glm("y ~ x | a + b", data[~empty], "poisson")
    assert fit.status == gj.Status.SEPARATED and fit.separated == []
    assert fit.effects["a"][[0, 5]].tolist() == [-np.inf, -np.inf]
    assert_allclose([fit.params, fit.bse], [rest.params, rest.bse])
    assert fit.predict({"x": [0.0], "a": [5], "b": [1]}).tolist() == [0]


@pytest.mark.parametrize("scale", [1, 1e9])
def test_separation_that_no_single_level_shows(scale):
    """Only a zero links the last worker and firm to the others, and z is positive only where y is zero."""
    data = panel(np.random.default_rng(5), level=3)
    added = data[:4].assign(a=[99, 99, 99, 0], b=[99, 99, 0, 0], y=[3, 5, 0, 0], z=[0, 0, 0, 0.3])
    data = pd.concat([data.assign(z=0.0), added], ignore_index=True)
    absorbed, dummies = both(data.assign(y=scale * data.y), "poisson")
    assert_allclose(absorbed.params, dummies.params[["x", "z"]], rtol=1e-6)
    assert absorbed.separated == ["z"]
    assert np.flatnonzero(absorbed.fittedvalues == 0).tolist() == [202, 203]


def test_a_mean_that_runs_to_zero_under_a_gaussian_log_link():
    data = panel(np.random.default_rng(6), sizes=(6, 3, 1), family="gamma")
    data.loc[data.a == 4, "y"] -= data.y[data.a == 4].mean() + 2
    absorbed, dummies = both(data, "gaussian", "x", link="log")
    assert absorbed.status == gj.Status.SEPARATED
    assert_same(absorbed, dummies)


def test_a_response_with_no_events_at_all():
    with pytest.warns(gj.FitWarning, match="same edge of its range in every row"):
        fit = gj.glm("y ~ x | a + b", panel(np.random.default_rng(7)).assign(y=0), "poisson")
    assert fit.params.isna().all() and (fit.fittedvalues == 0).all()


def test_a_start_has_only_the_slopes_and_a_limit_on_steps_is_kept():
    data = panel(np.random.default_rng(8), level=3)
    fit = gj.glm("y ~ x | a + b", data, "poisson")
    assert_allclose(gj.glm("y ~ x | a + b", data, "poisson", start_params={"x": -1}).params, fit.params)
    short = gj.glm("y ~ x | a + b", data, "poisson", max_iter=1)
    assert (short.status, short.n_iter) == (gj.Status.MAX_ITER, 1)


@pytest.mark.parametrize(
    "formula", ["y ~ C(a) + C(b) + x + z", "y ~ 0 + C(a) + C(b) + x + z", "y ~ C(a) + C(b) * C(c) + x + z"]
)
@pytest.mark.parametrize("level", [3, -0.5])
def test_large_ordinary_factors_are_absorbed_and_keep_their_coefficients(formula, level, monkeypatch):
    data = panel(np.random.default_rng(9), 600, (30, 8, 2), level=level)
    data["y"] *= (data.a > 0) | (level > 0)  # a baseline with no events takes the intercept with it
    dummies = gj.glm(formula, data, "poisson")
    expected = dummies.drop1()
    monkeypatch.setattr(sizes, "MAX_HESSIAN", 25)
    monkeypatch.setattr(sizes, "ORDINARY_SLOPES", 4)
    absorbed = gj.glm(formula, data, "poisson")
    assert_same(absorbed, dummies, ["x", "z"])
    assert_allclose(absorbed.params, dummies.params, rtol=1e-6, atol=1e-8)
    assert absorbed.bse[:30].isna().all() and "C(a)[T.1]" not in absorbed.cov_params()
    assert_allclose(absorbed.predict(data), dummies.fittedvalues, rtol=1e-6)
    if not formula.startswith("y ~ 0"):
        assert_allclose(absorbed.drop1(), expected, rtol=1e-6, atol=1e-12)
    for hypothesis in ("C(a)", f"`{absorbed.params.index[3]}` = x"):
        with pytest.raises(ValueError, match="Test them with"):
            absorbed.wald_test(hypothesis)


def test_a_factor_of_thousands_of_levels_gives_the_within_estimator():
    rng = np.random.default_rng(10)
    data = pd.DataFrame({"g": np.repeat(np.arange(4200), 3), "x": rng.normal(size=12_600)})
    data["y"] = rng.normal(size=4200)[data.g] + data.x + rng.normal(size=len(data))
    x, y = (data[name] - data.groupby("g")[name].transform("mean") for name in "xy")
    slope = x @ y / (x @ x)
    fit = gj.glm("y ~ C(g) + x", data, "gaussian")
    assert (fit.solver, fit.rank) == ("newton", 4201)
    assert_allclose([fit.params["x"], fit.bse["x"]], [slope, np.sqrt(((y - slope * x) ** 2).sum() / 8399 / (x @ x))])
    means = (data.y - slope * data.x).groupby(data.g).mean()
    assert_allclose(fit.params[:4200], np.r_[means[0], means[1:] - means[0]], atol=1e-10)


def test_a_rank_that_is_only_a_bound_is_stated_and_no_test_relies_on_it(monkeypatch):
    rng = np.random.default_rng(11)
    data = panel(rng, 400, (12, 9, 1), family="gaussian")
    data = data.assign(c=data.a // 3 + data.b // 3 * 10, d=data.a % 2 + data.b % 2 * 2)  # a and b explain some of each
    exact = gj.glm("y ~ x | c + a + b + d", data, "gaussian")
    monkeypatch.setattr(sizes, "MAX_HESSIAN", 5)
    assert gj.glm("y ~ x | a + b + cluster", data, "gaussian").aic > 0  # a bound that is shown to be exact
    data["e"] = data.a // 6 + data.b // 5
    with pytest.warns(gj.FitWarning, match="`rank` is an upper bound"):
        bound = gj.glm("y ~ x | c + a + b + d + e + I(a // 6 * (b // 5))", data, "gaussian")
    monkeypatch.undo()
    full = gj.glm("y ~ x | c + a + b + d + e + I(a // 6 * (b // 5))", data, "gaussian")
    assert bound.rank > full.rank and np.isnan(bound.aic) and "at least" in str(bound.summary())
    assert_allclose(bound.params, full.params)
    assert bound.drop1().p_value["x"] == bound.wald_test("x").p_value
    with pytest.raises(ValueError, match="only a bound"):
        gj.anova(exact, bound)
