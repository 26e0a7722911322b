"""Runs the kernels over all the models, a chunk at a time, so that memory stays level."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.batch import kernels
from glmjax.batch.kernels import Fitted, Inputs, Recipe
from glmjax.batch.stack import Stack
from glmjax.core.design import Dense, Shared
from glmjax.core.model import Model
from glmjax.core.status import RUNNING
from glmjax.fitting.basis import Basis, choose_basis
from glmjax.fitting.data import Settings
from glmjax.fitting.devices import CORES, Devices, side_by_side
from glmjax.fitting.matrix import ArrayMatrix
from glmjax.penalties import ElasticNet, Firth
from glmjax.progress import progress_bar

_CPU_CELLS = 2**17  # values in one array of a chunk, so that a pass over its rows stays in cache
_ARRAYS = 64  # a generous count of the arrays of that size that an accelerator holds for the chunks in flight
_PRODUCT_CELLS = 2**24
_STRAGGLERS = 16  # a chunk stops when one model in this many is left, and those go on together later


def take(tree: Any, models: np.ndarray) -> Any:
    return jax.tree.map(lambda leaf: leaf[models], tree)


class Engine:
    """The models of a stack with the coefficients `free`, in coordinates that they all share."""

    def __init__(
        self,
        stack: Stack,
        model: Model,
        branch: np.ndarray,
        settings: Settings,
        free: np.ndarray,
        devices: Devices,
    ) -> None:
        self.stack, self.model, self.branch = stack, model, branch
        self.settings, self.free, self.devices = settings, free, devices
        penalty, rows = settings.penalty, dict(stack.shared)
        self.recipe = Recipe(settings.method, firth=isinstance(penalty, Firth))
        shared: Inputs = {"tol": settings.tol, "branch": branch}
        if isinstance(penalty, ElasticNet):
            self.recipe = replace(self.recipe, l1_ratio=penalty.l1_ratio, standardize=penalty.standardize)
            factors = penalty.column_factors(stack.layout.names, stack.layout.has_intercept, stack.layout.terms)
            shared |= {"strength": float(penalty.strength), "factors": factors}

        self.basis, components = Basis.plain(free), free[0].size
        cells = stack.n * components * max(components, len(free))
        if stack.X.ndim == 2:
            complete = ~np.isnan(stack.X).any(1)
            self.X = np.where(complete[:, None], stack.X, 0)
            if not complete.all():
                rows["complete"] = complete
            self.basis = self._shared_basis(complete)
            inner = self.X if self.basis.transform is None else self.X @ self.basis.transform
            shared["design"] = Dense(inner)
            if stack.n * inner.shape[1] ** 2 <= _PRODUCT_CELLS:
                shared["design"], cells = Shared.of(inner), stack.n * components**2
            if self.basis.transform is not None:
                shared["transform"] = self.basis.transform
        if not self.basis.free.all():
            shared["free"] = self.basis.free.ravel()
        self.size = self.basis.free.size
        self.shared = jax.tree.map(self._cast, shared | rows) | {
            "model": model,
            "max_iter": np.int32(settings.max_iter),
        }

        budget = _CPU_CELLS * len(devices.local) if devices.on_cpu else devices.memory // (8 * _ARRAYS)
        most = 2 ** int(np.log2(max(budget // (cells + self.size**2), 1)))
        self.chunk = devices.round_up(min(most, 4 ** int(np.ceil(np.log2(max(stack.m, 16)) / 2))))

    def _shared_basis(self, complete: np.ndarray) -> Basis:
        if not isinstance(self.settings.penalty, ElasticNet):
            basis = choose_basis(ArrayMatrix(self.X, False), complete.astype(float), self.free, Devices(), 0)
            if basis.free.size:
                return basis
        # A penalty ties the coefficients to their columns, so those can only be centred.
        transform, inverse = np.eye(len(self.free)), np.eye(len(self.free))
        if self.stack.layout.has_intercept and self.free[0].all():
            inverse[0, 1:] = self.X[complete, 1:].mean(0)
            transform[0, 1:] = -inverse[0, 1:]
        return replace(Basis.plain(self.free), transform=transform, inverse=inverse)

    def _cast(self, leaf: Any) -> Any:
        leaf = np.asarray(leaf)
        return leaf.astype(self.settings.dtype, copy=False) if leaf.dtype.kind == "f" else leaf

    def outer(self, inner: np.ndarray) -> np.ndarray:
        """(m, flat) coefficients of the solver as (m, p[, k]) of the user."""
        shaped = inner.reshape(len(inner), *self.basis.free.shape)
        # Not BLAS, whose threads would go on spinning through the next batch.
        return shaped if self.basis.transform is None else np.einsum("pq,mq...->mp...", self.basis.transform, shaped)

    def inner(self, params: np.ndarray) -> np.ndarray:
        """The inverse of `outer`."""
        if self.basis.inverse is not None:
            params = np.moveaxis(np.tensordot(self.basis.inverse, params, (1, 1)), 0, 1)
        return (params * self.basis.free).reshape(len(params), self.size)

    def chunks(
        self, kernel: Callable[..., Any], models: np.ndarray, own: Inputs, shared: Inputs | None = None
    ) -> Iterator[tuple[slice, Any]]:
        """Yield the kernel's results for runs of `models`. `own` has a row for each of `models`."""
        with jax.enable_x64(True):
            common = self.devices.put(self.shared | jax.tree.map(self._cast, shared or {}), axis=None)

        def run(start: int) -> tuple[slice, Any]:
            # Repeating the last model fills the last chunk, so that it needs no compilation of its own.
            here = np.minimum(np.arange(start, start + self.chunk), len(models) - 1)
            count = min(self.chunk, len(models) - start)
            with jax.enable_x64(True):
                mine = self.stack.take(models[here], self.settings.dtype) | jax.tree.map(self._cast, take(own, here))
                result = kernel(common, mine if self.devices.mesh is None else self.devices.put(mine))
                return slice(start, start + count), jax.tree.map(lambda leaf: np.asarray(leaf)[:count], result)

        starts = range(0, len(models), self.chunk)
        if len(starts) < 2 or self.devices.mesh is not None:
            yield from map(run, starts)
        else:
            yield from side_by_side(run, starts, 2 * CORES if self.devices.on_cpu else 1)

    def gather(
        self,
        kernel: Callable[..., Any],
        models: np.ndarray,
        own: Inputs,
        shared: Inputs | None = None,
        shown: bool = False,
    ) -> Any:
        """The kernel's results for all of `models`, which must not be empty."""
        whole = None
        with progress_bar(shown and self.settings.progress, len(models), "models") as tick:
            for here, part in self.chunks(kernel, models, own, shared):
                if whole is None:
                    whole = jax.tree.map(
                        lambda a: np.empty((len(models), *a.shape[1:]), float if a.dtype.kind == "f" else a.dtype),
                        part,
                    )
                for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                    target[here] = source
                tick(here.stop - here.start)
        return whole

    def measure(self, function: Callable[[Inputs], Any], models: np.ndarray, own: Inputs, **shared: Any) -> Any:
        return self.gather(partial(kernels.measure, function), models, own, shared)

    def fit(self, models: np.ndarray, own: Inputs, shown: bool = False) -> Fitted:
        """Fit `models`. `own` holds their starts, NaN for the default, and any shape values."""
        kernel = partial(kernels.fit, self.recipe)
        # An optimizer's memory would be lost between the rounds.
        leave = self.chunk // _STRAGGLERS if self.settings.method.second_order and len(models) > self.chunk else 0
        fitted = self.gather(kernel, models, own, {"leave": leave}, shown)
        slow = np.flatnonzero(fitted.status == RUNNING)
        if len(slow):
            done = fitted.n_iter[slow]
            shared = {"leave": 0, "max_iter": np.int32(max(self.settings.max_iter - done.max(), 1))}
            later = self.gather(kernel, models[slow], take(own, slow) | {"start": fitted.params[slow]}, shared)
            for whole, part in zip(fitted, later._replace(n_iter=later.n_iter + done), strict=True):
                whole[slow] = part
        return fitted
