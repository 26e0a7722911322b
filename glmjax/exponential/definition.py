"""A family as it is defined: its facts and its shape values, before anything is derived from them."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from glmjax.exponential.calculus import floating
from glmjax.exponential.facts import Facts
from glmjax.exponential.signatures import Function, call


@dataclass(frozen=True, eq=False, repr=False)
class Definition:
    """The part of a `Family` that needs no knowledge of its domain.

    Attributes:
        facts: The log-partition and the optional facts.
        bound: Values of the bound shape parameters.
        dim: Length of eta; None if eta is a scalar, or until the data have set it.
    """

    facts: Facts
    bound: dict[str, Any]
    dim: int | None = None

    @property
    def name(self) -> str:
        """The name that summaries print."""
        return self.facts.name

    @property
    def dispersion(self) -> bool:
        """Whether the family has a dispersion to estimate."""
        return self.facts.dispersion

    @property
    def is_vector(self) -> bool:
        """Whether eta is a vector."""
        return self.facts.dim is not None

    @property
    def has_base_measure(self) -> bool:
        """Whether the log-likelihood is known, and not only its differences."""
        return self.facts.log_base_measure is not None or self.facts.saturated_log_density is not None

    def apply(self, function: Function, *leading: Array, **extra: Any) -> Any:
        """Call a fact on one row, passing the shape parameters it names in the row's precision."""
        dtype = leading[-1].dtype if leading else None
        shape = {name: jnp.asarray(value, dtype) for name, value in self.bound.items()}
        return call(function, *leading, **shape, **extra)

    def statistic(self, y: ArrayLike) -> Array:
        """Return T(y) for one row's response."""
        y = floating(y)
        if self.facts.statistic is None:
            return y
        return jnp.asarray(self.apply(self.facts.statistic, y), y.dtype)
