"""Firth's penalised likelihood, maximised under restrictions on the coefficients (Heinze and Schemper 2002).

A restricted fit keeps the penalty of the whole model, half the log-determinant of all its columns' information.
Refitting without some columns would change the penalty, and the two maxima could not be compared.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.
from jax import Array

from glmjax.designs.row_blocks import Rows
from glmjax.exponential.conjugate import loss_difference
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.fitting.errors import NoValidStart
from glmjax.inference.sandwich import whitened
from glmjax.inference.training import Refitter
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.row import Row, row_terms

_HELD_CELLS = 2**24  # a design up to this size is transformed once, and not at every pass
_SLIGHT_PENALTY = 0.5  # a penalty that moves the estimates by fewer standard errors is taken to leave one maximum
_NEIGHBOURS = 3  # earlier maxima to restart from, as those on either side of a value may differ
_MAX_STEPS = 500
_MAX_HALVINGS = 40
_SECANTS = 12  # latest steps from which the penalty's curvature is estimated
_FIRST_RADIUS = 4.0  # the longest first step, in standard errors
_SUFFICIENT = 0.1  # share of the predicted decrease that a step must achieve
_CONVERGED = 1e-13  # predicted decrease, relative to the objective, at which to stop
_STALLED = 1e-7  # the same, once rounding leaves no step that helps

# Profiling takes some fifty passes over the rows for each column. Work is in multiplications for one such pass.
_ROW_WORK = 400  # the multiplications that cost as much as evaluating A on a row
_OVERHEAD_ROWS = 1000  # the rows that cost as much as the fixed part of a pass
_MOST_WORK = 1e9


class _Point(NamedTuple):
    """The objective, minus the penalised log-likelihood, at one place."""

    position: np.ndarray
    value: float
    gradient: np.ndarray
    penalty_gradient: np.ndarray
    weights: np.ndarray  # the rows' working weights
    information: np.ndarray


def _row(likelihood: Likelihood, t: Array, predictor: Array, fitted: Array) -> tuple[Array, Array, Array, Array]:
    """One row's loss less its loss at the fit, the slope of that, its working weight, and the slope of that."""

    def terms(predictor: Array) -> Row:
        return row_terms(likelihood, predictor, t)

    row, slopes = jax.jvp(terms, (predictor,), (jnp.ones_like(predictor),))
    loss = loss_difference(likelihood.family, t, likelihood.eta(predictor), likelihood.eta(fitted))
    return loss, row.slope, row.expected, slopes.expected


class PenalisedLikelihood:
    """Likelihood-ratio statistics of a Firth fit. A statistic is NaN if the restricted maximum is not found.

    It works in coordinates u, with coefficients = estimates + R u for a root R of their covariance. So the fit is at
    u = 0, a unit is a standard error, and the information there is the identity.
    """

    def __init__(self, training: Refitter, scale: float) -> None:
        assert training.estimate.root is not None
        self._training = training
        self._data = training.checked_data
        self._weights = self._data.weights / scale
        self._root = training.estimate.root * np.sqrt(scale)
        is_small = self._data.matrix.n * self._root.shape[1] <= _HELD_CELLS
        self._held = list(whitened(self._data.matrix, self._root)) if is_small else None
        self._at_fit = self._evaluate(np.zeros(self._root.shape[1]))
        # The fit may have had a loose tolerance, or been in float32.
        self._best = self._minimise(self._at_fit, np.eye(self._root.shape[1]))
        self._visited: dict[tuple[int, ...], list[np.ndarray]] = {}  # maxima, by the columns held

    def ratio(self, columns: Iterable[int], value: float | np.ndarray = 0.0, restarts: bool = True) -> float:
        """The statistic with the coefficients of estimable `columns` held at `value`. Infinite if no model can.

        Without `restarts`, it follows the local maximum of the earlier call that was nearest.
        """
        held = list(columns)
        axes, triangle = np.linalg.qr(self._root[held].T, mode="complete")
        fixed, free = np.split(axes, [len(held)], axis=1)
        gaps = value - self._training.estimate.params[held]
        nearest = fixed @ scipy.linalg.solve_triangular(triangle[: len(held)], gaps, trans="T")

        def restricted(position: np.ndarray) -> _Point | None:
            return self._evaluate(nearest + free @ (free.T @ position))

        visited = self._visited.setdefault(tuple(held), [np.zeros(len(axes))])
        closest = sorted(visited, key=lambda position: np.linalg.norm(fixed.T @ (position - nearest)))
        start = restricted(closest[0])
        if start is None:
            try:
                start = restricted(self._unpenalised(held, value))
            except NoValidStart:
                return np.inf
        others = [*closest[1:_NEIGHBOURS], *self._restarts(held, value)] if restarts else []
        optimum = self._best_from([start, *map(restricted, others)], free)
        if optimum is not None:
            visited.append(optimum.position)
        return self._statistic(optimum)

    def forget(self) -> None:
        """Keep only the latest maximum of each restriction, so that `ratio` follows it."""
        for visited in self._visited.values():
            del visited[:-1]

    def nested_ratio(self, smaller: Refitter) -> float:
        """The statistic for a smaller model, whose linear predictors this one can reproduce."""
        assert smaller.estimate.root is not None
        matrix = smaller.checked_data.matrix
        moves = [self._coordinates(matrix.times(column)) for column in smaller.estimate.root.T]
        free = np.linalg.qr(np.reshape(moves, (len(moves), self._root.shape[1])).T)[0]
        own = self._coordinates(smaller.estimate.predictor - self._training.estimate.predictor)
        others = [own + free @ (free.T @ (position - own)) for position in [0 * own, *self._restarts([], 0)]]
        return self._statistic(self._best_from(map(self._evaluate, [own, *others]), free))

    def _restarts(self, held: list[int], value: float | np.ndarray) -> list[np.ndarray]:
        """Further starts, where the penalty matters enough to give several local maxima, as under separation.

        In the first two, the other coefficients are as fitted and at zero. The last is further along the fit.
        """
        if self._at_fit is None or np.linalg.norm(self._at_fit.penalty_gradient) < _SLIGHT_PENALTY:
            return []
        params = self._training.estimate.params
        targets = np.outer([1, 0, 3], params)
        targets[:2, held] = value
        return [self._coordinates(self._data.matrix.times(target - params)) for target in targets]

    def _best_from(self, starts: Iterable[_Point | None], free: np.ndarray) -> _Point | None:
        optima = (self._minimise(start, free) for start in starts)
        return min(filter(None, optima), key=lambda optimum: optimum.value, default=None)

    def _statistic(self, optimum: _Point | None) -> float:
        if optimum is None or self._best is None:
            return np.nan
        return max(2 * (optimum.value - self._best.value), 0)

    def _unpenalised(self, held: list[int], value: float | np.ndarray) -> np.ndarray:
        """The restricted maximum of the plain likelihood, for a start at which every mean is valid."""
        data = self._data
        estimate = self._training.estimate
        params = np.zeros(len(estimate.params))
        params[held] = value
        offset = data.offset + data.matrix.times(params)
        free = estimate.estimable.copy()
        free[held] = False
        other = self._training.fit(replace(data, offset=offset, free=free))
        return self._coordinates(data.matrix.times(other.params) + offset - estimate.predictor)

    def _blocks(self) -> Iterable[tuple[Rows, np.ndarray]]:
        """Runs of rows of Z = X R."""
        blocks = whitened(self._data.matrix, self._root) if self._held is None else self._held
        return ((rows, z[:, 0]) for rows, z in blocks)

    def _coordinates(self, shift: np.ndarray) -> np.ndarray:
        """The u that moves the linear predictor by `shift`, from weighted least squares."""
        assert self._at_fit is not None
        weighted = self._at_fit.weights * shift
        pulled = self._data.devices.sum(sum(weighted[rows] @ z for rows, z in self._blocks()))
        return np.linalg.solve(self._at_fit.information, pulled)

    def _evaluate(self, position: np.ndarray) -> _Point | None:
        """The objective, or None where some mean is invalid or the information is singular.

        With working weights W and I = Z'WZ, the penalty -log det(I) / 2 has the gradient -sum(W'_i q_i z_i) / 2,
        where q_i = z_i' I^-1 z_i.
        """
        data = self._data
        fitted = self._training.estimate.predictor
        predictor = np.array(fitted)
        for rows, z in self._blocks():
            predictor[rows] += z @ position
        terms = self._weights * np.array(rowwise(_row, self._training.likelihood, data.t, predictor, fitted))
        if data.devices.any(~np.isfinite(terms)):
            return None
        losses, slopes, weights, weight_slopes = terms
        information = data.devices.sum(sum((z.T * weights[rows]) @ z for rows, z in self._blocks()))
        try:
            factor = np.linalg.cholesky(information)
        except np.linalg.LinAlgError:
            return None
        inverse = np.linalg.inv(factor)
        gradients = np.zeros((2, len(position)))
        for rows, z in self._blocks():
            variances = ((z @ inverse.T) ** 2).sum(1)
            gradients += np.array([slopes[rows], -weight_slopes[rows] * variances / 2]) @ z
        loss_gradient, penalty_gradient = data.devices.sum(gradients)
        value = data.sum(losses) - np.log(np.diag(factor)).sum()
        return _Point(position, value, loss_gradient + penalty_gradient, penalty_gradient, weights, information)

    def _minimise(self, point: _Point | None, free: np.ndarray) -> _Point | None:
        """Descend from `point` along the orthonormal columns of `free`, by steps of limited length."""
        secants: list[tuple[np.ndarray, np.ndarray]] = []
        radius = _FIRST_RADIUS
        for _ in range(_MAX_STEPS):
            if point is None:
                return None
            hessian = _secant_hessian(free.T @ point.information @ free, secants[-_SECANTS:])
            step = -free @ np.linalg.solve(hessian, free.T @ point.gradient)
            decrease = -point.gradient @ step / (1 + abs(point.value))
            if decrease <= _CONVERGED:
                return point
            length = np.linalg.norm(step)
            moved = self._search(point, step * min(radius / length, 1))
            if moved is None:
                return point if decrease <= _STALLED else None
            step = moved.position - point.position
            radius = max(2 * float(np.linalg.norm(step)), _FIRST_RADIUS)
            secants.append((free.T @ step, free.T @ (moved.penalty_gradient - point.penalty_gradient)))
            point = moved
        return None

    def _search(self, point: _Point, step: np.ndarray) -> _Point | None:
        """Halve the step until the objective falls by enough."""
        for _ in range(_MAX_HALVINGS):
            moved = self._evaluate(point.position + step)
            if moved is not None and moved.value - point.value <= _SUFFICIENT * point.gradient @ step:
                return moved
            step = step / 2
        return None


def is_affordable(data: Data) -> bool:
    """Whether every coefficient can be profiled in well under a minute, and by this process alone."""
    columns = len(data.free)
    work = (data.n_rows + _OVERHEAD_ROWS) * (columns**2 + _ROW_WORK) * columns
    return work <= _MOST_WORK and not data.devices.spans_processes


def tests(training: Refitter, scale: float, terms: Sequence[Sequence[int]]) -> list[tuple[float, int]]:
    """For each set of columns, the statistic for their coefficients being zero, and how many are estimable."""
    estimable = [[j for j in columns if training.estimate.estimable[j]] for columns in terms]
    if not scale > 0:
        return [(np.nan, len(columns)) for columns in estimable]
    likelihood = PenalisedLikelihood(training, scale)
    return [(likelihood.ratio(columns) if columns else np.nan, len(columns)) for columns in estimable]


def _secant_hessian(information: np.ndarray, secants: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """The information, with BFGS updates for the penalty's curvature, which would cost n p^3 to form.

    Each secant is a step, and the change that it made in the penalty's gradient.
    """
    hessian = information
    for step, penalty_change in secants:
        change = information @ step + penalty_change
        predicted = hessian @ step
        if change @ step > 0:  # the penalty need not be convex
            hessian = hessian + np.outer(change, change) / (change @ step)
            hessian -= np.outer(predicted, predicted) / (predicted @ step)
    return hessian
