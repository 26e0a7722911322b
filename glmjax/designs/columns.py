"""A design matrix whose factors are still integer codes."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Coded:
    """Columns of which each row fills at most one: a factor, or a product of factors and numbers."""

    column: np.ndarray  # (n,) int32 position in the whole design, or -1 where the row fills none
    value: np.ndarray | None = None  # (n,) float64 entry; None means ones


@dataclass(frozen=True)
class Columns:
    """An (n, width) design. `dense[:, j]` is column `dense_at[j]`, in ascending order; `coded` holds the others."""

    dense: np.ndarray
    dense_at: np.ndarray
    coded: tuple[Coded, ...]
    width: int
