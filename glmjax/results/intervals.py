"""Each coefficient's own test and confidence interval: Wald's, or from the profile of the likelihood."""

from typing import Literal, NamedTuple

import numpy as np

from glmjax.inference import profile
from glmjax.inference.requests import check_interval_method
from glmjax.inference.tails import critical_value, two_sided, upper_tail
from glmjax.results.likelihood_ratio import require_likelihood
from glmjax.results.model import FittedModel
from glmjax.runtime.messages import warn

TOO_LARGE_TO_PROFILE = (
    "This Firth fit is too large to profile by default, so its p-values and intervals are Wald's, which are "
    'conservative for a column that nearly separates the data. drop1() and conf_int(method="profile") use the '
    "penalised likelihood, at any cost."
)


class CoefficientTests(NamedTuple):
    """The tests that each coefficient is zero. `name` is that of the statistic."""

    name: str
    statistics: np.ndarray
    p_values: np.ndarray


def coefficient_tests(model: FittedModel) -> CoefficientTests:
    """By a likelihood ratio if the model is profiled, and otherwise by Wald."""
    df = model.df_test
    if model.is_profiled:
        ratios = model.profile_ratios
        return CoefficientTests("chi-square" if np.isinf(df) else "F", ratios, upper_tail(ratios, 1, df))
    tvalues = model.tvalues
    return CoefficientTests("z" if np.isinf(df) else "t", tvalues, two_sided(tvalues, df))


def default_interval(model: FittedModel) -> Literal["wald", "profile"]:
    return "profile" if model.is_profiled else "wald"


def warn_if_too_large_to_profile(model: FittedModel) -> None:
    if model.could_be_profiled and not model.is_profiled:
        warn(TOO_LARGE_TO_PROFILE)


def confidence_limits(model: FittedModel, alpha: float, method: str) -> np.ndarray:
    """The lower and upper limit of each flat coefficient."""
    check_interval_method(method)
    standard_errors = model.standard_errors()  # or the reason that there are none, which holds for a profile too
    if method == "wald":
        margins = np.outer(standard_errors, [-1, 1]) * critical_value(alpha, model.df_test)
        return model.estimate.params.reshape(-1, 1) + margins
    if model.record.is_moderated:
        return model.profile_limits(alpha)
    require_likelihood(model, "A profile interval", holds_shape=True)
    if model.is_firth:
        return model.profile_limits(alpha)
    wanted = model.shown.mask.ravel() & ~model.is_absorbed
    limits = profile.intervals(model.training, model.is_regular, wanted, critical_value(alpha, np.inf), model.scale)
    if model.scale > 0 and np.isnan(limits[model.is_regular & wanted]).any():
        warn("Some limits are NaN, because refits with the coefficient held near them did not converge.")
    return limits
