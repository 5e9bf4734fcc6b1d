"""The Cholesky factorisation and its solve, as public building blocks."""

from typing import Any

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64
from .._errors import NotPositiveDefiniteError
from .._solvers.linalg.cholesky import NOT_FINITE, factor_in_place, solve_factored
from .._typing import Array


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
    _check_square(A, "A", True)
    failed = factor_in_place(A)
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
    rows = solve_factored(L, np.asarray(B).reshape(len(B), -1))
    if not np.isfinite(rows).all():
        for values, name in (np.tril(L), "L"), (B, "B"):
            if not np.isfinite(values).all():
                _refuse_not_finite(values, name)
        raise ValueError("L is singular, or so nearly that the solution overflows")
    B[...] = rows.T.reshape(B.shape)
    return B
