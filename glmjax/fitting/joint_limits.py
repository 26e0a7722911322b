"""The estimate of a joint model at the end of a run: its maximum, or the limit that the run is on its way to."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.exponential.joint import DISPERSION, JointLikelihood
from glmjax.fitting.descent import constant_coefficients
from glmjax.fitting.executor import Executor
from glmjax.fitting.joint_cells import Limit, classify, find_limit, losses
from glmjax.fitting.restarts import is_surely_optimum, resumed
from glmjax.fitting.result import Estimate, collect
from glmjax.fitting.separation import Separation
from glmjax.solver.objective import Objective
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_LIMIT_ROUNDS = 4  # each uncovers predictors that ran off more slowly than the last
_SAME_LOSS = 1e-6
_FURTHER_STEPS = 3  # over which a variance on its way to infinity grows about e^3 times ...
_GROWTH = 3.0  # ... and so by more than this
_GROWTH_FROM_START = 1e7
_NEAR_EDGE = 9.0  # a shape whose predictor is this far from zero is near an edge of its range
_HELD = 12.0  # the predictor at which it is held. Other estimates then differ from the limit's in the fifth digit
_LEVELLED = 0.05  # the most that the loss may fall between those two
_ROUNDINGS = 100  # of a linear predictor: a standard deviation of no more than this is no spread at all


def collect_jointly(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate:
    """A run that did not converge has no maximum to show, whatever stopped it."""
    has_maximum = run.status == Status.CONVERGED and not _rests_on_rounding(executor, run)
    status = Status.CONVERGED if has_maximum else Status.MAX_ITER
    return collect(executor, likelihood, run._replace(status=status), executor.predictor(run.params))


def _rests_on_rounding(executor: Executor, run: Run) -> bool:
    """Whether a row's spread is no more than its predictor's rounding error. That alone then bounds the likelihood."""
    errors = executor.form.root_diagonal(run.metric).reshape(run.params.shape)
    rounding = _ROUNDINGS * np.finfo(float).eps * abs(run.params)
    return bool((errors * np.sqrt(executor.data.n_rows) < rounding)[executor.basis.free].any())


def is_ordinary(executor: Executor, likelihood: JointLikelihood, run: Run) -> bool:
    """Whether a run is surely at a maximum. Near the end of a bounded range, rounding error can pass for curvature."""
    if not is_surely_optimum(executor, run):
        return False
    parameters = likelihood.parameters
    bounded = [name for name in parameters.shapes if np.isfinite(likelihood.range_of(name)).all()]
    return not (bounded and near_edges(executor, likelihood, run)[np.isin(parameters.names, bounded)].any())


def near_edges(executor: Executor, likelihood: JointLikelihood, run: Run) -> np.ndarray:
    """For each predictor, -1 or 1 if it is a shape that is near that edge of its range in every row, and else 0."""
    parameters = likelihood.parameters
    shapes = [name for name in parameters.shapes if name != DISPERSION and np.isfinite(likelihood.range_of(name)).any()]
    predictor = executor.predictor(run.params)
    sides = 1.0 * (predictor > _NEAR_EDGE).all(0) - (predictor < -_NEAR_EDGE).all(0)
    return sides * np.isin(parameters.names, shapes)


def limit_of(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate:
    """Account for a run that drifted, jammed or left a huge variance. It may be an ordinary maximum after all."""
    estimate = _at_limit(executor, likelihood, run) or _along_ridge(executor, likelihood, run)
    if estimate.status == Status.MAX_ITER:
        return _short_of_edge(executor, likelihood, run) or estimate
    return estimate


def _short_of_edge(executor: Executor, likelihood: JointLikelihood, run: Run) -> Estimate | None:
    """A formula may run out of digits as a shape nears an edge. Hold it just short, if the loss has levelled off."""
    data = executor.data
    sides = near_edges(executor, likelihood, run)
    pivots = executor.basis.estimable & (sides != 0)
    if not (sides.any() and data.intercept and pivots[0, sides != 0].all()):
        return None
    params = executor.basis.outer(run.params) * ~pivots
    basis = choose_basis(data.matrix, data.weights, executor.basis.estimable & ~pivots, data.devices, 0)
    runs = []
    for distance in (_NEAR_EDGE, _HELD):
        rest = Executor(replace(data, offset=data.offset + distance * sides), basis, executor.settings)
        runs.append(rest.minimise(Objective(likelihood), basis.inner(params)))
    if runs[1].status != Status.CONVERGED or not 0 < runs[0].loss - runs[1].loss < _LEVELLED:
        return None
    estimate = collect_jointly(rest, likelihood, runs[1])
    held = np.outer(np.arange(len(params)) == 0, _HELD * sides)
    separation = Separation.without_direction(pivots, np.zeros(data.matrix.n, bool))
    return replace(
        estimate,
        params=estimate.params + held,
        estimable=executor.basis.estimable,
        aliasing=executor.basis.aliasing,
        status=Status.BOUNDARY,
        separation=replace(separation, limits=np.where(held, np.copysign(np.inf, held), separation.limits)),
        shape_at_bound=True,
    )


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
    here = collect_jointly(executor, likelihood, run)
    if is_surely_optimum(executor, run) or (here.status == Status.MAX_ITER and run.status != Status.SEPARATED):
        return here

    def after_steps(count: int, params: np.ndarray) -> Estimate:
        brief = Executor(executor.data, executor.basis, replace(executor.settings, max_iter=count))
        return collect_jointly(executor, likelihood, brief.minimise(objective, params, watch_drift=False))

    if run.status == Status.SEPARATED:
        before, after, growth = here, after_steps(_FURTHER_STEPS, run.params), _GROWTH
    else:
        before, after, growth = after_steps(0, constant_coefficients(executor, likelihood)), here, _GROWTH_FROM_START
    assert before.root is not None and after.root is not None
    runs_off = ((after.root**2).sum(1) > growth * (before.root**2).sum(1)).reshape(here.params.shape)
    if not runs_off.any() and run.status == Status.SEPARATED:
        return collect_jointly(executor, likelihood, resumed(executor, objective, run, watch_drift=False))
    if not runs_off.any():
        return here
    separation = Separation.without_direction(runs_off, np.zeros(executor.data.matrix.n, bool))
    limits = np.where(runs_off, np.copysign(np.inf, after.params - before.params), 0)
    return replace(here, status=Status.SEPARATED, separation=replace(separation, limits=limits))
