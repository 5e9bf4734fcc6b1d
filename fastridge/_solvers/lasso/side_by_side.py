"""Independent solves on a thread each, for solvers that cannot use several threads themselves."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future
from contextvars import ContextVar
from typing import TypeVar

from ..._engine.runtime import pool

Result = TypeVar("Result")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


def checkpoint() -> None:
    """Long loops call this, since Ctrl-C reaches only the main thread."""
    if (event := _abandoned.get()) and event.is_set():
        raise CancelledError


def side_by_side(solve: Callable[[int], Result], count: int, workers: int) -> Iterator[Result]:
    """solve(0) to solve(count − 1), in order."""
    event, indices = threading.Event(), iter(range(count))
    results: list[Future[Result]] = [Future() for _ in range(count)]

    def work() -> None:
        _abandoned.set(event)
        for index in indices:
            try:
                checkpoint()
                with pool.threads(1):
                    results[index].set_result(solve(index))
            except BaseException as error:
                results[index].set_exception(error)

    # An executor would raise in a process that may start no more threads.
    threads = [pool.new_thread(work) for _ in range(workers if workers > 1 else 0)]
    try:
        if [thread for thread in threads if pool.start(thread)]:
            yield from (result.result() for result in results)
        else:
            yield from map(solve, range(count))
    finally:
        event.set()
        for thread in filter(threading.Thread.is_alive, threads):
            thread.join()
