import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

import glmjax as gj
from glmjax import Status
from glmjax.runtime import sizes


@pytest.mark.parametrize("host_cells", [sizes.HOST_BATCH_CELLS, 0])
def test_means_on_an_edge_stay_in_the_batch(quietly, monkeypatch, host_cells):
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, 30)
    Y = rng.poisson(0.05 + 4 * x[:, None], (30, 16))
    monkeypatch.setattr(sizes, "HOST_BATCH_CELLS", host_cells)
    monkeypatch.delattr("glmjax.batch.diagnose.fit_member")
    fits = quietly(gj.fit_many, x, Y, "poisson", link="identity")

    # With the intercept at zero the slope is sum(y) / sum(x). That is the optimum if the intercept's score is negative.
    slopes = Y.sum(0) / x.sum()
    is_on_edge = (Y[0] == 0) & ((Y[1:] / np.outer(x[1:], slopes)).sum(0) < len(x))
    assert 3 < is_on_edge.sum() < 13
    assert fits.status.tolist() == np.where(is_on_edge, Status.BOUNDARY, Status.CONVERGED).tolist()
    assert_allclose(fits.params[is_on_edge], np.outer(slopes[is_on_edge], [0, 1]), atol=1e-7)
    assert np.isnan(fits.bse).all(1).tolist() == is_on_edge.tolist()
    assert fits.test(1, "wald").p_value.isna().tolist() == is_on_edge.tolist()


def test_a_model_both_on_an_edge_and_separated_is_separated(quietly):
    x = np.tile(np.linspace(0, 1, 6), 2)
    group = np.repeat([0.0, 1.0], 6)
    y = np.r_[0, 1, 0, 1, 1, 1, np.zeros(6)]
    fits = quietly(gj.fit_many, np.column_stack([x, group]), y[:, None], "bernoulli", link="log")

    def loss(slope):  # of the first group, with a probability of one in its last row
        log_means = slope * (x[:5] - 1)
        return -np.where(y[:5], log_means, np.log1p(-np.exp(log_means))).sum()

    slope = optimize.minimize_scalar(loss, bounds=(0.01, 10), options={"xatol": 1e-9}).x
    assert fits.status[0] == Status.SEPARATED
    assert_allclose(fits.params[0], [-slope, slope, -np.inf], atol=1e-6)
