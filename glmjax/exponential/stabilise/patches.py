"""Fill the removable singularities of a scalar A by interpolating across them, at Chebyshev's nodes."""

import math
import operator
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from numpy.polynomial import chebyshev

from glmjax.exponential.calculus import horner
from glmjax.exponential.stabilise.graph import Node, call, node, number, walk
from glmjax.exponential.stabilise.sums import combine, terms, total

# An even count keeps the centre, where A is 0 / 0, off the nodes. Few bits let it be added exactly.
_NODES = np.round(chebyshev.chebpts1(22) * 1024) / 1024
_RADII = 2.0 ** np.arange(-16, 13)
_MOST_PATCHES = 8
_LAST_TERMS = 6  # of a Chebyshev series, whose size estimates its error
_USED_SHARE = 0.25  # of a patch's radius, within which it stands in for A
_SINGULAR_AT_ZERO = {"log_abs", "log_abs_expm1", "abs", "sign", "sqrt"}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge", "maximum", "minimum"}
_ZERO_AT_ZERO = {"expm1", "abs", "sin", "sinh", "tan", "tanh", "atan", "asinh", "atanh", "erf", "log1p"}


class Patch(NamedTuple):
    """A polynomial in (eta - centre) / radius, highest power first, and the relative error of its A''."""

    centre: Array
    radius: Array
    coefficients: Array
    error: Array


class Candidate(NamedTuple):
    """An eta at which A may be singular, and the parts of A that would be zero there."""

    eta: Node
    vanishing: list[Node]


def candidates(root: Node) -> list[Candidate]:
    """List the etas at which an expression may divide by zero, take its log, or change branch."""
    vanishing = []
    for x in walk(root):
        if x.op in _SINGULAR_AT_ZERO or (x.op == "integer_pow" and dict(x.detail)["y"] < 0):
            vanishing.append(x.args[0])
        elif x.op in ("div", "quotient"):
            vanishing.append(x.args[1] if x.op == "div" else x.detail[1])
        elif x.op in _COMPARISONS:
            vanishing.append(node("sub", lambda a, b: 1.0 * a - 1.0 * b, *x.args, detail="of any dtype"))
    by_eta: dict[Node, list[Node]] = {}
    for x in vanishing:
        if x.varies and x.shape == ():
            for eta in _solve(x, number(0)):
                by_eta.setdefault(eta, []).append(x)
    return [Candidate(eta, parts) for eta, parts in by_eta.items()][:_MOST_PATCHES]


def _solve(x: Node, target: Node) -> Iterator[Node]:
    """Yield the solutions of x = target that undoing one operation after another can find, or guess 0."""
    parts = terms(x)
    varying = [term for term in parts if term.varies]
    if len(varying) != 1:
        yield number(0)
        return
    (x,) = varying
    scale = parts.pop(x)
    target = total(combine((1 / scale, terms(target)), (-1 / scale, parts)))
    is_zero = target is number(0)
    inner = [arg for arg in x.args if arg.varies]
    if x.op == "eta":
        yield target
    elif is_zero and (x.op in _ZERO_AT_ZERO or x.op in ("mul", "div", "integer_pow")):
        for arg in inner:
            yield from _solve(arg, target)
    elif x.op == "mul" and len(inner) == 1:
        (other,) = (arg for arg in x.args if not arg.varies)
        yield from _solve(inner[0], call(operator.truediv, target, other))
    elif x.op in ("exp", "softplus") and is_zero:
        return
    elif x.op == "exp":
        yield from _solve(inner[0], call(jnp.log, target))
    elif (x.op == "integer_pow" and dict(x.detail)["y"] == 2) or (x.op == "mul" and inner[0] is inner[1]):
        for sign in (1, -1):
            yield from _solve(inner[0], total({call(jnp.sqrt, target): sign}))
    else:
        yield number(0)


def interpolate(A: Callable[[Array], Array], centre: Array, differentiable: bool) -> Patch:
    """Interpolate A around `centre`, on the radius that gives the best second derivative.

    Args:
        A: The function of a scalar.
        centre: Where A may be singular.
        differentiable: Whether the result will be differentiated with respect to what A closes over.
    """
    count = len(_NODES)
    dtype = centre.dtype
    to_series = np.linalg.inv(chebyshev.chebvander(_NODES, count - 1)).T
    to_powers = np.zeros((count, count))
    for degree in range(count):
        to_powers[degree, -degree - 1 :] = chebyshev.cheb2poly([0] * degree + [1])[::-1]

    def series(radius: Array) -> Array:
        values = jax.vmap(A)(centre + radius * _NODES.astype(dtype))
        return jnp.sum(values[:, None] * to_series.astype(dtype), 0)

    centre = lax.stop_gradient(centre)
    radii = jnp.asarray(_RADII.astype(dtype))
    tried = lax.stop_gradient(jax.vmap(series)(radii))
    size = jnp.abs(tried)
    # The coefficient of degree two sets the size of A''.
    errors = (jnp.max(size[:, -_LAST_TERMS:], 1) + jnp.finfo(dtype).eps * (1 + jnp.max(size, 1))) / size[:, 2]
    errors = jnp.where(jnp.isnan(errors), math.inf, errors)
    best = jnp.argmin(errors)
    # Evaluated afresh, because the radii that failed would put NaN into a gradient.
    chosen = series(radii[best]) if differentiable else tried[best]
    return Patch(centre, radii[best], jnp.sum(chosen[:, None] * to_powers.astype(dtype), 0), errors[best])


def holds(patch: Patch) -> Array:
    """Tell whether the interpolation converged, which it does not around a pole or a kink."""
    return patch.error < np.finfo(patch.error.dtype).eps ** 0.55


def patched(A: Callable[[Array], Array], patches: list[Patch], eta: Array) -> Array:
    """Evaluate A, or its patch within a quarter of a patch's radius."""
    offsets = [(eta - patch.centre) / patch.radius for patch in patches]
    inside = [holds(patch) & (jnp.abs(offset) < _USED_SHARE) for patch, offset in zip(patches, offsets, strict=True)]
    # Where a patch is used, A is evaluated at a point where it is finite, so that no NaN reaches a derivative.
    for patch, near in zip(patches, inside, strict=True):
        eta = jnp.where(near, patch.centre + patch.radius * float(_NODES[-3]), eta)
    value = A(eta)
    for patch, offset, near in zip(patches, offsets, inside, strict=True):
        value = jnp.where(near, horner(patch.coefficients, jnp.where(near, offset, 0)), value)
    return value
