"""Count the kernels and the memory traffic of glmjax's programs on an H100, without a card.

XLA's GPU compiler needs only a description of the device. Install `jax-cuda13-plugin`, `jax-cuda13-pjrt` and
`nvidia-cuda-nvcc`, and run `JAX_PLATFORMS=cpu python -m benchmarks.kernels`. Nothing is run or autotuned, so these are
counts and not times. Traffic is the size of each kernel's operands and results, which is an upper bound.
"""

import argparse
import math
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np

import glmjax as gj
from glmjax.runtime import compilation

# From NVIDIA's data sheet of the H100 SXM, in the fields of XLA's GpuTargetConfigProto.
H100 = {
    "threads_per_block_limit": 1024,
    "threads_per_warp": 32,
    "threads_per_core_limit": 2048,
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_core_limit": 2**16,
    "registers_per_block_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_350 * 10**9,
    "cuda_compute_capability": "{ major: 9 }",
}
KERNELS = ("fusion", "custom-call", "copy", "sort")
INSTRUCTION = re.compile(
    r"\s*(?:ROOT )?%(?P<name>\S+) = (?P<type>.*?) (?P<op>[a-z][\w-]*)\((?P<inputs>[^)]*)\)(?P<rest>.*)"
)


class Count(NamedTuple):
    """One computation: the whole program, one turn of a loop, or one branch."""

    label: str
    depth: int
    kernels: int
    traffic: int  # bytes


def count(text: str) -> list[Count]:
    """The computations of an optimised HLO module, each followed by those that it calls."""
    computations: dict[str, list[re.Match]] = {}
    for line in text.splitlines():
        if head := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
            current = computations.setdefault("" if head[1] else head[2], [])
        elif instruction := INSTRUCTION.match(line):
            current.append(instruction)

    def visit(name: str, label: str, depth: int) -> Iterator[Count]:
        sizes = {each["name"]: _bytes(each["type"]) for each in computations[name]}
        kernels = [each for each in computations[name] if each["op"] in KERNELS]
        touched = [name for each in kernels for name in (each["name"], *re.findall(r"%([^\s,]+)", each["inputs"]))]
        yield Count(label, depth, len(kernels), sum(sizes[name] for name in touched))
        for each in computations[name]:
            for callee, kind in _callees(each):
                yield from visit(callee, kind, depth + 1)

    return list(visit("", "outside any loop", 0))


def _bytes(hlo_type: str) -> int:
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", hlo_type)
    return sum(int(bits or 8) // 8 * math.prod(map(int, re.findall(r"\d+", shape))) for bits, shape in arrays)


def _callees(instruction: re.Match) -> list[tuple[str, str]]:
    attributes = instruction["rest"].split(", metadata=")[0]
    if instruction["op"] == "while":
        turns = re.search(r'"known_trip_count":\{"n":"(\d+)"', instruction["rest"])
        label = f"each of {turns[1]} turns" if turns else "each turn of a loop whose end the host reads"
        return [(body, label) for body in re.findall(r"body=%([^\s,]+)", attributes)]
    if instruction["op"] in ("conditional", "call"):
        label = "a branch" if instruction["op"] == "conditional" else "a call"
        return [(name, label) for name in re.findall(r"%([^\s,}]+)", attributes)]
    return []


def recorded(name: str, call: Callable[[], object]) -> tuple[Callable[..., Any], tuple]:
    """The program of this name that a public call runs on the CPU, and its first arguments."""
    found = []
    jit = compilation._jit

    def recording(function: Callable[..., Any], static: tuple, effort: compilation.Effort) -> Callable[..., Any]:
        program = jit(function, static, effort)

        def run(*arguments: Any) -> Any:
            if program.__name__ == name:
                found.append((partial(function, *static), arguments))
            return program(*arguments)

        return run

    with mock.patch.multiple(compilation, _jit=recording, _programs=compilation.Cache(compilation.MOST_PROGRAMS)):
        call()
    return found[0]


def for_h100(function: Callable[..., Any], arguments: tuple, enlarged: slice, length: int) -> str:
    """The optimised HLO, with a first axis of this `length` in the arguments `enlarged`."""
    from jax.experimental import topologies

    fields = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'gpu_device_info {{ {fields} }} platform_name: "CUDA" runtime_version {{ major: 13 }}'
    target += ' dnn_version_info { major: 9 } device_description_str: "NVIDIA H100"'
    (card,) = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices

    def on_card(is_enlarged: bool, leaf: Any) -> Any:
        shape = (length, *leaf.shape[1:]) if is_enlarged else np.shape(leaf)
        return jax.ShapeDtypeStruct(
            shape, jax.numpy.result_type(leaf), sharding=jax.sharding.SingleDeviceSharding(card)
        )

    chosen = range(len(arguments))[enlarged]
    with jax.enable_x64(True):
        placed = [jax.tree.map(partial(on_card, i in chosen), each) for i, each in enumerate(arguments)]
        return jax.jit(function).lower(*placed).compile().as_text() or ""


def batch(columns: int, models: int, **options: Any) -> str:
    rng = np.random.default_rng(0)
    X, Y = rng.normal(size=(200, columns - 1)), 1.0 * rng.poisson(3, (200, 12_000 if columns <= 16 else 16))
    return for_h100(*recorded("fit_compiled", lambda: gj.fit_many(X, Y, "poisson", **options)), slice(1, 3), models)


def scan(program: str) -> str:
    rng = np.random.default_rng(0)
    fit = gj.fit(rng.normal(size=(10_000, 10)), rng.random(10_000) < 0.3, "bernoulli")
    return for_h100(*recorded(program, lambda: gj.scan(fit, rng.integers(3, size=(10_000, 4)))), slice(1, None), 1024)


def tall() -> str:
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20_000, 100)), rng.poisson(3, 20_000)
    return for_h100(*recorded("block_sums", lambda: gj.fit(X, y, "poisson")), slice(1), 2**18)


PROGRAMS: dict[str, tuple[str, Callable[[], str]]] = {
    "batch": ("262,144 Poisson models on 200 x 8", partial(batch, 8, 2**18)),
    "batch_wide": ("16,384 Poisson models on 200 x 60", partial(batch, 60, 2**14)),
    "batch_lasso": ("16,384 Poisson lassos on 200 x 20", partial(batch, 20, 2**14, penalty=gj.ElasticNet(0.05))),
    "scan": ("Refits of 1,024 columns, on 10,000 x 10", partial(scan, "by_likelihood")),
    "tall": ("A pass with the Hessian over 262,144 x 100", tall),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=f"any of {', '.join(PROGRAMS)} (default: all)")
    for chosen in parser.parse_args().programs or PROGRAMS:
        if chosen not in PROGRAMS:
            parser.error(f"unknown program {chosen!r}")
        description, compile_it = PROGRAMS[chosen]
        print(f"{chosen}: {description}")
        for each in count(compile_it()):
            print(f"{'  ' * (each.depth + 1)}{each.label}: {each.kernels} kernels, {each.traffic / 1e6:,.0f} MB")
