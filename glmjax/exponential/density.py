"""One row's log-likelihood, with its constants."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential.calculus import floating
from glmjax.exponential.conjugate import in_support, saturate, unit_deviance
from glmjax.exponential.row_family import RowFamily

# Stands for an infinite eta or predictor, as of a separated fit: exp(-FAR) is lost in rounding, and exp(FAR) fits in
# float32.
FAR = 80.0


def row_log_likelihood(
    family: RowFamily,
    y: ArrayLike,
    t: ArrayLike,
    eta: ArrayLike,
    weight: ArrayLike = 1.0,
    trials: ArrayLike = 1.0,
    dispersion: ArrayLike = 1.0,
) -> Array:
    """Return one row's log-likelihood, or NaN if there is no base measure or y is off its support.

    Args:
        family: The family.
        y: The numeric response; counts where there are trials.
        t: T(y), per trial.
        eta: The natural parameter.
        weight: The prior weight. It divides the dispersion if the family has one, and otherwise multiplies
            the log-density. As in R, it is the number of trials behind a proportion given without them.
        trials: The number of trials.
        dispersion: Used only if the family has one.
    """
    eta = floating(eta)
    y, t, weight, trials, dispersion = (jnp.asarray(a, eta.dtype) for a in (y, t, weight, trials, dispersion))
    if family.facts.trials and not family.is_vector:
        is_proportion = (trials == 1) & (y > 0) & (y < 1)
        y = jnp.where(is_proportion, y * weight, y)
        trials = jnp.where(is_proportion, weight, trials)
        weight = jnp.where(is_proportion, 1, weight)
    if family.dispersion:
        dispersion = dispersion / weight
        weight = jnp.ones_like(weight)
    else:
        dispersion = jnp.ones_like(dispersion)
    if not family.has_base_measure:
        return jnp.full((), jnp.nan, eta.dtype)
    constant, kernel = _terms(family, y, t, eta, dispersion, trials)
    return (weight * (constant + kernel) + jnp.where(constant > -jnp.inf, 0, jnp.nan)).astype(eta.dtype)


def log_prob(family: RowFamily, y: Array, eta: Array, dispersion: Array, trials: Array) -> Array:
    """Return one row's log-density, or -inf off the support."""
    t = family.statistic(y) / jnp.where(trials > 0, trials, 1)
    constant, kernel = _terms(family, y, t, eta, dispersion, trials)
    is_impossible = (constant == -jnp.inf) | ~in_support(family, t)
    is_unknown = jnp.isnan(y).any() | jnp.isnan(family.confine(eta)).any()
    return jnp.where(is_unknown, jnp.nan, jnp.where(is_impossible, -jnp.inf, constant + kernel)).astype(eta.dtype)


def log_base_measure(family: RowFamily, y: Array, trials: Array) -> Array:
    """Return log h(y) at unit dispersion, from whichever of the two facts the family has."""
    facts = family.facts
    sizes = {"dispersion": jnp.ones_like(y), "trials": trials}
    if facts.saturated_log_density is None:
        assert facts.log_base_measure is not None
        return jnp.asarray(family.apply(facts.log_base_measure, y, **sizes), y.dtype)
    saturated = family.apply(facts.saturated_log_density, y, **sizes)
    conjugate = saturate(family, family.statistic(y) / trials).conjugate
    return jnp.where(saturated > -jnp.inf, saturated - trials * conjugate, -jnp.inf)


def _terms(family: RowFamily, y: Array, t: Array, eta: Array, dispersion: Array, trials: Array) -> tuple[Array, Array]:
    """Return the part of the log-density that is free of eta, and the rest."""
    facts = family.facts
    if facts.saturated_log_density is not None:
        constant = family.apply(facts.saturated_log_density, y, dispersion=dispersion, trials=trials)
        kernel = -unit_deviance(family, t, eta) / 2
    else:
        assert facts.log_base_measure is not None
        constant = family.apply(facts.log_base_measure, y, dispersion=dispersion, trials=trials)
        kernel = _kernel(family, t, eta)
    return constant, trials * kernel / dispersion


def _kernel(family: RowFamily, t: Array, eta: Array) -> Array:
    """Return t . eta - A(eta), or its limit where eta is infinite."""
    infinite = jnp.isinf(eta)
    near = jnp.where(infinite, jnp.sign(eta) * FAR, eta)
    kernel = jnp.sum(t * near) - family.A(near)
    if family.is_vector:
        return kernel
    domain = family.domain_as(eta.dtype)
    limit = jnp.where((eta > 0) & (t == domain.mean_upper), domain.conjugate_upper, -jnp.inf)
    limit = jnp.where((eta < 0) & (t == domain.mean_lower), domain.conjugate_lower, limit)
    return jnp.where(infinite, limit, kernel)
