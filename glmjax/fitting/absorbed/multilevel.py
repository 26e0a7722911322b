"""A preconditioner for sets whose levels are poorly connected, as firms are when few workers move between them.

With the largest set eliminated, another set's information is the Laplacian of a graph. Its slow directions move whole
neighbourhoods together. So levels are merged with their closest neighbours again and again, and the preconditioner
adds up the inverse diagonals of all those graphs (Bramble, Pasciak and Xu 1990). The last is small, and is inverted.
"""

from typing import Any

import numpy as np
import scipy  # Loads each submodule on first use.

_COARSEST = 400  # nodes
_RIDGE = 1e-12  # for a graph that is held together only by vanishing weights


class Multilevel:
    """What the merged graphs add to the inverse diagonal, for the symmetric matrix of `links` between levels."""

    def __init__(self, links: Any) -> None:
        self._merges: list[tuple[np.ndarray, np.ndarray]] = []  # each node's group, and the groups' inverse degrees
        links = _between_nodes(links)
        while np.count_nonzero(np.diff(links.indptr)) > _COARSEST:
            groups = _with_closest(links)
            size = groups.max() + 1
            edges = links.tocoo()
            merged = (groups[edges.row], groups[edges.col])
            links = _between_nodes(scipy.sparse.coo_array((edges.data, merged), shape=(size, size)))
            degrees = links.sum(1)
            self._merges.append((groups, np.divide(1, degrees, out=np.zeros(size), where=degrees > 0)))

        # Holding one node of each component at zero makes the Laplacian definite.
        components = scipy.sparse.csgraph.connected_components(links, directed=False)[1]
        self._inner = np.delete(np.arange(len(components)), np.unique(components, return_index=True)[1])
        degrees = links.sum(1)[self._inner]
        self._inverse = np.linalg.inv(np.diag((1 + _RIDGE) * degrees) - links[self._inner][:, self._inner].toarray())

    def __call__(self, residual: np.ndarray) -> np.ndarray:
        sums = [residual]
        for groups, _ in self._merges:
            sums.append(np.bincount(groups, sums[-1]))
        result = np.zeros_like(sums[-1])
        result[self._inner] = np.einsum("ij,j->i", self._inverse, sums[-1][self._inner])
        for (groups, inverse_degrees), total in zip(self._merges[::-1], sums[::-1], strict=False):
            result = (result + inverse_degrees * total)[groups]
        return result


def _between_nodes(links: Any) -> Any:
    """Without the links of nodes to themselves, and those too weak to invert."""
    edges = links.tocoo()
    kept = (edges.row != edges.col) & (edges.data > np.sqrt(np.finfo(float).tiny))
    return scipy.sparse.csr_array((edges.data[kept], (edges.row[kept], edges.col[kept])), shape=edges.shape)


def _with_closest(links: Any) -> np.ndarray:
    """The groups that form when each node joins the neighbour with its strongest link."""
    edges = links.tocoo()
    strengths = edges.data * np.random.default_rng(0).uniform(1, 1.1, edges.nnz)  # ties would form long chains
    strongest = np.zeros(links.shape[0])
    np.maximum.at(strongest, edges.row, strengths)
    chosen = strengths == strongest[edges.row]
    joined = scipy.sparse.coo_array((strengths[chosen], (edges.row[chosen], edges.col[chosen])), shape=links.shape)
    return scipy.sparse.csgraph.connected_components(joined, directed=False)[1]
