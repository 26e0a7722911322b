"""Refuses a fit whose processes were given different models or options. It would sum unlike terms, or deadlock."""

import zlib
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Settings
from glmjax.inputs.response import Response
from glmjax.runtime.devices import Devices
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.methods import Method
from glmjax.solver.optax_method import Optax

_PROBES = np.array([-2.1, -0.6, 0.2, 0.7, 1.9])  # at which functions are compared, since they cannot be sent
_SAME = "Every process must pass the same."


def require_same(devices: Devices, what: str, value: Any, remedy: str = _SAME) -> None:
    """Raise in every process unless all have the same `value`, a tree of text, numbers and arrays."""
    if devices.spans_processes:
        plain = jax.tree.map(_plain, value, is_leaf=lambda node: isinstance(node, Mapping))
        if len(set(devices.each(zlib.crc32(repr(plain).encode())).tolist())) > 1:
            raise ValueError(f"The processes have different {what}. {remedy}")


def _plain(leaf: Any) -> Any:
    return (
        sorted((str(key), _plain(item)) for key, item in leaf.items())
        if hasattr(leaf, "items")
        else np.asarray(leaf).tolist()
    )


def _require_close(devices: Devices, what: str, values: np.ndarray) -> None:
    """The same for a function's values, whose last digits may differ between machines."""
    everyones = devices.each(values)
    if not np.allclose(everyones, everyones[0], rtol=1e-6, atol=1e-12, equal_nan=True):
        raise ValueError(f"The processes have different {what}. {_SAME}")


def require_same_classes(devices: Devices, response: Response) -> None:
    remedy = "Pass the same family, and classes as columns of indicators or counts."
    require_same(
        devices, "classes or components of the response", (response.classes, response.statistics.t.shape[1:]), remedy
    )


def require_same_model(devices: Devices, likelihood: Likelihood) -> None:
    if not devices.spans_processes:
        return
    family = likelihood.family
    require_same(devices, "families", (family.name, family.params, family.options, family.dispersion))
    require_same(devices, "links", likelihood.link_name)
    anchor = np.asarray(family.domain_as(float).anchor)
    of_family, of_link = rowwise(_values_at, likelihood, np.add.outer(_PROBES, anchor), _PROBES)
    _require_close(devices, "families", of_family)
    _require_close(devices, "links", of_link)


def _values_at(likelihood: Likelihood, eta: jax.Array, number: jax.Array) -> tuple[jax.Array, jax.Array]:
    family = likelihood.family
    has_statistic = family.facts.statistic is not None and not family.is_vector
    of_family = jax.numpy.stack([family.A(eta), family.statistic(number) if has_statistic else number])
    return of_family, number if likelihood.link is None else likelihood.link.inverse_link(number)


def require_same_options(devices: Devices, settings: Settings, others: dict[str, Any]) -> None:
    if not devices.spans_processes:
        return
    penalty = settings.penalty and (type(settings.penalty).__name__, list(vars(settings.penalty).values()))
    options = {
        "solver": (type(settings.method).__name__, settings.method.searches),
        "penalty": penalty,
        "dtype": np.dtype(settings.dtype).name,
        "tol": settings.tol,
        "max_iter": settings.max_iter,
        "shape parameters to estimate": settings.estimated,
    }
    for name, value in (options | others).items():
        require_same(devices, name, value)
    _require_close(devices, "solver settings", _first_updates(settings.method))


def _first_updates(method: Method) -> np.ndarray:
    """An optax optimizer's steps on a small quadratic, which tell it from another."""
    position: Any = _PROBES
    if isinstance(method, Optax):
        import optax

        optimizer = optax.with_extra_args_support(method.optimizer)
        position = jax.numpy.asarray(position)
        state = optimizer.init(position)
        for _ in range(3):
            value, gradient = jax.value_and_grad(_quadratic)(position)
            update, state = optimizer.update(gradient, state, position, value=value, grad=gradient, value_fn=_quadratic)
            position = position + update
    return np.asarray(position, float)


def _quadratic(position: Any) -> Any:
    return (position**2 * np.arange(1, len(position) + 1)).sum()
