"""Tail areas and quantiles of test statistics. An infinite `df` gives the normal and chi-square.

Each function takes numbers or arrays, and answers in kind. SciPy's special functions are slow to import, and a fit
alone does not need them.
"""

from numbers import Real
from typing import Any, NamedTuple

import numpy as np


def check_alpha(alpha: float) -> None:
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")


def two_sided(statistic: Any, df: float | np.ndarray) -> Any:
    """The p-value of a z or t statistic."""
    from scipy import special

    if np.all(np.isinf(df)):
        return 2 * special.ndtr(-abs(statistic))
    return 2 * special.stdtr(df, -abs(statistic))


def critical_value(alpha: float, df: float | np.ndarray) -> Any:
    """The half-width of a two-sided interval, in standard errors."""
    from scipy import special

    check_alpha(alpha)
    if np.all(np.isinf(df)):
        return -special.ndtri(alpha / 2)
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
