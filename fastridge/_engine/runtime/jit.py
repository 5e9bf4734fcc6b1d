"""Entries, which Python calls, and the kinds of function that compiled code calls."""

import inspect
import pkgutil
from collections.abc import Callable
from functools import cached_property
from importlib import import_module
from typing import Any, TypeVar

from numba import types
from numba.extending import lower_builtin, type_callable

from . import compat, store, units
from .llvm import Code, Kind
from .signatures import Signature, accepts, annotations, expand

Function = TypeVar("Function", bound=Callable[..., Any])


def overload(
    handle: Any, like: Any, choose: Callable[[Signature], Any], *operands: Signature
) -> None:
    """Make calls of `handle` in compiled code go to the function chosen by the arguments' types.

    Its parameters are those of `like`. Where `choose` returns None, other overloads are tried.
    """

    def typing(_: Any) -> Callable[..., Kind]:
        def result(*args: Kind, **keywords: Kind) -> Kind:
            kinds = parameters.bind(*args, **keywords).args
            return (function := choose(kinds)) and units.unit_for(function, kinds).result

        result.pysig = parameters = inspect.signature(like)  # type: ignore[attr-defined]
        return result

    def call(context: Any, builder: Code, signature: Any, values: list[Code]) -> Code:
        symbol = units.unit_for(choose(signature.args), signature.args).symbol
        return compat.emit_call(context, builder, symbol, signature, values)

    type_callable(handle)(typing)
    for kinds in operands or [(types.VarArg(types.Any),)]:
        lower_builtin(handle, *kinds)(call)


def device(function: Function) -> Function:
    """Make a function callable from compiled code. It is optimised again within each caller."""
    overload(function, function, lambda _: function)
    return function


def routine(function: Function) -> Function:
    """As `device`, but compiled once and called out of line, with its loops as written.

    Inlining and unrolling code that is already vectorised only multiplies the compile time.
    """
    units.attributes[function] = "noinline", "optsize"
    return device(function)


def unrolled(function: Function) -> Function:
    """As `routine`, but LLVM may unroll its loops."""
    units.attributes[function] = ("noinline",)
    return device(function)


def inline(function: Function) -> Function:
    """As `device`, but always inlined, where passing its arguments costs more than its code."""
    units.attributes[function] = ("alwaysinline",)
    return device(function)


class Entry(compat.Dispatcher):
    """A compiled function that Python calls. It releases the GIL.

    Its annotations declare its `signatures`. Each is loaded or compiled at its first call.
    """

    def __init__(self, function: Any, wrapper: Any = None) -> None:
        """`wrapper`, if given, is compiled in place of the function that it wraps."""
        self.function, self.source = function, wrapper or function
        self.name = f"{function.__module__}.{function.__name__}"
        self._versions: dict[Signature, Callable[..., Any]] = {}
        super().__init__(self.source)

    @cached_property
    def signatures(self) -> list[Signature]:
        """Each tuple of Numba types that the entry can be called with."""
        return expand(annotations(self.function).values())

    def compiled(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments like these, and no others. Hot callers may keep it."""
        given = tuple(map(self.typeof_pyval, args))
        for signature in self.signatures:
            if accepts(signature, given):
                return self.compile(signature)
        raise TypeError(f"{self.name} declares no signature for the arguments {given}")

    def compile(self, signature: Signature) -> Callable[..., Any]:
        """The machine code for one of the `signatures`, from disk if it is there."""
        if signature not in self._versions:
            with compat.compiler_lock:
                if signature not in self._versions:
                    self._versions[signature] = units.load(self.source, signature)
        return self._versions[signature]


def entries() -> list[Entry]:
    """Every entry of the engine, jobs included."""
    found = pkgutil.walk_packages([str(store.ENGINE_FOLDER)], f"{units.ENGINE}.")
    values = [value for module in found for value in vars(import_module(module.name)).values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Entry)))
