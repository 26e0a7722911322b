"""Figures for each row at given linear predictors, limits of separated rows included."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.designs.pieces import SMALL_ROWS
from glmjax.exponential.conjugate import Saturated, loss_difference, saturate, unit_deviance
from glmjax.exponential.density import row_log_likelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.row import row_terms


def _deviance(likelihood: Likelihood, t: Array, predictor: Array) -> Array:
    return unit_deviance(likelihood.family, t, likelihood.eta(predictor))


def _saturated(likelihood: Likelihood, t: Array) -> Saturated:
    return saturate(likelihood.family, t)


def _deviance_from(likelihood: Likelihood, t: Array, predictor: Array, eta: Array, conjugate: Array) -> Array:
    return unit_deviance(likelihood.family, t, likelihood.eta(predictor), Saturated(eta, conjugate))


def deviances(likelihood: Likelihood, t: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Unit deviances."""
    if t.ndim == 1:
        return rowwise(_deviance, likelihood, t, predictor)
    # A vector family's saturated fit is a long search, and class labels repeat.
    distinct, which = np.unique(t, axis=0, return_inverse=True)
    eta, conjugate = rowwise(_saturated, likelihood, distinct)
    return rowwise(_deviance_from, likelihood, t, predictor, eta[which], conjugate[which])


def deviance(data: Data, likelihood: Likelihood, predictor: np.ndarray) -> float:
    terms = (
        _few_rows(data, likelihood, predictor, 1.0)[0] if _are_few(data) else deviances(likelihood, data.t, predictor)
    )
    return data.sum(data.weights * terms)


def _loss_difference(likelihood: Likelihood, t: Array, predictor: Array, reference: Array) -> Array:
    return loss_difference(likelihood.family, t, likelihood.eta(predictor), likelihood.eta(reference))


def deviance_difference(data: Data, likelihood: Likelihood, predictor: np.ndarray, reference: np.ndarray) -> float:
    """Twice the loss at `predictor` less that at `reference`. It exists even where the deviance does not."""
    terms = 2 * rowwise(_loss_difference, likelihood, data.t, predictor, reference)
    if data.t.ndim == 1 and (far := np.isinf(predictor) | np.isinf(reference)).any():
        terms[far] = deviances(likelihood, data.t[far], predictor[far]) - deviances(
            likelihood, data.t[far], reference[far]
        )
    return data.sum(data.weights * terms)


def _log_likelihood(
    shared: tuple[Likelihood, Array], y: Array, t: Array, predictor: Array, weight: Array, trials: Array
) -> Array:
    likelihood, dispersion = shared
    return row_log_likelihood(likelihood.family, y, t, likelihood.eta(predictor), weight, trials, dispersion)


def _both(shared: tuple[Likelihood, Array], y: Array, t: Array, predictor: Array, *sizes: Array) -> tuple[Array, Array]:
    return _deviance(shared[0], t, predictor), _log_likelihood(shared, y, t, predictor, *sizes)


def _are_few(data: Data) -> bool:
    return data.t.ndim == 1 and len(data.t) <= SMALL_ROWS


def _few_rows(
    data: Data, likelihood: Likelihood, predictor: np.ndarray, dispersion: float
) -> tuple[np.ndarray, np.ndarray]:
    """Deviances and log-likelihoods from one program: on few rows, compiling a second is what would take time."""
    return rowwise(_both, (likelihood, np.float64(dispersion)), data.y, data.t, predictor, data.prior, data.trials)


def log_likelihood(data: Data, likelihood: Likelihood, predictor: np.ndarray, dispersion: float) -> float:
    if _are_few(data):
        return data.sum(data.frequency * _few_rows(data, likelihood, predictor, dispersion)[1])
    shared = (likelihood, np.float64(dispersion))
    terms = rowwise(_log_likelihood, shared, data.y, data.t, predictor, data.prior, data.trials)
    return data.sum(data.frequency * terms)


class Influence(NamedTuple):
    """Each row's slope of the loss, expected curvature and Pearson residual, at weight one."""

    slope: Any
    curvature: Any
    pearson: Any


def _influence(likelihood: Likelihood, t: Array, predictor: Array) -> Influence:
    row = row_terms(likelihood, predictor, t)
    if predictor.ndim:
        values, vectors = jnp.linalg.eigh(row.expected)
        pearson = -vectors @ jnp.where(values > 1e-15 * values[-1], vectors.T @ row.slope / jnp.sqrt(values), 0)
    else:
        pearson = jnp.sign(t - likelihood.mean(predictor)) * jnp.sqrt(row.pearson)
    at_limit = jnp.isinf(predictor).any()
    return jax.tree.map(lambda value: jnp.where(at_limit, 0, value), Influence(row.slope, row.expected, pearson))


def influence(likelihood: Likelihood, t: np.ndarray, predictor: np.ndarray) -> Influence:
    return rowwise(_influence, likelihood, t, predictor)
