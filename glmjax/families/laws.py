"""The `sampler` and `cdf` facts of the standard families, from NumPy and SciPy.

NumPy's samplers are used because they need no compilation, and the Poisson sampler of JAX 0.10 works
in float32 whatever its input.
"""

from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.
from numpy import ndarray
from numpy.random import Generator

# Below this alpha, a negative binomial is computed as if alpha had this value: its Poisson limit.
_LEAST_ALPHA = 1e-30


def draw_gaussian(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.normal(mean, np.sqrt(dispersion))


def gaussian_cdf(y: ndarray, mean: ndarray, dispersion: ndarray) -> ndarray:
    return scipy.special.ndtr((y - mean) / np.sqrt(dispersion))


def draw_binomial(rng: Generator, mean: ndarray, trials: ndarray) -> Any:
    return rng.binomial(trials.astype(np.int64), mean)


def binomial_cdf(y: ndarray, mean: ndarray, trials: ndarray) -> ndarray:
    count = np.floor(y)
    inside = scipy.special.betaincc(np.maximum(count + 1, 1), np.maximum(trials - count, 1), mean)
    return np.where(count < 0, 0, np.where(count >= trials, 1, inside))


def draw_poisson(rng: Generator, mean: ndarray) -> Any:
    return rng.poisson(mean)


def poisson_cdf(y: ndarray, mean: ndarray) -> ndarray:
    return np.where(y < 0, 0, scipy.special.gammaincc(np.floor(np.maximum(y, 0)) + 1, mean))


def draw_gamma(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.gamma(1 / dispersion, mean * dispersion)


def gamma_cdf(y: ndarray, mean: ndarray, dispersion: ndarray) -> ndarray:
    return scipy.special.gammainc(1 / dispersion, np.maximum(y, 0) / (mean * dispersion))


def draw_inverse_gaussian(rng: Generator, mean: ndarray, dispersion: ndarray) -> Any:
    return rng.wald(mean, 1 / dispersion)


def inverse_gaussian_cdf(y: ndarray, mean: ndarray, dispersion: ndarray) -> ndarray:
    return scipy.stats.invgauss.cdf(y, mean * dispersion, scale=1 / dispersion)


def draw_negative_binomial(rng: Generator, mean: ndarray, alpha: ndarray) -> Any:
    return rng.poisson(draw_gamma(rng, mean, np.maximum(alpha, _LEAST_ALPHA)))


def negative_binomial_cdf(y: ndarray, eta: ndarray, alpha: ndarray) -> ndarray:
    size, count = 1 / np.maximum(alpha, _LEAST_ALPHA), np.floor(np.maximum(y, 0)) + 1
    # Whichever of exp(eta) and its complement is smaller keeps its digits.
    small, large = (
        scipy.special.betaincc(count, size, np.exp(eta)),
        scipy.special.betainc(size, count, -np.expm1(eta)),
    )
    return np.where(y < 0, 0, np.where(eta < -1, small, large))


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


def tweedie_cdf(y: ndarray, mean: ndarray, dispersion: ndarray, power: ndarray) -> ndarray:
    result = np.empty(mean.shape)
    lattice, compound, gamma, wald = _tweedie_cases(power)
    result[lattice] = poisson_cdf(y[lattice] / dispersion[lattice], mean[lattice] / dispersion[lattice])
    result[compound] = _compound_cdf(y[compound], *_jumps(mean[compound], dispersion[compound], power[compound]))
    result[gamma] = gamma_cdf(y[gamma], mean[gamma], dispersion[gamma])
    result[wald] = inverse_gaussian_cdf(y[wald], mean[wald], dispersion[wald])
    return result


def _tweedie_cases(power: ndarray) -> tuple[ndarray, ...]:
    if np.any((power > 2) & (power != 3)):
        raise ValueError("The Tweedie distribution can be sampled and integrated only for powers 1 to 2, and 3.")
    return power == 1, (power > 1) & (power < 2), power == 2, power == 3


def _jumps(mean: ndarray, dispersion: ndarray, power: ndarray) -> tuple[ndarray, ndarray, ndarray]:
    """Return a Tweedie variable as a Poisson number of gamma jumps: their rate, shape and scale."""
    rate = mean ** (2 - power) / (dispersion * (2 - power))
    return rate, (2 - power) / (power - 1), dispersion * (power - 1) * mean ** (power - 1)


def _compound_cdf(y: ndarray, rate: ndarray, shape: ndarray, scale: ndarray) -> ndarray:
    """Sum over the number of jumps. Many jumps make the terms smooth, so a stride loses nothing."""
    stride = np.maximum(np.floor(np.sqrt(rate / (1 + shape)) / 3), 1)
    first = np.maximum(np.floor(rate - 9 * np.sqrt(rate)), 0)
    terms = int(np.max((rate + 9 * np.sqrt(rate) + 12 - first) / stride, initial=0)) + 1
    reach = np.maximum(y, 0) / np.where(scale > 0, scale, 1)
    total, mass = np.zeros(y.shape), np.zeros(y.shape)
    for jumps in (first + term * stride for term in range(terms)):
        weight = np.exp(scipy.special.xlogy(jumps, rate) - rate - scipy.special.gammaln(jumps + 1))
        total += weight * np.where(jumps == 0, 1, scipy.special.gammainc(np.maximum(jumps, 1) * shape, reach))
        mass += weight
    return np.where(y < 0, 0, total / mass)
