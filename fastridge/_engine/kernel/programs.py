"""A stack machine that evaluates a kernel on one tile of pairs, while the tile is in cache.

A kernel arrives as a short program, so a new sum or product of kernels needs no compilation.
"""

from typing import NamedTuple

import numpy as np

from ..blas.level1 import fill, scaled
from ..blas.microkernel import nothing_ahead, tile_absolute_distances, tile_distances, tile_products
from ..blas.pack import Panels, pack, row_of, zero_rows
from ..runtime import Entry, device, routine, sig, simd, unrolled
from ..runtime.cpu import BLOCK_STEP, MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS, WIDE
from ..runtime.elementary import exp, log1p
from ..runtime.simd import Pointer, offset, pointer_to, stack
from ..runtime.views import Array, View, at, part, round_up, view

# An instruction is (operation, p, q). These push a tile, made from q columns starting at p:
SQUARED_DISTANCE, ABSOLUTE_DISTANCE = 0, 1
TANIMOTO = 2  # x·z / (‖x‖² + ‖z‖² − x·z), or 1 for two rows of zeros
DOT = 3
# These combine the top two:
ADD, MULTIPLY = 4, 5
# These change each value t of the top one:
AFFINE = 6  # p·t + q
POWER = 7  # t to the whole power p
GAUSSIAN = 8  # exp(−t/2)
MATERN = 9  # (1 + s + q·s²)·exp(−s) with s = √(p·t), or exp(−s) alone when p is 1
RATIONAL = 10  # (1 + t/(2p))^−p

MAX_DIRECT_COLUMNS = 6  # up to here close pairs are common, and differences are cheap
MAX_DISTANCE_CANCELLATION = 32.0  # the factor by which ‖x‖² + ‖z‖² may exceed ‖x − z‖²
MAX_DISTANCE, MAX_DISTANCE_FLOAT32 = 1e290, 1e30  # a cap, to avoid infinity times 0
TILE_VALUES = TILE_SIZE // 2  # in a tile of float64


class Program(NamedTuple):
    """A kernel expression in postfix order."""

    code: sig.F64Matrix  # (instructions, 3)
    scale: sig.F64Matrix  # (1, columns): inverse length scales
    last: int  # the first column of the last tile that is pushed


@device
def packed_depth(columns: int, last: int) -> int:
    """The values in a packed row: its columns, their centred and scaled copies, and norms."""
    return 2 * columns + last + MAX_LANES


@routine
def pack_rows(X: View, P: Panels, code: View, shift: Pointer, scale: View) -> None:
    """Pack X (rows, C) into P, with what each squared distance needs to be taken from products.

    A distance over columns p to p + q gets (x − shift)·scale from depth C + p on, and the squared
    norm of that at depth 2C + p. `shift` (C,) is near the data's centre. Tanimoto's needs none.
    """
    width, C = simd.lanes(P.data), X.cols
    pack(X, Panels(P.data, P.rows, C, P.step))
    for line in range(code.rows):
        step = at(code, line, 0)
        first, count = int(step[1]), int(step[2])
        is_distance = step[0] == SQUARED_DISTANCE and count > MAX_DIRECT_COLUMNS
        if not (is_distance or step[0] == TANIMOTO):
            continue
        for i in range(0, P.rows, width):
            panel, norms = row_of(P, i), simd.splat(0.0, P.data)
            for k in range(first, first + count):
                value = (simd.load(panel, k * width) - shift[k] * is_distance) * scale.data[k]
                simd.store(panel, (C + k) * width, value)
                norms = simd.muladd(value, value, norms)
            simd.store(panel, (2 * C + first) * width, norms)
    zero_rows(P, P.rows, round_up(P.rows, BLOCK_STEP))


@routine
def _recompute_close_pairs(
    a: Pointer, b: Pointer, norms: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    """Replace the distances that cancelled, in one panel of b, by sums of squared differences.

    The choice is made pair by pair, so that no value depends on its neighbours in the tile.
    """
    exact = stack(a, TILE_SIZE)
    tile_distances(a, b, depth, scale, exact)
    for r in range(TILE_ROWS):
        least = (simd.load(b, norms) + a[norms + r]) * (1 / MAX_DISTANCE_CANCELLATION)
        row = r * TILE_VECTORS * simd.lanes(a)
        value = simd.load(tile, row)
        simd.store(tile, row, simd.where_less(least, value, value, simd.load(exact, row)))


@unrolled
def _squared_distances(
    a: Pointer, b: Pointer, step: int, columns: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    """tile[i, j] = ‖(a[i] − b[j])·scale‖² over `depth` of the packed rows' `columns`.

    Beyond a few columns this is ‖x‖² + ‖z‖² − 2x·z, except where that cancels.
    """
    width = simd.lanes(a)
    span, scaled, norms = TILE_VECTORS * width, columns * width, 2 * columns * width
    if depth <= MAX_DIRECT_COLUMNS:
        for v in range(TILE_VECTORS):
            tile_distances(a, offset(b, v * step), depth, scale, offset(tile, v * width))
        return
    tile_products(offset(a, scaled), offset(b, scaled), step, depth, span, tile, nothing_ahead(a))
    for v in range(TILE_VECTORS):
        b_norms, cancelled = simd.load(b, v * step + norms), simd.splat(0.0, a)
        for r in range(TILE_ROWS):
            sizes = b_norms + a[norms + r]
            value = simd.muladd(simd.load(tile, r * span + v * width), -2.0, sizes)
            margin = simd.muladd(sizes, -1 / MAX_DISTANCE_CANCELLATION, value)
            cancelled += margin - simd.magnitude(margin)  # not 0 for a NaN either
            simd.store(tile, r * span + v * width, value)
        if simd.total(cancelled):
            _recompute_close_pairs(
                a, offset(b, v * step), norms, depth, scale, offset(tile, v * width)
            )


@routine
def _tanimoto(a: Pointer, b: Pointer, step: int, norms: int, tile: Pointer) -> None:
    """Turn a tile of dot products into Tanimoto's ratios. Each row's norm is at `norms`."""
    for v in range(TILE_VECTORS):
        for r in range(TILE_ROWS):
            place = (r * TILE_VECTORS + v) * simd.lanes(a)
            shared = simd.load(tile, place)
            either = simd.load(b, v * step + norms) + a[norms + r] - shared
            zero = simd.splat(0.0, a)
            simd.store(tile, place, simd.where_less(zero, either, shared / either, 1.0))


@routine
def _transform(operation: int, p: float, q: float, tile: Pointer) -> None:
    """Apply one elementwise instruction to a tile. A binary one also reads the next tile."""
    cap = MAX_DISTANCE if simd.value_bytes(tile) == 8 else MAX_DISTANCE_FLOAT32
    for c in range(0, TILE_ROWS * TILE_VECTORS * simd.lanes(tile), WIDE * simd.lanes(tile)):
        t = simd.load_wide(tile, c)
        if operation == GAUSSIAN:
            t = exp(t * -0.5)
        elif operation == AFFINE:
            t = simd.muladd(t, p, q)
        elif operation == POWER:
            base = t
            for _ in range(int(p) - 1):
                t *= base
        elif operation == MATERN:
            s = simd.root(simd.where_less(t, cap, t, cap) * p)
            t = exp(s * -1.0) * simd.muladd(
                simd.muladd(s, q, 1.0), s * (1.0 if p > 1 else 0.0), 1.0
            )
        elif operation == RATIONAL:
            t = exp(log1p(simd.where_less(t, cap, t, cap) * (0.5 / p)) * -p)
        else:
            other = simd.load_wide(tile, c + TILE_SIZE)
            t = t + other if operation == ADD else t * other
        simd.store(tile, c, t)


@device
def _stack_step(operation: int) -> int:
    """How far an instruction moves the top of the stack, in values."""
    if operation <= DOT:
        return TILE_SIZE
    return -TILE_SIZE if operation <= MULTIPLY else 0


@device
def evaluate(code: View, scale: View, a: Pointer, b: Pointer, step: int, tiles: Pointer) -> None:
    """Run the program on the packed rows a and b. The result is the first of `tiles`."""
    width, top = simd.lanes(a), offset(tiles, -TILE_SIZE)
    for line in range(code.rows):
        operation = int(code.data[3 * line])
        p = code.data[3 * line + 1]
        q = code.data[3 * line + 2]
        top = offset(top, _stack_step(operation))
        if operation > DOT:
            _transform(operation, p, q, top)
            continue
        x, z = offset(a, int(p) * width), offset(b, int(p) * width)
        if operation == SQUARED_DISTANCE:
            _squared_distances(x, z, step, scale.cols, int(q), offset(scale.data, int(p)), top)
        elif operation == ABSOLUTE_DISTANCE:
            tile_absolute_distances(x, z, step, int(q), offset(scale.data, int(p)), top)
        else:
            tile_products(x, z, step, int(q), TILE_VECTORS * width, top, nothing_ahead(a))
            if operation == TANIMOTO:
                _tanimoto(x, z, step, 2 * scale.cols * width, top)


@routine
def _row_against_rows(operation: int, x: Pointer, Z: View, scale: Pointer, tile: Pointer) -> None:
    """tile[i] = what `operation` pushes for x and Z[i], and then zeros. Z has contiguous rows."""
    for i in range(Z.rows):
        z = offset(Z.data, i * Z.row_stride)
        sums = apart = simd.splat(0.0, tile)
        for k in range(0, Z.cols, simd.lanes(tile)):
            a, b = simd.load_part(x, k, Z.cols - k, tile), simd.load_part(z, k, Z.cols - k, tile)
            if operation == SQUARED_DISTANCE:
                a = b = (a - b) * simd.load_part(scale, k, Z.cols - k, tile)
            elif operation == ABSOLUTE_DISTANCE:
                a, b = simd.magnitude(a - b), simd.load_part(scale, k, Z.cols - k, tile)
            elif operation == TANIMOTO:
                apart = simd.muladd(a - b, a - b, apart)
            sums = simd.muladd(a, b, sums)
        tile[i] = simd.total(sums)
        if operation == TANIMOTO:
            either = tile[i] + simd.total(apart)
            tile[i] = tile[i] / either if either else 1.0
    fill(0.0, offset(tile, Z.rows), TILE_VALUES - Z.rows)


@Entry
def evaluate_unpacked(
    left: sig.FloatMatrix,
    right: sig.FloatMatrix,
    codes: sig.F64Matrix,
    scales: sig.F64Matrix,
    result: sig.FloatMatrix,
    work: sig.F64Vector,
) -> None:
    """k(X, Z) from contiguous rows, for so few rows of X that packing Z would cost more."""
    X = view(left)
    Z = view(right)
    out = view(result)
    tiles = simd.aligned(pointer_to(work))
    for i in range(X.rows):
        for j in range(0, Z.rows, TILE_VALUES):
            top = offset(tiles, -TILE_SIZE)
            for line in range(len(codes)):
                operation = int(codes[line, 0])
                p = codes[line, 1]
                q = codes[line, 2]
                top = offset(top, _stack_step(operation))
                if operation > DOT:
                    _transform(operation, p, q, top)
                else:
                    some = part(Z, j, int(p), TILE_VALUES, int(q))
                    scale = at(view(scales), 0, int(p))
                    _row_against_rows(operation, at(X, i, int(p)), some, scale, top)
            scaled(1.0, tiles, at(out, i, j), min(TILE_VALUES, Z.rows - j))


@Entry
def _transform_values(operation: int, p: float, q: float, values: sig.F64Vector) -> None:
    tile = pointer_to(values)
    for start in range(0, len(values), TILE_VALUES):
        _transform(operation, p, q, offset(tile, start))


def transformed(operation: int, p: float, q: float, values: Array) -> Array:
    """One elementwise instruction, applied to a float64 array of any shape."""
    padded = np.append(values, np.zeros(-values.size % TILE_SIZE))
    _transform_values(operation, float(p), float(q), padded)
    return padded[: values.size].reshape(values.shape)
