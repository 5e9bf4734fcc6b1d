"""The explicit features of a polynomial kernel: each monomial is an earlier one times a column."""

from typing import Any

import numpy as np

from ..blas.level1 import fill
from ..runtime import Job, Team, device, pool, sig, tasks
from ..runtime.simd import lanes, load_part, store_part
from ..runtime.views import Array, View, at, part, view

ROWS_PER_BLOCK = 512


@device
def _fill_rows(X: View, parents: Any, factors: Array, out: View) -> None:
    """`monomials` for a block of rows. `out` has contiguous columns."""
    count = X.rows
    fill(factors[0], out.data, count)
    for j in range(X.cols):
        x, target, factor = at(X, 0, j), at(out, 0, 1 + j), factors[1 + j]
        for i in range(count):
            target[i] = x[i * X.row_stride] * factor
    for m in range(1 + X.cols, out.cols):
        parent, x = at(out, 0, parents[m, 0]), at(out, 0, 1 + parents[m, 1])
        target, factor = at(out, 0, m), factors[m] / factors[1 + parents[m, 1]]
        for i in range(0, count, lanes(target)):
            value = load_part(x, i, count - i, target) * factor
            store_part(target, i, value * load_part(parent, i, count - i, target), 0, count - i)


@Job
def _polynomial_features(
    team: Team,
    data: sig.TiedMatrix,
    parents: sig.I64Matrix,
    factors: sig.F64Vector,
    result: sig.TiedMatrix,
    parts: int,
) -> None:
    X, out = view(data), view(result)
    for task in tasks(team, parts):  # contiguous rows, as the moments will divide them
        stop = (task + 1) * X.rows // parts
        for i in range(task * X.rows // parts, stop, ROWS_PER_BLOCK):
            rows = min(ROWS_PER_BLOCK, stop - i)
            _fill_rows(
                part(X, i, 0, rows, X.cols), parents, factors, part(out, i, 0, rows, out.cols)
            )


def monomials(X: Array, parents: Any, factors: Array) -> Array:
    """The features (N, M) of X (N, D), in Fortran order, from `parents` (M, 2) and `factors` (M,).

    Feature 0 is the constant factors[0], and features 1 to D are X times the next D factors. Each
    later feature m is factors[m]·(feature parents[m, 0])·X[:, parents[m, 1]].
    """
    out = np.empty((len(X), len(factors)), X.dtype, order="F")
    flops = pool.BYTE * out.nbytes
    pool.run(_polynomial_features, flops, X, parents, factors, out, pool.count(flops))
    return out
