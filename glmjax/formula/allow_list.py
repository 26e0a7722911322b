"""What a factor read from a file may contain. Formulas are Python, so anything else is refused unrun."""

import ast
import operator
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from glmjax.formula import syntax
from glmjax.formula.expressions import Expression
from glmjax.formula.transforms import STANDARD

MAX_LENGTH = 10_000  # characters in one factor
MAX_DEGREE = 1000  # of a polynomial or spline, and digits to round to
MAX_COUNT = 1_000_000  # of a range or of hash buckets

_TRANSFORMS = "C I bs cc center cr cs exp exp10 exp2 hashed log log10 log2 ns poly scale standardize"
_BUILTINS = "abs float len list max min range round tuple"
_NUMPY = """
    abs absolute add arccos arccosh arcsin arcsinh arctan arctan2 arctanh array cbrt ceil clip cos cosh
    deg2rad digitize divide exp exp2 expm1 float_power floor floor_divide fmax fmin heaviside hypot interp
    isin log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor max maximum mean
    median min minimum mod multiply negative percentile power quantile rad2deg reciprocal rint round sign
    sin sinh sqrt square std subtract sum tan tanh trunc var where
"""
_ATTRIBUTES = """
    abs astype between clip isin map max mean median min quantile round std sum var
    str endswith len lower startswith strip upper
    dt date day day_name dayofweek dayofyear days hour minute month month_name quarter total_seconds
    weekday year
"""
ATTRIBUTES = frozenset(_ATTRIBUTES.split())
CONTRASTS = {name: STANDARD[name] for name in ("Diff", "Helmert", "Poly", "Sum", "Treatment")} | {
    f"contr.{name}": getattr(STANDARD["contr"], name)
    for name in ("SAS", "custom", "diff", "helmert", "poly", "sum", "treatment")
}
FUNCTIONS: dict[str, Any] = (
    {name: STANDARD[name] for name in f"{_TRANSFORMS} {_BUILTINS}".split()}
    | {f"np.{name}": getattr(np, name) for name in _NUMPY.split()}
    | CONTRASTS
)
CONSTANTS = ("np.e", "np.inf", "np.nan", "np.pi")
_TYPES = ("bool", "float", "int", "str", "category", "float64", "int64")
_BOUNDED_CHOICE = re.compile(r"None|sort|bool|double|(u?int|float|[iuf])\d*")  # of an algorithm or a dtype

# The arguments that set how much a call allocates: their positions, their keywords and their limit.
_SIZES = {
    "bs": ((1, 3), ("df", "degree"), MAX_DEGREE),
    "cc": ((1,), ("df",), MAX_DEGREE),
    "cr": ((1,), ("df",), MAX_DEGREE),
    "cs": ((1,), ("df",), MAX_DEGREE),
    "ns": ((1,), ("df",), MAX_DEGREE),
    "poly": ((1,), ("degree",), MAX_DEGREE),
    "round": ((1,), ("ndigits",), MAX_DEGREE),
    "np.round": ((1,), ("decimals",), MAX_DEGREE),
    "hashed": ((1,), ("levels",), MAX_COUNT),
    "range": ((0, 1, 2), (), MAX_COUNT),
}
_ARITHMETIC: dict[type, Callable] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}


class _Refused(Exception):
    """Holds the part of a factor that is not allowed, and why."""


def check(expression: Expression, trusted: Collection[str]) -> None:
    """Raises ValueError unless the whole syntax tree of a factor is allowed.

    Args:
        expression: The factor.
        trusted: The names in its context that the caller supplied.
    """
    if expression.is_column:
        return
    if len(expression.text) > MAX_LENGTH:
        raise ValueError(f"A saved term may have at most {MAX_LENGTH:,} characters.")
    try:
        _Checker(expression, trusted).value(syntax.parse(expression.text))
    except _Refused as refusal:
        node, reason = refusal.args
        raise ValueError(
            f"The term {expression.text} is not allowed in a saved model: {ast.unparse(node)} {reason}."
        ) from None
    except (SyntaxError, RecursionError, MemoryError) as error:  # the last two: nesting too deep to parse
        raise ValueError(f"The saved term {expression.text[:200]} cannot be parsed.") from error


def _is_unsafe(keyword: ast.keyword, is_trusted: bool) -> bool:
    """Whether a keyword writes somewhere, or picks an algorithm or a type whose cost has no bound."""
    if keyword.arg in ("out", "engine"):
        return True
    if is_trusted or keyword.arg not in ("dtype", "kind", "sig", "signature"):
        return False
    return not (isinstance(keyword.value, ast.Constant) and _BOUNDED_CHOICE.fullmatch(str(keyword.value.value)))


class _Checker:
    def __init__(self, expression: Expression, trusted: Collection[str]) -> None:
        self.columns = expression.columns
        self.context = expression.context
        self.trusted = trusted

    def value(self, node: ast.AST | None) -> None:
        """Checks a node that stands for a value."""
        match node:
            case None | ast.Constant(None | bool() | int() | float() | str()):
                return
            case ast.Name() | ast.Attribute():
                self.name(node, called=False)
            case ast.Call():
                self.call(node)
            case ast.BinOp(left, op, right) if isinstance(op, (*_ARITHMETIC, ast.BitAnd, ast.BitOr, ast.BitXor)):
                self.values(left, right)
                self.constant(node)
                is_sequence = any(isinstance(side, ast.List | ast.Tuple) for side in (left, right))
                is_text = any(isinstance(getattr(side, "value", None), str) for side in (left, right))
                if (is_sequence or is_text) and not isinstance(op, ast.Add):
                    raise _Refused(node, "is arithmetic on text or a list")
            case ast.UnaryOp(_, operand):
                self.value(operand)
            case ast.Compare(left, _, others):
                self.values(left, *others)
            case ast.List(items) | ast.Tuple(items):
                self.values(*items)
            case ast.Dict(keys, items) if None not in keys:
                self.values(*keys, *items)
            case ast.Subscript(whole, ast.Slice(lower, upper, step)):
                self.values(whole, lower, upper, step)
            case ast.Subscript(whole, position) if self.constant(position) is not None:
                self.values(whole, position)
            case _:
                raise _Refused(node, "is syntax off the allow-list. Move it into a function")

    def values(self, *nodes: ast.AST | None) -> None:
        for node in nodes:
            self.value(node)

    def name(self, node: Any, called: bool) -> Any:
        """Checks a name or attribute. Returns the function if it is one from the list."""
        path = syntax.path_of(node)
        dotted = ".".join(path or ())
        if not called and dotted in self.columns:
            return None
        if path is None or syntax.longest_prefix(path, called, self.columns):
            if not isinstance(node, ast.Attribute) or node.attr not in ATTRIBUTES:
                raise _Refused(node, "is off the allow-list. Move it into a function")
            return self.value(node.value)
        if any(part.startswith("__") for part in path):
            raise _Refused(node, "is a special name")
        if dotted in self.trusted:
            return None
        if dotted in self.context:
            target = self.context[dotted]
        elif dotted in FUNCTIONS or (dotted in CONSTANTS and not called):
            target = FUNCTIONS.get(dotted)
        else:
            raise _Refused(node, f"is off the allow-list. If you trust it, pass functions={{{dotted!r}: ...}}")
        if called != callable(target) and not any(target is contrast for contrast in CONTRASTS.values()):
            raise _Refused(node, "is not a function" if called else "is a function that is not called")
        return target

    def call(self, node: ast.Call) -> None:
        if not isinstance(node.func, ast.Name | ast.Attribute):
            raise _Refused(node.func, "is called but is not the name of a function")
        function = self.name(node.func, called=True)
        is_trusted = ".".join(syntax.path_of(node.func) or ()) in self.trusted
        if any(key.arg is None or key.arg.startswith("_") or _is_unsafe(key, is_trusted) for key in node.keywords):
            raise _Refused(node, "has a keyword off the allow-list")
        if getattr(node.func, "attr", None) == "astype" or function is np.array:
            if len(node.args) != 1 or node.keywords:
                raise _Refused(node, "may have only one argument")
            if function is not np.array:
                dtype = node.args[0]  # a name such as float, or text such as "float64"
                if getattr(dtype, "id", getattr(dtype, "value", None)) not in _TYPES:
                    raise _Refused(node, f"converts to a type other than {', '.join(_TYPES)}")
                if not isinstance(dtype, ast.Name) or dtype.id in STANDARD:
                    return
        self.values(*node.args, *(key.value for key in node.keywords))
        sizes = [size for name, size in _SIZES.items() if function is FUNCTIONS[name]]
        if function is None and not is_trusted and getattr(node.func, "attr", None) == "round":
            sizes = [((0,), ("decimals",), MAX_DEGREE)]
        for positions, keywords, limit in sizes:
            arguments = [node.args[i] for i in positions if i < len(node.args)]
            for argument in arguments + [key.value for key in node.keywords if key.arg in keywords]:
                size = 0.0 if getattr(argument, "value", 0) is None else self.constant(argument)
                if size is None or not abs(size) <= limit:
                    raise _Refused(node, f"needs a constant size of at most {limit:,}")

    def constant(self, node: ast.AST) -> float | None:
        """Works out arithmetic on constants in floating point, where a huge power overflows at once."""
        try:
            match node:
                case ast.Constant(int(number) | float(number)):
                    return float(number)
                case ast.UnaryOp(ast.USub(), operand) if (inner := self.constant(operand)) is not None:
                    return -inner
                case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                    a = self.constant(left)
                    b = self.constant(right)
                    return None if a is None or b is None else float(_ARITHMETIC[type(op)](a, b))
                case _ if (path := syntax.path_of(node)) and not syntax.longest_prefix(path, False, self.columns):
                    stored = self.context.get(".".join(path))
                    return float(stored) if isinstance(stored, int | float) else None
        except (ArithmeticError, TypeError):
            raise _Refused(node, "is too large or is not a real number") from None
        return None
