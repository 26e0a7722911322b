"""The Python inside a factor of a formula: parsing it, finding its names and compiling it.

formulaic's evaluator is not used: it runs parts of an expression just to inspect it, and it lets a column
stand in for a function of the same name.
"""

import ast
import copy
import functools
import keyword
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from types import CodeType
from typing import Any

import numpy as np

STRING_OR_BACKTICKS = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`([^`]*)`""")
_SCOPES = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_GUARDED = {ast.Mult: "mul", ast.Pow: "pow", ast.Mod: "mod", ast.Add: "add", ast.Sub: "sub"}
_LARGEST_INTEGER = 2**63  # from here a result is a float, since NumPy's integers wrap and Python's have no bound
_GROWING = (np.multiply, np.power, np.square, np.mod)


@dataclass(frozen=True)
class Reference:
    """One use of a name with the attributes that follow it, such as `x`, `np.log` or `day.dt.year`."""

    path: tuple[str, ...]
    called: bool
    in_keyword: bool


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> ast.expr:
    """Parses a factor. A name in backticks, or in `Q("...")`, becomes a plain name that may hold anything."""
    names: dict[str, str] = {}

    def placeholder(match: re.Match) -> str:
        if match[1]:
            return match[1]
        name = f"_quoted_{len(names)}_"
        names[name] = match[2]
        return f" {name} "

    class Unquote(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.AST:
            return ast.Name(names.get(node.id, node.id), node.ctx)

        def visit_Call(self, node: ast.Call) -> ast.AST:
            match node:
                case ast.Call(ast.Name("Q"), [ast.Constant(str(name))], []):
                    return ast.Name(name, ast.Load())
            return self.generic_visit(node)

    return Unquote().visit(ast.parse(STRING_OR_BACKTICKS.sub(placeholder, text).strip(), mode="eval").body)


def quoted(name: str) -> str:
    """Writes a column's name as a formula must."""
    return name if name.isidentifier() and not keyword.iskeyword(name) else f"`{name}`"


def path_of(node: ast.AST) -> tuple[str, ...] | None:
    """Returns the parts of a dotted name, or None if `node` is anything else."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (root := path_of(node.value)):
        return (*root, node.attr)
    return None


@functools.lru_cache(maxsize=1024)
def references(text: str) -> tuple[Reference, ...]:
    """Lists the names that a factor takes from outside, in order."""
    tree = parse(text)
    own = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    own |= {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    uses = []

    def visit(node: ast.AST, called: bool, in_keyword: bool) -> None:
        if path := path_of(node):
            if path[0] not in own:
                uses.append(Reference(path, called, in_keyword))
            return
        for child in ast.iter_child_nodes(node):
            is_callee = isinstance(node, ast.Call) and child is node.func
            visit(child, is_callee, in_keyword or isinstance(node, ast.keyword))

    visit(tree, False, False)
    return tuple(uses)


def in_module(path: tuple[str, ...]) -> bool:
    """Whether a dotted name is in one of the modules that every formula has, even beside a column `np`."""
    return len(path) > 1 and path[0] in ("np", "contr")


def longest_prefix(path: tuple[str, ...], called: bool, names: Any) -> str | None:
    """Finds the column with which a dotted name starts. What is called is never itself a column."""
    for length in range(len(path) - called, int(in_module(path)), -1):
        name = ".".join(path[:length])
        if name in names:
            return name
    return None


@functools.lru_cache(maxsize=1024)
def compiled(text: str, columns: tuple[str, ...], outside: tuple[str, ...], charged: bool) -> CodeType:
    """Compiles a factor so that it reaches its surroundings only through five names.

    They are `_column[i]`, `_outside[i]` (functions and values, by their whole dotted name),
    `_call(number, function, ...)`, `_arithmetic(name, left, right)` and, if operators are `charged`,
    `_operands(...)`, which sees the operands of each before it runs and returns them.
    """
    calls = 0

    def name(identifier: str) -> ast.expr:
        return ast.Name(identifier, ast.Load())

    def rewrite(node: Any, called: bool = False, repeated: bool = False) -> Any:
        nonlocal calls
        if path := path_of(node):
            if column := longest_prefix(path, called, columns):
                node = ast.Subscript(name("_column"), ast.Constant(columns.index(column)), ast.Load())
                for length in range(1, len(path)):
                    if len(".".join(path[:length])) >= len(column):
                        node = ast.Attribute(node, path[length], ast.Load())
            elif ".".join(path) in outside:
                node = ast.Subscript(name("_outside"), ast.Constant(outside.index(".".join(path))), ast.Load())
            return node
        repeated = repeated or isinstance(node, _SCOPES)
        for field, child in ast.iter_fields(node):
            if isinstance(child, ast.AST):
                setattr(node, field, rewrite(child, field == "func", repeated))
            elif isinstance(child, list):
                setattr(node, field, [rewrite(c, False, repeated) if c is not None else c for c in child])
        if isinstance(node, ast.Call) and not repeated:
            calls += 1
            return ast.Call(name("_call"), [ast.Constant(calls - 1), node.func, *node.args], node.keywords)
        if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
            node = ast.BinOp(node.operand, ast.Mult(), ast.Constant(-1))  # pandas takes -flag to mean "not flag"
        if isinstance(node, ast.BinOp) and type(node.op) in _GUARDED:
            operands = [_through_operands([node.left, node.right])] if charged else [node.left, node.right]
            return ast.Call(name("_arithmetic"), [ast.Constant(_GUARDED[type(node.op)]), *operands], [])
        return _charged(node) if charged else node

    tree = ast.Expression(rewrite(copy.deepcopy(parse(text))))
    return compile(ast.fix_missing_locations(tree), "<formula>", "eval")


def _through_operands(operands: list[ast.expr]) -> ast.expr:
    return ast.Starred(ast.Call(ast.Name("_operands", ast.Load()), operands, []), ast.Load())


def _charged(node: Any) -> Any:
    """Turns an operator such as `a < b` into `(lambda _0, _1: _0 < _1)(*_operands(a, b))`."""

    def parameter(position: int) -> ast.expr:
        return ast.Name(f"_{position}", ast.Load())

    body: ast.expr
    match node:
        case ast.UnaryOp(op, operand):
            operands = [operand]
            body = ast.UnaryOp(op, parameter(0))
        case ast.BinOp(left, op, right):
            operands = [left, right]
            body = ast.BinOp(parameter(0), op, parameter(1))
        case ast.Compare(left, ops, others):
            operands = [left, *others]
            body = ast.Compare(parameter(0), ops, [parameter(j + 1) for j in range(len(others))])
        case _:
            return node
    parameters = ast.arguments([], [ast.arg(f"_{j}") for j in range(len(operands))], None, [], [], None, [])
    return ast.Call(ast.Lambda(parameters, body), [_through_operands(operands)], [])


def arithmetic(name: str, left: Any, right: Any) -> Any:
    """Applies an operator so that booleans count as numbers, and no result wraps around or grows without bound."""
    apply = getattr(operator, name)
    left = _widened(left, booleans=name != "mul")  # NumPy would take a + b to mean "a or b"
    right = _widened(right, booleans=False)
    if name in ("add", "sub"):
        return apply(left, right)
    if isinstance(left, list | tuple) or isinstance(right, list | tuple):
        raise TypeError("arithmetic needs numbers, not a list")
    return _without_overflow(apply, left, right)


def call_ufunc(ufunc: np.ufunc, *args: Any, **kwargs: Any) -> Any:
    """Calls a NumPy function as `arithmetic` applies an operator. NumPy would compute exp(True) in float16."""
    is_logical = ufunc is not np.add and f"{'?' * ufunc.nin}->?" in ufunc.types
    operands = [_widened(arg, booleans=not is_logical) for arg in args]
    apply = functools.partial(ufunc, **kwargs)
    return _without_overflow(apply, *operands) if ufunc in _GROWING else apply(*operands)


def _widened(value: Any, booleans: bool) -> Any:
    """Narrow integers, such as `day.dt.year`, in 64 bits; and `booleans` too, if asked."""
    dtype: Any = getattr(value, "dtype", None)
    kind = getattr(dtype, "kind", None)
    is_narrow = kind in ("i", "u") and dtype.itemsize < 8
    return value.astype(np.int64) if is_narrow or (booleans and kind == "b") else value


def _without_overflow(apply: Callable, *operands: Any) -> Any:
    """Refuses text, which a product would repeat. Integers give floats if the result is too large for them."""
    kinds = {np.asarray(operand).dtype.kind for operand in operands}
    if not kinds <= set("biufm"):
        raise TypeError("arithmetic needs numbers")
    if kinds <= set("biu"):
        first, *others = operands
        in_floats = apply(float(first) if isinstance(first, int) else np.multiply(first, 1.0), *others)
        if np.any(abs(in_floats) >= _LARGEST_INTEGER):
            return in_floats
    return apply(*operands)
