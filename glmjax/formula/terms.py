"""The terms of a formula, as formulaic parses them and reduces them to full rank."""

import contextlib
import functools
import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize
from formulaic.parser.types import Factor, Term, Token

from glmjax.formula import formulaic_adapter
from glmjax.formula.expressions import Expression, bind
from glmjax.formula.operators import refuse_arithmetic
from glmjax.formula.spellings import advice_on_spelling
from glmjax.formula.syntax import STRING_OR_BACKTICKS, quoted
from glmjax.tables.frames import no_such_column

_ANY_COLUMN = "\0"  # stands in for the columns behind "." until the response is known


@dataclass(frozen=True)
class BoundFormula:
    """A formula, or one for each component of a vector family, with its names resolved.

    `absorbed` has each term after a |, as the texts of its factors in `predictors` by the user's names for them.
    """

    formula: str | list[str]
    responses: list[Expression]
    components: list[tuple[Term, ...]]
    predictors: dict[str, Expression]
    absorbed: list[dict[str, str]]

    @functools.cached_property
    def only_absorbed(self) -> set[str]:
        """The factors that no term before the | has. They may have any number of levels."""
        ordinary = {text for terms in self.components for term in terms for text in factors_of(term)}
        return {text for term in self.absorbed for text in term.values()} - ordinary

    @property
    def columns(self) -> list[str]:
        """The data columns that it reads."""
        expressions = (*self.responses, *self.predictors.values())
        return list(dict.fromkeys(column for e in expressions for column in e.columns.values()))


def bind_formula(
    formula: Any, names: Sequence[str], reserved: Collection[str], context: Mapping[str, Any], n: int | None
) -> BoundFormula:
    """Parses a formula against the column names of the data.

    "." stands for the columns that the response does not use and that are not `reserved`.
    """
    texts = [formula] if isinstance(formula, str) else formula
    if not isinstance(texts, list | tuple) or not texts or not all(isinstance(text, str) for text in texts):
        raise ValueError("formula must be a string such as 'y ~ x', or a list of them.")
    try:
        return _bind_formula(formula if isinstance(formula, str) else list(texts), texts, names, reserved, context, n)
    except ValueError as error:
        whole = " ".join(texts)
        functions = (name for name, value in context.items() if callable(value))
        if advice := _advice_on_backticks(whole, names) + advice_on_spelling(whole, {*functions}, names):
            raise ValueError(f"{error}{advice}") from error
        raise


def _advice_on_backticks(text: str, names: Sequence[str]) -> str:
    bare = re.sub("`[^`]*`", "", text)
    forgotten = [name for name in names if name in bare and re.search(r"[^\w.]", name) and re.search(r"[^\W\d]", name)]
    if forgotten:
        return f"\nA name with spaces or punctuation needs backticks: `{max(forgotten, key=len)}`."
    for word in re.findall(r"[\w.]+", bare.partition("(")[2]):
        if word in names and any(map(keyword.iskeyword, word.split("."))):
            return f"\nInside a call, a name that is or holds a Python keyword needs backticks: `{word}`."
    return ""


def _bind_formula(
    formula: str | list[str],
    texts: Sequence[str],
    names: Sequence[str],
    reserved: Collection[str],
    context: Mapping[str, Any],
    n: int | None,
) -> BoundFormula:
    known = dict.fromkeys(names)

    def bind_factor(factor: Factor) -> Expression:
        return bind(factor.expr, factor.eval_method is Factor.EvalMethod.LOOKUP, known, context, n)

    for text in texts:
        _refuse_unknown_removals(text, known, context)
    left, _, after_bar = _parse(texts[0], (_ANY_COLUMN,))
    responses = [bind_factor(term.factors[0]) for term in left]
    absorbed = [{factor.expr: _as_labels(factor) for factor in term.factors} for term in after_bar]
    of_effects = {text: bind(text, False, known, context, n) for term in absorbed for text in term.values()}
    taken = {*reserved, *(column for each in (*responses, *of_effects.values()) for column in each.columns.values())}

    components = []
    spelling: dict[Term, Term] = {}  # a:b in one component and b:a in another are the same columns
    predictors: dict[str, Expression] = {}
    for text in texts:
        own_left, right, after_bar = _parse(text, (_ANY_COLUMN,))
        if after_bar and not isinstance(formula, str):
            raise ValueError(
                "A model with several linear predictors, or any other joint model, cannot absorb effects. Write the "
                'terms after the | as ordinary ones. A truncated family at a bound shape can, with link="canonical".'
            )
        if own_left and own_left != left:
            raise ValueError(f"{text!r} must repeat the response of the first formula, or leave it out.")
        if any(_ANY_COLUMN in factors_of(term) for term in right):
            right = _parse(text, tuple(name for name in known if name not in taken))[1]
        components.append(tuple(spelling.setdefault(term, term) for term in right))
        for factor in (factor for term in right for factor in term.factors):
            if factor.eval_method is not Factor.EvalMethod.LITERAL and factor.expr not in predictors:
                predictors[factor.expr] = bind_factor(factor)
    predictors = predictors | of_effects
    for response in responses:
        refuse_reading_response(response.text, response.columns.values(), predictors.values())
    return BoundFormula(formula, responses, components, predictors, absorbed)


def _as_labels(factor: Factor) -> str:
    """The text of a factor after the |, which has levels whatever its type."""
    if factor.expr == _ANY_COLUMN or factor.eval_method is Factor.EvalMethod.LITERAL:
        raise ValueError("After the |, name each factor whose effects are absorbed, as in y ~ x | firm + region:year.")
    if factor.eval_method is Factor.EvalMethod.LOOKUP:
        return f"C({quoted(factor.expr)})"
    if re.fullmatch(r"[\w.]+\[.*\]", factor.expr):
        raise ValueError(f"{factor.expr}: only effects are absorbed, not slopes. Write those before the |, as in g:x.")
    return factor.expr if re.fullmatch(r"C\([^()]*\)", factor.expr) else f"C({factor.expr})"


def _refuse_unknown_removals(text: str, names: Collection[str], context: Mapping[str, Any]) -> None:
    """A misspelt name after a minus sign is in no term, so nothing else would look it up."""
    with contextlib.suppress(FormulaicError):  # the parser will say what is wrong
        for token in tokenize(text) if "-" in text else ():
            is_name = token.kind is Token.Kind.NAME and token.token not in (".", "in")
            if is_name and token.token not in names and token.token not in context:
                raise ValueError(no_such_column(token.token, names))


def refuse_reading_response(name: str, columns: Collection[str], predictors: Collection[Expression]) -> None:
    """Raises if the predictors read all the `columns` of a response.

    They may read some: `I(post - pre) ~ pre` adjusts a change for its baseline.
    """
    readers = {column: predictor.text for predictor in predictors for column in predictor.columns.values()}
    if columns and all(column in readers for column in columns):
        terms = " and ".join(dict.fromkeys(readers[column] for column in columns))
        raise ValueError(
            f"The response {name!r} is among its own predictors, through {terms}. Take that off the right of the ~. "
            "If it is known before the response is, as a lag is, make it a column of the data."
        )


@functools.lru_cache(maxsize=256)
def _parse(text: str, available: tuple[str, ...]) -> tuple[tuple[Term, ...], tuple[Term, ...], tuple[Term, ...]]:
    """The terms left of the ~, right of it, and after a |, with the `available` columns in place of a dot."""
    # Inside a call, formulaic garbles a quoted name that is a keyword or begins another. It sees stand-ins.
    in_backticks = dict.fromkeys(match[2] for match in STRING_OR_BACKTICKS.finditer(text) if match[2])
    awkward = [name for name in in_backticks if quoted(name) != name]
    stand_in = {name: f"quoted {i:06d}" for i, name in enumerate(awkward)}
    safe = STRING_OR_BACKTICKS.sub(lambda m: f"`{stand_in[m[2]]}`" if m[2] in stand_in else m[0], text)

    def restored(words: str) -> str:
        return re.sub(r"quoted (\d{6})", lambda match: awkward[int(match[1])], words) if awkward else words

    def terms(side: Any) -> tuple[Term, ...]:
        if not isinstance(side, SimpleFormula):
            raise ValueError(
                f"{text!r} has too many parts separated by |. One | may come before the absorbed effects, as in "
                "y ~ x | firm + year. For several linear predictors, pass a list of formulas."
            )
        return tuple(Term(Factor(restored(f.expr), eval_method=f.eval_method) for f in t.factors) for t in side)

    try:
        columns = [stand_in.get(name, name) for name in available]
        refuse_arithmetic(safe, columns)
        parsed: Any = formulaic_adapter.parse(safe, columns)
    except (FormulaicError, SyntaxError, ValueError) as error:
        reason = restored(re.sub(r"\x1b\[[\d;]*m", "", str(error)))
        if re.search(r"\([^()]*\|[^()]*\)", text) and "|" in reason.partition("\n")[0]:
            reason = 'there are no random effects. Add the group as a factor, or use cov_type="cluster".'
        elif "^" in text.partition("|")[2]:
            reason = "after the |, factors are crossed with a colon, as in exporter:year."
        elif isinstance(error, FormulaicError) and re.search(r"[<>=^*/]|[-+]\s*\d", text):
            reason += "\nArithmetic and comparisons go inside I(...), as in I(x / 1000) or I(x > 0)."
        raise ValueError(f"Cannot read the formula {text!r}: {reason}") from error
    left = terms(parsed.lhs) if hasattr(parsed, "lhs") else ()
    right = parsed if isinstance(parsed, SimpleFormula) else parsed.rhs if hasattr(parsed, "lhs") else parsed.root
    if not (isinstance(right, tuple) and len(right) == 2):
        return left, terms(right), ()
    slopes, absorbed = (tuple(term for term in terms(part) if factors_of(term)) for part in right)
    if not absorbed:
        raise ValueError(f"{text!r} has no factor after the |. Name those to absorb, or leave the | out.")
    # The effects span the constant, so factors among the slopes are coded as they are beside an intercept.
    return left, (Term([Factor("1", eval_method="literal")]), *slopes), absorbed


def factors_of(term: Term) -> list[str]:
    """Names the factors of a term, without its constants. The intercept has none."""
    return [factor.expr for factor in term.factors if factor.eval_method is not Factor.EvalMethod.LITERAL]


class ScopedTerm(NamedTuple):
    """A constant times a product of factors, each with whether it is reduced: whether it loses a column."""

    scale: float
    factors: tuple[tuple[str, bool], ...]


class _FactorKind(NamedTuple):
    text: str
    is_literal: bool
    spans_intercept: bool


def full_rank_terms(terms: Sequence[Term], spanning: Collection[str]) -> tuple[tuple[ScopedTerm, ...], ...]:
    """Splits each term into products of factors such that no column repeats what earlier ones span.

    Args:
        terms: The terms in order.
        spanning: The factors whose columns add up to the intercept.
    """

    def kind(factor: Factor) -> _FactorKind:
        return _FactorKind(factor.expr, factor.eval_method is Factor.EvalMethod.LITERAL, factor.expr in spanning)

    return _scoped_terms(tuple(tuple(map(kind, term.factors)) for term in terms))


@functools.lru_cache(maxsize=256)
def _scoped_terms(kinds: tuple[tuple[_FactorKind, ...], ...]) -> tuple[tuple[ScopedTerm, ...], ...]:
    # formulaic decides this from the kinds of the factors alone, so two rows of stand-ins are enough.
    data = {
        factor.text: pd.Categorical(["a", "b"]) if factor.spans_intercept else [0.0, 1.0]
        for term in kinds
        for factor in term
        if not factor.is_literal
    }
    terms = [
        Term(Factor(factor.text, eval_method="literal" if factor.is_literal else "lookup") for factor in term)
        for term in kinds
    ]
    spec = ModelSpec(formula=formulaic_adapter.in_given_order(terms), output="pandas")
    matrix: Any = spec.get_model_matrix(pd.DataFrame(data, index=range(2)))
    return tuple(
        tuple(
            ScopedTerm(float(scoped.scale), tuple((each.factor.expr, each.reduced) for each in scoped.factors))
            for scoped in row.scoped_terms
        )
        for row in matrix.model_spec.structure
    )
