"""Double-double arithmetic: a value is the exact sum of a high and a low float64.

An array of them has two rows. Dot products follow Ogita, Rump and Oishi, "Accurate Sum and Dot
Product", SIAM J. Sci. Comput. 26(6), 2005.
"""

from functools import reduce
from typing import Any

import numpy as np

from ..runtime import Entry, device, sig, simd
from ..runtime.cpu import MAX_LANES
from ..runtime.simd import Pointer, Vector, lanes, load_part, store_part
from ..runtime.views import Array, at, view


@device
def two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """a + b and its rounding error, by Knuth's TwoSum: for numbers, arrays or vectors."""
    high = a + b
    b_part = high - a
    return high, (a - (high - b_part)) + (b - b_part)


@device
def add_exactly(high: Vector, low: Vector, x: Vector, v: Any, v_low: Any) -> tuple[Vector, Vector]:
    """(high, low) + x·(v, v_low)"""
    product = x * v
    high, lost = two_sum(high, product)
    return high, low + (lost + simd.muladd(x, v_low, simd.product_error(x, v, product)))


@device
def exact_total(high: Vector, low: Vector, work: Pointer) -> tuple[float, float]:
    """The double-double sum of the lanes. `work` holds one vector."""
    simd.store(work, 0, high)
    value, rest = work[0], simd.total(low)
    for lane in range(1, lanes(work)):
        value, lost = two_sum(value, work[lane])
        rest += lost
    return value, rest


def exact_sum(a: Array, b: Array) -> Array:
    """The sum of two double-double arrays."""
    high, lost = two_sum(a[0], b[0])
    return np.array([high, lost + a[1] + b[1]])


def sum_of_parts(sums: Array, rows: int) -> Array:
    """Add up stacked vectors of `rows` rows each: 1, or 2 for double-double."""
    if len(sums) == rows:
        return sums
    if rows == 1:
        return sums.sum(axis=0)[None]
    return reduce(exact_sum, sums.reshape(-1, 2, sums.shape[1]))


@Entry
def exact_residual(
    fitted: sig.F64Matrix, y: sig.FloatVector, b: sig.F64Vector, weights: sig.FloatVector
) -> tuple[float, float]:
    """Overwrite `fitted` with weights·(y − b − fitted), and return its sum, all in double-double.

    `y` and `weights` are contiguous; empty weights stand for ones.
    """
    highs, lows = at(view(fitted), 0, 0), at(view(fitted), 1, 0)
    zero, one = simd.splat(0.0, highs), simd.splat(1.0, highs)
    sum_high = sum_low = zero
    for i in range(0, len(y), lanes(highs)):
        count = len(y) - i
        high, low = two_sum(
            load_part(simd.pointer_to(y), i, count, highs), simd.splat(-b[0], highs)
        )
        high, lost = two_sum(high, load_part(highs, i, count, highs) * -1.0)
        high, low = two_sum(high, low + lost - load_part(lows, i, count, lows) - b[1])
        weight = load_part(simd.pointer_to(weights), i, count, highs) if len(weights) else one
        high, low = add_exactly(zero, zero, weight, high, low)
        store_part(highs, i, high, 0, count)
        store_part(lows, i, low, 0, count)
        sum_high, lost = two_sum(sum_high, load_part(highs, i, count, highs))
        sum_low += lost + load_part(lows, i, count, lows)
    return exact_total(sum_high, sum_low, simd.stack(highs, MAX_LANES))
