"""A family and link evaluated at a few linear predictors, by which `load` tells them from any other."""

import numpy as np
from jax import Array

from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.rowwise import rowwise

N_PROBES = 9
_RTOL = 1e-9
_ATOL = 1e-13


def choose_probes(predictor: np.ndarray) -> np.ndarray:
    """The centre of the fitted linear predictors, which is valid as the domain is convex, and points around it."""
    finite = predictor[np.isfinite(predictor).reshape(len(predictor), -1).all(1)]
    if not len(finite):
        return 2 * np.sin(np.arange(N_PROBES))
    centre = finite.mean(0)
    radius = finite.std(0) + abs(centre) / 10 + 0.1 * (centre == 0)  # positive, even if every row is alike
    shares = np.cos(np.arange(N_PROBES * centre.size)).reshape(N_PROBES, *centre.shape)
    shares[0] = 0
    return centre + shares * radius


def _eta_a_and_mean(likelihood: Likelihood, predictor: Array) -> tuple[Array, Array, Array]:
    eta = likelihood.eta(predictor)
    return eta, likelihood.family.log_partition(eta), likelihood.mean(predictor)


def fingerprint(likelihood: Likelihood, probes: np.ndarray) -> np.ndarray:
    """A row for each probe, with eta, A and the mean side by side."""
    return np.column_stack(rowwise(_eta_a_and_mean, likelihood, probes))


def mean_at_centre(probes: np.ndarray, saved: np.ndarray) -> np.ndarray:
    """The mean at the first probe, from a saved fingerprint. A family can be prepared there."""
    return saved[0, -probes[0].size :].reshape(probes.shape[1:])


def matches(likelihood: Likelihood, probes: np.ndarray, saved: np.ndarray) -> bool:
    return np.allclose(fingerprint(likelihood, probes), saved, rtol=_RTOL, atol=_ATOL, equal_nan=True)
