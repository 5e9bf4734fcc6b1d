"""Growth with size, streaming, Dask and start-up."""

import os
import subprocess
import sys
import time
from dataclasses import replace
from functools import cache, partial
from tempfile import TemporaryDirectory

import numpy as np

import fastridge as fr
from bench.cases import ridge
from bench.results import ROOT
from bench.timing import Case, Entry, NotInstalled, Timed, entry

BATCH = 100_000


def grown(small, large, growth):
    """The large case, against the small one's time multiplied as the method's cost says."""
    ours = entry(small.ours)

    def extrapolated():
        start = time.perf_counter()
        answer = ours.run()
        return Timed(growth * (time.perf_counter() - start), answer)

    peer = replace(ours, run=extrapolated, error=small.error)
    return replace(large, peers={f"{growth} × our smaller fit": peer})


def streamed(X, y, passes=1):
    """The same rows again and again, so that reading costs nothing."""

    def ours():
        moments = fr.Moments()
        for start in passes * list(range(0, len(X), BATCH)):
            moments.update(X[start : start + BATCH], y[start : start + BATCH])
        return moments.solve(l2=passes * ridge.L2).coef

    return _repeated(X, y, passes, ours)


def on_dask(X, y, passes):
    import dask.array as da

    blocks = [
        da.concatenate(passes * [da.from_array(A, (BATCH, *A.shape[1:]), name=False)])
        for A in (X, y)
    ]
    return _repeated(X, y, passes, lambda: fr.solve(*blocks, l2=passes * ridge.L2).coef)


def _repeated(X, y, passes, ours):
    once = ridge.fit(X, y)
    case = replace(once, ours=ours, flops=passes * once.flops)
    return grown(once, case, passes) if passes > 1 else case


def warm_start():
    ours = partial(_script, "import fastridge as fr; fit = fr.solve(X, y, l2=1.0)")
    theirs = "from sklearn.linear_model import Ridge; fit = Ridge().fit(X, y)"
    return Case(Entry(ours, cache(ours)), {"scikit-learn": partial(_script, theirs)}, float, 0.1)


def cold_start(arguments, peer=None):
    def ours():
        with TemporaryDirectory() as empty:
            return _script(
                f"import fastridge as fr; fit = fr.solve(X, y, {arguments})", NUMBA_CACHE_DIR=empty
            )

    skglm = partial(_script, "import skglm; fit = skglm.Lasso(0.005).fit(X, y)")
    return Case(ours, {"skglm": skglm} if peer else {}, float, 0.1)


def _script(code, **environment):
    """Fit in a new process, and return the fit's error on noiseless data."""
    before = "import numpy as np; X = np.random.default_rng(0).normal(size=(100, 10)); y = X[:, 0]"
    done = subprocess.run(
        [sys.executable, "-c", f"{before}; {code}; print(np.std(fit.predict(X) - y))"],
        env=os.environ | environment, cwd=ROOT, capture_output=True, text=True,
    )  # fmt: skip
    if done.returncode:
        last = done.stderr.strip().rpartition("\n")[2]
        raise NotInstalled if last.startswith("ModuleNotFoundError") else RuntimeError(last)
    return np.float64(done.stdout)
