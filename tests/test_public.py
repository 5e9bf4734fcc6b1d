"""What users see in `help`, in their editor and in tab completion."""

import doctest
import importlib
import inspect
import pkgutil
import re
import tomllib
import typing
from functools import cached_property
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import fastridge as fr
from fastridge import compiled, estimators, kernels, plot, reference

MODULES = fr, compiled, estimators, kernels, plot, reference
EXPORTS = dict.fromkeys(getattr(module, name) for module in MODULES for name in module.__all__)
EXPORTS.pop(compiled)
CLASSES = [export for export in EXPORTS if inspect.isclass(export)]


def label(value):
    return f"{value.__module__.removeprefix('fastridge.')}.{value.__qualname__}"


def is_ours(value):
    return getattr(value, "__module__", "").startswith("fastridge")


def members(kind):
    """A class's public members, less those that it inherits from other libraries."""
    found = {
        name: v for base in kind.__mro__[::-1] if is_ours(base) for name, v in vars(base).items()
    }
    return {name: v for name, v in found.items() if name == "__call__" or not name.startswith("_")}


def getter(member):
    """The function behind a property, or None."""
    return member.func if isinstance(member, cached_property) else getattr(member, "fget", None)


MEMBERS = [member for kind in CLASSES for member in members(kind).values()]
METHODS = dict.fromkeys(m for m in MEMBERS if inspect.isfunction(m) and is_ours(m))
GETTERS = dict.fromkeys(filter(None, map(getter, MEMBERS)))


def entries(value, section):
    """The names that a numpydoc section of the object's own docstring describes."""
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.cleandoc(value.__doc__ or ""), flags=re.M)
    text = dict(zip(parts[1::2], parts[2::2], strict=True)).get(section, "")
    heads = (line.partition(" : ")[0] for line in re.findall(r"^\S.*", text, re.M))
    return {name.strip("*") for head in heads for name in head.split(", ")}


def parameters(value):
    names = inspect.signature(value).parameters
    return {name for name in names if name != "self" and not name.startswith("_")}


def examples():
    names = (module.name for module in pkgutil.walk_packages(fr.__path__, "fastridge."))
    modules = (importlib.import_module(name) for name in names if "._engine" not in name)
    # With no globals, an example has to work when it is pasted into a new session.
    found = (test for m in modules for test in doctest.DocTestFinder().find(m, globs={}))
    return [test for test in found if test.examples]


@pytest.mark.parametrize("example", examples(), ids=lambda example: example.name)
def test_an_example_prints_what_it_says(example, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, _ = runner.run(example, out=report.append)
    pyplot.close("all")
    assert not failed, "".join(report)


@pytest.mark.parametrize("value", EXPORTS | METHODS, ids=label)
def test_a_docstring_has_every_parameter_the_result_and_an_example(value):
    described = entries(value, "Parameters")
    assert described <= parameters(value)
    if inspect.isclass(value):  # the fields of a result are described as its attributes
        described |= entries(value, "Attributes")
    elif inspect.signature(value).return_annotation is not None:
        assert entries(value, "Returns") or entries(value, "Yields")
    assert parameters(value) <= described
    assert entries(value, "Examples")


@pytest.mark.parametrize("value", EXPORTS | METHODS | GETTERS, ids=label)
def test_a_signature_has_real_types(value):
    signature = inspect.signature(value)
    hints = {name: signature.parameters[name].annotation for name in parameters(value)}
    if not inspect.isclass(value):
        hints["return"] = signature.return_annotation
    for name, hint in hints.items():
        is_union = typing.get_origin(hint) in (typing.Union, type(int | None))
        choices = typing.get_args(hint) if is_union else [hint]
        assert not {typing.Any, signature.empty} & set(choices), name


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_a_module_shows_only_what_it_exports(module):
    shown = {name for name in dir(module) if not name.startswith("_")}
    assert shown - {"estimators", "kernels", "plot", "reference"} == set(module.__all__)


def instances():
    X = np.random.default_rng(0).normal(size=(20, 2))
    y = X[:, 0] + np.sin(X[:, 1])
    yield from (fr.solve(X, y), fr.solve(X, y).report, fr.Moments().update(X, y))
    yield from (fr.ridge_path(X, y), fr.ridge_cv(X, y), fr.posterior(X, y), fr.rolling(X, y))
    yield from (reference.solve(X, y), reference.posterior(X, y, prior_std=1, noise_std=1))
    yield from (fr.RBF(1), fr.Matern(1), fr.RationalQuadratic(1), fr.Periodic(1, 1))
    yield from (fr.Linear(), fr.Polynomial(), fr.Nystrom(fr.RBF(1)))
    yield from (2 * fr.Linear(), fr.RBF(1) + fr.Linear(), fr.RBF(1) * fr.Linear())
    for name in estimators.__all__:
        target = y > 0 if "Classifier" in name else X if "MultiTask" in name else y
        yield getattr(estimators, name)().fit(X, target)
    yield fr.laplace_posterior(X, y, rng=0)
    yield estimators.RidgeCV(feature_groups="each").fit(X, y)


def test_an_object_shows_only_documented_names():
    for value in instances():
        kind = type(value)
        known = entries(kind, "Parameters") | entries(kind, "Attributes")
        known |= {name for base in kind.__mro__ if not is_ours(base) for name in dir(base)}
        for name, member in members(kind).items():
            if (inspect.isroutine(member) or getter(member)) and inspect.getdoc(
                getattr(kind, name)
            ):
                known.add(name)
        assert {name for name in dir(value) if not name.startswith("_")} <= known, kind


def test_the_version_has_one_source():
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
    assert "version" in settings["project"]["dynamic"]
    assert re.match(r"\d+\.\d+\.\d+", fr.__version__)
