"""Compiled programs, kept in one table of bounded size so that they can be freed.

JAX keeps a program for as long as its jitted function lives. So each signature gets a jitted function of its own.
"""

import functools
from collections.abc import Callable
from enum import Enum
from typing import Any

import jax

from glmjax.runtime.caches import Cache
from glmjax.runtime.precision import is_traced

MOST_PROGRAMS = 256  # each takes some dozens of memory maps, of which Linux allows a process 65,530

# XLA's older code generator takes half the time. From JAX 0.11 there is no such choice.
_BRISK: dict[str, Any] = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
QUICK: dict[str, Any] = _BRISK | {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}


class Effort(Enum):
    """How much time the compiler may spend, for how much work there is to repay it."""

    LEAST = QUICK  # for a few values
    MODERATE = _BRISK  # for elementwise work, which runs about as fast as with more
    FULL = None


_programs: Cache[Callable[..., Any]] = Cache(MOST_PROGRAMS)


def compiled(function: Callable[..., Any], *, effort: Effort = Effort.FULL, static: int = 0) -> Callable[..., Any]:
    """`jax.jit` for positional arguments. Two calls with equal functions share their programs.

    Args:
        function: Must be hashable, and defined once: a new lambda is a new program.
        effort: With less than the full one, call it under `on_host`, or with traced arguments.
        static: How many of the leading arguments are static. Pass a family after them, or its programs outlive it.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args[static:])
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        # Only the outermost program can have compiler options.
        used = Effort.FULL if is_traced(leaves) else effort
        key = (function, used, args[:static], structure, shapes)
        program = _programs.get(key, lambda: _jit(function, args[:static], used))
        return program(*args[static:])

    return call


def quick_jit(function: Callable[..., Any], static: int = 0) -> Callable[..., Any]:
    """`compiled`, for a program on a few values."""
    return compiled(function, effort=Effort.LEAST, static=static)


def _jit(function: Callable[..., Any], static: tuple, effort: Effort) -> Callable[..., Any]:
    def program(*args: Any) -> Any:
        return function(*static, *args)

    named = static[0] if static and callable(static[0]) else function  # a mapped function says more than its map
    program.__name__ = getattr(named, "__name__", type(named).__name__)
    return jax.jit(program, compiler_options=effort.value)
