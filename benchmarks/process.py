"""Starts an engine's process, asks it for calls and watches its memory from outside."""

import contextlib
import json
import os
import pickle
import select
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.spec import Answer, Engine, Timing

ROOT = Path(__file__).parent.parent
SAMPLE_SECONDS = 0.005


class EngineError(RuntimeError):
    """An engine's process ended without an answer."""


class Worker:
    """A running engine, with its imports and inputs in memory."""

    def __init__(self, process: subprocess.Popen[str], folder: Path) -> None:
        self.process, self.folder = process, folder
        self.peak = 0.0
        self._reply()
        self.baseline = self.peak = self._anonymous_megabytes()

    def call(self, tolerance: float | None, calls: int = 1) -> tuple[list[Timing], Answer]:
        """Return the seconds that each call took and the last answer, flattened."""
        print(json.dumps({"tolerance": tolerance, "calls": calls}), file=self.process.stdin, flush=True)
        times = [Timing(*pair) for pair in self._reply()]
        answer = {}
        for file in sorted(self.folder.glob("answer.*")):
            answer[file.suffix[1:]] = np.fromfile(file)
            file.unlink()
        return times, answer

    @property
    def extra_memory(self) -> float | None:
        """The peak in MB above what the imports and inputs take; None where there is no /proc."""
        return self.peak - self.baseline if self.baseline else None

    def _reply(self) -> Any:
        replies = self.process.stdout
        assert replies is not None
        while not select.select([replies], [], [], SAMPLE_SECONDS)[0]:
            self.peak = max(self.peak, self._anonymous_megabytes())
        if line := replies.readline():
            return json.loads(line)
        raise EngineError(f"exit status {self.process.wait()}")

    def _anonymous_megabytes(self) -> float:
        # Resident pages less those backed by a file, so that a mapped file's cache does not count.
        statm = Path(f"/proc/{self.process.pid}/statm")
        if not statm.exists():
            return 0.0
        _, resident, of_files = map(int, statm.read_text().split()[:3])
        return (resident - of_files) * os.sysconf("SC_PAGE_SIZE") / 1e6


@contextlib.contextmanager
def start(workload: str, engine: Engine, folder: Path) -> Iterator[Worker]:
    """Run the engine in a new process on the data saved in the folder."""
    command = _command(workload, engine, folder)
    # A cache of compiled programs would hide the cost of a first call.
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
    pipe = subprocess.PIPE
    with subprocess.Popen(command, cwd=ROOT, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        yield Worker(process, folder)


def _command(workload: str, engine: Engine, folder: Path) -> list[str]:
    if callable(engine.setup):
        return [sys.executable, "-m", "benchmarks.worker", workload, engine.name, str(folder)]
    # R cannot read the pickle, so it gets the same arrays as raw doubles.
    arrays = pickle.loads((folder / "data.pickle").read_bytes())
    for name, values in arrays.items():
        values.tofile(folder / f"input.{name}")
    (folder / "shapes.json").write_text(json.dumps({name: values.shape for name, values in arrays.items()}))
    return ["Rscript", str(ROOT / "benchmarks" / "peers.R"), engine.setup, str(folder)]
