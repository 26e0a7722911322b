"""From raw arrays to a block and an objective in compiled code, where bad input is a flag and not an error."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.designs.kernels import Dense
from glmjax.exponential.conjugate import in_support
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood
from glmjax.solver.linalg import matmul, solve_damped
from glmjax.solver.objective import Block
from glmjax.solver.row import row_terms
from glmjax.solver.start import constant_predictor, project

_REPAIRS = 200  # steps in the search for a valid start


class Observations(NamedTuple):
    """One model's rows. Those that are missing or say nothing have weight zero and harmless values."""

    block: Block
    y: Array
    prior: Array
    trials: Array
    frequency: Array  # zero in the rows that do not count
    mean: Array
    level: Array  # the linear predictor of a constant start
    valid: Array

    def start(self, likelihood: Likelihood, has_offset: bool) -> Array:
        """Coefficients for a constant mean or, where it is mild, one scoring step on, which needs no pass."""
        likelihood, block, level = lax.stop_gradient((likelihood, self.block, self.level))
        if has_offset or level.ndim:
            return project(block.design, level - block.offset)
        here = row_terms(likelihood, level, jnp.zeros_like(level))
        mean, rate = jax.jvp(likelihood.mean, (level,), (jnp.ones_like(level),))
        step = project(block.design, block.weigh(block.t - mean) / (rate * block.weights.mean()))
        moves = block.design.predict(step)
        ends = jax.vmap(row_terms, (None, 0, None))(likelihood, level + jnp.stack([moves.min(), moves.max()]), mean)
        mild = (abs(jnp.log(ends.expected / here.expected)) < 3).all() & jnp.isfinite(ends.loss).all()
        return level * project(block.design, jnp.ones(len(block.t), level.dtype)) + jnp.where(mild, step, 0)

    def repair(self, likelihood: Likelihood, start: Array) -> Array:
        """Move `start` until it gives every row a valid mean, if the search finds such coefficients.

        Without an intercept, or with an offset, the nearest to a constant mean may be beyond a wall. Each step
        is a least-squares pull on the rows that are, and a row that keeps coming back gains weight.
        """
        likelihood, block, level = lax.stop_gradient((likelihood, self.block, self.level))
        used = block.weights > 0

        def beyond(params: Array) -> Array:
            return used & ~jnp.isfinite(jax.vmap(partial(row_terms, likelihood))(block.predictor(params), block.t).loss)

        def pull(search: _Search) -> _Search:
            weights = search.weights * jnp.where(search.beyond, 2, 1)
            weights = jnp.where(used, jnp.maximum(weights / weights.max(), jnp.finfo(weights.dtype).eps ** 0.5), 0)
            gram = block.design.gram(weights)
            gaps = ((level - block.predictor(search.params)).T * weights * search.beyond).T
            params = search.params + solve_damped(gram, block.design.rmatvec(gaps)).ravel()
            return _Search(params, beyond(params), weights, search.repairs + 1)

        first = _Search(start, beyond(start) & self.valid, used.astype(start.dtype), jnp.int32(0))
        return lax.while_loop(lambda search: search.beyond.any() & (search.repairs < _REPAIRS), pull, first).params


class _Search(NamedTuple):
    params: Array
    beyond: Array
    weights: Array
    repairs: Array


class Statistics(NamedTuple):
    """One model's response as a family reads it."""

    family: Family  # with its `dim` set
    y: Array  # as the family's facts take it
    t: Array  # T(y) per trial
    trials: Array  # negative where the counts are impossible


def statistics(family: Family, y: Array, trials: Array | None) -> Statistics:
    """Read one model's response.

    A categorical family takes a column of counts for each class, and its `baseline` is a column's position.
    A family with trials may take two columns, of successes and of failures.
    """
    if trials is not None and not family.facts.trials:
        raise ValueError(f"Family {family.name} takes no `trials`. Use binomial, or `weights`.")
    if family.facts.categorical:
        baseline = 0 if family.baseline is None else family.baseline
        if y.ndim != 2 or baseline not in range(y.shape[1]):
            raise ValueError(
                f"Here family {family.name} takes a column of counts or indicators for each class, as from "
                "jax.nn.one_hot, and the position of a column as its baseline."
            )
        trials = jnp.where((y < 0).any(1), -1, y.sum(1))
        y = t = jnp.delete(y, baseline, axis=1)
    else:
        if family.facts.trials and not family.is_vector and y.shape[1:] == (2,):
            if trials is not None:
                raise ValueError("The response holds successes and failures, so leave `trials` out.")
            y, trials = jnp.where(jnp.isnan(y[:, 1]), jnp.nan, y[:, 0]), y.sum(1)
        t = jax.vmap(family.statistic)(y)
    if t.ndim != 1 + family.is_vector:
        raise ValueError(
            f"Family {family.name} needs {family.dim or 1} value(s) of T(y) a row, not shape {t.shape[1:]}."
        )
    family = family.with_dim(t.shape[1]) if family.is_vector else family
    if trials is None:
        return Statistics(family, y, t, jnp.ones(len(y), y.dtype))
    impossible = (trials == 0) & _any(abs(y) > 0)
    return Statistics(family, y, (t.T / jnp.where(trials > 0, trials, 1)).T, jnp.where(impossible, -1, trials))


def _any(flags: Array) -> Array:
    return flags if flags.ndim == 1 else flags.any(1)


def without_gaps(X: Array) -> tuple[Dense, Array]:
    """A design with zeros in the rows that are not finite; and for each row 0, NaN if it has one, or else inf."""
    finite = jnp.isfinite(X).all(1)
    gaps = jnp.where(finite, 0, jnp.where(jnp.isnan(X).any(1), jnp.nan, jnp.inf))
    return Dense(jnp.where(finite[:, None], X, 0)), gaps


def has_density(family: Family, y: Array) -> Array:
    """Which rows a vector family's base measure allows. Its chart cannot say, as a scalar family's does."""
    if not family.is_vector or family.facts.categorical or (measure := family.facts.log_base_measure) is None:
        return jnp.bool(True)
    one = jnp.ones((), y.dtype)
    return jax.vmap(lambda row: family.apply(measure, row, dispersion=one, trials=one))(y) > -jnp.inf


def observe(
    likelihood: Likelihood, design: Dense, y: Array, rows: Mapping[str, Array], gaps: Array | None
) -> Observations:
    """Check one model's rows. `rows` may hold offset, exposure, weights, freq_weights and trials."""
    _, y, t, trials = statistics(likelihood.family, y, rows.get("trials"))
    prior, frequency = (rows.get(name, jnp.ones_like(trials)) for name in ("weights", "freq_weights"))
    offset = rows.get("offset", jnp.zeros(t.shape, t.dtype))
    missing = _any(jnp.isnan(y)) | _any(jnp.isnan(offset))
    negative = (prior < 0) | (frequency < 0) | (trials < 0)
    if "exposure" in rows:
        offset, missing = offset + jnp.log(rows["exposure"]), missing | jnp.isnan(rows["exposure"])
    weights = prior * frequency * trials
    missing |= jnp.isnan(weights) if gaps is None else jnp.isnan(weights) | jnp.isnan(gaps)
    if t.ndim == 1 and rows.keys() & {"offset", "exposure"}:
        missing |= (offset == -jnp.inf) & (t == likelihood.limits()[0].astype(t.dtype))
    weights = jnp.where(missing, 0, weights)

    possible = jax.vmap(in_support, (None, 0))(likelihood.family, t) & has_density(likelihood.family, y)
    possible &= ~_any(~jnp.isfinite(offset)) & (True if gaps is None else gaps == 0)
    total = weights.sum()
    valid = ~(negative | (~possible & (weights > 0))).any() & (total > 0) & jnp.isfinite(total)
    mean = lax.stop_gradient(jnp.where(possible, t.T * weights, 0).sum(-1) / total)
    level, ordinary = lax.stop_gradient(constant_predictor(likelihood, mean))
    t = jnp.where(possible.reshape(-1, *[1] * mean.ndim), t, ordinary)
    block = Block(design, t, weights, jnp.where(jnp.isfinite(offset), offset, 0))
    return Observations(block, y, prior, trials, jnp.where(weights > 0, frequency, 0), mean, level, valid)


def elastic_net(
    block: Block, strength: Array, l1_ratio: float, factors: Array, standardize: bool
) -> tuple[Array, Array | None]:
    """Each flat coefficient's multiplier of b^2 / 2 and, unless this is ridge, of |b|."""
    X, total = block.design.values, block.weights.sum()
    scales = jnp.ones_like(factors)
    if standardize:
        means = matmul(block.weights, X) / total
        variances = matmul(block.weights, (X - means) ** 2) / total
        scales = jnp.sqrt(jnp.where(variances > (64 * jnp.finfo(X.dtype).eps * means) ** 2, variances, 1))

    def multipliers(share: float, power: int) -> Array:
        return jnp.repeat(strength * share * total * factors * scales**power, block.t[0].size)

    return multipliers(1 - l1_ratio, 2), multipliers(l1_ratio, 1) if l1_ratio else None
