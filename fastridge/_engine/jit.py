"""Compile options, and the disk cache of compiled code."""

import hashlib
import types
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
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


def inner(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return register_jitable(**OPTIONS)(function)


class Entry:
    """A compiled function that Python calls. It releases the GIL.

    It is compiled once for each choice of its arrays' dtypes, whatever their layout or
    writability. Every other argument, and each array's rank, must always have the same type.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.versions: dict[tuple[Any, ...], Callable[..., Any]] = {}

    def __call__(self, *args: Any) -> Any:
        return self.compiled(*args)(*args)

    def compiled(self, *args: Any) -> Callable[..., Any]:
        """The machine code for arguments like these. Hot callers may keep it."""
        key = tuple([arg.dtype for arg in args if type(arg) is np.ndarray])
        version = self.versions.get(key)
        if version is None:
            version = self.versions[key] = _compile(self.function, tuple(map(_widest_type, args)))
        return version


def _widest_type(value: Any) -> Any:
    kind = numba.typeof(value)
    return kind.copy(layout="A", readonly=True) if isinstance(value, np.ndarray) else kind


@cache
def _source_digest() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _compile(function: Any, signature: tuple[Any, ...]) -> Callable[..., Any]:
    # Numba watches only the defining file, and processes that save different signatures of one
    # function can mix up its files. A name that covers everything avoids both.
    key = f"{_source_digest()} {signature} {IDENTITY} {config.BOUNDSCHECK}"
    copy = types.FunctionType(function.__code__, function.__globals__)
    copy.__qualname__ = f"{function.__name__}_{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    try:
        return numba.njit([signature], nogil=True, cache=True, **OPTIONS)(copy)
    except (RuntimeError, OSError):  # nowhere to write
        return numba.njit([signature], nogil=True, **OPTIONS)(copy)
