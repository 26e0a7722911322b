"""The built-in families by name."""

import difflib
import re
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
_OTHER_NAMES = dict.fromkeys(("nb", "negbin", "nbinom"), "negative_binomial") | {"normal": "gaussian"}


def resolve(family: Any) -> Family:
    """Return the built-in family with this name, or the family itself."""
    if isinstance(family, Family):
        return family
    if isinstance(family, str) and family in BUILT_IN:
        return BUILT_IN[family]
    given = family if isinstance(family, str) else str(getattr(family, "__name__", ""))
    name = "_".join(re.findall("[a-z]+", given.lower()))
    for operation in _OPERATIONS:
        if operation in name and name not in BUILT_IN and (isinstance(family, str) or name == operation):
            parent = _nearest(name.partition(operation)[2] or name.partition(operation)[0]) or "poisson"
            call = f'glmjax.families.{operation}("{parent}"{", lower=1" * (operation == "truncated")})'
            raise ValueError(f"{operation} makes a family from another. Call it, as in {call}.")
    if callable(family):
        raise ValueError("A log-partition is not yet a family. Pass glmjax.family(A), or decorate it with that.")
    if not isinstance(family, str | None):
        raise ValueError(
            f"family must be a Family or its name, not a {type(family).__name__}. Unlike in R, it comes after the "
            'data, as in glm("y ~ x", data, "poisson").'
        )
    hint = f" Did you mean {near!r}?" if (near := _nearest(name)) else ""
    raise ValueError(f"Unknown family {family!r}.{hint} Use one of {', '.join(sorted(BUILT_IN))}, or glmjax.family(A).")


def _nearest(name: str) -> str | None:
    name = name.strip("_")
    return _OTHER_NAMES.get(name) or next(iter(difflib.get_close_matches(name, BUILT_IN, 1)), None)
