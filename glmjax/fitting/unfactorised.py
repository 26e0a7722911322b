"""The checks of a fit that is too wide to factorise, by conjugate gradients on products with its design.

That method recovers a random vector from its product with a Gram matrix, except for its part in the null space.
"""

from dataclasses import replace

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.errors import NearlyAliased
from glmjax.fitting.executor import Executor
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import Separation, corners, pushed_to_limit
from glmjax.solver.conjugate_gradients import Solution, conjugate_gradients
from glmjax.solver.objective import Objective
from glmjax.solver.row import unit_rows
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import can_reach_edge

_MAX_STEPS = 1000
_RTOL = 1e-7
_ROUNDS = 4  # of refinement
_UNRECOVERED = 1e-5  # an error this large, in a vector with entries of about one, was not recovered
_NULL = 1e-11  # the share of its columns' length that is left of an aliased combination
_NEAR_OPTIMUM = 1e-3  # in standard errors
_VANISHED_LOG_ODDS = 10  # of a row's response against a vertex of the range of means, such as another class


class Gram:
    """X' W X on the free coefficients. `weights` has a number for each row, or a matrix for a vector family."""

    def __init__(self, executor: Executor, weights: np.ndarray) -> None:
        if executor.settings.dtype != np.float64:
            executor = Executor(executor.data, executor.basis, replace(executor.settings, dtype=np.float64))
        self._design = executor.block.design
        self._weights = weights
        self._free = executor.basis.free
        squares = self._design.diagonal(weights if weights.ndim == 1 else weights.diagonal(axis1=1, axis2=2))
        self.lengths = np.sqrt(np.maximum((squares.T * self._free.T).T, 0)).ravel()

    def predict(self, flat: np.ndarray) -> np.ndarray:
        return self._design.predict(flat.reshape(self._free.shape))

    def weigh(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("i,i...->i..." if self._weights.ndim == 1 else "iab,ib->ia", self._weights, values)

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return (self._design.rmatvec(values) * self._free).ravel()

    def times(self, flat: np.ndarray) -> np.ndarray:
        return self.rmatvec(self.weigh(self.predict(flat)))

    def solve(self, right: np.ndarray, floor: float = 0) -> Solution:
        inverse = np.divide(1, self.lengths**2, out=np.zeros_like(right), where=self.lengths > 0)
        return conjugate_gradients(self.times, lambda residual: inverse * residual, right, _RTOL, floor, _MAX_STEPS)

    def null_direction(self) -> np.ndarray:
        """A generic direction that changes no row, or zeros if there is none.

        Raises:
            NearlyAliased: If some direction is neither recovered nor null.
        """
        scale = np.where(self.lengths > 0, self.lengths, 1)
        left = np.random.default_rng(0).normal(size=len(scale)) / scale * self._free.ravel()
        for _ in range(_ROUNDS):
            moves = self.predict(left)
            size = np.sum((scale * left) ** 2)
            is_lost = abs(scale * left) > _UNRECOVERED
            if not is_lost.any() or self._design.sum((moves * self.weigh(moves)).ravel()) <= _NULL**2 * size:
                return (left * is_lost).reshape(self._free.shape)
            left = left - self.solve(self.rmatvec(self.weigh(moves)), np.finfo(float).eps ** 2 * size).values
        raise NearlyAliased(np.flatnonzero(is_lost.reshape(len(self._free), -1).any(1)))


def confirmed(executor: Executor, objective: Objective, run: Run) -> Run:
    """The run, taken on until a Newton step agrees that it has converged.

    The solver measures its distance by the information's diagonal, which is far too short for correlated columns.
    Its steps also jam once separated rows are at their limits.
    """
    data = executor.data
    allowed = max(_NEAR_OPTIMUM, executor.settings.tol) ** 2
    for _ in range(_ROUNDS):
        has_jammed = run.status == Status.BOUNDARY and not can_reach_edge(objective.likelihood)
        if run.status != Status.CONVERGED and not has_jammed:
            return run
        rows = unit_rows(objective.likelihood, executor.predictor(run.params), data.t)
        information = Gram(executor, (rows.expected.T * data.weights).T)
        gradient = information.rmatvec((rows.slope.T * data.weights).T)
        rounding = np.finfo(executor.settings.dtype).eps ** 2 * data.sum(data.weights * rows.loss_size)
        step = information.solve(gradient, rounding).values
        if gradient @ step <= allowed * run.dispersion + rounding:
            return run._replace(status=Status.CONVERGED)
        if has_jammed:
            return run
        again = executor.minimise(objective, run.params - executor.shaped(step), watch_drift=False)
        if again.status == Status.INVALID:
            break
        run = again._replace(n_iter=run.n_iter + 1 + again.n_iter)
    return run._replace(status=Status.MAX_ITER)


def withhold_undetermined(executor: Executor, fitted: Estimate) -> Estimate:
    """Without a factorisation nothing can be dropped, so withhold every estimate that is not determined."""
    data = executor.data
    aliasing = Gram(executor, np.ones(data.matrix.n)).null_direction()
    confounded = aliasing != 0
    if confounded.any():
        fitted = replace(fitted, confounded=confounded, aliasing=fitted.aliasing + aliasing)
    if fitted.status != Status.CONVERGED:
        return fitted
    seen, has_limit = _not_at_limit(executor, fitted.likelihood, fitted.predictor)
    if not data.devices.any(has_limit):
        return fitted
    unsettled = Gram(executor, seen).null_direction()
    diverging = (unsettled != 0) & ~confounded
    if not diverging.any():
        return fitted
    separation = Separation.without_direction(diverging, has_limit & (seen.ndim == 1))
    return replace(fitted, status=Status.SEPARATED, separation=replace(separation, unsettled=unsettled))


def _not_at_limit(executor: Executor, likelihood: Likelihood, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Weights that keep each row's predictors from moving, except towards a limit; and the rows that are near one."""
    data = executor.data
    if data.t.ndim == 1:
        is_pushed = pushed_to_limit(data, likelihood, predictor)
        return 1.0 - is_pushed, is_pushed
    n, k = predictor.shape
    weights = np.zeros((n, k, k))
    is_pushed = np.zeros(n, bool)
    vertices = corners(likelihood)
    for vertex in () if vertices is None else vertices:
        contrasts = data.t - vertex
        has_vanished = np.einsum("nk,nk->n", contrasts, predictor) > _VANISHED_LOG_ODDS
        weights += np.einsum("n,na,nb->nab", ~has_vanished, contrasts, contrasts)
        is_pushed |= has_vanished
    return weights, is_pushed
