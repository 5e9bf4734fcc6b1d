"""Products of dense or sparse data, each sent to the routine that suits its shape.

NumPy's own would do, but its threads spin for a tenth of a second after each call, against ours.
"""

from typing import Any

import numpy as np

from .._engine import centring, gram, matvec
from .._engine.compressed import sparse_matvec
from .._engine.product import ONE, ZERO, matmul
from .._engine.progress import track
from .._engine.views import Array
from .arrays import is_native, is_sparse

SINGLE_THREADED = 1 << 16  # multiplications that no BLAS would share between threads
FEW_ROWS = 3
BLOCK_VALUES = 1 << 22  # of a sparse matrix or product that are dense at one time
SPARSE_FLOPS = 600  # a multiplication in SciPy's sparse product, at the tile's rate


def times(A: Any, B: Array, shift: Array = ZERO) -> Array:
    """(A − shift)·B in float64, for a native matrix A. The shift is a row or a column."""
    if type(A) is not np.ndarray and is_sparse(A):
        if shift.any():
            return _shifted_times(A, B, shift)
        return A @ B if B.shape[1] > 1 else sparse_matvec(A, np.ascontiguousarray(B.T)).T
    if A.size * B.shape[1] < SINGLE_THREADED:
        return (A if shift is ZERO else A - shift) @ B
    if B.shape[1] == 1:
        return matvec.matvec(A, np.ascontiguousarray(B[:, 0]), shift)[:, None]
    if len(A) <= FEW_ROWS and is_native(B):  # packing B would cost more than these passes over it
        return np.array([matvec.matvec(B.T, row) for row in np.subtract(A, shift, order="C")])
    return matmul(A, B, a_shift=shift)


def _shifted_times(A: Any, B: Array, shift: Array) -> Array:
    """Columns that are far from 0 are shifted outright; for the rest nothing would cancel."""
    by_column = shift.shape == (1, A.shape[1])
    X = A if by_column else A.T
    shift = shift.ravel()
    near = np.where(typical_row(X) != 0, shift, 0.0)
    X, rest = shifted(X, near), shift - near
    if by_column:
        return times(X, B) - times(rest[None], B)
    return times(X.T, B) - np.outer(rest, B.sum(axis=0))


def exact_times(A: Any, v: Array) -> Array:
    """A·v in double-double."""
    return sparse_matvec(A, v) if is_sparse(A) else matvec.exact_matvec(A, v)


def typical_row(X: Any, weights: Array | None = None) -> Array:
    """A row near the data's centre, made of its own values: mostly zeros, if X is sparse."""
    if not is_sparse(X):
        return centring.typical_row(X, weights)
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    chosen = np.arange(1, 2 * centring.SAMPLE, 2) * len(rows) // (2 * centring.SAMPLE)
    return centring.typical_row(X[rows[chosen]].toarray())


def shifted(X: Any, shift: Array) -> Any:
    """Sparse X minus a row that is mostly zeros."""
    from scipy.sparse import csr_array

    if not shift.any():
        return X
    return X - (csr_array(np.ones((X.shape[0], 1))) @ csr_array(shift[None])).asformat(X.format)


def gram_cost(A: Any) -> tuple[float, float]:
    """Flops for sparse AAᵀ, as a sparse product and through dense blocks."""
    counts = np.diff(A.indptr) if A.format == "csc" else np.bincount(A.indices)
    n, depth = A.shape
    return SPARSE_FLOPS * float(np.square(counts, dtype=np.float64).sum()), (n + 200.0) * n * depth


def gram_of(
    A: Any,
    extra: Array = gram.NO_ROWS,
    *,
    shift: Array = ZERO,
    weights: Array = ONE,
    dtype: Any = np.float64,
) -> Array:
    """As the engine's `gram`, for a dense or sparse A."""
    if not is_sparse(A):
        return gram.gram(A, extra, shift=shift, weights=weights, dtype=dtype)
    from scipy import sparse

    if extra is gram.NO_ROWS:
        S = shifted(A, shift[0])
    else:
        below = np.vstack([extra, np.zeros((len(shift) - A.shape[0] - len(extra), A.shape[1]))])
        S = shifted(A.T, shift[: A.shape[0], 0]).T
        S = sparse.vstack([S.tocsr(), sparse.csr_array(below - shift[A.shape[0] :])], format="csr")
    S = (S.astype(np.float64, copy=False) if weights is ONE else S * np.sqrt(weights)).tocsr()
    n, depth = S.shape
    as_sparse, as_dense = gram_cost(S)
    out, columns = np.zeros((n, n)), S.T.tocsr()
    size = max(BLOCK_VALUES // n, 256)
    starts = range(0, n if as_sparse < as_dense else depth, size)
    for start in track(starts, len(starts), "products"):
        if as_sparse < as_dense:
            (S[start : start + size] @ columns).toarray(out=out[start : start + size])
        else:
            out += gram.gram(columns[start : start + size].toarray().T)
    return out
