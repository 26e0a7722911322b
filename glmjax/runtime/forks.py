"""Refuses to run in a process that was forked after JAX had started, where its threads are gone and it would hang."""

import os

from jax._src.xla_bridge import backends_are_initialized

_started_before_fork = False
_forked_after_start = False


def refuse_forked() -> None:
    """Raise if JAX cannot run in this process."""
    if _forked_after_start:
        raise RuntimeError(
            "This process was forked after JAX had run, and JAX would hang in it. Start workers with spawn, as in "
            'multiprocessing.get_context("spawn").Pool(), or fit all the models in one call of gj.fit_many.'
        )


def _before_fork() -> None:
    # Asked in the parent: it takes a lock that a thread lost in the fork could be holding.
    global _started_before_fork
    _started_before_fork = backends_are_initialized()


def _in_child() -> None:
    global _forked_after_start
    _forked_after_start = _started_before_fork


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
