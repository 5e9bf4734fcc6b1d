"""Independent solves on a thread each, for solvers that cannot use several threads themselves."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextvars import ContextVar
from typing import TypeVar

from ..._engine.runtime.pool import threads

Result = TypeVar("Result")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def checkpoint() -> None:
    """Long loops call this, since Ctrl-C reaches only the main thread."""
    if (event := _abandoned.get()) and event.is_set():
        raise CancelledError


def side_by_side(solve: Callable[[int], Result], count: int, workers: int) -> Iterator[Result]:
    """solve(0) to solve(count − 1), in order."""
    if workers == 1:
        yield from map(solve, range(count))
        return
    event = threading.Event()

    def work(index: int) -> Result:
        _abandoned.set(event)
        checkpoint()
        with threads(1):
            return solve(index)

    with ThreadPoolExecutor(workers, "fastridge") as pool:
        try:
            yield from pool.map(work, range(count))
        finally:
            event.set()
