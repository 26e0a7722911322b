"""Scalar families beyond R's `glm`. All use their canonical link by default."""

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
from glmjax.core.exponential.stable import log1mexp, log_cosh, log_exprel, softplus
from glmjax.families import laws
from glmjax.families.combinatorics import on_counts
from glmjax.families.standard import NEGATIVE, REAL_LINE, SCALE_FAMILY, gamma_log_partition

# Exponential: waiting times. Reference: scipy.stats.expon.


def _exponential_measure(y: Array) -> Array:
    return jnp.where(y >= 0, 0, -math.inf)


exponential = family(
    gamma_log_partition,
    name="exponential",
    log_base_measure=_exponential_measure,
    sampler=laws.draw_gamma,
    cdf=laws.gamma_cdf,
    **SCALE_FAMILY,
)

# Geometric: failures before the first success. Reference: scipy.stats.geom, less one.


def _geometric(eta: Array) -> Array:
    return -log1mexp(eta)


def _geometric_log_link(lp: Array) -> Array:
    return -softplus(-lp)


def _counting_measure(y: Array) -> Array:
    return on_counts(0.0, y)


def _draw_geometric(rng: Generator, eta: ndarray) -> Any:
    return rng.geometric(-np.expm1(eta)) - 1


def _geometric_cdf(y: ndarray, eta: ndarray) -> ndarray:
    return np.where(y < 0, 0, -np.expm1((np.floor(np.maximum(y, 0)) + 1) * eta))


geometric = family(
    _geometric,
    name="geometric",
    log_base_measure=_counting_measure,
    domain=NEGATIVE,
    stable=True,
    shortcuts={"log": _geometric_log_link},
    pivot="log",
    sampler=_draw_geometric,
    cdf=_geometric_cdf,
)

# Zero-truncated Poisson: eta is the log of the rate before truncation. Reference: VGAM's pospoisson.


def _zero_truncated_poisson(eta: Array) -> Array:
    return eta + log_exprel(jnp.exp(eta))


def _zero_truncated_poisson_measure(y: Array) -> Array:
    return on_counts(-gammaln(y + 1), y - 1)


def _draw_zero_truncated_poisson(rng: Generator, eta: ndarray) -> Any:
    # The first event comes at a truncated exponential time, and the rest are Poisson in the time left.
    rate = np.exp(eta)
    return 1 + rng.poisson(np.maximum(rate + np.log1p(rng.random(eta.shape) * np.expm1(-rate)), 0))


def _zero_truncated_poisson_cdf(y: ndarray, eta: ndarray) -> ndarray:
    rate, count = np.exp(np.maximum(eta, -700)), np.floor(np.maximum(y, 0))
    from_above = 1 + scipy.special.gammainc(count + 1, rate) / np.expm1(-rate)
    from_below = (laws.poisson_cdf(count, rate) - np.exp(-rate)) / -np.expm1(-rate)
    return np.where(y < 1, 0, np.where(rate < 1, from_above, from_below))


zero_truncated_poisson = family(
    _zero_truncated_poisson,
    name="zero_truncated_poisson",
    log_base_measure=_zero_truncated_poisson_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_zero_truncated_poisson,
    cdf=_zero_truncated_poisson_cdf,
)

# Continuous Bernoulli: fractions. Reference: torch.distributions.ContinuousBernoulli, with eta its logits.


def _continuous_bernoulli(eta: Array) -> Array:
    return log_exprel(eta)


def _unit_interval_measure(y: Array) -> Array:
    return jnp.where((y >= 0) & (y <= 1), 0, -math.inf)


def _draw_continuous_bernoulli(rng: Generator, eta: ndarray) -> ndarray:
    decay = np.minimum(-np.abs(eta), -1e-100)
    distance = np.log1p(rng.random(eta.shape) * np.expm1(decay)) / decay
    return np.where(eta > 0, 1 - distance, distance)


def _continuous_bernoulli_cdf(y: ndarray, eta: ndarray) -> ndarray:
    y, decay = np.clip(y, 0, 1), -np.abs(eta)
    return y * scipy.special.exprel(decay * y) / scipy.special.exprel(decay) * np.exp(np.maximum(eta, 0) * (y - 1))


continuous_bernoulli = family(
    _continuous_bernoulli,
    name="continuous_bernoulli",
    log_base_measure=_unit_interval_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_continuous_bernoulli,
    cdf=_continuous_bernoulli_cdf,
)

# Hyperbolic secant: pi y is the logit of a beta variable. Reference: VGAM's hypersecant.


def _hyperbolic_secant(eta: Array) -> Array:
    return -jnp.log(jnp.cos(eta))


def _hyperbolic_secant_identity_link(lp: Array) -> Array:
    return jnp.arctan(lp)


def _hyperbolic_secant_measure(y: Array) -> Array:
    return -log_cosh(math.pi * y / 2) - math.log(2)


def _draw_hyperbolic_secant(rng: Generator, eta: ndarray) -> ndarray:
    first, second = (
        scipy.stats.loggamma.rvs(0.5 + s * eta / math.pi, size=eta.shape, random_state=rng) for s in (1, -1)
    )
    return (first - second) / math.pi


def _hyperbolic_secant_cdf(y: ndarray, eta: ndarray) -> ndarray:
    shape, log_odds = 0.5 + np.where(y > 0, -eta, eta) / math.pi, -math.pi * np.abs(y)
    # Past the point where the odds would underflow, the tail is exactly exponential.
    near = np.maximum(log_odds, -600)
    tail = scipy.special.betainc(shape, 1 - shape, scipy.special.expit(near)) * np.exp(shape * (log_odds - near))
    return np.where(y > 0, 1 - tail, tail)


hyperbolic_secant = family(
    _hyperbolic_secant,
    name="hyperbolic_secant",
    log_base_measure=_hyperbolic_secant_measure,
    domain=(-math.pi / 2, math.pi / 2),
    stable=True,
    shortcuts={"identity": _hyperbolic_secant_identity_link},
    pivot="identity",
    sampler=_draw_hyperbolic_secant,
    cdf=_hyperbolic_secant_cdf,
)

# Laplace with known location: the mean of T is the scale. Reference: scipy.stats.laplace.


def _distance(y: Array, location: Array | float = 0.0) -> Array:
    return jnp.abs(y - location)


def _laplace_measure(y: Array) -> Array:
    return jnp.full_like(y, -math.log(2))


def _draw_laplace(rng: Generator, mean: ndarray, location: ndarray) -> Any:
    return rng.laplace(location, mean)


def _laplace_cdf(y: ndarray, mean: ndarray, location: ndarray) -> ndarray:
    tail = np.exp(-np.abs(y - location) / mean) / 2
    return np.where(y > location, 1 - tail, tail)


laplace = family(
    gamma_log_partition,
    name="laplace",
    statistic=_distance,
    log_base_measure=_laplace_measure,
    sampler=_draw_laplace,
    cdf=_laplace_cdf,
    **SCALE_FAMILY,
)
