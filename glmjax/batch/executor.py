"""Runs the solver, or any function of a model, over a batch: a chunk at a time, so that memory stays level."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from glmjax.batch.chunks import filled
from glmjax.batch.loops import Fitted, fit_compiled, fit_on_host
from glmjax.batch.plan import plan_batch
from glmjax.batch.setup import Common, Own, Recipe, Setup, set_up
from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.basis import Basis, choose_basis
from glmjax.designs.kernels import Dense, Shared
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Settings
from glmjax.fitting.plan import Route
from glmjax.fitting.shape_search import Shapes
from glmjax.inputs.stack import Stack
from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values, namespace
from glmjax.runtime.compilation import compiled
from glmjax.runtime.devices import Devices, side_by_side
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import Tick, unwatched
from glmjax.solver.status import RUNNING, Status

_OUTLYING = 1e4  # a column's mean size over its median

Chunks = Iterator[tuple[slice, Any]]  # runs of the models asked for, each with its results


class ModelValues(NamedTuple):
    """Where some models are. Each array has a row for each of them."""

    params: np.ndarray  # flat, in the solver's coordinates. As a start, NaN asks for the default
    shapes: Shapes
    penalty_scale: np.ndarray | None = None
    towards_mean: np.ndarray | None = None  # the fraction of the way that the responses are moved: see `barrier`


class BatchExecutor:
    """The models of a stack with the coefficients `free`, in coordinates that they all share.

    Attributes:
        branch: A typical mean of T(y), which picks the branch of A when a model's shape values are bound.
        X: The shared design, with zeros in the rows that no model uses.
        size: The number of coefficients in the solver's coordinates.
        aliased: Which of the user's flat coefficients the shared design leaves without an estimate.
    """

    def __init__(
        self,
        stack: Stack,
        likelihood: Likelihood,
        branch: np.ndarray | None,
        settings: Settings,
        free: np.ndarray,
        devices: Devices,
        keeps_domain: bool,
    ) -> None:
        self.stack = stack
        self.likelihood = likelihood
        self.branch = branch
        self.settings = settings
        self.free = free
        self.recipe = Recipe(settings.method, keeps_domain)
        self.plan = plan_batch(stack, free, settings, devices, keeps_domain)

        self.basis = Basis.plain(free)
        design = gaps = None
        if stack.shares_design:
            used = stack.used_rows()
            self.X = np.where(used[:, None], stack.X, 0)
            self.basis = self._shared_basis(used)
            inner = self._padded(self.X @ self.basis.transform, axis=0, filler=0)
            design = Shared.of(inner) if self.plan.by_products else Dense(inner)
            if (incomplete := np.isnan(stack.X).any(1)).any():
                gaps = self._padded(np.where(incomplete, np.nan, 0), axis=0)
        self.size = self.basis.free.size
        self.aliased = (free & ~self.basis.estimable).ravel()
        common = Common(
            likelihood=likelihood,
            branch=branch,
            rows=self._padded(stack.shared, axis=0),
            design=design,
            gaps=gaps,
            transform=self.basis.transform,
            free=self.basis.free.ravel(),
            penalty=settings.term,
            tol=settings.tol,
            max_iter=np.int32(settings.max_iter),
        )
        self._common = self._cast(common)._replace(likelihood=likelihood)  # its domain keeps every digit

    def on(self, stack: Stack, free: np.ndarray) -> "BatchExecutor":
        """The same family and settings for other designs, or with other coefficients."""
        arguments = self.likelihood, self.branch, self.settings, free, self.plan.devices, self.recipe.keeps_domain
        return BatchExecutor(stack, *arguments)

    def for_few(self, count: int) -> "BatchExecutor":
        """For other work on `count` of the models, which on the host would need no loop to be compiled."""
        settings = replace(self.settings, dtype=np.float64)
        arguments = self.likelihood, self.branch, settings, self.free, Devices(), self.recipe.keeps_domain
        return BatchExecutor(replace(self.stack, m=count), *arguments)  # `m` only sizes the plan

    def _shared_basis(self, used: np.ndarray) -> Basis:
        width = len(self.free)
        may_mix = not _has_outlier(self.X[used])
        if not self.settings.term.ties_columns:
            basis = choose_basis(ArrayMatrix(self.X, False), used.astype(float), self.free, Devices(), 0)
            if not may_mix:
                return replace(basis, free=basis.estimable, transform=np.eye(width), inverse=np.eye(width))
            # At full width, a reduced model needs no program of its own.
            return _widened(basis, width if self.plan.route == Route.COMPILED else 1)
        # The columns must stay as they are, but an intercept can take up their means.
        transform = np.eye(width)
        inverse = np.eye(width)
        if may_mix and self.stack.layout.has_intercept and self.free[0].all():
            inverse[0, 1:] = self.X[used, 1:].mean(0)
            transform[0, 1:] = -inverse[0, 1:]
        return replace(Basis.plain(self.free), transform=transform, inverse=inverse)

    def _cast(self, tree: Any) -> Any:
        def cast(leaf: np.ndarray) -> np.ndarray:
            return leaf.astype(self.settings.dtype, copy=False) if leaf.dtype.kind == "f" else leaf

        return jax.tree.map(lambda leaf: cast(np.asarray(leaf)), tree)

    def _padded(self, tree: Any, axis: int, filler: float = np.nan) -> Any:
        """Arrays with the plan's number of rows along `axis`. Those that are added are missing, and so dropped."""

        def pad(values: Values) -> Values:
            widths = [(0, 0)] * values.ndim
            widths[axis] = (0, self.plan.rows - self.stack.n)
            return namespace(values).pad(values, widths, constant_values=filler)

        return tree if self.plan.rows == self.stack.n else jax.tree.map(pad, tree)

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

    # Any function

    def map_chunks(
        self,
        function: Callable[..., Any],
        models: np.ndarray,
        values: ModelValues,
        *own: np.ndarray,
        common: tuple = (),
    ) -> Chunks:
        """Yield `function(setup, params, *own, *common)` for runs of `models`.

        The function is written for one model, and must also work in NumPy with a last axis of models.
        """
        if self.plan.route == Route.HOST:
            return self._on_host(lambda setup, *arrays: function(setup, *arrays, *common), models, values, own)
        program = compiled(_each, effort=self.plan.effort(for_loop=False), static=2)
        return self._compiled(lambda *arrays: program(function, self.recipe, *arrays), models, values, own, common)

    def map(self, function: Callable[..., Any], models: np.ndarray, values: ModelValues, *own: np.ndarray) -> Any:
        """The same for all of `models`, which must not be empty."""
        return _joined(self.map_chunks(function, models, values, *own), len(models))

    # The solver

    def fit(self, models: np.ndarray, values: ModelValues, tick: Tick = unwatched) -> Fitted:
        """Fit `models` from `values`, ticking those that converge."""

        def ticked(chunks: Chunks) -> Chunks:
            for here, part in chunks:
                tick(np.count_nonzero(part.run.status == Status.CONVERGED))
                yield here, part

        # An optimizer's memory would be lost between the rounds.
        has_rounds = self.settings.method.second_order and len(models) > self.plan.chunk
        leave = self.plan.chunk // sizes.STRAGGLERS if has_rounds else 0
        fitted = _joined(ticked(self._fit_round(models, values, leave, self.settings.max_iter)), len(models))
        if len(slow := np.flatnonzero(fitted.run.status == RUNNING)):
            done = fitted.run.n_iter[slow]
            resumed = take(values, slow)._replace(params=fitted.run.params[slow])
            left = max(self.settings.max_iter - done.max(), 1)
            later = _joined(ticked(self._fit_round(models[slow], resumed, 0, left)), len(slow))
            later.run.n_iter[:] += done
            put(fitted, slow, later)
        return fitted

    def _fit_round(self, models: np.ndarray, values: ModelValues, leave: int, max_iter: int) -> Chunks:
        """Fit each chunk until no more than `leave` of its models are still running."""
        if self.plan.route == Route.HOST:

            def fit_chunk(setup: Setup, start: np.ndarray) -> Fitted:
                limits = setup.limits._replace(max_iter=max_iter)
                return fit_on_host(self.recipe, setup._replace(limits=limits), start, leave)

            return self._on_host(fit_chunk, models, values, ())
        program = compiled(fit_compiled, effort=self.plan.effort(for_loop=True), static=1)

        def run(common: Common, own: Own, arrays: tuple, _: tuple) -> Fitted:
            return program(self.recipe, common._replace(max_iter=np.int32(max_iter)), own, *arrays, np.int32(leave))

        return self._compiled(run, models, values, (), ())

    # The two routes

    def _take(self, models: np.ndarray, values: ModelValues, arrays: tuple, here: Any) -> tuple[Own, tuple]:
        """The inputs of the models at the positions `here`, along the first axis."""
        values, arrays = self._cast(take((values, arrays), here))
        to_device = self.plan.route == Route.COMPILED and not self.plan.devices.on_cpu
        rows = self.stack.rows(models[here], self.settings.dtype, to_device)
        X = self.stack.designs(models[here], self.settings.dtype)
        rows, X = self._padded((rows, X), axis=1)
        return Own(rows, X, values.shapes, values.penalty_scale, values.towards_mean), (values.params, *arrays)

    def _in_chunks(self, run: Callable[[slice], Any], count: int) -> Chunks:
        runs = [slice(start, min(start + self.plan.chunk, count)) for start in range(0, count, self.plan.chunk)]
        results = (
            map(run, runs) if len(runs) < 2 or not self.plan.threads else side_by_side(run, runs, self.plan.threads)
        )
        return zip(runs, results, strict=True)

    def _on_host(self, function: Callable[..., Any], models: np.ndarray, values: ModelValues, arrays: tuple) -> Chunks:
        def models_last(leaf: Values) -> np.ndarray:
            return np.ascontiguousarray(np.moveaxis(np.asarray(leaf), 0, -1))

        def run(here: slice) -> Any:
            with on_host(), np.errstate(all="ignore"):
                own, mine = jax.tree.map(models_last, self._take(models, values, arrays, here))
                result = function(set_up(self.recipe, self._common, own, models=here.stop - here.start), *mine)
            return jax.tree.map(lambda leaf: np.moveaxis(leaf, -1, 0), result)

        return self._in_chunks(run, len(models))

    def _compiled(
        self, program: Callable[..., Any], models: np.ndarray, values: ModelValues, arrays: tuple, shared: tuple
    ) -> Chunks:
        devices = self.plan.devices
        with on_host():
            common, shared = devices.put((self._common, self._cast(shared)), axis=None)

        def contiguous(leaf: Values) -> Values:
            return np.ascontiguousarray(leaf) if isinstance(leaf, np.ndarray) else leaf

        def run(here: slice) -> Any:
            # A short chunk is filled, so that it needs no compilation: with the models before it, or else its last.
            first = max(here.stop - self.plan.chunk, 0)
            is_full = here.stop - first == self.plan.chunk
            positions = slice(first, here.stop) if is_full else filled(0, here.stop, self.plan.chunk)
            with on_host():
                inputs = jax.tree.map(contiguous, self._take(models, values, arrays, positions))
                inputs = inputs if devices.mesh is None else devices.put(inputs)
                result = jax.device_get(program(common, *inputs, shared))
            return take(result, slice(here.start - first, here.stop - first))

        return self._in_chunks(run, len(models))


def _each(function: Callable[..., Any], recipe: Recipe, common: Common, own: Own, arrays: tuple, shared: tuple) -> Any:
    return jax.vmap(lambda own, arrays: function(set_up(recipe, common, own), *arrays, *shared))(own, arrays)


def take(tree: Any, models: np.ndarray | slice | int) -> Any:
    """Some rows of each array."""
    return jax.tree.map(lambda leaf: leaf[models], tree)


def put(whole: Any, positions: np.ndarray | slice | int, part: Any) -> None:
    """Write each array of `part` into some rows of the same array in `whole`."""
    for target, source in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
        target[positions] = source


def _joined(chunks: Chunks, count: int) -> Any:
    """The chunks' results as whole arrays, with real numbers in float64."""

    def room_for(leaf: np.ndarray) -> np.ndarray:
        return np.empty((count, *leaf.shape[1:]), float if leaf.dtype.kind == "f" else leaf.dtype)

    whole = None
    for here, part in chunks:
        whole = jax.tree.map(room_for, part) if whole is None else whole
        put(whole, here, part)
    return whole


def _has_outlier(X: np.ndarray) -> bool:
    """Whether some column has values so far beyond its usual ones that centring it would round those away."""
    for column in abs(X.T):
        if column.any() and column.mean() > _OUTLYING * np.quantile(column[column > 0], 0.5, method="lower"):
            return True
    return False


def _widened(basis: Basis, width: int) -> Basis:
    """The same coordinates, with unused ones added up to `width`."""
    assert basis.transform is not None and basis.inverse is not None
    extra = (0, max(width - len(basis.free), 0))
    none = (0, 0)
    return replace(
        basis,
        free=np.pad(basis.free, [extra, none][: basis.free.ndim]),
        transform=np.pad(basis.transform, [none, extra]),
        inverse=np.pad(basis.inverse, [extra, none]),
    )
