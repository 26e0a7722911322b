"""Fixed costs: a small fit, a new process, and a family typed by a user against the built-in one."""

import json
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Figure, Workload, options, slowdown, speedup
from benchmarks.workloads.large import estimates, glmjax_fit

SCRIPT = """
import json, sys
import pandas
csv, formula, options = sys.argv[1], sys.argv[2], json.loads(sys.argv[3])
frame = pandas.read_csv(csv)
{fit}
print(fit.summary())
print(json.dumps(dict(params=list(fit.params), bse=list(fit.bse))))
"""
GLMJAX = """
import glmjax as gj, jax.numpy as jnp
fit = gj.glm(formula, frame, {family}, **options)
"""
STATSMODELS = """
from statsmodels.genmod.families import Poisson
from statsmodels.genmod.generalized_linear_model import GLM
fit = GLM.from_formula(formula, frame, family=Poisson()).fit()
"""
BUILT_IN, TYPED = "glmjax built-in", "glmjax typed"
MOST_SMALL_CALLS = 1000


def new_formulas(d: Data) -> Iterator[tuple[str, Any]]:
    """The same model with other names in each call, so that no engine's cache of formulas can serve."""
    names = [{name: f"{name}{number}" for name in d["frame"]} for number in range(MOST_SMALL_CALLS)]
    return iter([("{y} ~ {g} + {x} + {z}".format(**each), d["frame"].rename(columns=each)) for each in names])


def glmjax_small(d: Data) -> Call:
    import glmjax as gj

    problems = new_formulas(d)
    return lambda tol: estimates(gj.glm(*next(problems), "poisson", **options(tol)))


def statsmodels_small(d: Data) -> Call:
    from statsmodels.genmod.families import Poisson
    from statsmodels.genmod.generalized_linear_model import GLM

    problems = new_formulas(d)

    def call(tol: float | None) -> Answer:
        fit = GLM.from_formula(*next(problems), family=Poisson()).fit(tol=tol)
        return {"params": fit.params, "bse": fit.bse}

    return call


def new_process(d: Data, fit: str) -> Call:
    """Each call starts Python, imports, reads the CSV file, fits and prints the summary."""

    def call(tol: float | None) -> Answer:
        command = [
            sys.executable,
            "-c",
            SCRIPT.format(fit=fit),
            d["csv"],
            d["formula"],
            json.dumps(options(tol)),
        ]
        return json.loads(subprocess.check_output(command).splitlines()[-1])

    return call


def typed(d: Data, family: str, response: str) -> Call:
    import jax.numpy as jnp

    import glmjax as gj

    textbook = {"poisson": lambda eta: jnp.exp(eta), "bernoulli": lambda eta: jnp.log(1 + jnp.exp(eta))}
    return glmjax_fit(d, gj.family(textbook[family]), response)


def naive(family: str, response: str, log_partition: str) -> Workload:
    return Workload(
        f"naive_{family}",
        f"`{log_partition}` typed by a user against the built-in family, 1,000,000 x 50",
        data.tall,
        (
            Engine(BUILT_IN, partial(glmjax_fit, family=family, response=response)),
            Engine(TYPED, partial(typed, family=family, response=response)),
        ),
        (slowdown(1.3, TYPED, BUILT_IN),),
    )


COLD_BUILT_IN = partial(new_process, fit=GLMJAX.format(family="'poisson'"))
COLD_TYPED = partial(new_process, fit=GLMJAX.format(family="gj.family(lambda eta: jnp.exp(eta))"))

WORKLOADS = (
    Workload(
        "small",
        "Poisson from a new formula in each call, 150 rows at any scale",
        data.small,
        (
            Engine("glmjax", glmjax_small),
            Engine("statsmodels", statsmodels_small, "statsmodels", "peer", LADDER),
        ),
        (speedup(1),),
        label="One small model from a formula",
        fewest_repeats=50,
    ),
    Workload(
        "cold",
        "A new process for each call: imports, the small fit and its summary",
        data.small,
        (
            Engine("glmjax", COLD_BUILT_IN),
            Engine("statsmodels", partial(new_process, fit=STATSMODELS), "statsmodels", "peer"),
        ),
        (speedup(0.5),),
        new_process=True,
    ),
    naive("poisson", "y", "jnp.exp(eta)"),
    naive("bernoulli", "success", "jnp.log(1 + jnp.exp(eta))"),
    Workload(
        "naive_first",
        "The small fit in a new process for each call, with `jnp.exp(eta)` typed by a user or built in",
        data.small,
        (Engine(BUILT_IN, COLD_BUILT_IN), Engine(TYPED, COLD_TYPED)),
        (Figure("time that preparing adds", (TYPED, BUILT_IN), lambda a, b: a.warm - b.warm, "s", at_most=1.5),),
        new_process=True,
    ),
)
