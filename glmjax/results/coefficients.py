"""An estimate's coefficients as they are reported: NaN where aliased, and at their limit where separated."""

import numpy as np

from glmjax.fitting.result import Estimate


def withheld(estimate: Estimate, free: np.ndarray) -> np.ndarray:
    """Which of the `free` coefficients aliasing leaves without an estimate."""
    undetermined = ~estimate.estimable
    if estimate.confounded is not None:
        undetermined = undetermined | estimate.confounded
    return free & undetermined


def limits(estimate: Estimate) -> np.ndarray:
    """inf, -inf or NaN for the coefficients that separation makes diverge, and zero for the others."""
    return np.zeros(estimate.params.shape) if estimate.separation is None else estimate.separation.limits


def reported(estimate: Estimate, free: np.ndarray) -> np.ndarray:
    """The coefficients that a user sees. Those of `Estimate.params` are always finite."""
    at_limit = limits(estimate)
    values = np.where(at_limit != 0, at_limit, estimate.params)
    return np.where(withheld(estimate, free), np.nan, values)
