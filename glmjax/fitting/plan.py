"""How one model's passes over its rows are run, chosen from its sizes."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.fitting.data import Data, Settings
from glmjax.runtime import sizes

_MEMORY_SHARE = 0.25  # of the devices' memory, up to which the design stays on them
_COLUMNS_PER_PASS = 16  # a dense Hessian costs about one more pass for this many columns


class Route(StrEnum):
    """Where the passes over the rows, and the steps between them, are computed."""

    HOST = "host"  # NumPy, around one compiled row function
    BLOCKS = "blocks"  # a compiled pass over blocks that stay on the devices, and steps in NumPy
    STREAMED = "streamed"  # the same, with the blocks read again for each pass
    COMPILED = "compiled"  # the whole loop is one program


@dataclass(frozen=True)
class Plan:
    """One model's route, and the figures that go with it.

    Attributes:
        block_scale: What multiplies the usual number of rows in a block.
        hessian_cost: About how many passes without a Hessian cost as much as one with it. None to have one in all.
        shows_progress: As the option `progress`.
    """

    route: Route
    block_scale: int
    hessian_cost: float | None
    shows_progress: bool | None


def plan(matrix: Matrix, size: int, data: Data, settings: Settings) -> Plan:
    """Plan the fit of `size` coefficients on `matrix`, which is the design of `data` in the solver's coordinates."""
    devices = data.devices
    route = _route(matrix, size, data, settings)
    block_scale = 1 if data.wide else matrix.scale_for_hessian
    if not devices.on_cpu and matrix.n >= sizes.ACCELERATOR_ROWS:
        block_scale = sizes.ACCELERATOR_SCALE

    hessian_cost = None
    has_few_rows = matrix.n <= sizes.SMALL_ROWS and size <= sizes.ALWAYS_HESSIAN and devices.mesh is None
    if not (has_few_rows or route == Route.COMPILED):
        components = size // max(matrix.width, 1)
        own_cost = 2 + (matrix.slots / 2 or matrix.width / _COLUMNS_PER_PASS) * (1 + components) / 2
        hessian_cost = float(devices.each(own_cost).max())
    is_long = matrix.n * matrix.width >= sizes.PROGRESS_CELLS
    return Plan(route, block_scale, hessian_cost, settings.progress if is_long else bool(settings.progress))


def _route(matrix: Matrix, size: int, data: Data, settings: Settings) -> Route:
    devices = data.devices
    is_small = sizes.fits_on_host(matrix.n, size)
    design_bytes = 8 * matrix.n * (2 * matrix.slots or matrix.width)
    if not (is_small or (matrix.in_memory and design_bytes < _MEMORY_SHARE * devices.memory)):
        return Route.STREAMED
    if devices.mesh is not None:
        return Route.BLOCKS
    if not settings.method.searches:  # a user's optimizer takes thousands of steps, and may evaluate the loss itself
        return Route.COMPILED
    return Route.HOST if is_small and settings.dtype == np.float64 else Route.BLOCKS
