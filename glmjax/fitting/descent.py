"""Gets the solver to the optimum: a start that is valid, a pilot on many rows, and remedies where it sticks."""

from dataclasses import replace

import numpy as np

from glmjax.designs.basis import Basis, choose_basis
from glmjax.designs.pieces import SMALL_ROWS
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.executor import Executor, Solution
from glmjax.fitting.restarts import by_component, is_convex, reweighted
from glmjax.fitting.separation import corners
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.rowwise import rowwise
from glmjax.solver import start as starts
from glmjax.solver.linalg import inflation
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import is_better
from glmjax.solver.row import row_terms
from glmjax.solver.status import Status

_DEAR_PASS = 2**24  # rows times coefficients from which it pays to leave the last step unchecked
NEAR_WALL = 1e-5  # a row this close to a wall, as a share of the rows' mean distance, may be pressing on it

constant_predictor, edge_predictors = quick_jit(starts.constant_predictor), quick_jit(starts.edge_predictors)


class NoValidStart(ValueError):
    """No coefficients give every row a valid mean."""


def condition_limit(data: Data, settings: Settings) -> float:
    """The condition number of the Gram matrix above which the columns are orthonormalised."""
    if data.n_rows <= SMALL_ROWS and not data.matrix.slots:
        return 0
    # Orthonormalising makes coded factors dense, so they are allowed to cost more digits.
    return np.finfo(settings.dtype).eps ** (-0.6 if data.matrix.slots else -0.4)


def nudged(executor: Executor, likelihood: Likelihood, share: float) -> Executor:
    """Move each response a little towards the mean. No row is then on an edge, so walls repel and no
    coefficient runs to infinity."""
    data = executor.data
    return executor.with_rows(t=data.t + share * (np.asarray(constant_predictor(likelihood, data.mean)[1]) - data.t))


def default_start(executor: Executor, likelihood: Likelihood) -> np.ndarray:
    """The coefficients nearest to a constant mean."""
    data, basis = executor.data, executor.basis
    target = np.asarray(constant_predictor(likelihood, data.mean)[0])
    start = np.zeros(data.free.shape)
    has_offset = data.devices.any(data.offset)
    if data.intercept:
        level = target - data.average(data.offset) if has_offset else target
        start[0] = np.where(basis.estimable[0], level, 0)
    if basis.groups and (has_offset or not (data.intercept and basis.estimable[0].all())):
        gap = target - data.offset - (start[0] if data.intercept else 0)
        start += basis.least_squares(data.devices.sum(data.matrix.rmatvec((gap.T * data.weights).T)))
    return basis.inner(start)


def _valid_start(executor: Executor, objective: Objective, start: np.ndarray) -> np.ndarray:
    """Begin with an extra offset that makes the mean constant, and take it away as the fit allows."""
    data, likelihood = executor.data, objective.likelihood
    gap = np.asarray(constant_predictor(likelihood, data.mean)[0]) - executor.predictor(start)
    inside, left, stride = nudged(executor, likelihood, 0.1), 1.0, 0.0
    for _ in range(200):
        share = max(left - stride, 0)
        solution = inside.with_rows(offset=data.offset + share * gap).minimise(objective, start)
        if solution.status == Status.INVALID:
            stride /= 4
            if stride < 1e-9 * left:
                break
            continue
        start, left, stride = solution.params, share, min(2 * stride or share, share)
        if left == 0:
            return start
    hint = f" {likelihood.family.validity_hint}" if likelihood.family.validity_hint else ""
    raise NoValidStart(
        f"No coefficients give every row a valid mean under family {likelihood.family.name} and the "
        f"{likelihood.link_name} link. Add an intercept, check the offset, or choose another link.{hint}"
    )


def descend(
    executor: Executor, objective: Objective, start: np.ndarray | None = None, metric: np.ndarray | None = None
) -> Solution:
    """Minimise from `start`. A loss that is not convex is minimised from the responses too, and the lower end kept."""
    likelihood = objective.likelihood
    solution = _descend_locally(executor, objective, start, metric)
    if likelihood.linear or objective.diagonal or solution.status == Status.MAX_ITER or is_convex(likelihood):
        return solution
    level = np.asarray(constant_predictor(likelihood, executor.data.mean)[0])
    second = executor.minimise(objective, executor.response_start(likelihood, level))
    return second if is_better(second, solution) else solution


def _descend_locally(
    executor: Executor, objective: Objective, start: np.ndarray | None, metric: np.ndarray | None = None
) -> Solution:
    """Minimise from `start`, or from the default start if there is none or it leads nowhere."""
    watch, given = objective.firth is None, None
    if start is not None:
        given = executor.minimise(objective, start, metric, watch)
        if given.status == Status.CONVERGED:
            return given
    start = default_start(executor, objective.likelihood)
    solution = executor.minimise(objective, start, None, watch)
    if solution.status == Status.INVALID:
        solution = executor.minimise(objective, _valid_start(executor, objective, start), None, watch)
    if solution.status == Status.BOUNDARY and solution.n_iter and start.ndim > 1:
        again = by_component(executor, objective, start)
        solution = again if is_better(again, solution) else solution
    if given is not None and given.status == solution.status == Status.MAX_ITER:
        return given
    return solution


def prepare(data: Data, objective: Objective, settings: Settings, pilot: bool) -> tuple[Executor, Solution | None]:
    """Choose coordinates. With many rows a sample does that, and its own fit, the `pilot`, is a start."""
    if data.wide:
        used = data.devices.sum(data.matrix.total(lambda _, x: abs(x).sum(0))) > 0
        estimable = (data.free.T & used).T
        aliasing = (data.free & ~estimable) * np.random.default_rng(0).uniform(1, 2, data.free.shape)
        return Executor(data, Basis(estimable, estimable, aliasing), settings), None
    limit = condition_limit(data, settings)
    sample = data.sample() if settings.method.second_order and objective.firth is None else None
    basis = None if sample is None else choose_basis(sample.matrix, sample.weights, data.free, data.devices, limit)
    # A sample can miss a rare level. It is only ever a start, so then go without it.
    if sample is None or basis is None or not basis.full_rank:
        return Executor(data, choose_basis(data.matrix, data.weights, data.free, data.devices, limit), settings), None
    share = sample.total_weight / data.total_weight
    executor = Executor(data, basis.scaled(1 / share), settings)
    # Sampling noise puts the pilot's optimum about this many of its standard errors away in any case.
    rough = Executor(sample, basis, replace(settings, tol=data.free.size**0.5 / 4, max_iter=30, progress=False))
    if data.n_rows * data.free.size >= _DEAR_PASS:
        executor.column_max_abs = (basis.free.T * rough.largest_entries()).T
    if not pilot:
        return executor, None
    rough = nudged(rough, objective.likelihood, sample.n_rows**-0.5)
    found = rough.minimise(objective, default_start(rough, objective.likelihood), watch_drift=False)
    return executor, found._replace(metric=found.metric * share**0.5) if found.status == Status.CONVERGED else None


def _wall_gaps(executor: Executor, likelihood: Likelihood, predictor: np.ndarray) -> list[tuple[float, float]]:
    """For each wall that the link can reach: its least distance from a row on that edge, and the mean distance."""
    if likelihood.linear:
        return []
    data, domain, found = executor.data, likelihood.family.domain, []
    assert domain is not None
    for edge, wall in zip((domain.mean_lower, domain.mean_upper), np.asarray(edge_predictors(likelihood)), strict=True):
        if np.isfinite(wall):
            gaps = abs(predictor - wall)
            least = data.devices.each(gaps[data.t == edge].min(initial=np.inf)).min()
            found.append((float(least), float(data.average(gaps))))
    return found


def presses_on_wall(executor: Executor, likelihood: Likelihood, predictor: np.ndarray) -> bool:
    """Whether some row's mean is all but on the edge of the valid range, at a finite linear predictor."""
    return any(least <= NEAR_WALL * mean for least, mean in _wall_gaps(executor, likelihood, predictor))


def _approach_wall(executor: Executor, objective: Objective, stuck: Solution) -> Solution:
    """Follow the optima of ever less nudged responses, as an interior-point method follows its path."""
    likelihood, n_iter, last = objective.likelihood, stuck.n_iter, np.finfo(executor.settings.dtype).eps ** 0.75
    path: list[Solution] = []
    for share in np.geomspace(1e-1, last, 12):
        found = _descend_locally(nudged(executor, likelihood, share), objective, path[-1].params if path else None)
        if found.status != Status.CONVERGED:
            if share > last**0.6:
                return stuck._replace(status=Status.MAX_ITER)
            break
        path.append(found)
        n_iter += found.n_iter
    # On the boundary the gap shrinks with the nudge. Inside it settles, however small it is.
    before, after = (_wall_gaps(executor, likelihood, executor.predictor(each.params)) for each in path[-2:])
    if any(new[0] < 0.7 * old[0] for old, new in zip(before, after, strict=True)):
        return path[-1]._replace(status=Status.BOUNDARY, n_iter=n_iter)
    exact = executor.minimise(objective, path[-1].params, watch_drift=False)
    status = Status.CONVERGED if exact.status == Status.CONVERGED else Status.MAX_ITER
    return exact._replace(status=status, n_iter=n_iter + exact.n_iter)


def _information(likelihood: Likelihood, predictor: np.ndarray) -> np.ndarray:
    return row_terms(likelihood, predictor, predictor).expected  # type: ignore[arg-type,return-value]


def _reweigh(executor: Executor, objective: Objective, solution: Solution) -> tuple[Executor, Solution]:
    """Orthonormalise under the working weights, where those differ so much that Cholesky loses digits."""
    data = executor.data
    weights = data.weights * rowwise(_information, objective.likelihood, executor.predictor(solution.params))
    if data.devices.any(~np.isfinite(weights)) or (better := reweighted(executor, weights)) is None:
        return executor, solution
    again = better.minimise(objective, better.basis.inner(executor.basis.outer(solution.params)), watch_drift=False)
    return better, again._replace(n_iter=solution.n_iter + again.n_iter)


def inflation_limit(settings: Settings) -> float:
    return np.finfo(settings.dtype).eps ** -0.55


def looseness_limit(settings: Settings) -> float:
    """The variance of the linear predictors, summed over the rows, that no separated fit stays under."""
    return min(1e5, 0.01 / settings.tol**2)


def is_tight(executor: Executor, likelihood: Likelihood, solution: Solution) -> bool:
    """Whether the fit converged with every linear predictor well determined, so that it is surely the optimum."""
    data, basis = executor.data, executor.basis
    if solution.status != Status.CONVERGED or data.wide:
        return False
    mean_squares = np.ones(basis.free.shape)
    if basis.transform is None:
        mean_squares = (mean_squares.T * basis.groups[0][1].norms ** 2 / data.total_weight).T
    variances = np.einsum("ij,ij->i", solution.metric, solution.metric)
    # A perfect fit has no dispersion to go by, so the unscaled variance counts too.
    scale = max(solution.pearson / data.nobs, 1) if likelihood.family.dispersion else 1
    return scale * (mean_squares * basis.free).ravel() @ variances * data.n_rows < looseness_limit(executor.settings)


def settle(executor: Executor, objective: Objective, solution: Solution) -> tuple[Executor, Solution, np.ndarray]:
    """Finish a fit that is known not to be separated. Returns the linear predictor too."""
    likelihood, scalar = objective.likelihood, executor.data.t.ndim == 1
    if solution.status == Status.SEPARATED:
        resumed = executor.minimise(objective, solution.params, watch_drift=False)
        # A vector family whose means fill no polytope has no structural test, so its drift is all there is to go by.
        if not scalar and (resumed.metric**2).sum() > 100 * (solution.metric**2).sum() and corners(likelihood) is None:
            resumed = resumed._replace(status=Status.MAX_ITER)
        solution = resumed._replace(n_iter=solution.n_iter + resumed.n_iter)
    predictor = executor.predictor(solution.params)
    found = solution
    pressing = presses_on_wall(executor, likelihood, predictor)
    can_reweigh = scalar and not pressing and objective.ridge is None and not objective.diagonal
    if can_reweigh and (
        solution.status == Status.BOUNDARY or not inflation(solution.metric) < inflation_limit(executor.settings)
    ):
        executor, solution = _reweigh(executor, objective, solution)
    if pressing or solution.status == Status.BOUNDARY:
        solution = _approach_wall(executor, objective, solution)
    return executor, solution, predictor if solution is found else executor.predictor(solution.params)
