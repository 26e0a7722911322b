"""Which linear forms keep one sign over all the directions u with A u >= 0.

By Farkas' lemma, f . u >= 0 for every such u exactly when f is a non-negative combination of the rows of A.
Non-negative least squares decides that for one form, and its answer is a proof that often decides many others:
the rows that it combined, or a direction against the form.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy  # Loads each submodule on first use.

_EPS = np.finfo(float).eps
_TOLERANCE = 1e-9  # how far outside the cone a form of unit length may be
_WORKING_ROWS = 256  # rows are given to the least-squares solver this many at a time
_TRIAL_FORMS = 64  # a proof is applied to all the forms only if it decides one of this many
_FEW_ROWS = 1024  # up to this many, every form is multiplied by every row
_ENTRIES_AT_ONCE = 2**20
_PLAINLY_BELOW_ONE = 0.99
_MOST_CONDITION = 1e13  # a direction that the rows see less than this is only rounding error


def _distinct_rows(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each row's position among them. Sorting bytes is far quicker than sorting fields."""
    rows = np.ascontiguousarray(rows + 0.0)  # the sum turns -0.0 into 0.0
    keys = rows.view(f"V{rows.shape[1] * rows.itemsize}").ravel()
    _, first, positions = np.unique(keys, return_index=True, return_inverse=True)
    return rows[first], positions


def _unit(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


class _Whitened(NamedTuple):
    """The cone in coordinates in which it is about as wide one way as another."""

    original: np.ndarray  # the rows of A, with the nearest to the boundary first
    rows: np.ndarray  # the same in these coordinates, each scaled to give one along the interior direction
    transform: np.ndarray  # takes a form to these coordinates
    interior: np.ndarray
    tolerance: float


@dataclass(frozen=True, eq=False)
class DualCone:
    """The non-negative combinations of `rows`, all of which are positive along the direction `interior`."""

    rows: np.ndarray
    interior: np.ndarray

    @staticmethod
    def of_distinct(rows: np.ndarray, interior: np.ndarray) -> "DualCone":
        """Keep each row once. All the rows in one level of a factor are often the same."""
        return DualCone(_distinct_rows(rows)[0], interior)

    @cached_property
    def _whitened(self) -> _Whitened:
        # At this scale a greedy choice of rows picks extreme ones, whose combinations cover most of the cone.
        rows = self.rows / (self.rows @ self.interior)[:, None]
        largest = abs(rows).max(0)
        scale = 1 / np.where(largest > 0, largest, 1)
        _, lengths, axes = np.linalg.svd(np.linalg.qr(rows * scale, mode="r"))
        lengths = np.maximum(np.pad(lengths, (0, len(scale) - len(lengths))), lengths[0] / _MOST_CONDITION)
        transform = scale[:, None] * axes.T / lengths
        rows = rows @ transform
        order = np.argsort(-np.linalg.norm(rows, axis=1), kind="stable")
        tolerance = _TOLERANCE + 10 * _EPS * lengths[0] / lengths[-1]
        interior = lengths * (axes @ (self.interior / scale))
        return _Whitened(self.rows[order], rows[order], transform, interior, tolerance)

    def signs(self, forms: np.ndarray) -> np.ndarray:
        """The sign that each form has all over the interior of A u >= 0: 1, -1 or 0, and NaN if it has both."""
        signs = np.zeros(len(forms))
        moving = forms.any(1)
        if moving.any():
            distinct, positions = _distinct_rows(forms[moving])
            candidates = np.where(distinct @ self.interior < 0, -1.0, 1.0)
            holds = _Search(self._whitened).contains(candidates[:, None] * distinct)
            signs[moving] = np.where(holds, candidates, np.nan)[positions]
        return signs

    def extreme_rows(self) -> np.ndarray:
        """The fewest rows that give the same cone, sorted, and each scaled so that its largest entry is 1 or -1."""
        cone = self._whitened
        search = _Search(cone)
        search.contains(cone.original)
        kept = search.working
        for row in kept[::-1]:
            others = kept[kept != row]
            if len(others) >= len(self.interior):
                residual = _least_squares(cone.rows[others], _unit(cone.rows[row]))[1]
                kept = others if np.linalg.norm(residual) <= cone.tolerance else kept
        rows = cone.original[kept]
        return _distinct_rows(rows / abs(rows).max(1, keepdims=True))[0]


def _least_squares(rows: np.ndarray, form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The non-negative multiples of the rows whose sum is nearest to the form, and that sum less the form."""
    from scipy.optimize import lsq_linear, nnls

    multiples = nnls(rows.T, form, maxiter=50 * len(rows))[0]
    residual = multiples @ rows - form
    # With many ties among the rows, nnls can stop short. At the optimum no row is against the residual.
    if (rows @ residual < -_TOLERANCE * np.linalg.norm(rows, axis=1)).any():
        multiples = lsq_linear(rows.T, form, (0, np.inf), method="bvls", tol=_EPS).x
    return multiples, multiples @ rows - form


class _Search:
    """Tests forms against a working set of rows, which grows by those that turn out to matter."""

    def __init__(self, cone: _Whitened) -> None:
        self.cone = cone
        self.working = np.arange(min(len(cone.rows), max(_WORKING_ROWS, 4 * len(cone.transform))))

    def contains(self, forms: np.ndarray) -> np.ndarray:
        """Whether each form, in the original coordinates, is in the cone."""
        forms = _unit(forms @ self.cone.transform)
        inside = np.zeros(len(forms), bool)
        pending = np.random.default_rng(0).permutation(np.flatnonzero(~self._plainly_outside(forms)))
        while len(pending):
            first = pending[0]
            pending = pending[1:]
            used, residual = self._nearest(forms[first])
            inside[first] = np.linalg.norm(residual) <= self.cone.tolerance
            if not len(pending):
                break
            decides = self._test_of_membership(used) if inside[first] else self._test_of_exclusion(residual)
            if decides(forms[pending[:_TRIAL_FORMS]]).any():
                decided = decides(forms[pending])
                inside[pending[decided]] = inside[first]
                pending = pending[~decided]
        return inside

    def _plainly_outside(self, forms: np.ndarray) -> np.ndarray:
        """Try on each form f the direction max(A f) * interior - f, which every row allows.

        The form is negative along it if max(A f) * (f . interior) < 1.
        With many columns and few rows most forms are outside, and each needs a direction of its own.
        """
        rows = self.cone.rows
        if len(rows) > _FEW_ROWS:
            return np.zeros(len(forms), bool)
        blocks = np.array_split(forms, len(forms) * len(rows) // _ENTRIES_AT_ONCE + 1)
        largest = np.concatenate([(block @ rows.T).max(1) for block in blocks])
        return largest * (forms @ self.cone.interior) < _PLAINLY_BELOW_ONE

    def _nearest(self, form: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows that make up the nearest point of the cone, and that point less the form."""
        rows = self.cone.rows
        while True:
            multiples, residual = _least_squares(rows[self.working], form)
            distance = np.linalg.norm(residual)
            if distance <= self.cone.tolerance or len(self.working) == len(rows):
                break
            # The residual is a direction against the form that the working rows allow. The others may not.
            slack = rows @ residual
            slack[self.working] = 0
            violated = np.flatnonzero(slack < 0)
            if not len(violated):
                break
            self.working = np.r_[self.working, violated[np.argsort(slack[violated])[:_WORKING_ROWS]]]
        return self.working[multiples > 0], residual

    def _test_of_exclusion(self, direction: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        return lambda forms: forms @ direction < -self.cone.tolerance

    def _test_of_membership(self, used: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """A test for the combinations of the rows `used`, and of as many more as make a basis."""
        basis = self.cone.rows[used]
        if len(used) < basis.shape[1]:
            others = self.cone.rows[self.working]
            pivots = scipy.linalg.qr((others @ scipy.linalg.null_space(basis)).T, mode="r", pivoting=True)[1]
            basis = np.vstack([basis, others[pivots[: basis.shape[1] - len(used)]]])
        inverse = np.linalg.pinv(basis)
        return lambda forms: abs(np.maximum(forms @ inverse, 0) @ basis - forms).max(1) <= self.cone.tolerance
