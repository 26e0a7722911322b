"""One model, from checked data to estimates: the optimum, or its limit where there is none."""

from dataclasses import replace
from functools import partial

import numpy as np

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.absorbed.executor import AbsorbedExecutor
from glmjax.fitting.absorbed.fit import fit_absorbed
from glmjax.fitting.absorbed.split import Split
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.descent import choose_coordinates, constant_coefficients, descend
from glmjax.fitting.dispersion import match_dispersions
from glmjax.fitting.errors import Unfittable
from glmjax.fitting.executor import Executor
from glmjax.fitting.finish import finish, refit
from glmjax.fitting.joint import fit_jointly
from glmjax.fitting.restarts import is_surely_optimum, without_loose_rows
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import INFIMUM_TOL, Separation, find_separation, joined
from glmjax.fitting.shape_fit import shape_errors
from glmjax.fitting.unfactorised import confirmed, withhold_undetermined
from glmjax.runtime.precision import on_host
from glmjax.solver.objective import Objective, Term
from glmjax.solver.state import Run
from glmjax.solver.status import Status

AT_LIMIT = 40  # a linear predictor this far out is at its limit, to within rounding


def fit_unshrunk(data: Data, likelihood: Likelihood, settings: Settings, start: np.ndarray | None = None) -> Estimate:
    """Fit by maximum likelihood, or with a penalty that does not depend on the coordinates, as Firth's."""
    if isinstance(likelihood, JointLikelihood):
        return fit_jointly(data, likelihood, settings, start)
    with on_host():
        if data.effects:
            return fit_absorbed(data, likelihood, settings, start)
        objective = Objective(likelihood, penalty=settings.term)
        executor, pilot = choose_coordinates(data, objective, settings, wants_pilot=start is None)
        needs_dispersion = settings.needs_dispersion(likelihood)
        if start is not None:
            run = descend(executor, objective, executor.basis.inner(start))
        elif needs_dispersion:
            run = descend(executor, replace(objective, penalty=Term()))
        elif pilot is not None:
            run = descend(executor, objective, pilot.params, pilot.metric)
        else:
            run = descend(executor, objective)

        if needs_dispersion:
            objective, run = _match_dispersion(executor, objective, run)
        if not objective.penalty.keeps_finite:
            executor, run, separation = _optimum_or_separation(executor, objective, run)
            if separation is not None:
                return _limit(executor, likelihood, run, separation)
        if executor.form.is_factorised:
            return finish(executor, objective, run)
        return withhold_undetermined(executor, finish(executor, objective, confirmed(executor, objective, run)))


def errors_of_shapes(data: Data, settings: Settings, estimate: Estimate, names: tuple[str, ...]) -> dict[str, float]:
    """The standard errors of the shape parameters `names`, which were estimated with a fit that converged."""
    with on_host():
        executor: Executor
        if data.effects:
            executor = AbsorbedExecutor.of(data, Split.of(data), settings)
        else:
            executor, _ = choose_coordinates(data, Objective(estimate.likelihood), settings, wants_pilot=False)
        return shape_errors(executor, estimate, names, partial(refit, executor))


def _optimum_or_separation(
    executor: Executor, objective: Objective, run: Run
) -> tuple[Executor, Run, Separation | None]:
    """Account for loose rows: they are separated, or else they may have stopped the fit early."""
    likelihood = objective.likelihood
    if is_surely_optimum(executor, run):
        return executor, run, None
    separation = _look_for_separation(executor, likelihood, run)
    if separation is not None or not executor.form.is_factorised:
        return executor, run, separation
    executor, better = without_loose_rows(executor, objective, run, constant_coefficients(executor, likelihood))
    return executor, better, None if better is run else _look_for_separation(executor, likelihood, better)


def _look_for_separation(executor: Executor, likelihood: Likelihood, run: Run) -> Separation | None:
    """Run the structural test if the fit gives cause: it drifted, stuck, or left a direction unconstrained."""
    if is_surely_optimum(executor, run):
        return None
    data = executor.data
    basis = executor.basis
    scale = max(run.pearson / data.nobs, np.finfo(float).tiny) if likelihood.family.dispersion else 1.0
    has_ended = run.status in (Status.CONVERGED, Status.SEPARATED)
    at_infimum = has_ended and executor.settings.tol <= INFIMUM_TOL and executor.form.is_factorised
    return find_separation(data, likelihood, basis.estimable, basis.outer(run.params), at_infimum, scale)


def _limit(executor: Executor, likelihood: Likelihood, run: Run, separation: Separation) -> Estimate:
    """Hold the diverging coefficients far out, and fit the others to the rows that still depend on them.

    The limit of the fits is that of the rows that are not separated, in which the diverging directions are aliased.
    A scalar family's separated rows get infinite predictors. A vector family's row may be at its limit in only some
    components, so there the diverging part is `held` in the offset, large but finite.
    """
    data = executor.data
    basis = executor.basis
    is_scalar = data.t.ndim == 1
    params = basis.outer(run.params)
    held = AT_LIMIT * separation.direction
    if separation.null is not None:  # the rows that remain cannot determine this part of the coefficients
        diverging_part = (separation.null @ params[separation.pivots]).reshape(params.shape)
        params = params - diverging_part
        held = held + diverging_part
    remaining = np.flatnonzero(~separation.separated_rows)
    rest = replace(data, free=basis.estimable & ~separation.pivots).subset(remaining)
    if is_scalar:
        held = np.zeros_like(held)
    else:
        rest = replace(rest, offset=rest.offset + rest.matrix.times(held))

    if rest.n_rows:
        of_rest = fit_unshrunk(rest, likelihood, executor.settings, params)
    else:
        no_root = np.zeros((params.size, 0))
        of_rest = Estimate(likelihood, params, no_root, rest.free, basis.aliasing, rest.t, Status.CONVERGED, 0, 0.0)
    predictor = data.matrix.times(of_rest.params + held) + data.offset
    if is_scalar:
        predictor[separation.separated_rows] = np.copysign(
            np.inf, data.matrix.times(separation.direction)[separation.separated_rows]
        )
    predictor[remaining] = of_rest.predictor
    if of_rest.separation is not None:  # the remaining rows are separated in turn
        separation = joined(separation, of_rest.separation, data, likelihood)
    return replace(
        of_rest,
        params=of_rest.params + held,
        estimable=basis.estimable,
        aliasing=basis.aliasing + (0 if of_rest.confounded is None else of_rest.aliasing * of_rest.confounded),
        predictor=predictor,
        status=Status.MAX_ITER if of_rest.status == Status.MAX_ITER else Status.SEPARATED,
        n_iter=run.n_iter + of_rest.n_iter,
        separation=separation,
        route=executor.plan.route,
        solver=executor.settings.method.name,
    )


def _match_dispersion(executor: Executor, unit: Objective, run: Run) -> tuple[Objective, Run]:
    """The objective and the run at the dispersion that they give. `unit` has the penalty at a dispersion of one."""
    separation = _look_for_separation(executor, unit.likelihood, run)
    if separation is not None and not executor.data.devices.any(~separation.separated_rows):
        raise Unfittable(
            f"Every row is separated, so the dispersion of family {unit.likelihood.family.name} is zero and so is "
            "Firth's penalty. Use a family with a fixed dispersion, such as binomial or poisson."
        )
    objective = unit

    def refit_at(_: np.ndarray, dispersions: np.ndarray) -> Run:
        nonlocal objective, run
        objective = replace(unit, penalty=unit.penalty.scaled(dispersions[0]))
        run = descend(executor, objective, run.params)
        return run

    df_resid = executor.data.nobs - executor.basis.estimable.sum()
    unsettled = match_dispersions(refit_at, np.array([run.pearson]), np.array([df_resid]), executor.settings.max_iter)
    return objective, run._replace(status=Status.MAX_ITER) if len(unsettled) else run
