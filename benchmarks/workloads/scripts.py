"""Whole scripts: a new process imports, reads its data, fits, and prints a summary or makes a table.

Each runs in the folder of its data, and ends by writing its `answer` there, to be compared.
"""

import json
import os
import subprocess
import sys
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.process import ROOT
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Workload, options, speedup

FORMULA = """
import pandas as pd, glmjax as gj
fit = gj.glm("y ~ g + x + z", pd.read_csv("stays.csv"), "negative_binomial", **options)
print(fit.summary())
answer = [*fit.params, fit.family_params["alpha"]]
"""
FORMULA_PEER = """
import pandas as pd, statsmodels.formula.api as smf
fit = smf.negativebinomial("y ~ g + x + z", pd.read_csv("stays.csv")).fit()
print(fit.summary())
answer = fit.params
"""
FAMILY = """
import pandas as pd, jax.numpy as jnp, glmjax as gj
@gj.family
def zero_truncated_poisson(eta):
    return jnp.log(jnp.exp(jnp.exp(eta)) - 1)
fit = gj.glm("y ~ g + x + z", pd.read_csv("stays.csv"), zero_truncated_poisson, **options)
print(fit.summary())
answer = fit.params
"""
FAMILY_PEER = """
import pandas as pd
from statsmodels.discrete.truncated_model import TruncatedLFPoisson
fit = TruncatedLFPoisson.from_formula("y ~ g + x + z", pd.read_csv("stays.csv")).fit()
print(fit.summary())
answer = fit.params
"""
TALL = """
import numpy as np, glmjax as gj
fit = gj.fit(np.load("X.npy"), np.load("y.npy"), "poisson", **options)
print(fit.summary())
answer = fit.params
"""
TALL_PEER = """
import numpy as np
from sklearn.linear_model import PoissonRegressor
model = PoissonRegressor(alpha=0, solver="newton-cholesky", **options).fit(np.load("X.npy"), np.load("y.npy"))
answer = [model.intercept_, *model.coef_]
print(answer)
"""
BATCH = """
import pandas as pd, glmjax as gj
{read}
samples = pd.read_csv("samples.csv")
fits = gj.fit_many("~ batch + treated", counts, "negative_binomial", data=samples, exposure="depth", **options)
table = fits.test("treated")
print(table.nsmallest(10, "p_value"))
answer = table[["estimate", "p_value"]].T
"""
GENES = BATCH.format(read='counts = pd.read_csv("counts.csv", index_col=0).T.reset_index(drop=True)')
CELLS = BATCH.format(read='from scipy.io import mmread; counts = mmread("counts.mtx").T')
GENES_PEER = """
library(edgeR)
samples <- read.csv("samples.csv")
design <- model.matrix(~ batch + treated, samples)
genes <- estimateDisp(DGEList(read.csv("counts.csv", row.names = 1), lib.size = 1e7 * samples$depth), design)
tested <- glmQLFTest(glmQLFit(genes, design), coef = "treated")
print(topTags(tested))
answer <- c(tested$table$logFC * log(2), tested$table$PValue)
"""
CELLS_PEER = """
library(glmGamPoi)
samples <- read.csv("samples.csv")
counts <- as.matrix(Matrix::readMM("counts.mtx"))
fit <- glm_gp(counts, ~ batch + treated, col_data = samples, size_factors = samples$depth)
table <- test_de(fit, contrast = "treated")
print(head(table[order(table$pval), ], 10))
answer <- c(table$lfc * log(2), table$pval)
"""
LARGEST_EFFECT = 5  # a group of zeros has an infinite estimate here, and some large one in the peers


def python_script(d: Data, script: str) -> Call:
    def call(tol: float | None) -> Answer:
        whole = (
            f"options = {json.dumps(options(tol))}\n{script}\nimport numpy; numpy.array(answer, float).tofile('answer')"
        )
        return run(d, sys.executable, "-c", whole)

    return call


def r_script(d: Data, script: str) -> Call:
    (d["folder"] / "script.R").write_text(f'{script}\nwriteBin(as.double(answer), "answer")\n')
    return lambda tol: run(d, "Rscript", "script.R")


def run(d: Data, *command: str) -> Answer:
    environment = {name: value for name, value in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    done = subprocess.run(command, cwd=d["folder"], env=environment | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    if done.returncode:
        raise RuntimeError(done.stderr.decode()[-2000:])
    return {"params": np.fromfile(d["folder"] / "answer")}


def table(d: Data, setup: partial) -> Call:
    """A test's table, as estimates and the z scores of the p-values."""
    from scipy import special

    call = setup(d)

    def compared(tol: float | None) -> Answer:
        estimates, p_values = call(tol)["params"].reshape(2, -1)
        z = -special.ndtri(np.clip(np.nan_to_num(p_values, nan=1), 1e-300, 1) / 2)
        return {"params": np.clip(np.nan_to_num(estimates), -LARGEST_EFFECT, LARGEST_EFFECT), "z": np.arcsinh(z)}

    return compared


def ours(script: str) -> partial:
    return partial(python_script, script=script)


WORKLOADS = (
    Workload(
        "script_formula",
        "A script: negative binomial from a formula, 1,500 rows at any scale",
        data.stays,
        (Engine("glmjax", ours(FORMULA)), Engine("statsmodels", ours(FORMULA_PEER), "statsmodels", "peer")),
        (speedup(0.7),),
        label="One small model from a formula",
        accuracy=1e-4,  # statsmodels' default BFGS
        new_process=True,
    ),
    Workload(
        "script_family",
        "A script: the zero-truncated Poisson as a user types it, on the same rows",
        data.stays,
        (Engine("glmjax", ours(FAMILY)), Engine("statsmodels", ours(FAMILY_PEER), "statsmodels", "peer")),
        (speedup(0.6),),
        label="A family typed by the user, small data",
        accuracy=1e-4,
        new_process=True,
    ),
    Workload(
        "script_tall",
        "A script: Poisson, 1,000,000 x 50, from NumPy files",
        data.tall_files,
        (Engine("glmjax", ours(TALL)), Engine("scikit-learn", ours(TALL_PEER), "scikit-learn", "peer", LADDER)),
        (speedup(1),),
        label="One model on a million rows",
        new_process=True,
    ),
    Workload(
        "script_genes",
        "A script: negative binomial tests of 20,000 genes in 12 samples",
        data.genes,
        (
            Engine("glmjax", partial(table, setup=ours(GENES))),
            Engine("edgeR", partial(table, setup=partial(r_script, script=GENES_PEER)), "edgeR", "peer"),
        ),
        (speedup(1),),
        label="Tests of 20,000 genes in 12 samples",
        # The two smooth their trends differently, and edgeR shrinks its estimates of low counts.
        accuracy=0.05,
        share=0.9,
        new_process=True,
    ),
    Workload(
        "script_cells",
        "A script: negative binomial tests of 2,000 genes in 2,000 cells, from a sparse file",
        data.cells,
        (
            Engine("glmjax", partial(table, setup=ours(CELLS))),
            Engine("glmGamPoi", partial(table, setup=partial(r_script, script=CELLS_PEER)), "glmGamPoi", "peer"),
        ),
        (speedup(2),),
        label="Tests of 2,000 genes in 2,000 cells",
        accuracy=0.05,
        share=0.9,
        new_process=True,
    ),
)
