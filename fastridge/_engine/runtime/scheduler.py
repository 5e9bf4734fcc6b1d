"""The tickets by which threads share a job.

Every worker runs the same function, and meets the job's phases in the same order. It draws
numbered tickets, one for each task, and starts a task once all earlier phases are done. So one
worker can finish a job alone, a late one does no harm, and the result is the same whoever came.
"""

import sys
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import compat
from .cpu import PAUSE
from .jit import device
from .llvm import I32, Code, call, primitive, returns
from .simd import Pointer, keep_compact, offset

# Words of a job's shared state, a cache line apart, and of a worker's own.
DRAWN, DONE, STOP, ERROR, JOINED, PERMILLE, STATE_SIZE = 0, 8, 16, 17, 24, 25, 32
PHASE_START, BUSY, THREAD_ID, TEAM_SIZE = 1, 2, 3, 16
# Looks at a word, some 0.2 ms of them, before giving way: another process may then keep the core
# for milliseconds.
EAGER = 15_000
CANCELLED = -1  # in STOP


class Team(NamedTuple):
    tickets: Pointer
    job: Pointer
    private: Pointer


@primitive(returns(types.int64))
def add(builder: Code, word: Code, step: Code) -> Code:
    """Atomically. Returns the word as it was."""
    return builder.atomic_rmw("add", word, step, "acq_rel")


@primitive(returns(types.int64))
def exchange(builder: Code, word: Code, value: Code) -> Code:
    return builder.atomic_rmw("xchg", word, value, "acq_rel")


@primitive(returns(types.boolean))
def _replace(builder: Code, word: Code, old: Code, new: Code) -> Code:
    """Atomically, and only if the word is still `old`."""
    return builder.extract_value(builder.cmpxchg(word, old, new, "acq_rel", "acquire"), 1)


@primitive(returns(types.int64))
def atomic_load(builder: Code, word: Code) -> Code:
    return builder.load_atomic(word, "acquire", 8)


@primitive(returns(types.void))
def yield_cpu(builder: Code) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@primitive(returns(types.void))
def _pause(builder: Code) -> None:
    name, *args = PAUSE
    call(builder, name, ir.VoidType(), *map(I32, args))


@device
def alone(job: Pointer, work: Pointer) -> Team:
    """A team of one, in TEAM_SIZE words of `work`. It still stops when its job does."""
    for word in range(TEAM_SIZE):
        work[word] = 0
    return Team(work, job, work)


@device
def solo(job: Pointer, work: Pointer) -> Team:
    """A team of one for a job of its own, in STATE_SIZE words."""
    job[STOP] = 0
    return alone(job, work)


@device
def join(job: Pointer, work: Pointer) -> Team:
    """Take a seat at a job, with TEAM_SIZE words of `work`."""
    work[PHASE_START] = work[BUSY] = 0
    work[THREAD_ID] = add(offset(job, JOINED), 1)
    return Team(job, job, work)


@device
def fail(job: Pointer, exception: int) -> None:
    """Cancel a job. The failed task will never be done, so every barrier is opened."""
    if _replace(offset(job, ERROR), 0, exception):
        exchange(offset(job, STOP), CANCELLED)
        add(offset(job, DONE), 1 << 60)


@device
def wait_for(word: Pointer, least: int) -> None:
    looks = 0
    while atomic_load(word) < least:
        looks += 1
        if looks > EAGER:
            yield_cpu()
        else:
            _pause()


def _next_task(team: Team, count: int) -> int:
    """This worker's next task of the `count` in a phase, or −1 once the whole phase is done."""
    keep_compact()
    private = team.private
    drawn = offset(team.tickets, DRAWN)
    done = offset(team.tickets, DONE)
    while True:
        if private[BUSY]:
            add(done, 1)
        # No ticket is drawn ahead of its phase: a worker that lost its core would hold up the rest.
        ticket = atomic_load(drawn)
        task = ticket - private[PHASE_START]
        private[BUSY] = task < count and _replace(drawn, ticket, ticket + 1)
        if private[BUSY] and not atomic_load(offset(team.job, STOP)):
            return task
        if task >= count:
            private[PHASE_START] += count
            wait_for(done, private[PHASE_START])
            return -1


TEAM_TYPE = types.NamedUniTuple(types.CPointer(types.int64), len(Team._fields), Team)
_PHASE = TEAM_TYPE, types.int64


class _TasksType(types.SimpleIteratorType):
    pass


@register_model(_TasksType)
class _TasksModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _TasksType) -> None:
        super().__init__(manager, kind, manager.lookup(types.Tuple(_PHASE)).get_value_type())


@primitive(returns(_TasksType("tasks", types.int64)))
def tasks(builder: Code, team: Code, count: Code) -> Code:
    """Iterate over this worker's share of a phase of `count` tasks. Never leave the loop early."""
    return cgutils.make_anonymous_struct(builder, [team, count])


compat.lower_iterator(_TasksType, _PHASE, _next_task)


@device
def preferred_part(team: Team, marks: Pointer, count: int, turn: int) -> int:
    """Trade a task of a recurring phase for the part that this worker has in cache, if it is free.

    `marks` has a word for each part, and `turn` differs from one phase to the next.
    """
    part = team.private[THREAD_ID] % count
    while exchange(offset(marks, part), turn) == turn:
        part = (part + 1) % count
    return part
