"""Data in the solver's coordinates, as blocks on the devices, and the core's loop run over them."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property, reduce
from itertools import groupby
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from glmjax.designs.basis import Basis
from glmjax.designs.kernels import Dense, Design
from glmjax.designs.pieces import SMALL_ROWS, Piece, Rows, pad_rows
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.devices import CORES, side_by_side
from glmjax.runtime.progress import progress_bar
from glmjax.solver import restarts
from glmjax.solver.directions import Newton, Optax
from glmjax.solver.loop import minimise_from_host, minimise_on_device
from glmjax.solver.objective import Block, Objective, block_slopes
from glmjax.solver.state import Limits
from glmjax.solver.status import Status

_SMALL_COLUMNS = 8  # small designs are padded to a multiple of this, so that adding a term compiles nothing
_WATCHED_CELLS = 2**24  # a smaller fit that takes long is only compiling, which a bar cannot show


class Solution(NamedTuple):
    """Where the loop stopped, in the solver's coordinates."""

    params: np.ndarray
    metric: np.ndarray
    status: Status
    n_iter: int
    pearson: float
    loss: np.floating
    dispersion: np.floating


_minimise_quick, _minimise = quick_jit(minimise_on_device), jax.jit(minimise_on_device)


@cache
def _compiled(kernel: Callable[..., Any]) -> Callable[..., Any]:
    return jax.jit(kernel)


@jax.jit(donate_argnums=0)
def _add(total: Any, part: Any) -> Any:
    return jax.tree.map(jnp.add, total, part)


def _predict(design: Design, params: jax.Array) -> jax.Array:
    return design.predict(params)


def _largest(design: Design) -> jax.Array:
    if isinstance(design, Dense):
        return jnp.pad(abs(design.values).max(0), (int(design.ones), 0), constant_values=1)
    return (
        jnp.full(design.width, abs(design.values).max())
        .at[np.array(design.dense_at, int)]
        .set(abs(design.dense).max(0))
    )


class Executor:
    """Rows ready for the solver. They stay on the devices if they fit there, and are streamed otherwise."""

    def __init__(self, data: Data, basis: Basis, settings: Settings, hessian: bool = True) -> None:
        self.data, self.basis, self.settings = data, basis, settings
        self.matrix, devices = basis.apply(data.matrix), data.devices
        # The loop for small data forms a Hessian at every step, which only a narrow one can afford.
        narrow = basis.free.size <= 128 or data.wide
        self.small = self.matrix.n <= SMALL_ROWS and narrow and devices.mesh is None
        self.width = self.matrix.width
        if not self.matrix.slots:
            unit = _SMALL_COLUMNS if self.small else 1
            self.width = max(-(-self.width // unit), 1) * unit
        size = 8 * self.matrix.n * (2 * self.matrix.slots or self.width)
        self.resident = self.small or (self.matrix.in_memory and size < devices.memory / 4)
        self.scale = self.matrix.scale_for_hessian if hessian and not data.wide else 1
        if not devices.on_cpu and self.matrix.n >= 2**18:
            self.scale = 32
        self.free = self._pad(basis.free)
        self.column_max_abs: np.ndarray | None = None  # see `Limits`

    def _pad(self, coefficients: np.ndarray) -> np.ndarray:
        return pad_rows(coefficients, self.width).ravel()

    def _cast(self, array: Any) -> Any:
        if isinstance(array, jax.Array):
            return array.astype(self.settings.dtype)
        return np.ascontiguousarray(array, self.settings.dtype if array.dtype.kind == "f" else None)

    def _put(self, tree: Any, capacity: int) -> Any:
        capacity = self.data.devices.round_up(capacity)
        return self.data.devices.put(jax.tree.map(lambda a: pad_rows(self._cast(a), capacity), tree))

    def _put_pieces(self) -> Iterator[Piece]:
        for rows, design, capacity in self.matrix.solver_pieces(self.scale):
            if design.width < self.width:
                design = Dense(pad_rows(design.values.T, self.width).T)
            yield Piece(rows, self._put(design, capacity), capacity)

    @cached_property
    def _held(self) -> list[Piece]:
        return list(self._put_pieces())

    def _pieces(self) -> Iterator[Piece]:
        return iter(self._held) if self.resident else self._put_pieces()

    def _blocks(self) -> Iterator[tuple[Rows, Block]]:
        data = self.data
        for rows, design, capacity in self._pieces():
            yield (
                rows,
                Block(design, *self._put((data.t[rows], data.weights[rows], data.offset[rows]), capacity)),
            )

    @cached_property
    def _held_blocks(self) -> list[tuple[Rows, Block]]:
        return list(self._blocks())

    def with_rows(self, **changes: np.ndarray) -> "Executor":
        """The same design, already on the devices, with another `t`, `offset` or `prior`."""
        other = Executor(replace(self.data, **changes), self.basis, self.settings)  # type: ignore[arg-type]
        if self.resident:
            other._held = self._held
        return other

    def total(self, kernel: Callable[..., Any], *args: Any, tick: Callable[[float], object] | None = None) -> Any:
        """The sum of `kernel(block, *args)` over every block of every process."""
        devices = self.data.devices
        args = devices.put(args, axis=None)

        def add_up(blocks: Iterable[tuple[Rows, Block]]) -> Any:
            total = None
            for _, block in blocks:
                if not self.resident or devices.mesh is not None:
                    jax.block_until_ready(total)  # or blocks would pile up behind a slow device
                part = _compiled(kernel)(block, *args)
                total = part if total is None else _add(total, part)
                if tick:
                    tick(min(len(block.t) / max(self.matrix.n, 1), 1))
            return total

        if not self.resident:
            total = add_up(self._blocks())
        else:
            total = reduce(_add, self._in_shares(add_up, self._held_blocks))
        return total if devices.mesh is None else devices.sum(jax.device_get(total))

    def _in_shares(self, function: Callable[[list], Any], items: list) -> Iterable[Any]:
        """Apply `function` to each core's share of the items."""
        devices = self.data.devices
        count = min(CORES, len(items)) if devices.on_cpu and devices.mesh is None else 1
        return [function(items)] if count == 1 else side_by_side(function, [items[i::count] for i in range(count)])

    def predictor(self, params: np.ndarray) -> np.ndarray:
        """Each row's linear predictor."""
        if self.small or not self.resident or self.settings.dtype != np.float64:
            return self.matrix.times(params) + self.data.offset
        padded, result = self.data.devices.put(pad_rows(params, self.width), None), np.array(self.data.offset)

        def fill(pieces: list[Piece]) -> None:
            for rows, design, _ in pieces:
                result[rows] += np.asarray(_compiled(_predict)(design, padded))[: len(result[rows])]

        list(self._in_shares(fill, self._held))
        return result

    def _padded(self, objective: Objective) -> Objective:
        ridge, lasso = (
            None if a is None else self._cast(self._pad(np.asarray(a))) for a in (objective.ridge, objective.lasso)
        )
        firth = None if objective.firth is None else self.settings.dtype(objective.firth)
        free = self.free if objective.free is None else self.free & self._pad(np.asarray(objective.free))
        return Objective(objective.likelihood, free, ridge, lasso, firth, objective.diagonal)  # type: ignore[arg-type]

    def _unpad(self, flat: Any) -> np.ndarray:
        return np.asarray(flat, np.float64)[: self.basis.free.size].reshape(self.basis.free.shape)

    def slopes(self, objective: Objective, params: np.ndarray) -> tuple[float, np.ndarray]:
        """The unpenalised loss and its gradient."""
        sums = self.total(block_slopes, Objective(objective.likelihood), self._cast(self._pad(params)))
        return float(sums.loss), self._unpad(sums.gradient)

    def response_start(self, likelihood: Likelihood, level: np.ndarray) -> np.ndarray:
        """R's start: see `restarts.response_start`."""
        return self._unpad(restarts.response_start(self.total, likelihood, self.settings.dtype(level), self.free))

    def minimise(
        self,
        objective: Objective,
        start: np.ndarray,
        metric: np.ndarray | None = None,
        watch_drift: bool = True,
    ) -> Solution:
        """Run the loop. `objective` holds its penalties and any `free` in the shape of the coefficients."""
        settings, method, number = self.settings, self.settings.method, self.settings.dtype
        limits = Limits(number(settings.tol), np.int32(settings.max_iter), number(self.data.nobs), watch_drift)
        if not self.small:
            limits = limits._replace(hessian_cost=number(self.data.devices.each(self._hessian_cost()).max()))
            if self.column_max_abs is not None and objective.one_curvature and method == Newton():
                limits = limits._replace(column_max_abs=self._cast(self._pad(self.column_max_abs)))
        objective, flat = self._padded(objective), self._cast(self._pad(start))
        own_search = isinstance(method, Optax) and not method.searches
        watched = settings.progress if self.matrix.n * self.width >= _WATCHED_CELLS else bool(settings.progress)
        with progress_bar(watched, None, "passes") as tick:
            if self.small:
                run = _minimise_quick if len(flat) <= 32 and not own_search else _minimise
                state = run(self._held_blocks[0][1], objective, method, limits, flat)
                tick(state.n_iter.item() + 1)
            elif own_search and self.resident and self.data.devices.mesh is None:
                state = _minimise(self._stacks(), objective, method, limits, flat)
                tick(state.n_iter.item() + 1)
            else:
                metric = None if metric is None or len(metric) != len(flat) else self._cast(metric)
                objective, limits = jax.device_put((objective, limits))
                state = minimise_from_host(
                    lambda *call: self.total(*call, tick=tick), objective, method, limits, flat, metric
                )
        params, status = state.solution(objective), Status(int(state.status))
        size = (slice(self.basis.free.size),) * state.metric.ndim
        metric = np.asarray(state.metric, np.float64)[size]
        figures = float(state.pearson), number(state.loss), number(state.dispersion)
        return Solution(self._unpad(params), metric, status, int(state.n_iter), *figures)

    def largest_entries(self) -> np.ndarray:
        """The largest absolute value in each column; for coded or sparse columns, in any of them."""
        largest = np.zeros(self.width)
        for _, design, _ in self._pieces():
            largest = np.maximum(largest, np.asarray(_compiled(_largest)(design)))
        return self.data.devices.each(largest).max(0)[: len(self.basis.free)]

    def _hessian_cost(self) -> float:
        """Roughly how many passes without a Hessian cost as much as one with it."""
        components = self.basis.free.size // max(len(self.basis.free), 1)
        return 2 + (self.matrix.slots / 2 or self.width / 16) * (1 + components) / 2

    def _stacks(self) -> tuple[Block, ...]:
        blocks = (block for _, block in self._held_blocks)
        runs = groupby(blocks, lambda block: [leaf.shape for leaf in jax.tree.leaves(block)])
        return tuple(jax.tree.map(lambda *leaves: np.stack(leaves), *run) for _, run in runs)
