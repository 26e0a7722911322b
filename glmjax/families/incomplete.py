"""Both tails of the gamma and beta distributions in logs, however small they are.

SciPy gives a tail until it underflows, some 37 standard deviations out. Further out, a continued fraction does.
"""

import math

import numpy as np
import scipy  # Loads each submodule on first use.
from numpy import ndarray

LogTails = tuple[ndarray, ndarray]  # log P(Y <= y) and log P(Y > y)

_TINY = 1e-250  # A number this small is near to underflow.
_FAR = 4  # Standard deviations from which the fraction converges, and SciPy's gammainc is inexact at large shapes.
_DEPTH = 60  # Pairs of terms in the fraction.
_HUGE = 1e100  # A beta variable with this second shape is a scaled gamma variable.
_STIRLING = 1e4  # The shape from which Stirling's series is the more accurate.


def from_one_tail(log_tail: ndarray, is_upper: ndarray | bool) -> LogTails:
    """Return both tails, given one that is not within rounding of 1."""
    log_tail = np.minimum(log_tail, 0)
    other = np.where(log_tail < -math.log(2), np.log1p(-np.exp(log_tail)), np.log(-np.expm1(log_tail)))
    return np.where(is_upper, other, log_tail), np.where(is_upper, log_tail, other)


def gamma_tails(shape: ndarray, x: ndarray) -> LogTails:
    """Return the tails at x of a gamma variable of unit scale."""
    shape, x = np.broadcast_arrays(shape, x)
    lower = scipy.special.gammainc(shape, x)
    upper = scipy.special.gammaincc(shape, x)
    smaller = np.array(np.log(np.minimum(lower, upper)))
    margin = _FAR * np.sqrt(shape)

    far = (x > 0) & ((x < shape - margin) | (lower < _TINY))
    a = shape[far]
    at = x[far]
    smaller[far] = _log_gamma_kernel(a, at) - np.log(a) + _log_fraction(a, _HUGE, at / _HUGE)

    far = (x < np.inf) & (x > shape + margin + _FAR**2)
    a = shape[far]
    at = x[far]
    smaller[far] = _log_gamma_kernel(a, at) - np.log(at) + _log_fraction(_HUGE, a, _HUGE / at)
    return from_one_tail(smaller, upper < lower)


def _log_gamma_kernel(a: ndarray, x: ndarray) -> ndarray:
    """Return log(x^a exp(-x) / Gamma(a)), without the cancellation of its terms at large a."""
    excess = (x - a) / a
    log_ratio = np.where(excess > -0.5, np.log1p(excess), np.log(x) - np.log(a))
    at_mean = np.where(
        a < _STIRLING, a * np.log(a) - a - scipy.special.gammaln(a), np.log(a / math.tau) / 2 - 1 / (12 * a)
    )
    return a * (log_ratio - excess) + at_mean


def beta_tails(a: ndarray, b: ndarray, log_odds: ndarray) -> LogTails:
    """Return the tails of a beta variable at the x with these log odds, which keep the digits of 1 - x too."""
    # Reflect, so that x is at most a half.
    reflected = log_odds > 0
    a, b, log_odds = np.broadcast_arrays(np.where(reflected, b, a), np.where(reflected, a, b), -np.abs(log_odds))
    x = np.exp(scipy.special.log_expit(log_odds))
    lower = scipy.special.betainc(a, b, x)
    upper = scipy.special.betaincc(a, b, x)
    is_upper = upper < lower
    smaller = np.array(np.log(np.minimum(lower, upper)))

    far = ~is_upper & (np.minimum(lower, x) < _TINY) & np.isfinite(log_odds)
    smaller[far] = _log_lower_beta(a[far], b[far], log_odds[far])

    far = upper < _TINY
    smaller[far] = _log_lower_beta(b[far], a[far], -log_odds[far])
    return from_one_tail(smaller, is_upper != reflected)


def _log_lower_beta(a: ndarray, b: ndarray, log_odds: ndarray) -> ndarray:
    """Return the log of I_x(a, b) = x^a (1 - x)^(b - 1) F(1, 1 - b; a + 1; -odds) / (a B(a, b)), far below the mean."""
    powers = a * scipy.special.log_expit(log_odds) + (b - 1) * scipy.special.log_expit(-log_odds)
    return powers - np.log(a) - scipy.special.betaln(a, b) + _log_fraction(a, b, np.exp(log_odds))


def _log_fraction(a: ndarray | float, b: ndarray | float, odds: ndarray) -> ndarray:
    """Return log F(1, 1 - b; a + 1; -odds), by Gauss's continued fraction for the hypergeometric function."""
    denominator = np.ones(odds.shape)
    for m in reversed(range(_DEPTH if odds.size else 0)):
        even = odds * (m + 1) / (a + 2 * m + 1) * (a + b + m) / (a + 2 * m + 2)
        odd = odds * (a + m) / (a + 2 * m) * (m + 1 - b) / (a + 2 * m + 1)
        denominator = 1 + odd / (1 + even / denominator)
    return -np.log(denominator)
