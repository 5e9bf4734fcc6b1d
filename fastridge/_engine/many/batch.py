"""A batch of small problems, one in each lane of a wide vector: its memory, and its preparation."""

import math
from typing import NamedTuple

from ..lapack.limits import TINY
from ..ridge.moments import CONSTANT_SPREAD
from ..runtime import device, inline, routine, simd
from ..runtime.cpu import LANES
from ..runtime.simd import Pointer, Vector, where_less
from . import numbers
from .moments import TOTAL, means_of, row_start
from .numbers import Number, Numbers, high, like, muladd, offset
from .records import Model

LEAST_MEAN = TINY**0.5


class Batch(NamedTuple):
    """Each entry is a wide vector. There are m = D + T columns."""

    D: int
    m: int
    fades: bool  # whether old rows are weighed down
    S: Numbers  # the moments
    squared: Numbers  # those with each row's fading squared; or `S` again
    L: Numbers  # (m, D): the unit lower triangle of LDLᵀ, with a row for each target too
    V: Numbers  # (D, m): column j holds the coefficients of column j on the features before it
    inverses: Numbers  # (D,): of the pivots, or 0 for a dependent column
    scratch: Numbers  # (m,)
    sizes: Pointer  # (m,): the diagonal, with its penalty
    raw: Pointer  # (m,): the squares about the origin
    units: Pointer  # (m,): what `standardize` multiplies l2 by
    dropped: Pointer  # (D,): 1 for a column that depends on those before it
    out: Pointer  # coefficients (D, T), intercepts (T,), and then statistics (D + 3, T)
    doubt: Pointer  # (1,): anything but 0 leaves the lane to a more careful method
    fits: Pointer  # (LANES,) integers: where each lane's results go


@device
def batch_size(D: int, m: int, copies: int) -> int:
    """`copies` is 2 if there are `squared` moments."""
    return LANES * (copies * row_start(m, m) + 2 * m * D + 6 * m + (2 * D + 4) * (m - D) + 2)


@device
def batch_at(work: Numbers, D: int, m: int, fades: bool, copies: int) -> Batch:
    squared = offset(work, LANES * (copies - 1) * row_start(m, m))
    L = offset(squared, LANES * row_start(m, m))
    V, inverses = offset(L, LANES * m * D), offset(L, 2 * LANES * m * D)
    line, step = high(offset(inverses, 2 * LANES * m)), LANES * m
    doubt = offset(line, 4 * step)
    fits = simd.recast(offset(doubt, LANES), simd.stack(m, 1))
    scratch, out = offset(inverses, step), offset(doubt, 2 * LANES)
    raw, units, dropped = offset(line, step), offset(line, 2 * step), offset(line, 3 * step)
    return Batch(
        D,
        m,
        fades,
        work,
        squared,
        L,
        V,
        inverses,
        scratch,
        line,
        raw,
        units,
        dropped,
        out,
        doubt,
        fits,
    )


@inline
def get(A: Numbers, i: int) -> Number:
    return numbers.load_wide(A, i * LANES)


@inline
def put(A: Numbers, i: int, value: Number) -> None:
    numbers.store(A, i * LANES, value)


@inline
def row_of(A: Numbers, i: int) -> Numbers:
    """The entries from i on."""
    return offset(A, i * LANES)


@inline
def constant(value: float, A: Numbers) -> Number:
    return like(A, simd.splat_wide(value, high(A)))


@device
def dot(a: Numbers, b: Numbers, n: int) -> Number:
    total = constant(0.0, a)
    for i in range(n):
        total = muladd(get(a, i), get(b, i), total)
    return total


@inline
def mean_of(S: Numbers, m: int, j: int) -> Number:
    return like(S, get(means_of(S, m, LANES), j))


@inline
def doubt_unless_below(b: Batch, value: Vector, limit: Vector) -> None:
    """NaN is doubted too."""
    put(b.doubt, 0, where_less(value, limit, get(b.doubt, 0), 1.0))


@inline
def is_any(flags: Vector) -> bool:
    return simd.total(flags) > 0


@device
def _about_origin(S: Numbers, m: int) -> None:
    for i in range(m):
        row, scaled = row_of(S, row_start(m, i)), mean_of(S, m, i) * get(S, TOTAL)
        for j in range(i + 1):
            put(row, j, muladd(mean_of(S, m, j), scaled, get(row, j)))
    for i in range(m):
        put(means_of(S, m, LANES), i, simd.splat_wide(0.0, high(S)))


@routine
def prepare(b: Batch, model: Model) -> None:
    """Make the moments those that the loss sees, and set `raw`, `units` and `doubt`."""
    m, total = b.m, high(get(b.S, TOTAL))
    put(b.doubt, 0, simd.broadcast(0.0, total))
    for j in range(m):
        squares, mean = high(get(b.S, row_start(m, j) + j)), high(mean_of(b.S, m, j))
        level = total * mean * mean
        put(b.raw, j, squares + level)
        doubt_unless_below(b, squares + level, simd.broadcast(math.inf, total))
        if not b.fades:  # where squares that are too small have not faded, they have underflowed
            size = simd.magnitude(mean) + simd.root(simd.magnitude(squares))
            lost = where_less(simd.broadcast(0.0, size), size, 1.0, 0.0)
            doubt_unless_below(b, lost * LEAST_MEAN, size + (lost - 1.0) * -1.0)
        is_constant = where_less(squares, level * CONSTANT_SPREAD**2 + TINY, 1.0, 0.0)
        variance = squares / total if model.standardize else simd.broadcast(1.0, total)
        put(b.units, j, where_less(is_constant, 0.5, variance, 1.0))
        if is_any(is_constant):
            keep = (is_constant - 1.0) * -1.0
            for k in range(m):
                entry = row_start(m, max(j, k)) + min(j, k)
                put(b.S, entry, get(b.S, entry) * keep)
    if not model.intercept:
        _about_origin(b.S, m)
        if simd.address(high(b.squared)) != simd.address(high(b.S)):
            _about_origin(b.squared, m)
