"""What a batch's responses learn from each other: trends against the mean, and moderated dispersions."""

import numpy as np
from scipy import special

FEWEST = 100  # responses from which a trend is estimated
_SMALLEST_BIN = 50
_ENOUGH_BINS = 8  # to follow a curved trend; beyond these, the bins and their size both grow as a square root
_MOST_BINS = 40
_CLIPPED = 0.005  # the share of a bin's values at each end that are moved in, so that they cannot set its level
_LEAST_DISPERSION = 1e-5  # of the median, so that a perfect fit has a logarithm
_TABLE = (1e9, 1e-4, 8000)  # the arguments of trigamma that are tabulated


def trend(abundance: np.ndarray, values: np.ndarray, used: np.ndarray, clipped_top: float = _CLIPPED) -> np.ndarray:
    """The Winsorised average of `values` among the `used` responses of about each one's abundance."""
    order = np.flatnonzero(used)[np.argsort(abundance[used], kind="stable")]
    room = len(order) // _SMALLEST_BIN
    count = np.clip(int(np.sqrt(room)), _ENOUGH_BINS, _MOST_BINS)
    bins = np.array_split(order, np.clip(room, 1, count))
    levels = [np.clip(values[b], *np.quantile(values[b], [_CLIPPED, 1 - clipped_top])).mean() for b in bins]
    return np.interp(abundance, [np.median(abundance[b]) for b in bins], levels)


def moderate(dispersions: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each dispersion towards the trend. Returns them, and their degrees of freedom with the prior's.

    The prior is a scaled inverse chi-square, fitted to the moments of the log dispersions (Smyth 2004).
    """
    used = (df > 0) & np.isfinite(dispersions)
    half = np.where(used, df, 1) / 2
    floor = max(_LEAST_DISPERSION * np.median(dispersions[used]), np.finfo(float).tiny)
    logs = np.log(np.fmax(dispersions, floor)) - special.digamma(half) + np.log(half)
    centre = trend(abundance, logs, used)
    excess = (logs - centre) ** 2 - special.polygamma(1, half)
    prior_half = min(_inverse_trigamma(excess[used].mean()), half[used].sum())
    prior = np.exp(centre + special.digamma(prior_half) - np.log(prior_half))
    own_half = np.where(used, half, 0)
    own = np.where(used, dispersions, 0)
    return (prior_half * prior + own_half * own) / (prior_half + own_half), df + 2 * prior_half


def _inverse_trigamma(value: float) -> float:
    """To about six digits, from a table: the function is nearly straight on log scales."""
    grid = np.geomspace(*_TABLE)
    return np.exp(np.interp(np.log(max(value, 1 / grid[0])), np.log(special.polygamma(1, grid)), np.log(grid)))


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """For each p-value, the least p m / rank among those at least as large. NaN does not count as a test."""
    tested = np.flatnonzero(~np.isnan(p_values))
    descending = tested[np.argsort(-p_values[tested])]
    ranks = np.arange(len(tested), 0, -1)
    adjusted = np.full(len(p_values), np.nan)
    adjusted[descending] = np.minimum.accumulate(p_values[descending] * len(tested) / ranks)
    return adjusted
