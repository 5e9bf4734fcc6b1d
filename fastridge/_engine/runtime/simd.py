"""Explicit vectors and raw pointers for compiled code.

Left to itself LLVM uses half of an Intel core's width and calls a scalar `exp`, so the engine
spells its vectors out. A `Vector` supports + − * /, with a number allowed on the right.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from . import llvm
from .cpu import LINE_BYTES, WIDE
from .llvm import (
    I32,
    I64,
    Code,
    Kind,
    VectorType,
    convert,
    like_first,
    primitive,
    returns,
    vector_of,
)

Pointer: TypeAlias = Any
Vector: TypeAlias = Any


# Pointers.


@primitive(like_first)
def offset(builder: Code, pointer: Code, index: Code) -> Code:
    return builder.gep(pointer, [index])


@llvm.intrinsic
def pointer_to(_: Any, array: Kind) -> Any:
    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@primitive(returns(types.int64))
def address(builder: Code, pointer: Code) -> Code:
    return builder.ptrtoint(pointer, I64)


@primitive(like_first)
def aligned(builder: Code, pointer: Code) -> Code:
    """The first address from `pointer` on that starts a cache line."""
    skip = builder.and_(builder.neg(builder.ptrtoint(pointer, I64)), I64(LINE_BYTES - 1))
    return builder.gep(pointer, [builder.udiv(skip, I64(llvm.bytes_of(pointer.type.pointee)))])


@primitive(lambda _, like: like)
def recast(builder: Code, pointer: Code, like: Code) -> Code:
    """An aligned pointer, as a pointer to the dtype of `like`."""
    return builder.bitcast(pointer, like.type)


@llvm.intrinsic(prefer_literal=True)
def stack(_: Any, like: Kind, size: Kind) -> Any:
    """Uninitialised space for a constant number of values, until the calling function returns.

    They have the dtype of `like`: a pointer, an array or a number.
    """
    dtype = getattr(like, "dtype", like)

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        with builder.goto_entry_block():
            work = builder.alloca(context.get_value_type(dtype), size.literal_value)
        work.align = LINE_BYTES
        return work

    if not isinstance(size, types.IntegerLiteral):
        return None
    return types.CPointer(dtype)(like, size), generate


@primitive(returns(types.int64))
def lanes(builder: Code, pointer: Code) -> Code:
    """How many values of the pointer's dtype a vector holds."""
    return I64(vector_of(pointer).count)


@primitive(returns(types.int64))
def value_bytes(builder: Code, pointer: Code) -> Code:
    return I64(llvm.bytes_of(pointer.type.pointee))


@primitive(returns(types.void))
def prefetch(builder: Code, pointer: Code) -> None:
    llvm.emit_prefetch(builder, pointer)


# Memory.


@primitive(lambda pointer, _: llvm.register_type(pointer))
def load(builder: Code, pointer: Code, index: Code) -> Code:
    return llvm.read(builder, builder.gep(pointer, [index]), vector_of(pointer))


@primitive(lambda pointer, _: llvm.register_type(pointer, WIDE))
def load_wide(builder: Code, pointer: Code, index: Code) -> Code:
    return llvm.read(builder, builder.gep(pointer, [index]), vector_of(pointer, WIDE))


@primitive(returns(types.void))
def store(builder: Code, pointer: Code, index: Code, value: Code) -> None:
    llvm.write(builder, builder.gep(pointer, [index]), value)


def _read_part(builder: Code, pointer: Code, stop: Code, like: Code) -> Code:
    kind = ir.VectorType(pointer.type.pointee, vector_of(like).count)
    address = builder.bitcast(pointer, kind.as_pointer())
    name = f"llvm.masked.load.{llvm.suffix(kind)}.p0"
    slot = cgutils.alloca_once(builder, kind)

    def part(mask: Code) -> None:
        builder.store(llvm.call(builder, name, kind, address, I32(4), mask, kind(None)), slot)

    def full() -> None:
        builder.store(llvm.read(builder, address, kind), slot)

    llvm.emit_masked(builder, kind.count, None, stop, full, part)
    return convert(builder, builder.load(slot), vector_of(like))


@primitive(lambda *kinds: llvm.register_type(kinds[-1]))
def load_part(builder: Code, pointer: Code, index: Code, stop: Code, like: Code) -> Code:
    """A vector in the dtype of the pointer `like`. Lanes from `stop` on are 0, and are not read."""
    return _read_part(builder, builder.gep(pointer, [index]), stop, like)


@primitive(returns(types.void))
def store_part(
    builder: Code, pointer: Code, index: Code, value: Code, start: Code, stop: Code
) -> None:
    """Write lanes `start` to `stop` alone, in the pointer's dtype."""
    kind = ir.VectorType(pointer.type.pointee, value.type.count)
    address = builder.bitcast(builder.gep(pointer, [index]), kind.as_pointer())
    name, value = f"llvm.masked.store.{llvm.suffix(kind)}.p0", convert(builder, value, kind)

    def part(mask: Code) -> None:
        llvm.call(builder, name, ir.VoidType(), value, address, I32(4), mask)

    llvm.emit_masked(
        builder, kind.count, start, stop, lambda: llvm.write(builder, address, value), part
    )


@primitive(returns(types.void))
def transpose_square(
    builder: Code, source: Code, stride: Code, growth: Code, valid: Code, cols: Code, target: Code
) -> None:
    """Write lanes × lanes adjacent values: the transpose of `valid` rows of `cols`, among zeros.

    The step from one row to the next starts at stride + growth, and rises by `growth`.
    """
    count, rows = vector_of(target).count, []
    for i in range(count):
        keep = builder.sext(builder.icmp_signed("<", I64(i), valid), I64)
        if i:  # a masked load is slow if it points at nothing, so stay on the last row
            stride = builder.add(stride, growth)
            source = builder.gep(source, [builder.and_(stride, keep)])
        rows.append(_read_part(builder, source, builder.and_(cols, keep), target))
    half = count // 2
    zipped = [[start + i // 2 + i % 2 * count for i in range(count)] for start in (0, half)]
    for _ in range(half.bit_length()):
        rows = [
            llvm.shuffle(builder, rows[i], rows[i + half], z) for i in range(half) for z in zipped
        ]
    for i, row in enumerate(rows):
        llvm.write(builder, builder.gep(target, [I64(i * count)]), row)


# Arithmetic.


def _define_operator(symbol: Any, instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: a if isinstance(a, VectorType) else None)

    def generate(context: Any, builder: Code, signature: Any, values: list[Code]) -> Code:
        a, b = values
        return getattr(builder, instruction)(a, convert(builder, b, a.type))

    for right in VectorType, types.Float:
        lower_builtin(symbol, VectorType, right)(generate)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _define_operator(getattr(operator, _name), _instruction)
    _define_operator(getattr(operator, f"i{_name}"), _instruction)


@primitive(lambda _, like: llvm.register_type(like))
def splat(builder: Code, value: Code, like: Code) -> Code:
    """A number in every lane, in the dtype of the pointer `like`."""
    return convert(builder, value, vector_of(like))


@primitive(lambda _, like: llvm.register_type(like, WIDE))
def splat_wide(builder: Code, value: Code, like: Code) -> Code:
    return convert(builder, value, vector_of(like, WIDE))


@primitive(lambda _, like: like)
def broadcast(builder: Code, value: Code, like: Code) -> Code:
    """A number in every lane of a vector like this one."""
    return convert(builder, value, like.type)


def _elementwise(builder: Code, name: str, a: Code, *others: Code) -> Code:
    return llvm.float_intrinsic(
        builder, name, a, *(convert(builder, other, a.type) for other in others)
    )


@primitive(like_first)
def muladd(builder: Code, a: Code, b: Code, c: Code) -> Code:
    """a·b + c, fused where the CPU can."""
    return _elementwise(builder, "fmuladd", a, b, c)


@primitive(like_first)
def product_error(builder: Code, a: Code, b: Code, product: Code) -> Code:
    """a·b − product, exactly, on any CPU."""
    return _elementwise(builder, "fma", a, b, builder.fneg(product))


@primitive(like_first)
def magnitude(builder: Code, a: Code) -> Code:
    return llvm.float_intrinsic(builder, "fabs", a)


@primitive(like_first)
def root(builder: Code, a: Code) -> Code:
    return llvm.float_intrinsic(builder, "sqrt", a)


@primitive(like_first)
def where_less(builder: Code, a: Code, b: Code, then: Code, otherwise: Code) -> Code:
    """Lane by lane, `then` if a < b, or else `otherwise`. Any but `a` may be a number."""
    b, then, otherwise = (convert(builder, value, a.type) for value in (b, then, otherwise))
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


def _fold(builder: Code, a: Code, combine: Callable[[Code, Code], Code]) -> Code:
    while (half := a.type.count // 2) > 0:
        a = combine(*(llvm.shuffle(builder, a, a, list(range(at, at + half))) for at in (0, half)))
    return builder.extract_element(a, I32(0))


@primitive(lambda vector: vector.dtype)
def total(builder: Code, a: Code) -> Code:
    """The sum of the lanes."""
    return _fold(builder, a, builder.fadd)


@primitive(lambda vector: vector.dtype)
def smallest(builder: Code, a: Code) -> Code:
    """The least of the lanes."""
    return _fold(builder, a, lambda x, y: builder.select(builder.fcmp_ordered("<", x, y), x, y))
