"""Starting values, derived from the family and the link alone."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.designs.kernels import Design
from glmjax.exponential.calculus import along
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.linalg import inverse_root, solve_damped


def constant_predictor(likelihood: Likelihood, mean: Array) -> tuple[Array, Array]:
    """The linear predictor whose mean is `mean`, or any valid one if there is none; and its mean."""
    domain = likelihood.family.domain_as(mean.dtype)
    if likelihood.link is None and not mean.ndim:
        inside = (mean > domain.mean_lower) & (mean < domain.mean_upper)
        eta = jnp.where(inside, _near_natural(likelihood, mean), domain.anchor)
        return eta, along(likelihood.family.log_partition)(eta)
    ordinary = jax.grad(likelihood.family.log_partition)(domain.anchor)
    if mean.ndim:
        eta = likelihood.predictor(mean)
        variance = jax.hessian(likelihood.family.log_partition)(eta)
        # A mean on the edge of its range, as when a class never occurs, leaves a direction with no variance.
        spread = jnp.diagonal(variance).min() > jnp.finfo(mean.dtype).eps * jnp.diagonal(variance).max()
        usable = inverse_root(variance)[1] & spread & (jnp.abs(eta - domain.anchor).max() < jnp.inf)
        return jnp.where(usable, eta, domain.anchor), jnp.where(usable, mean, ordinary)
    wanted = jax.vmap(likelihood.predictor)(jnp.stack([mean, ordinary]))
    candidates = jnp.concatenate([wanted, jnp.array([1, 0, -1], mean.dtype)])
    means = jax.vmap(likelihood.mean)(candidates)
    usable = jnp.isfinite(candidates) & (means > domain.mean_lower) & (means < domain.mean_upper)
    inside = (mean > domain.mean_lower) & (mean < domain.mean_upper)
    best = jnp.argmax(usable & (inside | (jnp.arange(len(candidates)) > 0)))
    return candidates[best], means[best]


def _near_natural(likelihood: Likelihood, mean: Array) -> Array:
    """The best of a grid of etas, refined twice: as good a start as the root, at a fraction of its compilation."""
    domain = likelihood.family.domain_as(mean.dtype)
    reach = (2.0 ** np.linspace(-4, 60, 31)).astype(mean.dtype)
    below, above = (
        jnp.where(jnp.isinf(wall), domain.anchor + side * reach, wall + (domain.anchor - wall) / (1 + reach))
        for side, wall in ((-1, domain.lower), (1, domain.upper))
    )

    def refine(_: Array, grid: Array) -> Array:
        losses = jax.vmap(likelihood.family.log_partition)(grid) - grid * mean
        best = jnp.clip(jnp.argmin(jnp.where(jnp.isfinite(losses), losses, jnp.inf)), 1, len(grid) - 2)
        return grid[best - 1] + (grid[best + 1] - grid[best - 1]) * np.linspace(0, 1, len(grid), dtype=mean.dtype)

    return lax.fori_loop(0, 3, refine, jnp.concatenate([below[::-1], domain.anchor[None], above]))[len(reach)]


def project(design: Design, target: Array) -> Array:
    """The flat coefficients whose linear predictor is nearest to `target`."""
    gram = design.gram(jnp.ones(len(target), target.dtype))
    return solve_damped(gram, design.rmatvec(target)).ravel()


def edge_predictors(likelihood: Likelihood) -> Array:
    """The linear predictors at which a scalar family's mean leaves its range; not finite if it never does."""
    domain = likelihood.family.domain_as(float)
    edges = jnp.stack([domain.mean_lower, domain.mean_upper])
    return jnp.where(jnp.isfinite(edges), jax.vmap(likelihood.predictor)(edges), jnp.nan)
