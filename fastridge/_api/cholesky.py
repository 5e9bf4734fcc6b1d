"""The Cholesky factorisation and its solve, as public building blocks."""

from typing import Any

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64, is_native
from .._engine.lapack import small_cholesky, trsm
from .._engine.lapack.cholesky import NOT_FINITE, cholesky
from .._engine.runtime.views import Array
from .._errors import NotPositiveDefiniteError

_known_small: dict[Any, Any] = {}  # compiled code, by shape, dtype and flags


def _check_array(A: Any, name: str, written: bool) -> None:
    if not isinstance(A, np.ndarray) or np.ma.isMaskedArray(A) or A.dtype not in (FLOAT64, FLOAT32):
        found = A.dtype if type(A) is np.ndarray else type(A).__name__
        raise TypeError(f"{name} must be a NumPy array of float64 or float32, not {found}")
    if written and not A.flags.writeable:
        raise ValueError(f"{name} is read-only, but has to be overwritten")


def _check_square(A: Any, name: str, written: bool) -> None:
    _check_array(A, name, written)
    if A.ndim != 2 or A.shape[0] != A.shape[1]:
        raise ValueError(f"{name} must be square, but has shape {A.shape}")


def _refuse_not_finite(A: Array, name: str) -> None:
    place = np.argwhere(~np.isfinite(A))[0].tolist()
    raise ValueError(f"{name} has {'NaN' if np.isnan(A[tuple(place)]) else 'infinity'} at {place}")


def cholesky_in_place(A: Array) -> Array:
    """Overwrite A's lower triangle with L, where LLᵀ = A, and return A.

    The upper triangle is neither used nor changed. After NotPositiveDefiniteError the lower one
    is partly overwritten; after any other error, A is as it was.
    """
    # At the smallest orders the checks cost as much as the factor, so the usual case goes first.
    kind = (A.shape, A.dtype, A.flags.num) if type(A) is np.ndarray else None
    if compiled := _known_small.get(kind):
        failed = compiled(A)
        if not failed:
            return A
    else:
        _check_square(A, "A", True)
        if (
            0 < len(A) <= small_cholesky.ORDER
            and type(A) is np.ndarray
            and A.flags.forc
            and A.flags.aligned
        ):
            _known_small[kind] = small_cholesky.cholesky.compiled(A)
            return cholesky_in_place(A)
        work = np.asarray(A) if is_native(A) else np.array(A, order="C")
        failed = cholesky(work, check=True) if len(A) else 0
        if not is_native(A) and not failed:
            A[...] = work
    if failed == NOT_FINITE:
        _refuse_not_finite(np.tril(A), "A")
    if failed:
        message = f"A is not positive definite: the pivot in row {failed - 1} is not positive"
        raise NotPositiveDefiniteError(message, failed - 1)
    return A


def cholesky_solve_in_place(L: Array, B: Array) -> Array:
    """Overwrite B, of shape (n,) or (n, T), with (LLᵀ)⁻¹B, and return B.

    Only L's lower triangle is used. After an error, B is as it was.
    """
    _check_square(L, "L", False)
    _check_array(B, "B", True)
    if B.ndim not in (1, 2) or len(B) != len(L):
        raise ValueError(f"L has shape {L.shape}, but B has shape {B.shape}")
    if not B.size:
        return B
    columns = np.asarray(B).reshape(len(B), -1)
    few = columns.shape[1] <= trsm.FEW
    rows = np.array(columns.T, FLOAT64 if few else B.dtype, order="C")
    trsm.solve(np.asarray(L) if is_native(L) else np.array(L), rows)
    if not np.isfinite(rows).all():
        for values, name in (np.tril(L), "L"), (B, "B"):
            if not np.isfinite(values).all():
                _refuse_not_finite(values, name)
        raise ValueError("L is singular, or so nearly that the solution overflows")
    B[...] = rows.T.reshape(B.shape)
    return B
