"""Figures for each row at given linear predictors, limits of separated rows included."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.core.exponential.conjugate import Saturated, loss_difference, saturate, unit_deviance
from glmjax.core.exponential.likelihood import row_log_likelihood
from glmjax.core.exponential.model import Model
from glmjax.core.solver.row import row_terms
from glmjax.fitting.data import Data
from glmjax.fitting.rowwise import rowwise
from glmjax.matrices.pieces import SMALL_ROWS


def _deviance(model: Model, t: Array, predictor: Array) -> Array:
    return unit_deviance(model.family, t, model.eta(predictor))


def _saturated(model: Model, t: Array) -> Saturated:
    return saturate(model.family, t)


def _deviance_from(model: Model, t: Array, predictor: Array, eta: Array, conjugate: Array) -> Array:
    return unit_deviance(model.family, t, model.eta(predictor), Saturated(eta, conjugate))


def deviances(model: Model, t: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Unit deviances."""
    if t.ndim == 1:
        return rowwise(_deviance, model, t, predictor)
    # A vector family's saturated fit is a long search, and class labels repeat.
    distinct, which = np.unique(t, axis=0, return_inverse=True)
    eta, conjugate = rowwise(_saturated, model, distinct)
    return rowwise(_deviance_from, model, t, predictor, eta[which], conjugate[which])


def deviance(data: Data, model: Model, predictor: np.ndarray) -> float:
    terms = _few_rows(data, model, predictor, 1.0)[0] if _are_few(data) else deviances(model, data.t, predictor)
    return data.sum(data.weights * terms)


def _loss_difference(model: Model, t: Array, predictor: Array, reference: Array) -> Array:
    return loss_difference(model.family, t, model.eta(predictor), model.eta(reference))


def deviance_difference(data: Data, model: Model, predictor: np.ndarray, reference: np.ndarray) -> float:
    """Twice the loss at `predictor` less that at `reference`. It exists even where the deviance does not."""
    terms = 2 * rowwise(_loss_difference, model, data.t, predictor, reference)
    if data.t.ndim == 1 and (far := np.isinf(predictor) | np.isinf(reference)).any():
        terms[far] = deviances(model, data.t[far], predictor[far]) - deviances(model, data.t[far], reference[far])
    return data.sum(data.weights * terms)


def _log_likelihood(
    shared: tuple[Model, Array], y: Array, t: Array, predictor: Array, weight: Array, trials: Array
) -> Array:
    model, dispersion = shared
    return row_log_likelihood(model.family, y, t, model.eta(predictor), weight, trials, dispersion)


def _both(shared: tuple[Model, Array], y: Array, t: Array, predictor: Array, *sizes: Array) -> tuple[Array, Array]:
    return _deviance(shared[0], t, predictor), _log_likelihood(shared, y, t, predictor, *sizes)


def _are_few(data: Data) -> bool:
    return data.t.ndim == 1 and len(data.t) <= SMALL_ROWS


def _few_rows(data: Data, model: Model, predictor: np.ndarray, dispersion: float) -> tuple[np.ndarray, np.ndarray]:
    """Deviances and log-likelihoods from one program: on few rows, compiling a second is what would take time."""
    return rowwise(_both, (model, np.float64(dispersion)), data.y, data.t, predictor, data.prior, data.trials)


def log_likelihood(data: Data, model: Model, predictor: np.ndarray, dispersion: float) -> float:
    if _are_few(data):
        return data.sum(data.frequency * _few_rows(data, model, predictor, dispersion)[1])
    shared = (model, np.float64(dispersion))
    terms = rowwise(_log_likelihood, shared, data.y, data.t, predictor, data.prior, data.trials)
    return data.sum(data.frequency * terms)


class Influence(NamedTuple):
    """Each row's slope of the loss, expected curvature and Pearson residual, at weight one."""

    slope: Any
    curvature: Any
    pearson: Any


def _influence(model: Model, t: Array, predictor: Array) -> Influence:
    row = row_terms(model, predictor, t)
    if predictor.ndim:
        values, vectors = jnp.linalg.eigh(row.expected)
        pearson = -vectors @ jnp.where(values > 1e-15 * values[-1], vectors.T @ row.slope / jnp.sqrt(values), 0)
    else:
        pearson = jnp.sign(t - model.mean(predictor)) * jnp.sqrt(row.pearson)
    at_limit = jnp.isinf(predictor).any()
    return jax.tree.map(lambda value: jnp.where(at_limit, 0, value), Influence(row.slope, row.expected, pearson))


def influence(model: Model, t: np.ndarray, predictor: np.ndarray) -> Influence:
    return rowwise(_influence, model, t, predictor)
