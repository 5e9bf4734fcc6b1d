from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_limits

from fastridge._data import lapack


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
