"""Every use of a private part of Numba or threadpoolctl: the file to check when either changes."""

import copy
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
from llvmlite import binding, ir
from numba import _dispatcher, _dynfunc, types  # type: ignore[attr-defined]
from numba.core import callconv, cgutils, codegen, compiler, imputils, registry
from numba.core.compiler_lock import global_compiler_lock
from numba.core.typeconv.rules import default_type_manager
from numba.extending import lower_builtin
from numba.misc.appdirs import user_cache_dir as user_cache_dir

from .llvm import I32, I64, Code, Kind, intrinsic

compiler_lock = global_compiler_lock

WRAPPER, ENVIRONMENT = ".wrapper", ".environment"  # after an entry's symbol
# These serve closures, array expressions and Numba's own inlining, which the engine does not use.
SKIPPED_PASSES = {
    "inline_closure_likes",
    "inline_inlinables",
    "inline_overloads",
    "nopython_rewrites",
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


class _Pipeline(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (manager,) = super().define_pipelines()
        manager.passes = [step for step in manager.passes if step[0].name() not in SKIPPED_PASSES]
        manager.finalize()
        return [manager]


class _Library(codegen.CPUCodeLibrary):
    """Collects a function's LLVM code, and leaves optimising it to the linker."""

    def _optimize_functions(self, module: Code) -> None:
        pass


@cache
def _typing_context() -> Any:
    """Numba's own, but with a memory: inference asks about each call again at every iteration."""
    context: Any = copy.copy(registry.cpu_target.typing_context)
    resolve, known = context.resolve_function_type, {}

    def remembering(function: Any, args: Any, keywords: Any) -> Any:
        if keywords or not all(isinstance(arg, types.Type) for arg in args):
            return resolve(function, args, keywords)
        key = function, *args
        if key not in known:
            known[key] = resolve(function, args, keywords)
        return known[key]

    context.resolve_function_type = remembering
    return context


def lower(function: Any, kinds: tuple[Kind, ...], symbol: str, is_entry: bool) -> tuple[Kind, Code]:
    """A function's return type, and an unoptimised LLVM module that defines it as `symbol`.

    An entry's module also has its Python WRAPPER, which releases the GIL, and its ENVIRONMENT.
    """
    # No fastmath: it would remove the NaN tests and undo the compensated sums. No runtime: the
    # engine allocates nothing, and counting references costs as much as a tiny factorisation.
    flags: Any = compiler.Flags()
    flags.fastmath, flags.nrt, flags.error_model = False, False, "numpy"
    flags.no_compile = flags.no_cfunc_wrapper = flags.release_gil = True
    flags.no_cpython_wrapper = not is_entry
    target = registry.cpu_target.target_context
    library: Any = _Library(target.codegen(), symbol)
    contexts = _typing_context(), target
    done = compiler.compile_extra(*contexts, function, kinds, None, flags, {}, library, _Pipeline)
    module, names = library._final_module, done.fndesc
    for helper in dict.fromkeys(library._linking_libraries):  # Numba's own, such as `min`
        if helper.name != "nrt":
            module.link_in(helper._get_module_for_linking(), preserve=True)
    module.get_function(names.llvm_func_name).name = symbol
    if is_entry:
        module.get_function(names.llvm_cpython_wrapper_name).name = symbol + WRAPPER
        module.get_global_variable(target.get_env_name(names)).name = symbol + ENVIRONMENT
    return done.signature.return_type, module


def _call(context: Any, builder: Code, callee: Code, signature: Any, values: Any) -> Any:
    """Call a compiled function. Returns whether it raised, and its result.

    `values` start with the place for its exception.
    """
    exception, *args = values
    result = cgutils.alloca_once(builder, callee.type.pointee.args[0].pointee)
    packed = context.get_arg_packer(signature.args).as_arguments(builder, args)
    raised = builder.icmp_signed(">", builder.call(callee, [result, exception, *packed]), I32(0))
    return raised, context.get_returned_value(builder, signature.return_type, builder.load(result))


def _declare(context: Any, builder: Code, symbol: str, signature: Any) -> Code:
    kind = context.call_conv.get_function_type(signature.return_type, signature.args)
    return cgutils.get_or_insert_function(builder.module, kind, symbol)


def emit_call(context: Any, builder: Code, symbol: str | Code, signature: Any, values: Any) -> Code:
    """Call what `lower` defined as `symbol`, or has that address, and pass on any exception."""
    if isinstance(symbol, str):
        callee = _declare(context, builder, symbol, signature)
    else:
        kind = context.call_conv.get_function_type(signature.return_type, signature.args)
        callee = builder.inttoptr(symbol, kind.as_pointer())
    raised, result = _call(context, builder, callee, signature, [builder.function.args[1], *values])
    with cgutils.if_unlikely(builder, raised):
        builder.ret(callconv.RETCODE_USEREXC)
    return result


def new_engine(machine: Any) -> Any:
    """An LLVM execution engine, in which compiled code can find Numba's C helpers."""
    helpers = registry.cpu_target.target_context.codegen()  # making it registers them
    empty = binding.parse_assembly(str(helpers._create_empty_module("fastridge")))
    config: Any = numba.config
    return binding.create_mcjit_compiler(empty, machine, config.USE_LLVMLITE_MEMORY_MANAGER)


def python_function(name: str, wrapper: int) -> tuple[Callable[..., Any], Any]:
    """A Python function for the WRAPPER at this address, and what its ENVIRONMENT must point to."""
    environment = _dynfunc.Environment({})
    return _dynfunc.make_function(numba, name, "", wrapper, environment, ()), environment


def lower_iterator(iterator: type, state: tuple[Kind, ...], step: Callable[..., int]) -> None:
    """Make an `iterator`, stored as a tuple, yield `step(*state)` until that is negative."""

    @lower_builtin("iternext", iterator)
    @imputils.iternext_impl(imputils.RefType.UNTRACKED)
    def iterate(context: Any, builder: Code, _: Any, values: list[Code], result: Any) -> None:
        args = cgutils.unpack_tuple(builder, values[0], len(state))
        item = context.get_function(step, types.int64(*state))(builder, args)
        result.set_valid(builder.icmp_signed(">=", item, I64(0)))
        result.yield_(item)


def _trampoline_type(context: Any, first: Kind) -> Code:
    return ir.FunctionType(I64, [I64, context.get_value_type(first)])


def closure_maker(symbol_for: Callable[[tuple[Kind, ...]], str], first: Kind) -> Any:
    """An intrinsic that binds a tuple to all of a function's parameters but the first.

    It returns the addresses of a trampoline and of a copy of the tuple, for `call_closure`. The
    copy lasts until the calling function returns.
    """

    def generate(context: Any, builder: Code, signature: Any, values: list[Code]) -> Code:
        inner = types.none(first, *signature.args[0])
        callee = _declare(context, builder, symbol_for(inner.args), inner)
        arguments = cgutils.alloca_once_value(builder, values[0])
        trampoline = ir.Function(builder.module, _trampoline_type(context, first), "trampoline")
        inside = ir.IRBuilder(trampoline.append_basic_block())
        address, leading = trampoline.args
        bound = cgutils.unpack_tuple(inside, inside.load(inside.inttoptr(address, arguments.type)))
        exception = cgutils.alloca_once(inside, callconv.excinfo_ptr_t)
        raised, _ = _call(context, inside, callee, inner, [exception, leading, *bound])
        inside.ret(inside.select(raised, inside.ptrtoint(inside.load(exception), I64), I64(0)))
        addresses = [builder.ptrtoint(pointer, I64) for pointer in (trampoline, arguments)]
        return cgutils.pack_array(builder, addresses)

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
