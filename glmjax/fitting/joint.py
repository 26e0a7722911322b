"""One joint model, from checked data to estimates: the highest maximum found, or its limit where there is none."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import choose_coordinates, constant_coefficients
from glmjax.fitting.errors import NoValidStart, Unfittable
from glmjax.fitting.executor import Executor
from glmjax.fitting.joint_limits import Limit, classify, find_limit, losses
from glmjax.fitting.restarts import is_surely_optimum
from glmjax.fitting.result import Estimate, collect
from glmjax.fitting.separation import Separation
from glmjax.runtime.precision import on_host
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import is_better
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_LIMIT_TOL = 1e-6  # a run towards a limit goes on to at least this `tol`, or until it is seen to drift
_LIMIT_ROUNDS = 4  # each uncovers predictors that ran off more slowly than the last
_SAME_LOSS = 1e-6
_FURTHER_STEPS = 3  # over which a variance on its way to infinity grows about e^3 times ...
_GROWTH = 3.0  # ... and so by more than this
_GROWTH_FROM_START = 1e7
_ROUNDINGS = 100
_ENOUGH_STEPS = 50  # after which a run is not merely short of iterations


def fit_jointly(data: Data, likelihood: JointLikelihood, settings: Settings, start: np.ndarray | None) -> Estimate:
    """Fit by maximum likelihood over all the predictors. A NaN in `start` takes the default."""
    with on_host(), np.errstate(all="ignore"):
        _refuse_empty_classes(data, likelihood)
        objective = Objective(likelihood)
        estimable, aliasing = _beside_thresholds(data, likelihood)
        executor, pilot = choose_coordinates(replace(data, free=estimable), objective, settings, start is None)
        run = _from_given_start(executor, objective, start, pilot)
        if run is None or not is_surely_optimum(executor, run):
            run = _better(_from_default_start(executor, objective), run)
        is_cut_short = run.status == Status.MAX_ITER and run.n_iter < _ENOUGH_STEPS
        estimate = _collect(executor, likelihood, run)
        if not (is_surely_optimum(executor, run) or is_cut_short):
            estimate = replace(_look_closer(executor, objective, run), solver=estimate.solver, route=estimate.route)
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


def _collect(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate:
    """A run that did not converge has no maximum to show, whatever stopped it."""
    has_maximum = run.status == Status.CONVERGED and not _rests_on_rounding(executor, run)
    status = Status.CONVERGED if has_maximum else Status.MAX_ITER
    return collect(executor, likelihood, run._replace(status=status), executor.predictor(run.params))


def _rests_on_rounding(executor: Executor, run: Run) -> bool:
    """Whether a row's spread is no more than its predictor's rounding error. That alone then bounds the likelihood."""
    errors = executor.form.root_diagonal(run.metric).reshape(run.params.shape)
    rounding = _ROUNDINGS * np.finfo(float).eps * abs(run.params)
    return bool((errors * np.sqrt(executor.data.total_weight) < rounding)[executor.basis.free].any())


def _look_closer(first: Executor, objective: Objective, run: Run) -> Estimate:
    """Account for a run that drifted, jammed or left a huge variance. Newton's method in float64 decides."""
    likelihood = objective.likelihood
    assert isinstance(likelihood, JointLikelihood)
    settings = first.settings
    exact = replace(settings.for_refit(first.data.free.size), dtype=np.float64, tol=min(settings.tol, _LIMIT_TOL))
    executor = Executor(first.data, first.basis, exact)
    if (settings.method, settings.dtype, settings.tol) != (exact.method, exact.dtype, exact.tol):
        resumed = executor.minimise(objective, run.params)
        run = resumed._replace(n_iter=run.n_iter + resumed.n_iter)
    run = _restarted(executor, objective, run)
    if is_surely_optimum(executor, run):
        return _collect(executor, likelihood, run)
    limit = _at_limit(executor, likelihood, run)
    return _along_ridge(executor, likelihood, run) if limit is None else limit


def _restarted(executor: Executor, objective: Objective, run: Run) -> Run:
    """The best of `run` and of runs with one predictor back at its default start, after the others have been fitted.

    A step can overshoot into a flat tail, where nothing shows that a higher maximum lies behind it.
    """
    default = constant_coefficients(executor, objective.likelihood)
    free = executor.basis.free
    alone = np.arange(free.shape[1]) == 0
    starts = [executor.minimise(replace(objective, free=free & alone), default).params]
    starts += [np.where(later, default, run.params) for later in np.eye(len(alone), dtype=bool)[free.any(0) & ~alone]]
    for start in starts:
        run = _better(executor.minimise(objective, start), run)
    return run


def _at_limit(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate | None:
    """The fit with some predictors at infinity and some coefficients left out, if that is as good as `run`."""
    data = executor.data
    basis = executor.basis
    predictor = executor.predictor(run.params)
    to_match = data.sum(data.weights * losses(data, likelihood, predictor)) + _SAME_LOSS
    guess = basis.outer(run.params)
    infinite = np.full(predictor.shape, np.nan)
    for _ in range(_LIMIT_ROUNDS):
        limit = find_limit(data, classify(data, likelihood, predictor), basis.estimable, guess)
        if limit is None:
            return None
        rest, rest_run = _fit_rest(executor, likelihood, limit, predictor)
        if rest_run.status == Status.INVALID:
            return None
        predictor = rest.predictor(rest_run.params)
        if not data.sum(data.weights * losses(data, likelihood, predictor)) <= to_match:
            return None
        if is_surely_optimum(rest, rest_run) or np.array_equal(limit.infinite, infinite):
            break
        infinite = limit.infinite
    assert limit is not None
    return _with_limit(_along_ridge(rest, likelihood, rest_run), limit, basis.aliasing, run.n_iter)


def _fit_rest(
    executor: Executor, likelihood: JointLikelihood, limit: Limit, predictor: np.ndarray
) -> tuple[Executor, Run]:
    """Fit the coefficients that stay finite, from those nearest to `predictor` in the cells that do."""
    data = executor.data
    free = limit.estimable if limit.separation is None else limit.estimable & ~limit.separation.pivots
    data = replace(data, free=free, offset=data.offset + limit.infinite)
    rest = Executor(data, choose_basis(data.matrix, data.weights, free, data.devices, 0), executor.settings)
    start = np.zeros(free.shape)
    for k in np.flatnonzero(free.any(0)):
        is_used = np.isfinite(predictor[:, k] - data.offset[:, k]) & ~limit.idle[:, k]
        weights = data.weights * is_used
        target = np.where(is_used, predictor[:, k] - data.offset[:, k], 0)
        basis = choose_basis(data.matrix, weights, free[:, k], data.devices, np.inf)
        start[:, k] = basis.least_squares(data.matrix.rmatvec(weights * target))
    return rest, rest.minimise(Objective(likelihood), rest.basis.inner(start))


def _with_limit(of_rest: Estimate, limit: Limit, aliasing: np.ndarray, n_iter: int) -> Estimate:
    separation = limit.separation
    is_edge = limit.is_edge and of_rest.separation is None
    if of_rest.separation is not None:
        ridge = of_rest.separation
        limits = (
            ridge.limits if separation is None else np.where(separation.limits == 0, ridge.limits, separation.limits)
        )
        separation = replace(separation or ridge, limits=limits)
    status = of_rest.status
    if separation is not None and status != Status.MAX_ITER:
        status = Status.BOUNDARY if is_edge else Status.SEPARATED
    return replace(
        of_rest,
        estimable=limit.estimable,
        aliasing=aliasing + limit.aliasing,
        status=status,
        n_iter=n_iter + of_rest.n_iter,
        separation=separation,
        shape_at_bound=status == Status.BOUNDARY,
    )


def _along_ridge(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate:
    """Several predictors may run off together, so that none is at its limit alone. Their variances show which do.

    If the run is drifting, those go on growing. If it has gone as far as rounding allows, they dwarf the start's.
    The fit is left where it is, which is as good as the limit to within the decrement.
    """
    objective = Objective(likelihood)
    here = _collect(executor, likelihood, run)
    if is_surely_optimum(executor, run) or (here.status == Status.MAX_ITER and run.status != Status.SEPARATED):
        return here

    def after_steps(count: int, params: np.ndarray) -> Estimate:
        brief = Executor(executor.data, executor.basis, replace(executor.settings, max_iter=count))
        return _collect(executor, likelihood, brief.minimise(objective, params, watch_drift=False))

    if run.status == Status.SEPARATED:
        before, after, growth = here, after_steps(_FURTHER_STEPS, run.params), _GROWTH
    else:
        before, after, growth = after_steps(0, constant_coefficients(executor, likelihood)), here, _GROWTH_FROM_START
    assert before.root is not None and after.root is not None
    runs_off = ((after.root**2).sum(1) > growth * (before.root**2).sum(1)).reshape(here.params.shape)
    if not runs_off.any() and run.status == Status.SEPARATED:
        resumed = executor.minimise(objective, run.params, watch_drift=False)
        return _collect(executor, likelihood, resumed._replace(n_iter=run.n_iter + resumed.n_iter))
    if not runs_off.any():
        return here
    separation = Separation.without_direction(runs_off, np.zeros(executor.data.matrix.n, bool))
    limits = np.where(runs_off, np.copysign(np.inf, after.params - before.params), 0)
    return replace(here, status=Status.SEPARATED, separation=replace(separation, limits=limits))
