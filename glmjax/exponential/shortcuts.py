"""What is read off a family's closed-form links, and the check that they agree with A."""

import functools
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from glmjax.exponential.calculus import along
from glmjax.exponential.facts import Facts, call
from glmjax.exponential.link import LINKS
from glmjax.runtime.precision import on_host

if TYPE_CHECKING:
    from glmjax.exponential.family import Family

_PIVOT_RANGES = {"identity": (-np.inf, np.inf), "log": (0, np.inf), "logit": (0, 1)}
_STEPS = np.array([-0.9, -0.6, -0.2, 0.1, 0.5, 0.9])


@functools.lru_cache(maxsize=256)
def is_proportional(facts: Facts, link: str) -> bool:
    """Return whether a link has a shortcut that only negates and rescales the linear predictor."""
    shortcut = dict(facts.shortcuts).get(link)
    if shortcut is None:
        return False
    program = jax.make_jaxpr(lambda lp, shape: call(shortcut, lp, **shape))(1.0, facts.example_shape()).jaxpr
    scaled: list[Any] = [program.invars[0]]
    for equation in program.eqns:
        uses = [any(variable is known for known in scaled) for variable in equation.invars]
        if any(uses):
            name = equation.primitive.name
            scales = name in ("neg", "mul", "convert_element_type") or (name == "div" and uses[0])
            if sum(uses) > 1 or not scales:
                return False
            scaled.extend(equation.outvars)
    return True


@functools.lru_cache(maxsize=256)
def check_shortcuts(family: "Family") -> None:
    """Raise a ValueError unless each shortcut gives back the eta from which a mean came."""
    if not family.facts.shortcuts:
        return
    ready, pivot = family.prepared(), family.facts.pivot
    domain: Any = ready.domain
    if pivot and not _PIVOT_RANGES[pivot][0] <= domain.mean_lower <= domain.mean_upper <= _PIVOT_RANGES[pivot][1]:
        raise ValueError(
            f"The pivot of family {family.name} must reach every mean, from {domain.mean_lower:g} to "
            f"{domain.mean_upper:g}, and the {pivot} link does not. Leave `pivot` out."
        )
    room = np.where(_STEPS < 0, domain.anchor - domain.lower, domain.upper - domain.anchor)
    etas = domain.anchor + _STEPS * np.minimum(room, 3)

    def round_trip(eta: jax.Array) -> dict[str, tuple[jax.Array, jax.Array]]:
        mean = along(ready.log_partition)(eta)
        predictors = {name: LINKS[name].predictor(mean) for name, _ in family.facts.shortcuts}
        return {name: (predictors[name], ready.apply(f, predictors[name])) for name, f in family.facts.shortcuts}

    with on_host():
        trips = jax.device_get(jax.jit(jax.vmap(round_trip))(etas))
    for name, (predictors, found) in trips.items():
        wrong = np.isfinite(predictors) & ~np.isclose(found, etas, rtol=1e-6, atol=1e-6 * np.ptp(etas))
        if wrong.any():
            raise ValueError(
                f"The {name} shortcut of family {family.name} gives eta = {found[wrong][0]:.8g} at the "
                f"linear predictor {predictors[wrong][0]:.8g}, but A has that mean at {etas[wrong][0]:.8g}. "
                "Correct the shortcut, or leave it out and eta is found from A."
            )
