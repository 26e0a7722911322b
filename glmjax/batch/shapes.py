"""Fits a batch together with each model's shape parameters, by maximum likelihood or with Cox and Reid's adjustment."""

import jax
import numpy as np

from glmjax.batch.diagnose import fit_models
from glmjax.batch.engine import Engine, Tick, put, take
from glmjax.batch.outcome import Outcome, Shapes
from glmjax.batch.statistics import ShapeScore
from glmjax.fitting.nuisance import DISPERSION, estimate_shapes, shape_spread
from glmjax.solver.status import Status

_PILOT_CHUNKS = 8  # in a batch of more chunks than this, one chunk finds out where the others should begin
_PILOT_TOL = 0.3


def fit_with_shapes(
    engine: Engine, start: np.ndarray, shape: Shapes, cox_reid: bool, tick: Tick
) -> tuple[Outcome, np.ndarray]:
    """Fit every model, estimating the shapes that the settings name. Ticks once for each fit or refit.

    Also returns which models are BOUNDARY only because they show no overdispersion, as many do with few rows.
    """
    m = engine.stack.m
    if m > _PILOT_CHUNKS * engine.chunk:
        sample = np.linspace(0, m - 1, engine.chunk).astype(int)
        pilot = _Profiles(engine, sample, start[sample], take(shape, sample), cox_reid, tick)
        values, status = pilot.search(_PILOT_TOL)
        if (found := status == Status.CONVERGED).any():
            shape = shape | {name: np.full(m, np.median(values[name][found])) for name in engine.settings.estimated}
    return _Profiles(engine, np.arange(m), start, shape, cox_reid, tick).maximised()


class _Profiles:
    """Some models, each fitted at the shape values that were last asked for and were possible.

    Attributes:
        live: The positions of the models whose likelihood depends on the shapes. `which` indexes these.
    """

    def __init__(
        self, engine: Engine, models: np.ndarray, start: np.ndarray, shape: Shapes, cox_reid: bool, tick: Tick
    ) -> None:
        self.engine, self.models, self.cox_reid, self.tick = engine, models, cox_reid, tick
        self.names = engine.settings.estimated
        self.latest = fit_models(engine, models, start, jax.tree.map(np.copy, shape), tick)
        self.live = np.flatnonzero(self.latest.informative)
        self.slopes = np.zeros_like(self.latest.inner)  # of the coefficients in the last shape parameter

    def _refit(self, values: Shapes, which: np.ndarray) -> np.ndarray:
        """Move models to `values`, unless they are there already. Returns which of them could be."""
        latest, possible = self.latest, np.ones(len(which), bool)
        moving = np.any([latest.shape[name][self.live[which]] != values[name] for name in self.names], axis=0)
        if not moving.any():
            return possible
        at, last = self.live[which[moving]], self.names[-1]
        shape = take(latest.shape, at) | {name: values[name][moving] for name in self.names}
        step = (shape[last] - latest.shape[last][at])[:, None]
        short = (abs(step) < 0.2 * abs(shape[last])[:, None]) & (len(self.names) == 1)
        start = latest.inner[at] + np.where(short, step * self.slopes[at], 0)
        start[latest.status[at] == Status.SEPARATED] = np.nan  # or each refit would run further off

        found = fit_models(self.engine, self.models[at], start, shape, self.tick)
        found.n_iter += latest.n_iter[at]
        with np.errstate(all="ignore"):
            slopes = (found.inner - latest.inner[at]) / step
        self.slopes[at] = np.where((found.status == Status.CONVERGED)[:, None] & np.isfinite(slopes), slopes, 0)
        possible[moving] = found.usable
        put(latest, at[found.usable], take(found, found.usable))
        return possible

    def score(self, values: Shapes, which: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The `Score` that the search asks for."""
        possible, at = self._refit(values, which), self.live[which]
        own = self.latest.at(at)
        own["shape"] |= values
        slope, information = self.engine.measure(ShapeScore(name, self.cox_reid), self.models[at], own)
        return np.where(possible, slope, np.nan), information

    def search(self, tol: float) -> tuple[Shapes, np.ndarray]:
        """The best values for the `live` models, and how each search ended."""
        family, latest = self.engine.likelihood.family, take(self.latest, self.live)
        start = {name: latest.shape[name] for name in self.names}
        if family.dispersion:
            start[DISPERSION] = latest.pearson / latest.nobs
        return estimate_shapes(self.score, start, family.ranges, tol) if len(self.live) else (start, latest.status)

    def maximised(self) -> tuple[Outcome, np.ndarray]:
        """The models at their best values, and which of them converged with no overdispersion."""
        values, status = self.search(self.engine.settings.tol)
        self._refit(values, np.arange(len(self.live)))  # a bound need not be possible, and then the model stays
        outcome = jax.tree.map(np.copy, self.latest)
        fitted = outcome.status[self.live]
        separation_first = (fitted == Status.SEPARATED) & (status == Status.BOUNDARY)
        outcome.status[self.live] = np.where(separation_first, fitted, np.maximum(fitted, status))
        if self.engine.likelihood.link is None and self.engine.recipe.l1_ratio is None:
            outcome.shape_root = np.zeros((*outcome.estimates.shape, len(values)))
            if len(inside := np.flatnonzero(status == Status.CONVERGED)):
                outcome.shape_root[self.live[inside]] = shape_spread(self.score, self._coefficients, values, inside)
        not_overdispersed = np.zeros(len(self.models), bool)
        not_overdispersed[self.live] = (fitted == Status.CONVERGED) & self._at_least_overdispersion(values, status)
        return outcome, not_overdispersed

    def _at_least_overdispersion(self, values: Shapes, status: np.ndarray) -> np.ndarray | bool:
        """Which searches ended with the overdispersion on its lower bound, and any other shape inside its range."""
        model = self.engine.likelihood
        name = model.family.facts.overdispersion
        if name not in self.names or model.link is None:  # on the scale of eta, the coefficients run off with it
            return False
        ranges = model.family.ranges
        others_inside = [~np.isin(values[other], ranges[other]) for other in self.names if other != name]
        return np.all([status == Status.BOUNDARY, values[name] == ranges[name][0], *others_inside], axis=0)

    def _coefficients(self, which: np.ndarray) -> np.ndarray:
        return self.engine.outer(self.latest.inner[self.live[which]]).reshape(len(which), -1)
