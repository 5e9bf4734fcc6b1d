"""Hazards that belong to a whole process, each in a process of its own."""

import os
import platform
import shutil
import signal
import subprocess
import sys
import time

import pytest

from fastridge._engine.runtime import cpu
from tests.scripts import POSIX, ROOT, output, start

X86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="names x86 CPUs")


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
            print(slot[pool.scheduler.STOP], fit() > 0)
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
    if machine == "AVX2" and cpu.TARGET[0] not in cpu.LEVELS:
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


@pytest.mark.parametrize(
    "stream", ["None", "open(os.devnull, 'w'); sys.stderr.close()", "object()"]
)
def test_a_process_with_no_stderr_compiles_and_fits(stream, tmp_path):
    code = f"""
        import os, sys
        sys.stderr = {stream}
        fr._progress.DELAY = pool.MIN_WATCHED_FLOPS = 0
        fr.lasso_cv(np.eye(30), np.arange(30.0))
        print(fit() > 0, pool.Entry(lambda: 7)())
        sys.stderr = sys.__stderr__
    """
    assert output(start(code, tmp_path)) == "True 7"


def test_a_process_that_can_start_no_thread_gives_the_same_answers(tmp_path):
    code = """
        import sys, threading
        from fastridge._solvers.lasso.side_by_side import side_by_side
        def refuse(_):
            raise RuntimeError("can't start new thread")
        threading.Thread.start = refuse
        fit()
        pool.MIN_WATCHED_FLOPS = 0
        print(fit(), list(side_by_side(abs, 3, 2)), pool._pool.wakeups.qsize())
    """
    process = start(code, tmp_path, NUMBA_NUM_THREADS=2, OMP_NUM_THREADS="")
    assert output(process) == "2 [0, 1, 2] 0"
