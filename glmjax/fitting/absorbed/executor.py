"""Absorbed effects under the one loop: a form of the information, a method that solves in it, and their executor."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.absorbed.basis import AbsorbedBasis, triangle_of
from glmjax.fitting.absorbed.information import Information
from glmjax.fitting.absorbed.split import Split
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.executor import Executor
from glmjax.fitting.plan import Plan, Route
from glmjax.fitting.separation import INFIMUM_TOL
from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values
from glmjax.runtime.factorisations import invert_triangular
from glmjax.solver.block import Block
from glmjax.solver.conjugate_gradients import Solution
from glmjax.solver.information import Form
from glmjax.solver.methods import Method, Point, Proposal
from glmjax.solver.objective import Objective
from glmjax.solver.restarts import working_response
from glmjax.solver.row import over_rows, unit_rows
from glmjax.solver.start import constant_predictor

_STEP_RTOL = (1e-6, 1e-2)  # the range of the accuracy of a Newton step
_NEGLIGIBLE = 1e-4  # of the decrement at which the loop stops
_SAME_CURVATURE = 1e-4  # if no row's has changed by more than this share, the last information still serves
_START_RTOL = 1e-2
_EXACT_RTOL = 1e-9


@dataclass(frozen=True, eq=False)
class Eliminated(Form):
    """The information with the effects eliminated. All that the loop carries of it is the rows' curvatures."""

    design: Split

    is_matrix = False

    def sum(self, block: Block, curvature: Values) -> Values:
        return curvature

    def unknown(self, params: Values) -> Values:
        return np.zeros(0)

    def restrict(self, information: Values, free: Values | None) -> Values:
        return information

    def factor(self, information: Values) -> tuple[Values, Values]:
        return information, np.isfinite(information).all()

    def expand(self, curvature: np.ndarray) -> Information:
        return Information(self.design.levels, curvature, self.design.slopes)

    def solve(self, block: Block, curvature: Values, free: Values | None, right: Values) -> Values:
        return self.expand(curvature).solve(right, _EXACT_RTOL, 0).values


@dataclass(frozen=True)
class InexactNewton(Method):
    """Newton's method with steps that get more exact as the decrement falls (Dembo, Eisenstat and Steihaug 1982).

    Attributes:
        least_decrement: What need not be solved for, per unit of `Point.scale`.
    """

    least_decrement: float

    def remember(self, start: Values, metric: Values) -> tuple[float, Information | None]:
        return np.inf, None  # the last decrement, and the information that gave it

    def propose(self, objective: Objective, point: Point, metric: Values, has_hessian: Any, memory: Any) -> Proposal:
        assert isinstance(objective.form, Eliminated)
        if not np.isfinite(metric).all():  # the loop will ask for the expected information
            return Proposal(np.zeros_like(point.params), np.float64(np.inf), metric, memory)
        decrement, information = memory
        if information is None or (abs(metric - information.weights) > _SAME_CURVATURE * metric).any():
            information = objective.form.expand(metric)
        rtol = float(np.clip(np.nan_to_num(decrement / point.scale), *_STEP_RTOL))
        floor = max(self.least_decrement * point.scale, np.finfo(float).eps ** 2 * abs(point.loss))
        direction = information.solve(-point.gradient, rtol, floor).values
        decrement = np.maximum(-np.einsum("i,i", point.gradient, direction), 0)
        return Proposal(direction, decrement, metric, (decrement, information))


class AbsorbedExecutor(Executor):
    """Runs on the host, around one compiled row function."""

    basis: AbsorbedBasis
    form: Eliminated
    local_design: Split

    def __init__(self, data: Data, basis: AbsorbedBasis, settings: Settings) -> None:
        tol = min(settings.tol, INFIMUM_TOL)
        self.data = data
        self.basis = basis
        self.settings = replace(settings, tol=tol, method=InexactNewton(_NEGLIGIBLE * tol**2 / (data.nobs or 1)))
        self.column_max_abs = None
        self.local_design = basis.design
        self.form = Eliminated(basis.design)
        is_long = data.n_rows >= sizes.PROGRESS_ABSORBED_ROWS
        self.plan = Plan(Route.HOST, 1, None, settings.progress if is_long else bool(settings.progress))

    @staticmethod
    def of(data: Data, split: Split, settings: Settings) -> "AbsorbedExecutor":
        return AbsorbedExecutor(data, AbsorbedBasis.of(split, data.weights, data.intercept), settings)

    @property
    def block(self) -> Block:
        return Block(self.local_design, self.data.t, self.data.weights, self.data.offset)

    def with_rows(self, **changes: np.ndarray) -> "AbsorbedExecutor":
        return AbsorbedExecutor(replace(self.data, **changes), self.basis, self.settings)  # type: ignore[arg-type]

    def limited_to(self, max_iter: int) -> "AbsorbedExecutor":
        return AbsorbedExecutor(self.data, self.basis, replace(self.settings, max_iter=max_iter))

    def newton_moves(self, likelihood: Likelihood, params: np.ndarray) -> np.ndarray:
        """How one more step would change the linear predictors."""
        block = self.block
        rows = block.rows(likelihood, params)
        rounding = np.finfo(float).eps ** 2 * rows.loss_size.sum()
        step = self.form.expand(rows.expected).solve(-block.gradient(rows.slope), _STEP_RTOL[0], rounding)
        return self.local_design.predict(step.values)

    def response_start(self, likelihood: Likelihood) -> np.ndarray:
        """The regression of the linear predictors that are half way between each response and its level's mean.

        From a constant start, the step that suits most levels would throw a few far into a tail.
        """
        data = self.data
        levels = self.local_design.levels
        level, _ = constant_predictor(likelihood, data.mean)
        codes = levels.codes[0]
        means = np.bincount(codes, data.weights * data.t) / np.bincount(codes, data.weights)
        targets = (data.t + means[codes]) / 2
        weights, weighted = over_rows(working_response, likelihood, targets, data.offset, np.full(len(codes), level))
        weights, weighted = (np.nan_to_num(data.weights * each, posinf=0, neginf=0) for each in (weights, weighted))
        return self.form.expand(weights).solve(self.local_design.rmatvec(weighted), _START_RTOL, 0).values

    def root(self, likelihood: Likelihood, predictor: np.ndarray) -> Solution:
        """A root of the slopes' covariance, whose other rows say how the effects follow the slopes.

        The design times it has the effects regressed out, so sandwiches need nothing else (Frisch and Waugh 1933).
        """
        levels = self.local_design.levels
        slopes = self.local_design.slopes
        size = slopes.shape[1]
        undefined = Solution(np.full((len(self.basis.estimable), size), np.nan), True)
        if not size:
            return undefined
        weights = self.data.weights * unit_rows(likelihood, predictor, self.data.t).expected
        if not np.isfinite(weights).all():
            return undefined
        left = slopes.copy(order="F")
        effects, is_settled = Information(levels, weights).regress_out(left, _EXACT_RTOL)
        triangle = triangle_of(left, weights)
        if not np.diag(triangle).all():
            return undefined
        return Solution(self.basis.outer(np.vstack([-effects, np.eye(size)]) @ invert_triangular(triangle)), is_settled)
