"""Figures for each row at given linear predictors, limits of separated rows included."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.core.conjugate import Saturated, loss_difference, saturate, unit_deviance
from glmjax.core.likelihood import row_log_likelihood
from glmjax.core.model import Model
from glmjax.core.row import row_terms
from glmjax.fitting.data import Data
from glmjax.fitting.rowwise import rowwise


def _deviance(model: Model, t: Array, predictor: Array) -> Array:
    return unit_deviance(model.family, t, model.eta(predictor))


def _saturated(model: Model, t: Array) -> tuple[Array, Array]:
    return tuple(saturate(model.family, t))  # type: ignore[return-value]


def _deviance_from(model: Model, t: Array, predictor: Array, eta: Array, conjugate: Array) -> Array:
    return unit_deviance(model.family, t, model.eta(predictor), Saturated(eta, conjugate))


def deviances(model: Model, t: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Unit deviances."""
    if t.ndim == 1:
        return rowwise(_deviance, model, t, predictor)
    # A vector family's saturated fit is a long search, and class labels repeat.
    distinct, which = np.unique(t, axis=0, return_inverse=True)
    return rowwise(_deviance_from, model, t, predictor, *(a[which] for a in rowwise(_saturated, model, distinct)))


def deviance(data: Data, model: Model, predictor: np.ndarray) -> float:
    return data.sum(data.weights * deviances(model, data.t, predictor))


def _loss_difference(model: Model, t: Array, predictor: Array, reference: Array) -> Array:
    return loss_difference(model.family, t, model.eta(predictor), model.eta(reference))


def deviance_difference(data: Data, model: Model, predictor: np.ndarray, reference: np.ndarray) -> float:
    """Twice the loss at `predictor` less that at `reference`. It exists even where the deviance does not."""
    terms = 2 * rowwise(_loss_difference, model, data.t, predictor, reference)
    if data.t.ndim == 1 and (far := np.isinf(predictor) | np.isinf(reference)).any():
        terms[far] = deviances(model, data.t[far], predictor[far]) - deviances(model, data.t[far], reference[far])
    return data.sum(data.weights * terms)


def _log_likelihood(shared: tuple[Model, Array], y: Array, t: Array, predictor: Array, *sizes: Array) -> Array:
    model, dispersion = shared
    return row_log_likelihood(model.family, y, t, model.eta(predictor), *sizes, dispersion)  # type: ignore[call-arg]


def log_likelihood(data: Data, model: Model, predictor: np.ndarray, dispersion: float) -> float:
    shared = (model, np.float64(dispersion))
    return data.sum(
        data.frequency * rowwise(_log_likelihood, shared, data.y, data.t, predictor, data.prior, data.trials)
    )


def _influence(model: Model, t: Array, predictor: Array) -> tuple[Array, Array, Array]:
    row = row_terms(model, predictor, t)
    if predictor.ndim:
        values, vectors = jnp.linalg.eigh(row.expected)
        pearson = -vectors @ jnp.where(values > 1e-15 * values[-1], vectors.T @ row.slope / jnp.sqrt(values), 0)
    else:
        pearson = jnp.sign(t - model.mean(predictor)) * jnp.sqrt(row.pearson)
    return jax.tree.map(lambda a: jnp.where(jnp.isinf(predictor).any(), 0, a), (row.slope, row.expected, pearson))


def influence(model: Model, t: np.ndarray, predictor: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's slope of the loss, expected curvature and Pearson residual, at weight one."""
    return rowwise(_influence, model, t, predictor)
