"""Tail areas and quantiles of test statistics. An infinite `df` gives the normal and chi-square."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import special


def two_sided(statistic: Any, df: Any) -> Any:
    """The p-value of a z or t statistic."""
    return 2 * (special.ndtr(-abs(statistic)) if np.all(np.isinf(df)) else special.stdtr(df, -abs(statistic)))


def critical_value(alpha: float, df: Any) -> Any:
    """How many standard errors a two-sided interval reaches."""
    if not (isinstance(alpha, Real) and 0 < float(alpha) < 1):
        raise ValueError(f"alpha must be between 0 and 1, such as 0.05 for 95% intervals, not {alpha!r}.")
    return -(special.ndtri(alpha / 2) if np.all(np.isinf(df)) else special.stdtrit(df, alpha / 2))


def upper_tail(chi_square: Any, tested: Any, df: Any) -> Any:
    """The p-value of a chi-square statistic, or with a finite `df` of the F statistic that it makes."""
    tested, chi_square = np.where(np.greater(tested, 0), tested, np.nan), np.maximum(chi_square, 0)
    known, estimated = special.chdtrc(tested, chi_square), special.fdtrc(tested, df, chi_square / tested)
    return np.where(np.isinf(df), known, estimated)[()]


def outcome(chi_square: float, tested: int, df: float) -> dict[str, float]:
    """A test of `tested` restrictions, as a row of a table. With a finite `df` its statistic is F."""
    statistic = np.nan if not tested else chi_square if np.isinf(df) else chi_square / tested
    return {"df": tested, "statistic": statistic, "p_value": float(upper_tail(chi_square, tested, df))}
