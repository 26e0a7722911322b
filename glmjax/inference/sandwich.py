"""Leverage and robust covariances, from the design in coordinates where the information is the identity."""

from collections.abc import Iterator

import numpy as np

from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import Rows, explicit
from glmjax.fitting.data import Data
from glmjax.inference.rows import Influence

_CELLS = 2**22  # of the whitened design, held at once
_LEAST_ONE_LESS_LEVERAGE = 1e-10  # below it, a leverage is 1 but for rounding
_LEAST_EIGENVALUE = 1e-14  # of the meat, relative to its largest
_DEFLATION = {"HC2": 0.5, "HC3": 1}  # the power of I - H that each score is divided by


def whitened(matrix: Matrix, root: np.ndarray) -> Iterator[tuple[Rows, np.ndarray]]:
    """Yield runs of X @ root as (rows, k, rank), so that a row's linear predictor has covariance z z'."""
    k = len(root) // matrix.width
    rank = root.shape[1]
    right = root.reshape(matrix.width, k * rank)
    step = max(_CELLS // max(k * rank, 1), 1)
    for rows, design, _ in matrix.blocks():
        x = explicit(design)
        positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
        for start in range(0, len(positions), step):
            here = positions[start : start + step]
            yield here, (x[start : start + step] @ right).reshape(len(here), k, rank)


def predictor_covariance(matrix: Matrix, root: np.ndarray) -> np.ndarray:
    """The (n, k, k) covariances of the rows' linear predictors."""
    k = len(root) // matrix.width
    result = np.empty((matrix.n, k, k))
    for rows, z in whitened(matrix, root):
        result[rows] = np.einsum("nar,nbr->nab", z, z)
    return result


def hat_blocks(data: Data, predictor_cov: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Each observation's (k, k) block of the hat matrix. A row with a frequency stands for one of its copies."""
    return (data.prior * data.trials)[:, None, None] * curvature.reshape(predictor_cov.shape) @ predictor_cov


def deflated(scores: np.ndarray, hat: np.ndarray, power: float) -> np.ndarray:
    """(I - H)^-power times each row's score, or NaN for a row that its own coefficient fits exactly."""

    def inverse_power(values: np.ndarray) -> np.ndarray:
        return np.where(values > _LEAST_ONE_LESS_LEVERAGE, values, np.nan) ** -power

    k = hat.shape[1]
    if k == 1:
        return scores * inverse_power(1 - hat[:, 0])
    # A block of H is a product of two symmetric matrices. Its eigenvalues are real, but it is not symmetric.
    values, vectors = np.linalg.eig(np.eye(k) - hat)
    coordinates = np.linalg.solve(vectors, scores[..., None])
    return (vectors @ (inverse_power(values.real)[..., None] * coordinates))[..., 0].real


def _meat_of_rows(data: Data, root: np.ndarray, scores: np.ndarray) -> np.ndarray:
    meat = np.zeros((root.shape[1], root.shape[1]))
    for rows, z in whitened(data.matrix, root):
        part = np.einsum("nk,nkr->nr", scores[rows], z) * np.sqrt(data.frequency[rows, None])
        meat += part.T @ part
    return data.devices.sum(meat)


def _meat_of_clusters(data: Data, root: np.ndarray, scores: np.ndarray, groups: np.ndarray) -> np.ndarray:
    from scipy import sparse  # slow to import

    labels, codes = np.unique(groups, return_inverse=True)
    if len(labels) < 2:
        raise ValueError("groups has a single cluster. A cluster-robust covariance needs many.")
    totals = np.zeros((len(labels), root.shape[1]))
    for rows, z in whitened(data.matrix, root):
        present, local = np.unique(codes[rows], return_inverse=True)
        members = sparse.csr_array((data.frequency[rows], (local, np.arange(len(local)))))
        totals[present] += members @ np.einsum("nk,nkr->nr", scores[rows], z)
    return totals.T @ totals * len(labels) / (len(labels) - 1)


def robust_root(
    data: Data, root: np.ndarray, influence: Influence, cov_type: str, groups: np.ndarray | None
) -> np.ndarray:
    """A root of the sandwich covariance, with the conventions of R's sandwich package.

    With R R' the inverse information, the covariance is R M R'. The meat M is the sum of u u' over the rows or the
    clusters, where u is R' times the score of one.
    """
    scores = (data.prior * data.trials)[:, None] * influence.slope.reshape(data.matrix.n, -1)
    if cov_type in _DEFLATION:
        hat = hat_blocks(data, predictor_covariance(data.matrix, root), influence.curvature)
        scores = deflated(scores, hat, _DEFLATION[cov_type])
        if data.devices.any(np.isnan(scores)):
            raise ValueError(
                f"{cov_type} is not defined, because some row has leverage 1: a coefficient rests on that row "
                'alone. Merge or drop such levels, or use cov_type="HC1".'
            )
    meat = _meat_of_rows(data, root, scores) if groups is None else _meat_of_clusters(data, root, scores, groups)
    if cov_type == "HC1":
        meat *= data.nobs / (data.nobs - len(meat)) if data.nobs > len(meat) else np.nan
    if not np.isfinite(meat).all():
        return root * np.nan
    values, vectors = np.linalg.eigh(meat)
    # Few clusters leave it singular, and the root of a rounding error would pass for a variance in a joint test.
    values = np.where(values > _LEAST_EIGENVALUE * values.max(initial=0), values, 0)
    return root @ (vectors * np.sqrt(values))
