"""Which effects are redundant: the null space of the dummies, and an effect to hold at zero for each direction.

The levels of the two largest sets are the nodes of a graph, and the rows its edges. Along a null direction, a row's
effects sum to zero. So on a spanning forest, every node's effect follows from its root's and from the further sets':

- With the further sets at zero, each connected component gives one direction (Abowd, Creecy and Kramarz 2002).
- Each row off the forest closes a cycle, which is a linear equation in the further sets alone. Their solutions give
  the other directions. They come from a dense factorisation, if rows link few enough further levels together.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

from glmjax.designs.sparse import blocks_of
from glmjax.fitting.absorbed.levels import Levels
from glmjax.runtime import sizes

_CYCLES_PER_LEVEL = 8  # rows that are added at a time to those whose cycles are factorised
_FEWEST_CYCLES = 1000
_ZERO = 1e-9  # the equations have small whole coefficients, so anything less is rounding error
_MOST_KNOWN_ENTRIES = 2**23
_RUN = 128  # levels that are factorised together, about
_PREFERENCE = 30  # what a step in priority is worth, when effects are chosen by pivoting


def _indicators(labels: np.ndarray, width: int, values: Any = 1.0) -> Any:
    """The sparse matrix with one entry in each row."""
    entries = np.broadcast_to(values, len(labels)).astype(float)
    return scipy.sparse.csr_array((entries, labels, np.arange(len(labels) + 1)), shape=(len(labels), width))


def _graph(levels: Levels, first: int, second: int) -> Any:
    """The edges from the levels of one set to those of another, which are numbered after them."""
    table = levels.tables[first, second]
    size = sum(table.shape)
    starts = np.r_[0, np.bincount(table.first, minlength=size).cumsum()].astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(table.first)), table.second + table.shape[0], starts), (size, size))


def _components(levels: Levels, first: int, second: int) -> np.ndarray:
    return scipy.sparse.csgraph.connected_components(_graph(levels, first, second), directed=False)[1]


@dataclass(frozen=True)
class Redundancy:
    """The null space of the dummies D.

    Attributes:
        pinned: The effects that are held at zero.
        null: A sparse (effects, pinned) matrix with D @ null = 0, and the identity in the rows `pinned`.
        is_complete: Whether it is certain that there are no other directions.
    """

    pinned: np.ndarray
    null: Any
    is_complete: bool

    def pin(self, effects: np.ndarray) -> np.ndarray:
        """The effects with the same D @ effects that are zero where they are `pinned`."""
        return effects - self.null @ effects[self.pinned]


def find_redundancy(levels: Levels, priority: np.ndarray) -> Redundancy:
    """Pin effects of high `priority`, a small whole number, and none with a negative one if that can be helped.

    Among equals the first is pinned. In the largest set, only a level without rows ever is.
    """
    if len(levels.sizes) == 1:
        empty = np.flatnonzero(levels.counts == 0)
        return Redundancy(empty, _indicators(empty, levels.width).T.tocsr(), True)
    forest = _Forest(levels, priority)
    null = _indicators(forest.component, len(forest.roots), forest.signs * forest.signs[forest.roots][forest.component])
    if len(levels.sizes) == 2:
        return Redundancy(forest.roots, null, True)

    nodes = len(forest.component)
    is_used = levels.counts[nodes:] > 0
    is_complete = is_used.sum() <= sizes.MAX_HESSIAN or forest.most_linked() <= sizes.MAX_HESSIAN
    spanning = _solve_cycles(forest, is_used) if is_complete else _known_directions(levels)[is_used]
    chosen, basis = _by_pivoting(spanning, priority[nodes:][is_used])
    used = np.flatnonzero(is_used)
    empty = np.flatnonzero(~is_used)
    in_used = _indicators(used, len(is_used)).T @ basis
    further = scipy.sparse.hstack([in_used, _indicators(empty, len(is_used)).T], format="csr")
    in_graph = forest.following(further)
    in_graph.data[abs(in_graph.data) < _ZERO] = 0
    in_graph.eliminate_zeros()
    null = scipy.sparse.block_array([[null, in_graph], [None, further]], format="csr")
    return Redundancy(np.r_[forest.roots, nodes + used[chosen], nodes + empty], null, bool(is_complete))


class _Forest:
    """A spanning forest of the two largest sets. It is found breadth first, so that its paths are short.

    Attributes:
        component: Each node's tree.
        roots: Each tree's.
        signs: 1 for a node of the largest set, and -1 for one of the second.
    """

    def __init__(self, levels: Levels, priority: np.ndarray) -> None:
        self.levels = levels
        self.component = _components(levels, 0, 1)
        self.signs = np.repeat([1.0, -1.0], levels.sizes[:2])
        nodes = len(self.component)
        is_candidate = (self.signs < 0) | (levels.counts[:nodes] == 0)
        candidates = np.flatnonzero(is_candidate)
        candidates = candidates[np.argsort(-priority[candidates], kind="stable")]
        self.roots = candidates[np.unique(self.component[candidates], return_index=True)[1]]

    def most_linked(self) -> int:
        """The most levels of the further sets that chains of rows link together."""
        tables = [self.levels.tables[0, further] for further in range(2, len(self.levels.sizes))]
        trees = len(self.roots)
        meets = [
            scipy.sparse.coo_array(
                (np.ones(len(each.first)), (self.component[each.first], each.second)), (trees, each.shape[1])
            )
            for each in tables
        ]
        return int(np.bincount(blocks_of(scipy.sparse.hstack(meets, format="csr"))[1]).max())

    def further_rows(self, rows: np.ndarray) -> Any:
        """Some rows of the further sets' dummies."""
        return Levels(self.levels.codes[2:], self.levels.sizes[2:]).subset(rows).dummies()

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Each node's parent, and a row that joins them. A root is its own parent."""
        levels = self.levels
        table = levels.tables[0, 1]
        row_of_cell = np.empty(len(table.first), np.intp)
        row_of_cell[table.cell_of_row] = np.arange(levels.n)
        nodes = len(self.component)
        # One more node, joined to every root, lets a single search cover all the components.
        graph = _graph(levels, 0, 1)
        to_roots = _indicators(self.roots, nodes).sum(0)[None]
        graph = scipy.sparse.vstack([graph, scipy.sparse.csr_array(to_roots)], format="csr")
        graph.resize(nodes + 1, nodes + 1)
        parents = scipy.sparse.csgraph.breadth_first_order(graph, nodes, directed=False)[1][:nodes].astype(np.intp)
        parents[self.roots] = self.roots

        upper, lower = table.first, table.second + table.shape[0]
        rows = np.zeros(nodes, np.intp)
        for child, parent in ((upper, lower), (lower, upper)):
            is_edge = parents[child] == parent
            rows[child[is_edge]] = row_of_cell[is_edge]
        return parents, rows

    def following(self, further: Any) -> Any:
        """The nodes' effects that are zero at the roots, and cancel the effects `further` in the forest's rows."""
        if not self.levels.n:
            return scipy.sparse.csr_array((len(self.component), further.shape[1]))
        parents, rows = self._edges
        # With its sign, a node's effect is its parent's less the further effects of the row between them.
        factors = scipy.sparse.diags_array(-self.signs * (parents != np.arange(len(parents))))
        sums = factors @ (self.further_rows(rows) @ further)
        while (parents != parents[parents]).any():  # each round doubles the length of path that is summed
            sums = sums + sums[parents]
            parents = parents[parents]
        return scipy.sparse.diags_array(self.signs) @ sums


def _solve_cycles(forest: _Forest, is_used: np.ndarray) -> Any:
    """A basis for the effects of the further levels `is_used` that cancel around every cycle.

    A few rows usually say all there is. A generic solution of theirs shows which other rows have more to say.
    """
    levels = forest.levels
    size = int(is_used.sum())
    if not size:
        return scipy.sparse.csr_array((0, 0))
    placing = _indicators(np.flatnonzero(is_used), len(is_used)).T.tocsr()
    potentials = forest.following(placing)
    rng = np.random.default_rng(0)
    gram = scipy.sparse.csr_array((size, size))
    unmet = np.arange(levels.n)
    while len(unmet):
        rows = rng.choice(unmet, min(len(unmet), max(_CYCLES_PER_LEVEL * size, _FEWEST_CYCLES)), replace=False)
        first, second = levels.codes[0][rows], levels.codes[1][rows] + levels.sizes[0]
        cycles = potentials[first] + potentials[second] + forest.further_rows(rows) @ placing
        gram = gram + cycles.T @ cycles
        basis = _null_of_gram(gram)
        generic = basis @ rng.uniform(1, 2, basis.shape[1])
        left = abs(levels.times(np.r_[potentials @ generic, placing @ generic]))
        left[rows] = 0
        unmet = unmet[left[unmet] > np.sqrt(_ZERO)]
    return basis


def _in_runs(blocks: np.ndarray) -> list[np.ndarray]:
    """Positions by their block. Small blocks are put together, since a factorisation of each would be slow to call."""
    ends = np.bincount(blocks).cumsum()
    return np.split(np.argsort(blocks, kind="stable"), ends[:-1][np.diff(ends // _RUN) > 0])


def _stacked(blocks: list[np.ndarray], runs: list[np.ndarray]) -> Any:
    """The block diagonal matrix, with its rows back where the `runs` took them from."""
    whole = scipy.sparse.block_diag([scipy.sparse.csr_array(block) for block in blocks], format="csr")
    return whole[np.argsort(np.concatenate(runs))]


def _null_of_gram(gram: Any) -> Any:
    runs = _in_runs(scipy.sparse.csgraph.connected_components(gram, directed=False)[1])
    return _stacked([_null_of_block(gram[run][:, run].toarray()) for run in runs], runs)


def _null_of_block(gram: np.ndarray) -> np.ndarray:
    """By Cholesky with pivoting, which leaves the dependent columns for last."""
    scale = np.maximum(np.diag(gram), 1) ** -0.5
    factor, order, rank, _ = scipy.linalg.lapack.dpstrf(gram * np.outer(scale, scale), tol=_ZERO)
    basis = scale[:, None] * np.vstack([-_reduced(factor, rank), np.eye(len(gram) - rank)])[np.argsort(order)]
    return basis * (abs(basis) > _ZERO * abs(basis).max(0))


def _reduced(triangle: np.ndarray, rank: int) -> np.ndarray:
    """The coefficients of the later columns of a triangular factor on its first `rank`."""
    right = triangle[:rank, rank:]
    return scipy.linalg.solve_triangular(triangle[:rank, :rank], right) if right.size else right


def _known_directions(levels: Levels) -> Any:
    """Directions of the further sets that need no factorisation: each component that one forms with a larger set."""
    blocks = []
    for further, size in enumerate(levels.sizes[2:], 2):
        labels = [np.unique(_components(levels, s, further)[-size:], return_inverse=True)[1] for s in (0, 1)]
        both = scipy.sparse.hstack([_indicators(each, each.max() + 1) for each in labels], format="csr")
        of_row, of_column = blocks_of(both)
        is_small = np.bincount(of_row) * np.bincount(of_column) <= _MOST_KNOWN_ENTRIES
        wholes = _indicators(of_row, len(is_small))  # all that is known of a block that is too large to factorise
        blocks.append(scipy.sparse.hstack([both[:, is_small[of_column]], wholes[:, ~is_small]]))
    return scipy.sparse.block_diag(blocks, format="csr")


def _by_pivoting(spanning: Any, priority: np.ndarray) -> tuple[np.ndarray, Any]:
    """Rows that determine the span of these sparse columns, and the basis of it that has the identity in those rows."""
    runs = _in_runs(blocks_of(spanning)[0])
    blocks = (spanning[run] for run in runs)
    found = [
        _pivot_block(block[:, np.unique(block.indices)].toarray(), priority[run])
        for block, run in zip(blocks, runs, strict=True)
    ]
    chosen = [run[rows] for run, (rows, _) in zip(runs, found, strict=True)]
    return np.concatenate(chosen), _stacked([basis for _, basis in found], runs)


def _pivot_block(spanning: np.ndarray, priority: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not spanning.size:
        return np.arange(0), spanning
    axes = scipy.linalg.orth(spanning, _ZERO)
    # Rows of unit length leave the choice to the priority and, among equals, to the position.
    lengths = np.maximum(np.linalg.norm(axes, axis=1), np.sqrt(_ZERO))
    weights = float(_PREFERENCE) ** priority * np.linspace(2, 1, len(axes)) / lengths
    chosen = scipy.linalg.qr(axes.T * weights, mode="r", pivoting=True)[1][: axes.shape[1]]
    basis = np.linalg.solve(axes[chosen].T, axes.T).T
    whole = basis.round()
    return chosen, np.where(abs(basis - whole) < _ZERO, whole, basis)
