"""The micro-kernel: a tile of sums that stays in registers while packed panels stream past.

Every matrix product in the package, kernel matrices included, is this loop. See Van Zee and van de
Geijn, "BLIS: A Framework for Rapidly Instantiating BLAS Functionality", ACM TOMS 41(3), 2015.
"""

from typing import Any, NamedTuple

from numba import types
from numba.core import cgutils

from ..runtime import cpu, device, llvm, routine
from ..runtime.llvm import I32, I64, Code, primitive, returns
from ..runtime.simd import Pointer, address


class PrefetchTarget(NamedTuple):
    """Memory to fetch while a tile computes: TILE_ROWS runs, in bytes."""

    start: int
    stride: int  # from one run to the next
    length: int


def _emit_tile(builder: Code, vectors: int, operands: list[Code], step: Any) -> None:
    """Emit the loop over k for a tile that is `vectors` wide.

    `step(k)` emits any extra work for term k, and returns a map from two operands to two factors.
    """
    a, b, b_step, depth, tile = operands
    kind = llvm.vector_of(a)
    cells = [(i, j) for i in range(cpu.TILE_ROWS) for j in range(vectors)]
    sums = {cell: cgutils.alloca_once_value(builder, kind(None)) for cell in cells}
    with cgutils.for_range(builder, depth) as loop:
        pair, k = step(loop.index), builder.mul(loop.index, I64(kind.count))
        starts = [builder.add(k, builder.mul(b_step, I64(j))) for j in range(vectors)]
        right = [llvm.read(builder, builder.gep(b, [start]), kind) for start in starts]
        for i, j in cells:
            left = llvm.convert(
                builder, builder.load(builder.gep(a, [builder.add(k, I64(i))])), kind
            )
            total = llvm.float_intrinsic(
                builder, "fmuladd", *pair(left, right[j]), builder.load(sums[i, j])
            )
            builder.store(total, sums[i, j])
    for i, j in cells:
        target = builder.gep(tile, [I64((i * cpu.TILE_VECTORS + j) * kind.count)])
        llvm.write(builder, target, builder.load(sums[i, j]))


@primitive(returns(types.void))
def _products(builder: Code, operands: Code, width: Code, ahead: Code) -> None:
    operands = cgutils.unpack_tuple(builder, operands, 5)
    start, stride, length = cgutils.unpack_tuple(builder, ahead, 3)
    depth = builder.or_(builder.trunc(operands[3], I32), I32(1))  # which is never 0
    pace = builder.zext(builder.udiv(builder.trunc(length, I32), depth), I64)
    pace = builder.add(pace, I64(1))

    def step(k: Code) -> Any:
        run = builder.mul(builder.and_(k, I64(cpu.TILE_ROWS - 1)), stride)
        address = builder.add(builder.add(start, run), builder.mul(k, pace))
        llvm.emit_prefetch(builder, builder.inttoptr(address, cgutils.voidptr_t))
        return lambda x, z: (x, z)

    # Edges take a narrower tile, so that at most one vector's worth of work is wasted.
    needed = builder.udiv(builder.sub(width, I64(1)), I64(llvm.vector_of(operands[0]).count))
    for vectors in range(1, cpu.TILE_VECTORS + 1):
        test = ">=" if vectors == cpu.TILE_VECTORS else "=="
        with builder.if_then(builder.icmp_signed(test, needed, I64(vectors - 1))):
            _emit_tile(builder, vectors, operands, step)


@primitive(returns(types.void))
def _distances(builder: Code, operands: Code, scale: Code) -> None:
    def step(k: Code) -> Any:
        factor = builder.load(builder.gep(scale, [k]))
        # Scaling after subtracting keeps close pairs exact.
        return lambda x, z: (
            [builder.fmul(builder.fsub(x, z), llvm.convert(builder, factor, x.type))] * 2
        )

    _emit_tile(builder, 1, cgutils.unpack_tuple(builder, operands, 5), step)


@primitive(returns(types.void))
def _absolute_distances(builder: Code, operands: Code, scale: Code) -> None:
    def step(k: Code) -> Any:
        factor = builder.load(builder.gep(scale, [k]))
        return lambda x, z: (
            llvm.float_intrinsic(builder, "fabs", builder.fsub(x, z)),
            llvm.convert(builder, factor, x.type),
        )

    _emit_tile(builder, cpu.TILE_VECTORS, cgutils.unpack_tuple(builder, operands, 5), step)


@routine
def tile_products(
    a: Pointer, b: Pointer, step: int, depth: int, width: int, tile: Pointer, ahead: PrefetchTarget
) -> None:
    """tile[i, j] = Σₖ a[i, k]·b[j, k], for the first `width` packed rows of b.

    `step` leads from one panel of b to the next. A tile's rows are TILE_VECTORS vectors long.
    """
    _products((a, b, step, depth, tile), width, ahead)


@routine
def tile_distances(a: Pointer, b: Pointer, depth: int, scale: Pointer, tile: Pointer) -> None:
    """tile[i, j] = Σₖ ((a[i, k] − b[j, k])·scale[k])², for one panel of b."""
    _distances((a, b, 0, depth, tile), scale)


@routine
def tile_absolute_distances(
    a: Pointer, b: Pointer, step: int, depth: int, scale: Pointer, tile: Pointer
) -> None:
    """tile[i, j] = Σₖ |a[i, k] − b[j, k]|·scale[k], for a whole tile."""
    _absolute_distances((a, b, step, depth, tile), scale)


@device
def nothing_ahead(near: Pointer) -> PrefetchTarget:
    """A prefetch target that is already in cache."""
    return PrefetchTarget(address(near), 0, 0)
