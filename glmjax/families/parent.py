"""What the operations on count families ask of their parent, at any values of its shape parameters."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from glmjax.exponential import density, distribution
from glmjax.exponential.facts import Facts
from glmjax.exponential.family import Family
from glmjax.exponential.joint import linked_names
from glmjax.exponential.likelihood import Likelihood, link_for
from glmjax.exponential.link import EtaMap, Link, resolve_link
from glmjax.exponential.shapes import at_shapes, has_same_domain, other_values
from glmjax.exponential.signatures import Function, arguments, call
from glmjax.exponential.stable import log1mexp, logexpm1, logsumexp
from glmjax.families import built_in
from glmjax.runtime.caches import Cache
from glmjax.runtime.rowwise import rowwise

TRIALS = "n_trials"  # the shape parameter that stands for a parent's trials
_COUNTS = 1024  # whose probabilities must add up to 1 at the anchor, if that many could
_NEGLIGIBLE = 1e-13
_NO_WEIGHT = -1e30  # the log weight of an impossible count. A sum of only -inf would have no derivative
_LEAST_TERMS = 61  # of the series of a tail
_MOST_BELOW = math.log(0.9)  # above this log probability of the counts left out, subtracting them loses digits
_LARGEST_DRAW = 2.0**53

_examined: Cache["Parent"] = Cache(256)

Shapes = Mapping[str, Any]


@dataclass(frozen=True)
class Parent:
    """A count family. Its methods take one row, but for `log_between`.

    Attributes:
        keeps_domain: Whether one domain serves at all values of its shape parameters.
        has_unit_zero: Whether the weight of zero is 1, so that P(0) = exp(-A) with no rounding from the base measure.
    """

    facts: Facts
    keeps_domain: bool = False
    has_unit_zero: bool = False

    @staticmethod
    def of(given: Family | str, operation: str) -> "Parent":
        """Raise a ValueError unless the family is one of counts, with a base measure."""
        family = built_in.resolve(given)
        facts = family.facts
        if facts.dispersion or facts.categorical or facts.dim == "data":
            raise ValueError(f"{operation} takes a family of counts with no dispersion, which {family.name} is not.")
        if not family.has_base_measure:
            raise ValueError(
                f"{operation} needs the probability of each count, which family {family.name} lacks. "
                "Give it a log_base_measure."
            )
        return _examined.get(facts, lambda: Parent(facts)._examined(operation))

    def _examined(self, operation: str) -> "Parent":
        family = self._example
        if not self.facts.stable:
            family.check()  # its A will be taken as it is, and not verified at the fitted values
        others = other_values(family, self.facts.shapes)
        try:
            weights = [_log_weights(family(**shapes).prepared()) for shapes in ({}, *others)]
        except (IndexError, TypeError) as error:  # T indexes the columns of its row.
            raise ValueError(f"{operation} takes a family of single counts, which {family.name} is not.") from error
        masses = np.exp(weights[0][0] - weights[0][1])
        is_cut = masses[-1] > masses.max() * _NEGLIGIBLE or not masses.any()
        if not (abs(masses.sum() - 1) < 1e-6 or (is_cut and masses.sum() < 1)):
            raise ValueError(
                f"{operation} takes a family of counts, but the probabilities of 0, 1, 2, ... under {family.name} add "
                f"up to {masses.sum():.6g}. If it is one, check its log_base_measure."
            )
        has_unit_zero = all(abs(of_counts[0]) < _NEGLIGIBLE for of_counts, _ in weights)
        return Parent(self.facts, has_same_domain(family, others, with_means=True), has_unit_zero)

    @property
    def _example(self) -> Family:
        assert self.facts.dim != "data"
        return Family(self.facts, {}, self.facts.dim).example()  # type: ignore[arg-type]

    @property
    def shapes(self) -> tuple[str, ...]:
        return (*self.facts.shapes, *[TRIALS] * self.facts.trials)

    @property
    def statistic_shapes(self) -> tuple[str, ...]:
        return tuple(arguments(self.facts.statistic))

    @property
    def predictors(self) -> tuple[str, ...]:
        return linked_names(self._example, link_for(self._example, None))

    @property
    def default_link(self) -> Link | None:
        """The ordinary link that it has by default, if any."""
        link = link_for(self._example, None)
        return link.inner if isinstance(link, EtaMap) else link

    @property
    def has_logarithmic_link(self) -> bool:
        """Whether its predictor is by default the log of the mean, as a canonical one may be."""
        link = link_for(self._example, None)
        return link.multiplicative if isinstance(link, EtaMap) else Likelihood(self._example, link).multiplicative

    @property
    def default_link_name(self) -> str:
        link = self.facts.link
        return "canonical" if link in (None, "canonical") else resolve_link(link).name

    def values_of(self, given: Family | str, trials: Any) -> dict[str, Any]:
        """The values that are bound in the parent as it was given, and its trials."""
        family = built_in.resolve(given)
        if self.facts.trials and trials is None:
            raise ValueError(f'Family {family.name} needs its trials here, as in trials="n" or trials=10.')
        if trials is not None and not self.facts.trials:
            raise ValueError(f"Family {family.name} takes no `trials`.")
        return family.bound | family.by_row | ({} if trials is None else {TRIALS: trials})

    def shapes_among(self, named: Shapes) -> dict[str, Any]:
        return {name: named[name] for name in self.shapes}

    def at(self, shapes: Shapes) -> Family:
        """The prepared family at these values."""
        own = {name: value for name, value in shapes.items() if name in self.facts.shapes}
        return at_shapes(self._example.prepared(), own, self.keeps_domain)

    def bounds(self, shapes: Shapes) -> tuple[Array, Array]:
        domain = self.at(shapes).get_domain()
        return domain.lower, domain.upper

    def anchor(self, shapes: Shapes) -> Array:
        return self.at(shapes).get_domain().anchor

    def log_partition(self, eta: Array, shapes: Shapes) -> Array:
        value = self.at(shapes).A(eta)
        return shapes[TRIALS] * value if self.facts.trials else value

    def log_base_measure(self, y: Array, shapes: Shapes) -> Array:
        return density.log_base_measure(self.at(shapes), y, jnp.asarray(shapes.get(TRIALS, 1), y.dtype))

    def log_weights(self, first: int, count: int, eta: Array, shapes: Shapes) -> Array:
        """Return log h(y) + eta . T(y) for `count` values of y from `first`."""
        if (first, count) == (0, 1) and self.has_unit_zero:
            return jnp.zeros(1, eta.dtype)
        trials = jnp.asarray(shapes.get(TRIALS, 1), eta.dtype)
        counts = jnp.arange(first, first + count, dtype=eta.dtype)
        return jax.vmap(_log_weight, (None, 0, None, None))(self.at(shapes), counts, eta, trials)

    def from_count(self, lower: int, eta: Array, shapes: Shapes) -> Array:
        """Return the log of the sum of the weights from `lower` on, A + log P(Y >= lower), however small that is."""
        whole = self.log_partition(eta, shapes)
        if lower == 0:
            return whole
        if lower == 1 and self.has_unit_zero:
            return logexpm1(whole)
        below = logsumexp(self.log_weights(0, lower, eta, shapes)) - whole
        # Where little is left, its own series is summed, if what that omits is less than the subtraction's rounding.
        # A geometric tail of probability P omits a share of P^3, so the better of the two keeps 12 digits.
        terms = self.log_weights(lower, _LEAST_TERMS + 3 * lower, eta, shapes)
        is_summed = (below > _MOST_BELOW) & (terms[-1] - whole < math.log(jnp.finfo(eta.dtype).eps))
        return jnp.where(is_summed, logsumexp(terms), whole + log1mexp(jnp.where(is_summed, -1, below)))

    def eta(self, named: Shapes) -> Array:
        """The natural parameter, from the predictors, the shapes and `link`, by name."""
        link = link_for(self._example, named["link"])
        if isinstance(link, EtaMap):
            return call(link.inverse_link, **{**named, "link": link.inner})
        predictors = [named[name] for name in self.predictors]
        likelihood = Likelihood(self.at(self.shapes_among(named)), link)
        return likelihood.eta(predictors[0] if self.facts.dim is None else jnp.stack(predictors))

    def start(self, t: Array, inner: Link | None, shapes: Shapes) -> dict[str, Array]:
        """The predictors at which the mean of T is `t`, or about that."""
        link = link_for(self._example, inner)
        if isinstance(link, EtaMap):
            return {} if link.start is None else dict(call(link.start, t, link=link.inner, **shapes))
        family = self.at(shapes)
        level = Likelihood(family, link).predictor(t / shapes.get(TRIALS, 1))
        if link is None:
            level = jnp.where(jnp.isfinite(level).all(), level, family.get_domain().anchor)
        return dict(zip(self.predictors, jnp.atleast_1d(level), strict=True))

    def log_between(self, eta: np.ndarray, shapes: Shapes, low: Any, high: Any) -> np.ndarray:
        """Return log P(low < Y <= high) for arrays of rows, from whichever tail is the smaller."""
        rows = eta.shape if self.facts.dim is None else eta.shape[:-1]
        own = {name: _once_if_constant(shapes[name]) for name in self.facts.shapes}
        family = replace(self._example, domain=None)(**own).prepared()
        flat = eta.reshape(-1, *eta.shape[len(rows) :])
        trials = shapes[TRIALS].ravel() if self.facts.trials else None

        def tails(y: Any) -> np.ndarray:
            y = np.broadcast_to(np.asarray(y, float), rows).ravel()
            return distribution.log_tails(family, y, flat, None, trials, strict=False).reshape(2, *rows)

        (below_low, above_low), (below_high, above_high) = tails(low), tails(high)
        is_lower = below_low < above_high
        whole: Any = np.where(is_lower, below_high, above_low)
        part: Any = np.where(is_lower, below_low, above_high)
        return np.where(part < whole, whole + np.log(-np.expm1(part - whole)), -np.inf)


def _log_weight(family: Family, y: Array, eta: Array, trials: Array) -> Array:
    measure = density.log_base_measure(family, y, trials)
    is_possible = measure > -jnp.inf
    return jnp.where(is_possible, measure, _NO_WEIGHT) + jnp.sum(eta * jnp.where(is_possible, family.statistic(y), 0))


def _at_anchor(family: Family, y: Array) -> tuple[Array, Array]:
    anchor = family.domain_as(y.dtype).anchor
    return _log_weight(family, y, anchor, jnp.ones_like(y)), family.A(anchor)


def _log_weights(family: Family) -> tuple[np.ndarray, np.ndarray]:
    """The first counts' log weights at the anchor, and A there."""
    return rowwise(_at_anchor, family, np.arange(_COUNTS))


def _once_if_constant(values: np.ndarray) -> Any:
    return values.flat[0] if values.size and (values == values.flat[0]).all() else values.ravel()


def draw_by_inversion(rng: np.random.Generator, log_tails: Function, rows: Shapes) -> np.ndarray:
    """Draw counts: the least y whose upper tail is under a uniform level, by doubling and then bisection."""
    with np.errstate(all="ignore"):
        shape = log_tails(np.zeros(()), **rows)[1].shape
        level = np.log1p(-rng.random(shape))
        low = np.full(shape, -1.0)
        high = np.zeros(shape)
        while (is_short := (log_tails(high, **rows)[1] > level) & (high < _LARGEST_DRAW)).any():
            low = np.where(is_short, high, low)
            high = np.where(is_short, 2 * high + 1, high)
        while (high - low > 1).any():
            middle = np.ceil((low + high) / 2)
            is_short = log_tails(middle, **rows)[1] > level
            low = np.where(is_short, middle, low)
            high = np.where(is_short, high, middle)
    return high + 0.0  # which turns -0 into 0
