"""Test errors of many targets at many penalties, from a few products instead of one each.

A direction's share 1/(1 + l2/s) is smooth in l2, so the table of shares has a low numerical rank.
The errors at every penalty are then mixtures of a few matrices, and their squares follow from
those matrices' inner products.
"""

import numpy as np

from ..._data.blocks import MADE_VALUES
from ..._data.lapack import blas_threads
from ..._data.moments import or_one
from ..._engine.blas.gemm import matmul
from ..._engine.ridge.holdout import Terms
from ..._typing import Array

MIN_MIXED_ORDER = 64
NEGLIGIBLE = 1e-14  # of a singular value
MIN_SQUARES_SHARE = 1e-5  # squares this far below their terms have lost too many digits


def mixed_squares(terms: Terms, F: Array) -> Array | None:
    """Σ weights·e² as (K, T), or None where the direct sums are cheaper or more accurate."""
    (N, r), T = terms.U.shape, len(terms.C)
    if min(T, r, N) < MIN_MIXED_ORDER:
        return None
    sizes = or_one(np.abs(F).max(axis=0))  # so each direction keeps its relative accuracy
    with blas_threads(1):
        left, sigma, right = np.linalg.svd(F / sizes, full_matrices=False)
    rank = np.count_nonzero(sigma > NEGLIGIBLE * sigma[0])
    if not 0 < rank <= 0.6 * len(F):
        return None
    mix = np.column_stack([left[:, :rank] * sigma[:rank], np.ones(len(F))])
    basis = right[:rank] * sizes
    roots = np.sqrt(terms.weights)
    U, products = terms.U * roots[:, None], np.empty((T, rank + 1, rank + 1))
    size = max(1, MADE_VALUES // (rank * max(N, r)))
    for start in range(0, T, size):
        some = slice(start, start + size)
        parts = matmul((terms.C[some, None] * basis).reshape(-1, r), U.T).reshape(-1, rank, N)
        residuals = np.multiply(terms.R.T[some], roots, order="C")
        with blas_threads(1):
            products[some, :rank, :rank] = parts @ parts.swapaxes(1, 2)
            products[some, rank, :rank] = np.einsum("tqi,ti->tq", parts, residuals)
        products[some, rank, rank] = np.einsum("ti,ti->t", residuals, residuals)
    products[:, :rank, rank] = products[:, rank, :rank]
    squares = np.einsum("kp,tpq,kq->kt", mix, products, mix)
    terms = np.einsum("kp,tp->kt", np.abs(mix), np.sqrt(products.diagonal(axis1=1, axis2=2))) ** 2
    return squares if (squares >= MIN_SQUARES_SHARE * terms).all() else None
