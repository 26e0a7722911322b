"""Signs that a point where the loop stopped needs a closer look. Each works on one model, or on arrays of many."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace
from glmjax.solver.block import Block
from glmjax.solver.methods import Method
from glmjax.solver.row import for_all_rows
from glmjax.solver.state import Run
from glmjax.solver.status import Status

_STUCK = 50  # Newton steps
_NEAR_EDGE = 1e-5  # a row this close to an edge, as a share of the rows' mean distance, may be pressing on it
_ALL_ON_EDGE = 1e-6  # a mean distance from the edge so small that it is no yardstick for the least
UNDETERMINED_VARIANCE = 1e5  # of the linear predictors, summed over the rows, from which a fit may be separated
_SEPARATED_VARIANCE = 0.01  # over tol^2: no separated fit that has met `tol` stays under this
_INFLATION_POWER = -0.55  # of eps: a condition number at which Cholesky's factor keeps about half its digits


class EdgeGaps(NamedTuple):
    """Distances of linear predictors from those at which the mean leaves its range, below and above.

    They are infinite for an edge that the link cannot reach.
    """

    least: Values  # among the rows whose response is on that edge
    mean: Values

    @property
    def are_closed(self) -> Values:
        """Whether some row's mean is all but on an edge, at a finite linear predictor."""
        xp = namespace(self.least)
        return (xp.isfinite(self.least) & (self.least <= _NEAR_EDGE * xp.maximum(self.mean, _ALL_ON_EDGE))).any(0)


def _edges(likelihood: Likelihood) -> tuple[Array, Array]:
    """The ends of a scalar family's range of means, and their linear predictors: not finite if out of reach."""
    domain = likelihood.family.domain_as(float)
    edges = jnp.stack([domain.mean_lower, domain.mean_upper])
    return edges, jnp.where(jnp.isfinite(edges), jax.vmap(likelihood.predictor)(edges), jnp.nan)


def can_reach_edge(likelihood: Likelihood) -> bool:
    """Whether a finite linear predictor can put the mean on an edge of its range, as under the identity link."""
    return not (likelihood.linear or likelihood.is_vector) and bool(
        np.isfinite(for_all_rows(_edges, likelihood)[1]).any()
    )


def edge_gaps(block: Block, likelihood: Likelihood, predictor: Values) -> EdgeGaps:
    xp = namespace(predictor)
    out_of_reach = xp.full((2, *block.weights.shape[1:]), np.inf, predictor.dtype)
    if likelihood.linear or likelihood.is_vector:
        return EdgeGaps(out_of_reach, out_of_reach)
    edges, edge_predictors = (values.astype(predictor.dtype) for values in for_all_rows(_edges, likelihood))
    if xp is np and not np.isfinite(edge_predictors).any():
        return EdgeGaps(out_of_reach, out_of_reach)
    least = []
    mean = []
    for side in range(2):
        gaps = abs(predictor - edge_predictors[side])
        is_on_edge = (block.t == edges[side]) & (block.weights > 0)
        least.append(block.design.min(xp.where(is_on_edge, gaps, np.inf)))
        mean.append(block.design.sum(block.weigh(gaps)) / block.design.sum(block.weights))
    is_reached = expand(xp.isfinite(edge_predictors), out_of_reach)
    return EdgeGaps(*(xp.where(is_reached, xp.stack(gaps), np.inf) for gaps in (least, mean)))


def is_stuck(run: Run, method: Method) -> Values:
    """Whether a run has used up more Newton steps than being short of iterations would explain."""
    return (run.status == Status.MAX_ITER) & (run.n_iter >= _STUCK) & method.second_order


def predictor_variance(root: Values, squared_lengths: Values) -> Values:
    """About the unscaled variances of the linear predictors, summed over the rows.

    Args:
        root: The inverse root of the information.
        squared_lengths: Of each flat coefficient's column; zero for one that is not free.
    """
    variances = np.einsum("ij...,ij...->i...", root, root) if namespace(root) is np else (root**2).sum(1)
    return (expand(squared_lengths, variances) * variances).sum(0)


def is_well_determined(variance: Values, pearson: Values, nobs: Values, tol: float) -> Values:
    """Whether a converged fit with this `predictor_variance` is surely at an optimum. NaN says that it is not."""
    # A perfect fit has no dispersion to go by, so the unscaled variance counts too.
    with np.errstate(all="ignore"):
        return variance * np.fmax(pearson / nobs, 1) < min(UNDETERMINED_VARIANCE, _SEPARATED_VARIANCE / tol**2)


def is_well_conditioned(inflation: Values, dtype: type) -> Values:
    """Whether a factorisation with this `linalg.inflation` has kept enough digits."""
    return inflation < np.finfo(dtype).eps ** _INFLATION_POWER
