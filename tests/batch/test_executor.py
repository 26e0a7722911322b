"""Batches of many chunks: stragglers, compilation, several devices and the deadlock of batched LAPACK."""

import os
import subprocess
import sys

import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import glmjax as gj
from glmjax.batch.executor import BatchExecutor
from glmjax.runtime import sizes

GROUP = np.repeat([0.0, 1.0], 6)

SHARDED = """
import warnings, jax, numpy as np, glmjax as gj
warnings.simplefilter("ignore", gj.FitWarning)
mesh = jax.make_mesh((3,), ("models",))
Y = 1.0 * np.random.default_rng(0).poisson(5, (12, 4001))
Y[:6, 7], Y[0, 4000] = 0, -1
fits = gj.fit_many(np.repeat([0.0, 1.0], 6), Y, "poisson", mesh=mesh)
with np.errstate(all="ignore"):
    first, second = np.log(Y[:6].mean(0)), np.log(Y[6:].mean(0))
expected = np.column_stack([first, second - first])
expected[4000] = np.nan
assert fits._executor.plan.chunk % 3 == 0 and fits._executor.plan.chunk < 4001
np.testing.assert_allclose(fits.params, expected, atol=1e-8)
alone = gj.fit_many(np.repeat([0.0, 1.0], 6), Y, "poisson")
np.testing.assert_allclose(fits.params, alone.params, atol=1e-9)
np.testing.assert_allclose(fits.bse, alone.bse, atol=1e-9)
rng = np.random.default_rng(1)
assert gj.fit_many(rng.normal(size=(90, 66)), rng.poisson(9, (90, 600)), "poisson", mesh=mesh).converged.all()
"""

LARGE = """
import numpy as np, glmjax as gj
rng = np.random.default_rng(0)
assert gj.fit_many(rng.normal(size=(60, 17)), rng.poisson(9, (60, 4000)), "poisson").converged.all()
classes = rng.multinomial(60, [0.25] * 4, (40, 600))
assert gj.fit_many(rng.normal(size=(40, 21)), classes, "multinomial").converged.all()
"""


def run(script, **variables):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr


def test_slow_models_finish_together_and_another_count_compiles_nothing(quietly, compilations, monkeypatch):
    monkeypatch.setattr(sizes, "HOST_BATCH_CELLS", 0)
    Y = 1.0 * np.random.default_rng(0).poisson(20, (12, 5000))
    Y[:6, ::100] = 0
    quietly(gj.fit_many, GROUP, Y[:, :1100], "poisson")
    rounds, fit = [], BatchExecutor._fit_round
    monkeypatch.setattr(BatchExecutor, "_fit_round", lambda self, *a: rounds.append(len(a[0])) or fit(self, *a))
    with compilations() as compiled:
        fits = quietly(gj.fit_many, GROUP, Y, "poisson")
    assert not compiled
    assert rounds[0] == 5000 and 50 <= rounds[1] <= 5000 // 16
    assert (fits.status[::100] == gj.Status.SEPARATED).all() and fits.converged.sum() == 4950
    np.testing.assert_allclose(np.exp(fits.params[:, 0]), Y[:6].mean(0), rtol=1e-8)


@pytest.mark.parametrize("family", ["negative_binomial", "quasipoisson"])
def test_the_two_routes_agree(quietly, monkeypatch, family):
    """The compiled route pads these 37 rows, and its reduced models."""
    rng = np.random.default_rng(2)
    X = np.c_[np.arange(37) % 2, rng.normal(size=37)]
    Y = 1.0 * rng.poisson(rng.lognormal(1, 1, 120) * rng.gamma(3, 1 / 3, (37, 120)))
    Y[::2, 0], Y[:, 1], Y[3, 2], Y[4, 3] = 0, 0, np.nan, -1
    options = {"exposure": rng.uniform(0.5, 2, 37), "weights": rng.uniform(0.5, 2, Y.shape)}

    def figures(route):
        fits = quietly(gj.fit_many, X, Y, family, **options)
        assert fits.route == route
        tests = [fits.test(contrast=[0, 1, -1], value=0.1, method=method) for method in ("ql", "wald")]
        columns = fits.status.astype(int), fits.params, fits.bse, fits.deviance, *fits.family_params.values()
        return np.column_stack([*columns, *(table["p_value"] for table in tests)])

    on_host = figures("host")
    monkeypatch.setattr(sizes, "HOST_BATCH_CELLS", 0)
    assert_allclose(figures("compiled"), on_host, rtol=1e-5, atol=1e-7)


def test_rare_predictors_stay_in_the_batch(quietly, monkeypatch):
    rng = np.random.default_rng(3)
    covariate = rng.normal(size=200)
    y = 1.0 * (rng.random(200) < 0.3)
    X = np.stack(np.broadcast_arrays(covariate, rng.random((40, 200)) < 0.01), axis=2)
    singles = [quietly(gj.fit, design, y, "bernoulli") for design in X]
    monkeypatch.delattr("glmjax.batch.diagnose.fit_member")
    fits = quietly(gj.fit_many, X, y, "bernoulli")
    assert fits.status.tolist() == [fit.status for fit in singles]
    assert np.isinf(fits.params).sum() > 10 and np.isnan(fits.params).sum() > 1
    for name in "params", "bse", "df_resid":
        assert_allclose(getattr(fits, name), [getattr(fit, name) for fit in singles], rtol=1e-5, atol=1e-7)


def test_a_bug_is_not_taken_for_an_invalid_model(monkeypatch):
    def broken(*_):
        raise ValueError("a bug")

    monkeypatch.setattr("glmjax.batch.member.fit_model", broken)
    with pytest.raises(ValueError, match="a bug"):
        gj.fit_many(np.ones((1, 4, 1)), [[0.0], [0], [1], [9]], "poisson")  # an aliased column needs the single fit


def test_models_are_sharded_over_a_mesh():
    run(SHARDED, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3")


def test_large_batches_do_not_deadlock():
    run(LARGE)


@pytest.mark.parametrize("form", [np.asarray, lambda Y: Y.astype(">i2"), jnp.asarray], ids=["numpy", "swapped", "jax"])
def test_an_accelerators_chunks_give_each_model_its_own_answer(form, posing_as_gpu, monkeypatch):
    group = np.arange(37) % 2
    Y = np.random.default_rng(0).poisson(9, (37, 9000))
    monkeypatch.setattr(sizes, "HOST_BATCH_CELLS", 0)
    with posing_as_gpu():
        fits = gj.fit_many(group, form(Y), "poisson")
    assert len(fits) > fits._executor.plan.chunk and len(fits) % fits._executor.plan.chunk
    np.testing.assert_allclose(np.exp(fits.params[:, 0]), Y[group == 0].mean(0), rtol=1e-8)
