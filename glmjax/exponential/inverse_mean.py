"""The inverse of the mean map for one row: in closed form where the family has a shortcut, and else as a root."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.exponential.calculus import cumulant, floating
from glmjax.exponential.link import LINKS, Link
from glmjax.exponential.roots import LogGaps, scalar_root, vector_root
from glmjax.exponential.row_family import RowFamily


def natural(family: RowFamily, mean: Array) -> Array:
    """Return the eta with this mean, or NaN if there is none.

    On an edge of the range, a scalar family gives the bound of eta and a vector family a far finite point.
    """
    mean = floating(mean)
    if family.is_vector:
        return _root(family.prepared(), mean, None)
    return eta_of_predictor(family, LINKS["identity"], mean)


def eta_of_predictor(family: RowFamily, link: Link, lp: Array) -> Array:
    """Return the eta whose mean is `link.inverse_link(lp)`, by a shortcut if the family has one."""
    shortcuts = dict(family.facts.shortcuts)
    if link.name in shortcuts and link == LINKS[link.name]:
        return family.confine(family.apply(shortcuts[link.name], lp))
    pivot = family.facts.pivot
    if pivot is None:
        return general_route(family, link, lp)
    return family.confine(family.apply(shortcuts[pivot], _pivot_predictor(pivot, link, lp)))


def _pivot_predictor(pivot: str, link: Link, lp: Array) -> Array:
    """Return the linear predictor that gives the same mean under the pivot link."""
    if pivot == "identity":
        return link.inverse_link(lp)
    log_mean, log_complement = link.logs(lp)
    return log_mean if pivot == "log" else log_mean - log_complement


def general_route(family: RowFamily, link: Link, lp: Array) -> Array:
    """Return the eta whose mean is `link.inverse_link(lp)`, by root finding."""
    domain = family.domain_as(lp.dtype)
    mean = link.inverse_link(lp)
    log_mean, log_complement = link.logs(lp)
    log_gaps = LogGaps(
        lower=jnp.where(domain.mean_lower == 0, log_mean, jnp.log(mean - domain.mean_lower)),
        upper=jnp.where(domain.mean_upper == 1, log_complement, jnp.log(domain.mean_upper - mean)),
    )
    return _root(family.prepared(), mean, lax.stop_gradient(log_gaps))


@jax.custom_jvp
def _root(family: RowFamily, mean: Array, log_gaps: LogGaps | None) -> Array:
    return vector_root(family, mean) if log_gaps is None else scalar_root(family, mean, log_gaps)


@_root.defjvp
def _root_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """By the implicit function theorem, A'' d eta = d mean - (the change of A' with the shape parameters)."""
    family = primals[0]
    family_change, mean_change, _ = tangents
    eta = _root(*primals)
    if family.bound:
        mean_change -= jax.jvp(lambda f: cumulant(f.A, eta, 1), (family,), (family_change,))[1]
    variance = cumulant(family.A, eta, 2)
    return eta, jnp.linalg.solve(variance, mean_change) if eta.ndim else mean_change / variance
