"""Starting values, derived from the family and the link alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.exponential.calculus import along
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace, stop_gradient
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.linalg import inverse_root
from glmjax.runtime.precision import on_host
from glmjax.solver.block import Block
from glmjax.solver.row import over_rows, unit_rows

_FALLBACK_PREDICTORS = (1, 0, -1)  # tried in turn, where the link reaches neither the mean nor an ordinary one
_GRID_DISTANCES = 2.0 ** np.linspace(-4, 60, 31)  # from the anchor, of the etas among which a start is sought
_GRID_ROUNDS = 3
_MILD_STEP = 3  # a first step may change the log of a row's working weight by this much


def constant_predictor(likelihood: Likelihood, mean: Values) -> tuple[Values, Values]:
    """The linear predictor whose mean is `mean`, or any valid one if there is none; and its mean."""
    if namespace(mean) is jnp:
        return _constant_predictor(*stop_gradient((likelihood, mean)))
    if np.ndim(mean) == likelihood.family.is_vector:
        with on_host():
            return jax.device_get(quick_jit(_constant_predictor)(likelihood, np.asarray(mean, np.float64)))
    predictor, its_mean = over_rows(_constant_predictor, likelihood, mean[None])
    return predictor[0], its_mean[0]


def _constant_predictor(likelihood: Likelihood, mean: Array) -> tuple[Array, Array]:
    log_partition = likelihood.family.A
    domain = likelihood.family.domain_as(mean.dtype)

    def is_inside(mean: Array) -> Array:
        return (mean > domain.mean_lower) & (mean < domain.mean_upper)

    if likelihood.link is None and not mean.ndim:
        eta = jnp.where(is_inside(mean), _near_natural(likelihood, mean), domain.anchor)
        return eta, along(log_partition)(eta)
    ordinary = jax.grad(log_partition)(domain.anchor)
    if mean.ndim:
        eta = likelihood.predictor(mean)
        variance = jax.hessian(log_partition)(eta)
        # A mean on the edge of its range, as when a class never occurs, leaves a direction with no variance.
        all_vary = jnp.diagonal(variance).min() > jnp.finfo(mean.dtype).eps * jnp.diagonal(variance).max()
        usable = inverse_root(variance)[1] & all_vary & jnp.isfinite(eta).all()
        return jnp.where(usable, eta, domain.anchor), jnp.where(usable, mean, ordinary)
    wanted = jax.vmap(likelihood.predictor)(jnp.stack([mean, ordinary]))
    candidates = jnp.concatenate([wanted, np.array(_FALLBACK_PREDICTORS, mean.dtype)])
    means = jax.vmap(likelihood.mean)(candidates)
    usable = jnp.isfinite(candidates) & is_inside(means) & (is_inside(mean) | (np.arange(len(candidates)) > 0))
    is_first = np.arange(len(candidates)) == jnp.argmax(usable)
    return jnp.where(is_first, candidates, 0).sum(), jnp.where(is_first, means, 0).sum()


def _near_natural(likelihood: Likelihood, mean: Array) -> Array:
    """The best of a grid of etas, refined twice: as good a start as the root, at a fraction of its compilation."""
    domain = likelihood.family.domain_as(mean.dtype)
    distances = _GRID_DISTANCES.astype(mean.dtype)

    def towards(bound: Array, side: int) -> Array:
        approaching = bound + (domain.anchor - bound) / (1 + distances)
        return jnp.where(jnp.isinf(bound), domain.anchor + side * distances, approaching)

    def refine(_: Array, grid: Array) -> Array:
        losses = jax.vmap(likelihood.family.A)(grid) - grid * mean
        best = jnp.clip(jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf)), 1, len(grid) - 2)
        return grid[best - 1] + (grid[best + 1] - grid[best - 1]) * np.linspace(0, 1, len(grid), dtype=mean.dtype)

    grid = jnp.concatenate([towards(domain.lower, -1)[::-1], domain.anchor[None], towards(domain.upper, 1)])
    return lax.fori_loop(0, _GRID_ROUNDS, refine, grid)[len(distances)]


def towards_mean(likelihood: Likelihood, t: Values, mean: Values, fraction: Values) -> Values:
    """Move each T(y) this fraction of the way to `mean`, or to an ordinary mean if that one is on an edge.

    No response then lies on an edge of the mean's range, as a zero count does, so the estimate exists and is interior.
    """
    _, ordinary_mean = constant_predictor(likelihood, mean)
    return t + fraction * (ordinary_mean - t)


def constant_start(block: Block, level: Values) -> Values:
    """The flat coefficients whose linear predictor is nearest to the constant `level`."""
    block, level = stop_gradient((block, level))
    return block.flat(block.design.project(level - block.offset))


def default_start(block: Block, likelihood: Likelihood, level: Values, mean: Values, has_offset: bool) -> Values:
    """The start of a model whose projections are cheap. `level` is the `constant_predictor` of its `mean`."""
    if has_offset or block.is_vector:
        return constant_start(block, level)
    return _scored_start(block, likelihood, level, mean)


def _scored_start(block: Block, likelihood: Likelihood, level: Values, mean: Values) -> Values:
    """For a scalar family without an offset: the constant start and, where it is mild, one step of Fisher scoring.

    All rows have the same working weight there, so the step is a projection, and needs no pass of the solver.
    """
    likelihood, block, level, mean = stop_gradient((likelihood, block, level, mean))
    xp = namespace(block.t)
    # The slope of the loss is linear in the response, so two responses give it for all.
    gap = 1 + abs(mean)
    at_level = unit_rows(likelihood, xp.stack([level, level]), xp.stack([mean, mean + gap]))
    slopes = at_level.slope[0] + (block.t - mean) * ((at_level.slope[1] - at_level.slope[0]) / gap)
    weight = at_level.expected[0]
    step = block.design.project(-block.weigh(slopes) / (weight * block.weights.mean(0)))
    moves = block.design.predict(step)
    ends = unit_rows(likelihood, level + xp.stack([moves.min(0), moves.max(0)]), mean)
    is_mild = (abs(xp.log(ends.expected / weight)) < _MILD_STEP).all(0) & xp.isfinite(ends.loss).all(0)
    is_mild &= xp.isfinite(step).all(0)
    ones = block.design.project(xp.ones(len(block.t), level.dtype))
    return level * expand(ones, step) + xp.where(is_mild, step, 0)
