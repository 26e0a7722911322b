"""A family's log-partition, mean and variance along eta."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from glmjax import families
from glmjax.exponential.family import Family
from glmjax.plots.drawing import CURVE_POINTS, add_caption, make_panels, shortened

_UNBOUNDED_DISTANCE = 4  # how far eta goes from the interior point, on a side where the domain has no bound
_BOUNDED_SHARE = 0.8  # of the way to a bound, at which the cumulants may be infinite


def family(family: Family | str, eta: ArrayLike | None = None) -> Figure:
    """Plot a scalar family's log-partition A, its mean A' and its variance A'' against the natural parameter.

    Args:
        family: With its shape parameters bound, as `fit.family` is.
        eta: The values to plot at. By default, a stretch of the domain.

    Returns:
        A figure of three panels.
    """
    family = families.resolve(family)
    if family.is_vector:
        raise ValueError(f"{family.name} has a vector eta. Evaluate its mean and variance along a line instead.")
    if any(np.ndim(value) for value in family.params.values()):
        raise ValueError(f"Bind each shape parameter of {family.name} to one number.")
    family = family.prepared()
    if eta is None:
        eta = _default_etas(family)
    if np.ndim(eta) != 1 or np.size(eta) < 3:
        raise ValueError("eta must be three or more values to plot at, such as np.linspace(-3, 3, 200).")
    eta = np.sort(np.asarray(eta, float))
    curves = {
        "Log-partition A(η)": family.log_partition(eta),
        "Mean A\N{PRIME}(η)": family.mean(eta),
        "Variance A\N{DOUBLE PRIME}(η)": family.variance(eta),
    }
    figure, axes = make_panels(3, 3.1, 2.8)
    for ax, (label, values) in zip(axes, curves.items(), strict=True):
        ax.plot(eta, values)
        ax.set(xlabel="η", ylabel=label)
    axes[2].set_ylim(bottom=0)
    add_caption(figure, shortened(repr(family), 80))
    return figure


def _default_etas(family: Family) -> np.ndarray:
    domain = family.domain
    assert domain is not None
    inside = float(domain.anchor)

    def end(bound: float) -> float:
        if np.isinf(bound):
            return inside + np.sign(bound) * _UNBOUNDED_DISTANCE
        return inside + _BOUNDED_SHARE * (bound - inside)

    return np.linspace(end(float(domain.lower)), end(float(domain.upper)), CURVE_POINTS)
