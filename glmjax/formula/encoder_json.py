"""An encoder as JSON. Reading one never parses the formula's text, because formulaic's parser runs code."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from glmjax.formula import allow_list
from glmjax.formula.absorbed import Absorbed
from glmjax.formula.encoder import Encoder
from glmjax.formula.expressions import Expression
from glmjax.formula.products import Part, Product
from glmjax.tables.plain_values import from_plain, to_plain

VERSION = 1

_OPTIONAL_ARRAY = Real | np.ndarray | list | tuple | None
_RANGE = {"lower_bound": Real, "upper_bound": Real, "knots": list}
_STATES: tuple[dict[str, Any], ...] = (  # of scale, poly, ns, bs and the cubic splines
    {"ddof": Real, "center": _OPTIONAL_ARRAY, "scale": _OPTIONAL_ARRAY},
    {"alpha": dict, "norms2": dict},
    {"knots": list},
    _RANGE,
    _RANGE | {"constraints": _OPTIONAL_ARRAY, "cyclic": bool},
)


class _Malformed(Exception):
    """Names the piece of the state that is wrong."""


def to_json(encoder: Encoder) -> dict[str, Any]:
    """Writes the state as plain JSON values. Functions of the caller's are stored by name only.

    Raises:
        ValueError: If it could never be read back.
    """
    try:
        return {
            "version": VERSION,
            "formula": to_plain(encoder.formula),
            "names": list(encoder.names),
            "terms": [[term, list(positions)] for term, positions in encoder.terms.items()],
            "droppable": list(encoder.droppable),
            "free": None if encoder.free is None else encoder.free.tolist(),
            "variables": [[name, to_plain(levels)] for name, levels in encoder.variables.items()],
            "types": [list(pair) for pair in encoder.types.items()],
            "factors": [_write_factor(e, encoder.levels.get(text)) for text, e in encoder.expressions.items()],
            "blocks": list(map(_write_product, encoder.products)),
        }
    except TypeError as error:
        raise ValueError(f"Cannot save the formula {encoder.formula!r}: {error}.") from error


def _write_factor(expression: Expression, levels: list | None) -> dict[str, Any]:
    values = {}
    aliases = {}
    needs = []
    for name, value in expression.context.items():
        if listed := [key for key, function in allow_list.FUNCTIONS.items() if function is value]:
            aliases[name] = listed[0]
            continue
        try:
            values[name] = to_plain(value)
        except TypeError:
            needs.append(name)
    # Any function can be passed when loading, but no syntax can: better to learn of that now.
    allow_list.check(expression, [name for name in expression.outside() if name not in values])
    return {
        "text": expression.text,
        "is_column": expression.is_column,
        "columns": [list(pair) for pair in expression.columns.items()],
        "values": values,
        "aliases": aliases,
        "needs": needs,
        "state": to_plain(expression.state),
        "rowwise": expression.rowwise,
        "levels": to_plain(levels),
    }


def _write_product(product: Product) -> dict[str, Any]:
    state = {"scale": product.scale, "parts": list(map(_write_part, product.parts))}
    if isinstance(product, Absorbed):
        state |= {"labels": list(product.labels), "cells": product.cells.tolist()}
    return state


def _write_part(part: Part) -> dict[str, Any]:
    contrasts = None if part.contrasts is None else part.contrasts.tolist()
    return {"factor": part.factor, "size": part.size, "without": part.without, "contrasts": contrasts}


def from_json(state: Any, functions: Mapping[str, Any] | None = None) -> Encoder:
    """Rebuilds an encoder, after checking every factor against an allow-list. Nothing in it is run.

    Args:
        state: What `to_json` returned.
        functions: Further functions that the formula may call, by the names that it uses for them,
            such as `{"dose": dose, "pd.cut": pd.cut}`.

    Raises:
        ValueError: If the state is malformed, or a factor uses anything that is not allowed.
    """
    try:
        if state["version"] != VERSION or type(state["version"]) is not int:
            raise _Malformed(f"it has version {state['version']!r}, and this glmjax reads {VERSION}")
        encoder = _read_encoder(state)
    except (_Malformed, LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        reason = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise ValueError(f"The saved formula is malformed: {reason}.") from error
    expressions = {
        factor["text"]: _supplied(encoder.expressions[factor["text"]], factor["needs"], functions or {})
        for factor in state["factors"]
    }
    return replace(encoder, expressions=expressions)


def _supplied(expression: Expression, needs: list[str], functions: Mapping[str, Any]) -> Expression:
    """Adds the caller's functions to a factor, and checks it."""
    if absent := [name for name in needs if name not in functions]:
        raise ValueError(
            f"The term {expression.text} uses {absent[0]}, which is not stored with the model. "
            f"Pass functions={{{absent[0]!r}: ...}}."
        )
    passed = {
        name: function
        for name, function in functions.items()
        if name in needs or (name not in expression.context and name not in allow_list.FUNCTIONS)
    }
    expression = replace(expression, context=expression.context | passed)
    allow_list.check(expression, passed)
    used = expression.outside()
    context = {name: value for name, value in expression.context.items() if name in used}
    return replace(expression, context=context, supplied=tuple(name for name in context if name in passed))


def _require(holds: object, what: str) -> None:
    if not holds:
        raise _Malformed(f"bad {what}")


def _is_list(value: Any, kind: type) -> bool:
    return isinstance(value, list) and all(type(item) is kind for item in value)


def _read_levels(plain: Any) -> list | None:
    levels = from_plain(plain)
    _require(levels is None or (isinstance(levels, list) and 0 < len(set(levels)) == len(levels)), "levels")
    return levels


def _read_encoder(state: Any) -> Encoder:
    formula = state["formula"]
    names = state["names"]
    droppable = state["droppable"]
    _require(isinstance(formula, str) or _is_list(formula, str), "formula")
    _require(_is_list(names, str) and len(set(names)) == len(names), "names")
    _require(all(_is_list(state[key], list) for key in ("terms", "variables")), "terms or variables")
    terms = dict(state["terms"])
    _require(_is_list(list(terms), str) and all(_is_list(at, int) for at in terms.values()), "terms")
    _require(_is_list(droppable, str) and set(droppable) <= set(terms), "droppable terms")
    _require(state["free"] is None or all(_is_list(row, bool) for row in state["free"]), "components")
    free = None if state["free"] is None else np.array(state["free"], dtype=bool).reshape(-1, len(formula))
    _require(isinstance(formula, str) if free is None else len(free) == len(names), "components")
    variables = {name: _read_levels(levels) for name, levels in state["variables"]}
    _require(_is_list(list(variables), str), "variables")
    types = dict(state.get("types", []))  # files of format 1 have none
    _require(set(types) <= set(variables) and _is_list(list(types.values()), str), "types")

    _require(_is_list(state["factors"], dict) and _is_list(state["blocks"], dict), "factors or blocks")
    expressions = {factor["text"]: _read_factor(factor, variables) for factor in state["factors"]}
    levels_or_none = {factor["text"]: _read_levels(factor["levels"]) for factor in state["factors"]}
    levels = {text: listed for text, listed in levels_or_none.items() if listed is not None}
    products = []
    for product in state["blocks"]:
        _require(type(product["scale"]) in (int, float) and np.isfinite(float(product["scale"])), "scale")
        _require(_is_list(product["parts"], dict), "parts of a term")
        parts = tuple(_read_part(part, expressions, levels) for part in product["parts"])
        products.append(
            _read_absorbed(product, parts) if "cells" in product else Product(parts, float(product["scale"]))
        )
    saved_size = len(json.dumps(state))
    _require(all(part.size <= saved_size for product in products for part in product.parts), "part of a term")
    _require(sum(product.width for product in products) == len(names), "number of columns")
    encoder = Encoder(
        formula, names, terms, droppable, free, variables, expressions, levels, tuple(products), types, saved_size
    )
    _require(sorted(j for at in terms.values() for j in at) == list(encoder.ordinary_columns), "terms")
    if encoder.absorbed:
        are_last = all(isinstance(product, Absorbed) for product in products[-len(encoder.absorbed) :])
        _require(are_last and encoder.has_intercept and free is None, "absorbed terms")
    return encoder


def _read_absorbed(state: Any, parts: tuple[Part, ...]) -> Absorbed:
    _require(_is_list(state["labels"], str) and 0 < len(state["labels"]) == len(parts), "absorbed term")
    _require(all(part.is_indicators and part.without is None for part in parts), "absorbed term")
    _require(_is_list(state["cells"], int), "absorbed levels")
    cells = np.array(state["cells"], np.int64)
    count = math.prod(part.size for part in parts)
    _require(cells[0] >= 0 and (np.diff(cells) > 0).all() and int(cells[-1]) < count < 2**63, "absorbed levels")
    return Absorbed(parts, labels=tuple(state["labels"]), cells=cells)


def _read_factor(factor: Any, variables: Mapping[str, Any]) -> Expression:
    text = factor["text"]
    columns = dict(factor["columns"])
    state = from_plain(factor["state"])
    _require(isinstance(text, str) and _is_list([factor["is_column"], factor["rowwise"]], bool), "factor")
    _require(_is_list(list(columns), str) and set(columns.values()) <= set(variables), f"columns of {text}")
    _require(text in columns or not factor["is_column"], f"columns of {text}")
    _require(isinstance(state, dict) and _is_list(list(state), int), f"state of {text}")
    _require(factor["needs"] or all(map(_is_learnt, state.values())), f"state of {text}")
    _require(_is_list([factor["values"], factor["aliases"]], dict) and _is_list(factor["needs"], str), "context")
    context = {name: from_plain(value) for name, value in factor["values"].items()}
    context |= {name: allow_list.FUNCTIONS[listed] for name, listed in factor["aliases"].items()}
    return Expression(text, factor["is_column"], columns, context, state, factor["rowwise"])


def _is_learnt(value: Any) -> bool:
    """Whether this is a summary of a column, or has the keys and types of a standard transform's state."""
    if not isinstance(value, dict):
        return isinstance(value, Real | pd.Timestamp | pd.Timedelta)
    if not any(_has_types(value, types) for types in _STATES):
        return False
    numbers = [*value.get("knots", []), *value.get("alpha", {}).values(), *value.get("norms2", {}).values()]
    return all(isinstance(number, Real) for number in numbers)


def _has_types(state: dict[str, Any], types: dict[str, Any]) -> bool:
    return state.keys() == types.keys() and all(isinstance(state[key], types[key]) for key in types)


def _read_part(part: Any, expressions: Mapping[str, Expression], levels: Mapping[str, list]) -> Part:
    text = part["factor"]
    size = part["size"]
    without = part["without"]
    _require(text in expressions and type(size) is int and size >= 0, "part of a term")
    _require(without is None or (type(without) is int and 0 <= without < size), f"reference level of {text}")
    _require(text not in levels or size == len(levels[text]), f"number of levels of {text}")
    contrasts = None if part["contrasts"] is None else np.array(part["contrasts"], dtype=np.float64)
    if contrasts is not None:
        fits = text in levels and contrasts.ndim == 2 and len(contrasts) == size
        _require(fits and bool(np.isfinite(contrasts).all()), f"contrasts of {text}")
    return Part(text, size, text in levels, without, contrasts)
