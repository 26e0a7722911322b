"""Models within a model: whether one fit is nested in another, and what leaving columns out costs in deviance."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from glmjax.exponential.joint import JointLikelihood, has_thresholds
from glmjax.inference.rows import deviance_difference
from glmjax.inference.training import Training


def on_same_rows(smaller: Training, larger: Training) -> bool:
    """Whether two fits have the same rows, responses and weights, in every process."""
    first = smaller.problem.source
    second = larger.problem.source
    # Rows that one fit dropped as incomplete may have been taken out of the other's frame beforehand.
    same_labels = first.index is not None and first.index.equals(second.index)
    same_rows = same_labels or np.array_equal(first.kept, second.kept)
    is_joint = isinstance(larger.likelihood, JointLikelihood)
    columns = ("y" if is_joint else "t", "weights", "frequency")
    same_values = all(np.array_equal(getattr(smaller.data, name), getattr(larger.data, name)) for name in columns)
    return not larger.data.devices.any(not (same_rows and same_values))


def is_nested(smaller: Training, larger: Training) -> bool:
    """Whether the larger design gives every linear predictor of the smaller one.

    One predictor with random coefficients decides: with probability 1, it is in the larger span only if all are.
    """
    matrix = smaller.checked_data.matrix
    lengths = np.sqrt(smaller.data.devices.sum(matrix.total(lambda _, x: (x**2).sum(0))))
    generic = np.random.default_rng(0).uniform(1, 2, len(lengths)) / np.where(lengths > 0, lengths, 1)
    predictor = matrix.times((smaller.estimate.estimable.T * generic).T)
    offset = smaller.data.offset
    if isinstance(larger.likelihood, JointLikelihood):
        predictor, offset = (_as_predictors_of(larger.likelihood, smaller, values) for values in (predictor, offset))
    free = larger.data.free.copy()
    if has_thresholds(larger.likelihood.link):  # which take up any constant in the predictor
        free[:, 0] |= free[:, 1]
    return larger.spans([predictor, offset - larger.data.offset], free)


def _as_predictors_of(likelihood: JointLikelihood, smaller: Training, values: np.ndarray) -> np.ndarray:
    """A model that was not fitted jointly has the link's predictors, and constants for the others."""
    if isinstance(smaller.likelihood, JointLikelihood):
        return values
    values = values.reshape(len(values), -1)
    return np.pad(values, [(0, 0), (0, likelihood.size - values.shape[1])], constant_values=1)


def deviance_tests(training: Training, scale: float, terms: Sequence[Sequence[int]]) -> list[tuple[float, int]]:
    """For each set of flat coefficients, the rise in deviance without them over `scale`, and the fall in the rank.

    The statistic is NaN if the smaller model has no optimum.
    """
    estimate = training.estimate
    data = training.checked_data
    tests: list[tuple[float, int]] = []
    for cells in map(list, terms):
        free = data.free.copy()
        free.flat[cells] = False
        smaller = training.refit(replace(data, free=free))
        if smaller is None:
            tests.append((np.nan, int(estimate.estimable.flat[cells].sum())))
            continue
        rise = max(deviance_difference(data, estimate.likelihood, smaller.predictor, estimate.predictor), 0)
        rank_lost = int(estimate.estimable.sum() - smaller.estimable.sum())
        with np.errstate(all="ignore"):
            tests.append((np.float64(rise) / scale, rank_lost))
    return tests
