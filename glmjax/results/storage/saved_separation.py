"""What a file may keep of a separated fit, whose constraints are training rows.

The separating directions fall into groups that constrain each other. A group within one term, with at most one
numeric variable, is a set of empty cells or the ends of a gap, and is kept exactly. Any other gets an outer bound.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from glmjax.designs.sparse import blocks_of
from glmjax.fitting.dual_cone import DualCone
from glmjax.fitting.outer_bound import outer_bound
from glmjax.fitting.result import Estimate
from glmjax.fitting.separating_directions import SeparatingDirections
from glmjax.inputs.arrays import Layout
from glmjax.inputs.sources import DesignLayout


class _Reads(NamedTuple):
    """The variables behind a design column, and those of them that are neither factors nor 0/1."""

    variables: frozenset[str] = frozenset()
    numeric: frozenset[str] = frozenset()


def _reads_by_column(layout: DesignLayout, zero_one: set[str]) -> list[_Reads]:
    if isinstance(layout, Layout):
        named = [_Reads(frozenset([name]), frozenset({name} - zero_one)) for name in layout.droppable]
        return [_Reads()] * layout.has_intercept + named
    reads = []
    for product in layout.products:
        columns = [(part, name) for part in product.parts for name in layout.expressions[part.factor].columns.values()]
        numeric = {name for part, name in columns if not part.is_labels} - zero_one
        reads += [_Reads(frozenset(name for _, name in columns), frozenset(numeric))] * product.width
    return reads


def _groups(rows: np.ndarray) -> Iterator[np.ndarray]:
    """The sets of directions that the constraints tie together."""
    labels = blocks_of(sparse.csr_array(rows))[1]
    return (np.flatnonzero(labels == label) for label in np.unique(labels))


def _pins_a_row(reads: list[set[_Reads]]) -> bool:
    """Whether the directions themselves give the values of several variables in the rows with a finite fit.

    If all those rows have x = a, as a single row does, one direction moves x by 1 and the intercept by -a.
    """
    pinned: set[str] = set()
    for columns in reads:
        numeric = {name for column in columns for name in column.numeric}
        if any(not column.numeric for column in columns) and len(numeric) == 1:
            pinned |= numeric
    return len(pinned) > 1


def without_rows(estimate: Estimate, layout: DesignLayout, zero_one: list[str] | None) -> Estimate:
    """The estimate with a cone from which no row can be read. It gives a limit only where the exact cone does."""
    separation = estimate.separation
    if separation is None or separation.directions is None or not separation.directions.cone.rows.size:
        return estimate
    basis = separation.directions.basis
    cone = separation.directions.cone
    lone = separation.directions.lone
    by_column = _reads_by_column(layout, set(zero_one or ()))
    components = len(basis) // len(by_column)
    terms = set(by_column)
    extreme = cone.extreme_rows()

    constraints = [np.zeros((0, basis.shape[1]))]
    kept = np.ones(basis.shape[1], bool)
    for group in _groups(extreme):
        reads = [{by_column[j // components] for j in np.flatnonzero(basis[:, direction])} for direction in group]
        variables = {name for columns in reads for column in columns for name in column.variables}
        rows: np.ndarray | None
        in_one_term = any(variables <= term.variables and len(variables & term.numeric) <= 1 for term in terms)
        if len(group) == 1 or in_one_term:
            rows = extreme[:, group][extreme[:, group].any(1)]
        elif _pins_a_row(reads):
            rows = None
        else:
            moving = cone.rows[:, group]
            rows = outer_bound(DualCone(moving[moving.any(1)], cone.interior[group]))
        if rows is None:
            kept[group] = False
        else:
            constraints.append(np.zeros((len(rows), basis.shape[1])))
            constraints[-1][:, group] = rows

    # A group with no safe bound is forgotten: any row that meets one of its coefficients is undetermined.
    forgotten = basis[:, ~kept].any(1)
    if forgotten.any():
        lone = np.where(forgotten, np.nan, 0 if lone is None else lone)
    forgotten = forgotten.reshape(estimate.params.shape)
    generic = np.random.default_rng(0).uniform(1, 2, forgotten.shape)
    directions = SeparatingDirections(
        basis[:, kept], DualCone(np.vstack(constraints)[:, kept], cone.interior[kept]), lone
    )
    separation = replace(
        separation,
        direction=np.where(forgotten, 0, separation.direction),
        unsettled=np.where(forgotten, generic, separation.unsettled),
        directions=directions,
    )
    return replace(estimate, params=np.where(forgotten, 0, estimate.params), separation=separation)
