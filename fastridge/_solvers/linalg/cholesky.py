"""Factor once: a Cholesky factor with its condition, and the solves that it gives."""

import threading
from dataclasses import dataclass

import numpy as np

from ..._data import memory
from ..._data.arrays import is_unit_stride
from ..._engine.lapack import trsm
from ..._engine.lapack.cholesky import NOT_FINITE as NOT_FINITE
from ..._engine.lapack.cholesky import cholesky
from ..._engine.lapack.condition import cholesky_with_norms
from ..._engine.runtime import workspace
from ..._engine.runtime.views import Array, diagonal_index, fill_triangle, order


class _Spare:
    """Room after a packed triangle. Only the first factor to grow from it may write there."""

    lock = threading.Lock()

    def __init__(self, size: int) -> None:
        self.values, self.used = np.empty((1, size)), 0

    def claim(self, used: int, wanted: int) -> bool:
        with self.lock:
            is_free = self.used == used and wanted <= self.values.size
            self.used = wanted if is_free else self.used
        return is_free

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return _Spare, (0,)


@dataclass
class Factor:
    L: Array
    failed: int  # the order of the first bad pivot, or 0
    inverse_norm: float
    condition: float
    spare: _Spare | None = None

    @classmethod
    def of(cls, A: Array) -> "Factor":
        """Factor a square matrix or a triangle in place. Check `failed` before using it."""
        failed, (norm, inverse_norm) = cholesky_with_norms(A)
        condition = norm * inverse_norm
        return cls(A, failed, inverse_norm, max(condition, 1.0) if condition < np.inf else np.inf)

    def solve(self, B: Array, *, forward: bool = True, backward: bool = True) -> Array:
        """A⁻¹B, or just L⁻¹B or L⁻ᵀB, for a matrix B."""
        rows = workspace.empty(B.T.shape)
        rows[...] = B.T
        return trsm.solve(self.L, rows, forward=forward, backward=backward).T

    def log_determinant(self) -> float:
        return 2 * float(np.log(self.L[diagonal_index(self.L)]).sum())

    def diagonal(self) -> Array:
        """Of A itself, from a packed factor."""
        starts = np.arange(order(*self.L.shape)).cumsum()
        return np.add.reduceat(self.L[0] ** 2, starts)

    def with_rows(self, rows: Array) -> "Factor":
        """The packed factor with these further rows (M, N + M). Its condition is not renewed."""
        M, size = rows.shape
        N, spare = size - M, self.spare
        used, wanted = N * (N + 1) // 2, size * (size + 1) // 2
        if spare is None or not spare.claim(used, wanted):
            memory.require_memory(10.0 * wanted, "This update", "Call posterior on all the rows.")
            spare = _Spare(wanted + wanted // 4 + 16 * size)
            spare.used = wanted
            if len(self.L) == 1:
                spare.values[:, :used] = self.L
            else:
                fill_triangle(spare.values, self.L)
        L = fill_triangle(spare.values[:, :wanted], rows, N)
        return Factor(L, 0, self.inverse_norm, self.condition, spare)


def factor_in_place(A: Array) -> int:
    """Overwrite a lower triangle with its factor. Returns 0, the failed order, or NOT_FINITE."""
    work = np.asarray(A) if is_unit_stride(A) else np.array(A, order="C")
    failed = cholesky(work, check=True) if len(A) else 0
    if not is_unit_stride(A) and not failed:
        A[...] = work
    return failed


def solve_factored(L: Array, B: Array) -> Array:
    """(LLᵀ)⁻¹B as (T, n), for the caller's own L and a matrix B of any layout."""
    rows = np.array(B.T, np.float64 if B.shape[1] <= trsm.MAX_UNPACKED_RHS else B.dtype, order="C")
    return trsm.solve(np.asarray(L) if is_unit_stride(L) else np.array(L), rows)
