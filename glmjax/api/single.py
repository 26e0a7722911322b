"""Fitting one model: `glm` from a formula, and `fit` from arrays."""

import sys
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Never

from jax.sharding import Mesh
from numpy.typing import ArrayLike, DTypeLike

from glmjax.exponential.family import Family
from glmjax.exponential.link import Link
from glmjax.fitting.errors import NearlyAliased, UnpenalisedSeparation
from glmjax.fitting.penalised import fit_model
from glmjax.fitting.result import Estimate
from glmjax.inference.verification import verify_family
from glmjax.inputs.options import CovType, Options, Solver
from glmjax.inputs.problem import Problem, array_problem, formula_problem
from glmjax.penalties import Penalty
from glmjax.results.fit import Fit, model_of
from glmjax.results.troubles import troubles
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.sizes import MAX_HESSIAN
from glmjax.tables.row_values import PerRow


def glm(
    formula: str | list[str],
    data: Any,
    family: Family | str,
    *,
    link: str | Link | None = None,
    offset: PerRow | None = None,
    exposure: PerRow | None = None,
    weights: PerRow | None = None,
    freq_weights: PerRow | None = None,
    trials: PerRow | None = None,
    solver: Solver = "newton",
    penalty: Penalty | None = None,
    cov_type: CovType = "nonrobust",
    groups: PerRow | None = None,
    start_params: ArrayLike | Mapping[str, float] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    **unknown: Never,
) -> Fit:
    """Fit a generalized linear model to a data frame.

    An option with a value for each row takes a column's name, an array or one number.

    Args:
        formula: In formulaic's syntax, such as "y ~ x + C(group)". Factors after a | are absorbed, as in
            "y ~ x | firm + year". A list has a formula for each predictor. The left side of a later one names its
            parameter, as in ["y ~ x", "alpha ~ z"], and without one they go in order.
        data: A pandas or polars frame, or a pyarrow dataset, which is streamed. Rows with a missing
            value in any column used are dropped.
        family: A `Family`, or the name of one in `glmjax.families`.
        link: A name such as "log" or "probit", a `Link`, or "canonical". By default the family's own.
        offset: Added to the linear predictor, or to the first of several parameters'.
        exposure: Multiplies the mean under a log link, or the hazard under cloglog. Its log is added to the offset.
        weights: Prior weights, as in R: a row's variance is divided by its weight.
        freq_weights: How many identical observations each row stands for.
        trials: The number of trials behind each count of successes.
        solver: "newton", "lbfgs" or an optax optimizer. Above 4,096 coefficients that cannot be absorbed,
            L-BFGS stands in for Newton.
        penalty: Such as `ElasticNet(0.1)` or `Firth()`.
        cov_type: "nonrobust", the sandwich estimators "HC0" to "HC3", or "cluster".
        groups: Each row's cluster, with `cov_type="cluster"`. A list of columns clusters in several ways.
        start_params: Coefficients to start from, the intercept first, or labelled by column.
        max_iter: By default 100 for Newton, 2,000 for L-BFGS or Firth, and 10,000 for another optimizer.
        tol: Stop within this many standard errors of the optimum. By default 1e-8, or 1e-3 in float32.
        dtype: The precision of the passes over the rows: float64, the default, or float32.
        mesh: Devices to split the rows over.
        progress: Whether to show a bar. By default it shows for long work, on a terminal or in a notebook.
        **unknown: Any other keyword is an error, which names the nearest option.

    Returns:
        The fitted model. If it has no ordinary optimum, its `status` says so, and a `FitWarning` why.

    Example:
        >>> import pandas as pd
        >>> counts = pd.DataFrame({"y": [1, 2, 4, 8], "x": [0, 1, 2, 3]})
        >>> round(float(glm("y ~ x", counts, "poisson").params["x"]), 4)
        0.6931
    """
    options = Options.of("gj.glm", locals(), unknown)
    return _fitted(formula_problem(formula, data, family, options, callers_variables(), absorbs=True))


def fit(
    X: Any,
    y: Any,
    family: Family | str,
    intercept: bool = True,
    *,
    link: str | Link | None = None,
    offset: PerRow | None = None,
    exposure: PerRow | None = None,
    weights: PerRow | None = None,
    freq_weights: PerRow | None = None,
    trials: PerRow | None = None,
    solver: Solver = "newton",
    penalty: Penalty | None = None,
    cov_type: CovType = "nonrobust",
    groups: PerRow | None = None,
    start_params: ArrayLike | Mapping[str, float] | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    **unknown: Never,
) -> Fit:
    """Fit a generalized linear model to a design matrix.

    An option with a value for each row takes an array or one number.

    Args:
        X: An (n, p) NumPy or JAX array, `numpy.memmap`, SciPy sparse matrix or numeric data frame. A vector
            family may take a list, with one design (or None, for an intercept alone) for each component. A dict
            has one for each of several parameters, as in {"mean": X, "alpha": Z}.
        y: The response: (n,), or (n, k) for a vector family. Rows with a missing value are dropped.
        family: A `Family`, or the name of one in `glmjax.families`.
        intercept: Whether to put a column of ones, "Intercept", first.
        link: A name such as "log" or "probit", a `Link`, or "canonical". By default the family's own.
        offset: Added to the linear predictor, or to the first of several parameters'.
        exposure: Multiplies the mean under a log link, or the hazard under cloglog. Its log is added to the offset.
        weights: Prior weights, as in R: a row's variance is divided by its weight.
        freq_weights: How many identical observations each row stands for.
        trials: The number of trials behind each count of successes.
        solver: "newton", "lbfgs" or an optax optimizer. Above 4,096 coefficients, L-BFGS stands in for Newton.
        penalty: Such as `ElasticNet(0.1)` or `Firth()`.
        cov_type: "nonrobust", the sandwich estimators "HC0" to "HC3", or "cluster".
        groups: Each row's cluster, with `cov_type="cluster"`. A list of columns clusters in several ways.
        start_params: Coefficients to start from, the intercept first, or labelled by column.
        max_iter: By default 100 for Newton, 2,000 for L-BFGS or Firth, and 10,000 for another optimizer.
        tol: Stop within this many standard errors of the optimum. By default 1e-8, or 1e-3 in float32.
        dtype: The precision of the passes over the rows: float64, the default, or float32.
        mesh: Devices to split the rows over.
        progress: Whether to show a bar. By default it shows for long work, on a terminal or in a notebook.
        **unknown: Any other keyword is an error, which names the nearest option.

    Returns:
        The fitted model. If it has no ordinary optimum, its `status` says so, and a `FitWarning` why.

    Example:
        >>> fit([[0.0], [1.0], [2.0]], [1.0, 3.0, 5.0], "gaussian").params.round(6).tolist()
        [1.0, 2.0]
    """
    options = Options.of("gj.fit", locals(), unknown)
    with Devices(mesh).together():
        return _fitted(array_problem(X, y, family, intercept, options))


def callers_variables() -> Mapping[str, Any]:
    """The names that a formula may use besides columns: those visible where the public function was called."""
    frame = sys._getframe(2)
    return ChainMap(dict(frame.f_locals), frame.f_globals)


@contextmanager
def naming_columns(problem: Problem) -> Iterator[None]:
    """Put the names of the columns and of the response in an error that has only positions."""
    try:
        yield
    except UnpenalisedSeparation as error:
        names = [problem.labels.layout.names[j] for j in error.columns]
        error.args = (
            f"The penalty leaves {listing(names)} alone, and the response {problem.labels.response_name!r} gives "
            "them no finite estimate: it is constant, lacks a class, or is separated by them. Check the response, or "
            "give those columns a positive factor.",
        )
        raise
    except NearlyAliased as error:
        names = [problem.labels.layout.names[j] for j in error.columns]
        error.args = (
            f"The columns {listing(names)} are so nearly combinations of one another that a fit of more than "
            f"{MAX_HESSIAN:,} coefficients, which has no Hessian, cannot tell whether they are determined. Centre "
            "columns such as years, timestamps and their powers, absorb large factors as in y ~ x | firm, or pass "
            "penalty=gj.ElasticNet(...).",
        )
        raise


def estimate_problem(problem: Problem) -> Estimate:
    """Fit, and check a user's family at the fitted values."""
    with naming_columns(problem):
        estimate = fit_model(problem.data, problem.likelihood, problem.settings, problem.start)
    verify_family(estimate, problem.data)
    return estimate


def _fitted(problem: Problem) -> Fit:
    result = Fit.of(problem, estimate_problem(problem))
    if messages := troubles(model_of(result)):
        warn(" ".join(messages))
    return result
