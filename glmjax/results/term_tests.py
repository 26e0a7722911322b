"""The test of each term of a fit, as in R's `drop1`."""

from typing import NamedTuple

import numpy as np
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
    terms = _terms(model)
    if test == "wald":  # absorbed effects have no covariance
        terms = [term for term in terms if not model.is_absorbed[term.cells.ravel()].any()]
    elif not model.has_training:
        raise ValueError('A loaded model has no training rows to refit. Use drop1("wald"), or fit it again.')
    tests = _wald_tests(model, terms) if test == "wald" else _likelihood_ratio_tests(model, terms, test)
    index = pd.Index([each.name for each in terms])
    if model.joint and model.shown.components:
        index = pd.MultiIndex.from_arrays([[each.parameter for each in terms], index])
    return pd.DataFrame(tests, index, list(JointTest._fields)).astype({"df": int})


class _Term(NamedTuple):
    """A term of one of a joint model's several predictors, or else of all."""

    name: str
    parameter: str | None
    cells: np.ndarray  # a mask in the shape of the coefficients


def _terms(model: FittedModel) -> list[_Term]:
    layout = model.layout
    columns_of = layout.terms
    shown = model.shown
    terms = []
    for parameter in shown.components if model.joint and shown.components else [None]:
        own = (shown if parameter is None else shown.only(parameter)).mask
        for name in layout.droppable if parameter is None else layout.droppable_among(own.sum(1) > 0):
            cells = np.zeros_like(own)
            cells[columns_of[name]] = own[columns_of[name]]
            terms.append(_Term(name, parameter, cells.reshape(model.free.shape)))
    return terms


def _default_test(model: FittedModel) -> str:
    saved_with_wald_figures = model.is_firth and not model.has_training and not model.is_profiled
    shapes_add_variance = model.estimate.shape_root is not None
    distrusts_likelihood = model.record.is_robust or model.record.is_moderated
    lacks_rank = model.has_rank and not model.has_exact_rank
    if model.is_shrunk or distrusts_likelihood or shapes_add_variance or saved_with_wald_figures or lacks_rank:
        return "wald"
    return "chisq"


def _wald_tests(model: FittedModel, terms: list[_Term]) -> list[JointTest]:
    tests = []
    untestable = []
    for term in terms:
        try:
            tests.append(wald_test(model, [term.name], 0.0, term.parameter))
        except Untestable:
            estimable = model.estimate.estimable[term.cells]
            tests.append(JointTest.untested(int(estimable.sum())))
            untestable.append(term.name)
    if untestable:
        warn(
            f"The tests of {listing(untestable)} are NaN, because the robust covariance rests on too few clusters "
            "or rows for that many coefficients. Test single columns with wald_test."
        )
    return tests


def _likelihood_ratio_tests(model: FittedModel, terms: list[_Term], test: str) -> list[JointTest]:
    require_likelihood(model, "A likelihood-ratio test", holds_shape=True)
    model.require_rank("A likelihood-ratio test", exact=True)
    df = denominator_df(model, test)
    statistics = firth.tests if model.is_firth else nested.deviance_tests
    cells = [np.flatnonzero(term.cells).tolist() for term in terms]
    return [
        JointTest.of(chi_square, tested, df) for chi_square, tested in statistics(model.training, model.scale, cells)
    ]
