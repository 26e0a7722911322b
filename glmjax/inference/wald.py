"""Wald's statistic for linear restrictions on the coefficients."""

import numpy as np

_LEAST_SINGULAR_VALUE = 1e-11  # relative to the largest; below it, restrictions repeat each other
_CONSISTENCY = 1e-6  # in standard errors, between restrictions that repeat each other


class Untestable(ValueError):
    """The covariance has too low a rank for the restrictions."""


def wald_statistic(matrix: np.ndarray, values: np.ndarray, params: np.ndarray, root: np.ndarray) -> tuple[float, int]:
    """The chi-square statistic of L b = v, and its degrees of freedom. NaN if a restriction has no variance.

    With the covariance V = R R', it is (L b - v)' (L V L')^+ (L b - v). The pseudo-inverse comes from the singular
    values of L R, so restrictions may repeat each other.

    Args:
        matrix, values: L and v.
        params: The flat coefficients b.
        root: R.
    """
    restricted_root = matrix @ root
    standard_errors = np.linalg.norm(restricted_root, axis=1)
    if not len(matrix) or not (standard_errors > 0).all():
        return np.nan, len(matrix)
    z = (matrix @ params - values) / standard_errors
    axes, singular_values, _ = np.linalg.svd(restricted_root / standard_errors[:, None], full_matrices=False)
    independent = singular_values > _LEAST_SINGULAR_VALUE * singular_values[0]
    axes = axes[:, independent]
    coordinates = axes.T @ z
    if not np.allclose(axes @ coordinates, z, atol=_CONSISTENCY * (1 + abs(coordinates).max())):
        raise Untestable("The restrictions contradict each other, or outnumber the clusters. Test fewer at once.")
    return float(((coordinates / singular_values[independent]) ** 2).sum()), int(independent.sum())
