"""A likelihood with a linear predictor for each of several parameters, which are estimated jointly.

Its row function is the log-density in a vector of predictors: those that the link takes to eta, then any thresholds,
then the shape parameters and the dispersion. Last come the shape values that are known for each row. Those have no
coefficients, and arrive as offsets.
"""

import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from glmjax.exponential.calculus import cumulant, floating
from glmjax.exponential.conjugate import in_support
from glmjax.exponential.density import FAR, row_log_likelihood
from glmjax.exponential.domain import Domain
from glmjax.exponential.encoding import Classes
from glmjax.exponential.family import Family
from glmjax.exponential.likelihood import Likelihood, link_for
from glmjax.exponential.link import EtaMap, Link
from glmjax.exponential.shapes import at_shapes, has_same_domain, other_values, shape_of
from glmjax.exponential.signatures import arguments, call, required
from glmjax.runtime.precision import is_traced

DISPERSION = "dispersion"
THRESHOLDS = "thresholds"
_ROUNDINGS = 64
_LEAST_CURVATURE = 1e-6  # that is never put down to rounding
_RESPONSES = np.array([0.25, 0.5, 1, 2, 3])  # at which the components of T(y) are compared with y


@dataclass(frozen=True)
class Parameters:
    """The names of a joint model's linear predictors, in their order.

    Attributes:
        linked: Those that the link takes to eta.
        thresholds: Those of an ordinal model, which have only an intercept.
        shapes: The shape parameters to estimate, and the dispersion.
        known: The shape parameters with a known value for each row.
    """

    linked: tuple[str, ...]
    thresholds: tuple[str, ...] = ()
    shapes: tuple[str, ...] = ()
    known: tuple[str, ...] = ()

    @classmethod
    def of(cls, family: Family, link: Link | None, estimated: Iterable[str], known: Iterable[str]) -> "Parameters":
        """For a family whose `dim` is set, a link from `link_for`, and the shapes that are `estimated` or `known`."""
        shapes = tuple(name for name in family.facts.shapes if name in estimated) + (DISPERSION,) * family.dispersion
        count = (family.dim or 1) if has_thresholds(link) else 0
        thresholds = tuple(f"threshold{j + 1}" for j in range(count))
        return cls(linked_names(family, link), thresholds, shapes, tuple(sorted(known)))

    @property
    def names(self) -> tuple[str, ...]:
        return self.linked + self.thresholds + self.shapes + self.known

    @property
    def by_row(self) -> tuple[str, ...]:
        """The family's shape parameters among them."""
        return tuple(name for name in self.shapes + self.known if name != DISPERSION)


def linked_names(family: Family, link: Link | None) -> tuple[str, ...]:
    """The predictors that a link takes to eta."""
    if isinstance(link, EtaMap):
        passed = ("link", THRESHOLDS, DISPERSION, *family.facts.shapes)
        return tuple(name for name in required(link.inverse_link) if name not in passed)
    return tuple(f"eta{j}" for j in range(family.dim or 0)) if family.is_vector else ("mean",)


def has_thresholds(link: Link | None) -> bool:
    return isinstance(link, EtaMap) and THRESHOLDS in arguments(link.inverse_link, 0)


class Observation(NamedTuple):
    """One row's data. The solver holds it as one vector, where it holds an ordinary model's T(y)."""

    t: Array  # per trial, and at the starting values of any shapes that T names
    prior: Array
    trials: Array
    y: Array

    def packed(self) -> Array:
        return jnp.hstack(self)

    @staticmethod
    def unpacked(family: Family, row: Array) -> "Observation":
        size = family.dim or 1
        y = row[size + 2 :]
        is_number = len(y) == 1 and not isinstance(family.encoding, Classes)
        return Observation(
            row[:size] if family.is_vector else row[0], row[size], row[size + 1], y[0] if is_number else y
        )


class ReadRow(NamedTuple):
    """A row's response, or with a first axis many, as the solver is to hold it."""

    data: Any  # T(y), or in a joint model a packed `Observation`
    is_possible: Any
    is_certain: Any  # the row's known values allow no other response, so it says nothing


class RowDistribution(NamedTuple):
    """What a row's linear predictors stand for."""

    family: Family  # at the row's shape values
    eta: Array
    dispersion: Array
    arguments: dict[str, Any]  # what the link's functions may name


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["family"],
    meta_fields=["link", "parameters", "keeps_domain", "response_at"],
)
@dataclass(frozen=True)
class JointLikelihood(Likelihood):
    """A `Likelihood` of several named predictors. Its family holds starting values of the shapes that they give.

    Attributes:
        parameters: The predictors' names.
        keeps_domain: Whether the family's domain serves at every row's shape values.
        response_at: The component of a vector T(y) that is y itself, if there is one.
    """

    parameters: Parameters
    keeps_domain: bool
    response_at: int | None

    @classmethod
    def joining(
        cls,
        family: Family,
        link: str | Link | None,
        estimated: Iterable[str],
        known: Mapping[str, Any],
        keeps_domain: bool | None = None,
    ) -> "JointLikelihood":
        """Make the likelihood of a prepared family, with a predictor for each shape that is `estimated`.

        Args:
            known: For other shapes, their values in the rows. They only decide whether the domain moves.
            keeps_domain: The answer to that, if it is known already.
        """
        resolved = link_for(family, link)
        parameters = Parameters.of(family, resolved, tuple(estimated), known)
        if parameters.shapes and not family.has_base_measure:
            raise ValueError(
                f"Estimating {parameters.shapes[0]} of family {family.name} by maximum likelihood needs the whole "
                "density, which a family without a log_base_measure lacks. Give it one, or choose another family."
            )
        if keeps_domain is None:
            keeps_domain = _keeps_domain(family, resolved, parameters, known)
        likelihood = cls(family, resolved, parameters, keeps_domain, _response_at(family))
        likelihood._check_map()
        return likelihood

    def _check_map(self) -> None:
        family = self.family
        link = self.link
        if not isinstance(link, EtaMap):
            return
        if DISPERSION in required(link.inverse_link) and not family.dispersion:
            raise ValueError(f"The link names the dispersion, but family {family.name} has none.")
        if link.takes_link and link.inner is None and link != family.facts.link:
            raise ValueError("A map with an argument `link` belongs in the family, as its `to_eta`.")
        predictors = jax.ShapeDtypeStruct((len(self.parameters.names),), np.float32)
        eta = jax.eval_shape(lambda lp: self._mapped(link, self._arguments(lp)), predictors)
        wanted = () if family.dim is None else (family.dim,)
        if eta.shape != wanted:
            raise ValueError(
                f"The link {link.name} gives an eta of shape {eta.shape}, but family {family.name} needs {wanted}."
            )

    @property
    def link_name(self) -> str:
        inner = self.link.inner if isinstance(self.link, EtaMap) else None
        return super().link_name if inner is None else inner.name

    @property
    def size(self) -> int:
        return len(self.parameters.names)

    @property
    def linear(self) -> bool:
        return False

    @property
    def has_scale(self) -> bool:
        return False

    @property
    def multiplicative(self) -> bool:
        if isinstance(self.link, EtaMap):
            return self.link.multiplicative and not self.parameters.thresholds
        return Likelihood(self.family, self.link).multiplicative

    def range_of(self, shape: str) -> tuple[float, float]:
        """The range of a shape parameter or of the dispersion, which implies its link."""
        return (0.0, math.inf) if shape == DISPERSION else self.family.density_ranges[shape]

    def _arguments(self, lp: Array) -> dict[str, Any]:
        parameters = self.parameters
        values = dict(zip(parameters.names, jnp.where(jnp.isinf(lp), jnp.sign(lp) * FAR, lp), strict=True))
        named: dict[str, Any] = {name: jnp.asarray(value, lp.dtype) for name, value in self.family.bound.items()}
        named |= {name: values[name] for name in parameters.linked}
        named |= {name: shape_of(values[name], *self.range_of(name)) for name in parameters.shapes}
        named |= {name: lax.stop_gradient(values[name]) for name in parameters.known}
        if parameters.thresholds:
            named[THRESHOLDS] = jnp.stack([values[name] for name in parameters.thresholds])
        return named

    @staticmethod
    def _mapped(link: EtaMap, named: dict[str, Any]) -> Array:
        return jnp.asarray(call(link.inverse_link, link=link.inner, **named))

    def at(self, lp: ArrayLike) -> RowDistribution:
        """Return one row's distribution. Its eta is NaN where the predictors give none."""
        lp = floating(lp)
        named = self._arguments(lp)
        family = at_shapes(self.family, {name: named[name] for name in self.parameters.by_row}, self.keeps_domain)
        if isinstance(self.link, EtaMap):
            eta = family.confine(self._mapped(self.link, named).astype(lp.dtype))
        else:
            linked = [named[name] for name in self.parameters.linked]
            eta = Likelihood(family, self.link).eta(jnp.stack(linked) if family.is_vector else linked[0])
        return RowDistribution(family, eta, named.get(DISPERSION, jnp.ones((), lp.dtype)), named)

    def eta(self, lp: ArrayLike) -> Array:
        return self.at(lp).eta

    def natural_parameters(self, lp: ArrayLike) -> tuple[Array, dict[str, Array], Array]:
        """Return eta, the shape values that the predictors give, and the dispersion."""
        row = self.at(lp)
        return row.eta, {name: row.arguments[name] for name in self.parameters.by_row}, row.dispersion

    def mean(self, lp: ArrayLike) -> Array:
        """Return the response's mean, or that of T(y) if neither the link nor T gives it."""
        row = self.at(lp)
        invalid = jnp.where(jnp.isnan(row.family.A(row.eta)), np.nan, 0)
        if isinstance(self.link, EtaMap) and self.link.mean is not None:
            return call(self.link.mean, link=self.link.inner, **row.arguments) + invalid
        mean = cumulant(row.family.A, row.eta, 1) + invalid
        return mean if self.response_at is None else mean[self.response_at]

    def all_means(self, lp: ArrayLike) -> Array:
        row = self.at(lp)
        return self.family.encoding.all_means(self.mean(lp), row.family.A, row.eta)

    @property
    def has_one_mean(self) -> bool:
        """Whether `mean` is a number."""
        is_given = isinstance(self.link, EtaMap) and self.link.mean is not None
        return is_given or self.response_at is not None or not self.family.is_vector

    def statistic(self, row: RowDistribution, observation: Observation) -> Array:
        """Return T(y) per trial at a row's shape values."""
        named = arguments(self.family.facts.statistic)
        if not any(name in named for name in self.parameters.by_row):
            return observation.t
        return row.family.statistic(observation.y).reshape(observation.t.shape) / observation.trials

    def log_likelihood(self, lp: Array, data: Array) -> Array:
        """Return one row's log-likelihood, with its prior weight and its constants."""
        row = self.at(lp)
        observation = Observation.unpacked(self.family, data)
        t = self.statistic(row, observation)
        _, prior, trials, y = observation
        return row_log_likelihood(row.family, y, t, row.eta, prior, trials, row.dispersion)

    def loss(self, lp: Array, data: Array) -> tuple[Array, Array]:
        """Return one row's loss for each unit of its weight, and the size of the terms that cancel in it."""
        row = self.at(lp)
        observation = Observation.unpacked(self.family, data)
        t = self.statistic(row, observation)
        value = row.family.A(row.eta)
        size = (abs(value) + abs(row.eta * t).sum()) / row.dispersion
        if not self.parameters.shapes:  # the base measure is then a constant, and may be unknown
            return value - (row.eta * t).sum(), size
        _, prior, trials, y = observation
        loss = -row_log_likelihood(row.family, y, t, row.eta, prior, trials, row.dispersion) / (prior * trials)
        return loss, size + abs(loss)

    def _known(self, offset: Array) -> dict[str, Array]:
        names = self.parameters.known
        return dict(zip(names, offset[len(offset) - len(names) :], strict=True))

    def domain_at(self, offset: Array) -> Domain:
        """Find the domain at a row's known values, since the support may move even if the bounds of eta do not."""
        return at_shapes(self.family, self._known(offset), keeps_domain=False).get_domain()

    def observe(
        self, offset: Array, y: Array, t: Array, prior: Array, trials: Array, domain: Domain | None = None
    ) -> ReadRow:
        """Read one row at its known values, which are the last of its offsets. `domain` is `domain_at` them."""
        known = self._known(offset)
        family = replace(self.family, bound=self.family.bound | known, domain=domain or self.domain_at(offset))
        if any(name in known for name in arguments(family.facts.statistic)):
            t = family.statistic(y).reshape(t.shape) / trials
        is_possible = in_support(family, t)
        if family.has_base_measure:
            anchor = family.domain_as(t.dtype).anchor
            is_possible &= ~jnp.isnan(row_log_likelihood(family, y, t, anchor, prior, trials))
        is_certain = jnp.zeros((), bool)
        if known:
            has_one_response, is_certain = _single_response(at_shapes(self.family, known, keeps_domain=True), t)
            is_possible = jnp.where(has_one_response, is_certain, is_possible)
        for name, value in known.items():
            low, high = family.ranges[name]
            is_possible &= (value >= low) & (value <= high)
        return ReadRow(Observation(t, prior, trials, y).packed(), is_possible, is_certain & is_possible)


def _single_response(family: Family, t: Array) -> tuple[Array, Array]:
    """Return whether only one T(y) is possible, and whether it is `t`. A is then linear, with that slope."""
    domain = family.domain_as(t.dtype)
    room = jnp.minimum(jnp.minimum(domain.anchor - domain.lower, domain.upper - domain.anchor) / 2, 1)
    move = room / np.arange(1, t.size + 1).reshape(t.shape) ** 0.5
    etas = jnp.stack([domain.anchor - move, domain.anchor, domain.anchor + move]).astype(t.dtype)
    below, middle, above = jax.vmap(family.A)(etas)
    rounding = _ROUNDINGS * jnp.finfo(t.dtype).eps * (abs(below) + abs(above) + abs(move * t).sum())
    is_linear = abs(below - 2 * middle + above) <= jnp.minimum(rounding, _LEAST_CURVATURE)
    return is_linear, is_linear & (abs(above - middle - (move * t).sum()) <= rounding)


def _keeps_domain(family: Family, link: Link | None, parameters: Parameters, known: Mapping[str, Any]) -> bool:
    with_means = family.facts.saturated_log_density is not None or not (link is None or isinstance(link, EtaMap))
    estimated = [name for name in parameters.shapes if name != DISPERSION]
    if not (estimated or known):
        return True
    if is_traced(family, dict(known)):
        others = other_values(family, family.facts.shapes)
        return not known and has_same_domain(family.example(), others, with_means)
    columns = dict(zip(known, map(np.ravel, np.broadcast_arrays(*known.values())), strict=True))
    ends = {int(find(values)) for values in columns.values() for find in (np.nanargmin, np.nanargmax)}
    extremes = [{name: values[row] for name, values in columns.items()} for row in ends]
    complete = [each for each in extremes if np.isfinite(list(each.values())).all()]
    return has_same_domain(family, other_values(family, estimated) + complete, with_means)


def _response_at(family: Family) -> int | None:
    if not family.is_vector or family.facts.statistic is None:
        return None
    try:
        with np.errstate(all="ignore"):
            t = family.example().read(_RESPONSES).t
    except (IndexError, TypeError, ValueError):  # T indexes the columns of its row.
        return None
    return next((j for j, component in enumerate(t.T) if np.array_equal(component, _RESPONSES)), None)
