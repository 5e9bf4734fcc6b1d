"""Start-up: installing, and a new process's first call of each function, beside scikit-learn's."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from bench import results

LEVELS = "x86-64-v3 x86-64-v4"
DATA = """
import numpy as np
X = np.random.default_rng(0).normal(size=(300, 10)).astype("{}"); y = X[:, 0] + np.sin(X[:, 1])
"""
LINEAR, KERNEL = "from sklearn.linear_model import", "from sklearn.kernel_ridge import"
CALLS = {  # ours, and scikit-learn's
    "ridge": ("fr.solve(X, y, l2=1.0).predict(X)", f"{LINEAR} Ridge; Ridge().fit(X, y).predict(X)"),
    "lasso": ("fr.solve(X, y, l1=1.0)", f"{LINEAR} Lasso; Lasso(0.002).fit(X, y)"),
    "kernel ridge": (
        "fr.solve(X, y, l2=1.0, kernel=fr.RBF(2.0))",
        f"{KERNEL} KernelRidge; KernelRidge(kernel='rbf').fit(X, y)",
    ),
    "ridge_path": ("fr.ridge_path(X, y)", f"{LINEAR} RidgeCV; RidgeCV().fit(X, y)"),
    "ridge_cv": ("fr.ridge_cv(X, y)", f"{LINEAR} RidgeCV; RidgeCV().fit(X, y)"),
    "lasso_path": ("fr.lasso_path(X, y)", f"{LINEAR} lasso_path; lasso_path(X, y)"),
    "lasso_cv": ("fr.lasso_cv(X, y)", f"{LINEAR} LassoCV; LassoCV().fit(X, y)"),
    "posterior": ("fr.posterior(X, y)", f"{LINEAR} BayesianRidge; BayesianRidge().fit(X, y)"),
    "Gaussian process": (
        "fr.posterior(X, y, kernel=fr.RBF(2.0), learn_kernel=True)",
        "from sklearn.gaussian_process import GaussianProcessRegressor as G, kernels as k; "
        "G(1.0 * k.RBF(2.0) + k.WhiteKernel()).fit(X, y)",
    ),
    "Moments": ("fr.Moments().update(X, y).solve(l2=1.0)", f"{LINEAR} Ridge; Ridge().fit(X, y)"),
    "Cholesky": (
        "fr.cholesky_in_place(X.T @ X)",
        "from sklearn.utils import check_array; np.linalg.cholesky(check_array(X.T @ X))",
    ),
}


def seconds(*command, folder, **variables):
    kept = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=kept | variables, capture_output=True, check=True)
    return time.perf_counter() - start


def first_calls(python, folder):
    """{call: [our seconds, scikit-learn's]}: the best of three, for the slower dtype of ours."""
    cache = folder / "cache"

    def best(code, dtype):
        command = python, "-c", DATA.format(dtype) + code
        return min(seconds(*command, folder=folder, NUMBA_CACHE_DIR=str(cache)) for _ in range(3))

    times = {
        name: [max(best(f"import fastridge as fr; {ours}", t) for t in "fd"), best(theirs, "d")]
        for name, (ours, theirs) in CALLS.items()
    }
    if cache.exists():
        raise SystemExit("A call had to compile.")
    return times


def measure(folder, from_path):
    """Install into a new environment, from the checkout or from a release wheel."""
    python, pip = folder / "env" / "bin" / "python", ["-m", "pip", "--disable-pip-version-check"]
    seconds(sys.executable, "-m", "venv", "env", folder=folder)
    source, record = results.ROOT, {}
    if not from_path:
        build = python, *pip, "wheel", "--no-deps", source
        record["build"] = seconds(*build, folder=folder, FASTRIDGE_LEVELS=LEVELS)
        (source,) = folder.glob("*.whl")
        record["bytes"] = source.stat().st_size
    record["install"] = seconds(python, *pip, "install", source, folder=folder)
    seconds(python, *pip, "install", "scikit-learn", folder=folder)
    return record | {"calls": first_calls(python, folder)}


def summary(name, record):
    times = {call: map(results.duration, pair) for call, pair in record["calls"].items()}
    calls = ["{} {} ({})".format(call, *pair) for call, pair in times.items()]
    text = f"From a {name}, the install takes {results.duration(record['install'])}."
    if "build" in record:
        text += f" The wheel has {record['bytes'] / 1e6:.1f} MB, and is built in"
        text += f" {results.duration(record['build'])}."
    lead = "A new process imports and makes one call, with no cache (scikit-learn in brackets)"
    return f"{text} {lead}: {'; '.join(calls)}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=["wheel", "path"])
    source = parser.parse_args().source
    with TemporaryDirectory() as folder:
        record = measure(Path(folder), source == "path")
    results.merge("startup", source, record)
    print(summary(source, record))


if __name__ == "__main__":
    main()
