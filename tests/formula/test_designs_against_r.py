"""Designs against R's `model.matrix`, on new rows within and beyond the training range."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.model_frame import read_frame

FIGURES = json.loads((Path(__file__).parent / "reference" / "figures.json").read_text())
DATA = pd.DataFrame(
    {
        "x": [0.3, 1.1, 1.2, 2.9, 3, 3, 4.7, 6.2, 8.8, 9.5, 13, 21],
        "a": np.array([1, 0, 0, 1, 1, 0, 1, 0, 0, 1, 1, 0], bool),
        "g": ["p", "q"] * 6,
    }
)
NEW = pd.DataFrame({"x": [-5, 0.3, 2, 7.5, 21, 40], "a": [True, False] * 3, "g": list("pppqqq")})


@pytest.mark.parametrize("formula", FIGURES)
def test_the_design_is_rs_before_and_after_saving(formula):
    encoder = read_frame(formula, DATA, {}).encoder
    loaded = from_json(json.loads(json.dumps(to_json(encoder))))
    for each in (encoder, loaded):
        np.testing.assert_allclose(each.encode(NEW)[0].dense, FIGURES[formula], rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    ("formula", "names"),
    [
        ("a * x", ["Intercept", "a", "x", "a:x"]),
        ("0 + a", ["a[False]", "a[True]"]),
        ("0 + I(1 * a)", ["I(1 * a)"]),
        ("0 + ns(x, 2)", ["ns(x, 2)[1]", "ns(x, 2)[2]"]),
    ],
)
def test_column_names(formula, names):
    assert read_frame(formula, DATA, {}).encoder.names == names


@pytest.mark.parametrize(
    ("term", "message"),
    [
        ("ns(x, 0)", "whole number from 1"),
        ("ns(x, 2.5)", "whole number"),
        ("ns(x, 10**6)", "to 1,000"),
        ("ns(x, 3, knots=[2])", "not both"),
        ("ns(x, 3, lower_bound=30, upper_bound=40)", "no value lies between"),
        ("ns(x, knots=[30])", "strictly between 0.3 and 21"),
        ("ns(np.maximum(x, 5), 3)", "tied at an end"),
        ("ns(np.log(x - 3), 3)", "finite values"),
    ],
)
def test_a_natural_spline_that_cannot_be_built(term, message):
    with pytest.raises(ValueError, match=message):
        read_frame(term, DATA, {})


@pytest.mark.parametrize(
    ("terms", "rs_labels"),
    [
        ("a %in% b", "a:b"),
        ("(a + b) %in% c", "a:c b:c"),
        ("a %in% (b + c)", "a:b:c"),
        ("a * b %in% c", "a b:c a:b:c"),
        ("a %in% b * c", "c a:b a:b:c"),
        ("a / b %in% c", "a a:b:c"),
    ],
)
def test_in_adds_no_main_effect_and_binds_as_in_r(terms, rs_labels):
    data = pd.DataFrame({"a": DATA.x, "b": DATA.x**2, "c": np.cos(DATA.x)})
    assert read_frame(f"~ {terms}", data, {}).encoder.names == ["Intercept", *rs_labels.split()]


def test_a_saved_design_keeps_its_columns_however_its_text_is_read_now():
    encoder = read_frame("~ g + x:g", DATA, {}).encoder  # how 0.1.0 read the text below
    loaded = from_json(to_json(encoder) | {"formula": "~ x %in% g"})
    np.testing.assert_array_equal(loaded.encode(NEW)[0].dense, encoder.encode(NEW)[0].dense)
