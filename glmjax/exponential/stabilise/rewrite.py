"""Read the jaxpr of A into a graph, replacing each operation that would overflow or cancel."""

import math
import operator
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, jaxpr_as_fun, jaxprs_in_params

from glmjax.exponential import stable
from glmjax.exponential.stabilise import kernels, logs
from glmjax.exponential.stabilise.graph import ONE, Node, call, leaf, node, number, sealed
from glmjax.exponential.stabilise.sums import combine, expand, negative, terms, times, total

_JAX_SOURCE = str(Path(jax.__file__).parent / "_")
# Rules see formulas of at most this many operations, so the whole rewrite is linear in the length of the jaxpr.
_LARGEST_FORMULA = 200


def rewrite(traced: ClosedJaxpr, inputs: Sequence[Node], dtype: np.dtype) -> list[Node]:
    """Return the outputs of a jaxpr as safe expressions of its inputs, computed in `dtype`."""
    return _read(traced.jaxpr, traced.consts, inputs, dtype)


def library_name(body: Any) -> str:
    """Return the name of the function that a jaxpr came from if that is JAX's own, and else nothing."""
    source = getattr(body, "jaxpr", body).debug_info
    return source.func_name.strip("_") if (source.func_filename or "").startswith(_JAX_SOURCE) else ""


def _read(jaxpr: Any, constants: Sequence[Any], inputs: Sequence[Node], dtype: np.dtype) -> list[Node]:
    known = dict(zip(jaxpr.constvars, (_constant(value, dtype) for value in constants), strict=True))
    known.update(zip(jaxpr.invars, inputs, strict=True))

    def find(var: Any) -> Node:
        return _constant(var.val, dtype) if isinstance(var, Literal) else known[var]

    for equation in jaxpr.eqns:
        results = _equation(equation, jaxpr, [find(var) for var in equation.invars], dtype)
        for var, result in zip(equation.outvars, results, strict=True):
            known[var] = expand(_shortened(result), var.aval.shape)
    return [find(var) for var in jaxpr.outvars]


def _shortened(x: Node) -> Node:
    """Seal a formula that has grown too large. A positive sum of exponentials stays in the log domain."""
    if x.op in ("add", "sub") and any(arg.op == "sealed" for arg in x.args):
        return sealed(x)  # as in an unrolled iteration, whose later steps gain nothing from the log domain
    if x.size <= _LARGEST_FORMULA:
        return x
    if x.exponential:
        weight, log = logs.split(x)
        if weight.op == "number":
            return times(weight, _exp(log if 2 * log.size <= _LARGEST_FORMULA else sealed(log)))
    return sealed(x)


def _constant(value: Any, dtype: np.dtype) -> Node:
    if isinstance(value, jax.core.Tracer):
        return leaf("constant", value.astype(dtype) if _is_float(value.dtype) else value)
    # A copy, because JAX ties a NumPy array to the precision in which it first saw that object.
    array = np.array(value)
    if not _is_float(array.dtype):
        return node("integer", lambda: array, shape=array.shape, detail=(array.dtype, array.tobytes()))
    if array.ndim == 0 and np.isfinite(array):
        return number(float(array))
    array = array.astype(dtype)
    return node("array", lambda: array, shape=array.shape, detail=(array.dtype, array.tobytes()))


def _is_float(dtype: Any) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def _equation(equation: JaxprEqn, jaxpr: Any, args: list[Node], dtype: np.dtype) -> list[Node]:
    name = equation.primitive.name
    params = equation.params
    if name == "jit" or name == "custom_jvp_call":
        body = params["jaxpr" if name == "jit" else "call_jaxpr"]
        own = library_name(body)
        if own in _LIBRARY:
            return [_LIBRARY[own](*(_cast(arg, dtype) for arg in args))]
        # Any other custom derivative is its author's decision, and stays.
        if name == "jit" or own in ("logsumexp_impl", "softmax"):
            return rewrite(body, args, dtype)
    if name == "remat2":
        return _read(params["jaxpr"], (), args, dtype)
    if name == "cond":
        branches = zip(*(rewrite(branch, args[1:], dtype) for branch in params["branches"]), strict=True)
        if all(_is_float(var.aval.dtype) for var in equation.outvars):  # type: ignore[attr-defined]
            return [node("select_n", partial(_select, dtype), args[0], *x, detail=dtype) for x in branches]
    if name == "select_n":
        w = _ndtr_argument(*args[1:])
        if w is not None:
            return [call(lax.erfc, negative(w))]
    results = _verbatim(equation, jaxpr, args, dtype)
    avals: list[Any] = [var.aval for var in (*equation.invars, *equation.outvars)]
    if name in _RULES and all(_is_float(aval.dtype) for aval in avals):
        return [_RULES[name](results[0], *args)]
    return results


def _ndtr_argument(*cases: Node) -> Node | None:
    """Return w if these are the branches of JAX's `ndtr`: 1 + erf(w), and erfc(|w|) or two less that."""
    if len(cases) != 2 or cases[0].op != "select_n" or cases[0].args[1].op != "erfc":
        return None
    tail = cases[0].args[1]
    complement = cases[0].args[-1]
    middle = terms(cases[1])
    erf = next((term for term in middle if term.op == "erf"), None)
    if erf is None or middle != {ONE: 1, erf: 1} or terms(complement) != {ONE: 2, tail: -1}:
        return None
    return erf.args[0] if tail.args[0] is logs.absolute(erf.args[0]) else None


def _cast(x: Node, dtype: np.dtype) -> Node:
    return node("cast", lambda value: jnp.asarray(value, dtype), x, detail=dtype) if x.op == "integer" else x


def _select(dtype: np.dtype, which: Any, *cases: Any) -> Any:
    return lax.select_n(which, *(jnp.asarray(case, dtype) for case in cases))


def _verbatim(equation: JaxprEqn, jaxpr: Any, args: list[Node], dtype: np.dtype) -> list[Node]:
    """Return the nodes that run an equation as it is written, in the working precision."""
    primitive = equation.primitive
    params = dict(equation.params)
    types: list[Any] = [var.aval.dtype for var in equation.invars]  # type: ignore[attr-defined]
    shapes = [var.aval.shape for var in equation.outvars]  # type: ignore[attr-defined]
    run: Callable[..., Any]
    detail: Hashable
    if any(True for _ in jaxprs_in_params(params)) or not _hashable(params) or "bitcast" in primitive.name:
        if dtype == np.float64 and any(var.aval.dtype == np.float32 for var in equation.outvars):  # type: ignore[attr-defined]
            raise ValueError(
                "Part of the log-partition is computed in float32, so a fit would keep only 7 digits. "
                "Make its arrays inside the function, or outside it with NumPy in float64."
            )
        operands = list(dict.fromkeys(var for var in equation.invars if not isinstance(var, Literal)))
        args = [args[equation.invars.index(var)] for var in operands]
        types = [var.aval.dtype for var in operands]  # type: ignore[attr-defined]
        alone = jaxpr.replace(
            constvars=[],
            invars=operands,
            outvars=equation.outvars,
            eqns=[equation],
            debug_info=jaxpr.debug_info._replace(arg_names=None, result_paths=None),
        )
        op = "opaque"
        run = jaxpr_as_fun(ClosedJaxpr(alone, ()))
        detail = object()
    else:
        for key in ("dtype", "new_dtype", "preferred_element_type"):
            if params.get(key) is not None and _is_float(params[key]):
                params[key] = dtype
        types = [dtype if _is_float(given) else given for given in types]
        op = primitive.name
        run = partial(primitive.bind, **params)
        detail = (*params.items(), ("as", dtype))

    def compute(*values: Any) -> Any:
        return run(*(jnp.asarray(value, given) for value, given in zip(values, types, strict=True)))

    if op != "opaque" and not primitive.multiple_results:
        return [node(op, compute, *args, shape=shapes[0], detail=detail)]
    every = node(op, compute, *args, shape=(), detail=detail)
    return [node("item", operator.itemgetter(i), every, shape=x, detail=i) for i, x in enumerate(shapes)]


def _hashable(params: dict[str, Any]) -> bool:
    return all(isinstance(value, Hashable) for value in params.values())


def _exp(x: Node) -> Node:
    return node("exp", jnp.exp, x)


def _log(x: Node) -> Node:
    return total(logs.log(x))


def _plus(a: Node, b: Node) -> Node:
    return call(operator.add, a, b)


def _sum(x: Node, a: Node, b: Node) -> Node:
    left = terms(a)
    right = terms(b)
    parts = combine((1, left), (1 if x.op == "add" else -1, right))
    if len(parts) == 2 and ONE in parts:
        (term,) = (term for term in parts if term is not ONE)
        if term.op == "exp" and parts[term] == -parts[ONE]:
            return total({call(kernels.expm1, *term.args): parts[term]})
    simpler = logs.simplify(parts)
    # Unless something cancels, the sum is rounded in the order its author chose.
    return x if simpler.keys() == left.keys() | right.keys() else total(simpler)


def _quotient(x: Node, top: Node, bottom: Node) -> Node:
    if not (bottom.exponential and bottom.varies):
        return x
    weight, log = logs.split(x)
    return node("quotient", lambda value: value, times(weight, _exp(log)), detail=(top, bottom))


def _logistic(_: Node, x: Node) -> Node:
    bottom = _plus(ONE, _exp(negative(x)))
    return _quotient(node("div", operator.truediv, ONE, bottom), ONE, bottom)


def _power(x: Node, base: Node, power: Node) -> Node:
    if base.op == "number" and base.detail > 0:
        return _exp(times(number(math.log(base.detail)), power))
    return node("sqrt", jnp.sqrt, base) if power is number(0.5) else x


def _dot(x: Node, a: Node, b: Node) -> Node:
    if not ((a.exponential or b.exponential) and len(a.shape) == len(b.shape) == 1 and x.shape == ()):
        return x
    return node("reduce_sum", jnp.sum, times(a, b), shape=(), detail=(("axes", (0,)),))


def _extreme(function: Callable[..., Any], _: Node, a: Node, b: Node) -> Node:
    return call(function, *((b, a) if b.varies and not a.varies else (a, b)))


# Each rule takes the operation as written and its operands.
_RULES: dict[str, Callable[..., Node]] = {
    "abs": lambda _, x: logs.absolute(x),
    "add": _sum,
    "convert_element_type": lambda _, x: x,
    "copy": lambda _, x: x,
    "div": _quotient,
    "dot_general": _dot,
    "exp": lambda _, x: _exp(x),
    "exp2": lambda x, power: _power(x, number(2), power),
    "expm1": lambda _, x: call(kernels.expm1, x),
    "log": lambda _, x: _log(x),
    "log1p": lambda written, x: _log(_plus(ONE, x)) if x.exponential else written,
    "log2": lambda _, x: times(number(1 / math.log(2)), _log(x)),
    "logistic": _logistic,
    "max": partial(_extreme, kernels.maximum),
    "min": partial(_extreme, kernels.minimum),
    "pow": _power,
    "sqrt": lambda _, x: node("sqrt", jnp.sqrt, x),
    "square": lambda _, x: times(x, x),
    "sub": _sum,
}


def _i0(x: Node) -> Node:
    return times(_exp(logs.absolute(x)), node("bessel_i0e", jax.scipy.special.i0e, x))


def _gamma(x: Node) -> Node:
    return times(call(jax.scipy.special.gammasgn, x), _exp(call(lax.lgamma, x)))


# JAX's own functions that hide an exponential or whose derivative rules lose digits, as their definitions.
_LIBRARY: dict[str, Callable[..., Node]] = {
    "betaln": lambda a, b: call(jax.scipy.special.betaln, a, b),
    "gamma_real": _gamma,
    "hypot": lambda a, b: node("sqrt", jnp.sqrt, _plus(times(a, a), times(b, b))),
    "i0": _i0,
    "i0_impl": _i0,
    "i1": lambda x: times(_exp(logs.absolute(x)), call(jax.scipy.special.i1e, x)),
    "log_ndtr": lambda x: call(stable.log_ndtr, x),
    "logaddexp": lambda a, b: _log(_plus(_exp(a), _exp(b))),
    "ndtr": lambda x: times(number(0.5), call(lax.erfc, times(number(-math.sqrt(0.5)), x))),
    "zeta": lambda s, q: call(jax.scipy.special.zeta, s, q),
}
