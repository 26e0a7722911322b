"""Fits one model together with its shape parameters, as a `Profile` of one model."""

from collections.abc import Callable
from dataclasses import replace

import jax
import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.errors import NoValidStart, Unfittable
from glmjax.fitting.executor import Executor
from glmjax.fitting.result import Estimate
from glmjax.fitting.shape_profile import Profile
from glmjax.fitting.shape_score import DISPERSION, ShapeScore, ShapeTerms
from glmjax.fitting.shape_search import Shapes, rebind
from glmjax.solver.restarts import is_convex
from glmjax.solver.status import Status

# refit(likelihood, start) fits the model under other shape values, from coefficients in the executor's coordinates.
Refit = Callable[[Likelihood, np.ndarray], Estimate]


def fit_shapes(executor: Executor, first: Estimate, refit: Refit) -> Estimate:
    """Maximise the likelihood over the shape parameters that the settings name, from the fit `first`."""
    settings = executor.settings
    likelihood = first.likelihood
    family = likelihood.family
    start = {name: np.array([family.bound[name]]) for name in settings.estimated}
    if family.dispersion:
        start[DISPERSION] = np.array([first.pearson / executor.data.nobs])
    fitter, profile = _profile(executor, first, refit, start)
    with np.errstate(all="ignore"):
        has_covariance = executor.form.is_factorised or bool(executor.data.effects)
        values, (status,), root = profile.maximise(family, with_root=likelihood.link is None and has_covariance)
    if status == Status.INVALID:
        raise Unfittable(
            f"{' and '.join(settings.estimated)} of family {family.name} cannot be estimated, because the "
            f"log-likelihood of these responses is not finite. Bind it, as in {family!r}."
        )
    best = fitter.latest
    return replace(
        best,
        status=Status(max(best.status, status)),
        n_iter=first.n_iter + best.n_iter,
        shape_at_bound=status == Status.BOUNDARY,
        shape_root=root[0] if root is not None and status == Status.CONVERGED else None,
        best_dispersion=float(values[DISPERSION][0]) if family.dispersion else None,
    )


def shape_errors(executor: Executor, estimate: Estimate, names: tuple[str, ...], refit: Refit) -> dict[str, float]:
    """The standard errors of the estimated shapes `names`, from the curvature of their profile likelihood."""
    values = {name: np.array([estimate.likelihood.family.bound[name]]) for name in names}
    if estimate.best_dispersion is not None:
        values[DISPERSION] = np.array([estimate.best_dispersion])
    with np.errstate(all="ignore"):
        root = _profile(executor, estimate, refit, values)[1].roots(values, np.arange(1)).of_shapes[0]
    return dict(zip(names, np.linalg.norm(root, axis=1).tolist(), strict=False))


def _profile(executor: Executor, first: Estimate, refit: Refit, shapes: Shapes) -> tuple["_OneModel", Profile]:
    likelihood = first.likelihood
    is_plain = first.status == Status.CONVERGED and executor.form.is_factorised
    takes_steps = is_plain and bool(likelihood.linear or is_convex(likelihood))
    fitter = _OneModel(executor, first, refit, takes_steps)
    params = executor.basis.inner(first.params).reshape(1, -1)
    return fitter, Profile(fitter, shapes, params, np.array([takes_steps]), executor.settings.tol)


class _OneModel:
    """The `Fitter` of a single fit."""

    def __init__(self, executor: Executor, first: Estimate, refit: Refit, takes_steps: bool) -> None:
        self.latest = first
        self._executor = executor
        self._refit = refit
        self._takes_steps = takes_steps

    def _likelihood(self, shapes: Shapes) -> Likelihood:
        values = {name: float(value[0]) for name, value in shapes.items()}
        return rebind(self.latest.likelihood, values, self._executor.data.mean)

    def refit(self, which: np.ndarray, shapes: Shapes, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            self.latest = self._refit(self._likelihood(shapes), self._executor.shaped(start))
        except NoValidStart:
            return start, np.array([False])
        return self._executor.basis.inner(self.latest.params).reshape(1, -1), np.array([True])

    def shape_terms(self, name: str, which: np.ndarray, shapes: Shapes, params: np.ndarray) -> ShapeTerms:
        executor = self._executor
        if self._takes_steps:
            likelihood = self._likelihood(shapes)
            predictor = executor.predictor(executor.shaped(params))
        else:
            likelihood = self.latest.likelihood
            predictor = self.latest.predictor
        dispersion = shapes[DISPERSION][0] if DISPERSION in shapes else 1.0
        score = ShapeScore(name, with_step=self._takes_steps)
        terms = score(executor.observations, likelihood, predictor, dispersion, executor.basis.free.ravel())
        return jax.tree.map(lambda leaf: np.asarray(leaf, float)[None], terms)

    def user_coefficients(self, params: np.ndarray) -> np.ndarray:
        return self._executor.basis.outer(self._executor.shaped(params)).reshape(1, -1)
