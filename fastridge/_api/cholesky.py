"""The Cholesky factorisation and its solve, as public building blocks."""

from typing import Any

import numpy as np

from .._data.arrays import FLOAT32, FLOAT64
from .._errors import NotPositiveDefiniteError
from .._solvers.linalg.cholesky import NOT_FINITE, factor_in_place, solve_factored
from .._typing import Array, FloatArray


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


def cholesky_in_place(A: FloatArray) -> FloatArray:
    """Overwrite the lower triangle of A with its Cholesky factor L, where LLᵀ = A.

    Parameters
    ----------
    A : ndarray of shape (n, n)
        A symmetric positive definite matrix of float64 or float32, in any layout. Its upper
        triangle is neither used nor changed.

    Returns
    -------
    ndarray of shape (n, n)
        A itself.

    Raises
    ------
    NotPositiveDefiniteError
        If a pivot is not positive. The lower triangle may then be partly overwritten.
    ValueError, TypeError
        If A is not a writable square array of finite floats. It is then unchanged.

    Examples
    --------
    >>> import fastridge as fr
    >>> import numpy as np
    >>> np.tril(fr.cholesky_in_place(np.array([[4.0, 2.0], [2.0, 10.0]])))
    array([[2., 0.],
           [1., 3.]])
    """
    _check_square(A, "A", True)
    failed = factor_in_place(A)
    if failed == NOT_FINITE:
        _refuse_not_finite(np.tril(A), "A")
    if failed:
        message = f"A is not positive definite: the pivot in row {failed - 1} is not positive"
        raise NotPositiveDefiniteError(message, failed - 1)
    return A


def cholesky_solve_in_place(L: FloatArray, B: FloatArray) -> FloatArray:
    """Overwrite B with (LLᵀ)⁻¹B.

    Parameters
    ----------
    L : ndarray of shape (n, n)
        A Cholesky factor of float64 or float32. Only its lower triangle is used.
    B : ndarray of shape (n,) or (n, T)
        The right-hand sides, of float64 or float32.

    Returns
    -------
    ndarray of shape (n,) or (n, T)
        B itself.

    Raises
    ------
    ValueError, TypeError
        If L is singular, or the two are not arrays of finite floats with matching shapes. B is then
        unchanged.

    Examples
    --------
    >>> import fastridge as fr
    >>> import numpy as np
    >>> L = fr.cholesky_in_place(np.array([[4.0, 2.0], [2.0, 10.0]]))
    >>> fr.cholesky_solve_in_place(L, np.array([8.0, 22.0]))
    array([1., 2.])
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
