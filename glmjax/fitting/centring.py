"""Columns' means and spreads, and moving those that lie far from zero, such as timestamps, next to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from glmjax.designs.kernels import Dense, Design, Indexed
from glmjax.designs.matrix import Mapped
from glmjax.designs.pieces import Rows, explicit
from glmjax.fitting.data import Data

_SAMPLE_ROWS = 512


def _moments(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means and standard deviations. The latter are accurate only for columns near zero."""
    sums = data.matrix.total(lambda rows, x: np.stack([data.weights[rows] @ x, data.weights[rows] @ x**2]))
    means, squares = data.devices.sum(sums + np.zeros((2, data.matrix.width))) / data.total_weight
    return means, np.sqrt(np.maximum(squares - means**2, 0))


def rough_centre(data: Data) -> np.ndarray:
    """About the mean of each column that is far from zero, and zero for the others, whose digits are safe."""
    n = data.matrix.n
    means, spreads = _moments(data.subset(np.linspace(0, n - 1, min(n, _SAMPLE_ROWS)).astype(int)))
    # Centring fills a sparse column in, so it has to be nearly full already.
    far = abs(means) > spreads * (3 if data.matrix.slots else 0.25)
    far[: int(data.intercept)] = False
    return np.where(far, means, 0)


def centred(data: Data, centre: np.ndarray) -> Data:
    """The data with `centre` taken from every row of the design."""

    def shift(_: Rows, design: Any) -> Design:
        if isinstance(design, Dense):
            return Dense(design.values - centre)
        at = np.union1d(np.array(design.dense_at, int), np.flatnonzero(centre))
        full = explicit(design)[:, at].toarray() - centre[at]
        others = design.values * (centre[design.columns] == 0)
        return Indexed(full, design.columns, others, tuple(at.tolist()), design.width)

    if not centre.any():
        return data
    return replace(data, matrix=Mapped(data.matrix, shift, data.matrix.width, data.matrix.slots))


def column_scales(data: Data, centre: np.ndarray) -> np.ndarray:
    """Each column's weighted standard deviation, or 1 if it is constant."""
    means, spreads = _moments(centred(data, centre))
    constant = spreads <= 1e-14 * abs(centre) + 1e-7 * abs(means)
    return np.where(constant, 1, spreads)
