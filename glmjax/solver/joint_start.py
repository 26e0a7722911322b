"""The start of a joint model: every predictor constant, at values that suit the data's average T(y)."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.calculus import derivatives
from glmjax.exponential.joint import DISPERSION, THRESHOLDS, JointLikelihood, Observation
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import EtaMap
from glmjax.exponential.shapes import predictor_of
from glmjax.exponential.signatures import call
from glmjax.runtime.arrays import Values, namespace, stop_gradient
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.precision import on_host
from glmjax.solver.block import Block
from glmjax.solver.information import Cholesky
from glmjax.solver.row import over_rows
from glmjax.solver.start import constant_predictor

_FALLBACKS = (0, 1, -1)  # tried in turn, for the predictors that a link gives no start


def joint_start(block: Block, likelihood: JointLikelihood, mean: Values, free: Values) -> Values:
    """The flat coefficients `free` that are nearest to constant predictors. `mean` is that of the rows' data."""
    block, likelihood, mean = stop_gradient((block, likelihood, mean))
    xp = namespace(block.t, mean)
    offset = xp.where(xp.isfinite(block.offset), block.offset, 0)
    weights = block.weights / block.design.sum(block.weights)
    # The known values are the last offsets. Those of the first row that counts go together, as averages may not.
    known = offset[xp.argmax(block.weights > 0)]
    if xp is np:
        with on_host():
            levels: Values = np.array(quick_jit(_levels)(likelihood, np.asarray(mean, np.float64), known))
    else:
        levels = _levels(likelihood, mean, known)
    names = np.array(likelihood.parameters.names)
    if DISPERSION in names:
        predictors = xp.where(np.isin(names, likelihood.parameters.known), offset, levels)
        pearson = block.design.sum(block.weigh(over_rows(_pearson, likelihood, predictors, block.t)))
        # A prior weight divides the dispersion, so this is over the observations and not their weights.
        _, prior, trials, _ = Observation.unpacked(likelihood.family, block.t.T)
        sizes = prior * trials
        dispersion = pearson / block.design.sum(block.weigh(1 / xp.where(sizes > 0, sizes, 1)))
        levels = xp.where((names == DISPERSION) & (dispersion > 0), xp.log(dispersion), levels)
    identity = weights[:, None, None] * xp.eye(len(names), dtype=weights.dtype)
    right = block.gradient(weights[:, None] * (levels - offset)) * free
    return Cholesky().solve(block, identity, free, right)


def _levels(likelihood: JointLikelihood, mean: Array, known: Array) -> Array:
    """A constant for each predictor."""
    family = likelihood.family
    parameters = likelihood.parameters
    t = Observation.unpacked(family, mean).t
    levels = dict(zip(parameters.names, known, strict=True))
    for name in parameters.shapes:
        start = 1.0 if name == DISPERSION else family.shape_start[name]
        levels[name] = jnp.asarray(predictor_of(start, *likelihood.range_of(name)), mean.dtype)
    link = likelihood.link
    if not isinstance(link, EtaMap):
        level, _ = constant_predictor(Likelihood(family, link), t)
        levels |= zip(parameters.linked, jnp.atleast_1d(level), strict=True)
        return jnp.stack(list(levels.values()))

    shapes = {name: jnp.asarray(value, mean.dtype) for name, value in family.bound.items()}
    given = {} if link.start is None else dict(call(link.start, t, link=link.inner, **shapes))
    if parameters.thresholds:
        count = len(parameters.thresholds)
        given |= zip(parameters.thresholds, given.pop(THRESHOLDS, np.arange(count) - (count - 1) / 2), strict=True)
    if unknown := given.keys() - {*parameters.linked, *parameters.thresholds}:
        raise ValueError(f"The link's `start` names {min(unknown)!r}, which is none of {', '.join(parameters.linked)}.")

    def with_fallback(fallback: float) -> Array:
        chosen = dict.fromkeys(parameters.linked, fallback)
        chosen |= {name: jnp.where(jnp.isfinite(value), value, fallback) for name, value in given.items()}
        return jnp.stack([jnp.asarray(value, mean.dtype) for value in (levels | chosen).values()])

    if given.keys() >= set(parameters.linked):
        return with_fallback(0)
    candidates = jnp.stack([with_fallback(fallback) for fallback in _FALLBACKS])
    return candidates[
        jnp.argmax(jnp.isfinite(jax.vmap(likelihood.mean)(candidates)).reshape(len(candidates), -1).all(1))
    ]


def _pearson(likelihood: JointLikelihood, predictor: Array, data: Array) -> Array:
    """One row's squared Pearson residual at unit dispersion, in the first component of T(y)."""
    row = likelihood.at(predictor)
    t = likelihood.statistic(row, Observation.unpacked(likelihood.family, data))
    first = jnp.zeros(row.eta.size, row.eta.dtype).at[0].set(1).reshape(row.eta.shape)
    _, mean, variance = derivatives(lambda move: row.family.A(row.eta + move * first), jnp.zeros((), row.eta.dtype))
    return (t.ravel()[0] - mean) ** 2 / variance
