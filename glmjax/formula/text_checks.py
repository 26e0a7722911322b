"""Refuses a factor that would misread the text in its training columns."""

import ast
from collections.abc import Iterable, Iterator, Mapping

from glmjax.formula import syntax
from glmjax.formula.expressions import Expression
from glmjax.tables.text import without_case_or_spaces
from glmjax.tables.variables import BOOLEANS, NUMBERS, TEXT, Variable


def refuse_misread_text(expression: Expression, variables: Mapping[str, Variable], failed: bool = False) -> None:
    """Raises if a factor reads numbers or dates held as text, unless it wants labels and has not `failed`."""
    if not failed and (expression.makes_labels or _mentions_text(expression)):
        return
    for column in expression.columns.values():
        remedy = f"If these are labels, write C({syntax.quoted(column)})."
        # A term that does something with dates held as text, and succeeds, has parsed them.
        variables[column].refuse_misread_text(remedy, dates=failed or expression.is_column)


def refuse_futile_comparisons(expression: Expression, variables: Mapping[str, Variable]) -> None:
    """Raises if a column is compared with a constant of another type, or with another spelling of its labels."""
    for column, constants in _compared_constants(expression).items():
        variable = variables[column]
        texts = [constant for constant in constants if isinstance(constant, str)]
        held = variable.holds()
        if (held == TEXT and not texts) or (held in (NUMBERS, BOOLEANS) and len(texts) == len(constants)):
            raise ValueError(
                f"{expression.text} compares column {column!r}, which holds {held}, with {constants[0]!r}, so no "
                "row can match. Only text goes in quotes."
            )
        if held != TEXT or variable.declared:
            continue
        wanted = {without_case_or_spaces(text): text for text in texts}
        for label in variable.labels_present():
            text = None if label in texts else wanted.get(without_case_or_spaces(label))
            if text is not None:
                raise ValueError(
                    f"{expression.text} looks for {text!r}, but column {column!r} has {label!r}, which differs only "
                    "by spaces or case. Spell them alike or, if they do differ, make the column categorical."
                )


def _compared_constants(expression: Expression) -> dict[str, list]:
    """By column, the constants that ==, != and isin look for in it."""
    constants: dict[str, list] = {}
    for subject, sought in _comparisons(expression):
        column = expression.columns.get(".".join(syntax.path_of(subject) or ()))
        if column is not None and isinstance(sought, ast.Constant):
            constants.setdefault(column, []).append(sought.value)
    return constants


def _comparisons(expression: Expression) -> Iterator[tuple[ast.AST, ast.AST]]:
    for node in _nodes(expression):
        match node:
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                yield from ((left, right), (right, left))
            case ast.Call(ast.Attribute(subject, "isin"), [ast.List(items) | ast.Tuple(items)]):
                yield from ((subject, item) for item in items)


def _mentions_text(expression: Expression) -> bool:
    """Whether it treats a column as text on purpose, as `code == '12'` and `code.str.len()` do."""
    return any(
        (isinstance(node, ast.Constant) and isinstance(node.value, str))
        or (isinstance(node, ast.Attribute) and node.attr in ("str", "astype"))
        for node in _nodes(expression)
    )


def _nodes(expression: Expression) -> Iterable[ast.AST]:
    return () if expression.is_column else ast.walk(syntax.parse(expression.text))
