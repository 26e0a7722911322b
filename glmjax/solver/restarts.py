"""When a point at which the loop stopped may not be the optimum, and where else to start.

The stopping rule trusts the quadratic model of the loss. That can mislead in two ways:

- The loss is not convex, and has a lower minimum elsewhere.
- A row with a huge covariate is fitted almost perfectly, and its curvature, which vanishes one step further on,
  swamps that of the other rows. Such a row is called loose, since its linear predictor has a huge variance.

Without a loose row, a step of `tol` standard errors changes no row's curvature, so the model holds (Bach 2010,
"Self-concordant analysis for logistic regression").
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.linalg import solve_damped
from glmjax.solver.objective import Block, Objective, Total, restrict
from glmjax.solver.row import row_terms
from glmjax.solver.status import Status

LOOSE_ROUNDS = 8  # refits without loose rows; each uncovers those of the next order of magnitude

_LOOSE_VARIANCE = 1e3
_PROBES = 4  # random directions from which the rows' variances are estimated
_NEGLIGIBLE = 1e-3  # a difference in log-likelihood, or a row's share of the score, that decides nothing
_PREDICTORS = np.array([-3, -1.5, -0.7, -0.1, 0.1, 0.3, 0.7, 1.5, 3])  # at which convexity is checked
_FAR_RESPONSE = 1e4  # stands for an infinite end of the support


def is_convex(likelihood: Likelihood) -> Array:
    """Whether a scalar family's loss is convex in the linear predictor, for every response.

    The curvature is linear in the response, so the two ends of the support decide.
    """
    domain = likelihood.family.domain_as(float)
    ends = jnp.clip(jnp.stack([domain.mean_lower, domain.mean_upper]), -_FAR_RESPONSE, _FAR_RESPONSE)
    predictors = jnp.asarray(np.repeat(_PREDICTORS, 2), ends.dtype)
    rows = jax.vmap(partial(row_terms, likelihood))(predictors, jnp.tile(ends, len(_PREDICTORS)))
    valid = jnp.isfinite(rows.loss)
    return valid.any() & ~(valid & (rows.observed < -_NEGLIGIBLE * rows.expected)).any()


def response_start(total: Total, likelihood: Likelihood, level: Any, free: Any) -> Array:
    """The start of R's `glm`: one step of Fisher scoring from means equal to the responses.

    `level` is the linear predictor of the average response.
    """
    return _solve_free(*total(_response_equations, likelihood, level), free)


def _response_equations(block: Block, likelihood: Likelihood, level: Array) -> tuple[Array, Array]:
    """X'WX and X'Wz of one block, for the working response z."""

    def working(t: Array, offset: Array) -> tuple[Array, Array]:
        # A response that is no valid mean, such as a zero count, moves towards the average until it is one.
        average = likelihood.mean(level)
        predictors = jax.vmap(likelihood.predictor)(jnp.stack([t, (t + average) / 2, average]))
        rows = jax.vmap(row_terms, (None, 0, None))(likelihood, predictors, t)
        first = jnp.argmax(jnp.isfinite(predictors + rows.loss + rows.slope) & (rows.expected > 0))
        weight = rows.expected[first]
        return weight, weight * (predictors[first] - offset) - rows.slope[first]

    weights, weighted = jax.vmap(working)(block.t, block.offset)
    return block.design.gram(block.weigh(weights)), block.design.rmatvec(block.weigh(weighted))


@jax.jit
def _solve_free(gram: Array, right: Array, free: Array | None) -> Array:
    return solve_damped(restrict(gram, free), right if free is None else right * free)


def is_better(new: Any, old: Any) -> Any:
    """Whether the run `new` ended clearly lower than `old`, or as low and alone in having converged.

    Each has a `loss`, a `dispersion` and a `status`, for one model or for many.
    """
    margin = _NEGLIGIBLE * old.dispersion + 64 * np.finfo(old.loss.dtype).eps * abs(old.loss)
    only_new_converged = (new.status == Status.CONVERGED) & (old.status != Status.CONVERGED)
    return (new.loss < old.loss - margin) | (only_new_converged & (new.loss <= old.loss + margin))


def directions(objective: Objective, metric: Any, free: Any = True) -> Any:
    """R Z, for the inverse root R and a random Z with E[Z Z'] = I. The squares of X R Z sum to a row's variance."""
    probes = np.random.default_rng(0).normal(size=(len(metric), _PROBES)) / np.sqrt(_PROBES)
    if objective.lasso is not None:  # the metric is the Hessian, whose diagonal will do
        return (free * metric.diagonal() ** -0.5)[:, None] * probes.astype(metric.dtype)
    with jax.default_matmul_precision("highest"):
        return (metric * free) @ probes.astype(metric.dtype)


def is_loose(moves: Any, dispersion: Any) -> Any:
    """Which rows are loose, from their `moves` X R Z. A large dispersion alone makes none so."""
    return (moves**2).reshape(len(moves), -1).sum(1) * dispersion.clip(max=1) > _LOOSE_VARIANCE


def is_at_limit(likelihood: Likelihood, predictor: Array, t: Array) -> Array:
    """Whether a row is fitted so well that leaving it out makes no difference."""
    row = row_terms(likelihood, predictor, t)
    return jnp.maximum(abs(row.slope).max(), abs(row.expected).max()) < _NEGLIGIBLE
