"""From raw arrays to a block and an objective in compiled code, where bad input is a flag and not an error."""

from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from glmjax.core.conjugate import in_support
from glmjax.core.design import Dense
from glmjax.core.family import Family
from glmjax.core.linalg import matmul
from glmjax.core.model import Model
from glmjax.core.objective import Block
from glmjax.core.row import row_terms
from glmjax.core.start import constant_predictor, project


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

    def start(self, model: Model, has_offset: bool) -> Array:
        """Coefficients for a constant mean or, where it is mild, one scoring step on, which needs no pass."""
        model, block, level = lax.stop_gradient((model, self.block, self.level))
        if has_offset or level.ndim:
            return project(block.design, level - block.offset)
        here = row_terms(model, level, jnp.zeros_like(level))
        mean, rate = jax.jvp(model.mean, (level,), (jnp.ones_like(level),))
        step = project(block.design, block.weigh(block.t - mean) / (rate * block.weights.mean()))
        moves = block.design.predict(step)
        ends = jax.vmap(row_terms, (None, 0, None))(model, level + jnp.stack([moves.min(), moves.max()]), mean)
        mild = (abs(jnp.log(ends.expected / here.expected)) < 3).all() & jnp.isfinite(ends.loss).all()
        return project(block.design, level - block.offset) + jnp.where(mild, step, 0)


def statistics(family: Family, y: Array, trials: Array | None) -> tuple[Family, Array, Array, Array]:
    """Return the family with its `dim` set, the response as its facts read it, T(y) per trial, and the trials.

    A categorical family takes a column of counts for each class, and its `baseline` is a column's position.
    Impossible counts come back with negative trials.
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
        t = jax.vmap(family.statistic)(y)
    if t.ndim != 1 + family.is_vector:
        raise ValueError(
            f"Family {family.name} needs {family.dim or 1} value(s) of T(y) a row, not shape {t.shape[1:]}."
        )
    family = family.with_dim(t.shape[1]) if family.is_vector else family
    if trials is None:
        return family, y, t, jnp.ones(len(y), y.dtype)
    impossible = (trials == 0) & _any(abs(y) > 0)
    return family, y, (t.T / jnp.where(trials > 0, trials, 1)).T, jnp.where(impossible, -1, trials)


def _any(flags: Array) -> Array:
    return flags if flags.ndim == 1 else flags.any(1)


def without_gaps(X: Array) -> tuple[Dense, Array]:
    """A design with its incomplete rows set to zero, and which rows are complete."""
    complete = ~jnp.isnan(X).any(1)
    return Dense(jnp.where(complete[:, None], X, 0)), complete


def observe(model: Model, design: Dense, y: Array, rows: Mapping[str, Array], complete: Array | None) -> Observations:
    """Check one model's rows. `rows` may hold offset, exposure, weights, freq_weights and trials."""
    _, y, t, trials = statistics(model.family, y, rows.get("trials"))
    prior, frequency = (rows.get(name, jnp.ones_like(trials)) for name in ("weights", "freq_weights"))
    offset = rows.get("offset", jnp.zeros(t.shape, t.dtype))
    missing = _any(jnp.isnan(y)) | _any(jnp.isnan(offset))
    negative = (prior < 0) | (frequency < 0) | (trials < 0)
    if "exposure" in rows:
        offset, missing = offset + jnp.log(rows["exposure"]), missing | jnp.isnan(rows["exposure"])
    weights = prior * frequency * trials
    missing |= jnp.isnan(weights) if complete is None else jnp.isnan(weights) | ~complete
    if t.ndim == 1 and rows.keys() & {"offset", "exposure"}:
        missing |= (offset == -jnp.inf) & (t == model.limits()[0])
    weights = jnp.where(missing, 0, weights)

    possible = jax.vmap(in_support, (None, 0))(model.family, t) & ~_any(~jnp.isfinite(offset))
    total = weights.sum()
    valid = ~(negative | (~possible & (weights > 0))).any() & (total > 0) & jnp.isfinite(total)
    mean = lax.stop_gradient(jnp.where(possible, t.T * weights, 0).sum(-1) / total)
    level, ordinary = lax.stop_gradient(constant_predictor(model, mean))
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
