"""The divisors of leave-one-out errors, for a tile's rows at every penalty."""

import numpy as np

from ..blas.microkernel import nothing_ahead, tile_products
from ..blas.pack import Panels, row_of
from ..runtime.cpu import BLOCK_STEP, TILE_ROWS, TILE_VECTORS
from ..runtime.jit import device
from ..runtime.simd import (
    Pointer,
    keep_compact,
    lanes,
    load,
    load_part,
    muladd,
    offset,
    out_of_line,
    splat,
    stack,
    store,
    store_part,
    where_less,
)
from ..runtime.views import View, at

SPAN = BLOCK_STEP // 2  # rows in one float64 tile


@device
def scale_columns(P: Panels, by: Pointer, out: Panels, square: bool) -> None:
    keep_compact()
    width = lanes(P.data)
    for start in range(0, TILE_VECTORS * P.step, P.step):
        source, target = offset(P.data, start), offset(out.data, start)
        for j in range(P.depth):
            value = load(source, j * width)
            store(target, j * width, value * value if square else value * by[j])


@device
def chained_squares(P: Panels, F: View, L: View, out: Pointer) -> None:
    """Σⱼ z[j]²·F[k, j], as a row of SPAN for each penalty."""
    out_of_line()
    width = lanes(out)
    z, sums = stack(out, SPAN), stack(out, SPAN)  # these stay in registers
    for k in range(F.rows):
        factors, links = at(F, k, 0), at(L, k, 0)
        for v in range(TILE_VECTORS):
            store(z, v * width, splat(0.0, z))
            store(sums, v * width, splat(0.0, z))
        for j in range(P.depth):
            factor, link = factors[j * F.col_stride], -links[j * L.col_stride]
            for v in range(TILE_VECTORS):
                value = muladd(load(z, v * width), link, load(P.data, v * P.step + j * width))
                store(z, v * width, value)
                store(sums, v * width, muladd(value * factor, value, load(sums, v * width)))
        for v in range(TILE_VECTORS):
            store(out, k * SPAN + v * width, load(sums, v * width))


@device
def plain_squares(P: Panels, F: Panels, work: Panels, out: Pointer) -> None:
    """The same where z is U."""
    keep_compact()
    scale_columns(P, out, work, True)
    for k in range(0, F.rows, TILE_ROWS):
        target = offset(out, k * SPAN)
        tile_products(row_of(F, k), work.data, work.step, F.depth, SPAN, target, nothing_ahead(out))


@device
def invert(K: int, d: Pointer, weights: Pointer, count: int, out: Pointer, least: Pointer) -> None:
    """Turn those sums into inverse divisors, and note each row's least divisor."""
    keep_compact()
    for c in range(0, SPAN, lanes(out)):
        base, lowest = load_part(d, c, count - c, out), splat(np.inf, out)
        weight = load_part(weights, c, count - c, out)
        for k in range(K):
            divisor = muladd(load(out, k * SPAN + c), weight, base)
            lowest = where_less(divisor, lowest, divisor, lowest)
            inverse = where_less(splat(0.0, out), divisor, splat(1.0, out) / divisor, 0.0)
            store(out, k * SPAN + c, inverse)
        store_part(least, c, lowest, 0, count - c)
