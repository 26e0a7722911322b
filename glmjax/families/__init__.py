"""The built-in families. Each is made by the same `family` call that users have."""

from typing import Any

from glmjax.exponential.family import Family
from glmjax.families.catalogue import (
    continuous_bernoulli,
    exponential,
    geometric,
    hyperbolic_secant,
    laplace,
    zero_truncated_poisson,
)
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
    tweedie,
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
    "hyperbolic_secant",
    "inverse_gaussian",
    "laplace",
    "multinomial",
    "name_of",
    "negative_binomial",
    "poisson",
    "quasibinomial",
    "quasipoisson",
    "resolve",
    "tweedie",
    "von_mises",
    "zero_truncated_poisson",
]

BUILT_IN = {name: value for name, value in sorted(globals().items()) if isinstance(value, Family)}


def resolve(family: Any) -> Family:
    """Return the built-in family with this name, or the family itself."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in BUILT_IN:
        return BUILT_IN[family]
    if callable(family):
        raise ValueError("A log-partition is not yet a family. Pass glmjax.family(A), or decorate it with that.")
    raise ValueError(f"Unknown family {family!r}. Use one of {', '.join(BUILT_IN)}, or glmjax.family(A).")


def name_of(family: Family) -> str | None:
    """Return the name of a built-in family, whatever is bound in it, or None for a user's."""
    known = BUILT_IN.get(family.name)
    return family.name if known is not None and known.facts == family.facts else None
