"""A small saved formula cannot ask for much, and an honest one is not hindered."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest

from glmjax.formula import budget
from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.function_probes import refuse_costly_terms
from glmjax.formula.model_frame import read_frame
from glmjax.tables.plain_values import from_plain

DATA = pd.DataFrame({"x": np.linspace(1, 9, 20_000), "g": list("ab") * 10_000})
COLUMN = "np.array([" + "[0]," * 500 + "])"
LONG = "range(100000)"


def with_term(text, **changes):
    state = to_json(read_frame("I(x + (g == 'a'))", DATA[:4], {}).encoder)
    state["factors"][0] |= {"text": text, **changes}
    state["blocks"][1]["parts"][0]["factor"] = text
    return state


def spline_state(knots):
    return {"dict": [[0, {"dict": [["lower_bound", 0.0], ["upper_bound", 9.0], ["knots", knots]]}]]}


@pytest.mark.parametrize(
    ("term", "rows", "changes"),
    [
        *((f"I({COLUMN} {op} np.array({LONG}))", 1, {}) for op in ("+", "/", "&", "<", "< 1 <")),
        (f"np.add({COLUMN}, {LONG})", 1, {}),
        (f"np.where({COLUMN}, {LONG}, 0)", 1, {}),
        (f"{COLUMN}.clip({LONG})", 1, {}),
        (f"scale({COLUMN}, center={LONG})", 1, {}),
        (f"np.quantile({COLUMN}, np.array({LONG}) > -1, axis=1)", 1, {}),
        (f"np.isin({LONG}, [{'None,' * 500}])", 1, {}),
        (f"np.power(9, {LONG}, dtype='O')", 1, {}),
        ("np.isin([1], [0, 10000000000], kind='table')", 1, {}),
        ("[" + f"{LONG}," * 500 + "]", 1, {}),
        ("I([" + "a + 1," * 1000 + "])", 1, {"values": {"a": {"array": [0] * 50_000}}}),
        (f"np.where(np.array({LONG}), '{'a' * 999}', '')", 1, {}),
        (f"np.add(np.array([{'[0.5],' * 10}]), {LONG}).astype(str)", 1, {}),
        (f"hashed({LONG}, 1000000)", 1, {}),
        (f"poly({LONG}, 1000, raw=True)", 1, {}),
        ("I(" + "+".join(["s"] * 100) + "+ g)", 500, {"values": {"s": "a" * 5000}}),
        ("np.array([" + "a," * 4000 + "])", 1, {"values": {"a": [0] * 20_000}}),
        ("I(g + g.sum())", 20_000, {}),
        ("I(poly(x, 1, raw=True) * np.array(x))", 20_000, {}),
        ("I(poly(x, 1000, raw=True).sum(1))", 20_000, {}),
        ("I(" + "+".join(f"x.quantile([{'0,' * k}1])" for k in range(90, 95)) + ")", 1, {}),
        ("bs(x, degree=1000)", 1, {"state": spline_state([0] * 2002)}),
        ("cr(x, df=3)", 1, {"state": spline_state(list(range(5000)))}),
    ],
    ids=lambda value: value[:12] if isinstance(value, str) else "",
)
def test_a_term_that_asks_for_much_is_refused_before_it_gets_it(term, rows, changes):
    state = with_term(term, **changes)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"more memory or time|not allowed"):
            from_json(state).encode(DATA[:rows])
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_the_terms_share_one_budget(monkeypatch):
    monkeypatch.setattr(budget, "FREE_VALUES", 100_000)
    formula = " + ".join(f"x.isin(range({start}, 60000))" for start in range(3))
    encoder = read_frame(formula, DATA[:4], {}).encoder
    with pytest.raises(ValueError, match=r"range\(2, 60000\)\) cannot be saved"):
        refuse_costly_terms(from_json(to_json(encoder)))


@pytest.mark.parametrize("formula", ["bs(x, df=150)", "cr(x, df=150)", "np.isin(g, labels)", "I(essay + g == 'a')"])
def test_wide_terms_and_long_text_fit_in_the_budget(formula):
    data = DATA.assign(essay=["word " * 200, "other " * 200] * 10_000)
    encoder = read_frame(formula, data[::99], {}, {"labels": [f"{j}x" for j in range(300)] + ["a"]}).encoder
    loaded = from_json(json.loads(json.dumps(to_json(encoder))))
    np.testing.assert_array_equal(loaded.encode(data[:19_000])[0].dense, encoder.encode(data[:19_000])[0].dense)


def test_an_array_of_text_is_not_padded_to_its_longest_item():
    assert from_plain({"array": ["a" * 10_000] + [""] * 10_000}).nbytes < 1e6
