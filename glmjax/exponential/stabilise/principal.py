"""The principal branches of special functions.

A log-partition is the log of an integral, such as Euler's for the gamma function. Where that integral diverges the
formula often goes on, finite and even convex, as gammaln does between the negative integers.
"""

import math
from typing import Any

import jax.numpy as jnp

from glmjax.exponential.stabilise.graph import Node

_ANY = (-math.inf, math.inf)
_POSITIVE = (0, math.inf)
_ONE_TURN = (-math.pi, math.pi)
# The range of each operand. `gamma`, `beta`, `factorial` and `multigammaln` are made of the first two.
_RANGES = {
    "betaln": (_POSITIVE, _POSITIVE),
    "lgamma": (_POSITIVE,),
    "digamma": (_POSITIVE,),
    "polygamma": (_ANY, _POSITIVE),
    "zeta": ((1, math.inf), _POSITIVE),
    "log_zeta": ((1, math.inf), _POSITIVE),
    "sin": (_ONE_TURN,),
    "cos": (_ONE_TURN,),
    "tan": ((-math.pi / 2, math.pi / 2),),
}


def on_principal_branch(x: Node, *operands: Any) -> Any:
    """Compute a node's array, with NaN where an operand that depends on eta is outside its range."""
    value = x.compute(*operands)
    for arg, operand, (lower, upper) in zip(x.args, operands, _RANGES.get(x.op, ()), strict=False):
        if arg.varies:
            value = value + jnp.where((operand < lower) | (operand > upper), math.nan, 0)
    return value
