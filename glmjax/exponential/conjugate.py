"""One row's deviance, from the convex conjugate of A: A*(t) = sup over eta of t . eta - A(eta)."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from glmjax.exponential.calculus import along, floating
from glmjax.exponential.domain import Domain, between
from glmjax.exponential.inverse_mean import natural
from glmjax.exponential.row_family import RowFamily
from glmjax.runtime.arrays import Values, namespace

# The three-point Gauss rule on [0, 1] for the weight 1 - u.
_NODES = (0.08858795951270394, 0.4094668644407347, 0.787659461760847)
_WEIGHTS = (0.20093191373895963, 0.22924110635958625, 0.06982697990145412)
_ROUNDINGS = 16  # The error of a difference of terms, in roundings of their total size.


class Saturated(NamedTuple):
    """The best fit to one observation.

    Attributes:
        eta: Where it is reached; infinite on an edge of a scalar family's support.
        conjugate: The supremum of t . eta - A(eta), or NaN if that is not finite.
    """

    eta: Array
    conjugate: Array


def in_support(family: RowFamily, t: Values) -> Values:
    """Return which rows of T(y) are finite and, in a scalar family, values that it can take. NumPy gives NumPy.

    No value is while two branches of A would do, since each has a support of its own.
    """
    xp = namespace(t)
    domain = family.get_domain() if xp is np else family.domain_as(t.dtype)
    possible = xp.isfinite(t).all(-1) if family.is_vector else within_edges(domain, t)
    if family.facts.domain is not None:
        return possible
    return possible & xp.isnan(domain.other_branch).all()


def within_edges(domain: Domain, t: Any) -> Any:
    """Return whether scalar statistics are possible. Works on NumPy arrays without calling JAX."""
    # The support is an interval, so a long array's extremes speak for it.
    is_long = isinstance(t, np.ndarray) and t.size > 2 and not any(map(np.ndim, domain[:-1]))
    if is_long and within_edges(domain, np.array([t.min(), t.max()])).all():
        return np.ones(t.shape, bool)
    on_lower_edge = (t == domain.mean_lower) & domain.lower_attained
    on_upper_edge = (t == domain.mean_upper) & domain.upper_attained
    # Where eta has a finite bound the support is unbounded, even if the mean is not.
    above = (t > domain.mean_lower) | on_lower_edge | (domain.lower > -np.inf)
    below = (t < domain.mean_upper) | on_upper_edge | (domain.upper < np.inf)
    return above & below & (abs(t) < np.inf)


def saturate(family: RowFamily, t: Array) -> Saturated:
    """Return the best fit to one row's T(y). It takes no root finding if the family has a pivot."""
    t = floating(t)
    # The conjugate is stationary in eta, so the root's rounding error does not reach it.
    if family.is_vector:
        eta = lax.stop_gradient(natural(family, t))
        return Saturated(eta, jnp.sum(t * eta) - family.A(eta))
    domain = family.domain_as(t.dtype)
    on_lower_edge = t == domain.mean_lower
    on_upper_edge = t == domain.mean_upper
    # On an edge the root is not used, but an infinite one would put NaN into gradients.
    ordinary_mean = between(domain.mean_lower, domain.mean_upper)
    eta = natural(family, jnp.where(on_lower_edge | on_upper_edge, ordinary_mean, t))
    conjugate = t * eta - family.A(eta)
    conjugate = jnp.where(on_upper_edge, domain.conjugate_upper, conjugate)
    conjugate = jnp.where(on_lower_edge, domain.conjugate_lower, conjugate)
    eta = jnp.where(on_lower_edge, domain.lower, jnp.where(on_upper_edge, domain.upper, eta))
    return Saturated(eta, jnp.where(jnp.isfinite(conjugate), conjugate, jnp.nan))


def unit_deviance(family: RowFamily, t: Array, eta: Array, saturated: Saturated | None = None) -> Array:
    """Return 2 (A*(t) - t . eta + A(eta)) for one row: twice the loss at eta less the least possible loss.

    Args:
        family: The family.
        t: The row's T(y).
        eta: Its natural parameter.
        saturated: `saturate(family, t)`, if already known.
    """
    t = floating(t)
    eta = floating(eta)
    best = saturate(family, t) if saturated is None else saturated
    linear = t * eta
    value = family.A(eta)
    direct = best.conjugate - jnp.sum(linear) + value
    is_on_edge = jnp.isinf(best.eta)
    integral = _bregman(family, eta, jnp.where(is_on_edge, eta, best.eta))
    integral = jnp.where(jnp.any(is_on_edge), jnp.nan, integral)
    size = jnp.abs(best.conjugate) + jnp.sum(jnp.abs(linear)) + jnp.abs(value)
    half = _more_accurate(direct, integral, size)
    half = jnp.where(half < 0, 0, half)
    if not family.is_vector:
        limit = jnp.where(eta == best.eta, 0, jnp.inf) + 0 * best.conjugate  # NaN if the conjugate is
        half = jnp.where(jnp.isinf(eta), limit, half)
    return 2 * half


def loss_difference(family: RowFamily, t: Array, eta: Array, reference_eta: Array) -> Array:
    """Return one row's loss, A(eta) - t . eta, less its loss at `reference_eta`, without cancellation."""
    t, eta, reference = map(floating, (t, eta, reference_eta))
    move = eta - reference
    before, slope = jax.jvp(family.A, (reference,), (move,))
    after = family.A(eta)
    linear = jnp.sum(t * move)
    refined = _bregman(family, eta, reference) + (slope - linear)
    loss, size = _loss_and_size(after, t, eta)
    reference_loss, reference_size = _loss_and_size(before, t, reference)
    return _more_accurate(loss - reference_loss, refined, size + reference_size)


def _loss_and_size(log_partition: Array, t: Array, eta: Array) -> tuple[Array, Array]:
    """Return a row's loss, and the size of the terms that cancel in it. Far in a tail they do so exactly."""
    loss = log_partition - jnp.sum(t * eta)
    return loss, jnp.where(loss == 0, 0, jnp.abs(log_partition) + jnp.sum(jnp.abs(t * eta)))


def _bregman(family: RowFamily, eta: Array, start: Array) -> Array:
    """Return how far A at eta lies above its tangent at `start`, by a quadrature that needs them close.

    With d = eta - start, Taylor's remainder is the integral over [0, 1] of (1 - u) d' A''(start + u d) d.
    """
    move = eta - start
    curvature = jax.jit(along(family.A, move, order=2))  # Traced once for all the nodes.
    first, *rest = (weight * curvature(start + node * move) for node, weight in zip(_NODES, _WEIGHTS, strict=True))
    return sum(rest, first)


def _more_accurate(direct: Array, refined: Array, size: Array) -> Array:
    """Prefer the refined value if it lies within the rounding error of the direct one.

    It then cannot be much worse, and it is far better where the terms, of total `size`, cancel.
    """
    rounding = _ROUNDINGS * jnp.finfo(direct.dtype).eps * size
    return jnp.where((jnp.abs(refined - direct) <= rounding) & jnp.isfinite(direct), refined, direct)
