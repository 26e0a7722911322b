"""`path` and `cross_validate`: elastic-net fits over a range of strengths."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any, Unpack

import numpy as np
import pandas as pd

from glmjax.core.family import Family
from glmjax.core.status import Status
from glmjax.fitting.estimate import Estimate
from glmjax.fitting.penalised import PenalisedPath
from glmjax.inputs.options import Options, given_options
from glmjax.inputs.row_values import row_values
from glmjax.inputs.sources import from_arrays, per_row_options
from glmjax.inputs.study import Study, formula_study, make_study
from glmjax.penalties import ElasticNet
from glmjax.progress import progress_bar
from glmjax.results import rows
from glmjax.results.fit import Fit
from glmjax.results.messages import FitWarning
from glmjax.single import callers_variables, start_path, verify_family

_DEFAULT_COUNT = 50


class Path:
    """Elastic-net fits at several strengths.

    Attributes:
        strengths: In the order given, or by default from the largest down.
        params: A row for each strength, the intercept first; a DataFrame, or (s, p, k) for a vector family.
        status, n_iter: Series by strength.
    """

    def __init__(self, study: Study, strengths: np.ndarray, found: list[Estimate]) -> None:
        self._study, self._found, self.strengths = study, found, strengths
        self._index = pd.Index(strengths, name="strength")
        params = np.stack([np.where(study.data.free & ~each.estimable, np.nan, each.params) for each in found])
        self.names = list(study.labels.layout.names)
        self.params: Any = pd.DataFrame(params, self._index, self.names) if params.ndim == 2 else params
        self.status = pd.Series([each.status for each in found], self._index, dtype=object)
        self.n_iter = pd.Series([each.n_iter for each in found], self._index)

    def __len__(self) -> int:
        return len(self.strengths)

    def __repr__(self) -> str:
        return f"<Path of {len(self)} strengths from {self.strengths[0]:.3g} to {self.strengths[-1]:.3g}>"

    def __getitem__(self, position: int) -> Fit:
        """The model at one position of the path, to predict with or to save."""
        found, study, data = self._found[position], self._study, self._study.data
        assert isinstance(study.settings.penalty, ElasticNet)
        penalty = replace(study.settings.penalty, strength=float(self.strengths[position]))
        study = replace(study, settings=replace(study.settings, penalty=penalty))
        return Fit.of(study, replace(found, predictor=data.matrix.times(found.params) + data.offset))

    @property
    def converged(self) -> pd.Series:
        return self.status == Status.CONVERGED

    @property
    def deviance(self) -> pd.Series:
        return pd.Series([self[position].deviance for position in range(len(self))], self._index)


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """What `cross_validate` found.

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
        return self.path.strengths

    @property
    def one_se_fit(self) -> Fit:
        return self.path[int(np.argmax(self.strengths == self.one_se_strength))]

    def __repr__(self) -> str:
        return f"<CrossValidation: best strength {self.best_strength:.3g}, one-SE {self.one_se_strength:.3g}>"


def _study(
    caller: str,
    X: Any,
    y: Any,
    family: Any,
    penalty: ElasticNet,
    intercept: bool,
    data: Any,
    options: Mapping[str, Any],
    context: Mapping[str, Any],
) -> Study:
    given = given_options(caller, options, refused=("penalty", "cov_type", "groups", "start_params"))
    given["penalty"] = penalty
    if data is None:
        if y is None or family is None:
            raise ValueError(f"Call {caller}(X, y, family), or {caller}(formula, data=frame, family=family).")
        return make_study(from_arrays(X, y, intercept, per_row_options(given)), family, given)
    if (y is None) == (family is None) or intercept is not True:
        raise ValueError(f"With data, call {caller}(formula, data=frame, family=family): the formula says the rest.")
    return formula_study(X, data, y if family is None else family, given, context)


def _strengths(given: Any, fitter: PenalisedPath) -> np.ndarray:
    if given is not None and not isinstance(given, Integral):
        strengths = np.atleast_1d(np.array(given, float))
        if strengths.ndim != 1 or not len(strengths) or not (np.isfinite(strengths) & (strengths >= 0)).all():
            raise ValueError("strengths must be a list of finite numbers that are not negative, or how many to take.")
        return strengths
    if given is not None and int(given) < 2:
        raise ValueError(f"strengths={given} would be a count. For one strength, pass a list, as in [{given}].")
    # As in glmnet, ridge starts where a lasso share of a thousandth would set every coefficient to zero.
    largest = fitter.largest_strength() / max(fitter.l1_ratio, 1e-3)
    if not largest > 0:
        raise ValueError("No penalised column bears on the response, so there is no path. Check the columns.")
    smallest = 1e-2 if fitter.data.n_rows < len(fitter.free) else 1e-4
    return largest * np.geomspace(1, smallest * (1e-2 if fitter.l1_ratio < 1e-3 else 1), int(given or _DEFAULT_COUNT))


def _follow(study: Study, fitter: PenalisedPath, strengths: np.ndarray) -> list[Estimate]:
    found = {}
    with progress_bar(study.settings.progress, len(strengths), "strengths") as tick:
        for position in np.argsort(-strengths, kind="stable"):
            fitter.with_rows = len(found) == len(strengths) - 1
            latest = fitter.fit(float(strengths[position]))
            found[position] = replace(latest, predictor=np.empty(0))  # or a path would hold s x n numbers
            tick(1)
    verify_family(latest)
    return [found[position] for position in range(len(strengths))]


def _quiet(study: Study) -> Study:
    return replace(study, settings=replace(study.settings, progress=False))


def _warn(found: Sequence[Estimate]) -> None:
    if unfinished := sum(each.status == Status.MAX_ITER for each in found):
        message = f"{unfinished} of {len(found)} fits did not converge. Raise max_iter, or use larger strengths."
        warnings.warn(message, FitWarning, stacklevel=3)
    elif edge := sum(each.status == Status.BOUNDARY for each in found):
        message = f"{edge} of {len(found)} fits have a mean or a shape parameter at the edge of its range."
        warnings.warn(message, FitWarning, stacklevel=3)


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
        X: A design as for `fit`, or a formula with `data`, in which case there is no `y`.
        y: The response.
        family: A `Family` or its name.
        strengths: A list of them, or how many to take. By default 50, evenly on a log scale, from the least
            that sets every penalised coefficient to zero down to 1e-4 of that (1e-2 with more columns than rows).
        l1_ratio, factors, standardize: As for `ElasticNet`.
        intercept: Whether to put an unpenalised column of ones first.
        data: The frame for a formula.
        **options: Those of `fit`, but for `penalty`, `cov_type`, `groups` and `start_params`.
    """
    penalty = ElasticNet(1.0, l1_ratio, factors, standardize)
    study = _study("gj.path", X, y, family, penalty, intercept, data, options, callers_variables())
    fitter = start_path(_quiet(study))
    strengths = _strengths(strengths, fitter)
    found = _follow(study, fitter, strengths)
    _warn(found)
    return Path(study, strengths, found)


def _assign_folds(study: Study, folds: Any, seed: int | None, data: Any) -> np.ndarray:
    source, t = study.source, study.data.t
    if not isinstance(folds, Integral):
        if seed is not None:
            raise ValueError("seed only shuffles rows into folds, so leave it out when folds are given.")
        index = getattr(data, "index", source.index if len(source.kept) == source.n_given else None)
        labels = row_values("groups", folds, source.n_given, index, data)[source.kept]
        if np.isnan(labels).any() or len(np.unique(labels)) < 2:
            raise ValueError("folds must give every row a label, and have at least two different ones.")
        return np.unique(labels, return_inverse=True)[1]
    if not 2 <= int(folds) <= len(t):
        raise ValueError(f"folds must be between 2 and the number of rows, {len(t):,}, not {folds}.")
    # Dealing the rows out by class keeps a rare class in every training set.
    classes = (t != 0).reshape(len(t), -1) @ np.arange(1, t[0].size + 1)
    order = np.lexsort((np.random.default_rng(seed or 0).permutation(len(t)), classes))
    return np.argsort(order) % int(folds)


def cross_validate(
    X: Any,
    y: Any = None,
    family: Family | str | None = None,
    strengths: Any = None,
    l1_ratio: float = 1.0,
    *,
    folds: Any = 10,
    seed: int | None = None,
    intercept: bool = True,
    data: Any = None,
    factors: Any = None,
    standardize: bool = False,
    **options: Unpack[Options],
) -> CrossValidation:
    """Choose an elastic net's strength by its held-out deviance. Other arguments are those of `path`.

    Args:
        folds: How many, or a fold label for each row (with a formula, a column's name).
        seed: Shuffles the rows into folds; 0 by default.
    """
    penalty = ElasticNet(1.0, l1_ratio, factors, standardize)
    study = _study("gj.cross_validate", X, y, family, penalty, intercept, data, options, callers_variables())
    if study.data.devices.spans_processes:
        raise ValueError("cross_validate needs all the rows in one process. Use a mesh of its own devices.")
    assigned, fitter = _assign_folds(study, folds, seed, data), start_path(_quiet(study))
    strengths = _strengths(strengths, fitter)
    everything = _follow(study, fitter, strengths)
    whole, simplest = Path(study, strengths, everything), int(np.argmax(strengths))

    # Deviances at different shape values are on different scales, so those of the simplest model judge all.
    judge, totals, sizes = everything[simplest].model, [], []
    reference = whole[simplest]._estimate.predictor
    for fold in range(assigned.max() + 1):
        held, train = (study.data.subset(np.flatnonzero((assigned == fold) == side)) for side in (True, False))
        found = _follow(study, start_path(_quiet(replace(study, data=train))), strengths)
        everything += found
        totals.append([_held_out(held, judge, each, reference[assigned == fold]) for each in found])
        sizes.append(held.total_weight)
    _warn(everything)

    shares, means = np.array(sizes) / sum(sizes), np.array(totals) / np.array(sizes)[:, None]
    with np.errstate(invalid="ignore"):
        deviance = shares @ means
        se = np.sqrt(shares @ (means - deviance) ** 2 / (len(sizes) - 1))
    if np.isinf(deviance).all():
        raise ValueError("At every strength some held-out row has no valid mean. Use the family's default link.")
    best = int(np.argmin(deviance))
    one_se = float(strengths[deviance <= deviance[best] + se[best]].max())
    curves = (pd.Series(values, whole._index) for values in (deviance, se))
    return CrossValidation(whole, *curves, float(strengths[best]), one_se, whole[best])  # type: ignore[call-arg,arg-type]


def _held_out(held: Any, judge: Any, found: Estimate, reference: np.ndarray) -> float:
    predictor = held.matrix.times(found.params) + held.offset
    if np.isnan(baseline := rows.deviance(held, judge, reference)):
        baseline = 0.0
    total = baseline + rows.deviance_difference(held, judge, predictor, reference)
    return np.inf if np.isnan(total) else total
