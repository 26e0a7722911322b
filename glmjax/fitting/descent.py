"""Gets the solver to an optimum: coordinates, a start that is valid, and a pilot fit on many rows."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import Basis, choose_basis
from glmjax.designs.kernels import Dense, Stored
from glmjax.designs.matrix import Matrix
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.errors import NoValidStart
from glmjax.fitting.executor import Executor
from glmjax.fitting.restarts import by_component
from glmjax.fitting.separation import corners
from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values, namespace
from glmjax.runtime.compilation import compiled
from glmjax.solver.joint_start import joint_start
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import is_better, is_convex, response_start
from glmjax.solver.start import constant_predictor, constant_start, towards_mean
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import can_reach_edge, is_stuck
from glmjax.solver.valid_start import valid_start

# Powers of eps: the condition numbers of the Gram matrix above which the columns are orthonormalised.
# That makes coded factors dense, so they are allowed to cost more digits.
_DENSE_CONDITION = -0.4
_CODED_CONDITION = -0.6
_PILOT_MAX_ITER = 30
_OFFSET_SHARES = (0, 1 / 16, 1 / 4, 1 / 2)


def _condition_limit(data: Data, settings: Settings) -> float:
    if data.n_rows <= sizes.SMALL_ROWS and not data.matrix.slots:
        return 0
    return np.finfo(settings.dtype).eps ** (_CODED_CONDITION if data.matrix.slots else _DENSE_CONDITION)


def shrink_responses(executor: Executor, likelihood: Likelihood, fraction: float) -> Executor:
    """The same design, with its responses moved `towards_mean`."""
    return executor.with_rows(t=towards_mean(likelihood, executor.data.t, executor.data.mean, fraction))


def constant_coefficients(executor: Executor, likelihood: Likelihood) -> np.ndarray:
    """The coefficients nearest to a constant mean."""
    if isinstance(likelihood, JointLikelihood):
        return executor.shaped(joint_start(executor.block, likelihood, executor.data.mean, executor.basis.free.ravel()))
    level, _ = constant_predictor(likelihood, executor.data.mean)
    return executor.shaped(constant_start(executor.block, level))


def _valid_start(executor: Executor, likelihood: Likelihood, start: np.ndarray) -> np.ndarray:
    objective = Objective(likelihood, executor.basis.free.ravel(), form=executor.form)
    with np.errstate(all="ignore"):
        params, is_valid = valid_start(executor.block, objective, executor.data.mean, start.ravel())
    if is_valid:
        return executor.shaped(params)
    hint = f" {likelihood.family.validity_hint}" if likelihood.family.validity_hint else ""
    raise NoValidStart(
        f"No coefficients give every row a valid mean under family {likelihood.family.name} and the "
        f"{likelihood.link_name} link. Add an intercept, check the offset, or choose another link.{hint}"
    )


def descend(
    executor: Executor, objective: Objective, start: np.ndarray | None = None, metric: np.ndarray | None = None
) -> Run:
    """Minimise from `start`. A loss that is not convex is minimised from the responses too, and the lower end kept."""
    likelihood = objective.likelihood
    run = descend_locally(executor, objective, start, metric)
    if likelihood.linear or not executor.form.is_matrix or run.status == Status.MAX_ITER or is_convex(likelihood):
        return run
    level, _ = constant_predictor(likelihood, executor.data.mean)
    with np.errstate(all="ignore"):
        second_start = response_start(executor.total, likelihood, level, executor.basis.free)
    second = executor.minimise(objective, executor.shaped(second_start))
    return second if is_better(second, run) else run


def descend_locally(
    executor: Executor,
    objective: Objective,
    start: np.ndarray | None,
    metric: np.ndarray | None = None,
    watch_drift: bool = True,
) -> Run:
    """Minimise from `start`, or from the default start if there is none or it leads nowhere."""
    likelihood = objective.likelihood
    from_given = None
    if start is not None:
        from_given = executor.minimise(objective, start, metric, watch_drift)
        if from_given.status == Status.CONVERGED:
            return from_given
    start = constant_coefficients(executor, likelihood)
    run = executor.minimise(objective, start, watch_drift=watch_drift)
    if run.status == Status.INVALID:
        run = executor.minimise(objective, _valid_start(executor, likelihood, start), watch_drift=watch_drift)
    if run.status == Status.BOUNDARY and run.n_iter and start.ndim > 1 and _has_edges(executor, likelihood):
        again = by_component(executor, objective, start)
        run = again if is_better(again, run) else run
    has_jammed = run.status == Status.BOUNDARY and not can_reach_edge(likelihood)
    if (has_jammed or is_stuck(run, executor.settings.method)) and executor.data.devices.any(executor.data.offset):
        again = executor.minimise(objective, _start_by_growing_offset(executor, objective), watch_drift=watch_drift)
        run = again if is_better(again, run) else run
    if from_given is not None and from_given.status == run.status == Status.MAX_ITER:
        return from_given
    return run


def _has_edges(executor: Executor, likelihood: Likelihood) -> bool:
    """Whether a vector family's steps may have jammed on its domain. Without a Hessian, separation jams them too."""
    return executor.form.is_matrix or corners(likelihood) is None


def _start_by_growing_offset(executor: Executor, objective: Objective) -> np.ndarray:
    """Follow the fit as the offset grows from zero. Fitting an outlying offset can put other rows far in a tail."""
    offset = executor.data.offset
    start = constant_coefficients(executor.with_rows(offset=0 * offset), objective.likelihood)
    for share in _OFFSET_SHARES:
        start = executor.with_rows(offset=share * offset).minimise(objective, start).params
    return start


def choose_coordinates(
    data: Data, objective: Objective, settings: Settings, wants_pilot: bool
) -> tuple[Executor, Run | None]:
    """With many rows a sample gives the coordinates, and its own fit, the pilot, is a start."""
    if data.wide:
        return Executor(data, _without_empty_columns(data), settings), None
    limit = _condition_limit(data, settings)
    has_slopes = len(data.free) > data.intercept  # without any, the default start is as good as a pilot
    can_sample = has_slopes and settings.method.second_order and not objective.penalty.reads_information
    sample = data.sample() if can_sample else None
    basis = None if sample is None else choose_basis(sample.matrix, sample.weights, data.free, data.devices, limit)
    # A sample can miss a rare level. It is only ever a start, so then go without it.
    if sample is None or basis is None or not basis.full_rank:
        return Executor(data, choose_basis(data.matrix, data.weights, data.free, data.devices, limit), settings), None

    # Sampling noise puts the pilot's optimum about this many of its standard errors away in any case.
    pilot_tol = data.free.size**0.5 / 4
    on_sample = Executor(sample, basis, replace(settings, tol=pilot_tol, max_iter=_PILOT_MAX_ITER, progress=False))
    column_max_abs = None
    if data.n_rows * data.free.size >= sizes.UNCHECKED_STEP_CELLS:
        column_max_abs = (basis.free.T * data.devices.each(_largest_entries(on_sample.matrix)).max(0)).T
    share = sample.total_weight / data.total_weight
    executor = Executor(data, basis.scaled(1 / share), settings, column_max_abs)
    if not wants_pilot:
        return executor, None
    if not objective.is_joint:  # whose density needs responses that are possible
        on_sample = shrink_responses(on_sample, objective.likelihood, sample.n_rows**-0.5)
    pilot = on_sample.minimise(objective, constant_coefficients(on_sample, objective.likelihood), watch_drift=False)
    return executor, pilot._replace(metric=pilot.metric * share**0.5) if pilot.status == Status.CONVERGED else None


def _without_empty_columns(data: Data) -> Basis:
    """All that can be dropped without a factorisation."""
    is_used = data.devices.sum(data.matrix.total(lambda _, x: abs(x).sum(0))) > 0
    estimable = (data.free.T & is_used).T
    aliasing = (data.free & ~estimable) * np.random.default_rng(0).uniform(1, 2, data.free.shape)
    return Basis(estimable, estimable, aliasing)


def _max_abs(values: Values) -> Values:
    return namespace(values).maximum(values.max(0, initial=0), -values.min(0, initial=0))


def _largest_entries(matrix: Matrix) -> np.ndarray:
    """A bound on the absolute values in each column. Coded or sparse columns share theirs."""

    def largest(values: Values) -> np.ndarray:
        return np.asarray(compiled(_max_abs)(values)) if matrix.on_device else _max_abs(values)

    def of_block(design: Stored) -> np.ndarray:
        if isinstance(design, Dense):
            return np.r_[np.ones(int(design.ones)), largest(design.values)]
        bound = np.full(design.width, largest(design.values.ravel()))
        bound[list(design.dense_at)] = largest(design.dense)
        return bound

    return np.max([of_block(block.design) for block in matrix.solver_blocks(1)], axis=0)
