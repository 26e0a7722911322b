"""Runs a workload's engines one at a time, and checks their answers against a reference."""

import dataclasses
import pickle
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import machine
from benchmarks.process import EngineError, start
from benchmarks.spec import Answer, Engine, Figure, Row, Workload

# IRLS takes its standard errors from the weights of the step before the last, and is not charged another.
BSE_ALLOWANCE = 100


def run(workload: Workload, scale: float, repeats: int, only: str | None = None) -> dict[str, Any]:
    """Measure the workload. With `only`, run the engines whose names start so, and check no answers."""
    engines = [engine for engine in workload.engines if engine.name.startswith(only or "")]
    rows, reference = [], None
    with tempfile.TemporaryDirectory(prefix="glmjax-benchmark-") as name:
        folder = Path(name)
        with open(folder / "data.pickle", "wb") as file:
            pickle.dump(workload.data(scale, folder), file, protocol=5)
        # A ladder of tolerances cannot be climbed without the reference, even for one engine.
        if workload.accuracy and (only is None or any(len(each.tolerances) > 1 for each in engines)):
            try:
                with start(workload.name, workload.engines[0], folder) as worker:
                    _, reference = worker.call(workload.reference_tolerance)
            except EngineError as error:
                rows.append(Row("reference", "aside", f"FAILED: {error}"))
        for engine in engines:
            print(f"{workload.name}: {engine.name}", file=sys.stderr)
            try:
                rows.append(_measure(workload, engine, folder, repeats, reference))
            except EngineError as error:
                rows.append(Row(engine.name, engine.role, f"FAILED: {error}"))
    return summarise(workload, rows)


def summarise(workload: Workload, rows: list[Row]) -> dict[str, Any]:
    """Add the ratios and figures, to which an engine that failed or disagreed contributes nothing."""
    good = {row.engine: row for row in rows if row.status == "ok"}
    peers = {row.engine: row.warm for row in good.values() if row.role == "peer" and row.warm}
    fastest = min(peers, key=peers.__getitem__, default=None)
    for row in good.values():
        row.ratio = peers[fastest] / row.warm if fastest and row.warm else None
    return {
        "name": workload.name,
        "description": workload.description,
        "accuracy": workload.accuracy,
        "share": workload.share,
        "fastest_peer": fastest,
        "failed": any(row.failed for row in rows),
        "rows": [dataclasses.asdict(row) for row in rows],
        "figures": [_evaluate(figure, good) for figure in workload.figures],
    }


def errors(answer: Answer, reference: Answer, share: float = 1.0) -> dict[str, float]:
    """For each part of an answer, the error that this share of its values keep: relative for `bse`."""
    found = {}
    for name, values in answer.items():
        if name not in reference or values.shape != reference[name].shape:
            found[name] = np.inf
        else:
            error = np.abs(values - reference[name]) / (reference[name] if name == "bse" else 1)
            found[name] = float(np.quantile(error, share)) if np.isfinite(error).all() else np.inf
    return found


def agrees(found: dict[str, float], accuracy: float) -> bool:
    """Whether there are coefficients, and every error is within the accuracy."""
    limits = {"bse": BSE_ALLOWANCE * accuracy}
    return "params" in found and all(error <= limits.get(name, accuracy) for name, error in found.items())


def _measure(workload: Workload, engine: Engine, folder: Path, repeats: int, reference: Answer | None) -> Row:
    row = Row(engine.name, engine.role)
    if machine.version(engine) is None:
        row.status = f"skipped: {engine.package} is not installed"
        return row
    row.tolerance = _loosest_tolerance(workload, engine, folder, reference)
    with start(workload.name, engine, folder) as worker:
        times, answer = worker.call(row.tolerance, 1 + max(repeats, workload.fewest_repeats))
    row.times = [each.wall for each in times]
    row.warm, row.cpu = min(times[1:])
    if not workload.new_process:
        row.first, row.memory = times[0].wall, worker.extra_memory
    row.answer_size = sum(values.nbytes for values in answer.values()) / 1e6
    if reference and workload.accuracy:
        row.errors = errors(answer, reference, workload.share)
        if engine.role != "aside" and not agrees(row.errors, workload.accuracy):
            row.status = "DISAGREES"
    return row


def _loosest_tolerance(workload: Workload, engine: Engine, folder: Path, reference: Answer | None) -> float | None:
    *looser, tightest = engine.tolerances
    if looser and reference and workload.accuracy:
        # In a process of its own, which leaves the timed one a true first call.
        with start(workload.name, engine, folder) as worker:
            for tolerance in looser:
                if agrees(errors(worker.call(tolerance)[1], reference, workload.share), workload.accuracy):
                    return tolerance
    return tightest


def _evaluate(figure: Figure, rows: dict[str, Row]) -> dict[str, Any]:
    value = met = None
    if all(name in rows for name in figure.engines):
        value = figure.formula(*(rows[name] for name in figure.engines))
    if value is not None and figure.at_least is not None:
        met = value >= figure.at_least
    if value is not None and figure.at_most is not None:
        met = value <= figure.at_most
    bounds = {"at_least": figure.at_least, "at_most": figure.at_most}
    return {"label": figure.label, "value": value, "unit": figure.unit, "met": met} | bounds
