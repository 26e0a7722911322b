"""Which effects and slopes are aliased, and the solver's coordinates.

The solver keeps every effect, redundant or not, since conjugate gradients is quicker that way. Its slopes are on
orthonormal columns from which the effects have been regressed out.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.basis import Basis, Span, span_by_qr
from glmjax.fitting.absorbed.information import Information
from glmjax.fitting.absorbed.levels import Levels
from glmjax.fitting.absorbed.redundancy import Redundancy, find_redundancy
from glmjax.fitting.absorbed.split import Split
from glmjax.solver.conjugate_gradients import null_part

_ROUNDS = 4  # of regression on the effects, while slopes may be aliased
_ROUND_RTOL = 1e-6
_CLEARLY_LEFT = 1e-2  # a share of a column that one round cannot have left by its own error
_NULL_NOISE = 1e-11  # of the size of the columns in a combination
_BASELINE_PRIORITY = 3  # a baseline level has no column in the user's design, so it is the first to be pinned


def triangle_of(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The R of the weighted columns' QR factorisation."""
    return np.asarray(np.linalg.qr(columns * np.sqrt(weights)[:, None], mode="r"))


def _lengths(columns: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij,i->j", columns, columns, weights))


def _regress_out(levels: Levels, weights: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The effects that fit the columns, what they leave of them, and its `triangle_of`."""
    effects = np.zeros((levels.width, columns.shape[1]))
    if not columns.size:
        return effects, columns, np.zeros((0, columns.shape[1]))
    effects[levels.places[0]] = means = np.einsum("i,ij->j", weights, columns) / weights.sum()
    left = columns - means
    lengths = np.maximum(_lengths(left, weights), np.finfo(float).tiny)
    information = Information(levels, weights)
    for _ in range(_ROUNDS):
        effects += information.regress_out(left, _ROUND_RTOL).values
        triangle = triangle_of(left, weights)
        if np.count_nonzero(scipy.linalg.svdvals(triangle / lengths) > _CLEARLY_LEFT) == len(lengths):
            break
    return effects, left, triangle


def _unexplained(levels: Levels, redundancy: Redundancy) -> np.ndarray:
    """A generic null direction that `redundancy` lacks, or zeros."""
    if redundancy.is_complete:
        return np.zeros(levels.width)
    information = Information(levels, np.ones(levels.n))

    def less_recovered(effects: np.ndarray) -> np.ndarray:
        recovered = information.regress_out(levels.times(effects)[:, None], _ROUND_RTOL).values[:, 0]
        return redundancy.pin(effects - recovered)

    return null_part(np.ones(levels.width, bool), less_recovered).values


@dataclass(frozen=True)
class NullSpace:
    """What some rows leave undetermined among the coefficients of a `Split`.

    Attributes:
        span: That of the slopes, beside the effects.
        explaining: (effects, slopes), the effects that fit each slope's column.
        unexplained: A generic direction of the null space that is missing from `directions`. Zero if the rank is exact.
    """

    redundancy: Redundancy
    span: Span
    explaining: np.ndarray
    unexplained: np.ndarray
    total_weight: float

    @staticmethod
    def of(split: Split, weights: np.ndarray, priority: Any = 0) -> tuple["NullSpace", np.ndarray]:
        """With what the effects leave of the slopes' columns. `priority` is as in `find_redundancy`."""
        levels = split.levels
        redundancy = find_redundancy(levels, np.where(split.columns[: levels.width] < 0, _BASELINE_PRIORITY, priority))
        explaining, left, triangle = _regress_out(levels, weights, split.slopes)
        span = span_by_qr(triangle, np.arange(left.shape[1]), _lengths(split.slopes, weights))
        return NullSpace(redundancy, span, explaining, _unexplained(levels, redundancy), weights.sum()), left

    @property
    def pivots(self) -> np.ndarray:
        """The coefficients that are held at zero."""
        return np.r_[self.redundancy.pinned, len(self.explaining) + self.span.aliased]

    @cached_property
    def _sizes(self) -> np.ndarray:
        """For each aliased slope, about how large the terms of its combination are in a row."""
        return self.span.norms @ abs(self.span.null) / np.sqrt(self.total_weight or 1)

    @cached_property
    def directions(self) -> Any:
        """A sparse basis of the directions that move no row, with the identity in the rows `pivots`."""
        effects = self.redundancy.pin(-self.explaining @ self.span.null)
        effects[abs(effects) <= _NULL_NOISE * self._sizes] = 0
        of_effects, of_slopes = (scipy.sparse.csr_array(each) for each in (effects, self.span.null))
        return scipy.sparse.block_array([[self.redundancy.null, of_effects], [None, of_slopes]], format="csr")

    def generic(self) -> np.ndarray:
        """Random multiples of the `directions`. A row that is orthogonal to their sum is so to each of them."""
        sizes = np.r_[np.ones(len(self.redundancy.pinned)), np.where(self._sizes > 0, self._sizes, 1)]
        return np.random.default_rng(0).uniform(1, 2, len(sizes)) / sizes


def without_noise(left: Any, right: Any, accuracy: float = _NULL_NOISE) -> Any:
    """The sparse product, with zeros where its terms cancel to within `accuracy`."""
    product = left @ right
    return product.multiply(abs(product) > accuracy * (abs(left) @ abs(right))).tocsr()


@dataclass(frozen=True, kw_only=True)
class AbsorbedBasis(Basis):
    """`transform` and `inverse` act on the slopes alone.

    Attributes:
        split: The design in the user's units.
        design: The same in the solver's coordinates.
        unexplained: That of `null_space`, in the user's coordinates.
    """

    split: Split
    design: Split
    null_space: NullSpace
    has_intercept: bool
    unexplained: np.ndarray

    @staticmethod
    def of(split: Split, weights: np.ndarray, has_intercept: bool, priority: Any = 0) -> "AbsorbedBasis":
        null_space, left = NullSpace.of(split, weights, priority)
        transform, inverse = null_space.span.orthonormal(np.sqrt(null_space.total_weight))
        design = replace(split, slopes=(transform.T @ left.T).T)

        is_estimable = np.ones(split.width, bool)
        is_estimable[null_space.pivots] = False
        unexplained = split.to_user @ np.pad(null_space.unexplained, (0, left.shape[1]))
        # The user's design has no coefficient to move at the baseline of a smaller set.
        generic = null_space.generic() * ((split.columns[null_space.pivots] >= 0) | (null_space.pivots == 0))
        return AbsorbedBasis(
            free=np.ones(design.width, bool),
            estimable=split.user_mask(is_estimable),
            aliasing=without_noise(split.to_user, null_space.directions) @ generic + unexplained,
            transform=transform,
            inverse=inverse,
            split=split,
            design=design,
            null_space=null_space,
            has_intercept=has_intercept,
            unexplained=unexplained,
        )

    @property
    def confounded(self) -> np.ndarray | None:
        """If the rank is only a bound, the user's coefficients that are not determined."""
        return self.unexplained != 0 if self.unexplained.any() else None

    def inner(self, params: np.ndarray) -> np.ndarray:
        effects, slopes = np.split(self.split.from_user(params, self.has_intercept), [self.split.levels.width])
        return np.r_[effects + self.null_space.explaining @ slopes, self.inverse @ slopes]

    def of_split(self, inner: np.ndarray) -> np.ndarray:
        """The coefficients of `split`, with zeros at the pivots."""
        effects, slopes = np.split(inner, [self.split.levels.width])
        slopes = self.transform @ slopes
        return np.concatenate([self.null_space.redundancy.pin(effects - self.null_space.explaining @ slopes), slopes])

    def outer(self, inner: np.ndarray) -> np.ndarray:
        return ((self.split.to_user @ self.of_split(inner)).T * self.estimable).T
