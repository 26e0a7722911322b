"""Starting values, derived from the family and the link alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.core.exponential.calculus import along
from glmjax.core.exponential.model import Model
from glmjax.core.solver.design import Design
from glmjax.core.solver.linalg import inverse_root, solve_damped


def constant_predictor(model: Model, mean: Array) -> tuple[Array, Array]:
    """The linear predictor whose mean is `mean`, or any valid one if there is none; and its mean."""
    chart = model.family.chart_as(mean.dtype)
    if model.link is None and not mean.ndim:
        inside = (mean > chart.mean_lower) & (mean < chart.mean_upper)
        eta = jnp.where(inside, _near_natural(model, mean), chart.anchor)
        return eta, along(model.family.log_partition)(eta)
    ordinary = jax.grad(model.family.log_partition)(chart.anchor)
    if mean.ndim:
        eta = model.predictor(mean)
        variance = jax.hessian(model.family.log_partition)(eta)
        # A mean on the edge of its range, as when a class never occurs, leaves a direction with no variance.
        spread = jnp.diagonal(variance).min() > jnp.finfo(mean.dtype).eps * jnp.diagonal(variance).max()
        usable = inverse_root(variance)[1] & spread & (jnp.abs(eta - chart.anchor).max() < jnp.inf)
        return jnp.where(usable, eta, chart.anchor), jnp.where(usable, mean, ordinary)
    wanted = jax.vmap(model.predictor)(jnp.stack([mean, ordinary]))
    candidates = jnp.concatenate([wanted, jnp.array([1, 0, -1], mean.dtype)])
    means = jax.vmap(model.mean)(candidates)
    usable = jnp.isfinite(candidates) & (means > chart.mean_lower) & (means < chart.mean_upper)
    inside = (mean > chart.mean_lower) & (mean < chart.mean_upper)
    best = jnp.argmax(usable & (inside | (jnp.arange(len(candidates)) > 0)))
    return candidates[best], means[best]


def _near_natural(model: Model, mean: Array) -> Array:
    """The best of a grid of etas, refined twice: as good a start as the root, at a fraction of its compilation."""
    chart = model.family.chart_as(mean.dtype)
    reach = (2.0 ** np.linspace(-4, 60, 31)).astype(mean.dtype)
    below, above = (
        jnp.where(jnp.isinf(wall), chart.anchor + side * reach, wall + (chart.anchor - wall) / (1 + reach))
        for side, wall in ((-1, chart.lower), (1, chart.upper))
    )

    def refine(_: Array, grid: Array) -> Array:
        losses = jax.vmap(model.family.log_partition)(grid) - grid * mean
        best = jnp.clip(jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf)), 1, len(grid) - 2)
        return grid[best - 1] + (grid[best + 1] - grid[best - 1]) * np.linspace(0, 1, len(grid), dtype=mean.dtype)

    return lax.fori_loop(0, 3, refine, jnp.concatenate([below[::-1], chart.anchor[None], above]))[len(reach)]


def project(design: Design, target: Array) -> Array:
    """The flat coefficients whose linear predictor is nearest to `target`."""
    gram = design.gram(jnp.ones(len(target), target.dtype))
    return solve_damped(gram, design.pull(target)).ravel()


def edge_predictors(model: Model) -> Array:
    """The linear predictors at which a scalar family's mean leaves its range; not finite if it never does."""
    chart = model.family.chart_as(float)
    edges = jnp.stack([chart.mean_lower, chart.mean_upper])
    return jnp.where(jnp.isfinite(edges), jax.vmap(model.predictor)(edges), jnp.nan)
