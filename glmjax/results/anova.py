"""`anova`: the analysis of deviance of nested fits."""

from typing import Literal

import pandas as pd

from glmjax.results.fit import Fit, model_of
from glmjax.results.likelihood_ratio import compare


def anova(*fits: Fit, test: Literal["chisq", "F"] | None = None) -> pd.DataFrame:
    """Compare nested fits to the same rows, each with the one before it.

    Args:
        *fits: Two or more, from the smallest model to the largest.
        test: "chisq", or "F", which is the default if the dispersion is estimated. The largest model's is used.

    Returns:
        A row for each fit, with `df_resid`, `deviance`, `df`, `statistic` and `p_value`. If shape parameters
        are estimated, each model has its own, and the statistic is the likelihood ratio, from a further column
        `llf`. For Firth fits it is the penalised likelihood ratio, with the larger fit's penalty in both.

    Raises:
        ValueError: If the fits are not nested, differ in their rows or families, or have a robust covariance or
            shrunk estimates.

    Example:
        >>> import glmjax as gj
        >>> counts = {"y": [1, 3, 4, 8], "x": [0, 0, 1, 1]}
        >>> gj.anova(gj.glm("y ~ 1", counts, "poisson"), gj.glm("y ~ x", counts, "poisson")).round(3)
           df_resid  deviance  df  statistic  p_value
        0         3     6.592   0        NaN      NaN
        1         2     2.406   1      4.186    0.041
    """
    if len(fits) < 2 or not all(isinstance(fit, Fit) for fit in fits):
        raise ValueError("anova compares two or more fits, as in anova(a, b). For the terms of one, use fit.drop1().")
    return compare([model_of(fit) for fit in fits], test)
