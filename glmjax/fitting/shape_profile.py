"""Maximises the likelihood over shape parameters and coefficients together, for one model or for many.

Each pass gives a secant step in a shape and a Newton step in the coefficients: see `shape_score`. Only a model that
this does not bring near enough to its optimum goes back to the solver.
"""

from typing import NamedTuple, Protocol

import numpy as np

from glmjax.exponential.family import Family
from glmjax.fitting.shape_score import DISPERSION, ShapeTerms
from glmjax.fitting.shape_search import ShapeRoots, Shapes, estimate_shapes, shape_covariance_roots
from glmjax.solver.status import Status

_NEAR_SHARE = 0.1  # the coefficients' distance from their optimum may be this share of the shape's from its own
_TRUSTED_DISTANCE = 2.0  # standard errors, up to which a Newton step is taken without a line search
_NEWTON_STEPS = 5  # at one value of the shapes
_SHORT_MOVE = 0.5  # the relative change in a shape up to which the coefficients are extrapolated


class Fitter(Protocol):
    """The models of a profile. Arrays have a row for each of those at the positions `which`."""

    def refit(self, which: np.ndarray, shapes: Shapes, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run the solver at these shapes, and keep its results. Returns the coefficients, and which have a fit."""

    def shape_terms(self, name: str, which: np.ndarray, shapes: Shapes, params: np.ndarray) -> ShapeTerms:
        """One pass at these shapes and coefficients."""

    def user_coefficients(self, params: np.ndarray) -> np.ndarray:
        """Flat coefficients in the user's coordinates."""


class ShapeEstimates(NamedTuple):
    values: Shapes
    status: np.ndarray
    root: np.ndarray | None  # (models, coefficients, shapes): what they add to the root of the covariance


class Profile:
    """Models that have been fitted at some shape values, and are moved to others.

    Args:
        shapes: Their values of the shapes to estimate, and of the dispersion if the family has one.
        params: Their flat coefficients there.
        takes_steps: Which of them may take Newton steps without the solver.
    """

    def __init__(self, fitter: Fitter, shapes: Shapes, params: np.ndarray, takes_steps: np.ndarray, tol: float) -> None:
        self._fitter = fitter
        self._shapes = {name: np.array(values, float) for name, values in shapes.items()}
        self._names = [name for name in shapes if name != DISPERSION]
        self._params = np.array(params)
        self._takes_steps = takes_steps
        self._tol = tol
        self._near_share = _NEAR_SHARE
        self._is_solved = np.ones(len(params), bool)  # whether the fitter's results are those at `_shapes`
        self._drifts = {name: np.zeros_like(self._params) for name in self._names}

    def search(self, family: Family, tol: float) -> tuple[Shapes, np.ndarray]:
        """The best values, and how each model's search ended."""
        return estimate_shapes(self._score, dict(self._shapes), family.density_ranges, tol)

    def maximise(self, family: Family, with_root: bool) -> ShapeEstimates:
        """Search, and leave the fitter with its models at the best values."""
        values, status = self.search(family, self._tol)
        root = None
        if with_root:
            root = np.zeros((len(status), self._fitter.user_coefficients(self._params).shape[1], len(values)))
            if len(inside := np.flatnonzero(status == Status.CONVERGED)):
                root[inside] = self.roots(values, inside).of_coefficients
        everyone = np.arange(len(status))
        stranded = everyone[~self._solve(everyone, values)]  # a bound of the range need not be a valid value
        self._solve(stranded, _take(self._shapes, stranded))
        return ShapeEstimates(values, status, root)

    def roots(self, values: Shapes, which: np.ndarray) -> ShapeRoots:
        """The covariance at the best `values`, of the models at the positions `which`."""
        self._near_share = 0  # differences need every digit
        return shape_covariance_roots(self._score, self._user_coefficients, values, which)

    def _user_coefficients(self, which: np.ndarray) -> np.ndarray:
        return self._fitter.user_coefficients(self._params[which])

    def _has_moved(self, which: np.ndarray, shapes: Shapes) -> np.ndarray:
        return np.any([self._shapes[name][which] != shapes[name] for name in self._names], axis=0)

    def _extrapolated(self, which: np.ndarray, shapes: Shapes) -> np.ndarray:
        params = self._params[which]
        for name, drifts in self._drifts.items():
            move = shapes[name] - self._shapes[name][which]
            params += np.where(abs(move) < _SHORT_MOVE * abs(shapes[name]), move, 0)[:, None] * drifts[which]
        return params

    def _move(self, which: np.ndarray, shapes: Shapes, params: np.ndarray, is_solved: bool) -> None:
        self._params[which] = params
        self._is_solved[which] = is_solved
        for name, values in shapes.items():
            self._shapes[name][which] = values

    def _solve(self, which: np.ndarray, shapes: Shapes) -> np.ndarray:
        """Have the solver fit these models at `shapes`, unless it has. Returns which of them it could."""
        possible = np.ones(len(which), bool)
        if len(needed := np.flatnonzero(self._has_moved(which, shapes) | ~self._is_solved[which])):
            models = which[needed]
            shapes = _take(shapes, needed)
            params, fitted = self._fitter.refit(models, shapes, self._extrapolated(models, shapes))
            self._move(models[fitted], _take(shapes, fitted), params[fitted], is_solved=True)
            possible[needed] = fitted
        return possible

    def _score(self, shapes: Shapes, which: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
        """The `Score` that the search asks for: by Newton steps where they suffice, and else from the solver."""
        is_there = self._is_solved[which] & ~self._has_moved(which, shapes)
        scores, is_done = self._score_by_steps(
            shapes, which, name, np.flatnonzero(self._takes_steps[which] & ~is_there)
        )
        rest = np.flatnonzero(~is_done)
        rest = rest[self._solve(which[rest], _take(shapes, rest))]
        if len(rest):
            models = which[rest]
            terms = self._fitter.shape_terms(name, models, _take(shapes, rest), self._params[models])
            if terms.drift is not None:
                self._note_drift(name, models, terms.drift * self._takes_steps[models, None])
            scores[:, rest] = terms.score, terms.information
        return scores[0], scores[1]

    def _score_by_steps(
        self, shapes: Shapes, which: np.ndarray, name: str, stepping: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The score and the information in two rows, and which models have them. Those at `stepping` are tried.

        A model is done once its coefficients are nearer to their optimum than its shape is to its own, since the
        score is then corrected well enough for the step that is left.
        """
        scores = np.full((2, len(which)), np.nan)
        is_done = np.zeros(len(which), bool)
        params = self._extrapolated(which[stepping], _take(shapes, stepping))
        for _ in range(_NEWTON_STEPS):
            if not len(stepping):
                break
            terms = self._fitter.shape_terms(name, which[stepping], _take(shapes, stepping), params)
            params = params + terms.step
            score = terms.score + terms.correction
            shape_distance = abs(score) / np.sqrt(terms.information)
            is_trusted = terms.distance <= _TRUSTED_DISTANCE
            is_near = is_trusted & (terms.distance <= np.maximum(self._near_share * shape_distance, self._tol))

            done = stepping[is_near]
            self._move(which[done], _take(shapes, done), params[is_near], is_solved=False)
            self._note_drift(name, which[done], terms.drift[is_near])
            scores[:, done] = score[is_near], terms.information[is_near]
            is_done[done] = True
            stepping = stepping[is_trusted & ~is_near]
            params = params[is_trusted & ~is_near]
        return scores, is_done

    def _note_drift(self, name: str, which: np.ndarray, drifts: np.ndarray) -> None:
        if name != DISPERSION:
            self._drifts[name][which] = np.where(np.isfinite(drifts), drifts, 0)


def _take(shapes: Shapes, which: np.ndarray) -> Shapes:
    return {name: values[which] for name, values in shapes.items()}
