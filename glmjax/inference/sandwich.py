"""Leverage and robust covariances, from the design in coordinates where the information is the identity."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glmjax.designs.kernels import Stored
from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import Rows, rows_of, times
from glmjax.fitting.data import Data
from glmjax.fitting.result import Estimate
from glmjax.inference.clusters import cluster_totals, count_clusters, signed_clusterings
from glmjax.inference.rows import Influence
from glmjax.runtime.arrays import Values, namespace
from glmjax.runtime.devices import side_by_side
from glmjax.runtime.precision import on_host

_CELLS = 2**22  # of the whitened design, held at once
_LEAST_ONE_LESS_LEVERAGE = 1e-10  # below it, a leverage is 1 but for rounding
_LEAST_EIGENVALUE = 1e-14  # of the meat, relative to its largest
_NEGATIVE_EIGENVALUE = 1e-10  # likewise; one that is less negative is rounding error
DEFLATION = {"HC2": 0.5, "HC3": 1}  # the power of I - H that each score is divided by


class NoSandwich(ValueError):
    """The rows do not define the robust covariance that was asked for."""


def whitened(matrix: Matrix, root: np.ndarray) -> Iterator[tuple[Rows, np.ndarray]]:
    """Runs of X @ root as (rows, k, rank), so that a row's linear predictor has covariance z z'."""
    return ((rows, np.asarray(z)) for rows, z in _whitened_in_place(matrix, root))


def _whitened_in_place(matrix: Matrix, root: np.ndarray) -> Iterator[tuple[Rows, Values]]:
    """`whitened`, left on the device if X is there."""
    k = len(root) // matrix.width
    rank = root.shape[1]
    right = root.reshape(matrix.width, k * rank)
    scale = matrix.scale_for_products
    step = scale * max(_CELLS // max(k * rank, 1), 1)

    def runs() -> Iterator[tuple[np.ndarray, Stored]]:
        for rows, design, _ in matrix.blocks(scale):
            positions = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            for part in (slice(start, start + step) for start in range(0, len(positions), step)):
                yield positions[part], rows_of(design, part)

    def whiten(run: tuple[np.ndarray, Stored]) -> tuple[Rows, Values]:
        return run[0], times(run[1], right).reshape(len(run[0]), k, rank)

    # SciPy's sparse products use one core.
    return side_by_side(whiten, runs()) if matrix.slots else map(whiten, runs())


def predictor_covariance(matrix: Matrix, root: np.ndarray, of_effects: np.ndarray | None = None) -> np.ndarray:
    """The (n, k, k) covariances of the rows' linear predictors, with the variances `of_effects` that are absorbed."""
    k = len(root) // matrix.width
    result = np.empty((matrix.n, k, k))
    with on_host():
        for rows, z in _whitened_in_place(matrix, root):
            result[rows] = namespace(z).einsum("nar,nbr->nab", z, z)
    return result if of_effects is None else result + of_effects[:, None, None]


def hat_blocks(data: Data, predictor_cov: np.ndarray, curvature: np.ndarray) -> np.ndarray:
    """Each observation's (k, k) block of the hat matrix. A row with a frequency stands for one of its copies."""
    return (data.prior * data.trials)[:, None, None] * curvature.reshape(predictor_cov.shape) @ predictor_cov


def deflated(scores: np.ndarray, hat: np.ndarray, power: float) -> np.ndarray:
    """(I - H)^-power times each row's score, or NaN for a row that its own coefficient fits exactly."""

    def inverse_power(values: np.ndarray) -> np.ndarray:
        return np.where(values > _LEAST_ONE_LESS_LEVERAGE, values, np.nan) ** -power

    k = hat.shape[-1]
    if k == 1:
        return scores * inverse_power(1 - hat[..., 0])
    # A block of H is a product of two symmetric matrices. Its eigenvalues are real, but it is not symmetric.
    values, vectors = np.linalg.eig(np.eye(k) - hat)
    coordinates = np.linalg.solve(vectors, scores[..., None])
    return (vectors @ (inverse_power(values.real)[..., None] * coordinates))[..., 0].real


class ScoredRows(NamedTuple):
    """Each row's part in the score and in the information. A batch has a second axis, of models."""

    scores: np.ndarray  # (n, k), of one observation
    information: np.ndarray  # (n, k, k), likewise
    frequency: np.ndarray
    groups: np.ndarray | None  # (n, ways) cluster codes, the same for every model
    effect_variances: np.ndarray | None = None  # (n,), what absorbed effects add to a linear predictor's variance


def _outer_sum(parts: Values) -> np.ndarray:
    by_model = namespace(parts).moveaxis(parts, 0, -2)
    return np.asarray(by_model.mT @ by_model)


def _add_by_cluster(totals: Values, codes: np.ndarray, parts: Values) -> Values:
    if namespace(parts) is not np:
        return totals.at[codes].add(parts)
    present, sums = cluster_totals(codes, parts)
    totals[present] += sums
    return totals


def meat_of(rows: ScoredRows, runs: Iterable[tuple[Rows, Values]], cov_type: str) -> np.ndarray:
    """The sum of u u' over the rows or the clusters, where u is R' times the score of one.

    R R' is the inverse information, and `runs` are those of `whitened`. The conventions are those of R's sandwich
    package. The meat is NaN where the estimator is not defined.
    """
    meat: Any = 0
    clusterings = [] if rows.groups is None else list(signed_clusterings(rows.groups))
    totals: list[Values] = []
    for here, z in runs:
        xp = namespace(z)
        scores = rows.scores[here]
        if cov_type in DEFLATION:
            added = 0 if rows.effect_variances is None else rows.effect_variances[here, None, None]
            scores = deflated(scores, rows.information[here] @ (np.asarray(z @ z.mT) + added), DEFLATION[cov_type])
        parts = xp.einsum("...k,...kr->...r", scores, z)
        frequency = rows.frequency[here][..., None]
        if rows.groups is None:
            meat = meat + _outer_sum(parts * np.sqrt(frequency))
            continue
        totals = totals or [xp.zeros((codes.max() + 1, *parts.shape[1:])) for _, codes in clusterings]
        for way, (_, codes) in enumerate(clusterings):
            totals[way] = _add_by_cluster(totals[way], codes[here], parts * frequency)
    for (sign, codes), total in zip(clusterings, totals, strict=True):
        count = count_clusters(codes, rows.frequency)[..., None, None]
        meat = meat + sign * _outer_sum(total) * count / np.where(count > 1, count - 1, np.nan)
    return meat


def sandwich_root(root: np.ndarray, meat: np.ndarray, cov_type: str, nobs: ArrayLike, rank: ArrayLike) -> np.ndarray:
    """A root of R M R', the covariance with the meat M, with any negative eigenvalues set to zero."""
    if cov_type == "HC1":
        left = np.subtract(nobs, rank)
        meat = meat * (nobs / np.where(left > 0, left, np.nan))[..., None, None]
    is_defined = np.isfinite(meat).all((-2, -1), keepdims=True)
    meat = np.where(is_defined, meat, 0)
    values, vectors = np.linalg.eigh(meat)
    is_indefinite = (values < -_NEGATIVE_EIGENVALUE * abs(values).max(-1, keepdims=True, initial=0)).any(-1)
    # Few clusters leave it singular, and the root of a rounding error would pass for a variance in a joint test.
    values = np.where(abs(values) > _LEAST_EIGENVALUE * abs(values).max(-1, keepdims=True, initial=0), values, 0)
    root = root @ (vectors * np.sqrt(abs(values))[..., None, :])
    result = root * (values > 0)[..., None, :]
    if is_indefinite.any():  # only clusters in several ways do this
        result[is_indefinite] = _positive_part(root[is_indefinite], np.sign(values[is_indefinite]))
    return np.where(is_defined, result, np.nan)


def _positive_part(roots: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """For each R and its signs S, a root of R S R' with the negative eigenvalues set to zero.

    With R = Q T, those are the eigenvalues of T S T'. Rows in falling order of size keep the digits of a coefficient in
    small units.
    """
    order = np.argsort(-np.linalg.norm(roots, axis=-1), axis=-1)[..., None]
    axes, triangle = np.linalg.qr(np.take_along_axis(roots, order, axis=-2))
    values, vectors = np.linalg.eigh(triangle * signs[..., None, :] @ triangle.mT)
    rank = np.count_nonzero(signs > 0, axis=-1, keepdims=True)
    is_kept = (values > 0) & (np.arange(values.shape[-1], 0, -1) <= rank)
    result = np.empty_like(roots)
    np.put_along_axis(result, order, axes @ (vectors * np.sqrt(values * is_kept)[..., None, :]), axis=-2)
    return result


def robust_root(
    data: Data,
    estimate: Estimate,
    influence: Influence,
    cov_type: str,
    groups: np.ndarray | None,
    effect_variances: np.ndarray | None = None,
) -> np.ndarray:
    """A root of one model's sandwich covariance. It is NaN with a single cluster, and zero for absorbed effects.

    Raises:
        NoSandwich: If its rows do not define one.
    """
    root = estimate.root
    assert root is not None
    sizes = (data.prior * data.trials)[:, None]
    scores = sizes * influence.slope.reshape(data.matrix.n, -1)
    information = sizes[..., None] * influence.curvature.reshape(*scores.shape, -1)
    rows = ScoredRows(scores, information, data.frequency, groups, effect_variances)
    with on_host():
        meat = data.devices.sum(meat_of(rows, _whitened_in_place(data.matrix, root), cov_type))
    if cov_type in DEFLATION and np.isnan(meat).any():
        raise NoSandwich(
            f"{cov_type} is not defined, because some row has leverage 1: a coefficient rests on that row "
            'alone. Merge or drop such levels, or use cov_type="HC1".'
        )
    root = root if estimate.absorbed is None else root * ~estimate.absorbed[:, None]
    return sandwich_root(root, meat, cov_type, data.nobs, estimate.estimable.sum())
