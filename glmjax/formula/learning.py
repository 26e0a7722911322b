"""Settles the levels, contrasts and column names of a formula from the values of its factors."""

import itertools
import os
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from formulaic.parser.types import Term
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from glmjax.formula.absorbed import Absorbed
from glmjax.formula.encoder import Encoder, droppable_terms
from glmjax.formula.factors import FactorValue, NumericFactor, codes_of
from glmjax.formula.products import Part, Product, bytes_per_row
from glmjax.formula.terms import BoundFormula, factors_of, full_rank_terms
from glmjax.formula.transforms import CategoricalFactor
from glmjax.tables.variables import Variable

MAX_COLUMNS = 1_000_000
MAX_BYTES = (  # half the memory of the machine, since a fit needs a copy
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2 if os.name == "posix" else 2**34
)
MAX_CONTRAST_LEVELS = 4096  # contrasts other than treatment coding are a dense square matrix
ID_LEVELS = 500  # a factor with more levels than this, and ...
ID_SHARE = 0.8  # ... more than this many for each row, is an identifier


class _TermProduct(NamedTuple):
    """One of the products of a term in one component, with the names of each part's columns."""

    component: int
    term: Term
    product: Product
    part_names: list[list[str]]

    def column_names(self) -> list[str]:
        """In the order of the columns, in which the first part varies fastest."""
        if not self.part_names:
            return ["Intercept"]
        return [":".join(reversed(names)) for names in itertools.product(*reversed(self.part_names))]


def learn_encoder(
    bound: BoundFormula, values: Mapping[str, FactorValue], variables: Mapping[str, Variable], n: int, held: int
) -> Encoder:
    """Builds the encoder, and refuses a design that is too large before any of it exists.

    Args:
        bound: The formula.
        values: Its factors, on rows among which every level occurs.
        variables: The data columns on the same rows.
        n: The number of training rows.
        held: How many rows of the design will be in memory at once.
    """
    labels = {text: value for text, value in values.items() if isinstance(value, CategoricalFactor)}
    for text in [text for text in labels if text not in bound.only_absorbed]:
        refuse_too_many_levels(text, len(labels[text].data.levels_present()), n)
    levels = {text: _levels(text, value) for text, value in labels.items()}
    levels |= {
        text: [False, True] for text, value in values.items() if isinstance(value, NumericFactor) and value.is_boolean
    }
    term_products = _term_products(bound, values, levels)
    _refuse_too_large(term_products, held)

    names: list[str] = []
    products: list[Product] = []
    columns_of: dict[tuple, range] = {}  # components share the columns of a product that they both have
    terms: dict[str, list[int]] = {}
    factors: dict[str, set[str]] = {}
    uses: list[tuple[range, int]] = []
    for each in term_products:
        own_names = each.column_names()
        key = (each.product.scale, *own_names)
        if key not in columns_of:
            columns_of[key] = range(len(names), len(names) + len(own_names))
            label = str(each.term) if factors_of(each.term) else "Intercept"
            terms.setdefault(label, []).extend(columns_of[key])
            factors[label] = set(factors_of(each.term))
            names += own_names
            products.append(each.product)
        uses.append((columns_of[key], each.component))
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise ValueError(f"The formula gives two columns the name {twice!r}. Rename the column or its levels.")

    for term in bound.absorbed:
        products.append(absorbed := Absorbed.of(term, labels, levels))
        names += absorbed.column_names()

    free = None
    if not isinstance(bound.formula, str):
        free = np.zeros((len(names), len(bound.components)), dtype=bool)
        for columns, component in uses:
            free[columns.start : columns.stop, component] = True
    return Encoder(
        formula=bound.formula,
        names=names,
        terms=terms,
        droppable=[term for term in droppable_terms(factors) if terms[term]],
        free=free,
        variables=_describe_variables(bound, variables, levels),
        expressions=bound.predictors,
        levels=levels,
        products=tuple(products),
        types=_types(bound, variables, levels),
    )


def _term_products(
    bound: BoundFormula, values: Mapping[str, FactorValue], levels: Mapping[str, list]
) -> list[_TermProduct]:
    """The products of every term in order, but with the intercept first, whichever component has it."""
    spanning = {text for text, value in values.items() if _spans_intercept(value)}
    term_products = []
    for component, terms in enumerate(bound.components):
        for term, scoped_terms in zip(terms, full_rank_terms(terms, spanning), strict=True):
            for scale, factors in scoped_terms:
                coded = [_part(text, values[text], levels.get(text), reduced) for text, reduced in factors]
                product = Product(tuple(part for part, _ in coded), scale)
                term_products.append(_TermProduct(component, term, product, [names for _, names in coded]))
    return sorted(term_products, key=lambda each: bool(each.product.parts))


def _spans_intercept(value: FactorValue) -> bool:
    if isinstance(value, CategoricalFactor):
        return value.spans_intercept
    return value.is_boolean or value.redundant is not None


def _levels(text: str, value: CategoricalFactor) -> list:
    variable = value.data
    present = variable.levels_present()
    if value.levels is None:
        return variable.levels[variable.in_order(present)].tolist()
    listed = [level.item() if isinstance(level, np.number | np.str_ | np.bool_) else level for level in value.levels]
    if len(set(listed)) < len(listed):
        raise ValueError(f"{text} lists a level twice.")
    used = np.unique(codes_of(Variable(text, present, None, variable.levels), listed, variable.name))
    return listed if value.keeps_empty_levels else [listed[position] for position in used]


def refuse_too_many_levels(text: str, count: int, n: int) -> None:
    """Raises if a factor with `count` levels in `n` rows is an identifier, or wider than any design."""
    if count > max(ID_LEVELS, ID_SHARE * n):
        raise ValueError(
            f"{text} has {count:,} levels in {n:,} rows, so it is an identifier and not a factor. Leave it "
            f"out, or make it a number. The limit is {ID_LEVELS} levels, or {ID_SHARE:.0%} of the rows if "
            "that is more."
        )
    if count > MAX_COLUMNS:
        raise ValueError(f"{text} has more levels than the limit of {MAX_COLUMNS:,}. Leave it out or merge some.")


def _part(text: str, value: FactorValue, levels: Any, reduced: bool) -> tuple[Part, list[str]]:
    """Codes one factor, and names its columns."""
    if isinstance(value, NumericFactor) and value.is_boolean:
        names = [text] if reduced else [f"{text}[False]", f"{text}[True]"]
        return Part(text, 2, True, without=0 if reduced else None), names
    if isinstance(value, NumericFactor):
        part = Part(text, len(value.columns), False, value.redundant if reduced else None)
        return part, [name for j, name in enumerate(value.names) if j != part.without]
    if reduced and len(levels) == 1:
        return Part(text, 1, True, without=0), []
    try:
        contrasts = _contrasts(value.contrasts)
        fields = contrasts.get_coding_column_names(levels, reduced_rank=reduced)
        if isinstance(contrasts, TreatmentContrasts):
            base = levels.index(contrasts.get_drop_field(levels, reduced_rank=False)) if reduced else None
            part = Part(text, len(levels), True, base)
        elif not reduced and contrasts.get_spans_intercept(levels, reduced_rank=False):
            part = Part(text, len(levels), True)
        elif len(levels) > MAX_CONTRAST_LEVELS:
            raise ValueError(f"past the limit of {MAX_CONTRAST_LEVELS:,} levels, only treatment coding works")
        else:
            matrix = np.array(contrasts.get_coding_matrix(levels, reduced_rank=reduced), np.float64, order="C")
            if not np.isfinite(matrix).all():
                raise ValueError("its contrasts are not finite")
            part = Part(text, len(levels), True, contrasts=matrix)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(f"Cannot code {text}, which has rows for {len(levels):,} levels: {error}") from error
    pattern = contrasts.get_factor_format(levels, reduced_rank=reduced)
    return part, [pattern.format(name=text, field=field) for field in fields]


def _contrasts(given: Any) -> Contrasts:
    if given is None:
        return TreatmentContrasts()
    contrasts = given() if isinstance(given, type) else given
    return contrasts if isinstance(contrasts, Contrasts) else CustomContrasts(contrasts)


def _refuse_too_large(term_products: list[_TermProduct], held: int) -> None:
    width = sum(each.product.width for each in term_products)
    if width > MAX_COLUMNS:
        widest = max(term_products, key=lambda each: each.product.width)
        raise ValueError(
            f"The term {widest.term} has {widest.product.width:,} columns and the design {width:,}; the limit is "
            f"{MAX_COLUMNS:,}. Leave the term out or merge levels."
        )
    size = held * sum(bytes_per_row(each.product) for each in term_products)
    if size > MAX_BYTES:
        largest = max(term_products, key=lambda each: bytes_per_row(each.product))
        raise ValueError(
            f"The design would take {size / 1e9:,.1f} GB, with {largest.product.width:,} columns for {largest.term}; "
            f"the limit is {MAX_BYTES / 1e9:,.1f} GB, half of this machine's memory. Use treatment coding "
            "or fewer columns, or pass a pyarrow dataset."
        )


def _types(bound: BoundFormula, variables: Mapping[str, Variable], levels: Mapping[str, list]) -> dict[str, str]:
    """What each column holds. One that is only matched with levels needs no entry: a new type matches none."""
    computed = (e for text, e in bound.predictors.items() if text not in levels or e.sole_column is None)
    return {column: variables[column].holds() for expression in computed for column in expression.columns.values()}


def _describe_variables(
    bound: BoundFormula, variables: Mapping[str, Variable], levels: Mapping[str, list]
) -> dict[str, list | None]:
    own = {bound.predictors[text].sole_column: labels for text, labels in levels.items()}
    described: dict[str, list | None] = {}
    for name in dict.fromkeys(c for expression in bound.predictors.values() for c in expression.columns.values()):
        variable = variables[name]
        described[name] = own.get(name)
        if name in own:
            continue
        if variable.values.dtype == bool:
            described[name] = [False, True]
        elif variable.levels is not None and not variable.holds_times():
            present = variable.levels_present()
            if len(present) <= ID_LEVELS:  # free text that a term only measures is training data
                described[name] = variable.levels[variable.in_order(present)].tolist()
    return described
