"""Families with two natural parameters for one number."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.
from jax import Array
from jax.scipy.special import gammaln
from numpy import ndarray
from numpy.random import Generator

from glmjax.core.exponential.family import family
from glmjax.core.exponential.stable import log_i0_norm, logsumexp
from glmjax.families.combinatorics import on_counts
from glmjax.families.standard import REAL_LINE

# Heteroscedastic Gaussian: eta = (mean / variance, -1 / (2 variance)). Reference: scipy.stats.norm.


def _gaussian(eta: Array) -> Array:
    return -(eta[0] ** 2) / (4 * eta[1]) - jnp.log(-2 * eta[1]) / 2


def _gaussian_statistic(y: Array) -> Array:
    return jnp.stack([y, y**2])


def _gaussian_measure(y: Array) -> Array:
    return jnp.full_like(y, -math.log(math.tau) / 2)


def _draw_gaussian(rng: Generator, eta: ndarray, mean: ndarray) -> Any:
    return rng.normal(mean[..., 0], (-2 * eta[..., 1]) ** -0.5)


def _gaussian_cdf(y: ndarray, eta: ndarray, mean: ndarray) -> ndarray:
    return scipy.special.ndtr((y - mean[..., 0]) * np.sqrt(-2 * eta[..., 1]))


heteroscedastic_gaussian = family(
    _gaussian,
    name="heteroscedastic_gaussian",
    statistic=_gaussian_statistic,
    dim=2,
    log_base_measure=_gaussian_measure,
    domain=(-math.inf, (math.inf, 0.0)),
    stable=True,
    sampler=_draw_gaussian,
    cdf=_gaussian_cdf,
)

# Beta: eta holds the two shapes. Reference: scipy.stats.beta.


def _beta(eta: Array) -> Array:
    return jnp.sum(gammaln(eta)) - gammaln(jnp.sum(eta))


def _beta_statistic(y: Array) -> Array:
    return jnp.stack([jnp.log(y), jnp.log1p(-y)])


def _beta_measure(y: Array) -> Array:
    return -jnp.log(y) - jnp.log1p(-y)


def _draw_beta(rng: Generator, eta: ndarray) -> Any:
    return rng.beta(eta[..., 0], eta[..., 1])


def _beta_cdf(y: ndarray, eta: ndarray) -> ndarray:
    return scipy.special.betainc(eta[..., 0], eta[..., 1], np.clip(y, 0, 1))


beta = family(
    _beta,
    name="beta",
    statistic=_beta_statistic,
    dim=2,
    log_base_measure=_beta_measure,
    domain=(0.0, math.inf),
    stable=True,
    sampler=_draw_beta,
    cdf=_beta_cdf,
)

# Von Mises: eta points in the mean direction, and its length is the concentration. Angles are in radians,
# and are read as lying in (-pi, pi]. Reference: scipy.stats.vonmises.


def _von_mises(eta: Array) -> Array:
    return log_i0_norm(eta)


def _von_mises_statistic(y: Array) -> Array:
    return jnp.stack([jnp.cos(y), jnp.sin(y)])


def _von_mises_measure(y: Array) -> Array:
    return jnp.full_like(y, -math.log(math.tau))


def _polar(eta: ndarray) -> tuple[ndarray, ndarray]:
    return np.arctan2(eta[..., 1], eta[..., 0]), np.hypot(eta[..., 0], eta[..., 1])


def _draw_von_mises(rng: Generator, eta: ndarray) -> Any:
    return rng.vonmises(*_polar(eta))


def _von_mises_cdf(y: ndarray, eta: ndarray) -> ndarray:
    direction, concentration = _polar(eta)
    ends = np.stack([math.pi - (math.pi - y) % math.tau, np.full(y.shape, -math.pi)])
    upper, lower = scipy.stats.vonmises.cdf(ends - direction, np.maximum(concentration, 1e-100))
    return np.clip(upper - lower, 0, 1)


von_mises = family(
    _von_mises,
    name="von_mises",
    statistic=_von_mises_statistic,
    dim=2,
    log_base_measure=_von_mises_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_von_mises,
    cdf=_von_mises_cdf,
)

# Conway-Maxwell-Poisson: eta = (log lambda, nu). Reference: com.compute.z in R's compoisson.

_TERMS = 500


def _log_terms(eta: Any) -> Any:
    counts = np.arange(_TERMS, dtype=eta.dtype)
    return eta[..., :1] * counts - eta[..., 1:] * scipy.special.gammaln(counts + 1)


def _com_poisson(eta: Array) -> Array:
    terms = _log_terms(eta)
    total = logsumexp(terms)
    # Later terms fall at least as fast as the first one left out, so a geometric series bounds them all.
    log_ratio = eta[0] - eta[1] * math.log(_TERMS)
    left_out = jnp.exp(terms[-1] - total) / jnp.expm1(-log_ratio)
    return total * jnp.where((log_ratio < 0) & (left_out < 1e-16), 1, math.nan)


def _com_poisson_statistic(y: Array) -> Array:
    return jnp.stack([y, -gammaln(y + 1)])


def _com_poisson_measure(y: Array) -> Array:
    return on_counts(0.0, y)


def _com_poisson_rows(read: Any, at: ndarray, eta: ndarray) -> ndarray:
    """Apply `read` to a value and the cumulative masses of each row, a block of rows at a time."""
    result, flat, etas = np.empty(at.size), at.reshape(-1, 1), eta.reshape(-1, 2)
    for block in (slice(start, start + 4096) for start in range(0, at.size, 4096)):
        result[block] = read(flat[block], scipy.special.softmax(_log_terms(etas[block]), axis=1)).sum(axis=1)
    return result.reshape(at.shape)


def _draw_com_poisson(rng: Generator, eta: ndarray) -> ndarray:
    return _com_poisson_rows(lambda u, masses: masses.cumsum(axis=1) <= u, rng.random(eta.shape[:-1]), eta)


def _com_poisson_cdf(y: ndarray, eta: ndarray) -> ndarray:
    return np.minimum(_com_poisson_rows(lambda y, masses: masses * (np.arange(_TERMS) <= y), y, eta), 1)


conway_maxwell_poisson = family(
    _com_poisson,
    name="conway_maxwell_poisson",
    statistic=_com_poisson_statistic,
    dim=2,
    log_base_measure=_com_poisson_measure,
    domain=((-math.inf, 0.0), math.inf),
    stable=True,
    sampler=_draw_com_poisson,
    cdf=_com_poisson_cdf,
    validity_hint=(
        f"Its series is cut at {_TERMS} terms, and A is NaN wherever counts that large have any probability. "
        "For large or very overdispersed counts, use negative_binomial or quasipoisson."
    ),
)
