"""From the arrays of one model, or of several, to a block. Bad input is a flag here, and not an error."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from glmjax.designs.kernels import Dense, Design
from glmjax.exponential.conjugate import in_support
from glmjax.exponential.encoding import Statistics
from glmjax.exponential.joint import JointLikelihood, ReadRow
from glmjax.exponential.likelihood import Likelihood
from glmjax.runtime.arrays import Values, expand, namespace, stop_gradient
from glmjax.runtime.precision import is_traced
from glmjax.solver.block import Block
from glmjax.solver.objective import Term
from glmjax.solver.row import for_all_rows, over_rows

KNOWN = "shape "  # put before the name of a shape parameter, it makes that of a per-row option


class RowArrays(NamedTuple):
    """The response and the options that have a value for each row. None where not given."""

    y: Values = None
    offset: Values | None = None
    exposure: Values | None = None
    weights: Values | None = None
    freq_weights: Values | None = None
    trials: Values | None = None
    known: dict[str, Values] | None = None  # the values of shape parameters

    @staticmethod
    def of(given: Mapping[str, Values]) -> "RowArrays":
        """The inverse of `given`."""
        known = {name.removeprefix(KNOWN): values for name, values in given.items() if name.startswith(KNOWN)}
        others = {name: values for name, values in given.items() if not name.startswith(KNOWN)}
        return RowArrays(**others, known=known or None)

    @property
    def has_offset(self) -> bool:
        return self.offset is not None or self.exposure is not None or self.known is not None

    def total_offset(self, zeros: Values) -> Values:
        """The offset, or else `zeros`, plus the log of the exposure.

        Of several predictors, one column of either goes to the first, and the known shape values go to the last.
        """

        def in_column(values: Values, position: int) -> Values:
            if values.ndim >= zeros.ndim:
                return values
            is_there = np.arange(zeros.shape[1]) == position % zeros.shape[1]
            return namespace(values).where(is_there, values[:, None], 0)

        offset = zeros if self.offset is None else in_column(self.offset, 0)
        if self.exposure is not None:
            offset = offset + in_column(namespace(self.exposure).log(self.exposure), 0)
        for position, (_, values) in enumerate(sorted((self.known or {}).items(), reverse=True), start=1):
            offset = offset + in_column(values, -position)
        return offset

    def given(self) -> dict[str, Values]:
        """The arrays that there are, by the names of their options."""
        plain = {name: values for name, values in self._replace(known=None)._asdict().items() if values is not None}
        return plain | {KNOWN + name: values for name, values in (self.known or {}).items()}

    def updated(self, other: "RowArrays") -> "RowArrays":
        """These arrays, with those of `other` in their place where it has them."""
        return RowArrays.of(self.given() | other.given())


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
    is_vector = likelihood.is_vector
    y, t, trials = response

    def any_in_row(flags: Values) -> Values:
        return flags.any(1) if flags.ndim > trials.ndim else flags

    def given_or_one(values: Values | None) -> Values:
        return np.ones((), t.dtype) if values is None else values

    prior = given_or_one(rows.weights)
    frequency = given_or_one(rows.freq_weights)
    weights = prior * frequency * trials
    model_axis = (1,) * (trials.ndim - 1)
    offset = rows.total_offset(xp.zeros(likelihood.predictor_shape(len(t)) + model_axis, t.dtype))

    missing = any_in_row(xp.isnan(y)) | xp.isnan(weights)
    for values in jax.tree.leaves((rows.offset, rows.exposure, rows.known, gaps)):
        missing |= any_in_row(xp.isnan(values))
    if rows.has_offset and not is_vector and (xp is not np or np.isinf(offset).any()):
        missing |= has_no_exposure(likelihood, offset, t)
    t, possible, is_certain = read_rows(likelihood, response, prior, offset)
    weights = _zero_unless(~(missing | is_certain), weights)

    possible &= ~any_in_row(~xp.isfinite(offset))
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


def read_rows(likelihood: Likelihood, response: Statistics, prior: Values, offset: Values) -> ReadRow:
    """What the solver holds of each row's response, and whether the family can produce it."""
    y, t, trials = response
    if not isinstance(likelihood, JointLikelihood):
        return ReadRow(t, in_support(likelihood.family, t) & likelihood.family.has_density(y), is_certain=False)
    prior = namespace(prior, trials).broadcast_to(prior, trials.shape)
    rows = offset, y, t, prior, trials
    needs_search = likelihood.parameters.known and not likelihood.family.facts.declares_domain
    if not needs_search or namespace(*rows) is not np or is_traced(likelihood):
        return over_rows(JointLikelihood.observe, likelihood, *rows)
    # A search for the domain is slow, and known values mostly repeat.
    distinct, positions = np.unique(offset[:, -len(likelihood.parameters.known) :], axis=0, return_inverse=True)
    leaves, tree = jax.tree.flatten(over_rows(JointLikelihood.domain_at, likelihood, distinct))
    return over_rows(_InDomain(tree), likelihood, *rows, *(leaf[positions.ravel()] for leaf in leaves))


@dataclass(frozen=True)
class _InDomain:
    """`JointLikelihood.observe`, with the leaves of the row's domain as its last arguments."""

    tree: Any

    def __call__(self, likelihood: JointLikelihood, *values: Any) -> ReadRow:
        offset, y, t, prior, trials, *leaves = values
        return likelihood.observe(offset, y, t, prior, trials, jax.tree.unflatten(self.tree, leaves))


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
