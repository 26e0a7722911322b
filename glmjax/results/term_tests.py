"""The test of each term of a fit, as in R's `drop1`."""

import pandas as pd

from glmjax.inference import firth, nested
from glmjax.inference.tails import JointTest
from glmjax.inference.wald import Untestable
from glmjax.results.likelihood_ratio import denominator_df, require_likelihood
from glmjax.results.model import FittedModel
from glmjax.results.wald import wald_test
from glmjax.runtime.messages import listing, warn


def drop1(model: FittedModel, test: str | None) -> pd.DataFrame:
    """Refit without each term, at the same shape parameters, or test it by Wald."""
    test = test or _default_test(model)
    if test not in ("chisq", "F", "wald"):
        raise ValueError(f'test must be "chisq", "F" or "wald", not {test!r}.')
    tests = _wald_tests(model) if test == "wald" else _likelihood_ratio_tests(model, test)
    return pd.DataFrame(tests, model.layout.droppable, list(JointTest._fields)).astype({"df": int})


def _default_test(model: FittedModel) -> str:
    saved_with_wald_figures = model.is_firth and not model.has_training and not model.is_profiled
    shapes_add_variance = model.estimate.shape_root is not None
    if model.is_shrunk or model.record.is_robust or shapes_add_variance or saved_with_wald_figures:
        return "wald"
    return "chisq"


def _wald_tests(model: FittedModel) -> list[JointTest]:
    tests = []
    untestable = []
    for term in model.layout.droppable:
        try:
            tests.append(wald_test(model, [term], 0.0))
        except Untestable:
            estimable = model.estimate.estimable[model.layout.terms[term]]
            tests.append(JointTest.untested(int(estimable.sum())))
            untestable.append(term)
    if untestable:
        warn(
            f"The tests of {listing(untestable)} are NaN, because the robust covariance rests on too few clusters "
            "or rows for that many coefficients. Test single columns with wald_test."
        )
    return tests


def _likelihood_ratio_tests(model: FittedModel, test: str) -> list[JointTest]:
    require_likelihood(model, "A likelihood-ratio test", holds_shape=True)
    df = denominator_df(model, test)
    columns_of = model.layout.terms
    terms = [columns_of[term] for term in model.layout.droppable]
    statistics = firth.tests if model.is_firth else nested.deviance_tests
    return [
        JointTest.of(chi_square, tested, df) for chi_square, tested in statistics(model.training, model.scale, terms)
    ]
