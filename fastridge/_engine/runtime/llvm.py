"""What primitives are written with: a vector type for Numba, and emitters of LLVM code."""

import inspect
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

from .cpu import MACHINE, VECTOR_BYTES

Code: TypeAlias = Any  # an llvmlite builder, value or type
Kind: TypeAlias = Any  # a Numba type

intrinsic: Any = extending.intrinsic  # its annotations miss that callers drop an argument

I32, I64 = ir.IntType(32), ir.IntType(64)


class VectorType(types.Type):
    def __init__(self, dtype: Kind, count: int) -> None:
        self.dtype, self.count = dtype, count
        super().__init__(f"Vector({dtype}x{count})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.count))


def register_type(like: Kind, vectors: int = 1) -> VectorType:
    """The register-sized vector of a pointer's or an array's dtype."""
    return VectorType(like.dtype, vectors * VECTOR_BYTES * 8 // like.dtype.bitwidth)


def primitive(result: Callable[..., Kind]) -> Callable[[Callable[..., Code]], Any]:
    """Turn `emit(builder, *values)` into an intrinsic; `result` maps argument types to its type."""

    def decorate(emit: Callable[..., Code]) -> Any:
        def typer(_: Any, *kinds: Kind) -> Any:
            def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
                value = emit(builder, *values)
                return context.get_dummy_value() if value is None else value

            return result(*kinds)(*kinds), generate

        typer.__name__, typer.__doc__ = emit.__name__, emit.__doc__
        typer.__signature__ = inspect.signature(emit)  # type: ignore[attr-defined]
        return intrinsic(typer)

    return decorate


def returns(kind: Kind) -> Callable[..., Kind]:
    """For `primitive`: the result always has this type."""
    return lambda *_: kind


def like_first(first: Kind, *_: Kind) -> Kind:
    """For `primitive`: the result has the type of the first argument."""
    return first


def bytes_of(element: Code) -> int:
    return 4 if isinstance(element, ir.FloatType) else 8


def vector_of(pointer: Code, vectors: int = 1) -> Code:
    """The LLVM type of a register, or of several, of a pointer's dtype."""
    element = pointer.type.pointee
    return ir.VectorType(element, vectors * VECTOR_BYTES // bytes_of(element))


def call(builder: Code, name: str, result: Code, *args: Code) -> Code:
    """Call an external function or an LLVM intrinsic by name."""
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def suffix(kind: Code) -> str:
    """How LLVM spells a type in the name of an intrinsic."""
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{suffix(kind.element)}"
    return f"f{8 * bytes_of(kind)}"


def float_intrinsic(builder: Code, name: str, *args: Code) -> Code:
    """Call one of LLVM's own functions of floating-point values."""
    return call(builder, f"llvm.{name}.{suffix(args[0].type)}", args[0].type, *args)


def shuffle(builder: Code, a: Code, b: Code, order: list[int]) -> Code:
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(order))(order))


def convert(builder: Code, value: Code, kind: Code) -> Code:
    """`value` as the vector type `kind`: a number fills every lane."""
    if value.type != kind and not isinstance(value.type, ir.VectorType):
        single = builder.insert_element(ir.VectorType(value.type, kind.count)(None), value, I32(0))
        value = shuffle(builder, single, single, [0] * kind.count)
    if value.type == kind:
        return value
    return (builder.fptrunc if bytes_of(kind.element) == 4 else builder.fpext)(value, kind)


def read(builder: Code, pointer: Code, kind: Code) -> Code:
    return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)


def write(builder: Code, pointer: Code, value: Code) -> None:
    builder.store(value, builder.bitcast(pointer, value.type.as_pointer()), align=4)


def emit_prefetch(builder: Code, pointer: Code) -> None:
    address = builder.bitcast(pointer, cgutils.voidptr_t)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, I32(0), I32(2), I32(1))


def emit_masked(builder: Code, count: int, start: Code, stop: Code, full: Any, part: Any) -> None:
    """Emit `part(mask)` for lanes start to stop, or `full()` where that is cheaper."""

    def emit_part() -> None:
        kind = ir.VectorType(I32, count)
        lane = kind(list(range(count)))
        mask = builder.icmp_signed("<", lane, convert(builder, builder.trunc(stop, I32), kind))
        if start is not None:
            first = convert(builder, builder.trunc(start, I32), kind)
            mask = builder.and_(mask, builder.icmp_signed(">=", lane, first))
        part(mask)

    if MACHINE.cheap_masks:
        return emit_part()
    from_first = builder.icmp_signed("<=", start or I64(0), I64(0))
    whole = builder.and_(from_first, builder.icmp_signed(">=", stop, I64(count)))
    with builder.if_else(whole, likely=True) as (then, otherwise):
        with then:
            full()
        with otherwise:
            emit_part()
    return None
