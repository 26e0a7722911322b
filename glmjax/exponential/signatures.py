"""A user's functions are passed what they name."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

Function = Callable[..., Any]


def arguments(function: Function | None, skip: int = 1) -> dict[str, Any]:
    """Return the names and defaults of a function's arguments after the first `skip`."""
    if function is None:
        return {}
    listed = list(inspect.signature(function).parameters.values())[skip:]
    return {p.name: p.default for p in listed if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}


def required(function: Function) -> list[str]:
    """Return the names of a function's arguments that have no default."""
    return [name for name, default in arguments(function, 0).items() if default is inspect.Parameter.empty]


def call(function: Function, *leading: Any, **offered: Any) -> Any:
    """Call a function with those of the offered keywords that it names."""
    wanted = arguments(function, len(leading))
    return function(*leading, **{name: value for name, value in offered.items() if name in wanted})


def name_of(function: Function) -> str:
    """Return what summaries call a function: its own name, or "custom" if it has none."""
    name = getattr(function, "__name__", "<lambda>")
    return "custom" if name == "<lambda>" else name


def signature_of(names: Iterable[str]) -> inspect.Signature:
    """Return the signature of a function that requires these arguments."""
    return inspect.Signature([inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in names])
