"""Each model's final estimates and status.

Most come straight from the kernel. Separation is decided once for each pattern of rows, and a model with
any other symptom goes through the single fit, so that a batch gives the single fit's answers.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np

from glmjax.batch import kernels
from glmjax.batch.engine import Engine, take
from glmjax.batch.kernels import Fitted, Inputs
from glmjax.core.status import Status
from glmjax.fitting.descent import NEAR_WALL, inflation_limit
from glmjax.fitting.devices import Devices
from glmjax.fitting.estimate import PUSH, looseness_limit
from glmjax.fitting.matrix import ArrayMatrix
from glmjax.fitting.penalised import UnpenalisedSeparation
from glmjax.fitting.separation import (
    Constraints,
    corner_constraints,
    corners,
    inner_limits,
    mean_limits,
    scalar_sides,
    separate,
)
from glmjax.fitting.shapes import DISPERSION, estimate_shapes, shape_spread
from glmjax.inputs.sources import from_arrays
from glmjax.inputs.study import make_study
from glmjax.single import estimate_study


@dataclass
class Outcome:
    """A row for each model. Coefficient arrays are flat."""

    inner: np.ndarray  # finite wherever the model is valid, and at the infimum of its loss
    limits: np.ndarray  # inf, -inf or NaN for the user's coefficients that have no estimate, and otherwise 0
    variances: np.ndarray
    status: np.ndarray
    n_iter: np.ndarray
    pearson: np.ndarray
    nobs: np.ndarray
    rank: np.ndarray
    spent: np.ndarray  # residual degrees of freedom that separated rows no longer carry
    mean: np.ndarray
    mark: np.ndarray
    shape: dict[str, np.ndarray]
    shape_root: np.ndarray | None = None  # as in a single fit's `Estimate`

    def at(self, models: np.ndarray) -> Inputs:
        """The kernel inputs that put these models at their estimates."""
        return {"params": self.inner[models], "shape": take(self.shape, models)}

    @property
    def usable(self) -> np.ndarray:
        """The positions of the models that reached their optimum or its limit."""
        return np.flatnonzero(self.status <= Status.BOUNDARY)


def fit_models(
    engine: Engine, models: np.ndarray, start: np.ndarray, shape: dict[str, np.ndarray], shown: bool = False
) -> Outcome:
    """Fit `models` at the shape values given."""
    own = {"start": start, "shape": shape}
    if engine.recipe.firth:
        own["firth"] = np.full(len(models), 0.0 if engine.model.family.dispersion else 1.0)
    fitted = engine.fit(models, own, shown)
    rank = np.full(len(models), int(engine.basis.estimable.sum()))
    if engine.recipe.firth and engine.model.family.dispersion:
        fitted = _match_dispersions(engine, models, own, fitted, rank)
    limits = np.tile(np.where(engine.free & ~engine.basis.estimable, np.nan, 0).ravel(), (len(models), 1))
    known = (
        fitted.variances,
        fitted.status,
        fitted.n_iter,
        fitted.pearson,
        fitted.nobs,
        rank,
        np.zeros(len(models)),
    )
    outcome = Outcome(fitted.params, limits, *known, fitted.mean, fitted.mark, shape)

    settings, converged = engine.settings, fitted.status == Status.CONVERGED
    with np.errstate(all="ignore"):
        scale = np.fmax(fitted.pearson / fitted.nobs, 1)
    loose = converged & ~(fitted.looseness * scale < looseness_limit(settings)) & (settings.penalty is None)
    doubtful = (fitted.status == Status.SEPARATED) | loose
    odd = converged & ~loose & ~(fitted.inflation < inflation_limit(settings)) & (engine.recipe.l1_ratio is None)
    odd |= (fitted.wall_gap <= NEAR_WALL) & (fitted.status != Status.INVALID)
    stuck = (fitted.status == Status.BOUNDARY) | ((fitted.status == Status.INVALID) & fitted.valid)
    stuck |= (fitted.status == Status.MAX_ITER) & (fitted.n_iter >= 50) & settings.method.second_order
    if settings.penalty is None and engine.stack.X.ndim == 2 and settings.tol <= 1e-4:
        doubtful[_mark_separated(engine, models, outcome, np.flatnonzero(doubtful & ~odd))] = False
    for position in np.flatnonzero(doubtful | odd | stuck):
        _fit_alone(engine, models[position], outcome, position)
    return outcome


def _match_dispersions(engine: Engine, models: np.ndarray, own: Inputs, fitted: Fitted, rank: np.ndarray) -> Fitted:
    """Firth's penalty is multiplied by the dispersion, so iterate to Pearson's estimate at the optimum."""
    for _ in range(engine.settings.max_iter):
        own = own | {"start": fitted.params, "firth": fitted.pearson / np.maximum(fitted.nobs - rank, 1)}
        fitted = engine.fit(models, own)
        moved = (fitted.status == Status.CONVERGED) & (fitted.n_iter > 0)
        if not moved.any():
            break
    fitted.status[moved] = Status.MAX_ITER
    return fitted


def _mark_separated(engine: Engine, models: np.ndarray, outcome: Outcome, suspects: np.ndarray) -> list[int]:
    """Mark the suspects that are separated, and return them. Their other estimates are already the limit's."""
    if not len(suspects):
        return []
    model, estimable, marked = engine.model, engine.basis.estimable, []
    with jax.enable_x64(True):
        edges = corners(model) if model.family.is_vector else np.array(mean_limits(model))
    if edges is None or (edges.ndim == 1 and inner_limits(model, edges).any()):
        return []
    matrix, verdicts = ArrayMatrix(engine.X, False), {}
    measure = partial(kernels.measure, kernels.tails)
    for here, (t, weights, *fitted) in engine.chunks(measure, models[suspects], outcome.at(suspects)):
        for row, position in enumerate(suspects[here]):
            used = np.flatnonzero(weights[row] > 0)
            if model.family.is_vector:
                constraints = corner_constraints(edges, t[row, used], fitted[0][row, used])
            else:
                scale = (
                    max(outcome.pearson[position] / outcome.nobs[position], 1e-300) if model.family.dispersion else 1
                )
                sides = scalar_sides(edges, t[row], weights[row] / scale, (fitted[0][row], fitted[1][row]))
                constraints = Constraints.of_sides(sides[used])
            pattern = b"".join(part.tobytes() for part in (used, *constraints[:3]))
            if pattern not in verdicts:
                guess = engine.outer(outcome.inner[[position]])[0]
                with jax.enable_x64(True):
                    found = separate(matrix.subset(used), Devices(), constraints, estimable, guess)
                # A column that only the missing rows had is aliased, which is for the single fit to say.
                blind = found is None or (
                    len(used) < matrix.n and np.linalg.matrix_rank(engine.X[used]) < np.linalg.matrix_rank(engine.X)
                )
                verdicts[pattern] = (
                    None if blind or found is None else (found.limits.ravel(), found.lost.sum() - found.pivots.sum())
                )
            if (verdict := verdicts[pattern]) is not None:
                outcome.limits[position] += verdict[0]
                outcome.spent[position], outcome.status[position] = verdict[1], Status.SEPARATED
                marked.append(position)
        if len(verdicts) > 4096:
            verdicts.clear()
    return marked


def _fit_alone(engine: Engine, number: int, outcome: Outcome, position: int) -> None:
    stack, model = engine.stack, engine.model
    with jax.enable_x64(True):
        inputs: dict[str, Any] = stack.shared | {
            k: np.asarray(v)[0] for k, v in stack.take(np.array([number]), np.float64).items()
        }
    X, y, ones = inputs.pop("X", stack.X), inputs.pop("y"), int(stack.layout.has_intercept)
    shape = {name: float(values[position]) for name, values in outcome.shape.items() if name != DISPERSION}
    try:
        source = from_arrays(X[:, ones:], y, bool(ones), inputs)
        study = make_study(
            replace(source, layout=stack.layout), model.family(**shape), {"link": model.link or "canonical"}
        )
        settings = replace(engine.settings, estimated=(), progress=False)
        found = estimate_study(replace(study, data=replace(study.data, free=engine.free), settings=settings))
    except UnpenalisedSeparation:
        outcome.status[position], outcome.limits[position] = Status.SEPARATED, np.nan
        return
    except ValueError:
        outcome.status[position] = Status.INVALID
        return
    params, limits = found.params, np.where(engine.free & ~found.estimable, np.nan, 0)
    if (separation := found.separation) is not None:
        far = PUSH + abs(study.data.matrix.times(params) + study.data.offset).max()
        params, limits = params + far * separation.direction, limits + separation.limits
        outcome.spent[position] = separation.lost.sum() - separation.pivots.sum()
    outcome.inner[position], outcome.limits[position] = engine.inner(params[None])[0], limits.ravel()
    outcome.variances[position] = np.nan if found.root is None else (found.root**2).sum(1)
    outcome.status[position], outcome.n_iter[position] = found.status, found.n_iter
    outcome.pearson[position], outcome.rank[position] = found.pearson, found.estimable.sum()


def fit_shapes(engine: Engine, first: Outcome, cox_reid: bool) -> Outcome:
    """Estimate each model's shape parameters, by maximum likelihood or with the Cox-Reid adjustment."""
    family, names = engine.model.family, engine.settings.estimated
    # Where every row is at a limit, the likelihood is the same for any shape.
    blank = (first.limits != 0).all(1)
    live = np.setdiff1d(first.usable, np.flatnonzero(blank))
    start = {name: first.shape[name][live] for name in names}
    if family.dispersion:
        start[DISPERSION] = first.pearson[live] / first.nobs[live]
    latest, fitted_at = first.inner.copy(), {name: first.shape[name].copy() for name in names}

    def refit(values: dict[str, np.ndarray], models: np.ndarray) -> Outcome:
        return fit_models(engine, models, latest[models], take(first.shape, models) | {n: values[n] for n in names})

    def score(values: dict[str, np.ndarray], which: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        models, usable = live[which], np.ones(len(which), bool)
        if any((fitted_at[key][models] != values[key]).any() for key in names):
            found = refit(values, models)
            usable = found.status <= Status.BOUNDARY
            latest[models[usable]] = found.inner[usable]
            for key in names:
                fitted_at[key][models[usable]] = values[key][usable]
        own = {"params": latest[models], "shape": take(first.shape, models) | values}
        slope, information = engine.measure(kernels.ShapeScore(name, cox_reid), models, own)
        return np.where(usable, slope, np.nan), information

    if not len(live):
        return first
    values, status = estimate_shapes(score, start, family.ranges, engine.settings.tol)
    final = refit(values, live)
    if (failed := np.flatnonzero(final.status > Status.BOUNDARY)).size:  # a bound need not be a valid value
        _store(final, failed, refit(take(fitted_at, live[failed]), live[failed]))
    final.status = np.where(
        (final.status == Status.SEPARATED) & (status == Status.BOUNDARY),
        final.status,
        np.maximum(final.status, status),
    )
    final.n_iter += first.n_iter[live]
    _store(first, live, final)
    if engine.model.link is None and engine.recipe.l1_ratio is None:
        first.shape_root = np.zeros((*first.limits.shape, len(values)))
        if len(inside := np.flatnonzero((status == Status.CONVERGED) & (final.status <= Status.BOUNDARY))):

            def coefficients(which: np.ndarray) -> np.ndarray:
                return engine.outer(latest[live[which]]).reshape(len(which), -1)

            first.shape_root[live[inside]] = shape_spread(score, coefficients, values, inside)
    return first


def _store(whole: Outcome, positions: np.ndarray, part: Outcome) -> None:
    for target, source in zip(jax.tree.leaves(vars(whole)), jax.tree.leaves(vars(part)), strict=True):
        target[positions] = source
