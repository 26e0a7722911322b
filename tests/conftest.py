import contextlib
import os

# Test workers already fill the cores, and BLAS threads that wait for a busy core are very slow.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import jax
import pytest

from glmjax.runtime import compilation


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
def as_on_a_gpu(monkeypatch):
    """Has the CPU run the branch of every `lax.platform_dependent` that a GPU would."""
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arguments, default, **_: default(*arguments))
    monkeypatch.setattr(compilation, "_programs", compilation.Cache(compilation.MOST_PROGRAMS))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX finds no GPU")
