"""Profile-likelihood confidence intervals."""

from dataclasses import replace

import numpy as np

from glmjax.results.rows import deviance_difference
from glmjax.results.training import Training

_DOUBLINGS = 12  # of the Wald distance, before a limit is taken to be infinite


def intervals(training: Training, se: np.ndarray, critical: float, scale: float) -> np.ndarray:
    """For each flat coefficient, the values at which the deviance has risen by scale * critical^2."""
    training.checked_data  # noqa: B018
    limits = np.full((len(se), 2), np.nan)
    for j in np.flatnonzero(se > 0):
        limits[j] = [_limit(training, int(j), side * se[j], critical, scale) for side in (-1, 1)]
    return limits


def _limit(training: Training, j: int, unit: float, critical: float, scale: float) -> float:
    from scipy.optimize import brentq

    data, found = training.data, training.found
    assert found.root is not None
    chosen = (np.arange(found.params.size) == j).reshape(found.params.shape)
    column, centre = data.matrix.times(chosen.astype(float)), found.params.ravel()[j]
    # To first order the other coefficients follow their regression on this one.
    follow = (found.root @ found.root[j] / (found.root[j] @ found.root[j])).reshape(chosen.shape)

    def excess(distance: float) -> float:
        if distance == 0:
            return -critical
        held = replace(data, offset=data.offset + (centre + distance * unit) * column, free=found.estimable & ~chosen)
        other = training.refit(held, (found.params + distance * unit * follow) * ~chosen)
        if other is None:
            return critical  # no valid model has this value
        rise = deviance_difference(data, found.model, other.predictor, found.predictor)
        return float(np.sqrt(max(rise, 0) / scale) - critical)

    near = 0.0
    for far in 1.2 * critical * 2.0 ** np.arange(_DOUBLINGS):
        if excess(far) > 0:
            return float(centre + unit * brentq(excess, near, far, xtol=1e-9))
        near = far
    return float(np.copysign(np.inf, unit))
