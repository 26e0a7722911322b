"""Runs the kernels over all the models, a chunk at a time, so that memory stays level."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh

from glmjax.batch import kernels
from glmjax.batch.kernels import Fitted, Inputs, Recipe
from glmjax.batch.stack import Stack
from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.basis import Basis, choose_basis
from glmjax.designs.kernels import Dense, Shared
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Settings
from glmjax.penalties import ElasticNet, Firth
from glmjax.runtime.compilation import compiled
from glmjax.runtime.devices import CORES, Devices, side_by_side
from glmjax.runtime.precision import on_host
from glmjax.solver.linalg import PLAIN_LIMIT
from glmjax.solver.status import RUNNING, Status

_CPU_CELLS = 2**17  # values in one array of a chunk, so that a pass over its rows stays in cache
_CPU_MODELS = 1024  # more in a chunk gain nothing, and a few slow models would cost a large chunk's time
_TINY_CELLS = 2**14  # up to here a batch runs in less time than optimising its program would take
_ARRAYS = 64  # a generous count of the arrays of a chunk's size that an accelerator holds for the chunks in flight
_PRODUCT_CELLS = 2**24  # the most values that the products of pairs of columns may take
_STRAGGLERS = 16  # a chunk stops when one model in this many is left, and those go on together later

Tick = Callable[[Any], object]  # advances a progress bar


def unwatched(_: float) -> None:
    """The `Tick` of work that has no bar."""


def take(tree: Any, models: np.ndarray | int) -> Any:
    return jax.tree.map(lambda leaf: leaf[models], tree)


@cache
def _compiled(kernel: Callable[..., Any], quick: bool) -> Callable[..., Any]:
    return compiled(kernel, quick=quick, static=1)


class Engine:
    """The models of a stack with the coefficients `free`, in coordinates that they all share.

    Attributes:
        branch: A typical mean of T(y), which picks the branch of A when a model's shape values are bound.
        X: The shared design, with zeros in the rows that no model uses.
        size: The number of coefficients in the solver's coordinates.
        chunk: The number of models in one call of a kernel.
    """

    def __init__(
        self,
        stack: Stack,
        model: Likelihood,
        branch: np.ndarray | None,
        settings: Settings,
        free: np.ndarray,
        devices: Devices,
    ) -> None:
        # A CPU's batched LAPACK waits for XLA's threads while holding one, so calls side by side can deadlock.
        self.one_at_a_time = devices.on_cpu and free.size * _column_sets(free) > PLAIN_LIMIT
        if self.one_at_a_time and devices.mesh is not None:
            devices = Devices(Mesh(np.array(devices.local[:1]), ("models",)))
        self.stack, self.likelihood, self.branch = stack, model, branch
        self.settings, self.free, self.devices = settings, free, devices
        by_products = stack.shares_design and stack.n * len(free) ** 2 <= _PRODUCT_CELLS
        components = free[0].size
        cells = stack.n * components * (components if by_products else max(components, len(free))) + free.size**2
        self.chunk = _chunk_size(cells, stack.m, devices)
        self.tiny = stack.m <= self.chunk and self.chunk * cells <= _TINY_CELLS

        self.recipe, shared = self._penalty()
        self.basis = Basis.plain(free)
        if stack.shares_design:
            used = stack.used_rows()
            self.X = np.where(used[:, None], stack.X, 0)
            self.basis = self._shared_basis(used)
            inner = self.X @ self.basis.transform
            shared |= {"design": Shared.of(inner) if by_products else Dense(inner), "transform": self.basis.transform}
            if (incomplete := np.isnan(stack.X).any(1)).any():
                shared["gaps"] = np.where(incomplete, np.nan, 0)
        if self.tiny or not self.basis.free.all():
            shared["free"] = self.basis.free.ravel()
        self.size = self.basis.free.size
        self.aliased = (free & ~self.basis.estimable).ravel()
        shared |= {"tol": settings.tol, "branch": branch, "aliased": np.where(self.aliased, np.nan, 0)}
        self.shared = self._cast(shared | stack.shared) | {"model": model, "max_iter": np.int32(settings.max_iter)}

    def without(self, dropped: np.ndarray) -> "Engine":
        """The same models with the coefficients `dropped` held at zero."""
        return Engine(self.stack, self.likelihood, self.branch, self.settings, self.free & ~dropped, self.devices)

    def _penalty(self) -> tuple[Recipe, Inputs]:
        penalty, layout = self.settings.penalty, self.stack.layout
        if not isinstance(penalty, ElasticNet):
            return Recipe(self.settings.method, firth=isinstance(penalty, Firth)), {}
        factors = penalty.column_factors(layout.names, layout.has_intercept, layout.terms)
        recipe = Recipe(self.settings.method, penalty.l1_ratio, penalty.standardize)
        return recipe, {"strength": float(penalty.strength), "factors": factors}

    def _shared_basis(self, used: np.ndarray) -> Basis:
        width = len(self.free)
        if self.recipe.l1_ratio is None:
            basis = choose_basis(ArrayMatrix(self.X, False), used.astype(float), self.free, Devices(), 0)
            # At full width, a tiny batch's reduced models need no program of their own.
            return _widened(basis, width if self.tiny else 1)
        # A penalty ties the coefficients to their columns, so those can only be centred.
        transform, inverse = np.eye(width), np.eye(width)
        if self.stack.layout.has_intercept and self.free[0].all():
            inverse[0, 1:] = self.X[used, 1:].mean(0)
            transform[0, 1:] = -inverse[0, 1:]
        return replace(Basis.plain(self.free), transform=transform, inverse=inverse)

    def _cast(self, tree: Any) -> Any:
        def cast(leaf: np.ndarray) -> np.ndarray:
            return leaf.astype(self.settings.dtype, copy=False) if leaf.dtype.kind == "f" else leaf

        return jax.tree.map(lambda leaf: cast(np.asarray(leaf)), tree)

    def outer(self, inner: np.ndarray) -> np.ndarray:
        """(m, flat) coefficients of the solver as (m, p[, k]) of the user."""
        shaped = inner.reshape(len(inner), *self.basis.free.shape)
        # Not BLAS, whose threads would go on spinning through the next batch.
        return shaped if self.basis.transform is None else np.einsum("pq,mq...->mp...", self.basis.transform, shaped)

    def inner(self, params: np.ndarray) -> np.ndarray:
        """The inverse of `outer`."""
        if self.basis.inverse is not None:
            params = np.einsum("qp,mp...->mq...", self.basis.inverse, params)
        return (params * self.basis.free).reshape(len(params), self.size)

    def default_starts(self, count: int) -> np.ndarray:
        return np.broadcast_to(np.nan, (count, self.size))

    def _chunks(
        self, kernel: Callable[..., Any], static: Any, models: np.ndarray, own: Inputs, shared: Inputs
    ) -> Iterator[tuple[slice, Any]]:
        """Yield `kernel(static, shared, own)` for runs of `models`. `own` has a row for each of `models`."""
        program, sharded = partial(_compiled(kernel, self.tiny), static), self.devices.mesh is not None
        with on_host():
            common = self.devices.put(self.shared | self._cast(shared), axis=None)

        def run(start: int) -> tuple[slice, Any]:
            count = min(self.chunk, len(models) - start)
            here: Any = slice(start, start + count)
            if count < self.chunk:  # repeating the last model fills the chunk, so that it needs no compilation
                here = start + np.minimum(np.arange(self.chunk), count - 1)
            with on_host():
                mine = self.stack.take(models[here], self.settings.dtype) | self._cast(take(own, here))
                result = jax.device_get(program(common, self.devices.put(mine) if sharded else mine))
            return slice(start, start + count), jax.tree.map(lambda leaf: leaf[:count], result)

        starts = range(0, len(models), self.chunk)
        if len(starts) < 2 or sharded or self.one_at_a_time:
            return map(run, starts)
        return side_by_side(run, starts, 2 * CORES if self.devices.on_cpu else 1)

    def measure_chunks(
        self, function: Callable[[Inputs], Any], models: np.ndarray, own: Inputs, **shared: Any
    ) -> Iterator[tuple[slice, Any]]:
        """Yield one of the `measures` for runs of `models`."""
        return self._chunks(kernels.each, function, models, own, shared)

    def measure(self, function: Callable[[Inputs], Any], models: np.ndarray, own: Inputs, **shared: Any) -> Any:
        """One of the `measures` for all of `models`, which must not be empty."""
        return _joined(self.measure_chunks(function, models, own, **shared), len(models))

    def fit(self, models: np.ndarray, own: Inputs, tick: Tick = unwatched) -> Fitted:
        """Fit `models`, ticking those that converge. `own` holds their starts and any shape values."""

        def fit_round(models: np.ndarray, own: Inputs, **shared: Any) -> Iterator[tuple[slice, Fitted]]:
            for here, part in self._chunks(kernels.fit, self.recipe, models, own, shared):
                tick(np.count_nonzero(part.status == Status.CONVERGED))
                yield here, part

        # An optimizer's memory would be lost between the rounds.
        leave = self.chunk // _STRAGGLERS if self.settings.method.second_order and len(models) > self.chunk else 0
        fitted = _joined(fit_round(models, own, leave=leave), len(models))
        if len(slow := np.flatnonzero(fitted.status == RUNNING)):
            done, resumed = fitted.n_iter[slow], take(own, slow) | {"start": fitted.inner[slow]}
            left = np.int32(max(self.settings.max_iter - done.max(), 1))
            later = _joined(fit_round(models[slow], resumed, leave=0, max_iter=left), len(slow))
            put(fitted, slow, later._replace(n_iter=later.n_iter + done))
        return fitted


def put(whole: Any, positions: np.ndarray | slice, part: Any) -> None:
    """Write each array of `part` into some rows of its twin in `whole`."""
    for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        target[positions] = source


def _joined(parts: Iterator[tuple[slice, Any]], count: int) -> Any:
    """The chunks' results as whole arrays, with real numbers in float64."""

    def room_for(leaf: np.ndarray) -> np.ndarray:
        return np.empty((count, *leaf.shape[1:]), float if leaf.dtype.kind == "f" else leaf.dtype)

    whole = None
    for here, part in parts:
        whole = jax.tree.map(room_for, part) if whole is None else whole
        put(whole, here, part)
    return whole


def _chunk_size(cells: int, m: int, devices: Devices) -> int:
    """As many models of `cells` values each as the devices take. Smaller batches round up to a power of four."""
    if devices.on_cpu:
        room = min(_CPU_CELLS // cells, _CPU_MODELS) * len(devices.local)
    else:
        room = devices.memory // (8 * _ARRAYS * cells)
    most = 2 ** int(np.log2(max(room, 1)))
    return devices.round_up(min(most, 4 ** int(np.ceil(np.log2(max(m, 16)) / 2))))


def _column_sets(free: np.ndarray) -> int:
    """How many different sets of columns the components have. Each brings coordinates of its own."""
    return len(np.unique(free.reshape(len(free), -1).T, axis=0))


def _widened(basis: Basis, width: int) -> Basis:
    """The same coordinates, with unused ones added up to `width`."""
    assert basis.transform is not None and basis.inverse is not None
    extra, none = (0, max(width - len(basis.free), 0)), (0, 0)
    return replace(
        basis,
        free=np.pad(basis.free, [extra, none][: basis.free.ndim]),
        transform=np.pad(basis.transform, [none, extra]),
        inverse=np.pad(basis.inverse, [extra, none]),
    )
