"""A run's results as Markdown."""

from typing import Any

from benchmarks.measure import BSE_ALLOWANCE

METHOD = """\
- Each engine runs alone in a process of its own, on the same seeded float64 data, already in the form
  that suits it best.
- Warm: the whole public call, best of {repeats} after one warm-up (of 50 for `small`).
- CPU: the processor time of that call, summed over its threads.
- First: that warm-up, with compilation and without imports.
- Ratio: the fastest peer's warm time over this engine's.
- Memory: the peak of the process's anonymous resident memory over all its calls, compilation included, less
  what it held after imports and inputs. It is sampled every 5 ms from /proc, and leaves out the file cache
  and a GPU's memory.
- Errors: the largest difference from a separate glmjax fit at a tighter tolerance, absolute for `params` and
  `alpha` and relative for `bse`, which is allowed {allowance} times the workload's accuracy.
  An engine with no `bse` error was timed without standard errors.
- Tolerance: a peer's own setting, at the loosest power of ten that reaches the workload's accuracy.
"""


def markdown(results: dict[str, Any]) -> str:
    """The headline figures, a table for each workload, and how they were measured."""
    measured = [workload for workload in results["workloads"] if "skipped" not in workload]
    headlines = [_headline(each["name"], figure) for each in measured for figure in each["figures"]]
    parts = ["# Benchmarks", f"`{results['command']}`, {results['date']}"]
    if results["scale"] != 1:
        parts.append(f"Sizes are {results['scale']:g} times those described; targets are for full size.")
    parts.append(_table(["Workload", "Figure", "Measured", "Target", "Met"], headlines))
    for workload in results["workloads"]:
        parts += [f"## {workload['name']}", *_details(workload)]
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items() if version)
    method = METHOD.format(repeats=results["repeats"], allowance=BSE_ALLOWANCE)
    parts += ["## Method", f"{method}- Hardware: {results['hardware']}.\n- Versions: {versions}."]
    return "\n\n".join(parts) + "\n"


def _headline(name: str, figure: dict[str, Any]) -> list[str]:
    unit = figure["unit"] if figure["unit"] == "x" else " " + figure["unit"]
    bounds = {"at least": figure["at_least"], "at most": figure["at_most"]}
    target = "".join(f"{words} {bound:g}{unit}" for words, bound in bounds.items() if bound is not None)
    met = {True: "yes", False: "NO", None: ""}[figure["met"]]
    return [name, figure["label"], _number(figure["value"], unit) or "not measured", target, met]


def _details(workload: dict[str, Any]) -> list[str]:
    if "skipped" in workload:
        return [f"Skipped: {workload['skipped']}."]
    checked = any(row["errors"] for row in workload["rows"])
    check = f"Answers must agree to {workload['accuracy']:g}." if checked else "Answers were not compared."
    if checked and workload["share"] < 1:
        check += f" The check and the errors shown cover the closest {workload['share']:.0%} of the values."
    rows = [
        [
            row["engine"],
            _number(row["warm"], " s"),
            _number(row["cpu"], " s"),
            _number(row["ratio"], "x"),
            _number(row["first"], " s"),
            "" if row["memory"] is None else f"{row['memory']:.0f} MB",
            f"{row['tolerance']:g}" if row["tolerance"] else "default" * bool(row["warm"]),
            ", ".join(f"{name} {error:.0e}" for name, error in (row["errors"] or {}).items()),
            row["status"],
        ]
        for row in workload["rows"]
    ]
    header = ["Engine", "Warm", "CPU", "Ratio", "First", "Memory", "Tolerance", "Errors", "Status"]
    return [f"{workload['description']}. {check}", _table(header, rows)]


def _number(value: float | None, unit: str) -> str:
    return "" if value is None else f"{float(f'{value:.3g}'):g}{unit}"


def _table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    lines = [header, ["-" * width for width in widths], *rows]
    return "\n".join("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines)
