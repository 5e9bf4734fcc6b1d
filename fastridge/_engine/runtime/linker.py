"""From a function's LLVM code to machine code in this process.

A routine is optimised once, with the device functions that it calls merged into it. It calls other
routines by symbol. Numba alone would optimise each of those again inside every caller.
"""

import ctypes
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

from llvmlite import binding

from . import compat, cpu
from .llvm import Code

_placed: set[str] = set()
_emitted: list[bytes] = []


@cache
def _machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    relocation = {"x86": "static", "ppc": "pic"}.get(cpu.TRIPLE[:3], "default")
    return binding.Target.from_triple(cpu.TRIPLE).create_target_machine(
        *cpu.TARGET, opt=int(cpu.config.OPT), reloc=relocation, jit=True
    )


@cache
def _engine() -> Any:
    engine = compat.new_engine(_machine())
    engine.set_object_cache(lambda _, code: _emitted.append(code))
    return engine


def _passes(level: int, vectorize: bool) -> Any:
    options = binding.create_pipeline_tuning_options()
    options.speed_level = level
    options.loop_vectorization = vectorize and cpu.config.LOOP_VECTORIZE
    options.slp_vectorization = vectorize and cpu.config.SLP_VECTORIZE
    return binding.create_pass_builder(_machine(), options)


def simplify(module: Code) -> bytes:
    """A device function's bitcode, tidied once so that each caller need not."""
    passes = _passes(min(1, cpu.config.OPT), vectorize=False)
    for function in module.functions:
        if not function.is_declaration:
            passes.getFunctionPassManager().run(function, passes)
    return module.as_bitcode()


def assemble(symbol: str, module: Code, merged: Iterable[bytes]) -> bytes:
    """Optimise a routine with the bitcode that is `merged` into it. Returns its object code.

    That is placed in this process too, where the routines that it calls must be already.
    """
    for bitcode in merged:
        module.link_in(binding.parse_bitcode(bitcode))
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name.startswith(symbol)):
            value.linkage = "internal"
    passes = _passes(cpu.config.OPT, vectorize=True)
    passes.getModulePassManager().run(module, passes)
    _engine().add_module(module)
    _engine().finalize_object()
    _placed.add(symbol)
    return _emitted.pop()


def is_placed(symbol: str) -> bool:
    return symbol in _placed


def place(symbol: str, code: bytes) -> None:
    """Add a routine's object code to this process, after the routines that it calls."""
    _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _placed.add(symbol)


def address(symbol: str) -> int:
    """Of a function that has been placed."""
    _engine().finalize_object()
    return int(_engine().get_function_address(symbol))


def python_function(symbol: str, name: str) -> Callable[..., Any]:
    """An entry that has been placed. It does not check its arguments."""
    function, environment = compat.python_function(name, address(symbol + compat.WRAPPER))
    slot = _engine().get_global_value_address(symbol + compat.ENVIRONMENT)
    ctypes.c_void_p.from_address(slot).value = id(environment)
    return function
