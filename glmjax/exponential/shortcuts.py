"""What is read off a family's closed-form links, and the check that they agree with A."""

from typing import Any

import jax
import numpy as np
from jax import Array

from glmjax.exponential.calculus import along
from glmjax.exponential.facts import Facts
from glmjax.exponential.link import LINKS
from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.signatures import call
from glmjax.runtime.caches import Cache
from glmjax.runtime.compilation import quick_jit
from glmjax.runtime.precision import on_host

_PIVOT_RANGES = {"identity": (-np.inf, np.inf), "log": (0, np.inf), "logit": (0, 1)}
# Shortcuts are checked at these shares of the way from the anchor to a bound, or to a point this far from it.
_SHARES = np.array([-0.9, -0.6, -0.2, 0.1, 0.5, 0.9])
_FURTHEST = 3
_TOLERANCE = 1e-6

_proportional: Cache[bool] = Cache(256)
_checked: Cache[None] = Cache(256)


def is_proportional(facts: Facts, link: str) -> bool:
    """Return whether a link has a shortcut that only negates and rescales the linear predictor."""
    return _proportional.get((facts, link), lambda: _only_rescales(facts, link))


def check_shortcuts(family: RowFamily) -> None:
    """Raise a ValueError unless each shortcut gives back the eta from which a mean came."""
    if family.facts.shortcuts:
        shape = tuple((name, np.asarray(value).tobytes()) for name, value in sorted(family.bound.items()))
        _checked.get((family.facts, shape), lambda: _check(family.prepared()))


def _only_rescales(facts: Facts, link: str) -> bool:
    """Follow the linear predictor through the shortcut's jaxpr. Nothing is compiled."""
    shortcut = dict(facts.shortcuts).get(link)
    if shortcut is None:
        return False
    program = jax.make_jaxpr(lambda lp, shape: call(shortcut, lp, **shape))(1.0, facts.example_shape()).jaxpr
    multiples: list[Any] = [program.invars[0]]
    for equation in program.eqns:
        is_multiple = [any(operand is known for known in multiples) for operand in equation.invars]
        if any(is_multiple):
            name = equation.primitive.name
            rescales = name in ("neg", "mul", "convert_element_type") or (name == "div" and is_multiple[0])
            if sum(is_multiple) > 1 or not rescales:
                return False
            multiples.extend(equation.outvars)
    return True


def _check(family: RowFamily) -> None:
    domain = family.get_domain()
    pivot = family.facts.pivot
    if pivot is not None:
        lowest, highest = _PIVOT_RANGES[pivot]
        if not lowest <= domain.mean_lower <= domain.mean_upper <= highest:
            raise ValueError(
                f"The pivot of family {family.name} must reach every mean, from {domain.mean_lower:g} to "
                f"{domain.mean_upper:g}, and the {pivot} link does not. Leave `pivot` out."
            )
    room = np.where(_SHARES < 0, domain.anchor - domain.lower, domain.upper - domain.anchor)
    etas = domain.anchor + _SHARES * np.minimum(room, _FURTHEST)
    with on_host():
        round_trips = jax.device_get(_round_trips(family, etas))
    for name, (predictors, returned) in round_trips.items():
        agrees = np.isclose(returned, etas, rtol=_TOLERANCE, atol=_TOLERANCE * np.ptp(etas))
        wrong = np.isfinite(predictors) & ~agrees
        if wrong.any():
            raise ValueError(
                f"The {name} shortcut of family {family.name} gives eta = {returned[wrong][0]:.8g} at the "
                f"linear predictor {predictors[wrong][0]:.8g}, but A has that mean at {etas[wrong][0]:.8g}. "
                "Correct the shortcut, or leave it out and eta is found from A."
            )


@quick_jit
def _round_trips(family: RowFamily, etas: Array) -> dict[str, tuple[Array, Array]]:
    """Return for each shortcut the linear predictors of these etas, and the etas that it makes of them."""

    def one(eta: Array) -> dict[str, tuple[Array, Array]]:
        mean = along(family.A)(eta)
        round_trips = {}
        for name, shortcut in family.facts.shortcuts:
            predictor = LINKS[name].predictor(mean)
            round_trips[name] = (predictor, family.apply(shortcut, predictor))
        return round_trips

    return jax.vmap(one)(etas)
