"""`cross_validate`: choosing a penalty's strength by its held-out deviance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Never

import numpy as np
import pandas as pd
from jax import Array
from jax.sharding import Mesh
from numpy.typing import DTypeLike

from glmjax.api.many_paths import for_each_response, is_for_many
from glmjax.api.paths import Path, follow, path_penalty, path_problem, response_and_frame, warn_of_troubles
from glmjax.api.single import callers_variables
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.exponential.link import Link
from glmjax.fitting.data import Data
from glmjax.fitting.errors import Unfittable, UnpenalisedSeparation
from glmjax.fitting.result import Estimate
from glmjax.inference import rows
from glmjax.inference.requests import check_seed
from glmjax.inputs.options import Options, Solver
from glmjax.inputs.problem import Problem
from glmjax.inputs.stack_reading import in_order
from glmjax.penalties import Shrinkage
from glmjax.results.by_response import ByResponse
from glmjax.results.fit import Fit, model_of
from glmjax.runtime.rowwise import rowwise
from glmjax.solver.status import Status
from glmjax.tables.row_values import PerRow, one_per_row, row_values

_ROUNDING = 1e-12  # the relative difference within which two held-out deviances are equal


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """The results of `cross_validate`.

    Attributes:
        path: The path on all the rows.
        deviance: By strength, the held-out deviance per unit of weight. For a family without a deviance,
            twice the held-out loss less that at the largest strength.
        se: Its standard error over the folds.
        best_strength: Where `deviance` is least.
        one_se_strength: The largest strength within one standard error of that.
        fit: The model at `best_strength`, on all the rows.
    """

    path: Path
    deviance: pd.Series
    se: pd.Series
    best_strength: float
    one_se_strength: float
    fit: Fit

    @property
    def strengths(self) -> np.ndarray:
        """Those of `path`."""
        return self.path.strengths

    @property
    def one_se_fit(self) -> Fit:
        """The model at `one_se_strength`, on all the rows."""
        return self.path[int(np.argmax(self.strengths == self.one_se_strength))]

    def __repr__(self) -> str:
        return f"<CrossValidation: best strength {self.best_strength:.3g}, one-SE {self.one_se_strength:.3g}>"


class CrossValidations(ByResponse[CrossValidation]):
    """A `CrossValidation` for each of many responses, by label or position. An invalid one's figures are NaN."""

    @property
    def best_strength(self) -> pd.Series:
        """Where each response's held-out deviance is least."""
        return pd.Series(self._stacked(lambda each: each.best_strength), self.responses)

    @property
    def one_se_strength(self) -> pd.Series:
        """The largest strength within one standard error of that."""
        return pd.Series(self._stacked(lambda each: each.one_se_strength), self.responses)

    @property
    def deviance(self) -> pd.Series:
        """The held-out deviance per unit of weight at `best_strength`."""
        return pd.Series(self._stacked(lambda each: each.deviance.min()), self.responses)

    @property
    def params(self) -> pd.DataFrame:
        """The estimates at `best_strength`, in a row for each response."""
        names = next(self._each_valid())[1].path.names
        return pd.DataFrame(self._stacked(lambda each: each.fit.params), self.responses, names)

    def predict(self, new: object, *, offset: PerRow | None = None, exposure: PerRow | None = None) -> pd.DataFrame:
        """Each response's means at its `best_strength`: (rows, responses), as an offset or exposure may be."""
        offsets, exposures = self._for_each("offset", offset), self._for_each("exposure", exposure)
        means = self._with_gaps(
            [cv.fit.predict(new, offset=offsets[j], exposure=exposures[j]) for j, cv in self._each_valid()]
        )
        return pd.DataFrame(means.T, new.index if isinstance(new, pd.DataFrame) else None, self.responses)

    def _for_each(self, name: str, value: Any) -> list:
        if np.ndim(value) < 2:
            return [value] * len(self)
        if np.shape(value)[1] != len(self):
            raise ValueError(
                f"{name} must have one value for each row, or a column for each of {len(self):,} responses."
            )
        if not isinstance(value, pd.DataFrame):
            return list(np.asarray(value).T)
        positions = in_order(name, np.arange(len(self))[None], value.columns, self.responses)[0]
        return [value.iloc[:, position] for position in positions]

    def _stacked(self, figure: Callable[[CrossValidation], Any]) -> np.ndarray:
        return self._with_gaps([figure(each) for _, each in self._each_valid()])

    def _with_gaps(self, of_valid: list) -> np.ndarray:
        values = np.array(of_valid, float)
        stacked = np.full((len(self), *values.shape[1:]), np.nan)
        stacked[self.valid.to_numpy()] = values
        return stacked


def cross_validate(
    X: Any,
    y: Any = None,
    family: Family | str | None = None,
    strengths: Sequence[float] | np.ndarray | int | None = None,
    l1_ratio: float = 1.0,
    *,
    folds: int | PerRow = 10,
    seed: int | None = None,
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
) -> CrossValidation | CrossValidations:
    """Choose a penalty's strength by its held-out deviance.

    Args:
        X: A design as for `fit`, or a formula.
        y: The response, or a formula's frame unless that is passed as `data`. Many responses are its columns, or with
            a one-sided formula also a list of names.
        family: A `Family` or its name.
        strengths: A list of them, or how many to take. By default 50, evenly on a log scale, from the least
            that sets every penalised coefficient to zero down to 1e-4 of that (1e-2 with more columns than rows).
        l1_ratio: The lasso's share of an elastic net: 1 is the lasso and 0 is ridge.
        folds: How many, or a fold label for each row (with a formula, a column's name).
        seed: Shuffles the rows into folds; 0 by default.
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
        The results, or for many responses `CrossValidations`, with a strength for each.

    Example:
        >>> X = np.linspace(-1, 1, 20)[:, None]
        >>> cross_validate(X, 3 * X[:, 0], "gaussian", strengths=[2, 0.5, 0.01], folds=4).best_strength
        0.01
    """
    options = Options.of("gj.cross_validate", locals(), unknown)
    options = replace(options, penalty=path_penalty(penalty, l1_ratio, factors, standardize))
    y, data = response_and_frame(X, y, data)
    reserved = [folds] if isinstance(folds, str) else []
    arguments = X, y, family, intercept, data, options, callers_variables(), reserved
    of_folds: list[Status] = []

    def validate(problem: Problem) -> CrossValidation:
        result, statuses = _validate(problem, strengths, folds, seed, data)
        of_folds.extend(statuses)
        return result

    if is_for_many(y, family, data, options):
        many = CrossValidations(*for_each_response(validate, *arguments))
        warn_of_troubles([each.path for _, each in many._each_valid()], of_folds)
        return many
    one = validate(path_problem("gj.cross_validate", *arguments))
    warn_of_troubles([one.path], of_folds)
    return one


def _validate(
    problem: Problem, strengths: Any, folds: Any, seed: int | None, data: Any
) -> tuple[CrossValidation, list[Status]]:
    """One response's results, and the statuses of the fits to its folds."""
    if problem.data.devices.spans_processes:
        raise ValueError("cross_validate needs all the rows in one process. Use a mesh of its own devices.")
    assigned = (
        _dealt_folds(problem, int(folds), 0 if seed is None else seed)
        if isinstance(folds, Integral)
        else _given_folds(problem, folds, seed, data)
    )
    whole = Path(problem, *follow(problem, strengths))
    means, sizes, estimates = _score_folds(whole, assigned)

    strengths = whole.strengths
    shares = sizes / sizes.sum()
    with np.errstate(invalid="ignore"):
        deviance = shares @ means
        se = np.sqrt(shares @ (means - deviance) ** 2 / (len(sizes) - 1))
    if np.isinf(deviance).all():
        raise Unfittable(
            "At every strength some held-out row has no valid mean. Use a link that cannot leave the family's "
            "range, such as log, and positive strengths."
        )
    is_least = deviance <= deviance.min() + _ROUNDING * abs(deviance.min())
    best = int(np.argmax(np.where(is_least, strengths, -np.inf)))  # of equals, the simplest
    result = CrossValidation(
        path=whole,
        deviance=pd.Series(deviance, whole.status.index),
        se=pd.Series(se, whole.status.index),
        best_strength=float(strengths[best]),
        one_se_strength=float(strengths[deviance <= deviance[best] + se[best]].max()),
        fit=whole[best],
    )
    return result, [each.status for each in estimates]


def _dealt_folds(problem: Problem, count: int, seed: int) -> np.ndarray:
    check_seed(seed)
    t = problem.data.t
    if not 2 <= count <= len(t):
        raise Unfittable(f"folds must be between 2 and the number of rows, {len(t):,}, not {count}.")
    # Dealing the rows out by class keeps a rare class in every training set.
    classes = (t != 0).reshape(len(t), -1) @ np.arange(1, t[0].size + 1)
    order = np.lexsort((np.random.default_rng(seed).permutation(len(t)), classes))
    return np.argsort(order) % count


def _given_folds(problem: Problem, folds: Any, seed: int | None, data: Any) -> np.ndarray:
    if seed is not None:
        raise ValueError("seed only shuffles rows into folds, so leave it out when folds are given.")
    source = problem.source
    index = getattr(data, "index", source.index if len(source.kept) == source.n_given else None)
    labels = one_per_row("folds", row_values("folds", folds, source.n_given, index, data))[source.kept]
    if np.isnan(labels).any() or len(np.unique(labels)) < 2:
        raise ValueError("folds must be a whole number, or give every row one of at least two labels.")
    return np.unique(labels, return_inverse=True)[1]


def _score_folds(whole: Path, assigned: np.ndarray) -> tuple[np.ndarray, np.ndarray, list[Estimate]]:
    """The mean held-out deviance by fold and strength, each fold's weight, and all the fits behind them."""
    problem = whole._problem
    means = []
    sizes = []
    everything = []
    # Deviances at different shape values are on different scales, so those of the simplest model judge all.
    simplest = whole[int(np.argmax(whole.strengths))]
    judge = model_of(simplest).estimate.likelihood
    reference = model_of(simplest).estimate.predictor
    for fold in range(assigned.max() + 1):
        inside = assigned == fold
        held, train = (problem.data.subset(np.flatnonzero(side)) for side in (inside, ~inside))
        try:
            estimates = follow(replace(problem, data=train), whole.strengths)[1]
        except UnpenalisedSeparation as error:
            error.args = (f"A fold cannot be left out, so merge rare classes or change the folds. {error}",)
            raise
        baseline = 0.0 if np.isnan(simplest.deviance) else rows.deviance(held, judge, reference[inside])
        totals = baseline + np.array([_excess(held, each, judge, reference[inside]) for each in estimates])
        means.append(np.where(np.isnan(totals), np.inf, totals) / held.total_weight)
        sizes.append(held.total_weight)
        everything += estimates
    return np.array(means), np.array(sizes), everything


def _same_mean(models: tuple[Likelihood, Likelihood], predictor: Array) -> Array:
    return models[1].predictor(models[0].mean(predictor))


def _excess(held: Data, estimate: Estimate, judge: Likelihood, reference: np.ndarray) -> float:
    """A fit's deviance on held-out rows, less that of the `reference` predictor."""
    if estimate.separation is not None:
        return np.inf
    predictor = held.matrix.times(estimate.params) + held.offset
    if judge.link is None and estimate.likelihood.family != judge.family:  # what eta means depends on the shape
        predictor = rowwise(_same_mean, (estimate.likelihood, judge), predictor)
    return rows.deviance_difference(held, judge, predictor, reference)
