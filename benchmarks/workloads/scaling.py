"""How time and memory grow with the data, and data that stay on disk."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks import data
from benchmarks.spec import Call, Data, Engine, Figure, Row, Workload, memory, options, slowdown
from benchmarks.workloads.batches import glmjax_many
from benchmarks.workloads.large import estimates, glmjax_fit

FULL, TENTH = "glmjax full", "glmjax tenth"


def tenth_of_rows(d: Data) -> Call:
    rows = len(d["y"]) // 10
    return glmjax_fit({"X": d["X"][:rows], "y": d["y"][:rows]})


def tenth_of_responses(d: Data) -> Call:
    return glmjax_many(d | {"Y": d["Y"][:, : d["Y"].shape[1] // 10].copy()})


def working_memory(row: Row) -> float | None:
    """Extra memory less the coefficients and standard errors returned."""
    return None if row.memory is None or row.answer_size is None else row.memory - row.answer_size


def from_npy(d: Data, load: Callable[..., np.ndarray]) -> Call:
    return glmjax_fit({"X": load(d["npy"]), "y": d["y"]})


def from_parquet(d: Data) -> Call:
    import pyarrow.dataset

    import glmjax as gj

    dataset, formula = pyarrow.dataset.dataset(d["parquet"]), "y ~ " + " + ".join(d["names"])
    return lambda tol: estimates(gj.glm(formula, dataset, "poisson", **options(tol)))


WORKLOADS = (
    Workload(
        "growth_tall",
        "Poisson, 1,000,000 x 50, against its first 100,000 rows",
        data.tall,
        (Engine(FULL, glmjax_fit), Engine(TENTH, tenth_of_rows)),
        (slowdown(11, FULL, TENTH),),
        accuracy=None,
    ),
    Workload(
        "growth_batch",
        "Poisson, 200,000 responses on a shared 200 x 8 design, against the first 20,000",
        lambda scale, folder: data.batch(10 * scale, folder),
        (Engine(FULL, glmjax_many), Engine(TENTH, tenth_of_responses)),
        (
            slowdown(11, FULL, TENTH),
            *(Figure(f"working memory of {name}", (name,), working_memory, "MB") for name in (TENTH, FULL)),
        ),
        accuracy=None,
    ),
    Workload(
        "streamed",
        "Poisson, 10,000,000 x 50 (4 GB), from a numpy.memmap and from a Parquet dataset",
        data.on_disk,
        (
            Engine("glmjax in memory", partial(from_npy, load=np.load)),
            Engine("glmjax memmap", partial(from_npy, load=partial(np.load, mmap_mode="r"))),
            Engine("glmjax Parquet", from_parquet, "pyarrow"),
        ),
        (memory(1000, "glmjax memmap"), memory(1000, "glmjax Parquet")),
        accuracy=1e-8,
    ),
)
