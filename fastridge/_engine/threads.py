"""The thread pool, and the tickets by which compiled workers share a job.

Every worker runs the same function, and meets the job's phases in the same order. It draws
numbered tickets, one for each task, and starts a task once all earlier phases are done. So one
worker can finish a job alone, a late one does no harm, and the result is the same whoever came.

Numba's own `parallel=True` is not used: its threading layers abort after a fork, or under two
Python threads.
"""

import multiprocessing
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import lower_builtin, models, register_model

from .cpu import config
from .jit import Entry, inner
from .progress import Bar
from .simd import I32, Code, Pointer, call, keep_compact, offset, pointer_to, primitive, returns

# Work is counted in flops at the tile's rate; a byte from memory costs about BYTE of them.
BYTE = 4
WORTH_A_THREAD = 1e7  # some 80 µs: the time it takes to wake one
LONG = 2e10  # from here on the caller only watches, so that it can see Ctrl-C

# Words of a job's shared state, a cache line apart, and of a worker's own.
DRAWN, DONE, STOP, SEATS, PERMILLE, STATE_SIZE = 0, 8, 16, 24, 25, 32
TICKET, PHASE_START, BUSY, SEAT, TEAM_SIZE = 1, 2, 3, 4, 16


class Team(NamedTuple):
    tickets: Pointer
    job: Pointer
    own: Pointer


@primitive(returns(types.int64))
def _increment(builder: Code, word: Code) -> Code:
    return builder.atomic_rmw("add", word, word.type.pointee(1), "acq_rel")


@primitive(returns(types.int64))
def _exchange(builder: Code, word: Code, value: Code) -> Code:
    return builder.atomic_rmw("xchg", word, value, "acq_rel")


@primitive(returns(types.int64))
def _observe(builder: Code, word: Code) -> Code:
    return builder.load_atomic(word, "acquire", 8)


@primitive(returns(types.void))
def _give_way(builder: Code) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@inner
def alone(job: Pointer, room: Pointer) -> Team:
    """A team of one, in TEAM_SIZE words of `room`. It still stops when its job does."""
    for word in range(TEAM_SIZE):
        room[word] = 0
    room[DRAWN] = 1
    return Team(room, job, room)


@inner
def join(state: Any, room: Pointer) -> Team:
    """Join the job that `run` started."""
    job = pointer_to(state)
    room[PHASE_START] = room[BUSY] = 0
    room[SEAT], room[TICKET] = _increment(offset(job, SEATS)), _increment(offset(job, DRAWN))
    return Team(job, job, room)


def _next_task(team: Team, count: int) -> int:
    """This worker's next task of the `count` in a phase, or −1 once the whole phase is done."""
    keep_compact()
    own, done = team.own, offset(team.tickets, DONE)
    while True:
        if own[BUSY]:
            _increment(done)
            own[TICKET] = _increment(offset(team.tickets, DRAWN))
        task = own[TICKET] - own[PHASE_START]
        own[BUSY] = task < count
        if task >= count:
            break
        if not _observe(offset(team.job, STOP)):
            return task
    own[PHASE_START] += count
    while _observe(done) < own[PHASE_START]:
        _give_way()
    return -1


_TEAM = types.NamedUniTuple(types.CPointer(types.int64), len(Team._fields), Team)
_PHASE = types.Tuple([_TEAM, types.int64])


class _TasksType(types.SimpleIteratorType):
    pass


@register_model(_TasksType)
class _TasksModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _TasksType) -> None:
        super().__init__(manager, kind, manager.lookup(_PHASE).get_value_type())


@primitive(returns(_TasksType("tasks", types.int64)))
def tasks(builder: Code, team: Code, count: Code) -> Code:
    """Iterate over this worker's share of a phase of `count` tasks. Never leave the loop early."""
    return cgutils.make_anonymous_struct(builder, [team, count])


@lower_builtin("iternext", _TasksType)
@iternext_impl(RefType.UNTRACKED)
def _iterate(context: Any, builder: Code, _: Any, values: list[Code], result: Any) -> None:
    phase = cgutils.unpack_tuple(builder, values[0], 2)
    task = context.compile_internal(builder, _next_task, types.int64(*_PHASE), phase)
    result.set_valid(builder.icmp_signed(">=", task, task.type(0)))
    result.yield_(task)


@inner
def familiar_part(team: Team, marks: Pointer, count: int, turn: int) -> int:
    """Trade a task of a recurring phase for the part that this worker has in cache, if it is free.

    `marks` has a word for each part, and `turn` differs from one phase to the next.
    """
    part = team.own[SEAT] % count
    while _exchange(offset(marks, part), turn) == turn:
        part = (part + 1) % count
    return part


def _default_count() -> int:
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    available = config.NUMBA_NUM_THREADS
    if asked.isdigit() and int(asked):
        return min(int(asked), available)
    # A pool's workers are usually as many as the cores already.
    is_worker = multiprocessing.current_process().name != "MainProcess"
    return 1 if is_worker and "NUMBA_NUM_THREADS" not in os.environ else available


_limit: ContextVar[int] = ContextVar("limit", default=sys.maxsize)


def count(flops: float = float("inf")) -> int:
    """The number of threads for this much work."""
    if flops < 2 * WORTH_A_THREAD:
        return 1
    return int(min(flops / WORTH_A_THREAD, _limit.get(), _pool.size))


@contextmanager
def threads(n: int) -> Iterator[None]:
    """Use at most `n` threads for the calls that this thread makes inside the `with` block."""
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a whole number of threads, 1 or more, not {n!r}")
    token = _limit.set(int(n))
    try:
        yield
    finally:
        _limit.reset(token)


class _Job:
    def __init__(self, function: Any, args: tuple[Any, ...]) -> None:
        self.call: tuple[Any, tuple[Any, ...]] | None = function, args
        self.finished: queue.SimpleQueue[None] = queue.SimpleQueue()

    def work(self) -> None:
        if call := self.call:
            call[0](*call[1])
        self.call = None  # a worker that comes late must not keep the arrays alive
        self.finished.put(None)


class _Pool:
    def __init__(self) -> None:
        vars(self).clear()
        self.started, self.lock = 0, threading.Lock()
        self.jobs: queue.SimpleQueue[_Job] = queue.SimpleQueue()

    @cached_property
    def size(self) -> int:
        """Asked for late: just after a fork, a worker does not yet know that it is one."""
        return _default_count()

    def offer(self, job: _Job, workers: int) -> None:
        with self.lock:
            while self.started < workers:
                threading.Thread(target=self.serve, name="fastridge", daemon=True).start()
                self.started += 1
        for _ in range(workers):
            self.jobs.put(job)

    def serve(self) -> None:
        while True:
            self.jobs.get().work()


_pool = _Pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.__init__)  # type: ignore[misc]


def run(worker: Entry, flops: float, *args: Any) -> int:
    """Run `worker(state, *args)` on `count(flops)` threads. Returns what it left in STOP."""
    state = np.zeros(STATE_SIZE, np.int64)
    function, workers = worker.compiled(state, *args), count(flops)
    if flops >= LONG:
        job = _Job(function, (state, *args))
        _watch(job, workers, state, worker.function.__name__.strip("_").replace("_", " "))
    elif workers > 1:
        job = _Job(function, (state, *args))
        _pool.offer(job, workers - 1)
        job.work()
    else:
        function(state, *args)
    return int(state[STOP])


def _watch(job: _Job, workers: int, state: Any, label: str) -> None:
    with Bar(label) as bar:
        try:
            _pool.offer(job, workers)
            while True:
                try:
                    return job.finished.get(timeout=0.1)
                except queue.Empty:
                    bar.show(state[PERMILLE] / 1000)
        except BaseException:
            state[STOP] = -1
            job.work()  # skips what is left, and returns when no task is writing any more
            raise
