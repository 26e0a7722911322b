"""Which columns are aliased, and the coordinates in which the others are well conditioned.

A Gram matrix decides where it has digits to spare. Otherwise a QR factorisation, a block at a time, does.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.matrix import Matrix
from glmjax.designs.row_blocks import dense
from glmjax.runtime.devices import Devices
from glmjax.runtime.factorisations import invert_triangular
from glmjax.runtime.sizes import SMALL_ROWS

# A column is aliased when this share of its length is all that earlier columns leave, as in R's glm ...
_ALIASED = 1e-11
# ... or when what is left is only the rounding error of the combination that explains it.
_ROUNDING = 1e-14
_SUSPECT = 1e-4  # the share of a column's length under which that is looked into
_GRAM_PIVOT = 1e-5  # the share that a Gram matrix can still tell from zero
_GRAM_CONDITION = 1e11  # above this, a Gram matrix has too few digits to decide
_NOTICED = 1e-2  # of the slack: a loss from zeroing coefficients that the others then make up for


@dataclass(frozen=True)
class Span:
    """The left-to-right factorisation of some columns of a matrix."""

    kept: np.ndarray  # positions of the independent columns
    factor: np.ndarray  # upper triangular R, with R'R their Gram matrix
    aliased: np.ndarray  # positions of the others
    null: np.ndarray  # (p, len(aliased)) with X @ null = 0, and the identity in the rows `aliased`
    norms: np.ndarray  # (p,) lengths of the columns

    def conditioned(self, limit: float) -> bool:
        """Whether the scaled Gram matrix has a condition number under `limit`."""
        return not len(self.kept) or scipy.linalg.lapack.dtrcon(self.factor / self.norms[self.kept])[0] ** 2 > 1 / limit

    def orthonormal(self, length: float) -> tuple[np.ndarray, np.ndarray]:
        """A `Basis`'s `transform` and `inverse`, for orthogonal columns of this `length` with the same span."""
        transform = np.zeros((len(self.norms), len(self.kept)))
        inverse = np.zeros(transform.shape[::-1])
        transform[self.kept] = length * invert_triangular(self.factor)
        inverse[:, self.kept] = self.factor / length
        inverse[:, self.aliased] = -self.factor @ self.null[self.kept] / length
        return transform, inverse

    def generic_null(self) -> np.ndarray:
        """One direction in the null space that only a row orthogonal to all of it is orthogonal to."""
        sizes = abs(self.null * np.where(self.norms > 0, self.norms, 1)[:, None]).max(0, initial=0)
        return self.null @ (np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes)


def _span(columns: np.ndarray, keep: np.ndarray, factor: np.ndarray, null: np.ndarray, norms: np.ndarray) -> Span:
    """Assemble a span from the coefficients `null` of each aliased column on the kept ones."""
    kept = columns[keep]
    aliased = columns[~keep]
    full = np.zeros((len(norms), len(aliased)))
    full[kept] = -_without_noise(null, factor, _ALIASED * norms[aliased] + _ROUNDING * (norms[kept] @ abs(null)))
    full[aliased, np.arange(len(aliased))] = 1
    return Span(kept, factor, aliased, full, norms)


def _without_noise(null: np.ndarray, factor: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """Zero each coefficient that the other columns can make up for to within `slack`, and let them."""
    if not null.size:
        return null
    needed = abs(null) > np.outer(np.linalg.norm(invert_triangular(factor), axis=1), slack)
    clean = null * needed
    norms = np.linalg.norm(factor, axis=0)
    lost = factor @ (null - clean)
    for j in np.flatnonzero(np.linalg.norm(lost, axis=0) > _NOTICED * slack):
        on = needed[:, j]
        clean[on, j] += np.linalg.lstsq(factor[:, on] / norms[on], lost[:, j])[0] / norms[on]
    return clean


def _solve(factor: np.ndarray, right: np.ndarray, transposed: bool = False) -> np.ndarray:
    return (
        scipy.linalg.solve_triangular(factor, right, trans=int(transposed), check_finite=False) if right.size else right
    )


def span_by_qr(triangle: np.ndarray, columns: np.ndarray, norms: np.ndarray | None = None) -> Span:
    """Gram-Schmidt on the triangular factor of the whole matrix, passing over dependent columns.

    If other columns have been regressed out of these, `norms` has their lengths before that.
    """
    norms = np.linalg.norm(triangle, axis=0) if norms is None else norms
    size = min(len(triangle), len(columns))
    keep = np.zeros(len(columns), bool)
    axes = np.zeros((size, len(triangle)))
    factor = np.eye(size)
    rank = 0
    for position, column in enumerate(triangle.T[columns]):
        along = axes[:rank] @ column
        left = column - along @ axes[:rank]
        left -= (axes[:rank] @ left) @ axes[:rank]
        length = np.linalg.norm(left)
        own = norms[columns[position]]
        if length <= _ALIASED * own or rank == size:
            continue
        if (
            length < _SUSPECT * own
            and length <= _ROUNDING * abs(_solve(factor[:rank, :rank], along)) @ norms[columns[keep]]
        ):
            continue
        factor[:rank, rank] = along
        factor[rank, rank] = length
        axes[rank] = left / length
        keep[position] = True
        rank += 1
    factor = factor[:rank, :rank]
    return _span(columns, keep, factor, _solve(factor, axes[:rank] @ triangle[:, columns[~keep]]), norms)


def _span_by_gram(gram: np.ndarray, columns: np.ndarray) -> Span:
    """Cholesky, passing over columns that look dependent. The caller has to confirm that they are."""
    norms = np.sqrt(np.diag(gram))
    keep = np.ones(len(columns), bool)
    part = gram if len(columns) == len(gram) else gram[np.ix_(columns, columns)]
    factor, failed = scipy.linalg.lapack.dpotrf(part, clean=True)
    if failed or (np.diag(factor) <= _GRAM_PIVOT * norms[columns]).any():
        factor = np.zeros_like(part)
        for j in range(len(columns)):
            row = part[j, j:] - factor[:j, j] @ factor[:j, j:]
            keep[j] = row[0] > _GRAM_PIVOT**2 * part[j, j]
            factor[j, j:] = row / np.sqrt(row[0]) if keep[j] else 0
        factor = factor[np.ix_(keep, keep)]
    # Only earlier columns may explain one, or the wrong member of a dependent set could be dropped.
    earlier = np.flatnonzero(keep)[:, None] < np.flatnonzero(~keep)
    null = _solve(factor, earlier * _solve(factor, part[np.ix_(keep, ~keep)], transposed=True))
    return _span(columns, keep, factor, null, norms)


def _confirmed(span: Span, matrix: Matrix, weights: np.ndarray, devices: Devices) -> bool:
    if not span.conditioned(_GRAM_CONDITION):
        return False
    if not len(span.aliased):
        return True
    left = devices.sum(matrix.total(lambda rows, x: weights[rows] @ (x @ span.null) ** 2) + np.zeros(len(span.aliased)))
    return bool((np.sqrt(left) <= _ALIASED * span.norms[span.aliased]).all())


def _find_spans(matrix: Matrix, weights: np.ndarray, column_sets: list[np.ndarray], devices: Devices) -> list[Span]:
    """Factorise each set of columns of the weighted matrix."""
    if devices.sum(matrix.n) > SMALL_ROWS:
        gram = devices.sum(matrix.gram(weights))
        spans = [_span_by_gram(gram, columns) for columns in column_sets]
        if all(_confirmed(span, matrix, weights, devices) for span in spans):
            return spans
    triangle: Any = np.zeros((0, matrix.width))
    for rows, design, _ in matrix.blocks():
        triangle = np.linalg.qr(np.vstack([triangle, dense(design) * np.sqrt(weights[rows])[:, None]]), mode="r")
    return [span_by_qr(devices.stack(triangle), columns) for columns in column_sets]


@dataclass(frozen=True)
class Basis:
    """The solver's coordinates: params = transform @ inner, or the params themselves without a transform."""

    free: np.ndarray  # (P,) or (P, k), in the solver's coordinates
    estimable: np.ndarray  # (p,) or (p, k): free and not aliased
    aliasing: np.ndarray  # the same shape: a generic direction that changes no fitted value
    groups: tuple[tuple[np.ndarray, Span], ...] = ()  # components that have the same columns, and their span
    transform: np.ndarray | None = None
    inverse: np.ndarray | None = None

    @staticmethod
    def plain(free: np.ndarray) -> "Basis":
        return Basis(free, free, np.zeros(free.shape))

    @property
    def full_rank(self) -> bool:
        return not any(len(span.aliased) for _, span in self.groups)

    def scaled(self, factor: float) -> "Basis":
        """The same coordinates for rows whose total weight is `factor` times as large."""
        root = np.sqrt(factor)
        groups = ((group, replace(s, factor=s.factor * root, norms=s.norms * root)) for group, s in self.groups)
        return replace(self, groups=tuple(groups))

    def apply(self, matrix: Matrix) -> Matrix:
        return matrix if self.transform is None else matrix.transform(self.transform)

    def inner(self, params: np.ndarray) -> np.ndarray:
        return (params if self.inverse is None else self.inverse @ params) * self.free

    def outer(self, inner: np.ndarray) -> np.ndarray:
        """Map coefficients, or anything whose first axes are theirs, to the user's coordinates."""
        return inner if self.transform is None else np.tensordot(self.transform, inner, 1)

    def least_squares(self, products: np.ndarray) -> np.ndarray:
        """The coefficients b with X'W X b = `products`."""
        right = products.reshape(len(products), -1)
        result = np.zeros_like(right)
        for components, span in self.groups:
            cells = np.ix_(span.kept, components)
            result[cells] = _solve(span.factor, _solve(span.factor, right[cells], transposed=True))
        return result.reshape(products.shape)


def choose_basis(matrix: Matrix, weights: np.ndarray, free: np.ndarray, devices: Devices, limit: float) -> Basis:
    """Drop aliased columns left to right, and orthonormalise the rest if their condition is over `limit`."""
    table = free.reshape(len(free), -1)
    members: dict[bytes, list[int]] = {}
    for component, column in enumerate(table.T):
        members.setdefault(column.tobytes(), []).append(component)
    components = [np.array(group) for group in members.values()]
    spans = _find_spans(matrix, weights, [np.flatnonzero(table[:, group[0]]) for group in components], devices)
    groups = tuple(zip(components, spans, strict=True))

    estimable = np.zeros(free.shape, bool)
    aliasing = np.zeros(free.shape)
    for group, span in groups:
        estimable.reshape(table.shape)[np.ix_(span.kept, group)] = True
        aliasing.reshape(table.shape)[:, group] = span.generic_null()[:, None]
    if limit and all(span.conditioned(limit) for span in spans):
        return Basis(estimable, estimable, aliasing, groups)

    size = sum(len(span.kept) for span in spans)
    start = 0
    transform = np.zeros((len(free), size))
    inverse = np.zeros((size, len(free)))
    inner_free = np.zeros((size, table.shape[1]), bool)
    length = np.sqrt(devices.sum(weights.sum()))
    for group, span in groups:
        here = slice(start, start + len(span.kept))
        start = here.stop
        transform[:, here], inverse[here] = span.orthonormal(length)
        inner_free[here, group] = True
    return Basis(inner_free.reshape(size, *free.shape[1:]), estimable, aliasing, groups, transform, inverse)
