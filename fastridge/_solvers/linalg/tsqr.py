"""Tall-and-skinny QR (Demmel, Grigori, Hoemmen and Langou, 2012): all the rows as one triangle."""

from dataclasses import replace
from functools import partial

import numpy as np

from ..._data import arrays, memory, scaling
from ..._data.dataset import Dataset
from ..._data.lapack import blas_threads
from ..._typing import Array
from .qr import norms_of_columns

LEAF_VALUES = 1 << 21  # in one QR call: small enough to stay in cache and to see Ctrl-C


def triangle_of(A: Array, T: int = 0) -> Array:
    """R from A = QR. A is overwritten.

    Its last T columns are only rotated, and one more row has the norms of what is left of them.
    """
    from scipy.linalg import lapack

    X, Y = np.hsplit(A, [A.shape[1] - T])
    size = min(X.shape)
    with blas_threads(size):
        reflections, blocks, _ = lapack.dgeqrt(min(size, 32), X, overwrite_a=True)
        if T:
            Y = lapack.dgemqrt(reflections[:, :size], blocks, Y, trans="T", overwrite_c=True)[0]
    R = np.zeros((min(len(A), size + bool(T)), A.shape[1]))
    R[:size] = np.hstack([np.triu(reflections[:size]), Y[:size]])
    R[size:, X.shape[1] :] = norms_of_columns(Y[size:])
    return R


def _block_triangle(block: Dataset, shift: Array) -> Array:
    width = 1 + len(shift)
    rows = max(4 * block.D, LEAF_VALUES // width)
    R = np.empty((0, width))
    for start in range(0, block.N, rows):
        leaf = block.take(slice(start, start + rows))
        A = np.empty((len(R) + leaf.N, width), order="F")
        A[: len(R)], new = R, A[len(R) :]
        new[:, 0] = 1
        new[:, 1 : 1 + leaf.D] = arrays.dense(leaf.X)
        new[:, 1 + leaf.D :] = leaf.Y
        new[:, 1:] -= shift
        if leaf.weights is not None:
            new *= np.sqrt(leaf.weights)[:, None]
        R = triangle_of(A, block.T)
    return R


def compress(data: Dataset, intercept: bool) -> tuple[Array, Array, Array, float]:
    """At most D + 2 unweighted rows with the XᵀX, XᵀY and each yᵀy of the centred data.

    Returns them as X and Y, then the means of both, and the weight total.
    """
    width = data.D + data.T
    memory.require_memory(
        5 * 8.0 * min(data.N, 5 * data.D) * width,
        "The QR factorisation that this ill-conditioned problem calls for",
        "A larger l2, or standardize=True, may make it unnecessary.",
    )
    data.fold(Dataset.check_values, lambda *_: None)
    targets = replace(data, X=data.Y, features=None)
    parts = [scaling.column_statistics(part) for part in (data, targets)]
    means, squares = np.hstack([p.means[0] for p in parts]), np.hstack([p.squares for p in parts])
    shift = means * intercept

    def merge(upper: Array, lower: Array) -> Array:
        return triangle_of(np.vstack([upper, lower]), data.T)

    R = data.fold(partial(_block_triangle, shift=shift), merge)
    constant = np.flatnonzero(squares == 0)  # if only up to rounding, then exactly
    R[:, 1 + constant] = np.outer(R[:, 0], (means - shift)[constant])
    total = R[0, 0] ** 2
    if intercept:  # eliminating the column of ones has centred the rest
        R[0] = 0
    return R[:, 1 : 1 + data.D], R[:, 1 + data.D :], shift, total
