"""Elastic-net fits along a path of strengths, each started from those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmjax.designs.arrays import ArrayMatrix
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.centring import centred, column_scales, rough_centre
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import default_start, descend, settle
from glmjax.fitting.estimate import estimate
from glmjax.fitting.executor import Executor
from glmjax.fitting.restarts import without_loose_rows
from glmjax.fitting.result import Estimate
from glmjax.fitting.screening import WorkingSet, by_column
from glmjax.fitting.shape_fit import fit_shapes
from glmjax.penalties import ElasticNet
from glmjax.runtime.precision import on_host
from glmjax.solver.directions import Newton, ProximalNewton
from glmjax.solver.objective import Objective
from glmjax.solver.status import Status


class UnpenalisedSeparation(ValueError):
    """Columns that the penalty leaves alone have no finite estimate."""

    def __init__(self, columns: np.ndarray) -> None:
        super().__init__("The response is constant, or is separated by columns that are not penalised.")
        self.columns = columns


class _Point(NamedTuple):
    """A place on the path, with coefficients for the centred columns."""

    strength: float
    params: np.ndarray


def _extend(trail: list[_Point], point: _Point) -> list[_Point]:
    """The last two points at different strengths."""
    return [*(earlier for earlier in trail if earlier.strength != point.strength), point][-2:]


def _fit_unpenalised_columns(
    data: Data, likelihood: Likelihood, settings: Settings, penalised: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The top of the path: its coefficients, which coefficients are estimable, and the aliased direction."""
    params, free, aliasing = np.zeros(data.free.shape), data.free.copy(), np.zeros(data.free.shape)
    part, columns = data.restrict(data.free & ~penalised)
    if not len(columns):
        return params, free, aliasing
    if part.intercept and len(columns) == 1:  # no need to read the whole design for its ones
        part = replace(part, matrix=ArrayMatrix(np.ones((data.matrix.n, 1)), False))
    plain = replace(settings, penalty=None, estimated=(), progress=False)
    found = estimate(part, likelihood, plain if part.wide else replace(plain, method=Newton(), max_iter=100))
    if found.separation is not None:
        raise UnpenalisedSeparation(columns[by_column(found.separation.limits != 0)])
    params[columns], aliasing[columns] = found.params, found.aliasing
    free[columns] &= found.estimable | ~part.free
    return params, free, aliasing


class PenalisedPath:
    """Fits one strength after another. The strength in `settings` is not used."""

    def __init__(self, data: Data, likelihood: Likelihood, settings: Settings, factors: np.ndarray) -> None:
        assert isinstance(settings.penalty, ElasticNet)
        self.data, self.likelihood, self.settings, self.l1_ratio = data, likelihood, settings, settings.penalty.l1_ratio
        with on_host():
            centre = rough_centre(data)
            scales = column_scales(data, centre) if settings.penalty.standardize else 1
        self._l1, self._l2 = ((data.free.T * factors * scales**power * data.total_weight).T for power in (1, 2))
        self._centre = centre * (data.intercept and data.free[0].all())  # only an intercept can take up a shift
        moved = centred(data, self._centre)
        params, self._free, self._aliasing = _fit_unpenalised_columns(moved, likelihood, settings, self._l1 > 0)
        self._working = WorkingSet(replace(moved, free=self._free), settings, self._l1, screens=self.l1_ratio > 0)
        self._trail = [_Point(np.inf, params)]
        self._pressure: np.ndarray | None = None  # at the end of the trail
        self._latest_likelihood = likelihood

    def largest_strength(self) -> float:
        """Before any fit, the least L1 strength that keeps every penalised coefficient at zero."""
        largest = self._measure(self.likelihood).max()
        if self.settings.estimated and largest > 0:
            likelihood = self.fit(1e6 * largest / max(self.l1_ratio, 1e-3)).likelihood
            largest = self._measure(likelihood).max()
        return float(largest) * (1 + 1e-7)  # or rounding could let the first column in

    def fit(self, strength: float, start: np.ndarray | None = None) -> Estimate:
        """Fit at this strength, from `start` or else from the latest fits."""
        if start is not None:
            params = start * self._free
            if self.data.wide and self.l1_ratio > 0:  # a dense start would fill the working set
                room = min(self.data.n_rows, self._working.limit // 2)
                params[np.argsort(-by_column(abs(params)))[room:]] = 0
            params[0] += self._centre @ params
            self._trail, self._pressure = [_Point(strength, params)], None
        return next(self.follow([strength]))

    def follow(self, strengths: Sequence[float]) -> Iterator[Estimate]:
        """Fit at falling strengths. Only the last penalised fit is sure to have its linear predictor."""
        positive = [strength for strength in strengths if strength > 0]
        if len(positive) < len(strengths) and self.data.wide and len(self._free) > self.data.n_rows:
            raise ValueError("With more columns than rows there is no fit at strength 0. Use positive strengths.")
        if self.settings.estimated:
            yield from map(self._fit_with_shapes, positive)
        else:
            yield from self._screen(self.likelihood, positive)
        for _ in strengths[len(positive) :]:
            method = Newton() if self.settings.method == ProximalNewton() else self.settings.method
            yield estimate(self.data, self.likelihood, replace(self.settings, method=method, penalty=None))

    def _fit_with_shapes(self, strength: float) -> Estimate:
        def refit(likelihood: Likelihood) -> Estimate:
            return next(self._screen(likelihood, [strength]))

        with on_host():
            found = fit_shapes(self.data, refit(self._latest_likelihood), self.settings, refit)
        # A search cannot start from the edge of a parameter's range.
        self._latest_likelihood = self.likelihood if found.shape_at_bound else found.likelihood
        return found

    def _measure(self, likelihood: Likelihood) -> np.ndarray:
        with on_host():
            self._pressure = self._working.pressures(likelihood, [self._trail[-1].params])[0]
        return self._pressure

    def _screen(self, likelihood: Likelihood, strengths: list[float]) -> Iterator[Estimate]:
        """Fit runs of strengths on the working set, and keep each run as far as no other column wants in."""
        working, done = self._working, 0
        while done < len(strengths):
            trail, run = self._trail, []
            with on_host():
                for position, strength in enumerate(self._plan_run(likelihood, strengths[done:]), done + 1):
                    run.append(self._solve(likelihood, strength, trail, with_rows=position == len(strengths)))
                    trail = _extend(trail, run[-1][0])
                if working.complete:
                    pressures = [np.zeros(len(self._free))] * len(run)
                else:
                    pressures = working.pressures(likelihood, [point.params for point, _ in run])
            for (point, found), pressure in zip(run, pressures, strict=True):
                self._trail, self._pressure = _extend(self._trail, point), pressure
                if found.status != Status.MAX_ITER and not working.covers(pressure, point.strength * self.l1_ratio):
                    break
                done += 1
                yield found

    def _plan_run(self, likelihood: Likelihood, strengths: list[float]) -> list[float]:
        """Make room for the first strength, and add the next ones that the same columns look enough for."""
        working, (first, *later) = self._working, strengths
        if working.complete:
            return [first]
        pressure = self._measure(likelihood) if self._pressure is None else self._pressure
        if not len(working.columns) or not working.covers(pressure, first * self.l1_ratio):
            working.refill(self._trail[-1].params, pressure, first * self.l1_ratio)
        return [first, *(each for each in later[: working.batch - 1] if working.covers(pressure, each * self.l1_ratio))]

    def _extrapolate(self, trail: list[_Point], strength: float) -> np.ndarray:
        """The path is nearly linear in the strength for as long as no coefficient changes sign."""
        if len(trail) < 2:
            return trail[-1].params
        (older, before), (old, last) = trail
        guess = last + (last - before) * np.clip((strength - old) / (old - older), 0, 1.5)
        return np.where((guess * last > 0) | (self._l1 == 0), guess, 0)

    def _solve(
        self, likelihood: Likelihood, strength: float, trail: list[_Point], with_rows: bool
    ) -> tuple[_Point, Estimate]:
        """Minimise over the working set."""
        working, here = self._working, self._working.columns
        objective = Objective(
            likelihood,
            ridge=strength * (1 - self.l1_ratio) * self._l2[here],
            lasso=strength * self.l1_ratio * self._l1[here] if self.l1_ratio > 0 else None,
            diagonal=self.l1_ratio == 0 and self.data.wide,
        )
        executor, method = working.executor, self.settings.method
        metric = working.metric if method.second_order else None
        solution = descend(executor, objective, self._extrapolate(trail, strength)[here], metric)
        if solution.status == Status.BOUNDARY and method == Newton() and (likelihood.linear or not solution.n_iter):
            # Rounding has swallowed the ridge on collinear columns. The lasso's solver needs no inverse.
            executor = Executor(executor.data, executor.basis, replace(self.settings, method=ProximalNewton()))
            objective = replace(objective, lasso=0 * self._l1)
            solution = descend(executor, objective, solution.params)
        if solution.status == Status.SEPARATED and not objective.diagonal:
            _, solution = without_loose_rows(executor, objective, solution, default_start(executor, likelihood))
        predictor = np.empty(0)
        if with_rows or solution.status != Status.CONVERGED or not likelihood.linear:
            _, solution, predictor = settle(executor, objective, solution)
        working.metric = solution.metric if executor is working.executor else None
        params = np.zeros(self._free.shape)
        params[here] = solution.params
        outer, aliasing = self._uncentred(params), self._uncentred(self._aliasing)
        ending = solution.status, solution.n_iter, solution.pearson
        return _Point(strength, params), Estimate(likelihood, outer, None, self._free, aliasing, predictor, *ending)

    def _uncentred(self, params: np.ndarray) -> np.ndarray:
        return np.concatenate([params[:1] - self._centre @ params, params[1:]])
