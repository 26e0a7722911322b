"""A family's values for its shape parameters, its domain, and its log-partition at one eta."""

import functools
import math
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any, Never, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike, DTypeLike

from glmjax.exponential.calculus import floating
from glmjax.exponential.definition import Definition
from glmjax.exponential.domain import Domain
from glmjax.exponential.encoding import Classes, Encoding, Numbers
from glmjax.exponential.preparation import prepare, unconfined_log_partition
from glmjax.exponential.tails import continued
from glmjax.runtime.caches import owner_of
from glmjax.runtime.precision import is_traced

_LINK_HINT = "A link is an option of the fit, as in glm(..., link=...)."
_THETA_HINT = "For R's theta or size of a negative binomial, pass alpha = 1 / theta."


@dataclass(frozen=True, eq=False, repr=False)
class RowFamily(Definition):
    """The part of a `Family` that the functions of one row are derived from."""

    baseline: Any = None
    domain: Domain | None = None
    by_row: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # A family inside a trace may be kept by its own program, so it must not keep that program in turn.
        if not is_traced(self.bound, self.domain):
            object.__setattr__(self, "_owner", owner_of(self.facts))

    @property
    def encoding(self) -> Encoding:
        """How the response stands for T(y): as numbers or as classes."""
        return Classes(self.baseline) if self.facts.categorical else Numbers(self.facts.trials)

    @property
    def unbound(self) -> tuple[str, ...]:
        """Names of the shape parameters that have no value."""
        return tuple(name for name in self.facts.shapes if name not in self.bound and name not in self.by_row)

    @property
    def ranges(self) -> dict[str, tuple[float, float]]:
        """The closed range of each shape parameter."""
        return dict.fromkeys(self.facts.shapes, (-math.inf, math.inf)) | dict(self.facts.ranges)

    @property
    def density_ranges(self) -> dict[str, tuple[float, float]]:
        """The range within which each shape parameter is estimated."""
        return self.ranges | dict(self.facts.density_ranges)

    @property
    def shape_start(self) -> dict[str, float]:
        """A valid value of each shape parameter, from which to estimate it."""
        return self.facts.example_shape()

    def __call__(self, *unnamed: Never, **shape: Any) -> Self:
        """Return the family with these shape parameters, or a categorical family's `baseline`, bound.

        Args:
            *unnamed: Refused, with the names to use.
            **shape: For each shape parameter a number, an array, or the name of a column of the data. One fit reads
                an array as a value for each row. A batch reads (m,) as one for each model, and (n, 1) or (n, m) by row.

        Raises:
            ValueError: If a name is not that of a shape parameter, or a value is outside its range.
        """
        has = ", ".join(self.facts.shapes) or "none"
        hints = {"link": _LINK_HINT} | dict.fromkeys(("theta", "size"), _THETA_HINT * ("alpha" in self.facts.shapes))
        if unnamed:
            hint = hints["theta" if isinstance(unnamed[0], Real) else "link"]
            raise ValueError(f"Family {self.name} takes shape parameters by name; it has {has}. {hint}".strip())
        baseline = shape.pop("baseline", self.baseline) if isinstance(self.encoding, Classes) else None
        if isinstance(baseline, np.generic):
            baseline = baseline.item()
        bound = {name: value for name, value in self.bound.items() if name not in shape}
        by_row = {name: value for name, value in self.by_row.items() if name not in shape}
        for name, value in shape.items():
            if name not in self.facts.shapes:
                hint = hints.get(name, "")
                raise ValueError(f"Family {self.name} has no shape parameter {name!r}; it has {has}. {hint}".strip())
            needs_rows = isinstance(value, str) or np.ndim(value) == 2
            if needs_rows or hasattr(value, "reindex"):
                by_row[name] = value
            if not needs_rows:
                bound[name] = self.checked_shape(name, value)
        bound = {name: bound[name] for name in self.bound | shape if name in bound}
        return replace(self, bound=bound, by_row=by_row, baseline=baseline, domain=None if shape else self.domain)

    def checked_shape(self, name: str, value: Any) -> Any:
        """Return one or more values of a shape parameter in float64, or raise a ValueError."""
        if is_traced(value):
            return value
        values = np.asarray(value)
        if values.dtype.kind not in "iuf" or values.ndim > 1:
            raise ValueError(f"{name} of family {self.name} must be numbers or the name of a column, not {value!r}.")
        low, high = self.ranges[name]
        bad = ~(np.isfinite(values) & (values >= low) & (values <= high))
        if bad.any():
            raise ValueError(
                f"{name} of family {self.name} must be finite and between {low:g} and {high:g}, not {values[bad][0]:g}."
            )
        return values.astype(np.float64) if values.ndim else float(values)

    def with_dim(self, dim: int) -> Self:
        """Return a family whose `dim` comes from the data with that length set."""
        if self.facts.dim != "data" and dim != self.dim:
            raise ValueError(f"Family {self.name} has {self.dim or 1} natural parameters, not {dim}.")
        return self if dim == self.dim else replace(self, dim=dim, domain=None)

    def sized_for(self, batch: ArrayLike) -> Self:
        """Return the family with `dim` set for a batch of T(y), of means or of etas."""
        if not self.is_vector:
            return self
        if np.ndim(batch) == 0:
            raise ValueError(f"Family {self.name} has a vector eta: put its components on the last axis.")
        return self.with_dim(np.shape(batch)[-1])

    def example(self) -> Self:
        """Return the family with every shape parameter at its starting value."""
        return replace(self, bound=self.shape_start, by_row={}, domain=None)

    def with_shapes(self, shapes: dict[str, Any]) -> Self:
        """Return the family at other shape values, with its domain kept: to differentiate, or if that does not move."""
        family = replace(self, bound=self.bound | shapes)
        if not (callable(family.facts.anchor) and is_traced(shapes)):
            return family
        assert family.domain is not None
        anchor = jnp.broadcast_to(jnp.asarray(family.apply(family.facts.anchor)), jnp.shape(family.domain.anchor))
        return replace(family, domain=family.domain._replace(anchor=jax.lax.stop_gradient(anchor)))

    def prepared(self, mean: ArrayLike | None = None) -> Self:
        """Return the family with A rewritten and its `domain` filled in. Traceable.

        Args:
            mean: The data's average T(y). Where the domain has to be searched for, it tells the true branch of
                A from others that are also convex.
        """
        if self.facts.declares_domain:
            mean = None
        if self.domain is not None and mean is None:
            return self
        if lacking := [name for name in self.facts.shapes if name not in self.bound]:
            name = lacking[0]
            example = f"{self.name}({name}={self.shape_start[name]:g})"
            raise ValueError(f"Family {self.name} needs a value for {name}. Bind it, as in {example}.")
        if self.is_vector and self.dim is None:
            raise ValueError(f"Family {self.name} takes its dim from the data. Set it with `with_dim`.")
        family, domain = prepare(replace(self, domain=None), mean)
        return replace(family, domain=domain)

    def get_domain(self) -> Domain:
        """Return the domain, preparing the family if need be."""
        domain = self.prepared().domain
        assert domain is not None
        return domain

    def domain_as(self, dtype: DTypeLike) -> Domain:
        """Return the domain as JAX arrays of this precision."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), self.get_domain())

    def confine(self, eta: Array) -> Array:
        """Return eta, or NaN where it is outside the domain."""
        domain = self.get_domain()
        lower = jnp.asarray(domain.lower, eta.dtype)
        upper = jnp.asarray(domain.upper, eta.dtype)
        return eta + jnp.where((eta >= lower) & (eta <= upper), 0, np.nan)

    def A(self, eta: ArrayLike) -> Array:
        """Return the log-partition at one eta, evaluated stably, or NaN outside the domain."""
        eta = floating(eta)
        family = self.sized_for(eta).prepared()
        tails = jax.tree.map(lambda leaf: jnp.asarray(leaf, eta.dtype), family.get_domain().tails)
        return continued(functools.partial(unconfined_log_partition, family), tails, family.confine(eta))
