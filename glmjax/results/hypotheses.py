"""Likelihood-ratio tests: of each term of a fit, and between nested fits."""

import warnings
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from glmjax.inference import firth
from glmjax.inference.rows import deviance_difference
from glmjax.inference.tails import outcome
from glmjax.inference.training import Training
from glmjax.results.coefficients import Coefficients
from glmjax.results.wald import Untestable, wald_test
from glmjax.runtime.messages import FitWarning, listing
from glmjax.solver.status import Status

if TYPE_CHECKING:
    from glmjax.results.fit import Fit


def require_likelihood(fit: "Fit", what: str, holds_shape: bool = False) -> None:
    """Refuse likelihood-ratio inference where it would ignore how the model was fitted."""
    if fit._shrunk:
        raise ValueError(f"{what} needs maximum-likelihood estimates, but this fit has a penalty. Refit without it.")
    if fit._record.cov_type != "nonrobust":
        raise ValueError(
            f"{what} trusts the likelihood and would ignore cov_type={fit._record.cov_type!r}. "
            "Use Wald tests and intervals, or refit without cov_type."
        )
    if holds_shape and fit._estimate.shape_root is not None:
        raise ValueError(
            f"{what} holds the estimated shape parameters fixed, which needs a link on the mean. "
            "Under the canonical link use Wald tests and intervals, or gj.anova."
        )
    if fit.status == Status.MAX_ITER:
        raise ValueError(f"{what} needs the optimum, but the fit did not converge. Raise max_iter.")


def _denominator_df(fit: "Fit", test: str) -> float:
    if test == "F" and not fit.family.dispersion:
        raise ValueError(f'An F test needs an estimated dispersion, which {fit.family.name} lacks. Use test="chisq".')
    return fit.df_resid if test == "F" else np.inf


def _wald_table(fit: "Fit") -> dict[str, dict]:
    layout, table, untestable = fit._labels.layout, {}, []
    for term in layout.droppable:
        try:
            table[term] = dict(wald_test(fit, [term], 0.0))
        except Untestable:
            table[term] = outcome(np.nan, int(fit._estimate.estimable[layout.terms[term]].sum()), np.inf)
            untestable.append(term)
    if untestable:
        warnings.warn(
            f"The tests of {listing(untestable)} are NaN, because the robust covariance rests on too few clusters "
            "or rows for that many coefficients. Test single columns with wald_test.",
            FitWarning,
            stacklevel=4,
        )
    return table


def _deviance_table(fit: "Fit", df: float) -> dict[str, dict]:
    layout = fit._labels.layout
    found = fit._estimate
    data = fit._rows.checked_data
    table = {}
    for term in layout.droppable:
        free = data.free.copy()
        free[layout.terms[term]] = False
        smaller = fit._rows.refit(replace(data, free=free))
        if smaller is None:
            table[term] = outcome(np.nan, int(found.estimable[layout.terms[term]].sum()), df)
            continue
        rise = max(deviance_difference(data, found.likelihood, smaller.predictor, found.predictor), 0)
        with np.errstate(all="ignore"):
            table[term] = outcome(np.float64(rise) / fit.scale, fit.rank - int(smaller.estimable.sum()), df)
    return table


def _penalised_table(fit: "Fit", df: float) -> dict[str, dict]:
    layout = fit._labels.layout
    terms = [layout.terms[term] for term in layout.droppable]
    tests = firth.tests(fit._rows, fit.scale, terms)
    return {term: outcome(*test, df) for term, test in zip(layout.droppable, tests, strict=True)}


def drop1(fit: "Fit", test: str | None) -> pd.DataFrame:
    """Refit without each term, at the same shape parameters, or test it by Wald."""
    plain = not fit._shrunk and fit._record.cov_type == "nonrobust" and fit._estimate.shape_root is None
    if fit._is_firth and fit._training is None and not fit._profiled:  # saved with Wald figures
        plain = False
    test = test or ("chisq" if plain else "wald")
    if test not in ("chisq", "F", "wald"):
        raise ValueError(f'test must be "chisq", "F" or "wald", not {test!r}.')
    if test == "wald":
        table = _wald_table(fit)
    else:
        require_likelihood(fit, "A likelihood-ratio test", holds_shape=True)
        table = (_penalised_table if fit._is_firth else _deviance_table)(fit, _denominator_df(fit, test))
    return pd.DataFrame(list(table.values()), list(table), ["df", "statistic", "p_value"]).astype({"df": int})


def _on_same_rows(small: Training, large: Training) -> bool:
    first, second = small.problem.source, large.problem.source
    # Rows that one fit dropped as incomplete may have been taken out of the other's frame beforehand.
    same_labels = first.index is not None and first.index.equals(second.index)
    columns = ("t", "weights", "frequency")
    same_values = all(np.array_equal(getattr(small.data, name), getattr(large.data, name)) for name in columns)
    return not large.data.devices.any(not (same_values and (same_labels or np.array_equal(first.kept, second.kept))))


def _of_same_model(smaller: "Fit", larger: "Fit") -> bool:
    def described(fit: "Fit") -> tuple:
        bound = {name: value for name, value in fit.family_params.items() if name not in fit._record.estimated}
        return fit.family.facts, fit._estimate.likelihood.link, bound

    return described(smaller) == described(larger)


def _reproduces(large: Training, small: Training) -> bool:
    """Whether the larger design gives any linear predictor of the smaller one, judged by a generic one."""
    matrix = small.checked_data.matrix
    lengths = np.sqrt(small.data.devices.sum(matrix.total(lambda _, x: (x**2).sum(0))))
    generic = np.random.default_rng(0).uniform(1, 2, len(lengths)) / np.where(lengths > 0, lengths, 1)
    predictor = matrix.times((small.found.estimable.T * generic).T)
    return large.spans(predictor) and large.spans(small.data.offset - large.data.offset)


def _check_nested(smaller: "Fit", larger: "Fit") -> None:
    small, large = smaller._rows, larger._rows
    if not _on_same_rows(small, large):
        raise ValueError(
            f"The fits are on different rows, responses or weights ({smaller.nobs:,} and {larger.nobs:,} rows). "
            "Drop the rows with missing values first, and fit every model to the same data."
        )
    if not _of_same_model(smaller, larger):
        raise ValueError("The fits have different families, links or shape parameters. Compare them by `aic`.")
    if smaller._is_firth != larger._is_firth:
        raise ValueError("Only some of the fits have Firth's penalty. Give it to all of them, or to none.")
    if smaller.rank > larger.rank:
        raise ValueError("Give the fits in order, from the smallest model to the largest.")
    if not large.data.wide and not _reproduces(large, small):
        raise ValueError("The models are not nested: the larger cannot reproduce the smaller. Compare them by `aic`.")


def _penalised_ratio(smaller: "Fit", larger: "Fit", scale: float) -> np.float64:
    """The penalty is multiplied by the larger fit's own dispersion, and the statistic is divided by `scale`."""
    if not (larger.scale > 0 and scale > 0):
        return np.float64(np.nan)
    likelihood = firth.PenalisedLikelihood(larger._rows, larger.scale)
    return np.float64(likelihood.nested_ratio(smaller._rows) * larger.scale / scale)


def anova(*fits: "Fit", test: str | None = None) -> pd.DataFrame:
    """Compare nested fits to the same rows, each with the one before it.

    Args:
        *fits: Two or more, from the smallest model to the largest.
        test: "chisq", or "F", which is the default if the dispersion is estimated. The largest model's is used.

    Returns:
        A row for each fit, with `df_resid`, `deviance`, `df`, `statistic` and `p_value`. If shape parameters
        are estimated, each model has its own, and the statistic is the likelihood ratio. For Firth fits it is the
        penalised likelihood ratio, with the larger fit's penalty in both.
    """
    if len(fits) < 2 or not all(isinstance(fit, Coefficients) for fit in fits):
        raise ValueError("anova compares two or more fits. For the terms of one, use fit.drop1().")
    for fit in fits:
        require_likelihood(fit, "anova")
    largest = fits[-1]
    test = test or ("F" if largest.family.dispersion else "chisq")
    if test not in ("chisq", "F"):
        raise ValueError(f'test must be "chisq" or "F", not {test!r}.')
    tests: list[dict[str, float]] = [outcome(np.nan, 0, np.inf)]
    for smaller, larger in pairwise(fits):
        _check_nested(smaller, larger)
        if larger._record.estimated:
            gained = np.float64(2 * (larger.llf - smaller.llf))
        elif larger._is_firth:
            gained = _penalised_ratio(smaller, larger, largest.scale)
        else:
            found = larger._estimate
            rise = deviance_difference(
                larger._rows.data, found.likelihood, smaller._estimate.predictor, found.predictor
            )
            with np.errstate(all="ignore"):
                gained = np.float64(rise) / largest.scale
        tests.append(outcome(max(gained, 0), larger.rank - smaller.rank, _denominator_df(largest, test)))
    rows = [{"df_resid": fit.df_resid, "deviance": fit.deviance} | row for fit, row in zip(fits, tests, strict=True)]
    return pd.DataFrame(rows)
