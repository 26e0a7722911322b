"""Columns' means and standard deviations, and moving those that lie far from zero, such as timestamps, next to it."""

from dataclasses import replace
from typing import Any

import numpy as np

from glmjax.designs.kernels import Dense, Indexed, Stored
from glmjax.designs.matrix import Mapped
from glmjax.designs.row_blocks import Rows, explicit
from glmjax.fitting.data import Data

_SAMPLE_ROWS = 512
# A column is far from zero if its mean is this many standard deviations. Centring fills a sparse column in.
_FAR_DENSE = 0.25
_FAR_SPARSE = 3
_ROUNDING = 1e-14  # of a centre
_CANCELLATION = 1e-7  # of a mean, in a standard deviation that is computed from squares


def _moments(data: Data) -> tuple[np.ndarray, np.ndarray]:
    """Weighted means and standard deviations. The latter are accurate only for columns near zero."""
    sums = data.matrix.total(lambda rows, x: np.stack([data.weights[rows] @ x, data.weights[rows] @ x**2]))
    means, squares = data.devices.sum(sums + np.zeros((2, data.matrix.width))) / data.total_weight
    return means, np.sqrt(np.maximum(squares - means**2, 0))


def rough_centre(data: Data) -> np.ndarray:
    """About the mean of each column that is far from zero, and zero for the others, whose digits are safe."""
    n = data.matrix.n
    means, deviations = _moments(data.subset(np.linspace(0, n - 1, min(n, _SAMPLE_ROWS)).astype(int)))
    far = abs(means) > deviations * (_FAR_SPARSE if data.matrix.slots else _FAR_DENSE)
    far[: int(data.intercept)] = False
    return np.where(far, means, 0)


def centred(data: Data, centre: np.ndarray) -> Data:
    """The data with `centre` taken from every row of the design."""

    def shift(_: Rows, design: Any) -> Stored:
        if isinstance(design, Dense):
            return Dense(design.values - centre)
        at = np.union1d(np.array(design.dense_at, int), np.flatnonzero(centre))
        full = explicit(design)[:, at].toarray() - centre[at]
        others = design.values * (centre[design.columns] == 0)
        return Indexed(full, design.columns, others, tuple(at.tolist()), design.width)

    if not centre.any():
        return data
    return replace(data, matrix=Mapped(data.matrix, shift, data.matrix.width, data.matrix.slots))


def column_scales(data: Data) -> np.ndarray:
    """Each column's weighted standard deviation, or 1 if it is constant."""
    centre = rough_centre(data)
    means, deviations = _moments(centred(data, centre))
    constant = deviations <= _ROUNDING * abs(centre) + _CANCELLATION * abs(means)
    return np.where(constant, 1, deviations)
