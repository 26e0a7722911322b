"""The figures of a joint model that need its training rows."""

from functools import cached_property

import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential.calculus import cumulant
from glmjax.exponential.encoding import Classes
from glmjax.exponential.joint import JointLikelihood, Observation
from glmjax.exponential.link import EtaMap
from glmjax.inference.limits import joint_predictor
from glmjax.inference.training import Training
from glmjax.runtime.rowwise import rowwise


class JointTraining(Training):
    """A joint model has no saturated fit and no expected information, and so no deviance and no leverages."""

    likelihood: JointLikelihood

    def deviance(self) -> float:
        return np.nan

    def null_deviance(self) -> float:
        return np.nan

    @cached_property
    def predictor(self) -> np.ndarray:
        """The estimate holds an arbitrary value where a row's response says nothing of a predictor."""
        estimate = self.estimate
        if estimate.separation is None and not estimate.aliasing.any():
            return estimate.predictor
        return joint_predictor(estimate, self.checked_data.matrix, self.data.offset, for_mean=True)

    @property
    def observed(self) -> np.ndarray:
        link = self.likelihood.link
        if isinstance(link, EtaMap) and link.mean is not None:
            return self.data.y
        return rowwise(_observed, self.likelihood, self.estimate.predictor, self.data.t)

    def resid_response(self) -> np.ndarray:
        return self.observed - rowwise(JointLikelihood.mean, self.likelihood, self.predictor)

    def resid_deviance(self) -> np.ndarray:
        raise self._lacks("deviance", "resid_quantile")

    @property
    def _has_variance(self) -> bool:
        """Whether A gives the variance of what `resid_response` measures."""
        likelihood = self.likelihood
        is_given = isinstance(likelihood.link, EtaMap) and likelihood.link.mean is not None
        is_number = likelihood.has_one_mean and not isinstance(likelihood.family.encoding, Classes)
        return likelihood.response_at is not None or (is_number and not is_given)

    def resid_pearson(self) -> np.ndarray:
        if not self._has_variance:
            raise self._lacks("variance of the response in its A, and so no Pearson residuals", "resid_response")
        variances = rowwise(_variance, self.likelihood, self.predictor)
        with np.errstate(all="ignore"):
            return np.where(variances <= 0, 0, self.resid_response() * np.sqrt(self._sizes / variances))

    def pearson(self) -> float:
        return super().pearson() if self._has_variance else np.nan

    def _hat(self, root: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise self._lacks("hat matrix", "resid_quantile to find unusual rows")

    def _lacks(self, what: str, remedy: str) -> ValueError:
        name = self.likelihood.family.name
        return ValueError(f"This model of family {name} is fitted jointly, and has no {what}. Use {remedy}.")


def _observed(likelihood: JointLikelihood, predictor: Array, data: Array) -> Array:
    t = likelihood.statistic(likelihood.at(predictor), Observation.unpacked(likelihood.family, data))
    return t if likelihood.response_at is None else t[likelihood.response_at]


def _variance(likelihood: JointLikelihood, predictor: Array) -> Array:
    row = likelihood.at(predictor)
    variances = jnp.diagonal(jnp.atleast_2d(cumulant(row.family.A, row.eta, 2)))
    return row.dispersion * variances[likelihood.response_at or 0]
