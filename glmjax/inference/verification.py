"""Checks a user's family at the fitted values of one model."""

from functools import partial
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data
from glmjax.fitting.result import Estimate
from glmjax.inference.sandwich import predictor_covariance
from glmjax.runtime.rowwise import rowwise

if TYPE_CHECKING:
    from glmjax.exponential.stabilise import FittedRows

_ROWS_CONVERTED = 256  # from a linear predictor to eta, which may take root finding


def verify_family(estimate: Estimate, data: Data | None = None) -> None:
    """Refuse a fit if a user's A cannot be trusted at the fitted values.

    With the data, errors in its derivatives are accepted if they cannot move the estimates or standard errors.
    """
    family = estimate.likelihood.family
    if family.facts.stable:
        return
    from glmjax.exponential.stabilise import refuse_ambiguous_branch, verify

    refuse_ambiguous_branch(family)
    if isinstance(estimate.likelihood, JointLikelihood):
        return _verify_joint(estimate.likelihood, estimate.predictor)
    used = slice(None) if estimate.separation is None else ~estimate.separation.separated_rows
    predictor = estimate.predictor[used]
    if predictor.ndim == 1 and len(predictor) > _ROWS_CONVERTED:
        stride = len(predictor) // (_ROWS_CONVERTED - 2) + 1
        predictor = np.r_[predictor.min(), predictor[::stride], predictor.max()]
    if len(predictor):
        fitted_rows = None if data is None else partial(_fitted_rows, estimate, data, used)
        verify(family, rowwise(Likelihood.eta, estimate.likelihood, predictor), fitted_rows)


def _verify_joint(likelihood: JointLikelihood, predictor: np.ndarray) -> None:
    """Where the shapes differ by row, the rows with the extremes of each predictor and of eta stand for the others."""
    from glmjax.exponential.stabilise import verify

    predictor = predictor[np.isfinite(predictor).all(1)]
    if not len(predictor):
        return
    etas, shapes, _ = rowwise(JointLikelihood.natural_parameters, likelihood, predictor)
    if not any(np.ptp(values) for values in shapes.values()):
        return verify(likelihood.family(**{name: values[0] for name, values in shapes.items()}).prepared(), etas)
    figures = np.column_stack([etas, *shapes.values()])
    for row in np.unique([figures.argmin(0), figures.argmax(0)]):
        verify(likelihood.family(**{name: values[row] for name, values in shapes.items()}).prepared(), etas[[row]])


def _eta_rate_and_mean(likelihood: Likelihood, predictor: Array) -> tuple[Array, Array, Array]:
    eta, rate = jax.jvp(likelihood.eta, (predictor,), (jnp.ones_like(predictor),))
    return eta, rate, likelihood.mean(predictor)


def _fitted_rows(estimate: Estimate, data: Data, used: np.ndarray | slice) -> "FittedRows":
    from glmjax.exponential.stabilise import FittedRows

    likelihood = estimate.likelihood
    predictor = estimate.predictor[used]
    etas, rates, means = (
        part.reshape(len(predictor), -1) for part in rowwise(_eta_rate_and_mean, likelihood, predictor)
    )
    residuals = np.zeros_like(means) if likelihood.linear else data.t[used].reshape(means.shape) - means
    standard_errors = None
    if (root := estimate.root) is not None and np.isfinite(root).all():
        variances = np.einsum("njj->nj", predictor_covariance(data.matrix, root)[used])
        standard_errors = abs(rates) * np.sqrt(variances)
    dispersion = estimate.pearson / data.nobs if likelihood.family.dispersion else 1.0
    return FittedRows(etas, data.weights[used], residuals, standard_errors, dispersion)
