"""The inputs of a batch, read a chunk of models at a time from wherever they lie."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import sparse

from glmjax.inputs.arrays import on_accelerator


@dataclass(frozen=True)
class Stack:
    """The designs, responses and per-row options of m models on n rows.

    Attributes:
        X: The (n, p) design that all share, intercept included; or (m, n, p) designs without it.
        shared: `y` and per-row options that are the same for every model.
        own: Those with a column for each model: (n, m, ...) arrays, on the host or a device, or sparse.
        models: The models' labels, or None.
        labelled: Whether results are to be pandas objects.
        classes: The classes among which an (n, m) `y` holds positions, if it was given as labels.
    """

    X: Any
    layout: Any
    shared: dict[str, np.ndarray]
    own: dict[str, Any]
    m: int
    models: pd.Index | None
    labelled: bool
    classes: tuple | None = None

    @property
    def n(self) -> int:
        return self.X.shape[-2]

    @property
    def shares_design(self) -> bool:
        return self.X.ndim == 2

    def used_rows(self) -> np.ndarray:
        """The rows of a shared design that the shared inputs do not drop."""
        used = ~np.isnan(self.X).any(1)
        for name, values in self.shared.items():
            floor = -np.inf if name in ("y", "offset") else 0
            used &= (values > floor).reshape(self.n, -1).all(1)
        return used

    def take_rows(self, models: np.ndarray, dtype: Any) -> dict[str, Any]:
        """These models' own responses and per-row options, with the models along the first axis."""
        taken = {name: columns(values, models, dtype) for name, values in self.own.items()}
        if self.classes is not None and "y" in taken:
            taken["y"] = indicators(taken["y"], len(self.classes))
        return taken

    def take(self, models: np.ndarray, dtype: Any) -> dict[str, Any]:
        """The same, and the designs if those are their own too."""
        taken = self.take_rows(models, dtype)
        if not self.shares_design:
            pad = jnp.pad if on_accelerator(self.X) else np.pad
            ones = ((0, 0), (0, 0), (int(self.layout.has_intercept), 0))
            taken["X"] = pad(self.X[models].astype(dtype), ones, constant_values=1)
        return taken


def indicators(codes: np.ndarray, count: int) -> np.ndarray:
    """A last axis with an indicator for each class, or NaN throughout where the code is."""
    return (codes[..., None] == np.arange(count)) + 0 * codes[..., None]


def columns(values: Any, models: np.ndarray, dtype: Any) -> Any:
    """Some columns of an (n, m, ...) array as dense rows. Those on a device stay there."""
    if sparse.issparse(values):
        return values[:, models].T.toarray().astype(dtype, copy=False)
    if isinstance(values, jax.Array):
        return jnp.moveaxis(jnp.take(values, models, axis=1), 1, 0).astype(dtype)
    if (np.diff(models) == 1).all():
        return np.array(values[:, models[0] : models[-1] + 1].swapaxes(0, 1), dtype, order="C")
    return np.ascontiguousarray(values.swapaxes(0, 1)[models], dtype)
