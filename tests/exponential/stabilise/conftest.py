import jax
import pytest

from glmjax.runtime.compilation import QUICK


@pytest.fixture
def run():
    """Call a function as one quickly compiled float64 program."""

    def call(function, *args):
        with jax.enable_x64(True):
            return jax.device_get(jax.jit(function, compiler_options=QUICK)(*args))

    return call
