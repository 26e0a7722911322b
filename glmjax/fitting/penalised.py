"""Fits under a shrinking penalty, along a path of strengths, each started from those before it.

Columns far from zero are centred first, and the intercept takes up the shift. Only a `WorkingSet` of them is fitted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from glmjax.designs.arrays import ArrayMatrix
from glmjax.designs.basis import Basis
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.boundary import settle
from glmjax.fitting.centring import centred, rough_centre
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import constant_coefficients, descend
from glmjax.fitting.errors import NoValidStart, UnpenalisedSeparation
from glmjax.fitting.estimate import fit_unshrunk
from glmjax.fitting.executor import Executor
from glmjax.fitting.restarts import without_loose_rows
from glmjax.fitting.result import Estimate
from glmjax.fitting.screening import WorkingSet, by_column
from glmjax.fitting.shape_fit import fit_shapes
from glmjax.penalties import Shrinkage
from glmjax.penalties.base import ShrinkageTerm
from glmjax.runtime.precision import on_host
from glmjax.solver.methods import Newton, ProximalNewton
from glmjax.solver.objective import Objective
from glmjax.solver.status import Status

LEAST_SPARSE_SHARE = 1e-3  # as in glmnet, ridge starts where this share of a lasso would set every coefficient to zero
_OVERWHELMING = 1e6  # times the largest strength: a strength at which the shapes are those of the null model
_MARGIN = 1 + 1e-7  # on the largest strength, or rounding could let the first column in
_FARTHEST_EXTRAPOLATION = 1.5  # times the last step along the path


def fit_model(data: Data, likelihood: Likelihood, settings: Settings, start: np.ndarray | None = None) -> Estimate:
    """Fit one model, under any penalty or none."""
    if isinstance(settings.penalty, Shrinkage):
        return PenalisedPath(data, likelihood, settings).fit(float(settings.penalty.strength), start)
    return fit_unshrunk(data, likelihood, settings, start)


class _Point(NamedTuple):
    """A place on the path, with coefficients for the centred columns."""

    strength: float
    params: np.ndarray


class _Null(NamedTuple):
    """The null model, at which the path begins: the fit of the columns that the penalty leaves alone."""

    params: np.ndarray
    free: np.ndarray  # without those of them that are aliased
    aliasing: np.ndarray


def _extend(recent: list[_Point], point: _Point) -> list[_Point]:
    """The last two points at different strengths."""
    return [*(earlier for earlier in recent if earlier.strength != point.strength), point][-2:]


def _fit_null(data: Data, likelihood: Likelihood, settings: Settings, is_penalised: np.ndarray) -> _Null:
    null = _Null(np.zeros(data.free.shape), data.free.copy(), np.zeros(data.free.shape))
    part, columns = data.restrict((data.free.T & ~is_penalised).T)
    if not len(columns):
        return null
    if part.intercept and len(columns) == 1:  # no need to read the whole design for its ones
        part = replace(part, matrix=ArrayMatrix(np.ones((data.matrix.n, 1)), False))
    try:
        fitted = fit_unshrunk(part, likelihood, settings.for_refit(part.free.size))
    except NoValidStart:  # with an offset, valid means may need the penalised columns too
        return null
    if fitted.separation is not None:
        raise UnpenalisedSeparation(columns[by_column(fitted.separation.limits != 0)])
    null.params[columns] = fitted.params
    null.aliasing[columns] = fitted.aliasing
    null.free[columns] &= fitted.estimable | ~part.free
    return null


class PenalisedPath:
    """Fits one strength after another, of the `unit_term` in `settings`.

    Attributes:
        term: That term for these rows.
    """

    def __init__(self, data: Data, likelihood: Likelihood, settings: Settings) -> None:
        assert isinstance(settings.unit_term, ShrinkageTerm)
        self.data = data
        self.likelihood = likelihood
        self.settings = settings
        self._plain = Executor(data, Basis.plain(data.free), settings)
        with on_host():
            self.term = settings.unit_term.for_rows(self._plain.block)
            # Only an intercept can take up a shift.
            self._centre = rough_centre(data) * (data.intercept and data.free[0].all() and not self.term.factors[0])
        moved = centred(data, self._centre)
        self._null = _fit_null(moved, likelihood, settings, self.term.factors > 0)
        self._working = WorkingSet(replace(moved, free=self._null.free), settings, self.term)
        self._recent = [_Point(np.inf, self._null.params)]
        self._entry_strengths: np.ndarray | None = None  # at the latest point
        self._latest_likelihood = likelihood

    def largest_strength(self) -> float:
        """Before any fit, the least strength that keeps every penalised coefficient at zero, or nearly for ridge."""
        share = max(self.term.sparse_share, LEAST_SPARSE_SHARE)
        largest = self._measure(self.likelihood).max() / share
        if self.settings.estimated and largest > 0:
            largest = self._measure(self.fit(_OVERWHELMING * largest).likelihood).max() / share
        return float(largest) * _MARGIN

    def fit(self, strength: float, start: np.ndarray | None = None) -> Estimate:
        """Fit at this strength, from `start` or else from the latest fits."""
        if start is not None:
            params = start * self._null.free
            if self.data.wide and not self.term.is_smooth:  # a dense start would fill the working set
                room = min(self.data.n_rows, self._working.limit // 2)
                params[np.argsort(-by_column(abs(params)))[room:]] = 0
            params[0] += self._centre @ params
            self._recent = [_Point(strength, params)]
            self._entry_strengths = None
        return next(self.follow([strength]))

    def follow(self, strengths: Sequence[float]) -> Iterator[Estimate]:
        """Fit at falling strengths. Only the last penalised fit is sure to have its linear predictor."""
        positive = [strength for strength in strengths if strength > 0]
        if len(positive) < len(strengths) and self.data.wide and len(self.data.free) > self.data.n_rows:
            raise ValueError("With more columns than rows there is no fit at strength 0. Use positive strengths.")
        if self.settings.estimated:
            yield from map(self._fit_with_shapes, positive)
        else:
            yield from self._screen(self.likelihood, positive)
        for _ in strengths[len(positive) :]:
            settings = replace(self.settings, penalty=None)
            if settings.method == ProximalNewton():
                plain = settings.for_refit(self.data.free.size)
                settings = replace(settings, method=plain.method, max_iter=settings.max_iter)
            yield fit_unshrunk(self.data, self.likelihood, settings)

    def _fit_with_shapes(self, strength: float) -> Estimate:
        def refit(likelihood: Likelihood, _: np.ndarray | None = None) -> Estimate:
            return next(self._screen(likelihood, [strength]))

        with on_host():
            fitted = fit_shapes(self._plain, refit(self._latest_likelihood), refit)
        # A search cannot start from the edge of a parameter's range.
        self._latest_likelihood = self.likelihood if fitted.shape_at_bound else fitted.likelihood
        return fitted

    def _measure(self, likelihood: Likelihood) -> np.ndarray:
        with on_host():
            self._entry_strengths = self._working.entry_strengths(likelihood, [self._recent[-1].params])[0]
        return self._entry_strengths

    def _covers(self, entry_strengths: np.ndarray, strength: float) -> bool:
        return self._working.covers(entry_strengths, strength * self.term.sparse_share)

    def _screen(self, likelihood: Likelihood, strengths: list[float]) -> Iterator[Estimate]:
        """Fit runs of strengths on the working set, and keep each run as far as no other column wants in."""
        done = 0
        while done < len(strengths):
            recent = self._recent
            points = []
            fits = []
            with on_host():
                for position, strength in enumerate(self._plan_run(likelihood, strengths[done:]), done + 1):
                    point, fitted = self._solve(likelihood, strength, recent, with_rows=position == len(strengths))
                    points.append(point)
                    fits.append(fitted)
                    recent = _extend(recent, point)
                if self._working.complete:
                    checks = [np.zeros(len(self.data.free))] * len(points)
                else:
                    checks = self._working.entry_strengths(likelihood, [point.params for point in points])
            for point, fitted, entry_strengths in zip(points, fits, checks, strict=True):
                self._recent = _extend(self._recent, point)
                self._entry_strengths = entry_strengths
                if fitted.status != Status.MAX_ITER and not self._covers(entry_strengths, point.strength):
                    break
                done += 1
                yield fitted

    def _plan_run(self, likelihood: Likelihood, strengths: list[float]) -> list[float]:
        """Make room for the first strength, and add the next ones that the same columns look enough for."""
        working = self._working
        first, *later = strengths
        if working.complete:
            return [first]
        entry_strengths = self._measure(likelihood) if self._entry_strengths is None else self._entry_strengths
        if not len(working.columns) or not self._covers(entry_strengths, first):
            working.refill(self._recent[-1].params, entry_strengths, first * self.term.sparse_share)
        return [first, *(each for each in later[: working.batch - 1] if self._covers(entry_strengths, each))]

    def _extrapolate(self, recent: list[_Point], strength: float) -> np.ndarray:
        """The path is nearly linear in the strength for as long as no coefficient changes sign."""
        if len(recent) < 2:
            return recent[-1].params
        older, last = recent
        steps = np.clip((strength - last.strength) / (last.strength - older.strength), 0, _FARTHEST_EXTRAPOLATION)
        guess = last.params + steps * (last.params - older.params)
        may_change_sign = self.term.factors == 0
        return np.where(((guess * last.params > 0).T | may_change_sign).T, guess, 0)

    def _solve(
        self, likelihood: Likelihood, strength: float, recent: list[_Point], with_rows: bool
    ) -> tuple[_Point, Estimate]:
        """Minimise over the working set."""
        working = self._working
        executor = working.executor
        method = self.settings.method
        objective = Objective(likelihood, penalty=self.term.take(working.columns).scaled(strength))
        start = self._extrapolate(recent, strength)[working.columns]
        run = descend(executor, objective, start, working.metric if method.second_order else None)
        if run.status == Status.BOUNDARY and method == Newton() and (likelihood.linear or not run.n_iter):
            # Rounding has swallowed the ridge on collinear columns. The proximal method needs no inverse.
            executor = Executor(executor.data, executor.basis, replace(self.settings, method=ProximalNewton()))
            run = descend(executor, objective, run.params)
        if run.status == Status.SEPARATED and executor.form.is_matrix:
            _, run = without_loose_rows(executor, objective, run, constant_coefficients(executor, likelihood))
        predictor = np.empty(0)
        if with_rows or run.status != Status.CONVERGED or not likelihood.linear:
            _, run, predictor = settle(executor, objective, run)
        working.metric = run.metric if executor is working.executor else None

        params = np.zeros(self.data.free.shape)
        params[working.columns] = run.params
        fitted = Estimate(
            likelihood=likelihood,
            params=self._uncentred(params),
            stored_root=None,
            estimable=self._null.free,
            aliasing=self._uncentred(self._null.aliasing),
            predictor=predictor,
            status=run.status,
            n_iter=run.n_iter,
            pearson=run.pearson,
            route=executor.plan.route,
            solver=executor.settings.method.name,
        )
        return _Point(strength, params), fitted

    def _uncentred(self, params: np.ndarray) -> np.ndarray:
        return np.concatenate([params[:1] - self._centre @ params, params[1:]])
