"""Fits a batch together with each model's shape parameters, by maximum likelihood or with Cox and Reid's adjustment."""

import jax
import numpy as np

from glmjax.batch.diagnose import are_convex, fit_models
from glmjax.batch.executor import BatchExecutor, ModelValues, put, take
from glmjax.batch.outcome import Outcome
from glmjax.batch.statistics import ShapePass
from glmjax.fitting.shape_profile import Profile
from glmjax.fitting.shape_score import DISPERSION, ShapeScore, ShapeTerms
from glmjax.fitting.shape_search import Shapes
from glmjax.runtime import sizes
from glmjax.runtime.progress import Tick
from glmjax.solver.status import Status

_PILOT_TOL = 0.3


def fit_with_shapes(
    executor: BatchExecutor, start: np.ndarray, shapes: Shapes, cox_reid: bool, tick: Tick
) -> tuple[Outcome, np.ndarray]:
    """Fit every model, estimating the shapes that the settings name. Ticks once for each model in each fit or pass.

    Also returns which models are BOUNDARY only because they show no overdispersion, as many do with few rows.
    """
    m = executor.stack.m
    family = executor.likelihood.family
    pilot_size = min(executor.plan.chunk, sizes.PILOT_MODELS)
    if m > sizes.PILOT_CHUNKS * pilot_size:  # a sample finds out where the others should begin
        sample = np.linspace(0, m - 1, pilot_size).astype(int)
        pilot = _ManyModels(executor, sample, start[sample], take(shapes, sample), cox_reid, tick)
        values, status = pilot.profile().search(family, _PILOT_TOL)
        if (inside := status == Status.CONVERGED).any():
            shapes = shapes | {
                name: np.full(m, np.median(values[name][inside])) for name in executor.settings.estimated
            }

    fitter = _ManyModels(executor, np.arange(m), start, shapes, cox_reid, tick)
    with_root = executor.likelihood.link is None and not executor.settings.shrinks
    with np.errstate(all="ignore"):
        values, status, root = fitter.profile().maximise(family, with_root)
    outcome = fitter.latest
    live = fitter.live
    own_status = outcome.status[live]
    separation_first = (own_status == Status.SEPARATED) & (status == Status.BOUNDARY)
    outcome.status[live] = np.where(separation_first, own_status, np.maximum(own_status, status))
    if root is not None:
        outcome.shape_root = np.zeros((m, *root.shape[1:]))
        outcome.shape_root[live] = root
    if family.dispersion:
        outcome.best_dispersion = np.full(m, np.nan)
        outcome.best_dispersion[live] = values[DISPERSION]
    not_overdispersed = np.zeros(m, bool)
    not_overdispersed[live] = (own_status == Status.CONVERGED) & _at_least_overdispersion(executor, values, status)
    return outcome, not_overdispersed


def _at_least_overdispersion(executor: BatchExecutor, values: Shapes, status: np.ndarray) -> np.ndarray | bool:
    """Which searches ended with the overdispersion on its lower bound, and any other shape inside its range."""
    likelihood = executor.likelihood
    estimated = executor.settings.estimated
    name = likelihood.family.facts.overdispersion
    if name not in estimated or likelihood.link is None:  # on the scale of eta, the coefficients run off with it
        return False
    ranges = likelihood.family.ranges
    others_inside = [~np.isin(values[other], ranges[other]) for other in estimated if other != name]
    return np.all([status == Status.BOUNDARY, values[name] == ranges[name][0], *others_inside], axis=0)


class _ManyModels:
    """The `Fitter` of a batch.

    Attributes:
        latest: Each model, as the solver last fitted it.
        live: The positions of the models whose likelihood depends on the shapes. `which` indexes these.
    """

    def __init__(
        self, executor: BatchExecutor, models: np.ndarray, start: np.ndarray, shapes: Shapes, cox_reid: bool, tick: Tick
    ) -> None:
        self._executor = executor
        self._models = models
        self._cox_reid = cox_reid
        self._tick = tick
        self.latest = fit_models(executor, models, start, jax.tree.map(np.copy, shapes), tick)
        self.live = np.flatnonzero(self.latest.informative)

    def profile(self) -> Profile:
        executor = self._executor
        latest = take(self.latest, self.live)
        start = {name: latest.shapes[name] for name in executor.settings.estimated}
        if executor.likelihood.family.dispersion:
            start[DISPERSION] = latest.pearson / latest.nobs
        is_plain = executor.settings.penalty is None and are_convex(executor, self.latest.shapes)
        takes_steps = is_plain & (latest.status != Status.BOUNDARY)
        return Profile(self, start, latest.inner, takes_steps, executor.settings.tol)

    def refit(self, which: np.ndarray, shapes: Shapes, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = self.live[which]
        latest = self.latest
        shapes = {name: shapes[name] if name in shapes else values[at] for name, values in latest.shapes.items()}
        start[latest.status[at] == Status.SEPARATED] = np.nan  # or each refit would run further off
        again = fit_models(self._executor, self._models[at], start, shapes, self._tick)
        again.n_iter += latest.n_iter[at]
        put(latest, at[again.usable], take(again, again.usable))
        return again.inner, again.usable

    def shape_terms(self, name: str, which: np.ndarray, shapes: Shapes, params: np.ndarray) -> ShapeTerms:
        at = self.live[which]
        score = ShapeScore(name, with_step=self._executor.settings.penalty is None, cox_reid=self._cox_reid)
        self._tick(len(at))
        values = ModelValues(params, take(self.latest.shapes, at) | shapes)
        return self._executor.map(
            ShapePass(score), self._models[at], values, self.latest.status[at] == Status.SEPARATED
        )

    def user_coefficients(self, params: np.ndarray) -> np.ndarray:
        return self._executor.outer(params).reshape(len(params), self._executor.free.size)
