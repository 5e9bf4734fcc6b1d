"""`python -m fastridge`: compile all that is missing, and check each solver against SciPy."""

import platform
import time
from collections.abc import Callable
from functools import partial
from importlib.metadata import version
from typing import Any

import numpy as np

import fastridge as fr

from . import _precompile
from ._engine.runtime import cpu, pool, store


def _cases() -> dict[str, Callable[..., Any]]:
    rng = np.random.default_rng(0)

    def problem(N: int, D: int) -> tuple[Any, Any]:
        X = rng.standard_normal((N, D))
        return X, np.sin(X[:, 0]) + X[:, 1] + 0.1 * rng.standard_normal(N)

    tall = problem(20_000, 100)
    wide = problem(200, 4000)
    smooth = problem(1000, 5)
    return {
        "ridge, 20,000 x 100": partial(fr.solve, *tall, l2=1.0),
        "ridge, 200 x 4,000": partial(fr.solve, *wide, l2=1.0),
        "RBF ridge, 1,000 x 5": partial(fr.solve, *smooth, l2=0.1, kernel=fr.RBF(2.0)),
        "cubic ridge, 1,000 x 5": partial(fr.solve, *smooth, l2=0.1, kernel=fr.Polynomial(3)),
        "lasso, 200 x 4,000": partial(fr.solve, *wide, l1=20.0),
        "posterior, 20,000 x 100": partial(fr.posterior, *tall),
        "Gaussian process, 1,000 x 5": partial(
            fr.posterior, *smooth, kernel=fr.Matern(2.0), prior_std=1.0, noise_std=0.1
        ),
    }


def _seconds(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    print(f"fastridge on Numba {version('numba')} and Python {platform.python_version()}")
    print(f"CPU: {cpu.TARGET[0]} ({cpu.MACHINE.name}), threads: {pool.count()}")
    if not _precompile.missing():
        print("The whole engine is compiled.\n")
    elif folder := store.writable_cache():
        print(f"Compiling the engine into {folder.parent}\n", flush=True)
        _precompile.compile_missing()
    else:
        print("Each process has to compile: set NUMBA_CACHE_DIR to a folder that it can write.\n")
    print(f"{'':28}{'route':>7}{'first call':>12}{'then':>11}{'error against SciPy':>21}")
    for name, call in _cases().items():
        first = _seconds(call)
        then = min(_seconds(call) for _ in range(3))
        result = call(check=True)
        times = f"{first:>10.2f} s{then * 1e3:>8.1f} ms"
        print(f"{name:28}{result.route:>7}{times}{result.report.check_error:>21.1e}", flush=True)
        time.sleep(0.2)  # SciPy's threads spin for a while after the check
    print("\nEvery answer passed its check.")


if __name__ == "__main__":
    main()
