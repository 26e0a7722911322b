import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from tests.results.samples import frame

DATA = frame()


def poisson(formula, data=DATA, **options):
    return gj.glm(formula, data, "poisson", **options)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("count ~ x", DATA[1:]), {}, "different rows"),
        (("spread ~ x",), {}, "different rows, responses"),
        (("count ~ x",), {"weights": "k"}, "different rows, responses or weights"),
        (("count ~ t",), {}, "not nested"),
        (("count ~ x",), {"offset": "t"}, "not nested"),
        (("count ~ x * z + g",), {}, "in order"),
        (("count ~ 1",), {"link": "identity"}, "different families, links"),
        (("count ~ x",), {"cov_type": "HC0"}, "would ignore cov_type"),
        (("count ~ x",), {"penalty": gj.ElasticNet(0.1)}, "has a penalty"),
    ],
)
def test_anova_refuses_what_it_cannot_compare(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        gj.anova(poisson(*arguments, **options), poisson("count ~ x + z"))


@pytest.mark.parametrize(("smaller", "options"), [("count ~ I(x + z)", {}), ("count ~ x", {"offset": "z"})])
def test_nesting_is_judged_by_the_span_of_the_columns(smaller, options):
    data = DATA.assign(z=DATA.z.where(DATA.index != 3))
    small, large = poisson(smaller, data.dropna(), **options), poisson("count ~ x + z", data)
    assert gj.anova(small, large)["statistic"][1] == pytest.approx(small.deviance - large.deviance)


def test_an_f_test_needs_a_dispersion():
    with pytest.raises(ValueError, match="F test needs"):
        poisson("count ~ x").drop1("F")


def test_every_way_to_state_a_hypothesis():
    fit = poisson("count ~ x + g", cov_type="HC0")
    contrast = np.array([0, 0, 1, -1])
    expected = (contrast @ fit.params - 0.1) ** 2 / (contrast @ fit.cov_params() @ contrast)
    for hypothesis in [
        ("`g[T.b]` = `g[T.c]` + 0.1",),
        (contrast, 0.1),
        ([contrast, 2 * contrast], [0.1, 0.2]),
        (pd.Series({"g[T.c]": -1, "g[T.b]": 1}), 0.1),
    ]:
        assert_allclose(fit.wald_test(*hypothesis)[:2], [1, expected])
    assert_allclose(fit.wald_test("g"), fit.wald_test("`g[T.b]` = 0, `g[T.c]` = 0"))
    assert_allclose(fit.drop1().loc["g"], fit.wald_test("g"))
    assert fit.wald_test("x")["p_value"] == pytest.approx(fit.pvalues["x"])


@pytest.mark.parametrize(
    ("hypothesis", "message"),
    [
        ("w", "neither a column"),
        ("x * x = 0", "neither a column"),
        ("x = 0, x = 1", "contradict"),
        ([1, 0], "a column for each of 4"),
        ([0, np.nan, 0, 0], "finite"),
        ({"x": 1}, "A hypothesis is"),
        (pd.Series({"w": 1}), "must name columns"),
    ],
)
def test_bad_hypotheses_are_refused(hypothesis, message):
    with pytest.raises(ValueError, match=message):
        poisson("count ~ x + g").wald_test(hypothesis)


@pytest.mark.parametrize(
    ("hypothesis", "value", "message"),
    [("w", 1, "neither a column"), ("x = 0", 1, "leave `value` out"), ("x", np.nan, "must be finite")],
)
def test_bad_values_are_refused(hypothesis, value, message):
    with pytest.raises(ValueError, match=message):
        poisson("count ~ x + g").wald_test(hypothesis, value)


@pytest.mark.parametrize("seed", range(4))
def test_few_clusters_cannot_test_many_restrictions(seed):
    fit = poisson("count ~ x + z + t + size", frame(seed=seed), cov_type="cluster", groups="g")
    with pytest.raises(ValueError, match="outnumber the clusters"):
        fit.wald_test(["x", "z", "t"])


def test_hc3_is_refused_where_a_row_has_leverage_one():
    with pytest.raises(ValueError, match="leverage 1"):
        gj.glm("size ~ alone", DATA.assign(alone=DATA.index == 0), "gaussian", cov_type="HC3")
