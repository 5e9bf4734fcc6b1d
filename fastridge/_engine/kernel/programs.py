"""Kernel values for one tile, from products to the last operation while the tile is in cache.

A kernel arrives as a short stack program, so a new sum or product needs no new compilation.
"""

from typing import NamedTuple

import numpy as np

from ..blas.level1 import fill, scaled
from ..blas.microkernel import nothing_ahead, tile_distances, tile_products
from ..blas.pack import Panels, pack, row_of, zero_rows
from ..runtime import signatures as sig
from ..runtime.cpu import BLOCK_STEP, MAX_LANES, TILE_ROWS, TILE_SIZE, TILE_VECTORS, WIDE
from ..runtime.elementary import exp, log1p
from ..runtime.jit import Entry, device
from ..runtime.simd import (
    Pointer,
    aligned,
    keep_compact,
    lanes,
    load,
    load_part,
    load_wide,
    magnitude,
    muladd,
    offset,
    out_of_line,
    pointer_to,
    root,
    splat,
    stack,
    store,
    total,
    value_bytes,
    where_less,
)
from ..runtime.views import Array, View, at, part, round_up, view

# An instruction is (operation, p, q). These push a tile, made from q columns starting at p:
SQUARED_DISTANCE, DOT = 0, 1
# These combine the top two:
ADD, MULTIPLY = 2, 3
# These change each value t of the top one:
AFFINE = 4  # p·t + q
POWER = 5  # t to the whole power p
GAUSSIAN = 6  # exp(−t/2)
MATERN = 7  # (1 + s + q·s²)·exp(−s) with s = √(p·t), or exp(−s) alone when p is 1
RATIONAL = 8  # (1 + t/(2p))^−p

FEW_COLUMNS = 6  # so few that close pairs are common, and differences are cheap
CANCELLATION = 32.0  # ‖x‖² + ‖z‖² − 2x·z is trusted while it loses no more than this factor
FAR, FAR_FLOAT32 = 1e290, 1e30  # distances are capped, so that infinity never meets 0
VALUES = TILE_SIZE // 2  # in a tile of float64


class Program(NamedTuple):
    code: Array  # (instructions, 3)
    scale: Array  # (1, columns): inverse length scales
    last: int  # the first column of the last tile that is pushed


@device
def packed_depth(columns: int, last: int) -> int:
    """Rows are packed as they are, then shifted and scaled, then with each distance's norms."""
    return 2 * columns + last + MAX_LANES


@device
def pack_rows(X: View, P: Panels, code: View, shift: Pointer, scale: View) -> None:
    """`shift` is near the data's centre."""
    keep_compact()
    width, C = lanes(P.data), X.cols
    pack(X, Panels(P.data, P.rows, C, P.step))
    for line in range(code.rows):
        step = at(code, line, 0)
        first, count = int(step[1]), int(step[2])
        by_products = step[0] == SQUARED_DISTANCE and count > FEW_COLUMNS
        for i in range(0, P.rows * by_products, width):
            panel, norms = row_of(P, i), splat(0.0, P.data)
            for k in range(first, first + count):
                value = (load(panel, k * width) - shift[k]) * scale.data[k]
                store(panel, (C + k) * width, value)
                norms = muladd(value, value, norms)
            store(panel, (2 * C + first) * width, norms)
    zero_rows(P, P.rows, round_up(P.rows, BLOCK_STEP))


@device
def _mend_distances(
    a: Pointer, b: Pointer, norms: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    """Take differences for one panel's close pairs, so that no value depends on its tile."""
    keep_compact()
    exact = stack(a, TILE_SIZE)
    tile_distances(a, b, depth, scale, exact)
    for r in range(TILE_ROWS):
        least = (load(b, norms) + a[norms + r]) * (1 / CANCELLATION)
        row = r * TILE_VECTORS * lanes(a)
        value = load(tile, row)
        store(tile, row, where_less(least, value, value, load(exact, row)))


@device
def _squared_distances(
    a: Pointer, b: Pointer, step: int, columns: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    out_of_line()
    width = lanes(a)
    span, scaled, norms = TILE_VECTORS * width, columns * width, 2 * columns * width
    if depth <= FEW_COLUMNS:
        for v in range(TILE_VECTORS):
            tile_distances(a, offset(b, v * step), depth, scale, offset(tile, v * width))
        return
    tile_products(offset(a, scaled), offset(b, scaled), step, depth, span, tile, nothing_ahead(a))
    for v in range(TILE_VECTORS):
        b_norms, doubts = load(b, v * step + norms), splat(0.0, a)
        for r in range(TILE_ROWS):
            sizes = b_norms + a[norms + r]
            value = muladd(load(tile, r * span + v * width), -2.0, sizes)
            margin = muladd(sizes, -1 / CANCELLATION, value)
            doubts += margin - magnitude(margin)  # not 0 for a NaN either
            store(tile, r * span + v * width, value)
        if total(doubts):
            _mend_distances(a, offset(b, v * step), norms, depth, scale, offset(tile, v * width))


@device
def _transform(operation: int, p: float, q: float, tile: Pointer) -> None:
    keep_compact()
    far = FAR if value_bytes(tile) == 8 else FAR_FLOAT32
    for c in range(0, TILE_ROWS * TILE_VECTORS * lanes(tile), WIDE * lanes(tile)):
        t = load_wide(tile, c)
        if operation == GAUSSIAN:
            t = exp(t * -0.5)
        elif operation == AFFINE:
            t = muladd(t, p, q)
        elif operation == POWER:
            base = t
            for _ in range(int(p) - 1):
                t *= base
        elif operation == MATERN:
            s = root(where_less(t, far, t, far) * p)
            t = exp(s * -1.0) * muladd(muladd(s, q, 1.0), s * (1.0 if p > 1 else 0.0), 1.0)
        elif operation == RATIONAL:
            t = exp(log1p(where_less(t, far, t, far) * (0.5 / p)) * -p)
        else:
            other = load_wide(tile, c + TILE_SIZE)
            t = t + other if operation == ADD else t * other
        store(tile, c, t)


@device
def _rise(operation: int) -> int:
    """How the top of the stack moves."""
    return TILE_SIZE if operation <= DOT else -TILE_SIZE * (operation <= MULTIPLY)


@device
def evaluate(code: View, scale: View, a: Pointer, b: Pointer, step: int, tiles: Pointer) -> None:
    """Run the program for one tile. The result is at the bottom of the stack."""
    width, top = lanes(a), offset(tiles, -TILE_SIZE)
    for line in range(code.rows):
        operation = int(code.data[3 * line])
        p = code.data[3 * line + 1]
        q = code.data[3 * line + 2]
        top = offset(top, _rise(operation))
        if operation > DOT:
            _transform(operation, p, q, top)
            continue
        x, z = offset(a, int(p) * width), offset(b, int(p) * width)
        if operation == DOT:
            tile_products(x, z, step, int(q), TILE_VECTORS * width, top, nothing_ahead(a))
        else:
            _squared_distances(x, z, step, scale.cols, int(q), offset(scale.data, int(p)), top)


@device
def _against_one(operation: int, x: Pointer, Z: View, scale: Pointer, tile: Pointer) -> None:
    keep_compact()
    for i in range(Z.rows):
        z, sums = offset(Z.data, i * Z.row_stride), splat(0.0, tile)
        for k in range(0, Z.cols, lanes(tile)):
            a, b = load_part(x, k, Z.cols - k, tile), load_part(z, k, Z.cols - k, tile)
            if operation == SQUARED_DISTANCE:
                a = b = (a - b) * load_part(scale, k, Z.cols - k, tile)
            sums = muladd(a, b, sums)
        tile[i] = total(sums)
    fill(0.0, offset(tile, Z.rows), VALUES - Z.rows)


@Entry
def few_rows(
    left: sig.FloatMatrix,
    right: sig.FloatMatrix,
    codes: sig.F64Matrix,
    scales: sig.F64Matrix,
    result: sig.FloatMatrix,
    work: sig.F64Vector,
) -> None:
    """k(X, Z) from dense rows as they lie: for so few rows of X, packing Z would cost more."""
    X = view(left)
    Z = view(right)
    out = view(result)
    tiles = aligned(pointer_to(work))
    for i in range(X.rows):
        for j in range(0, Z.rows, VALUES):
            top = offset(tiles, -TILE_SIZE)
            for line in range(len(codes)):
                operation = int(codes[line, 0])
                p = codes[line, 1]
                q = codes[line, 2]
                top = offset(top, _rise(operation))
                if operation > DOT:
                    _transform(operation, p, q, top)
                else:
                    some = part(Z, j, int(p), VALUES, int(q))
                    scale = at(view(scales), 0, int(p))
                    _against_one(operation, at(X, i, int(p)), some, scale, top)
            scaled(1.0, tiles, at(out, i, j), min(VALUES, Z.rows - j))


@Entry
def _transform_values(operation: int, p: float, q: float, values: sig.F64Vector) -> None:
    tile = pointer_to(values)
    for start in range(0, len(values), VALUES):
        _transform(operation, p, q, offset(tile, start))


def transformed(operation: int, p: float, q: float, values: Array) -> Array:
    """One of the operations on single values, applied to a float64 matrix."""
    padded = np.append(values, np.zeros(-values.size % TILE_SIZE))
    _transform_values(operation, float(p), float(q), padded)
    return padded[: values.size].reshape(values.shape)
