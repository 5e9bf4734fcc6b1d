"""How many threads a job gets, and the pool that they come from.

Numba's own `parallel=True` is not used: its threading layers abort after a fork, or under two
Python threads.
"""

import multiprocessing
import os
import queue
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any

import numpy as np
import threadpoolctl
from numba import types

from ... import _cgroups
from ..._progress import Bar
from . import cpu, job_queue, scheduler
from .jit import Entry
from .signatures import I64Vector, Signature, annotations, expand
from .views import Array

# Work is counted in flops at the micro-kernel's rate.
BYTE = 4  # flops that take as long as one byte from memory
MIN_FLOPS_PER_THREAD = 1.5e6  # some 12 µs: about what it costs the caller to wake one
IMBALANCE_FLOPS = 2e7  # for each thread: beyond this they drift apart, and need smaller tasks
MIN_WATCHED_FLOPS = 2e10  # from here on the caller only watches, so that it can see Ctrl-C
SLOTS = 16  # jobs that can have helpers at one time


def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    available, is_given = cpu.config.NUMBA_NUM_THREADS, "NUMBA_NUM_THREADS" in os.environ
    if not is_given:
        available = min(available, _cgroups.cpu_quota())
    if asked.isdigit() and int(asked):
        return min(int(asked), available)
    # A pool's workers are usually as many as the cores already.
    is_worker = multiprocessing.current_process().name != "MainProcess"
    return 1 if is_worker and not is_given else available


class Controller(threadpoolctl.LibController):
    """Shows the engine to threadpoolctl as one more BLAS, so that `threadpool_limits` holds."""

    user_api, internal_api = "blas", "fastridge"
    filename_prefixes = "libllvmlite", "llvmlite"  # it is found by a library that it has loaded
    limit = sys.maxsize

    def get_num_threads(self) -> int:
        return min(Controller.limit, _pool.size)

    def set_num_threads(self, num_threads: int) -> None:
        Controller.limit = num_threads if 0 < num_threads < _pool.size else sys.maxsize

    def get_version(self) -> None:
        return None


threadpoolctl.register(Controller)

_limit: ContextVar[int] = ContextVar("limit", default=sys.maxsize)


def count(flops: float = float("inf")) -> int:
    """The number of threads for this much work."""
    if flops < 2 * MIN_FLOPS_PER_THREAD:
        return 1
    return int(min(flops / MIN_FLOPS_PER_THREAD, _limit.get(), Controller.limit, _pool.size))


def task_count(flops: float) -> int:
    """How many tasks to cut this much work into, where each task has an overhead."""
    workers = count(flops)
    return 4 * workers if workers > 1 and flops > workers * IMBALANCE_FLOPS else workers


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Limit the threads of the calls that this thread makes inside a `with` block.

    Parameters
    ----------
    n : int
        The most threads to use, 1 or more.

    Returns
    -------
    context manager
        On exit, it restores the earlier limit.

    Raises
    ------
    ValueError
        If `n` is not a whole number, 1 or more.

    Examples
    --------
    >>> import fastridge as fr
    >>> with fr.threads(1):
    ...     fit = fr.solve([0, 1, 2, 3], [1, 3, 5, 7], l2=5.0)
    """
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a whole number of threads, 1 or more, not {n!r}")
    token = _limit.set(int(n))
    try:
        yield
    finally:
        _limit.reset(token)


def new_thread(target: Callable[[], object]) -> threading.Thread:
    return threading.Thread(target=target, name="fastridge", daemon=True)


def start(thread: threading.Thread) -> bool:
    """Returns False if the process may start no more threads."""
    try:
        thread.start()
    except RuntimeError:
        return False
    return True


class _Pool:
    """The helper threads, which sleep on a queue of tokens, and the slots that they poll."""

    def __init__(self) -> None:
        self.started = 0
        self.lock = threading.Lock()
        self.slots = np.zeros((SLOTS, job_queue.SLOT_SIZE), np.int64)
        self.free = list(self.slots)
        self.wakeups: queue.SimpleQueue[None] = queue.SimpleQueue()

    @cached_property
    def size(self) -> int:
        """The most threads for a job. Read late: just after a fork, a worker is not yet named."""
        return _default_count()

    def wake(self, helpers: int) -> None:
        """See that this many helper threads are polling, if they can exist. No job needs them."""
        if self.started < helpers:
            job_queue.serve.compiled(self.slots)
            with self.lock:
                while self.started < helpers and start(new_thread(self.serve)):
                    self.started += 1
        # A helper that is still polling leaves its token in the queue, so no wake-up is lost.
        for _ in range(min(helpers, self.started) - self.wakeups.qsize()):
            self.wakeups.put(None)

    def serve(self) -> None:
        while True:
            self.wakeups.get()
            job_queue.serve(self.slots)


def _replace_pool() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=_replace_pool)


class Job(Entry):
    """An entry that several threads run at once, through `run`. Its first parameter is their Team.

    Its signatures are those of `lead(helpers, slot, args)`, where `args` holds the others.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        super().__init__(function, job_queue.leader(function))

    @cached_property
    def signatures(self) -> list[Signature]:
        (leading,) = expand([int, I64Vector])
        _team, *hints = annotations(self.function).values()
        return [(*leading, types.Tuple(args)) for args in expand(hints)]


def run(job: Job, flops: float, *args: Any, most: int = sys.maxsize) -> int:
    """Run a job on `count(flops)` threads, or on `most`, if it has no work for more.

    Returns what it left in STOP, or raises as it did.
    """
    if flops < 2 * MIN_FLOPS_PER_THREAD:
        return job(0, job_queue.NO_SLOT, args)
    helpers, free = min(count(flops), most) - 1, _pool.free
    try:
        slot = free.pop()
    except IndexError:  # so many callers keep the cores busy themselves
        slot, free = np.zeros(job_queue.SLOT_SIZE, np.int64), []
    try:
        _pool.wake(helpers)
        if flops < MIN_WATCHED_FLOPS:
            return job(helpers, slot, args)
        return _watch(job, slot, helpers, args)
    finally:
        free.append(slot)


def _watch(job: Job, slot: Array, helpers: int, args: tuple[Any, ...]) -> int:
    """Lead a job from another thread, while this one shows progress and can see Ctrl-C."""
    job.compiled(helpers, slot, args)  # here, where Ctrl-C can stop the compiler too
    finished, errors = threading.Event(), []

    def lead() -> None:
        try:
            job(helpers, slot, args)
        except BaseException as error:
            errors.append(error)
        finished.set()

    leader = new_thread(lead)
    with Bar(job.function.__name__.strip("_").replace("_", " ")) as bar:
        try:
            _pool.wake(helpers)
            if not start(leader):
                return job(helpers, slot, args)
            while not finished.wait(0.01):
                if slot[job_queue.VACANCIES] > 0:  # helpers may have slept before it was posted
                    _pool.wake(helpers)
                bar.show(slot[scheduler.PERMILLE] / 1000)
        finally:  # if interrupted, skip what is left, and wait until no task is writing
            while leader.ident and not finished.wait(0.001):
                slot[scheduler.STOP] = scheduler.CANCELLED
    if errors:
        raise errors[0]
    return int(slot[scheduler.STOP])
