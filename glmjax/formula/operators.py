"""Refuses a formula in which an operator on terms was meant as arithmetic, and would silently drop a term."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from formulaic.parser.types import ASTNode, Factor, Token

from glmjax.formula.formulaic_adapter import PARSER, terms_of
from glmjax.formula.syntax import quoted

Node: TypeAlias = ASTNode | Token

_PRODUCTS = ("*", ":", "/", "in")
_POWERS = ("^", "**")


def refuse_arithmetic(text: str, available: Sequence[str]) -> None:
    """Raises ValueError for the likes of `post - pre ~ x`, `y ~ x^2`, `y ~ x*x`, `y ~ a - b` and `y ~ 1/x`.

    Args:
        text: The formula.
        available: The columns that "." stands for.
    """
    tree: Any = PARSER.get_ast(text)
    *left, right = tree.args if _symbol(tree) == "~" else [tree]
    for response in left:
        _check_response(response)
    outermost = {node for part in _operands(right, ("|",)) for node in _outermost_sums(part)}
    for node in _walk(right):
        if not isinstance(node, ASTNode):
            continue
        if _symbol(node) == "-":
            _check_removal(node, node in outermost, available)
        elif _symbol(node) in _POWERS:
            _check_power(node, available)
        elif _symbol(node) in _PRODUCTS:
            _check_product(node)


def _check_response(response: Node) -> None:
    columns = list(_operands(response, ("+",)))
    names = {node.token for node in columns if isinstance(node, Token) and not _is_constant(node)}
    if len(names) < len(columns):
        raise ValueError(
            "the response must be different columns joined by +. Put arithmetic in I(...), as in I(post - pre) ~ x, "
            "or s + I(n - s) ~ x for successes and failures."
        )


def _check_removal(node: ASTNode, is_outermost: bool, available: Sequence[str]) -> None:
    *left, right = node.args
    if is_outermost and right == "1":  # the intercept, which may be removed twice
        return
    present = [term for side in left for term in terms_of(side, available)]
    has_dot = any(_has_dot(side) for side in left)
    factors = {factor for term in present for factor in term.factors}
    for term in terms_of(right, available):
        # Any column may be taken from ".", even one that it leaves out anyway.
        within_dot = has_dot and all(f in factors or f.eval_method is Factor.EvalMethod.LOOKUP for f in term.factors)
        if term not in present and not within_dot:
            raise ValueError(
                f"the minus sign removes a term, but {term} is not among the terms before it. To subtract, write "
                "I(a - b). To leave out the intercept, put - 1 outside any parentheses."
            )


def _check_power(node: ASTNode, available: Sequence[str]) -> None:
    base, exponent = node.args
    terms = [term for term in terms_of(base, available) if term.degree]
    if len(terms) == 1 and not _has_dot(base) and exponent != "1":
        is_plain = isinstance(base, Token) and isinstance(exponent, Token)
        example = f"I({_as_written(base)}**{exponent})" if is_plain else "I((x - 1)**2)"
        raise ValueError(
            f"{_symbol(node)} crosses terms, and {terms[0]} crossed with itself is only {terms[0]}. "
            f"A power goes inside I(...), as in {example}."
        )


def _check_product(node: ASTNode) -> None:
    if _symbol(node) == "/" and any(map(_is_constant, node.args)):
        raise ValueError("/ nests one term in another. To divide, write I(1 / x).")
    sides = [side for side in _operands(node, _PRODUCTS) if isinstance(side, Token) and not _is_constant(side)]
    if repeated := [_as_written(side) for side in sides if sides.count(side) > 1]:
        raise ValueError(
            f"{repeated[0]} crossed with itself is only {repeated[0]}. For a square, write I({repeated[0]}**2)."
        )


def _as_written(token: Token) -> str:
    return quoted(token.token) if token.kind is Token.Kind.NAME else token.token


def _symbol(node: Node | None) -> str | None:
    return node.operator.symbol if isinstance(node, ASTNode) else None


def _is_constant(node: Node) -> bool:
    return isinstance(node, Token) and node.kind is Token.Kind.VALUE


def _has_dot(node: Node) -> bool:
    return any(_symbol(each) == "." for each in _walk(node))


def _walk(root: Node) -> Iterator[Node]:
    """Every node. A long sum is a deep tree, so nothing here is recursive."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting.extend(node.args if isinstance(node, ASTNode) else ())


def _operands(root: Node, symbols: tuple[str, ...]) -> Iterator[Node]:
    """The operands of a chain of these operators."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, ASTNode) and _symbol(node) in symbols:
            waiting.extend(node.args)
        else:
            yield node


def _outermost_sums(node: Node) -> Iterator[ASTNode]:
    """The + and - that are outside any parentheses."""
    while isinstance(node, ASTNode) and _symbol(node) in ("+", "-"):
        yield node
        node = next(iter(node.args))
