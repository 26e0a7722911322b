"""Refuses Python in a new formula that would run, but not as its writer meant."""

import ast
from collections.abc import Mapping
from typing import Any

import numpy as np

from glmjax.formula import syntax


def refuse_pitfalls(text: str, outside: Mapping[str, Any]) -> None:
    """Raises ValueError with the way to write it.

    Args:
        text: A factor.
        outside: The functions and values that it names.
    """
    for node in ast.walk(syntax.parse(text)):
        if advice := _advice(node, outside):
            raise ValueError(f"In {text}, {advice}")


def _advice(node: ast.AST, outside: Mapping[str, Any]) -> str | None:
    match node:
        case ast.BinOp(left, ast.BitXor(), right) if _has_number(left) or _has_number(right):
            return "^ is Python's exclusive or. Write ** for a power."
        case ast.Compare(left, _, others) if any(map(_is_and_or, (left, *others))):
            return "& and | bind more tightly than a comparison. Put each comparison in parentheses: (a > 0) & (b < 1)."
        case ast.Call(callee, arguments, keywords):
            name = ".".join(syntax.path_of(callee) or ())
            function = outside.get(name)
            if function is np.log and len(arguments) + sum(keyword.arg == "base" for keyword in keywords) > 1:
                return f"{name} takes no base. Write log2(x), log10(x) or I(log(x) / log(base))."
            if isinstance(function, np.ufunc) and len(arguments) > function.nin:  # NumPy writes into the next one
                return f"{name} takes {function.nin} argument(s), and would ignore another. Nest the calls."
    return None


def _has_number(node: ast.AST) -> bool:
    """Whether this is a number or arithmetic with one, and so not a condition."""
    match node:
        case ast.Constant(value):
            return not isinstance(value, bool)
        case ast.UnaryOp(_, operand):
            return _has_number(operand)
        case ast.BinOp(left, _, right):
            return _has_number(left) or _has_number(right)
    return False


def _is_and_or(node: ast.AST) -> bool:
    return isinstance(node, ast.BinOp) and isinstance(node.op, ast.BitAnd | ast.BitOr)
