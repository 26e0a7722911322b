"""Settles the levels, contrasts and column names of a formula from the values of its factors."""

import itertools
from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
from formulaic.transforms.contrasts import Contrasts, CustomContrasts, TreatmentContrasts

from glmjax.formula import blocks
from glmjax.formula.blocks import Block, Part
from glmjax.formula.encoder import Encoder
from glmjax.formula.factors import Numbers, codes_of
from glmjax.formula.terms import Likelihood, factors_of, full_rank_products
from glmjax.formula.transforms import Marked
from glmjax.tables.variables import Variable

MAX_COLUMNS = 1_000_000
MAX_CONTRAST_LEVELS = 4096  # contrasts other than treatment coding are a dense square matrix
ID_LEVELS = 500  # a factor with more levels than this, and ...
ID_SHARE = 0.8  # ... more than this many for each row, is an identifier


def learn_encoder(
    model: Likelihood, values: Mapping[str, Numbers | Marked], variables: Mapping[str, Variable], n: int, held: int
) -> Encoder:
    """Builds the encoder, and refuses a design that is too large before any of it exists.

    Args:
        model: The formula.
        values: Its factors, on rows among which every level occurs.
        variables: The data columns on the same rows.
        n: The number of training rows.
        held: How many rows of the design will be in memory at once.
    """
    levels = {text: _levels(text, value, n) for text, value in values.items() if isinstance(value, Marked)}
    levels |= {text: [False, True] for text, value in values.items() if isinstance(value, Numbers) and value.is_boolean}
    spanning = {text for text, value in values.items() if _spans_intercept(value)}
    found = []
    for component, terms in enumerate(model.components):
        for term, products in zip(terms, full_rank_products(terms, spanning), strict=True):
            for scale, factors in products:
                coded = [_part(text, values[text], levels.get(text), reduced) for text, reduced in factors]
                found.append((component, term, Block(tuple(part for part, _ in coded), scale), coded))
    found.sort(key=lambda entry: bool(entry[2].parts))  # the intercept first, whichever component has it
    _refuse_too_large([(str(term), block) for _, term, block, _ in found], held)

    names: list[str] = []
    placed: dict[tuple, tuple[Block, range]] = {}
    positions: dict[str, list[int]] = {}
    factor_sets: dict[str, set[str]] = {}
    uses = []
    for component, term, block, coded in found:
        own = [":".join(reversed(p)) for p in itertools.product(*(labels for _, labels in reversed(coded)))]
        own = own if block.parts else ["Intercept"]
        label = str(term) if factors_of(term) else "Intercept"
        key = (block.scale, *own)
        if key not in placed:
            placed[key] = block, range(len(names), len(names) + len(own))
            positions.setdefault(label, []).extend(placed[key][1])
            factor_sets[label] = set(factors_of(term))
            names += own
        uses.append((placed[key][1], component))
    if len(set(names)) < len(names):
        twice = Counter(names).most_common(1)[0][0]
        raise ValueError(f"The formula gives two columns the name {twice!r}. Rename the column or its levels.")

    free = None
    if not isinstance(model.formula, str):
        free = np.zeros((len(names), len(model.components)), dtype=bool)
        for columns, component in uses:
            free[columns.start : columns.stop, component] = True
    interactions = [factors for factors in factor_sets.values() if len(factors) > 1]
    droppable = [
        label
        for label, own_set in factor_sets.items()
        if own_set and positions[label] and not any(own_set < other for other in interactions)
    ]
    described = _describe_variables(model, variables, levels)
    ordered = tuple(block for block, _ in placed.values())
    types = _types(model, variables, levels)
    return Encoder(
        model.formula, names, positions, droppable, free, described, model.predictors, levels, ordered, types
    )


def _spans_intercept(value: Numbers | Marked) -> bool:
    if isinstance(value, Marked):
        return value.spans_intercept
    return value.is_boolean or value.redundant is not None


def _levels(text: str, value: Marked, n: int) -> list:
    variable = value.data
    present = variable.levels_present()
    refuse_too_many_levels(text, len(present), n)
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


def _part(text: str, value: Numbers | Marked, levels: Any, reduced: bool) -> tuple[Part, list[str]]:
    """Codes one factor, and names its columns."""
    if isinstance(value, Numbers) and value.is_boolean:
        names = [text] if reduced else [f"{text}[False]", f"{text}[True]"]
        return Part(text, 2, True, without=0 if reduced else None), names
    if isinstance(value, Numbers):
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


def _refuse_too_large(found: list[tuple[str, Block]], held: int) -> None:
    if (width := sum(block.width for _, block in found)) > MAX_COLUMNS:
        term, block = max(found, key=lambda entry: entry[1].width)
        raise ValueError(
            f"The term {term} has {block.width:,} columns and the design {width:,}; the limit is "
            f"{MAX_COLUMNS:,}. Leave the term out or merge levels."
        )
    if (size := held * sum(blocks.bytes_per_row(block) for _, block in found)) > blocks.MAX_BYTES:
        term, block = max(found, key=lambda entry: blocks.bytes_per_row(entry[1]))
        raise ValueError(
            f"The design would take {size / 1e9:,.1f} GB, with {block.width:,} columns for {term}; the limit "
            f"is {blocks.MAX_BYTES / 1e9:,.1f} GB, half of this machine's memory. Use treatment coding "
            "or fewer columns, or pass a pyarrow dataset."
        )


def _types(model: Likelihood, variables: Mapping[str, Variable], levels: Mapping[str, list]) -> dict[str, str]:
    """What each column holds. One that is only matched with levels needs no entry, as a stranger is refused there."""
    computed = (e for text, e in model.predictors.items() if text not in levels or e.sole_column is None)
    return {column: variables[column].holds() for expression in computed for column in expression.columns.values()}


def _describe_variables(
    model: Likelihood, variables: Mapping[str, Variable], levels: Mapping[str, list]
) -> dict[str, list | None]:
    own = {model.predictors[text].sole_column: labels for text, labels in levels.items()}
    described: dict[str, list | None] = {}
    for name in dict.fromkeys(c for expression in model.predictors.values() for c in expression.columns.values()):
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
