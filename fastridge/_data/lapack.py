"""SciPy's dense decompositions, run on no more threads than suits them."""

import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from .._engine.runtime import compat, pool
from .._engine.runtime.views import Array
from .memory import require_memory

# Below the first, threads gain little and then spin against the engine's. Beyond the second,
# threaded OpenBLAS can overrun a fixed buffer.
THREADED = range(600, 8000)
LEAST_SVD_RANGE = 1e5  # of singular values, up to which Jacobi's method gains nothing
LARGEST_EIGH = 32_000  # LAPACK counts its 2n² of workspace in 32 bits


@cache
def _libraries() -> list[Any]:
    import_module("scipy.linalg")  # it loads the BLAS that is to be found
    found = ThreadpoolController().select(user_api="blas").lib_controllers
    return [library for library in found if not isinstance(library, pool.Controller)]


class _Limits:
    """BLAS has one setting for the whole process. It is the least that any thread now asks for."""

    def __init__(self) -> None:
        self.lock = threading.Lock()  # held only to change the setting
        self.asked: dict[object, int] = {}
        self.before: list[tuple[Any, int]] = []

    def add(self, owner: object, limit: int) -> None:
        libraries = _libraries()
        with self.lock:
            if not self.asked:
                self.before = [(library, library.get_num_threads()) for library in libraries]
            self.asked[owner] = limit
            self.apply()

    def remove(self, owner: object) -> None:
        with self.lock:
            if self.asked.pop(owner, None):
                self.apply()

    def apply(self) -> None:
        for library, count in self.before:
            compat.set_blas_threads(library, min([count, *self.asked.values()]))

    def forget_other_threads(self) -> None:
        self.lock = threading.Lock()
        for owner in list(self.asked):
            self.remove(owner)


_limits = _Limits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_limits.forget_other_threads)


@contextmanager
def blas_threads(order: int) -> Iterator[None]:
    """Limit BLAS for work on matrices of about this order."""
    owner = object()
    try:
        _limits.add(owner, pool.count() if order in THREADED else 1)
        yield
    finally:
        _limits.remove(owner)


def _threads_for_square(order: int) -> AbstractContextManager[None]:
    return blas_threads(order) if order > 32 else nullcontext()  # no BLAS would share so little


def require_eigh(n: int, way_out: str) -> None:
    what = f"The eigendecomposition of a {n:,} × {n:,} matrix"
    require_memory(4 * 8.0 * n * n, what, way_out)
    if n > LARGEST_EIGH:
        raise ValueError(f"{what} is beyond LAPACK's limit of {LARGEST_EIGH:,}. {way_out}")


def eigh(A: Array) -> tuple[Array, Array]:
    """Rising eigenvalues and their vectors, of a symmetric matrix that is overwritten."""
    from scipy.linalg import lapack

    with _threads_for_square(len(A)):
        values, vectors, info = lapack.dsyevd(A.T, lower=True, overwrite_a=True)
    if info:
        raise np.linalg.LinAlgError("The eigendecomposition did not converge")
    return values, vectors


def pivoted_cholesky(A: Array, floor: float = -1.0) -> tuple[Array, Any]:
    """L, with a column for each pivot above `floor`, and the order of A's rows in LLᵀ.

    A is positive semi-definite. The default floor is its rounding error.
    """
    from scipy.linalg import lapack

    with _threads_for_square(min(len(A), THREADED.start - 1)):
        L, order, rank, _ = lapack.dpstrf(A, tol=floor, lower=True)
    return np.tril(L[:, :rank]), order - 1


def graded_svd(A: Array, limit: float) -> tuple[Array, Array, Array]:
    """U, σ and V of a square matrix, with each σ within about eps·limit however it is scaled."""
    from scipy.linalg import lapack

    limit, sizes = max(limit, LEAST_SVD_RANGE), np.abs(A).max(axis=0)
    if sizes.max() < limit * sizes.min():
        U, sigma, Vt, info = lapack.dgesdd(A)
        if not info and sigma[0] < limit * sigma[-1]:
            return U, sigma, Vt.T
    sigma, U, V, work, _, info = lapack.dgejsv(A, joba=2, jobr=0, jobp=0)  # Jacobi's method
    if info:
        raise np.linalg.LinAlgError("The singular value decomposition did not converge")
    return U, sigma * (work[0] / work[1]), V
