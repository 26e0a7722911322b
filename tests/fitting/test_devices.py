"""Meshes need JAX to start with several devices, so these run in processes of their own."""

import os
import socket
import subprocess
import sys

PRELUDE = """
import sys, warnings
import jax, numpy as np, pandas as pd
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", DEVICES)
START
import glmjax as gj
warnings.simplefilter("ignore", gj.FitWarning)
mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
rng = np.random.default_rng(0)
X = np.c_[rng.normal(size=(20_011, 2)), rng.random(20_011) < 0.1]
y = rng.negative_binomial(3, 1 / (1 + np.exp(X[:, 0] / 2)))

def same(fit, other):
    assert fit.status == other.status and fit.nobs == other.nobs, (fit, other)
    for name in ("params", "bse", "deviance", "null_deviance", "llf"):
        np.testing.assert_allclose(getattr(fit, name), getattr(other, name), rtol=1e-9, atol=1e-9, err_msg=name)
"""
SEVERAL_DEVICES = """
same(gj.fit(X, y, "poisson", mesh=mesh), gj.fit(X, y, "poisson"))
same(gj.fit(X[:50], y[:50], "poisson", mesh=jax.make_mesh((3,), ("x",))), gj.fit(X[:50], y[:50], "poisson"))
rows = pd.DataFrame({"y": y, "x": X[:, 0], "g": rng.integers(150, size=len(y))})
sharded = gj.glm("y ~ x + C(g)", rows, "poisson", mesh=mesh)
assert sharded._model.training.data.matrix.slots
same(sharded, gj.glm("y ~ x + C(g)", rows, "poisson"))
"""
EXPLICIT_AXES = """
from jax.sharding import NamedSharding, PartitionSpec
explicit = jax.make_mesh((2,), ("rows",))
X, Y = np.c_[np.ones(600), X[:600, 0]], 1.0 * y[:2400].reshape(600, 4)
alone = gj.fit(X, Y[:, 0], "poisson", intercept=False)

def sharded(array):
    return jax.device_put(array.astype("f4"), NamedSharding(explicit, PartitionSpec("rows")))

def close(params):
    np.testing.assert_allclose(params, alone.params, atol=1e-3)

close(gj.solve(sharded(X), sharded(Y[:, 0]), "poisson").params)
with jax.set_mesh(explicit):
    same(gj.fit(X, Y[:, 0], "poisson", intercept=False, mesh=explicit), alone)
    close(gj.fit(sharded(X), sharded(Y[:, 0]), "poisson", intercept=False).params)
    close(gj.fit_many(X, sharded(Y), "poisson", intercept=False, mesh=explicit).params[0])
    close(np.asarray(jax.vmap(lambda y: gj.solve(X, y, "poisson").params)(sharded(Y.T)))[0])
with jax.default_device("cpu"):
    close(gj.fit_many(X, Y, "poisson", intercept=False).params[0])
# An accelerator's arrays are not copied to the host, so they keep their sharding.
from glmjax.runtime import devices
devices.is_cpu, devices.Devices.memory = lambda device: False, 2**28
close(gj.fit(sharded(np.tile(X, (31, 1))), np.tile(Y[:, 0], 31), "poisson", intercept=False).params)
close(gj.fit_many(X, sharded(Y.T).T, "poisson", intercept=False).params[0])
"""
TWO_PROCESSES = """
mine = slice(13_000) if jax.process_index() == 0 else slice(13_000, None)
same(gj.fit(X[mine], y[mine], "poisson", mesh=mesh, cov_type="HC1"), gj.fit(X, y, "poisson", cov_type="HC1"))
same(gj.fit(X[mine], y[mine], "negative_binomial", mesh=mesh), gj.fit(X, y, "negative_binomial"))
# A column that only one process has entries in, whose rows have no events; and an aliased one.
X[:13_000, 2], X[:, 1] = 0, 2 * X[:, 0]
y[X[:, 2] == 1] = 0
spread = gj.fit(X[mine], y[mine], "poisson", mesh=mesh)
assert (spread.aliased, spread.separated) == (["x1"], ["x2"])
same(spread, gj.fit(X, y, "poisson"))
# Whatever the two are told differently is refused in both, by name.
import jax.numpy as jnp, optax
second = jax.process_index()
for what, family, options in [
    ("families", ["poisson", "gaussian"][second], {}),
    ("families", gj.family(lambda eta: (1 + second) * jnp.exp(eta)), {}),
    ("families", gj.families.negative_binomial(alpha=1.0 + second), {}),
    ("links", "poisson", {"link": ["log", "sqrt"][second]}),
    ("tol", "poisson", {"tol": [1e-8, 1e-3][second]}),
    ("solver", "poisson", {"solver": optax.adam([0.1, 0.2][second])}),
    ("penalty", "poisson", {"penalty": gj.ElasticNet(0.1, factors=[1, 1, 1 + second])}),
    ("row options", "poisson", {"offset": [None, 1.0][second]}),
]:
    try:
        gj.fit(X[mine], y[mine], family, mesh=mesh, **options)
    except ValueError as error:
        assert f"different {what}" in str(error), error
    else:
        raise AssertionError(f"different {what} were accepted")
# Bad rows in one process must stop both, and not leave the other waiting.
y[0] = -1
try:
    gj.fit(X[mine], y[mine], "poisson", mesh=mesh)
except ValueError as error:
    assert ("cannot produce" if jax.process_index() == 0 else "process 0") in str(error), error
else:
    raise AssertionError("a negative count was accepted")
"""


def start(body, devices, first=""):
    script = PRELUDE.replace("DEVICES", str(devices)).replace("START", first) + body
    environment = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    return subprocess.Popen([sys.executable, "-c", script], stderr=subprocess.PIPE, text=True, env=environment)


def finish(*processes):
    try:
        errors = [process.communicate(timeout=240)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0] * len(processes), "\n".join(errors)


def test_rows_sharded_over_three_devices():
    finish(start(SEVERAL_DEVICES, 3))


def test_explicit_mesh_axes_and_a_default_device_given_by_name():
    finish(start(EXPLICIT_AXES, 2))


def test_rows_in_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    options = f"coordinator_bind_address={address!r}, cluster_detection_method='deactivate'"
    join = f"jax.distributed.initialize({address!r}, 2, {{}}, {options})"
    finish(*(start(TWO_PROCESSES, 1, join.format(rank)) for rank in (0, 1)))
