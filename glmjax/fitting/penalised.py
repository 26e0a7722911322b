"""Elastic-net fits along a path of strengths, with warm starts and a working set of columns."""

from dataclasses import replace

import jax
import numpy as np

from glmjax.core.design import Dense
from glmjax.core.directions import Newton
from glmjax.core.model import Model
from glmjax.core.objective import Objective
from glmjax.core.status import Status
from glmjax.fitting.basis import Basis
from glmjax.fitting.data import MAX_HESSIAN, Data, Settings
from glmjax.fitting.descent import descend, settle
from glmjax.fitting.estimate import Estimate, estimate, fit_shapes
from glmjax.fitting.matrix import Mapped
from glmjax.fitting.problem import Problem
from glmjax.penalties import ElasticNet

_FIRST_WORKING_SET = 64


class UnpenalisedSeparation(ValueError):
    """Columns that the penalty leaves alone have no finite estimate."""

    def __init__(self, columns: np.ndarray) -> None:
        super().__init__("The response is constant, or is separated by columns that are not penalised.")
        self.columns = columns


def column_moments(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """The weighted means and standard deviations of the columns."""
    means = data.devices.sum(data.matrix.pull(data.weights)) / data.total_weight
    shift = 0 if data.matrix.slots else means  # centring a sparse piece would fill it in

    def squares(rows: slice | np.ndarray, x: np.ndarray) -> np.ndarray:
        return data.weights[rows] @ ((x if data.matrix.slots else x - shift) ** 2)

    variances = data.devices.sum(data.matrix.total(squares)) / data.total_weight - (means - shift) ** 2
    return means, np.sqrt(np.maximum(variances, 0))


class PenalisedPath:
    """Fits one strength after another. Coefficients are held for centred columns until they are reported."""

    def __init__(self, data: Data, model: Model, settings: Settings, factors: np.ndarray) -> None:
        assert isinstance(settings.penalty, ElasticNet)
        self.l1_ratio, self.model, self.settings = settings.penalty.l1_ratio, model, settings
        with jax.enable_x64(True):
            means, spreads = column_moments(data)
        scales = np.where(spreads > 1e-14 * abs(means), spreads, 1) if settings.penalty.standardize else 1
        self.l1, self.l2 = ((data.free.T * factors * scales**k * data.total_weight).T for k in (1, 2))

        # Only columns far from zero cost digits, and centring costs a pass over the matrix.
        can_centre = data.intercept and data.free[0].all() and not data.matrix.slots
        self.centre = np.where(can_centre & (abs(means) > spreads / 4), means, 0)
        self.centre[: int(data.intercept)] = 0
        if self.centre.any():
            centred = Mapped(data.matrix, lambda _, x: Dense(x.values - self.centre), data.matrix.width, 0)
            data = replace(data, matrix=centred)

        unpenalised, columns = data.restrict(data.free & (self.l1 == 0))
        self.params, self.aliasing = np.zeros(data.free.shape), np.zeros(data.free.shape)
        self.free = data.free.copy()
        if len(columns):
            base = estimate(
                unpenalised,
                model,
                replace(settings, method=Newton(), max_iter=100, penalty=None, estimated=(), progress=False),
            )
            if base.separation is not None:
                raise UnpenalisedSeparation(columns[base.separation.limits.reshape(len(columns), -1).any(1)])
            self.params[columns], self.aliasing[columns] = base.params, base.aliasing
            self.free[columns] &= base.estimable | ~unpenalised.free
        self.data = replace(data, free=self.free)
        self.whole = Problem(self.data, Basis.plain(self.free), self.settings)
        self.columns, self.problem = np.arange(0), self.whole
        self.with_rows = True  # whether estimates carry their linear predictors, which costs a pass
        self.metric: np.ndarray | None = None
        self.history: list[tuple[float, np.ndarray]] = []

    def pressure(self, model: Model) -> np.ndarray:
        """For each column, the L1 strength under which its coefficients would leave zero."""
        with jax.enable_x64(True):
            gradient = self.whole.slopes(Objective(model), self.params)[1]
        ratios = np.divide(abs(gradient), self.l1, out=np.zeros(self.l1.shape), where=self.l1 > 0)
        return ratios.reshape(len(ratios), -1).max(1)

    def largest_strength(self) -> float:
        """The least L1 strength that keeps every penalised coefficient at zero."""
        if self.settings.estimated:
            self.fit(1e6 * self.pressure(self.model).max() / max(self.l1_ratio, 1e-3))
            self.history = []
        return float(self.pressure(self.model).max()) * (1 + 1e-7)

    def fit(self, strength: float, start: np.ndarray | None = None) -> Estimate:
        """Fit at this strength, from `start` or else from the latest fits."""
        if start is not None:
            self.params = start * self.free
            self.params[0] += self.centre @ self.params
        with jax.enable_x64(True):
            found = self._fit(self.model, strength, self._extrapolate(strength))
            if self.settings.estimated:
                found = fit_shapes(self.data, found, self.settings, lambda m: self._fit(m, strength, self.params))
        self.model, self.history = found.model, [*self.history[-1:], (strength, self.params)]
        return found

    def _extrapolate(self, strength: float) -> np.ndarray:
        """The path is nearly linear in the strength for as long as no coefficient changes sign."""
        if len(self.history) < 2 or self.history[0][0] == self.history[1][0]:
            return self.params
        (older, before), (old, last) = self.history
        guess = last + (last - before) * np.clip((strength - old) / (old - older), 0, 1.5)
        return np.where((guess * last > 0) | (self.l1 == 0), guess, 0)

    def _widen(self, needed: np.ndarray, pressure: np.ndarray) -> None:
        """Take the needed columns and the likeliest others, up to a power of two so that few shapes compile."""
        size = max(_FIRST_WORKING_SET, 2 ** int(np.ceil(np.log2(1.1 * needed.sum() + 1))))
        limit = MAX_HESSIAN * len(needed) // self.free.size
        if needed.sum() > limit:
            raise ValueError(
                f"More than {MAX_HESSIAN:,} coefficients are not zero at this strength, which is the limit for "
                "a lasso. Raise the strength, or use ridge (l1_ratio=0)."
            )
        self.metric, size = None, min(size, limit)
        if 1.3 * size >= len(needed) and len(needed) <= limit:
            self.columns, self.problem = np.arange(len(needed)), self.whole
            return
        self.columns = np.sort(np.argsort(np.where(needed, -np.inf, -pressure))[:size])
        part = replace(self.data, matrix=self.data.matrix.select(self.columns), free=self.free[self.columns])
        self.problem = Problem(part, Basis.plain(part.free), self.settings)

    def _fit(self, model: Model, strength: float, start: np.ndarray) -> Estimate:
        ridge, lasso = strength * (1 - self.l1_ratio) * self.l2, strength * self.l1_ratio * self.l1
        if not len(self.columns) and (self.l1_ratio == 0 or len(self.free) <= _FIRST_WORKING_SET):
            self.columns = np.arange(len(self.free))
        n_iter, solution = 0, None
        while True:
            if len(self.columns) < len(self.free) and (solution is not None or not len(self.columns)):
                pressure = self.pressure(model)
                outside = np.ones(len(pressure), bool)
                outside[self.columns] = False
                entering = outside & (pressure > strength * self.l1_ratio)
                if solution is not None and not entering.any():
                    break
                held = ((self.params != 0) | (self.free & (self.l1 == 0))).reshape(len(pressure), -1).any(1)
                # Far from the optimum most columns look needed, so let in no more than double the set.
                rank = np.argsort(np.argsort(np.where(entering, -pressure, np.inf)))
                self._widen(
                    held | (entering & (rank < max(len(self.columns) // 2, _FIRST_WORKING_SET // 2))),
                    pressure,
                )
            elif solution is not None:
                break
            here = self.columns
            objective = Objective(
                model,
                ridge=ridge[here],
                lasso=lasso[here] if self.l1_ratio > 0 else None,
                diagonal=self.l1_ratio == 0 and self.data.wide,
            )
            metric = self.metric if self.settings.method.second_order else None
            solution = descend(self.problem, objective, start[here], metric)
            predictor = np.empty(0)
            if self.with_rows or self.settings.estimated or solution.status != Status.CONVERGED or not model.linear:
                _, solution, predictor = settle(self.problem, objective, solution)
            self.metric, n_iter = solution.metric, n_iter + solution.n_iter
            start = self.params = np.zeros(self.free.shape)
            self.params[here] = solution.params
            if solution.status == Status.MAX_ITER:
                break
        params, aliasing = self.params.copy(), self.aliasing.copy()
        params[0] -= self.centre @ self.params
        aliasing[0] -= self.centre @ self.aliasing
        return Estimate(model, params, None, self.free, aliasing, predictor, solution.status, n_iter, solution.pearson)
