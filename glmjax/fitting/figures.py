"""What every fit reports, for one model or for many."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from glmjax.exponential.joint import JointLikelihood
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values
from glmjax.solver.status import Status


@dataclass
class Figures:
    """The results of one model, or with a first axis, of many. Coefficients are flat, and in the user's coordinates."""

    estimates: np.ndarray  # inf, -inf or NaN for those that have no estimate
    variances: np.ndarray  # unscaled, and given the shape parameters; NaN where they do not hold
    status: Values
    n_iter: Values
    pearson: Values
    nobs: Values
    rank: Values  # the coefficients estimated; under a shrinking penalty, those that are not zero

    def df_resid(self, likelihood: Likelihood) -> Values:
        """Observations less coefficients. Under its canonical link, a vector family has one for each component."""
        per_row = 1 if isinstance(likelihood, JointLikelihood) else likelihood.size or 1
        return np.where(self.status == Status.INVALID, np.nan, self.nobs * per_row - self.rank)[()]

    def dispersion(self, likelihood: Likelihood) -> Values:
        """Pearson's statistic over `df_resid` if the loss has a scale, and otherwise 1."""
        df_resid = self.df_resid(likelihood)
        if not likelihood.has_scale:
            return np.where(np.isnan(df_resid), np.nan, 1)[()]
        return self.pearson / np.where(df_resid > 0, df_resid, np.nan)

    def n_parameters(self, likelihood: Likelihood, n_shapes: int, is_shrunk: bool) -> Values:
        """What AIC and BIC count: the coefficients, a dispersion, and the estimated shapes. NaN if they are shrunk."""
        return self.rank + likelihood.has_scale + n_shapes + (np.nan if is_shrunk else 0)

    def likelihood_dispersion(
        self,
        likelihood: Likelihood,
        best: Values | None,
        is_penalised: bool,
        deviance: Callable[[], Values],
        n_rows: Callable[[], Values],
    ) -> Values:
        """Where the likelihood is evaluated: at the `best` dispersion if there is one, or as in R at deviance / nobs.

        `deviance` and `n_rows` may take a pass over the data, so they are called only if needed.
        """
        if not likelihood.has_scale:
            return np.ones(np.shape(self.nobs))[()]
        if best is not None:
            return best
        if is_penalised:
            return deviance() / self.nobs
        # With a coefficient for each row, the deviance is only rounding error. So the likelihood is unbounded.
        is_exact = (self.df_resid(likelihood) == 0) & (self.nobs == n_rows()) & (self.status == Status.CONVERGED)
        return np.where(is_exact, 0.0, deviance() / self.nobs)[()]

    def standard_errors(self, variances: np.ndarray, shape_root: np.ndarray | None, free: np.ndarray) -> np.ndarray:
        """From scaled `variances`, and what estimated shapes add to them. NaN without an ordinary estimate."""
        if shape_root is not None:
            variances = variances + (shape_root**2).sum(-1)
        errors = np.where(np.isfinite(self.estimates) & free.ravel(), variances, np.nan)
        return np.sqrt(errors, out=errors)


def count_estimated(estimable: np.ndarray, params: np.ndarray, is_shrunk: bool) -> Values:
    """The `rank` of models with these flat coefficients."""
    return (estimable & (params != 0) if is_shrunk else estimable).sum(-1)


def aic(llf: Values, n_parameters: Values) -> Values:
    return -2 * llf + 2 * n_parameters


def bic(llf: Values, n_parameters: Values, nobs: Values) -> Values:
    return -2 * llf + np.log(nobs) * n_parameters
