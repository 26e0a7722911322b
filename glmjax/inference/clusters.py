"""Clusters of rows, in one way or in several at once."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np
import pandas as pd
import scipy  # Loads each submodule on first use.


def cluster_totals(codes: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The codes that occur, and for each the sum of its rows of `values`."""
    positions, present = pd.factorize(codes)
    n = len(codes)
    members = scipy.sparse.csc_array((np.ones(n), positions, np.arange(n + 1)), shape=(len(present), n))
    return present, (members @ values.reshape(n, values.size // n)).reshape(len(present), *values.shape[1:])


def count_clusters(codes: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The clusters in which a model has a row. `frequency` may have a second axis, of models."""
    if frequency.ndim == 1:
        return np.asarray(np.count_nonzero(np.bincount(codes.astype(np.intp, copy=False), frequency)))
    return np.count_nonzero(cluster_totals(codes, frequency)[1], axis=0)


def fewest_clusters(groups: np.ndarray, frequency: np.ndarray) -> np.ndarray:
    """The least `count_clusters` among the ways, which are the columns of `groups`."""
    return np.min([count_clusters(codes, frequency) for codes in groups.T], axis=0)


def signed_clusterings(groups: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """The terms of Cameron, Gelbach and Miller's (2011) sum, each as its sign and its clusters' codes from zero.

    There is one for each set of ways, whose clusters are the intersections of theirs. Sets of even size are
    subtracted, so that two rows that share any cluster are paired exactly once.
    """
    ways = [codes.astype(np.intp) for codes in groups.T]
    for size in range(1, len(ways) + 1):
        for codes, *others in combinations(ways, size):
            for other in others:
                codes = pd.factorize(codes * (other.max() + 1) + other)[0]
            yield (1 if size % 2 else -1), codes
