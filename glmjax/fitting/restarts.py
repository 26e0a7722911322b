"""Further runs of the solver, where the first may have stopped short of the optimum. See `solver.restarts`."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.fitting.executor import Executor
from glmjax.solver import restarts
from glmjax.solver.objective import Objective
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import is_well_determined, predictor_variance


def is_surely_optimum(executor: Executor, run: Run) -> bool:
    """Whether the fit converged with every linear predictor well determined."""
    data = executor.data
    basis = executor.basis
    if run.status != Status.CONVERGED or not executor.form.is_factorised:
        return False
    mean_squares = np.ones(len(basis.free))
    if basis.transform is None:
        mean_squares = basis.groups[0][1].norms ** 2 / data.total_weight
    squared_lengths = (basis.free.T * mean_squares * data.n_rows).T.ravel()
    variance = predictor_variance(run.metric, squared_lengths)
    return bool(is_well_determined(variance, run.pearson, data.nobs, executor.settings.tol))


def resumed(executor: Executor, objective: Objective, run: Run, watch_drift: bool) -> Run:
    """Go on from where `run` ended, and count its steps too."""
    more = executor.minimise(objective, run.params, watch_drift=watch_drift)
    return more._replace(n_iter=run.n_iter + more.n_iter)


def by_component(executor: Executor, objective: Objective, start: np.ndarray) -> Run:
    """Fit each component of a vector family alone, and then all.

    Far from the optimum, Newton's direction can lead into an edge of the domain, where ever shorter steps jam.
    """
    for alone in np.eye(start.shape[1], dtype=bool):
        start = executor.minimise(replace(objective, free=executor.basis.free & alone), start).params
    return executor.minimise(objective, start)


def reweighted(executor: Executor, weights: np.ndarray) -> Executor | None:
    """The same problem in coordinates that are orthonormal under `weights`. None if those determine too little."""
    data = executor.data
    old = executor.basis
    basis = choose_basis(data.matrix, weights, old.estimable, data.devices, 0)
    if not basis.full_rank:
        return None
    return Executor(data, replace(basis, aliasing=old.aliasing, groups=old.groups), executor.settings)


def _row_variances(executor: Executor, run: Run) -> np.ndarray:
    flat = run._replace(params=run.params.ravel())
    with np.errstate(all="ignore"):
        return restarts.row_variances(executor.block, executor.form, flat, executor.basis.free.ravel())


def without_loose_rows(executor: Executor, objective: Objective, run: Run, start: np.ndarray) -> tuple[Executor, Run]:
    """Fit the rows that are not loose from `start`, then all rows from there, and keep the better run.

    This is an active-set method: a loose row is put back if the fit without it does not leave it at its limit.
    """
    data = executor.data
    anywhere = data.devices.any
    start = executor.basis.outer(start)
    loose = restarts.loose_rows(_row_variances(executor, run))
    dropped = restored = np.zeros_like(loose)
    when_left_out = np.zeros(len(loose))
    for _ in range(restarts.LOOSE_ROUNDS):
        if not anywhere(dropped != (loose & ~restored)):
            break
        dropped = loose & ~restored
        # Coordinates that the loose rows shaped have lost the other rows' digits.
        whole = executor if objective.penalty.ties_columns else reweighted(executor, data.weights * ~dropped)
        if whole is None:
            break
        part = whole.with_rows(prior=data.prior * ~dropped)
        partial_run = part.minimise(objective, whole.basis.inner(start))
        variances = _row_variances(whole, partial_run)
        when_left_out = np.where(dropped, variances, when_left_out)
        loose = dropped | restarts.loose_rows(variances)
        at_limit = restarts.rows_at_limit(whole.block, objective.likelihood, partial_run.params)
        restored = restored | (dropped & ~at_limit)
        if anywhere(dropped & restored):
            continue
        again = whole.minimise(objective, partial_run.params)
        if restarts.is_better(again, run):
            executor = whole
            run = again._replace(n_iter=run.n_iter + partial_run.n_iter + again.n_iter)
    if data.t.ndim == 1:
        return executor, run
    uncertain = restarts.uncertain_rows(_row_variances(executor, run), when_left_out, run, executor.settings.tol)
    if anywhere(restored & uncertain):
        # A row can constrain one component and be at its limit in another, which no restart sorts out.
        run = run._replace(status=Status.MAX_ITER)
    return executor, run
