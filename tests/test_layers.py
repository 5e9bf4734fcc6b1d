"""Imports point downwards."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fastridge

PACKAGE = Path(fastridge.__file__).parent
# From the bottom up. A module may import from its own folder, and from the lines before its own.
LAYERS = """
    _cgroups _typing _errors _extras _progress _summary _version reference
    _engine.runtime
    _engine.blas
    _engine.lapack
    _engine.sparse _engine.kernel
    _engine.ridge _engine.lasso _engine.bayes
    _engine.many
    _data
    kernels
    _problem
    _solvers.solution _solvers.selection
    _solvers.linalg
    _solvers.ridge
    _solvers.spectral
    _solvers.bayes _solvers.lasso _solvers.many
    _plan
    _results
    _check
    _api _precompile
    compiled
"""
HEIGHTS = {name: k for k, line in enumerate(LAYERS.splitlines()) for name in line.split()}
MODULES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): path
    for path in PACKAGE.rglob("*.py")
}


def layer_of(module):
    return next((name for name in HEIGHTS if f"{module}.".startswith(f"{name}.")), None)


def imports_of(module):
    """What it imports from the package at run time, as `folder.module.name`."""
    parent = f"fastridge.{module}".rpartition(".")[0]
    nodes = list(ast.parse(MODULES[module].read_text(encoding="utf-8")).body)
    while nodes:
        node = nodes.pop()
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), parent)
            names = (f"{base}.{alias.name}" for alias in node.names)
            yield from (n.removeprefix("fastridge.") for n in names if n.startswith("fastridge."))
        elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
            nodes += ast.iter_child_nodes(node)


def test_only_the_optional_layers_stand_outside_the_order():
    outside = {m.split(".")[0] for m in MODULES if not (layer_of(m) or m.endswith("__init__"))}
    assert outside == {"estimators", "plot", "__main__"}


@pytest.mark.parametrize("layer", HEIGHTS)
def test_a_layer_imports_only_from_those_below(layer):
    used = {(m, layer_of(n)) for m in MODULES if layer_of(m) == layer for n in imports_of(m)}
    assert {(m, n) for m, n in used if n != layer and HEIGHTS.get(n, 99) >= HEIGHTS[layer]} == set()


def test_the_facade_imports_nothing_from_the_engine():
    used = {(m, name) for m in MODULES if m.startswith("_api.") for name in imports_of(m)}
    assert {(m, name) for m, name in used if name.startswith("_engine")} == set()
