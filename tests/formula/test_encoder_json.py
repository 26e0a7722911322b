"""Saving an encoder: damaged state, and terms that must not run."""

import copy
import datetime
import json

import numpy as np
import pandas as pd
import pytest

from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.model_frame import read_frame

DATA = pd.DataFrame({"x": np.linspace(1, 9, 12), "g": list("abc") * 4})


def saved(formula, data=DATA, context=None):
    return json.loads(json.dumps(to_json(read_frame(formula, data, {}, context).encoder), allow_nan=False))


@pytest.mark.parametrize(
    "labels",
    [
        [2**60, 2**60 + 1],
        [0.1, np.inf],
        [False, True],
        ["<b>", "é"],
        [datetime.date(2020, 1, 1), datetime.date(2021, 1, 1)],
        [datetime.time(1), datetime.time(2)],
        pd.date_range("2020", periods=2, tz="Europe/Paris"),
        pd.period_range("2020", periods=2, freq="M"),
        pd.to_timedelta([1, 2], "D"),
        pd.cut([1, 5], [0, 2.5, np.inf]),
    ],
)
def test_levels_of_every_type_come_back(labels):
    data = pd.DataFrame({"g": labels})
    encoder = from_json(saved("C(g)", data))
    assert encoder.variables == {"g": data["g"].tolist()}
    assert encoder.encode(data)[0].dense.tolist() == [[1, 0], [1, 1]]


def test_components_come_back():
    encoder = from_json(saved(["x", "0 + g"]))
    assert encoder.formula == ["x", "0 + g"]
    assert encoder.free.T.tolist() == [[1, 1, 0, 0, 0], [0, 0, 1, 1, 1]]


def test_the_callers_functions_are_passed_by_name():
    context = {"twice": lambda x: 2 * x, "pd": pd, "numpy": np, "shift": np.float64(3)}
    state = saved("0 + twice(numpy.sqrt(x) + shift) + pd.cut(x, [0, 5, 9]) + np.sinc(x)", context=context)
    functions = {"twice": context["twice"], "pd.cut": pd.cut, "np.sinc": np.sinc}
    np.testing.assert_allclose(from_json(state, functions).encode({"x": [4.0]})[0].dense, [[10, 1, 0, 0]], atol=1e-15)
    for name in functions:
        with pytest.raises(ValueError, match=f"functions={{'{name}'"):
            from_json(state, {key: f for key, f in functions.items() if key != name})


def test_syntax_that_cannot_be_loaded_is_not_saved():
    with pytest.raises(ValueError, match="Move it into a function"):
        saved("I(x.map(lambda v: v + 1))")


def with_term(text, **changes):
    state = saved("I(x)")
    state["factors"][0] |= {"text": text, **changes}
    state["blocks"][1]["parts"][0]["factor"] = text
    return state


@pytest.mark.parametrize(
    "term",
    [
        "__import__('math')",
        "open('f', 'w')",
        "eval('1')",
        "np.save('f', x)",
        "np.log.__call__(x)",
        "x.to_csv('f')",
        "x.__class__",
        "I(x).values",
        "I(np)",
        "I(spy).__globals__",
        "x.map(np.log)",
        "x()",
        "I(I)(x)",
        "(lambda: x)()",
        "[v for v in x]",
        "(v := x)",
        "f'{x}'",
        "np.log(*[x])",
        "np.log(x, **{})",
        "np.log(x, out=x)",
        "scale(x, _state={})",
        "Q(x)",
        "`open`('f')",
        "_outside[0]",
        "x + 9 ** 9 ** 9",
        "1 << 10",
        "[0] * 1000",
        "'a' * 1000",
        "x[:, None]",
        "poly(x, 10 ** 9)",
        "cs(x, 10 ** 9)",
        "bs(x, degree=len(x))",
        "list(range(10 ** 12))",
        "x.astype('U99999')",
        "x +",
        pytest.param("-" * 5000 + "x", id="deep"),
    ],
)
def test_terms_off_the_list_are_refused_unrun(term):
    calls = []
    with pytest.raises(ValueError, match=r"not allowed|cannot be parsed"):
        from_json(with_term(f"I(spy(x) + ({term}))"), {"spy": calls.append})
    assert not calls


def test_stored_names_cannot_stand_in_for_functions():
    for text, changes in [
        ("np.load('f')", {"columns": [["np", "x"]]}),
        ("open('f')", {"columns": [["open", "x"]]}),
        ("open('f')", {"values": {"open": 1}}),
        ("f(x)", {"aliases": {"f": "np.load"}}),
        ("f(x, 10 ** 9)", {"aliases": {"f": "poly"}}),
        ("I(x + a ** a)", {"values": {"a": 10**9}}),
    ]:
        with pytest.raises(ValueError, match=r"not allowed|malformed"):
            from_json(with_term(text, **changes))


def test_new_columns_cannot_stand_in_for_functions():
    encoder = from_json(saved("0 + np.log2(x) + I(x)"))
    assert encoder.encode({"x": [8], "np": [1], "I": [1], "np.log2": [1]})[0].dense.tolist() == [[3, 8]]


@pytest.mark.parametrize("term", ["I(x + I(9) ** I(9) ** I(9))", "I(I('a') * 1000)", "np.multiply('a', 1000)"])
def test_growth_that_the_syntax_hides_is_stopped(term):
    with pytest.raises(ValueError, match="Cannot compute"):
        from_json(with_term(term)).encode(DATA)


def test_lost_state_is_not_learnt_again():
    with pytest.raises(ValueError, match="training rows is missing"):
        from_json(with_term("scale(x)")).encode(DATA)


def places(node):
    for key in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield (key,)
        yield from ((key, *rest) for rest in places(node[key]))


def test_damage_anywhere_gives_a_value_error_or_a_whole_design():
    state = saved("center(x):C(g, Sum) + g")
    refused = 0
    for *path, last in places(state):
        for junk in (None, -1, "?", [], {"?": 1}):
            node = damaged = copy.deepcopy(state)
            for key in path:
                node = node[key]
            node[last] = junk
            try:
                encoder = from_json(damaged)
                assert encoder.encode(DATA)[0].dense.shape == (12, len(encoder.names))
            except ValueError:
                refused += 1
    assert refused > 3 * len(list(places(state)))


@pytest.mark.parametrize("state", [None, [], "x", {}, {"version": 2}])
def test_foreign_state_is_refused(state):
    with pytest.raises(ValueError, match="malformed"):
        from_json(state)
