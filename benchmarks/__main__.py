"""Run workloads beside the peers, check that the answers agree, and print and save the figures.

The command fails if an engine crashes or disagrees. A missed target is only reported.
"""

import argparse
import compileall
import datetime
import json
import shlex
import sys
from pathlib import Path
from typing import Any

from benchmarks import machine, measure, report
from benchmarks.workloads import GROUPS, WORKLOADS, select


def main(argv: list[str]) -> int:
    """Run the command and return its exit status."""
    parser = _parser()
    args = parser.parse_args(argv)
    if args.scale <= 0 or args.repeats < 1:
        parser.error("--scale and --repeats must be positive")
    try:
        workloads = select(args.workloads, args.only)
    except ValueError as error:
        parser.error(str(error))
    # pip compiles the peers' modules when it installs them; a checkout's must not be timed doing that.
    compileall.compile_dir(Path(__file__).parents[1] / "glmjax", quiet=2)
    now = datetime.datetime.now()
    results: dict[str, Any] = {
        "command": shlex.join(["python", "-m", "benchmarks", *argv]),
        "date": f"{now:%Y-%m-%d}",
        "scale": args.scale,
        "repeats": args.repeats,
        "hardware": machine.hardware(),
        "versions": machine.versions([engine for each in workloads for engine in each.engines]),
        "workloads": [],
    }
    args.output.mkdir(parents=True, exist_ok=True)
    saved = args.output / f"{now:%Y%m%d-%H%M%S}.json"
    for workload in workloads:
        if workload.gpu and not (machine.gpu() or args.without_gpu):
            results["workloads"].append({"name": workload.name, "skipped": "JAX finds no GPU"})
        else:
            results["workloads"].append(measure.run(workload, args.scale, args.repeats, args.only))
        # Saved after each workload, so that an interrupted run keeps what it measured.
        saved.write_text(json.dumps(results, indent=1))
        saved.with_suffix(".md").write_text(report.markdown(results))
    print(report.markdown(results))
    print(f"Saved {saved} and {saved.with_suffix('.md')}", file=sys.stderr)
    return int(any(workload.get("failed") for workload in results["workloads"]))


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    names = ", ".join([*WORKLOADS, *GROUPS])
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {names} (default: all)")
    add("--scale", type=float, default=1.0, help="multiplies the rows, or a batch's responses (default: 1)")
    add("--repeats", type=int, default=3, help="timed calls after the warm-up; the best counts (default: 3)")
    add("--only", metavar="ENGINE", help="run only engines whose names start so, such as glmjax")
    add("--without-gpu", action="store_true", help="run the GPU workloads even on a CPU; use a small --scale")
    add("--output", type=Path, default=Path(__file__).parent / "results", help="the folder to save in")
    return parser


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
