import numpy as np
import pandas as pd
import pytest

import glmjax as gj
from tests.batch.members import CASES, COUNTS, DATA, NEW, assert_close, batch_and_singles, case, quietly


@pytest.mark.parametrize("which", ["mean", "linear"])
@pytest.mark.parametrize("name", CASES)
def test_predictions_are_the_single_fits(name, which):
    fits, singles = case(name)
    assert_close(fits.predict(NEW, which=which), np.stack([each.predict(NEW, which=which) for each in singles], 1))
    has_weight = (DATA["w"] > 0).to_numpy()
    assert_close(fits.predict(which=which)[has_weight], fits.predict(DATA, which=which)[has_weight])


def test_predictions_are_labelled_and_a_zero_group_is_at_its_limit():
    table = case("poisson")[0].predict(NEW)
    assert table.index.equals(NEW.index) and table.columns.equals(COUNTS.columns)
    assert table.loc["q", "z"] == 0
    assert table.loc["r"].isna().all()


def test_a_row_in_the_gap_of_separated_models_is_nan():
    x = np.array([-2.0, -1, 1, 2])
    fits = quietly(gj.fit_many, x, np.column_stack([x > 0, x > 0, x < 0, [0, 1, 0, 1]]), "bernoulli")
    with pytest.warns(gj.FitWarning, match="3 of 8 predictions are NaN, because the data are separated"):
        assert_close(fits.predict([[0.0], [3.0]])[:, :3], [[np.nan] * 3, [1, 1, 0]])


def test_each_model_predicts_at_its_own_shape():
    options = {"link": "canonical"}
    fits = gj.fit_many(
        "~ g", COUNTS, gj.families.negative_binomial(alpha=np.array([0.1, 0.5, 2])), data=DATA, **options
    )
    assert_close(fits.predict(NEW), COUNTS.groupby(DATA["g"]).mean().loc[NEW["g"]])


def test_designs_and_exposures_for_each_model():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3, len(COUNTS), 2))
    exposure = pd.DataFrame(rng.uniform(1, 2, COUNTS.shape), COUNTS.index, COUNTS.columns)
    fits = gj.fit_many(X, COUNTS, "poisson", exposure=exposure)
    b = fits.params.to_numpy()
    expected = np.exp(b[:, 0] + np.einsum("mnp,mp->nm", X, b[:, 1:])) * exposure
    assert_close(fits.predict(), expected)
    assert_close(fits.predict(X[:, :4], exposure=exposure.iloc[:4, ::-1]), expected[:4])
    assert_close(fits.predict(X[0, :4], exposure=2.0), 2 * np.exp(b[:, 0] + X[0, :4] @ b[:, 1:].T))
    for new, options, message in [
        (X[0], {}, "pass exposure="),
        (X[:2], {"exposure": 1.0}, r"\(3, rows, 2\)"),
        (X[0], {"exposure": np.ones((len(COUNTS), 2))}, "3 in the batch, 2 in exposure"),
        (None, {"exposure": 1.0}, "describe new rows"),
        (None, {"which": "link"}, "which must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            fits.predict(new, **options)


def test_rows_that_a_model_never_saw_are_nan_with_one_warning():
    Y = COUNTS.assign(u=COUNTS["u"].mask(DATA["g"] == "c"), v=-1)
    fits = quietly(gj.fit_many, "~ g", Y, "poisson", data=DATA)
    with pytest.warns(gj.FitWarning, match="2 of 12 predictions are NaN, because .* aliased") as caught:
        table = fits.predict(NEW)
    assert len(caught) == 1
    assert_close(table, Y.mask(Y < 0).groupby(DATA["g"]).mean().loc[NEW["g"]])


def test_an_all_zero_response_under_a_penalty_has_no_prediction():
    options = {"penalty": gj.ElasticNet(0.1)}
    fits = quietly(gj.fit_many, "~ x", COUNTS.assign(z=0), "poisson", data=DATA, **options)
    single = batch_and_singles("x", COUNTS[["u"]], "poisson", options)[1][0]
    table = fits.predict(NEW)
    assert_close(table["u"], single.predict(NEW))
    assert table["z"].isna().all()
