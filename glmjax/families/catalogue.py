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

from glmjax.exponential.family import family
from glmjax.exponential.stable import log1mexp, log_cosh, log_exprel, softplus
from glmjax.families import sampling
from glmjax.families.combinatorics import counting_measure, on_counts
from glmjax.families.incomplete import LogTails, beta_tails, from_one_tail
from glmjax.families.standard import NEGATIVE, REAL_LINE, SCALE_FAMILY, gamma_log_partition

# Exponential: waiting times. Reference: scipy.stats.expon.


def _exponential_measure(y: Array) -> Array:
    return jnp.where(y >= 0, 0, -math.inf)


exponential = family(
    gamma_log_partition,
    name="exponential",
    log_base_measure=_exponential_measure,
    sampler=sampling.draw_gamma,
    log_tails=sampling.scaled_gamma_tails,
    **SCALE_FAMILY,
)

# Geometric: failures before the first success. Reference: scipy.stats.geom, less one.


def _geometric(eta: Array) -> Array:
    return -log1mexp(eta)


def _geometric_log_link(lp: Array) -> Array:
    return -softplus(-lp)


def _draw_geometric(rng: Generator, eta: ndarray) -> Any:
    return rng.geometric(-np.expm1(eta)) - 1


def _geometric_tails(y: ndarray, eta: ndarray) -> LogTails:
    return sampling.on_support(from_one_tail((np.floor(y) + 1) * eta, is_upper=True), y < 0)


geometric = family(
    _geometric,
    name="geometric",
    log_base_measure=counting_measure,
    domain=NEGATIVE,
    stable=True,
    shortcuts={"log": _geometric_log_link},
    pivot="log",
    sampler=_draw_geometric,
    log_tails=_geometric_tails,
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


def _zero_truncated_poisson_tails(y: ndarray, eta: ndarray) -> LogTails:
    rate = np.exp(np.maximum(eta, -700))
    lower, upper = sampling.poisson_tails(y, rate)
    without_zero = lower + np.log(-np.expm1(-rate - lower))
    is_upper = y + 1 > rate
    tail = np.where(is_upper, upper, without_zero) - np.log(-np.expm1(-rate))
    return sampling.on_support(from_one_tail(tail, is_upper), y < 1)


zero_truncated_poisson = family(
    _zero_truncated_poisson,
    name="zero_truncated_poisson",
    log_base_measure=_zero_truncated_poisson_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_zero_truncated_poisson,
    log_tails=_zero_truncated_poisson_tails,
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


def _continuous_bernoulli_tails(y: ndarray, eta: ndarray) -> LogTails:
    y = np.clip(y, 0, 1)
    decay = -np.abs(eta)
    lower, upper = (np.log(x * scipy.special.exprel(decay * x) / scipy.special.exprel(decay)) for x in (y, 1 - y))
    return lower + np.maximum(eta, 0) * (y - 1), upper + np.minimum(eta, 0) * y


continuous_bernoulli = family(
    _continuous_bernoulli,
    name="continuous_bernoulli",
    log_base_measure=_unit_interval_measure,
    domain=REAL_LINE,
    stable=True,
    sampler=_draw_continuous_bernoulli,
    log_tails=_continuous_bernoulli_tails,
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


def _hyperbolic_secant_tails(y: ndarray, eta: ndarray) -> LogTails:
    return beta_tails(0.5 + eta / math.pi, 0.5 - eta / math.pi, math.pi * y)


hyperbolic_secant = family(
    _hyperbolic_secant,
    name="hyperbolic_secant",
    log_base_measure=_hyperbolic_secant_measure,
    domain=(-math.pi / 2, math.pi / 2),
    stable=True,
    shortcuts={"identity": _hyperbolic_secant_identity_link},
    pivot="identity",
    sampler=_draw_hyperbolic_secant,
    log_tails=_hyperbolic_secant_tails,
)

# Laplace with known location: the mean of T is the scale. Reference: scipy.stats.laplace.


def _distance(y: Array, location: Array | float = 0.0) -> Array:
    return jnp.abs(y - location)


def _laplace_measure(y: Array) -> Array:
    return jnp.full_like(y, -math.log(2))


def _draw_laplace(rng: Generator, mean: ndarray, location: ndarray) -> Any:
    return rng.laplace(location, mean)


def _laplace_tails(y: ndarray, mean: ndarray, location: ndarray) -> LogTails:
    return from_one_tail(-np.abs(y - location) / mean - math.log(2), y > location)


laplace = family(
    gamma_log_partition,
    name="laplace",
    statistic=_distance,
    log_base_measure=_laplace_measure,
    sampler=_draw_laplace,
    log_tails=_laplace_tails,
    **SCALE_FAMILY,
)
