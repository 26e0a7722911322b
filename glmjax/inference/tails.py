"""Tail areas and quantiles of test statistics. An infinite `df` gives the normal and chi-square.

Each function takes numbers or arrays. Importing `scipy.special` takes longer than the rest of a small summary, so
the normal distribution comes from the standard library.
"""

import math
from numbers import Real
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_erfc = np.frompyfunc(math.erfc, 1, 1)


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")


def two_sided(statistic: ArrayLike, df: float | np.ndarray) -> np.ndarray:
    """The p-value of a z or t statistic."""
    size = np.abs(np.asarray(statistic, float))
    if np.all(np.isinf(df)):
        with np.errstate(all="ignore"):  # NaN and underflow are answers here
            return np.asarray(_erfc(size * math.sqrt(0.5)), float)
    from scipy import special

    return 2 * special.stdtr(df, -size)


def critical_value(alpha: float, df: float | np.ndarray) -> Any:
    """The half-width of a two-sided interval, in standard errors."""
    check_alpha(alpha)
    if np.all(np.isinf(df)):
        return np.float64(-NormalDist().inv_cdf(float(alpha) / 2))
    from scipy import special

    return -special.stdtrit(df, alpha / 2)


def upper_tail(chi_square: float | np.ndarray, tested: int | np.ndarray, df: float | np.ndarray) -> Any:
    """The p-value of a chi-square statistic, or with a finite `df` of the F statistic that it makes."""
    from scipy import special

    numerator_df = np.where(np.greater(tested, 0), tested, np.nan)
    statistic = np.maximum(chi_square, 0)
    with_known_scale = special.chdtrc(numerator_df, statistic)
    with_estimated_scale = special.fdtrc(numerator_df, df, statistic / numerator_df)
    return np.where(np.isinf(df), with_known_scale, with_estimated_scale)[()]


class JointTest(NamedTuple):
    """A test of `df` restrictions, as a row of a table."""

    df: int
    statistic: float
    p_value: float

    @staticmethod
    def of(chi_square: float, tested: int, denominator_df: float) -> "JointTest":
        """The statistic is `chi_square` or, with a finite `denominator_df`, the F that it makes."""
        if not tested:
            return JointTest.untested(0)
        statistic = chi_square if np.isinf(denominator_df) else chi_square / tested
        return JointTest(tested, statistic, float(upper_tail(chi_square, tested, denominator_df)))

    @staticmethod
    def untested(df: int) -> "JointTest":
        return JointTest(df, np.nan, np.nan)
