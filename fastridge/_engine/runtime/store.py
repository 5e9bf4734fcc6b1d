"""Compiled code on disk: what the wheel ships, and a cache of what was compiled here.

A folder holds code for one source, Numba, Python and instruction set, with a file for each
function and tuple of argument types. Nothing in it can stop a fit: what cannot be read is compiled.
"""

import hashlib
import os
import pickle
import platform
import shutil
import tempfile
import time
import uuid
import zlib
from contextlib import suppress
from functools import cache
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from typing import NamedTuple

import llvmlite
import numba

from . import compat, cpu
from .llvm import Kind

ENGINE_FOLDER = Path(__file__).parents[1]
SHIPPED = ENGINE_FOLDER / "compiled"
BESIDE_SOURCE = ENGINE_FOLDER / "__pycache__" / "compiled"
MAX_IDLE_SECONDS = 30 * 24 * 3600


class Unit(NamedTuple):
    """One function, compiled for one tuple of argument types."""

    symbol: str
    result: Kind
    is_linked: bool  # object code that is called by its symbol; or else bitcode to merge
    code: bytes
    callees: tuple[str, ...]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]


def _key() -> str:
    config = cpu.config
    options = config.OPT, config.BOUNDSCHECK, config.LOOP_VECTORIZE, config.SLP_VECTORIZE
    tools = numba.__version__, llvmlite.__version__, EXTENSION_SUFFIXES[0]
    target = platform.machine(), cpu.TARGET, cpu.MACHINE
    return f"{SOURCE}-{cpu.TARGET[0]}-{_digest(repr((options, tools, target)).encode())}"


# Read at import, so that an upgrade cannot give its name to the code of a running process.
SOURCE = _digest(b"".join(path.read_bytes() for path in sorted(ENGINE_FOLDER.rglob("*.py"))))
KEY = _key()


@cache
def _caches() -> list[Path]:
    """The folders that are read, of which the first that can be is written."""
    if cpu.config.CACHE_DIR:
        roots = [Path(cpu.config.CACHE_DIR, "fastridge")]
    else:
        roots = [BESIDE_SOURCE, Path(compat.user_cache_dir("numba", False), "fastridge")]
    for root in roots:
        with suppress(OSError):
            os.utime(root / KEY)  # it is in use, and is not to be pruned
    return [root / KEY for root in roots]


def read(symbol: str) -> Unit | None:
    for folder in SHIPPED / KEY, *_caches():
        with suppress(OSError, zlib.error):  # zlib has a checksum
            unit = pickle.loads(zlib.decompress((folder / symbol).read_bytes()))
            if unit.symbol == symbol:
                return unit
    return None


def write_to(folder: Path, unit: Unit) -> None:
    """Other processes see all of the file, or none of it."""
    folder.mkdir(parents=True, exist_ok=True)
    draft = folder / uuid.uuid4().hex
    try:
        draft.write_bytes(zlib.compress(pickle.dumps(unit)))
        draft.replace(folder / unit.symbol)
    finally:
        draft.unlink(missing_ok=True)


@cache
def writable_cache() -> Path | None:
    for folder in _caches():
        with suppress(OSError):
            folder.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=folder).close()
            _prune(folder.parent)
            return folder
    return None


def write(unit: Unit) -> None:
    if folder := writable_cache():
        with suppress(OSError):  # the disk may be full
            write_to(folder, unit)


def _prune(root: Path) -> None:
    """Remove code that has long been idle. Beside the source, that of any other is of no use."""
    for folder in root.glob("?" * len(SOURCE) + "-*"):
        is_stale = root == BESIDE_SOURCE and not folder.name.startswith(SOURCE)
        with suppress(OSError):
            if is_stale or folder.stat().st_mtime < time.time() - MAX_IDLE_SECONDS:
                shutil.rmtree(folder)
