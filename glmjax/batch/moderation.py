"""What a batch's responses learn from each other: trends against the mean, and moderated dispersions."""

import numpy as np
from scipy import special

FEWEST = 100  # responses from which a trend is estimated
_BIN_SIZE, _MOST_BINS = 50, 40
# The prior's spread is mostly that of all responses. This share comes from those of like abundance, because sparse
# counts show too little spread and would overstate the prior of the rest. It trades level against power, and was
# set with `benchmarks.calibration`.
_LOCAL_SHARE = 0.15


def trend(abundance: np.ndarray, values: np.ndarray, used: np.ndarray) -> np.ndarray:
    """The average of `values` among the `used` responses of about each one's abundance."""
    order = np.flatnonzero(used)[np.argsort(abundance[used], kind="stable")]
    bins = np.array_split(order, np.clip(int(np.sqrt(len(order) / _BIN_SIZE)), 1, _MOST_BINS))
    # A few wild responses must not set the level for the rest.
    levels = [np.clip(values[b], *np.quantile(values[b], [0.005, 0.995])).mean() for b in bins]
    return np.interp(abundance, [np.median(abundance[b]) for b in bins], levels)


def moderate(dispersions: np.ndarray, df: np.ndarray, abundance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shrink each dispersion towards the trend. Returns them, and their degrees of freedom with the prior's.

    The prior is a scaled inverse chi-square, fitted to the moments of the log dispersions (Smyth 2004).
    """
    used = (df > 0) & np.isfinite(dispersions)
    half = np.where(used, df, 1) / 2
    floor = max(1e-5 * np.median(dispersions[used]), np.finfo(float).tiny)
    logs = np.log(np.fmax(dispersions, floor)) - special.digamma(half) + np.log(half)
    centre = trend(abundance, logs, used)
    excess = (logs - centre) ** 2 - special.polygamma(1, half)
    local, overall = np.maximum(trend(abundance, excess, used), 0), max(excess[used].mean(), 0)
    prior_half = np.minimum(_inverse_trigamma(overall + _LOCAL_SHARE * (local - overall)), half[used].sum())
    prior = np.exp(centre + special.digamma(prior_half) - np.log(prior_half))
    own_half, own = np.where(used, half, 0), np.where(used, dispersions, 0)
    return (prior_half * prior + own_half * own) / (prior_half + own_half), df + 2 * prior_half


def _inverse_trigamma(values: np.ndarray) -> np.ndarray:
    """To about six digits, from a table: the function is nearly straight on log scales."""
    grid = np.geomspace(1e9, 1e-4, 8000)
    return np.exp(np.interp(np.log(np.maximum(values, 1e-9)), np.log(special.polygamma(1, grid)), np.log(grid)))


def benjamini_hochberg(p_values: np.ndarray) -> np.ndarray:
    """Adjusted p-values. Models without a p-value do not count as tests."""
    from scipy.stats import false_discovery_control

    adjusted, tested = np.full(len(p_values), np.nan), ~np.isnan(p_values)
    if tested.any():
        adjusted[tested] = false_discovery_control(p_values[tested])
    return adjusted
