"""Turn a log-partition as it was typed into one whose derivatives keep their digits."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import ClosedJaxpr, Literal
from jax.typing import ArrayLike

from glmjax.exponential.stabilise import patches
from glmjax.exponential.stabilise.graph import Node, call, evaluate, leaf
from glmjax.exponential.stabilise.principal import on_principal_branch
from glmjax.exponential.stabilise.rewrite import library_name, rewrite
from glmjax.runtime.compilation import QUICK

_ZERO = 1e-12  # A part of A that is no larger at a candidate vanishes there.
# A float32 has this many binary digits. A number that needs no more than the short count was probably meant exactly.
_FLOAT32_BITS = 24
_SHORT_BITS = 14


def make_safe(
    A: Callable[..., Any], dim: int | None, shape: Mapping[str, float], principal: bool = True
) -> Callable[..., Array]:
    """Rewrite a log-partition so that it neither overflows nor cancels, and fill its removable singularities.

    Args:
        A: The log-partition of one row, `A(eta, **shape)`.
        dim: The length of eta, or None for a scalar.
        shape: A valid value for each shape parameter. The result holds for other values too.
        principal: Whether to make A NaN where a special function of eta is off its principal branch.

    Returns:
        The same function of `(eta, **shape)`, traceable and in the dtype of eta.

    Raises:
        ValueError: If A cannot be traced, does not return one real number, or holds rounded constants.
    """
    examples = {name: np.array(value, np.float64) for name, value in shape.items()}
    with jax.enable_x64(True):
        example = np.zeros(() if dim is None else dim)
        traced = _trace(A, example, examples)
        constants = list(_constants(traced))
        concrete = [value for value in constants if not isinstance(value, jax.core.Tracer)]
        _refuse_rounded(concrete)
        graph = _graph(traced, example, examples)
        # Values that the caller is tracing cannot be evaluated now, so every candidate is then patched if it can be.
        can_evaluate = len(concrete) == len(constants)
        removable = _removable(*graph, principal) if dim is None and can_evaluate else None

    @jax.jit
    def rewritten(eta: Array, values: dict[str, Array]) -> Array:
        argument, root = _graph(_trace(A, eta, values), eta, values)
        function = partial(_value, root, argument, principal=principal)
        if dim is not None:
            return function(eta)
        if removable is not None and not values:
            fills = [jax.tree.map(lambda x: x.astype(eta.dtype), patch) for patch in removable.values()]
        else:
            candidates = enumerate(patches.candidates(root))
            centres = [_value(x.eta, argument, eta) for i, x in candidates if removable is None or i in removable]
            fills = [patches.interpolate(function, centre, differentiable=True) for centre in centres]
        return patches.patched(function, fills, eta)

    def safe(eta: ArrayLike, **shape: ArrayLike) -> Array:
        dtype = jnp.result_type(eta, float)
        return rewritten(jnp.asarray(eta, dtype), {name: jnp.asarray(x, dtype) for name, x in shape.items()})

    return safe


def _graph(traced: ClosedJaxpr, eta: Any, shape: Mapping[str, Any]) -> tuple[Node, Node]:
    """Return the nodes of eta and of the rewritten A at these shape values."""
    argument = leaf("eta", eta)
    (root,) = rewrite(traced, [argument, *(leaf("shape", shape[name]) for name in sorted(shape))], eta.dtype)
    return argument, root


def _value(root: Node, argument: Node, eta: Any, principal: bool = False) -> Array:
    compute = on_principal_branch if principal else lambda x, *operands: x.compute(*operands)
    return jnp.asarray(evaluate(root, {argument: eta}, compute), eta.dtype).reshape(())


def _removable(argument: Node, root: Node, principal: bool) -> dict[int, patches.Patch]:
    """Return the patches of those candidates that are removable singularities, by position."""
    candidates = patches.candidates(root)
    if not candidates:
        return {}

    def interpolate() -> tuple[patches.Patch, list[Array]]:
        centres = [_value(candidate.eta, argument, np.zeros(())) for candidate in candidates]
        least = [
            _value(call(_least_size, *candidate.vanishing), argument, centre)
            for centre, candidate in zip(centres, candidates, strict=True)
        ]
        function = partial(_value, root, argument, principal=principal)
        around = partial(patches.interpolate, function, differentiable=False)
        return jax.vmap(around)(jnp.stack(centres)), least

    # Compiled ahead of time, so that it gives numbers even while the caller is tracing.
    stacked, least = jax.device_get(jax.jit(interpolate).lower().compile(QUICK)())
    each = [patches.Patch(*fields) for fields in zip(*stacked, strict=True)]
    return {i: patch for i, patch in enumerate(each) if patches.holds(patch) and not least[i] > _ZERO}


def _least_size(*parts: Array) -> Array:
    return jnp.min(jnp.abs(jnp.stack(parts)))


def _trace(A: Callable[..., Any], eta: Any, shape: Mapping[str, Any]) -> ClosedJaxpr:
    expected = "a scalar eta" if eta.ndim == 0 else f"an eta of length {len(eta)}"
    try:
        traced, result = jax.make_jaxpr(lambda x, values: A(x, **values), return_shape=True)(eta, dict(shape))
    except jax.errors.TracerBoolConversionError as error:
        raise ValueError(
            "The log-partition cannot be traced: it branches in Python (if, min, max, and, or) on eta or a "
            "shape parameter. Use jnp.where, jnp.minimum or jnp.maximum."
        ) from error
    except jax.errors.JAXTypeError as error:
        raise ValueError(
            "The log-partition cannot be traced: it needs eta or a shape parameter as a plain number. Use "
            "jax.numpy and jax.scipy.special in place of numpy, scipy, math and float(), and give the length "
            "of a series as a constant."
        ) from error
    except (IndexError, TypeError) as error:
        if re.search(r"\bxor\b|for \^", str(error)):
            raise ValueError("In the log-partition, ^ is Python's exclusive or. Write ** for a power.") from error
        raise ValueError(
            f"The log-partition fails on {expected} ({error}). It takes the eta of one row: "
            "give dim=k for a vector of k components, and leave dim out for a scalar."
        ) from error
    if not isinstance(result, jax.ShapeDtypeStruct) or result.size != 1:
        got = f"shape {result.shape}" if hasattr(result, "shape") else f"a {type(result).__name__}"
        raise ValueError(
            f"The log-partition must return one number for {expected}, but returns {got}. "
            "Return the scalar A(eta) of one row, summing over components or terms."
        )
    if not jnp.issubdtype(result.dtype, jnp.floating):
        raise ValueError(f"The log-partition returns {result.dtype}. Return a real floating-point number.")
    return traced


def _constants(traced: Any) -> Iterator[Any]:
    """Yield every constant of a jaxpr and of those nested in it, other than JAX's own."""
    yield from getattr(traced, "consts", ())
    for equation in getattr(traced, "jaxpr", traced).eqns:
        yield from (var.val for var in equation.invars if isinstance(var, Literal))
        for value in jax.tree.leaves(equation.params):
            if hasattr(value, "eqns") and not library_name(value):
                yield from _constants(value)


def _refuse_rounded(constants: list[Any]) -> None:
    """Judge by value and not by dtype, since tracing may already have widened a constant."""
    for constant in map(np.asarray, constants):
        if not jnp.issubdtype(constant.dtype, jnp.floating):
            continue
        values = constant[np.isfinite(constant)].astype(np.float64)
        mantissas = np.frexp(values)[0]
        if np.any(mantissas * 2**_FLOAT32_BITS % 1):
            continue
        # Whole numbers, short binary fractions and short decimals are exact in float32.
        is_exact = (mantissas * 2**_SHORT_BITS % 1 == 0) | (values % 1 == 0)
        for value in values[~is_exact].tolist():
            if float(f"{value:.9g}") != value:
                raise ValueError(
                    f"The log-partition uses the constant {value!r}, which was rounded to float32, so a fit "
                    "would keep only 7 digits. Compute constants inside the function, or outside it with "
                    "Python, NumPy or SciPy in float64 and not with jax.numpy."
                )
