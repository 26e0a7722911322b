"""One choice, whatever the order of the columns, among the coefficients that collinear columns leave equally good.

It is the one of least length when each column has unit variance: the limit of a vanishing standardised ridge.
"""

import numpy as np

from glmjax.designs.basis import choose_basis
from glmjax.fitting.centring import column_scales
from glmjax.fitting.data import Data
from glmjax.runtime.precision import on_host

_NEGLIGIBLE = 1e-9  # as a share of the length of the standardised coefficients
_ROUNDING = 1e-12  # likewise, how far a sign may be broken, so that the start is sure to satisfy them all
_AT_THRESHOLD = 1 - 1e-5  # the share of its L1 weight that a coefficient's gradient reaches if it could be in use


def lasso_ties(data: Data, params: np.ndarray, slopes: np.ndarray, l1: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients that some solution of a lasso may use, and their signs (Tibshirani, 2013, section 2.2).

    Args:
        data: The training rows.
        params: One solution.
        slopes: The derivative of each row's loss in its linear predictor, which all solutions share.
        l1: Each column's weight in the penalty on the mean loss.
    """
    if data.intercept:  # they average zero at the optimum, and a column far from zero would magnify what is left
        slopes = slopes - data.average(slopes)
    gradient = data.matrix.rmatvec((slopes.T * data.weights).T) / data.total_weight
    thresholds = _AT_THRESHOLD * l1
    tied = data.free & ((params != 0) | (thresholds <= abs(gradient).T).T)
    return tied, tied * (np.sign(np.where(params != 0, params, -gradient)).T * (l1 > 0)).T


def shortest(data: Data, params: np.ndarray, movable: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The shortest coefficients that give the training rows the same linear predictors as `params`.

    Args:
        data: The training rows. The intercept does not count towards the length.
        params: Coefficients, (p,) or (p, k).
        movable: Which of them may change.
        signs: 1 or -1 for each that has to keep that sign or be zero, and 0 for the others.
    """
    part, columns = data.restrict(movable)
    # L-BFGS, which fits a design too wide to factorise, treats all columns alike.
    if part.wide or not len(columns):
        return params
    result = params.copy()
    result[columns] = _shortest(part, params[columns], signs[columns])
    return result


def _shortest(data: Data, params: np.ndarray, signs: np.ndarray) -> np.ndarray:
    with on_host():
        groups = choose_basis(data.matrix, data.weights, data.free, data.devices, np.inf).groups
        if not any(len(span.aliased) for _, span in groups):
            return params
        scales = column_scales(data)
    counted = slice(int(data.intercept), None)
    table = params.reshape(len(params), -1).copy()
    signs = signs.reshape(table.shape)
    for components, span in groups:
        axes, triangle = np.linalg.qr((scales[:, None] * span.null)[counted])
        for component in components if len(span.aliased) else ():
            move = _shortening_move(axes, (scales * table[:, component])[counted], signs[counted, component])
            table[:, component] += span.null @ np.linalg.solve(triangle, move)
    sizes = abs(scales[:, None] * table)
    table[(signs != 0) & (sizes <= _NEGLIGIBLE * np.linalg.norm(sizes[counted]))] = 0  # a lasso's zeros are exact
    return table.reshape(params.shape)


def _shortening_move(axes: np.ndarray, start: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """The z that minimises |start + axes @ z| subject to the signs. The axes are orthonormal."""
    move = -axes.T @ start
    length = np.linalg.norm(start)
    shortfall = -signs * (start + axes @ move)
    if not (shortfall > _NEGLIGIBLE * length).any():
        return move
    from scipy.optimize import nnls

    # The shortest further move that makes up the shortfall: Lawson and Hanson (1974), algorithm LDP.
    system = np.vstack([axes.T * signs, shortfall / length - _ROUNDING])
    target = np.eye(len(system))[-1]
    residual = system @ nnls(system, target)[0] - target
    return move - length * residual[:-1] / residual[-1]
