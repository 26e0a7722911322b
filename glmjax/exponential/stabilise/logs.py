"""The logarithm of an expression, found without computing the expression.

An argument of `log` is factored into a number, powers of plain bases and the exponential of a sum. Only
exponentials move to the log domain: a base may be zero or change sign, and its log would then be singular.
"""

import math
import operator
from dataclasses import dataclass, field
from functools import partial, reduce

import jax.numpy as jnp

from glmjax.exponential import stable
from glmjax.exponential.stabilise import kernels
from glmjax.exponential.stabilise.graph import ONE, REARRANGING, Node, call, node, number
from glmjax.exponential.stabilise.sums import (
    Terms,
    as_normal_tails,
    combine,
    expand,
    log_even,
    negative,
    reflect_softplus,
    terms,
    times,
    total,
)

_NEVER_NEGATIVE = {"sqrt", "abs", "softplus"}
_ROUNDING = 1e-13  # of the coefficients of a linear combination


@dataclass(frozen=True)
class PowerProduct:
    """scale * prod(base ** power) * exp(logs), with whole powers."""

    scale: float = 1.0
    bases: Terms = field(default_factory=dict)
    logs: Terms = field(default_factory=dict)

    def __mul__(self, other: "PowerProduct") -> "PowerProduct":
        bases = combine((1, self.bases), (1, other.bases))
        logs = combine((1, self.logs), (1, other.logs))
        return PowerProduct(self.scale * other.scale, bases, logs)

    def __pow__(self, power: int) -> "PowerProduct":
        # The scale goes to the exponent, where a high power of it cannot overflow.
        logs = combine((power, self.logs), (power, {ONE: math.log(abs(self.scale))}))
        return PowerProduct(math.copysign(1, self.scale) ** power, combine((power, self.bases)), logs)


def log(x: Node) -> Terms:
    """Return log(x), which is NaN where x is negative."""
    if x.op == "select_n":
        cases = (expand(total(log(case)), x.shape) for case in x.args[1:])
        return {node(x.op, x.compute, x.args[0], *cases, shape=x.shape, detail=x.detail): 1.0}
    product = factor(x)
    return simplify(combine((1, _log_abs(product)), (1, _guard(product))))


def split(x: Node) -> tuple[Node, Node]:
    """Return a weight of moderate size and a log, with x = weight * exp(log)."""
    product = factor(x)
    weight = number(math.copysign(1, product.scale))
    logs = _log_abs(PowerProduct(product.scale, {}, product.logs))
    for base, power in product.bases.items():
        if base.op == "expm1":
            logs = combine((1, logs), (power, {call(kernels.positive_part, *base.args): 1}))
            base = call(kernels.bounded_expm1, *base.args)
        weight = times(weight, base if power == 1 else _integer_power(base, int(power)))
    return weight, total(reflect_softplus(logs))


def simplify(parts: Terms) -> Terms:
    """Join the terms of a sum that are singular or large apart and harmless together."""
    for term in [term for term in parts if term.op == "log_abs_expm1" and len(term.args) == 1]:
        scale = parts[term]
        x = term.args[0]
        log_x = _log_abs(factor(x))
        if any(t.varies and parts.get(t, 0) * c * scale < 0 for t, c in log_x.items()):
            half = combine((0.5, terms(x)))
            if all(t in parts for t in half):
                ratio = combine((1, half), (1, {log_even(stable.log_sinhc, total(half)): 1}))
            else:
                ratio = {call(stable.log_exprel, x): 1}
            parts = combine((1, parts), (-scale, {term: 1}), (scale, log_x), (scale, ratio))
    return reflect_softplus(parts)


def factor(x: Node) -> PowerProduct:
    """Write a node as a product."""
    if "factor" not in x.memo:
        x.memo["factor"] = _factor(x)
    return x.memo["factor"]


def _factor(x: Node) -> PowerProduct:
    op = x.op
    args = x.args
    if op == "number" and x.detail != 0:
        return PowerProduct(x.detail)
    if op in ("mul", "log_power"):
        return factor(args[0]) * factor(args[1])
    if op in ("div", "quotient"):
        top, bottom = args if op == "div" else x.detail
        return factor(top) * factor(bottom) ** -1
    if op == "integer_pow":
        return factor(args[0]) ** dict(x.detail)["y"]
    if op == "abs":
        inner = factor(args[0])
        if not inner.bases:
            return PowerProduct(abs(inner.scale), {}, inner.logs)
        return PowerProduct(logs=_log_abs(inner)) if x.exponential else PowerProduct(bases={x: 1})
    if op == "exp":
        return PowerProduct(logs=terms(args[0]))
    if op == "expm1":
        return _expm1(terms(args[0]))
    if op == "sinh":
        return PowerProduct(0.5, logs=terms(negative(args[0]))) * _expm1(combine((2, terms(args[0]))))
    if op == "cosh":
        return PowerProduct(logs={log_even(stable.log_cosh, args[0]): 1})
    if op == "bessel_i0e":
        return PowerProduct(logs={log_even(stable.log_i0, args[0]): 1, absolute(args[0]): -1})
    if op == "zeta":
        return PowerProduct(logs={call(kernels.log_zeta, *args): 1})
    if op == "erfc":
        return PowerProduct(2.0, logs={call(stable.log_ndtr, total(combine((-math.sqrt(2), terms(args[0]))))): 1})
    if op == "sqrt" and x.exponential:
        return PowerProduct(logs=combine((0.5, log(args[0]))))
    if op == "pow" and (x.varies or args[0].exponential):
        return _power(factor(args[0]), args[1])
    if op in ("add", "sub", "neg"):
        return _sum(terms(x))
    if x.exponential and (op in REARRANGING or op in ("reduce_sum", "reduce_prod")):
        return _rearranged(x) if op in REARRANGING else _reduced(x)
    return PowerProduct(bases={x: 1})


def absolute(x: Node) -> Node:
    """Return the node of |x|."""
    return x if x.op in _NEVER_NEGATIVE else node("abs", jnp.abs, x)


def _integer_power(x: Node, power: int) -> Node:
    return node("integer_pow", lambda value: jnp.asarray(value) ** power, x, detail=(("y", power),))


def _log_abs(product: PowerProduct) -> Terms:
    bases = ((power, {_log_abs_base(base): 1.0}) for base, power in product.bases.items())
    return combine((1, {ONE: math.log(abs(product.scale))}), (1, product.logs), *bases)


def _log_abs_base(x: Node) -> Node:
    if x.op == "one_plus":
        return call(kernels.log_abs_one_plus, *x.args)
    if x.op == "softplus" or (x.op == "log_abs_expm1" and len(x.args) == 1):
        return call(kernels.log_abs_log1p_exp, *x.args, sign=1 if x.op == "softplus" else -1)
    if x.op != "expm1":
        return call(kernels.log_abs, x)
    inner = factor(x.args[0])
    # An argument that is itself exponentially small has a better log than its value gives.
    if all(base.op in ("softplus", "log_abs_expm1") or not base.varies for base in inner.bases):
        return call(kernels.log_abs_expm1, *x.args, total(_log_abs(inner)))
    return call(kernels.log_abs_expm1, *x.args)


def _signs(product: PowerProduct) -> PowerProduct:
    """Keep only what decides the sign, so that factors which vanish together cancel."""
    signs = PowerProduct(math.copysign(1, product.scale))
    for base, power in product.bases.items():
        if power % 2 and base.op not in _NEVER_NEGATIVE:
            signs *= _signs(factor(base.args[0])) if base.op == "expm1" else PowerProduct(bases={base: 1})
    return PowerProduct(signs.scale, {base: 1 for base, power in signs.bases.items() if power % 2})


def _guard(product: PowerProduct) -> Terms:
    signs = _signs(product)
    if signs.scale > 0 and not signs.bases:
        return {}
    return {call(kernels.guard, *signs.bases, sign=signs.scale): 1}


def _power(base: PowerProduct, power: Node) -> PowerProduct:
    if power.op == "number" and power.detail.is_integer():
        return base ** int(power.detail)
    log_base = total(simplify(_log_abs(base)))
    logs = terms(times(power, log_base) if power.op == "number" else call(kernels.log_power, log_base, power))
    signs = _signs(base)
    if power.op == "number" or signs == PowerProduct() or any(x.op == "expm1" for x in base.bases):
        return PowerProduct(logs=combine((1, logs), (1, _guard(base))))
    # A negative base is valid under a whole power, and whether the power is whole is not known yet.
    sign = reduce(times, (call(jnp.sign, x) for x in signs.bases), number(signs.scale))
    return PowerProduct(bases={call(jnp.power, sign, power): 1}, logs=logs)


def _expm1(x: Terms) -> PowerProduct:
    x = reflect_softplus(x)
    if len(x) == 1:
        ((term, scale),) = x.items()
        if term.op == "softplus" and abs(scale) == 1:
            return PowerProduct(scale, logs=combine((1, terms(term.args[0])), (min(scale, 0), {term: 1})))
    return PowerProduct(bases={call(kernels.expm1, total(x)): 1}) if x else PowerProduct(bases={number(0): 1})


def _sum(parts: Terms) -> PowerProduct:
    guards = {term: 1.0 for term in parts if term.op == "guard"}
    parts = as_normal_tails({term: scale for term, scale in parts.items() if term not in guards})
    if not any(term.exponential for term in parts) and len(parts) != 1:
        # One scaling for all multiples of a sum, so that they cancel as equal bases.
        scale = next((scale for term, scale in parts.items() if term.varies), 1.0)
        return PowerProduct(scale, {total({term: c / scale for term, c in parts.items()}): 1}, guards)
    for term in [term for term in parts if term.op == "expm1" and len(parts) > 1]:
        exp = node("exp", jnp.exp, *term.args)
        parts = combine((1, parts), (parts[term], {term: -1, exp: 1, ONE: -1}))
    if len(parts) == 1:
        ((term, scale),) = parts.items()
        return PowerProduct(scale, logs=guards) * factor(term)
    remainder = _exp_remainder(parts)
    if remainder is not None:
        return remainder * PowerProduct(logs=guards)
    plain = {term: scale for term, scale in parts.items() if not term.exponential}
    groups = [plain] if plain else []
    groups += [{term: scale} for term, scale in parts.items() if term.exponential]
    # The constant comes first, so that two terms give softplus(x) and not x + softplus(-x).
    return _add(sorted(map(total, groups), key=lambda x: x.varies)) * PowerProduct(logs=guards)


def _exp_remainder(parts: Terms) -> PowerProduct | None:
    """Match c (exp(x) - 1 - x - x^2 / 2 - ...), where x is itself an exponential, as in a truncated Poisson."""
    whole = next((term for term in parts if term.op == "exp" and term.args[0].exponential), None)
    if whole is None or len(parts) < 3:
        return None
    x = factor(whole.args[0])
    if x.bases or x.scale < 0:
        return None
    scale = parts[whole]
    log_x = _log_abs(x)
    others = [PowerProduct(-parts[term] / scale) * factor(term) for term in parts if term is not whole]
    if any(other.bases or other.scale < 0 for other in others):
        return None
    logs = [_log_abs(other) for other in others]
    for degree in range(len(others)):
        wanted = combine((degree, log_x), (-math.lgamma(degree + 1), {ONE: 1}))
        if not any(_agree(wanted, given) for given in logs):
            return None
    return PowerProduct(scale, logs={call(kernels.log_exp_remainder, total(log_x), order=len(others)): 1})


def _agree(a: Terms, b: Terms) -> bool:
    """Whether two linear combinations are equal but for rounding."""
    return all(abs(difference) < _ROUNDING for difference in combine((1, a), (-1, b)).values())


def _add(parts: list[Node]) -> PowerProduct:
    if len(parts) < 2:
        return factor(parts[0] if parts else number(0))
    weights, logs = zip(*map(split, parts), strict=True)
    known = all(weight.op == "number" for weight in weights)
    alike = known and len(set(weights)) == 1
    if known and len(parts) == 2 and not (alike and logs[0].varies):
        first = PowerProduct(weights[0].detail, logs=terms(logs[0]))
        gap = combine((1, terms(logs[1])), (-1, first.logs))
        if alike:
            return first * PowerProduct(logs={call(stable.softplus, total(gap)): 1})
        return first * PowerProduct(-1) * _expm1(gap)
    shape = (len(parts), *call(kernels.stack, *parts).shape)
    weight, exponent = (
        node("terms", kernels.stack, *(expand(x, shape[1:]) for x in column), shape=shape) for column in (weights, logs)
    )
    return _weighted_sum(weights[0] if alike else weight, exponent, (0,))


def _weighted_sum(weight: Node, logs: Node, axes: tuple[int, ...]) -> PowerProduct:
    shape = tuple(size for axis, size in enumerate(logs.shape) if axis not in axes)
    if weight.op == "number":
        result = node("logsumexp", partial(stable.logsumexp, axis=axes), logs, shape=shape, detail=axes)
        return PowerProduct(weight.detail, logs={result: 1})
    parts = node("split_sum", partial(kernels.split_sum, axes=axes), weight, logs, shape=shape, detail=axes)
    weight, logs, rest = (node("item", operator.itemgetter(i), parts, detail=i) for i in range(3))
    return PowerProduct(bases={weight: 1, call(kernels.one_plus, rest): 1}, logs={logs: 1})


def _reduced(x: Node) -> PowerProduct:
    (inner,) = x.args
    axes = dict(x.detail)["axes"]
    weight, logs = split(inner)
    if x.op == "reduce_prod":
        add_up = partial(jnp.sum, axis=axes)
        logs = node("reduce_sum", add_up, expand(logs, inner.shape), shape=x.shape, detail=x.detail)
        weight = node("product", x.compute, expand(weight, inner.shape), shape=x.shape, detail=x.detail)
        return PowerProduct(bases={weight: 1}, logs={logs: 1})
    # JAX's logsumexp subtracts its maximum and adds it back. Taken out of the sum, the two cancel.
    parts = terms(logs)
    shift = PowerProduct()
    for term in [term for term in parts if term.op == "broadcast_in_dim"]:
        if term.args[0].op == "stop_gradient" and term.args[0].shape == ():
            shift *= PowerProduct(logs={term.args[0]: parts.pop(term)})
    return shift * _weighted_sum(weight, expand(total(parts), inner.shape), axes)


def _rearranged(x: Node) -> PowerProduct:
    moved = REARRANGING[x.op]

    def rearrange(parts: tuple[Node, ...]) -> Node:
        args = list(x.args)
        args[moved] = [expand(part, arg.shape) for part, arg in zip(parts, args[moved], strict=True)]
        return node("moved", x.compute, *args, shape=x.shape, detail=(x.op, x.detail))

    weights, logs = zip(*map(split, x.args[moved]), strict=True)
    if len(set(weights)) == 1 and weights[0].op == "number":
        return PowerProduct(weights[0].detail, logs={rearrange(logs): 1})
    return PowerProduct(bases={rearrange(weights): 1}, logs={rearrange(logs): 1})
