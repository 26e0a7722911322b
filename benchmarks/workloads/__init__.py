"""Every workload by name. Engines import their library in `setup`, so a process holds only its own."""

from benchmarks.spec import Workload
from benchmarks.workloads import absorbed, batches, gpu, joint, large, latency, scaling, scans, scripts

WORKLOADS = {
    each.name: each
    for module in (scripts, large, absorbed, joint, batches, latency, scaling, scans, gpu)
    for each in module.WORKLOADS
}
GROUPS = {group: [name for name in WORKLOADS if name.startswith(group)] for group in ("script", "naive", "growth")}


def select(names: list[str], only: str | None = None) -> list[Workload]:
    """The named workloads and groups (all, if none is named) that have an engine whose name starts so."""
    expanded = dict.fromkeys(member for name in names or WORKLOADS for member in GROUPS.get(name, [name]))
    if unknown := [name for name in expanded if name not in WORKLOADS]:
        raise ValueError(f"unknown workload {unknown[0]!r}: choose from {', '.join([*WORKLOADS, *GROUPS])}")
    named = [WORKLOADS[name] for name in expanded]
    chosen = [each for each in named if any(engine.name.startswith(only or "") for engine in each.engines)]
    if not chosen:
        engines = dict.fromkeys(engine.name for each in named for engine in each.engines)
        raise ValueError(f"no engine's name starts with {only!r}: choose from {', '.join(engines)}")
    return chosen
