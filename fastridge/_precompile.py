"""Compiling every entry of the engine ahead of its use, on all cores.

`python -m fastridge._precompile FOLDER` also copies the machine code there, as a wheel ships it.
"""

import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from . import _progress
from ._data import memory
from ._engine.runtime import jit, pool, store, units

BYTES_PER_WORKER = 500e6


def _symbols(entry: jit.Entry) -> list[str]:
    return [units.symbol_of(entry.source, signature) for signature in entry.signatures]


def missing() -> list[str]:
    """The names of the entries that some call would have to compile."""
    return [entry.name for entry in jit.entries() if not all(map(units.find, _symbols(entry)))]


def _compile(name: str) -> None:
    (entry,) = (entry for entry in jit.entries() if entry.name == name)
    with _progress.shown(False):
        for signature in entry.signatures:
            entry.compile(signature)


def compile_missing() -> None:
    """Numba compiles on one thread, so processes do it, and share their work through the cache."""
    names = missing()
    workers = max(1, min(pool.count(), int(memory.available_bytes() / BYTES_PER_WORKER)))
    executor = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"))
    try:
        futures = as_completed(executor.submit(_compile, name) for name in names)
        with _progress.shown(True):
            for future in _progress.track(futures, len(names), "compiling"):
                future.result()
    finally:
        executor.shutdown(cancel_futures=True)
    if missing():
        raise OSError(f"The compiled code could not be saved in {store.writable_cache()}")


def export(folder: Path) -> None:
    compile_missing()
    for unit in units.reachable(symbol for entry in jit.entries() for symbol in _symbols(entry)):
        store.write_to(folder / store.KEY, unit)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
