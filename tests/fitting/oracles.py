"""Answers that owe nothing to the package: textbook variance functions, NumPy and SciPy."""

import numpy as np
from scipy import optimize, special, stats

LINKS = {
    "identity": (lambda x: x, np.ones_like),
    "log": (np.exp, np.exp),
    "inverse": (lambda x: 1 / x, lambda x: -1 / x**2),
    "logit": (special.expit, lambda x: special.expit(x) * special.expit(-x)),
    "probit": (special.ndtr, stats.norm.pdf),
}
VARIANCES = {"gaussian": np.ones_like, "poisson": lambda m: m, "gamma": np.square, "bernoulli": lambda m: m * (1 - m)}


def scoring_step(X, y, params, family, link, offset=0.0):
    """The Fisher step from `params` in unscaled standard errors, and those errors, with an intercept added."""
    X = np.c_[np.ones(len(y)), X]
    predictor = X @ np.asarray(params) + offset
    mean, rate = (function(predictor) for function in LINKS[link])
    spread = np.sqrt(VARIANCES[family](mean))
    inverse = np.linalg.pinv(X * (rate / spread)[:, None] / (norms := np.linalg.norm(X, axis=0)), rcond=1e-15)
    errors = np.linalg.norm(inverse, axis=1)
    return inverse @ ((y - mean) / spread) / errors, errors / norms


def assert_optimal(fit, X, y, family, link, offset=0.0, tol=1e-7):
    assert fit.converged
    step, errors = scoring_step(X, y, fit.params, family, link, offset)
    assert abs(step).max() < tol * np.sqrt(fit.scale)
    np.testing.assert_allclose(fit.bse, errors * np.sqrt(fit.scale), rtol=1e-6)


def diverging_signs(inequalities, equalities):
    """For each coefficient, whether it can rise and whether it can fall along a direction that never hurts."""
    size = inequalities.shape[1]
    constraints = {"A_ub": -inequalities, "b_ub": np.zeros(len(inequalities)), "bounds": (-1, 1)}
    if len(equalities):
        constraints |= {"A_eq": equalities, "b_eq": np.zeros(len(equalities))}
    return np.array(
        [[optimize.linprog(-sign * unit, **constraints).fun < -1e-7 for sign in (1, -1)] for unit in np.eye(size)]
    )
