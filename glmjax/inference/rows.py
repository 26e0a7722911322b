"""Figures for each row at given linear predictors, limits of separated rows included."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.conjugate import Saturated, loss_difference, saturate, unit_deviance
from glmjax.exponential.density import row_log_likelihood
from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.row import row_terms

_LEAST_VARIANCE = 1e-15  # of a row's largest: a direction with less has no residual


def row_deviance(likelihood: Likelihood, predictor: Array, t: Array) -> Array:
    return unit_deviance(likelihood.family, t, likelihood.eta(predictor))


def _saturated(likelihood: Likelihood, t: Array) -> Saturated:
    return saturate(likelihood.family, t)


def _deviance_from(likelihood: Likelihood, t: Array, predictor: Array, eta: Array, conjugate: Array) -> Array:
    return unit_deviance(likelihood.family, t, likelihood.eta(predictor), Saturated(eta, conjugate))


def deviances(likelihood: Likelihood, t: np.ndarray, predictor: np.ndarray) -> np.ndarray:
    """Unit deviances."""
    if t.ndim == 1:
        return rowwise(row_deviance, likelihood, predictor, t)
    # A vector family's saturated fit is a long search, and class labels repeat.
    distinct, which = np.unique(t, axis=0, return_inverse=True)
    eta, conjugate = rowwise(_saturated, likelihood, distinct)
    return rowwise(_deviance_from, likelihood, t, predictor, eta[which], conjugate[which])


def deviance(data: Data, likelihood: Likelihood, predictor: np.ndarray) -> float:
    return data.sum(data.weights * deviances(likelihood, data.t, predictor))


def row_loss_difference(likelihood: Likelihood, predictor: Array, reference: Array, t: Array) -> Array:
    if isinstance(likelihood, JointLikelihood):
        return likelihood.loss(predictor, t)[0] - likelihood.loss(reference, t)[0]
    return loss_difference(likelihood.family, t, likelihood.eta(predictor), likelihood.eta(reference))


def deviance_difference(data: Data, likelihood: Likelihood, predictor: np.ndarray, reference: np.ndarray) -> float:
    """Twice the loss at `predictor` less that at `reference`. It exists even where the deviance does not."""
    terms = 2 * rowwise(row_loss_difference, likelihood, predictor, reference, data.t)
    if data.t.ndim == 1 and (far := np.isinf(predictor) | np.isinf(reference)).any():
        terms[far] = deviances(likelihood, data.t[far], predictor[far]) - deviances(
            likelihood, data.t[far], reference[far]
        )
    return data.sum(data.weights * terms)


def row_log_density(
    likelihood: Likelihood, predictor: Array, y: Array, t: Array, weight: Array, trials: Array, dispersion: Array
) -> Array:
    if isinstance(likelihood, JointLikelihood):  # whose `t` holds the rest
        return likelihood.log_likelihood(predictor, t)
    return row_log_likelihood(likelihood.family, y, t, likelihood.eta(predictor), weight, trials, dispersion)


def log_likelihood(data: Data, likelihood: Likelihood, predictor: np.ndarray, dispersion: float) -> float:
    dispersions = np.full(len(predictor), dispersion)
    terms = rowwise(row_log_density, likelihood, predictor, data.y, data.t, data.prior, data.trials, dispersions)
    return data.sum(data.frequency * terms)


class Influence(NamedTuple):
    """Each row's slope of the loss, expected curvature and Pearson residual, at weight one."""

    slope: Any
    curvature: Any
    pearson: Any


def row_influence(likelihood: Likelihood, predictor: Array, t: Array) -> Influence:
    row = row_terms(likelihood, predictor, t)
    if isinstance(likelihood, JointLikelihood):  # a row may be at a limit in one predictor, and count in the others
        return Influence(row.slope, row.observed, None)
    if predictor.ndim:
        values, vectors = jnp.linalg.eigh(row.expected)
        pearson = -vectors @ jnp.where(
            values > _LEAST_VARIANCE * values[-1], vectors.T @ row.slope / jnp.sqrt(values), 0
        )
    else:
        pearson = jnp.sign(t - likelihood.mean(predictor)) * jnp.sqrt(row.pearson)
    at_limit = jnp.isinf(predictor).any()
    return jax.tree.map(lambda value: jnp.where(at_limit, 0, value), Influence(row.slope, row.expected, pearson))


def influence(likelihood: Likelihood, t: np.ndarray, predictor: np.ndarray) -> Influence:
    return rowwise(row_influence, likelihood, predictor, t)
