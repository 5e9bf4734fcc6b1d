"""Every use of a private part of Numba or threadpoolctl: the file to check when either changes."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import _dispatcher, types
from numba.core import caching, callconv, cgutils, compiler, imputils
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typeconv.rules import default_type_manager
from numba.extending import lower_builtin

from .llvm import I64, Code, Kind, intrinsic

compiler_lock = global_compiler_lock

# No fastmath: it would remove the NaN tests and undo the compensated sums. No runtime: the engine
# allocates nothing, and counting references to its arguments costs as much as a tiny factorisation.
OPTIONS: dict[str, Any] = {
    "fastmath": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


class Dispatcher(_dispatcher.Dispatcher):
    """Numba's C-level lookup of machine code by exact argument types. A miss asks `compiled`."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__code__ = code = function.__code__  # profilers ask for it
        self._seen: dict[tuple[Kind, ...], tuple[Kind, ...]] = {}
        names = code.co_varnames[: code.co_argcount]
        fold_keywords, defaults, fall_back, variadic, exact = True, (), False, False, True
        manager = default_type_manager.get_pointer()
        flags = fold_keywords, names, defaults, fall_back, variadic, exact
        super().__init__(manager, len(names), *flags)

    def compiled(self, *args: Any) -> Callable[..., Any]:
        raise NotImplementedError

    def typeof_pyval(self, value: Any) -> Kind:
        try:
            return numba.typeof(value)
        except (ValueError, numba.NumbaError):
            return types.pyobject

    def _compile_for_args(self, *args: Any) -> Callable[..., Any]:
        machine_code = self.compiled(*args)
        kinds = tuple(map(self.typeof_pyval, args))
        if self._seen.setdefault(kinds, kinds) is kinds:  # a second row would be ambiguous
            codes = [kind._code for kind in kinds]
            self._insert(codes, machine_code, False)  # type: ignore[attr-defined]
        return machine_code


class _NamedCache(caching.FunctionCache):
    """A cache that trusts the function's name. Numba would pickle its closure, which varies."""

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return signature, codegen.magic_tuple()


def compile_function(function: Any, signature: tuple[Kind, ...], cache: bool) -> Any:
    """A Numba dispatcher that holds `function` for one signature, and releases the GIL."""
    dispatcher: Any = numba.njit(nogil=True, **OPTIONS)(function)
    if cache:
        dispatcher._cache = _NamedCache(function)
    dispatcher.compile(signature)
    return dispatcher


def entry_point(dispatcher: Any) -> Callable[..., Any]:
    """The machine code of a dispatcher's one signature. It does not check its arguments."""
    (overload,) = dispatcher.overloads.values()
    return overload.entry_point


def lower_iterator(iterator: type, state: tuple[Kind, ...], step: Callable[..., int]) -> None:
    """Make an `iterator`, stored as a tuple, yield `step(*state)` until that is negative."""

    @lower_builtin("iternext", iterator)
    @imputils.iternext_impl(imputils.RefType.UNTRACKED)
    def iterate(context: Any, builder: Code, _: Any, values: list[Code], result: Any) -> None:
        args = cgutils.unpack_tuple(builder, values[0], len(state))
        item = context.compile_internal(builder, step, types.int64(*state), args)
        result.set_valid(builder.icmp_signed(">=", item, I64(0)))
        result.yield_(item)


def _lower_beside(context: Any, function: Callable[..., None], kinds: tuple[Kind, ...]) -> Any:
    """Add a function to the library being built. In one of its own it would be optimised twice."""
    flags: Any = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = True
    flags.nrt, flags.error_model = OPTIONS["_nrt"], OPTIONS["error_model"]
    contexts, library = (context.typing_context, context), context.active_code_library
    return compiler.compile_extra(*contexts, function, kinds, types.none, flags, {}, library)


def _trampoline_type(context: Any, first: Kind) -> Code:
    return ir.FunctionType(I64, [I64, context.get_value_type(first)])


def closure_maker(body: Callable[..., None], first: Kind) -> Any:
    """An intrinsic that binds a tuple to all of `body`'s parameters but the first.

    It returns the addresses of a trampoline and of a copy of the tuple, for `call_closure`. The
    copy lasts until the calling function returns.
    """

    def generate(context: Any, builder: Code, signature: Any, values: list[Code]) -> Code:
        callee = _lower_beside(context, body, (first, *signature.args[0]))
        copy = cgutils.alloca_once_value(builder, values[0])
        trampoline = ir.Function(builder.module, _trampoline_type(context, first), "trampoline")
        trampoline.linkage = "internal"
        inside = ir.IRBuilder(trampoline.append_basic_block())
        address, leading = trampoline.args
        bound = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(address, copy.type)))
        function = context.declare_function(builder.module, callee.fndesc)
        status, _ = context.call_conv.call_function(
            inside, function, types.none, callee.signature.args, [leading, *bound], ("noinline",)
        )
        inside.ret(inside.select(status.is_error, inside.ptrtoint(status.excinfoptr, I64), I64(0)))
        return cgutils.pack_array(builder, [builder.ptrtoint(p, I64) for p in (trampoline, copy)])

    return intrinsic(lambda _, args: (types.UniTuple(types.int64, 2)(args), generate))


@intrinsic
def call_closure(_: Any, trampoline: Kind, bound: Kind, first: Kind) -> Any:
    """Call a closure. Returns 0, or the address of the exception that it raised."""

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        pointer_type = _trampoline_type(context, first).as_pointer()
        return builder.call(builder.inttoptr(values[0], pointer_type), values[1:])

    return types.int64(trampoline, bound, first), generate


@intrinsic
def reraise(_: Any, exception: Kind) -> Any:
    """Raise what `call_closure` returned, on any thread: compiled exceptions are constants."""

    def generate(context: Any, builder: Code, _: Any, values: list[Code]) -> Code:
        record = builder.inttoptr(values[0], callconv.excinfo_ptr_t)
        status = context.call_conv._get_return_status(builder, callconv.RETCODE_USEREXC, record)
        context.call_conv.return_status_propagate(builder, status)
        return context.get_dummy_value()

    return types.none(exception), generate


def set_blas_threads(library: Any, count: int) -> None:
    """threadpoolctl's public setter heeds only the first thread to use it. Callers hold a lock."""
    getattr(library, "_real_set_num_threads", library.set_num_threads)(count)
