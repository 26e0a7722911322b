"""How a batch is run, chosen from its sizes."""

from dataclasses import dataclass

import numpy as np
from jax.sharding import Mesh

from glmjax.batch.chunks import calls_cpu_lapack
from glmjax.exponential.family import Family
from glmjax.fitting.data import Settings
from glmjax.fitting.plan import Route
from glmjax.fitting.shape_search import Range, Shapes
from glmjax.inputs.stack import Stack
from glmjax.runtime import sizes
from glmjax.runtime.compilation import Effort
from glmjax.runtime.devices import CORES, Devices
from glmjax.solver.methods import Newton

_PROBE = 2  # how far to each side of its start an estimated shape is tried, on the scale of its search
_FEWEST_MODELS = 16  # in a compiled chunk
_ROW_COUNTS_PER_DOUBLING = 16  # that a compiled chunk may have, so that a few rows more or less compile nothing


@dataclass(frozen=True)
class BatchPlan:
    """A batch's route, and the figures that go with it.

    Attributes:
        route: HOST or COMPILED.
        chunk: The number of models that go through together.
        rows: The number of rows that a chunk is padded to.
        threads: How many chunks are under way at once.
        by_products: Whether the Hessians come from the products of a shared design's pairs of columns.
        is_tiny: Whether the compiled route would run in less time than optimising its programs would take.
    """

    route: Route
    devices: Devices
    chunk: int
    rows: int
    threads: int
    by_products: bool
    is_tiny: bool = False

    def effort(self, for_loop: bool) -> Effort:
        """The compiler's. The solver's loop repays more than a program that passes over the rows once."""
        if self.is_tiny:
            return Effort.LEAST
        return Effort.FULL if for_loop else Effort.MODERATE


def plan_batch(stack: Stack, free: np.ndarray, settings: Settings, devices: Devices, keeps_domain: bool) -> BatchPlan:
    """Plan the fits of the coefficients `free`. See `has_fixed_domain` for `keeps_domain`."""
    by_products = stack.shares_design and stack.n * len(free) ** 2 <= sizes.SHARED_PRODUCT_CELLS
    if by_products and keeps_domain and _suits_host(stack, free, settings, devices):
        chunk = max(sizes.HOST_CHUNK_CELLS // (stack.n + free.size), 1)
        return BatchPlan(Route.HOST, devices, chunk, stack.n, CORES, by_products)

    uses_cpu_lapack = calls_cpu_lapack(devices, free.size * _column_sets(free))
    if uses_cpu_lapack and devices.mesh is not None:
        devices = Devices(Mesh(np.array(devices.local[:1]), ("models",)))
    threads = 0 if uses_cpu_lapack or devices.mesh is not None else 2 * CORES if devices.on_cpu else 1

    unit = max(2 ** int(np.log2(stack.n)) // _ROW_COUNTS_PER_DOUBLING, 1)
    rows = -(-stack.n // unit) * unit
    components = free[0].size
    cells = rows * components * (components if by_products else max(components, len(free))) + free.size**2
    chunk = _chunk_size(cells, stack.m, devices)
    is_tiny = stack.m <= chunk and chunk * cells <= sizes.QUICK_BATCH_CELLS
    return BatchPlan(Route.COMPILED, devices, chunk, rows, threads, by_products, is_tiny)


def _suits_host(stack: Stack, free: np.ndarray, settings: Settings, devices: Devices) -> bool:
    """Whether NumPy can take the steps of all the models at once, and would finish before a compiler."""
    is_plain = settings.method == Newton() and settings.penalty is None and settings.dtype == np.float64
    y_axes = np.ndim(stack.shared.y) if stack.own.y is None else stack.own.y.ndim - 1
    is_scalar = free.ndim == 1 and y_axes == 1
    is_small = free.size <= sizes.HOST_BATCH_COEFFICIENTS and stack.m * stack.n <= sizes.HOST_BATCH_CELLS
    return is_plain and is_scalar and is_small and devices.mesh is None


def _chunk_size(cells: int, m: int, devices: Devices) -> int:
    """As many models of `cells` values each as the devices take. Smaller batches round up to a power of four."""
    if devices.on_cpu:
        room = min(sizes.CPU_CHUNK_CELLS // cells, sizes.CPU_CHUNK_MODELS) * len(devices.local)
    else:
        room = devices.memory // (8 * sizes.ARRAYS_IN_FLIGHT * cells)
    most = 2 ** int(np.log2(max(room, 1)))
    needed = 4 ** int(np.ceil(np.log2(max(m, _FEWEST_MODELS)) / 2))
    return devices.round_up(min(most, needed))


def _column_sets(free: np.ndarray) -> int:
    """How many different sets of columns the components have. Each brings coordinates of its own."""
    return len(np.unique(free.reshape(len(free), -1).T, axis=0))


def has_fixed_domain(family: Family, shapes: Shapes, estimated: tuple[str, ...]) -> bool:
    """Whether one `Domain`, but for its anchor, serves every model at the values that its shapes may take."""
    if not shapes:
        return True
    if not family.facts.stable or not isinstance(family.facts.domain, tuple):
        return False
    for name, values in shapes.items():
        others = [values.min(), values.max()]
        if name in estimated:
            limits = Range(*family.density_ranges[name])
            others = limits.back(limits.forward(values[0]) + np.array([-_PROBE, _PROBE]))[0].tolist()
        if not all(
            np.array_equal(_support(family(**{name: value})), _support(family), equal_nan=True) for value in others
        ):
            return False
    return True


def _support(family: Family) -> list:
    domain = family.prepared().get_domain()
    return [domain.mean_lower, domain.mean_upper, domain.conjugate_lower, domain.conjugate_upper]
