"""Compiles small programs without optimising them, which would take longer than it could ever save."""

from collections.abc import Callable
from typing import Any

import jax

QUICK: dict[str, Any] = {"xla_backend_optimization_level": 0, "xla_llvm_disable_expensive_passes": True}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False  # a third of the time; later versions have no such choice


def quick_jit(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """`jax.jit` for a program on a few values. It cannot be called from inside another trace."""
    return jax.jit(function, compiler_options=QUICK, **options)
