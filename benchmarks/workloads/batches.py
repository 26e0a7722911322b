"""Many responses on one design, against the R packages that fit a model for each gene."""

from functools import partial

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Workload, options, speedup
from benchmarks.workloads.large import estimates

EDGER = Engine("edgeR", "levenberg", "edgeR", "peer", LADDER)


def glmjax_many(d: Data) -> Call:
    import glmjax as gj

    alpha = d["alpha"].item()
    family = gj.families.negative_binomial(alpha=alpha) if alpha else gj.families.poisson
    return lambda tol: estimates(gj.fit_many(d["X"], d["Y"], family, **options(tol)))


def glmjax_alpha(d: Data) -> Call:
    import glmjax as gj

    def call(tol: float | None) -> Answer:
        fits = gj.fit_many(d["X"], d["Y"], "negative_binomial", **options(tol))
        # Unlike `estimates`, this takes a response whose alpha ends on its boundary at zero.
        return {"params": fits.params, "bse": fits.bse, "alpha": fits.family_params["alpha"]}

    return call


WORKLOADS = (
    Workload(
        "batch",
        "Poisson, 20,000 responses on a shared 200 x 8 design",
        data.batch,
        (Engine("glmjax", glmjax_many), EDGER),
        (speedup(8),),
        label="20,000 small Poisson models",
    ),
    Workload(
        "batch_nb",
        f"Negative binomial with alpha known to be {data.ALPHA}, 20,000 responses on a shared 200 x 8 design",
        partial(data.batch, alpha=data.ALPHA),
        (Engine("glmjax", glmjax_many), EDGER),
        (speedup(3),),
        label="20,000 negative binomials, dispersions known",
    ),
    Workload(
        "batch_alpha",
        "Negative binomial with each alpha estimated (Cox-Reid), 20,000 responses on a shared 200 x 8 design",
        partial(data.batch, alpha=data.ALPHA),
        (Engine("glmjax", glmjax_alpha), Engine("glmGamPoi", "gamma_poisson", "glmGamPoi", "peer")),
        (speedup(4),),
        label="20,000 negative binomials, dispersions estimated",
        # glmGamPoi has no tolerance to set, and leaves a few alphas several percent from the optimum.
        accuracy=1e-3,
        share=0.9,
    ),
)
