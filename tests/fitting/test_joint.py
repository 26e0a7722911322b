"""Joint models without an ordinary maximum, or with one that is hard to reach."""

import warnings

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.special import gammaln
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import glmjax as gj
from glmjax.families import hurdle, truncated, zero_inflated
from glmjax.runtime import sizes

RNG = np.random.default_rng(3)
DATA = pd.DataFrame({"x": RNG.normal(size=300), "g": np.tile(["a", "b", "c"], 100)})
DATA["even"] = RNG.binomial(8, special.expit(0.5 * DATA.x - 1))  # fewer zeros and less spread than a Poisson's
DATA["y"] = RNG.poisson(np.exp(1 + 0.3 * DATA.x)) * (RNG.random(300) > 0.3)


def warned(message, *arguments, **options):
    with pytest.warns(gj.FitWarning, match=message):
        return gj.glm(*arguments, **options)


@pytest.mark.parametrize(
    ("parent", "solver"), [("poisson", "newton"), ("poisson", "lbfgs"), ("negative_binomial", "newton")]
)
def test_data_without_excess_zeros_end_at_the_parents_fit(parent, solver):
    fit = warned("edge of the range of zero", "even ~ x", DATA, zero_inflated(parent), solver=solver)
    plain = gj.glm("even ~ x", DATA, "poisson")
    assert (fit.status, fit.separated) == (gj.Status.BOUNDARY, [])
    assert fit.params.loc["Intercept", "zero"] == -np.inf
    assert fit.family_params == ({"alpha": 0} if parent == "negative_binomial" else {})
    assert_allclose([*fit.params["mean"], *fit.bse["mean"], fit.llf], [*plain.params, *plain.bse, plain.llf], rtol=1e-8)
    if parent == "poisson" and solver == "newton":
        new = pd.DataFrame({"x": [-9, 0, 9]})
        assert_allclose(fit.predict_ci(new), plain.predict_ci(new), rtol=1e-7)
        assert_allclose(fit.marginal_effects(), plain.marginal_effects(), rtol=1e-5)


def test_a_group_with_no_zeros_is_separated_in_the_zero_part():
    data = DATA.assign(y=DATA.y.where((DATA.g != "c") | (DATA.y > 0), 2))
    fit = warned(r"separated.*'g\[T.c\]' in zero", ["y ~ x", "zero ~ g"], data, hurdle("poisson"))
    counts = gj.glm("y ~ x", data[data.y > 0], "zero_truncated_poisson")
    zeros = warned("separated", "I(y == 0) ~ g", data, "bernoulli")
    assert (fit.status, fit.separated) == (gj.Status.SEPARATED, ["g[T.c]"])
    for name, part in (("mean", counts), ("zero", zeros)):  # a hurdle's likelihood is the product of these
        assert_allclose(fit.params[name][part.params.index], part.params, rtol=1e-7)
        assert_allclose(fit.bse[name][part.params.index], part.bse, rtol=1e-7)
    assert_allclose(fit.llf, counts.llf + zeros.llf, rtol=1e-10)
    assert_allclose(fit.predict(data), counts.predict(data) * (1 - zeros.predict(data)), rtol=1e-7)


@pytest.mark.parametrize("operation", [hurdle, zero_inflated])
def test_a_group_of_only_zeros_is_predicted_as_zero_and_leaves_the_others_alone(operation):
    data = DATA.assign(y=DATA.y * (DATA.g != "c"))
    formulas = ["y ~ x + g", "zero ~ g"]
    fit = warned("separated", formulas, data, operation("poisson"))
    others = gj.glm(formulas, data[data.g != "c"], operation("poisson"))
    assert fit.status == gj.Status.SEPARATED
    assert not np.isfinite(fit.params.loc["g[T.c]"]).any()
    assert_allclose(fit.params.loc[others.params.index], others.params, rtol=1e-7)
    assert_allclose(fit.bse.loc[others.params.index], others.bse, rtol=1e-7)
    assert_allclose(fit.fittedvalues, others.fittedvalues.reindex(data.index, fill_value=0), rtol=1e-7, atol=1e-20)
    assert_allclose(fit.predict(data), fit.fittedvalues, rtol=1e-12)


def test_the_zeros_of_a_group_whose_counts_are_all_one_share_its_limit():
    data = DATA.assign(y=DATA.y.where(DATA.g != "c", DATA.y.clip(upper=1)))
    fit = warned(r"'g\[T.c\]' in mean", ["y ~ g"], data, hurdle("poisson"))
    assert_allclose(fit.fittedvalues[data.g == "c"], (data.y > 0).mean(), rtol=1e-8)


def test_a_truncated_negative_binomial_runs_to_the_log_series():
    y = np.repeat([1, 2, 3, 60], [70, 12, 5, 3])
    fit = warned("'Intercept' in mean and 'Intercept' in alpha", "y ~ 1", {"y": y}, truncated("negative_binomial", 1))
    best = optimize.minimize_scalar(
        lambda p: -stats.logser.logpmf(y, p).sum(), bounds=(0.5, 0.999), options={"xatol": 1e-12}
    )
    assert (fit.status, fit.params["Intercept"], fit.family_params) == (gj.Status.SEPARATED, -np.inf, {"alpha": np.inf})
    assert_allclose([fit.llf, fit.fittedvalues[0]], [-best.fun, y.mean()], rtol=1e-6)


def test_ordinal_separation():
    grades = np.digitize(DATA.x + RNG.logistic(size=300), [-1, 1])
    data = DATA.assign(grade=np.where(DATA.g == "c", 2, grades))
    fit = warned(r"'g\[T.c\]' in mean", "grade ~ x + g", data, "ordinal")
    others = gj.glm("grade ~ x + g", data[data.g != "c"], "ordinal")
    assert fit.params["g[T.c]"] == np.inf
    assert_allclose(
        [*fit.params[others.params.index], *fit.thresholds], [*others.params, *others.thresholds], rtol=1e-7
    )

    apart = pd.DataFrame({"x": [0.0, 1, 2, 5, 6, 7, 10, 11], "grade": [0, 0, 0, 1, 1, 1, 2, 2]})
    fit = warned("separated", "grade ~ x", apart, "ordinal")
    assert (fit.status, fit.separated, fit.params["x"]) == (gj.Status.SEPARATED, ["x"], np.inf)
    with pytest.warns(gj.FitWarning, match="1 of 4 predictions are NaN"):
        predicted = fit.predict({"x": [1, 3.5, 6, 20]})
    assert_allclose(predicted, [[1, 0, 0], [np.nan] * 3, [0, 1, 0], [0, 0, 1]], atol=1e-6)


def test_a_column_that_is_constant_is_aliased_with_the_thresholds():
    data = DATA.assign(one=5.0, year=2000 + DATA.x)
    fit = warned("'one' in mean are aliased", "y ~ one + year", data.assign(y=data.y.clip(upper=2)), "ordinal")
    plain = gj.glm("y ~ x", data.assign(y=data.y.clip(upper=2)), "ordinal")
    assert fit.converged
    assert_allclose([*fit.params, fit.llf], [np.nan, *plain.params, plain.llf], rtol=1e-7)


@pytest.mark.parametrize(("terms", "copies", "value"), [("g", 1, 1.0), ("g", 1, 0.0), ("0 + g", 4, 0.3), ("g", 4, 0.3)])
def test_a_group_that_is_fitted_exactly_has_no_maximum(terms, copies, value):
    data = pd.concat([DATA.assign(size=DATA.x.where(DATA.g != "c", value))] * copies, ignore_index=True)
    fit = warned(
        "did not converge.*spread goes to zero", [f"size ~ {terms}", f"dispersion ~ {terms}"], data, "gaussian"
    )
    assert fit.status == gj.Status.MAX_ITER


@pytest.mark.parametrize(("shift", "unit"), [(0, 1e-9), (0, 1e9), (1e7, 1)])
def test_a_modelled_dispersion_does_not_depend_on_units(shift, unit):
    data = DATA.assign(size=shift + unit * DATA.x * np.where(DATA.g == "c", 10, 1))
    fit = gj.glm(["size ~ 0 + g", "dispersion ~ 0 + g"], data, "gaussian")
    groups = data.groupby("g")["size"]
    assert fit.converged
    assert_allclose((fit.params["mean"] - groups.mean().to_numpy()) / unit, 0, atol=1e-7)
    assert_allclose(np.exp(fit.params["dispersion"]), groups.var(ddof=0), rtol=1e-7)


@pytest.mark.parametrize("seed", range(8))
def test_the_default_start_reaches_the_best_of_many(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=150)
    mean = np.exp(rng.choice([-0.5, 1, 5]) + 0.5 * x) * rng.gamma(2, 0.5, 150)
    y = rng.poisson(mean) * (rng.random(150) > special.expit(rng.choice([-2, 0, 1]) + x))

    def loss(theta):
        size, mean, zero = np.exp(-theta[4].clip(-14, 14)), np.exp(theta[0] + theta[1] * x), theta[2] + theta[3] * x
        counts = special.log_expit(-zero) + stats.nbinom.logpmf(y, size, size / (size + mean))
        return -np.where(y == 0, np.logaddexp(special.log_expit(zero), counts), counts).sum()

    with warnings.catch_warnings(action="ignore"):
        fit = gj.glm(["y ~ x", "zero ~ x"], {"x": x, "y": y}, zero_inflated("negative_binomial"))
        best = min(optimize.minimize(loss, rng.normal(size=5) + np.log(y.mean()) * np.eye(5)[0]).fun for _ in range(3))
    assert fit.status != gj.Status.MAX_ITER
    assert fit.llf > -best - 1e-5


def test_a_short_run_says_so_and_a_start_may_be_partial():
    model = ["y ~ x", "zero ~ x"], DATA, zero_inflated("poisson")
    assert warned("did not converge", *model, max_iter=2).status == gj.Status.MAX_ITER
    fit = gj.glm(*model)
    assert gj.glm(*model, start_params=fit.params).n_iter <= 1
    assert_allclose(gj.glm(*model, start_params={"zero": {"Intercept": -45.0}}).params, fit.params, rtol=1e-6)
    with pytest.raises(ValueError, match="labelled with the model's parameters"):
        gj.glm(*model, start_params={"zeros": {"Intercept": 0}})


def test_many_rows_give_the_fit_of_their_frequencies():
    repeated = DATA.loc[DATA.index.repeat(120)]
    model = ["y ~ x + g", "zero ~ x"]
    fit = gj.glm(model, repeated, hurdle("poisson"))
    weighted = gj.glm(model, DATA, hurdle("poisson"), freq_weights=120)
    assert (fit.route, weighted.route) == ("blocks", "host")
    assert_allclose([fit.params, fit.bse], [weighted.params, weighted.bse], rtol=1e-7)


def test_a_bounded_shape_that_runs_to_its_edge_is_named(monkeypatch):
    monkeypatch.setattr(sizes, "SMALL_ROWS", 64)  # a row of padding costs a whole series too
    data = {"x": DATA.x[:60], "y": np.random.default_rng(0).wald(np.exp(1 + DATA.x[:60] / 2), 2)}
    formulas = ["y ~ x", "dispersion ~ x"]
    fit = warned("power = 2", formulas, data, "tweedie")
    gamma = gj.glm(formulas, data, "gamma", link="log")
    assert fit.status == gj.Status.BOUNDARY
    assert_allclose([fit.params, fit.bse], [gamma.params, gamma.bse], rtol=1e-7)


def test_a_typed_shape_that_loses_its_digits_is_held_short_of_its_edge():
    pascal = gj.family(
        lambda eta, r: -r * jnp.log(1 - jnp.exp(eta)),
        log_base_measure=lambda y, r: gammaln(y + r) - gammaln(r) - gammaln(y + 1),
        ranges={"r": (0, np.inf)},
        link="log",
        shortcuts={"log": lambda lp, r: -jnp.log1p(r * jnp.exp(-lp))},
    )
    data = DATA.assign(y=DATA.even * (DATA.y > 0))
    fit = warned("r = inf", "y ~ x", data, zero_inflated(pascal))
    limit = gj.glm("y ~ x", data, zero_inflated("poisson"))
    assert fit.status == gj.Status.BOUNDARY
    assert_allclose([fit.params, fit.bse], [limit.params, limit.bse], rtol=1e-4)
    assert_allclose(fit.predict(data), limit.predict(data), rtol=1e-4)
