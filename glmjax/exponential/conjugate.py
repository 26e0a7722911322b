"""One row's deviance, from the convex conjugate of A."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.calculus import along, floating
from glmjax.exponential.domain import Domain
from glmjax.exponential.inverse_mean import natural

if TYPE_CHECKING:
    from glmjax.exponential.family import Family

# The three-point Gauss rule on [0, 1] for the weight 1 - u.
_NODES = (0.08858795951270394, 0.4094668644407347, 0.787659461760847)
_WEIGHTS = (0.20093191373895963, 0.22924110635958625, 0.06982697990145412)


class Saturated(NamedTuple):
    """The best fit to one observation.

    Attributes:
        eta: Where it is reached; infinite on an edge of a scalar family's support.
        conjugate: The supremum of t . eta - A(eta), or NaN if that is not finite.
    """

    eta: Array
    conjugate: Array


def in_support(family: "Family", t: Array) -> Array:
    """Return whether one row's T(y) is finite and, in a scalar family, a value that it can take.

    No value is while two branches of A would do, since each has a support of its own.
    """
    t = floating(t)
    domain = family.domain_as(t.dtype)
    possible = jnp.all(jnp.isfinite(t)) if family.is_vector else within_edges(domain, t)
    return possible if family.facts.domain is not None else possible & jnp.all(jnp.isnan(domain.rival))


def within_edges(domain: Domain, t: Any) -> Any:
    """Return whether scalar statistics are possible. Works on NumPy arrays without calling JAX."""
    inf = float("inf")
    # Where eta has a wall the support is unbounded, even if the mean is not.
    above = (t > domain.mean_lower) | ((t == domain.mean_lower) & domain.lower_attained) | (domain.lower > -inf)
    below = (t < domain.mean_upper) | ((t == domain.mean_upper) & domain.upper_attained) | (domain.upper < inf)
    return above & below & (abs(t) < inf)


def saturate(family: "Family", t: Array) -> Saturated:
    """Return the best fit to one row's T(y)."""
    t = floating(t)
    if family.is_vector:
        eta = lax.stop_gradient(natural(family, t))
        return Saturated(eta, jnp.sum(t * eta) - family.log_partition(eta))
    domain = family.domain_as(t.dtype)
    low, high = t == domain.mean_lower, t == domain.mean_upper
    # The conjugate is stationary in eta, so the root's rounding error does not reach it.
    eta = natural(family, jnp.where(low | high, along(family.log_partition)(domain.anchor), t))
    inside = t * eta - family.log_partition(eta)
    conjugate = jnp.where(low, domain.conjugate_lower, jnp.where(high, domain.conjugate_upper, inside))
    eta = jnp.where(low, domain.lower, jnp.where(high, domain.upper, eta))
    return Saturated(eta, jnp.where(jnp.isfinite(conjugate), conjugate, jnp.nan))


def unit_deviance(family: "Family", t: Array, eta: Array, saturated: Saturated | None = None) -> Array:
    """Return twice the loss at eta less the least possible loss, for one row.

    Args:
        family: The family.
        t: The row's T(y).
        eta: Its natural parameter.
        saturated: `saturate(family, t)`, if already known.
    """
    t, eta = floating(t), floating(eta)
    best = saturate(family, t) if saturated is None else saturated
    linear, value = t * eta, family.log_partition(eta)
    direct = best.conjugate - jnp.sum(linear) + value
    start = jnp.where(jnp.isinf(best.eta), eta, best.eta)
    integral = jnp.where(jnp.any(jnp.isinf(best.eta)), jnp.nan, _bregman(family, eta, start))
    size = jnp.abs(best.conjugate) + jnp.sum(jnp.abs(linear)) + jnp.abs(value)
    half = _sharpen(direct, integral, size)
    half = jnp.where(half < 0, 0, half)
    if not family.is_vector:
        half = jnp.where(jnp.isinf(eta), jnp.where(eta == best.eta, 0, jnp.inf) + 0 * best.conjugate, half)
    return 2 * half


def loss_difference(family: "Family", t: Array, eta: Array, reference_eta: Array) -> Array:
    """Return one row's loss, A(eta) - t . eta, less its loss at `reference_eta`, without cancellation."""
    t, eta, reference = floating(t), floating(eta), floating(reference_eta)
    move = eta - reference
    before, slope = jax.jvp(family.log_partition, (reference,), (move,))
    after, linear = family.log_partition(eta), jnp.sum(t * move)
    refined = _bregman(family, eta, reference) + (slope - linear)
    size = jnp.abs(after) + jnp.abs(before) + jnp.sum(jnp.abs(t * eta))
    return _sharpen(after - before - linear, refined, size)


def _bregman(family: "Family", eta: Array, start: Array) -> Array:
    """Return how far A at eta lies above its tangent at `start`, by a quadrature that needs them close."""
    move = eta - start
    curvature = along(family.log_partition, move, order=2)
    curvature = jax.jit(curvature)  # Traced once for all the nodes.
    first, *rest = (w * curvature(start + node * move) for node, w in zip(_NODES, _WEIGHTS, strict=True))
    return sum(rest, first)


def _sharpen(direct: Array, refined: Array, size: Array) -> Array:
    """Prefer the refined value if it lies within the rounding error of the direct one.

    It then cannot be much worse, and it is far better where the terms, of total `size`, cancel.
    """
    rounding = 16 * jnp.finfo(direct.dtype).eps * size
    return jnp.where((jnp.abs(refined - direct) <= rounding) & jnp.isfinite(direct), refined, direct)
