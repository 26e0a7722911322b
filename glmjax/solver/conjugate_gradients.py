"""Preconditioned conjugate gradients on the host, for a matrix that may be singular."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from glmjax.runtime.arrays import Values, expand

FLAT = 1e-13  # a direction with less curvature than this, relative to the diagonal, has only rounding error


class Solution(NamedTuple):
    values: np.ndarray
    is_settled: bool  # False if the steps ran out


def conjugate_gradients(
    times: Callable[[np.ndarray], np.ndarray],
    inverse_diagonal: np.ndarray,
    right: np.ndarray,
    rtol: float,
    floor: Values,
    max_steps: int,
) -> Solution:
    """Solve H x = `right`, which may have a column for each of several systems.

    The size of a residual r is r' M^-1 r, for the diagonal M. A system is done once that has fallen by rtol^2, or is
    under `floor`. The floor should cover the rounding error of `right`: no step lowers its part in H's null space.

    Args:
        times: Multiplies by H, which is positive semi-definite.
        inverse_diagonal: M^-1. An unknown with a zero here stays at zero.
    """

    def dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.einsum("i...,i...->...", first, second)

    scale = expand(inverse_diagonal, right)
    solution = np.zeros_like(right)
    residual = right.copy()
    direction = scale * residual
    size = dot(residual, direction)
    target = np.maximum(rtol**2 * size, floor)
    length = size  # p' M p for the direction p
    is_open = size > target
    for _ in range(max_steps):
        if not is_open.any():
            break
        image = times(direction)
        curvature = dot(direction, image)
        is_open &= curvature > FLAT * length
        step = np.divide(size, curvature, out=np.zeros_like(size), where=is_open)
        solution += step * direction
        residual -= step * image
        scaled = scale * residual
        new_size = dot(residual, scaled)
        share = np.divide(new_size, size, out=np.zeros_like(size), where=is_open)
        direction = scaled + share * direction
        length = new_size + share**2 * length
        size = new_size
        is_open &= size > target
    return Solution(solution, not is_open.any())
