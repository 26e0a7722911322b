"""The model without any added column, as the compiled functions of a scan take it."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.designs.kernels import Dense, Shared
from glmjax.exponential.likelihood import Likelihood
from glmjax.fitting.data import Data, Settings
from glmjax.fitting.result import Estimate
from glmjax.fitting.separation import mean_limits
from glmjax.inference.sandwich import whitened
from glmjax.runtime import sizes
from glmjax.runtime.arrays import Values
from glmjax.solver.block import Block
from glmjax.solver.row import Row
from glmjax.solver.state import Limits

_LEAST_INFORMATION = 1e-3  # in whitened coordinates, where a direction has about 1 or none


class Null(NamedTuple):
    """A fitted model in coordinates where its estimate is zero and its information is the identity.

    Attributes:
        block: Its offset is the fitted linear predictor. A row that separation takes to its limit has weight zero.
        free: The columns of the design that are in use. The others are zeros.
        frequency: How many observations each row stands for, separated ones included.
        rows: The weighted terms of each row at the estimate.
        sides: -1 or 1 where the response is the limit of the mean as the linear predictor goes that way, or else 0.
    """

    likelihood: Likelihood
    block: Block
    free: Values
    frequency: Values
    rows: Row
    sides: Values
    rank: Values
    has_intercept: Values
    tol: Values
    max_iter: Values

    @staticmethod
    def of(data: Data, estimate: Estimate, settings: Settings, used: np.ndarray) -> "Null":
        """From an `estimate` on the rows `used` of `data`."""
        assert estimate.root is not None
        likelihood = estimate.likelihood
        n = data.matrix.n
        is_finite = np.isfinite(estimate.predictor)
        predictor = np.full(n, estimate.predictor[is_finite.argmax()])  # any valid one, for the other rows
        predictor[used[is_finite]] = estimate.predictor[is_finite]
        weights = data.weights * np.isin(np.arange(n), used[is_finite])
        values = np.zeros((n, len(data.free)))
        for rows, z in whitened(data.matrix, estimate.root):
            values[rows, : z.shape[2]] = z[:, 0]
        block = Block(Dense(values), data.t, weights, predictor)
        terms = block.rows(likelihood, np.zeros(len(data.free)))
        # The solver's root is from a step before the end, and an explained column must leave no more than rounding.
        information, directions = np.linalg.eigh(block.gram(terms.expected))
        free = information > _LEAST_INFORMATION
        values = values @ (directions / np.sqrt(np.where(free, information, np.inf)))
        by_products = values.size * len(free) <= sizes.SHARED_PRODUCT_CELLS
        lower, upper = mean_limits(likelihood)
        return Null(
            likelihood=likelihood,
            block=block._replace(design=Shared.of(values) if by_products else Dense(values)),
            free=free,
            frequency=data.frequency * np.isin(np.arange(n), used),
            rows=terms,
            sides=1.0 * (data.t == upper) - (data.t == lower),
            rank=np.float64(estimate.estimable.sum()),
            has_intercept=np.bool_(data.intercept),
            tol=np.float64(settings.tol),
            max_iter=np.int32(settings.max_iter),
        )

    def rows_of(self, column: Array) -> Block:
        """The rows in which a column has a value."""
        return self.block._replace(weights=jnp.where(jnp.isnan(column), 0, self.block.weights))

    def nobs(self, column: Array) -> Array:
        """The observations in which a column has a value."""
        return jnp.where(jnp.isnan(column), 0, self.frequency).sum()

    def limits(self, column: Array, watch_drift: bool = True) -> Limits:
        return Limits(self.tol, self.max_iter, self.nobs(column), watch_drift)
