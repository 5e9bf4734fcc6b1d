import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from fastridge._data import lapack
from tests.scripts import POSIX, output, start


def blas_counts():
    return [library.get_num_threads() for library in lapack._libraries()]


@pytest.mark.parametrize("order", [100, 20_000])
def test_any_thread_can_hold_blas_to_one_thread_and_let_it_go(order):
    def inside():
        with lapack.blas_threads(order):
            return set(blas_counts())

    blas_counts()  # loads the libraries
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before = blas_counts()
        assert inside() == pool.submit(inside).result() <= {1}
        assert blas_counts() == before


def test_a_long_limit_stalls_no_other_thread_and_ends_with_the_last_block():
    entered, done = threading.Event(), threading.Event()

    def hold():
        with lapack.blas_threads(1):
            entered.set()
            assert done.wait(60)

    blas_counts()
    with threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as pool:
        before, holder = blas_counts(), pool.submit(hold)
        entered.wait()
        with lapack.blas_threads(20_000):
            done.set()
            holder.result()
            assert set(blas_counts()) <= {1}
        assert blas_counts() == before


@POSIX
def test_a_fork_neither_waits_for_another_thread_nor_inherits_its_limit(tmp_path):
    code = """
        import os, threading
        from fastridge._data import lapack
        from fastridge._solvers.bayes import objective
        counts = lambda: [library.get_num_threads() for library in lapack._libraries()]
        before, learning, forked = counts(), threading.Event(), threading.Event()
        value = objective.Evidence.at
        def paused(*args):
            with lapack.blas_threads(1):
                learning.set()
                assert forked.wait(60)
            return value(*args)
        objective.Evidence.at = paused
        x = np.arange(20.0)
        model = {"kernel": fr.RBF(1.0), "learn_kernel": True}
        learner = threading.Thread(target=fr.posterior, args=(x, np.sin(x)), kwargs=model)
        learner.start()
        learning.wait()
        fr.ridge_path(np.vander(np.linspace(0, 1, 99), 40), np.arange(99.0))
        if not (child := os.fork()):
            os._exit(counts() != before)
        print(os.waitpid(child, 0)[1], learner.is_alive())
        forked.set()
    """
    assert output(start(code, tmp_path, OPENBLAS_NUM_THREADS=2)) == "0 True"
