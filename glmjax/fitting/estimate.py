"""One model, from checked data to estimates: the optimum, or its limit where there is none."""

from dataclasses import dataclass, replace

import numpy as np

from glmjax.core.exponential.model import Model
from glmjax.core.precision import on_host
from glmjax.core.solver.directions import lbfgs
from glmjax.core.solver.objective import Objective
from glmjax.core.solver.status import Status
from glmjax.fitting import first_order
from glmjax.fitting.basis import Basis
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import default_start, descend, is_tight, prepare, presses_on_wall, settle
from glmjax.fitting.problem import Problem, Solution
from glmjax.fitting.restarts import without_loose_rows
from glmjax.fitting.result import Estimate, collect
from glmjax.fitting.rowwise import rowwise
from glmjax.fitting.separation import Separation, find_separation, joined, spent_rows, tail
from glmjax.fitting.shape_fit import fit_shapes
from glmjax.fitting.unfactorised import undetermined
from glmjax.penalties import Firth

PUSH = 40  # a linear predictor this far out is at its limit, to within rounding
_ON_EDGE = 1e-6  # a fitted mean this near to an edge of its range is on it, even in float32


def estimate(data: Data, model: Model, settings: Settings, start: np.ndarray | None = None) -> Estimate:
    """Fit by maximum likelihood, or with Firth's penalty."""
    with on_host():
        if start is None and first_order.suits(data, settings) and (quick := _without_hessian(data, model, settings)):
            return quick
        objective = Objective(model, diagonal=data.wide)
        if isinstance(settings.penalty, Firth):
            objective = replace(objective, firth=1.0)  # type: ignore[arg-type]
        problem, pilot = prepare(data, objective, settings, pilot=start is None)
        if start is not None:
            solution = descend(problem, objective, problem.basis.inner(start))
        elif objective.firth is not None and model.family.dispersion:
            solution = descend(problem, replace(objective, firth=None))
        else:
            solution = descend(problem, objective, *(() if pilot is None else pilot[:2]))

        if objective.firth is None:
            problem, solution, separation = _optimum_or_separation(problem, objective, solution)
            if separation is not None:
                return _limit(problem, model, solution, separation)
        if objective.firth is not None and model.family.dispersion:
            objective, solution = _match_dispersion(problem, objective, solution)
        problem, solution, predictor = settle(problem, objective, solution)
        if _all_on_edge(data, model, predictor):
            solution = solution._replace(status=Status.BOUNDARY)

        def refit(model: Model) -> Estimate:
            nonlocal problem, solution
            moved = replace(objective, model=model)
            problem, solution, predictor = settle(problem, moved, descend(problem, moved, solution.params))
            return collect(problem, model, solution, predictor)

        found = collect(problem, model, solution, predictor)
        found = fit_shapes(data, found, settings, refit) if settings.estimated else found
        return _judge_wide(problem, found) if data.wide and found.status == Status.CONVERGED else found


def _all_on_edge(data: Data, model: Model, predictor: np.ndarray) -> bool:
    """Whether every response is on one edge of the range, and every fitted mean has joined it.

    `settle` cannot tell, as it measures a row's distance from the edge against the other rows'.
    """
    if model.linear:
        return False
    chart = model.family.chart
    assert chart is not None
    if all(data.devices.any(data.t != edge) for edge in (chart.mean_lower, chart.mean_upper)):
        return False
    return not data.devices.any(abs(rowwise(Model.mean, model, predictor) - data.t) > _ON_EDGE)


def _judge_wide(problem: Problem, found: Estimate) -> Estimate:
    """Without a factorisation nothing can be dropped, so withhold every estimate that is not determined."""
    data = problem.data
    if problem.settings.dtype != np.float64:
        problem = Problem(data, problem.basis, replace(problem.settings, dtype=np.float64))
    aliasing = undetermined(problem, np.ones(data.matrix.n, bool))
    if (confounded := aliasing != 0).any():
        found = replace(found, confounded=confounded, aliasing=found.aliasing + aliasing)
    spent = spent_rows(data, found.model, found.predictor)
    if not data.devices.any(spent) or not (runs := (undetermined(problem, ~spent) != 0) & ~confounded).any():
        return found
    # The fit has already gone as far as makes any difference, so no direction is left to follow.
    none = np.zeros(runs.shape)
    separation = Separation(none, none, np.where(runs, np.nan, 0), none > 0, spent)
    return replace(found, status=Status.SEPARATED, separation=separation)


def _without_hessian(data: Data, model: Model, settings: Settings) -> Estimate | None:
    """Fit by L-BFGS. None if the fit shows any symptom, which Newton's route then has to judge."""
    steps = min(settings.max_iter, first_order.MAX_STEPS)
    problem = Problem(data, Basis.plain(data.free), replace(settings, method=lbfgs(), max_iter=steps), hessian=False)
    solution = problem.minimise(Objective(model, diagonal=True), default_start(problem, model))
    if solution.status != Status.CONVERGED:
        return None
    predictor = problem.predictor(solution.params)
    variances = rowwise(tail, model, np.array([predictor.min(), np.median(predictor[::64]), predictor.max()]))[1]
    if not variances.min() > 1e-6 * variances[1] or presses_on_wall(problem, model, predictor):
        return None

    found = collect(problem, model, solution, predictor)
    return replace(found, known_root=_DeferredRoot(data, found, settings))


@dataclass
class _DeferredRoot:
    data: Data
    found: Estimate
    settings: Settings
    root: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        if self.root is None:
            again = estimate(self.data, self.found.model, self.settings, self.found.params)
            if again.root is None or not np.allclose(
                again.predictor, self.found.predictor, atol=1e-6 + 10 * self.settings.tol
            ):
                raise ValueError("X was changed after the fit, and standard errors need it as it was. Fit again.")
            self.root = again.root
        return self.root


def _optimum_or_separation(
    problem: Problem, objective: Objective, solution: Solution
) -> tuple[Problem, Solution, Separation | None]:
    """Account for loose rows: they are separated, or else they may have stopped the fit early."""
    model = objective.model
    separation = _look_for_separation(problem, model, solution)
    if separation is not None or problem.data.wide or is_tight(problem, model, solution):
        return problem, solution, separation
    problem, better = without_loose_rows(problem, objective, solution, default_start(problem, model))
    return problem, better, None if better is solution else _look_for_separation(problem, model, better)


def _look_for_separation(problem: Problem, model: Model, solution: Solution) -> Separation | None:
    """Run the structural test if the fit gives cause: it drifted, stuck, or left a direction unconstrained."""
    if is_tight(problem, model, solution):
        return None
    data, basis, settings = problem.data, problem.basis, problem.settings
    scale = solution.pearson / data.nobs if model.family.dispersion else 1.0
    at_infimum = solution.status in (Status.CONVERGED, Status.SEPARATED) and settings.tol <= 1e-4
    params = basis.outer(solution.params)
    return find_separation(data, model, basis.estimable, params, at_infimum and not data.wide, max(scale, 1e-300))


def _limit(problem: Problem, model: Model, solution: Solution, separation: Separation) -> Estimate:
    """Hold the runaway coefficients far out, and fit the others to the rows that still depend on them."""
    data, basis = problem.data, problem.basis
    params = basis.outer(solution.params)
    held = PUSH * separation.direction
    if separation.null is not None:
        moved = (separation.null @ params[separation.pivots]).reshape(params.shape)
        params, held = params - moved, held + moved
    remaining = np.flatnonzero(~separation.lost)
    rest = replace(data, free=basis.estimable & ~separation.pivots).subset(remaining)
    if data.t.ndim == 1:
        held = np.zeros_like(held)
    else:
        rest = replace(rest, offset=rest.offset + rest.matrix.times(held))
    if rest.n_rows:
        found = estimate(rest, model, problem.settings, params)
    else:
        nothing = np.zeros((params.size, 0))
        found = Estimate(model, params, nothing, rest.free, basis.aliasing, rest.t, Status.CONVERGED, 0, 0.0)
    predictor = data.matrix.times(found.params + held) + data.offset
    if data.t.ndim == 1:
        predictor[separation.lost] = np.copysign(np.inf, data.matrix.times(separation.direction)[separation.lost])
    predictor[remaining] = found.predictor
    return replace(
        found,
        params=found.params + held,
        estimable=basis.estimable,
        aliasing=basis.aliasing,
        predictor=predictor,
        status=Status.MAX_ITER if found.status == Status.MAX_ITER else Status.SEPARATED,
        n_iter=solution.n_iter + found.n_iter,
        separation=separation if found.separation is None else joined(separation, found.separation, data, model),
    )


def _match_dispersion(problem: Problem, objective: Objective, solution: Solution) -> tuple[Objective, Solution]:
    """Firth's penalty is multiplied by the dispersion, so iterate to Pearson's estimate at the optimum."""
    separation = _look_for_separation(problem, objective.model, solution)
    if separation is not None and not problem.data.devices.any(~separation.lost):
        raise ValueError(
            f"Every row is separated, so the dispersion of family {objective.model.family.name} is zero and so is "
            "Firth's penalty. Use a family with a fixed dispersion, such as binomial or poisson."
        )
    df_resid = max(problem.data.nobs - problem.basis.estimable.sum(), 1)
    for _ in range(problem.settings.max_iter):
        objective = replace(objective, firth=solution.pearson / df_resid)  # type: ignore[arg-type]
        solution = descend(problem, objective, solution.params)
        if solution.n_iter == 0 or solution.status != Status.CONVERGED:
            return objective, solution
    return objective, solution._replace(status=Status.MAX_ITER)
