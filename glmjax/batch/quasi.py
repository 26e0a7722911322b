"""Quasi-likelihood inference for a batch (Lund et al. 2012): the fit, dispersions and degrees of freedom it uses."""

import numpy as np
from scipy import special

from glmjax.batch.diagnose import fit_models
from glmjax.batch.executor import BatchExecutor
from glmjax.batch.hypothesis_tests import ScaledFit, residual_sums
from glmjax.batch.moderation import FEWEST, moderate, trend
from glmjax.batch.outcome import Outcome
from glmjax.batch.statistics import ResidualSums
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import Status

# A response is an outlier if its own dispersion exceeds the one it was given at this level of a chi-square test,
# or by this factor, as that test sees little in a few rows. Both were chosen with `benchmarks.calibration`.
_OUTLIER_LEVEL = 0.01
_OUTLIER_RATIO = 2.5
_OUTLYING_SHAPES = 0.025  # the share of responses whose shapes may be far above the trend without raising it


def quasi_likelihood(executor: BatchExecutor, own_shapes: Outcome) -> ScaledFit:
    """With enough responses, shape parameters are set to their trend and the dispersions are moderated."""
    mean = np.nan_to_num(own_shapes.mean).reshape(executor.stack.m, -1).sum(1)
    abundance = np.arcsinh(mean)
    at_trend = bool(executor.settings.estimated) and own_shapes.informative.sum() >= FEWEST
    full = _refit_at_trend(executor, own_shapes, abundance) if at_trend else own_shapes

    sums = residual_sums(executor, full)
    residual_df = np.where(full.usable, full.df_resid(executor.likelihood) - full.separated_df, np.nan)
    own_df = np.where(full.informative & (residual_df > 0), residual_df, np.nan)
    dispersion = sums.deviance / own_df
    df = residual_df
    is_moderated = np.isfinite(dispersion).sum() >= FEWEST
    if is_moderated:
        dispersion, df = moderate(dispersion, residual_df, abundance)
        dispersion[~full.informative] = np.nan  # an all-zero response has no test

    overdispersion = executor.likelihood.family.facts.overdispersion
    if overdispersion is not None:
        # Under one event a row, the deviance is small whatever the dispersion is. And where the response's own
        # overdispersion is fitted, a small deviance is an accident, such as replicates with equal counts.
        is_floored = (mean < 1) | (overdispersion in executor.settings.estimated and not is_moderated)
        dispersion = np.where(is_floored, np.maximum(dispersion, 1), dispersion)

    # The deviance grows only as the log of a far count, but the variance of an estimate follows Pearson's statistic.
    with np.errstate(all="ignore"):
        own_dispersion = np.maximum(sums.deviance, sums.pearson) / own_df
        ratio = own_dispersion / dispersion
        is_outlier = (ratio > _OUTLIER_RATIO) | (special.chdtrc(own_df, own_df * ratio) < _OUTLIER_LEVEL)
        outlier_df = np.minimum(own_df, _pearson_df(sums, full.nobs))
    return ScaledFit(full, np.where(is_outlier, own_dispersion, dispersion), np.where(is_outlier, outlier_df, df))


def _refit_at_trend(executor: BatchExecutor, own_shapes: Outcome, abundance: np.ndarray) -> Outcome:
    m = executor.stack.m
    shapes = dict(own_shapes.shapes)
    for name in executor.settings.estimated:
        shapes[name] = trend(abundance, shapes[name], own_shapes.informative, _OUTLYING_SHAPES)
    warm = (own_shapes.status != Status.SEPARATED)[:, None]
    with progress_bar(executor.settings.progress, m, "models") as tick:
        full = fit_models(executor, np.arange(m), np.where(warm, own_shapes.inner, np.nan), shapes, tick)
    full.status = np.where(own_shapes.usable, full.status, own_shapes.status)
    return full


def _pearson_df(sums: ResidualSums, nobs: np.ndarray) -> np.ndarray:
    """Satterthwaite's degrees of freedom for S, the sum of squared residuals: 2 S^2 / var(S).

    They are about the number of rows if the residuals are normal, and 2 if one residual outweighs the rest.
    """
    variance = sums.fourth_powers - sums.pearson**2 / nobs
    return np.where(variance > 0, 2 * sums.pearson**2 / variance, np.inf)
