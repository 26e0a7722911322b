"""A new release of formulaic may change its private names, so one module holds every use of them."""

import ast
import re
from pathlib import Path

import glmjax
from glmjax.formula import formulaic_adapter

PRIVATE_ATTRIBUTE = re.compile(r"__formulaic\w*|__wrapped__|__is_stateful_transform__")


def private_uses(path):
    """Special attributes, private imports and private keywords. Only formulaic's functions take such keywords."""
    text = path.read_text(encoding="utf-8")
    uses = set(PRIVATE_ATTRIBUTE.findall(text))
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.keyword) and (node.arg or "").startswith("_"):
            uses.add(node.arg)
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("formulaic"):
            names = [*node.module.split("."), *(alias.name for alias in node.names)]
            uses.update(name for name in names if name.startswith("_"))
    return uses


def test_only_the_adapter_uses_private_names():
    adapter = Path(formulaic_adapter.__file__)
    uses = {path: private_uses(path) for path in Path(glmjax.__file__).parent.rglob("*.py")}
    assert {"_context", "_ordering", "_state", "__wrapped__", "__formulaic_metadata__"} <= uses.pop(adapter)
    assert {path.name: names for path, names in uses.items() if names} == {}
