"""Hazards that belong to a whole process, each in a process of its own."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

from fastridge._engine.runtime import cpu

ROOT = Path(__file__).parents[1]
POSIX = pytest.mark.skipif(os.name != "posix", reason="needs fork, signals or mprotect")
X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 CPUs")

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
# The cheapest thing to compile, for tests of the cache itself.
TINY_FIT = """
from fastridge._engine.blas.centring import ninther
print(ninther(np.arange(9.0)[:, None])[0])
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


def copy_of_package(folder):
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(ROOT / "fastridge", folder / "fastridge", ignore=ignore)


@POSIX
@pytest.mark.slow
def test_fits_work_in_forked_and_spawned_pools_and_joblib_without_oversubscribing(tmp_path):
    code = """
        if __name__ == "__main__":
            import multiprocessing, joblib
            cores = fit()
            for method in "fork", "spawn":
                with multiprocessing.get_context(method).Pool(2) as workers:
                    assert sum(workers.map(fit, range(2))) <= max(cores, 2)
            counts = joblib.Parallel(2)(joblib.delayed(fit)(seed) for seed in range(2))
            assert sum(counts) <= max(cores, 2)
            print("done")
    """
    assert output(start(code, tmp_path)) == "done"


def test_thread_settings_in_the_environment_are_honoured(tmp_path):
    assert output(start("print(fit())", tmp_path, OMP_NUM_THREADS=1)) == "1"
    assert output(start("print(fit())", tmp_path, NUMBA_NUM_THREADS=24, OMP_NUM_THREADS="")) == "24"


@pytest.mark.skipif(not shutil.which("taskset"), reason="needs taskset")
def test_many_threads_on_one_core_do_not_hang(tmp_path):
    code = "fr.cholesky_in_place(np.eye(2000)); print(fit())"
    command = "taskset", "-c", str(min(os.sched_getaffinity(0)))
    assert (
        output(start(code, tmp_path, command=command, NUMBA_NUM_THREADS=8, OMP_NUM_THREADS=""))
        == "8"
    )


def test_a_thread_may_fit_after_the_main_one_has_ended(tmp_path):
    code = """
        import threading
        fit()
        threading.Thread(target=lambda: (threading.main_thread().join(), print(fit() > 0))).start()
    """
    assert output(start(code, tmp_path)) == "True"


@POSIX
@pytest.mark.slow
def test_processes_share_an_empty_cache_although_one_dies_writing_to_it(tmp_path):
    cache = tmp_path / "cache"
    die_before_renaming = "import os\nos.replace = lambda *_: os.kill(os.getpid(), 9)\n"
    others = [start(TINY_FIT, tmp_path, NUMBA_CACHE_DIR=cache / "shared") for _ in range(5)]
    doomed = start(die_before_renaming + TINY_FIT, tmp_path, NUMBA_CACHE_DIR=cache / "shared")
    assert [output(process) for process in others] == ["4.0"] * 5
    doomed.communicate()
    # Alone, it is sure to reach the write before anyone else has filled the cache.
    doomed = start(die_before_renaming + TINY_FIT, tmp_path, NUMBA_CACHE_DIR=cache / "own")
    doomed.communicate()
    assert doomed.returncode == -9
    for folder in "shared", "own":
        assert output(start(TINY_FIT, tmp_path, NUMBA_CACHE_DIR=cache / folder)) == "4.0"


def test_an_install_with_nowhere_to_write_still_works(tmp_path):
    # A file where each cache folder would go stops even the superuser.
    blocked = copy_of_package(tmp_path) / "_engine" / "blas" / "__pycache__"
    blocked.touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], blocked / "home")
    assert output(start(TINY_FIT, tmp_path, tmp_path, **nowhere)) == "4.0"
    assert not list(tmp_path.rglob("*.nbc"))


def test_a_change_to_any_engine_file_retires_the_compiled_code(tmp_path):
    views = copy_of_package(tmp_path) / "_engine" / "runtime" / "views.py"
    assert output(start(TINY_FIT, tmp_path, tmp_path, NUMBA_CACHE_DIR="")) == "4.0"
    assert list(tmp_path.rglob("*.nbc"))
    # Not the file that defines the entry point, which Numba would have watched.
    views.write_text(views.read_text().replace("(rows != 1)", "(rows < 0)"))
    assert output(start(TINY_FIT, tmp_path, tmp_path, NUMBA_CACHE_DIR="")) == "0.0"


@POSIX
def test_ctrl_c_stops_a_fit_and_the_next_one_works(tmp_path):
    code = """
        import traceback
        X = np.random.default_rng(0).standard_normal((60_000, 400))
        fr.RBF(20.0)._apply(X[:9], X[:9], X[:9, :1])
        watch = pool._watch
        pool._watch = lambda *args: (print("started", flush=True), watch(*args))
        try:
            fr.RBF(20.0)._apply(X, X[::-1].copy(), X[:, :1])
        except KeyboardInterrupt as stop:
            frames = [frame for frame, _ in traceback.walk_tb(stop.__traceback__)]
            slot = next(frame.f_locals["slot"] for frame in frames if "slot" in frame.f_locals)
            print(slot[pool.STOP], fit() > 0)
    """
    process = start(code, tmp_path)
    assert process.stdout.readline() == "started\n"
    time.sleep(0.2)
    process.send_signal(signal.SIGINT)
    assert output(process) == "-1 True"


@X86
@pytest.mark.parametrize(
    "name, features, machine",
    [("haswell", "+avx,+avx2,+fma", "AVX2"), ("x86-64", "", "generic")],
    ids=["AVX2", "SSE2"],
)
@pytest.mark.slow
def test_an_older_cpu_gives_the_same_answers(name, features, machine, tmp_path):
    if machine == "AVX2" and "+avx2" not in cpu.IDENTITY:
        pytest.skip("this CPU has no AVX2")
    code = """
        rng = np.random.default_rng(0)
        X, y = rng.standard_normal((3000, 150)), rng.standard_normal(3000)
        few, near = X[:500, :9], np.cumsum(X, axis=1) * 1e-3 + X[:, :1]
        fr.solve(near, y, l2=1e-6, check=True)
        fr.solve(X.astype(np.float32), y, l2=1.0, check=True)
        fr.solve(X[:100], y[:100], l1=3.0, check=True)
        kernel = fr.Matern(3.0) + fr.RationalQuadratic(2.0)
        fr.posterior(few, y[:500], kernel=kernel, prior_std=1, noise_std=1, check=True)
        errors = [fr.ridge_cv(few, y[:500], [1.0], cv=cv).errors for cv in (None, 500)]
        assert np.allclose(*errors, rtol=1e-12)
        print(fr._engine.runtime.cpu.MACHINE.name)
    """
    process = start(code, tmp_path, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES=features)
    assert output(process) == machine


@POSIX
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_the_engine_stays_inside_its_arrays():
    tests = ["tests/engine", "--ignore=tests/engine/runtime"]
    command = [sys.executable, "-m", "pytest", "-qx", "-n0", "-pguarded", "-pno:cacheprovider"]
    variables = {"PYTHONPATH": f"{ROOT}/tests/engine{os.pathsep}{ROOT}", "NUMBA_BOUNDSCHECK": "1"}
    for side in "start", "end":  # in turn, so that the second finds the code compiled
        env = os.environ | variables | {"OPENBLAS_NUM_THREADS": "1", "GUARD": side}
        run = subprocess.run([*command, *tests], cwd=ROOT, env=env, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout + run.stderr
        assert " passed" in run.stdout


def test_importing_loads_no_optional_package(tmp_path):
    code = """
        import sys
        fit(N=50)
        print([name for name in ("sklearn", "matplotlib", "dask", "pandas") if name in sys.modules])
    """
    assert output(start(code, tmp_path)) == "[]"


@pytest.mark.slow
def test_the_self_check_passes():
    done = subprocess.run(
        [sys.executable, "-m", "fastridge"], cwd=ROOT, capture_output=True, text=True
    )
    assert "Every answer passed" in done.stdout, done.stderr
