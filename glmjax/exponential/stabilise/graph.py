"""Expression graphs in which equal expressions are the same object, so that they can be matched."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One array in the computation of A.

    Attributes:
        op: The name that rewrite rules match.
        args: The operands.
        compute: Gives the array from the operands' arrays.
        shape: The array's shape.
        detail: What tells this node from others with the same `op` and `args`.
        varies: Whether it depends on eta.
        exponential: Whether it is arithmetic on exponentials, and so may overflow before its log is taken.
        size: The operations that a rule may look at, if this node were written out as a formula.
        memo: What rules have worked out about this node, by the rule's name.
    """

    op: str
    args: tuple["Node", ...]
    compute: Callable[..., Any]
    shape: tuple[int, ...]
    detail: Any
    varies: bool
    exponential: bool
    size: int
    memo: dict[str, Any] = field(default_factory=dict)


# Operations that only move entries about, with the positions of the operands whose entries they move.
REARRANGING = {
    **dict.fromkeys(["broadcast_in_dim", "reshape", "squeeze", "transpose", "rev", "slice"], slice(0, 1)),
    **dict.fromkeys(["dynamic_slice", "expand"], slice(0, 1)),
    **dict.fromkeys(["concatenate", "stack"], slice(None)),
    "select_n": slice(1, None),
}
_EXPONENTIALS = {"exp", "expm1", "sinh", "cosh", "bessel_i0e", "erf", "erfc", "zeta", "pow", "quotient"}

_ARITHMETIC = {"add", "sub", "neg", "mul", "div", "abs", "sqrt", "integer_pow", "reduce_sum", "reduce_prod"}
_NODES: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(
    op: str,
    compute: Callable[..., Any],
    *args: Node,
    shape: tuple[int, ...] | None = None,
    detail: Hashable = None,
) -> Node:
    """Return the one node with this operation and these operands. It is elementwise unless given a shape."""
    shape = np.broadcast_shapes(*(arg.shape for arg in args)) if shape is None else shape
    varies = op == "eta" or any(arg.varies for arg in args)
    inherits = op in _ARITHMETIC or op in REARRANGING
    exponential = op in _EXPONENTIALS or (inherits and any(arg.exponential for arg in args))
    operands = (*args, *cast(tuple, detail)) if op == "quotient" else args
    size = 1 if op == "sealed" else 1 + sum(operand.size for operand in operands)
    made = Node(op, args, compute, shape, detail, varies, exponential, size)
    return _NODES.setdefault((op, tuple(map(id, args)), shape, detail), made)


def call(function: Callable[..., Any], *args: Node, **options: Hashable) -> Node:
    """Return the node that applies an elementwise function, and is named after it."""
    return node(function.__name__, partial(function, **options), *args, detail=tuple(options.items()))


def number(value: float) -> Node:
    """Return the node of a scalar constant, whose `detail` is its value."""
    return node("number", lambda: float(value), detail=float(value))


def leaf(op: str, value: Any) -> Node:
    """Return a new node that holds an array."""
    return node(op, lambda: value, shape=np.shape(value), detail=object())


def sealed(x: Node) -> Node:
    """Return a node with the value of x, into which no rule looks."""
    return node("sealed", lambda value: value, x)


def walk(*roots: Node) -> Iterator[Node]:
    """Yield all that the roots depend on, operands first. Long series are too deep for recursion."""
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        current, ready = stack.pop()
        if ready:
            yield current
        elif current not in seen:
            seen.add(current)
            stack.append((current, True))
            stack.extend((arg, False) for arg in reversed(current.args))


def evaluate(root: Node, given: Mapping[Node, Any], compute: Callable[..., Any]) -> Any:
    """Return a node's array, with the arrays of some leaves replaced, by `compute(node, *its operands' arrays)`."""
    values = dict(given)
    for current in walk(root):
        if current not in values:
            values[current] = compute(current, *(values[arg] for arg in current.args))
    return values[root]


ONE = number(1)
