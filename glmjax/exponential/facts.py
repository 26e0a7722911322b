"""The static part of a family: its log-partition and the facts that no derivative can supply."""

import functools
import importlib
import inspect
import math
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from glmjax.exponential.link import LINKS, EtaMap, Link, resolve_link
from glmjax.exponential.signatures import Function, arguments, name_of

PIVOTS = ("identity", "log", "logit")


@dataclass(frozen=True)
class Facts:
    """What `family` was given, in hashable form. `family` documents each field."""

    log_partition: Function
    name: str
    statistic: Function | None = None
    dim: int | str | None = None
    log_base_measure: Function | None = None
    saturated_log_density: Function | None = None
    dispersion: bool = False
    trials: bool = False
    categorical: bool = False
    domain: tuple | Function | None = None
    anchor: float | tuple | Function | None = None
    stable: bool = False
    link: str | Link | None = None
    to_eta: EtaMap | None = None
    shortcuts: tuple[tuple[str, Function], ...] = ()
    pivot: str | None = None
    ranges: tuple[tuple[str, tuple[float, float]], ...] = ()
    density_ranges: tuple[tuple[str, tuple[float, float]], ...] = ()
    shape_start: tuple[tuple[str, float], ...] = ()
    overdispersion: str | None = None
    sampler: Function | None = None
    cdf: Function | None = None
    log_tails: Function | None = None
    validity_hint: str | None = None
    support_hint: str | None = None

    def __hash__(self) -> int:
        # Every jitted call hashes this, and equality still compares all the fields.
        return hash((self.log_partition, self.name))

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Under the decorator, A's name is the family's, so pickle cannot find A by it.
        module = getattr(self.log_partition, "__module__", None) or ""
        name = getattr(self.log_partition, "__qualname__", "")
        named = getattr(sys.modules.get(module), name, None)
        if getattr(named, "facts", None) is self and module != "__main__":
            return _facts_named, (module, name)
        return super().__reduce_ex__(protocol)

    @functools.cached_property
    def shapes(self) -> dict[str, Any]:
        """Each shape parameter's default, or None: the further arguments of A and of T."""
        defaults = {**arguments(self.statistic), **arguments(self.log_partition)}
        return {name: None if value is inspect.Parameter.empty else value for name, value in defaults.items()}

    @property
    def declares_domain(self) -> bool:
        """Whether A is stable and its domain is given, so that there is nothing to search for."""
        return self.stable and self.domain is not None

    def example_shape(self) -> dict[str, float]:
        """Return a valid value of each shape parameter."""
        defaults = {name: 1.0 if value is None else float(value) for name, value in self.shapes.items()}
        inside = {name: _inside(*ends) for name, ends in self.ranges + self.density_ranges if self.shapes[name] is None}
        return defaults | inside | dict(self.shape_start)


def _facts_named(module: str, name: str) -> Facts:
    return getattr(importlib.import_module(module), name).facts


def _inside(low: float, high: float) -> float:
    if low < 1 < high:
        return 1.0
    if math.isfinite(high - low):
        return (low + high) / 2
    return low + 1.0 if high == math.inf else high - 1.0


def refuse_unknown(names: Iterable[str]) -> None:
    """Raise a ValueError that lists the facts, if any of these names is not one."""
    known = [field.name for field in fields(Facts) if field.name != "log_partition"]
    for name in names:
        if name not in known:
            raise ValueError(f"Unknown fact {name!r}. A family takes: {', '.join(known)}.")


def collect_facts(log_partition: Function, given: Mapping[str, Any]) -> Facts:
    """Check the arguments of `family` and freeze them."""
    if not callable(log_partition):
        raise ValueError(f"A family is made from its log-partition, a function of eta; got {log_partition!r}.")
    names = arguments(log_partition, 0).keys()
    if "y" in names and names & {"eta", "theta", "mu"}:
        raise ValueError(
            "A log-partition is a function of eta and any shape parameters, and not of y. Of the log-density "
            "y * eta - A(eta) + log h(y), pass only A, as in lambda eta: jnp.exp(eta)."
        )
    for fact in ("statistic", "log_base_measure", "saturated_log_density", "sampler", "cdf", "log_tails"):
        if given.get(fact) is not None and not callable(given[fact]):
            raise ValueError(f"`{fact}` must be a function, not {given[fact]!r}.")
    for fact in ("dispersion", "trials", "categorical", "stable"):
        if not isinstance(given.get(fact), bool | np.bool_ | None):
            raise ValueError(f"`{fact}` is True or False, not {given[fact]!r}.")
    for fact in ("ranges", "density_ranges", "shape_start", "shortcuts"):
        if not isinstance(given.get(fact), Mapping | None):
            raise ValueError(f"`{fact}` must be a dict by name, not {given[fact]!r}.")
    frozen = {fact: _freeze(value) for fact, value in given.items() if value is not None}
    frozen.setdefault("name", name_of(log_partition))
    if frozen.get("categorical"):
        frozen.setdefault("dim", "data")
    facts = Facts(log_partition, **frozen)
    _check_structure(facts)
    _check_intervals(facts)
    _check_links(facts)
    return facts


def _freeze(value: Any) -> Any:
    if isinstance(value, Mapping):
        return tuple((key, _freeze(item)) for key, item in value.items())
    if hasattr(value, "tolist"):
        value = value.tolist()
    return tuple(map(_freeze, value)) if isinstance(value, list | tuple) else value


def _check_structure(facts: Facts) -> None:
    dim = facts.dim
    if not (dim in (None, "data") or (type(dim) is int and dim > 0)):
        raise ValueError(f'`dim` is the length of eta: a positive integer or "data", not {dim!r}.')
    named = [*dict(facts.ranges), *dict(facts.density_ranges), *dict(facts.shape_start)]
    if facts.overdispersion:
        named.append(facts.overdispersion)
    for name in named:
        if name not in facts.shapes:
            raise ValueError(f"{name!r} is not a shape parameter: A takes {list(facts.shapes) or 'none'}.")
    for name, default in facts.shapes.items():
        if name in ("dispersion", "trials", "baseline"):
            raise ValueError(f"A shape parameter cannot be called {name!r}; choose another name.")
        if not isinstance(default, int | float | None):
            raise ValueError(
                f"Further arguments of A are numeric shape parameters, but {name!r} defaults to "
                f"{default!r}. Wrap the function, as in `lambda eta: f(eta)`."
            )


def _check_intervals(facts: Facts) -> None:
    rule = "with lower < upper, and inf where there is no bound"
    for name, ends in facts.ranges + facts.density_ranges:
        if not _is_interval(ends):
            raise ValueError(f"The range of {name} is (lower, upper), {rule}; got {ends!r}.")
    domain = facts.domain
    if domain is None or callable(domain):
        return
    if not _is_interval(domain):
        raise ValueError(f"`domain` is (lower, upper), {rule}, or a function that returns them; got {domain!r}.")
    lower, upper = domain
    anchor = facts.anchor
    if not (anchor is None or callable(anchor) or (_is_interval((lower, anchor)) and _is_interval((anchor, upper)))):
        raise ValueError(f"`anchor` must lie inside the domain {domain!r}, and {anchor!r} does not.")


def _is_interval(ends: Any) -> bool:
    """Whether this is a pair of numbers, or of vectors, of which the first is below the second."""
    try:
        lower, upper = ends
        return bool(np.all(np.asarray(lower, float) < np.asarray(upper, float)))
    except (TypeError, ValueError):
        return False


def _check_links(facts: Facts) -> None:
    if facts.link not in (None, "canonical"):
        resolve_link(facts.link)
    if facts.to_eta is not None and not (isinstance(facts.to_eta, EtaMap) and facts.to_eta.takes_link):
        raise ValueError(
            "`to_eta` is Link.to_eta(f) for an f with an argument `link`. Give any other map as the default `link`."
        )
    for name, shortcut in facts.shortcuts:
        if name not in LINKS or not callable(shortcut) or facts.dim is not None:
            raise ValueError(
                f"`shortcuts` maps names of links ({', '.join(LINKS)}) to functions, in a scalar family; "
                f"got {name!r}: {shortcut!r}."
            )
    if facts.pivot is not None and not (facts.pivot in PIVOTS and facts.pivot in dict(facts.shortcuts)):
        raise ValueError(f"`pivot` must be one of {PIVOTS} and have a shortcut; got {facts.pivot!r}.")
