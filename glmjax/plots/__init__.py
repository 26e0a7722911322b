"""Plots of fits, families, penalty paths, batch tests and scans. They need matplotlib.

Each function returns a figure that pyplot does not track, so a loop leaks none. Save it with `savefig`, or
leave it last in a notebook cell.
"""

try:
    import matplotlib  # noqa: F401
except ImportError as error:
    raise ImportError("glmjax.plots needs matplotlib. Install it: pip install matplotlib") from error

from glmjax.plots.cumulants import family
from glmjax.plots.curves import curve
from glmjax.plots.estimates import coefficients, path, volcano
from glmjax.plots.residuals import diagnostics
from glmjax.plots.scans import manhattan, qq

__all__ = ["coefficients", "curve", "diagnostics", "family", "manhattan", "path", "qq", "volcano"]
