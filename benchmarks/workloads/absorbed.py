"""A Poisson model with worker, firm and year effects, and errors clustered by firm."""

import warnings
from functools import partial
from pathlib import Path

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Figure, Workload, options, slowdown, speedup
from benchmarks.workloads.scaling import FULL, TENTH


def glmjax_absorbed(d: Data) -> Call:
    import pandas as pd

    import glmjax as gj

    frame = pd.DataFrame(d).astype({"worker": int, "firm": int, "year": int})
    warnings.filterwarnings("ignore", "The data are separated")  # a few workers have no events

    def call(tol: float | None) -> Answer:
        formula = "y ~ x1 + x2 | worker + firm + year"
        fit = gj.glm(formula, frame, "poisson", cov_type="cluster", groups="firm", **options(tol))
        if fit.status not in (gj.Status.CONVERGED, gj.Status.SEPARATED):
            raise RuntimeError(f"The fit did not converge: {fit.status}")
        return {"params": fit.params.to_numpy(), "bse": fit.bse.to_numpy()}

    return call


def two_sizes(scale: float, folder: Path) -> Data:
    return {FULL: data.employment(10 * scale, folder), TENTH: data.employment(scale, folder)}


OURS = Engine("glmjax", glmjax_absorbed)

WORKLOADS = (
    Workload(
        "absorbed",
        "Poisson, 1,000,000 rows, 100,000 workers, 5,000 firms, 15 years, 30% of rows at another firm",
        data.employment,
        (OURS, Engine("fixest", "fixed_effects", "fixest", "peer", LADDER)),
        (speedup(1.5),),
        label="105,000 fixed effects",
    ),
    Workload(
        "absorbed_few_moves",
        "The same, with 1% of rows at another firm",
        partial(data.employment, moving=0.01),
        (OURS,),
        (),
    ),
    Workload(
        "absorbed_local_moves",
        "The same, with 3% of rows at another firm, which is one of the ten nearest on a ring",
        partial(data.employment, moving=0.03, nearby=True),
        (OURS,),
        (),
    ),
    Workload(
        "growth_absorbed",
        "`absorbed` with ten times the rows, workers and firms, against itself",
        two_sizes,
        tuple(Engine(name, lambda d, name=name: glmjax_absorbed(d[name])) for name in (FULL, TENTH)),
        (
            slowdown(15, FULL, TENTH),
            Figure("ratio of memory", (FULL, TENTH), lambda a, b: a.memory and a.memory / b.memory, "x", at_most=11),
        ),
        accuracy=None,
    ),
)
