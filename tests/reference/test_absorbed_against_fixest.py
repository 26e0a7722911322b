"""A three-way gravity model, against the figures that absorbed.R stored."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import glmjax as gj

STORED = json.loads(Path(__file__).with_name("absorbed.json").read_text())
TRADE = pd.DataFrame(STORED["data"])
CASES = {
    "poisson": ("trade", "poisson", {}),
    "weighted": ("trade", "poisson", {"weights": "w"}),
    "gamma": ("value", "gamma", {"link": "log"}),
}


@pytest.mark.parametrize("case", CASES)
def test_a_three_way_model(case):
    response, family, options = CASES[case]
    expected = STORED[case]

    def fitted(**more):
        formula = f"{response} ~ rta + tariff | exporter:year + importer:year + pair"
        return gj.glm(formula, TRADE, family, **options, **more)

    fit = fitted()
    assert_allclose(fit.params, expected["params"], rtol=1e-6)
    assert_allclose(fit.deviance, expected["deviance"], rtol=1e-8)
    assert_allclose(fit.fittedvalues[:6], expected["first_means"], rtol=1e-6)
    assert_allclose(fit.bse / np.sqrt(fit.scale), expected["unscaled"], rtol=1e-6)
    assert_allclose(fitted(cov_type="cluster", groups="pair").bse, expected["by_pair"], rtol=1e-6)
    assert_allclose(fitted(cov_type="cluster", groups=["exporter", "importer"]).bse, expected["by_both"], rtol=1e-6)
    # Each exporter, importer and year gives one redundancy, and those have one of their own.
    assert fit.rank == 2 + 2 * 12 * 6 + TRADE.pair.nunique() - (2 * 12 + 6 - 1)
