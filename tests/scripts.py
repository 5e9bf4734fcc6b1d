"""Running a script in a process of its own."""

import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or mprotect")

PRELUDE = """
import numpy as np
import fastridge as fr
from fastridge._engine.runtime import pool

def fit(seed=0, N=20_000):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((N, 40)), rng.standard_normal(N)
    exact = np.linalg.solve(X.T @ X + np.eye(40), X.T @ y)
    assert np.allclose(fr.solve(X, y, l2=1.0, intercept=False).coef, exact, rtol=1e-9)
    return pool.count()
"""


def start(code, folder, path=ROOT, command=(), **variables):
    script = folder / f"script_{time.monotonic_ns()}.py"
    script.write_text(PRELUDE + textwrap.dedent(code))
    return subprocess.Popen(
        [*command, sys.executable, script],
        env=os.environ | {"PYTHONPATH": str(path)} | {k: str(v) for k, v in variables.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output(process):
    out, errors = process.communicate(timeout=600)
    assert process.returncode == 0, out + errors
    return out.strip()
