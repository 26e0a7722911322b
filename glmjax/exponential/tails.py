"""The tail of a scalar A, continued from where its formula runs out of digits.

As eta goes to infinity towards a finite edge m of the support, the variance comes to depend on the gap A' - m alone.
It is proportional to the gap if the edge is an atom, as for counts, and to its square if the edge bounds a density.
A formula such as log(-log(1 - exp(eta)) - exp(eta)) cancels on the way, but not before it has shown which, and m.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.calculus import Map, along

_FRACTIONS = 2.0 ** (np.arange(-112, 1) / 8)  # of the way from the anchor to where the formula failed
_MOST_DECIMALS = 15
_MARGIN = 3  # times its estimated error, within which the edge is moved to a simple value
_LARGEST_ERROR = 0.1  # of the edge, relative to the gap; past this the formula does not show a tail


class Tail(NamedTuple):
    """How A goes on beyond `join`, with the same value, slope and curvature there.

    With u = rate (eta - join), the gap is multiplied by exp(u) at an atom and by 1 / (1 - u) otherwise.

    Attributes:
        join: The last eta at which the formula is used; NaN if it is used all the way.
        edge: The limit of the mean.
        gap: The mean at the join, less the edge.
        rate: The variance at the join, over the gap.
        is_atom: 1 if a response can equal the edge, and else 0.
        error: The relative error of the gap.
    """

    join: Array
    edge: Array
    gap: Array
    rate: Array
    is_atom: Array
    error: Array


Tails = tuple[Tail, Tail]
"""The lower tail and the upper."""


def continued(A: Map, tails: Tails | None, eta: Array) -> Array:
    """Return A at one eta, by its formula between the joins and by a tail beyond them."""
    if tails is None:
        return A(eta)
    below = eta < tails[0].join
    beyond = below | (eta > tails[1].join)
    tail = jax.tree.map(lambda lower, upper: jnp.where(beyond, jnp.where(below, lower, upper), 1), *tails)
    distance = jnp.where(beyond, eta - tail.join, 0)
    u = tail.rate * distance
    # The integral of the gap, in units of gap / rate.
    integral = jnp.where(tail.is_atom == 1, jnp.exp(u) - 1, -jnp.log1p(-u))
    return A(jnp.where(beyond, tail.join, eta)) + tail.edge * distance + tail.gap / tail.rate * integral


def relative_error(tail: Tail, etas: np.ndarray) -> np.ndarray:
    """Return the relative error that a tail leaves in the gap and in the variance at each eta."""
    depth = tail.rate * (tail.join - etas)
    return np.where(depth > 0, tail.error * (1 + tail.is_atom * depth), 0)


def find_tail(A: Map, anchor: Array, end: Array, statistics: Array) -> Tail:
    """Read a tail off A between the anchor and `end`, where truncation and rounding together are least.

    Args:
        A: The log-partition.
        anchor: A valid eta.
        end: Where the formula fails; NaN if it does not.
        statistics: Likely values of the edge, besides short decimals.
    """
    etas = anchor + (end - anchor) * _FRACTIONS.astype(anchor.dtype)
    mean, variance = jax.jvp(jax.vmap(along(A)), (etas,), (jnp.ones_like(etas),))
    sd = jnp.sqrt(variance)
    # One row for an atom and one for a density. Each is linear in the mean, and its secants vanish at the edge.
    spread = jnp.stack([variance, sd])
    edges = mean[1:] - spread[:, 1:] * jnp.diff(mean) / jnp.diff(spread)
    edges = jnp.where(jnp.diff(variance) < 0, edges, np.nan)
    at_middle = slice(2, -1)
    gaps = mean[at_middle] - edges[:, 1:-1]
    # Two changes, since one may be small by chance. Each point closes a share of the gap, and of the error.
    changes = abs(jnp.diff(edges))
    share_closed = abs(jnp.diff(mean)[1:-1] / gaps)
    errors = jnp.maximum(changes[:, :-1], changes[:, 1:]) / jnp.minimum(share_closed, 0.5)
    errors += 4 * jnp.finfo(anchor.dtype).eps * abs(edges[:, 1:-1])
    is_clear = errors < _LARGEST_ERROR * abs(gaps)
    standardised_errors = jnp.where(is_clear, errors / sd[at_middle], np.inf)
    kind, best = jnp.unravel_index(jnp.argmin(standardised_errors), errors.shape)

    edge = _simplest(edges[kind, best + 1], _MARGIN * errors[kind, best], statistics)
    gap = mean[at_middle][best] - edge
    return Tail(
        join=jnp.where(is_clear.any(), etas[at_middle][best], np.nan),
        edge=edge,
        gap=gap,
        rate=variance[at_middle][best] / gap,
        is_atom=(kind == 0).astype(gap.dtype),
        error=errors[kind, best] / abs(gap),
    )


def _simplest(edge: Array, error: Array, statistics: Array) -> Array:
    """Return a likely statistic within `error` of the edge, or else the shortest decimal that is."""
    scales = (10.0 ** np.arange(_MOST_DECIMALS + 1)).astype(edge.dtype)
    candidates = jnp.concatenate([statistics, jnp.round(edge * scales) / scales, edge[None]])
    return candidates[jnp.argmax(abs(candidates - edge) <= error)] + 0  # not -0
