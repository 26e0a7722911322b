"""Fits on a GPU. Every engine's time includes bringing its estimates back to the host."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.spec import LADDER, Answer, Call, Data, Engine, Figure, Workload, speedup
from benchmarks.workloads.batches import glmjax_many
from benchmarks.workloads.large import glmjax_fit

FROM_NUMPY = "glmjax from NumPy"


def placed(values: np.ndarray) -> Any:
    """The array on JAX's default device, in its own precision."""
    import jax

    with jax.enable_x64(True):
        return jax.device_put(values).block_until_ready()


def on_device(d: Data, setup: Callable[[Data], Call]) -> Call:
    return setup(d | {name: placed(d[name]) for name in ("X", "y", "Y") if name in d})


def torch_newton(d: Data) -> Call:
    """Full Newton steps for all models at once, until the largest step is under the tolerance."""
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    X = torch.tensor(np.c_[np.ones(len(d["X"])), d["X"]], device=device)
    Y = torch.tensor(np.ascontiguousarray(d["Y"].T), device=device)
    p = X.shape[1]

    def call(tol: float | None) -> Answer:
        products = (X[:, :, None] * X[:, None, :]).flatten(1)
        params = torch.log(Y + 0.5) @ torch.linalg.pinv(X).T
        for _ in range(50):
            mean = torch.exp(params @ X.T)
            factor = torch.linalg.cholesky((mean @ products).view(-1, p, p))
            step = torch.cholesky_solve(((Y - mean) @ X)[:, :, None], factor)[:, :, 0]
            params += step
            if step.abs().max() < tol:
                break
        bse = torch.cholesky_inverse(factor).diagonal(dim1=1, dim2=2).sqrt()
        return {"params": params.cpu().numpy(), "bse": bse.cpu().numpy()}

    return call


def seconds(at_most: float, engine: str) -> Figure:
    return Figure(f"time of {engine}", (engine,), lambda row: row.warm, "s", at_most=at_most)


WORKLOADS = (
    Workload(
        "gpu_batch",
        "Poisson, 1,000,000 responses on a shared 200 x 8 design, from device arrays unless named otherwise",
        lambda scale, folder: data.batch(50 * scale, folder),
        (
            Engine("glmjax", partial(on_device, setup=glmjax_many)),
            Engine(FROM_NUMPY, glmjax_many),
            Engine("PyTorch Newton", torch_newton, "torch", "peer", LADDER),
        ),
        (speedup(3), seconds(0.25, "glmjax"), seconds(1, FROM_NUMPY)),
        gpu=True,
    ),
    Workload(
        "gpu_tall",
        "Poisson, 10,000,000 x 100, from device arrays",
        lambda scale, folder: data.tall(10 * scale, folder, columns=100),
        (Engine("glmjax", partial(on_device, setup=glmjax_fit)),),
        (seconds(0.25, "glmjax"),),
        gpu=True,
    ),
)
