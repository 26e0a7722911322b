"""`path`: elastic-net fits at many strengths."""

import warnings
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import pandas as pd

from glmjax.api.single import callers_variables, start_path, verify_family
from glmjax.exponential.family import Family
from glmjax.fitting.penalised import PenalisedPath
from glmjax.fitting.result import Estimate
from glmjax.inputs.agreement import require_same
from glmjax.inputs.options import Options, given_options
from glmjax.inputs.problem import Problem, formula_problem, make_problem
from glmjax.inputs.sources import from_arrays, per_row_options
from glmjax.penalties import ElasticNet
from glmjax.results.coefficients import withheld
from glmjax.results.fit import Fit
from glmjax.results.messages import FitWarning, listing
from glmjax.runtime.devices import Devices
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import Status

_DEFAULT_COUNT = 50
_TROUBLES = {
    Status.MAX_ITER: "did not converge. Raise max_iter, or use larger strengths.",
    Status.BOUNDARY: "have a mean or a shape parameter at the edge of its range.",
    Status.SEPARATED: "are separated, so some estimates are infinite. Leave out strength 0.",
}


class Path:
    """Elastic-net fits at several strengths. `path[i]` is the `Fit` at `strengths[i]`.

    Attributes:
        strengths: In the order given, or by default from the largest down.
        names: The design's columns.
        params: A row for each strength, the intercept first; a DataFrame, or (s, p, k) for a vector family.
        status, n_iter: Series by strength.
    """

    def __init__(self, problem: Problem, strengths: np.ndarray, found: list[Estimate]) -> None:
        self._problem, self._found, self.strengths = problem, found, strengths
        self._index = pd.Index(strengths, name="strength")
        self.names = list(problem.labels.layout.names)
        params = np.stack([_reported(each, problem.data.free) for each in found])
        self.params: Any = pd.DataFrame(params, self._index, self.names) if params.ndim == 2 else params
        self.status = pd.Series([each.status for each in found], self._index, dtype=object)
        self.n_iter = pd.Series([each.n_iter for each in found], self._index)

    def __len__(self) -> int:
        return len(self.strengths)

    def __repr__(self) -> str:
        return f"<Path of {len(self)} strengths from {self.strengths[0]:.3g} to {self.strengths[-1]:.3g}>"

    def __getitem__(self, position: int) -> Fit:
        """The model at one position of the path, to predict with or to save."""
        if not isinstance(position, Integral):
            raise TypeError(f"A path is indexed by one position, such as 0 or -1, not by {position!r}.")
        found, problem, strength = self._found[position], self._problem, float(self.strengths[position])
        assert isinstance(problem.settings.penalty, ElasticNet)
        penalty = replace(problem.settings.penalty, strength=strength) if strength else None
        if not len(found.predictor):
            found = replace(found, predictor=problem.data.matrix.times(found.params) + problem.data.offset)
        return Fit.of(replace(problem, settings=replace(problem.settings, penalty=penalty)), found)

    @property
    def converged(self) -> pd.Series:
        """By strength, whether the fit reached an ordinary optimum."""
        return self.status == Status.CONVERGED

    @cached_property
    def deviance(self) -> pd.Series:
        """By strength, the deviance of the training rows."""
        return pd.Series([self[position].deviance for position in range(len(self))], self._index)


def _reported(found: Estimate, free: np.ndarray) -> np.ndarray:
    """The coefficients as a `Fit` shows them: NaN where aliased, and infinite where separated."""
    limits = 0 if found.separation is None else found.separation.limits
    return np.where(withheld(found, free), np.nan, np.where(limits != 0, limits, found.params))


def response_and_frame(X: Any, y: Any, data: Any) -> tuple[Any, Any]:
    """`y` and `data`, allowing for `glm`'s order of arguments, in which a formula's frame comes second."""
    first = X[0] if isinstance(X, list) and X else X
    return (None, y) if isinstance(first, str) and data is None else (y, data)


def path_problem(
    caller: str,
    X: Any,
    y: Any,
    family: Any,
    penalty: ElasticNet,
    intercept: bool,
    data: Any,
    options: Mapping[str, Any],
    context: Mapping[str, Any],
    reserved: Collection[str] = (),
) -> Problem:
    """Check the arguments that `path` and `cross_validate` share."""
    given = given_options(caller, options, refused=("penalty", "cov_type", "groups", "start_params"))
    given["penalty"] = penalty
    if data is None:
        if y is None or family is None:
            raise ValueError(f"Call {caller}(X, y, family), or {caller}(formula, data=frame, family=family).")
        return make_problem(from_arrays(X, y, intercept, per_row_options(given)), family, given)
    if (y is None) == (family is None) or intercept is not True:
        raise ValueError(f"With data, call {caller}(formula, data=frame, family=family): the formula says the rest.")
    return formula_problem(X, data, y if family is None else family, given, context, reserved)


def _listed_strengths(given: Any) -> np.ndarray:
    strengths = np.array(given, ndmin=1)
    numbers = strengths.ndim == 1 and len(strengths) and strengths.dtype.kind in "iuf"
    if not numbers or not (np.isfinite(strengths) & (strengths >= 0)).all():
        raise ValueError("strengths must be a list of finite numbers that are not negative, or how many to take.")
    return strengths.astype(float)


def _default_strengths(fitter: PenalisedPath, count: int) -> np.ndarray:
    if count < 2:
        raise ValueError(f"strengths={count} would be a count. For one strength, pass a list, as in [{count}].")
    # As in glmnet, ridge starts where a lasso share of a thousandth would set every coefficient to zero.
    largest = fitter.largest_strength() / max(fitter.l1_ratio, 1e-3)
    if not np.isfinite(largest):
        raise ValueError("Coefficients of zero give no valid mean to start from. Add an intercept, or list strengths.")
    if largest == 0:
        raise ValueError("No penalised column bears on the response, so there is no path. Check that both vary.")
    smallest = 1e-2 if fitter.data.n_rows < len(fitter.data.free) else 1e-4
    return largest * np.geomspace(1, smallest * (1e-2 if fitter.l1_ratio < 1e-3 else 1), count)


def follow(problem: Problem, strengths: Any) -> tuple[np.ndarray, list[Estimate]]:
    """The strengths, given as to `path`, and the estimate at each."""
    fitter = start_path(replace(problem, settings=replace(problem.settings, progress=False)))
    if strengths is None or isinstance(strengths, Integral):
        strengths = _default_strengths(fitter, _DEFAULT_COUNT if strengths is None else int(strengths))
    strengths = _listed_strengths(strengths)
    order, found = np.argsort(-strengths, kind="stable"), {}
    with progress_bar(problem.settings.progress, len(strengths), "strengths") as tick:
        for position, latest in zip(order, fitter.follow(strengths[order].tolist()), strict=True):
            # A path must not hold s x n numbers, but only the predictor says where separated rows went.
            found[position] = latest if latest.separation else replace(latest, predictor=np.empty(0))
            tick(1)
    verify_family(latest)
    return strengths, [found[position] for position in range(len(strengths))]


def warn_of_troubles(whole: Path, others: Sequence[Estimate] = ()) -> None:
    """One warning for a path and the other fits that went with it, at the line that called our caller."""
    counts = Counter(each.status for each in (*whole._found, *others))
    messages = [
        f"{counts[status]} of {counts.total()} fits {words}" for status, words in _TROUBLES.items() if counts[status]
    ]
    lost = np.any([withheld(each, whole._problem.data.free) for each in whole._found], axis=0)
    if aliased := [name for name, flags in zip(whole.names, lost, strict=True) if flags.any()]:
        messages.append(
            f"The columns {listing(aliased)} are aliased where they are not penalised, so their estimates are NaN "
            "there. Remove them, or penalise them."
        )
    if messages:
        warnings.warn(" ".join(messages), FitWarning, stacklevel=3)


def path(
    X: Any,
    y: Any = None,
    family: Family | str | None = None,
    strengths: Any = None,
    l1_ratio: float = 1.0,
    *,
    intercept: bool = True,
    data: Any = None,
    factors: Any = None,
    standardize: bool = False,
    **options: Unpack[Options],
) -> Path:
    """Fit an elastic net at many strengths, each from the one before.

    Args:
        X: A design as for `fit`, or a formula.
        y: The response, or a formula's frame unless that is passed as `data`.
        family: A `Family` or its name.
        strengths: A list of them, or how many to take. By default 50, evenly on a log scale, from the least
            that sets every penalised coefficient to zero down to 1e-4 of that (1e-2 with more columns than rows).
        l1_ratio, factors, standardize: As for `ElasticNet`.
        intercept: Whether to put an unpenalised column of ones first.
        data: The frame for a formula.
        **options: Those of `fit`, but for `penalty`, `cov_type`, `groups` and `start_params`.
    """
    penalty = ElasticNet(1.0, l1_ratio, factors, standardize)
    y, data = response_and_frame(X, y, data)
    with Devices(given_options("gj.path", options).get("mesh")).together():
        problem = path_problem("gj.path", X, y, family, penalty, intercept, data, options, callers_variables())
        require_same(problem.data.devices, "strengths", strengths)
        whole = Path(problem, *follow(problem, strengths))
    warn_of_troubles(whole)
    return whole
