"""Preconditioned conjugate gradients on the host, for a matrix that may be singular."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

FLAT = 1e-13  # a direction with less curvature than this, relative to the preconditioner's, has only rounding error
_ROUNDS = 4  # of refinement
_UNRECOVERED = 1e-5  # an error this large, in a vector with entries of about one, was not recovered


class Solution(NamedTuple):
    values: np.ndarray
    is_settled: bool  # False if the steps ran out


def conjugate_gradients(
    times: Callable[[np.ndarray], np.ndarray],
    precondition: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    rtol: float,
    floor: float,
    max_steps: int,
) -> Solution:
    """Solve H x = `right`, where `times` multiplies by H, which is positive semi-definite.

    `precondition` multiplies by M^-1, and the size of a residual r is r' M^-1 r. The steps end once that has fallen by
    rtol^2, or is under `floor`. The floor should cover the rounding error of `right`, since no step lowers its part in
    H's null space.
    """
    solution = np.zeros_like(right)
    residual = right.copy()
    direction = precondition(residual)
    size = _dot(residual, direction)
    target = max(rtol**2 * size, floor)
    length = size  # p' M p for the direction p
    for _ in range(max_steps):
        if not size > target:
            return Solution(solution, True)
        image = times(direction)
        curvature = _dot(direction, image)
        if not curvature > FLAT * length:
            return Solution(solution, True)
        solution += size / curvature * direction
        residual -= size / curvature * image
        scaled = precondition(residual)
        share = _dot(residual, scaled) / size
        size *= share
        direction = scaled + share * direction
        length = size + share**2 * length
    return Solution(solution, False)


def null_part(
    free: np.ndarray,
    less_recovered: Callable[[np.ndarray], np.ndarray],
    is_null: Callable[[np.ndarray], bool] = lambda _: False,
) -> Solution:
    """The part of a random vector v in H's null space, which is all that solving H x = H v does not recover.

    Args:
        free: The entries of v that are not zero.
        less_recovered: Maps v to v - x. It is repeated, as x is not exact.
        is_null: Whether H v is zero to within rounding, so that no more rounds are needed.
    """
    left = np.random.default_rng(0).normal(size=len(free)) * free
    for _ in range(_ROUNDS):
        left = less_recovered(left)
        is_unrecovered = abs(left) > _UNRECOVERED
        if is_settled := not is_unrecovered.any() or is_null(left):
            break
    return Solution(np.where(is_unrecovered, left, 0), is_settled)


def _dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i", first, second))  # `@` would wake BLAS's threads
