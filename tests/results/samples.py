"""Data and families that the tests of results share, so that they share compiled programs too."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import glmjax as gj


@gj.family
def counts(eta):
    return jnp.exp(eta)


def frame(n=80, seed=0):
    rng = np.random.default_rng(seed)
    x, z, g = rng.normal(size=n), rng.uniform(1, 3, n), np.resize(["a", "b", "c"], n)
    t, effect = rng.uniform(0.5, 2, n), 0.5 * x + 0.4 * (g == "b")
    return pd.DataFrame(
        {
            "x": x,
            "z": z,
            "g": g,
            "t": t,
            "k": rng.integers(1, 4, n),
            "count": rng.poisson(t * np.exp(1 + effect)),
            "spread": rng.negative_binomial(2, 2 / (2 + np.exp(1.5 + effect))),
            "event": (rng.logistic(size=n) < effect).astype(int),
            "size": effect + rng.normal(size=n),
            "label": np.array(["u", "v", "w"])[(np.outer(x, [0, 0.5, -0.5]) + rng.gumbel(size=(n, 3))).argmax(1)],
        }
    )


def separated_frame():
    """Level c has no events, no counts and no label w."""
    data = frame()
    in_c = data.g == "c"
    data.loc[in_c, ["event", "count"]] = 0
    data.loc[in_c & (data.label == "w"), "label"] = "u"
    return data


def warned(message, *arguments, **options):
    with pytest.warns(gj.FitWarning, match=message) as caught:
        fit = gj.glm(*arguments, **options)
    assert len(caught) == 1
    return fit
