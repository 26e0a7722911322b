"""The hardware and the versions that a run used."""

import functools
import importlib.metadata
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.process import ROOT
from benchmarks.spec import Engine


def version(engine: Engine) -> str | None:
    """The version of the package that the engine needs, or None if it is not installed."""
    if engine.in_r:
        return _output("Rscript", "-e", f'cat(format(packageVersion("{engine.package}")))')
    if engine.package == "plink2":
        return _output("plink2", "--version")
    try:
        return importlib.metadata.version(engine.package)
    except importlib.metadata.PackageNotFoundError:
        return None


def versions(engines: list[Engine]) -> dict[str, str | None]:
    """The versions of glmjax (its commit), of what it runs on and of the engines' packages."""
    found = {"glmjax": _output("git", "describe", "--always", "--dirty"), "Python": platform.python_version()}
    found |= {name: importlib.metadata.version(name) for name in ("jax", "numpy", "scipy", "pandas")}
    if any(engine.in_r for engine in engines):
        found["R"] = _output("Rscript", "-e", "cat(format(getRversion()))")
    return found | {engine.package: version(engine) for engine in engines}


def gpu() -> str | None:
    """The GPU that JAX uses. Another process asks, so that this one holds none of its memory."""
    script = "import jax; device = jax.devices()[0]; print(device.device_kind * (device.platform == 'gpu'))"
    return _output(sys.executable, "-c", script)


def hardware() -> str:
    """The processor, cores, memory, system and GPU in one line."""
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    gigabytes = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 1e9
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {gigabytes:.0f} GB, {platform.system()}, {gpu() or 'no GPU'}"


@functools.cache
def _output(*command: str) -> str | None:
    if shutil.which(command[0]) is None:
        return None
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip() or None
