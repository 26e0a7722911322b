"""The package as a whole: its main job, its layers, its docs, and what importing it does."""

import ast
import doctest
import importlib
import re
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import glmjax as gj

ROOT = Path(__file__).parents[1]
PACKAGE = Path(gj.__file__).parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PRIVATE_TO_JAX = {"jax._src.xla_bridge.backends_are_initialized"}  # no public call tells whether JAX has started


def test_the_main_job_agrees_with_vgam_and_changes_no_setting(tmp_path):
    script = (
        "import runpy, jax; before = dict(jax.config.values); runpy.run_module('glmjax', run_name='__main__'); "
        "assert jax.config.values == before and jax.numpy.ones(1).dtype == 'float32'"
    )
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, done.stderr) == (0, "")
    for figure in ("2.3329", "-0.071649", "-0.15394", "0.22178", "0.70962", "-6928.7234", "L-BFGS: CONVERGED"):
        assert figure in done.stdout


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize(
    ("layer", "allowed"),
    [
        ("core", {"core"}),
        ("families", {"core", "families"}),
        ("fitting", {"core", "fitting", "matrices", "penalties", "progress"}),
    ],
)
def test_imports_go_one_way(layer, allowed):
    names = [name for path in (PACKAGE / layer).rglob("*.py") for name in imported_parts(path)]
    assert {name.split(".")[1] for name in names if name.startswith("glmjax.")} <= allowed
    assert {name for name in names if name.startswith(("jax._src", "pandas"))} <= PRIVATE_TO_JAX


def test_every_public_name_exists_and_is_in_the_reference():
    reference = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    members = [name for kind in (gj.Fit, gj.Fits, gj.Path) for name in dir(kind) if name[0] != "_" and name != "of"]
    assert all(getattr(gj, name) is not None for name in gj.__all__)
    assert [name for name in {*gj.__all__, *members} if not re.search(rf"`(gj\.)?{name}\b", reference)] == []


@pytest.mark.parametrize(
    "path",
    [path for path in sorted(PACKAGE.rglob("*.py")) if ">>>" in path.read_text("utf-8")],
    ids=lambda path: path.stem,
)
def test_docstring_examples(path):
    module = importlib.import_module(".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts))
    result = doctest.testmod(module)
    assert result.attempted and not result.failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_s_links_resolve_and_its_examples_run(page, tmp_path, monkeypatch):
    text = page.read_text(encoding="utf-8")
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", re.sub(r"```.*?```|`[^`\n]*`", "", text, flags=re.S))
    assert [target for target in targets if not (page.parent / target).exists()] == []
    monkeypatch.chdir(tmp_path)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", gj.FitWarning)  # some pages show one on purpose
        exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.S)), {"__name__": "example"})
