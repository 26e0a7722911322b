"""Named formulas and designs, and what a joint model refuses."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.families import negative_binomial, zero_inflated

DATA = gj.datasets.biochemists().assign(share=lambda d: d.phd / 5, grade=lambda d: d.art.clip(upper=2))
GRADES = ["none", "one", "more"]


def test_names_positions_and_designs_say_the_same():
    family = zero_inflated("negative_binomial")
    fit = gj.glm(["art ~ kid5 + ment", "alpha ~ kid5", "zero ~ ment"], DATA, family)
    assert list(fit.params) == ["mean", "zero", "alpha"]
    assert fit.family_params == {}
    assert str(fit.summary()).startswith("GLM: art ~ kid5 + ment; alpha ~ kid5; zero ~ ment\n")
    by_position = gj.glm(
        ["art ~ kid5 + ment", "~ ment", "alpha ~ kid5"], pl.from_pandas(DATA[["art", "kid5", "ment"]]), family
    )
    designs = {"zero": DATA[["ment"]], "mean": DATA[["kid5", "ment"]], "alpha": DATA[["kid5"]]}
    from_arrays = gj.fit(designs, DATA.art, family)
    for other in (by_position, from_arrays):
        assert_allclose(other.params.loc[fit.params.index], fit.params, rtol=1e-8)
    assert_allclose(from_arrays.predict(dict(reversed(designs.items()))), fit.fittedvalues, rtol=1e-8)


def test_a_row_missing_from_any_formula_is_dropped_and_an_exposure_goes_to_the_count_part():
    data = DATA.assign(ment=DATA.ment.where(DATA.index > 9), years=np.e)
    fit = gj.glm(["art ~ 0 + fem", "zero ~ ment"], data, zero_inflated("poisson"), exposure="years")
    plain = gj.glm(["art ~ 0 + fem", "zero ~ ment"], data[10:], zero_inflated("poisson"))
    assert fit.nobs == len(data) - 10
    assert_allclose(plain.params - fit.params, [[0, 0], [1, 0], [1, 0], [0, 0]], atol=1e-8)


def test_the_order_of_classes_may_come_in_any_form():
    expected = gj.glm("grade ~ ment", DATA, "ordinal")
    labels = pd.Categorical.from_codes(DATA.grade, GRADES, ordered=True)
    frame = pl.DataFrame({"grade": pl.Series(list(labels), dtype=pl.Enum(GRADES)), "ment": DATA.ment.to_numpy()})
    fits = [
        gj.glm("grade ~ ment", DATA.assign(grade=labels), "ordinal"),
        gj.glm("grade ~ ment", frame, "ordinal"),
        gj.fit(frame[["ment"]], frame["grade"], "ordinal"),
        gj.fit(DATA[["ment"]], pd.get_dummies(labels), "ordinal"),
    ]
    for fit in fits:
        assert list(fit.thresholds.index) == ["none|one", "one|more"]
        assert_allclose([*fit.params, *fit.thresholds], [*expected.params, *expected.thresholds], rtol=1e-9)


def graded(categories, ordered=True):
    return DATA.assign(grade=pd.Categorical(np.array(GRADES)[DATA.grade], categories, ordered))


@pytest.mark.parametrize(
    ("formula", "data", "family", "options", "message"),
    [
        (
            ["art ~ ment", "alfa ~ fem"],
            DATA,
            "negative_binomial",
            {},
            "'alfa' is not a parameter.*Did you mean 'alpha'",
        ),
        (["art ~ ment", "zero ~ fem"], DATA, "poisson", {}, "'zero' is not a parameter.*which has mean"),
        (["share ~ ment", "precision ~ fem"], DATA, "beta", {}, "pass a `link`"),
        (["art ~ ment", "alpha ~ fem", "alpha ~ mar"], DATA, "negative_binomial", {}, "twice"),
        (["art ~ ment", "mean ~ fem"], DATA, "negative_binomial", {}, "twice"),
        (["art ~ ment", "alpha ~ fem"], DATA, negative_binomial(alpha=1), {}, "alpha is bound"),
        (["art ~ ment", "~ fem"], DATA, "negative_binomial", {}, "names it"),
        (["share ~ ment", "~ fem", "~ mar"], DATA, "beta", {"link": "logit"}, "more formulas"),
        ("art ~ ment", DATA, negative_binomial(alpha="spread"), {}, "'spread'"),
        ("art ~ ment", DATA, negative_binomial(alpha=[1, 2]), {}, "alpha has 2 rows"),
        ("art ~ ment", DATA.assign(a=-1), negative_binomial(alpha="a"), {}, "alpha .* between 0 and inf"),
        ("share ~ ment", DATA.assign(share=DATA.grade / 2), "beta", {"link": "logit"}, "value 0.*needs 0 < y < 1"),
        (
            "share ~ ment",
            DATA,
            "beta",
            {"link": "logit", "exposure": 2},
            "predictor mean, pass offset",
        ),
        ("share ~ ment", DATA, "beta", {"link": "logit", "penalty": gj.ElasticNet(0.1)}, "takes no penalty"),
        ("share ~ ment", DATA, "beta", {"link": "logit", "cov_type": "HC3"}, "no leverages"),
        ("share ~ ment", DATA, "beta", {"link": "logit", "offset": ["kid5", "ment"]}, "one column"),
        ("fem ~ ment", DATA, "ordinal", {}, "no order: 'men', 'women'"),
        ("grade ~ ment", graded(GRADES, ordered=False), "ordinal", {}, "no order"),
        ("grade ~ ment", graded([*GRADES, "many"]), "ordinal", {}, "class 'many' .* is empty"),
        ("grade ~ ment", DATA, "ordinal", {"freq_weights": 1 * (DATA.grade != 1)}, "class 1 .* is empty"),
        ("grade ~ 0 + fem", DATA, "ordinal", {}, "place of the intercept"),
        ("grade ~ ment", DATA, gj.families.ordinal(baseline=1), {}, "no `baseline`"),
        ("grade ~ ment", DATA.assign(grade=DATA.index % 51), "ordinal", {}, "at most 50 classes"),
    ],
)
def test_refusals(formula, data, family, options, message):
    with pytest.raises(ValueError, match=message):
        gj.glm(formula, data, family, **options)


def test_calls_with_one_coefficient_vector_refuse_a_joint_model():
    with pytest.raises(ValueError, match="takes no penalty"):
        gj.path(DATA[["ment"]], DATA.grade, "ordinal")
    with pytest.raises(ValueError, match="one parameter"):
        gj.sklearn.GLMRegressor("beta", link="logit").fit(DATA[["ment"]], DATA.share)


def test_offsets_named_by_a_tuple_are_read_from_new_rows():
    fit = gj.glm("grade ~ 1", DATA, "multinomial", offset=("phd", "kid5"))
    odds = np.exp(np.r_[0, fit.params.loc["Intercept"] + [1, 2]])
    assert_allclose(fit.predict({"phd": 1, "kid5": 2}), [odds / odds.sum()])


@pytest.mark.parametrize(
    ("formula", "family", "link", "advice"),
    [
        ("art ~ fem | ment", zero_inflated("poisson"), None, "['art ~ fem', 'zero ~ ment']."),
        ("art ~ I(a | b) + `c|d` | 1", gj.families.hurdle("poisson"), None, "['art ~ I(a | b) + `c|d`', 'zero ~ 1']."),
        ("share ~ fem | ment", "beta", "logit", "['share ~ fem', 'precision ~ ment']."),
        ("share ~ fem | ment", "beta", None, "['share ~ fem', 'precision ~ ment'] and a `link`."),
    ],
)
def test_a_two_part_formula_is_answered_with_the_list(formula, family, link, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        gj.glm(formula, DATA, family, link=link)
