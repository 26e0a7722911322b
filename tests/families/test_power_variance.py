"""The Tweedie's density against its definition as a Poisson number of gamma jumps."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import glmjax as gj


@pytest.mark.parametrize("power", [1.02, 1.3, 1.7, 1.98])
@pytest.mark.parametrize("dispersion", [0.002, 0.1, 1.0, 30.0])
def test_the_density_is_the_compound_poissons(power, dispersion):
    mean, y = 2.0, np.array([1e-3, 0.4, 2.0, 2.3, 25.0])
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    jumps = np.arange(1, 60_000)[:, None]
    sums = stats.gamma(jumps * (2 - power) / (power - 1), scale=dispersion * (power - 1) * mean ** (power - 1))
    expected = special.logsumexp(stats.poisson.logpmf(jumps, rate) + sums.logpdf(y), axis=0)
    eta = mean ** (1 - power) / (1 - power)
    actual = gj.families.tweedie(power=power).log_prob([-1, 0, *y], eta, dispersion=dispersion)
    assert_allclose(actual, [-np.inf, -rate, *expected], rtol=1e-9, atol=1e-9)


def test_a_power_beyond_two_ends_at_the_gamma():
    y = np.random.default_rng(0).wald(1, 0.5, 300)
    with pytest.warns(gj.FitWarning, match="power = 2"):
        fit = gj.glm("y ~ 1", {"y": y}, "tweedie")
    shape, _, scale = stats.gamma.fit(y, floc=0)
    assert fit.status == gj.Status.BOUNDARY
    assert_allclose(fit.llf, stats.gamma.logpdf(y, shape, scale=scale).sum(), rtol=1e-7)
    assert "power between 1 and 2" in gj.glm("y ~ 1", {"y": y}, gj.families.tweedie(power=2.5)).summary().notes[0]


@pytest.mark.parametrize("dispersion", [0.1, 0.07, 1.0])
def test_at_power_one_the_cdf_jumps_at_each_atom_however_it_was_rounded(dispersion):
    counts = np.arange(60)
    poisson = stats.poisson(30)
    for y in (counts * dispersion, (counts * dispersion).round(2)):
        bounds = gj.families.tweedie(power=1).cdf_bounds(y, np.log(30 * dispersion), dispersion=dispersion)
        assert_allclose(bounds, [poisson.cdf(counts - 1), poisson.cdf(counts)], rtol=1e-10)
