"""Each model's final estimates and status, at given shape values.

Most come straight from the loop. Separation, and a mean on its edge, are decided within the batch. A model with any
other symptom is given the single fit's remedies, so that a batch has the single fit's answers.
"""

import numpy as np

from glmjax.batch import statistics
from glmjax.batch.executor import BatchExecutor, ModelValues, put, take
from glmjax.batch.loops import Fitted
from glmjax.batch.member import fit_member
from glmjax.batch.on_edge import settle_on_edge
from glmjax.batch.outcome import Outcome
from glmjax.batch.separated import mark_separated
from glmjax.exponential.errors import FamilyError
from glmjax.exponential.joint import JointLikelihood
from glmjax.fitting.dispersion import match_dispersions
from glmjax.fitting.errors import Unfittable, UnpenalisedSeparation
from glmjax.fitting.estimate import AT_LIMIT
from glmjax.fitting.separation import INFIMUM_TOL
from glmjax.fitting.shape_search import Shapes, rebind
from glmjax.runtime.precision import on_host
from glmjax.runtime.progress import Tick, unwatched
from glmjax.solver.restarts import is_better, is_convex
from glmjax.solver.row import with_shapes
from glmjax.solver.state import Run
from glmjax.solver.status import Status
from glmjax.solver.symptoms import is_stuck, is_well_conditioned, is_well_determined


def fit_models(
    executor: BatchExecutor, models: np.ndarray, start: np.ndarray, shapes: Shapes, tick: Tick = unwatched
) -> Outcome:
    """Fit `models` at the shape values given, ticking once for each."""
    settings = executor.settings
    needs_dispersion = settings.needs_dispersion(executor.likelihood)
    values = ModelValues(start, shapes, np.zeros(len(models)) if needs_dispersion else None)
    fitted = executor.fit(models, values, tick)
    unticked = fitted.run.status != Status.CONVERGED
    is_joint = isinstance(executor.likelihood, JointLikelihood)  # whose remedies are all the single fit's
    if not (is_joint or are_convex(executor, shapes)):
        _refit_from_responses(executor, models, values, fitted)
    has_no_dispersion = False
    if needs_dispersion:
        # A fit without the penalty that did not converge gives no dispersion, so that model is fitted alone.
        has_no_dispersion = fitted.valid & (fitted.run.status != Status.CONVERGED)
        _match_dispersions(executor, models, values, fitted)

    on_edge = np.arange(0) if is_joint else settle_on_edge(executor, models, values, fitted)
    may_be_separated, needs_remedy = _symptoms(executor, fitted)
    needs_remedy |= has_no_dispersion
    needs_remedy[on_edge] = False
    outcome = Outcome.of(fitted, executor, shapes)
    outcome.withhold_variances(on_edge)
    suspects = np.flatnonzero(may_be_separated & ~needs_remedy)
    if len(suspects) and settings.penalty is None and settings.tol <= INFIMUM_TOL and not is_joint:
        may_be_separated[mark_separated(executor, models, outcome, suspects)] = False
    alone = may_be_separated | needs_remedy
    tick(np.count_nonzero(unticked & ~alone))
    for position in np.flatnonzero(alone).tolist():
        _fit_alone(executor, models[position], outcome, position)
        tick(int(unticked[position]))
    return outcome


def are_convex(executor: BatchExecutor, shapes: Shapes) -> bool:
    """Whether the models' losses are, judged at the extremes of each shape parameter."""
    likelihood = executor.likelihood
    if likelihood.linear:
        return True
    ends = [int(find(np.nan_to_num(values))) for values in shapes.values() for find in (np.argmin, np.argmax)]
    with on_host():
        if executor.recipe.keeps_domain:
            return bool(is_convex(with_shapes(likelihood, take(shapes, np.array(ends, int)))).all())
        return all(is_convex(rebind(likelihood, take(shapes, end), executor.branch)) for end in set(ends))


def _refit_from_responses(executor: BatchExecutor, models: np.ndarray, values: ModelValues, fitted: Fitted) -> None:
    """Fit again from R's start, and keep each model's better optimum."""
    again = executor.fit(models, values._replace(params=executor.map(statistics.start_from_responses, models, values)))
    better = np.flatnonzero(is_better(again.run, fitted.run) & (fitted.run.status != Status.MAX_ITER))
    put(fitted, better, take(again, better))


def _symptoms(executor: BatchExecutor, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Which models may be separated, and which need the single fit's remedies. NaN counts as a symptom."""
    settings = executor.settings
    run = fitted.run
    converged = run.status == Status.CONVERGED
    is_determined = is_well_determined(fitted.predictor_variance, run.pearson, fitted.nobs, settings.tol)
    has_huge_variance = converged & ~is_determined & (settings.penalty is None)
    keeps_digits = settings.shrinks | is_well_conditioned(fitted.inflation, settings.dtype)
    has_lost_digits = converged & ~has_huge_variance & ~keeps_digits
    has_invalid_start = (run.status == Status.INVALID) & fitted.valid
    may_be_separated = (run.status == Status.SEPARATED) | has_huge_variance
    needs_remedy = has_lost_digits | fitted.may_be_on_edge | has_invalid_start | is_stuck(run, settings.method)
    return may_be_separated, needs_remedy


def _match_dispersions(executor: BatchExecutor, models: np.ndarray, values: ModelValues, fitted: Fitted) -> None:
    """Bring each model's penalty to its dispersion, from a first fit that had none."""
    status = fitted.run.status
    converged = np.flatnonzero(status == Status.CONVERGED)

    def refit(which: np.ndarray, dispersions: np.ndarray) -> Run:
        at = converged[which]
        again = executor.fit(models[at], ModelValues(fitted.run.params[at], take(values.shapes, at), dispersions))
        put(fitted, at, again._replace(run=again.run._replace(n_iter=fitted.run.n_iter[at] + again.run.n_iter)))
        return again.run

    rank = fitted.estimable(executor.basis.estimable.ravel()).sum(-1)
    df_resid = (fitted.nobs - rank)[converged]
    unsettled = match_dispersions(refit, fitted.run.pearson[converged], df_resid, executor.settings.max_iter)
    status[converged[unsettled]] = Status.MAX_ITER


def _fit_alone(executor: BatchExecutor, model: int, outcome: Outcome, position: int) -> None:
    try:
        member = fit_member(executor, model, take(outcome.shapes, position))
    except UnpenalisedSeparation:
        outcome.status[position] = Status.SEPARATED
        outcome.estimates[position] = np.nan
        outcome.all_separated[position] = True
        return
    except (Unfittable, FamilyError) as error:
        outcome.refuse(position, error)
        return
    data = member.data
    estimate = member.estimate
    params = estimate.params
    if (separation := estimate.separation) is not None:
        farthest = abs(data.matrix.times(params) + data.offset).max()
        params = params + (AT_LIMIT + farthest) * separation.direction
        outcome.separate(position, separation, data.frequency[separation.separated_rows].sum())
    outcome.inner[position] = executor.inner(params[None])[0]
    outcome.roots[position] = estimate.root
    outcome.set_figures(position, estimate.figures(executor.free, data.nobs, executor.settings.shrinks))
