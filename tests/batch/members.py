"""Small batches of many kinds, each with the single fits that it must agree with."""

import warnings
from functools import cache

import numpy as np
import pandas as pd

import glmjax as gj

N, M = 60, 3
_rng = np.random.default_rng(11)
DATA = pd.DataFrame(
    {
        "x": _rng.normal(size=N),
        "g": np.resize(list("abc"), N),
        "depth": _rng.uniform(0.5, 2, N),
        "w": _rng.integers(0, 4, N).astype(float),
        "site": np.repeat(np.arange(12), 5).astype(str),
        "n": _rng.integers(2, 9, N),
    },
    index=[f"row{i}" for i in range(N)],
)
DATA.loc["row7", "x"] = np.nan
NEW = pd.DataFrame({"x": [0.5, -1.0, np.nan, 2.0], "g": list("abcc"), "depth": [1.0, 2.0, 1.0, 3.0]}, list("pqrs"))
_MEANS = np.exp(0.8 + 0.4 * DATA[["x"] * M].fillna(0).to_numpy())


def _frame(values):
    frame = pd.DataFrame(values, DATA.index, ["u", "v", "z"])
    return frame.mask((frame.index == "row3")[:, None] & (frame.columns == "v"))


COUNTS = _frame(_rng.poisson(_MEANS * _rng.gamma(1.5, 1 / 1.5, (N, M))))
WITH_ZERO_GROUP = COUNTS.assign(z=COUNTS["z"].where(DATA["g"] != "b", 0))
POSITIVE = _frame(_MEANS * _rng.gamma(3, 1 / 3, (N, M)))
LABELS = _frame(_rng.choice(["low", "mid", "top"], (N, M)))
BINARY = _frame(_rng.choice(["no", "yes"], (N, M)))

# The formula's terms, the responses, the family and the options.
CASES = {
    "poisson": ("x + g", WITH_ZERO_GROUP, "poisson", {"exposure": "depth", "freq_weights": "w"}),
    "gamma": ("x + g", POSITIVE, "gamma", {"link": "log", "weights": "w"}),
    "binomial": ("x", _frame(_rng.binomial(DATA[["n"] * M], 0.4)), "binomial", {"trials": "n", "link": "probit"}),
    "text": ("x + g", BINARY, "bernoulli", {}),
    "multinomial": ("x", LABELS, gj.families.multinomial(baseline="mid"), {}),
    "inflated": ("x", COUNTS * (_rng.random((N, M)) < 0.6), gj.families.zero_inflated("poisson"), {}),
}


def quietly(function, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)
        return function(*arguments, **options)


def batch_and_singles(terms, Y, family, options, **batch_options):
    fits = quietly(gj.fit_many, f"~ {terms}", Y, family, data=DATA, **options, **batch_options)
    return fits, [quietly(gj.glm, f"{name} ~ {terms}", DATA.join(Y), family, **options) for name in Y]


@cache
def case(name):
    return batch_and_singles(*CASES[name])


def assert_close(found, expected, rtol=1e-6):
    np.testing.assert_allclose(np.asarray(found, float), np.asarray(expected, float), rtol=rtol, atol=1e-8)
