"""The package as a whole: its main job, its layers, its docs, and what importing it does."""

import ast
import doctest
import graphlib
import importlib
import inspect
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


# Each may import those before it.
LAYERS = [
    *("runtime", "exponential", "families", "designs", "solver", "penalties", "fitting"),
    *("tables", "formula", "inputs", "inference", "batch", "additions", "results", "api"),
    *("datasets", "plots", "sklearn", "__init__", "__main__"),
]
MODULES = {".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): path for path in PACKAGE.rglob("*.py")}


def imported_names(module):
    """Every import counts, also one inside a function or for type checking alone."""
    for node in ast.walk(ast.parse(MODULES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def imported_modules(module):
    for name in imported_names(module):
        parent = name.rpartition(".")[0]
        candidates = (name, f"{name}.__init__", parent, f"{parent}.__init__")
        yield from [candidate for candidate in candidates if candidate in MODULES][:1]


def layer_of(module):
    return LAYERS.index(module.split(".")[1])


def test_imports_go_one_way():
    upward = [(one, other) for one in MODULES for other in imported_modules(one) if layer_of(other) > layer_of(one)]
    assert upward == []


def test_there_is_no_import_circle():
    order = graphlib.TopologicalSorter({module: imported_modules(module) for module in MODULES}).static_order()
    assert set(order) == set(MODULES)  # a circle raises an error that lists it


def test_the_engine_needs_no_pandas_and_nothing_private_to_jax():
    names = {module: list(imported_names(module)) for module in MODULES}
    assert {name for each in names.values() for name in each if name.startswith("jax._src")} <= PRIVATE_TO_JAX
    engine = [module for module in MODULES if layer_of(module) <= LAYERS.index("fitting")]
    assert [module for module in engine if any(name.startswith("pandas") for name in names[module])] == []


def test_a_fit_imports_only_what_it_needs():
    script = (
        "import sys, glmjax as gj; str(gj.fit([[0.0], [1.0], [2.0]], [1, 2, 5], 'poisson').summary()); "
        "print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    unneeded = {"formulaic", "optax", "matplotlib", "tqdm", "scipy.stats", "scipy.optimize", "scipy.sparse"}
    unneeded |= {"glmjax.batch", "glmjax.results.storage", "glmjax.exponential.stabilise"}
    assert "glmjax.solver" in loaded and unneeded.isdisjoint(loaded)


@pytest.mark.parametrize(
    "name", ["glm", "fit", "fit_many", "solve", "path", "cross_validate", "scan", "family", "load"]
)
def test_help_explains_every_argument(name):
    function = getattr(gj, name)
    parameters = inspect.signature(function).parameters.values()
    assert all(parameter.annotation is not parameter.empty for parameter in parameters)
    assert [each.name for each in parameters if not re.search(rf"\n +\**{each.name}:", function.__doc__)] == []


@pytest.mark.parametrize("name", ["Fit", "Fits", "Path", "CrossValidation", "Family", "Link"])
def test_public_members_have_docstrings(name):
    members = inspect.getmembers(getattr(gj, name), lambda member: callable(member) or hasattr(member, "__get__"))
    assert members and [key for key, member in members if key[0] != "_" and not inspect.getdoc(member)] == []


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
