"""What a workload is made of: seeded data, engines that fit them, and the figures to report."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

Data = dict[str, Any]
Answer = dict[str, Any]  # "params", and "bse" or "alpha" where the engine gives them
Call = Callable[[float | None], Answer]  # the timed call, given a tolerance (None: the engine's default)

LADDER = tuple(float(f"1e-{power}") for power in range(1, 17))  # the tolerances that a peer may be given


class Timing(NamedTuple):
    """The seconds that one call took."""

    wall: float
    cpu: float


@dataclass(frozen=True)
class Engine:
    """One way to fit a workload's data.

    Attributes:
        name: The label of its row.
        setup: Imports, puts the data in the engine's form and returns the call, none of which is timed.
            A string names such a function in `peers.R`.
        package: What must be installed for it to run.
        role: Ratios are taken to the fastest "peer". An "aside" is shown, but neither raced nor checked.
        tolerances: From loosest to tightest. The first that reaches the workload's accuracy is timed.
    """

    name: str
    setup: Callable[[Data], Call] | str
    package: str = "jax"
    role: Literal["ours", "peer", "aside"] = "ours"
    tolerances: tuple[float | None, ...] = (None,)

    @property
    def in_r(self) -> bool:
        """Whether its package is R's."""
        return isinstance(self.setup, str) or self.package in ("edgeR", "glmGamPoi")


@dataclass
class Row:
    """What was measured for one engine. Times are in seconds and memory in MB."""

    engine: str
    role: str
    status: str = "ok"
    tolerance: float | None = None
    warm: float | None = None
    cpu: float | None = None  # of the call that took `warm`, over all its threads and processes
    first: float | None = None
    ratio: float | None = None
    memory: float | None = None
    answer_size: float | None = None
    errors: dict[str, float] | None = None
    times: list[float] | None = None

    @property
    def failed(self) -> bool:
        """Whether the engine crashed or gave another answer than the reference."""
        return not self.status.startswith(("ok", "skipped"))


@dataclass(frozen=True)
class Figure:
    """A number taken from the rows of the named engines, and the bound that it should keep."""

    label: str
    engines: tuple[str, ...]
    formula: Callable[..., float | None]
    unit: str
    at_least: float | None = None
    at_most: float | None = None


@dataclass(frozen=True)
class Workload:
    """Engines to compare on the same data.

    Attributes:
        name: What the command line and the report call it.
        description: The model and its size at scale 1.
        data: Makes the data from the scale, and may write files into the folder that it is given.
        engines: The first gives the reference answer, in a run of its own at `reference_tolerance`.
        figures: The headline numbers.
        label: A few words for a newcomer, if the chart is to show it.
        accuracy: The largest error that counts as agreement; None where the engines fit different data.
        share: The share of the values that must be within the accuracy.
        reference_tolerance: Tighter than any that is timed.
        fewest_repeats: Raises the number of timed calls where one takes milliseconds.
        new_process: Whether each call starts a process, so that none is warm and memory is not seen.
        gpu: Whether it is skipped without a GPU.
    """

    name: str
    description: str
    data: Callable[[float, Path], Data]
    engines: tuple[Engine, ...]
    figures: tuple[Figure, ...]
    label: str | None = None
    accuracy: float | None = 1e-6
    share: float = 1.0
    reference_tolerance: float = 1e-10
    fewest_repeats: int = 1
    new_process: bool = False
    gpu: bool = False


def speedup(at_least: float, engine: str = "glmjax") -> Figure:
    """The fastest peer's time over the engine's."""
    return Figure("speed over the fastest peer", (engine,), lambda row: row.ratio, "x", at_least=at_least)


def memory(at_most: float, engine: str = "glmjax") -> Figure:
    """The engine's peak extra memory."""
    return Figure(f"extra memory of {engine}", (engine,), lambda row: row.memory, "MB", at_most=at_most)


def slowdown(at_most: float, engine: str, baseline: str) -> Figure:
    """One engine's time over another's."""
    label = f"time of {engine} over {baseline}"
    return Figure(label, (engine, baseline), lambda a, b: a.warm / b.warm, "x", at_most=at_most)


def options(tol: float | None) -> dict[str, Any]:
    """The keyword that sets glmjax's tolerance, or none for its default."""
    return {} if tol is None else {"tol": tol}
