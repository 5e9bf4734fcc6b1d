"""The divisors 1 − leverage of leave-one-out errors, for a group of rows at every penalty.

U is the group's coordinates (GROUP_ROWS, r), packed. Results are (K, GROUP_ROWS), contiguous.
"""

import numpy as np

from ..blas.microkernel import nothing_ahead, tile_products
from ..blas.pack import Panels, row_of
from ..runtime import routine, simd, unrolled
from ..runtime.cpu import BLOCK_STEP, TILE_ROWS, TILE_VECTORS
from ..runtime.simd import Pointer, offset, stack
from ..runtime.views import View, at

GROUP_ROWS = BLOCK_STEP // 2  # rows in one float64 tile


@routine
def scale_columns(P: Panels, by: Pointer, out: Panels, square: bool) -> None:
    """out = P·diag(by), or P's entries squared if `square`, for a packed group of rows."""
    width = simd.lanes(P.data)
    for start in range(0, TILE_VECTORS * P.step, P.step):
        source, target = offset(P.data, start), offset(out.data, start)
        for j in range(P.depth):
            value = simd.load(source, j * width)
            simd.store(target, j * width, value * value if square else value * by[j])


@unrolled
def tridiagonal_forms(P: Panels, F: View, L: View, out: Pointer) -> None:
    """out[k, i] = Σⱼ F[k, j]·z[j]², where z[j] = P[i, j] − L[k, j]·z[j − 1] and P holds U."""
    width = simd.lanes(out)
    z, sums = stack(out, GROUP_ROWS), stack(out, GROUP_ROWS)  # these stay in registers
    for k in range(F.rows):
        factors, multipliers = at(F, k, 0), at(L, k, 0)
        for v in range(TILE_VECTORS):
            simd.store(z, v * width, simd.splat(0.0, z))
            simd.store(sums, v * width, simd.splat(0.0, z))
        for j in range(P.depth):
            factor, multiplier = factors[j * F.col_stride], -multipliers[j * L.col_stride]
            for v in range(TILE_VECTORS):
                value = simd.muladd(
                    simd.load(z, v * width), multiplier, simd.load(P.data, v * P.step + j * width)
                )
                simd.store(z, v * width, value)
                simd.store(
                    sums, v * width, simd.muladd(value * factor, value, simd.load(sums, v * width))
                )
        for v in range(TILE_VECTORS):
            simd.store(out, k * GROUP_ROWS + v * width, simd.load(sums, v * width))


@routine
def diagonal_forms(P: Panels, F: Panels, work: Panels, out: Pointer) -> None:
    """out[k, i] = Σⱼ F[k, j]·P[i, j]², where P holds U."""
    scale_columns(P, out, work, True)
    for k in range(0, F.rows, TILE_ROWS):
        target = offset(out, k * GROUP_ROWS)
        tile_products(
            row_of(F, k), work.data, work.step, F.depth, GROUP_ROWS, target, nothing_ahead(out)
        )


@routine
def invert_divisors(
    K: int, d: Pointer, weights: Pointer, count: int, out: Pointer, least: Pointer
) -> None:
    """out[k, i] = 1/(d[i] + weights[i]·out[k, i]) for `count` rows, or 0 if that is not positive.

    least[i] gets the least of row i's divisors.
    """
    for c in range(0, GROUP_ROWS, simd.lanes(out)):
        base, lowest = simd.load_part(d, c, count - c, out), simd.splat(np.inf, out)
        weight = simd.load_part(weights, c, count - c, out)
        for k in range(K):
            divisor = simd.muladd(simd.load(out, k * GROUP_ROWS + c), weight, base)
            lowest = simd.where_less(divisor, lowest, divisor, lowest)
            inverse = simd.where_less(
                simd.splat(0.0, out), divisor, simd.splat(1.0, out) / divisor, 0.0
            )
            simd.store(out, k * GROUP_ROWS + c, inverse)
        simd.store_part(least, c, lowest, 0, count - c)
