"""When a point at which the loop stopped may not be the optimum, and where else to start.

The stopping rule trusts the quadratic model of the loss. That can mislead in two ways:

- The loss is not convex, and has a lower minimum elsewhere.
- A row with a huge covariate is fitted almost perfectly, and its curvature, which vanishes one step further on,
  swamps that of the other rows. Such a row is called loose, since its linear predictor has a huge variance.

Without a loose row, a step of `tol` standard errors changes no row's curvature, so the model holds (Bach 2010,
"Self-concordant analysis for logistic regression").
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace
from glmjax.runtime.linalg import inverse_root, times, transposed_times, with_damping
from glmjax.solver.block import Block, Total
from glmjax.solver.information import Cholesky, Form
from glmjax.solver.row import over_rows, row_terms, unit_rows
from glmjax.solver.state import Run
from glmjax.solver.status import Status

LOOSE_ROUNDS = 8  # refits without loose rows; each uncovers those of the next order of magnitude

_LOOSE_VARIANCE = 1e3
_NOTICED_MOVE = 0.01  # in a linear predictor
_NOTICED_DISTANCE = 1e-4  # in standard errors
_PROBES = 4  # random directions from which the rows' variances are estimated
_NEGLIGIBLE = 1e-3  # a difference in log-likelihood, or a row's share of the score, that decides nothing
_PREDICTORS = np.array([-3, -1.5, -0.7, -0.1, 0.1, 0.3, 0.7, 1.5, 3])  # at which convexity is checked
_FAR_RESPONSE = 1e4  # stands for an infinite end of the support
_LOSS_ULPS = 64


def is_convex(likelihood: Likelihood) -> Values:
    """Whether a scalar family's loss is convex in the linear predictor, for every response.

    The curvature is linear in the response, so the two ends of the support decide. On the host the shape parameters
    may have values for several models, and the answer is then one for each.
    """
    domain = likelihood.family.domain
    assert domain is not None
    xp = namespace(domain.mean_lower)
    models = np.broadcast_shapes(*map(np.shape, likelihood.family.bound.values()))
    ends = xp.clip(xp.stack([domain.mean_lower, domain.mean_upper]), -_FAR_RESPONSE, _FAR_RESPONSE)
    predictors = xp.asarray(np.multiply.outer(np.repeat(_PREDICTORS, 2), np.ones(models)), ends.dtype)
    rows = unit_rows(likelihood, predictors, expand(xp.tile(ends, len(_PREDICTORS)), predictors))
    valid = xp.isfinite(rows.loss)
    return valid.any(0) & ~(valid & (rows.observed < -_NEGLIGIBLE * rows.expected)).any(0)


def response_start(total: Total, likelihood: Likelihood, level: Values, free: Values | None) -> Values:
    """The start of R's `glm`: one step of Fisher scoring from means equal to the responses.

    `level` is the linear predictor of the average response.
    """
    gram, right = total(_response_equations, likelihood, level)
    if free is not None:
        right = right * expand(free, right)
    root, _ = inverse_root(with_damping(Cholesky().restrict(gram, free)))
    return times(root, transposed_times(root, right))


def _response_equations(block: Block, likelihood: Likelihood, level: Values) -> tuple[Values, Values]:
    """X'WX and X'Wz of one block, for the working response z."""
    level = namespace(block.t).broadcast_to(level, block.t.shape)
    weights, weighted = over_rows(working_response, likelihood, block.t, block.offset, level)
    return block.gram(block.weigh(weights)), block.gradient(block.weigh(weighted))


def working_response(likelihood: Likelihood, t: Array, offset: Array, level: Array) -> tuple[Array, Array]:
    """One row's W and W z."""
    # A response that is no valid mean, such as a zero count, moves towards the average until it is one.
    average = likelihood.mean(level)
    predictors = jax.vmap(likelihood.predictor)(jnp.stack([t, (t + average) / 2, average]))
    rows = jax.vmap(row_terms, (None, 0, None))(likelihood, predictors, t)
    first = jnp.argmax(jnp.isfinite(predictors + rows.loss + rows.slope) & (rows.expected > 0))
    weight = rows.expected[first]
    return weight, weight * (predictors[first] - offset) - rows.slope[first]


def is_better(new: Run, old: Run) -> Values:
    """Whether the run `new` ended clearly lower than `old`, or as low and alone in having converged."""
    size = namespace(old.loss).nan_to_num(abs(old.loss), posinf=0)  # the loss of an invalid start is infinite
    margin = _NEGLIGIBLE * old.dispersion + _LOSS_ULPS * np.finfo(old.loss.dtype).eps * size
    only_new_converged = (new.status == Status.CONVERGED) & (old.status != Status.CONVERGED)
    return (new.loss < old.loss - margin) | (only_new_converged & (new.loss <= old.loss + margin))


def loose_rows(variances: Values) -> Values:
    """Which rows are loose, from their `row_variances`."""
    return variances > _LOOSE_VARIANCE


def uncertain_rows(variances: Values, when_left_out: Values, run: Run, tol: Values) -> Values:
    """Which loose rows leave it open whether `run` is at the optimum.

    If it converged, a row must have two signs. The step that is left, of `tol` standard errors, could move its
    linear predictor. And its curvature could hide a distance that matters: at most tol^2 times the standard error
    that its predictor has `when_left_out`.
    """
    squared_tol = namespace(variances).maximum(tol**2, np.finfo(run.loss.dtype).eps)
    could_move = variances * squared_tol > _NOTICED_MOVE**2
    could_hide = ~(squared_tol * when_left_out**0.5 <= _NOTICED_DISTANCE)
    return loose_rows(variances) & ((run.status != Status.CONVERGED) | (could_move & could_hide))


def row_variances(block: Block, form: Form, run: Run, free: Values) -> Values:
    """About the variance of each linear predictor of one model. A large dispersion does not count.

    For the inverse root R and a random Z with E[Z Z'] = I, the squares of X R Z sum to about a row's variance.
    """
    draws = np.random.default_rng(0).normal(size=(len(run.params), _PROBES)) / np.sqrt(_PROBES)
    deviations = form.deviations(run.metric, free, draws.astype(run.metric.dtype))
    moves = block.design.predict(deviations.reshape(block.design.width, -1))
    return namespace(moves).where(block.weights > 0, (moves**2).sum(1) * run.dispersion.clip(max=1), 0)


def rows_at_limit(block: Block, likelihood: Likelihood, params: Values) -> Values:
    """Which of one model's rows are fitted so well that leaving them out makes no difference."""
    rows = unit_rows(likelihood, block.predictor(params), block.t)
    slope, curvature = (abs(term).reshape(len(term), -1).max(1) for term in (rows.slope, rows.expected))
    return (slope < _NEGLIGIBLE) & (curvature < _NEGLIGIBLE)
