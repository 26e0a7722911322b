"""A family and a link together: the maps between the linear predictor, eta and the mean."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential.calculus import cumulant, floating
from glmjax.exponential.domain import limit_of
from glmjax.exponential.family import Family
from glmjax.exponential.inverse_mean import eta_of_predictor, natural
from glmjax.exponential.link import LINKS, EtaMap, Link, resolve_link
from glmjax.exponential.shortcuts import check_shortcuts, is_proportional
from glmjax.runtime.caches import Cache

# Linear predictors from which a link's limit is read. A function written naively may overflow at some.
_FAR = np.array([1, 4, 8, 16, 32, 64, 512, 2.0**20, 2.0**40, 2.0**60, 2.0**100])
# A mean that is proportional to exp(eta) at these points is taken to be so everywhere.
_TEST_ETAS = np.array([-2.0, 0.5, 3.0])

_exponential_means: Cache[bool] = Cache(256)


def link_for(family: Family, link: str | Link | None) -> Link | None:
    """Return the link that a name, or None for the default, stands for in a family. The canonical link is None."""
    link = family.facts.link if link is None else link
    resolved = None if link is None or link == "canonical" else resolve_link(link)
    if resolved is None or isinstance(resolved, EtaMap):
        return resolved
    if family.facts.to_eta is not None:
        return replace(family.facts.to_eta, inner=resolved)
    if not family.is_vector:
        return resolved
    if resolved != LINKS.get(family.encoding.canonical_link_name):
        raise ValueError(
            f"Family {family.name} has a vector eta, so it takes only its canonical link, not {resolved.name!r}. "
            "Leave `link` out, or map your own predictors to eta with gj.Link.to_eta."
        )
    return None


@functools.partial(jax.tree_util.register_dataclass, data_fields=["family"], meta_fields=["link"])
@dataclass(frozen=True)
class Likelihood:
    """A prepared family with a link. Its methods take one row, and are traceable.

    Attributes:
        family: The prepared family.
        link: The link, or None where the linear predictor is eta itself.
    """

    family: Family
    link: Link | None

    @classmethod
    def of(cls, family: Family, link: str | Link | None = None) -> "Likelihood":
        """Pair a family with a link: a name, a `Link`, "canonical", or None for the family's default."""
        resolved = link_for(family, link)
        if isinstance(resolved, EtaMap):
            raise ValueError(
                f"Family {family.name} has several predictors under this link, so it needs a joint likelihood."
            )
        if not family.facts.stable:
            check_shortcuts(family.example())
        return cls(family.prepared(), resolved)

    @property
    def link_name(self) -> str:
        """The link's name."""
        return self.family.encoding.canonical_link_name if self.link is None else self.link.name

    @property
    def size(self) -> int | None:
        """The number of a row's linear predictors, or None if it has just one and no axis for them."""
        return self.family.dim

    @property
    def is_vector(self) -> bool:
        """Whether a row's linear predictors are a vector."""
        return self.size is not None

    def predictor_shape(self, n: int) -> tuple[int, ...]:
        """The shape of the linear predictors of `n` rows, or of the coefficients of `n` columns."""
        return (n,) if self.size is None else (n, self.size)

    @property
    def has_scale(self) -> bool:
        """Whether the loss is in units of a dispersion that is estimated afterwards, from Pearson's statistic."""
        return self.family.dispersion

    @property
    def linear(self) -> bool:
        """Whether eta is proportional to the linear predictor."""
        if self.link is None:
            return True
        return self.link == LINKS.get(self.link.name) and is_proportional(self.family.facts, self.link.name)

    @property
    def multiplicative(self) -> bool:
        """Whether adding log(c) to the linear predictor multiplies the mean by c."""
        if self.link is None:
            return _exponential_means.get(self.family.facts, lambda: _has_exponential_mean(self.family))
        return self.link == LINKS["log"]

    def eta(self, lp: ArrayLike) -> Array:
        """Return the natural parameter, or NaN where the linear predictor gives no valid mean."""
        lp = floating(lp)
        return self.family.confine(lp) if self.link is None else eta_of_predictor(self.family, self.link, lp)

    def mean(self, lp: ArrayLike) -> Array:
        """Return the mean of T(y), or NaN where the linear predictor gives no valid one."""
        lp = floating(lp)
        if self.link is not None:
            return self._valid(self.link.inverse_link(lp))
        invalid = jnp.isnan(self.family.A(lp))
        mean = cumulant(self.family.A, lp, 1) + jnp.where(invalid, np.nan, 0)
        if self.family.is_vector:
            return mean
        domain = self.family.domain_as(lp.dtype)
        edge = jnp.where(lp == domain.lower, domain.mean_lower, domain.mean_upper)
        return jnp.where((lp == domain.lower) | (lp == domain.upper), edge, mean)

    def all_means(self, lp: ArrayLike) -> Array:
        """Return `mean` as it is reported: for classes, every class's probability.

        The baseline must be a position. See `by_position`.
        """
        lp = floating(lp)
        return self.family.encoding.all_means(self.mean(lp), self.family.A, lp)

    def by_position(self, classes: Sequence | None) -> "Likelihood":
        """Return the likelihood for the same response with its classes, if it has any, numbered from zero."""
        return replace(self, family=self.family.by_position(classes))

    def predictor(self, mean: ArrayLike) -> Array:
        """Return the linear predictor that gives this mean, or NaN if none does."""
        mean = floating(mean)
        return natural(self.family, mean) if self.link is None else self.link.predictor(self._valid(mean))

    def limits(self) -> tuple[Array, Array]:
        """Return a scalar family's mean as the linear predictor goes to -inf and to inf.

        Each is NaN unless it is finite and is approached through valid means.
        """
        dtype = jnp.result_type(self.family.get_domain().anchor)
        if self.link is None:
            domain = self.family.domain_as(dtype)
            low = jnp.where(jnp.isinf(domain.lower) & jnp.isfinite(domain.mean_lower), domain.mean_lower, np.nan)
            high = jnp.where(jnp.isinf(domain.upper) & jnp.isfinite(domain.mean_upper), domain.mean_upper, np.nan)
            return low, high
        means = jax.vmap(jax.vmap(self.link.inverse_link))(jnp.asarray(np.stack([-_FAR, _FAR]), dtype))
        # The last two finite terms must be valid: that is the side from which the limit is reached.
        is_finite = jnp.isfinite(means)
        is_last = is_finite & (jnp.cumsum(is_finite, axis=1) >= jnp.sum(is_finite, axis=1, keepdims=True) - 1)
        is_reached = ~jnp.any(is_last & jnp.isnan(self._valid(means)), axis=1)
        limits = jnp.where(is_reached, self._valid(limit_of(means)), np.nan)
        return limits[0], limits[1]

    def _valid(self, mean: Array) -> Array:
        domain = self.family.domain_as(mean.dtype)
        return mean + jnp.where((mean >= domain.mean_lower) & (mean <= domain.mean_upper), 0, np.nan)


def _has_exponential_mean(family: Family) -> bool:
    """Return whether the mean is a scalar that is proportional to exp(eta)."""
    if family.is_vector:
        return False
    ratios = family.example().mean(_TEST_ETAS) / np.exp(_TEST_ETAS)
    return all(math.isclose(ratio, ratios[0], rel_tol=1e-9) for ratio in ratios[1:])
