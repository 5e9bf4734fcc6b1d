"""Parallel loops with a barrier after each, by self-scheduling from one atomic counter.

Every thread runs the same function, and meets the job's loops in the same order. It claims one
task at a time, and starts it once all earlier loops are done. The barriers count tasks, not
threads: so one thread can finish a job alone, a late one does no harm, and the result is the same
whichever threads took part.
"""

import sys
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from . import compat, cpu
from .jit import device, routine
from .llvm import I32, Code, call, primitive, returns
from .simd import Pointer, offset

# Words of a job's shared state, a cache line apart, and of a thread's own.
CLAIMED, DONE, STOP, ERROR, JOINED, PERMILLE, STATE_SIZE = 0, 8, 16, 17, 24, 25, 32
LOOP_START, BUSY, THREAD_ID, TEAM_SIZE = 1, 2, 3, 16
# Some 0.2 ms of spinning before a thread yields: another process may then keep the core for longer.
MAX_SPINS = 15_000
CANCELLED = -1  # in STOP


class Team(NamedTuple):
    """One thread's handle on a job."""

    counters: Pointer  # of tasks CLAIMED and DONE
    job: Pointer  # the job's shared state
    private: Pointer  # this thread's own words


@primitive(returns(types.int64))
def atomic_add(builder: Code, word: Code, step: Code) -> Code:
    """Add to a word, and return what it was."""
    return builder.atomic_rmw("add", word, step, "acq_rel")


@primitive(returns(types.int64))
def atomic_exchange(builder: Code, word: Code, value: Code) -> Code:
    """Set a word, and return what it was."""
    return builder.atomic_rmw("xchg", word, value, "acq_rel")


@primitive(returns(types.boolean))
def _compare_and_swap(builder: Code, word: Code, old: Code, new: Code) -> Code:
    """Set a word only if it is still `old`. Returns whether it was."""
    return builder.extract_value(builder.cmpxchg(word, old, new, "acq_rel", "acquire"), 1)


@primitive(returns(types.int64))
def atomic_load(builder: Code, word: Code) -> Code:
    return builder.load_atomic(word, "acquire", 8)


@primitive(returns(types.void))
def yield_cpu(builder: Code) -> None:
    call(builder, "SwitchToThread" if sys.platform == "win32" else "sched_yield", I32)


@primitive(returns(types.void))
def _pause(builder: Code) -> None:
    name, *args = cpu.PAUSE
    call(builder, name, ir.VoidType(), *map(I32, args))


@device
def alone(job: Pointer, work: Pointer) -> Team:
    """A team of one within a job, in TEAM_SIZE words of `work`. It stops when the job does."""
    for word in range(TEAM_SIZE):
        work[word] = 0
    return Team(work, job, work)


@device
def solo(job: Pointer, work: Pointer) -> Team:
    """A team of one outside any job. `job` has STATE_SIZE words, and `work` TEAM_SIZE."""
    job[STOP] = 0
    return alone(job, work)


@device
def join(job: Pointer, work: Pointer) -> Team:
    """Join a job under the next free thread id. `work` has TEAM_SIZE words."""
    work[LOOP_START] = work[BUSY] = 0
    work[THREAD_ID] = atomic_add(offset(job, JOINED), 1)
    return Team(job, job, work)


@device
def fail(job: Pointer, exception: int) -> None:
    """Cancel a job. The failed task will never be done, so every barrier is opened."""
    if _compare_and_swap(offset(job, ERROR), 0, exception):
        atomic_exchange(offset(job, STOP), CANCELLED)
        atomic_add(offset(job, DONE), 1 << 60)


@device
def wait_for(word: Pointer, least: int) -> None:
    """Spin, and later yield, until a word is at least `least`."""
    spins = 0
    while atomic_load(word) < least:
        spins += 1
        if spins > MAX_SPINS:
            yield_cpu()
        else:
            _pause()


@routine
def _next_task(team: Team, count: int) -> int:
    """This thread's next task of the `count` in a loop, or −1 once all of them are done."""
    private = team.private
    claimed = offset(team.counters, CLAIMED)
    done = offset(team.counters, DONE)
    while True:
        if private[BUSY]:
            atomic_add(done, 1)
        # No task is claimed ahead of its loop: a thread that lost its core would hold up the rest.
        counter = atomic_load(claimed)
        task = counter - private[LOOP_START]
        private[BUSY] = task < count and _compare_and_swap(claimed, counter, counter + 1)
        if private[BUSY] and not atomic_load(offset(team.job, STOP)):
            return task
        if task >= count:
            private[LOOP_START] += count
            wait_for(done, private[LOOP_START])
            return -1


TEAM_TYPE = types.NamedUniTuple(types.CPointer(types.int64), len(Team._fields), Team)
_LOOP = TEAM_TYPE, types.int64


class _TasksType(types.SimpleIteratorType):
    pass


@register_model(_TasksType)
class _TasksModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _TasksType) -> None:
        super().__init__(manager, kind, manager.lookup(types.Tuple(_LOOP)).get_value_type())


@primitive(returns(_TasksType("tasks", types.int64)))
def tasks(builder: Code, team: Code, count: Code) -> Code:
    """Iterate over this thread's share of `range(count)`, then wait for the rest. Never break."""
    return cgutils.make_anonymous_struct(builder, [team, count])


compat.lower_iterator(_TasksType, _LOOP, _next_task)


@device
def preferred_part(team: Team, marks: Pointer, count: int, turn: int) -> int:
    """Affinity scheduling: in a task of a repeated loop, claim the part this thread had before.

    If that is taken, claim the next free one. `marks` has a word for each of the `count` parts, and
    `turn` differs from one loop to the next.
    """
    part = team.private[THREAD_ID] % count
    while atomic_exchange(offset(marks, part), turn) == turn:
        part = (part + 1) % count
    return part
