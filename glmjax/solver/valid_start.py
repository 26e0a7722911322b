"""Finds coefficients that give every row a valid mean.

Without an intercept, or with an offset, those nearest to a constant mean may not. This is the infeasible-start Newton
method of Boyd and Vandenberghe (2004, section 10.3). It holds a valid linear predictor z for each row, at first a
constant, and takes Newton steps on the loss under the constraint z = X b + offset. A step is cut short to keep z valid,
and the first whole step meets the constraint.

Every response is taken to be one ordinary mean. The loss is then a barrier that keeps z off the edges of its range.
"""

from typing import NamedTuple

import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, choose, expand, namespace, repeat_while, stop_gradient
from glmjax.solver.block import Block
from glmjax.solver.objective import Objective
from glmjax.solver.row import unit_rows
from glmjax.solver.start import constant_predictor

_MAX_STEPS = 200
_SHORTEST_STEP = 1e-7  # steps get ever shorter if there are no such coefficients
_BACK_OFF = 0.5  # of the longest valid step, so that no row lands next to an edge


class _Search(NamedTuple):
    params: Values  # where the latest step would end, if taken whole
    predictor: Values  # z
    step: Values  # the length of that step: 1 once `params` are valid
    count: Values


def valid_start(block: Block, objective: Objective, mean: Values, start: Values) -> tuple[Values, Values]:
    """One model's flat `start` if it is valid, or else other coefficients; and whether those are valid."""
    block, objective, mean = stop_gradient((block, objective, mean))
    xp = namespace(start)
    likelihood = objective.likelihood
    level, ordinary_mean = constant_predictor(likelihood, mean)
    is_used = (block.weights > 0).astype(start.dtype)
    block = block._replace(t=xp.broadcast_to(ordinary_mean, block.t.shape).astype(start.dtype), weights=is_used)

    def newton_step(search: _Search) -> _Search:
        params = _constrained_minimum(block, objective, search.predictor)
        direction = block.predictor(params) - search.predictor
        step = _longest_valid_step(block, likelihood, search.predictor, direction)
        return _Search(params, search.predictor + _BACK_OFF * step * direction, step, search.count + 1)

    def goes_on(search: _Search) -> Values:
        return (search.step < 1) & (search.step > _SHORTEST_STEP) & (search.count < _MAX_STEPS)

    constant = xp.broadcast_to(level, block.t.shape).astype(start.dtype)
    is_valid = _is_valid(block, likelihood, block.predictor(start))
    first = _Search(start, constant, xp.where(is_valid, 1, 0.5).astype(start.dtype), np.int32(0))
    last = repeat_while(goes_on, newton_step, first, like=start)
    return choose(last.step == 1, last.params, start), last.step == 1


def _is_valid(block: Block, likelihood: Likelihood, predictor: Values) -> Values:
    losses = block.weigh(unit_rows(likelihood, predictor, block.t).loss)
    return namespace(losses).isfinite(block.design.sum(losses))


def _constrained_minimum(block: Block, objective: Objective, predictor: Values) -> Values:
    """The b whose X b + offset minimises the quadratic model of the loss around `predictor`."""
    xp = namespace(predictor)
    rows = unit_rows(objective.likelihood, predictor, block.t)
    gaps = predictor - block.offset
    if block.is_vector:
        curvature = rows.expected
        working = (curvature * gaps[:, None, :]).sum(2) - rows.slope
    else:
        # The observed curvature grows faster towards an edge, but elsewhere it may be negative.
        curvature = xp.maximum(rows.observed, rows.expected)
        working = curvature * gaps - rows.slope
    right = block.gradient(block.weigh(working))
    if objective.free is not None:
        right = right * expand(objective.free, right)
    return objective.form.solve(block, block.weigh(curvature), objective.free, right)


def _longest_valid_step(block: Block, likelihood: Likelihood, predictor: Values, direction: Values) -> Values:
    """Among 1, 1/2, 1/4 and so on."""

    def is_too_long(step: Values) -> Values:
        return ~_is_valid(block, likelihood, predictor + step * direction) & (step > _SHORTEST_STEP)

    whole = namespace(predictor).ones((), predictor.dtype)
    return repeat_while(is_too_long, lambda step: step / 2, whole, like=predictor)
