"""The built-in families. Each is made by the same `family` call that users have."""

from glmjax.exponential.family import Family
from glmjax.families.built_in import BUILT_IN, resolve
from glmjax.families.catalogue import (
    continuous_bernoulli,
    exponential,
    geometric,
    hyperbolic_secant,
    laplace,
    zero_truncated_poisson,
)
from glmjax.families.operations import hurdle, rebuilt, truncated, zero_inflated
from glmjax.families.ordered import ordinal
from glmjax.families.power_variance import tweedie
from glmjax.families.standard import (
    bernoulli,
    binomial,
    gamma,
    gaussian,
    inverse_gaussian,
    multinomial,
    negative_binomial,
    poisson,
    quasibinomial,
    quasipoisson,
)
from glmjax.families.vector import beta, conway_maxwell_poisson, heteroscedastic_gaussian, von_mises

__all__ = [
    "bernoulli",
    "beta",
    "binomial",
    "continuous_bernoulli",
    "conway_maxwell_poisson",
    "exponential",
    "gamma",
    "gaussian",
    "geometric",
    "heteroscedastic_gaussian",
    "hurdle",
    "hyperbolic_secant",
    "inverse_gaussian",
    "laplace",
    "multinomial",
    "name_of",
    "negative_binomial",
    "ordinal",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "resolve",
    "truncated",
    "tweedie",
    "von_mises",
    "zero_inflated",
    "zero_truncated_poisson",
]


def by_name(name: str) -> Family | None:
    """Return the built-in family with this name, or the operation on one, if there is such a family."""
    return BUILT_IN.get(name) or rebuilt(name, BUILT_IN)


def name_of(family: Family) -> str | None:
    """Return the name that `by_name` knows a family by, whatever is bound in it, or None for a user's."""
    known = by_name(family.name)
    return family.name if known is not None and known.facts == family.facts else None
