"""Single passes over an array, for the input checks."""

import math

import numpy as np

from ..runtime import Entry, Job, Team, pool, sig, simd, tasks
from ..runtime.cpu import MAX_LANES
from ..runtime.views import Array, at, dense, has_dense_rows, transposed, view
from .level1 import scaled


@Job
def _widen(team: Team, values: sig.F32Vector, out: sig.F64Vector, parts: int) -> None:
    for task in tasks(team, parts):
        first, stop = task * len(out) // parts, (task + 1) * len(out) // parts
        scaled(
            1.0,
            simd.offset(simd.pointer_to(values), first),
            simd.offset(simd.pointer_to(out), first),
            stop - first,
        )


def widened(values: Array) -> Array:
    """A contiguous float32 array as float64."""
    flops = pool.BYTE * 24.0 * values.size
    if (parts := pool.count(flops)) == 1:
        return values.astype(np.float64)
    out = np.empty_like(values, np.float64)
    pool.run(_widen, flops, values.ravel("K"), out.ravel("K"), parts)
    return out


@Entry
def extrema(values: sig.FloatArray) -> tuple[float, float, int]:
    """The least value, the largest magnitude, and the count of positive values.

    The first two are NaN if a value is not finite. There are one or two dimensions.
    """
    A, work = view(values), simd.stack(0.0, MAX_LANES)
    A = A if has_dense_rows(A) and A.cols > 1 else transposed(A)
    if A.row_stride == A.cols and A.col_stride == 1:
        A = dense(A.data, 1, A.rows * A.cols)
    step = simd.lanes(work) if has_dense_rows(A) else 1
    least, most = simd.splat(math.inf, work), simd.splat(0.0, work)
    zeros = positive = most
    for lane in range(simd.lanes(work)):
        work[lane] = lane
    places = simd.load(work, 0)
    for i in range(A.rows):
        row = at(A, i, 0)
        for j in range(0, A.cols, step):
            count = min(step, A.cols - j)
            x = simd.load_part(row, j * A.col_stride, count, work)
            zeros = simd.muladd(x, 0.0, zeros)
            most = simd.where_less(most, simd.magnitude(x), simd.magnitude(x), most)
            positive += simd.where_less(simd.splat(0.0, work), x, 1.0, 0.0)
            x = simd.where_less(places, 1.0 * count, x, math.inf)
            least = simd.where_less(x, least, x, least)
    nan_or_zero = simd.total(zeros)
    return (
        nan_or_zero + simd.smallest(least),
        nan_or_zero - simd.smallest(most * -1.0),
        int(simd.total(positive)),
    )
