"""X' W X as products with a design on the host, for more coefficients than a matrix could hold."""

import numpy as np

from glmjax.designs.kernels import Design
from glmjax.solver.conjugate_gradients import Solution, conjugate_gradients, null_part

_MAX_STEPS = 1000
_RTOL = 1e-7
_NULL = 1e-11  # the share of its columns' length that is left of an aliased combination


class Gram:
    """X' W X on flat coefficients.

    Args:
        weights: A number for each row, or a matrix for a vector family.
        free: (p,) or (p, k), the coefficients that it acts on.
    """

    def __init__(self, design: Design, weights: np.ndarray, free: np.ndarray) -> None:
        self._design = design
        self._weights = weights
        self._free = free
        squares = design.diagonal(weights if weights.ndim == 1 else weights.diagonal(axis1=1, axis2=2))
        self._lengths = np.sqrt(np.maximum((squares.T * free.T).T, 0), dtype=float).ravel()

    def predict(self, flat: np.ndarray) -> np.ndarray:
        return self._design.predict(flat.reshape(self._free.shape))

    def rmatvec(self, values: np.ndarray) -> np.ndarray:
        return (self._design.rmatvec(values) * self._free).ravel()

    def _weigh(self, values: np.ndarray) -> np.ndarray:
        return np.einsum("i,i...->i..." if self._weights.ndim == 1 else "iab,ib->ia", self._weights, values)

    def _times(self, flat: np.ndarray) -> np.ndarray:
        return self.rmatvec(self._weigh(self.predict(flat)))

    def solve(self, right: np.ndarray, floor: float = 0, rtol: float = _RTOL) -> Solution:
        """By `conjugate_gradients`, preconditioned by the diagonal. An empty column's coefficient is zero."""
        inverse = np.divide(1, self._lengths**2, out=np.zeros_like(right), where=self._lengths > 0)
        return conjugate_gradients(self._times, lambda residual: inverse * residual, right, rtol, floor, _MAX_STEPS)

    def null_direction(self) -> Solution:
        """A generic direction that changes no row, or zeros. It is not settled if columns are only nearly aliased."""
        scale = np.where(self._lengths > 0, self._lengths, 1)

        def less_recovered(scaled: np.ndarray) -> np.ndarray:
            rounding = np.finfo(float).eps ** 2 * np.sum(scaled**2)
            return scaled - scale * self.solve(self._times(scaled / scale), rounding).values

        def is_null(scaled: np.ndarray) -> bool:
            moves = self.predict(scaled / scale)
            return bool(self._design.sum((moves * self._weigh(moves)).ravel()) <= _NULL**2 * np.sum(scaled**2))

        scaled, is_settled = null_part(self._free.ravel(), less_recovered, is_null)
        return Solution((scaled / scale).reshape(self._free.shape), is_settled)
