"""Each fitted row as a distribution: draws from it, and where the observed response falls in it."""

from typing import Any

import numpy as np
import pandas as pd

from glmjax.exponential.encoding import Classes
from glmjax.exponential.family import Family
from glmjax.exponential.joint import JointLikelihood, has_thresholds
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.tilting import log_tail_bounds
from glmjax.fitting.data import Data
from glmjax.inference.requests import check_seed
from glmjax.inference.training import Training
from glmjax.runtime.rowwise import rowwise

_FAR = 700.0  # stands for the infinite eta of a separated row
_COUNT_DIGITS = 6  # to which a proportion times its weight is rounded, to give the count back


def _distributions(
    training: Training, predictor: np.ndarray, scale: float
) -> tuple[Family, np.ndarray, dict[str, np.ndarray]]:
    """The family at each row's shape values, each row's eta, and its dispersion or trials."""
    likelihood = training.likelihood
    family = likelihood.family
    dispersion: Any = scale
    if isinstance(likelihood, JointLikelihood):
        is_known = ~np.isnan(predictor).any(1)
        stand_ins = np.where(is_known[:, None], predictor, training.estimate.predictor)
        eta, shapes, dispersion = rowwise(JointLikelihood.natural_parameters, likelihood, stand_ins)
        eta[~is_known] = np.nan
        family = family(**{name: values if np.ptp(values) else values[0] for name, values in shapes.items()})
    else:
        eta = rowwise(Likelihood.eta, likelihood, predictor)
    return (
        family.prepared(),
        np.where(np.isinf(eta), np.sign(eta) * _FAR, eta),
        _sizes(training.data, family, dispersion),
    )


def _sizes(data: Data, family: Family, dispersion: Any) -> dict[str, np.ndarray]:
    sizes = {"trials": data.trials} if family.encoding.has_trials else {}
    if family.dispersion and not np.all(dispersion > 0):
        raise ValueError(
            "The fit leaves no residual variation to estimate the dispersion from, so its rows have no distribution. "
            "Fit fewer columns or more rows, and check that the response varies."
        )
    if family.dispersion:
        return sizes | {"dispersion": dispersion / data.prior}
    if (data.prior == 1).all():
        return sizes
    if family.facts.trials and (data.trials == 1).all():
        return {"trials": data.prior}  # as in R, the weight of a proportion is its number of trials
    raise ValueError(
        f"With `weights`, the rows of a {family.name} fit have no distribution. "
        "Use freq_weights for repeated rows, and exposure or trials for totals."
    )


def _as_given(training: Training, draws: np.ndarray, trials: np.ndarray | None) -> tuple[np.ndarray, Any]:
    """A family's draws in the form of the fitted response, and the names of their columns."""
    data = training.data
    encoding = training.likelihood.family.encoding
    response = training.problem.source.response
    classes = training.problem.labels.classes
    has_columns = response.ndim == 2 and response.shape[1] > 1
    if isinstance(encoding, Classes) and classes is not None:
        counts = encoding.with_baseline(draws, classes, data.trials)
        if has_columns:
            return counts, classes
        return pd.Index(classes, tupleize_cols=False).to_numpy()[counts.argmax(1)], None
    if trials is data.prior:
        draws = draws / data.prior
    elif classes is not None and (data.trials == 1).all():
        draws = np.array(classes)[draws.astype(int)]
    if has_columns and draws.ndim == 1:
        draws = np.column_stack([draws, data.trials - draws])  # successes and failures
    return draws, getattr(response, "columns", None)


def simulate(training: Training, scale: float, seed: int) -> np.ndarray | pd.Series | pd.DataFrame:
    """A new response for each row, with the labels and in the form of the fitted one."""
    check_seed(seed)
    family, eta, sizes = _distributions(training, training.predictor, scale)
    draws = family.sample(seed, eta, **sizes)
    draws, columns = _as_given(training, draws, sizes.get("trials"))
    if training.index is None:
        return draws
    if draws.ndim == 1:
        return pd.Series(draws, training.index, name=training.problem.labels.response_name)
    return pd.DataFrame(draws, training.index, columns)


def quantile_residuals(training: Training, scale: float, seed: int) -> np.ndarray:
    """The normal quantile of a uniform draw between P(Y < y) and P(Y <= y) (Dunn and Smyth, 1996)."""
    from scipy import special  # slow to import

    check_seed(seed)
    lower, upper = _tail_bounds(training, scale)
    # The spawn key keeps these draws apart from data that the caller made with the same seed.
    shares = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,))).random(lower.shape[1])
    log_shares = np.log([1 - shares, shares])
    log_level = np.logaddexp(*(lower + log_shares))
    log_complement = np.logaddexp(*(upper + log_shares))
    # The smaller of the two has the digits.
    return np.where(log_level < log_complement, 1, -1) * special.ndtri_exp(np.minimum(log_level, log_complement))


def _tail_bounds(training: Training, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """As `log_tail_bounds`, for the training rows."""
    data = training.data
    family = training.likelihood.family
    if has_thresholds(training.likelihood.link) and (data.trials == 1).all():
        chosen = family.encoding.with_baseline(data.y, None).argmax(1)
        position = np.arange(training.means.shape[1]) - chosen[:, None]
        with np.errstate(divide="ignore"):
            logs = np.log(
                [(training.means * side).sum(1) for side in (position < 0, position <= 0, position >= 0, position > 0)]
            )
        return logs[:2], logs[2:]
    if isinstance(family.encoding, Classes) or data.y.ndim == 2:
        other = "resid_response" if isinstance(training.likelihood, JointLikelihood) else "resid_pearson"
        raise ValueError(f"Quantile residuals need one number for each row, unlike {family.name}'s here. Use {other}.")
    family, eta, sizes = _distributions(training, training.estimate.predictor, scale)
    y = (data.y * data.prior).round(_COUNT_DIGITS) if sizes.get("trials") is data.prior else data.y
    return log_tail_bounds(family, y, eta, sizes)
