"""Each function is compiled once for each tuple of argument types, or else found on disk."""

import hashlib
import itertools
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from ... import _progress
from . import compat, cpu, linker, store
from .signatures import Signature
from .store import Unit

ENGINE = __name__.rsplit(".", 2)[0]
PREFIX = "fastridge."  # of every symbol
LOCAL = f"{PREFIX}local."  # of functions outside the engine, whose source the store does not watch

# The LLVM attributes of each function that has any. With "noinline" it is linked, not merged.
attributes: dict[Any, tuple[str, ...]] = {}

_units: dict[str, Unit] = {}
_serials = itertools.count()
_interrupts: list[Callable[[], Any]] = []

if hasattr(os, "register_at_fork"):  # a child could never finish another thread's compiling
    _lock = compat.compiler_lock
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _name(function: Any) -> str:
    name = f"{function.__module__}.{function.__qualname__}"
    if name.startswith(ENGINE):
        return PREFIX + name.removeprefix(f"{ENGINE}.")
    return f"{LOCAL}{next(_serials)}"


def symbol_of(function: Any, kinds: Signature) -> str:
    """It is the same in every process."""
    digest = hashlib.sha256(" ".join(map(str, kinds)).encode()).hexdigest()
    return f"{_name(function)}.{digest[:12]}"


def find(symbol: str) -> Unit | None:
    """A unit that has been compiled, along with all that it calls."""
    if symbol not in _units:
        unit = store.read(symbol)
        if unit is None or not all(map(find, unit.callees)):
            return None
        _units[symbol] = unit
    return _units[symbol]


def reachable(symbols: Iterable[str], through_linked: bool = True) -> list[Unit]:
    """These units and all that they call, callees first."""
    found: dict[str, Unit] = {}

    def visit(unit: Unit) -> None:
        if unit.symbol not in found:
            if through_linked or not unit.is_linked:
                for callee in unit.callees:
                    visit(_units[callee])
            found[unit.symbol] = unit

    for symbol in symbols:
        visit(_units[symbol])
    return list(found.values())


def _place(symbols: Iterable[str]) -> None:
    for unit in reachable(symbols):
        if not linker.is_placed(unit.symbol):
            linker.place(unit.symbol, unit.code)


@cache
def unit_for(function: Any, kinds: Signature, is_entry: bool = False) -> Unit:
    symbol = symbol_of(function, kinds)
    return find(symbol) or _compile(function, kinds, symbol, is_entry)


def _compile(function: Any, kinds: Signature, symbol: str, is_entry: bool) -> Unit:
    _deliver_interrupts()
    result, module = compat.lower(function, kinds, symbol, is_entry)  # which compiles its callees
    _deliver_interrupts()
    wanted = attributes.get(function, ())
    for attribute in wanted:
        module.get_function(symbol).add_function_attribute(attribute)
    callees = tuple(callee.name for callee in module.functions if callee.name in _units)
    is_linked = is_entry or "noinline" in wanted
    if is_linked:
        needed = reachable(callees, through_linked=False)
        callees = tuple(unit.symbol for unit in needed if unit.is_linked)
        _place(callees)
        code = linker.assemble(symbol, module, (unit.code for unit in needed if not unit.is_linked))
    else:
        code = linker.simplify(module)
    _units[symbol] = unit = Unit(symbol, result, is_linked, code, callees)
    if not symbol.startswith(LOCAL):
        store.write(unit)
    return unit


def load(function: Any, kinds: Signature) -> Callable[..., Any]:
    """An entry's machine code, as a Python function that does not check its arguments."""
    if cpu.config.DISABLE_JIT:
        raise RuntimeError(
            "NUMBA_DISABLE_JIT is set, but fastridge cannot run without compiled code. Unset it."
        )
    symbol = symbol_of(function, kinds)
    with compat.compiler_lock, _interrupts_deferred():
        if not find(symbol):
            with _progress.compiling(function.__name__):
                unit_for(function, kinds, is_entry=True)
        _place([symbol])
        return linker.python_function(symbol, function.__name__)


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Hold Ctrl-C until one function is done. LLVM's callbacks would swallow it, and elsewhere it
    could leave Numba's tables half filled."""
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *args: _interrupts.append(lambda: handler(*args)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        _deliver_interrupts()


def _deliver_interrupts() -> None:
    if _interrupts:
        deliver = _interrupts[0]
        _interrupts.clear()
        deliver()
