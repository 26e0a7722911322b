"""The inputs of a batch, read a chunk of models at a time from wherever they lie."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from glmjax.inputs.arrays import is_sparse
from glmjax.inputs.sources import DesignLayout
from glmjax.runtime.arrays import Values, readable_by_jax
from glmjax.runtime.compilation import compiled
from glmjax.runtime.devices import on_accelerator
from glmjax.solver.observations import KNOWN, RowArrays


@dataclass(frozen=True)
class Stack:
    """The designs, responses and per-row options of m models on n rows.

    Attributes:
        X: The (n, p) design that all share, intercept included; or (m, n, p) designs without it.
        shared: The response and per-row options that are the same for every model.
        own: Those with a column for each model: (n, m, ...) arrays, on the host or a device, or sparse.
        models: The models' labels, or None.
        labelled: Whether results are to be pandas objects.
        classes: The classes among which an (n, m) `y` holds positions, if it was given as labels.
        levels: For a binary `y` that was given as text, the two levels of each of its columns.
        index: The rows' labels, or None.
        frame: The data frame that a formula was evaluated on.
        groups: Each row's clusters, as (n, ways) codes.
    """

    X: Any
    layout: DesignLayout
    shared: RowArrays
    own: RowArrays
    m: int
    models: pd.Index | None
    labelled: bool
    classes: tuple | None = None
    levels: list[tuple | None] | None = None
    index: pd.Index | None = None
    frame: Any = None
    groups: np.ndarray | None = None

    @property
    def n(self) -> int:
        return self.X.shape[-2]

    @property
    def shares_design(self) -> bool:
        return self.X.ndim == 2

    def used_rows(self) -> np.ndarray:
        """The rows of a shared design that the shared inputs do not drop."""
        used = ~np.isnan(self.X).any(1)
        for name, values in self.shared.given().items():
            floor = -np.inf if name in ("y", "offset") or name.startswith(KNOWN) else 0
            used &= (values > floor).reshape(self.n, -1).all(1)
        return used

    def rows(self, models: np.ndarray, dtype: Any, to_device: bool = False) -> RowArrays:
        """These models' own responses and per-row options, with the models along the first axis. See `columns`."""
        taken = jax.tree.map(lambda values: columns(values, models, dtype, to_device), self.own)
        if self.classes is not None and taken.y is not None:
            return taken._replace(y=indicators(taken.y, len(self.classes)))
        return taken

    def designs(self, models: np.ndarray, dtype: Any) -> Values | None:
        """These models' own designs, with the intercept. None if they share one."""
        if self.shares_design:
            return None
        pad = jnp.pad if on_accelerator(self.X) else np.pad
        ones = ((0, 0), (0, 0), (int(self.layout.has_intercept), 0))
        return pad(self.X[models].astype(dtype), ones, constant_values=1)


def indicators(codes: np.ndarray, count: int) -> np.ndarray:
    """A last axis with an indicator for each class, or NaN throughout where the code is."""
    return (codes[..., None] == np.arange(count)) + 0 * codes[..., None]


def columns(values: Any, models: np.ndarray, dtype: Any, to_device: bool = False) -> Values:
    """Some columns of an (n, m, ...) array, dense and along the first axis. Those on a device stay there.

    The result may be a view: it is for whoever needs a layout to make the one copy. With `to_device`, a host's array is
    sent as it lies, since an accelerator converts and transposes it far faster.
    """
    if is_sparse(values):
        return values[:, models].toarray(order="F").astype(dtype, copy=False).T
    if isinstance(values, jax.Array):
        return _models_first(dtype, values, models)
    is_run = (np.diff(models) == 1).all()
    chosen = values[:, models[0] : models[-1] + 1] if is_run else values[:, models]
    if to_device:
        return _models_first(dtype, readable_by_jax(chosen), None)
    return np.asarray(chosen, dtype).swapaxes(0, 1)


@partial(compiled, static=1)
def _models_first(dtype: Any, values: jax.Array, models: jax.Array | None) -> jax.Array:
    return (values if models is None else values[:, models]).swapaxes(0, 1).astype(dtype)
