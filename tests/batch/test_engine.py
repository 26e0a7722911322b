"""Batches of many chunks: stragglers, compilation, several devices and the deadlock of batched LAPACK."""

import os
import subprocess
import sys

import numpy as np

import glmjax as gj
from glmjax.batch import engine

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
assert fits._engine.chunk % 3 == 0 and fits._engine.chunk < 4001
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
assert gj.fit_many(rng.normal(size=(60, 15)), rng.poisson(9, (60, 4000)), "poisson").converged.all()
classes = rng.multinomial(60, [0.25] * 4, (40, 600))
assert gj.fit_many(rng.normal(size=(40, 21)), classes, "multinomial").converged.all()
"""


def run(script, **variables):
    variables["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True, timeout=240
    )
    assert done.returncode == 0, done.stderr


def test_slow_models_finish_together_and_another_count_compiles_nothing(quietly, compilations, monkeypatch):
    Y = 1.0 * np.random.default_rng(0).poisson(20, (12, 5000))
    Y[:6, ::100] = 0
    quietly(gj.fit_many, GROUP, Y[:, :1100], "poisson")
    rounds, chunks = [], engine.Engine._chunks

    def watched(self, kernel, static, models, own, shared):
        rounds.append(len(models))
        return chunks(self, kernel, static, models, own, shared)

    monkeypatch.setattr(engine.Engine, "_chunks", watched)
    with compilations() as compiled:
        fits = quietly(gj.fit_many, GROUP, Y, "poisson")
    assert not compiled
    assert rounds[0] == 5000 and 50 <= rounds[1] <= 5000 // 16
    assert (fits.status[::100] == gj.Status.SEPARATED).all() and fits.converged.sum() == 4950
    np.testing.assert_allclose(np.exp(fits.params[:, 0]), Y[:6].mean(0), rtol=1e-8)


def test_models_are_sharded_over_a_mesh():
    run(SHARDED, JAX_PLATFORMS="cpu", JAX_NUM_CPU_DEVICES="3")


def test_large_batches_do_not_deadlock():
    run(LARGE)
