"""The process in which one Python engine runs. `peers.R` does the same for an R engine.

It says "ready" once its imports and inputs are in memory. For each line of JSON that it then reads, it
makes the calls asked for, saves the last answer and replies with the wall and CPU time of each.
"""

import contextlib
import json
import pickle
import resource
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.workloads import WORKLOADS


def _clocks() -> np.ndarray:
    """Wall time, and the CPU time of this process and of those that it has waited for."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return np.array([time.perf_counter(), time.process_time() + children.ru_utime + children.ru_stime])


def serve(workload: str, engine: str, folder: Path) -> None:
    """Answer requests until standard input closes."""
    replies = sys.stdout
    (setup,) = (each.setup for each in WORKLOADS[workload].engines if each.name == engine)
    assert callable(setup)
    with contextlib.redirect_stdout(sys.stderr), open(folder / "data.pickle", "rb") as file:
        call = setup(pickle.load(file))
        print(json.dumps("ready"), file=replies, flush=True)
        for request in map(json.loads, sys.stdin):
            times = []
            for _ in range(request["calls"]):
                answer = None  # so that two answers never count towards the peak
                start = _clocks()
                answer = call(request["tolerance"])
                times.append((_clocks() - start).tolist())
            assert answer is not None
            for name, values in answer.items():
                np.ascontiguousarray(values, dtype=np.float64).tofile(folder / f"answer.{name}")
            print(json.dumps(times), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], sys.argv[2], Path(sys.argv[3]))
