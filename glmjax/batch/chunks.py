"""What compiled chunks need, whether they hold a batch's models or a scan's columns."""

import numpy as np

from glmjax.runtime import sizes
from glmjax.runtime.devices import Devices


def filled(start: int, stop: int, size: int) -> np.ndarray:
    """`size` positions from `start`. The last before `stop` is repeated, so that a short chunk needs no compilation."""
    return np.minimum(start + np.arange(size), stop - 1)


def calls_cpu_lapack(devices: Devices, coefficients: int) -> bool:
    """A CPU's batched LAPACK waits for XLA's threads while holding one, so calls side by side can deadlock."""
    return devices.on_cpu and coefficients > sizes.PLAIN_ELIMINATION
