"""Wald's statistic for linear restrictions on the coefficients."""

from typing import NamedTuple

import numpy as np

_LEAST_SINGULAR_VALUE = 1e-11  # relative to the largest; below it, restrictions repeat each other
_CONSISTENCY = 1e-6  # in standard errors, between restrictions that repeat each other


class Untestable(ValueError):
    """The covariance has too low a rank for the restrictions."""


class Distance(NamedTuple):
    """Wald's test in one model, or with a first axis, in many."""

    chi_square: np.ndarray  # NaN if a restriction has no variance
    df: np.ndarray  # the number of independent restrictions
    is_consistent: np.ndarray  # whether those that repeat each other agree


def wald_distance(gaps: np.ndarray, restricted_root: np.ndarray) -> Distance:
    """(L b - v)' (L V L')^+ (L b - v), from the `gaps` L b - v and L R, where the covariance is V = R R'.

    The pseudo-inverse comes from the singular values of L R, so restrictions may repeat each other.
    """
    standard_errors = np.linalg.norm(restricted_root, axis=-1)
    all_vary = (np.isfinite(standard_errors) & (standard_errors > 0)).all(-1)
    with np.errstate(all="ignore"):
        z = gaps / standard_errors
        scaled = np.where(all_vary[..., None, None], restricted_root / standard_errors[..., None], 0)
        axes, singular_values, _ = np.linalg.svd(scaled, full_matrices=False)
        independent = singular_values > _LEAST_SINGULAR_VALUE * singular_values[..., :1]
        coordinates = np.einsum("...ij,...i->...j", axes, z) * independent
        chi_square = np.where(independent, (coordinates / singular_values) ** 2, 0).sum(-1)
        unexplained = abs(np.einsum("...ij,...j->...i", axes, coordinates) - z).max(-1)
    is_consistent = ~(unexplained > _CONSISTENCY * (1 + abs(coordinates).max(-1, initial=0)))
    df = np.where(all_vary, independent.sum(-1), gaps.shape[-1])
    return Distance(np.where(all_vary, chi_square, np.nan), df, is_consistent | ~all_vary)


def wald_statistic(matrix: np.ndarray, values: np.ndarray, params: np.ndarray, root: np.ndarray) -> tuple[float, int]:
    """One model's chi-square statistic of `matrix` @ `params` = `values`, and its degrees of freedom."""
    if not len(matrix):
        return np.nan, 0
    distance = wald_distance(matrix @ params - values, matrix @ root)
    if not distance.is_consistent:
        raise Untestable("The restrictions contradict each other, or outnumber the clusters. Test fewer at once.")
    return float(distance.chi_square), int(distance.df)
