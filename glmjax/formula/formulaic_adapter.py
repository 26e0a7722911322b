"""Every use of a name that formulaic keeps private. A new release of formulaic can break these without notice."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from formulaic import Formula, SimpleFormula
from formulaic.materializers.types import FactorValues
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver
from formulaic.parser.types import ASTNode, Operator, OrderedSet, Term, Token
from formulaic.utils.cast import as_columns

_BETWEEN_STAR_AND_COLON = 250  # their precedences are 200 and 300


class _Operators(DefaultOperatorResolver):
    """With R's `a %in% b`, which is a:b. formulaic's is b + a:b, and binds no more tightly than * does."""

    @property
    def operators(self) -> list[Operator]:
        within = Operator("in", arity=2, precedence=_BETWEEN_STAR_AND_COLON, associativity="left", to_terms=_within)
        return [within if each.symbol == "in" else each for each in super().operators]


def _within(nested: Iterable[Term], parents: Iterable[Term]) -> OrderedSet[Term]:
    return OrderedSet(functools.reduce(operator.mul, parents, term) for term in nested)


PARSER = DefaultFormulaParser(operator_resolver=_Operators())


def parse(text: str, available: Sequence[str]) -> Formula:
    """Parses a formula in which "." stands for the `available` columns."""
    return Formula(text, _parser=PARSER, _context={"__formulaic_variables_available__": list(available)})


def terms_of(node: ASTNode | Token, available: Sequence[str]) -> list[Term]:
    """The terms of part of the right side of a formula, in which "." stands for the `available` columns."""
    context = {"__formulaic_variables_available__": list(available), "__formulaic_variables_used_lhs__": ()}
    terms: Any = node.to_terms(context=context)
    return list(terms)


def in_given_order(terms: Iterable[Term]) -> SimpleFormula:
    """A formula of these terms, which formulaic would otherwise sort by degree."""
    return SimpleFormula(terms, _ordering="none")


def is_stateful(function: Callable) -> bool:
    """Whether this is a transform that learns from the training rows, as `scale` does."""
    return getattr(function, "__is_stateful_transform__", False)


def call_stateful(transform: Callable, state: dict[str, Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls a transform, which fills in `state` if that is empty and otherwise reads it."""
    return transform(*args, _state=state, **kwargs)


def metadata_of(value: object) -> FactorValuesMetadata | None:
    """What a transform says of its result, if it says anything."""
    return getattr(value, "__formulaic_metadata__", None)


def unwrapped(value: Any) -> Any:
    """A transform's result without its metadata."""
    return value.__wrapped__ if isinstance(value, FactorValues) else value


def columns_of(value: object) -> Any:
    """A result as one column, or as a dict of several, without the entries that formulaic keeps for itself."""
    columns = unwrapped(as_columns(value))
    if isinstance(columns, dict):
        return {key: column for key, column in columns.items() if not str(key).startswith("__")}
    return columns
