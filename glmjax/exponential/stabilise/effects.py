"""What errors in a family's mean and variance can do to a fit's estimates and standard errors.

Take rows with weights w, errors dm in the mean and dV in the variance V, and let s be the standard error of a
row's eta. To first order, and whatever the signs of the errors, any linear combination of the coefficients

- moves by at most sum(w s dm) of its standard errors, and also by at most sqrt(sum(w dm^2 / V));
- has its standard error changed by a share of at most sum(w s^2 dV) / 2.

Under a link that is not canonical the score divides by V, which adds |T(y) - mean| dV / V to dm.
"""

from typing import NamedTuple

import numpy as np

NEGLIGIBLE = 1e-3
"""The move of an estimate, in standard errors, and the relative change of a standard error that are accepted."""


class FittedRows(NamedTuple):
    """The rows of a fit, with k components each.

    Attributes:
        etas: The fitted natural parameters, (n, k).
        weights: What multiplies each row's loss, (n,).
        residuals: T(y) less the mean, (n, k); zero under a canonical link.
        standard_errors: Those of `etas` at unit dispersion, or None if the fit reports none.
        dispersion: The estimated dispersion, or 1.
    """

    etas: np.ndarray
    weights: np.ndarray
    residuals: np.ndarray
    standard_errors: np.ndarray | None
    dispersion: float

    def sample(self, count: int) -> "FittedRows":
        """About `count` rows that stand for all: evenly spaced ranks of each component, with the extremes."""
        n, k = self.etas.shape
        if n <= count:
            return self
        ranks = np.linspace(0, n - 1, max(count // k, 2)).round().astype(int)
        rows = np.unique(np.argsort(self.etas, axis=0)[ranks])
        errors = None if self.standard_errors is None else self.standard_errors[rows]
        weights = self.weights[rows] * n / len(rows)
        return FittedRows(self.etas[rows], weights, self.residuals[rows], errors, self.dispersion)


def largest_effect(rows: FittedRows, variance: np.ndarray, mean_error: np.ndarray, variance_error: np.ndarray) -> float:
    """Return the larger of the two bounds: on the estimates' move, and on the standard errors' change.

    Args:
        rows: The rows.
        variance: A'' at each, (n, k, k).
        mean_error: The size of the error in A', (n, k).
        variance_error: The size of the error in A'', (n, k, k).
    """
    own_variance = np.maximum(np.abs(np.einsum("njj->nj", variance)), np.finfo(float).tiny)
    score_error = mean_error + np.abs(rows.residuals) * np.einsum("njj->nj", variance_error) / own_variance
    with np.errstate(over="ignore"):
        move = np.sqrt(np.einsum("n,nj->", rows.weights, score_error**2 / own_variance))
    change = 0.0
    s = rows.standard_errors
    if s is not None:
        move = np.minimum(move, np.einsum("n,nj,nj->", rows.weights, s, score_error))
        change = np.einsum("n,ni,nij,nj->", rows.weights, s, variance_error, s) / 2
    return float(np.maximum(move / np.sqrt(rows.dispersion), change))
