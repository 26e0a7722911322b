"""The built-in families by name."""

from typing import Any

from glmjax.exponential.family import Family
from glmjax.families import catalogue, ordered, power_variance, standard, vector

BUILT_IN = {
    name: value
    for module in (catalogue, ordered, power_variance, standard, vector)
    for name, value in sorted(vars(module).items())
    if isinstance(value, Family)
}
_OPERATIONS = ("hurdle", "truncated", "zero_inflated")


def resolve(family: Any) -> Family:
    """Return the built-in family with this name, or the family itself."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in BUILT_IN:
        return BUILT_IN[family]
    if (name := str(getattr(family, "__name__", family)).partition("(")[0]) in _OPERATIONS:
        raise ValueError(f'{name} makes a family from another. Call it, as in glmjax.families.{name}("poisson").')
    if callable(family):
        raise ValueError("A log-partition is not yet a family. Pass glmjax.family(A), or decorate it with that.")
    raise ValueError(f"Unknown family {family!r}. Use one of {', '.join(sorted(BUILT_IN))}, or glmjax.family(A).")
