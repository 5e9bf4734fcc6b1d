"""Products of dense or sparse data, each sent to the routine that suits its shape.

NumPy's own would do, but its threads spin for a tenth of a second after each call, against ours.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._engine.blas import centring, gemv, syrk
from .._engine.blas.gemm import ONE, ZERO, matmul
from .._engine.runtime.views import Array
from .._engine.sparse.csr import line_sums, sparse_matvec
from .._progress import track
from .arrays import in_range, is_sparse, is_unit_stride
from .memory import require_memory

SINGLE_THREADED = 1 << 16  # multiplications that no BLAS would share between threads
MAX_UNPACKED_ROWS = 3
BLOCK_VALUES = 1 << 22  # of a sparse matrix or product that are dense at one time
LONG_LINE = 256  # entries; the errors of a longer sum may add up to more than 50 roundings
SPARSE_FLOPS = 600  # a multiplication in SciPy's sparse product, at the tile's rate


def times(A: Any, B: Array, shift: Array = ZERO) -> Array:
    """(A − shift)·B in float64, for A of unit stride. The shift is a row or a column."""
    if type(A) is not np.ndarray and is_sparse(A):
        if shift.any() or len(shift) > 1:
            return _shifted_times(A, B, shift)
        return A @ B if B.shape[1] > 1 else sparse_matvec(A, np.ascontiguousarray(B.T)).T
    if A.size * B.shape[1] < SINGLE_THREADED:
        return (A if shift is ZERO else A - shift) @ B
    if B.shape[1] == 1:
        return gemv.matvec(A, np.ascontiguousarray(B[:, 0]), shift)[:, None]
    # Packing B would cost more than these passes over it.
    if len(A) <= MAX_UNPACKED_ROWS and is_unit_stride(B):
        return np.array([gemv.matvec(B.T, row) for row in np.subtract(A, shift, order="C")])
    return matmul(A, B, a_shift=shift)


def linear_values(W: Array, b: Array, X: Any, _first_row: int = 0) -> Array:
    """X·W + b, with its arguments in the order that `map_rows` needs."""
    return times(X, W) + b


def _shifted_times(A: Any, B: Array, shift: Array) -> Array:
    """Columns that are far from 0 are shifted outright; for the rest nothing would cancel."""
    by_column = shift.shape == (1, A.shape[1])
    X = A if by_column else A.T
    shift = shift.ravel()
    near = np.where(ninther(X) != 0, shift, 0.0)
    X, rest = shifted(X, near), shift - near
    if by_column:
        return times(X, B) - times(rest[None], B)
    return long_times(X.T, B) - np.outer(rest, np.asfortranarray(B).sum(axis=0))


def line_lengths(A: Any, by_rows: bool = True) -> Array:
    """The number of entries in each row, or in each column."""
    if by_rows == (A.format == "csr"):
        return np.diff(A.indptr)
    return np.bincount(A.indices, minlength=A.shape[not by_rows])


def _leading_part(values: Array, norms: Array) -> Array:
    """Values rounded to 26 bits of their vector's norm. Two such vectors have an exact dot product.

    This is the error-free splitting of Ozaki, Ogita, Oishi and Rump.
    """
    unit = np.ldexp(1.0, np.frexp(norms)[1] - 26)
    return np.rint(values / unit) * unit


def _split_long_rows(A: Any) -> tuple[Any, Any]:
    """Sparse A as high + low, in float64. The long rows of `high` are leading parts."""
    A = A.tocsr().astype(np.float64, copy=False)
    lengths = line_lengths(A)
    with np.errstate(all="ignore"):  # the caller reports values that are not finite
        norms = np.sqrt(line_sums(A, True, np.ones(A.shape[1]))[1])
        leading = _leading_part(A.data, norms.repeat(lengths))
        leading = np.where((lengths > LONG_LINE).repeat(lengths), leading, A.data)
        low = type(A)((A.data - leading, A.indices.copy(), A.indptr.copy()), A.shape)
    low.eliminate_zeros()
    return type(A)((leading, A.indices, A.indptr), A.shape), low


def long_times(A: Any, B: Array) -> Array:
    """Sparse A·B, with errors that do not grow with the length of A's rows.

    On few-valued data the roundings of a running sum all lean one way.
    """
    if A.shape[1] <= LONG_LINE or line_lengths(A).max() <= LONG_LINE:
        return times(A, B)
    if B.shape[1] == 1:
        return sparse_matvec(A, np.array([B[:, 0], np.zeros(len(B))])).sum(axis=0)[:, None]
    high, low = _split_long_rows(A)
    with np.errstate(all="ignore"):
        leading = _leading_part(B, np.linalg.norm(B, axis=0))
        return high @ leading + (high @ (B - leading) + low @ B)


def exact_times(A: Any, v: Array) -> Array:
    """A·v in double-double."""
    return sparse_matvec(A, v) if is_sparse(A) else gemv.exact_matvec(A, v)


def ninther(X: Any, weights: Array | None = None) -> Array:
    """A row near the data's centre, made of its own values: mostly zeros, if X is sparse."""
    if not is_sparse(X):
        return centring.ninther(X, weights)
    rows = np.arange(X.shape[0]) if weights is None else np.flatnonzero(weights)
    chosen = np.arange(1, 2 * centring.SAMPLE, 2) * len(rows) // (2 * centring.SAMPLE)
    return centring.ninther(X[rows[chosen]].toarray())


def shifted(X: Any, shift: Array) -> Any:
    """Sparse X minus a row that is mostly zeros."""
    from scipy.sparse import csr_array

    if not shift.any():
        return X
    if X.format == "csr" and (line_lengths(X, by_rows=False)[shift != 0] == X.shape[0]).all():
        return type(X)((X.data - shift[X.indices], X.indices, X.indptr), X.shape)
    return X - (csr_array(np.ones((X.shape[0], 1))) @ csr_array(shift[None])).asformat(X.format)


def gram_cost(A: Any) -> tuple[float, float]:
    """Flops for sparse AAᵀ, as a sparse product and through dense blocks."""
    counts = line_lengths(A, by_rows=False)
    n, depth = A.shape
    return SPARSE_FLOPS * float(np.square(counts, dtype=np.float64).sum()), (n + 200.0) * n * depth


def gram_of(
    A: Any,
    extra: Array = syrk.NO_ROWS,
    *,
    shift: Array = ZERO,
    weights: Array = ONE,
    dtype: Any = np.float64,
) -> Array:
    """As the engine's `gram`, for a dense or sparse A."""
    if not is_sparse(A):
        return syrk.gram(A, extra, shift=shift, weights=weights, dtype=dtype)
    from scipy import sparse

    if extra is syrk.NO_ROWS:
        S = shifted(A, shift[0])
    else:
        below = np.vstack([extra, np.zeros((len(shift) - A.shape[0] - len(extra), A.shape[1]))])
        S = shifted(A.T, shift[: A.shape[0], 0]).T
        S = sparse.vstack([S.tocsr(), sparse.csr_array(below - shift[A.shape[0] :])], format="csr")
    S = (S.astype(np.float64, copy=False) if weights is ONE else S * np.sqrt(weights)).tocsr()
    as_sparse, as_dense = gram_cost(S)
    return _sparse_gram(S) if as_sparse < as_dense else _gram_by_dense_blocks(S)


def _blocks(count: int, width: int) -> Iterator[slice]:
    size = min(max(BLOCK_VALUES // width, 256), 32 * LONG_LINE)  # short sums, added up in turn
    starts = range(0, count, size)
    return (slice(start, start + size) for start in track(starts, len(starts), "products"))


def _sparse_gram(S: Any) -> Array:
    """SSᵀ = high·highᵀ + M + Mᵀ, where M = low·(high + low/2)ᵀ is too small to err much."""
    n = S.shape[0]
    high, low = _split_long_rows(S)
    out, columns = np.zeros((n, n)), high.T.tocsr()
    for some in _blocks(n, n):
        (high[some] @ columns).toarray(out=out[some])
    if low.nnz:
        split, columns = np.flatnonzero(line_lengths(low)), (high + low / 2).T.tocsr()
        for some in _blocks(len(split), n):
            M = (low[split[some]] @ columns).toarray()
            out[split[some]] += M
            out[:, split[some]] += M.T
    return out


def _gram_by_dense_blocks(S: Any) -> Array:
    n, depth = S.shape
    out, columns = np.zeros((n, n)), S.T.tocsr()
    for some in _blocks(depth, n):
        out += syrk.gram(columns[some].toarray().T)
    return out


def sample_gram(data: Any, shift: Array, prior: Array, dtype: type = np.float64) -> Array:
    """The lower triangle of (X − shift)·diag(prior)·(X − shift)ᵀ, for a loaded dataset."""
    require_memory(
        8.0 * data.N**2,
        f"The dual route, with {data.N:,} rows,",
        "Use fewer rows, or the primal route if there are fewer features.",
    )
    weights = ONE if (prior == 1).all() else prior[None]
    K = gram_of(data.X, shift=shift[None], weights=weights, dtype=dtype)
    if not np.isfinite(K.diagonal()).all() or not in_range(data.Y):
        data.check_values()
    return K
