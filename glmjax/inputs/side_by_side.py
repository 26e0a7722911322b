"""The designs of a joint model side by side in one matrix, for `solve`, which has no names for columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.joint import THRESHOLDS, JointLikelihood
from glmjax.inputs.parameters import design_of_each


@dataclass(frozen=True)
class SideBySide:
    """Where each predictor's columns are. The last column is ones, for the constants.

    Attributes:
        widths: Of the designs, and of that column.
        columns: For each predictor that has coefficients, its name, its position, and its first and last column.
        thresholds: The names of those that are thresholds.
        size: The number of predictors.
    """

    widths: tuple[int, ...]
    columns: tuple[tuple[str, int, int, int], ...]
    thresholds: tuple[str, ...]
    size: int

    @staticmethod
    def of(likelihood: JointLikelihood, predicted: Sequence[str | None], designs: Sequence[Array]) -> "SideBySide":
        parameters = likelihood.parameters
        widths = (*(design.shape[1] for design in designs), 1)
        ends = np.cumsum([0, *widths]).tolist()
        own = design_of_each(likelihood, predicted, len(designs))
        positions = {name: own.get(name, len(designs)) for name in parameters.names if name not in parameters.known}
        columns = tuple((name, k, ends[at], ends[at + 1]) for k, (name, at) in enumerate(positions.items()))
        return SideBySide(widths, columns, parameters.thresholds, likelihood.size)

    @property
    def free(self) -> np.ndarray:
        free = np.zeros((sum(self.widths), self.size), bool)
        for _, k, first, last in self.columns:
            free[first:last, k] = True
        return free

    def by_name(self, params: Array) -> dict[str, Array] | Array:
        """Each predictor's coefficients. With only one, they need no name."""
        named = {name: params[first:last, k] for name, k, first, last in self.columns}
        if self.thresholds:
            named[THRESHOLDS] = jnp.concatenate([named.pop(name) for name in self.thresholds])
        return named if len(named) > 1 else named.popitem()[1]

    def joined(self, given: Any, dtype: Any) -> Array:
        """The inverse of `by_name`."""
        params = jnp.zeros(self.free.shape, dtype)
        wanted = self.by_name(params)
        if not isinstance(wanted, dict):
            name = self.columns[0][0]
            wanted, given = {name: wanted}, {name: given}
        shapes = {name: values.shape for name, values in wanted.items()}
        if not isinstance(given, Mapping) or {name: np.shape(values) for name, values in given.items()} != shapes:
            raise ValueError(f"start_params must have the form of the result's params, with the shapes {shapes}.")
        values = dict(given) | dict(zip(self.thresholds, given.get(THRESHOLDS, ()), strict=True))
        for name, k, first, last in self.columns:
            params = params.at[first:last, k].set(jnp.asarray(values[name], dtype))
        return params
