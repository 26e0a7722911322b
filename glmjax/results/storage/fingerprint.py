"""A family and link evaluated at a few linear predictors, by which `load` tells them from any other."""

import numpy as np
from jax import Array

from glmjax.exponential.calculus import cumulant
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.rowwise import rowwise

N_PROBES = 9
_RTOL = 1e-9
_ATOL = 1e-13


def choose_probes(predictor: np.ndarray, is_joint: bool) -> np.ndarray:
    """The centre of the fitted linear predictors, which is valid as the domain is convex, and points around it."""
    if is_joint:  # some of whose predictors may be at a limit in every row
        predictor = np.nan_to_num(predictor, posinf=1, neginf=-1)
    finite = predictor[np.isfinite(predictor).reshape(len(predictor), -1).all(1)]
    if not len(finite):
        return 2 * np.sin(np.arange(N_PROBES))
    centre = finite.mean(0)
    radius = finite.std(0) + abs(centre) / 10 + 0.1 * (centre == 0)  # positive, even if every row is alike
    shares = np.cos(np.arange(N_PROBES * centre.size)).reshape(N_PROBES, *centre.shape)
    shares[0] = 0
    return centre + shares * radius


def _eta_a_and_mean(likelihood: Likelihood, predictor: Array) -> tuple[Array, Array, Array]:
    if isinstance(likelihood, JointLikelihood):
        row = likelihood.at(predictor)
        return row.eta, row.family.A(row.eta), cumulant(row.family.A, row.eta, 1)
    eta = likelihood.eta(predictor)
    return eta, likelihood.family.A(eta), likelihood.mean(predictor)


def fingerprint(likelihood: Likelihood, probes: np.ndarray) -> np.ndarray:
    """A row for each probe, with eta, A and the mean side by side."""
    return np.column_stack(rowwise(_eta_a_and_mean, likelihood, probes))


def mean_at_centre(saved: np.ndarray, dim: int | None) -> np.ndarray:
    """The mean at the first probe, from a saved fingerprint. A family can be prepared there."""
    return saved[0, -1] if dim is None else saved[0, -dim:]


def matches(likelihood: Likelihood, probes: np.ndarray, saved: np.ndarray) -> bool:
    return np.allclose(fingerprint(likelihood, probes), saved, rtol=_RTOL, atol=_ATOL, equal_nan=True)
