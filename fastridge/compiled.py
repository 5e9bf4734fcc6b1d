"""Fits and factorisations that your own ``@njit`` code can call, in ``prange`` loops too.

Each runs on the calling thread, and keeps the accuracy promise or raises. Python can call them too.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload, register_jitable

from ._engine.many import single
from ._engine.many.single import CAREFUL_RIDGE, FACTOR, LASSO, RIDGE
from ._engine.runtime.export import exported
from ._typing import FloatArray

__all__ = ["cholesky_in_place", "cholesky_solve_in_place", "lasso", "ridge"]

LARGEST = 1e150
MAX_CAREFUL_COLUMNS = 400  # beyond these, double-double would take seconds and 100 MB

_work_size, _ridge, _careful_ridge, _lasso, _factor, _solve_factored = (
    exported(getattr(single, name))
    for name in ("work_size", "ridge", "careful_ridge", "lasso", "factor", "solve_factored")
)


def __dir__() -> list[str]:
    return __all__


def _floats(A: Any) -> Any:
    """A as the engine reads it: float32 or float64, with one unit stride."""
    A = A if _is_float(A) else A.astype(np.float64, casting="same_kind")
    return A if A.flags.forc and A.flags.aligned else A.copy()


@overload(_floats, strict=False)
def _compiled_floats(A: Any) -> Any:
    if not isinstance(A.dtype, types.Float):
        is_real = isinstance(A.dtype, types.Integer | types.Boolean)
        return (lambda A: np.ascontiguousarray(A.astype(np.float64))) if is_real else None
    return (lambda A: np.ascontiguousarray(A)) if A.layout == "A" else (lambda A: A)


def _is_float(A: Any) -> bool:
    return A.dtype in (np.float32, np.float64)


@overload(_is_float, strict=False)
def _compiled_is_float(A: Any) -> Any:
    is_float = isinstance(A.dtype, types.Float)
    return lambda A: is_float


@register_jitable
def _checked(X: Any, y: Any, penalty: float) -> tuple[Any, Any]:
    if X.ndim != 2 or y.ndim != 1 or len(X) != len(y) or not X.size:
        raise ValueError("X must have shape (N, D) and y shape (N,), with neither empty")
    if not 0 <= penalty < np.inf:
        raise ValueError("The penalty must be finite and not negative")
    return _floats(X), np.asarray(np.ascontiguousarray(_floats(y)), np.float64).reshape(len(y), 1)


@register_jitable
def _check_values(X: Any, y: Any) -> None:
    if not np.float64(np.abs(X).max()) < LARGEST or np.isnan(X).any():
        raise ValueError("X has NaN, infinity, or a value whose square overflows")
    if not np.abs(y).max() < LARGEST or np.isnan(y).any():
        raise ValueError("y has NaN, infinity, or a value whose square overflows")


@register_jitable
def ridge(X: FloatArray, y: FloatArray, l2: float) -> tuple[FloatArray, float]:
    """Minimise Σ (y − b − x·w)² + l2·Σ w², as `solve` does.

    Parameters
    ----------
    X : ndarray of shape (N, D)
        The rows, in any layout and of any real dtype.
    y : ndarray of shape (N,)
        The targets.
    l2 : float
        The penalty. At 0, a singular problem gets the minimum norm.

    Returns
    -------
    coef : ndarray of shape (D,)
        In float64.
    intercept : float
        It is never penalised.

    Raises
    ------
    ValueError
        If an argument is bad, or the problem is one that only `solve` can answer accurately.

    Examples
    --------
    >>> import numba, numpy as np, fastridge as fr
    >>> slope = numba.njit(lambda X, y: fr.compiled.ridge(X, y, 5.0)[0][0])
    >>> round(slope(np.arange(4.0).reshape(4, 1), np.array([1.0, 3, 5, 7])), 3)
    1.0
    """
    A, Y = _checked(X, y, l2)
    N, D = A.shape
    out = np.empty(D + 1)
    if _ridge(A, Y, float(l2), out, np.empty(_work_size(N, D, RIDGE))):
        _check_values(A, Y)
        if D > MAX_CAREFUL_COLUMNS or _careful_ridge(
            A, Y, float(l2), out, np.zeros(_work_size(N, D, CAREFUL_RIDGE)), np.empty(0, np.int64)
        ):
            raise ValueError("X is too ill-conditioned for compiled.ridge; call fastridge.solve")
    return out[:D], out[D]


@register_jitable
def lasso(X: FloatArray, y: FloatArray, l1: float) -> tuple[FloatArray, float]:
    """Minimise Σ (y − b − x·w)² + l1·Σ |w|, to a relative duality gap of 1e-8, in O(D²) memory.

    Parameters
    ----------
    X : ndarray of shape (N, D)
        The rows, in any layout and of any real dtype.
    y : ndarray of shape (N,)
        The targets.
    l1 : float
        The penalty.

    Returns
    -------
    coef : ndarray of shape (D,)
        In float64.
    intercept : float
        It is never penalised.

    Raises
    ------
    ValueError
        If an argument is bad, or the gap cannot be certified without the QR that `solve` has.

    Examples
    --------
    >>> import numpy as np, fastridge as fr
    >>> fr.compiled.lasso(np.arange(4.0).reshape(4, 1), np.array([1.0, 3, 5, 7]), 4.0)[0]
    array([1.6])
    """
    if l1 == 0:
        return ridge(X, y, 0.0)
    A, Y = _checked(X, y, l1)
    N, D = A.shape
    out = np.empty(D + 1)
    if _lasso(A, Y, float(l1), out, np.zeros(_work_size(N, D, LASSO)), np.empty(0, np.int64)):
        _check_values(A, Y)
        raise ValueError("compiled.lasso could not certify its answer; call fastridge.solve")
    return out[:D], out[D]


@register_jitable
def _check_triangle(A: Any) -> None:
    if A.ndim != 2 or A.shape[0] != A.shape[1] or not _is_float(A):
        raise ValueError("The matrix must be square, and of float64 or float32")
    bad = False
    for i in range(len(A)):
        for j in range(i + 1):
            bad |= not abs(A[i, j]) < np.inf
    if bad:
        raise ValueError("The matrix has NaN or infinity")


@register_jitable
def cholesky_in_place(A: FloatArray) -> FloatArray:
    """Overwrite the lower triangle of A with its Cholesky factor L, where LLᵀ = A.

    Parameters
    ----------
    A : ndarray of shape (n, n)
        Positive definite, of float64 or float32. Its upper triangle is neither used nor changed.

    Returns
    -------
    ndarray of shape (n, n)
        A itself.

    Raises
    ------
    ValueError, numpy.linalg.LinAlgError
        The first if A is not a square of finite floats; the second if a pivot is not positive.

    Examples
    --------
    >>> import numpy as np, fastridge as fr
    >>> fr.compiled.cholesky_in_place(np.array([[4.0, 0], [2, 10]]))
    array([[2., 0.],
           [1., 3.]])
    """
    _check_triangle(A)
    if len(A):
        A[0, 0] = A[0, 0]  # which refuses a read-only array, as the engine would not
        L = _floats(A)
        if _factor(L, np.empty(_work_size(len(A), 0, FACTOR), L.dtype)):
            raise np.linalg.LinAlgError("A is not positive definite")
        if L.ctypes.data != A.ctypes.data:
            A[:] = L
    return A


@register_jitable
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
    ValueError
        If the shapes differ, a value is not finite, or L is singular. B is then unchanged.

    Examples
    --------
    >>> import numpy as np, fastridge as fr
    >>> fr.compiled.cholesky_solve_in_place(np.array([[2.0, 0], [1, 3]]), np.array([8.0, 22]))
    array([1., 2.])
    """
    _check_triangle(L)
    if B.ndim > 2 or len(B) != len(L) or not _is_float(B):
        raise ValueError("B must be of float64 or float32, with a row for each of L's")
    if B.size:
        solved = np.empty(B.shape[::-1])
        solved[...] = B.T
        _solve_factored(np.ascontiguousarray(L), solved.reshape(-1, len(L)))
        if not np.isfinite(solved).all():
            raise ValueError("B has NaN or infinity, or L is singular")
        B[...] = solved.T
    return B
