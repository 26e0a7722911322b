"""T(y) for a numeric response, in compiled code."""

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.core.family import Family


def statistics(family: Family, y: Array, trials: Array | None) -> tuple[Family, Array, Array, Array]:
    """Return the family with its `dim` set, the response as its facts read it, T(y) per trial, and the trials.

    A categorical family takes a column of counts for each class. Its `baseline` is a column's position.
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
        trials = jnp.where((y >= 0).all(1), y.sum(1), jnp.where(jnp.isnan(y).any(1), jnp.nan, -1))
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
    # Successes out of no trials are impossible, which a negative count of trials reports.
    impossible = (trials == 0) & (y != 0).reshape(len(y), -1).any(1)
    return family, y, (t.T / jnp.where(trials == 0, 1, trials)).T, jnp.where(impossible, -1, trials)
