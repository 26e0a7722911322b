"""The mean and the finite estimate in a test's table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special

import glmjax as gj

SAMPLES = pd.DataFrame({"treated": [0, 0, 0, 1, 1, 1]})
COUNTS = pd.DataFrame(
    {"down": [9, 4, 7, 0, 0, 0], "up": [0, 0, 0, 1, 0, 2], "one": [9, 4, 7, 0, 1, 0], "none": [0] * 6}, dtype=float
)


def moved_means(y, events):
    fraction = 0.5 / (events + 0.5)
    return (y + fraction * (y.mean() - y)).groupby(SAMPLES.treated).mean()


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("method", [None, "wald"])
def test_a_zero_group_gets_a_finite_estimate_beyond_that_of_a_single_count(family, method):
    with pytest.warns(gj.FitWarning, match="SEPARATED"):
        table = gj.fit_many("~ treated", COUNTS, family, data=SAMPLES).test("treated", method)
    ratios = np.log(moved_means(COUNTS, COUNTS.sum())[["down", "up"]]).diff().loc[1]
    assert_allclose(table["mean"], COUNTS.mean())
    assert_allclose(table["estimate"][:2], [-np.inf, np.inf])
    assert_allclose(table["shrunken"], [*ratios, np.log(1 / 20), np.nan], rtol=1e-7)
    assert table["shrunken"]["down"] < table["shrunken"]["one"]


def test_the_events_of_a_binomial_are_the_rarer_outcome_in_all_its_trials():
    successes = 10 - COUNTS[["down"]]
    with pytest.warns(gj.FitWarning, match="SEPARATED"):
        table = gj.fit_many("~ treated", successes, "binomial", data=SAMPLES, trials=10).test("treated")
    assert_allclose(table["shrunken"], special.logit(moved_means(successes / 10, 20)).diff().loc[1], rtol=1e-7)
