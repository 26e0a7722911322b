"""Fitting one model: `glm` from a formula, and `fit` from arrays."""

import sys
import warnings
from collections import ChainMap
from collections.abc import Mapping
from typing import Any, Unpack

from glmjax.exponential.family import Family
from glmjax.fitting.estimate import estimate
from glmjax.fitting.penalised import PenalisedPath, UnpenalisedSeparation
from glmjax.fitting.result import Estimate
from glmjax.inference.verification import verify_family
from glmjax.inputs.options import Options, given_options
from glmjax.inputs.problem import Problem, formula_problem, make_problem
from glmjax.inputs.sources import from_arrays, per_row_options
from glmjax.penalties import ElasticNet
from glmjax.results.fit import Fit
from glmjax.results.messages import FitWarning, listing, troubles
from glmjax.runtime.devices import Devices


def glm(formula: str | list[str], data: Any, family: Family | str, **options: Unpack[Options]) -> Fit:
    """Fit a generalized linear model to a data frame.

    Args:
        formula: In formulaic's syntax, such as "y ~ x + C(group)". A vector family may take a list, with
            one formula for each component.
        data: A pandas or polars frame, or a pyarrow dataset, which is streamed. Rows with a missing
            value in any column used are dropped.
        family: A `Family`, or the name of one in `glmjax.families`.
        **options: See `Options`. Those with a value for each row take a column name or an array.

    Example:
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"y": [1, 2, 4, 8], "x": [0, 1, 2, 3]})
        >>> round(float(glm("y ~ x", counts, "poisson").params["x"]), 4)
        0.6931
    """
    problem = formula_problem(formula, data, family, given_options("gj.glm", options), callers_variables())
    return _fitted(problem)


def fit(X: Any, y: Any, family: Family | str, intercept: bool = True, **options: Unpack[Options]) -> Fit:
    """Fit a generalized linear model to a design matrix.

    Args:
        X: An (n, p) NumPy or JAX array, `numpy.memmap`, SciPy sparse matrix or numeric data frame. A vector
            family may take a list, with one design (or None, for an intercept alone) for each component.
        y: The response: (n,), or (n, k) for a vector family. Rows with a missing value are dropped.
        family: A `Family`, or the name of one in `glmjax.families`.
        intercept: Whether to put a column of ones, "Intercept", first.
        **options: See `Options`.

    Example:
        >>> fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], "gaussian").params.round(6).tolist()
        [1.0, 2.0]
    """
    given = given_options("gj.fit", options)
    with Devices(given.get("mesh")).together():
        return _fitted(make_problem(from_arrays(X, y, intercept, per_row_options(given)), family, given))


def callers_variables() -> Mapping[str, Any]:
    """The names that a formula may use besides columns: those visible where the public function was called."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


def start_path(problem: Problem) -> PenalisedPath:
    """Prepare the elastic-net fits of a study."""
    layout, penalty = problem.labels.layout, problem.settings.penalty
    assert isinstance(penalty, ElasticNet)
    factors = penalty.column_factors(layout.names, layout.has_intercept, layout.terms)
    try:
        return PenalisedPath(problem.data, problem.likelihood, problem.settings, factors)
    except UnpenalisedSeparation as error:
        error.args = (
            f"The penalty leaves {listing([layout.names[j] for j in error.columns])} alone, and the response "
            f"{problem.labels.response_name!r} gives them no finite estimate: it is constant, lacks a class, or is "
            "separated by them. Check the response, or give those columns a positive factor.",
        )
        raise


def estimate_problem(problem: Problem) -> Estimate:
    penalty = problem.settings.penalty
    if isinstance(penalty, ElasticNet):
        found = start_path(problem).fit(float(penalty.strength), problem.start)
    else:
        found = estimate(problem.data, problem.likelihood, problem.settings, problem.start)
    verify_family(found, problem.data)
    return found


def _fitted(problem: Problem) -> Fit:
    result = Fit.of(problem, estimate_problem(problem))
    if messages := troubles(result):
        warnings.warn(" ".join(messages), FitWarning, stacklevel=3)
    return result
