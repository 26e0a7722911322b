"""Linear combinations of nodes, and the identities between their terms."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
from jax import lax

from glmjax.exponential import stable
from glmjax.exponential.stabilise import kernels
from glmjax.exponential.stabilise.graph import ONE, Node, call, node, number

Terms = dict[Node, float]
"""Each node with its coefficient. The constant term is that of `ONE`."""


def combine(*scaled: tuple[float, Terms]) -> Terms:
    """Add up multiples of linear combinations, dropping terms that cancel."""
    result: Terms = {}
    for scale, part in scaled:
        for term, coefficient in part.items():
            result[term] = result.get(term, 0.0) + scale * coefficient
    return {term: coefficient for term, coefficient in result.items() if coefficient != 0}


def terms(root: Node) -> Terms:
    """Read a node as a linear combination."""
    summands: list[tuple[float, Terms]] = []
    stack = [(1.0, root)]
    while stack:
        scale, current = stack.pop()
        op = current.op
        args = current.args
        if op == "number":
            summands.append((scale, {ONE: current.detail}))
        elif op in ("add", "sub"):
            stack += [(scale if op == "add" else -scale, args[1]), (scale, args[0])]
        elif op == "neg":
            stack.append((-scale, args[0]))
        elif op == "mul" and args[0].op == "number":
            stack.append((scale * args[0].detail, args[1]))
        elif op == "mul" and args[1].op == "number":
            stack.append((scale * args[1].detail, args[0]))
        elif op == "div" and args[1].op == "number" and args[1].detail != 0:
            stack.append((scale / args[1].detail, args[0]))
        else:
            summands.append((scale, {current: 1.0}))
    return combine(*summands)


def total(parts: Terms) -> Node:
    """Return the node of a linear combination."""
    scaled = []
    for term, scale in sorted(parts.items(), key=lambda item: item[0] is ONE):
        scaled.append(number(scale) if term is ONE else times(number(scale), term))
    return reduce(lambda a, b: call(operator.add, a, b), scaled) if scaled else number(0)


def times(a: Node, b: Node) -> Node:
    """Return the node of a product."""
    if a is ONE:
        return b
    return a if b is ONE else call(operator.mul, a, b)


def negative(x: Node) -> Node:
    """Return the node of -x."""
    return total(combine((-1, terms(x))))


def expand(x: Node, shape: tuple[int, ...]) -> Node:
    """Broadcast a node whose shape shrank when terms cancelled."""
    if x.shape == shape:
        return x
    return node("expand", lambda value: jnp.broadcast_to(value, shape), x, shape=shape)


def log_even(function: Callable[..., Any], x: Node) -> Node:
    """Apply `log_cosh`, `log_sinhc` or `log_i0`, to the square where x is a square root such as a norm."""
    x = x.args[0] if x.op == "abs" else x
    parts = terms(x)
    if len(parts) == 1:
        ((term, scale),) = parts.items()
        if term.op == "sqrt":
            return call(function, total({term.args[0]: scale * scale}), squared=True)
    return call(function, x)


def as_normal_tails(parts: Terms) -> Terms:
    """Write 1 + erf(x), 2 - erfc(x) or a difference of two such as tail areas, which do not cancel."""
    functions = [term for term in parts if term is not ONE]
    if not functions or any(term.op not in ("erf", "erfc") for term in functions):
        return parts
    # erf(x) = 1 - erfc(x)
    constant = parts.get(ONE, 0) + sum(parts[term] for term in functions if term.op == "erf")
    scales = [-parts[term] if term.op == "erf" else parts[term] for term in functions]
    arguments = [term.args[0] for term in functions]
    if len(functions) == 1 and constant == 0:
        return {call(lax.erfc, arguments[0]): scales[0]}
    if len(functions) == 1 and constant == -2 * scales[0]:
        return {call(lax.erfc, negative(arguments[0])): -scales[0]}
    if len(functions) == 2 and constant == 0 and sum(scales) == 0:
        tails = (call(kernels.upper_tail, *arguments), call(kernels.upper_tail, *reversed(arguments)))
        return combine(*((scale, {call(lax.erfc, x): 1.0}) for scale, x in zip(scales, tails, strict=True)))
    return parts


def reflect_softplus(parts: Terms) -> Terms:
    """Replace softplus(x) - x, which cancels for large x, by softplus(-x)."""
    for term in [term for term in parts if term.op == "softplus"]:
        scale = parts.get(term, 0.0)
        inner = terms(term.args[0])
        if scale and all(parts.get(x) == -scale * c for x, c in inner.items() if x is not ONE):
            mirror = call(stable.softplus, negative(term.args[0]))
            parts = combine((1, parts), (scale, inner), (scale, {term: -1, mirror: 1}))
    return parts
