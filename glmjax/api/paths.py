"""`path`: penalised fits at many strengths."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any, Never

import numpy as np
import pandas as pd
from jax.sharding import Mesh
from numpy.typing import DTypeLike

from glmjax.api.many_paths import for_each_response, is_for_many
from glmjax.api.single import callers_variables, naming_columns
from glmjax.exponential.family import Family
from glmjax.exponential.link import Link
from glmjax.fitting.errors import Unfittable
from glmjax.fitting.penalised import LEAST_SPARSE_SHARE, PenalisedPath
from glmjax.fitting.result import Estimate
from glmjax.inference.verification import verify_family
from glmjax.inputs.agreement import require_same
from glmjax.inputs.options import Options, Solver
from glmjax.inputs.problem import Problem, array_problem, formula_problem
from glmjax.penalties import ElasticNet, Penalty, Shrinkage
from glmjax.results.by_response import ByResponse
from glmjax.results.fit import Fit
from glmjax.runtime.devices import Devices
from glmjax.runtime.messages import listing, warn
from glmjax.runtime.progress import progress_bar
from glmjax.solver.status import Status
from glmjax.tables.row_values import PerRow

_DEFAULT_COUNT = 50
# The last of the default strengths over the first, as in glmnet.
_SHALLOW = 1e-2  # with more columns than rows
_DEEP = 1e-4
_RIDGE_FACTOR = 1e-2  # ridge starts far higher, and so goes further
_TROUBLES = {
    Status.MAX_ITER: "did not converge. Raise max_iter, or use larger strengths.",
    Status.BOUNDARY: "have a mean or a shape parameter at the edge of its range.",
    Status.SEPARATED: "are separated, so some estimates are infinite. Leave out strength 0.",
}


class Path:
    """Penalised fits at several strengths. `path[i]` is the `Fit` at `strengths[i]`.

    Attributes:
        strengths: In the order given, or by default from the largest down.
        names: The design's columns.
        params: A row for each strength, the intercept first; a DataFrame, or (s, p, k) for a vector family.
        status, n_iter: Series by strength.
    """

    def __init__(self, problem: Problem, strengths: np.ndarray, estimates: list[Estimate]) -> None:
        self._problem = problem
        self._estimates = estimates
        self.strengths = strengths
        self._index = pd.Index(strengths, name="strength")
        self.names = list(problem.labels.layout.names)
        params = np.stack([each.reported(problem.data.free) for each in estimates])
        self.params: pd.DataFrame | np.ndarray = (
            pd.DataFrame(params, self._index, self.names) if params.ndim == 2 else params
        )
        self.status = pd.Series([each.status for each in estimates], self._index, dtype=object)
        self.n_iter = pd.Series([each.n_iter for each in estimates], self._index)

    def __len__(self) -> int:
        return len(self.strengths)

    def __repr__(self) -> str:
        return f"<Path of {len(self)} strengths from {self.strengths[0]:.3g} to {self.strengths[-1]:.3g}>"

    def __getitem__(self, position: int) -> Fit:
        """The model at one position of the path, to predict with or to save."""
        if not isinstance(position, Integral):
            raise TypeError(f"A path is indexed by one position, such as 0 or -1, not by {position!r}.")
        estimate = self._estimates[position]
        problem = self._problem
        strength = float(self.strengths[position])
        assert isinstance(problem.settings.penalty, Shrinkage)
        penalty = problem.settings.penalty.at(strength) if strength else None
        if not len(estimate.predictor):
            estimate = replace(estimate, predictor=problem.data.matrix.times(estimate.params) + problem.data.offset)
        return Fit.of(replace(problem, settings=replace(problem.settings, penalty=penalty)), estimate)

    @property
    def converged(self) -> pd.Series:
        """By strength, whether the fit reached an ordinary optimum."""
        return self.status == Status.CONVERGED

    @cached_property
    def deviance(self) -> pd.Series:
        """By strength, the deviance of the training rows."""
        return pd.Series([self[position].deviance for position in range(len(self))], self._index)


class Paths(ByResponse[Path]):
    """A `Path` for each of many responses. `paths[label]` or `paths[position]` is one of them."""

    @property
    def params(self) -> pd.DataFrame:
        """The estimates, in a row for each valid response and each of its strengths."""
        positions, each = zip(*self._each_valid(), strict=True)
        return pd.concat([path.params for path in each], keys=self.responses[list(positions)], names=["response"])


def response_and_frame(X: Any, y: Any, data: Any) -> tuple[Any, Any]:
    """`y` and `data`, allowing for `glm`'s order of arguments, in which a formula's frame comes second."""
    first = X[0] if isinstance(X, list) and X else X
    return (None, y) if isinstance(first, str) and data is None else (y, data)


def path_penalty(penalty: Penalty | None, l1_ratio: float, factors: Any, standardize: bool) -> Shrinkage:
    """The penalty of a path, at a strength of one."""
    if penalty is None:
        return ElasticNet(1.0, l1_ratio, factors, standardize)
    if not isinstance(penalty, Shrinkage):
        raise ValueError(f"A path needs a penalty with a strength, such as gj.ElasticNet(1.0), not {penalty!r}.")
    if l1_ratio != 1 or factors is not None or standardize:
        raise ValueError("l1_ratio, factors and standardize describe an elastic net. With penalty=, give them to it.")
    return penalty.at(1.0)


def path_problem(
    caller: str,
    X: Any,
    y: Any,
    family: Any,
    intercept: bool,
    data: Any,
    options: Options,
    context: Mapping[str, Any],
    reserved: Collection[str] = (),
) -> Problem:
    """Check the arguments that `path` and `cross_validate` share."""
    if data is None:
        if y is None or family is None:
            raise ValueError(f"Call {caller}(X, y, family), or {caller}(formula, data=frame, family=family).")
        return array_problem(X, y, family, intercept, options)
    if (y is None) == (family is None) or intercept is not True:
        raise ValueError(f"With data, call {caller}(formula, data=frame, family=family): the formula says the rest.")
    return formula_problem(X, data, y if family is None else family, options, context, reserved)


def _listed_strengths(given: Any) -> np.ndarray:
    strengths = np.array(given, ndmin=1)
    numbers = strengths.ndim == 1 and len(strengths) and strengths.dtype.kind in "iuf"
    if not numbers or not (np.isfinite(strengths) & (strengths >= 0)).all():
        raise ValueError("strengths must be a list of finite numbers that are not negative, or how many to take.")
    return strengths.astype(float)


def _default_strengths(fitter: PenalisedPath, count: int) -> np.ndarray:
    if count < 2:
        raise ValueError(f"strengths={count} would be a count. For one strength, pass a list, as in [{count}].")
    largest = fitter.largest_strength()
    if not np.isfinite(largest):
        raise Unfittable("Coefficients of zero give no valid mean to start from. List strengths, or add an intercept.")
    if largest == 0:
        raise Unfittable("No penalised column bears on the response, so there is no path. Check that both vary.")
    depth = _SHALLOW if fitter.data.n_rows < len(fitter.data.free) else _DEEP
    if fitter.term.sparse_share < LEAST_SPARSE_SHARE:
        depth *= _RIDGE_FACTOR
    return largest * np.geomspace(1, depth, count)


def follow(problem: Problem, strengths: Any) -> tuple[np.ndarray, list[Estimate]]:
    """The strengths, given as to `path`, and the estimate at each."""
    with naming_columns(problem):
        fitter = PenalisedPath(problem.data, problem.likelihood, replace(problem.settings, progress=False))
    if strengths is None or isinstance(strengths, Integral):
        strengths = _default_strengths(fitter, _DEFAULT_COUNT if strengths is None else int(strengths))
    strengths = _listed_strengths(strengths)
    order = np.argsort(-strengths, kind="stable")
    estimates = {}
    with progress_bar(problem.settings.progress, len(strengths), "strengths") as tick:
        for position, latest in zip(order, fitter.follow(strengths[order].tolist()), strict=True):
            # A path must not hold s x n numbers, but only the predictor says where separated rows went.
            estimates[position] = latest if latest.separation else replace(latest, predictor=np.empty(0))
            tick(1)
    verify_family(latest)
    return strengths, [estimates[position] for position in range(len(strengths))]


def warn_of_troubles(paths: Sequence[Path], others: Sequence[Status] = ()) -> None:
    """One warning for some paths on one design, and for the other fits that went with them."""
    whole = paths[0]
    estimates = [each for path in paths for each in path._estimates]
    counts = Counter([*(each.status for each in estimates), *others])
    messages = [
        f"{counts[status]} of {counts.total()} fits {words}" for status, words in _TROUBLES.items() if counts[status]
    ]
    lost = np.any([each.withheld(whole._problem.data.free) for each in estimates], axis=0)
    if aliased := [name for name, flags in zip(whole.names, lost, strict=True) if flags.any()]:
        messages.append(
            f"The columns {listing(aliased)} are aliased where they are not penalised, so their estimates are NaN "
            "there. Remove them, or penalise them."
        )
    if messages:
        warn(" ".join(messages))


def path(
    X: Any,
    y: Any = None,
    family: Family | str | None = None,
    strengths: Sequence[float] | np.ndarray | int | None = None,
    l1_ratio: float = 1.0,
    *,
    intercept: bool = True,
    data: Any = None,
    factors: Sequence[float] | Mapping[str, float] | None = None,
    standardize: bool = False,
    link: str | Link | None = None,
    offset: PerRow | None = None,
    exposure: PerRow | None = None,
    weights: PerRow | None = None,
    freq_weights: PerRow | None = None,
    trials: PerRow | None = None,
    solver: Solver = "newton",
    penalty: Shrinkage | None = None,
    max_iter: int | None = None,
    tol: float | None = None,
    dtype: DTypeLike | None = None,
    mesh: Mesh | None = None,
    progress: bool | None = None,
    **unknown: Never,
) -> Path | Paths:
    """Fit a penalised model at many strengths, each from the one before.

    Args:
        X: A design as for `fit`, or a formula.
        y: The response, or a formula's frame unless that is passed as `data`. Many responses are its columns, or with
            a one-sided formula also a list of names.
        family: A `Family` or its name.
        strengths: A list of them, or how many to take. By default 50, evenly on a log scale, from the least
            that sets every penalised coefficient to zero down to 1e-4 of that (1e-2 with more columns than rows).
        l1_ratio: The lasso's share of an elastic net: 1 is the lasso and 0 is ridge.
        intercept: Whether to put an unpenalised column of ones first.
        data: The frame for a formula.
        factors: A multiplier of each column's elastic-net penalty, as for `ElasticNet`.
        standardize: Whether the elastic net treats each column as if it had unit variance.
        link: A name such as "log" or "probit", a `Link`, or "canonical". By default the family's own.
        offset: Added to the linear predictor.
        exposure: Multiplies the mean under a log link, or the hazard under cloglog. Its log is added to the offset.
        weights: Prior weights, as in R: a row's variance is divided by its weight.
        freq_weights: How many identical observations each row stands for.
        trials: The number of trials behind each count of successes.
        solver: "newton", or for ridge also "lbfgs" or an optax optimizer.
        penalty: Another penalty than the elastic net, such as `GroupLasso(1.0)`. `strengths` replace its strength.
        max_iter: By default 100 for Newton, 2,000 for L-BFGS, and 10,000 for another optimizer.
        tol: Stop within this many standard errors of the optimum. By default 1e-8, or 1e-3 in float32.
        dtype: The precision of the passes over the rows: float64, the default, or float32.
        mesh: Devices to split the rows over.
        progress: Whether to show a bar. By default it shows for long work, on a terminal or in a notebook.
        **unknown: Any other keyword is an error, which names the nearest option.

    Returns:
        The path, or `Paths` for many responses.

    Example:
        >>> path([[-1.0], [1.0]], [0.0, 4.0], "gaussian", strengths=[3, 1]).params["x0"].round(6).tolist()
        [0.0, 1.0]
    """
    options = Options.of("gj.path", locals(), unknown)
    options = replace(options, penalty=path_penalty(penalty, l1_ratio, factors, standardize))
    y, data = response_and_frame(X, y, data)
    if is_for_many(y, family, data, options):

        def one_path(problem: Problem) -> Path:
            return Path(problem, *follow(problem, strengths))

        paths = Paths(*for_each_response(one_path, X, y, family, intercept, data, options, callers_variables()))
        warn_of_troubles([each for _, each in paths._each_valid()])
        return paths
    with Devices(mesh).together():
        problem = path_problem("gj.path", X, y, family, intercept, data, options, callers_variables())
        require_same(problem.data.devices, "strengths", strengths)
        whole = Path(problem, *follow(problem, strengths))
    warn_of_troubles([whole])
    return whole
