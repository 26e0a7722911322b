"""Each model's final estimates and status, at given shape values.

Most come straight from the kernel. Separation is decided for many models at once, and a model with any other
symptom goes through the single fit, so that a batch gives the single fit's answers.
"""

from dataclasses import replace

import jax
import numpy as np

from glmjax.api.single import estimate_problem
from glmjax.batch.engine import Engine, Tick, put, take, unwatched
from glmjax.batch.kernels import Fitted, Inputs, start_from_responses
from glmjax.batch.outcome import Outcome, Shapes
from glmjax.batch.separated import mark_separated
from glmjax.fitting.descent import NEAR_WALL, inflation_limit, looseness_limit
from glmjax.fitting.estimate import PUSH
from glmjax.fitting.nuisance import rebind
from glmjax.fitting.penalised import UnpenalisedSeparation
from glmjax.fitting.restarts import is_convex
from glmjax.inputs.problem import Problem, make_problem
from glmjax.inputs.sources import from_arrays
from glmjax.runtime.precision import on_host
from glmjax.solver.restarts import is_better
from glmjax.solver.status import Status

_STUCK = 50  # Newton steps after which a model is not merely short of iterations


def fit_models(engine: Engine, models: np.ndarray, start: np.ndarray, shape: Shapes, tick: Tick = unwatched) -> Outcome:
    """Fit `models` at the shape values given, ticking once for each."""
    own, rank = {"start": start, "shape": shape}, int(engine.basis.estimable.sum())
    firth, settings = engine.recipe.firth, engine.settings
    if firth:
        own["firth"] = np.full(len(models), 0.0 if engine.likelihood.family.dispersion else 1.0)
    fitted = engine.fit(models, own, tick)
    unticked = fitted.status != Status.CONVERGED
    if not _are_convex(engine, shape):
        _refit_from_responses(engine, models, own, fitted)
    if firth and engine.likelihood.family.dispersion:
        _match_dispersions(engine, models, own, fitted, rank)

    drifting, troubled = _symptoms(engine, fitted)
    outcome, suspects = Outcome.of(fitted, rank, shape), np.flatnonzero(drifting & ~troubled)
    if len(suspects) and settings.penalty is None and engine.stack.shares_design and settings.tol <= 1e-4:
        drifting[mark_separated(engine, models, outcome, suspects)] = False
    tick(np.count_nonzero(unticked & ~drifting & ~troubled))
    for position in np.flatnonzero(drifting | troubled).tolist():
        _fit_alone(engine, models[position], outcome, position)
        tick(int(unticked[position]))
    return outcome


def _are_convex(engine: Engine, shape: Shapes) -> bool:
    """Whether the models' losses are, judged at the extremes of each shape parameter."""
    model = engine.likelihood
    if model.linear:
        return True
    extremes = {int(find(np.nan_to_num(values))) for values in shape.values() for find in (np.argmin, np.argmax)} or {0}
    with on_host():
        rebound = (rebind(model, {name: float(v[j]) for name, v in shape.items()}, engine.branch) for j in extremes)
        return all(map(is_convex, rebound))


def _refit_from_responses(engine: Engine, models: np.ndarray, own: Inputs, fitted: Fitted) -> None:
    """Fit again from R's start, and keep each model's better optimum."""
    again = engine.fit(models, own | {"start": engine.measure(start_from_responses, models, own)})
    better = np.flatnonzero(is_better(again, fitted) & (fitted.status != Status.MAX_ITER))
    put(fitted, better, take(again, better))


def _symptoms(engine: Engine, fitted: Fitted) -> tuple[np.ndarray, np.ndarray]:
    """Which models may be separated, and which need the single fit's remedies. NaN counts as a symptom."""
    settings, status = engine.settings, fitted.status
    converged = status == Status.CONVERGED
    with np.errstate(all="ignore"):
        looseness = fitted.looseness * np.fmax(fitted.pearson / fitted.nobs, 1)
    loose = converged & ~(looseness < looseness_limit(settings)) & (settings.penalty is None)
    inexact = converged & ~loose & ~(fitted.inflation < inflation_limit(settings)) & (engine.recipe.l1_ratio is None)
    on_wall = (status == Status.BOUNDARY) | ((fitted.wall_gap <= NEAR_WALL) & (status != Status.INVALID))
    bad_start = (status == Status.INVALID) & fitted.valid
    stuck = (status == Status.MAX_ITER) & (fitted.n_iter >= _STUCK) & settings.method.second_order
    return (status == Status.SEPARATED) | loose, inexact | on_wall | bad_start | stuck


def _match_dispersions(engine: Engine, models: np.ndarray, own: Inputs, fitted: Fitted, rank: int) -> None:
    """Firth's penalty is multiplied by the dispersion, so iterate to Pearson's estimate at the optimum."""
    # The first fit had no penalty, so one that did not converge says nothing of this problem.
    fitted.status[fitted.valid & (fitted.status != Status.CONVERGED)] = Status.BOUNDARY
    moving = np.flatnonzero(fitted.status == Status.CONVERGED)
    for _ in range(engine.settings.max_iter):
        if not len(moving):
            return
        dispersion = fitted.pearson[moving] / np.maximum(fitted.nobs[moving] - rank, 1)
        again = engine.fit(models[moving], take(own, moving) | {"start": fitted.inner[moving], "firth": dispersion})
        put(fitted, moving, again._replace(n_iter=fitted.n_iter[moving] + again.n_iter))
        moving = moving[(again.status == Status.CONVERGED) & (again.n_iter > 0)]
    fitted.status[moving] = Status.MAX_ITER


def _problem(engine: Engine, number: int, shape: dict[str, float]) -> Problem:
    """One model of the batch as the single fit's problem."""
    stack, model = engine.stack, engine.likelihood
    with on_host():
        inputs = stack.shared | take(jax.device_get(stack.take(np.array([number]), np.float64)), np.array(0))
    X, y, intercept = inputs.pop("X", stack.X), inputs.pop("y"), stack.layout.has_intercept
    source = replace(from_arrays(X[:, int(intercept) :], y, intercept, inputs), layout=stack.layout)
    problem = make_problem(source, model.family(**shape), {"link": model.link or "canonical"})
    settings = replace(engine.settings, estimated=(), progress=False)
    return replace(problem, data=replace(problem.data, free=engine.free), settings=settings)


def _fit_alone(engine: Engine, number: int, outcome: Outcome, position: int) -> None:
    try:
        problem = _problem(engine, number, {name: float(values[position]) for name, values in outcome.shape.items()})
        found = estimate_problem(problem)
    except UnpenalisedSeparation:
        outcome.status[position], outcome.estimates[position], outcome.blank[position] = Status.SEPARATED, np.nan, True
        return
    except ValueError as error:
        outcome.status[position], outcome.refusals[position] = Status.INVALID, str(error)
        return
    data, params = problem.data, found.params
    outcome.estimates[position] = np.where(engine.free & ~found.estimable, np.nan, params).ravel()
    if (separation := found.separation) is not None:
        params = params + (PUSH + abs(data.matrix.times(params) + data.offset).max()) * separation.direction
        outcome.set_limits(position, separation.limits)
        outcome.spent[position] = data.frequency[separation.lost].sum() - separation.pivots.sum()
        outcome.blank[position] = separation.lost.all()
    outcome.inner[position], outcome.roots[position] = engine.inner(params[None])[0], found.root
    outcome.variances[position] = np.nan if found.root is None else (found.root**2).sum(1)
    outcome.status[position], outcome.n_iter[position] = found.status, found.n_iter
    outcome.pearson[position], outcome.rank[position] = found.pearson, found.estimable.sum()
