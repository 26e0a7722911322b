import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmjax as gj
from tests.results.samples import counts, frame

DATA = frame(1000).assign(
    successes=lambda data: np.random.default_rng(1).binomial(data.k, 0.3), share=lambda data: data.successes / data.k
)


@pytest.mark.parametrize(
    ("response", "family", "options"),
    [
        ("count", "poisson", {"exposure": "t"}),
        ("count", counts, {"exposure": "t"}),
        ("spread", "negative_binomial", {}),
        ("size", "gaussian", {"weights": "k"}),
        ("successes", "binomial", {"trials": "k"}),
        ("share", "binomial", {"weights": "k"}),
    ],
)
def test_draws_refit_to_the_model_with_normal_quantile_residuals(response, family, options):
    fit = gj.glm(f"{response} ~ x + g", DATA, family, **options)
    draws = fit.simulate(0)
    assert draws.equals(fit.simulate(0))
    assert not draws.equals(fit.simulate(1))
    again = gj.glm(f"{response} ~ x + g", DATA.assign(**{response: draws}), family, **options)
    assert (abs(again.params - fit.params) < 4 * fit.bse).all()
    assert again.scale == pytest.approx(fit.scale, rel=0.2)
    assert stats.kstest(again.resid_quantile(), "norm").pvalue > 0.01


def test_quantile_residuals_lie_between_the_steps_of_the_distribution():
    fit = gj.glm("spread ~ x", DATA, "poisson")
    shares, distribution = stats.norm.cdf(fit.resid_quantile()), stats.poisson(fit.fittedvalues)
    assert (distribution.cdf(DATA.spread - 1) - 1e-12 <= shares).all()
    assert (shares <= distribution.cdf(DATA.spread) + 1e-12).all()
    assert stats.kstest(shares, "uniform").pvalue < 1e-6  # these counts are overdispersed
    fit = gj.glm("size ~ x", DATA, "gaussian", weights="k")
    assert_allclose(fit.resid_quantile(), fit.resid_pearson / np.sqrt(fit.scale), rtol=1e-6)


@pytest.mark.parametrize(
    ("family", "rows"), [(gj.families.multinomial(baseline="v"), DATA), ("bernoulli", DATA[DATA.label != "v"])]
)
def test_labels_are_drawn_as_labels(family, rows):
    draws = gj.glm("label ~ x", rows, family).simulate(0)
    assert draws.index.equals(rows.index)
    assert_allclose(draws.value_counts()[rows.label.unique()], rows.label.value_counts(sort=False), rtol=0.15)


@pytest.mark.parametrize(
    ("family", "columns"), [("multinomial", ["count", "spread", "k"]), ("binomial", ["count", "k"])]
)
def test_columns_of_counts_keep_their_totals(family, columns):
    draws = gj.glm(f"{' + '.join(columns)} ~ x", DATA, family).simulate(0)
    assert list(draws) == columns
    assert_allclose(draws.sum(axis=1), DATA[columns].sum(axis=1))
    assert_allclose(draws.mean(), DATA[columns].mean(), rtol=0.1)


def test_classes_have_no_quantiles_and_a_seed_is_a_whole_number():
    fit = gj.glm("label ~ x", DATA, "multinomial")
    with pytest.raises(ValueError, match="one number for each row"):
        fit.resid_quantile()
    with pytest.raises(ValueError, match="seed must be"):
        fit.simulate(None)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [("poisson", {"weights": "t"}, "no distribution"), ("quasipoisson", {}, "quasipoisson")],
)
def test_a_fit_without_a_distribution_is_refused(family, options, message):
    fit = gj.glm("count ~ x", DATA, family, **options)
    for ask in (fit.simulate, fit.resid_quantile):
        with pytest.raises(ValueError, match=message):
            ask(0)


@pytest.mark.parametrize("family", ["poisson", counts])
def test_quantile_residuals_of_counts_have_no_cap(family):
    y = np.r_[0, 20_000, np.full(78, 2000)]
    log_masses = stats.poisson.logpmf(np.arange(21_000), y.mean())
    residuals = gj.fit(np.empty((80, 0)), y, family).resid_quantile()
    assert residuals[0] == pytest.approx(special.ndtri_exp(log_masses[0]), abs=0.1)
    low, high = (-special.ndtri_exp(special.logsumexp(log_masses[first:])) for first in (20_000, 20_001))
    assert 200 < low < residuals[1] < high


def test_gaussian_quantile_residuals_are_standardised_errors_however_large():
    y = np.r_[-1e3, 1e3, np.resize([-1.0, 1], 3998)]
    fit = gj.fit(np.empty((4000, 0)), y, "gaussian")
    assert_allclose(fit.resid_quantile(), y / y.std(ddof=1), rtol=1e-9)
