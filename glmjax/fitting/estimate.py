"""One model, from checked data to estimates: the optimum, or its limit where there is none."""

from dataclasses import dataclass, replace

import numpy as np

from glmjax.designs.basis import Basis
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting import first_order
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import default_start, descend, is_tight, prepare, presses_on_wall, settle
from glmjax.fitting.executor import Executor, Solution
from glmjax.fitting.restarts import without_loose_rows
from glmjax.fitting.result import Estimate, collect
from glmjax.fitting.separation import Separation, find_separation, joined, spent_rows, tail
from glmjax.fitting.shape_fit import fit_shapes
from glmjax.fitting.unfactorised import undetermined
from glmjax.penalties import Firth
from glmjax.runtime.precision import on_host
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.directions import lbfgs
from glmjax.solver.objective import Objective
from glmjax.solver.status import Status

PUSH = 40  # a linear predictor this far out is at its limit, to within rounding
_ON_EDGE = 1e-6  # a fitted mean this near to an edge of its range is on it, even in float32


def estimate(data: Data, likelihood: Likelihood, settings: Settings, start: np.ndarray | None = None) -> Estimate:
    """Fit by maximum likelihood, or with Firth's penalty."""
    with on_host():
        if (
            start is None
            and first_order.suits(data, settings)
            and (quick := _without_hessian(data, likelihood, settings))
        ):
            return quick
        objective = Objective(likelihood, diagonal=data.wide)
        if isinstance(settings.penalty, Firth):
            objective = replace(objective, firth=1.0)  # type: ignore[arg-type]
        executor, pilot = prepare(data, objective, settings, pilot=start is None)
        if start is not None:
            solution = descend(executor, objective, executor.basis.inner(start))
        elif objective.firth is not None and likelihood.family.dispersion:
            solution = descend(executor, replace(objective, firth=None))
        else:
            solution = descend(executor, objective, *(() if pilot is None else pilot[:2]))

        if objective.firth is None:
            executor, solution, separation = _optimum_or_separation(executor, objective, solution)
            if separation is not None:
                return _limit(executor, likelihood, solution, separation)
        if objective.firth is not None and likelihood.family.dispersion:
            objective, solution = _match_dispersion(executor, objective, solution)
        executor, solution, predictor = settle(executor, objective, solution)
        if _all_on_edge(data, likelihood, predictor):
            solution = solution._replace(status=Status.BOUNDARY)

        def refit(likelihood: Likelihood) -> Estimate:
            nonlocal executor, solution
            moved = replace(objective, likelihood=likelihood)
            executor, solution, predictor = settle(executor, moved, descend(executor, moved, solution.params))
            return collect(executor, likelihood, solution, predictor)

        found = collect(executor, likelihood, solution, predictor)
        found = fit_shapes(data, found, settings, refit) if settings.estimated else found
        return _judge_wide(executor, found) if data.wide and found.status == Status.CONVERGED else found


def _all_on_edge(data: Data, likelihood: Likelihood, predictor: np.ndarray) -> bool:
    """Whether every response is on one edge of the range, and every fitted mean has joined it.

    `settle` cannot tell, as it measures a row's distance from the edge against the other rows'.
    """
    if likelihood.linear:
        return False
    domain = likelihood.family.domain
    assert domain is not None
    if all(data.devices.any(data.t != edge) for edge in (domain.mean_lower, domain.mean_upper)):
        return False
    return not data.devices.any(abs(rowwise(Likelihood.mean, likelihood, predictor) - data.t) > _ON_EDGE)


def _judge_wide(executor: Executor, found: Estimate) -> Estimate:
    """Without a factorisation nothing can be dropped, so withhold every estimate that is not determined."""
    data = executor.data
    if executor.settings.dtype != np.float64:
        executor = Executor(data, executor.basis, replace(executor.settings, dtype=np.float64))
    aliasing = undetermined(executor, np.ones(data.matrix.n, bool))
    if (confounded := aliasing != 0).any():
        found = replace(found, confounded=confounded, aliasing=found.aliasing + aliasing)
    spent = spent_rows(data, found.likelihood, found.predictor)
    if not data.devices.any(spent) or not (runs := (undetermined(executor, ~spent) != 0) & ~confounded).any():
        return found
    # The fit has already gone as far as makes any difference, so no direction is left to follow.
    none = np.zeros(runs.shape)
    separation = Separation(none, none, np.where(runs, np.nan, 0), none > 0, spent)
    return replace(found, status=Status.SEPARATED, separation=separation)


def _without_hessian(data: Data, likelihood: Likelihood, settings: Settings) -> Estimate | None:
    """Fit by L-BFGS. None if the fit shows any symptom, which Newton's route then has to judge."""
    steps = min(settings.max_iter, first_order.MAX_STEPS)
    executor = Executor(data, Basis.plain(data.free), replace(settings, method=lbfgs(), max_iter=steps), hessian=False)
    solution = executor.minimise(Objective(likelihood, diagonal=True), default_start(executor, likelihood))
    if solution.status != Status.CONVERGED:
        return None
    predictor = executor.predictor(solution.params)
    variances = rowwise(tail, likelihood, np.array([predictor.min(), np.median(predictor[::64]), predictor.max()]))[1]
    if not variances.min() > 1e-6 * variances[1] or presses_on_wall(executor, likelihood, predictor):
        return None

    found = collect(executor, likelihood, solution, predictor)
    return replace(found, known_root=_DeferredRoot(data, found, settings))


@dataclass
class _DeferredRoot:
    data: Data
    found: Estimate
    settings: Settings
    root: np.ndarray | None = None

    def __call__(self) -> np.ndarray:
        if self.root is None:
            again = estimate(self.data, self.found.likelihood, self.settings, self.found.params)
            if again.root is None or not np.allclose(
                again.predictor, self.found.predictor, atol=1e-6 + 10 * self.settings.tol
            ):
                raise ValueError("X was changed after the fit, and standard errors need it as it was. Fit again.")
            self.root = again.root
        return self.root


def _optimum_or_separation(
    executor: Executor, objective: Objective, solution: Solution
) -> tuple[Executor, Solution, Separation | None]:
    """Account for loose rows: they are separated, or else they may have stopped the fit early."""
    likelihood = objective.likelihood
    separation = _look_for_separation(executor, likelihood, solution)
    if separation is not None or executor.data.wide or is_tight(executor, likelihood, solution):
        return executor, solution, separation
    executor, better = without_loose_rows(executor, objective, solution, default_start(executor, likelihood))
    return executor, better, None if better is solution else _look_for_separation(executor, likelihood, better)


def _look_for_separation(executor: Executor, likelihood: Likelihood, solution: Solution) -> Separation | None:
    """Run the structural test if the fit gives cause: it drifted, stuck, or left a direction unconstrained."""
    if is_tight(executor, likelihood, solution):
        return None
    data, basis, settings = executor.data, executor.basis, executor.settings
    scale = solution.pearson / data.nobs if likelihood.family.dispersion else 1.0
    at_infimum = solution.status in (Status.CONVERGED, Status.SEPARATED) and settings.tol <= 1e-4
    params = basis.outer(solution.params)
    return find_separation(data, likelihood, basis.estimable, params, at_infimum and not data.wide, max(scale, 1e-300))


def _limit(executor: Executor, likelihood: Likelihood, solution: Solution, separation: Separation) -> Estimate:
    """Hold the runaway coefficients far out, and fit the others to the rows that still depend on them."""
    data, basis = executor.data, executor.basis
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
        found = estimate(rest, likelihood, executor.settings, params)
    else:
        nothing = np.zeros((params.size, 0))
        found = Estimate(likelihood, params, nothing, rest.free, basis.aliasing, rest.t, Status.CONVERGED, 0, 0.0)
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
        separation=separation if found.separation is None else joined(separation, found.separation, data, likelihood),
    )


def _match_dispersion(executor: Executor, objective: Objective, solution: Solution) -> tuple[Objective, Solution]:
    """Firth's penalty is multiplied by the dispersion, so iterate to Pearson's estimate at the optimum."""
    separation = _look_for_separation(executor, objective.likelihood, solution)
    if separation is not None and not executor.data.devices.any(~separation.lost):
        raise ValueError(
            f"Every row is separated, so the dispersion of family {objective.likelihood.family.name} is zero and so is "
            "Firth's penalty. Use a family with a fixed dispersion, such as binomial or poisson."
        )
    df_resid = max(executor.data.nobs - executor.basis.estimable.sum(), 1)
    for _ in range(executor.settings.max_iter):
        objective = replace(objective, firth=solution.pearson / df_resid)  # type: ignore[arg-type]
        solution = descend(executor, objective, solution.params)
        if solution.n_iter == 0 or solution.status != Status.CONVERGED:
            return objective, solution
    return objective, solution._replace(status=Status.MAX_ITER)
