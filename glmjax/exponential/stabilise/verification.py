"""Right or refused: checks of a family's derivatives, at the fitted values or across its domain."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from jax.typing import ArrayLike

from glmjax.exponential.stabilise.differences import POINTS, Derivatives, compare
from glmjax.exponential.stabilise.effects import NEGLIGIBLE, FittedRows, largest_effect

if TYPE_CHECKING:
    from glmjax.exponential.family import Family

_REWRITE = (
    "Write A so that nothing in it overflows or cancels there, for example with glmjax.stable, "
    "and check any custom derivative or stop_gradient in it."
)
_CONVEX = (
    "A log-partition is convex, because its curvature is a variance. Check the formula's signs, "
    "and that eta is the natural parameter and not the mean."
)
_DECLARE = "Say which one is meant with domain=(lower, upper), or make A NaN on the others."
_ROWS_WEIGHED = 40 * POINTS
_SEGMENTS = 4
# Distances from a wall, relative to the anchor's, at which a vanishing curvature shows.
_NEAR_WALL = np.array([1e-4, 1e-6, 1e-8])
_DISTANCES = np.array([0, 1e-6, 1e-3, 0.1, 0.5, 1, 2, 3, 5, 10, 15, 20, 30, 50, 100, 200, 400, 700])


class FamilyError(ValueError):
    """A family's log-partition is not convex, or its derivatives cannot be trusted."""


class Report(str):
    """Text that a prompt or a notebook shows as it is."""

    def __repr__(self) -> str:
        return str(self)


def verify(family: "Family", etas: ArrayLike, fitted_rows: Callable[[], FittedRows] | None = None) -> None:
    """Check a family's mean and variance at a spread of fitted values that includes the extremes.

    Args:
        family: A prepared family, with one value of each shape parameter.
        etas: The fitted natural parameters, shape (n,) or (n, k).
        fitted_rows: Gives all the rows of the fit. With it, errors that cannot move the fit are accepted.

    Raises:
        FamilyError: If a derivative is wrong or A is not convex, with the eta, the symptom and the remedy.
    """
    lower, upper, anchor = _chart(family)
    etas = np.asarray(etas, np.float64).reshape(-1, len(anchor))
    walls = [] if family.is_vector else [wall for wall in (lower, upper) if np.isfinite(wall).all()]
    edges = [wall + _NEAR_WALL[:, None] * (anchor - wall) for wall in walls]
    count = POINTS - len(edges) * len(_NEAR_WALL)
    points = _spread(etas, count, lower, upper)
    found = compare(
        family, np.concatenate([np.resize(points if len(points) else anchor, (count, len(anchor))), *edges])
    )
    for wall, curvature in zip(walls, found.variance[count:].reshape(-1, len(_NEAR_WALL)), strict=True):
        if np.all((curvature[1:] > 0) & (curvature[1:] < curvature[:-1] / 20)):
            _refuse(family, wall, f"A is not convex: its curvature falls to zero. {_CONVEX}")
    found = Derivatives(*(field[: len(points)] for field in found))
    faults = _faults(family, found)
    can_be_weighed = _is_inexact(found) & (fitted_rows is not None)
    for point, fault, weighed in zip(points, faults, can_be_weighed, strict=True):
        if fault and not weighed:
            _refuse(family, point, fault)
    if fitted_rows is not None and can_be_weighed.any():
        effect = _effect(family, fitted_rows())
        if not effect <= NEGLIGIBLE:
            first = int(can_be_weighed.argmax())
            harm = f"That can move the estimates or their standard errors by {effect:.2g} of a standard error."
            _refuse(family, points[first], faults[first].replace(_REWRITE, f"{harm} {_REWRITE}"))
    if family.is_vector and len(points):
        _check_digits(family, points, found)
        _check_one_branch(family, anchor, points)


def refuse_rival_branches(family: "Family") -> None:
    """Raise a FamilyError if the mean with which a family was prepared does not settle the branch of A."""
    domain: Any = family.domain
    if not np.isnan(domain.rival).all():
        raise FamilyError(
            f"Family {family.name}: A is convex on separate branches, around eta = "
            f"{_show(np.ravel(domain.anchor))} and eta = {_show(np.ravel(domain.rival))}, and either could have "
            f"given these data. {_DECLARE}"
        )


def check(family: "Family") -> Report:
    """Check a family across its domain, and describe it.

    Returns:
        A few lines: the domain, the range of the mean, and where the derivatives can be trusted.

    Raises:
        FamilyError: If A is not convex, or its derivatives are wrong even in the middle of its domain.
    """
    family = family.prepared()
    lower, upper, anchor = _chart(family)
    verify(family, anchor)
    domain: Any = family.domain
    lines = [f"Family {family!r}"]
    for axis in range(len(anchor)):
        name = f"eta[{axis}]" if family.is_vector else "eta"
        lines.append(f"  Domain: {lower[axis] + 0:.6g} < {name} < {upper[axis] + 0:.6g}")
    if family.is_vector:
        lines.append(f"  Mean of T(y): {_show(family.mean(anchor))} at eta = {_show(anchor)}")
    else:
        lines.append(f"  Mean of T(y): from {domain.mean_lower + 0:.6g} to {domain.mean_upper + 0:.6g}")
    if not np.isnan(domain.rival).all():
        lines.append(f"  Another branch lies around eta = {_show(np.ravel(domain.rival))}. {_DECLARE}")
    for axis in range(len(anchor)):
        name = f"eta[{axis}]" if family.is_vector else "eta"
        ends = [_trusted_end(family, anchor, axis, wall[axis]) for wall in (lower, upper)]
        lines.append(f"  Derivatives verified: {ends[0][0]:.6g} <= {name} <= {ends[1][0]:.6g}")
        lines += [f"    {fault}" for _, fault in ends if fault]
    return Report("\n".join(lines))


def _chart(family: "Family") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    domain: Any = family.prepared().domain
    lower, upper, anchor = (np.atleast_1d(np.asarray(x, np.float64)) for x in domain[:3])
    if anchor.size != (family.dim or 1):
        raise ValueError(f"Family {family.name} is checked at one value of each shape parameter at a time.")
    if np.isnan(anchor).any():
        raise FamilyError(
            f"Family {family.name}: A is not finite and strictly convex at any eta tried. {_CONVEX} "
            "If its domain is narrow, far from zero or off a special function's principal branch, declare it with "
            "domain=(lower, upper)." + " Drop any component of eta that the others determine." * family.is_vector
        )
    return lower, upper, anchor


def _spread(etas: np.ndarray, count: int, lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """Pick up to `count` rows: each component's extremes, the row nearest zero, and evenly spaced ranks."""
    if not len(etas):
        return etas
    rows = np.concatenate([etas.argmin(0), etas.argmax(0), np.abs(etas).argmin(0)[:1]])
    if not np.all((lower < etas[rows]) & (etas[rows] < upper)):
        # A fit that ends on a wall or at infinity has a status of its own, and no derivative to check there.
        return _spread(etas[np.all((lower < etas) & (etas < upper), 1)], count, lower, upper)
    sample = etas[:: len(etas) // 1024 + 1]
    ranks = np.linspace(0, len(sample) - 1, max(count - len(rows), 0) + 2)[1:-1].round().astype(int)
    extremes = etas[rows]
    if len(rows) > count:
        extremes = extremes[np.argsort(-np.abs(extremes).max(1))[:count]]
    return np.concatenate([extremes, sample[np.argsort(sample[:, 0])[ranks]]])


def _faults(family: "Family", found: Derivatives) -> list[str]:
    """Return the symptom and remedy at each point, or an empty string where all is well."""
    variance = np.where(found.finite[:, None, None], found.variance, 0)
    slack = np.nan_to_num(np.diagonal(found.variance_slack, axis1=1, axis2=2), nan=0.0)
    scale = np.sqrt(np.maximum(np.abs(np.diagonal(variance, axis1=1, axis2=2)) + slack, 1e-300))
    padded = (variance + slack[:, None] * np.eye(slack.shape[1])) / scale[:, None] / scale[:, :, None]
    concave = np.linalg.eigvalsh(padded)[:, 0] < -1e-6
    agrees: Any = found.mean_agrees.all(1), found.variance_agrees.all((1, 2))
    inexact = _is_inexact(found)
    faults = [""] * len(variance)
    for i in np.flatnonzero(~found.finite | inexact | concave):
        if not found.finite[i]:
            faults[i] = f"A or its derivatives are not finite. {family.validity_hint or _REWRITE}"
        elif not agrees[0][i]:
            faults[i] = (
                f"the mean A' is {_show(found.mean[i])}, but differences of A give "
                f"{_show(found.mean_estimate[i])}. {_REWRITE}"
            )
        elif not agrees[1][i]:
            wrong = ~found.variance_agrees[i]
            faults[i] = (
                f"the variance A'' is {found.variance[i][wrong][0]:.8g}, but differences of A' give "
                f"{found.variance_estimate[i][wrong][0]:.8g}. {_REWRITE}"
            )
        elif inexact[i]:
            faults[i] = f"the formula has lost its digits, and its tail is known only roughly. {_REWRITE}"
        else:
            faults[i] = f"A is not convex. {_CONVEX}"
    return faults


def _is_inexact(found: Derivatives) -> np.ndarray:
    """Return at which points the derivatives are finite but in error."""
    return found.finite & ((found.mean_error != 0).any(1) | (found.variance_error != 0).any((1, 2)))


def _effect(family: "Family", rows: FittedRows) -> float:
    rows = rows.sample(_ROWS_WEIGHED)
    found = compare(family, rows.etas)
    return largest_effect(rows, found.variance, found.mean_error, found.variance_error)


def _check_one_branch(family: "Family", anchor: np.ndarray, points: np.ndarray) -> None:
    """Refuse fitted values that lie across a slanted or curved wall, which the chart does not hold.

    On one branch, A is finite between any two points, and its slope rises from one to the other.
    """
    for point in points[np.argsort(-np.abs(points - anchor).max(1))[:_SEGMENTS]]:
        means = compare(family, np.linspace(anchor, point, POINTS)).mean
        slopes = means @ (point - anchor)
        rounding = 1e-6 * np.abs(means) @ np.abs(point - anchor)
        if not np.all(np.diff(slopes) >= -rounding[1:]):
            _refuse(family, point, f"it lies on another branch of A than eta = {_show(anchor)} does. {_DECLARE}")


def _check_digits(family: "Family", points: np.ndarray, found: Derivatives) -> None:
    """Refuse a covariance that is singular to rounding because the statistic is far from centred."""
    sd = np.sqrt(np.maximum(np.diagonal(found.variance, axis1=1, axis2=2), 1e-150))
    values, vectors = np.linalg.eigh(found.variance / sd[:, None] / sd[:, :, None])
    # A class of negligible probability makes the covariance singular too, but harmlessly.
    uncentred = (np.abs(found.mean) > 1e3 * sd) | (np.abs(vectors[:, :, 0]) < 0.1)
    lost = (values[:, 0] < 1e-11) & uncentred.all(1)
    if lost.mean() > 0.5:
        _refuse(
            family,
            points[lost][0],
            "the components of T(y) are so nearly collinear that their covariance A'' has fewer than 5 "
            "digits left. Centre the response: subtract a constant near its mean before fitting.",
        )


def _trusted_end(family: "Family", anchor: np.ndarray, axis: int, wall: float) -> tuple[float, str]:
    """Return how far towards a wall one component can go with right derivatives, and what stops it."""
    start = anchor[axis]
    if np.isinf(wall):
        path = start + np.sign(wall) * _DISTANCES
    else:
        path = wall + (start - wall) * np.array([1, 0.999, 0.9, 0.7, 0.5, 0.3, 0.1, 1e-2, 1e-3, 1e-4, 1e-5])
    points = np.tile(anchor, (len(path), 1))
    points[:, axis] = path
    found = compare(family, points)
    for i, fault in enumerate(_faults(family, found)[1:], 1):
        if fault.endswith(_CONVEX) and not family.is_vector:
            _refuse(family, points[i], fault)
        if fault:
            # Moments that pass the largest float, or a boundary that is not along an axis, are no fault of A.
            expected = family.is_vector or found.variance[i - 1, 0, 0] > 1e50
            return path[i - 1], "" if expected and not found.finite[i] else f"At {path[i]:.6g}, {fault}"
    return path[-1], ""


def _show(values: np.ndarray) -> str:
    text = ", ".join(f"{value + 0:.8g}" for value in values)
    return text if len(values) == 1 else f"({text})"


def _refuse(family: "Family", eta: np.ndarray, fault: str) -> None:
    raise FamilyError(f"Family {family.name} cannot be trusted at eta = {_show(eta)}: {fault}")
