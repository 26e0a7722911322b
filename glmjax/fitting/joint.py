"""One joint model, from checked data to estimates: the highest maximum found, or its limit where there is none."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import choose_coordinates, constant_coefficients
from glmjax.fitting.errors import NoValidStart, Unfittable
from glmjax.fitting.executor import Executor
from glmjax.fitting.joint_limits import collect_jointly, is_ordinary, limit_of, near_edges
from glmjax.fitting.restarts import resumed
from glmjax.fitting.result import Estimate
from glmjax.runtime.precision import on_host
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import is_better
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_LIMIT_TOL = 1e-6  # a run towards a limit goes on to at least this `tol`, or until it is seen to drift
_ENOUGH_STEPS = 50  # after which a run is not merely short of iterations


def fit_jointly(data: Data, likelihood: JointLikelihood, settings: Settings, start: np.ndarray | None) -> Estimate:
    """Fit by maximum likelihood over all the predictors. A NaN in `start` takes the default."""
    with on_host(), np.errstate(all="ignore"):
        _refuse_empty_classes(data, likelihood)
        objective = Objective(likelihood)
        estimable, aliasing = _beside_thresholds(data, likelihood)
        executor, pilot = choose_coordinates(replace(data, free=estimable), objective, settings, start is None)
        run = _from_given_start(executor, objective, start, pilot)
        if run is None or not is_ordinary(executor, likelihood, run):
            run = _better(_from_default_start(executor, objective), run)
        is_cut_short = run.status == Status.MAX_ITER and run.n_iter < _ENOUGH_STEPS
        estimate = collect_jointly(executor, likelihood, run)
        if not (is_ordinary(executor, likelihood, run) or is_cut_short):
            estimate = replace(_look_closer(executor, likelihood, run), solver=estimate.solver, route=estimate.route)
        return replace(estimate, aliasing=estimate.aliasing + aliasing)


def _refuse_empty_classes(data: Data, likelihood: JointLikelihood) -> None:
    """A single fit has named such a class already, but a batch's models share their classes."""
    if likelihood.parameters.thresholds:
        counts = likelihood.family.encoding.with_baseline(data.y, None, data.trials).sum(0)
        if not counts.all():
            raise Unfittable(f"Its class at position {counts.argmin()} is empty, so the thresholds have no estimate.")


def _beside_thresholds(data: Data, likelihood: JointLikelihood) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients and the aliasing that are left, where thresholds stand for the first predictor's intercept."""
    estimable = data.free.copy()
    aliasing = np.zeros(data.free.shape)
    thresholds = np.isin(likelihood.parameters.names, likelihood.parameters.thresholds)
    if thresholds.any() and data.free[0, thresholds].all():
        basis = choose_basis(data.matrix, data.weights, np.r_[True, data.free[1:, 0]], data.devices, np.inf)
        estimable[1:, 0] = basis.estimable[1:]
        aliasing[:, 0] = basis.aliasing
    return estimable, aliasing


def _better(new: Run, old: Run | None) -> Run:
    return new if old is None or old.status == Status.INVALID or is_better(new, old) else old


def _from_given_start(
    executor: Executor, objective: Objective, start: np.ndarray | None, pilot: Run | None
) -> Run | None:
    if start is None:
        return None if pilot is None else executor.minimise(objective, pilot.params, pilot.metric)
    if np.isnan(start).any():
        default = executor.basis.outer(constant_coefficients(executor, objective.likelihood))
        start = np.where(np.isnan(start), default, start)
    return executor.minimise(objective, executor.basis.inner(start * executor.data.free))


def _from_default_start(executor: Executor, objective: Objective) -> Run:
    likelihood = objective.likelihood
    run = executor.minimise(objective, constant_coefficients(executor, likelihood))
    if run.status == Status.INVALID:
        hint = f" {likelihood.family.validity_hint}" if likelihood.family.validity_hint else ""
        raise NoValidStart(
            f"The default start does not give every row a valid distribution under family {likelihood.family.name} "
            f"and the {likelihood.link_name} link. Add an intercept, check the offset, or pass start_params.{hint}"
        )
    return run


def _look_closer(first: Executor, likelihood: JointLikelihood, run: Run) -> Estimate:
    """Look for a higher maximum than that of a run with a symptom. Newton's method in float64 decides."""
    objective = Objective(likelihood)
    settings = first.settings
    exact = replace(settings.for_refit(first.data.free.size), dtype=np.float64, tol=min(settings.tol, _LIMIT_TOL))
    executor = Executor(first.data, first.basis, exact)
    if (settings.method, settings.dtype, settings.tol) != (exact.method, exact.dtype, exact.tol):
        run = resumed(executor, objective, run, watch_drift=True)
    has_crept_to_edge = run.n_iter >= _ENOUGH_STEPS and near_edges(executor, likelihood, run).any()
    if not has_crept_to_edge:
        run = _restarted(executor, likelihood, run)
    if is_ordinary(executor, likelihood, run):
        return collect_jointly(executor, likelihood, run)
    return limit_of(executor, likelihood, run)


def _restarted(executor: Executor, likelihood: JointLikelihood, run: Run) -> Run:
    """The best of `run` and of runs with one predictor back at its default start, after the others have been fitted.

    A step can overshoot into a flat tail, where nothing shows that a higher maximum lies behind it.
    """
    objective = Objective(likelihood)
    default = constant_coefficients(executor, likelihood)
    free = executor.basis.free
    parameters = likelihood.parameters
    first, *later = (np.isin(parameters.names, name) for name in parameters.linked + parameters.shapes)
    starts = [executor.minimise(replace(objective, free=free & first), default).params]
    starts += [np.where(predictor, default, run.params) for predictor in later if (free & predictor).any()]
    for start in starts:
        run = _better(executor.minimise(objective, start), run)
    return run
