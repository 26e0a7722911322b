"""The ordinal family: the multinomial's A, under P(y <= k) = F(threshold_k - X b). Reference: `polr` in R's MASS."""

import jax
import jax.numpy as jnp
from jax import Array

from glmjax.exponential.family import family
from glmjax.exponential.link import Link
from glmjax.exponential.stable import log1mexp
from glmjax.families.standard import MULTINOMIAL, multinomial_log_partition


def _cumulative(mean: Array, thresholds: Array, link: Link) -> Array:
    below, above = jax.vmap(link.logs)(thresholds - mean)
    # A class's probability is a difference of two tails, and the smaller pair keeps its digits.
    is_lower = below[:-1] < above[1:]
    whole = jnp.where(is_lower, below[1:], above[:-1])
    part = jnp.where(is_lower, below[:-1], above[1:])
    return jnp.append(whole + log1mexp(part - whole), above[-1]) - below[0]


def _start(shares: Array, link: Link) -> dict[str, Array | float]:
    above = jnp.cumsum(shares[::-1])[::-1]
    return {"mean": 0.0, "thresholds": jax.vmap(link.predictor)(1 - above)}


ordinal = family(
    multinomial_log_partition,
    name="ordinal",
    link="logit",
    to_eta=Link.to_eta(_cumulative, start=_start),
    **MULTINOMIAL,
)
