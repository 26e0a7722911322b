"""From the arrays of one model, or of several, to a block. Bad input is a flag here, and not an error."""

from typing import NamedTuple

import jax
import numpy as np

from glmjax.designs.kernels import Dense, Design
from glmjax.exponential.conjugate import in_support
from glmjax.exponential.encoding import Statistics
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace, stop_gradient
from glmjax.solver.block import Block
from glmjax.solver.objective import Term
from glmjax.solver.row import for_all_rows


class RowArrays(NamedTuple):
    """The response and the options that have a value for each row. None where not given."""

    y: Values = None
    offset: Values | None = None
    exposure: Values | None = None
    weights: Values | None = None
    freq_weights: Values | None = None
    trials: Values | None = None

    @property
    def has_offset(self) -> bool:
        return self.offset is not None or self.exposure is not None

    def given(self) -> dict[str, Values]:
        return {name: values for name, values in self._asdict().items() if values is not None}

    def updated(self, other: "RowArrays") -> "RowArrays":
        """These arrays, with those of `other` in their place where it has them."""
        return self._replace(**other.given())


class Observations(NamedTuple):
    """Checked rows. Those that are missing or say nothing have weight zero and harmless values."""

    block: Block
    y: Values
    prior: Values
    trials: Values
    frequency: Values  # zero in the rows that do not count
    mean: Values  # of T(y)
    valid: Values


def without_gaps(X: Values) -> tuple[Dense, Values]:
    """A design with zeros in the rows that are not finite; and for each row 0, NaN if it has one, or else inf."""
    xp = namespace(X)
    finite = xp.isfinite(X).all(1)
    gaps = xp.where(finite, 0, xp.where(xp.isnan(X).any(1), np.nan, np.inf))
    return Dense(xp.where(finite[:, None], X, 0)), gaps


def has_no_exposure(likelihood: Likelihood, offset: Values, t: Values) -> Values:
    """Which rows of a scalar family say nothing, since an offset of -inf makes their response certain."""
    lower_limit = for_all_rows(Likelihood.limits, likelihood)[0]
    return (offset == -np.inf) & (t == lower_limit.astype(t.dtype))


def observe(
    likelihood: Likelihood, design: Design, rows: RowArrays, gaps: Values | None, models: int = 0
) -> Observations:
    """Check the rows of one model, or on the host those of `models` models, whose arrays broadcast to (n, models)."""
    assert rows.y is not None
    xp = namespace(*jax.tree.leaves((rows, design)))
    is_vector = likelihood.family.is_vector
    y, t, trials = _read(likelihood, rows, models)

    def any_in_row(flags: Values) -> Values:
        return flags.any(1) if flags.ndim > trials.ndim else flags

    def given_or(values: Values | None, default: float) -> Values:
        return np.asarray(default, t.dtype) if values is None else values

    prior = given_or(rows.weights, 1)
    frequency = given_or(rows.freq_weights, 1)
    offset = xp.zeros(t.shape[: 1 + is_vector] + (1,) * bool(models), t.dtype) if rows.offset is None else rows.offset
    weights = prior * frequency * trials
    missing = any_in_row(xp.isnan(y)) | any_in_row(xp.isnan(offset)) | xp.isnan(weights)
    if rows.exposure is not None:
        offset = offset + xp.log(rows.exposure)
        missing |= xp.isnan(rows.exposure)
    if gaps is not None:
        missing |= xp.isnan(gaps)
    if rows.has_offset and not is_vector and (xp is not np or np.isinf(offset).any()):
        missing |= has_no_exposure(likelihood, offset, t)
    weights = xp.where(missing, 0, weights)

    possible = in_support(likelihood.family, t) & likelihood.family.has_density(y) & ~any_in_row(~xp.isfinite(offset))
    if gaps is not None:
        possible &= gaps == 0
    negative = (prior < 0) | (frequency < 0) | (trials < 0)
    total = weights.sum(0)
    valid = ~(negative | (~possible & (weights > 0))).any(0) & (total > 0) & xp.isfinite(total)

    mean = stop_gradient(xp.where(expand(possible, t), t * expand(weights, t), 0).sum(0) / total)
    block = Block(design, xp.where(expand(possible, t), t, 0), weights, xp.where(xp.isfinite(offset), offset, 0))
    prior = xp.broadcast_to(prior, weights.shape)
    return Observations(block, y, prior, trials, xp.where(weights > 0, frequency, 0), mean, valid)


def penalise(observations: Observations, penalty: Term) -> tuple[Observations, Term]:
    """The penalty's term for one model's rows, which are not valid unless it is."""
    return observations._replace(valid=observations.valid & penalty.is_valid), penalty.for_rows(observations.block)


def _read(likelihood: Likelihood, rows: RowArrays, models: int) -> Statistics:
    """T(y) and the trials. Several models' responses are read as one long one."""
    if not models:
        return likelihood.family.read(rows.y, rows.trials)
    shape = (len(rows.y), models)
    y, trials = jax.tree.map(lambda values: np.broadcast_to(values, shape).ravel(), (rows.y, rows.trials))
    return Statistics(*(values.reshape(shape) for values in likelihood.family.read(y, trials)))
