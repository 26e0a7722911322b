"""The forms that a batch's inputs may take, and the labels of its results."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

import glmjax as gj

GENES = list("uvwpqz")


@pytest.mark.parametrize(
    "form", [sparse.csr_array, sparse.coo_matrix, np.asfortranarray, jnp.asarray, np.ndarray.tolist, np.uint8]
)
def test_arrays_of_any_kind(X, counts, form):
    np.testing.assert_array_equal(
        gj.fit_many(X, form(counts), "poisson").params, gj.fit_many(X, counts, "poisson").params
    )


def test_masked_and_nullable_values_are_missing(X, counts):
    masked = np.ma.masked_array(counts, np.eye(40, 6))
    for Y in masked, pd.DataFrame(masked.filled(np.nan)).astype("Int64"):
        assert (gj.fit_many(X, Y, "poisson").nobs == 39).all()


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_labels_are_kept(X, counts, frame):
    design, Y = frame({"dose": X[:, 0], "male": X[:, 1]}), frame(dict(zip(GENES, counts.T, strict=True)))
    fits, plain = gj.fit_many(design, Y, "poisson"), gj.fit_many(X, counts, "poisson")
    pd.testing.assert_frame_equal(fits.params, pd.DataFrame(plain.params, GENES, ["Intercept", "dose", "male"]))
    assert list(fits.status.index) == list(fits.test("male").index) == GENES
    row = fits.to_frame().set_index(["model", "term"]).loc["w", "dose"]
    assert (row["estimate"], row["se"], row["p_value"]) == (plain.params[2, 1], plain.bse[2, 1], plain.pvalues[2, 1])
    assert row["status"] is gj.Status.CONVERGED


def test_rows_are_paired_by_label_and_columns_may_repeat(X, counts):
    Y = pd.DataFrame(counts, columns=list("aabbcc")).iloc[::-1]
    fits = gj.fit_many(pd.DataFrame(X), Y, "poisson")
    np.testing.assert_array_equal(fits.params, gj.fit_many(X, counts, "poisson").params)


def test_a_formula_drops_missing_predictors_and_rows_without_exposure(X, counts):
    data = pd.DataFrame({"x": X[:, 0], "g": np.where(X[:, 1], "b", "a"), "time": np.linspace(1, 2, 40)})
    data.loc[3, "x"], data.loc[4, "time"], counts[4, :5] = np.nan, 0, 0
    data[GENES] = counts
    with pytest.warns(gj.FitWarning, match="1 INVALID"):
        fits = gj.fit_many("~ x + g", GENES, "poisson", data=data, exposure="time")
    fit = gj.glm("v ~ x + g", data, "poisson", exposure="time")
    np.testing.assert_allclose(fits.params.loc["v"], fit.params, atol=1e-8)
    assert fits.names == list(fit.params.index) and fits.nobs["v"] == 38 and fits.status["z"] == gj.Status.INVALID


def test_options_are_paired_with_models_by_label(X, counts):
    Y, exposure = pd.DataFrame(counts, columns=GENES), pd.DataFrame(np.tile(np.arange(1.0, 7), (40, 1)), columns=GENES)
    fits = gj.fit_many(X, Y, "poisson", exposure=exposure[GENES[::-1]])
    expected = gj.fit_many(X, counts, "poisson").params[:, 0] - np.log(np.arange(1, 7))
    np.testing.assert_allclose(fits.params["Intercept"], expected, atol=1e-8)
    with pytest.raises(ValueError, match="not those of Y"):
        gj.fit_many(X, Y, "poisson", exposure=exposure.add_prefix("other"))


def test_booleans_and_two_levels_of_text(X, counts):
    high = counts > 4
    text, expected = np.where(high, "yes", "no"), gj.fit_many(X, 1.0 * high, "bernoulli").params
    mixed = pd.DataFrame(text, columns=GENES).assign(u=np.where(high[:, 0], "b", "a"), v=high[:, 1])
    for Y in high, text, pd.DataFrame(text), pl.DataFrame(text), mixed:
        np.testing.assert_array_equal(gj.fit_many(X, Y, "bernoulli").params, expected)
    backwards = pd.DataFrame(text).astype(pd.CategoricalDtype(["yes", "no"]))
    np.testing.assert_allclose(gj.fit_many(X, backwards, "bernoulli").params, -expected, atol=1e-8)


def test_stray_text_is_refused_by_column(X, counts):
    Y = pd.DataFrame(counts, columns=GENES).astype({"w": object})
    Y.loc[7, "w"] = "n/a"
    with pytest.raises(ValueError, match=r"'w'.*'n/a'"):
        gj.fit_many(X, Y, "poisson")


def test_inputs_that_changed_are_noticed_and_results_are_copies(X, counts):
    fits = gj.fit_many(X, counts, "poisson")
    fits.params[:] = 0
    assert fits.params.all()
    counts[0, 0] += 1
    with pytest.raises(ValueError, match="changed after"):
        fits.test(1)


def test_refusals(X, counts):
    with pytest.raises(ValueError, match="Transpose"):
        gj.fit_many(X, counts.T, "poisson")
    with pytest.raises(ValueError, match="one or more models"):
        gj.fit_many(X, counts[:, :0], "poisson")
    with pytest.raises(ValueError, match="1,024 coefficients"):
        gj.fit_many(np.ones((40, 2000)), counts, "poisson")
    with pytest.raises(ValueError, match="one-sided"):
        gj.fit_many("y ~ x", counts, "poisson", data=pd.DataFrame({"x": X[:, 0], "y": 1}))
    with pytest.raises(ValueError, match="'x0' of X is infinite"):
        gj.fit_many(np.where(X > 1, np.inf, X), counts, "poisson")
