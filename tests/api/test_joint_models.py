"""A joint model gives the same answer alone, in a batch and through `solve`."""

import warnings

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmjax as gj
from glmjax.families import negative_binomial, zero_inflated
from glmjax.runtime.compilation import quick_jit

RNG = np.random.default_rng(5)
DATA = pd.DataFrame({"x": RNG.normal(size=120), "z": RNG.normal(size=120), "time": RNG.uniform(1, 2, 120)})
RATES = (DATA.time * np.exp(1 + 0.4 * DATA.x)).to_numpy()[:, None]
Y = 1.0 * RNG.poisson(RATES, (120, 4)) * (RNG.random((120, 4)) > special.expit(DATA[["z"]].to_numpy() - 1))
Y[:, 2] = np.maximum(Y[:, 2], 1)  # no zeros at all
Y[:7, 3] = np.nan
X, Z = (np.column_stack([np.ones(120), DATA[name]]) for name in "xz")


def alone(formulas, y, family, **options):
    with warnings.catch_warnings(action="ignore", category=gj.FitWarning):
        return gj.glm(["y " + formulas[0], *formulas[1:]], DATA.assign(y=y), family, **options)


def test_a_batch_has_the_single_fits_answers():
    formulas = ["~ x", "zero ~ z"]
    with pytest.warns(gj.FitWarning, match="1 BOUNDARY"):
        fits = gj.fit_many(formulas, Y, zero_inflated("poisson"), data=DATA, exposure="time")
    assert (fits.names, fits.components) == (["Intercept", "x", "z"], ["mean", "zero"])
    tested = fits.test("x")
    shifted = fits.test("x", "lrt", value=0.3, parameter="mean")
    for j, y in enumerate(Y.T):
        fit = alone(formulas, y, zero_inflated("poisson"), exposure="time")
        held = alone(["~ 1", "zero ~ z"], y, zero_inflated("poisson"), exposure="time", offset=0.3 * DATA.x)
        assert fits.status[j] == fit.status
        assert_allclose([fits.params[j], fits.bse[j]], [fit.params, fit.bse], rtol=1e-6)
        assert_allclose(tested["statistic"][j], fit.drop1().loc[("mean", "x"), "statistic"], rtol=1e-6)
        assert_allclose(shifted["statistic"][j], 2 * (fit.llf - held.llf), rtol=1e-6)
    assert len(fits.to_frame()) == len(fits.conf_int()) == 4 * 6
    assert fits.deviance.isna().all()


def test_a_batch_of_ordinal_models_marks_one_with_an_empty_class():
    with pytest.warns(gj.FitWarning, match="1 INVALID.*class at position 0 is empty"):
        fits = gj.fit_many("~ x", np.minimum(Y, 2), "ordinal", data=DATA)
    fit = alone(["~ x"], np.minimum(Y[:, 3], 2), "ordinal")
    assert_allclose([*fits.params.iloc[3], *fits.thresholds.iloc[3]], [*fit.params, *fit.thresholds], rtol=1e-7)


def test_a_batch_reads_known_values_by_row():
    alphas = RNG.uniform(0.1, 1, (120, 2))
    for given in (alphas, alphas[:, :1]):
        fits = gj.fit_many(DATA[["x"]], Y[:, :2], negative_binomial(alpha=given))
        assert_allclose(
            fits.params.iloc[1], alone(["~ x"], Y[:, 1], negative_binomial(alpha=given[:, -1])).params, rtol=1e-7
        )
    assert fits.family_params == {}


def test_solve_has_the_single_fits_answers_and_their_derivatives(x64):
    family = zero_inflated("poisson")

    def solved(offset, y):
        solution = gj.solve({"mean": X, "zero": Z}, y, family, offset=offset)
        return solution.params["zero"][1], solution

    solve_all = quick_jit(jax.vmap(jax.value_and_grad(solved, has_aux=True), (None, 1)))
    (_, solutions), slopes = solve_all(np.zeros(120), Y)
    assert solutions.status.tolist() == [0, 0, gj.Status.SEPARATED, 0]
    assert np.isnan(solutions.params["mean"][2]).all()
    for j in (0, 3):
        fit, up, down = (alone(["~ x", "zero ~ z"], Y[:, j], family, offset=step * DATA.z) for step in (0, 1e-4, -1e-4))
        assert_allclose(solutions.params["mean"][j], fit.params["mean"][["Intercept", "x"]], rtol=1e-7)
        assert_allclose(solutions.params["zero"][j], fit.params["zero"][["Intercept", "z"]], rtol=1e-7)
        assert_allclose(slopes[j] @ DATA.z.to_numpy(), (up.params - down.params).loc["z", "zero"] / 2e-4, rtol=1e-4)


def test_solve_in_float32_does_not_take_the_rounding_of_large_counts_for_a_flat_loss():
    y = 1.0 * RNG.poisson(1e5 * RATES[:, 0] / DATA.time) * (Y[:, 0] > 0)
    solution = gj.solve({"mean": X, "zero": Z}, y, zero_inflated("poisson"))
    zeros = gj.fit(Z[:, 1:], y == 0, "bernoulli")
    assert solution.status == 0
    assert (abs(solution.params["zero"] - zeros.params.to_numpy()) < 0.05 * zeros.bse).all()


def test_solve_takes_an_ordinal_model_in_float32_from_a_start():
    grades = np.minimum(Y[:, 0], 2).astype(int)
    fit = alone(["~ x"], grades, "ordinal")
    start = {"mean": [0.0], "thresholds": [-1.0, 1.0]}
    solution = gj.solve(X[:, 1:], np.eye(3)[grades], "ordinal", start_params=start)
    assert (solution.status, solution.params["mean"].dtype) == (0, np.float32)
    assert_allclose(
        np.r_[solution.params["mean"], solution.params["thresholds"]], [*fit.params, *fit.thresholds], atol=1e-3
    )
    with pytest.raises(ValueError, match="form of the result's params"):
        gj.solve(X[:, 1:], np.eye(3)[grades], "ordinal", start_params=[0.0])
