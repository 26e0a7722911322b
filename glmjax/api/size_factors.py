"""`size_factors`: the exposures of a table of counts, from the table itself."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from glmjax.inputs.annotated import read_annotated, refuse_unknown_container
from glmjax.inputs.arrays import is_sparse, numbers
from glmjax.tables.frames import is_frame, numeric_frame

# The shares that TMM leaves out at each end (Robinson and Oshlack 2010).
_TRIMMED_RATIOS = 0.3
_TRIMMED_ABUNDANCES = 0.05
_SAME_PROPORTIONS = 1e-6  # in log2 ratio


class _Sample(NamedTuple):
    """One row's positive counts."""

    columns: np.ndarray
    counts: np.ndarray


def size_factors(
    Y: Any, method: Literal["tmm", "median_ratio", "total"] = "tmm", *, layer: str | None = None
) -> pd.Series | np.ndarray:
    """One exposure for each row of a table of counts, with geometric mean 1. A row of only zeros gets 0.

    Args:
        Y: (samples, genes) counts, as `fit_many` takes them: an array, a sparse matrix, a frame or an AnnData.
        method: "total" is each row's sum. "tmm" corrects that for a few genes taking many of the counts, by the
            trimmed mean of M values, as in edgeR. "median_ratio" is the median ratio to the genes' geometric means,
            as in DESeq2, among the genes with no zero.
        layer: Of an AnnData, in place of its `X`.

    Returns:
        A Series if the rows have labels, and otherwise an array.

    Example:
        >>> size_factors([[10, 20, 30, 40], [40, 80, 120, 160]]).round(6).tolist()
        [0.5, 2.0]
    """
    methods = {"tmm": _trimmed_mean, "median_ratio": _median_ratio, "total": _totals}
    if method not in methods:
        raise ValueError(f'method must be "tmm", "median_ratio" or "total", not {method!r}.')
    counts, index = _read_counts(Y, layer)
    has_counts = np.diff(counts.indptr) > 0
    if not has_counts.any():
        raise ValueError("Y has no positive count, so its rows have no sizes.")
    sizes = methods[method](counts[has_counts][:, np.unique(counts.indices)])
    factors = np.zeros(len(has_counts))
    factors[has_counts] = sizes / np.exp(np.log(sizes).mean())
    return factors if index is None else pd.Series(factors, index, name="size_factor")


def _read_counts(Y: Any, layer: str | None) -> tuple[sparse.csr_array, pd.Index | None]:
    """The positive counts by row, and the rows' labels."""
    index = None
    labels: Any = None
    if annotated := read_annotated(Y, layer):
        Y, index, labels = annotated.values, annotated.rows.index, annotated.models
    refuse_unknown_container(Y, "Y")
    if is_frame(Y):
        # Gene symbols need not be unique, so a pandas frame's columns are read by position.
        labels = list(Y.columns) if isinstance(Y, pd.DataFrame) else None
        is_repeated = labels is not None and not Y.columns.is_unique
        Y, names, index = numeric_frame(Y.set_axis(range(Y.shape[1]), axis=1) if is_repeated else Y)
        labels = labels or names
    values = numbers(Y, "Y")
    if values.ndim != 2:
        raise ValueError(f"Y must have a row for each sample and a column for each gene, not shape {values.shape}.")
    counts = sparse.csr_array(values if is_sparse(values) else np.asarray(values), dtype=np.float64, copy=True)
    counts.sum_duplicates()
    counts.eliminate_zeros()
    if len(bad := np.flatnonzero(~(np.isfinite(counts.data) & (counts.data > 0)))):
        column = int(counts.indices[bad[0]])
        raise ValueError(
            f"Column {column if labels is None else labels[column]!r} of Y holds {counts.data[bad[0]]:g}. "
            "Size factors need raw counts: none negative or missing. Drop such columns, or pass the counts."
        )
    return counts, index


def _samples(counts: sparse.csr_array) -> Iterator[_Sample]:
    for start, stop in zip(counts.indptr[:-1], counts.indptr[1:], strict=True):
        yield _Sample(counts.indices[start:stop], counts.data[start:stop])


def _totals(counts: sparse.csr_array) -> np.ndarray:
    return counts.sum(axis=1)


def _median_ratio(counts: sparse.csr_array) -> np.ndarray:
    """Anders and Huber (2010)."""
    in_all = np.flatnonzero(np.bincount(counts.indices) == counts.shape[0])
    if not len(in_all):
        raise ValueError('Every column of Y has a zero, so there is no median ratio. Use method="tmm" or "total".')
    logs = np.log(counts[:, in_all].toarray())
    return np.exp(np.median(logs - logs.mean(0), axis=1))


def _trimmed_mean(counts: sparse.csr_array) -> np.ndarray:
    reference = counts[[_reference_row(counts)]].toarray()[0]
    corrections = [_trimmed_log_ratio(sample, reference) for sample in _samples(counts)]
    return _totals(counts) * np.exp2(corrections)


def _reference_row(counts: sparse.csr_array) -> int:
    """The row whose upper quartile is the most usual share of its total; or if most have none, the fullest row."""
    width = counts.shape[1]
    quartiles = [np.quantile(np.pad(each.counts, (width - len(each.counts), 0)), 0.75) for each in _samples(counts)]
    shares = quartiles / _totals(counts)
    if np.median(shares) == 0:
        return int(counts.sqrt().sum(axis=1).argmax())
    return int(abs(shares - shares.mean()).argmin())


def _trimmed_log_ratio(sample: _Sample, reference: np.ndarray) -> float:
    """The precision-weighted mean log2 ratio of two rows' proportions, without the extreme ratios and abundances."""
    from scipy.stats import rankdata  # slow to import

    totals = np.array([[sample.counts.sum()], [reference.sum()]])
    pairs = np.array([sample.counts, reference[sample.columns]])
    pairs = pairs[:, pairs[1] > 0]
    own, other = pairs / totals
    ratios = np.log2(own / other)
    if abs(ratios).max(initial=0) < _SAME_PROPORTIONS:
        return 0.0

    def is_central(values: np.ndarray, share: float) -> np.ndarray:
        cut = np.floor(len(values) * share)
        ranks = rankdata(values)
        return (ranks >= cut + 1) & (ranks <= len(values) - cut)

    kept = is_central(ratios, _TRIMMED_RATIOS) & is_central(np.log2(own) + np.log2(other), _TRIMMED_ABUNDANCES)
    variances = (1 / pairs - 1 / totals).sum(0)  # of each log ratio, for binomial counts
    return float(np.average(ratios[kept], weights=1 / variances[kept])) if kept.any() else 0.0
