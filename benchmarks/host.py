"""Time what the host does around a GPU's kernels, without a card: `python -m benchmarks.host`.

The CPU poses as an accelerator with 80 GB, so that the plans are a GPU's. A first call runs its compiled programs, and
the timed calls get those results back at no cost. What is left is the work of Python and NumPy, as CPU time. Transfers
cost nothing here, so it is a lower bound on the time with a GPU.
"""

import argparse
import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import jax
import numpy as np

import glmjax as gj
from benchmarks import data
from benchmarks.workloads.gpu import placed
from benchmarks.workloads.large import estimates
from glmjax.runtime import compilation, devices

MEMORY = 80 * 2**30
REPEATS = 3


class Replay:
    """The results of each compiled program, in the order of its calls."""

    def __init__(self) -> None:
        self._jit = compilation._jit
        self._calls: list[list[int]] = []
        self._lock = threading.RLock()

    def jit(self, *arguments: Any) -> Callable[..., Any]:
        program = self._jit(*arguments)
        results: list[Any] = []
        made = [0]
        self._calls.append(made)

        def run(*inputs: Any) -> Any:
            if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(inputs)):
                return program(*inputs)
            with self._lock:
                if made[0] == len(results):
                    results.append(jax.block_until_ready(program(*inputs)))
                made[0] += 1
                return results[made[0] - 1]

        return run

    def rewind(self) -> None:
        for made in self._calls:
            made[0] = 0


@contextlib.contextmanager
def posing_as_gpu() -> Iterator[Replay]:
    replay = Replay()
    with (
        mock.patch.multiple(compilation, _jit=replay.jit, _programs=compilation.Cache(compilation.MOST_PROGRAMS)),
        mock.patch.object(devices, "is_cpu", lambda device: False),
        mock.patch.object(devices.Devices, "memory", MEMORY),
        mock.patch.object(devices.Devices, "put", lambda self, tree, axis=0: tree),
    ):
        yield replay


def host_seconds(call: Callable[[], Any]) -> tuple[float, float]:
    """The least CPU time of the fit, and of reading its results, among the calls after the first."""
    times = []
    with posing_as_gpu() as replay:
        for _ in range(1 + REPEATS):
            replay.rewind()
            start = time.process_time()
            fit = call()
            fitted = time.process_time()
            estimates(fit)
            times.append((fitted - start, time.process_time() - fitted))
    return tuple(np.min(times[1:], axis=0))


def batch(scale: float, folder: Path, place: Callable[[np.ndarray], Any]) -> Callable[[], Any]:
    d = data.batch(50 * scale, folder)
    return partial(gj.fit_many, d["X"], place(d["Y"]), "poisson")


def tall(scale: float, folder: Path) -> Callable[[], Any]:
    d = data.tall(10 * scale, folder, columns=10)
    return partial(gj.fit, placed(d["X"]), placed(d["y"]), "poisson")


JOBS: dict[str, tuple[str, Callable[[float, Path], Callable[[], Any]]]] = {
    "batch": ("1,000,000 Poisson models on 200 x 8, from a device's array", partial(batch, place=placed)),
    "batch_numpy": ("The same from NumPy", partial(batch, place=np.asarray)),
    "tall": ("Poisson, 10,000,000 x 10, from a device's arrays", tall),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.host", description=__doc__)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)} (default: all)")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the rows or the models (default: 1)")
    args = parser.parse_args()
    for chosen in args.jobs or JOBS:
        if chosen not in JOBS:
            parser.error(f"unknown job {chosen!r}")
        description, prepare = JOBS[chosen]
        fitting, reading = host_seconds(prepare(args.scale, Path()))
        print(f"{chosen}: {description}: {fitting:.3f} s, and {reading:.3f} s to read params and bse")
