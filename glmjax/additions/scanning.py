"""Takes some columns through their tests and refits, and sends each that needs it to a single fit."""

from typing import NamedTuple

import numpy as np
from scipy import special

from glmjax.additions import refit
from glmjax.additions.null import Null
from glmjax.additions.refit import Refit
from glmjax.additions.runner import Runner
from glmjax.additions.saddlepoint import log_tails
from glmjax.additions.score import Score, score_after_refit, score_at_fit
from glmjax.batch.executor import put
from glmjax.fitting.data import Data
from glmjax.inference.tails import two_sided
from glmjax.inference.training import Refitter
from glmjax.runtime.arrays import Values
from glmjax.runtime.devices import Devices
from glmjax.solver.status import Status

_NORMAL_WITHIN = 2  # standard deviations, as in SPAtest. Nearer to zero, the saddlepoint's formula is 0 / 0


class Scanned(NamedTuple):
    """The results for some columns."""

    estimate: np.ndarray
    se: np.ndarray
    statistic: np.ndarray
    p_value: np.ndarray
    nobs: np.ndarray
    status: np.ndarray


class Scanner:
    """A fitted model, ready to take up to `count` columns at a time."""

    def __init__(self, fitted: Refitter, devices: Devices, count: int, estimates: bool) -> None:
        self._fitted = fitted
        self._data: Data = fitted.checked_data
        self._settings = fitted.settings.for_refit(self._data.free.size + 1)
        self._estimates = estimates
        null = Null.of(self._data, fitted.estimate, self._settings, np.arange(self._data.matrix.n))
        self._runner = Runner(null, devices, count)

    def scan(self, columns: Values) -> Scanned:
        """Test, and perhaps estimate, each of the (columns, rows) array."""
        runner = self._runner
        scores = runner.map(score_at_fit, columns, np.arange(len(columns)))
        is_plain = np.ones(len(columns), bool)
        if len(incomplete := np.flatnonzero(~scores.is_complete & (scores.nobs > 0))):
            own_scores, is_plain[incomplete] = runner.map(score_after_refit, columns, incomplete)
            put(scores, incomplete, own_scores)
        scores.is_testable[~is_plain] = False
        results = self._finish(runner, columns, scores)
        for position in np.flatnonzero(~is_plain).tolist():
            self._scan_on_own_rows(np.asarray(columns[position], float), results, position)
        return results

    def _scan_on_own_rows(self, column: np.ndarray, results: Scanned, position: int) -> None:
        """For a column whose missing values leave the covariates aliased or separated."""
        used = np.flatnonzero(~np.isnan(column))
        estimate = self._fitted.refit(self._data.subset(used))
        if estimate is None or estimate.mean_on_edge:
            results.status[position] = Status.MAX_ITER if estimate is None else Status.BOUNDARY
        elif np.isfinite(estimate.predictor).any() and estimate.estimable.any():
            runner = Runner(Null.of(self._data, estimate, self._settings, used), Devices(), 1)
            scores = runner.map(score_at_fit, column[None], np.arange(1))
            put(results, np.array([position]), self._finish(runner, column[None], scores))

    def _finish(self, runner: Runner, columns: Values, scores: Score) -> Scanned:
        null = runner.null
        count = len(columns)
        df = np.full(count, np.inf)
        dispersion = np.ones(count)
        if null.likelihood.has_scale:
            # What the column explains is taken out of Pearson's statistic, which makes a linear model's test exact.
            df = scores.nobs - null.rank - 1
            dispersion = np.maximum(scores.pearson - scores.score**2 / scores.information, 0) / df
        is_tested = scores.is_testable & (df > 0)
        statistic = np.where(is_tested, scores.score / np.sqrt(scores.information * dispersion), np.nan)
        p_value = two_sided(statistic, df)
        if len(far := np.flatnonzero((abs(statistic) >= _NORMAL_WITHIN) & np.isfinite(statistic))):
            deviates = special.ndtri_exp(runner.map(log_tails, columns, far, scores, dispersion))
            p_value[far] = np.minimum(two_sided(np.minimum(deviates, 0), df[far, None]).mean(1), 1)

        estimate, variance, pearson = np.full((3, count), np.nan)
        refits = Refit(estimate, variance, pearson, np.where(is_tested, Status.CONVERGED, Status.INVALID))
        if self._estimates:
            self._refit(runner, columns, scores, refits)
        scale = refits.pearson / df if null.likelihood.has_scale else 1
        se = np.sqrt(refits.variance * scale)
        return Scanned(refits.estimate, se, statistic, p_value, scores.nobs, refits.status)

    def _refit(self, runner: Runner, columns: Values, scores: Score, refits: Refit) -> None:
        """Fill in those of `refits` that are CONVERGED so far."""
        likelihood = runner.null.likelihood
        is_tested = refits.status == Status.CONVERGED
        is_separated = is_tested & (scores.separates != 0)
        if len(plain := np.flatnonzero(is_tested & ~is_separated)):
            put(refits, plain, runner.map(refit.by_likelihood, columns, plain, scores))
        separated = np.flatnonzero(is_separated)
        if not likelihood.linear:  # for which there is no Firth's penalty
            refits.estimate[separated] = np.inf * scores.separates[separated]
        elif likelihood.has_scale:  # which a single fit matches to the penalty
            refits.status[separated] = Status.INVALID
        elif len(separated):
            put(refits, separated, runner.map(refit.by_firth, columns, separated, scores))
        refits.status[is_separated & (refits.status == Status.CONVERGED)] = Status.SEPARATED
        for position in np.flatnonzero(is_tested & (refits.status == Status.INVALID)).tolist():
            column = np.asarray(columns[position], float)
            put(refits, position, refit.alone(self._data, runner.null, self._settings, column))
