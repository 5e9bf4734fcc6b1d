"""Compile options, and the disk cache of compiled code."""

import gc
import hashlib
import inspect
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import register_jitable

from .cpu import IDENTITY, config

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: it would remove the NaN tests and undo the compensated sums. No runtime: the engine
# allocates nothing, and counting references to its arguments costs as much as a tiny factorisation.
OPTIONS: dict[str, Any] = {
    "fastmath": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def device(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return register_jitable(**OPTIONS)(function)


def inline(function: Function) -> Function:
    """As `device`, but pasted into each caller, so it cannot be called with `*args`.

    Numba optimises a function together with all that it calls. So each thin layer above a large
    routine would otherwise cost as much to compile as that routine.
    """
    return numba.njit(inline="always", **OPTIONS)(function)


class Entry:
    """A compiled function that Python calls. It releases the GIL.

    It is compiled once for each choice of its arrays' dtypes and ranks, whatever their layout or
    writability. Every other argument must always have the same type.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.is_variadic = bool(function.__code__.co_flags & inspect.CO_VARARGS)
        self.versions: dict[tuple[Any, ...], Callable[..., Any]] = {}
        self.dispatcher: Any = None

    def __call__(self, *args: Any) -> Any:
        try:
            return self.dispatcher(*args)
        except TypeError:  # nothing is compiled for such arrays yet
            return self.compiled(*args)(*args)

    def compiled(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments like these, and no others. Hot callers may keep it."""
        key = tuple([(arg.dtype, arg.ndim) for arg in args if type(arg) is np.ndarray])
        if key not in self.versions:
            with global_compiler_lock:
                if key not in self.versions:
                    self.versions[key] = self._add(_briskly(self._compile, args))
        return self.versions[key]

    def _add(self, version: Any) -> Callable[..., Any]:
        (overload,) = version.overloads.values()
        if self.dispatcher is None:
            self.dispatcher = version
        else:
            self.dispatcher.add_overload(overload)
        return self.dispatcher if self.is_variadic else overload.entry_point

    def _compile(self, args: tuple[Any, ...]) -> Any:
        code, kinds = self.function.__code__, [_widest_type(arg) for arg in args]
        if self.is_variadic:
            kinds[code.co_argcount :] = [numba.types.Tuple(kinds[code.co_argcount :])]
        # Numba watches only the defining file, and processes that save different signatures of one
        # function can mix up its files. A name that covers everything avoids both.
        key = f"{_source_digest()} {kinds} {IDENTITY} {config.BOUNDSCHECK}"
        copy = types.FunctionType(code, self.function.__globals__)
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        copy.__qualname__ = f"{self.function.__name__}_{digest}"
        try:
            return numba.njit([tuple(kinds)], nogil=True, cache=True, **OPTIONS)(copy)
        except (RuntimeError, OSError):  # nowhere to write
            return numba.njit([tuple(kinds)], nogil=True, **OPTIONS)(copy)


def _briskly(work: Callable[..., Any], *args: Any) -> Any:
    """Compiling makes millions of objects and deep calls. This spares a fifth of its time."""
    collecting = gc.isenabled()
    gc.disable()
    try:
        return work(*args)
    finally:
        if collecting:
            gc.enable()


# CPython maps and unmaps memory each time that calls cross the end of a chunk of its stack. A large
# frame gets a large chunk, and leaves the rest of it to the calls below.
_briskly.__code__ = _briskly.__code__.replace(co_stacksize=70_000)


def _widest_type(value: Any) -> Any:
    kind = numba.typeof(value)
    return kind.copy(layout="A", readonly=True) if isinstance(value, np.ndarray) else kind


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
