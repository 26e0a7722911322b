"""The families of R's `glm`, with the negative binomial and the multinomial.

Every function is at module level, so that the families can be pickled.
"""

import math

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from glmjax.exponential.family import family
from glmjax.exponential.link import identity
from glmjax.exponential.stable import log1mexp, logsumexp, softplus
from glmjax.families import sampling
from glmjax.families.combinatorics import log_multichoose, log_power_over_gamma, on_counts

REAL_LINE = (-math.inf, math.inf)
NEGATIVE = (-math.inf, 0.0)
_LEAST_FLOAT32_ALPHA = 1e-10


def _gaussian(eta: Array) -> Array:
    return eta**2 / 2


def _gaussian_saturated(y: Array, dispersion: Array) -> Array:
    return -jnp.log(math.tau * dispersion) / 2


gaussian = family(
    _gaussian,
    name="gaussian",
    sampler=sampling.draw_gaussian,
    log_tails=sampling.gaussian_tails,
    saturated_log_density=_gaussian_saturated,
    dispersion=True,
    domain=REAL_LINE,
    stable=True,
    link="identity",
    shortcuts={"identity": identity},
    pivot="identity",
)


def _bernoulli(eta: Array) -> Array:
    return softplus(eta)


def _bernoulli_measure(y: Array) -> Array:
    return on_counts(0.0, y, 1 - y)


def _binomial_measure(y: Array, trials: Array) -> Array:
    return on_counts(log_multichoose(trials - y + 1, y), y, trials - y)


_LOGISTIC: dict = {
    "domain": REAL_LINE,
    "stable": True,
    "link": "logit",
    "shortcuts": {"logit": identity},
    "pivot": "logit",
}
bernoulli = family(
    _bernoulli,
    name="bernoulli",
    sampler=sampling.draw_binomial,
    log_tails=sampling.binomial_tails,
    log_base_measure=_bernoulli_measure,
    **_LOGISTIC,
)
binomial = family(
    _bernoulli,
    name="binomial",
    sampler=sampling.draw_binomial,
    log_tails=sampling.binomial_tails,
    log_base_measure=_binomial_measure,
    trials=True,
    **_LOGISTIC,
)
quasibinomial = family(_bernoulli, name="quasibinomial", dispersion=True, trials=True, **_LOGISTIC)


def _poisson(eta: Array) -> Array:
    return jnp.exp(eta)


def _poisson_saturated(y: Array) -> Array:
    positive = jnp.where(y > 0, y, 1)
    return on_counts(jnp.where(y > 0, log_power_over_gamma(positive) - jnp.log(positive), 0), y)


_LOG_LINEAR: dict = {
    "domain": REAL_LINE,
    "stable": True,
    "link": "log",
    "shortcuts": {"log": identity},
    "pivot": "log",
}
poisson = family(
    _poisson,
    name="poisson",
    sampler=sampling.draw_poisson,
    log_tails=sampling.poisson_tails,
    saturated_log_density=_poisson_saturated,
    **_LOG_LINEAR,
)
quasipoisson = family(_poisson, name="quasipoisson", dispersion=True, **_LOG_LINEAR)


def gamma_log_partition(eta: Array) -> Array:
    """Return A for the gamma family and its special cases."""
    return -jnp.log(-eta)


def _gamma_log_link(lp: Array) -> Array:
    return -jnp.exp(-lp)


def _gamma_inverse_link(lp: Array) -> Array:
    return -lp


def gamma_saturated(y: Array, dispersion: Array) -> Array:
    return log_power_over_gamma(1 / dispersion) - jnp.log(y)


SCALE_FAMILY: dict = {
    "domain": NEGATIVE,
    "stable": True,
    "shortcuts": {"log": _gamma_log_link, "inverse": _gamma_inverse_link},
    "pivot": "log",
}
gamma = family(
    gamma_log_partition,
    name="gamma",
    sampler=sampling.draw_gamma,
    log_tails=sampling.scaled_gamma_tails,
    saturated_log_density=gamma_saturated,
    dispersion=True,
    link="inverse",
    **SCALE_FAMILY,
)


def _inverse_gaussian(eta: Array) -> Array:
    return -jnp.sqrt(-2 * eta)


def _inverse_gaussian_log_link(lp: Array) -> Array:
    return -jnp.exp(-2 * lp) / 2


def _inverse_gaussian_inverse_squared_link(lp: Array) -> Array:
    return -lp / 2


def inverse_gaussian_saturated(y: Array, dispersion: Array) -> Array:
    return -(jnp.log(math.tau * dispersion) + 3 * jnp.log(y)) / 2


inverse_gaussian = family(
    _inverse_gaussian,
    name="inverse_gaussian",
    sampler=sampling.draw_inverse_gaussian,
    log_tails=sampling.inverse_gaussian_tails,
    saturated_log_density=inverse_gaussian_saturated,
    dispersion=True,
    domain=NEGATIVE,
    stable=True,
    link="inverse_squared",
    shortcuts={"log": _inverse_gaussian_log_link, "inverse_squared": _inverse_gaussian_inverse_squared_link},
    pivot="log",
)


def positive_alpha(alpha: Array) -> Array:
    """Replace a negative binomial alpha of zero by one that gives its Poisson limit to within rounding."""
    floor = sampling.LEAST_ALPHA if alpha.dtype == jnp.float64 else _LEAST_FLOAT32_ALPHA
    return jnp.where(alpha < floor, floor, alpha)


def _negative_binomial(eta: Array, alpha: Array) -> Array:
    return -log1mexp(eta) / positive_alpha(alpha)


def _negative_binomial_log_link(lp: Array, alpha: Array) -> Array:
    return -softplus(-lp - jnp.log(positive_alpha(alpha)))


def _negative_binomial_anchor(alpha: Array) -> Array:
    return _negative_binomial_log_link(jnp.zeros_like(alpha), alpha)


def _negative_binomial_measure(y: Array, alpha: Array) -> Array:
    # As in R's glm.nb, fractional counts take the gamma functions' values, so that alpha can be estimated.
    return log_multichoose(1 / positive_alpha(alpha), y)


negative_binomial = family(
    _negative_binomial,
    name="negative_binomial",
    sampler=sampling.draw_negative_binomial,
    log_tails=sampling.negative_binomial_tails,
    log_base_measure=_negative_binomial_measure,
    domain=NEGATIVE,
    anchor=_negative_binomial_anchor,
    stable=True,
    link="log",
    shortcuts={"log": _negative_binomial_log_link},
    pivot="log",
    ranges={"alpha": (0.0, math.inf)},
    shape_start={"alpha": 0.5},
    overdispersion="alpha",
)


def multinomial_log_partition(eta: Array) -> Array:
    """Return A for the multinomial and ordinal families."""
    return logsumexp(jnp.append(eta, 0))


def _multinomial_measure(y: Array, trials: Array) -> Array:
    counts = jnp.append(y, trials - jnp.sum(y))
    return on_counts(gammaln(trials + 1) - jnp.sum(gammaln(counts + 1)), counts)


MULTINOMIAL: dict = {
    "sampler": sampling.draw_multinomial,
    "log_base_measure": _multinomial_measure,
    "categorical": True,
    "domain": REAL_LINE,
    "stable": True,
}
multinomial = family(multinomial_log_partition, name="multinomial", **MULTINOMIAL)
