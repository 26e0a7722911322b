"""The inverse of the mean map: solving A'(eta) = mean for one row."""

from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.calculus import along, cumulant, floating
from glmjax.exponential.domain import Domain
from glmjax.exponential.link import LINKS, Link

if TYPE_CHECKING:
    from glmjax.exponential.family import Family

_MAX_STEPS = 100


def natural(family: "Family", mean: Array) -> Array:
    """Return the eta with this mean, or NaN if there is none.

    On an edge of the range, a scalar family gives the wall and a vector family a far finite point.
    """
    mean = floating(mean)
    if family.is_vector:
        return _root(family.prepared(), mean, None)
    return eta_of_predictor(family, LINKS["identity"], mean)


def eta_of_predictor(family: "Family", link: Link, lp: Array) -> Array:
    """Return the eta whose mean is `link.inverse_link(lp)`, by a shortcut if the family has one."""
    shortcuts, pivot = dict(family.facts.shortcuts), family.facts.pivot
    if link.name in shortcuts and link == LINKS[link.name]:
        return family.confine(family.apply(shortcuts[link.name], lp))
    if pivot is None:
        return general_route(family, link, lp)
    low, high = link.logs(lp)
    pivoted = {"identity": link.inverse_link(lp), "log": low, "logit": low - high}[pivot]
    return family.confine(family.apply(shortcuts[pivot], pivoted))


def general_route(family: "Family", link: Link, lp: Array) -> Array:
    """Return the eta whose mean is `link.inverse_link(lp)`, by root finding."""
    domain, mean = family.domain_as(lp.dtype), link.inverse_link(lp)
    low, high = link.logs(lp)
    gaps = (
        jnp.where(domain.mean_lower == 0, low, jnp.log(mean - domain.mean_lower)),
        jnp.where(domain.mean_upper == 1, high, jnp.log(domain.mean_upper - mean)),
    )
    return _root(family.prepared(), mean, lax.stop_gradient(gaps))


@jax.custom_jvp
def _root(family: "Family", mean: Array, log_gaps: tuple[Array, Array] | None) -> Array:
    """Solve A'(eta) = mean. `log_gaps` hold a scalar mean's distances to its edges, without rounding."""
    return _vector_root(family, mean) if log_gaps is None else _scalar_root(family, mean, log_gaps)


@_root.defjvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    family, eta = primals[0], _root(*primals)
    change = tangents[1]
    if family.bound:
        change -= jax.jvp(lambda f: cumulant(f.log_partition, eta, 1), (family,), (tangents[0],))[1]
    variance = cumulant(family.log_partition, eta, 2)
    return eta, jnp.linalg.solve(variance, change) if eta.ndim else change / variance


def _straighten(domain: Domain, mean: Array, log_gaps: tuple[Array, Array], scale: Array) -> Array:
    """Map a mean onto the whole line, so that it is nearly linear in eta in both tails."""
    has_lower, has_upper = jnp.isfinite(domain.mean_lower), jnp.isfinite(domain.mean_upper)
    odds = jnp.where(has_lower, log_gaps[0], 0) - jnp.where(has_upper, log_gaps[1], 0)
    return jnp.where(has_lower | has_upper, odds, jnp.arcsinh(mean / scale))


class _Bracket(NamedTuple):
    eta: Array
    low: Array
    high: Array
    miss: Array  # How far the last evaluation was from the target, in units of the tolerance.
    steps: Array


def _scalar_root(family: "Family", target: Array, log_gaps: tuple[Array, Array]) -> Array:
    """Run Newton's method on the straightened mean, inside a bracket."""
    domain, eps = family.domain_as(target.dtype), float(jnp.finfo(target.dtype).eps)
    mean_of, variance_of = along(family.log_partition), along(family.log_partition, order=2)
    scale = jnp.sqrt(variance_of(domain.anchor))
    goal = _straighten(domain, target, log_gaps, scale)
    edges = (domain.mean_lower, domain.mean_upper)

    def step(state: _Bracket) -> _Bracket:
        eta, mean = state.eta, mean_of(state.eta)
        variance, skew = jax.jvp(variance_of, (eta,), (jnp.ones_like(eta),))
        # Close to an attained edge, subtraction leaves nothing of the gap, but it decays
        # exponentially there, at a rate that the higher derivatives give.
        tail = variance * (variance / jnp.abs(skew))
        below, above = (
            jnp.where(attained & (gap < eps**0.5 * jnp.abs(edge)), tail, jnp.maximum(gap, 0))
            for gap, edge, attained in (
                (mean - edges[0], edges[0], domain.lower_attained),
                (edges[1] - mean, edges[1], domain.upper_attained),
            )
        )
        excess = _straighten(domain, mean, (jnp.log(below), jnp.log(above)), scale) - goal
        bounded = jnp.isfinite(edges[0]) | jnp.isfinite(edges[1])
        stretch = jnp.where(bounded, 1 / below + 1 / above, 1 / jnp.hypot(mean, scale))
        move = -excess / (variance * stretch)
        too_high = jnp.where(jnp.isnan(excess), eta > domain.anchor, excess > 0)
        low, high = jnp.where(too_high, state.low, eta), jnp.where(too_high, eta, state.high)
        # A wall is approached geometrically, since the mean has a pole there.
        room = jnp.where(too_high, domain.lower, domain.upper) - eta
        newton = jnp.where(move / room > 0.1, eta + room - room * jnp.exp(-move / room), eta + move)
        reach = 1 + jnp.abs(eta)
        halved = jnp.where(jnp.isfinite(high - low), (low + high) / 2, eta + jnp.where(too_high, -reach, reach))
        noise = 8 * eps * stretch * (jnp.abs(mean) + jnp.abs(eta) * variance)
        miss = jnp.abs(excess) / (0.1 * eps**0.5 + jnp.minimum(noise, 1e-3))
        accept = (newton > low) & (newton < high) & (jnp.abs(move) < 1e3 * reach)
        eta = jnp.where(accept, newton, jnp.where(miss <= 1, eta, halved))
        return _Bracket(eta, low, high, miss, state.steps + 1)

    start = _Bracket(domain.anchor, domain.lower, domain.upper, jnp.full_like(goal, jnp.inf), jnp.array(0))
    end = lax.while_loop(lambda s: jnp.isfinite(goal) & ~(s.miss <= 1) & (s.steps < _MAX_STEPS), step, start)
    wall = jnp.where(goal == -jnp.inf, domain.lower, jnp.where(goal == jnp.inf, domain.upper, jnp.nan))
    return jnp.where(end.miss <= 100, end.eta, wall)


class _Ascent(NamedTuple):
    eta: Array
    value: Array
    direction: Array
    gain: Array  # The squared Newton decrement at `eta`: twice the rise still expected.
    length: Array
    plateau: Array
    steps: Array


def _vector_root(family: "Family", target: Array) -> Array:
    """Maximise target . eta - A(eta) by damped Newton steps.

    Where the supremum is only approached, as for a class with no count, the gain decays geometrically
    and a far point is returned. Where it is infinite, eta doubles at each step and the gain stays near one.
    """
    eps, anchor = float(jnp.finfo(target.dtype).eps), family.domain_as(target.dtype).anchor
    patience = int(-jnp.finfo(target.dtype).machep * 2 / 3)

    def step(state: _Ascent) -> _Ascent:
        eta = state.eta + state.length * state.direction
        linear, log_partition = jnp.sum(target * eta), family.log_partition(eta)
        mean, variance = cumulant(family.log_partition, eta, 1), cumulant(family.log_partition, eta, 2)
        ridged = variance + jnp.diag(4 * eps * jnp.diag(variance))
        direction = jax.scipy.linalg.cho_solve((jnp.linalg.cholesky(ridged), True), target - mean)
        value, gain = linear - log_partition, jnp.sum(direction * (target - mean))
        rounding = 8 * eps * (jnp.sum(jnp.abs(target * eta)) + jnp.abs(log_partition))
        better = (value >= state.value - rounding) & jnp.isfinite(value + gain)
        length = jnp.minimum(1, 2 * jnp.max(1 + jnp.abs(eta)) / jnp.max(jnp.abs(direction)))
        plateau = state.plateau + ((gain > 0.05) & (gain < 20))
        moved = _Ascent(eta, value, direction, gain, length, plateau, state.steps)
        chosen = jax.tree.map(
            lambda new, old: jnp.where(better, new, old), moved, state._replace(length=state.length / 2)
        )
        return chosen._replace(steps=state.steps + 1)

    def unfinished(state: _Ascent) -> Array:
        moves = jnp.any(jnp.abs(state.length * state.direction) > 8 * eps * jnp.abs(state.eta))
        going = (state.gain > 16 * eps) & moves & (state.plateau < patience) & (state.steps < 2 * _MAX_STEPS)
        return going | (state.steps == 0)

    one, count = jnp.ones((), target.dtype), jnp.array(0)
    start = _Ascent(anchor, -jnp.inf * one, jnp.zeros_like(anchor), jnp.inf * one, one, count, count)
    end = lax.while_loop(unfinished, step, start)
    # The last step is free, and squares the error of an interior root.
    return jnp.where(end.gain < eps**0.5, end.eta + end.length * end.direction, jnp.nan)
