"""Compiled programs, kept in one table of bounded size so that they can be freed.

JAX keeps a program for as long as its jitted function lives. So each signature gets a jitted function of its own.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax

from glmjax.runtime.caches import Cache
from glmjax.runtime.precision import is_traced

MOST_PROGRAMS = 256  # each takes some dozens of memory maps, of which Linux allows a process 65,530

QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False  # a third of the time; later versions have no such choice

_programs: Cache[Callable[..., Any]] = Cache(MOST_PROGRAMS)


def compiled(function: Callable[..., Any], *, quick: bool = False, static: int = 0) -> Callable[..., Any]:
    """`jax.jit` for positional arguments. Two calls with equal functions share their programs.

    Args:
        function: Must be hashable, and defined once: a new lambda is a new program.
        quick: Skip the optimiser, which on a few values would take longer than it could ever save.
        static: How many of the leading arguments are static. Pass a family after them, or its programs outlive it.
    """

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        leaves, structure = jax.tree.flatten(args[static:])
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        # Only the outermost program can have compiler options.
        is_quick = quick and not is_traced(leaves)
        key = (function, is_quick, args[:static], structure, shapes)
        program = _programs.get(key, lambda: _jit(function, args[:static], is_quick))
        return program(*args[static:])

    return call


def quick_jit(function: Callable[..., Any], static: int = 0) -> Callable[..., Any]:
    """`compiled`, for a program on a few values."""
    return compiled(function, quick=True, static=static)


def _jit(function: Callable[..., Any], static: tuple, quick: bool) -> Callable[..., Any]:
    def program(*args: Any) -> Any:
        return function(*static, *args)

    named = static[0] if static and callable(static[0]) else function  # a mapped function says more than its map
    program.__name__ = getattr(named, "__name__", type(named).__name__)
    return jax.jit(program, compiler_options=QUICK if quick else None)
