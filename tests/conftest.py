import contextlib
import os

# Test workers already fill the cores, and BLAS threads that wait for a busy core are very slow.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

from glmjax.runtime import compilation, devices


@pytest.fixture
def compilations():
    """A context manager that yields the names of the programs compiled inside it."""

    @contextlib.contextmanager
    def watch():
        names = []

        def listen(event, _, **about):
            if event.endswith("backend_compile_duration"):
                names.append(about.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield names
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return watch


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def gpu_branches(monkeypatch):
    """Has the CPU run the branch of every `lax.platform_dependent` that a GPU would."""
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arguments, default, **_: default(*arguments))
    monkeypatch.setattr(compilation, "_programs", compilation.Cache(compilation.MOST_PROGRAMS))


@pytest.fixture
def posing_as_gpu(monkeypatch):
    """A context manager in which the CPU gets an accelerator's plans, and JAX's arrays count as being on one."""

    @contextlib.contextmanager
    def pose():
        with monkeypatch.context() as patch:
            patch.setattr(devices, "is_cpu", lambda device: False)
            patch.setattr(devices.Devices, "memory", 2**28)
            yield

    return pose


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
