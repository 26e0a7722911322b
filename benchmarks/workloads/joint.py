"""A model with several predictors, the zero-inflated negative binomial: on many rows, and as a first fit."""

from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Figure, Workload, options, speedup
from benchmarks.workloads.large import estimates, glmjax_fit

INFLATED, PLAIN = "glmjax zero-inflated", "glmjax negative binomial"


def glmjax_inflated(d: Data) -> Call:
    import glmjax as gj

    def call(tol: float | None) -> Answer:
        family = gj.families.zero_inflated("negative_binomial")
        fit = gj.fit({"mean": d["X"], "zero": d["Z"]}, d["y"], family, **options(tol))
        answer = estimates(fit)
        is_free = np.isfinite(answer["bse"]).T
        return {name: values.T[is_free] for name, values in answer.items()} | {"alpha": fit.family_params["alpha"]}

    return call


WORKLOADS = (
    Workload(
        "inflated",
        "Zero-inflated negative binomial, 100,000 rows, 10 columns for the mean and 5 for the zeros",
        data.inflated,
        (
            Engine("glmjax", glmjax_inflated),
            Engine("pscl", "zeroinfl", "pscl", "peer", LADDER),
            Engine("glmmTMB", "template_model", "glmmTMB", "peer"),
        ),
        (speedup(10),),
        label="Zero-inflated counts on 100,000 rows",
        accuracy=1e-4,
    ),
    Workload(
        "inflated_first",
        "The first fit of that model to 1,000 rows at any scale, against that of the plain negative binomial",
        partial(data.inflated, rows=1000),
        (Engine(INFLATED, glmjax_inflated), Engine(PLAIN, partial(glmjax_fit, family="negative_binomial"))),
        (Figure("time of the first fits", (INFLATED, PLAIN), lambda a, b: a.first / b.first, "x", at_most=2),),
        accuracy=None,
    ),
)
