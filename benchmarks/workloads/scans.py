"""A scan of variants, against plink2, and how it grows."""

import subprocess
from functools import partial

import numpy as np
import pandas as pd

from benchmarks import data
from benchmarks.spec import Answer, Call, Data, Engine, Figure, Workload, options, slowdown, speedup
from benchmarks.workloads.scaling import FULL, TENTH, working_memory


def glmjax_scan(d: Data, estimates: bool = True, share: float = 1.0) -> Call:
    import glmjax as gj

    G = d["G"][:, : round(share * d["G"].shape[1])]

    def call(tol: float | None) -> Answer:
        table = gj.scan(gj.fit(d["X"], d["y"], "bernoulli", **options(tol)), G, estimates)
        return {"params": table["estimate" if estimates else "p_value"]}

    return call


def plink2(d: Data) -> Call:
    prefix = d["prefix"]
    command = ["plink2", "--bfile", prefix, "--covar", f"{prefix}.covar", "--glm", "hide-covar", "omit-ref"]

    def call(tol: float | None) -> Answer:
        subprocess.run([*command, "--threads", "2", "--out", prefix], check=True, capture_output=True)
        return {"params": np.log(pd.read_csv(f"{prefix}.PHENO1.glm.logistic.hybrid", sep="\t")["OR"])}

    return call


PLINK2 = Engine("plink2", plink2, "plink2", "peer")

WORKLOADS = (
    Workload(
        "scan",
        "Logistic refits and tests of 10,000 variants in 10,000 people, with 10% cases and 10 covariates",
        data.variants,
        (Engine("glmjax", glmjax_scan), PLINK2),
        (speedup(1.5),),
        label="10,000 genetic variants, each refitted",
        accuracy=1e-4,  # plink2 works in single precision
        share=0.99,
    ),
    Workload(
        "scan_tests",
        "The same, without glmjax's estimates",
        data.variants,
        (Engine("glmjax", partial(glmjax_scan, estimates=False)), PLINK2),
        (speedup(8),),
        accuracy=None,
    ),
    Workload(
        "growth_scan",
        "That scan of 50,000 variants, against the first 5,000",
        lambda scale, folder: data.variants(5 * scale, folder, with_files=False),
        (Engine(FULL, glmjax_scan), Engine(TENTH, partial(glmjax_scan, share=0.1))),
        (
            slowdown(11, FULL, TENTH),
            *(Figure(f"working memory of {name}", (name,), working_memory, "MB") for name in (TENTH, FULL)),
        ),
        accuracy=None,
    ),
)
