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

    def total_offset(self, zeros: Values) -> Values:
        """The offset, or else `zeros`, plus the log of the exposure."""
        offset = zeros if self.offset is None else self.offset
        return offset if self.exposure is None else offset + namespace(self.exposure).log(self.exposure)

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
    return check_rows(likelihood, design, _read(likelihood, rows, models), rows, gaps)


def check_rows(
    likelihood: Likelihood, design: Design, response: Statistics, rows: RowArrays, gaps: Values | None
) -> Observations:
    """`observe`, for a response that the family has already read."""
    xp = namespace(*jax.tree.leaves((response, rows, design)))
    is_vector = likelihood.family.is_vector
    y, t, trials = response

    def any_in_row(flags: Values) -> Values:
        return flags.any(1) if flags.ndim > trials.ndim else flags

    def given_or_one(values: Values | None) -> Values:
        return np.ones((), t.dtype) if values is None else values

    prior = given_or_one(rows.weights)
    frequency = given_or_one(rows.freq_weights)
    weights = prior * frequency * trials
    model_axis = (1,) * (trials.ndim - 1)
    offset = rows.total_offset(xp.zeros(t.shape[: 1 + is_vector] + model_axis, t.dtype))

    missing = any_in_row(xp.isnan(y)) | xp.isnan(weights)
    for values in jax.tree.leaves((rows.offset, rows.exposure, gaps)):
        missing |= any_in_row(xp.isnan(values))
    if rows.has_offset and not is_vector and (xp is not np or np.isinf(offset).any()):
        missing |= has_no_exposure(likelihood, offset, t)
    weights = _zero_unless(~missing, weights)

    possible = in_support(likelihood.family, t) & likelihood.family.has_density(y) & ~any_in_row(~xp.isfinite(offset))
    if gaps is not None:
        possible &= gaps == 0
    negative = (prior < 0) | (frequency < 0) | (trials < 0)
    total = weights.sum(0)
    valid = ~(negative | (~possible & (weights > 0))).any(0) & (total > 0) & xp.isfinite(total)

    t = _zero_unless(expand(possible, t), t)
    mean = stop_gradient((t * expand(weights, t)).sum(0) / total)
    block = Block(design, t, weights, _zero_unless(xp.isfinite(offset), offset))
    prior, frequency = (xp.broadcast_to(values, weights.shape) for values in (prior, frequency))
    return Observations(block, y, prior, trials, _zero_unless(weights > 0, frequency), mean, valid)


def _zero_unless(is_kept: Values, values: Values) -> Values:
    """On the host, an array that loses nothing is not copied."""
    xp = namespace(is_kept, values)
    return values if xp is np and is_kept.all() else xp.where(is_kept, values, 0)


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
