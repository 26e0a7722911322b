"""Shape parameters that differ from row to row: the link that a range implies, and the family at a row's values."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from glmjax.exponential.family import Family
from glmjax.runtime.arrays import namespace

_PROBE = 2.0  # how far to each side of its start a shape is tried, on the scale of its link
_SAME_BOUND = 1e-9
_ROWS_TRIED = 256


def shape_of(predictor: Any, low: float, high: float) -> Any:
    """Return a parameter from its linear predictor: under a log, logit or identity link, as its range implies."""
    xp = namespace(predictor)
    if math.isinf(high):
        return predictor if math.isinf(low) else low + xp.exp(predictor)
    if math.isinf(low):
        return high - xp.exp(-predictor)
    return low + (high - low) * (1 + xp.tanh(predictor / 2)) / 2


def predictor_of(value: float, low: float, high: float) -> float:
    """Return the inverse of `shape_of`."""
    if math.isinf(low) and math.isinf(high):
        return value
    with np.errstate(divide="ignore"):
        above = np.log(value - low) if math.isfinite(low) else 0.0
        below = np.log(high - value) if math.isfinite(high) else 0.0
    return float(above - below)


def at_shapes(family: Family, shapes: Mapping[str, Array], keeps_domain: bool) -> Family:
    """Return a prepared family at one row's shape values. See `has_same_domain` for `keeps_domain`."""
    if not shapes:
        return family
    if not keeps_domain:
        return replace(family, bound=family.bound | dict(shapes), domain=None).prepared()
    # The continuation of A beyond its formula's digits was read at other values.
    return replace(family, domain=family.get_domain()._replace(tails=None)).with_shapes(dict(shapes))


def other_values(family: Family, names: Iterable[str]) -> list[dict[str, float]]:
    """Return a lower and a higher value of each of these shapes than its start."""
    values = []
    for name in names:
        low, high = family.density_ranges[name]
        start = family.shape_start[name]
        for side, end in ((-1, low), (1, high)):
            nearer = end + (start - end) * math.exp(-_PROBE)
            values.append({name: nearer if math.isfinite(end) else start + side * _PROBE * max(abs(start), 1)})
    return values


def has_same_domain(family: Family, others: Iterable[Mapping[str, float]], with_means: bool) -> bool:
    """Return whether a family's domain serves at other shape values too: its bounds, and the edges if `with_means`."""
    if family.facts.stable and isinstance(family.facts.domain, tuple) and not with_means:
        return True

    def ends(family: Family) -> np.ndarray:
        domain = family.get_domain()
        edges = [domain.mean_lower, domain.mean_upper, domain.conjugate_lower, domain.conjugate_upper]
        return np.array([domain.lower, domain.upper, *(edges if with_means else [])])

    # Values at which A is no log-partition say nothing of where it is one.
    moved = (family(**each) for each in others)
    return all(
        np.allclose(ends(each), ends(family), _SAME_BOUND, 0, equal_nan=True) for each in moved if _is_proper(each)
    )


def _is_proper(family: Family) -> bool:
    return bool(np.isfinite(family.get_domain().anchor).all())


def at_ordinary_row(family: Family, known: Mapping[str, np.ndarray]) -> Family:
    """Bind one row's known values. Pass over those that leave a single possible response, as a litter of one does."""
    count = len(next(iter(known.values())))
    rows = np.unique(np.linspace(0, count - 1, _ROWS_TRIED).astype(int))
    tried = (family(**{name: values[row] for name, values in known.items()}) for row in rows)
    first = next(tried)
    can_tell = family.facts.dim != "data" and not any(map(np.ndim, first.bound.values()))
    return first if not can_tell or _is_proper(first) else next(filter(_is_proper, tried), first)
