"""The `sampler` and `log_tails` facts of the standard families, from NumPy and SciPy.

NumPy's samplers are used because they need no compilation, and the Poisson sampler of JAX 0.10 works
in float32 whatever its input.
"""

import math
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.
from numpy import ndarray
from numpy.random import Generator

from glmjax.exponential.distribution import ATOM_WIDTH
from glmjax.families.incomplete import LogTails, beta_tails, from_one_tail, gamma_tails

# Below this alpha, a negative binomial is computed as if alpha had this value: its Poisson limit.
LEAST_ALPHA = 1e-30
# A Tweedie tail sums over the numbers of jumps within this many standard deviations of the likeliest, and a few more.
_DEVIATIONS = 9
_MORE_JUMPS = 12


def on_support(tails: LogTails, below: ndarray, above: ndarray | bool = False) -> LogTails:
    """Return `tails`, but where y is below the support, or has none of it above."""
    lower, upper = tails
    return np.select([below, above], [-np.inf, 0], lower), np.select([below, above], [0, -np.inf], upper)


def draw_gaussian(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.normal(mean, np.sqrt(dispersion))


def gaussian_tails(y: ndarray, mean: ndarray, dispersion: ndarray) -> LogTails:
    z = (y - mean) / np.sqrt(dispersion)
    return scipy.special.log_ndtr(z), scipy.special.log_ndtr(-z)


def draw_binomial(rng: Generator, mean: ndarray, trials: ndarray) -> Any:
    return rng.binomial(trials.astype(np.int64), mean)


def binomial_tails(y: ndarray, eta: ndarray, trials: ndarray) -> LogTails:
    count = np.floor(y)
    upper, lower = beta_tails(np.maximum(count + 1, 1), np.maximum(trials - count, 1), eta)
    return on_support((lower, upper), count < 0, count >= trials)


def draw_poisson(rng: Generator, mean: ndarray) -> Any:
    return rng.poisson(mean)


def poisson_tails(y: ndarray, mean: ndarray) -> LogTails:
    upper, lower = gamma_tails(np.floor(np.maximum(y, 0)) + 1, mean)
    return on_support((lower, upper), y < 0)


def draw_gamma(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.gamma(1 / dispersion, mean * dispersion)


def scaled_gamma_tails(y: ndarray, mean: ndarray, dispersion: ndarray) -> LogTails:
    return gamma_tails(1 / dispersion, np.maximum(y, 0) / (mean * dispersion))


def draw_inverse_gaussian(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.wald(mean, 1 / dispersion)


def inverse_gaussian_tails(y: ndarray, mean: ndarray, dispersion: ndarray) -> LogTails:
    # The cdf is Phi(a) + exp(2 / (mean dispersion)) Phi(-b). With erfcx, both terms have the factor exp(-a^2 / 2).
    a, b = ((y / mean + shift) / np.sqrt(y * dispersion) for shift in (-1, 1))
    terms = scipy.special.erfcx(abs(a) / math.sqrt(2)) - np.copysign(scipy.special.erfcx(b / math.sqrt(2)), a)
    return on_support(from_one_tail(np.log(terms / 2) - a**2 / 2, a >= 0), y <= 0)


def draw_negative_binomial(rng: Generator, mean: ndarray, alpha: ndarray) -> Any:
    return rng.poisson(draw_gamma(rng, mean, np.maximum(alpha, LEAST_ALPHA)))


def negative_binomial_tails(y: ndarray, eta: ndarray, alpha: ndarray) -> LogTails:
    size = 1 / np.maximum(alpha, LEAST_ALPHA)
    upper, lower = beta_tails(np.floor(np.maximum(y, 0)) + 1, size, eta - np.log(-np.expm1(eta)))
    return on_support((lower, upper), y < 0)


def draw_multinomial(rng: Generator, mean: ndarray, trials: ndarray) -> Any:
    baseline = np.maximum(1 - mean.sum(axis=-1, keepdims=True), 0)
    return rng.multinomial(trials.astype(np.int64), np.concatenate([mean, baseline], axis=-1))[..., :-1]


def draw_tweedie(rng: Generator, mean: ndarray, dispersion: ndarray, power: ndarray) -> ndarray:
    draws = np.empty(mean.shape)
    lattice, compound, gamma, wald = _tweedie_cases(power)
    draws[lattice] = dispersion[lattice] * rng.poisson(mean[lattice] / dispersion[lattice])
    rate, shape, scale = _jumps(mean[compound], dispersion[compound], power[compound])
    draws[compound] = rng.gamma(rng.poisson(rate) * shape, scale)
    draws[gamma] = draw_gamma(rng, mean[gamma], dispersion[gamma])
    draws[wald] = draw_inverse_gaussian(rng, mean[wald], dispersion[wald])
    return draws


def tweedie_tails(y: ndarray, mean: ndarray, dispersion: ndarray, power: ndarray) -> LogTails:
    tails = np.empty((2, *mean.shape))
    lattice, compound, gamma, wald = _tweedie_cases(power)
    counts = y[lattice] / dispersion[lattice] * (1 + ATOM_WIDTH)  # 0.3 / 0.1 falls short of 3
    tails[:, lattice] = poisson_tails(counts, mean[lattice] / dispersion[lattice])
    tails[:, compound] = _compound_tails(y[compound], mean[compound], dispersion[compound], power[compound])
    tails[:, gamma] = scaled_gamma_tails(y[gamma], mean[gamma], dispersion[gamma])
    tails[:, wald] = inverse_gaussian_tails(y[wald], mean[wald], dispersion[wald])
    return tails[0], tails[1]


def _tweedie_cases(power: ndarray) -> tuple[ndarray, ...]:
    if np.any((power > 2) & (power != 3)):
        raise ValueError("The Tweedie distribution can be sampled and integrated only for powers 1 to 2, and 3.")
    return power == 1, (power > 1) & (power < 2), power == 2, power == 3


def _jumps(mean: ndarray, dispersion: ndarray, power: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Return a Tweedie variable as a Poisson number of gamma jumps: their rate, shape and scale."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    return rate, (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)


def _compound_tails(y: ndarray, mean: ndarray, dispersion: ndarray, power: ndarray) -> LogTails:
    """Sum the tail away from the mean over the number of jumps.

    The numbers that matter are those that would be likely if y were the mean. Many jumps make the terms smooth,
    so a stride loses nothing.
    """
    rate, shape, scale = _jumps(mean, dispersion, power)
    scaled_y = np.where(y > 0, y / scale, 0)
    likely = _jumps(np.maximum(y, 0), dispersion, power)[0]
    stride = np.maximum(np.floor(np.sqrt(likely / (1 + shape)) / 3), 1)
    first = np.maximum(np.floor(likely - _DEVIATIONS * np.sqrt(likely)), 1)
    terms = np.ceil((likely + _DEVIATIONS * np.sqrt(likely) + _MORE_JUMPS - first) / stride)
    is_upper = y > mean
    total = np.where(is_upper, -np.inf, -rate)  # With no jump, Y is zero.
    for term in range(int(terms.max(initial=0)) + 1):
        on = (term <= terms) & (y > 0)
        jumps = first[on] + term * stride[on]
        weight = np.log(stride[on]) + jumps * np.log(rate[on]) - rate[on] - scipy.special.gammaln(jumps + 1)
        lower, upper = gamma_tails(jumps * shape[on], scaled_y[on])
        total[on] = np.logaddexp(total[on], weight + np.where(is_upper[on], upper, lower))
    return on_support(from_one_tail(total, is_upper), y < 0)
