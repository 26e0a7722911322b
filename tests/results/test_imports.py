"""A script waits for every module that it imports."""

import subprocess
import sys

SCRIPT = """
import sys
import glmjax as gj
print(gj.fit([0.0, 0.0, 1.0, 1.0], [1, 3, 4, 8], "poisson").summary(), file=sys.stderr)
print(*sys.modules)
"""
UNNEEDED = {
    "formulaic",
    "glmjax.formula",
    "glmjax.results.margins",
    "glmjax.results.storage",
    "scipy.interpolate",
    "scipy.optimize",
    "scipy.special",
    "scipy.stats",
}


def test_a_fit_to_arrays_and_its_summary_import_only_what_they_need():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=200, check=True)
    modules = set(done.stdout.split())
    assert "glmjax.results.report" in modules
    assert modules & UNNEEDED == set()
