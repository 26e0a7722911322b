"""Runs the solver over one model's rows, in the solver's coordinates and by the route of its plan."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

from glmjax.designs.basis import Basis
from glmjax.designs.kernels import Dense, Design
from glmjax.fitting.blocks import DeviceBlocks, stacked
from glmjax.fitting.centring import column_scales
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.plan import Route, plan
from glmjax.runtime.compilation import compiled
from glmjax.runtime.progress import Tick, progress_bar, unwatched
from glmjax.solver.block import Block, total_of
from glmjax.solver.loop import minimise
from glmjax.solver.methods import Method, Newton
from glmjax.solver.objective import Objective
from glmjax.solver.observations import Observations
from glmjax.solver.state import Limits, Run
from glmjax.solver.status import Status


class Executor:
    """One model's rows, ready for the solver. Coefficients have the shape of `basis.free`.

    Attributes:
        matrix: The design in the solver's coordinates.
        form: The form of the information.
        column_max_abs: Each column's largest entry, if the last step may go unchecked. See `Limits`.
    """

    def __init__(self, data: Data, basis: Basis, settings: Settings, column_max_abs: np.ndarray | None = None) -> None:
        self.data = data
        self.basis = basis
        self.settings = settings
        self.column_max_abs = column_max_abs
        self.matrix = basis.apply(data.matrix)
        self.form = settings.method.form(data.free.size)
        self.plan = plan(self.matrix, basis.free.size, data, settings)

    @cached_property
    def local_design(self) -> Design:
        """This process's rows of `matrix`."""
        if self.plan.route == Route.HOST:
            return Dense(self.matrix.to_numpy())
        resident = self.plan.route != Route.STREAMED
        return DeviceBlocks(self.matrix, self.data.devices, self.settings.dtype, self.plan.block_scale, resident)

    @property
    def block(self) -> Block:
        """All the rows as one block on the host, whose design sums over every process."""
        return Block(_Pooled(self), self.data.t, self.data.weights, self.data.offset)

    @property
    def observations(self) -> Observations:
        data = self.data
        return Observations(self.block, data.y, data.prior, data.trials, data.frequency, data.mean, True)

    def with_rows(self, **changes: np.ndarray) -> "Executor":
        """The same design, already where it is needed, with another `t`, `offset` or `prior`."""
        other = Executor(replace(self.data, **changes), self.basis, self.settings)  # type: ignore[arg-type]
        other.local_design = self.local_design
        return other

    def _read_blocks(self) -> Iterable[Block]:
        assert isinstance(self.local_design, DeviceBlocks)
        return self.local_design.with_rows(Block, self.data.t, self.data.weights, self.data.offset)

    @cached_property
    def _held_blocks(self) -> Iterable[Block]:
        return self._read_blocks()

    def total(self, kernel: Callable[..., Any], *args: Any, tick: Tick = unwatched) -> Any:
        """The sum of `kernel(block, *args)` over every block of every process."""
        data = self.data
        design = self.local_design
        if not isinstance(design, DeviceBlocks):
            tick(1)
            with np.errstate(all="ignore"):
                return kernel(Block(design, data.t, data.weights, data.offset), *args)
        blocks = self._read_blocks() if self.plan.route == Route.STREAMED else self._held_blocks
        args = tuple(self._cast(arg) if isinstance(arg, np.ndarray | np.floating) else arg for arg in args)
        return data.devices.sum(design.total(kernel, blocks, *args, tick=tick))

    def predictor(self, params: np.ndarray) -> np.ndarray:
        """Each row's linear predictor."""
        return self.local_design.predict(params) + self.data.offset

    def _cast(self, tree: Any) -> Any:
        """Real numbers in the precision of the fit."""

        def cast(leaf: Any) -> Any:
            return np.asarray(leaf, self.settings.dtype) if np.result_type(leaf).kind == "f" else leaf

        return jax.tree.map(cast, tree)

    def shaped(self, flat: Any) -> np.ndarray:
        """Flat coefficients in float64, and in the shape of `basis.free`."""
        return np.asarray(flat, np.float64).reshape(self.basis.free.shape)

    def minimise(
        self, objective: Objective, start: np.ndarray, metric: np.ndarray | None = None, watch_drift: bool = True
    ) -> Run:
        """Run the loop. Any `free` of the objective has the shape of the coefficients."""
        settings = self.settings
        method = settings.method
        free = self.basis.free if objective.free is None else self.basis.free & objective.free
        objective = Objective(objective.likelihood, free.ravel(), self._cast(objective.penalty), self.form)
        watch_drift = watch_drift and not objective.penalty.keeps_finite
        limits = Limits(settings.tol, np.int32(settings.max_iter), self.data.nobs, watch_drift, self.plan.hessian_cost)
        if self.column_max_abs is not None and objective.has_one_curvature and method == Newton():
            limits = limits._replace(column_max_abs=self.column_max_abs.ravel())
        if metric is not None and (len(metric) != start.size or self.plan.hessian_cost is None):
            metric = None
        limits, start, metric = self._cast((limits, start.ravel(), metric))

        with progress_bar(self.plan.shows_progress, None, "passes") as tick:
            if self.plan.route == Route.COMPILED:
                run = jax.device_get(_minimise_compiled(stacked(self._held_blocks), objective, method, limits, start))
                tick(run.n_iter.item() + 1)
            else:
                run = minimise(partial(self.total, tick=tick), objective, method, limits, start, metric)
        return Run(
            params=self.shaped(run.params),
            metric=np.asarray(run.metric, np.float64),
            status=Status(int(run.status)),
            n_iter=int(run.n_iter),
            pearson=float(run.pearson),
            loss=settings.dtype(run.loss),
            dispersion=settings.dtype(run.dispersion),
        )


@compiled
def _minimise_compiled(
    blocks: Block | tuple[Block, ...], objective: Objective, method: Method, limits: Limits, start: jax.Array
) -> Run:
    return minimise(total_of(blocks), objective, method, limits, start)


class _Pooled(Design):
    """An executor's design, with sums over the rows of every process."""

    def __init__(self, executor: Executor) -> None:
        self.width = executor.matrix.width
        self._executor = executor
        self._devices = executor.data.devices

    def predict(self, coefficients: np.ndarray) -> np.ndarray:
        return self._executor.local_design.predict(coefficients)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return self._devices.sum(self._executor.local_design.rmatvec(values))

    def gram(self, weights: np.ndarray) -> np.ndarray:
        return self._devices.sum(self._executor.local_design.gram(weights))

    def diagonal(self, weights: np.ndarray) -> np.ndarray:
        return self._devices.sum(self._executor.local_design.diagonal(weights))

    def project(self, target: np.ndarray) -> np.ndarray:
        """By weighted least squares, from the basis's factorisation. Without one, only the intercept is used."""
        data = self._executor.data
        basis = self._executor.basis
        params = np.zeros(data.free.shape)
        has_offset = self._devices.any(data.offset)
        if data.intercept:
            params[0] = np.where(basis.estimable[0], data.average(target), 0)
        if basis.groups and (has_offset or not (data.intercept and basis.estimable[0].all())):
            left = target - params[0] if data.intercept else target
            params += basis.least_squares(self._devices.sum(data.matrix.rmatvec((left.T * data.weights).T)))
        return basis.inner(params)

    def scales(self, weights: np.ndarray) -> np.ndarray:
        return column_scales(self._executor.data)

    def sum(self, values: np.ndarray) -> np.ndarray:
        return self._devices.sum(values.sum(0))

    def min(self, values: np.ndarray) -> np.ndarray:
        return self._devices.each(values.min(0, initial=np.inf)).min(0)
