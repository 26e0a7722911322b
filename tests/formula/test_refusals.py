"""A formula means what its writer meant, or is refused with the way to write it."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pytest

import glmjax as gj
from glmjax.formula.dataset import read_dataset
from glmjax.formula.model_frame import read_frame

ROW = np.arange(12)
DATA = pd.DataFrame(
    {"y": ROW % 5, "x": 1 + ROW / 3, "z": np.cos(ROW), "s": ROW % 4, "n": 9 + ROW % 2, "flag": ROW % 2 == 0}
).assign(g=list("abc") * 4, **{"net pay": ROW**2})


def names(formula, data=DATA, **context):
    return read_frame(formula, data, {}, context).encoder.names


def refused(formula, words):
    with pytest.raises(ValueError, match=re.escape(words)):
        names(formula)


@pytest.mark.parametrize("response", ["y - x", "s + (n - s)", "-y", "1 - y", "y - 1", "y + y", "y * y", "y^2", "y / n"])
def test_arithmetic_in_the_response(response):
    refused(f"{response} ~ z", "I(post - pre)")


@pytest.mark.parametrize(
    ("terms", "remedy"),
    [
        ("x + x^2", "I(x**2)"),
        ("g * x**3", "I(x**3)"),
        ("log(x)^2", "I(log(x)**2)"),
        ("`net pay`^2", "I(`net pay`**2)"),
        ("(x - 5)^2", "I((x - 1)**2)"),
        ("x * x", "I(x**2)"),
        ("x:z:x", "I(x**2)"),
        ("1 / x", "I(1 / x)"),
        ("x - z", "I(a - b)"),
        ("x - 2", "I(a - b)"),
        ("-x", "I(a - b)"),
        ("z * (1 - x)", "I(a - b)"),
        (". - log(x)", "log(x) is not among the terms"),
        ("g:(x - 1)", "outside any parentheses"),
        ("2 * x", "go inside I(...)"),
        ("x > 3", "go inside I(...)"),
    ],
)
def test_a_term_that_would_be_dropped(terms, remedy):
    refused(f"y ~ {terms}", remedy)


@pytest.mark.parametrize(
    ("terms", "expected"),
    [
        ("(x + z)^2 - 1", ["x", "z", "x:z"]),
        ("0 + x - 1", ["x"]),
        ("-1 + x * z - z:x", ["x", "z"]),
        ("0 + x * (x + z)", ["x", "z", "x:z"]),
        ("0 + .^2 - y - x:z", ["x", "z"]),
    ],
)
def test_operators_on_terms_still_work(terms, expected):
    assert names(f"y ~ {terms}", DATA[["y", "x", "z"]]) == expected


def test_a_long_formula_is_not_too_deep():
    data = pd.DataFrame(np.ones((2, 1100))).add_prefix("v")
    with pytest.raises(ValueError, match="A power goes inside"):
        names(f"v0^2 + {' + '.join(data)} - v1", data)


@pytest.mark.parametrize(
    ("formula", "remedy"),
    [
        ("cbind(s, n - s) ~ x", "write s + I(n - s)."),
        ("cbind(y,`net pay`) ~ x", "write y + `net pay`."),
        ("y ~ as.factor(s)", "C(x)"),
        ("y ~ relevel(factor(g), ref='b')", "Treatment("),
        ("y ~ ifelse(x > 2, 1, 0)", "np.where("),
        ("y ~ pmax(x, 2)", "np.maximum("),
        ("y ~ max(x, 2)", "np.maximum("),
        ("y ~ s(x)", "ns(x, df=4)"),
        ("y ~ poly(x, 2, raw=TRUE)", "write True"),
        ("y ~ I(g %in% c('a', 'b'))", ".isin("),
        ("y ~ I(g in ['a', 'b'])", ".isin("),
        ("y ~ I(s %% 2)", "write %"),
        ("y ~ I(!flag)", "~flag"),
        ("y ~ I(x > 2 && z < 0)", "& or |"),
        ("y ~ I(2 < x < 4)", "(1 < x) & (x < 5)"),
        ("y ~ splines::ns(x, 3)", "without R's package::"),
        ("y ~ ns(x, 3, Boundary.knots=[1, 5])", "lower_bound="),
        ("y ~ bs(x, df=4, intercept=True)", "include_intercept="),
    ],
)
def test_a_foreign_spelling_is_answered_with_ours(formula, remedy):
    refused(formula, remedy)


def test_the_callers_own_names_are_not_rs():
    assert names("y ~ 0 + ifelse(T)", DATA.assign(T=ROW), ifelse=np.sqrt) == ["ifelse(T)"]
    with pytest.raises(ValueError, match="no column 'nothing'") as caught:
        names("y ~ ifelse(T) + nothing + I(g == 'TRUE or c(1)')", DATA.assign(T=ROW), ifelse=np.sqrt)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("term", "remedy"),
    [
        ("I(x > 2 & x < 4)", "parentheses"),
        ("C(s == 1 | s == 2)", "parentheses"),
        ("I(x / (10^3))", "** for a power"),
        ("C(s^2)", "** for a power"),
        ("log(x, n)", "takes no base"),
        ("log(x, base=2)", "takes no base"),
        ("np.maximum(x, z, s)", "would ignore another"),
        ("exp10(x)", "I(10**x)"),
        ("I(s == '2')", "column 's', which holds numbers"),
        ("I(flag != 'True')", "column 'flag', which holds booleans"),
        ("np.where(g == 1, x, 0)", "column 'g', which holds text"),
        ("g.isin(['A', 'b'])", "column 'g' has 'a'"),
    ],
)
def test_python_that_would_run_with_another_meaning(term, remedy):
    refused(f"y ~ {term}", remedy)


def test_conditions_may_be_joined():
    design = read_frame("0 + I(1 * (((x > 2) & (z < 0)) ^ flag))", DATA, {}).columns.dense
    np.testing.assert_array_equal(design[:, 0], ((DATA.x > 2) & (DATA.z < 0)) != DATA.flag)


@pytest.mark.parametrize("fit", [gj.glm, gj.path, gj.cross_validate])
@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x + np.log1p(y)",
        "np.log1p(y) ~ y",
        "I(y > 2) ~ y",
        "y ~ I(y.groupby(g).transform('mean'))",
        "I(y / n) ~ I(y.groupby(g).transform('mean'))",
        "I(y - x) ~ x + y",
        "s + I(n - s) ~ I(s / n)",
        ["y ~ x", "~ I(y > 2)"],
    ],
)
def test_terms_may_not_read_the_response(fit, formula):
    with pytest.raises(ValueError, match="among its own predictors"):
        fit(formula, DATA, "gaussian")


@pytest.mark.parametrize("formula", ["I(y - n) ~ 0 + n", "s + I(n - s) ~ 0 + n"])
def test_a_baseline_or_a_total_may_be_a_predictor(formula):
    assert names(formula) == ["n"]


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["1\u202f200", "12\u202f000,5"], "numbers as text"),
        (["1\u2019200.50", "CHF 3\u2019000"], "numbers as text"),
        (["\u22121.5", "\u22122e\u22123"], "numbers as text"),
        (["(1,200)", "($30)", "45-"], "numbers as text"),
        (["\u20b91,20,000", "R$ 5,10", "12 kr"], "numbers as text"),
        (["1.5", "#DIV/0!", "#VALUE!"], "numbers as text"),
        (["2020-01-31", "2020-02-01T10:00:00Z", "n/a"], "dates as text"),
        (["31.01.2020", "1.2.2020"], "dates as text"),
        (["1/31/20", "2/1/20 3:15 PM"], "dates as text"),
        (["31-Jan-20", "1 February 2020", "Feb 2, 2020"], "dates as text"),
        (["north", "North", "south"], "'[nN]orth' and '[nN]orth'"),
        (["NY", "\uff2e\uff39"], "case or spaces"),
        (["New York", "NewYork"], "case or spaces"),
    ],
)
def test_text_that_is_a_factor_only_on_request(make, labels, cause):
    data = make({"site": labels})
    with pytest.raises(ValueError, match=rf"'site'.*{cause}.*C\(site\)"):
        names("site", data)
    assert len(names("C(site)", data)) == len(labels)


@pytest.mark.parametrize("labels", [["a", "a "], ["a b", "a\xa0b"], ["a", "\ufeffa"], ["\xe9", "e\u0301"]])
@pytest.mark.parametrize("dtype", [object, "category"])
def test_labels_that_look_alike_must_be_listed(labels, dtype):
    data = pd.DataFrame({"site": pd.Series(labels, dtype=dtype)})
    for formula in ("site", "C(site)", "site ~ 1"):
        with pytest.raises(ValueError, match=r"'site' has the labels.*only by spaces"):
            names(formula, data)
    assert len(names("C(site, levels=both)", data, both=labels)) == 2


@pytest.mark.parametrize(
    "labels",
    [
        ["18-24", "25-34", "65+"],
        ["<5", "5-10", ">10"],
        ["2019-20", "2020-21"],
        ["Jan", "Feb", "Mar"],
        ["5 mg", "10 mg"],
        ["A1", "B2"],
        pd.Categorical(["AA", "Aa", "aa"]),
    ],
)
def test_ordinary_labels_are_a_factor(labels):
    assert len(names("site", pd.DataFrame({"site": labels}))) == len(labels)


def test_text_that_the_term_mends_or_that_is_dropped():
    data = pd.DataFrame({"y": [1, 2, None], "g": ["a", "b", "A "], "day": ["2020-01-31", "2021-01-31", "2022-01-31"]})
    assert names("y ~ g", data) == ["Intercept", "g[T.b]"]
    assert len(names("I(g.str.strip().str.lower()) + I(pd.to_datetime(day).dt.year)", data, pd=pd)) == 3


def test_two_spellings_in_different_batches_of_a_dataset():
    dataset = ds.dataset([pa.table({"site": ["north", "south"]}), pa.table({"site": ["North", "south"]})])
    with pytest.raises(ValueError, match="'site' has the labels 'north' and 'North'"):
        read_dataset("site", dataset, {})


def test_two_spellings_of_a_class():
    data = pd.DataFrame({"answer": ["yes", "Yes", "no"], "x": [1.0, 2, 3]})
    with pytest.raises(ValueError, match="'answer' has the labels 'yes' and 'Yes'"):
        gj.glm("answer ~ x", data, "multinomial")
    with pytest.raises(ValueError, match="'answer' has the labels 'yes' and 'Yes'"):
        gj.fit(data[["x"]], data["answer"], "multinomial")


@pytest.mark.parametrize(("term", "name"), [("log({})", "lambda"), ("I(x / {})", "in"), ("log({})", "class.size")])
def test_a_keyword_inside_a_call_needs_backticks(term, name):
    data = DATA.rename(columns={"n": name})
    with pytest.raises(ValueError, match=f"keyword needs backticks: `{name}`"):
        names(f"y ~ {term.format(name)}", data)
    assert len(names(f"y ~ {term.format(f'`{name}`')}", data)) == 2


def test_a_keyword_may_be_absorbed():
    assert len(read_frame("y ~ x | class", DATA.rename(columns={"g": "class"}), {}).encoder.absorbed) == 1


def test_true_and_false_as_text_beside_a_missing_value_marker_are_refused():
    data = pl.read_csv(b"y,high,region\n1,TRUE,EU\n2,FALSE,NA\n3,NA,EU\n4,TRUE,NA\n")
    with pytest.raises(ValueError, match=r"'high' holds booleans as text, because of values such as 'NA'.*C\(high\)"):
        names("y ~ high", data)
    assert len(names("y ~ C(high)", data)) == 3
    assert names("y ~ region", data) == ["Intercept", "region[T.NA]"]
    assert names("y ~ high", data.filter(pl.col("y") != 3)) == ["Intercept", "high[T.TRUE]"]
