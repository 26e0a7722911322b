"""Checks of a family's derivatives, at the fitted values or across its domain. A family that fails is refused."""

from collections.abc import Callable
from typing import NamedTuple, NoReturn

import numpy as np
from jax.typing import ArrayLike

from glmjax.exponential import batched
from glmjax.exponential.errors import FamilyError
from glmjax.exponential.row_family import RowFamily
from glmjax.exponential.stabilise.differences import POINTS, Derivatives, compare
from glmjax.exponential.stabilise.effects import NEGLIGIBLE, FittedRows, largest_effect

_REWRITE = (
    "Write A so that nothing in it overflows or cancels there, for example with glmjax.stable, "
    "and check any custom derivative or stop_gradient in it."
)
_CONVEX = (
    "A log-partition is convex, because its curvature is a variance. Check the formula's signs, "
    "and that eta is the natural parameter and not the mean."
)
_DECLARE = "Say which one is meant with domain=(lower, upper), or make A NaN on the others."

_ROWS_RANKED = 1024  # The fitted values that are checked are quantiles of about this many.
_ROWS_WEIGHED = 40 * POINTS  # The effect of an error on the fit is estimated from this many.
_SEGMENTS = 4  # from the anchor to the furthest fitted values of a vector family
_TOLERANCE = 1e-6

# A curvature vanishes at a bound if it falls this many times over at each of these shares of the anchor's distance.
_NEAR_BOUND = np.array([1e-4, 1e-6, 1e-8])
_VANISHING = 20

# A covariance has too few digits if its correlations have an eigenvalue under this, and the components that weigh in
# its eigenvector have means of so many standard deviations.
_SINGULAR = 1e-11
_LEAST_LOADING = 0.1
_UNCENTRED = 1e3

# `check` goes these distances towards an infinite bound, and to these shares of the distance from a finite one.
_DISTANCES = np.array([0, 1e-6, 1e-3, 0.1, 0.5, 1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 400, 700])
_SHARES = np.array([1, 0.999, 0.9, 0.7, 0.5, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-5])
_HUGE_VARIANCE = 1e50  # after which an overflow is no surprise


class Report(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


class _Box(NamedTuple):
    """One family's bounds and anchor, each of shape (k,), with k = 1 for a scalar family."""

    lower: np.ndarray
    upper: np.ndarray
    anchor: np.ndarray

    def contains(self, etas: np.ndarray) -> np.ndarray:
        return np.all((self.lower < etas) & (etas < self.upper), axis=1)


def verify(family: RowFamily, etas: ArrayLike, fitted_rows: Callable[[], FittedRows] | None = None) -> None:
    """Check a family's mean and variance at a spread of fitted values that includes the extremes.

    Args:
        family: A prepared family, with one value of each shape parameter.
        etas: The fitted natural parameters, shape (n,) or (n, k).
        fitted_rows: Gives all the rows of the fit. With it, errors that cannot move the fit are accepted.

    Raises:
        FamilyError: If a derivative is wrong or A is not convex, with the eta, the symptom and the remedy.
    """
    box = _box(family)
    dim = len(box.anchor)
    bounds = [] if family.is_vector else [bound for bound in (box.lower, box.upper) if np.isfinite(bound).all()]
    near_bounds = [bound + _NEAR_BOUND[:, None] * (box.anchor - bound) for bound in bounds]
    count = POINTS - len(bounds) * len(_NEAR_BOUND)
    points = _spread(np.asarray(etas, np.float64).reshape(-1, dim), count, box)
    padded = np.resize(points if len(points) else box.anchor, (count, dim))
    compared = compare(family, np.concatenate([padded, *near_bounds]))

    for bound, curvatures in zip(bounds, compared.variance[count:].reshape(-1, len(_NEAR_BOUND)), strict=True):
        if np.all((curvatures[1:] > 0) & (curvatures[1:] < curvatures[:-1] / _VANISHING)):
            _refuse(family, bound, f"A is not convex: its curvature falls to zero. {_CONVEX}")
    at_points = Derivatives(*(field[: len(points)] for field in compared))
    _check_derivatives(family, points, at_points, fitted_rows)
    if family.is_vector and len(points):
        _check_digits(family, points, at_points)
        _check_one_branch(family, box.anchor, points)


def refuse_ambiguous_branch(family: RowFamily) -> None:
    """Raise a FamilyError if the mean with which a family was prepared does not settle the branch of A."""
    domain = family.get_domain()
    if not np.isnan(domain.other_branch).all():
        raise FamilyError(
            f"Family {family.name}: A is convex on separate branches, around eta = {_show(domain.anchor)} and "
            f"eta = {_show(domain.other_branch)}, and either could have given these data. {_DECLARE}"
        )


def check(family: RowFamily) -> Report:
    """Check a family across its domain, and describe it.

    Returns:
        A few lines: the domain, the range of the mean, and where the derivatives can be trusted.

    Raises:
        FamilyError: If A is not convex, or its derivatives are wrong even in the middle of its domain.
    """
    family = family.prepared()
    domain = family.get_domain()
    lower, upper, anchor = _box(family)
    verify(family, anchor)
    names = [f"eta[{axis}]" for axis in range(len(anchor))] if family.is_vector else ["eta"]
    lines = [f"Family {family!r}"]
    # Adding zero turns -0 into 0.
    for axis, name in enumerate(names):
        lines.append(f"  Domain: {lower[axis] + 0:.6g} < {name} < {upper[axis] + 0:.6g}")
    if family.is_vector:
        lines.append(f"  Mean of T(y): {_show(batched.cumulant(family, anchor, 1))} at eta = {_show(anchor)}")
    else:
        lines.append(f"  Mean of T(y): from {domain.mean_lower + 0:.6g} to {domain.mean_upper + 0:.6g}")
    if not np.isnan(domain.other_branch).all():
        lines.append(f"  Another branch lies around eta = {_show(domain.other_branch)}. {_DECLARE}")
    for axis, name in enumerate(names):
        least, fault_below = _trusted_end(family, anchor, axis, lower[axis])
        greatest, fault_above = _trusted_end(family, anchor, axis, upper[axis])
        lines.append(f"  Derivatives verified: {least:.6g} <= {name} <= {greatest:.6g}")
        lines += [f"    {fault}" for fault in (fault_below, fault_above) if fault]
    return Report("\n".join(lines))


def _box(family: RowFamily) -> _Box:
    domain = family.get_domain()
    box = _Box(*(np.atleast_1d(np.asarray(x, np.float64)) for x in (domain.lower, domain.upper, domain.anchor)))
    if box.anchor.size != (family.dim or 1):
        raise ValueError(f"Family {family.name} is checked at one value of each shape parameter at a time.")
    if np.isnan(box.anchor).any():
        for_vectors = " Drop any component of eta that the others determine." if family.is_vector else ""
        raise FamilyError(
            f"Family {family.name}: A is not finite and strictly convex at any eta tried. {_CONVEX} "
            "If its domain is narrow, far from zero or off a special function's principal branch, declare it with "
            f"domain=(lower, upper).{for_vectors}"
        )
    return box


def _spread(etas: np.ndarray, count: int, box: _Box) -> np.ndarray:
    """Pick up to `count` rows: each component's extremes, the row nearest zero, and evenly spaced ranks."""
    if not len(etas):
        return etas
    extremes = etas[np.concatenate([etas.argmin(0), etas.argmax(0), np.abs(etas).argmin(0)[:1]])]
    if not box.contains(extremes).all():
        # A fit that ends on a bound or at infinity has a status of its own, and no derivative to check there.
        return _spread(etas[box.contains(etas)], count, box)
    if len(extremes) > count:
        return extremes[np.argsort(-np.abs(extremes).max(1))[:count]]
    sample = etas[:: len(etas) // _ROWS_RANKED + 1]
    ranks = np.linspace(0, len(sample) - 1, count - len(extremes) + 2)[1:-1].round().astype(int)
    return np.concatenate([extremes, sample[np.argsort(sample[:, 0])[ranks]]])


def _check_derivatives(
    family: RowFamily, points: np.ndarray, compared: Derivatives, fitted_rows: Callable[[], FittedRows] | None
) -> None:
    """Refuse any fault but an error whose effect on the fit is known to be negligible."""
    faults = _faults(family, compared)
    can_be_weighed = _is_inexact(compared) & (fitted_rows is not None)
    for point, fault, is_weighed in zip(points, faults, can_be_weighed, strict=True):
        if fault and not is_weighed:
            _refuse(family, point, fault)
    if fitted_rows is None or not can_be_weighed.any():
        return
    rows = fitted_rows().sample(_ROWS_WEIGHED)
    at_rows = compare(family, rows.etas)
    effect = largest_effect(rows, at_rows.variance, at_rows.mean_error, at_rows.variance_error)
    if not effect <= NEGLIGIBLE:
        first = int(can_be_weighed.argmax())
        harm = f"That can move the estimates or their standard errors by {effect:.2g} of a standard error."
        _refuse(family, points[first], faults[first].replace(_REWRITE, f"{harm} {_REWRITE}"))


def _faults(family: RowFamily, compared: Derivatives) -> list[str]:
    """Return the symptom and remedy at each point, or an empty string where all is well."""
    is_inexact = _is_inexact(compared)
    faults = [""] * len(compared.finite)
    for i in np.flatnonzero(~compared.finite | is_inexact | _is_concave(compared)):
        if not compared.finite[i]:
            faults[i] = f"A or its derivatives are not finite. {family.facts.validity_hint or _REWRITE}"
        elif not compared.mean_agrees[i].all():
            faults[i] = (
                f"the mean A' is {_show(compared.mean[i])}, but differences of A give "
                f"{_show(compared.mean_estimate[i])}. {_REWRITE}"
            )
        elif not compared.variance_agrees[i].all():
            wrong = ~compared.variance_agrees[i]
            faults[i] = (
                f"the variance A'' is {compared.variance[i][wrong][0]:.8g}, but differences of A' give "
                f"{compared.variance_estimate[i][wrong][0]:.8g}. {_REWRITE}"
            )
        elif is_inexact[i]:
            faults[i] = f"the formula has lost its digits, and its tail is known only roughly. {_REWRITE}"
        else:
            faults[i] = f"A is not convex. {_CONVEX}"
    return faults


def _is_inexact(compared: Derivatives) -> np.ndarray:
    """Return at which points the derivatives are finite but in error."""
    return compared.finite & ((compared.mean_error != 0).any(1) | (compared.variance_error != 0).any((1, 2)))


def _is_concave(compared: Derivatives) -> np.ndarray:
    """Return at which points A'', scaled to a unit diagonal, has a negative eigenvalue that its error cannot excuse."""
    variance = np.where(compared.finite[:, None, None], compared.variance, 0)
    slack = np.nan_to_num(np.diagonal(compared.variance_slack, axis1=1, axis2=2), nan=0.0)
    scale = np.sqrt(np.maximum(np.abs(np.diagonal(variance, axis1=1, axis2=2)) + slack, 1e-300))
    with_slack = variance + slack[:, None] * np.eye(slack.shape[1])
    return np.linalg.eigvalsh(with_slack / scale[:, None] / scale[:, :, None])[:, 0] < -_TOLERANCE


def _check_one_branch(family: RowFamily, anchor: np.ndarray, points: np.ndarray) -> None:
    """Refuse fitted values that lie across a slanted or curved boundary, which the domain does not record.

    On one branch, A is finite between any two points, and its slope rises from one to the other.
    """
    furthest = points[np.argsort(-np.abs(points - anchor).max(1))[:_SEGMENTS]]
    for point in furthest:
        means = compare(family, np.linspace(anchor, point, POINTS)).mean
        slopes = means @ (point - anchor)
        rounding = _TOLERANCE * np.abs(means) @ np.abs(point - anchor)
        if not np.all(np.diff(slopes) >= -rounding[1:]):
            _refuse(family, point, f"it lies on another branch of A than eta = {_show(anchor)} does. {_DECLARE}")


def _check_digits(family: RowFamily, points: np.ndarray, compared: Derivatives) -> None:
    """Refuse a covariance that is singular to rounding at most points, because the statistic is far from centred."""
    sd = np.sqrt(np.maximum(np.diagonal(compared.variance, axis1=1, axis2=2), 1e-150))
    eigenvalues, eigenvectors = np.linalg.eigh(compared.variance / sd[:, None] / sd[:, :, None])
    # A class of negligible probability makes the covariance singular too, but harmlessly.
    is_uncentred = np.abs(compared.mean) > _UNCENTRED * sd
    is_uninvolved = np.abs(eigenvectors[:, :, 0]) < _LEAST_LOADING
    lacks_digits = (eigenvalues[:, 0] < _SINGULAR) & (is_uncentred | is_uninvolved).all(1)
    if lacks_digits.mean() > 0.5:
        _refuse(
            family,
            points[lacks_digits][0],
            "the components of T(y) are so nearly collinear that their covariance A'' has fewer than 5 "
            "digits left. Centre the response: subtract a constant near its mean before fitting.",
        )


def _trusted_end(family: RowFamily, anchor: np.ndarray, axis: int, bound: float) -> tuple[float, str]:
    """Return how far towards a bound one component can go with right derivatives, and what stops it."""
    start = anchor[axis]
    path = start + np.sign(bound) * _DISTANCES if np.isinf(bound) else bound + (start - bound) * _SHARES
    points = np.tile(anchor, (len(path), 1))
    points[:, axis] = path
    compared = compare(family, points)
    for i, fault in enumerate(_faults(family, compared)[1:], 1):
        if fault.endswith(_CONVEX) and not family.is_vector:
            _refuse(family, points[i], fault)
        if fault:
            # Moments that pass the largest float, or a boundary that is not along an axis, are no fault of A.
            may_end_here = family.is_vector or compared.variance[i - 1, 0, 0] > _HUGE_VARIANCE
            is_excused = may_end_here and not compared.finite[i]
            return path[i - 1], "" if is_excused else f"At {path[i]:.6g}, {fault}"
    return path[-1], ""


def _show(values: ArrayLike) -> str:
    numbers = [f"{value + 0:.8g}" for value in np.ravel(values)]
    return numbers[0] if len(numbers) == 1 else f"({', '.join(numbers)})"


def _refuse(family: RowFamily, eta: np.ndarray, fault: str) -> NoReturn:
    raise FamilyError(f"Family {family.name} cannot be trusted at eta = {_show(eta)}: {fault}")
