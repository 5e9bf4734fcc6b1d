"""The manual's code runs, and its penalty conversions hold."""

import runpy
import shutil
import subprocess
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastridge as fr

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a page, whose own assertions check what its text claims."""
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    return runpy.run_path(str(DOCS / "figures.py"))["run"]


def test_the_tutorial_runs_and_draws_each_of_its_pictures(run):
    figures = run(DOCS / "tutorial.md")
    assert len(figures) == (DOCS / "tutorial.md").read_text(encoding="utf-8").count("![")
    assert all((DOCS / name).exists() for name in figures)


@pytest.mark.parametrize(
    ("page", "written"), [("estimators.md", "path.png"), ("file-format.md", "model.npz")]
)
def test_a_page_runs_to_the_file_that_it_writes(page, written, run):
    run(DOCS / page)
    assert Path(written).stat().st_size > 1000


@pytest.mark.parametrize("page", ["posteriors.md", "many.md", "priors.md", "recipes.md"])
def test_a_pages_assertions_hold(page, run):
    assert "\nassert " in (DOCS / page).read_text(encoding="utf-8")
    run(DOCS / page)


def test_the_readme_example_runs(run, capsys):
    run(DOCS.parent / "README.md")
    assert "[" in capsys.readouterr().out


def test_the_interface_page_names_everything_public():
    text = (DOCS / "interface.md").read_text(encoding="utf-8")
    assert [
        name for name in fr.__all__ if f"`{name}" not in text and f"\n{name}(" not in text
    ] == []


GLMNET = """
d <- as.matrix(read.table(commandArgs(TRUE)[1]))
for (a in c(0, 0.4, 1)) cat(format(as.numeric(glmnet::coef.glmnet(glmnet::glmnet(
    d[, 1:4], d[, 5], weights = d[, 6], alpha = a, lambda = 0.7,
    penalty.factor = c(1, 0, 3, 2), thresh = 1e-20))), digits = 15), "\n")
"""


def test_the_conversion_from_glmnet_gives_its_coefficients(rng, tmp_path):
    needed = ["Rscript", "-e", "stopifnot(nzchar(system.file(package = 'glmnet')))"]
    if not shutil.which("Rscript") or subprocess.run(needed, capture_output=True).returncode:
        pytest.skip("R's glmnet is not installed")
    X, weights = rng.standard_normal((50, 4)) * [1, 2, 5, 0.3], rng.uniform(0.5, 3, 50)
    y = X @ [3, 1, -1, 0] + 4 + rng.standard_normal(50)
    np.savetxt(tmp_path / "rows", np.column_stack([X, y, weights]))
    (tmp_path / "fit.R").write_text(GLMNET)
    printed = subprocess.check_output(["Rscript", "fit.R", "rows"], cwd=tmp_path, text=True)
    factors, sd = np.array([1, 0, 3, 2]), np.cov(y, aweights=weights, ddof=0) ** 0.5
    level = weights.sum() * 0.7 * factors / factors.mean()
    for alpha, expected in zip((0, 0.4, 1), np.loadtxt(printed.splitlines()), strict=True):
        l1, l2 = 2 * level * alpha, level * (1 - alpha) / sd
        fit = fr.solve(X, y, l1=l1, l2=l2, weights=weights, standardize=True)
        assert_allclose([fit.intercept, *fit.coef], expected, atol=1e-8)
