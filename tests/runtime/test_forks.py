import multiprocessing
import subprocess
import sys

import pytest

SCRIPT = """
import multiprocessing, glmjax as gj

def fit():
    return gj.fit([0.0, 1, 2], [1, 2, 4], "poisson")

def outcome(job):
    try:
        eval(job)
    except RuntimeError as error:
        return "refused" if "spawn" in str(error) else repr(error)
    return "ran"

def in_child(*jobs):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(*pool.map_async(outcome, jobs).get(100))

in_child("fit()")
model = fit()
in_child(
    "fit()",
    "model.predict([3.0])",
    "gj.fit_many([[0.0], [1]], [[1], [2]], 'poisson')",
    "gj.solve([[1.0]], [2.0], 'poisson')",
    "gj.families.poisson.mean(0.0)",
)
print(outcome("fit()"))
"""


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork on this system")
def test_a_child_is_refused_only_if_it_was_forked_after_jax_ran():
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, timeout=250)
    assert done.stdout.split() == ["ran", *["refused"] * 5, "ran"], done.stderr
