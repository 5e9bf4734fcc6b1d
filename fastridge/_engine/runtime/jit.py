"""The three kinds of compiled function, and the disk cache of their machine code."""

import hashlib
import pkgutil
from collections.abc import Callable
from functools import cache, cached_property
from importlib import import_module
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from . import compat, cpu
from .signatures import Signature, accepts, annotations, expand

Function = TypeVar("Function", bound=Callable[..., Any])

ENGINE = __name__.rsplit(".", 2)[0]
ENGINE_FOLDER = Path(__file__).parents[1]


def device(function: Function) -> Function:
    """Make a function callable from compiled code."""
    return register_jitable(**compat.OPTIONS)(function)


def inline(function: Function) -> Function:
    """As `device`, but pasted into each caller, so it cannot be called with `*args`.

    Numba optimises a function together with all that it calls. So each thin layer above a large
    routine would otherwise cost as much to compile as that routine.
    """
    return numba.njit(inline="always", **compat.OPTIONS)(function)


class Entry(compat.Dispatcher):
    """A compiled function that Python calls. It releases the GIL.

    Its annotations declare its `signatures`. Each is compiled at its first call, or by `compile`.
    """

    def __init__(self, function: Any, wrapper: Any = None) -> None:
        """`wrapper`, if given, is compiled in place of the function that it wraps."""
        self.function, self._source = function, wrapper or function
        self.name = f"{function.__module__}.{function.__name__}"
        self._versions: dict[Signature, Any] = {}
        super().__init__(self._source)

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
        """The machine code for one of the `signatures`, from the disk cache if it is there."""
        if signature not in self._versions:
            with compat.compiler_lock:
                if signature not in self._versions:
                    self._versions[signature] = self._build(signature)
        return compat.entry_point(self._versions[signature])

    def _build(self, signature: Signature) -> Any:
        # Numba watches only the defining file, and processes that save different signatures of one
        # function can mix up its files. A name that covers everything avoids both.
        key = f"{_source_digest()} {self.name} {signature} {cpu.IDENTITY} {cpu.config.BOUNDSCHECK}"
        digest = hashlib.sha256(key.encode()).hexdigest()[:16]
        source = self._source
        renamed = FunctionType(source.__code__, source.__globals__, closure=source.__closure__)
        renamed.__qualname__ = f"{self.function.__name__}_{digest}"
        try:
            return compat.compile_function(renamed, signature, cache=self.name.startswith(ENGINE))
        except (RuntimeError, OSError):  # nowhere to write
            return compat.compile_function(renamed, signature, cache=False)


def entries() -> list[Entry]:
    """Every entry of the engine, jobs included."""
    found = pkgutil.walk_packages([str(ENGINE_FOLDER)], f"{ENGINE}.")
    values = [value for module in found for value in vars(import_module(module.name)).values()]
    return list(dict.fromkeys(value for value in values if isinstance(value, Entry)))


@cache
def _source_digest() -> str:
    sources = sorted(ENGINE_FOLDER.rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
