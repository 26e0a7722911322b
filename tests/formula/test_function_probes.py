"""A function that was edited is noticed, and one that was only rewritten is not."""

import numpy as np
import pandas as pd
import pytest
from scipy import special

from glmjax.formula import function_probes
from glmjax.formula.encoder_json import from_json, to_json
from glmjax.formula.model_frame import read_frame

DATA = pd.DataFrame(
    {"x": np.linspace(1, 9, 12), "k": [1, 2, 3] * 4, "g": list("abcd") * 3, "day": pd.date_range("2020", periods=12)}
)
DOSES = {"a": 1, "b": 2, "c": 5, "d": 9}


def check(term, saved, passed, data=DATA, **others):
    state = to_json(read_frame(term, data, {}, {"f": saved, **others}).encoder)
    recorded = function_probes.record(from_json(state, {"f": saved, **others}))
    function_probes.refuse_other_functions(from_json(state, {"f": passed, **others}), recorded)
    return recorded


def only_codes(values):
    return lambda k: k.map(lambda code: values[code])


@pytest.mark.parametrize(
    ("term", "saved", "passed"),
    [
        *(
            ("f(x)", lambda x, a=a: x > a, lambda x, b=b: x > b)
            for a, b in [(1, 2), (65, 66), (0.5, 0.55), (18.5, 18.6), (2015, 2016), (5e4, 5.5e4), (1e-3, 2e-3)]
        ),
        ("f(x)", lambda x: x > 65, lambda x: x >= 65),
        ("f(x)", lambda x: x / 2.2, lambda x: x / 2.205),
        ("f(x)", lambda x: np.log(x + 1), lambda x: np.log(x + 0.5)),
        ("f(x)", lambda x: np.c_[x, x**2], lambda x: np.c_[x**2, x]),
        ("bs(f(x), df=3)", lambda x: x.clip(0, 80), lambda x: x.clip(0, 90)),
        ("f(g)", lambda g: g.map(DOSES), lambda g: g.map(DOSES | {"d": 8})),
        ("I(g.map(f))", pd.Series(DOSES), pd.Series(DOSES | {"d": 8})),
        ("f(x)", lambda x: np.where(x > 3, "high", "low"), lambda x: np.where(x > 3, "low", "high")),
        ("f(k)", only_codes({1: 0, 2: 1, 3: 4}), only_codes({1: 0, 2: 1, 3: 5})),
        ("f(day)", lambda day: day.dt.day_of_week > 4, lambda day: day.dt.day_of_week > 5),
        ("f(x, k)", lambda x, k: x - k, lambda x, k: k - x),
        ("f(x, g)", lambda x, g: (x > 65) & (g == "b"), lambda x, g: (x > 66) & (g == "b")),
        ("f(x)", lambda x: x + 1, lambda x, other: x + other),
    ],
)
def test_an_edited_function_is_refused_by_name(term, saved, passed):
    check(term, saved, saved)
    with pytest.raises(ValueError, match=r"^The f in functions="):
        check(term, saved, passed)


@pytest.mark.parametrize(
    ("term", "saved", "passed"),
    [
        ("f(x)", lambda x: np.log(1 + x), np.log1p),
        ("f(x)", lambda x: np.log(1 + np.exp(x)), lambda x: np.logaddexp(0, x)),
        ("f(x)", lambda x: 1 / (1 + np.exp(-x)), special.expit),
        ("f(x)", lambda x: (x - 1) ** 2, lambda x: x * x - 2 * x + 1),
        ("f(x)", lambda x: x > 3, lambda x: [int(value > 3) for value in x]),
        ("f(x)", lambda x: np.where(x > 3, "b", "a"), lambda x: pd.cut(x, [-np.inf, 3, np.inf], labels=["a", "b"])),
        ("f(k)", only_codes({1: 0, 2: 1, 3: 4}), lambda k: (k - 1) ** 2),
    ],
)
def test_a_rewritten_function_passes(term, saved, passed):
    assert check(term, saved, passed)


def test_the_inner_of_two_functions_is_the_one_named():
    with pytest.raises(ValueError, match=r"^The f in"):
        check("outer(f(x))", lambda x: x + 1, lambda x: x + 2, outer=lambda x: 2 * x)


def test_a_random_function_is_not_recorded():
    rng = np.random.default_rng(0)
    assert not check("f(x)", lambda x: x + rng.normal(size=len(x)), abs)


def test_the_record_does_not_depend_on_the_training_rows():
    first, second = (check("f(x)", np.sinc, np.sinc, data) for data in (DATA, DATA.assign(x=DATA.x * 7)[:5]))
    np.testing.assert_array_equal(first["f(x)", "f"], second["f(x)", "f"])
