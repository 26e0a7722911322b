"""Spline bases: formulaic's, told which rows lie beyond their range, and R's natural spline."""

import inspect
from collections.abc import Callable, Iterable
from numbers import Integral
from typing import Any

import numpy as np
from formulaic.materializers.types import FactorValues
from formulaic.transforms import stateful_transform

from glmjax.formula.formulaic_adapter import call_stateful

MAX_KNOTS = 1000
_CUBIC = 3


class BeyondRange(ValueError):
    """Some values lie where a spline is not defined.

    Attributes:
        rows: A mask of them.
    """

    def __init__(self, message: str, rows: np.ndarray) -> None:
        super().__init__(message)
        self.rows = rows


def with_range_check(spline: Callable, default: str) -> Callable:
    """Wraps a spline of formulaic's, so that under `extrapolation="na"` it raises `BeyondRange`.

    formulaic's own "na" gives zeros for degree 0, and its NaN would not tell the caller why.

    Args:
        spline: `bs`, `cr` or `cc`.
        default: The extrapolation of a call that names none.
    """

    @stateful_transform
    def checked(x: Any, *args: Any, _state: Any = None, **kwargs: Any) -> Any:
        arguments = inspect.signature(spline).bind(x, *args, **kwargs).arguments
        del arguments["x"]
        extrapolation = arguments.pop("extrapolation", default)
        if extrapolation != "na":
            return call_stateful(spline, _state, x, **arguments, extrapolation=extrapolation)
        basis = call_stateful(spline, _state, x, **arguments, extrapolation="clip")
        lower = _state["lower_bound"]
        upper = _state["upper_bound"]
        beyond = np.asarray((x < lower) | (x > upper))
        if beyond.any():
            raise BeyondRange(
                f"some values lie beyond the spline's range, {lower:g} to {upper:g}. To go beyond it, fit with "
                "extrapolation='clip' or extrapolation='extend' in the term, or with ns(), which is linear there.",
                beyond,
            )
        return basis

    return checked


@stateful_transform
def ns(
    x: Any,
    df: int | None = None,
    knots: Iterable[float] | None = None,
    include_intercept: bool = False,
    lower_bound: float | None = None,
    upper_bound: float | None = None,
    _state: Any = None,
) -> FactorValues:
    """The natural cubic spline basis of R's `splines::ns`, which is linear beyond its boundary knots.

    Args:
        x: The values.
        df: The number of columns. The inner knots are then at equally spaced quantiles of `x`.
        knots: The inner knots, in place of `df`.
        include_intercept: R's `intercept`: whether the columns span the constant.
        lower_bound, upper_bound: R's `Boundary.knots`; by default the range of `x`.
    """
    x = np.asarray(x, np.float64)
    if not np.isfinite(x).all():
        raise ValueError("a spline needs finite values")
    if not _state:
        lower = x.min() if lower_bound is None else lower_bound
        upper = x.max() if upper_bound is None else upper_bound
        inner = _inner_knots(x[(lower <= x) & (x <= upper)], df, knots, include_intercept)
        if not lower < upper or not ((lower < inner) & (inner < upper)).all():
            raise ValueError(
                f"its knots {inner.tolist()} must lie strictly between {lower:g} and {upper:g}. "
                "If many values are tied at an end, lower df or pass knots=[...]"
            )
        _state["knots"] = [float(lower), *inner.tolist(), float(upper)]
    basis = _natural_basis(x, np.array(_state["knots"], np.float64), include_intercept)
    return FactorValues(dict(enumerate(basis.T, start=1)), kind="numerical", format="{name}[{field}]")


def _inner_knots(x: np.ndarray, df: int | None, knots: Any, include_intercept: bool) -> np.ndarray:
    if df is None:
        return np.sort(np.array([] if knots is None else knots, np.float64, ndmin=1))
    if knots is not None:
        raise ValueError("give df or knots, not both")
    fewest = 1 + include_intercept
    if not isinstance(df, Integral) or not fewest <= df <= MAX_KNOTS:
        raise ValueError(f"df must be a whole number from {fewest} to {MAX_KNOTS:,}")
    if not len(x):
        raise ValueError("no value lies between lower_bound and upper_bound, so the knots cannot be placed")
    return np.quantile(x, np.linspace(0, 1, df - fewest + 2)[1:-1])


def _natural_basis(x: np.ndarray, knots: np.ndarray, include_intercept: bool) -> np.ndarray:
    """The cubic B-splines on `knots`, combined so that the second derivative is zero at both ends.

    With D the (2, k) second derivatives at the ends and D' = QR, the last k - 2 columns of Q are the combinations.
    """
    from scipy.interpolate import BSpline  # slow to import, and few formulas need it

    if len(knots) - 2 > MAX_KNOTS:
        raise ValueError(f"a spline may have at most {MAX_KNOTS:,} knots")
    ends = knots[[0, -1]]
    padded = np.pad(knots, _CUBIC, mode="edge")
    b_splines = np.eye(len(padded) - _CUBIC - 1)[:, 0 if include_intercept else 1 :]
    curvature = BSpline(padded, b_splines, _CUBIC)(ends, nu=2)
    q = np.linalg.qr(curvature.T, mode="complete").Q
    spline = BSpline(padded, b_splines @ q[:, 2:], _CUBIC)
    inside = np.clip(x, *ends)
    slopes = spline(ends, nu=1)[(x > ends[1]).astype(int)]
    return spline(inside) + (x - inside)[:, None] * slopes
