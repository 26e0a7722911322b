"""What is compiled or remembered for a family is bounded, and is freed with the family."""

import gc
import subprocess
import sys
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import glmjax as gj
from glmjax.runtime.caches import RECENT_OWNERS, Cache


class Value:
    """Something that a weak reference can watch."""


def make_newer_families(cache):
    """Outlive the owners that are kept for being recent, and cause a miss, at which entries are dropped."""
    for _ in range(RECENT_OWNERS):
        gj.family(lambda eta: eta**2)
    gc.collect()
    cache.get(object(), Value)


def run_script(script):
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr


def test_a_full_cache_drops_the_least_recently_used():
    cache = Cache(2)
    values = {key: weakref.ref(cache.get(key, Value)) for key in "abac"}
    assert [key for key, value in values.items() if value() is not None] == ["a", "c"]


@pytest.mark.parametrize(
    "derive",
    [lambda family: family(size=3), lambda family: jax.tree.map(np.negative, family(size=3))],
    ids=["bound", "mapped"],
)
def test_an_entry_lasts_as_long_as_any_family_with_its_facts(derive):
    cache = Cache(8)
    derived = derive(gj.family(lambda eta, size: size * jnp.exp(eta)))
    value = weakref.ref(cache.get(("program", jax.tree.structure([{"family": derived}])), Value))
    make_newer_families(cache)
    assert value() is not None
    del derived
    make_newer_families(cache)
    assert value() is None


def test_a_loop_that_makes_an_equal_family_compiles_once(compilations):
    def A(eta):
        return jnp.exp(eta)

    gj.family(A).mean(0.0)
    gc.collect()
    Cache(1).get("a miss", Value)
    with compilations() as programs:
        assert gj.family(A).mean(0.0) == 1
    assert programs == []


def test_the_table_of_programs_is_bounded():
    run_script("""
import weakref, numpy as np
from glmjax.runtime.compilation import MOST_PROGRAMS, quick_jit
functions = []
for k in range(MOST_PROGRAMS + 3):
    function = lambda x: x + 1
    assert quick_jit(function)(np.float32(k)) == k + 1
    functions.append(weakref.ref(function))
import gc; gc.collect()
assert [reference() is None for reference in functions] == [True] * 3 + [False] * MOST_PROGRAMS
""")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_memory_maps_of_deleted_families_are_freed():
    run_script("""
import gc, pathlib, jax.numpy as jnp, glmjax as gj
maps = []
for _ in range(7):
    family = gj.family(lambda eta: jnp.exp(eta), shortcuts={"log": lambda lp: lp})
    family.check(), family.deviance(2.0, 0.0), family.cdf(2.0, 0.0)
    gc.collect()
    maps.append(pathlib.Path("/proc/self/maps").read_text().count("\\n"))
for_one_family = maps[1] - maps[0]
assert maps[-1] - maps[2] < for_one_family / 2, maps
""")
