"""A kernel's program on sparse rows: SciPy makes the products, and the engine does the rest."""

from typing import Any

import numpy as np

from .._data.arrays import is_sparse
from .._engine.kernel import pairwise, programs
from .._engine.runtime.views import Array
from ._base_kernel import row_blocks

PAIRS_PER_BLOCK = 1 << 14


def stays_sparse(X: Any) -> bool:
    """Whether to keep X sparse. Short or well-filled rows are no larger dense, and much faster."""
    if type(X) is np.ndarray or not is_sparse(X):
        return False
    return X.shape[1] > 64 and 8 * X.nnz < X.shape[0] * X.shape[1]


def as_rows(X: Any) -> Any:
    from scipy.sparse import csr_array

    return csr_array(X).astype(np.float64, copy=False)


def _squared_norms(X: Any) -> Array:
    return X.multiply(X).sum(axis=1)


def _squared_distances(X: Any, Z: Any, scale: Array) -> Array:
    """‖u‖² + ‖v‖² − 2u·v for the scaled rows, (N, M), or direct differences where that cancels."""
    U, V = (X * scale).tocsr(), (Z * scale).tocsr()
    sizes = _squared_norms(U)[:, None] + _squared_norms(V)
    values = sizes - 2 * (U @ V.T).toarray()
    close = np.argwhere(programs.MAX_DISTANCE_CANCELLATION * values < sizes)
    for start in range(0, len(close), PAIRS_PER_BLOCK):
        i, j = close[start : start + PAIRS_PER_BLOCK].T
        values[i, j] = _squared_norms((X[i] - Z[j]) * scale)
    return values


def _absolute_distances(X: Any, Z: Any, scale: Array) -> Array:
    """Only the columns that a few rows of X use are made dense. The rest add Z's own values."""
    out, sizes = np.empty((X.shape[0], Z.shape[0])), abs(Z)
    for rows in row_blocks(X.shape[0], 1, 64):
        used = np.unique(np.append(X[rows].indices, 0))
        code = np.array([[programs.ABSOLUTE_DISTANCE, 0.0, len(used)]])
        program, left = programs.Program(code, scale[None, used], 0), X[rows][:, used].toarray()
        for some in row_blocks(Z.shape[0], len(used)):
            pairwise.matrix(program, left, Z[some][:, used].toarray(), out[rows, some])
        others = scale.copy()
        others[used] = 0
        out[rows] += sizes @ others
    return out


def _tanimoto(X: Any, Z: Any) -> Array:
    shared = (X @ Z.T).toarray()
    either = _squared_norms(X)[:, None] + _squared_norms(Z) - shared
    return np.divide(shared, either, out=np.ones(shared.shape), where=either > 0)


def evaluate(code: list[Any], inputs: list[tuple[Any, Any, Array]], rows: slice) -> Array:
    """These rows of k(X, Z)."""
    stack, leaves = [], iter(inputs)
    for operation, p, q in code:
        if operation == programs.DOT:
            X, Z, _ = next(leaves)
            stack.append((X[rows] @ Z.T).toarray())
        elif operation == programs.SQUARED_DISTANCE:
            X, Z, scale = next(leaves)
            stack.append(_squared_distances(X[rows], Z, scale))
        elif operation == programs.ABSOLUTE_DISTANCE:
            X, Z, scale = next(leaves)
            stack.append(_absolute_distances(X[rows], Z, scale))
        elif operation == programs.TANIMOTO:
            X, Z, _ = next(leaves)
            stack.append(_tanimoto(X[rows], Z))
        elif operation == programs.ADD:
            stack.append(stack.pop() + stack.pop())
        elif operation == programs.MULTIPLY:
            stack.append(stack.pop() * stack.pop())
        else:
            stack[-1] = programs.transformed(operation, p, q, stack[-1])
    return stack[0]
