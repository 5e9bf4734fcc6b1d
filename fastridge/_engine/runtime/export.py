"""Calling an entry from the user's own compiled code, which may have come from Numba's cache.

That code names only two symbols: a slot for the entry's address, and a function that fills an empty
one. So it holds nothing of the engine, and outlives a release for as long as the entry keeps its
name and its signature.
"""

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, type_callable

from . import compat, linker, units
from .jit import Entry
from .llvm import I64, Code, Kind
from .signatures import Signature, accepts

RESOLVE = "fastridge.exported"
_slots: dict[int, tuple[ctypes.c_int64, Entry, Signature]] = {}  # by their addresses


@ctypes.CFUNCTYPE(None, ctypes.c_int64)
def _resolve(address: int) -> None:
    """ctypes prints any error, and the slot then stays empty."""
    slot, entry, kinds = _slots[address]
    with compat.compiler_lock:
        entry.compile(kinds)
        slot.value = linker.address(units.symbol_of(entry.source, kinds))


binding.add_symbol(RESOLVE, ctypes.cast(_resolve, ctypes.c_void_p).value)


def _name(entry: Entry, kinds: Signature) -> str:
    return f"{RESOLVE}.{entry.function.__name__}.{getattr(kinds[0], 'dtype', kinds[0])}"


def exported(entry: Entry) -> Callable[..., int]:
    """A function for both Python and Numba. The entry returns an int, and its first argument's
    dtype picks its signature."""

    def function(*args: Any) -> int:
        return entry(*args)

    def typing(*args: Kind) -> Any:
        declared = next((kinds for kinds in entry.signatures if accepts(kinds, args)), None)
        return declared and types.int64(*declared)

    def call(context: Any, builder: Code, signature: Any, values: list[Code]) -> Code:
        name, module = _name(entry, signature.args), builder.module
        slot = module.globals.get(name) or ir.GlobalVariable(module, I64, name)

        def is_empty() -> Code:
            return builder.icmp_signed("==", builder.load_atomic(slot, "acquire", 8), I64(0))

        with cgutils.if_unlikely(builder, is_empty()):
            kind = ir.FunctionType(ir.VoidType(), [I64])
            builder.call(
                cgutils.get_or_insert_function(module, kind, RESOLVE), [builder.ptrtoint(slot, I64)]
            )
            with cgutils.if_unlikely(builder, is_empty()):
                context.call_conv.return_user_exc(
                    builder, RuntimeError, ("fastridge could not load its compiled code",)
                )
        return compat.emit_call(context, builder, builder.load(slot), signature, values)

    for kinds in entry.signatures:
        slot = ctypes.c_int64()
        _slots[ctypes.addressof(slot)] = slot, entry, kinds
        binding.add_symbol(_name(entry, kinds), ctypes.addressof(slot))
    typing.pysig = inspect.signature(entry.function)  # type: ignore[attr-defined]
    type_callable(function)(lambda _: typing)
    lower_builtin(function, types.VarArg(types.Any))(call)
    return function
