"""Likelihood-ratio tests between nested fits, and when the likelihood may be used at all."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd

from glmjax.inference import firth, nested
from glmjax.inference.requests import refuse_robust
from glmjax.inference.rows import deviance_difference
from glmjax.inference.tails import JointTest
from glmjax.results.model import FittedModel
from glmjax.solver.status import Status


def require_likelihood(model: FittedModel, what: str, holds_shape: bool = False) -> None:
    """Refuse likelihood-ratio inference where it would ignore how the model was fitted.

    Args:
        model: The fit.
        what: The subject of the error's sentence.
        holds_shape: Whether the refits keep the shape parameters at their estimates.
    """
    if model.is_shrunk:
        raise ValueError(f"{what} needs maximum-likelihood estimates, but this fit has a penalty. Refit without it.")
    refuse_robust(what, model.record.cov_type)
    if model.record.is_moderated:
        raise ValueError(
            f"{what} would take this model's overdispersion as known, which its batch does not. "
            "Use the batch's test method, or Wald tests."
        )
    if holds_shape and model.estimate.shape_root is not None:
        raise ValueError(
            f"{what} holds the estimated shape parameters fixed, which needs a link on the mean. "
            "Under the canonical link use Wald tests and intervals, or gj.anova."
        )
    if model.estimate.status == Status.MAX_ITER:
        raise ValueError(f"{what} needs the optimum, but the fit did not converge. Raise max_iter.")


def denominator_df(model: FittedModel, test: str) -> float:
    """The residual degrees of freedom for "F", and infinity for "chisq"."""
    if test != "F":
        return np.inf
    if not model.has_scale:
        subject = "a model that is fitted jointly" if model.joint else model.family.name
        raise ValueError(
            f'An F test needs an estimated dispersion of Pearson\'s, which {subject} lacks. Use test="chisq".'
        )
    return model.df_resid


def compare(models: Sequence[FittedModel], test: str | None) -> pd.DataFrame:
    """The table of `anova`: each model is tested against the one before it, with the dispersion of the last."""
    for model in models:
        require_likelihood(model, "anova")
        model.require_rank("anova", exact=True)
    largest = models[-1]
    test = test or ("F" if largest.has_scale else "chisq")
    if test not in ("chisq", "F"):
        raise ValueError(f'test must be "chisq" or "F", not {test!r}.')
    tests = [JointTest.untested(0)]
    for smaller, larger in pairwise(models):
        _check_nested(smaller, larger)
        chi_square = max(_statistic(smaller, larger, largest.scale), 0)
        tests.append(JointTest.of(chi_square, _added(smaller, larger), denominator_df(largest, test)))
    figures = pd.DataFrame([(model.df_resid, model.deviance) for model in models], columns=["df_resid", "deviance"])
    if largest.joint:  # which has no deviance
        figures = figures.drop(columns="deviance").assign(llf=[_highest_llf(model) for model in models])
    elif largest.record.estimated:  # the statistic is not the fall in these deviances, which have their own shapes
        return figures.join(pd.DataFrame(tests)).assign(llf=[model.llf for model in models])
    return figures.join(pd.DataFrame(tests))


def _added(smaller: FittedModel, larger: FittedModel) -> int:
    """How many parameters more the larger model has. A joint model's rank counts its shapes and its dispersion."""
    return int(larger.n_parameters - smaller.n_parameters) if larger.joint else larger.rank - smaller.rank


def _highest_llf(model: FittedModel) -> float:
    """The log-likelihood with any dispersion at its maximum, as a joint model has it. `llf` has it nearby."""
    from scipy.optimize import minimize_scalar  # slow to import

    if not model.has_scale or not np.isfinite(model.llf):
        return model.llf
    near = np.log(model.deviance / model.nobs)
    return -minimize_scalar(lambda u: -model.training.log_likelihood(np.exp(u)), (near - 0.1, near)).fun


def _statistic(smaller: FittedModel, larger: FittedModel, scale: float) -> float:
    if larger.joint and not smaller.joint:
        return np.float64(2 * (larger.llf - _highest_llf(smaller)))
    if larger.record.estimated:  # deviances at different shape parameters cannot be compared
        return np.float64(2 * (larger.llf - smaller.llf))
    if larger.is_firth:
        return _penalised_ratio(smaller, larger, scale)
    estimate = larger.estimate
    data = larger.training.data
    rise = deviance_difference(data, estimate.likelihood, smaller.estimate.predictor, estimate.predictor)
    with np.errstate(all="ignore"):
        return np.float64(rise) / scale


def _penalised_ratio(smaller: FittedModel, larger: FittedModel, scale: float) -> float:
    """The penalty is multiplied by the larger fit's own dispersion, and the statistic is divided by `scale`."""
    if not (larger.scale > 0 and scale > 0):
        return np.nan
    likelihood = firth.PenalisedLikelihood(larger.training, larger.scale)
    return likelihood.nested_ratio(smaller.training) * larger.scale / scale


def _check_nested(smaller: FittedModel, larger: FittedModel) -> None:
    if smaller.joint and not larger.joint:
        raise ValueError("A model that is fitted jointly comes after one that is not. Otherwise compare them by `aic`.")
    if not nested.on_same_rows(smaller.training, larger.training):
        raise ValueError(
            f"The fits are on different rows, responses or weights ({smaller.nobs:,} and {larger.nobs:,} rows). "
            "Drop the rows with missing values first, and fit every model to the same data."
        )
    if _distribution(smaller) != _distribution(larger):
        raise ValueError("The fits have different families, links or shape parameters. Compare them by `aic`.")
    if smaller.is_firth != larger.is_firth:
        raise ValueError("Only some of the fits have Firth's penalty. Give it to all of them, or to none.")
    if _added(smaller, larger) < 0:
        raise ValueError("Give the fits in order, from the smallest model to the largest.")
    if not nested.is_nested(smaller.training, larger.training):
        raise ValueError("The models are not nested: the larger cannot reproduce the smaller. Compare them by `aic`.")


def _distribution(model: FittedModel) -> tuple:
    """What nested models must share: the family, the link and the shape parameters that were not estimated."""
    estimated = (*model.record.estimated, *model.constants)
    bound = {name: value for name, value in model.family_params.items() if name not in estimated}
    known = model.joint.parameters.known if model.joint else ()
    return model.family.facts, model.estimate.likelihood.link, bound, known
