"""Further runs of the solver, where the first may have stopped short of the optimum. See `solver.restarts`."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.fitting.executor import Executor, Solution
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.rowwise import rowwise
from glmjax.solver import restarts
from glmjax.solver.objective import Objective
from glmjax.solver.status import Status

is_convex = quick_jit(restarts.is_convex)


def by_component(executor: Executor, objective: Objective, start: np.ndarray) -> Solution:
    """Fit each component of a vector family alone, and then all.

    Far from the optimum, Newton's direction can lead into an edge of the domain, where ever shorter steps jam.
    """
    count = start.shape[1]
    for alone in np.eye(count, dtype=bool):
        start = executor.minimise(replace(objective, free=executor.basis.free & alone), start).params
    return executor.minimise(objective, start)


def reweighted(executor: Executor, weights: np.ndarray) -> Executor | None:
    """The same problem in coordinates that are orthonormal under `weights`. None if those determine too little."""
    data, old = executor.data, executor.basis
    basis = choose_basis(data.matrix, weights, old.estimable, data.devices, 0)
    if not basis.full_rank:
        return None
    return Executor(data, replace(basis, aliasing=old.aliasing, groups=old.groups), executor.settings)


def _loose_rows(executor: Executor, objective: Objective, solution: Solution) -> np.ndarray:
    with np.errstate(all="ignore"):
        directions = restarts.directions(objective, solution.metric, executor.basis.free.ravel())
        moves = executor.matrix.times(directions.reshape(len(solution.params), -1))
        return restarts.is_loose(moves, solution.dispersion)


def without_loose_rows(
    executor: Executor, objective: Objective, solution: Solution, start: np.ndarray
) -> tuple[Executor, Solution]:
    """Fit the rows that are not loose from `start`, then all rows from there, and keep the better solution.

    This is an active-set method: a loose row is put back if the fit without it does not leave it at its limit.
    """
    data, anywhere = executor.data, executor.data.devices.any
    start = executor.basis.outer(start)
    loose = _loose_rows(executor, objective, solution)
    dropped = restored = np.zeros_like(loose)
    for _ in range(restarts.LOOSE_ROUNDS):
        if not anywhere(dropped != (loose & ~restored)):
            break
        dropped = loose & ~restored
        # Coordinates that the loose rows shaped have lost the other rows' digits. A penalty ties them, though.
        whole = executor if objective.ridge is not None else reweighted(executor, data.weights * ~dropped)
        if whole is None:
            break
        part = whole.with_rows(prior=data.prior * ~dropped)
        found = part.minimise(objective, whole.basis.inner(start))
        loose = dropped | _loose_rows(part, objective, found)
        at_limit = rowwise(restarts.is_at_limit, objective.likelihood, whole.predictor(found.params), data.t)
        restored = restored | (dropped & ~at_limit)
        if anywhere(dropped & restored):
            continue
        again = whole.minimise(objective, found.params)
        if restarts.is_better(again, solution):
            executor, solution = whole, again._replace(n_iter=solution.n_iter + found.n_iter + again.n_iter)
    if data.t.ndim > 1 and anywhere(restored & _loose_rows(executor, objective, solution)):
        # A row can constrain one component and be at its limit in another, which no restart sorts out.
        solution = solution._replace(status=Status.MAX_ITER)
    return executor, solution
