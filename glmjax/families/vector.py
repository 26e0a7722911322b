"""Families with two natural parameters for one number."""

import math
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy  # Loads each submodule on first use.
from jax import Array
from jax.scipy.special import gammaln
from numpy import ndarray
from numpy.random import Generator

from glmjax.exponential.family import family
from glmjax.exponential.link import Link
from glmjax.exponential.stable import log_i0_norm, log_series
from glmjax.families import sampling
from glmjax.families.combinatorics import counting_measure
from glmjax.families.incomplete import LogTails, beta_tails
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


def _gaussian_tails(y: ndarray, eta: ndarray, mean: ndarray) -> LogTails:
    return sampling.gaussian_tails(y, mean[..., 0], -0.5 / eta[..., 1])


heteroscedastic_gaussian = family(
    _gaussian,
    name="heteroscedastic_gaussian",
    statistic=_gaussian_statistic,
    dim=2,
    log_base_measure=_gaussian_measure,
    domain=(-math.inf, (math.inf, 0.0)),
    stable=True,
    sampler=_draw_gaussian,
    log_tails=_gaussian_tails,
)

# Beta: eta holds the two shapes. Under a link, the predictors are its mean and its log precision.
# Reference: scipy.stats.beta.


def _beta(eta: Array) -> Array:
    return jnp.sum(gammaln(eta)) - gammaln(jnp.sum(eta))


def _beta_statistic(y: Array) -> Array:
    return jnp.stack([jnp.log(y), jnp.log1p(-y)])


def _beta_measure(y: Array) -> Array:
    return -jnp.log(y) - jnp.log1p(-y)


def _beta_shapes(mean: Array, precision: Array, link: Link) -> Array:
    return jnp.exp(precision + jnp.stack(link.logs(mean)))


def _beta_mean(mean: Array, link: Link) -> Array:
    return link.inverse_link(mean)


def _beta_start(logs: Array, link: Link) -> dict[str, Array]:
    # The geometric means of y and of 1 - y fall short of adding up to 1 by about half the inverse precision.
    geometric = jnp.exp(logs)
    return {"mean": link.predictor(geometric[0] / geometric.sum()), "precision": -jnp.log(2 - 2 * geometric.sum())}


def _draw_beta(rng: Generator, eta: ndarray) -> Any:
    return rng.beta(eta[..., 0], eta[..., 1])


def _beta_tails(y: ndarray, eta: ndarray) -> LogTails:
    return beta_tails(eta[..., 0], eta[..., 1], scipy.special.logit(np.clip(y, 0, 1)))


beta = family(
    _beta,
    name="beta",
    statistic=_beta_statistic,
    dim=2,
    log_base_measure=_beta_measure,
    domain=(0.0, math.inf),
    stable=True,
    to_eta=Link.to_eta(_beta_shapes, _beta_mean, start=_beta_start),
    sampler=_draw_beta,
    log_tails=_beta_tails,
    support_hint=(
        "It needs 0 < y < 1. For shares that are exactly 0 or 1, use quasibinomial, or move all n of them inwards "
        "with (y * (n - 1) + 0.5) / n."
    ),
)

# Von Mises: eta points in the mean direction, and its length is the concentration. Angles are in radians,
# and are read as lying in (-pi, pi]. Reference: scipy.stats.vonmises.

_NODES = 24  # Of the quadrature for its tails.
_NEGLIGIBLE = 36  # A fall in the log density.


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


def _von_mises_tails(y: ndarray, eta: ndarray) -> LogTails:
    direction, concentration = _polar(eta)
    angle = math.pi - (math.pi - y) % math.tau
    lower = _log_arc(-math.pi - direction, angle - direction, concentration)
    upper = _log_arc(angle - direction, math.pi - direction, concentration)
    total = np.logaddexp(lower, upper)
    return lower - total, upper - total


def _log_arc(start: ndarray, end: ndarray, concentration: ndarray) -> ndarray:
    """Return the log of the integral of exp(concentration (cos x - 1)), over an arc within a turn of zero."""
    nodes, weights = scipy.special.roots_sh_legendre(_NODES)
    total = np.full(start.shape, -np.inf)
    # On each half turn the integrand falls with the distance from a mode, and is cut where it is negligible.
    for mode, side in ((-math.tau, 1), (0, -1), (0, 1), (math.tau, -1)):
        near, far = np.sort(np.clip([side * (start - mode), side * (end - mode)], 0, math.pi), axis=0)
        height = np.sin(near / 2) ** 2
        cut = 2 * np.arcsin(np.sqrt(np.minimum(height + _NEGLIGIBLE / (2 * concentration), 1)))
        length = np.maximum(np.minimum(far, cut) - near, 0)
        average = sum(
            weight * np.exp(2 * concentration * (height - np.sin((near + node * length) / 2) ** 2))
            for node, weight in zip(nodes, weights, strict=True)
        )
        total = np.logaddexp(total, np.log(length * average) - 2 * concentration * height)
    return total


von_mises = family(
    _von_mises,
    name="von_mises",
    statistic=_von_mises_statistic,
    dim=2,
    log_base_measure=_von_mises_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_von_mises,
    log_tails=_von_mises_tails,
)

# Conway-Maxwell-Poisson: eta = (log lambda, nu). Reference: com.compute.z in R's compoisson.

_TERMS = 500
_COUNTS = np.arange(float(_TERMS))
_BLOCK = 4096  # Rows whose terms are held at once.


def _log_terms(eta: Any, counts: ndarray = _COUNTS) -> Any:
    return eta[..., :1] * counts - eta[..., 1:] * scipy.special.gammaln(counts + 1)


def _com_poisson(eta: Array) -> Array:
    return log_series(lambda counts: _log_terms(eta, counts.astype(eta.dtype)), _TERMS)


def _com_poisson_statistic(y: Array) -> Array:
    return jnp.stack([y, -gammaln(y + 1)])


def _com_poisson_rows(read: Callable[[ndarray, ndarray], ndarray], at: ndarray, eta: ndarray) -> ndarray:
    """Apply `read` to a column of values and their rows of eta, a block of rows at a time."""
    column = at.reshape(-1, 1)
    etas = eta.reshape(-1, 2)
    result = np.empty(at.size)
    for start in range(0, at.size, _BLOCK):
        block = slice(start, start + _BLOCK)
        result[block] = read(column[block], etas[block])
    return result.reshape(at.shape)


def _draw_com_poisson(rng: Generator, eta: ndarray) -> ndarray:
    def quantile(level: ndarray, eta: ndarray) -> ndarray:
        return (scipy.special.softmax(_log_terms(eta), axis=1).cumsum(axis=1) <= level).sum(axis=1)

    return _com_poisson_rows(quantile, rng.random(eta.shape[:-1]), eta)


def _com_poisson_tails(y: ndarray, eta: ndarray) -> LogTails:
    def log_odds(count: ndarray, eta: ndarray) -> ndarray:
        lower = scipy.special.logsumexp(np.where(count >= _COUNTS, _log_terms(eta), -np.inf), axis=1)
        return lower - scipy.special.logsumexp(_log_terms(eta, count + 1 + _COUNTS), axis=1)

    odds = _com_poisson_rows(log_odds, np.maximum(np.floor(y), -1), eta)
    return scipy.special.log_expit(odds), scipy.special.log_expit(-odds)


conway_maxwell_poisson = family(
    _com_poisson,
    name="conway_maxwell_poisson",
    statistic=_com_poisson_statistic,
    dim=2,
    log_base_measure=counting_measure,
    domain=((-math.inf, 0.0), math.inf),
    stable=True,
    sampler=_draw_com_poisson,
    log_tails=_com_poisson_tails,
    validity_hint=(
        f"Its series is cut at {_TERMS} terms, and A is NaN wherever counts that large have any probability. "
        "For large or very overdispersed counts, use negative_binomial or quasipoisson."
    ),
)
